//! Signatures only.
#![allow(unused_variables, dead_code)]
mod options;
use super::*;
use crate::{env::*, error::Result, schema::*};
pub use options::{EngineOptions, Shape, SyncMode};
use std::{ops::ControlFlow, path::Path, sync::Arc};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SstableId(pub u64);
/// A log position. Later tickets are greater, so waiting for the greatest covers all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);
pub struct PartitionLocks<'a>(&'a ());

/// A table-wide deletion of what was logged before it.
#[derive(Clone, Debug, PartialEq)]
pub enum Cut {
    /// The rows in a slice, in every partition. Statics stay.
    Rows(Slice),
    /// Whatever was written at this time or earlier.
    WrittenThrough(WriteTime),
}
impl Cut {
    pub const EVERYTHING: Self = Self::WrittenThrough(WriteTime::MAX);
}

#[derive(Clone, Debug)]
pub struct SstableInfo {
    pub id: SstableId,
    pub window_start: Option<UnixMicros>,
    /// The clustering values of the first and last row, in the table's own order.
    pub first_clustering: Vec<Vec<u8>>,
    pub last_clustering: Vec<Vec<u8>>,
    pub oldest_write: WriteTime,
    pub newest_write: WriteTime,
    /// When the last live cell expires; `None` for never.
    pub expires_at: Option<UnixSeconds>,
    pub partitions: u64,
    pub rows: u64,
    pub tombstones: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct RetentionInfo {
    pub sstable: SstableInfo,
    /// An estimate, from a sample of the rows.
    pub expired_bytes: u64,
    /// When all of it is due to go, by TTL, grace or the table's retention; `None` for never.
    pub due_at: Option<UnixSeconds>,
    /// For people: why it, or its dead part, is still here.
    pub held_by: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct EngineMetrics {
    pub sstables: u64,
    pub sstable_bytes: u64,
    pub log_bytes: u64,
    pub memtable_bytes: u64,
    pub cache_bytes: u64,
    pub cache_misses: u64,
    /// Tables for which a compaction or a clean-up is due.
    pub compaction_backlog: u64,
    pub flushed_bytes: u64,
    pub compacted_bytes: u64,
    /// Why writes are refused, if they are.
    pub failure: Option<String>,
}

/// Share it in an `Arc`. Dropping it stops its threads and releases the directory.
pub struct Engine;
impl Engine {
    pub fn open(env: Env, directory: &Path, options: EngineOptions) -> Result<Self> {
        unimplemented!()
    }
    pub fn now(&self) -> UnixMicros {
        unimplemented!()
    }
    pub fn schema(&self) -> Arc<Schema> {
        unimplemented!()
    }
    /// One change at a time, durable on return. A table that is gone from the schema loses its data.
    pub fn alter_schema<T>(&self, change: impl FnOnce(&mut Schema) -> Result<T>) -> Result<T> {
        unimplemented!()
    }
    /// Logs and applies. An empty batch gives a ticket for everything logged so far.
    pub fn write(&self, batch: &Batch, budget: Budget) -> Result<Ticket> {
        unimplemented!()
    }
    /// Hold these from the read to the write of a condition or counter. Plain writes take none.
    pub fn lock<'k>(
        &self,
        partitions: impl IntoIterator<Item = (TableId, &'k PartitionKey)>,
        budget: Budget,
    ) -> Result<PartitionLocks<'_>> {
        unimplemented!()
    }
    /// Blocks until the write may be acknowledged.
    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        unimplemented!()
    }
    /// The same without blocking on an fsync.
    pub async fn durable(&self, ticket: Ticket) -> Result<()> {
        unimplemented!()
    }
    /// After `would_block`, discard what the sink was given.
    pub fn read(
        &self,
        read: &Read,
        stats: &mut ReadStats,
        sink: &mut dyn FnMut(Found) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        unimplemented!()
    }
    /// How many rows the read would give, from summaries where that is exact.
    pub fn count(&self, read: &Read, stats: &mut ReadStats) -> Result<u64> {
        unimplemented!()
    }
    pub fn flush(&self, table: TableId) -> Result<()> {
        unimplemented!()
    }
    /// Flushes, then merges everything that overlaps and purges what may go.
    pub fn compact(&self, table: TableId) -> Result<()> {
        unimplemented!()
    }
    pub fn truncate(&self, table: TableId, cut: Cut) -> Result<()> {
        unimplemented!()
    }
    /// Does all the background work that is due now.
    pub fn maintain(&self) -> Result<()> {
        unimplemented!()
    }
    /// Flushes every table, so that the next start has no log to replay.
    pub fn drain(&self) -> Result<()> {
        unimplemented!()
    }
    pub fn catalog(&self, table: TableId) -> Vec<SstableInfo> {
        unimplemented!()
    }
    pub fn retention(&self, table: TableId) -> Vec<RetentionInfo> {
        unimplemented!()
    }
    pub fn metrics(&self) -> EngineMetrics {
        unimplemented!()
    }
    /// Copies a consistent state into an empty directory, which then is a data directory itself.
    pub fn backup(&self, directory: &Path) -> Result<()> {
        unimplemented!()
    }
}

pub struct Predicate<'a>(&'a ());
impl<'a> Predicate<'a> {
    pub fn new(filter: &Filter<'a>) -> Self {
        unimplemented!()
    }
    /// For rows that are not the engine's, such as a subquery's.
    pub fn accepts<'v>(&self, value_of: impl Fn(&Column) -> Option<&'v [u8]>) -> bool {
        unimplemented!()
    }
}
