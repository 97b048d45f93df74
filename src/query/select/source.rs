//! Produces the input rows of a SELECT, from the engine, a system table or a subquery.
//!
//! The engine filters, orders and limits the rows of a stored table by itself. For the other two sources,
//! this file does the same in memory, and leaves the order to `sort`.

use std::ops::ControlFlow::{self, Break, Continue};

use smallvec::SmallVec;

use super::{Order, RowSource, SORT_ROWS_MAX, Select, paging};
use crate::error::Result;
use crate::query::expression::{Record, Scope};
use crate::query::restriction::{PartitionKeys, check_not_empty};
use crate::query::shards;
use crate::query::{Bound, system};
use crate::schema::{Column, ColumnId};
use crate::storage::{
    self, Columns, PartitionKey, Partitions, Predicate, Read, ReadStats, Slice, SortColumn, clustering_key,
};
use crate::types;

/// With no more tables than this, describing them all takes about a millisecond.
const FEW_TABLES: u32 = 50;

/// Builds the bookmark from which a source resumes after the current row. It is a closure because most rows
/// never need one.
pub type LazyBookmark<'a> = &'a dyn Fn() -> Vec<u8>;
/// Takes one row, and returns `Break` to stop the source.
pub type Emit<'a> = &'a mut dyn FnMut(Record, LazyBookmark) -> Result<ControlFlow<()>>;

/// Which of a source's rows one page needs.
#[derive(Clone, Copy)]
pub struct RowLimits<'a> {
    /// The bookmark to resume after, on every page but the first.
    pub after: Option<&'a [u8]>,
    pub offset: u64,
    /// No more rows than this will be taken.
    pub limit: u64,
    /// No more than this will be taken on this page and all later ones together.
    pub total: u64,
    pub per_partition: Option<u64>,
}

impl RowLimits<'_> {
    /// All the rows, or for DISTINCT the first of each partition.
    pub fn all(distinct: bool) -> Self {
        Self {
            after: None,
            offset: 0,
            limit: u64::MAX,
            total: u64::MAX,
            per_partition: distinct.then_some(1),
        }
    }
}

/// Receives the projected rows of a query. It is either a page for the client, or the query around a
/// subquery.
pub trait RowSink {
    /// The buffer to which the next row's values are appended, each as the protocol's `[bytes]`.
    fn buffer(&mut self) -> &mut Vec<u8>;
    /// Ends the row that was just appended. `position` builds the bytes from which the query resumes after
    /// it. `is_last` is true if the row reached the LIMIT, so that there is nothing to resume.
    fn finish_row(&mut self, position: LazyBookmark, is_last: bool) -> Result<ControlFlow<()>>;
}

pub type Row<'a> = SmallVec<[Bound<'a>; 16]>;

impl Select {
    /// Passes the rows that match the WHERE clause to `emit`, in order.
    #[inline]
    pub(super) fn rows(
        &self,
        scope: &Scope,
        limits: RowLimits,
        stats: &mut ReadStats,
        emit: Emit,
    ) -> Result<()> {
        if !self.sort.is_empty() || self.nearest.is_some() {
            return self.sorted_rows(scope, limits, stats, emit);
        }
        if let RowSource::Stored { .. } = self.source {
            return self.with_read(scope, limits, &mut |read| {
                let sink = &mut |found: storage::Found| {
                    emit(Record::Stored(found, &self.table), &|| found.bookmark())
                };
                shards::read(scope.context, Some(&self.statement(scope)), read, stats, sink)
            });
        }
        let mut to_skip = limits.offset;
        self.computed_rows(scope, limits, stats, &mut |record, bookmark| match to_skip.checked_sub(1) {
            Some(fewer) => {
                to_skip = fewer;
                Ok(Continue(()))
            }
            None => emit(record, bookmark),
        })
    }

