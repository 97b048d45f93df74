//! The write path: a batch goes to the commit log, then to the memtables, and later a [`flush`] moves it to SSTables.
//!
//! A write returns its log position at once, and may be acknowledged when the log is durable up to there. No lock
//! is held during that wait. Cells merge by write time, whatever their order of arrival, so plain writes need not
//! lock their partitions either.

mod flush;

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_utils::sync::ShardedLock;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use self::flush::FlushState;
use super::SyncMode;
use super::resources::Resources;
use super::scheduler::{Scheduler, TICK};
use super::table_set::TableSet;
use crate::error::{self, Error, ErrorKind, Result};
use crate::schema::TableId;
use crate::storage::batch::Change;
use crate::storage::commitlog::{CommitLog, Waiters};
use crate::storage::{Batch, Budget, LogPosition, PartitionKey};

/// Keeps every offset within a record, a row or a block far from the end of a `u32`.
const MOST_BATCH_BYTES: usize = 256 << 20;
const ROOM_POLL_INTERVAL: Duration = Duration::from_millis(1);
const PARTITION_LOCKS: usize = 1024;

pub struct WritePath {
    log: CommitLog,
    sync_waiters: Waiters,
    /// A writer shares this from logging to applying, and a flush takes it alone to freeze memtables. So a frozen
    /// memtable has exactly the writes before one log position.
    gate: ShardedLock<()>,
    /// Each partition maps to one of these.
    partition_locks: Box<[Mutex<()>]>,
    flushes: FlushState,
    tables: Arc<TableSet>,
    scheduler: Arc<Scheduler>,
    resources: Arc<Resources>,
}

/// Keeps other conditional writes and counter updates out of some partitions until it is dropped.
pub struct PartitionLocks<'a> {
    _guards: SmallVec<[MutexGuard<'a, ()>; 1]>,
}

impl WritePath {
    pub fn new(
        resources: Arc<Resources>,
        scheduler: Arc<Scheduler>,
        tables: Arc<TableSet>,
        log: CommitLog,
    ) -> Self {
        Self {
            log,
            sync_waiters: Waiters::default(),
            gate: ShardedLock::default(),
            partition_locks: (0..PARTITION_LOCKS).map(|_| Mutex::default()).collect(),
            flushes: FlushState::default(),
            tables,
            scheduler,
            resources,
        }
    }

    pub fn write(&self, batch: &Batch, budget: Budget) -> Result<LogPosition> {
        self.resources.check_writable()?;
        if batch.is_empty() {
            return Ok(self.log.end());
        }
        if batch.bytes().len() > MOST_BATCH_BYTES {
            return Err(error::invalid(format_args!(
                "a write may be at most {} MiB: split it",
                MOST_BATCH_BYTES >> 20
            )));
        }
        if self.tables.memtable_bytes() >= self.resources.options.memtable_bytes / 2 {
            self.make_room(budget)?;
        }
        let undecodable = |_| error::new(ErrorKind::Internal, "a batch cannot be decoded");
        let changes = Change::decode_all(batch.bytes()).map_err(undecodable)?;
        let _gate = self.gate.read().unwrap_or_else(PoisonError::into_inner);
        let snapshot = self.tables.snapshot();
        changes.iter().try_for_each(|change| snapshot.table(change.table).map(drop))?;
        let (start, end) = self.log.append(batch.bytes())?;
        snapshot.apply(&changes, start).map_err(undecodable)?;
        Ok(end)
    }

    /// Returns when the writes that are being applied now have ended.
    pub fn wait_for_writers(&self) {
        drop(self.gate.write().unwrap_or_else(PoisonError::into_inner));
    }

    /// Asks for a flush, and waits if flushes have fallen behind.
    fn make_room(&self, budget: Budget) -> Result<()> {
        self.scheduler.flush_signal.notify();
        while self.tables.memtable_bytes() >= self.resources.options.memtable_bytes {
            if !budget.may_block {
                return Err(error::would_block());
            }
            if !self.resources.options.background {
                return self.flush_for_room();
            }
            if let Some(failure) = self.flush_failure() {
                return Err(error::new(
                    failure.kind(),
                    format_args!("memory is full, and flushes fail: {failure}"),
                ));
            }
            if budget.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Err(error::new(
                    ErrorKind::Overloaded,
                    "writes arrive faster than they can be flushed: retry later",
                ));
            }
            std::thread::sleep(ROOM_POLL_INTERVAL);
        }
        Ok(())
    }

    pub fn lock<'k>(
        &self,
        partitions: impl IntoIterator<Item = (TableId, &'k PartitionKey)>,
        budget: Budget,
    ) -> Result<PartitionLocks<'_>> {
        self.resources.check_writable()?;
        let locks = &self.partition_locks;
        let stripe =
            |(table, key): (TableId, &PartitionKey)| (key.token() as usize ^ table.0 as usize) % locks.len();
        let mut stripes: SmallVec<[usize; 1]> = partitions.into_iter().map(stripe).collect();
        // Everyone locks in the same order, so that two writers never wait for each other.
        stripes.sort_unstable();
        stripes.dedup();
        let take = |stripe: usize| match budget.may_block {
            true => Ok(locks[stripe].lock()),
            false => locks[stripe].try_lock().ok_or_else(error::would_block),
        };
        Ok(PartitionLocks { _guards: stripes.into_iter().map(take).collect::<Result<_>>()? })
    }

    pub fn wait(&self, position: LogPosition) -> Result<()> {
        match self.resources.options.sync {
            SyncMode::Group => self.log.sync(position),
            SyncMode::Periodic | SyncMode::Mapped => self.log.write_out(position),
        }
    }

    pub async fn durable(&self, position: LogPosition) -> Result<()> {
        let options = &self.resources.options;
        if options.sync != SyncMode::Group || !options.background {
            return self.wait(position);
        }
        std::future::poll_fn(|context| self.sync_waiters.poll(&self.log, position, context)).await
    }

    /// One round of the thread that syncs the log: it syncs as soon as a task waits, or else after a tick.
    pub fn sync_when_wanted(&self) {
        self.sync_waiters.serve(&self.log, TICK, || !self.scheduler.is_running());
    }

    /// Ends the wait in [`Self::sync_when_wanted`], so that its thread sees that the engine is stopping.
    pub fn interrupt_sync(&self) {
        self.sync_waiters.interrupt();
    }

    pub fn close_log(&self) -> Result<()> {
        self.log.sync(self.log.end())?;
        self.log.seal()
    }

    pub fn log_bytes(&self) -> u64 {
        self.log.bytes()
    }

    /// Why writes cannot be logged or flushed, if they cannot.
    pub fn failure(&self) -> Option<Error> {
        self.log.failure().or_else(|| self.flush_failure())
    }
}
