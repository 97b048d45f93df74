//! Takes a rollup's marks, and works through them.
//!
//! A *round* computes all the buckets that writes have marked, and then takes a few *steps* through the marked
//! ranges, newest first. A step covers a bounded number of raw rows. So a fill of any size delays fresh rows only
//! briefly, and what is left of it is again a range, which the manifest can record.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::refresh::Refresher;
use super::shared::{self, Lend, RoundId, Settle};
use super::times;
use crate::env::UnixMicros;
use crate::error::{self, Result};
use crate::query::context::Reach;
use crate::query::shards::{self, shard_task};
use crate::query::{Caller, Context, Node};
use crate::schema::{Schema, Table, TableId};
use crate::storage::{
    Allowance, Budget, Groups, Order, Partitions, Read, ReadStats, RollupTracker, SharedWork, Slice,
    TimeRange, Watermarks, bucket_of,
};

const STEPS_PER_ROUND: usize = 4;
/// A step has at most this many raw rows, unless one bucket has more.
const STEP_ROWS_MAX: u64 = 500_000;
/// The factor by which the length of a step adapts to the density of the rows.
const STEP_GROWTH: i64 = 8;

/// A rollup in the engine that is within some reach.
pub(super) struct Job<'a> {
    pub node: &'a Node,
    pub reach: Reach<'a>,
    pub id: TableId,
    pub tracker: Arc<RollupTracker>,
}

/// Does one round of each rollup that nobody else is working on, and returns whether work is left for another. A
/// rollup that fails shows its error in `system_views.rollups`, and leaves no work for now.
pub fn work_on_rollups(node: &Node) -> bool {
    let work = |reach| {
        let round = |job: &Job| {
            job.lock().try_lock().is_some_and(|_working| job.round(None).is_ok_and(|it| !it.is_done))
        };
        jobs(node, reach).iter().filter(|job| round(job)).count() > 0
    };
    let Some(cluster) = &node.cluster else { return work(Reach::Store) };
    let serving = Vec::from_iter(cluster.open_shards().filter(|shard| shard.check_serving().is_ok()));
    serving.iter().filter(|shard| work(Reach::Shard(shard))).count() > 0
}

/// Returns when all rollups reflect the writes that came before the call.
pub fn catch_up_rollups(node: &Node) -> Result<()> {
    in_background(node, node.reach(false), &node.engine.schema(), node.engine.now(), |context| {
        shards::in_all_shards(context, &CatchUp).map(drop)
    })
}

#[derive(Serialize, Deserialize)]
pub struct CatchUp;

shard_task!(CatchUp -> (), |_, context| {
    let outcomes = jobs(context.node, context.reach).into_iter().map(|job| {
        let _working = job.lock().lock();
        job.catch_up(None)
    });
    outcomes.fold(Ok(()), Result::and)
});

/// The rollups that are kept from one engine: all of its own, and the shared ones whose rounds its shard leads.
pub(super) fn jobs<'a>(node: &'a Node, reach: Reach<'a>) -> Vec<Job<'a>> {
    let (engine, schema) = (reach.engine(node), reach.engine(node).schema());
    let is_led_here = |id: TableId| {
        let source = schema.tables().find(|table| table.id == id).and_then(|table| table.rollup.as_ref());
        let leader =
            node.cluster.as_ref().zip(source).map(|(cluster, it)| shared::leader_of(cluster, it.source));
        matches!(reach, Reach::Shard(shard) if Some(shard.id()) == leader)
    };
    let trackers = engine.rollup_trackers().into_iter().filter(|_| engine.is_writable());
    let kept = trackers.filter(|(id, tracker)| !tracker.is_shared() || is_led_here(*id));
    kept.map(|(id, tracker)| Job { node, reach, id, tracker }).collect()
}

/// Does work for no caller, and with no time limit.
fn in_background<T>(
    node: &Node,
    reach: Reach,
    schema: &Schema,
    now: UnixMicros,
    work: impl FnOnce(&Context) -> Result<T>,
) -> Result<T> {
    let (caller, steps) = (&Caller::default(), &Cell::new(0));
    let allowance = Allowance::new(&node.memory, None, node.settings.query_timeout);
    let budget = Budget { allowance: Some(&allowance), ..Budget::UNLIMITED };
    work(&Context { node, reach, schema, caller, now, stated_now: None, budget, steps })
}

