//! The engine. It knows no CQL text and no sockets.
//!
//! A write goes from the [`commitlog`] to a [`memtable`], is flushed to an [`sstable`] that the
//! [`manifest`] lists, and is merged and at last dropped by [`compaction`]. A [`read`] searches the
//! [`summary`] trees of all of these, helped by a [`directory`] of partitions. The [`archive`] keeps a copy
//! in a bucket. The [`horizon`] is the time by which data is removed, [`rollup`] tracks the groups that writes
//! make stale, and the [`engine`] ties them together.

mod archive;
mod batch;
mod budget;
mod codec;
mod commitlog;
mod compaction;
mod directory;
mod engine;
mod files;
mod horizon;
mod layout;
mod manifest;
mod memory;
mod memtable;
mod number_type;
mod predicate;
mod read;
mod replicated_log;
mod rollup;
mod row;
mod sizes;
mod sstable;
mod summary;
mod view;

pub use archive::{ArchiveOptions, ArchiveRole};
pub use batch::Batch;
pub use budget::{Allowance, Budget, Delay, Pace};
pub use codec::{Decoded, Decoder, Encoder, Malformed, from_json};
pub use commitlog::{LogPosition, fell_behind};
pub use compaction::misdated;
pub use engine::{
    CLUSTER_DIRECTORY, Claim, Engine, EngineGroup, EngineMetrics, EngineOptions, Inspection, NextWrite,
    ScratchDirectory, SstableInfo, StoredNode, SyncMode, TailPosition, Wanted, archive_url, salvage, verify,
    verify_with_archive,
};
pub use horizon::{ClockReading, NOTABLE_CLOCK_ERROR};
pub use manifest::{Cut, FILE_NAME as MANIFEST_FILE, RollupProgress, TimeRange, Watermarks};
pub use memory::{BufferCharge, MemoryUse, QueryMemory, Reservation, Ticket};
pub use predicate::{Comparison, Filter, NarrowingTest, Operand, Pattern, Predicate, Test};
pub use read::{
    AggregateInput, ColumnBatch, Columns, Found, MergeOrder, MergeSink, MergeStep, Order, OwnedRow,
    Partitions, Read, ReadStats, SortColumn, TotalledRows, Totalling, Visit,
};
pub use replicated_log::{Checkpoint, ReplicatedLog, VisitBatch};
pub use rollup::{
    GroupFailure, Groups, LISTED_PARTITIONS_MAX, RollupStatus, RollupTracker, SharedWork, bucket_of,
};
pub use row::{
    Cell, PartitionKey, Row, Slice, Stamp, WriteTime, clustering_key, collection, compare_keys,
    write_clustering,
};
pub use sizes::Sizes;
pub use sstable::encoding::Numbers;
pub use sstable::totals::Totals;
pub use sstable::vector::Statistic;
pub use sstable::{Entry, SstableId};
