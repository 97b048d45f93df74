//! The tables that exist now: their schema, their memtables and their files.
//!
//! Readers and writers load a [`Snapshot`] and take no lock. A snapshot never changes. A change copies it, edits the
//! copy and installs that, so a read keeps the memtables and files that it began with. A change to the schema or
//! the files is first made durable in the manifest, so no reader ever sees what a crash would undo.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_swap::{ArcSwap, Guard};
use parking_lot::{Mutex, MutexGuard};

use super::resources::Resources;
use super::scheduler::Scheduler;
use crate::error::{self, Result};
use crate::schema::{Schema, TableId};
use crate::storage::batch::Change;
use crate::storage::codec::Decoded;
use crate::storage::directory::{Directories, Directory};
use crate::storage::layout::Layout;
use crate::storage::manifest::{Contents, Edit, Manifest, RollupProgress, TimeRange};
use crate::storage::memtable::Memtable;
use crate::storage::rollup::RollupTracker;
use crate::storage::row::Slice;
use crate::storage::view::TableView;

pub struct TableSet {
    current: ArcSwap<Snapshot>,
    manifest: Mutex<Manifest>,
    /// Held while `current` is replaced, so that two changes do not start from the same snapshot.
    installing: Mutex<()>,
    /// The size of all memtables, with the flushed ones that a read still holds.
    memtable_bytes: Arc<AtomicUsize>,
    scheduler: Arc<Scheduler>,
    resources: Arc<Resources>,
}

/// All tables at one moment.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub schema: Arc<Schema>,
    pub tables: BTreeMap<TableId, Arc<TableView>>,
    /// The tracker of each rollup. Its source's view has it too.
    pub rollups: BTreeMap<TableId, Arc<RollupTracker>>,
}

impl Snapshot {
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
            self.tables.install_contents(&before, &self.manifest.contents);
            self.tables.scheduler.compaction_signal.notify();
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
            memtable_bytes: Arc::default(),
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

    pub fn alter_schema<T>(&self, change: impl FnOnce(&mut Schema) -> Result<T>) -> Result<T> {
        let mut manifest = self.lock_manifest();
        let mut schema = Schema::clone(&manifest.contents().schema);
        let outcome = change(&mut schema)?;
        if schema != *manifest.contents().schema {
            self.resources.check_writable()?;
            let (before, trackers) = (manifest.contents(), &self.snapshot().rollups);
            let (mut edits, mut outdated) = (Vec::new(), Vec::new());
            for table in schema.tables().filter(|table| table.rollup.is_some()) {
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
            manifest.commit([Edit::Schema(Arc::new(schema))].into_iter().chain(edits).collect())?;
            outdated.iter().for_each(|tracker| tracker.mark_slice(&Slice::all()));
        }
        Ok(outcome)
    }

    /// Gives a new active memtable to each of these tables whose present one has rows, and returns those tables.
    pub fn freeze_memtables(&self, tables: &[TableId]) -> Vec<TableId> {
        let mut frozen = Vec::new();
        self.install(|snapshot| {
            for (id, view) in &mut snapshot.tables {
                if tables.contains(id) && !view.active_memtable().is_empty() {
                    Arc::make_mut(view).memtables.push(self.new_memtable());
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

    /// Shows readers the manifest's new contents.
    ///
    /// A flush moves its table's replay position. That table loses its frozen memtable in the very snapshot that
    /// gains the SSTable, so a read finds each flushed row exactly once.
    fn install_contents(&self, before: &Contents, after: &Contents) {
        let changed = after
            .tables
            .iter()
            .filter(|(id, files)| before.tables.get(id).is_none_or(|old| !Arc::ptr_eq(old, files)));
        let versions: HashMap<_, _> = changed.map(|(id, files)| (*id, Arc::new(files.version()))).collect();
        self.install(|snapshot| {
            let old_views = std::mem::take(&mut snapshot.tables);
            for table in after.schema.tables() {
                let old = old_views.get(&table.id);
                let layout =
                    old.map(|old| old.layout.clone()).filter(|layout| Arc::ptr_eq(&layout.table, table));
                let version = versions.get(&table.id).or(old.map(|old| &old.version));
                let version = version.expect("a new table counts as changed").clone();
                let directories = match old {
                    Some(old) if Arc::ptr_eq(&old.version, &version) => old.directories.clone(),
                    _ => Arc::new(Directories::new(
                        &version,
                        old.map_or(Vec::new(), |old| old.directories.all.clone()),
                    )),
                };
                let mut view = TableView {
                    layout: layout.unwrap_or_else(|| Arc::new(Layout::new(table.clone()))),
                    memtables: old.map_or_else(|| vec![self.new_memtable()], |old| old.memtables.clone()),
                    version,
                    directories,
                    rollups: Vec::new(),
                    released: None,
                };
                if before
                    .tables
                    .get(&table.id)
                    .is_some_and(|old| old.replay_from < after.tables[&table.id].replay_from)
                {
                    view.memtables.drain(..view.memtables.len() - 1);
                }
                snapshot.tables.insert(table.id, Arc::new(view));
            }
            let dropped = old_views.iter().filter(|(id, _)| !snapshot.tables.contains_key(id));
            dropped
                .flat_map(|(_, view)| &view.directories.all)
                .for_each(|directory| directory.file.keep(false));
            snapshot.schema = after.schema.clone();
            self.attach_rollups(snapshot, after);
        });
    }

    /// Gives each rollup a tracker, and the new view of its source that tracker and its watermarks.
    fn attach_rollups(&self, snapshot: &mut Snapshot, contents: &Contents) {
        let mut known = std::mem::take(&mut snapshot.rollups);
        if self.resources.check_writable().is_err() {
            // A follower's trackers only show what its writer has published.
            known.clear();
        }
        for table in contents.schema.tables() {
            let Some((rollup, source)) = table.rollup.as_ref().zip(contents.schema.source_of(table)) else {
                continue;
            };
            let Some((time_column, view)) =
                source.clustering().first().zip(snapshot.tables.get_mut(&source.id))
            else {
                continue;
            };
            // Only a salvaged manifest can lack the progress.
            let progress = contents.rollups.get(&table.id).cloned().unwrap_or_else(|| self.unfilled());
            let tracker = known.remove(&table.id);
            let tracker =
                tracker.unwrap_or_else(|| RollupTracker::new(rollup, time_column.clone(), &progress).into());
            let view = Arc::make_mut(view);
            view.released = Some(view.released.unwrap_or(progress.watermarks).least(progress.watermarks));
            view.rollups.push(tracker.clone());
            snapshot.rollups.insert(table.id, tracker);
        }
    }

    fn install(&self, change: impl FnOnce(&mut Snapshot)) {
        let installing = self.installing.lock();
        let mut snapshot = Snapshot::clone(&self.current.load());
        change(&mut snapshot);
        let old = self.current.swap(Arc::new(snapshot));
        // Freeing a memtable takes a while, so it is done outside the lock.
        drop(installing);
        drop(old);
    }
}
