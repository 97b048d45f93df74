//! The background threads, which serve one engine or all the shards of a node.
//!
//! One syncs the log, one flushes and expires, and one merges. With periodic syncs, another writes the log
//! meanwhile. A writer with an archive has more, which publish and move local copies. A follower has just the one
//! that follows. Work that fails or panics is logged and tried again later, so a thread lives as long as its engines.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::scheduler::{Shared, TICK};
use super::{EngineOptions, Parts, SyncMode};
use crate::env;
use crate::error::{self, ErrorKind, Result};
use crate::schema::TableId;
use crate::storage::ArchiveRole;
use crate::storage::commitlog::Stage;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
/// A publication mostly waits for the bucket, so several shards make theirs at once.
const SHARD_PUBLISHERS: usize = 4;
const SHARD_PUBLISH_TICK: Duration = Duration::from_millis(250);

/// Dropping it stops the threads.
pub struct Threads {
    handles: Vec<JoinHandle<()>>,
    members: Arc<Members>,
}

/// The engines that the threads serve.
struct Members {
    all: Mutex<Vec<Parts>>,
    shared: Arc<Shared>,
    options: EngineOptions,
    is_stopping: AtomicBool,
}

/// Keeps an engine among those that the threads serve. Dropping it closes the engine's log.
pub struct Membership {
    threads: Option<Arc<Threads>>,
    parts: Parts,
}

