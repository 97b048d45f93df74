//! The engine's interface, and the parts that implement it.
//!
//! Each part owns its state and its locks, and uses only the parts above it in this table.
//!
//! | part | owns | locks |
//! |---|---|---|
//! | [`resources`] | the disk, the clocks, the options and the store of files | |
//! | [`scheduler`] | when background threads wake, and what reads have asked of them | |
//! | [`table_set`] | the schema, the manifest, and each table's memtables and files | `manifest`, `installing` |
//! | [`write`](mod@write) | the commit log, its watches, and flushes | `flushing`, `gate` |
//! | [`archiver`] | publishing to the bucket, and following it | `publisher` |
//! | [`maintenance`] | merges, expiry, cuts, value filters and partition directories | `compacting` |
//!
//! Locks are taken in this order, so that no two threads wait for each other: `publisher`, `compacting`,
//! `flushing`, `manifest`, `gate`, `installing`. [Reads](reads) take none.

mod archiver;
mod backup;
mod catalog;
mod data_directory;
mod export;
mod maintenance;
mod offline;
mod open;
mod options;
mod per_table;
mod reads;
mod resources;
mod rollups;
mod scheduler;
mod shards;
mod spool;
mod suspended;
mod table_set;
mod tail;
mod threads;
mod write;

use std::path::Path;
use std::sync::Arc;

pub use catalog::{EngineMetrics, SstableInfo};
pub use data_directory::CLUSTER_DIRECTORY;
pub use offline::{Inspection, StoredNode, archive_url, salvage, verify, verify_with_archive};
pub use options::{EngineOptions, SyncMode};
pub use shards::{EngineGroup, ScratchDirectory};

use self::archiver::Archiver;
use self::maintenance::Maintenance;
use self::resources::Resources;
use self::scheduler::Scheduler;
use self::table_set::TableSet;
pub use self::tail::{NextWrite, TailPosition, Wanted};
use self::threads::{Membership, Threads};
pub use self::write::Claim;
use self::write::WritePath;
use super::{Batch, Budget, ClockReading, Cut, LogPosition, PartitionKey, WriteTime};
use crate::env::{Env, UnixMicros};
use crate::error::Result;
use crate::schema::{Schema, TableId};

/// An open store. Threads may share it. Dropping it stops its own threads and releases the directory.
pub struct Engine {
    // This is dropped first, so that the threads end before anything else does.
    membership: Membership,
    parts: Parts,
}

/// A handle on each part. The engine has one set, and so has each background thread.
#[derive(Clone)]
struct Parts {
    maintenance: Arc<Maintenance>,
    archiver: Arc<Archiver>,
    writes: Arc<WritePath>,
    tables: Arc<TableSet>,
    scheduler: Arc<Scheduler>,
    resources: Arc<Resources>,
}

impl Engine {
    /// Opens the store in this directory, or makes one there, and recovers the writes in its log.
    pub fn open(env: Env, directory: &Path, options: EngineOptions) -> Result<Self> {
        let parts = open::open(env, directory, options)?;
        Ok(Self { membership: Threads::start(&parts)?, parts })
    }

    /// The time that dates a write and hides an expired row.
    #[inline]
    pub fn now(&self) -> UnixMicros {
        self.parts.resources.horizon.now()
    }

    /// A write time for a statement that began at `now`, later than those of the statements before it.
    #[inline]
    pub fn next_write_time(&self, now: UnixMicros) -> WriteTime {
        WriteTime(self.parts.resources.horizon.next_write_time(now).0)
    }

    pub fn clocks(&self) -> ClockReading {
        self.parts.resources.horizon.read()
    }

    pub fn is_writable(&self) -> bool {
        self.parts.resources.check_writable().is_ok()
    }

    /// Whether a read may have to wait for a bucket.
    pub fn has_archive(&self) -> bool {
        self.parts.resources.options.archive.is_some()
    }

    pub fn schema(&self) -> Arc<Schema> {
        self.parts.tables.snapshot().schema.clone()
    }

    /// Gives the schema anew after each change, whoever has made it.
    pub fn watch_schema(&self) -> tokio::sync::watch::Receiver<Arc<Schema>> {
        self.parts.tables.watch_schema()
    }

    /// Drivers know a node by this. It stays with the data directory, but not with a backup of it.
    pub fn host_id(&self) -> [u8; 16] {
        self.parts.resources.host_id
    }

    /// How many file descriptors are left for connections, once the engine has all that it may need.
    pub fn spare_descriptors(&self) -> usize {
        super::files::spare_descriptors(&*self.parts.resources.env.disk)
    }

    /// Whether this is the current schema. Unlike cloning the schema, this writes no shared memory.
    pub fn has_schema(&self, schema: &Arc<Schema>) -> bool {
        Arc::ptr_eq(&self.parts.tables.snapshot().schema, schema)
    }

    /// As cheap as [`Self::has_schema`].
    pub fn requires_login(&self) -> bool {
        self.parts.tables.snapshot().schema.requires_login
    }

