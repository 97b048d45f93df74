//! What the engine reports about itself: its SSTables, why each is still kept, and its metrics.

use std::time::Duration;

use super::{Engine, Parts};
use crate::env::{UnixMicros, UnixSeconds};
use crate::schema::{Table, TableId};
use crate::storage::compaction::expiry::Expiry;
use crate::storage::compaction::window::Window;
use crate::storage::sstable::Sstable;
use crate::storage::{NOTABLE_CLOCK_ERROR, SstableId, WriteTime};

#[derive(Clone, Debug)]
pub struct SstableInfo {
    pub id: SstableId,
    pub window_start: Option<UnixMicros>,
    /// The clustering values of the first and last row, in the table's own order.
    pub first_clustering: Vec<Vec<u8>>,
    pub last_clustering: Vec<Vec<u8>>,
    pub oldest_write: WriteTime,
    pub newest_write: WriteTime,
    /// When the last live cell expires; `None` for never.
    pub expires_at: Option<UnixSeconds>,
    pub partitions: u64,
    pub rows: u64,
    pub tombstones: u64,
    pub bytes: u64,
    /// An SSTable that is not local is read from the archive.
    pub is_local: bool,
    pub format_version: u32,
}

#[derive(Clone, Debug)]
pub struct RetentionInfo {
    pub sstable: SstableInfo,
    /// An estimate, from a sample of the rows.
    pub expired_bytes: u64,
    /// When all of it is due to go, by TTL, grace or the table's retention; `None` for never.
    pub due_at: Option<UnixSeconds>,
    /// A sentence for people that says why the SSTable, or its dead part, is still kept.
    pub held_by: Option<String>,
    /// How many other SSTables it was compared with to find that out.
    pub comparisons: u64,
}

#[derive(Clone, Debug, Default)]
pub struct EngineMetrics {
    pub sstables: u64,
    /// The size of the SSTables, with their value filters and partition directories.
    pub sstable_bytes: u64,
    pub log_bytes: u64,
    pub memtable_bytes: u64,
    pub cache_bytes: u64,
    pub cache_misses: u64,
    /// Tables for which a merge or a new partition directory is due.
    pub compaction_backlog: u64,
    pub flushed_bytes: u64,
    pub compacted_bytes: u64,
    pub horizon_lag: Duration,
    pub clock_behind: Duration,
    pub archive: Option<ArchiveMetrics>,
    /// Why the engine cannot do its job, if it cannot.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ArchiveMetrics {
    /// The time since the bucket and the engine were last known to agree.
    pub lag: Duration,
    /// The size of the SSTables that have no local copy.
    pub remote_bytes: u64,
    pub cache_bytes: u64,
    pub reads: u64,
}

const HELD_BY_HORIZON: &str =
    "the horizon, which lags the clock; if the clock is right, `lastn retention --catch-up` frees it";

/// A follower that has not reached the bucket for longer is no longer fit to serve.
const MOST_FOLLOWER_LAG: Duration = Duration::from_secs(9);

impl EngineMetrics {
    /// Adds those of another shard of the same node, with which it shares its caches and its budget for memtables.
    pub fn with_shard(self, other: Self) -> Self {
        let archive = self.archive.zip(other.archive).map(|(own, other)| ArchiveMetrics {
            lag: own.lag.max(other.lag),
            remote_bytes: own.remote_bytes + other.remote_bytes,
            reads: own.reads + other.reads,
            ..own
        });
        Self {
            sstables: self.sstables + other.sstables,
            sstable_bytes: self.sstable_bytes + other.sstable_bytes,
            compaction_backlog: self.compaction_backlog + other.compaction_backlog,
            flushed_bytes: self.flushed_bytes + other.flushed_bytes,
            compacted_bytes: self.compacted_bytes + other.compacted_bytes,
            horizon_lag: self.horizon_lag.max(other.horizon_lag),
            clock_behind: self.clock_behind.max(other.clock_behind),
            archive,
            failure: self.failure.or(other.failure),
            ..self
        }
    }
}

