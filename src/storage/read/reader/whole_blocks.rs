//! Filters a block of many partitions as a whole, before any of them gets a cursor.
//!
//! If the read takes its rows in any order, those that need no merge leave at once, in batches that span
//! partitions. Such a row is plain and live, and has an [exclusive key](super::exclusive). Only the other rows are
//! left for cursors.

use std::ops::Range;
use std::rc::Rc;

use super::Reader;
use super::nodes::SharedBlock;
use super::sources::SourceId;
use crate::error::Result;
use crate::storage::predicate::{ConditionSet, Predicate};
use crate::storage::read::found::RowRef;
use crate::storage::read::output::Output;
use crate::storage::read::selection::{Selection, by_word};
use crate::storage::read::{ColumnBatch, Found, Visit};
use crate::storage::row::{Row, Slice, compare_keys};
use crate::storage::sstable::page::{BlockEntry, Page};
use crate::storage::sstable::{OpenBlock, PlainRowStatus};
use crate::storage::summary::Summary;

impl<'a> Reader<'a> {
    /// Filters the block that holds `pieces`, and gives the output the rows that it can. Returns the pieces that
    /// still need a cursor.
    pub fn scan_block(
        &mut self,
        source: SourceId,
        page: &Page,
        pieces: Range<usize>,
        shared: &mut SharedBlock<'a>,
        output: &mut Output,
    ) -> Result<Vec<usize>> {
        let entry = page.piece(pieces.start).block;
        let block = Rc::new(self.block(source, entry)?);
        let mut left = self.select_all(page, entry, &block, self.sources[source].assumed)?;
        let (rows, passing) = (block.rows() as u64, left.count());
        if passing < rows {
            self.sources.note_pruned(source, Visit::Filter);
        }
        if passing > 0 && self.may_take_rows(source, entry, output) {
            let done = self.take_rows(source, page, entry, &block, &left, output)?;
            left.remove(&done);
            shared.done = Some(Rc::new(done));
        }
        let (mut kept, mut kept_rows) = (Vec::new(), 0);
        if left.count() > 0 {
            self.stats.index_entries_read += pieces.len() as u64;
            for (index, rows) in pieces.map(|index| (index, page.piece(index).rows)) {
                if left.has_any(rows.clone()) {
                    kept.push(index);
                    kept_rows +=
                        rows.filter(|row| shared.done.as_ref().is_none_or(|done| !done.has(*row))).count();
                }
            }
        }
        self.stats.rows_scanned += rows - kept_rows as u64;
        self.step(rows / 16)?;
        shared.open = block.into();
        Ok(kept)
    }

    /// Whether some of a block's rows may leave without a cursor.
    pub fn may_take_rows(&mut self, source: SourceId, entry: &BlockEntry, output: &Output) -> bool {
        let summary = &entry.summary;
        output.is_unordered
            && self.wanted_statics.is_empty()
            && !self.predicate.as_ref().is_some_and(Predicate::has_external)
            && self.wants_all_tokens(summary.first_token, summary.last_token)
            && !self.sources[source].mask.touches(&summary.lifetime)
            && Slice::find(self.exclusive_keys(source), &summary.first, &summary.last).is_some()
    }

    /// The rows that may pass the filter.
    fn select_all(
        &self,
        page: &Page,
        entry: &BlockEntry,
        block: &OpenBlock,
        assumed: ConditionSet,
    ) -> Result<Selection> {
        let mut selection = Selection::none_of(block.rows());
        let Some(predicate) = &self.predicate else {
            selection.add(0..block.rows());
            return Ok(selection);
        };
        let mut select = |partition: &_, rows| -> Result<()> {
            by_word(rows).try_for_each(|rows| {
                let bits =
                    predicate
                        .select(self.read.table, partition, block, rows.clone(), assumed, || self.step(1))?;
                selection.add_bits(rows, bits);
                Ok(())
            })
        };
        if predicate.columns().any(|column| column.is_partition_key()) {
            let mut pieces = entry.pieces.clone().map(|index| page.piece(index));
            pieces.try_for_each(|piece| select(&piece.partition_key(), piece.rows))?;
        } else {
            select(&Default::default(), 0..block.rows())?;
        }
        Ok(selection)
    }

    /// Gives the output the `candidates` that need no merge and pass the filter. Returns the rows that need no
    /// cursor any more: those, and the ones with exclusive keys that fail the filter.
    fn take_rows(
        &mut self,
        source: SourceId,
        page: &Page,
        entry: &BlockEntry,
        block: &OpenBlock,
        candidates: &Selection,
        output: &mut Output,
    ) -> Result<Selection> {
        let (table, Summary { first, last, .. }) = (&self.layout.table, &entry.summary);
        let is_all_exclusive = Slice::any_covers(self.exclusive_keys(source), first, last);
        if !is_all_exclusive || !output.is_count() {
            block.decode_keys(table)?;
        }
        let mut done = candidates.clone();
        if !is_all_exclusive {
            done = rows_within(self.exclusive_keys(source), page, entry, block, candidates);
        }
        self.sources.note_exclusive_rows(source);
        let mut passing = done.clone();
        if !self.sources[source].is_filter_exact {
            // No other source has these rows, so no condition needs to be assumed for them.
            passing.keep(&self.select_all(page, entry, block, ConditionSet::default())?);
        }
        if passing.count() == 0 {
            return Ok(done);
        }
        let (now, wanted) = (self.read.now, &*self.wanted);
        if block.plain_row_status(0, wanted)? != PlainRowStatus::AllRows
            || !block.are_live(0..block.rows(), now)
        {
            let mut irregular = Selection::none_of(block.rows());
            for row in passing.rows() {
                if block.plain_row_status(row, wanted)? == PlainRowStatus::NotThisRow
                    || !block.stamp(row).is_live(now)
                {
                    irregular.add(row..row + 1);
                }
            }
            passing.remove(&irregular);
            done.remove(&irregular);
        }
        if output.is_count() {
            output.skip = output.skip.saturating_sub(passing.count());
            return Ok(done);
        }
        let (mut piece, statics) = (entry.pieces.start, Row::default());
        for (first, selected) in passing.words() {
            while page.piece(piece).rows.end <= first {
                piece += 1;
            }
            let first = Found {
                table: self.read.table,
                partition: &page.piece(piece).partition_key(),
                statics: &statics,
                row: Some(RowRef::Plain(block.plain_row(first, wanted))),
                ordinal: 0,
                sort_key: &[],
            };
            output.push(ColumnBatch::new(first, selected, Some((page, piece))))?;
        }
        Ok(done)
    }
}

/// The `candidates` whose keys lie in `slices`.
fn rows_within(
    slices: &[Slice],
    page: &Page,
    entry: &BlockEntry,
    block: &OpenBlock,
    candidates: &Selection,
) -> Selection {
    let mut within = Selection::none_of(block.rows());
    for piece in entry.pieces.clone().map(|index| page.piece(index)) {
        if !candidates.has_any(piece.rows.clone()) {
            continue;
        }
        let from = slices.partition_point(|slice| compare_keys(&slice.end, piece.first).is_le());
        for slice in slices[from..].iter().take_while(|slice| slice.overlaps(piece.first, piece.last)) {
            within.add(block.rows_in(&piece, &slice.start, &slice.end));
        }
    }
    within.keep(candidates);
    within
}
