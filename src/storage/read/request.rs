//! What a read asks for: partitions, ranges of clustering keys, a filter, an order and a limit.

use std::ops::RangeInclusive;

use super::found::Found;
use crate::env::UnixSeconds;
use crate::error::Result;
use crate::schema::{Column, Table};
use crate::storage::{Budget, Filter, PartitionKey, Slice};

#[derive(Clone)]
pub struct Read<'a> {
    pub table: &'a Table,
    pub partitions: Partitions<'a>,
    /// The ranges of clustering keys to read. They are sorted and disjoint: see [`Slice::normalize`].
    pub slices: &'a [Slice],
    pub order: Order<'a>,
    pub filter: Option<&'a Filter<'a>>,
    /// Makes the filter's [external](Filter::External) tests.
    pub external: Option<ExternalTest<'a>>,
    /// The static and regular columns that the caller will look at, in any order; others may read
    /// as null. Key columns are always there, and the filter's and the order's are added.
    pub columns: Columns<'a>,
    /// Whether a partition with live statics and no row gives a row, if it passes the filter.
    /// Cassandra's rule: only if nothing restricts clustering or regular columns. An order by
    /// clustering over a token range never gives one.
    pub static_rows: bool,
    /// `PER PARTITION LIMIT`. It applies after the filter, and before the order.
    pub per_partition_limit: Option<u64>,
    /// How many rows to skip, counted from the bookmark.
    pub offset: u64,
    /// The most rows to return in this call. An order by value holds this many in memory.
    pub limit: u64,
    /// Resumes after the row that gave this [bookmark](super::Found::bookmark). It may come from a
    /// client: bytes that are no bookmark give `Invalid`.
    pub after: Option<&'a [u8]>,
    pub now: UnixSeconds,
    pub budget: Budget<'a>,
}

/// Says whether a row passes the external test with this number.
pub type ExternalTest<'a> = &'a dyn Fn(usize, Found) -> Result<bool>;

#[derive(Clone)]
pub enum Partitions<'a> {
    /// Distinct partition keys. The result has the partitions in this order, or breaks ties by it.
    Listed(&'a [PartitionKey]),
    /// All the partitions in a range of tokens, in token order.
    Tokens(RangeInclusive<i64>),
}

/// The order of the result. `reversed` means against the table's own clustering order.
#[derive(Clone, Copy)]
pub enum Order<'a> {
    /// Partition after partition.
    Partition { reversed: bool },
    /// By clustering key, across partitions. Rows of listed partitions sort by the first `columns` clustering
    /// columns, then by the place of their partition in the list, then by the other clustering columns. Rows of a
    /// token range sort by the whole clustering key, and then by token.
    Clustering { reversed: bool, columns: usize },
    /// By one or more single-cell columns, nulls last; ties go by token and clustering key.
    Value(&'a [SortColumn<'a>]),
}

#[derive(Clone, Copy)]
pub struct SortColumn<'a> {
    pub column: &'a Column,
    pub descending: bool,
}

#[derive(Clone, Copy)]
pub enum Columns<'a> {
    All,
    Only(&'a [crate::schema::ColumnId]),
}

impl<'a> Read<'a> {
    /// The same read, but it also gives the rows that its offset skips.
    pub fn with_skipped_rows(&self) -> Self {
        Self { offset: 0, limit: self.limit.saturating_add(self.offset), ..self.clone() }
    }

    /// Every column of the rows in `slices`, in the table's order.
    pub fn new(table: &'a Table, partitions: Partitions<'a>, slices: &'a [Slice], now: UnixSeconds) -> Self {
        Self {
            table,
            partitions,
            slices,
            order: Order::Partition { reversed: false },
            filter: None,
            external: None,
            columns: Columns::All,
            static_rows: false,
            per_partition_limit: None,
            offset: 0,
            limit: u64::MAX,
            after: None,
            now,
            budget: Budget::UNLIMITED,
        }
    }
}

impl Partitions<'_> {
    pub const ALL: Self = Self::Tokens(i64::MIN..=i64::MAX);

    /// The token, if exactly one partition is listed.
    pub fn only_token(&self) -> Option<i64> {
        if let Self::Listed([only]) = self { Some(only.token()) } else { None }
    }
}
