//! The write path: a batch goes to the commit log, then to the memtables, and later a [`flush`] moves it to SSTables.
//!
//! A write returns its log position at once, and may be acknowledged when the log is durable up to there. No lock
//! is held during that wait. Cells merge by write time, whatever their order of arrival, so plain writes need not
//! lock their partitions either.

mod flush;
mod history;
mod locks;
mod log;
mod watches;

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use crossbeam_utils::sync::ShardedLock;

use self::flush::FlushState;
use self::history::History;
pub use self::locks::{Claim, PartitionLocks};
pub use self::log::Log;
pub use self::watches::Watch;
use self::watches::{Watched, Watches};
use super::SyncMode;
use super::resources::Resources;
use super::scheduler::{Scheduler, TICK};
use super::table_set::TableSet;
use crate::error::{self, Error, ErrorKind, Result};
use crate::storage::batch::Change;
use crate::storage::commitlog::{self, CommitLog, Stage, Waiters};
use crate::storage::{Batch, Budget, Delay, LogPosition};

/// Keeps every offset within a record, a row or a block far from the end of a `u32`.
const MOST_BATCH_BYTES: usize = 256 << 20;
const ROOM_POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct WritePath {
    log: Log,
    sync_waiters: Waiters,
    write_waiters: Waiters,
    /// A writer shares this from logging to applying, and a flush takes it alone to freeze memtables. So a frozen
    /// memtable has exactly the writes before one log position. A watch likewise begins at one.
    gate: ShardedLock<Watches>,
    pub history: History,
    pub partition_locks: PartitionLocks,
    flushes: FlushState,
    tables: Arc<TableSet>,
    scheduler: Arc<Scheduler>,
    resources: Arc<Resources>,
}

