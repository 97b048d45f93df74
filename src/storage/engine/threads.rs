//! The engine's background threads.
//!
//! One syncs the log, one flushes and expires, and one merges. With periodic syncs, another writes the log
//! meanwhile. A writer with an archive has two more, which publish
//! and move local copies. A follower has just the one that follows. Work that fails or panics is logged and tried
//! again later, so a thread lives as long as its engine.

use std::collections::HashMap;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::scheduler::TICK;
use super::{Parts, SyncMode};
use crate::error::{self, ErrorKind, Result};
use crate::schema::TableId;
use crate::storage::ArchiveRole;
use crate::storage::commitlog::Stage;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// Dropping it stops the threads, and closes the log.
pub struct Threads {
    handles: Vec<JoinHandle<()>>,
    parts: Parts,
}

impl Threads {
    pub fn start(parts: &Parts) -> Result<Self> {
        let mut threads = Self { handles: Vec::new(), parts: parts.clone() };
        let options = &parts.resources.options;
        let mut local =
            vec![("lastn-sync", sync as fn(&Parts)), ("lastn-flush", flush), ("lastn-compact", compact)];
        local.extend((options.sync == SyncMode::Periodic).then_some(("lastn-log", write_log as fn(&Parts))));
        let jobs = match options.archive.as_ref().map(|archive| archive.role) {
            None => local,
            Some(ArchiveRole::Writer) => {
                [&local[..], &[("lastn-publish", publish), ("lastn-place", place)]].concat()
            }
            Some(ArchiveRole::Follower) => vec![("lastn-follow", follow as fn(&Parts))],
        };
        for (name, job) in jobs.into_iter().filter(|_| options.background && !parts.resources.is_backup) {
            let parts = parts.clone();
            let handle = std::thread::Builder::new().name(name.into()).spawn(move || job(&parts));
            threads.handles.push(handle.map_err(|cause| {
                error::new(ErrorKind::Io, format_args!("cannot start a thread: {cause}"))
            })?);
        }
        Ok(threads)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let Parts { resources, scheduler, writes, .. } = &self.parts;
        scheduler.stop();
        writes.interrupt_waiters();
        self.handles.iter().for_each(|handle| handle.thread().unpark());
        self.handles.drain(..).for_each(|handle| drop(handle.join()));
        // The log has reported its own failure, which loses only writes that were never promised to be durable.
        let _ = writes.close_log();
        if !resources.is_backup {
            let _ = resources.horizon.save();
        }
    }
}

fn sync(parts: &Parts) {
    while parts.scheduler.is_running() {
        parts.writes.serve_waiters(Stage::Synced);
    }
}

fn write_log(parts: &Parts) {
    while parts.scheduler.is_running() {
        parts.writes.serve_waiters(Stage::Written);
    }
}

fn flush(parts: &Parts) {
    let mut back_off = BackOff::default();
    // The first round is done even if the engine is stopping. A program that ends soon would otherwise free nothing.
    expire(parts, &mut back_off);
    let mut last_round = Instant::now();
    while parts.scheduler.is_running() {
        parts.scheduler.flush_signal.wait();
        parts.tables.drop_retired();
        back_off.attempt(parts, None, || parts.writes.flush_for_room());
        if last_round.elapsed() >= TICK && parts.scheduler.is_running() {
            expire(parts, &mut back_off);
            last_round = Instant::now();
        }
    }
}

fn expire(parts: &Parts, back_off: &mut BackOff) {
    parts.resources.horizon.maintain();
    let tables = parts.tables.ids();
    parts.scheduler.forget_dropped_tables(&tables);
    parts.maintenance.forget_dropped_tables(&tables);
    for table in tables {
        back_off.attempt(parts, Some(table), || parts.maintenance.expire_in_background(table));
    }
    parts.writes.release_unneeded();
    parts.tables.restore_reserve();
}

fn compact(parts: &Parts) {
    // Merges yield the processor to requests. On Linux a priority belongs to one thread.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
    let Parts { scheduler, maintenance, .. } = parts;
    let tables = || parts.tables.ids().into_iter().filter(|_| scheduler.is_running());
    // An upgrade or a directory that fails must not hold up its table's merges, so each backs off by itself.
    let [mut merges, mut upgrades, mut directories] = <[BackOff; 3]>::default();
    while scheduler.is_running() {
        let mut has_worked = false;
        for table in tables() {
            has_worked |= merges.attempt(parts, Some(table), || maintenance.compact_once(table))
                || directories.attempt(parts, Some(table), || maintenance.build_directory(table));
        }
        let upgrade = |table| upgrades.attempt(parts, Some(table), || maintenance.upgrade_once(table));
        if !has_worked && !tables().any(upgrade) {
            scheduler.compaction_signal.wait();
        }
    }
}

fn publish(parts: &Parts) {
    let Some(archive) = &parts.resources.options.archive else { return };
    // The round that finds the writer fenced reports it, and later rounds stay silent.
    repeat(parts, archive.publish_interval, || match parts.resources.check_writable() {
        Ok(()) => parts.archiver.publish().map(|()| false),
        Err(_) => Ok(false),
    });
}

fn place(parts: &Parts) {
    repeat(parts, TICK, || parts.archiver.place_copies());
}

fn follow(parts: &Parts) {
    repeat(parts, TICK, || {
        parts.resources.horizon.maintain();
        parts.tables.drop_retired();
        parts.archiver.follow().map(|()| false)
    });
}

/// Starts `work` once in each interval, and again at once if it returns true.
fn repeat(parts: &Parts, interval: Duration, work: impl Fn() -> Result<bool>) {
    let mut back_off = BackOff::default();
    while parts.scheduler.is_running() {
        let next = Instant::now() + interval;
        let has_more = back_off.attempt(parts, None, &work);
        while !has_more && parts.scheduler.is_running() && Instant::now() < next {
            std::thread::park_timeout(next.saturating_duration_since(Instant::now()));
        }
    }
}

/// Spaces out the tries of work that fails. For each table, and under `None` for work that belongs to no table, it
/// keeps the time of the last failure and the pause that follows it.
#[derive(Default)]
struct BackOff(HashMap<Option<TableId>, (Instant, Duration)>);

impl BackOff {
    /// Gives the default value if the work fails or is still paused.
    fn attempt<T: Default>(
        &mut self,
        parts: &Parts,
        table: Option<TableId>,
        work: impl FnOnce() -> Result<T>,
    ) -> T {
        if self.0.get(&table).is_some_and(|(failed, pause)| failed.elapsed() < *pause) {
            return T::default();
        }
        let pause = self.0.remove(&table).map_or(TICK, |(_, pause)| (2 * pause).min(LONGEST_BACK_OFF));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let outcome = outcome.unwrap_or_else(|_| Err(error::new(ErrorKind::Internal, "a panic")));
        outcome.unwrap_or_else(|failure| {
            let is_gone = table.is_some_and(|table| parts.tables.view(table).is_err());
            if !is_gone && parts.scheduler.is_running() {
                // Writes wait for flushes, so those are tried again soon.
                let pause = if table.is_some() { pause } else { TICK };
                tracing::error!("background work failed, and is tried again in {pause:?}: {failure}");
                self.0.insert(table, (Instant::now(), pause));
            }
            T::default()
        })
    }
}