struct Round {
    has_taken_all: bool,
    /// Whether no task is left.
    is_done: bool,
}

impl Job<'_> {
    /// Held by whoever works on it.
    pub fn lock(&self) -> &Mutex<()> {
        if self.tracker.is_shared() { &self.tracker.leading } else { &self.tracker.working }
    }

    /// Does all the work that is marked now, after which the watermarks have passed `cut`. The caller holds the lock.
    pub fn catch_up(&self, cut: Option<Watermarks>) -> Result<()> {
        let mut has_taken_all = false;
        loop {
            let round = self.round(cut)?;
            has_taken_all |= round.has_taken_all;
            if has_taken_all && round.is_done {
                return Ok(());
            }
        }
    }

    fn round(&self, cut: Option<Watermarks>) -> Result<Round> {
        let (node, tracker) = (self.node, &*self.tracker);
        let reach = if tracker.is_shared() { node.reach(false) } else { self.reach };
        let (engine, schema) = (reach.engine(node), reach.engine(node).schema());
        let found = schema.tables().find(|table| table.id == self.id);
        let Some((table, source)) = found.and_then(|table| Some((table, table.rollup.as_ref()?.source)))
        else {
            return Ok(Round { has_taken_all: true, is_done: true });
        };
        let outcome =
            in_background(node, reach, &schema, engine.now(), |context| match tracker.is_shared() {
                true => self.shared_round(context, table, cut),
                false => {
                    let has_taken_all = engine.take_marks(tracker, source, cut)?;
                    Ok(Round { has_taken_all, is_done: work(context, table, tracker, None)? })
                }
            });
        if outcome.is_err() && !engine.has_schema(&schema) {
            // The change of schema may be the cause, so the next round tries again.
            return Ok(Round { has_taken_all: false, is_done: false });
        }
        if outcome.as_ref().is_err_and(error::is_disk_full) && !tracker.is_shared() {
            engine.release_counted_rows(tracker, source, cut);
        }
        if tracker.set_error(outcome.as_ref().err().map(ToString::to_string))
            && let Err(error) = &outcome
        {
            tracing::error!("the rollup {}.{} is held up: {error}", table.keyspace, table.name);
        }
        outcome
    }

    fn shared_round(&self, context: &Context, table: &Table, cut: Option<Watermarks>) -> Result<Round> {
        let (rollup, source) =
            table.rollup.as_ref().zip(context.schema.source_of(table)).ok_or_else(error::bug)?;
        let round = RoundId { rollup: self.id, number: fastrand::u64(..) };
        let lent = shards::in_all_shards(context, &Lend { round, source: source.id, cut })?;
        let has_taken_all = lent.iter().all(|(_, has_taken_all, _)| *has_taken_all);
        if lent.iter().any(|(.., revision)| *revision > context.schema.revision) {
            return Ok(Round { has_taken_all: false, is_done: false });
        }
        let joined =
            lent.into_iter().map(|(work, ..)| work).reduce(SharedWork::join).ok_or_else(error::bug)?;
        let tracker = RollupTracker::for_round(rollup, source.clustering()[0].clone(), &joined);
        *tracker.step_millis.lock() = *self.tracker.step_millis.lock();
        let outcome = work(context, table, &tracker, Some(round));
        *self.tracker.step_millis.lock() = *tracker.step_millis.lock();
        shards::in_all_shards(context, &Settle(round, tracker.lend(round.number)))?;
        outcome.map(|is_done| Round { has_taken_all, is_done })
    }
}

/// Works on the tasks that have been taken, and returns whether none is left.
fn work(context: &Context, table: &Table, tracker: &RollupTracker, round: Option<RoundId>) -> Result<bool> {
    if tracker.next_task().is_none() {
        return Ok(true);
    }
    // A change of schema marks the groups that it outdates, and those must not be computed by the old one.
    if !std::ptr::eq(&*context.engine().schema(), context.schema) {
        return Ok(false);
    }
    let watermarks = tracker.watermarks();
    let context = &Context { now: watermarks.expired_through.micros(), ..*context };
    // Only the wait for memory has a time limit. The tasks that were done before it stay done.
    let waiting = Budget {
        deadline: Instant::now().checked_add(context.node.settings.query_timeout),
        ..context.budget
    };
    waiting.waiting_for_memory(|| {
        context.waiting_for_owners(&mut || do_tasks(context, table, tracker, (watermarks, round)))
    })
}

