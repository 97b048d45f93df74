//! What an aggregate asks of a read, and what it is given in place of single rows.
//!
//! An aggregate seldom needs every row. For `max(ms)` by minute, all the rows of one minute can be replaced by one
//! of their times and their greatest `ms`. The read does that wherever it can take many rows at once. It may give
//! the same minute many times, and some of it as rows, so the caller still merges what it gets.

use smallvec::SmallVec;

use super::batch::ColumnBatch;
use crate::schema::{Column, ColumnId, ColumnKind};
use crate::storage::row::PartitionKey;
use crate::storage::sstable::encoding::NumberType;
use crate::storage::sstable::totals::Totals;
use crate::storage::sstable::vector::{Statistic, Vector};
use crate::types::time::Buckets;

/// Says which rows may be replaced by their totals.
#[derive(Clone, Default)]
pub struct Totalling<'a> {
    /// Rows are totalled together only if they agree on each of these columns. If a column of timestamps comes with
    /// buckets, they need only be in the same bucket.
    pub keys: Vec<(&'a Column, Option<&'a Buckets>)>,
    pub totalled: Vec<(&'a Column, Statistic)>,
}

impl Totalling<'_> {
    pub fn can_be_key(column: &Column) -> bool {
        column.is_partition_key() || Vector::is_made_for(column)
    }

    pub fn can_be_totalled(column: &Column) -> bool {
        Vector::is_made_for(column) && NumberType::of(&column.data_type).is_some()
    }
}

pub enum AggregateInput<'a> {
    Rows(ColumnBatch<'a>),
    Totals(&'a TotalledRows<'a>),
}

/// Stands in for one or more rows that agree on the keys of a [`Totalling`].
#[derive(Default)]
pub struct TotalledRows<'a> {
    pub rows: u64,
    /// An entry for each of [`Totalling::totalled`], with at least the statistic that it asked for.
    pub totals: SmallVec<[Totals; 4]>,
    /// The rows' partition, if a key is part of the partition key.
    pub partition: PartitionKey,
    /// The values of the other keys, in one of the rows.
    pub(super) values: Vec<(ColumnId, Option<KeyValue<'a>>)>,
}

pub(super) enum KeyValue<'a> {
    Number(SmallVec<[u8; 8]>),
    Borrowed(&'a [u8]),
}

impl TotalledRows<'_> {
    /// It has a place for each key and each total, and no rows.
    pub(super) fn blank(totalling: &Totalling) -> Self {
        let keys = totalling.keys.iter().filter(|(column, _)| !column.is_partition_key());
        Self {
            totals: SmallVec::from_elem(Totals::default(), totalling.totalled.len()),
            values: keys.map(|(column, _)| (column.id, None)).collect(),
            ..Self::default()
        }
    }

    /// The value of a key. The table's partition key has `partition_columns` columns.
    #[inline]
    pub fn value(&self, column: &Column, partition_columns: usize) -> Option<&[u8]> {
        if let ColumnKind::PartitionKey { position } = column.kind {
            return self.partition.value(position, partition_columns);
        }
        Some(match self.values.iter().find(|(id, _)| *id == column.id)?.1.as_ref()? {
            KeyValue::Number(wire) => wire,
            KeyValue::Borrowed(bytes) => bytes,
        })
    }
}
