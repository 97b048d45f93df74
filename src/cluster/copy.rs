//! Turns a single node's store into a cluster, and a cluster into a backup that is such a store.
//!
//! The shards of a running cluster are copied as of different moments, so two rules keep the copy whole:
//!
//! - The intents of all shards are taken after all their publications have been chosen, and are written to the copy too. A batch that has a part
//!   in the data was logged as an intent before that, so it is either among them or was finished before the backup began.
//! - A table that says how far others have been written is copied as of an earlier moment than those.

use std::collections::BTreeMap;
use std::iter::repeat;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::Cluster;
use super::founding::Charter;
use super::log::{HOLD, Published};
use super::request::{Ask, BackupStep};
use super::ring::{Ring, ShardId};
use super::route::Route;
use super::shard::Shard;
use crate::env::{self, Env, UnixMicros, UnixSeconds};
use crate::error::{self, ErrorKind, Result};
use crate::schema::TableId;
use crate::storage::ScratchDirectory;
use crate::storage::{
    Batch, Budget, Checkpoint, Engine, EngineGroup, EngineOptions, ReplicatedLog, RollupProgress, VisitBatch,
};

/// Divides a store among the shards of a new cluster, in the empty bucket that the options name. `scratch` needs room
/// for a copy of the store.
pub fn convert(env: &Env, store: &Engine, ring: Ring, options: &EngineOptions, scratch: &Path) -> Result<()> {
    let options = EngineOptions { background: false, ..options.clone() };
    let engines = EngineGroup::new(env, scratch, &options, ring.count())?;
    let bucket = engines.bucket();
    if Charter::read(bucket)?.is_some() || Charter::has_data(bucket)? {
        return Err(error::config(format_args!(
            "{} is not empty; name a new prefix or directory",
            bucket.url()
        )));
    }
    let (schema, progress, horizon) = (store.schema(), store.rollup_progress(), store.clocks().horizon);
    let open = |shard: ShardId| {
        let engine = engines.open(shard.0, Arc::new(Unlogged { end: AtomicU64::new(0), horizon }))?;
        engine.adopt_schema(&schema).map(|()| engine)
    };
    let shards = ring.shards().map(open).collect::<Result<Vec<_>>>()?;
    for table in schema.tables() {
        store.export(table.id, &mut |batch| {
            ring.split(batch.bytes(), |_| true).into_iter().try_for_each(|(shard, part)| {
                shards[shard.index()].write(&Batch::from_bytes(part), Budget::UNLIMITED).map(drop)
            })
        })?;
    }
    for engine in shards {
        engine.set_rollup_progress(&progress);
        engine.publish()?;
    }
    // The charter comes last, so that no node starts on half a copy.
    Charter::create(bucket, ring).map(drop)
}

/// The log of a shard that is being filled. It keeps nothing, since a copy that fails is made again.
struct Unlogged {
    end: AtomicU64,
    horizon: UnixMicros,
}

impl ReplicatedLog for Unlogged {
    fn adopt(&self, published: Option<&Checkpoint>) -> Result<Checkpoint> {
        match published {
            None => Ok(self.checkpoint(0, 0, None)),
            Some(_) => Err(error::config("something else is writing to the bucket")),
        }
    }

    fn append(
        &self,
        _: &[u8],
        _: &mut dyn Iterator<Item = i64>,
        _: &dyn Fn(Range<u64>),
    ) -> Result<Range<u64>> {
        let start = self.end.fetch_add(1, SeqCst);
        Ok(start..start + 1)
    }

    fn end(&self) -> u64 {
        self.end.load(SeqCst)
    }

    fn synced(&self) -> u64 {
        self.end()
    }

    fn sync(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn poll_synced(&self, _: u64, _: &Context) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn read(&self, _: Range<u64>, _: VisitBatch) -> Result<ControlFlow<()>> {
        Err(crate::storage::fell_behind())
    }

    fn checkpoint(&self, position: u64, _: u64, _: Option<UnixSeconds>) -> Checkpoint {
        Published { clocks: Some((self.horizon, self.horizon)), ..Published::default() }.encode(position)
    }

    fn published(&self, _: &Checkpoint) {}

    fn published_through(&self) -> u64 {
        self.end()
    }

    fn is_held(&self) -> bool {
        false
    }
}

impl Cluster {
    /// Copies the whole cluster into an empty directory. `first` is the table that says how far others have been written.
    pub fn backup(self: &Arc<Self>, directory: &Path, first: Option<TableId>) -> Result<()> {
        self.home.check_backup_target(directory)?;
        let (id, cluster) = (uuid::Uuid::new_v4().as_u128(), self.clone());
        self.in_all_shards(id, BackupStep::Begin)?;
        let holding = self.runtime.spawn(async move {
            loop {
                tokio::time::sleep(HOLD / 4).await;
                // If an object goes meanwhile, reading it fails.
                let _ = cluster.ask_all_shards(id, BackupStep::Hold).await;
            }
        });
        let copied = self.copy_shards(directory, first, id);
        holding.abort();
        copied
    }