impl SstableInfo {
    pub(super) fn of(sstable: &Sstable, table: &Table) -> Self {
        let (meta, lifetime, windows) =
            (&sstable.meta, sstable.meta.lifetime(), table.options.compaction.windows);
        // A file of tombstones has had nothing live since it was made.
        let live_until = if lifetime.live_until.0 == 0 { meta.origin.created } else { lifetime.live_until };
        Self {
            id: sstable.id(),
            window_start: windows.map(|length| Window::of_sstable(meta, windows).start(length)),
            first_clustering: meta.first_clustering.clone(),
            last_clustering: meta.last_clustering.clone(),
            oldest_write: lifetime.oldest_write,
            newest_write: lifetime.newest_write,
            expires_at: Some(live_until).filter(|until| *until != UnixSeconds::NEVER),
            partitions: meta.partitions,
            rows: meta.summary.rows,
            tombstones: lifetime.tombstones,
            bytes: sstable.bytes(),
            is_local: sstable.is_local(),
            format_version: sstable.file.version,
        }
    }
}

impl Engine {
    pub fn catalog(&self, table: TableId) -> Vec<SstableInfo> {
        let Ok(view) = self.parts.tables.view(table) else { return Vec::new() };
        view.version.sstables.iter().map(|sstable| SstableInfo::of(sstable, &view.layout.table)).collect()
    }

    pub fn retention(&self, table: TableId) -> Vec<RetentionInfo> {
        let (Ok(view), clocks) = (self.parts.tables.view(table), self.clocks()) else { return Vec::new() };
        // What users can no longer see counts as expired, whether or not it may be removed yet.
        let [by_wall, by_horizon] =
            [clocks.wall, clocks.horizon].map(|now| Expiry::new(&view, now.seconds()));
        let mut all = Vec::new();
        for sstable in &view.version.sstables {
            let (check, comparisons_before) = (by_wall.of(sstable), by_wall.comparisons());
            let expired_bytes = check.dead_bytes();
            let waits =
                clocks.lag() >= NOTABLE_CLOCK_ERROR && by_horizon.of(sstable).dead_bytes() < expired_bytes;
            all.push(RetentionInfo {
                sstable: SstableInfo::of(sstable, &view.layout.table),
                expired_bytes,
                due_at: check.due_at(),
                held_by: if waits { Some(HELD_BY_HORIZON.into()) } else { check.explanation() },
                comparisons: by_wall.comparisons() - comparisons_before,
            });
        }
        all
    }

    pub fn metrics(&self) -> EngineMetrics {
        let Parts { resources, tables, writes, archiver, maintenance, .. } = &self.parts;
        let (snapshot, clocks) = (tables.snapshot(), self.clocks());
        let sstables = || snapshot.tables.values().flat_map(|view| &view.version.sstables);
        let directory_bytes: u64 = snapshot.tables.values().map(|view| view.directories.bytes()).sum();
        let lag = archiver.lag();
        let failure = if archiver.is_follower() {
            (lag > MOST_FOLLOWER_LAG)
                .then(|| format!("the archive has not been reached for {} s", lag.as_secs()))
        } else if resources.is_backup {
            None
        } else {
            let failure = resources.check_writable().err().or_else(|| writes.failure());
            failure.map(|failure| format!("writes are refused: {failure}"))
        };
        EngineMetrics {
            sstables: sstables().count() as u64,
            sstable_bytes: sstables().map(|sstable| sstable.bytes()).sum::<u64>() + directory_bytes,
            log_bytes: writes.log_bytes(),
            memtable_bytes: tables.memtable_bytes() as u64,
            cache_bytes: resources.store.cache.bytes(),
            cache_misses: resources.store.cache.misses(),
            compaction_backlog: snapshot.tables.values().filter(|view| maintenance.is_behind(view)).count()
                as u64,
            flushed_bytes: writes.flushed_bytes(),
            compacted_bytes: maintenance.compacted_bytes(),
            horizon_lag: clocks.lag(),
            clock_behind: clocks.wall_behind(),
            archive: resources.store.remote.as_ref().map(|remote| ArchiveMetrics {
                lag,
                remote_bytes: sstables().filter(|sstable| !sstable.is_local()).map(|s| s.bytes()).sum(),
                cache_bytes: remote.cached_bytes(),
                reads: remote.reads(),
            }),
            failure,
        }
    }
}
