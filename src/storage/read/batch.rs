//! Rows that are handed over together, as slices of a block's columns.
//!
//! Most rows of a scan have one version and lie side by side in a block. A consumer that loops over their columns
//! spares the search its work for each row, and lets the compiler vectorize the loop.

use super::found::{Found, RowRef};
use super::selection::offsets;
use crate::error::Result;
use crate::schema::Column;
use crate::storage::row::PartitionKey;
use crate::storage::sstable::PlainRow;
use crate::storage::sstable::encoding::Numbers;
use crate::storage::sstable::page::Page;

/// Rows of the result. There is at least one. Unless the read takes them in any order, they follow each other in one
/// partition.
#[derive(Clone)]
pub struct ColumnBatch<'a> {
    first: Found<'a>,
    /// One bit for each row of the block from `first` on, lowest bit first. A row that needed a merge has a batch
    /// to itself.
    selected: u64,
    /// If the rows may be of several partitions: the index page, and the piece that holds the first.
    pieces: Option<(&'a Page, usize)>,
}

impl<'a> From<Found<'a>> for ColumnBatch<'a> {
    fn from(first: Found<'a>) -> Self {
        Self { first, selected: 1, pieces: None }
    }
}

impl<'a> ColumnBatch<'a> {
    pub(super) fn new(first: Found<'a>, selected: u64, pieces: Option<(&'a Page, usize)>) -> Self {
        debug_assert!(selected == 1 || (selected & 1 == 1 && matches!(first.row, Some(RowRef::Plain(_)))));
        Self { first, selected, pieces }
    }

    pub fn row_count(&self) -> u64 {
        self.selected.count_ones().into()
    }

    pub fn first(&self) -> Found<'a> {
        self.first
    }

    /// The last row of a batch from an ordered read.
    pub fn last(&self) -> Found<'a> {
        debug_assert!(self.pieces.is_none());
        self.row(self.selected.ilog2() as usize)
    }

    /// Splits a batch from an ordered read before the first row that fails a test. The first row is taken to pass, and
    /// the rows that pass must all come before those that do not.
    pub fn split_while(&self, mut passes: impl FnMut(Found) -> Result<bool>) -> Result<(Self, Option<Self>)> {
        if self.selected == 1 || passes(self.last())? {
            return Ok((self.clone(), None));
        }
        let mut end = 0;
        for offset in offsets(self.selected).skip(1) {
            end = offset;
            if !passes(self.row(offset))? {
                break;
            }
        }
        let front = Self::new(self.first, self.selected & ((1 << end) - 1), None);
        Ok((front, Some(Self::new(self.row(end), self.selected >> end, None))))
    }

    pub fn try_for_each(&self, mut visit: impl FnMut(Found) -> Result<()>) -> Result<()> {
        let (Some((page, mut piece)), Some(first)) = (self.pieces, self.plain()) else {
            return offsets(self.selected).try_for_each(|offset| visit(self.row(offset)));
        };
        let mut partition: PartitionKey = self.first.partition.clone();
        offsets(self.selected).try_for_each(|offset| {
            while page.piece(piece).rows.end <= first.index() + offset {
                piece += 1;
                partition = page.piece(piece).partition_key();
            }
            visit(Found { partition: &partition, ..self.row(offset) })
        })
    }

    /// A column's values, if they are numbers and no row lacks one.
    pub fn numbers(&self, column: &Column) -> Option<Numbers<'a>> {
        self.plain()?.numbers(column.id, self.selected.ilog2() as usize + 1, self.selected)
    }

    fn plain(&self) -> Option<PlainRow<'a>> {
        if let Some(RowRef::Plain(row)) = self.first.row { Some(row) } else { None }
    }

    /// The row that lies `offset` rows after the first in its block.
    fn row(&self, offset: usize) -> Found<'a> {
        let row = self.plain().map(|first| RowRef::Plain(first.after(offset)));
        let earlier = (self.selected & ((1 << offset) - 1)).count_ones();
        Found {
            row: row.or(self.first.row),
            ordinal: self.first.ordinal.saturating_add(earlier.into()),
            ..self.first
        }
    }
}
