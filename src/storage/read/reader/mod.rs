//! One read's access to its memtables and SSTables. It knows nothing of the frontier or of the order of the search.
//!
//! A [`Reader`] holds what the read wants, which does not change, and what it has learnt. What it has learnt of
//! each source is in [`Sources`], and only that file can change it. The other files add methods, which leave the
//! reader's own fields alone, except to count work and to borrow its scratch row.
//!
//! | module | job |
//! |---|---|
//! | [`sources`] | what the read has learnt of each source |
//! | [`nodes`] | opens a node of an SSTable's tree |
//! | [`cursor`] | steps through the rows of one partition in one source |
//! | [`partition`] | looks up a partition's deletions and statics |
//! | [`prune`] | decides which nodes may be passed over, and which rows need no merge |
//! | [`overrides`] | merges a row with what was passed over |
//! | [`exclusive`] | finds the keys that only one source has |
//! | [`whole_blocks`], [`whole_pages`] | filter, count and total many such rows at once |

mod cursor;
mod exclusive;
mod nodes;
mod overrides;
mod partition;
mod prune;
mod sources;
mod whole_blocks;
mod whole_pages;

use std::borrow::Cow;
use std::cell::{Cell, OnceCell};
use std::ops::{Bound, Range};
use std::sync::Arc;

pub use cursor::{Cursor, DirectoryPosition, next_slice};
pub use nodes::{FilePosition, NodeInfo, Opened, TreeNodes};
pub use partition::{PartitionSpan, PartitionState};
pub use sources::SourceId;

use self::sources::{Sources, SstableSource};
use super::found::RowRef;
use super::{Columns, Found, Order, Partitions, Read, ReadStats, Visit};
use crate::error::{ErrorKind, Result};
use crate::schema::{ColumnId, ColumnKind};
use crate::storage::Reservation;
use crate::storage::files::Pinned;
use crate::storage::layout::Layout;
use crate::storage::manifest::Version;
use crate::storage::memtable::{RowPosition, Rows};
use crate::storage::predicate::{ConditionSet, Predicate};
use crate::storage::row::{PartitionHeader, PartitionKey, Row, Slice};
use crate::storage::sstable::page::{BlockEntry, Piece};
use crate::storage::sstable::root::Root;
use crate::storage::sstable::{OpenBlock, SstableId};
use crate::storage::summary::Summary;
use crate::storage::view::TableView;

/// A read asks for a compaction if it meets more tombstones than this, and more than the rows that it returns.
const TOMBSTONE_COMPACTION_THRESHOLD: u64 = 1000;

const LARGE_BYTES: usize = 128 << 10;
/// Copying or testing this much of a value is about a row's worth of work.
const BYTES_PER_STEP: u64 = 128;

pub struct Reader<'a> {
    pub view: &'a TableView,
    pub layout: &'a Layout,
    pub version: &'a Version,
    pub read: &'a Read<'a>,
    pub stats: &'a mut ReadStats,
    pub predicate: Option<Predicate<'a>>,
    /// The regular columns to read, sorted. The row's deletion and marker are always among them.
    pub wanted: Cow<'a, [ColumnId]>,
    pub wanted_statics: Cow<'a, [ColumnId]>,
    pub sources: Sources<'a>,
    /// Whether the table may have a partition or range deletion. If not, no row needs a look-up for one.
    has_deletions: bool,
    has_met_damaged_directory: bool,
    /// The summary of each memtable, taken when the first is needed.
    memtable_summaries: OnceCell<Vec<Summary>>,
    /// The read's slices as ranges of the first clustering column, once a page that they cut has needed them.
    leading_ranges: OnceCell<Option<Vec<(i64, i64)>>>,
    /// The work done since the budget was last checked.
    steps: Cell<u64>,
    /// Covers the copies of the largest block or row so far.
    large_values: Reservation,
    /// The count of tombstones in `stats` when this read began.
    tombstones_before: u64,
    scratch: Row,
}

