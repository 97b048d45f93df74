//! Opening a data directory, and recovery.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind as IoErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::background::Threads;
use super::{Engine, EngineOptions, Shared};
use crate::env::{Disk, Env};
use crate::error::{self, Error, ErrorKind, Result};
use crate::storage::batch::Change;
use crate::storage::commitlog::{self, CommitLog, OnDamage};
use crate::storage::files::{FileStore, StoredFile};
use crate::storage::manifest::{self, Contents, Edit, Manifest};

const LOCK_FILE: &str = "lock";
const PARTITION_LOCKS: usize = 1024;

impl Engine {
    pub fn open(env: Env, directory: &Path, options: EngineOptions) -> Result<Self> {
        let opening = Opening::start(env, directory, options, OnDamage::Stop)?;
        if let Some(missing) = opening.missing_files()?.into_iter().next() {
            return Err(missing);
        }
        let strays = opening.stray_files()?;
        let shared = Arc::new(opening.recover(&mut Vec::new())?);
        for stray in strays {
            shared.env.disk.remove(&stray).map_err(|cause| error::io("remove", &stray, cause))?;
        }
        Ok(Self { _threads: Threads::start(&shared)?, shared })
    }
}

/// A locked directory whose manifest has been read, and in which nothing has been changed.
pub(super) struct Opening {
    pub env: Env,
    pub directory: PathBuf,
    pub store: Arc<FileStore>,
    pub manifest: Manifest,
    options: EngineOptions,
    on_damage: OnDamage,
    lock: Box<dyn Send + Sync>,
}

pub(super) fn list(disk: &dyn Disk, directory: &Path) -> Result<Vec<String>> {
    disk.list(directory).map_err(|cause| error::io("list", directory, cause))
}

pub(super) fn create_directories(disk: &dyn Disk, directory: &Path) -> Result<()> {
    let paths = [FileStore::DIRECTORY, commitlog::DIRECTORY].map(|name| directory.join(name));
    paths
        .iter()
        .try_for_each(|path| disk.create_directory(path).map_err(|cause| error::io("create", path, cause)))
}

impl Opening {
    pub fn start(env: Env, directory: &Path, options: EngineOptions, on_damage: OnDamage) -> Result<Self> {
        let disk = &*env.disk;
        create_directories(disk, directory)?;
        let lock = disk.lock(&directory.join(LOCK_FILE)).map_err(|cause| match cause.kind() {
            IoErrorKind::WouldBlock => error::new(
                ErrorKind::Io,
                format_args!(
                    "{} is in use by another lastn: stop that one, or connect to it",
                    directory.display()
                ),
            ),
            _ => error::io("lock", directory, cause),
        })?;
        let store = FileStore::new(env.disk.clone(), directory, options.cache_bytes);
        let stored = list(disk, &store.directory)?;
        store.skip_numbers_below(
            stored.iter().filter_map(|name| StoredFile::number_in(name)).max().unwrap_or(0) + 1,
        );
        let mut manifest = Manifest::empty(&store, directory);
        if list(disk, directory)?.iter().any(|name| name == manifest::FILE_NAME) {
            manifest.load()?;
        } else if !stored.is_empty() || !list(disk, &directory.join(commitlog::DIRECTORY))?.is_empty() {
            manifest.damage = Some(error::corrupt(&directory.join(manifest::FILE_NAME), "it is missing"));
        }
        match manifest.damage.clone() {
            Some(damage) if on_damage == OnDamage::Stop => Err(with_advice(damage)),
            _ => Ok(Self { env, directory: directory.to_owned(), store, manifest, options, on_damage, lock }),
        }
    }

    pub fn missing_files(&self) -> Result<Vec<Error>> {
        let names = list(&*self.env.disk, &self.store.directory)?;
        let present: HashSet<_> = names.iter().filter_map(|name| StoredFile::number_in(name)).collect();
        let missing = self.manifest.contents.files().filter(|file| !present.contains(&file.number));
        Ok(missing.map(|file| with_advice(error::corrupt(file.path(), "it is missing"))).collect())
    }

    /// What a flush or merge that never finished left behind, or one that did had yet to remove.
    pub fn stray_files(&self) -> Result<Vec<PathBuf>> {
        let known: HashSet<_> = self.manifest.contents.files().map(|file| file.number).collect();
        let is_stray =
            |name: &String| StoredFile::number_in(name).is_some_and(|number| !known.contains(&number));
        let names = list(&*self.env.disk, &self.store.directory)?;
        Ok(names.into_iter().filter(is_stray).map(|name| self.store.directory.join(name)).collect())
    }

    /// Replays the log into SSTables and starts a new one, so that a torn tail is never read twice.
    pub fn recover(self, damage: &mut Vec<Error>) -> Result<Shared> {
        let Self { env, directory, store, manifest, options, on_damage, lock } = self;
        let (contents, salt, log_directory) =
            (manifest.contents.clone(), manifest.salt, directory.join(commitlog::DIRECTORY));
        let new_log = |start| {
            CommitLog::new(
                env.disk.clone(),
                log_directory.clone(),
                salt,
                start,
                options.shape.log_segment_bytes,
            )
        };
        let mut shared = Shared {
            log: new_log(0),
            env: env.clone(),
            options: options.clone(),
            state: Default::default(),
            store,
            sync_waiters: Default::default(),
            compacting: Mutex::default(),
            flushing: Mutex::new(HashMap::new()),
            manifest: Mutex::new(manifest),
            gate: Default::default(),
            publishing: Mutex::default(),
            partition_locks: (0..PARTITION_LOCKS).map(|_| Mutex::default()).collect(),
            memtable_bytes: Arc::default(),
            flush_failure: Mutex::default(),
            chores: Mutex::default(),
            flush_alarm: Default::default(),
            compaction_alarm: Default::default(),
            is_stopping: Default::default(),
            flushed_bytes: Default::default(),
            compacted_bytes: Default::default(),
            _directory_lock: lock,
        };
        shared.publish(&Contents::default(), &contents);

        let state = shared.state.load_full();
        let replayed = commitlog::replay(
            &*env.disk,
            &log_directory,
            salt,
            contents.log_floor,
            on_damage,
            |position, batch, file| {
                let applied = Change::decode_all(batch).and_then(|mut changes| {
                    changes.retain(|change| {
                        contents.tables.get(&change.table).is_some_and(|files| files.replay_from <= position)
                    });
                    state.apply(&changes, position)
                });
                applied.map_err(|_| {
                    error::corrupt(file, format_args!("the record at {position:#x} cannot be decoded"))
                })
            },
        )?;
        drop(state);
        match replayed.damage {
            Some(found) if on_damage == OnDamage::Stop => return Err(with_advice(found)),
            found => damage.extend(found),
        }

        let start = contents.tables.values().map(|files| files.replay_from).fold(replayed.end, u64::max);
        shared.log = new_log(start);
        shared.flush(&shared.table_ids())?;
        let mut manifest = shared.manifest.lock();
        if manifest.contents.log_floor < start {
            shared.commit(&mut manifest, vec![Edit::LogFloor(start)])?;
        }
        drop(manifest);
        for segment in replayed.segments {
            env.disk.remove(&segment).map_err(|cause| error::io("remove", &segment, cause))?;
        }
        Ok(shared)
    }
}

fn with_advice(damage: Error) -> Error {
    error::new(damage.kind(), format_args!("{damage}; restore a backup, or run `lastn verify --salvage`"))
}
