//! Turns memtables into SSTables, and releases the log behind them.
//!
//! A flush *freezes* a table's memtable at one log position and gives the table a new one. It writes the frozen
//! memtable out, and then one manifest edit adds the SSTables and records that position. Recovery replays a table's
//! writes from there on. So a crash before the edit replays the rows, and a crash after it does not.
//!
//! Writes that are not replayed mark no rollup. So the same edit records each rollup's progress as of that position.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError};

use parking_lot::Mutex;

use super::WritePath;
use crate::error::{Error, Result};
use crate::schema::TableId;
use crate::storage::LogPosition;
use crate::storage::manifest::{Contents, Edit, RollupProgress};

/// What has been frozen, and is not yet in the manifest.
#[derive(Default)]
struct Frozen {
    /// For each table that has a frozen memtable, the log position at which that memtable ends.
    memtables: HashMap<TableId, u64>,
    /// The log position of the last freeze.
    position: u64,
    /// The progress of each rollup at that position.
    rollups: BTreeMap<TableId, RollupProgress>,
}

impl Frozen {
    fn rollup_edits<'a>(&'a self, contents: &'a Contents) -> impl Iterator<Item = Edit> + 'a {
        let changed = self.rollups.iter().filter(|(id, progress)| contents.rollups.get(id) != Some(progress));
        changed.map(|(id, progress)| Edit::Rollup(*id, progress.clone()))
    }
}

#[derive(Default)]
pub(super) struct FlushState {
    /// Held for the whole of a flush. It is empty between flushes, unless the last one failed.
    flushing: Mutex<Frozen>,
    last_failure: Mutex<Option<Error>>,
    bytes_written: AtomicU64,
}

impl WritePath {
    pub fn flush(&self, tables: &[TableId]) -> Result<()> {
        self.flush_locked(&mut self.flushes.flushing.lock(), tables)
    }

    /// Flushes every table at one log position, and returns the files that then hold them.
    pub fn flushed_contents(&self) -> Result<Contents> {
        let mut frozen = self.flushes.flushing.lock();
        self.flush_locked(&mut frozen, &self.tables.ids())?;
        Ok(self.tables.lock_manifest().contents().clone())
    }

    /// Flushes the largest memtable while all of them take half of their budget. Flushes the one with the oldest
    /// write while the log is twice that budget, since that write keeps every later segment on the disk. Of several
    /// engines, only those flush that have more than their share.
    pub fn flush_for_room(&self) -> Result<()> {
        // On a full disk, this also releases the log of tables that were dropped.
        if self.failure().is_some() {
            self.flush(&[])?;
        }
        let options = &self.resources.options;
        let budget = options.memtable_bytes;
        let most_log_bytes = (2 * budget as u64).max(4 * options.sizes.log_segment_bytes);
        for _ in 0..self.tables.ids().len().max(1) {
            let snapshot = self.tables.snapshot();
            let active = || snapshot.tables.iter().map(|(table, view)| (*table, view.active_memtable()));
            let active_bytes: usize = active().map(|(_, memtable)| memtable.bytes()).sum();
            // A long read can hold flushed memtables, and leave the active ones less than their half.
            let share = budget / if self.is_behind() { 16 } else { 2 } / self.scheduler.engines();
            let victim = if active_bytes >= share && self.is_half_full() {
                active().max_by_key(|(_, memtable)| memtable.bytes())
            } else if self.log.bytes().min(self.log.end().0.saturating_sub(self.history.floor()))
                > most_log_bytes
            {
                active().min_by_key(|(_, memtable)| memtable.first_position().unwrap_or(u64::MAX))
            } else {
                break;
            };
            let victim = victim.map(|(table, _)| table);
            drop(snapshot);
            self.flush(victim.as_slice())?;
        }
        Ok(())
    }

    /// Records the progress of all rollups, and flushes nothing, so that it works on a full disk.
    pub fn save_rollups(&self) -> Result<()> {
        let frozen = &mut self.flushes.flushing.lock();
        let position = self.freeze(frozen, &[]);
        self.log.sync(LogPosition(position))?;
        let mut manifest = self.tables.lock_manifest();
        let edits = frozen.rollup_edits(manifest.contents()).collect();
        manifest.commit(edits)
    }

    /// Freezes a table's memtable, and calls `then` with the log position at which it ends. No flush runs meanwhile.
    pub fn with_frozen<T>(&self, table: TableId, then: impl FnOnce(u64) -> Result<T>) -> Result<T> {
        let frozen = &mut self.flushes.flushing.lock();
        let position = self.freeze(frozen, &[table]);
        self.log.sync(LogPosition(position))?;
        then(position)
    }

