//! The tables that exist now: their schema, their memtables and their files.
//!
//! Readers and writers load a [`Snapshot`] and take no lock. A snapshot never changes. A change copies it, edits the
//! copy and installs that, so a read keeps the memtables and files that it began with. A change to the schema or
//! the files is first made durable in the manifest, so no reader ever sees what a crash would undo.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_swap::{ArcSwap, Guard};
use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::resources::Resources;
use super::scheduler::Scheduler;
use crate::error::{self, Result};
use crate::schema::{Rollup, Schema, Table, TableId};
use crate::storage::batch::Change;
use crate::storage::codec::Decoded;
use crate::storage::directory::{Directories, Directory};
use crate::storage::layout::Layout;
use crate::storage::manifest::{Contents, Edit, LoggedCut, Manifest, RollupProgress, TableFiles, TimeRange};
use crate::storage::memtable::Memtable;
use crate::storage::rollup::RollupTracker;
use crate::storage::row::Slice;
use crate::storage::view::TableView;

pub struct TableSet {
    current: ArcSwap<Snapshot>,
    manifest: Mutex<Manifest>,
    /// Held while `current` is replaced, so that two changes do not start from the same snapshot.
    installing: Mutex<()>,
    /// Replaced snapshots that a read still held. The last holder of a snapshot frees memtables and unlinks files, which
    /// must not fall to a connection's thread.
    retired: Mutex<Vec<Arc<Snapshot>>>,
    schema_changes: watch::Sender<Arc<Schema>>,
    memtable_bytes: Arc<AtomicUsize>,
    scheduler: Arc<Scheduler>,
    resources: Arc<Resources>,
}

/// All tables at one moment.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub schema: Arc<Schema>,
    pub tables: OrdMap<TableId, Arc<TableView>>,
    /// The tracker of each rollup. Its source's view has it too.
    pub rollups: BTreeMap<TableId, Arc<RollupTracker>>,
}

impl Snapshot {
    /// A rollup's definition. Its layout does not have that, so it is found by name.
    fn rollup(&self, id: TableId) -> Option<&Rollup> {
        let Table { keyspace, name, .. } = &*self.tables.get(&id)?.layout.table;
        self.schema.keyspaces.get(keyspace)?.tables.get(name)?.rollup.as_ref()
    }

    #[inline]
    pub fn table(&self, id: TableId) -> Result<&Arc<TableView>> {
        self.tables.get(&id).ok_or_else(|| error::invalid("the table has been dropped"))
    }

    /// Puts the changes of the log record at `position` into the active memtables, and then marks the rollups that
    /// they make stale. Their tables must exist.
    pub fn apply(&self, changes: &[Change], position: u64) -> Decoded<()> {
        changes.chunk_by(|a, b| a.target() == b.target()).try_for_each(|partition| {
            let view = &self.tables[&partition[0].table];
            view.active_memtable().apply(&view.layout, partition, position)
        })?;
        if !self.rollups.is_empty() {
            for changes in changes.chunk_by(|a, b| a.table == b.table) {
                self.tables[&changes[0].table].rollups.iter().for_each(|rollup| rollup.mark(changes));
            }
        }
        Ok(())
    }
}

/// The right to change the schema or the list of files. No other thread changes them while this exists.
pub struct ManifestGuard<'a> {
    tables: &'a TableSet,
    manifest: MutexGuard<'a, Manifest>,
}

impl ManifestGuard<'_> {
    pub fn contents(&self) -> &Contents {
        &self.manifest.contents
    }

    /// Makes the edits durable, and then visible.
    pub fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        if !edits.is_empty() {
            let before = self.manifest.contents.clone();
            self.manifest.commit(edits)?;
            if self.tables.install_contents(&before, &self.manifest.contents) {
                self.tables.scheduler.shared.compaction_signal.notify();
            }
        }
        Ok(())
    }

    /// Makes other contents visible, and writes nothing. A follower does this with each publication.
    pub fn replace_contents(&mut self, contents: Contents) {
        self.tables.install_contents(&self.manifest.contents, &contents);
        self.manifest.contents = contents;
    }
}