impl WritePath {
    pub fn new(
        resources: Arc<Resources>,
        scheduler: Arc<Scheduler>,
        tables: Arc<TableSet>,
        log: Log,
    ) -> Self {
        // A tool does not know the server's limit.
        let (disk, limit_bytes) = (
            resources.env.disk.clone(),
            if resources.options.is_tool { u64::MAX } else { resources.options.tail_log_bytes },
        );
        let (floor, now) = (tables.lock_manifest().contents().log_floor, resources.horizon.now().seconds());
        Self {
            history: History::load(
                disk,
                &resources.store.directory.with_file_name(commitlog::DIRECTORY),
                limit_bytes,
                floor,
                now,
            ),
            log,
            sync_waiters: Waiters::new(Stage::Synced),
            write_waiters: Waiters::new(Stage::Written),
            gate: ShardedLock::default(),
            partition_locks: PartitionLocks::default(),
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
        if self.is_half_full() || self.is_bucket_behind() {
            self.make_room(budget)?;
        }
        let undecodable = |_| error::new(ErrorKind::Internal, "a batch cannot be decoded");
        let changes = Change::decode_all(batch.bytes()).map_err(undecodable)?;
        loop {
            let gate = match budget.may_block {
                true => self.gate.read().unwrap_or_else(PoisonError::into_inner),
                false => self.gate.try_read().map_err(|_| error::would_block())?,
            };
            let snapshot = self.tables.snapshot();
            changes.iter().try_for_each(|change| snapshot.table(change.table).map(drop))?;
            let watches = gate.of(&changes);
            let list = |record: Range<u64>| watches.iter().for_each(|watch| watch.add(record.clone()));
            if let Some((start, end)) = self.log.append((batch.bytes(), &changes), budget.may_block, list)? {
                let applied = snapshot.apply(&changes, start);
                watches.iter().for_each(|watch| watch.wake());
                return applied.map(|()| end).map_err(undecodable);
            }
            drop((snapshot, watches));
            drop(gate);
            if !budget.may_block {
                return Err(error::would_block());
            }
            self.log.local().map(|log| log.make_room(batch.bytes().len() as u64)).transpose()?;
        }
    }

    /// Applies a batch that a replicated log has at this position, but for its changes to dropped tables. Nobody else
    /// may use the engine meanwhile, and the log must end where the batch starts.
    pub fn replay(&self, position: u64, batch: &[u8]) -> Result<()> {
        if self.is_half_full() {
            self.flush_for_room()?;
        }
        let snapshot = self.tables.snapshot();
        let applied = Change::decode_all(batch).and_then(|mut changes| {
            changes.retain(|change| snapshot.tables.contains_key(&change.table));
            snapshot.apply(&changes, position)
        });
        applied.map_err(|_| {
            error::new(ErrorKind::Corrupt, format_args!("the log's batch at {position:#x} cannot be decoded"))
        })
    }

    /// Returns when the writes that are being applied now have ended, with the position at which they do.
    pub fn wait_for_writers(&self) -> LogPosition {
        let _gate = self.gate.write().unwrap_or_else(PoisonError::into_inner);
        self.log.end()
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    /// From now on, the log is kept for tails.
    pub fn watch(&self, watched: Watched) -> Arc<Watch> {
        let now = self.resources.horizon.now().seconds();
        self.history.note_tail(now);
        let known = self.gate.read().unwrap_or_else(PoisonError::into_inner).get(watched);
        known.unwrap_or_else(|| {
            let mut watches = self.gate.write().unwrap_or_else(PoisonError::into_inner);
            watches.add(watched, self.log.end().0, now)
        })
    }

    /// Removes the watches and the segments of the log that nobody needs any more. A full disk keeps none for tails.
    pub fn release_unneeded(&self) {
        let now = self.resources.horizon.now().seconds();
        if self.gate.read().unwrap_or_else(PoisonError::into_inner).has_idle(now) {
            self.gate.write().unwrap_or_else(PoisonError::into_inner).remove_idle(now);
        }
        self.log.local().inspect(|log| log.release(self.needed_from()));
    }

    /// The position before which neither recovery nor a tail needs the log.
    pub fn needed_from(&self) -> u64 {
        match self.failure().filter(error::is_disk_full) {
            Some(_) => self.history.floor(),
            None => self.history.needed_from(self.log.end().0, self.resources.horizon.now().seconds()),
        }
    }

    #[inline]
    fn is_half_full(&self) -> bool {
        self.tables.memtable_bytes() >= self.resources.options.memtable_bytes / 2
    }

    #[inline]
    fn is_bucket_behind(&self) -> bool {
        self.scheduler.shared.is_bucket_behind.load(Ordering::Relaxed)
    }

    /// Whether a write would have to wait for a flush.
    pub fn is_behind(&self) -> bool {
        self.tables.memtable_bytes() >= self.resources.options.memtable_bytes
    }

    /// Asks for a flush, and waits if flushes have fallen behind.
    fn make_room(&self, budget: Budget) -> Result<()> {
        self.scheduler.shared.flush_signal.notify();
        while self.is_behind() || self.is_bucket_behind() {
            if !budget.may_block {
                return Err(error::would_block());
            }
            if !self.resources.options.background {
                return self.flush_for_room();
            }
            if let Some(failure) = self.flush_failure() {
                return Err(error::new(
                    failure.kind(),
                    format_args!("unflushed writes fill memtable_size, and flushes fail: {failure}"),
                ));
            }
            let limit = self.resources.options.memtable_bytes;
            let writes = if self.is_behind() { "unflushed writes" } else { "writes that the bucket lacks" };
            let did = format!("{writes} fill the {limit} bytes of memtable_size, and the write waited");
            // A write goes on even if its client has left, like one that needs no wait.
            Budget { cancelled: None, ..budget }.check_wanted(
                ErrorKind::Overloaded,
                &did,
                "retry later, write more slowly",
            )?;
            budget.step_aside(Delay::Wait)?;
            std::thread::sleep(ROOM_POLL_INTERVAL);
            self.scheduler.shared.flush_signal.notify();
        }
        Ok(())
    }

    pub fn wait(&self, position: LogPosition) -> Result<()> {
        match (&self.log, self.resources.options.sync) {
            (Log::Local(log), SyncMode::Periodic | SyncMode::Mapped) => log.write_out(position),
            (log, _) => log.sync(position),
        }
    }

    pub async fn durable(&self, position: LogPosition) -> Result<()> {
        match self.resources.options.sync {
            SyncMode::Group => self.synced(position).await,
            SyncMode::Periodic if self.resources.options.background => {
                self.reached(&self.write_waiters, position).await
            }
            _ => self.wait(position),
        }
    }

    /// Returns when the log is on the disk up to this position, whatever the mode of syncing.
    pub async fn synced(&self, position: LogPosition) -> Result<()> {
        match self.resources.options.background {
            true => self.reached(&self.sync_waiters, position).await,
            false => self.log.sync(position),
        }
    }

    async fn reached(&self, waiters: &Waiters, position: LogPosition) -> Result<()> {
        std::future::poll_fn(|context| match &self.log {
            Log::Local(log) => waiters.poll(log, position, context),
            Log::Replicated(log) => log.poll_synced(position.0, context),
        })
        .await
    }

    /// One round of the thread that brings the log to this stage: as soon as a task waits, or else after a tick.
    pub fn serve_waiters(&self, stage: Stage) {
        let waiters = if stage == Stage::Synced { &self.sync_waiters } else { &self.write_waiters };
        self.log.local().inspect(|log| waiters.serve(log, TICK, || !self.scheduler.is_running()));
    }

    /// Ends the waits in [`Self::serve_waiters`], so that their threads see that the engine is stopping.
    pub fn interrupt_waiters(&self) {
        self.sync_waiters.interrupt();
        self.write_waiters.interrupt();
    }

    pub fn close_log(&self) -> Result<()> {
        self.log.local().map_or(Ok(()), |log: &CommitLog| log.sync(log.end()).and_then(|()| log.seal()))
    }

    pub fn log_bytes(&self) -> u64 {
        self.log.bytes()
    }

    /// Why writes cannot be logged or flushed, if they cannot.
    pub fn failure(&self) -> Option<Error> {
        self.log.failure().or_else(|| self.flush_failure())
    }
}