    /// Binds the restrictions into a `Read`, and calls `then` with it. If they rule out every row, it is not
    /// called.
    #[inline]
    pub(super) fn with_read(
        &self,
        scope: &Scope,
        limits: RowLimits,
        then: &mut dyn FnMut(&Read) -> Result<()>,
    ) -> Result<()> {
        let (table, restrictions) = (&*self.table, &self.restrictions);
        // The order of these steps is Cassandra's. Once the result is known to be empty, the remaining values
        // are not validated.
        let mut computed = Vec::new();
        let filter = restrictions.filter(table, scope, &mut computed)?;
        let external = |number: usize, found: storage::Found| {
            computed[number].is_true(&scope.on(&Record::Stored(found, table)))
        };
        let keys: PartitionKeys;
        let partitions = if restrictions.partitions.is_empty() {
            restrictions.token_range(scope)?.map(Partitions::Tokens)
        } else {
            keys = restrictions.listed_keys(table, scope)?;
            if keys.is_empty() {
                return Ok(());
            }
            Some(Partitions::Listed(&keys))
        };
        let (slices, all_rows) = (restrictions.slices(table, scope)?, [Slice::all()]);
        if slices.as_ref().is_some_and(Vec::is_empty)
            && !(restrictions.lists_rows(table) && self.reads_statics())
        {
            return Ok(());
        }
        let Some(partitions) = partitions else { return Ok(()) };
        // A rollup keeps the group whose key is null or empty under the empty partition key.
        if let (Partitions::Listed(keys), None) = (&partitions, &table.rollup) {
            check_not_empty(keys)?;
        }
        let sort_columns: Vec<_>;
        let mut read = Read {
            filter: filter.as_ref(),
            external: Some(&external),
            per_partition_limit: limits.per_partition,
            offset: limits.offset,
            limit: limits.limit,
            after: limits.after,
            budget: scope.context.budget,
            ..Read::new(
                table,
                partitions,
                slices.as_deref().unwrap_or(&all_rows),
                scope.context.expiry_time(),
            )
        };
        if let RowSource::Stored { order, wanted, static_rows } = &self.source {
            read.columns = wanted.as_deref().map_or(Columns::All, Columns::Only);
            read.static_rows = *static_rows;
            read.order = match *order {
                Order::Partition { reversed } => storage::Order::Partition { reversed },
                Order::Clustering { reversed, columns } => storage::Order::Clustering { reversed, columns },
                Order::Value(ref columns) => {
                    ensure!(
                        limits.limit.saturating_add(limits.offset) <= SORT_ROWS_MAX,
                        "a sort holds {SORT_ROWS_MAX} rows at most; lower LIMIT or OFFSET, or set a page size"
                    );
                    let sorted = |&(at, descending): &(usize, bool)| SortColumn {
                        column: &table.columns[at],
                        descending,
                    };
                    sort_columns = columns.iter().map(sorted).collect();
                    storage::Order::Value(&sort_columns)
                }
            };
        }
        then(&read)
    }

    /// Whether Cassandra would read the static columns for this query. It does if the query names one, and
    /// also if it names only key columns.
    fn reads_statics(&self) -> bool {
        let RowSource::Stored { wanted, .. } = &self.source else { return false };
        let columns = &self.table.columns;
        let names = |is_of_kind: fn(&Column) -> bool| {
            let is_wanted =
                |column: &Column| wanted.as_ref().is_none_or(|wanted| wanted.contains(&column.id));
            columns.iter().any(|column| is_of_kind(column) && is_wanted(column))
                || self.restrictions.restricts(|column| is_of_kind(&columns[column]))
        };
        names(Column::is_static) || columns.iter().any(Column::is_static) && !names(|column| !column.is_key())
    }

    /// Emits the rows of a system table or subquery that pass the restrictions. The caller applies the
    /// offset.
    pub(super) fn computed_rows(
        &self,
        scope: &Scope,
        limits: RowLimits,
        stats: &mut ReadStats,
        emit: Emit,
    ) -> Result<()> {
        self.with_read(scope, limits, &mut |read| {
            let mut computed = Vec::new();
            let predicate =
                self.restrictions.filter(&self.table, scope, &mut computed)?.as_ref().map(Predicate::new);
            let emit_passing = &mut |row: &[Bound], bookmark: LazyBookmark| {
                let value_of = |column: &Column| row[self.index_of(column.id)].bytes();
                let external = |number: usize| computed[number].is_true(&scope.on(&Record::Computed(row)));
                match predicate
                    .as_ref()
                    .map_or(Ok(true), |predicate| predicate.accepts(value_of, external))?
                {
                    true => emit(Record::Computed(row), bookmark).map(Some),
                    false => Ok(None),
                }
            };
            match &self.source {
                RowSource::Subquery(inner) => inner.run(
                    scope,
                    limits.after,
                    u64::MAX,
                    stats,
                    &mut SubquerySink { row: Vec::new(), to: emit_passing },
                ),
                _ => system_rows(scope, read, emit_passing),
            }
        })
    }

