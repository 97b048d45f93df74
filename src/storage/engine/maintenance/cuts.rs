//! Carries out [cuts](Cut): those of `TRUNCATE` and those of a table's retention.
//!
//! A cut is one manifest edit. The SSTables that it covers are unlinked, and reads hide its rows in the others.
//!
//! Retention *spares* rows whose write time is implausibly old, as when a client gave seconds for microseconds.
//! Such a cut could bring a row back:
//!
//! ```text
//! SSTable 1: row A, written at time 5        spared
//! SSTable 2: row A, deleted last month       cut
//! ```
//!
//! To cut the deletion alone would revive row A. So the two SSTables are merged first.
//!
//! Rows in memory are flushed before a cut. If the disk is too full for that, the same manifest edit records a
//! [`LoggedCut`], and the memtables are replaced by copies without those rows. A replay of the log does the same.

use std::collections::HashMap;
use std::sync::Arc;

use super::Maintenance;
use crate::error::{self, Result};
use crate::schema::TableId;
use crate::storage::compaction::Merge;
use crate::storage::compaction::purge::may_overlap;
use crate::storage::layout::Layout;
use crate::storage::manifest::{Cut, Cuts, Edit, LoggedCut};
use crate::storage::row::{Stamp, WriteTime};
use crate::storage::sstable::{Entry, Scanner, Sstable, SstableId};

#[derive(Default)]
pub(super) struct CutState {
    /// The key is an SSTable and the first write time that cuts take. The value is the oldest write in that
    /// SSTable, from that time on, that may hide a spared write.
    oldest_hiding: HashMap<(SstableId, WriteTime), WriteTime>,
}

impl Maintenance {
    pub fn truncate(&self, table: TableId, cuts: &[Cut]) -> Result<()> {
        self.resources.check_writable()?;
        if cuts == [Cut::EVERYTHING] {
            return self.writes.clear(table);
        }
        if self.flush_and_cut(table, cuts, None)? {
            return Ok(());
        }
        let _compacting = self.compacting.lock();
        self.merge_and_cut(table, cuts)
    }

    /// Flushes what the cuts would remove from memory, and what they leave there because it is `spared`. Then it is like
    /// [`Self::try_cut`].
    pub(super) fn flush_and_cut(&self, table: TableId, cuts: &[Cut], spared: Option<Cut>) -> Result<bool> {
        let is_in_memory =
            self.tables.view(table).map(|view| cuts.iter().chain(&spared).any(|it| view.is_in_memory(it)))?;
        match if is_in_memory { self.writes.flush(&[table]) } else { Ok(()) } {
            Ok(()) => self.try_cut(table, cuts, None),
            Err(failure) if error::is_disk_full(&failure) => self.writes.with_frozen(table, |position| {
                // Only a merge can make sure that a spared write stays hidden.
                let view = self.tables.view(table)?;
                let lifetimes = view.version.sstables.iter().map(|sstable| sstable.meta.lifetime());
                let oldest = lifetimes
                    .chain(view.memtables.iter().map(|it| it.lifetime()))
                    .map(|it| it.oldest_write)
                    .min();
                drop(view);
                match cuts.iter().any(
                    |cut| matches!(cut, Cut::Written(times) if oldest.is_some_and(|it| it < *times.start())),
                ) {
                    true => Err(failure),
                    false => self.try_cut(table, cuts, Some(position)),
                }
            }),
            Err(failure) => Err(failure),
        }
    }

    /// Returns false, and cuts nothing, if the cuts need [`Self::merge_and_cut`]. With `frozen_at`, they also apply to the
    /// memtables that were frozen at that log position.
    fn try_cut(&self, table: TableId, new_cuts: &[Cut], frozen_at: Option<u64>) -> Result<bool> {
        let mut manifest = self.tables.lock_manifest();
        let Some(files) = manifest.contents().tables.get(&table) else { return Ok(true) };
        let sstables: Vec<_> = files.sstables.values().cloned().collect();
        if !self.may_hide_spared(table, &sstables, new_cuts).is_empty() {
            return Ok(false);
        }
        let mut cuts = files.cuts.clone();
        for cut in new_cuts {
            let numbered = (cuts.made + 1, cut.clone());
            if sstables.iter().any(|sstable| Cuts::applies(&numbered, &sstable.meta)) {
                cuts.made += 1;
                cuts.active.retain(|(_, earlier)| !cut.includes(earlier));
                cuts.active.push(numbered);
            }
        }
        let logged =
            frozen_at.map(|position| Edit::LoggedCut(LoggedCut { table, position, cuts: new_cuts.into() }));
        let mut edits = Vec::from_iter(logged);
        if cuts.made > files.cuts.made {
            let (covered, left): (Vec<_>, Vec<_>) = sstables.iter().partition(|it| cuts.cover(&it.meta));
            cuts.active.retain(|cut| left.iter().any(|sstable| Cuts::applies(cut, &sstable.meta)));
            edits.extend(covered.iter().map(|sstable| Edit::Remove(table, sstable.id())));
            edits.push(Edit::Cuts(table, cuts));
        }
        manifest.commit(edits).map(|()| true)
    }

