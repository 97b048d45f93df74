//! Opens the engines of a node's shards, which share its caches, its budget for memtables and its threads.
//!
//! A shard's directory is only a cache. The engine starts from the shard's latest publication in an empty directory, and
//! removes that when it closes. Its log then gives it the later batches.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::open::assemble;
use super::resources::Resources;
use super::scheduler::{Scheduler, Shared};
use super::table_set::TableSet;
use super::threads::{Membership, Threads};
use super::write::Log;
use super::{Engine, EngineOptions, SyncMode, data_directory};
use crate::env::UnixSeconds;
use crate::env::{Bucket, Disk, Env, ScratchDisk, UnixMicros};
use crate::error::{self, Result};
use crate::schema::{Schema, TableId};
use crate::storage::archive::publication;
use crate::storage::archive::publisher::Publisher;
use crate::storage::files::{Chunks, Epoch, FileStore, Remote};
use crate::storage::horizon::Horizon;
use crate::storage::manifest::{Contents, Edit, Manifest};
use crate::storage::{ArchiveOptions, ArchiveRole, ReplicatedLog, Sizes};

/// The files of shard 7 are numbered from 7 times this, so that a number names one SSTable in a whole cluster.
const FILE_NUMBERS_PER_SHARD: u64 = 10_000_000_000;

pub struct EngineGroup {
    /// Its disk skips syncs, and `syncing_env`'s does not.
    env: Env,
    syncing_env: Env,
    directory: PathBuf,
    options: EngineOptions,
    archive: ArchiveOptions,
    /// It has no files, but the caches that the shards' stores share.
    caches: Arc<FileStore>,
    chunks: Arc<Chunks>,
    shared: Arc<Shared>,
    threads: Arc<Threads>,
}

/// Dropping it removes the directory.
pub struct ScratchDirectory(Arc<dyn Disk>, pub PathBuf);

impl Drop for ScratchDirectory {
    fn drop(&mut self) {
        // If this fails, the next start removes it.
        let _ = self.0.remove_directory(&self.1);
    }
}

impl EngineGroup {
    /// Empties `directory`, which the caller must have to itself. The options' budgets are for all `shards` together.
    pub fn new(env: &Env, directory: &Path, options: &EngineOptions, shards: u16) -> Result<Self> {
        let archive = options.archive.clone().filter(|archive| archive.role == ArchiveRole::Writer);
        let archive =
            archive.ok_or_else(|| error::config("a cluster keeps its data in a bucket; give --archive"))?;
        let archive = ArchiveOptions { shard: Some(0), ..archive };
        let options = EngineOptions {
            sync: SyncMode::Group,
            tail_log_bytes: options.tail_log_bytes / u64::from(shards),
            sizes: Sizes { reserve_bytes: options.sizes.reserve_bytes / u64::from(shards), ..options.sizes },
            archive: Some(archive.clone()),
            ..options.clone()
        };
        let syncing_env = env.clone();
        let env = Env { disk: Arc::new(ScratchDisk(env.disk.clone())), clock: env.clock.clone() };
        env.disk.remove_directory(directory).map_err(|cause| error::io("empty", directory, cause))?;
        let shared = Arc::<Shared>::default();
        Ok(Self {
            caches: FileStore::new(env.disk.clone(), directory, options.cache_bytes, None),
            chunks: Chunks::open(env.disk.clone(), directory, archive.cache_bytes)?,
            threads: Threads::start_for_shards(shared.clone(), &options)?,
            directory: directory.into(),
            env,
            syncing_env,
            options,
            archive,
            shared,
        })
    }

    pub fn bucket(&self) -> &dyn Bucket {
        &*self.archive.bucket
    }

    /// A new path, for files that nothing needs after a restart.
    pub fn scratch_directory(&self, name: &str) -> ScratchDirectory {
        ScratchDirectory(
            self.env.disk.clone(),
            self.directory.join(format!("{name}-{:x}", Epoch::random().0)),
        )
    }

    fn store(&self, shard: u16, directory: &Path) -> Result<Arc<FileStore>> {
        data_directory::create_folders(&*self.env.disk, directory)?;
        let bucket = (self.archive.bucket.clone(), shard);
        let remote = Remote::open(self.env.disk.clone(), directory, bucket, self.chunks.clone())?;
        Ok(self.caches.beside(directory, Some(remote)))
    }