    fn index_of(&self, id: ColumnId) -> usize {
        self.table
            .columns
            .iter()
            .position(|column| column.id == id)
            .expect("filters name the table's own columns")
    }
}

/// The values of a row in wire form.
#[inline(always)]
pub fn decode(row: &[u8]) -> Row<'_> {
    let mut values = Row::new();
    types::fields(row).for_each(|value| values.push(value.into()));
    values
}

/// Like [`Emit`], but tests the filter first, and returns `None` for a row that fails it.
type FilteredEmit<'a> = &'a mut dyn FnMut(&[Bound], LazyBookmark) -> Result<Option<ControlFlow<()>>>;

/// Hands a subquery's rows to the query around it.
struct SubquerySink<'a> {
    row: Vec<u8>,
    to: FilteredEmit<'a>,
}

impl RowSink for SubquerySink<'_> {
    fn buffer(&mut self) -> &mut Vec<u8> {
        self.row.clear();
        &mut self.row
    }

    fn finish_row(&mut self, position: LazyBookmark, _: bool) -> Result<ControlFlow<()>> {
        Ok((self.to)(&decode(&self.row), position)?.unwrap_or(Continue(())))
    }
}

/// Reads a system table in the order that the engine would: by partition, and then by clustering key. The
/// bookmark is the count of rows emitted from the current partition, followed by the last row's sort key.
fn system_rows(scope: &Scope, read: &Read, emit: FilteredEmit) -> Result<()> {
    let table = read.table;
    // These tables grow with the data, the schema or the load, so they are read on a thread that may block.
    let is_scan = matches!(read.partitions, Partitions::Tokens(_));
    if matches!(&*table.keyspace, "system_views" | "system_auth")
        || (table.keyspace == "system_traces" && is_scan)
        || ((table.keyspace == "system_schema" || table.name == "IndexInfo")
            && scope.context.schema.last_table_id.0 > FEW_TABLES)
    {
        scope.context.require_blocking()?;
    }
    let mut placed = Vec::new();
    for values in system::rows(scope.context, read)? {
        scope.context.charge(if scope.context.budget.may_block { 8 } else { 0 })?;
        let key: Vec<_> = values[..table.key_len()].iter().flatten().collect();
        let partition = PartitionKey::from_values(&key[..table.partition_key_len]);
        let clustering = clustering_key(table.clustering(), &key[table.partition_key_len..]);
        let rank = match &read.partitions {
            Partitions::Listed(keys) => keys.iter().position(|key| *key == partition).map(|at| at as u64),
            Partitions::Tokens(range) => {
                range.contains(&partition.token()).then(|| (partition.token() ^ i64::MIN) as u64)
            }
        };
        if let Some(rank) = rank.filter(|_| Slice::find(read.slices, &clustering, &clustering).is_some()) {
            placed.push((rank, [&rank.to_be_bytes(), &clustering[..]].concat(), values));
        }
    }
    placed.sort_by(|a, b| a.1.cmp(&b.1));
    let resumed = read.after.map(paging::split_count).transpose()?;
    for partition in placed.chunk_by(|a, b| a.0 == b.0) {
        let after = resumed.filter(|(_, place)| **place >= partition[0].1[..8]);
        let mut given = after.map_or(0, |(given, _)| given);
        for (_, place, values) in
            partition.iter().filter(|row| after.is_none_or(|(_, place)| *row.1 > *place))
        {
            if read.per_partition_limit.is_some_and(|limit| given >= limit) {
                break;
            }
            let row: Row = values.iter().map(|value| value.as_deref().into()).collect();
            match emit(&row, &|| paging::with_count(given.saturating_add(1), place))? {
                Some(Break(())) => return Ok(()),
                passed => given = given.saturating_add(passed.is_some().into()),
            }
        }
    }
    Ok(())
}
