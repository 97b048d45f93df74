//! The engine's ways to [read] a table.
//!
//! A read runs on one snapshot of the table and takes no lock. If it finds the table slow, for its many tombstones
//! or its large memtable, it asks the scheduler for the background work that cures that.

use std::ops::{ControlFlow, RangeInclusive};

use super::Engine;
use super::scheduler::ROWS_WORTH_A_FLUSH;
use crate::error::Result;
use crate::schema::TableId;
use crate::storage::files::{bucket_reads_by_this_thread, bytes_decoded_by_this_thread};
use crate::storage::read::{
    self, AggregateInput, ColumnBatch, Found, MergeSink, Outcome, Read, ReadStats, ShardRead, Sink, Totalling,
};
use crate::storage::row::{PartitionKey, Row, Slice, WriteTime};

/// Aggregates come again and again, and take an SSTable's rows a thousand at a time. So those that meet even this many
/// rows in memtables add up to a flush. Any other read must be worth one by itself.
const NOTABLE_AGGREGATED_ROWS: u64 = 256;

impl Engine {
    /// Gives the sink each row in order. After a `would_block` error, the caller must discard the rows that it got.
    pub fn read(
        &self,
        read: &Read,
        stats: &mut ReadStats,
        sink: &mut dyn FnMut(Found) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.run(read, false, stats, Sink::Rows(sink)).map(drop)
    }

    /// Like [`Self::read`], but rows that lie side by side in a block come as one batch.
    pub fn read_batches(
        &self,
        read: &Read,
        stats: &mut ReadStats,
        sink: &mut dyn FnMut(ColumnBatch) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.run(read, false, stats, Sink::Batches(sink)).map(drop)
    }

    /// Reads the engines of several shards as one, each of which has a range of tokens. They must be given in order. The
    /// caller applies the offset, and merges the rows with those of other nodes.
    pub fn read_shards(
        shards: &[(&Self, RangeInclusive<i64>)],
        read: &Read,
        stats: &mut ReadStats,
        sink: MergeSink,
    ) -> Result<()> {
        let (earlier_requests, earlier_bytes) =
            (bucket_reads_by_this_thread(), bytes_decoded_by_this_thread());
        let part = |(engine, tokens): &(&Self, RangeInclusive<i64>)| {
            let view = engine.parts.tables.view(read.table.id)?;
            Ok(ShardRead { view, tokens: tokens.clone(), stats: stats.blank(), outcome: None })
        };
        let mut parts = shards.iter().map(part).collect::<Result<Vec<_>>>()?;
        read::run_shards(&mut parts, read, sink)?;
        for ((engine, _), mut part) in shards.iter().zip(parts) {
            if let Some(outcome) = &mut part.outcome {
                engine.request_upkeep(read.table.id, outcome, part.stats.memtable_rows_read, false);
            }
            stats.absorb(part.stats);
        }
        stats.bucket_requests += bucket_reads_by_this_thread() - earlier_requests;
        stats.bytes_decoded += bytes_decoded_by_this_thread() - earlier_bytes;
        Ok(())
    }

    /// Folds the rows in any order, so that whole blocks can be taken at once. If a concurrent write spoils that, the
    /// fold calls `start` again and goes through the rows in order.
    ///
    /// A caller that needs only the totals of some columns says so with a [`Totalling`], and then gets whole
    /// files and index pages at once.
    pub fn fold<T>(
        &self,
        read: &Read,
        totalling: Option<&Totalling>,
        stats: &mut ReadStats,
        start: impl Fn() -> T,
        add: impl Fn(&mut T, AggregateInput) -> Result<()>,
    ) -> Result<T> {
        let mut attempt = |any_order| {
            let mut total = start();
            let sink = &mut |input: AggregateInput| add(&mut total, input);
            self.run(read, any_order, stats, Sink::Fold(totalling, sink))
                .map(|outcome| (outcome.is_overtaken, total))
        };
        match attempt(true)? {
            (false, total) => Ok(total),
            (true, _) => Ok(attempt(false)?.1),
        }
    }

    /// How many rows the read would give, from summaries where that is exact.
    pub fn count(&self, read: &Read, stats: &mut ReadStats) -> Result<u64> {
        match self.run(read, true, stats, Sink::Count)? {
            Outcome { is_overtaken: false, count, .. } => Ok(count),
            _ => Ok(self.run(read, false, stats, Sink::Count)?.count),
        }
    }

    /// The rows of all memtables and SSTables. One that lies in several counts once for each.
    pub fn stored_rows(&self, table: TableId) -> Result<u64> {
        let view = self.parts.tables.view(table)?;
        let in_memory = view.memtables.iter().map(|memtable| memtable.rows());
        Ok(in_memory.chain(view.version.sstables.iter().map(|sstable| sstable.meta.summary.rows)).sum())
    }

    /// The tombstones of a row that are dated `since` or later. Reads do not show them.
    pub fn tombstones_since(
        &self,
        read: &Read,
        partition: &PartitionKey,
        key: &[u8],
        since: WriteTime,
    ) -> Result<Row> {
        let snapshot = self.parts.tables.snapshot();
        let view = snapshot.table(read.table.id)?;
        let is_recent = |index: &usize| view.version.summary(*index).lifetime.newest_write >= since;
        let sstables = view.version.overlapping(Slice::prefixed(key), false).filter(is_recent);
        let mut row = Row::default();
        row.set_key(key);
        read::read_stored_row(view, sstables, partition, read.now, read.budget, &mut row)?;
        row.retain(|_, stamp| stamp.tombstone && stamp.written >= since);
        Ok(row)
    }

    fn run(&self, read: &Read, any_order: bool, stats: &mut ReadStats, sink: Sink) -> Result<Outcome> {
        let (earlier_requests, earlier_bytes) =
            (bucket_reads_by_this_thread(), bytes_decoded_by_this_thread());
        let earlier_memtable_rows = stats.memtable_rows_read;
        let is_aggregate = matches!(sink, Sink::Fold(..) | Sink::Count);
        let mut outcome =
            read::run(self.parts.tables.snapshot().table(read.table.id)?, read, any_order, stats, sink)?;
        stats.bucket_requests += bucket_reads_by_this_thread() - earlier_requests;
        stats.bytes_decoded += bytes_decoded_by_this_thread() - earlier_bytes;
        self.request_upkeep(
            read.table.id,
            &mut outcome,
            stats.memtable_rows_read - earlier_memtable_rows,
            is_aggregate,
        );
        Ok(outcome)
    }

    /// `rows` is how many the read met in memtables.
    #[inline]
    fn request_upkeep(&self, table: TableId, outcome: &mut Outcome, rows: u64, is_aggregate: bool) {
        let scheduler = &self.parts.scheduler;
        if let Some(sstables) = outcome.tombstone_heavy.take() {
            // That merge does its own flush.
            scheduler.request_tombstone_merge(table, sstables);
        } else if rows >= if is_aggregate { NOTABLE_AGGREGATED_ROWS } else { ROWS_WORTH_A_FLUSH } {
            scheduler.count_memtable_rows_read(table, rows);
        }
        if outcome.has_met_damaged_directory {
            scheduler.shared.compaction_signal.notify();
        }
    }
}