    /// Empties a table and its rollups without writing an SSTable, so that it works on a full disk.
    pub fn clear(&self, table: TableId) -> Result<()> {
        let frozen = &mut self.flushes.flushing.lock();
        let rollups =
            self.tables.snapshot().schema.rollups_of(table).map(|rollup| rollup.id).collect::<Vec<_>>();
        let tables = [&[table], &rollups[..]].concat();
        let position = self.freeze(frozen, &tables);
        self.log.sync(LogPosition(position))?;
        let mut manifest = self.tables.lock_manifest();
        let mut edits: Vec<_> = frozen.rollup_edits(manifest.contents()).collect();
        for &table in &tables {
            let files = manifest.contents().tables.get(&table);
            edits.extend(files.iter().flat_map(|it| it.sstables.keys()).map(|id| Edit::Remove(table, *id)));
            edits.extend(frozen.memtables.get(&table).map(|end| Edit::Flushed { table, replay_from: *end }));
        }
        for (id, progress) in frozen.rollups.iter().filter(|(id, _)| rollups.contains(id)) {
            let watermarks = progress.watermarks.without_cuts();
            edits.push(Edit::Rollup(*id, RollupProgress { watermarks, ..progress.clone() }));
        }
        manifest.commit(edits)?;
        drop(manifest);
        frozen.memtables.retain(|table, _| !tables.contains(table));
        frozen.rollups.retain(|table, _| !tables.contains(table));
        self.tables.view(table).iter().flat_map(|view| &view.rollups).for_each(|rollup| rollup.reset());
        // This releases the log. If it fails, the next flush does that.
        let _ = self.flush_locked(frozen, &[]);
        Ok(())
    }

    pub fn flush_failure(&self) -> Option<Error> {
        self.flushes.last_failure.lock().clone()
    }

    pub fn flushed_bytes(&self) -> u64 {
        self.flushes.bytes_written.load(Ordering::Relaxed)
    }

    fn flush_locked(&self, frozen: &mut Frozen, tables: &[TableId]) -> Result<()> {
        if self.resources.is_backup {
            return Ok(());
        }
        // What a failed flush left comes first, so that frozen memtables do not pile up.
        let flushed = self.write_frozen(frozen, None).and_then(|()| {
            debug_assert!(frozen.memtables.is_empty(), "a flush that succeeds leaves no frozen memtable");
            let position = self.freeze(frozen, tables);
            self.write_frozen(frozen, Some(position))
        });
        *self.flushes.last_failure.lock() = flushed.clone().err();
        flushed
    }

    /// Returns the log position at which the memtables were frozen.
    fn freeze(&self, frozen: &mut Frozen, tables: &[TableId]) -> u64 {
        let _gate = self.gate.write().unwrap_or_else(PoisonError::into_inner);
        let LogPosition(position) = self.log.end();
        let tables = self.tables.freeze_memtables(tables);
        frozen.position = position;
        frozen.memtables.extend(tables.into_iter().map(|table| (table, position)));
        frozen.rollups = self.tables.snapshot().rollups.iter().map(|(id, it)| (*id, it.progress())).collect();
        position
    }

    /// Every write before the log position `applied` is known to be in a memtable or an SSTable.
    fn write_frozen(&self, frozen: &mut Frozen, applied: Option<u64>) -> Result<()> {
        let Some(applied) = frozen.memtables.values().copied().chain(applied).max() else { return Ok(()) };
        // A batch may span tables. Without this sync, a crash could keep the half that was flushed and lose the other.
        // A rollup's progress likewise must not be durable before the rows that it counts as done.
        self.log.sync(LogPosition(applied.max(frozen.position)))?;
        let snapshot = self.tables.snapshot();
        let mut runs = Vec::new();
        for (table, view) in snapshot.tables.iter().filter(|(table, _)| frozen.memtables.contains_key(table))
        {
            for memtable in &view.memtables[..view.memtables.len() - 1] {
                runs.push((*table, self.resources.compaction_context(view).flush(memtable)?));
            }
        }
        // The log is needed from the oldest write that is still only in memory.
        let unflushed = snapshot.tables.values().filter_map(|view| view.active_memtable().first_position());
        let floor = unflushed.fold(applied, u64::min);
        drop(snapshot);

        let mut manifest = self.tables.lock_manifest();
        let (mut edits, mut bytes) = (Vec::new(), 0);
        for (table, run) in runs {
            let Some(files) = manifest.contents().tables.get(&table) else { continue };
            for mut sstable in run {
                sstable.meta.origin.cuts_seen = files.cuts.made;
                bytes += sstable.bytes();
                edits.push(Edit::Add(table, Arc::new(sstable)));
            }
            edits.push(Edit::Flushed { table, replay_from: frozen.memtables[&table] });
        }
        edits.extend((floor > manifest.contents().log_floor).then_some(Edit::LogFloor(floor)));
        edits.extend(frozen.rollup_edits(manifest.contents()));
        manifest.commit(edits)?;
        drop(manifest);
        *frozen = Frozen::default();
        self.flushes.bytes_written.fetch_add(bytes, Ordering::Relaxed);
        self.history.raise_floor(floor);
        self.release_unneeded();
        Ok(())
    }
}
