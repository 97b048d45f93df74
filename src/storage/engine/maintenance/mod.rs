//! Carries out what the policies in [`compaction`](crate::storage::compaction) decide.
//!
//! Quick work, which only edits the manifest, is in [`expiry`] and [`cuts`]. Slow work reads whole SSTables:
//! [`merges`], [`value_filters`] and [`directories`]. One piece of slow work runs at a time, so two merges never
//! take the same input. Quick work does not wait for it, and may remove an input of a running merge. So slow work
//! checks under the manifest's lock that its inputs are still there, and drops its result if they are not.

mod cuts;
mod directories;
mod expiry;
mod merges;
mod value_filters;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use super::archiver::Archiver;
use super::per_table::PerTable;
use super::resources::Resources;
use super::scheduler::Scheduler;
use super::table_set::TableSet;
use super::write::WritePath;
use crate::error::Result;
use crate::schema::TableId;
use crate::storage::compaction::policy;
use crate::storage::view::TableView;

pub struct Maintenance {
    /// Held for the whole of a piece of slow work.
    compacting: Mutex<()>,
    compacted_bytes: AtomicU64,
    cuts: PerTable<cuts::CutState>,
    directories: PerTable<directories::DirectoryState>,
    retention: PerTable<expiry::RetentionState>,
    archiver: Arc<Archiver>,
    writes: Arc<WritePath>,
    tables: Arc<TableSet>,
    scheduler: Arc<Scheduler>,
    resources: Arc<Resources>,
}

impl Maintenance {
    pub fn new(
        resources: Arc<Resources>,
        scheduler: Arc<Scheduler>,
        tables: Arc<TableSet>,
        writes: Arc<WritePath>,
        archiver: Arc<Archiver>,
    ) -> Self {
        Self {
            compacting: Mutex::default(),
            compacted_bytes: AtomicU64::default(),
            cuts: PerTable::default(),
            directories: PerTable::default(),
            retention: PerTable::default(),
            archiver,
            writes,
            tables,
            scheduler,
            resources,
        }
    }

    /// Does the most urgent piece of slow work that is due, other than a directory. Returns false if there is none.
    pub fn compact_once(&self, table: TableId) -> Result<bool> {
        let _compacting = self.compacting.lock();
        if self.build_value_filters(table)? {
            return Ok(true);
        }
        if let Some(cuts) = self.take_waiting_cuts(table) {
            return self.merge_and_cut(table, &cuts).map(|()| true);
        }
        self.merge_once(table)
    }

    /// Flushes, then merges everything that overlaps and purges what may go.
    pub fn compact_fully(&self, table: TableId) -> Result<()> {
        self.writes.flush(&[table])?;
        let compacting = self.compacting.lock();
        let view = self.tables.view(table)?;
        let merges = policy::full_merges(&view.version.sstables, &view.layout.table.options.compaction);
        drop(view);
        merges.into_iter().try_for_each(|merge| self.merge(table, merge, None).map(drop))?;
        drop(compacting);
        while self.build_directory(table)? {}
        self.finish_value_filters(table)
    }

    /// Whether a merge or a new partition directory is due.
    pub fn is_behind(&self, view: &TableView) -> bool {
        let now = self.resources.removal_time(view);
        (view.layout.table.options.compaction.enabled && merges::due_merge(view, now).is_some())
            || (self.resources.check_writable().is_ok() && self.due_directory(view).is_some())
    }

    pub fn forget_dropped_tables(&self, live: &[TableId]) {
        self.cuts.retain(live);
        self.directories.retain(live);
        self.retention.retain(live);
    }

    /// The table, unless it has been dropped or its compaction is turned off.
    fn compactable_view(&self, table: TableId) -> Option<Arc<TableView>> {
        self.tables.view(table).ok().filter(|view| view.layout.table.options.compaction.enabled)
    }
}
