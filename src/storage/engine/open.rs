//! Opens a data directory, and recovers the writes in its commit log.
//!
//! Every step can be repeated, so a crash during recovery loses nothing. The log is replayed into memtables, those
//! are flushed, and only then are the old segments removed. Damage stops the opening before any file is removed.
//!
//! The log goes on in a new segment, from where its intact records end. So if the disk is too full for the flush, the old
//! segments simply stay part of the log.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::archiver::Archiver;
use super::data_directory::{self, DirectoryLock, backup_is_read_only, list};
use super::maintenance::Maintenance;
use super::resources::Resources;
use super::scheduler::Scheduler;
use super::table_set::TableSet;
use super::write::{Log, WritePath};
use super::{EngineOptions, Parts, SyncMode};
use crate::env::Env;
use crate::error::{self, Error, Result};
use crate::storage::ArchiveRole;
use crate::storage::archive::publisher::Publisher;
use crate::storage::batch::Change;
use crate::storage::commitlog::{self, CommitLog, OnDamage, Replayed};
use crate::storage::files::{Chunks, Epoch, FileKind, FileStore, Remote, StoredFile, check_descriptors};
use crate::storage::horizon::Horizon;
use crate::storage::manifest::{self, Contents, Manifest};

pub(super) fn open(env: Env, directory: &Path, options: EngineOptions) -> Result<Parts> {
    let mut opening = Opening::start(env, directory, options, OnDamage::Stop)?;
    if let Some(missing) = opening.absent_files().find(|file| file.location.is_local()) {
        return Err(with_advice(error::corrupt(missing.path(), "it is missing")));
    }
    opening.check_archive_role()?;
    let strays = if opening.is_backup { Vec::new() } else { opening.stray_files()? };
    let parts = opening.recover(&mut Vec::new(), &strays)?;
    parts.archiver.join()?;
    parts.tables.restore_reserve();
    if !parts.resources.is_backup {
        parts.maintenance.load_directories()?;
        parts.resources.horizon.maintain();
    }
    Ok(parts)
}

/// A locked directory whose manifest has been read, and in which nothing has been changed.
pub(super) struct Opening {
    pub env: Env,
    pub directory: PathBuf,
    pub store: Arc<FileStore>,
    pub manifest: Manifest,
    pub is_backup: bool,
    options: EngineOptions,
    epoch: Epoch,
    is_new: bool,
    /// The numbers of the files in the store's directory.
    present: HashSet<u64>,
    on_damage: OnDamage,
    lock: DirectoryLock,
}

impl Opening {
    pub fn start(env: Env, directory: &Path, options: EngineOptions, on_damage: OnDamage) -> Result<Self> {
        let disk = &*env.disk;
        check_descriptors(disk)?;
        if !list(disk, &directory.join(data_directory::CLUSTER_DIRECTORY))?.is_empty() {
            return Err(error::config(format_args!(
                "{} belongs to a node of a cluster, and has none of its data: serve it with --cluster, or connect to a node",
                directory.display()
            )));
        }
        let is_backup = data_directory::is_backup(disk, directory, options.is_tool)?;
        if is_backup && options.archive.is_some() {
            return Err(backup_is_read_only(directory));
        }
        let lock = if is_backup { Box::new(()) } else { data_directory::lock(disk, directory, &options)? };
        let remote = options.archive.as_ref().map(|archive| {
            let directory = archive.cache_directory.as_deref().unwrap_or(directory);
            let chunks = Chunks::open(env.disk.clone(), directory, archive.cache_bytes)?;
            Remote::open(
                env.disk.clone(),
                directory,
                (archive.bucket.clone(), archive.shard.unwrap_or(0)),
                chunks,
            )
        });
        let store = FileStore::new(env.disk.clone(), directory, options.cache_bytes, remote.transpose()?);
        let stored = list(disk, &store.directory)?;
        let present: HashSet<_> = stored.iter().filter_map(|name| StoredFile::number_in(name)).collect();
        store.skip_numbers_below(present.iter().max().unwrap_or(&0) + 1);
        let mut manifest = Manifest::empty(&store, directory);
        let is_new = !list(disk, directory)?.iter().any(|name| name == manifest::FILE_NAME);
        if !is_new {
            manifest.load()?;
        } else if is_backup
            || !stored.is_empty()
            || !list(disk, &directory.join(commitlog::DIRECTORY))?.is_empty()
        {
            manifest.damage = Some(error::corrupt(&directory.join(manifest::FILE_NAME), "it is missing"));
        }
        if let Some(damage) = manifest.damage.clone().filter(|_| on_damage == OnDamage::Stop) {
            return Err(with_advice(damage));
        }
        let (directory, epoch) = (directory.to_owned(), Epoch::random());
        let opening = Self {
            env,
            directory,
            store,
            manifest,
            is_backup,
            options,
            epoch,
            is_new,
            present,
            on_damage,
            lock,
        };
        // In a store with an archive, a file that is absent but was uploaded is read from the bucket.
        for file in opening.absent_files().filter(|_| opening.manifest.contents.claim.is_some()) {
            file.location.set_local(file.location.epoch().is_none());
        }
        Ok(opening)
    }