type Job = (&'static str, fn(&Members));

impl Threads {
    /// Starts threads for one engine alone.
    pub fn start(parts: &Parts) -> Result<Membership> {
        let options = &parts.resources.options;
        let mut jobs: Vec<Job> =
            vec![("lastn-sync", sync), ("lastn-flush", flush), ("lastn-compact", compact)];
        jobs.extend((options.sync == SyncMode::Periodic).then_some::<Job>(("lastn-log", write_log)));
        match options.archive.as_ref().map(|archive| archive.role) {
            None => {}
            Some(ArchiveRole::Writer) => {
                jobs.extend::<[Job; 2]>([("lastn-publish", publish), ("lastn-place", place)])
            }
            Some(ArchiveRole::Follower) => jobs = vec![("lastn-follow", follow)],
        }
        jobs.retain(|_| !parts.resources.is_backup);
        // This comes first, so that a failure to start one thread stops the others.
        let mut membership = Membership { threads: None, parts: parts.clone() };
        let threads = membership.threads.insert(Self::new(parts.scheduler.shared.clone(), options).into());
        threads.members.all.lock().push(parts.clone());
        Arc::get_mut(threads).expect("nobody else has them yet").run(jobs)?;
        Ok(membership)
    }

    /// Starts threads for the shards that will [join](Membership::join) them.
    pub fn start_for_shards(shared: Arc<Shared>, options: &EngineOptions) -> Result<Arc<Self>> {
        let mut jobs: Vec<Job> =
            vec![("lastn-flush", flush), ("lastn-compact", compact), ("lastn-place", place)];
        jobs.extend::<[Job; SHARD_PUBLISHERS]>([("lastn-publish", publish); SHARD_PUBLISHERS]);
        let mut threads = Self::new(shared, options);
        threads.run(jobs).map(|()| threads.into())
    }

    fn new(shared: Arc<Shared>, options: &EngineOptions) -> Self {
        let members =
            Members { all: Mutex::default(), shared, options: options.clone(), is_stopping: false.into() };
        Self { handles: Vec::new(), members: members.into() }
    }

    fn run(&mut self, jobs: Vec<Job>) -> Result<()> {
        for (name, job) in jobs.into_iter().filter(|_| self.members.options.background) {
            let members = self.members.clone();
            self.handles.push(env::spawn(name, move || job(&members))?);
        }
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.members.is_stopping.store(true, Ordering::SeqCst);
        self.members.shared.flush_signal.notify();
        self.members.shared.compaction_signal.notify();
        self.handles.iter().for_each(|handle| handle.thread().unpark());
        self.handles.drain(..).for_each(|handle| drop(handle.join()));
    }
}

impl Membership {
    /// The threads leave the engine alone until it [joins](Self::join) them.
    pub fn new(threads: &Arc<Threads>, parts: &Parts) -> Self {
        Self { threads: Some(threads.clone()), parts: parts.clone() }
    }

    pub fn join(&self) {
        self.threads.iter().for_each(|threads| threads.members.all.lock().push(self.parts.clone()));
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let Parts { resources, scheduler, writes, .. } = &self.parts;
        scheduler.stop();
        writes.interrupt_waiters();
        if let Some(threads) = self.threads.take().filter(|_| resources.is_shard()) {
            threads.members.all.lock().retain(|other| !Arc::ptr_eq(&other.resources, resources));
        }
        // The log has reported its own failure, which loses only writes that were never promised to be durable.
        let _ = writes.close_log();
        if !resources.is_backup {
            let _ = resources.horizon.save();
        }
    }
}

impl Members {
    fn are_running(&self) -> bool {
        !self.is_stopping.load(Ordering::SeqCst)
    }

    fn all(&self) -> Vec<Parts> {
        self.all.lock().clone()
    }

    fn running(&self) -> impl Iterator<Item = Parts> {
        self.all().into_iter().filter(|parts| parts.scheduler.is_running())
    }

    /// What the bucket lacks must fit in the memory of the shards' next owners.
    fn weigh_unpublished(&self) {
        let bytes: u64 = self.running().map(|parts| parts.archiver.unpublished_bytes()).sum();
        self.shared.is_bucket_behind.store(bytes >= self.options.memtable_bytes as u64, Ordering::Relaxed);
    }
}

fn sync(members: &Members) {
    serve_waiters(members, Stage::Synced);
}

fn write_log(members: &Members) {
    serve_waiters(members, Stage::Written);
}

fn serve_waiters(members: &Members, stage: Stage) {
    let Some(parts) = members.all().pop() else { return };
    while parts.scheduler.is_running() {
        parts.writes.serve_waiters(stage);
    }
}

fn flush(members: &Members) {
    let mut back_off = BackOff::default();
    // The first round is done even if the engine is stopping. A program that ends soon would otherwise free nothing.
    members.all().iter().for_each(|parts| expire(parts, &mut back_off));
    let mut last_round = Instant::now();
    while members.are_running() {
        members.shared.flush_signal.wait();
        let mut all = members.all();
        all.iter().for_each(|parts| parts.tables.drop_retired());
        all.sort_by_cached_key(|parts| Reverse(parts.archiver.unpublished_bytes()));
        all.iter().for_each(|parts| back_off.attempt(parts, None, || parts.writes.flush_for_room()));
        members.weigh_unpublished();
        if last_round.elapsed() >= TICK {
            members.running().for_each(|parts| expire(&parts, &mut back_off));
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

fn compact(members: &Members) {
    // Merges yield the processor to requests. On Linux a priority belongs to one thread.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
    let tables = || {
        let of_engine =
            |parts: Parts| parts.tables.ids().into_iter().map(move |table| (parts.clone(), table));
        members.running().flat_map(of_engine).filter(|(parts, _)| parts.scheduler.is_running())
    };
    // An upgrade or a directory that fails must not hold up its table's merges, so each backs off by itself.
    let [mut merges, mut upgrades, mut directories] = <[BackOff; 3]>::default();
    while members.are_running() {
        let mut has_worked = false;
        for (parts, table) in tables() {
            has_worked |= merges.attempt(&parts, Some(table), || parts.maintenance.compact_once(table))
                || directories.attempt(&parts, Some(table), || parts.maintenance.build_directory(table));
        }
        let upgrade = |(parts, table): (Parts, TableId)| {
            upgrades.attempt(&parts, Some(table), || parts.maintenance.upgrade_once(table))
        };
        if !has_worked && !tables().any(upgrade) {
            members.shared.compaction_signal.wait();
        }
    }
}

fn publish(members: &Members) {
    let Some(archive) = &members.options.archive else { return };
    let interval = if archive.shard.is_some() { SHARD_PUBLISH_TICK } else { archive.publish_interval };
    // The round that finds the writer fenced reports it, and later rounds stay silent.
    repeat(members, interval, |parts| {
        if parts.resources.check_writable().is_ok() && parts.archiver.is_due() {
            parts.archiver.publish()?;
            members.weigh_unpublished();
        }
        Ok(false)
    });
}

fn place(members: &Members) {
    repeat(members, TICK, |parts| parts.archiver.place_copies());
}

fn follow(members: &Members) {
    repeat(members, TICK, |parts| {
        parts.resources.horizon.maintain();
        parts.tables.drop_retired();
        parts.archiver.follow().map(|()| false)
    });
}

/// Starts `work` on each engine once in each interval, and again at once if it returns true.
fn repeat(members: &Members, interval: Duration, work: impl Fn(&Parts) -> Result<bool>) {
    let mut back_off = BackOff::default();
    while members.are_running() {
        let (next, mut has_more) = (Instant::now() + interval, false);
        members.running().for_each(|parts| has_more |= back_off.attempt(&parts, None, || work(&parts)));
        while !has_more && members.are_running() && Instant::now() < next {
            std::thread::park_timeout(next.saturating_duration_since(Instant::now()));
        }
    }
}

/// A shard, and a table or `None` for work that belongs to no table.
type Subject = (Option<u16>, Option<TableId>);

/// Spaces out the tries of work that fails. It keeps the time of the last failure and the pause that follows it.
#[derive(Default)]
struct BackOff(HashMap<Subject, (Instant, Duration)>);

impl BackOff {
    /// Gives the default value if the work fails or is still paused.
    fn attempt<T: Default>(
        &mut self,
        parts: &Parts,
        table: Option<TableId>,
        work: impl FnOnce() -> Result<T>,
    ) -> T {
        let subject = (parts.resources.options.archive.as_ref().and_then(|archive| archive.shard), table);
        if self.0.get(&subject).is_some_and(|(failed, pause)| failed.elapsed() < *pause) {
            return T::default();
        }
        let pause = self.0.remove(&subject).map_or(TICK, |(_, pause)| (2 * pause).min(LONGEST_BACK_OFF));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let outcome = outcome.unwrap_or_else(|_| Err(error::new(ErrorKind::Internal, "a panic")));
        outcome.unwrap_or_else(|failure| {
            let is_gone = table.is_some_and(|table| parts.tables.view(table).is_err());
            if !is_gone && parts.scheduler.is_running() {
                // Writes wait for flushes, so those are tried again soon.
                let pause = if table.is_some() { pause } else { TICK };
                tracing::error!("background work failed, and is tried again in {pause:?}: {failure}");
                self.0.insert(subject, (Instant::now(), pause));
            }
            T::default()
        })
    }
}
