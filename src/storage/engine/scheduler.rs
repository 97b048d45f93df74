//! Decides when the background threads wake, and passes them the requests of reads.
//!
//! A thread wakes once a [`TICK`] and looks for work by itself, so a signal only makes it sooner. A read that finds
//! a table slow asks for a flush or a merge here. Each table gets one of each in [`REQUEST_INTERVAL`] at most, so
//! that a query in a loop cannot keep the disk busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::per_table::PerTable;
use crate::error::{self, ErrorKind, Result};
use crate::schema::TableId;
use crate::storage::SstableId;

pub const TICK: Duration = Duration::from_secs(1);
/// A memtable is read a row at a time, and an SSTable a column at a time. Reads that have met this many rows in
/// memtables have cost a good part of what their flush would.
pub const ROWS_WORTH_A_FLUSH: u64 = 1 << 16;
const REQUEST_INTERVAL: Duration = Duration::from_secs(20);

/// What the engines that share threads have in common. They are the shards of a node, or else there is only one.
#[derive(Default)]
pub struct Shared {
    pub flush_signal: Signal,
    pub compaction_signal: Signal,
    /// The size of all memtables, with the flushed ones that a read still holds.
    pub memtable_bytes: Arc<AtomicUsize>,
    /// Whether the shards' logs hold so much that the bucket lacks, that writes must wait.
    pub is_bucket_behind: AtomicBool,
    engines: AtomicUsize,
}

pub struct Scheduler {
    pub shared: Arc<Shared>,
    is_stopping: AtomicBool,
    requests: PerTable<Requests>,
}

#[derive(Default)]
struct Requests {
    /// The SSTables of the last read that met many tombstones.
    tombstone_merge: Option<Vec<SstableId>>,
    /// How many rows long reads have met in memtables, since they last brought a flush.
    memtable_rows_read: u64,
    /// The earliest times, by the boot clock, at which those are granted again.
    next_tombstone_merge: Duration,
    next_flush: Duration,
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.shared.engines.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Scheduler {
    pub fn new(shared: Arc<Shared>) -> Self {
        shared.engines.fetch_add(1, Ordering::Relaxed);
        Self { shared, is_stopping: AtomicBool::new(false), requests: PerTable::default() }
    }

    /// How many engines share each budget.
    pub fn engines(&self) -> usize {
        self.shared.engines.load(Ordering::Relaxed)
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        self.shared.flush_signal.notify();
        self.shared.compaction_signal.notify();
    }

    pub fn is_running(&self) -> bool {
        !self.is_stopping.load(Ordering::SeqCst)
    }

    pub fn check_running(&self) -> Result<()> {
        if self.is_running() { Ok(()) } else { Err(error::new(ErrorKind::Overloaded, "lastn is stopping")) }
    }

    pub fn request_tombstone_merge(&self, table: TableId, sstables: Vec<SstableId>) {
        self.requests.with(table, |requests| requests.tombstone_merge = Some(sstables));
        self.shared.compaction_signal.notify();
    }

    /// The SSTables that a read asked to have merged, if it is time for that.
    pub fn take_tombstone_merge(&self, table: TableId, since_boot: Duration) -> Option<Vec<SstableId>> {
        self.requests.with(table, |requests| {
            requests.tombstone_merge.take_if(|_| take_turn(&mut requests.next_tombstone_merge, since_boot))
        })
    }

    pub fn count_memtable_rows_read(&self, table: TableId, rows: u64) {
        self.requests.with(table, |requests| requests.memtable_rows_read += rows);
    }

    /// Whether to flush the table's memtable before it is full: reads have paid for that, or it holds expired rows.
    pub fn take_early_flush(&self, table: TableId, has_expired_rows: bool, since_boot: Duration) -> bool {
        self.requests.with(table, |requests| {
            let is_wanted = has_expired_rows || requests.memtable_rows_read >= ROWS_WORTH_A_FLUSH;
            let is_due = is_wanted && take_turn(&mut requests.next_flush, since_boot);
            if is_due {
                requests.memtable_rows_read = 0;
            }
            is_due
        })
    }

    pub fn forget_dropped_tables(&self, live: &[TableId]) {
        self.requests.retain(live);
    }
}

fn take_turn(next: &mut Duration, now: Duration) -> bool {
    let is_due = *next <= now;
    if is_due {
        *next = now + REQUEST_INTERVAL;
    }
    is_due
}

/// Wakes one thread. If the thread is busy, its next wait returns at once.
#[derive(Default)]
pub struct Signal {
    is_set: AtomicBool,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    /// Takes no lock if the signal is set already, since every write calls this while a flush is due.
    #[inline]
    pub fn notify(&self) {
        if !self.is_set.load(Ordering::SeqCst) {
            let _lock = self.lock.lock();
            self.is_set.store(true, Ordering::SeqCst);
            self.changed.notify_one();
        }
    }

    /// Waits for a [`TICK`] at most.
    pub fn wait(&self) {
        let mut lock = self.lock.lock();
        if !self.is_set.load(Ordering::SeqCst) {
            self.changed.wait_for(&mut lock, TICK);
        }
        self.is_set.store(false, Ordering::SeqCst);
    }
}