    /// Merges until the cuts can revive no spared row, and then makes them. The caller holds `compacting`.
    pub(super) fn merge_and_cut(&self, table: TableId, cuts: &[Cut]) -> Result<()> {
        while !self.try_cut(table, cuts, None)? {
            self.scheduler.check_running()?;
            let [Cut::Written(times)] = cuts else { unreachable!("no other cut can revive anything") };
            let (layout, version) =
                self.tables.view(table).map(|view| (view.layout.clone(), view.version.clone()))?;
            let (sstables, first_cut) = (&version.sstables, *times.start());
            let note = |id, oldest| {
                self.cuts.with(table, |state| state.oldest_hiding.insert((id, first_cut), oldest))
            };
            let is_live = |id: &SstableId| sstables.binary_search_by_key(id, |it| it.id()).is_ok();
            self.cuts.with(table, |state| state.oldest_hiding.retain(|(id, _), _| is_live(id)));
            // A summary cannot tell a file of spared and fresh rows from one with rows to cut. Reading it once costs
            // far less than a merge at each step of retention.
            for sstable in self.may_hide_spared(table, sstables, cuts) {
                note(sstable.id(), oldest_write_from(&sstable, &layout, first_cut)?);
            }
            let mut inputs = self.may_hide_spared(table, sstables, cuts);
            if inputs.is_empty() {
                continue;
            }
            inputs.retain(|sstable| !has_spared(sstable, first_cut));
            inputs.extend(sstables.iter().filter(|sstable| has_spared(sstable, first_cut)).cloned());
            // The outputs need no other merge. A spared write that arrives after them is a backfill, which would not
            // have been hidden had it come after the cut.
            for output in self.merge(table, Merge { inputs, splits_windows: true, settles: false }, None)? {
                note(output, WriteTime::MAX);
            }
        }
        Ok(())
    }

    /// The SSTables in which the cuts may remove something that hides a spared write of another run.
    fn may_hide_spared(&self, table: TableId, sstables: &[Arc<Sstable>], cuts: &[Cut]) -> Vec<Arc<Sstable>> {
        let [cut @ Cut::Written(times)] = cuts else { return Vec::new() };
        let spared: Vec<_> = sstables.iter().filter(|sstable| has_spared(sstable, *times.start())).collect();
        let may_hide = |sstable: &&Arc<Sstable>| {
            let is_beneath = |old: &&Arc<Sstable>| {
                old.meta.origin.run != sstable.meta.origin.run && may_overlap(sstable, old)
            };
            let oldest =
                |state: &mut CutState| state.oldest_hiding.get(&(sstable.id(), *times.start())).copied();
            cut.touches(&sstable.meta.summary, &sstable.meta.lifetime())
                && spared.iter().any(is_beneath)
                && self.cuts.with(table, oldest).is_none_or(|oldest| oldest <= *times.end())
        };
        sstables.iter().filter(may_hide).cloned().collect()
    }
}

fn has_spared(sstable: &Sstable, first_cut: WriteTime) -> bool {
    sstable.meta.lifetime().oldest_write < first_cut
}

fn oldest_write_from(sstable: &Sstable, layout: &Layout, first: WriteTime) -> Result<WriteTime> {
    if !has_spared(sstable, first) {
        return Ok(sstable.meta.lifetime().oldest_write);
    }
    let (mut scanner, mut oldest) = (Scanner::new(sstable, layout)?, WriteTime::MAX);
    let older = |oldest: WriteTime, stamp: &Stamp| {
        if stamp.written < first { oldest } else { oldest.min(stamp.written) }
    };
    scanner.advance()?;
    while let Some((_, entry)) = scanner.current() {
        oldest = match entry {
            Entry::Row(row) => row.stamps().fold(oldest, older),
            Entry::Header(header) => header.stamps().fold(oldest, older),
        };
        scanner.advance()?;
    }
    Ok(oldest)
}