    fn absent_files(&self) -> impl Iterator<Item = &StoredFile> {
        self.manifest.contents.files().filter(|file| !self.present.contains(&file.number))
    }

    /// Checks that the directory fits its role in the archive. A new writer starts from what the bucket holds.
    fn check_archive_role(&mut self) -> Result<()> {
        let directory = self.directory.display();
        let role = self.options.archive.as_ref().map(|archive| archive.role);
        match (role.zip(self.store.remote.as_ref()), &self.manifest.contents.claim) {
            (None, Some(claim)) if self.absent_files().next().is_some() => Err(error::config(format_args!(
                "{directory} keeps some of its SSTables in {}: serve it with --archive",
                claim.url
            ))),
            (Some((ArchiveRole::Follower, _)), _) if !self.is_new => Err(error::config(format_args!(
                "{directory} holds a store: give the follower a directory of its own"
            ))),
            (Some((ArchiveRole::Writer, remote)), _) if self.is_new => {
                let may_take_over =
                    self.options.archive.as_ref().is_some_and(|archive| archive.may_take_over);
                self.manifest.commit(
                    Publisher::claim_bucket(self.epoch, &self.store, remote, may_take_over, None)?.snapshot(),
                )
            }
            _ => Ok(()),
        }
    }

    /// The files that the manifest does not list: the output of a flush or merge that never finished, or the input
    /// of one that finished just before a crash.
    pub fn stray_files(&self) -> Result<Vec<PathBuf>> {
        let known: HashSet<_> = self.manifest.contents.files().map(|file| file.number).collect();
        let is_stray = |name: &String| {
            StoredFile::number_in(name).is_some_and(|number| !known.contains(&number))
                && !FileKind::Directory.names(name)
        };
        let names = list(&*self.env.disk, &self.store.directory)?;
        Ok(names.into_iter().filter(is_stray).map(|name| self.store.directory.join(name)).collect())
    }