impl TableSet {
    /// The tables of the manifest, with empty memtables.
    pub fn new(resources: Arc<Resources>, scheduler: Arc<Scheduler>, manifest: Manifest) -> Self {
        let contents = manifest.contents.clone();
        let tables = Self {
            current: ArcSwap::default(),
            manifest: Mutex::new(manifest),
            installing: Mutex::default(),
            retired: Mutex::default(),
            schema_changes: watch::Sender::default(),
            memtable_bytes: scheduler.shared.memtable_bytes.clone(),
            scheduler,
            resources,
        };
        tables.install_contents(&Contents::default(), &contents);
        tables
    }

    /// Writes no shared memory, so threads that call it do not slow each other down.
    #[inline]
    pub fn snapshot(&self) -> Guard<Arc<Snapshot>> {
        self.current.load()
    }

    pub fn view(&self, table: TableId) -> Result<Arc<TableView>> {
        self.snapshot().table(table).cloned()
    }

    pub fn ids(&self) -> Vec<TableId> {
        self.snapshot().tables.keys().copied().collect()
    }

    #[inline]
    pub fn memtable_bytes(&self) -> usize {
        self.memtable_bytes.load(Ordering::Relaxed)
    }

    pub fn lock_manifest(&self) -> ManifestGuard<'_> {
        ManifestGuard { tables: self, manifest: self.manifest.lock() }
    }

    pub fn watch_schema(&self) -> watch::Receiver<Arc<Schema>> {
        self.schema_changes.subscribe()
    }

    /// Keeps the disk's reserve, in a store that is written to.
    pub fn restore_reserve(&self) {
        if self.resources.check_writable().is_ok() && !self.resources.options.is_tool {
            self.manifest.lock().restore_reserve(self.resources.options.sizes.reserve_bytes);
        }
    }

    pub fn alter_schema<T>(&self, change: impl FnOnce(&mut Schema) -> Result<T>) -> Result<T> {
        let mut manifest = self.lock_manifest();
        let mut schema = Schema::clone(&manifest.contents().schema);
        let outcome = change(&mut schema)?;
        if schema != *manifest.contents().schema {
            self.resources.check_writable()?;
            schema.revision += 1;
            self.commit_schema(&mut manifest, &schema)?;
        }
        Ok(outcome)
    }

    /// Takes a schema that was made elsewhere, unless the present one is as new.
    pub fn adopt_schema(&self, schema: &Schema) -> Result<()> {
        let mut manifest = self.lock_manifest();
        if manifest.contents().schema.revision < schema.revision || manifest.contents().schema.revision == 0 {
            self.commit_schema(&mut manifest, schema)?;
        }
        Ok(())
    }

    fn commit_schema(&self, manifest: &mut ManifestGuard, schema: &Schema) -> Result<()> {
        let (before, trackers) = (manifest.contents(), self.snapshot().rollups.clone());
        let (mut edits, mut outdated) =
            (vec![Edit::SchemaEdits(schema.edits_since(&before.schema))], Vec::new());
        // New tables outdate no rollup, so creating them needs no look at the others.
        let changed = schema.changed_tables(&before.schema);
        let affected: Vec<_> = match changed.iter().any(|[old, _]| old.is_some()) {
            true => schema.tables().collect(),
            false => changed.iter().filter_map(|[_, new]| new.as_ref()).collect(),
        };
        for table in affected.into_iter().filter(|table| table.rollup.is_some()) {
            let progress = match before.rollups.get(&table.id) {
                None => self.unfilled(),
                Some(known) if schema.outdates_rollup(table, &before.schema) => {
                    outdated.extend(trackers.get(&table.id).cloned());
                    RollupProgress { stale: vec![TimeRange::ALL], ..known.clone() }
                }
                Some(_) => continue,
            };
            edits.push(Edit::Rollup(table.id, progress));
        }
        manifest.commit(edits)?;
        outdated.iter().for_each(|tracker| tracker.mark_slice(&Slice::all()));
        Ok(())
    }

    /// Makes a logged cut again, in a replay of the log that has come to its position.
    pub fn cut_active_memtable(&self, logged: &LoggedCut) {
        self.install(|snapshot| {
            if let Some(view) = snapshot.tables.get_mut(&logged.table).map(Arc::make_mut) {
                view.memtables = vec![view.active_memtable().without(&view.layout, &logged.cuts).into()];
            }
        });
    }

    /// Gives a new active memtable to each of these tables whose present one has rows, and returns those tables.
    pub fn freeze_memtables(&self, tables: &[TableId]) -> Vec<TableId> {
        let mut frozen = Vec::new();
        self.install(|snapshot| {
            for id in tables {
                if snapshot.tables.get(id).is_some_and(|view| !view.active_memtable().is_empty()) {
                    Arc::make_mut(&mut snapshot.tables[id]).memtables.push(self.new_memtable());
                    frozen.push(*id);
                }
            }
        });
        frozen
    }

    /// Edits a table's list of partition directories. They can be built again, so the manifest has no part in it.
    pub fn change_directories(&self, table: TableId, change: impl FnOnce(&mut Vec<Arc<Directory>>)) {
        self.install(|snapshot| {
            if let Some(view) = snapshot.tables.get_mut(&table).map(Arc::make_mut) {
                let mut directories = view.directories.all.clone();
                change(&mut directories);
                view.directories = Arc::new(Directories::new(&view.version, directories));
            }
        });
    }

    fn unfilled(&self) -> RollupProgress {
        RollupProgress::unfilled(self.resources.horizon.read().horizon.seconds())
    }

    fn new_memtable(&self) -> Arc<Memtable> {
        Arc::new(Memtable::new(self.memtable_bytes.clone()))
    }

    /// Shows readers the manifest's new contents. Returns whether a table that has files has changed.
    ///
    /// A flush moves its table's replay position. That table loses its frozen memtable in the very snapshot that
    /// gains the SSTable, so a read finds each flushed row exactly once.
    fn install_contents(&self, before: &Contents, after: &Contents) -> bool {
        // The tables that have changed, each with its definition if that is new.
        let mut changed = BTreeMap::from_iter(before.tables.diff(&after.tables).map(|item| {
            let (DiffItem::Add(id, _) | DiffItem::Update { new: (id, _), .. } | DiffItem::Remove(id, _)) =
                item;
            (*id, None)
        }));
        let defined = after.schema.changed_tables(&before.schema).into_iter().filter_map(|[_, new]| new);
        changed.extend(defined.map(|table| (table.id, Some(table))));
        let new_cuts = || after.logged_cuts.iter().filter(|logged| !before.logged_cuts.contains(logged));
        new_cuts().for_each(|logged| _ = changed.entry(logged.table).or_default());
        let has_files = |id| after.tables.get(id).is_some_and(|files| !files.sstables.is_empty());
        let may_need_work = changed.keys().any(has_files);
        self.install(|snapshot| {
            let mut rollups = self.detach_rollups(snapshot);
            for (id, defined) in changed {
                rollups.extend(defined.as_ref().filter(|table| table.rollup.is_some()).map(|_| id));
                let old = snapshot.tables.remove(&id);
                let Some(files) = after.tables.get(&id) else {
                    old.iter().flat_map(|view| &view.directories.all).for_each(|it| it.file.keep(false));
                    continue;
                };
                let old_files = before.tables.get(&id);
                let mut view =
                    self.next_view(old.as_deref(), defined, (old_files != Some(files)).then_some(files));
                if old_files.is_some_and(|old| old.replay_from < files.replay_from) {
                    view.memtables.drain(..view.memtables.len() - 1);
                }
                for logged in new_cuts().filter(|logged| logged.table == id) {
                    let active = view.memtables.pop();
                    let cut = view.memtables.iter().map(|frozen| frozen.without(&view.layout, &logged.cuts));
                    view.memtables =
                        cut.filter(|left| !left.is_empty()).map(Arc::new).chain(active).collect();
                }
                snapshot.tables.insert(id, Arc::new(view));
            }
            snapshot.schema = after.schema.clone();
            self.attach_rollups(snapshot, rollups, after);
        });
        if !Arc::ptr_eq(&before.schema, &after.schema) {
            self.schema_changes.send_replace(after.schema.clone());
        }
        may_need_work
    }

    /// A table's view after a change of its definition, of its files, or of both. A new table has both.
    fn next_view(
        &self,
        old: Option<&TableView>,
        table: Option<Arc<Table>>,
        files: Option<&Arc<TableFiles>>,
    ) -> TableView {
        let layout = table.map(|table| Arc::new(Layout::new(table)));
        let with_directories = files.map(|files| {
            let version = Arc::new(files.version(old.map(|old| &*old.version)));
            let directories = old.map_or(Vec::new(), |old| old.directories.all.clone());
            (Arc::new(Directories::new(&version, directories)), version)
        });
        let unchanged = old.map(|old| (old.directories.clone(), old.version.clone()));
        let (directories, version) = with_directories.or(unchanged).expect("a new table has new files");
        TableView {
            layout: layout.or(old.map(|old| old.layout.clone())).expect("a new table has a new definition"),
            memtables: old.map_or_else(|| vec![self.new_memtable()], |old| old.memtables.clone()),
            version,
            directories,
            rollups: Vec::new(),
            released: None,
        }
    }

    /// Takes the trackers and watermarks out of the views of all sources. Returns the ids of the rollups.
    fn detach_rollups(&self, snapshot: &mut Snapshot) -> BTreeSet<TableId> {
        for id in snapshot.rollups.keys() {
            let source = snapshot.rollup(*id).map(|rollup| rollup.source);
            if let Some(view) = source.and_then(|source| snapshot.tables.get_mut(&source)).map(Arc::make_mut)
            {
                (view.rollups, view.released) = (Vec::new(), None);
            }
        }
        snapshot.rollups.keys().copied().collect()
    }

    /// Gives each rollup that still exists a tracker, and the view of its source that tracker and its watermarks.
    fn attach_rollups(&self, snapshot: &mut Snapshot, rollups: BTreeSet<TableId>, contents: &Contents) {
        let mut known = std::mem::take(&mut snapshot.rollups);
        if self.resources.check_writable().is_err() {
            // A follower's trackers only show what its writer has published.
            known.clear();
        }
        for id in rollups {
            let Some(rollup) = &snapshot.rollup(id).cloned() else { continue };
            let Some(view) = snapshot.tables.get_mut(&rollup.source).map(Arc::make_mut) else { continue };
            let Some(time_column) = view.layout.table.clustering().first().cloned() else { continue };
            // Only a salvaged manifest can lack the progress.
            let progress = contents.rollups.get(&id).cloned().unwrap_or_else(|| self.unfilled());
            let tracker = known.remove(&id).unwrap_or_else(|| {
                RollupTracker::new(rollup, time_column, &progress, self.resources.is_shard()).into()
            });
            view.released = Some(view.released.unwrap_or(progress.watermarks).least(progress.watermarks));
            view.rollups.push(tracker.clone());
            snapshot.rollups.insert(id, tracker);
        }
    }

    fn install(&self, change: impl FnOnce(&mut Snapshot)) {
        let installing = self.installing.lock();
        let mut snapshot = Snapshot::clone(&self.current.load());
        change(&mut snapshot);
        let old = self.current.swap(Arc::new(snapshot));
        // Freeing a memtable takes a while, so it is done outside the lock.
        drop(installing);
        if self.resources.options.background && Arc::strong_count(&old) > 1 {
            self.retired.lock().push(old);
        }
    }

    /// Drops the retired snapshots that no read holds any more.
    pub fn drop_retired(&self) {
        let unused: Vec<_> = self.retired.lock().extract_if(.., |it| Arc::strong_count(it) == 1).collect();
        drop(unused);
    }
}