    /// Takes the shard's publications over, and so fences its earlier owners. The engine has no background work until
    /// [`Engine::start_maintenance`].
    pub fn open(&self, shard: u16, log: Arc<dyn ReplicatedLog>) -> Result<Engine> {
        let (directory, epoch) = (self.scratch_directory(&format!("shard-{shard}")), Epoch::random());
        let store = self.store(shard, &directory.1)?;
        store.skip_numbers_below(u64::from(shard) * FILE_NUMBERS_PER_SHARD + 1);
        let remote = store.remote.as_ref().expect("a shard has an archive");
        let contents = Publisher::claim_bucket(epoch, &store, remote, true, Some(&*log))?;
        let mut manifest = Manifest::empty(&store, &directory.1);
        manifest.commit(contents.snapshot())?;
        let horizon = Horizon::load(&self.env, &directory.1, contents.last_flush())?;
        let archive = Some(ArchiveOptions { shard: Some(shard), ..self.archive.clone() });
        let options = EngineOptions { archive, ..self.options.clone() };
        let resources =
            Resources::new(self.env.clone(), options, store, horizon, false, [0; 16], Box::new(directory));
        let (resources, scheduler) = (Arc::new(resources), Arc::new(Scheduler::new(self.shared.clone())));
        let tables = Arc::new(TableSet::new(resources.clone(), scheduler.clone(), manifest));
        let parts = assemble(resources, scheduler, tables, Log::Replicated(log), epoch);
        Ok(Engine { membership: Membership::new(&self.threads, &parts), parts })
    }

    /// The schema of the shard's latest publication, if it has one.
    pub fn published_schema(&self, shard: u16) -> Result<Option<Arc<Schema>>> {
        let directory = self.scratch_directory("schema");
        let store = self.store(shard, &directory.1)?;
        let remote = store.remote.as_ref().expect("a shard has an archive");
        Ok(publication::catch_up(&store, remote, None, &Contents::default())?.map(|(_, it)| it.schema))
    }

    /// Opens the shard's latest publication for reading, in a directory that must outlive the engine.
    pub fn open_published(&self, shard: u16, directory: &ScratchDirectory) -> Result<Engine> {
        let archive = ArchiveOptions {
            shard: Some(shard),
            cache_bytes: 4 << 20,
            ..ArchiveOptions::new(self.archive.bucket.clone(), ArchiveRole::Follower)
        };
        let options = EngineOptions { archive: Some(archive), cache_bytes: 0, ..self.tool_options() };
        Engine::open(self.env.clone(), &directory.1, options)
    }

    /// Makes an empty store, in a directory that must outlive the engine. It removes and merges nothing, and its
    /// backups are durable.
    pub fn open_scratch(&self, directory: &ScratchDirectory) -> Result<Engine> {
        let options =
            EngineOptions { memtable_bytes: self.options.memtable_bytes / 4, ..self.tool_options() };
        Engine::open(self.syncing_env.clone(), &directory.1, options)
    }

    fn tool_options(&self) -> EngineOptions {
        EngineOptions { background: false, is_tool: true, archive: None, ..self.options.clone() }
    }

    /// Whether a write would have to wait for a flush, or for the bucket.
    pub fn is_behind(&self) -> bool {
        self.shared.memtable_bytes.load(Ordering::Relaxed) >= self.options.memtable_bytes
            || self.shared.is_bucket_behind.load(Ordering::Relaxed)
    }
}

impl Engine {
    /// Opens the *home engine* of a cluster's node. It holds no rows, but has the node's id and its clocks.
    pub fn open_home(env: Env, directory: &Path, options: &EngineOptions) -> Result<Self> {
        let options = EngineOptions { background: false, archive: None, cache_bytes: 0, ..options.clone() };
        Self::open(env, directory, options)
    }

    /// Gives a home engine a schema, whatever it had.
    pub fn replace_schema(&self, schema: &Arc<Schema>) -> Result<()> {
        self.parts.tables.lock_manifest().commit(vec![Edit::Schema(Arc::default())])?;
        self.adopt_schema(schema)
    }

    /// All the background work of a home engine.
    pub fn maintain_clocks(&self) {
        self.parts.resources.horizon.maintain();
    }

    /// Applies a batch that the shard's log has at this position. The log must end there meanwhile.
    pub fn replay(&self, position: u64, batch: &[u8]) -> Result<()> {
        self.parts.writes.replay(position, batch)
    }

    /// Ends the replay. `horizon` is what the shard's last owner had reached.
    pub fn start_maintenance(&self, horizon: UnixMicros, last_tailed: Option<UnixSeconds>) {
        last_tailed.inspect(|time| self.parts.writes.history.note_tail(*time));
        self.parts.resources.horizon.resume_from(horizon);
        self.membership.join();
    }

    /// Takes a schema that was made elsewhere, unless the present one is as new.
    pub fn adopt_schema(&self, schema: &Schema) -> Result<()> {
        self.parts.tables.adopt_schema(schema)
    }

    pub fn has_table(&self, table: TableId) -> bool {
        self.parts.tables.snapshot().tables.contains_key(&table)
    }

    /// Makes later write times exceed one that another node has given out.
    pub fn follow_write_time(&self, time: UnixMicros) {
        self.parts.resources.horizon.follow_write_time(time);
    }

    /// Brings the bucket up to this moment.
    pub fn publish(&self) -> Result<()> {
        self.parts.archiver.publish()
    }

    pub fn unpublished_bytes(&self) -> u64 {
        self.parts.archiver.unpublished_bytes()
    }

    /// How long ago the bucket was last known to have all that the engine had.
    pub fn archive_lag(&self) -> std::time::Duration {
        self.parts.archiver.lag()
    }
}
