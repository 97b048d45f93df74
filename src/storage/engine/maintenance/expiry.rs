//! Frees the space of data whose time is up: it applies each table's retention, and unlinks SSTables that are dead.
//!
//! This runs on the flush thread, so it never merges. A cut that needs a merge first waits for the compaction thread.

use super::Maintenance;
use crate::error::Result;
use crate::schema::{Table, TableId};
use crate::storage::compaction::expiry::Expiry;
use crate::storage::compaction::retention;
use crate::storage::manifest::{Cut, Edit, Watermarks};

/// A rollup that keeps up delays its source's expiry and retention by about this long.
const ROLLUP_SAVE_SECONDS: u32 = 10;

#[derive(Default)]
pub(super) struct RetentionState {
    last_step: Option<retention::Step>,
    /// The cuts of the last step, while they wait for a merge.
    waiting_cuts: Option<Vec<Cut>>,
}

impl Maintenance {
    /// The round that the engine does by itself. A tool that opens a store removes nothing unless it is asked to.
    pub fn expire_in_background(&self, table: TableId) -> Result<()> {
        if self.resources.options.is_tool { Ok(()) } else { self.expire(table) }
    }

    /// Removes all that is due before it returns, even if that takes a merge.
    pub fn expire_now(&self, table: TableId) -> Result<()> {
        self.expire(table)?;
        self.take_waiting_cuts(table).map_or(Ok(()), |cuts| self.truncate(table, &cuts))
    }

    pub(super) fn take_waiting_cuts(&self, table: TableId) -> Option<Vec<Cut>> {
        self.retention.with(table, |state| state.waiting_cuts.take())
    }

    fn expire(&self, table: TableId) -> Result<()> {
        let saved = self.save_rollups_if_due(table);
        let Some(view) = self.compactable_view(table) else { return saved };
        let (now, released) = (self.resources.removal_time(&view), view.released);
        let has_expired_rows = view.active_memtable().lifetime().first_expiry <= now;
        let definition = view.layout.table.clone();
        drop(view);
        // On a full disk the cut and the flush can fail. Unlinking is then all the more needed, so it goes ahead.
        let mut outcome = self.apply_retention(&definition, released).and(saved);
        if self.scheduler.take_early_flush(table, has_expired_rows, self.resources.env.clock.since_boot()) {
            outcome = outcome.and(self.writes.flush(&[table]));
        }

        let Ok(view) = self.tables.view(table) else { return Ok(()) };
        let expiry = Expiry::new(&view, now);
        let dead = view.version.sstables.iter().filter(|sstable| expiry.of(sstable).can_unlink());
        let dead: Vec<_> = dead.map(|sstable| Edit::Remove(table, sstable.id())).collect();
        if dead.is_empty() { outcome } else { self.tables.lock_manifest().commit(dead).and(outcome) }
    }

    /// Only what the manifest records as released may be removed, since a crash takes a rollup back to that record.
    fn save_rollups_if_due(&self, source: TableId) -> Result<()> {
        let released = self.tables.view(source).ok().and_then(|view| view.released);
        let is_old = |released: Watermarks| {
            let horizon = self.resources.horizon.read().horizon.seconds();
            released.current_through.0.abs_diff(horizon.0) >= ROLLUP_SAVE_SECONDS
        };
        let is_due = released.is_some_and(is_old) && self.resources.check_writable().is_ok();
        if is_due { self.writes.save_rollups() } else { Ok(()) }
    }

    fn apply_retention(&self, table: &Table, released: Option<Watermarks>) -> Result<()> {
        let now = self.resources.horizon.read().horizon.seconds();
        let allowed = |step: retention::Step| released.map_or(Some(step), |it| step.within(table, it));
        let is_new = |step: &_| self.retention.with(table.id, |state| state.last_step != Some(*step));
        let Some(step) = retention::step(table, now).and_then(allowed).filter(is_new) else { return Ok(()) };
        let cuts = retention::cuts(table, step);
        // The retention report shows only SSTables, so the misdated rows that the cuts spare are flushed too.
        if !self.flush_and_cut(table.id, &cuts, retention::spared(table))? {
            self.retention.with(table.id, |state| state.waiting_cuts = Some(cuts));
            self.scheduler.shared.compaction_signal.notify();
        }
        self.retention.with(table.id, |state| state.last_step = Some(step));
        Ok(())
    }
}