/// Returns whether no task is left. The watermarks do not move while there is one.
fn do_tasks(
    context: &Context,
    table: &Table,
    tracker: &RollupTracker,
    (watermarks, round): (Watermarks, Option<RoundId>),
) -> Result<bool> {
    let mut refresher = Refresher::new(context, table, watermarks, round)?;
    let boundary = bucket_of(&refresher.target.buckets, watermarks.cut_before_millis);
    let first_open = if boundary.first == watermarks.cut_before_millis {
        boundary.first
    } else {
        boundary.last.saturating_add(1)
    };
    let mut steps = 0;
    while let Some(task) = tracker.next_task() {
        steps += usize::from(task.is_range);
        if steps > STEPS_PER_ROUND {
            return Ok(false);
        }
        let marked = task.groups.times;
        let mut groups =
            Groups { times: TimeRange { first: marked.first.max(first_open), ..marked }, ..task.groups };
        let mut done_from = marked.first;
        if groups.times.first <= groups.times.last {
            let step = if task.is_range {
                next_step(context, &refresher, tracker, &groups)?
            } else {
                Some(groups.times)
            };
            if let Some(step) = step {
                done_from = if step.first > groups.times.first { step.first } else { marked.first };
                groups.times = step;
                refresher.refresh(&groups)?;
            }
        }
        let has_met_frozen = std::mem::take(&mut refresher.has_met_frozen) || marked.first < first_open;
        let failures = std::mem::take(&mut refresher.failures);
        tracker.finish_from(done_from, failures, (has_met_frozen && !task.is_range).into());
    }
    Ok(true)
}

/// The newest buckets of a range that have rows, in the source or in the rollup. `None` if no bucket has any.
fn next_step(
    context: &Context,
    refresher: &Refresher,
    tracker: &RollupTracker,
    groups: &Groups,
) -> Result<Option<TimeRange>> {
    let (target, source) = (&refresher.target, &*refresher.target.shape.source);
    let mut newest = None;
    for table in [source, &target.table] {
        let Some(slice) = times::slice(table, groups.times) else { continue };
        let order = Order::Clustering { reversed: !table.clustering()[0].is_descending(), columns: 1 };
        let read = Read { order, limit: 1, ..read_of(context, table, groups, &slice) };
        shards::read(context, None, &read, &mut ReadStats::default(), &mut |found| {
            newest = newest.max(found.key().and_then(|key| times::of_key(table, key)));
            Ok(ControlFlow::Break(()))
        })?;
    }
    let Some(newest) = newest.map(|millis| bucket_of(&target.buckets, millis)) else { return Ok(None) };
    let step_millis = &mut *tracker.step_millis.lock();
    loop {
        let first = bucket_of(&target.buckets, newest.first.saturating_sub(*step_millis)).first;
        let step = TimeRange { first: first.max(groups.times.first), last: newest.last };
        let rows = match times::slice(source, step) {
            Some(slice) => {
                let read = Read { limit: STEP_ROWS_MAX, ..read_of(context, source, groups, &slice) };
                shards::count(context, None, &read, &mut ReadStats::default())?
            }
            None => 0,
        };
        let length = newest.first.saturating_sub(step.first);
        if rows < STEP_ROWS_MAX || length == 0 {
            if rows < STEP_ROWS_MAX / STEP_GROWTH as u64 {
                *step_millis = length.saturating_add(1).saturating_mul(STEP_GROWTH).max(*step_millis);
            }
            return Ok(Some(step));
        }
        *step_millis = length.min(*step_millis) / 2;
    }
}

fn read_of<'a>(context: &Context, table: &'a Table, groups: &'a Groups, slice: &'a Slice) -> Read<'a> {
    let partitions = groups.partitions.as_deref().map_or(Partitions::ALL, Partitions::Listed);
    Read::new(table, partitions, std::slice::from_ref(slice), context.now.seconds())
}
