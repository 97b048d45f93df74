//! Claims the shards that this node is assigned, and hands them over when they are taken away.
//!
//! Each such shard has a thread, which claims it, opens it, watches it, and starts again if it is deposed. To hand a
//! shard over, that thread publishes it, so that the next owner has little to replay, and then releases it, so that the
//! next owner need not wait.
//!
//! No node can open a shard while the bucket is out of reach. So none claims one then, and an owner that cannot publish
//! goes on serving a shard that has been taken away, until that is claimed.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Cluster;
use super::broker::Assignee;
use super::errors::no_owner;
use super::founding::Charter;
use super::log::{self, Claim};
use super::ring::ShardId;
use super::shard::Shard;
use crate::env;
use crate::error::{self, Result};

const TICK: Duration = Duration::from_millis(100);
/// A node that has been deposed usually learns within this time that the shard is no longer assigned to it.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// After a shard has been owned for this long, its earlier failures do not lengthen the pause.
const STEADY_TIME: Duration = Duration::from_secs(30);
/// How long a shard that is leaving waits for its logged batches. Writes go on meanwhile, but for other such batches.
const DRAIN_TIME: Duration = Duration::from_millis(200);

pub struct Keeper {
    cluster: Arc<Cluster>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    assigned: BTreeSet<ShardId>,
    /// Whether `assigned` may be out of date. The node then serves what it has, and claims nothing.
    is_lost: bool,
    has_been_assigned: bool,
    is_stopping: bool,
    /// Whether shards are dropped as in a crash, and not handed over.
    is_abrupt: bool,
    /// The shards that have a thread.
    kept: BTreeMap<ShardId, Handover>,
}

#[derive(Clone, Copy, PartialEq)]
enum Handover {
    NotBegun,
    /// The shard has been taken away, but could not be published.
    Postponed,
    Published,
}

impl State {
    fn is_served(&self, id: ShardId) -> bool {
        self.assigned.contains(&id) || (self.kept.get(&id) == Some(&Handover::Postponed) && !self.is_stopping)
    }

    /// The shards that are being handed over.
    fn leaving(&self) -> impl Iterator<Item = (&ShardId, &Handover)> {
        self.kept.iter().filter(|(id, _)| !self.is_served(**id))
    }
}

pub struct Assignments(pub Arc<Keeper>);

impl Assignee for Assignments {
    fn assigned(&self, shards: &[ShardId]) {
        let state = &mut *self.0.state.lock();
        if state.is_stopping {
            return;
        }
        if std::mem::take(&mut state.is_lost) {
            state.assigned.clear();
        }
        state.has_been_assigned = true;
        state.assigned.extend(shards.iter().filter(|shard| shard.0 < self.0.cluster.ring.count()));
        for &id in &state.assigned {
            let keeper = self.0.clone();
            match state.kept.get_mut(&id) {
                Some(handover @ Handover::Postponed) => *handover = Handover::NotBegun,
                Some(_) => {}
                None => match env::spawn("lastn-shard", move || keeper.keep(id)) {
                    Ok(_) => drop(state.kept.insert(id, Handover::NotBegun)),
                    Err(failure) => tracing::error!("{id} gets no owner: {failure}"),
                },
            }
        }
        self.0.changed.notify_all();
    }

    fn revoked(&self, shards: &[ShardId]) {
        let mut state = self.0.state.lock();
        state.assigned.retain(|shard| !shards.contains(shard));
        self.0.changed.notify_all();
        self.0.changed.wait_while(&mut state, |state| state.leaving().any(|(id, _)| shards.contains(id)));
    }

    fn lost(&self) {
        self.0.state.lock().is_lost = true;
    }
}

