//! Keeps a table's rollups right when `TRUNCATE` removes some or all of its rows.
//!
//! A cut is not in the commit log, so what it means for a rollup is made durable before it. The worker is kept out
//! until the cut is made, since it must not compute a group from rows that are about to go.

use jiff::tz::TimeZone;

use super::round::catch_up;
use crate::env::UnixSeconds;
use crate::error::{self, Result};
use crate::query::Node;
use crate::schema::{Schema, Table, TableId};
use crate::storage::{Cut, Slice, Watermarks, WriteTime};
use crate::types::time::timestamp_text;

/// What a cut means for the rollups of its table.
#[derive(Clone, Copy)]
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

pub fn truncate(node: &Node, table: TableId, cuts: &[Cut], removal: Removal) -> Result<()> {
    let engine = &node.engine;
    let rollups = || {
        let (schema, mut all) = (engine.schema(), engine.rollup_trackers());
        all.retain(|(id, _)| schema.rollups_of(table).any(|rollup| rollup.id == *id));
        all
    };
    let known = rollups();
    let _working: Vec<_> = known.iter().map(|(_, tracker)| tracker.working.lock()).collect();
    // The engine empties the rollups together with the table.
    if !known.is_empty() && cuts != [Cut::EVERYTHING] {
        let (old_rows, schema) = (removal.watermarks(), engine.schema());
        for rollup in schema.rollups_of(table) {
            check_open_bucket(node, &schema, rollup, removal)?;
        }
        for (id, tracker) in &known {
            let Some(cut) = old_rows else {
                cuts.iter().for_each(|cut| match cut {
                    Cut::Rows(slice) => tracker.mark_slice(slice),
                    Cut::Written(_) => tracker.mark_slice(&Slice::all()),
                });
                continue;
            };
            let caught_up = catch_up(node, *id, tracker, Some(cut));
            // A full disk keeps new rows from being counted, which is no reason to keep old ones.
            if caught_up.as_ref().is_err_and(error::is_disk_full)
                && matches!(removal, Removal::OlderThan { millis } if millis <= tracker.watermarks().cut_before_millis)
            {
                continue;
            }
            caught_up?;
            if let Some((error, rollup)) = tracker.status().error.zip(schema.tables().find(|it| it.id == *id))
            {
                refuse!(
                    "the rollup {} has yet to count some rows, since {error}; correct them, or drop it",
                    rollup.name
                );
            }
        }
        engine.save_rollups()?;
    }
    engine.truncate(table, cuts)?;
    // A rollup that was created meanwhile may have begun to fill from the rows that were cut.
    let created = rollups().into_iter().filter(|(id, _)| known.iter().all(|(other, _)| other != id));
    created.for_each(|(_, tracker)| tracker.mark_slice(&Slice::all()));
    Ok(())
}
