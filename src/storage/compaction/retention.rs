//! Turns the table option `retention` into cuts, which are table-wide deletions.
//!
//! Retention writes no tombstones. As time passes it makes one cut after another, each of all rows that are
//! older than the table keeps. It spares [misdated] rows.

use super::{age, misdated};
use crate::env::UnixSeconds;
use crate::schema::{Retention, RetentionClock, Table};
use crate::storage::manifest::{Cut, Watermarks};
use crate::storage::row::WriteTime;
use crate::storage::sstable::SstableMeta;

/// One step of retention: the rows that are dated before `unix_seconds`, according to `by`, are to be cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step {
    by: RetentionClock,
    unix_seconds: i64,
}

/// The current step, if the table has a retention. Time is rounded down to a tenth of the retention, but to
/// between a second and a minute, so that the caller need only cut when the step has changed.
pub fn step(table: &Table, now: UnixSeconds) -> Option<Step> {
    let Retention { keep_seconds, by } = table.options.retention?;
    let step_seconds = (keep_seconds / 10).clamp(1, 60) as i64;
    let unix_seconds = i64::from(now.0) / step_seconds * step_seconds - i64::try_from(keep_seconds).ok()?;
    Some(Step { by, unix_seconds })
}

impl Step {
    /// As much of this step as the table's rollups allow, if they allow any.
    pub fn within(self, table: &Table, released: Watermarks) -> Option<Self> {
        let (ticks, per_second) = match self.by {
            RetentionClock::WriteTime => {
                (released.cut_before_write?.0, table.options.compaction.write_ticks_per_second() as i64)
            }
            _ => (released.cut_before_millis, 1000),
        };
        let unix_seconds = self.unix_seconds.min(ticks.div_euclid(per_second));
        (ticks > i64::MIN).then_some(Self { unix_seconds, ..self })
    }
}

/// What a table's rollups must let go, for its expiry and retention to do all that is due now.
pub fn watermarks(table: &Table, now: UnixSeconds) -> Watermarks {
    let mut due = Watermarks::at(now);
    match step(table, now).filter(|_| table.options.compaction.enabled) {
        Some(Step { by: RetentionClock::WriteTime, unix_seconds }) => {
            let per_second = table.options.compaction.write_ticks_per_second() as i64;
            due.cut_before_write = Some(WriteTime(unix_seconds.saturating_mul(per_second)));
        }
        Some(step) => due.cut_before_millis = step.unix_seconds.saturating_mul(1000),
        None => {}
    }
    due
}

/// The cuts that carry out a step. There can be two, one on each side of the misdated rows.
pub fn cuts(table: &Table, step: Step) -> Vec<Cut> {
    let cut = age::cut_before(table, step.by, step.unix_seconds);
    cut.zip(spared(table)).map_or_else(Vec::new, |(cut, spared)| cut.without(&spared))
}

/// The misdated rows, which no step removes, in the form of a cut that selects them.
pub fn spared(table: &Table) -> Option<Cut> {
    misdated::rows(table, table.options.retention?.by)
}

/// When retention will have cut all of an SSTable, if it ever will. Misdated rows are not considered.
pub fn due_at(table: &Table, meta: &SstableMeta) -> Option<UnixSeconds> {
    let Retention { keep_seconds, by } = table.options.retention?;
    let newest_seconds = age::newest_seconds(table, by, meta)?;
    let due = newest_seconds.saturating_add_unsigned(keep_seconds).saturating_add(1);
    u32::try_from(due.max(0)).ok().map(UnixSeconds)
}
