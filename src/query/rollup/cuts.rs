//! Keeps a table's rollups right when `TRUNCATE` removes some or all of its rows.
//!
//! A cut is not in the commit log, so what it means for a rollup is made durable before it. The worker is kept out
//! until the cut is made, since it must not compute a group from rows that are about to go.

use std::time::Instant;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::round::{Job, jobs};
use super::shared::leader_of;
use crate::cluster::{CutTicket, cut_out_of_date};
use crate::env::{UnixMicros, UnixSeconds};
use crate::error::{self, ErrorKind, Result};
use crate::query::context::Reach;
use crate::query::shards::{self, ShardTask, shard_task};
use crate::query::{Context, Node};
use crate::schema::{Schema, Table, TableId};
use crate::storage::{Budget, Cut, Delay, Slice, Watermarks, WriteTime};
use crate::types::time::timestamp_text;

const CUT_ATTEMPTS: usize = 5;

/// What a cut means for the rollups of its table.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Removal {
    /// The rows are unwanted, and leave the rollups as deleted rows do.
    Deletion,
    /// The rows before this time have grown old, as under retention. The rollups keep their totals.
    OlderThan { millis: i64 },
    /// The same, for the cells that were written before this time.
    WrittenBefore(WriteTime),
}

impl Removal {
    /// What the rollups must let go of first, if they keep their totals.
    fn watermarks(self) -> Option<Watermarks> {
        let nothing = Watermarks::at(UnixSeconds(0));
        match self {
            Self::Deletion => None,
            Self::OlderThan { millis } => Some(Watermarks { cut_before_millis: millis, ..nothing }),
            Self::WrittenBefore(time) => Some(Watermarks { cut_before_write: Some(time), ..nothing }),
        }
    }
}

/// Refuses a cut that would freeze the bucket of the present, in which new rows would then go uncounted.
fn check_open_bucket(node: &Node, schema: &Schema, table: &Table, removal: Removal) -> Result<()> {
    let Some((rollup, source)) = table.rollup.as_ref().zip(schema.source_of(table)) else { return Ok(()) };
    let cut_millis = match removal {
        Removal::Deletion => return Ok(()),
        Removal::OlderThan { millis } => i128::from(millis),
        Removal::WrittenBefore(time) => {
            i128::from(time.0) * 1000 / i128::from(source.options.compaction.write_ticks_per_second())
        }
    };
    let start = rollup.buckets()?.around(node.engine.now().0 / 1000).start;
    ensure!(
        cut_millis <= start.into(),
        "the rollup {} would stop counting in its present bucket; cut only what is before '{}', or drop it",
        table.name,
        timestamp_text(start, &TimeZone::UTC)
    );
    Ok(())
}

/// `arrived` is when the node read the request.
pub fn truncate(
    context: &Context,
    arrived: UnixMicros,
    table: TableId,
    cuts: &[Cut],
    removal: Removal,
) -> Result<()> {
    let (began, id) = (Instant::now(), uuid::Uuid::new_v4().as_u128());
    let ticket = CutTicket { id, began: arrived, table, cuts: cuts.into() };
    let (context, task) = (&context.without_deadline(), MakeCut { ticket, removal });
    let Some(cluster) = context.cluster() else { return task.run(context).map(drop) };
    let (allow, lead) = (AllowCut(task.ticket.clone()), LeadCut(task));
    for _ in 0..CUT_ATTEMPTS {
        shards::in_all_shards(context, &allow)?;
        cluster.check_unpaused(began)?;
        if shards::in_shards(context, [(leader_of(cluster, table), &lead)])? == [true] {
            return Ok(());
        }
    }
    Err(error::new(
        ErrorKind::Overloaded,
        "shards have kept moving, and only some have been cut; run it again",
    ))
}

/// Allows a shard to make a cut once. `cluster/cuts.rs` says why.
#[derive(Serialize, Deserialize)]
pub struct AllowCut(CutTicket);

shard_task!(AllowCut -> (), |Self(ticket), context| {
    let Reach::Shard(shard) = context.reach else { return Err(error::bug()) };
    context.budget.step_aside(Delay::Wait)?;
    shard.allow_cut(ticket)
});

/// Fails if a later cut has overtaken one that was allowed. It gives whether the shard can know.
#[derive(Serialize, Deserialize)]
pub struct CheckCut(CutTicket);

shard_task!(CheckCut -> bool, |Self(ticket), context| {
    let Reach::Shard(shard) = context.reach else { return Err(error::bug()) };
    context.budget.step_aside(Delay::Wait)?;
    shard.check_cut(ticket)
});

