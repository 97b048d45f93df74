//! Takes a rollup's marks, and works through them.
//!
//! A *round* computes all the buckets that writes have marked, and then takes a few *steps* through the marked
//! ranges, newest first. A step covers a bounded number of raw rows. So a fill of any size delays fresh rows only
//! briefly, and what is left of it is again a range, which the manifest can record.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use super::refresh::Refresher;
use super::times;
use crate::error::{self, Result};
use crate::query::{Caller, Context, Node};
use crate::schema::{Table, TableId};
use crate::storage::{
    Allowance, Budget, Groups, Order, Partitions, Read, ReadStats, RollupTracker, Slice, TimeRange,
    Watermarks, bucket_of,
};

const STEPS_PER_ROUND: usize = 4;
/// A step has at most this many raw rows, unless one bucket has more.
const STEP_ROWS_MAX: u64 = 500_000;
/// The factor by which the length of a step adapts to the density of the rows.
const STEP_GROWTH: i64 = 8;

/// Does one round of each rollup that nobody else is working on, and returns whether work is left for another. A
/// rollup that fails shows its error in `system_views.rollups`, and leaves no work for now.
pub fn work_on_rollups(node: &Node) -> bool {
    let mut has_more = false;
    for (id, tracker) in trackers(node) {
        if let Some(_working) = tracker.working.try_lock() {
            has_more |= round(node, id, &tracker, None).is_ok_and(|round| !round.is_done);
        }
    }
    has_more
}

/// Returns when all rollups reflect the writes that came before the call.
pub fn catch_up_rollups(node: &Node) -> Result<()> {
    let outcomes = trackers(node).into_iter().map(|(id, tracker)| {
        let _working = tracker.working.lock();
        catch_up(node, id, &tracker, None)
    });
    outcomes.fold(Ok(()), Result::and)
}

fn trackers(node: &Node) -> Vec<(TableId, Arc<RollupTracker>)> {
    if node.engine.is_writable() { node.engine.rollup_trackers() } else { Vec::new() }
}

/// Does all the work that is marked now, after which the watermarks have passed `cut`. The caller holds `working`.
pub(super) fn catch_up(
    node: &Node,
    id: TableId,
    tracker: &RollupTracker,
    cut: Option<Watermarks>,
) -> Result<()> {
    let mut has_taken_all = false;
    loop {
        let round = round(node, id, tracker, cut)?;
        has_taken_all |= round.has_taken_all;
        if has_taken_all && round.is_done {
            return Ok(());
        }
    }
}

struct Round {
    has_taken_all: bool,
    /// Whether no task is left.
    is_done: bool,
}

fn round(node: &Node, id: TableId, tracker: &RollupTracker, cut: Option<Watermarks>) -> Result<Round> {
    let schema = node.engine.schema();
    let found = schema.tables().find(|table| table.id == id);
    let Some((table, source)) = found.and_then(|table| Some((table, table.rollup.as_ref()?.source))) else {
        return Ok(Round { has_taken_all: true, is_done: true });
    };
    let outcome = node.engine.take_marks(tracker, source, cut).and_then(|has_taken_all| {
        if tracker.next_task().is_none() {
            return Ok(Round { has_taken_all, is_done: true });
        }
        // A change of schema marks the groups that it outdates, and those must not be computed by the old one.
        if !node.engine.has_schema(&schema) {
            return Ok(Round { has_taken_all, is_done: false });
        }
        let watermarks = tracker.watermarks();
        let (caller, steps, now) = (&Caller::default(), &Cell::new(0), watermarks.expired_through.micros());
        let allowance = Allowance::new(&node.memory, None, node.settings.query_timeout);
        let budget = Budget { allowance: Some(&allowance), ..Budget::UNLIMITED };
        let context = Context { node, schema: &schema, caller, now, stated_now: None, budget, steps };
        // Only the wait for memory has a time limit. The tasks that were done before it stay done.
        let waiting = Budget { deadline: Instant::now().checked_add(node.settings.query_timeout), ..budget };
        waiting
            .waiting_for_memory(|| do_tasks(&context, table, tracker, watermarks))
            .map(|is_done| Round { has_taken_all, is_done })
    });
    if outcome.is_err() && !node.engine.has_schema(&schema) {
        // The change of schema may be the cause, so the next round tries again.
        return Ok(Round { has_taken_all: false, is_done: false });
    }
    if outcome.as_ref().is_err_and(error::is_disk_full) {
        node.engine.release_counted_rows(tracker, source, cut);
    }
    if tracker.set_error(outcome.as_ref().err().map(ToString::to_string))
        && let Err(error) = &outcome
    {
        tracing::error!("the rollup {}.{} is held up: {error}", table.keyspace, table.name);
    }
    outcome
}

/// Returns whether no task is left. The watermarks do not move while there is one.
fn do_tasks(
    context: &Context,
    table: &Table,
    tracker: &RollupTracker,
    watermarks: Watermarks,
) -> Result<bool> {
    let mut refresher = Refresher::new(context, table, watermarks)?;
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
    let (engine, target, source) = (&context.node.engine, &refresher.target, &*refresher.target.shape.source);
    let mut newest = None;
    for table in [source, &target.table] {
        let Some(slice) = times::slice(table, groups.times) else { continue };
        let order = Order::Clustering { reversed: !table.clustering()[0].is_descending(), columns: 1 };
        let read = Read { order, limit: 1, ..read_of(context, table, groups, &slice) };
        engine.read(&read, &mut ReadStats::default(), &mut |found| {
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
                engine.count(&read, &mut ReadStats::default())?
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
