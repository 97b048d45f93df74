//! The interface between a cluster and Kafka. `kafka` implements it with librdkafka, and tests do so in memory.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::ring::{Ring, ShardId};
use crate::error::Result;

/// The most that a record holds beside its header. Kafka's default limit is a little more.
pub const RECORD_BYTES_MAX: usize = 1_000_000;

/// The number of a record in its partition. Each record has the next one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Partition {
    /// The one partition that holds the schema and the list of nodes.
    Control,
    Log(ShardId),
}

/// Takes the offset of a record that is durable. After an error, the record may or may not be in the partition.
pub type Acknowledge = Box<dyn FnOnce(Result<Offset>) + Send + Sync>;

pub trait Broker: Send + Sync {
    /// Checks the topics, and creates them first if they are missing and that is allowed. Returns how many copies a
    /// record has at least when it is acknowledged, or `None` if the topics are missing.
    fn prepare(&self, ring: Ring, may_create: bool) -> Result<Option<u32>>;

    /// Appends a record, and does not wait. A partition's records are acknowledged in order. An outage is no error: it
    /// only delays them.
    fn append(&self, partition: Partition, record: Bytes, acknowledge: Acknowledge);

    /// The offset after the last durable record.
    fn end(&self, partition: Partition) -> Result<Offset>;

    fn read(&self, partition: Partition, from: Offset) -> Result<Box<dyn Reader>>;

    /// Lets the records before an offset go. A failure loses nothing, and is only logged.
    fn trim(&self, shard: ShardId, before: Offset);

    /// Joins the group of nodes among which the shards are spread, until the result is dropped.
    fn join(&self, assignee: Arc<dyn Assignee>) -> Result<Box<dyn Send + Sync>>;
}

pub trait Reader: Send {
    /// The next record, if it comes in time. It fails if that record has been trimmed.
    fn next(&mut self, wait: Duration) -> Result<Option<(Offset, Bytes)>>;
}

/// Is told which shards a node should own. That is only advice: safety never rests on it.
pub trait Assignee: Send + Sync {
    fn assigned(&self, shards: &[ShardId]);

    /// Returns when the node has let these shards go. The group assigns them to another only then.
    fn revoked(&self, shards: &[ShardId]);

    /// The group has not heard from the node, and may have assigned its shards to others.
    fn lost(&self);
}
