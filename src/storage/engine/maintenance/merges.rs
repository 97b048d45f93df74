//! Runs merges, and replaces their inputs with their outputs in one manifest edit.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Maintenance;
use crate::env::UnixSeconds;
use crate::error::{Error, Result};
use crate::schema::TableId;
use crate::storage::compaction::expiry::{Expiry, ExpiryCheck};
use crate::storage::compaction::{Merge, policy};
use crate::storage::manifest::Edit;
use crate::storage::sstable::{Sstable, SstableId};
use crate::storage::view::TableView;

impl Maintenance {
    /// Does the merge that a read asked for, or else one that the policy wants. The caller holds `compacting`.
    pub(super) fn merge_once(&self, table: TableId) -> Result<bool> {
        let Some(view) = self.compactable_view(table) else { return Ok(false) };
        let now = self.resources.removal_time(&view);
        let since_boot = self.resources.env.clock.since_boot();
        if let Some(sstables) = self.scheduler.take_tombstone_merge(table, since_boot) {
            return self.merge_tombstones(table, view, &sstables).map(|()| true);
        }
        let Some(merge) = due_merge(&view, now) else { return Ok(false) };
        drop(view);
        self.merge(table, merge, None).map(|_| true)
    }

    /// Rewrites one SSTable of an earlier format, if there is one. It is the least urgent work of all.
    pub fn upgrade_once(&self, table: TableId) -> Result<bool> {
        if self.resources.options.is_tool || self.resources.check_writable().is_err() {
            return Ok(false);
        }
        let _compacting = self.compacting.lock();
        let view = self.compactable_view(table);
        let Some(merge) = view.and_then(|view| policy::next_upgrade(&view.version.sstables)) else {
            return Ok(false);
        };
        self.merge(table, merge, None).map(|_| true)
    }

    /// Rewrites a damaged SSTable with the rows that can be read, and adds what cannot to `damage`.
    pub fn rewrite_damaged(
        &self,
        table: TableId,
        sstable: Arc<Sstable>,
        damage: &mut Vec<Error>,
    ) -> Result<()> {
        let _compacting = self.compacting.lock();
        let merge = Merge { inputs: vec![sstable], splits_windows: false, settles: false };
        self.merge(table, merge, Some(damage)).map(drop)
    }

    pub fn compacted_bytes(&self) -> u64 {
        self.compacted_bytes.load(Ordering::Relaxed)
    }

    /// Merges the SSTables in which a read met many tombstones, whatever their windows, so that the tombstones meet
    /// the rows that they delete. Tombstones that are still in memory are flushed and join the merge.
    fn merge_tombstones(&self, table: TableId, before: Arc<TableView>, sstables: &[SstableId]) -> Result<()> {
        let first_new = SstableId(self.resources.store.next_number());
        let has_tombstones = before.memtables.iter().any(|memtable| memtable.lifetime().tombstones > 0);
        drop(before);
        if has_tombstones {
            self.writes.flush(&[table])?;
        }
        let is_involved =
            |sstable: &&Arc<Sstable>| sstables.contains(&sstable.id()) || sstable.id() >= first_new;
        let inputs: Vec<_> =
            self.tables.view(table)?.version.sstables.iter().filter(is_involved).cloned().collect();
        // The files of one run share no row, so merging them would remove nothing.
        if inputs.iter().all(|input| input.meta.origin.run == inputs[0].meta.origin.run) {
            return Ok(());
        }
        self.merge(table, Merge { inputs, splits_windows: true, settles: false }, None).map(drop)
    }

    /// Returns the new SSTables, or none if a cut or expiry removed an input meanwhile. The caller holds `compacting`.
    pub(super) fn merge(
        &self,
        table: TableId,
        merge: Merge,
        damage: Option<&mut Vec<Error>>,
    ) -> Result<Vec<SstableId>> {
        debug_assert!(self.compacting.is_locked());
        let current_view = || {
            let view = self.tables.view(table).ok().filter(|_| self.scheduler.is_running())?;
            let is_current = |input: &Arc<Sstable>| {
                view.version.sstables.binary_search_by_key(&input.id(), |s| s.id()).is_ok()
            };
            merge.inputs.iter().all(is_current).then_some(view)
        };
        let context = self.resources.compaction_context(&*self.tables.view(table)?);
        let Some(outputs) = context.merge(&merge, current_view, damage)? else { return Ok(Vec::new()) };
        self.archiver.upload_early(&outputs);
        let bytes = outputs.iter().map(Sstable::bytes).sum();
        let ids = outputs.iter().map(Sstable::id).collect();

        let mut manifest = self.tables.lock_manifest();
        let files = manifest.contents().tables.get(&table);
        if !files
            .is_some_and(|files| merge.inputs.iter().all(|input| files.sstables.contains_key(&input.id())))
        {
            return Ok(Vec::new());
        }
        let removals = merge.inputs.iter().map(|input| Edit::Remove(table, input.id()));
        let additions = outputs.into_iter().map(|output| Edit::Add(table, Arc::new(output)));
        manifest.commit(removals.chain(additions).collect())?;
        self.compacted_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(ids)
    }
}

/// The merge that the table's policy wants, or else the rewrite of an SSTable that is mostly dead.
pub(super) fn due_merge(view: &TableView, now: UnixSeconds) -> Option<Merge> {
    let sstables = &view.version.sstables;
    policy::next_merge(sstables, &view.layout.table.options.compaction, now).or_else(|| {
        let expiry = Expiry::new(view, now);
        let wants_rewrite = |check: ExpiryCheck| check.wants_rewrite() && !check.can_unlink();
        sstables.iter().find(|sstable| wants_rewrite(expiry.of(sstable))).map(Merge::rewrite)
    })
}