/// Makes a cut in all shards, and keeps the rounds of the table's shared rollups from running meanwhile. It gives
/// whether all of them have allowed it.
#[derive(Serialize, Deserialize)]
pub struct LeadCut(MakeCut);

shard_task!(LeadCut -> bool, |Self(cut), context| {
    let mut shared = cut.jobs(context);
    shared.retain(|job| job.tracker.is_shared());
    let _leading: Vec<_> = shared.iter().map(|job| job.lock().lock()).collect();
    // A refusal must not make the caller start again, once some shards have been cut.
    let budget = Budget { allowance: None, may_fetch: true, ..context.budget };
    let everywhere = &Context { reach: context.node.reach(false), budget, ..*context };
    if !shards::in_all_shards(everywhere, &CheckCut(cut.ticket.clone()))?.contains(&true) {
        return Err(cut_out_of_date("all shards have moved"));
    }
    cut.count_old_rows(context, &shared)?;
    Ok(!shards::in_all_shards(everywhere, cut)?.contains(&false))
});

/// Makes a cut in one engine. In a shard it is durable only once it is published.
#[derive(Serialize, Deserialize)]
pub struct MakeCut {
    ticket: CutTicket,
    removal: Removal,
}

shard_task!(MakeCut -> bool, |task, context| match context.reach {
    Reach::Shard(shard) => shard.cut_once(&task.ticket, || task.make(context)),
    _ => task.make(context).map(|()| true),
});

impl MakeCut {
    fn make(&self, context: &Context) -> Result<()> {
        let (engine, Self { ticket: CutTicket { table, cuts, .. }, removal }) = (context.engine(), self);
        let rollups = || {
            let (schema, mut all) = (engine.schema(), engine.rollup_trackers());
            all.retain(|(id, _)| schema.rollups_of(*table).any(|rollup| rollup.id == *id));
            all
        };
        let (known, is_whole) = (rollups(), *cuts == [Cut::EVERYTHING]);
        let _working: Vec<_> = known.iter().map(|(_, tracker)| tracker.working.lock()).collect();
        // The engine empties the rollups together with the table. Other shards may fail to, so shared ones are marked too.
        for (_, tracker) in
            known.iter().filter(|(_, it)| removal.watermarks().is_none() && (!is_whole || it.is_shared()))
        {
            cuts.iter().for_each(|cut| match cut {
                Cut::Rows(slice) => tracker.mark_slice(slice),
                Cut::Written(_) => tracker.mark_slice(&Slice::all()),
            });
        }
        if !known.is_empty() && !is_whole {
            let mut own = self.jobs(context);
            own.retain(|job| !job.tracker.is_shared() && known.iter().any(|(id, _)| *id == job.id));
            self.count_old_rows(context, &own)?;
            engine.save_rollups()?;
        }
        engine.truncate(*table, cuts)?;
        // A rollup that was created meanwhile may have begun to fill from the rows that were cut.
        let created = rollups().into_iter().filter(|(id, _)| known.iter().all(|(other, _)| other != id));
        created.for_each(|(_, tracker)| tracker.mark_slice(&Slice::all()));
        Ok(())
    }

    fn jobs<'a>(&self, context: &Context<'a>) -> Vec<Job<'a>> {
        let (schema, mut all) = (context.engine().schema(), jobs(context.node, context.reach));
        all.retain(|job| schema.rollups_of(self.ticket.table).any(|rollup| rollup.id == job.id));
        all
    }

    /// Brings rollups up to a cut of old rows, whose totals they keep. The caller holds their locks.
    fn count_old_rows(&self, context: &Context, jobs: &[Job]) -> Result<()> {
        let (Some(cut), schema) = (self.removal.watermarks(), context.engine().schema()) else {
            return Ok(());
        };
        for rollup in schema.rollups_of(self.ticket.table) {
            check_open_bucket(context.node, &schema, rollup, self.removal)?;
        }
        for job in jobs {
            let caught_up = job.catch_up(Some(cut));
            // A full disk keeps new rows from being counted, which is no reason to keep old ones.
            if caught_up.as_ref().is_err_and(error::is_disk_full)
                && matches!(self.removal, Removal::OlderThan { millis } if millis <= job.tracker.watermarks().cut_before_millis)
            {
                continue;
            }
            caught_up?;
            if let Some((error, rollup)) =
                job.tracker.status().error.zip(schema.tables().find(|it| it.id == job.id))
            {
                refuse!(
                    "the rollup {} has yet to count some rows, since {error}; correct them, or drop it",
                    rollup.name
                );
            }
        }
        Ok(())
    }
}
