//! What one node asks of another.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::ring::ShardId;
use crate::schema::TableId;
use crate::storage::TailPosition;

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The schema that the request was made with. The node waits until its own is as new.
    pub revision: u64,
    /// The latest that the caller has. It has checked passwords and permissions, so this must not be long out of date.
    pub known_revision: u64,
    pub ask: Ask,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Ask {
    /// It is answered once the node has the schema.
    Nothing,
    /// A batch for this shard alone.
    Write(ShardId, Bytes),
    /// A batch for several shards, which this one is to log as an intent. The answer is that of `write_atomically`.
    WriteAtomically(ShardId, Bytes),
    AwaitWrite(AwaitedWrite),
    Status,
    /// The number is the backup's id.
    Backup(ShardId, u128, BackupStep),
    /// A part of a statement, which the query layer has encoded.
    Query(Bytes),
}

/// What a tail waits for in one shard: a write after its position, to a table or to the partition with this token.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AwaitedWrite {
    pub shard: ShardId,
    pub table: TableId,
    pub token: Option<i64>,
    pub after: TailPosition,
}

/// Each also holds the shard's objects.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum BackupStep {
    Begin,
    Hold,
    Publish,
    TakeIntents,
}
