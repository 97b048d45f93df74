//! Spreads a store over several nodes. Kafka is the commit log, a bucket is the disk, and a node holds only caches.
//!
//! The tokens are divided into a fixed number of *shards*. Each has an engine, a Kafka partition, a prefix in the bucket,
//! and one *owner* at a time. The nodes run no consensus of their own. Each line of this table depends only on the lines
//! below it.
//!
//! | module | job |
//! |---|---|
//! | [`start`] | joins a cluster or founds it, and runs a node's threads |
//! | [`sender`] | sends the logs of the node's shards, in waves |
//! | [`keeper`] | claims, opens and hands over the shards that the node is assigned |
//! | [`copy`] | turns a store into a cluster, and a cluster into a backup |
//! | [`answer`] | answers the requests of other nodes |
//! | [`writes`], [`intent`], [`schema`], [`status`] | write a batch to any shards, change the schema, and report |
//! | [`route`], [`request`], [`peer`] | find a shard's owner, and call it |
//! | [`control`], [`members`], [`founding`] | the topic of the schema and the nodes, and its tie to the bucket |
//! | [`shard`], [`log`], [`cuts`] | one shard at its owner, and the rules by which a node is that, and may cut |
//! | [`broker`], `kafka`, [`ring`], [`errors`] | Kafka, and the division of the tokens |

mod answer;
mod broker;
mod control;
mod copy;
mod cuts;
mod errors;
mod founding;
mod intent;
#[cfg(feature = "kafka")]
mod kafka;
mod keeper;
mod log;
mod members;
mod peer;
mod request;
mod ring;
mod route;
mod schema;
mod sender;
mod shard;
mod start;
mod status;
mod writes;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

pub use self::broker::{Acknowledge, Assignee, Broker, Offset, Partition, Reader};
pub use self::copy::convert;
pub use self::cuts::{CutTicket, cut_out_of_date};
pub use self::errors::{in_doubt, is_in_doubt, no_owner};
pub use self::log::{Claim, Host, claim};
pub use self::members::{Member, Members};
pub use self::peer::{Call, FIRST_BYTE, Incoming, channel_binding, decode, encode, encode_outcome};
pub use self::request::AwaitedWrite;
pub use self::ring::{Ring, ShardId};
pub use self::route::Route;
pub use self::shard::{Confirmation, Shard, Surroundings};
pub use self::start::{ClusterOptions, Introduction, Participant};
pub use self::status::{ClusterMetrics, ShardStatus};
pub use self::writes::Replication;
use crate::error::Result;
use crate::storage::{Engine, EngineGroup};

/// One node's view of its cluster.
pub struct Cluster {
    /// It stays the same while the positions in the shards' logs do.
    pub log_id: [u8; 16],
    pub ring: Ring,
    /// How many copies Kafka has of a write when it is acknowledged.
    pub copies: u32,
    /// The node's *home engine* holds no rows. It gives statements the schema, the time and the node's id.
    home: Arc<Engine>,
    host: Arc<Host>,
    engines: EngineGroup,
    /// The shards that this node has open.
    open: Box<[ArcSwapOption<Shard>]>,
    pauses: Mutex<cuts::PauseDetector>,
    overdue_intent_bytes: AtomicUsize,
    /// Held while a shard enters `open`, and while the open shards get a new schema.
    installing: Mutex<()>,
    /// Held during a change of schema, so that those of one node do not make each other try again.
    altering: Mutex<()>,
    control: Arc<control::Control>,
    credentials: peer::Credentials,
    /// These are set when the node joins.
    joined: OnceLock<(Member, peer::Dialer)>,
    runtime: tokio::runtime::Handle,
    write_timeout: Duration,
}

impl Cluster {
    pub fn members(&self) -> Arc<Members> {
        self.control.members.borrow().clone()
    }

    pub fn watch_members(&self) -> tokio::sync::watch::Receiver<Arc<Members>> {
        self.control.members.subscribe()
    }

    /// Where others reach this node, once it has joined.
    pub fn address(&self) -> Option<SocketAddr> {
        self.joined.get().map(|(member, _)| member.address)
    }

    /// How long a request waits for Kafka, or for a shard to get an owner.
    pub fn patience(&self) -> Duration {
        self.host.patience
    }

    /// The shards that this node has open, whether or not they take requests.
    pub fn open_shards(&self) -> impl Iterator<Item = Arc<Shard>> {
        self.open.iter().filter_map(ArcSwapOption::load_full)
    }

    /// Whether a write would have to wait for a flush, or for the bucket.
    pub fn is_behind(&self) -> bool {
        self.engines.is_behind()
    }
}

/// Makes a client of the Kafka at these addresses, for the cluster of this name. `settings` are passed on to librdkafka.
pub fn kafka(name: &str, brokers: &str, settings: &BTreeMap<String, String>) -> Result<Arc<dyn Broker>> {
    #[cfg(feature = "kafka")]
    return Ok(Arc::new(kafka::Kafka::new(name, brokers, settings)?));
    #[cfg(not(feature = "kafka"))]
    {
        let _ = (name, brokers, settings);
        Err(crate::error::config(
            "this build of lastn cannot join a cluster; build it with `cargo build --release --features kafka,s3`",
        ))
    }
}
