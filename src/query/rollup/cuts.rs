//! Keeps a table's rollups right when `TRUNCATE` removes some or all of its rows.
//!
//! A cut is not in the commit log, so what it means for a rollup is made durable before it. The worker is kept out
//! until the cut is made, since it must not compute a group from rows that are about to go.

use super::round::catch_up;
use crate::env::UnixSeconds;
use crate::error::Result;
use crate::query::Node;
use crate::schema::TableId;
use crate::storage::{Cut, Slice, Watermarks, WriteTime};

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
        let nothing = Watermarks::at(UnixSeconds(0));
        for (id, tracker) in &known {
            match removal {
                Removal::Deletion => cuts.iter().for_each(|cut| match cut {
                    Cut::Rows(slice) => tracker.mark_slice(slice),
                    Cut::Written(_) => tracker.mark_slice(&Slice::all()),
                }),
                Removal::OlderThan { millis } => {
                    catch_up(node, *id, tracker, Some(Watermarks { cut_before_millis: millis, ..nothing }))?
                }
                Removal::WrittenBefore(time) => catch_up(
                    node,
                    *id,
                    tracker,
                    Some(Watermarks { cut_before_write: Some(time), ..nothing }),
                )?,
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