    /// Changes run one at a time, and are durable on return. A table that leaves the schema loses its data.
    pub fn alter_schema<T>(&self, change: impl FnOnce(&mut Schema) -> Result<T>) -> Result<T> {
        self.parts.tables.alter_schema(change)
    }

    /// Logs and applies a batch, and returns the position to [wait](Self::wait) for. For an empty batch, that is
    /// the end of everything logged so far.
    #[inline]
    pub fn write(&self, batch: &Batch, budget: Budget) -> Result<LogPosition> {
        self.parts.writes.write(batch, budget)
    }

    /// Whether a write would have to wait for a flush.
    pub fn is_behind(&self) -> bool {
        self.parts.writes.is_behind()
    }

    /// A conditional write or a counter update claims its partitions before its read. Plain writes do not.
    pub fn lock<'k>(
        &self,
        partitions: impl IntoIterator<Item = (TableId, &'k PartitionKey)>,
        budget: Budget,
    ) -> Result<Claim<'_>> {
        self.parts.resources.check_writable()?;
        self.parts.writes.partition_locks.lock(partitions, budget)
    }

    /// Blocks until the writes before this position may be acknowledged.
    #[inline]
    pub fn wait(&self, position: LogPosition) -> Result<()> {
        self.parts.writes.wait(position)
    }

    /// Like [`Self::wait`], but a task that waits for the disk does not block its thread.
    pub async fn durable(&self, position: LogPosition) -> Result<()> {
        self.parts.writes.durable(position).await
    }

    /// Returns when the table's writes so far are in SSTables, with their value filters.
    pub fn flush(&self, table: TableId) -> Result<()> {
        self.parts.resources.check_writable()?;
        self.parts.tables.view(table)?;
        self.parts.writes.flush(&[table])?;
        self.parts.maintenance.finish_value_filters(table)
    }

    /// Flushes every table, so that the next start has no log to replay, and publishes the result.
    pub fn drain(&self) -> Result<()> {
        self.parts.writes.flush(&self.parts.tables.ids())?;
        if self.is_writable() { self.parts.archiver.publish() } else { Ok(()) }
    }

    /// Flushes, then merges everything that overlaps and purges what may go.
    pub fn compact(&self, table: TableId) -> Result<()> {
        self.parts.resources.check_writable()?;
        self.parts.maintenance.compact_fully(table)
    }

    /// Makes all the cuts or none, durable and visible on return. It writes one manifest edit, and flushes first
    /// only if the memtable has something to cut.
    ///
    /// [`Cut::EVERYTHING`] empties the table's rollups too. The caller must keep their worker from running meanwhile.
    pub fn truncate(&self, table: TableId, cuts: &[Cut]) -> Result<()> {
        self.parts.maintenance.truncate(table, cuts)
    }

    /// Whether the cut would remove anything, as far as summaries tell.
    pub fn is_reached_by(&self, table: TableId, cut: &Cut) -> bool {
        self.parts.tables.view(table).is_ok_and(|view| {
            view.is_in_memory(cut)
                || view.version.sstables.iter().any(|sstable| view.version.cuts.leave_any(&sstable.meta, cut))
        })
    }

    /// Moves the horizon up to the wall clock, and at once removes what is due by it.
    pub fn accept_wall_clock(&self) -> Result<()> {
        let Parts { resources, tables, archiver, maintenance, .. } = &self.parts;
        if archiver.is_follower() {
            return resources.horizon.accept_wall_clock();
        }
        resources.check_writable()?;
        // A failure to save the horizon is reported only after the removal, since its cause may be a full disk.
        let saved = resources.horizon.accept_wall_clock();
        tables.ids().into_iter().try_for_each(|table| maintenance.expire_now(table))?;
        saved
    }

    /// Does all the background work that is due now, on the caller's thread.
    pub fn maintain(&self) -> Result<()> {
        let Parts { resources, tables, writes, archiver, maintenance, .. } = &self.parts;
        if resources.is_backup {
            return Ok(());
        }
        resources.horizon.maintain();
        if archiver.is_follower() {
            return archiver.follow();
        }
        // On a full disk the flush fails, and expiry is what makes room.
        let flushed = writes.flush_for_room();
        let expired: Vec<_> =
            tables.ids().into_iter().map(|it| maintenance.expire_in_background(it)).collect();
        writes.release_unneeded();
        tables.restore_reserve();
        expired.into_iter().fold(flushed, Result::and)?;
        for table in tables.ids() {
            while maintenance.compact_once(table)? {}
            maintenance.expire_in_background(table)?;
        }
        for table in tables.ids() {
            while maintenance.upgrade_once(table)? {
                while maintenance.compact_once(table)? {}
            }
        }
        // A directory is built while its SSTables are still local, and its failure holds up nothing else.
        let built = tables.ids().into_iter().try_for_each(|table| {
            while maintenance.build_directory(table)? {}
            Ok(())
        });
        archiver.publish()?;
        while archiver.place_copies()? {}
        built
    }
}