    /// Replays the log into SSTables. The `strays` are removed once the log has proved to be whole.
    pub fn recover(self, damage: &mut Vec<Error>, strays: &[PathBuf]) -> Result<Parts> {
        let Self { env, directory, store, manifest, is_backup, options, epoch, on_damage, lock, .. } = self;
        let (contents, salt, log_directory) =
            (manifest.contents.clone(), manifest.salt, directory.join(commitlog::DIRECTORY));
        let (segment_bytes, is_mapped) = (options.sizes.log_segment_bytes, options.sync == SyncMode::Mapped);
        let new_log = |segments| {
            Log::Local(CommitLog::new(
                env.disk.clone(),
                log_directory.clone(),
                salt,
                segments,
                segment_bytes,
                is_mapped,
            ))
        };
        let horizon = Horizon::load(&env, &directory, contents.last_flush())?;
        let host_id = data_directory::host_id(&*env.disk, &directory, !is_backup && !options.is_tool);
        let resources =
            Arc::new(Resources::new(env.clone(), options, store, horizon, is_backup, host_id, lock));
        let scheduler = Arc::new(Scheduler::new(Arc::default()));
        let tables = Arc::new(TableSet::new(resources.clone(), scheduler.clone(), manifest));
        if is_backup {
            resources.make_read_only(backup_is_read_only(&directory));
            return Ok(assemble(resources, scheduler, tables, new_log(Default::default()), epoch));
        }

        let replayed = replay(&tables, &contents, |apply| {
            commitlog::replay(&*env.disk, &log_directory, salt, contents.log_floor, on_damage, apply)
        })?;
        // No position that the manifest names may be used again.
        let named = contents.tables.values().map(|files| files.replay_from);
        let named_through =
            named.chain(contents.logged_cuts.iter().map(|cut| cut.position)).max().unwrap_or(0);
        let is_whole = replayed.damage.is_none() && replayed.reached >= named_through;
        match replayed.damage {
            Some(found) if on_damage == OnDamage::Stop => return Err(with_advice(found)),
            found => damage.extend(found),
        }
        let remove = |path: &Path| env.disk.remove(path).map_err(|cause| error::io("remove", path, cause));
        let remove_segments = |starts: &[u64]| {
            starts.iter().try_for_each(|start| remove(&commitlog::segment_path(&log_directory, *start)))
        };
        strays.iter().try_for_each(|stray| remove(stray))?;

        if !is_whole {
            // A log with a gap cannot go on. The new one starts past all of it, once its writes are in SSTables.
            let start = replayed.end.max(named_through);
            let parts = assemble(resources, scheduler, tables, new_log((Vec::new(), start)), epoch);
            parts.writes.flush(&parts.tables.ids())?;
            return remove_segments(&replayed.segments).map(|()| parts);
        }
        // The segments after a torn tail hold nothing that was acknowledged, and their positions are used again.
        let (intact, torn) =
            replayed.segments.split_at(replayed.segments.partition_point(|it| *it < replayed.reached));
        remove_segments(torn)?;
        if !replayed.segments.is_empty() {
            env.disk
                .sync_directory(&log_directory)
                .map_err(|cause| error::io("sync", &log_directory, cause))?;
        }
        let parts = assemble(resources, scheduler, tables, new_log((intact.into(), replayed.reached)), epoch);
        match parts.writes.flush(&parts.tables.ids()) {
            Err(failure) if error::is_disk_full(&failure) => {
                tracing::warn!("starting on a full disk: {failure}")
            }
            flushed => flushed?,
        }
        Ok(parts)
    }
}

/// Puts the records that `read_log` gives into the memtables, and makes each logged cut at its place among them.
fn replay(
    tables: &TableSet,
    contents: &Contents,
    read_log: impl FnOnce(&mut dyn FnMut(u64, &[u8], &Path) -> Result<()>) -> Result<Replayed>,
) -> Result<Replayed> {
    let mut cuts = contents.logged_cuts.iter().peekable();
    let mut cut_through = |position: u64| {
        while let Some(logged) = cuts.next_if(|logged| logged.position <= position) {
            tables.cut_active_memtable(logged);
        }
    };
    let replayed = read_log(&mut |position, batch, file| {
        cut_through(position);
        let applied = Change::decode_all(batch).and_then(|mut changes| {
            // The other changes are in SSTables already, or belong to a table that was dropped.
            changes.retain(|it| {
                contents.tables.get(&it.table).is_some_and(|files| files.replay_from <= position)
            });
            tables.snapshot().apply(&changes, position)
        });
        applied
            .map_err(|_| error::corrupt(file, format_args!("the record at {position:#x} cannot be decoded")))
    })?;
    cut_through(u64::MAX);
    Ok(replayed)
}

/// Builds the parts that need the log, each on those before it.
pub(super) fn assemble(
    resources: Arc<Resources>,
    scheduler: Arc<Scheduler>,
    tables: Arc<TableSet>,
    log: Log,
    epoch: Epoch,
) -> Parts {
    let writes = Arc::new(WritePath::new(resources.clone(), scheduler.clone(), tables.clone(), log));
    let archiver =
        Arc::new(Archiver::new(resources.clone(), scheduler.clone(), tables.clone(), writes.clone(), epoch));
    let maintenance = Maintenance::new(
        resources.clone(),
        scheduler.clone(),
        tables.clone(),
        writes.clone(),
        archiver.clone(),
    );
    Parts { maintenance: maintenance.into(), archiver, writes, tables, scheduler, resources }
}

fn with_advice(damage: Error) -> Error {
    error::new(damage.kind(), format_args!("{damage}; restore a backup, or run `lastn verify --salvage`"))
}
