//! What the engine offers the worker that keeps [rollups](crate::storage::rollup) current.

use std::sync::Arc;

use super::Engine;
use crate::env::UnixSeconds;
use crate::error::Result;
use crate::schema::TableId;
use crate::storage::compaction::retention;
use crate::storage::summary::Lifetime;
use crate::storage::{RollupTracker, Watermarks, WriteTime};

impl Engine {
    /// The tracker of each rollup, in the order of their ids.
    pub fn rollup_trackers(&self) -> Vec<(TableId, Arc<RollupTracker>)> {
        self.parts.tables.snapshot().rollups.iter().map(|(id, tracker)| (*id, tracker.clone())).collect()
    }

    /// Turns a rollup's marks into tasks, and returns whether it took them all. Once those tasks are done, the
    /// source may lose what has expired by now, what its retention wants, and what `cut` names.
    pub fn take_marks(
        &self,
        tracker: &RollupTracker,
        source: TableId,
        cut: Option<Watermarks>,
    ) -> Result<bool> {
        let now = self.clocks().horizon.seconds();
        let table = self.parts.tables.view(source)?.layout.table.clone();
        let (due, seconds) = (retention::watermarks(&table, now), i64::from(now.0));
        let write_ticks = seconds.saturating_mul(table.options.compaction.write_ticks_per_second() as i64);
        tracker.follow_horizon(Watermarks {
            cut_before_millis: seconds * 1000,
            cut_before_write: Some(WriteTime(write_ticks)),
            ..Watermarks::at(now)
        });
        if tracker.has_marked_ranges() {
            // A write that began before the rollup was made marks nothing, so the fill must not start before it ends.
            self.parts.writes.wait_for_writers();
        }
        Ok(tracker.take_marks(cut.map_or(due, |cut| due.greatest(cut))))
    }

    /// For a rollup whose tasks cannot be done: lets its source's retention and `cut` go as far as the oldest stale group.
    pub fn release_counted_rows(&self, tracker: &RollupTracker, source: TableId, cut: Option<Watermarks>) {
        if let Ok(view) = self.parts.tables.view(source) {
            let due = retention::watermarks(&view.layout.table, self.clocks().horizon.seconds());
            tracker.release_before(cut.map_or(due, |cut| due.greatest(cut)).cut_before_millis);
        }
    }

    /// Makes the marks and watermarks of all rollups durable.
    pub fn save_rollups(&self) -> Result<()> {
        self.parts.resources.check_writable()?;
        self.parts.writes.save_rollups()
    }

    /// Whether any cell of the table has a TTL.
    pub fn has_expiring_cells(&self, table: TableId) -> Result<bool> {
        Ok(self.lifetime(table)?.first_expiry != UnixSeconds::NEVER)
    }

    pub fn newest_write(&self, table: TableId) -> Result<WriteTime> {
        Ok(self.lifetime(table)?.newest_write)
    }

    fn lifetime(&self, table: TableId) -> Result<Lifetime> {
        let (view, mut all) = (self.parts.tables.view(table)?, Lifetime::default());
        view.memtables.iter().for_each(|memtable| all.absorb(&memtable.lifetime()));
        view.version.sstables.iter().for_each(|sstable| all.absorb(&sstable.meta.lifetime()));
        Ok(all)
    }
}
