//! The settings of a cluster's node, and its entry into the cluster.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use lastn::Result;
use lastn::unstable::cluster::{self, ClusterOptions, Introduction, Participant, Ring};
use lastn::unstable::error;

/// After this, a node takes clients although some shard has no owner.
const SETTLING_TIME: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
#[group(skip)]
pub struct ClusterSettings {
    /// Joins the cluster of this name, or founds it; needs --kafka and --archive
    #[arg(long, env = "LASTN_CLUSTER", value_name = "NAME")]
    pub cluster: Option<String>,
    /// The brokers that keep the cluster's log
    #[arg(long, env = "LASTN_KAFKA", value_name = "HOST:PORT,…")]
    kafka: Option<String>,
    /// How many shards a new cluster has, and so how many nodes at most [default: 32]
    #[arg(long, env = "LASTN_SHARDS", value_name = "N")]
    shards: Option<u16>,
    /// Only the file can give these.
    #[arg(skip)]
    pub kafka_client: BTreeMap<String, String>,
}

impl ClusterSettings {
    pub fn options(&self) -> Result<Option<ClusterOptions>> {
        match (&self.cluster, &self.kafka) {
            (Some(name), Some(brokers)) => Ok(Some(ClusterOptions {
                name: name.clone(),
                ring: self.shards.map(Ring::new).transpose()?,
                broker: cluster::kafka(name, brokers, &self.kafka_client)?,
            })),
            (Some(_), None) => Err(error::config("a cluster keeps its log in Kafka; give --kafka")),
            (None, None) if self.shards.is_none() && self.kafka_client.is_empty() => Ok(None),
            (None, _) => Err(error::config("--kafka, --shards and kafka_client need --cluster")),
        }
    }
}

/// Fails unless other nodes can be told an address for this one.
pub fn check_address(listen: SocketAddr, advertise: Option<SocketAddr>) -> Result<()> {
    match advertise.unwrap_or(listen) {
        address if address.ip().is_unspecified() => Err(error::config(format_args!(
            "other nodes cannot reach this one at {address}; give its address with --advertise"
        ))),
        _ => Ok(()),
    }
}

/// Returns when the node serves its share of the shards, and the others have owners.
pub fn join(participant: &Participant, introduction: Introduction) -> Result<()> {
    participant.join(introduction)?;
    let began = Instant::now();
    while !participant.is_settled() {
        if began.elapsed() >= SETTLING_TIME {
            tracing::warn!("starting although some shards have no owner yet; see system_views.shards");
            break;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