/// The result of looking for a directory's first entry from some partition on.
pub enum DirectoryLookup {
    Found(DirectoryPosition),
    End,
    Damaged,
}

impl<'a> Reader<'a> {
    pub fn new(view: &'a TableView, read: &'a Read<'a>, stats: &'a mut ReadStats) -> Self {
        let (layout, version) = (&*view.layout, &*view.version);
        let mut predicate = read.filter.map(Predicate::new);
        let sorted = if let Order::Value(columns) = read.order { columns } else { &[] };
        let sort_columns = || sorted.iter().map(|sorted| sorted.column);
        if let Some(predicate) = &mut predicate {
            predicate.choose_drivers(read.table, sort_columns().next());
        }
        let is_wanted = |id: &ColumnId| match read.columns {
            Columns::All => true,
            Columns::Only(ids) => {
                let mut implied = predicate.iter().flat_map(Predicate::columns).chain(sort_columns());
                *id < ColumnId::FIRST || ids.contains(id) || implied.any(|column| column.id == *id)
            }
        };
        let choose = |all: &'a [ColumnId]| match all.iter().all(is_wanted) {
            true => Cow::Borrowed(all),
            false => all.iter().copied().filter(is_wanted).collect(),
        };
        stats.sstables_total = version.sstables.len() as u64;
        Self {
            wanted: choose(&layout.row_columns),
            wanted_statics: choose(&layout.static_columns),
            has_deletions: !version.with_deletions.is_empty()
                || view.memtables.iter().any(|m| m.has_headers()),
            tombstones_before: stats.tombstones_read,
            view,
            layout,
            version,
            read,
            stats,
            predicate,
            sources: Sources::default(),
            has_met_damaged_directory: false,
            memtable_summaries: OnceCell::new(),
            leading_ranges: OnceCell::new(),
            steps: Cell::new(0),
            large_values: Reservation::default(),
            scratch: Row::default(),
        }
    }

    /// Charges some work to the budget.
    #[inline]
    pub fn step(&self, steps: u64) -> Result<()> {
        self.read.budget.charge(&self.steps, steps)
    }

    /// Charges for a block or a row of this size, if it is unusually large. It is copied several times on its way.
    #[inline]
    fn charge_if_large(&mut self, bytes: usize) -> Result<()> {
        if bytes < LARGE_BYTES {
            return Ok(());
        }
        self.read.budget.check()?;
        self.read.budget.reserve_for_values(&mut self.large_values, 4 * bytes)
    }

    /// One range from the start of the read's first slice to the end of its last.
    pub fn slice_bounds(&self) -> Slice {
        let (first, last) = (self.read.slices.first(), self.read.slices.last());
        let end_of =
            |slice: Option<&Slice>, end: fn(&Slice) -> &_| slice.map(end).cloned().unwrap_or_default();
        Slice { start: end_of(first, |slice| &slice.start), end: end_of(last, |slice| &slice.end) }
    }

    pub fn wants_keys_of(&self, rows: &Summary) -> bool {
        rows.rows > 0 && Slice::find(self.read.slices, &rows.first, &rows.last).is_some()
    }

    /// Whether any of the read's partitions may lie between these tokens.
    pub fn wants_tokens(&self, first: i64, last: i64) -> bool {
        match &self.read.partitions {
            Partitions::Tokens(tokens) => first <= *tokens.end() && *tokens.start() <= last,
            Partitions::Listed(keys) => keys.iter().any(|key| (first..=last).contains(&key.token())),
        }
    }

    /// Whether the read is of a token range that includes all tokens from `first` to `last`.
    pub fn wants_all_tokens(&self, first: i64, last: i64) -> bool {
        matches!(&self.read.partitions, Partitions::Tokens(tokens) if tokens.contains(&first) && tokens.contains(&last))
    }

    pub fn wants_partition(&self, partition: &PartitionKey) -> bool {
        match &self.read.partitions {
            Partitions::Tokens(tokens) => tokens.contains(&partition.token()),
            Partitions::Listed(keys) => keys.contains(partition),
        }
    }

    /// Whether to descend an SSTable by its key index. That costs a block for each row, whereas the tree of
    /// summaries costs every block that spans the keys. But only the tree can be pruned, so the index suits short
    /// reads of live rows with no filter.
    pub fn prefers_key_index(&self, file: &Summary, pages: usize) -> bool {
        const ROWS_WORTH_A_PAGE: u64 = 32;
        matches!(self.read.order, Order::Clustering { .. })
            && self.read.per_partition_limit.is_none()
            && self.predicate.is_none()
            && self.read.limit <= ROWS_WORTH_A_PAGE * pages as u64
            && self.read.now < file.all_live_until
            && self.wants_all_tokens(file.first_token, file.last_token)
    }

    /// Whether a partition may be in the result for its statics alone.
    pub fn wants_static_rows(&self) -> bool {
        self.read.static_rows && !self.layout.static_columns.is_empty()
    }

    #[inline]
    pub fn has_deletions(&self) -> bool {
        self.has_deletions
    }

    /// Records the partition headers that were taken from the memtables together with the partition's rows.
    #[inline]
    pub fn note_memtable_headers(&mut self, partition: &PartitionState, headers: Vec<Arc<PartitionHeader>>) {
        // The table's first deletion may have been written since the read began, in one batch with those rows.
        self.has_deletions |= !headers.is_empty();
        partition.in_memory.get_or_init(|| headers);
    }

    /// Whether a memtable may have a key within the bounds of these rows.
    fn memtables_overlap(&self, rows: &Summary) -> bool {
        let summaries =
            self.memtable_summaries.get_or_init(|| self.view.memtables.iter().map(|m| m.summary()).collect());
        summaries.iter().any(|summary| summary.overlaps(&rows.first, &rows.last))
    }

    /// Looks a partition up in the table's directory at this index. A directory that cannot be read is marked for a
    /// rebuild, and does not fail the read.
    pub fn seek_directory(
        &mut self,
        directory: usize,
        from: Bound<&PartitionKey>,
    ) -> Result<DirectoryLookup> {
        self.step(4)?;
        let stored = &self.view.directories.all[directory];
        self.stats.index_pages_read += stored.depth();
        match stored.seek(from, self.read.budget) {
            Ok(Some((chunk, index))) => {
                Ok(DirectoryLookup::Found(DirectoryPosition { directory, chunk, index }))
            }
            Ok(None) => Ok(DirectoryLookup::End),
            Err(failure) if matches!(failure.kind(), ErrorKind::Corrupt | ErrorKind::Io) => {
                stored.mark_damaged(&failure);
                self.has_met_damaged_directory = true;
                Ok(DirectoryLookup::Damaged)
            }
            Err(failure) => Err(failure),
        }
    }

    pub fn has_met_damaged_directory(&self) -> bool {
        self.has_met_damaged_directory
    }

    /// The id of the version's SSTable at `index`. The first call for an SSTable adds it to the sources.
    pub fn source(&mut self, index: usize) -> SourceId {
        let place = match self.sources.find(index) {
            Ok(known) => return known,
            Err(place) => place,
        };
        let sstable = &*self.version.sstables[index];
        let assumed = self
            .predicate
            .as_ref()
            .map_or(ConditionSet::ALL, |predicate| self.assumed_conditions(index, predicate));
        let mask = self.version.cuts.mask(&sstable.meta, self.read.slices);
        let is_filter_exact = self.predicate.as_ref().is_none_or(|predicate| predicate.is_exact(assumed));
        self.sources.insert(place, SstableSource::new(sstable, index, mask, assumed, is_filter_exact))
    }

    #[inline]
    pub fn root(&mut self, source: SourceId) -> Result<Pinned<Root>> {
        self.sources.count_check(source, self.stats);
        self.sources[source].sstable.root(self.read.budget)
    }

    /// The source's root, unless its Bloom filter rules the partition out.
    pub fn root_for(&mut self, source: SourceId, partition: &PartitionKey) -> Result<Option<Pinned<Root>>> {
        self.sources.note(source, Visit::BloomFilter);
        self.stats.index_entries_read += 1;
        if !self.sources[source].sstable.meta.summary.spans_token(partition.token()) {
            return Ok(None);
        }
        Ok(Some(self.root(source)?).filter(|root| root.row_filter.may_hold(partition.token())))
    }

    pub fn block(&mut self, source: SourceId, entry: &BlockEntry) -> Result<OpenBlock<'a>> {
        self.step(8)?;
        self.sources.count_block(source, entry.extent.offset, self.stats);
        self.charge_if_large(entry.extent.len as usize)?;
        let block = self.sources[source].sstable.block(entry, self.layout, self.read.budget)?;
        self.charge_if_large(block.plain_bytes()).map(|()| block)
    }

    /// Reads the block of a piece, for a read that wants no other piece of it. Only that piece may be decoded.
    #[inline]
    pub fn block_or_piece(&mut self, source: SourceId, piece: &Piece) -> Result<OpenBlock<'a>> {
        self.step(8)?;
        self.sources.count_block(source, piece.block.extent.offset, self.stats);
        self.charge_if_large(piece.block.extent.len as usize)?;
        let block = self.sources[source].sstable.block_or_piece(piece, self.layout, self.read.budget)?;
        self.charge_if_large(block.plain_bytes()).map(|()| block)
    }

    /// Which of up to 64 rows of a partition may pass the filter, as one bit for each, lowest first.
    #[inline]
    pub fn select(
        &mut self,
        source: SourceId,
        partition: &PartitionKey,
        block: &OpenBlock,
        rows: Range<usize>,
    ) -> Result<u64> {
        let (table, assumed) = (self.read.table, self.sources[source].assumed);
        let Some(predicate) = &self.predicate else { return self.step(2).map(|()| u64::MAX) };
        // A condition looks at one column of these rows. That is a small part of them, unless they hold large values.
        let row_bytes = block.plain_bytes() / block.rows().max(1);
        let column_bytes = if row_bytes < LARGE_BYTES { row_bytes / 16 } else { row_bytes };
        let steps = 2 + (column_bytes * rows.len()) as u64 / BYTES_PER_STEP;
        predicate.select(table, partition, block, rows, assumed, || self.step(steps))
    }

    /// The columns to read: the wanted ones or, to learn whether a row is live at all, every one.
    #[inline]
    pub fn columns(&self, all_columns: bool) -> &[ColumnId] {
        if all_columns { &self.layout.row_columns } else { &self.wanted }
    }

    /// Whether the read wants only some of the regular columns.
    pub fn is_partial(&self) -> bool {
        self.wanted.len() < self.layout.row_columns.len()
    }

    #[inline]
    pub fn read_memtable_row(&self, rows: &Rows, position: RowPosition, columns: &[ColumnId], row: &mut Row) {
        rows.read(position, row);
        self.keep_columns(columns, row);
    }

    /// Drops the cells of all but these sorted columns from a row that was decoded whole.
    #[inline]
    pub fn keep_columns(&self, columns: &[ColumnId], row: &mut Row) {
        debug_assert!(columns.is_sorted());
        if columns.len() < self.layout.row_columns.len() || self.layout.has_dropped_columns() {
            row.retain(|column, _| columns.binary_search(&column).is_ok());
        }
    }

    /// Drops the dead cells of a fully merged row, and returns whether the row is in the result.
    ///
    /// A row exists if any of its cells is live, wanted or not. So if no wanted cell is live, this calls
    /// `merge_all_columns` to merge the row again with every column.
    #[inline]
    pub fn finish_row(
        &mut self,
        partition: &PartitionState,
        row: &mut Row,
        merge_all_columns: impl FnOnce(&mut Self, &mut Row) -> Result<()>,
    ) -> Result<bool> {
        self.stats.rows_scanned += 1;
        self.step(row.cells().len() as u64 / 16)?;
        self.charge_if_large(row.heap_bytes())?;
        let mut dead_cells = self.drop_dead_cells(partition, row)?;
        if !row.has_cells() && self.is_partial() {
            merge_all_columns(self, row)?;
            dead_cells = self.drop_dead_cells(partition, row)?;
        }
        self.stats.tombstones_read += if row.has_cells() { dead_cells } else { 1 };
        Ok(row.has_cells()
            && (self.predicate.is_none()
                || self.accepts(self.found(partition, Some(RowRef::Merged(row))))?))
    }

    /// Drops the cells that are tombstones, expired, or under a partition or range deletion. Returns their number.
    #[inline]
    pub fn drop_dead_cells(&mut self, partition: &PartitionState, row: &mut Row) -> Result<u64> {
        let (cells, now) = (row.cells().len(), self.read.now);
        if self.has_deletions
            && let Some(oldest) = row.oldest_write()
            && let Some(through) = self.deletion_over(partition, row.key(), oldest)?
        {
            row.delete_through(through);
        }
        row.retain(|_, stamp| stamp.is_live(now));
        Ok((cells - row.cells().len()) as u64)
    }

    /// Joins a row with its partition, whose statics must have been [loaded](Self::load_statics).
    #[inline]
    pub fn found<'f>(&self, partition: &'f PartitionState, row: Option<RowRef<'f>>) -> Found<'f>
    where
        'a: 'f,
    {
        Found {
            table: self.read.table,
            partition: &partition.key,
            statics: partition.statics(),
            row,
            ordinal: 0,
            sort_key: &[],
        }
    }

    pub fn accepts(&self, found: Found) -> Result<bool> {
        let external = |number| self.read.external.map_or(Ok(true), |test| test(number, found));
        self.accepts_assuming(found, |_| false, external)
    }

    /// Whether any row of a partition could pass the filter, judging by the partition's key and statics.
    pub fn may_accept_rows_of(&self, partition: &PartitionState) -> Result<bool> {
        let is_in_rows = |kind| matches!(kind, ColumnKind::Regular | ColumnKind::Clustering { .. });
        self.accepts_assuming(self.found(partition, None), is_in_rows, |_| Ok(true))
    }

    fn accepts_assuming(
        &self,
        found: Found,
        is_assumed: impl Fn(ColumnKind) -> bool,
        external: impl Fn(usize) -> Result<bool>,
    ) -> Result<bool> {
        let mut scratch = Vec::new();
        let Some(predicate) = &self.predicate else { return Ok(true) };
        predicate.accepts_by(
            |condition| {
                if is_assumed(condition.column.kind) {
                    return Ok(true);
                }
                let Some(value) = found.value(condition.column, &mut scratch) else { return Ok(false) };
                // A collection or a long text takes a pass for each condition.
                self.step(value.len() as u64 / (BYTES_PER_STEP / 2)).map(|()| condition.accepts(value))
            },
            external,
        )
    }

    /// Completes the statistics. If the read was tombstone-heavy, returns the SSTables in which it met tombstones.
    pub fn finish(self, returned: u64) -> Option<Vec<SstableId>> {
        self.stats.rows_returned += returned;
        if self.stats.visits.is_some() {
            let unvisited = |summary: &Summary| {
                if self.wants_keys_of(summary) { Visit::LimitReached } else { Visit::OutsideSlice }
            };
            let mut all: Vec<_> =
                self.version.sstables.iter().map(|s| (s, unvisited(&s.meta.summary))).collect();
            self.sources.iter().for_each(|source| all[source.index].1 = source.visit);
            all.sort_by_key(|(sstable, _)| sstable.meta.lifetime().oldest_write);
            self.stats.visits = Some(all.into_iter().map(|(sstable, visit)| (sstable.id(), visit)).collect());
        }
        let tombstone_heavy =
            self.sources.iter().filter(|source| source.met_tombstones).map(|source| source.sstable.id());
        let tombstones = self.stats.tombstones_read - self.tombstones_before;
        (tombstones > TOMBSTONE_COMPACTION_THRESHOLD.max(returned)).then(|| tombstone_heavy.collect())
    }
}