impl Keeper {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, state: Mutex::default(), changed: Condvar::new() })
    }

    /// Whether the node has been assigned its shards, and has opened them.
    pub fn is_settled(&self) -> bool {
        let state = self.state.lock();
        state.has_been_assigned && state.assigned.iter().all(|id| self.cluster.serving(*id).is_ok())
    }

    /// Returns when the node has no shards any more.
    pub fn stop(&self, is_abrupt: bool) {
        let mut state = self.state.lock();
        (state.is_stopping, state.is_abrupt) = (true, is_abrupt);
        state.assigned.clear();
        self.changed.notify_all();
        self.changed.wait_while(&mut state, |state| !state.kept.is_empty());
    }

    /// Sleeps, but no longer than the node should serve the shard. Returns whether it still should.
    fn pause(&self, id: ShardId, time: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.is_served(id), time);
        state.is_served(id)
    }

    fn keep(&self, id: ShardId) {
        let mut pause = FIRST_PAUSE;
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| state.is_lost && state.assigned.contains(&id));
            if !state.assigned.contains(&id) {
                state.kept.remove(&id);
                self.changed.notify_all();
                return;
            }
            drop(state);
            let began = Instant::now();
            let outcome =
                catch_unwind(AssertUnwindSafe(|| self.own(id))).unwrap_or_else(|_| Err(error::bug()));
            let mut state = self.state.lock();
            state.kept.insert(id, Handover::NotBegun);
            let is_assigned = state.assigned.contains(&id);
            drop(state);
            if let Some(shard) = self.cluster.open[id.index()].swap(None) {
                shard.log.close(&format!("{id} has been closed"));
                // Closing an engine takes a while, so it should fall neither to a request nor to the next owner.
                let _ = env::spawn("lastn-close", move || drop_when_unused(shard));
            }
            if let Some(failure) = outcome.err().filter(|_| is_assigned) {
                pause = if began.elapsed() > STEADY_TIME { FIRST_PAUSE } else { pause };
                tracing::warn!("this node does not serve {id}: {failure}");
                self.pause(id, pause);
                pause = (pause + FIRST_PAUSE).min(LONGEST_PAUSE);
            }
        }
    }

    /// Returns when the shard is no longer assigned, or with the reason why it must be claimed again.
    fn own(&self, id: ShardId) -> Result<()> {
        let (cluster, Some(claim)) = (&*self.cluster, self.claim(id)?) else { return Ok(()) };
        let shard = Arc::new(Shard::open((&cluster.host, &cluster.engines), id, claim, cluster)?);
        let installing = cluster.installing.lock();
        shard.adopt_schema(&cluster.control.schema())?;
        self.cluster.finish_inherited_intents(&shard);
        cluster.open[id.index()].store(Some(shard.clone()));
        drop(installing);
        cluster.host.sender.unpark();
        tracing::debug!("this node owns {id}");
        loop {
            while self.pause(id, TICK) {
                shard.log.close_gap()?;
                shard.log.closed().map_or(Ok(()), |why| Err(no_owner(why)))?;
                if !shard.engine.is_writable() {
                    return shard.check_serving();
                }
            }
            if self.state.lock().is_abrupt {
                return Ok(());
            }
            if self.prepare_to_leave(&shard)? {
                return self.release(&shard);
            }
        }
    }

    /// Returns `None` if the shard is taken away meanwhile.
    fn claim(&self, id: ShardId) -> Result<Option<Claim>> {
        Charter::read(self.cluster.engines.bucket())?;
        let (report, acknowledged) = mpsc::channel();
        log::claim(&*self.cluster.host.broker, id, Box::new(move |offset| _ = report.send(offset)));
        loop {
            match acknowledged.recv_timeout(TICK) {
                Ok(epoch) => {
                    return Ok(Some(Claim { epoch: epoch?, at: self.cluster.host.clock.since_boot() }));
                }
                Err(_) if self.pause(id, Duration::ZERO) => {}
                Err(_) => return Ok(None),
            }
        }
    }

    /// Publishes the shard, and waits for the others that leave with it, since the group moves none before the last is
    /// released. Returns false if the node should go on serving it.
    fn prepare_to_leave(&self, shard: &Arc<Shard>) -> Result<bool> {
        let (id, patience, (report, outcome)) = (shard.id(), self.cluster.patience(), mpsc::channel());
        let is_serving = shard.check_serving().is_ok();
        let is_published = is_serving && {
            // A bucket that does not answer is not waited for.
            let shard = shard.clone();
            env::spawn("lastn-publish", move || _ = report.send(shard.engine.publish()))?;
            matches!(outcome.recv_timeout(patience), Ok(Ok(())))
        };
        let mut state = self.state.lock();
        self.changed.notify_all();
        if state.assigned.contains(&id) {
            return Ok(false);
        }
        if is_serving && !is_published && !state.is_stopping {
            state.kept.insert(id, Handover::Postponed);
            return Ok(false);
        }
        MutexGuard::unlocked(&mut state, || shard.drain_intents(DRAIN_TIME));
        state.kept.insert(id, Handover::Published);
        self.changed.notify_all();
        let others_publish = |state: &mut State| state.leaving().any(|(_, it)| *it != Handover::Published);
        self.changed.wait_while_for(&mut state, others_publish, patience / 5);
        Ok(true)
    }

    fn release(&self, shard: &Shard) -> Result<()> {
        let patience = self.cluster.patience();
        shard.log.release();
        let deadline = Instant::now() + patience;
        while env::block_on(shard.log.until_closed(), TICK).is_none() && Instant::now() < deadline {
            shard.log.close_gap()?;
        }
        tracing::debug!("this node has handed {} over", shard.id());
        Ok(())
    }
}

fn drop_when_unused(mut shard: Arc<Shard>) {
    while let Err(in_use) = Arc::try_unwrap(shard) {
        shard = in_use;
        std::thread::sleep(TICK);
    }
}