    /// Has all shards publish, and opens what they have published. Each engine is dropped before its directory.
    fn open_publications(self: &Arc<Self>, id: u128) -> Result<Vec<(Engine, ScratchDirectory)>> {
        self.in_all_shards(id, BackupStep::Publish)?;
        let open = |shard: ShardId| {
            let cache = self.engines.scratch_directory("backup-shard");
            Ok((self.engines.open_published(shard.0, &cache)?, cache))
        };
        self.ring.shards().map(open).collect()
    }

    fn copy_shards(self: &Arc<Self>, directory: &Path, first: Option<TableId>, id: u128) -> Result<()> {
        let earlier = first.map(|_| self.open_publications(id)).transpose()?.unwrap_or_default();
        let later = self.open_publications(id)?;
        let intents = self.in_all_shards(id, BackupStep::TakeIntents)?;

        let scratch = self.engines.scratch_directory("backup");
        let (copy, mut progress) =
            (self.engines.open_scratch(&scratch)?, BTreeMap::<_, RollupProgress>::new());
        copy.adopt_schema(&self.home.schema())?;
        later.iter().try_for_each(|(published, _)| copy.adopt_schema(&published.schema()))?;
        let write = &mut |batch: &Batch| copy.write(batch, Budget::UNLIMITED).map(drop);
        for (is_first, shard) in
            [(true, earlier), (false, later)].into_iter().flat_map(|(it, all)| repeat(it).zip(all))
        {
            let (published, schema) = (&shard.0, shard.0.schema());
            let is_wanted = |table: &TableId| copy.has_table(*table) && (Some(*table) == first) == is_first;
            schema
                .tables()
                .map(|it| it.id)
                .filter(is_wanted)
                .try_for_each(|it| published.export(it, write))?;
            for (rollup, own) in published.rollup_progress().into_iter().filter(|_| !is_first) {
                progress.entry(rollup).and_modify(|all| *all = all.with_shard(&own)).or_insert(own);
            }
        }
        // The batches mark what they change, so they come after this.
        copy.set_rollup_progress(&progress);
        for batch in intents.concat() {
            self.ring
                .split(&batch, |table| copy.has_table(table))
                .into_values()
                .try_for_each(|part| write(&Batch::from_bytes(part)))?;
        }
        copy.backup(directory)
    }

    fn in_all_shards(self: &Arc<Self>, backup: u128, step: BackupStep) -> Result<Vec<Vec<Bytes>>> {
        let cluster = self.clone();
        let task = self.runtime.spawn(async move { cluster.ask_all_shards(backup, step).await });
        env::block_on(task, Duration::MAX).and_then(Result::ok).unwrap_or_else(|| Err(error::bug()))
    }

    async fn ask_all_shards(&self, backup: u128, step: BackupStep) -> Result<Vec<Vec<Bytes>>> {
        let ask = |id| {
            self.insist(move || async move {
                match self.route(id)? {
                    Route::Here(shard) => self.take_backup_step(shard, backup, step).await,
                    Route::There(address) => self.ask((id, address), Ask::Backup(id, backup, step)).await,
                }
            })
        };
        try_join_all(self.ring.shards().map(ask)).await
    }

    /// Returns the shard's intents, if those are asked for.
    pub(super) async fn take_backup_step(
        &self,
        shard: Arc<Shard>,
        backup: u128,
        step: BackupStep,
    ) -> Result<Vec<Bytes>> {
        shard.log.hold(backup, step == BackupStep::Begin);
        let moved = || error::new(ErrorKind::Overloaded, "a shard has moved during the backup; run it again");
        let intents = match step {
            BackupStep::Begin | BackupStep::Hold => Vec::new(),
            BackupStep::Publish => {
                let shard = shard.clone();
                self.runtime
                    .spawn_blocking(move || shard.engine.publish())
                    .await
                    .map_err(|_| error::bug())??;
                Vec::new()
            }
            BackupStep::TakeIntents => shard.log.take_collected_intents(backup).ok_or_else(moved)?,
        };
        // An intent that the log loses would be in the backup alone.
        shard.confirmation(shard.log.barrier()?).await?;
        Ok(intents)
    }
}
