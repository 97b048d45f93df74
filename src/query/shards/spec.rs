//! A read in the form in which it goes to another node.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::env::UnixSeconds;
use crate::error::{Result, invalid};
use crate::query::Context;
use crate::query::lookup::find_user_table;
use crate::schema::{ColumnId, Table};
use crate::storage::{Columns, Order, PartitionKey, Partitions, Read, Slice, SortColumn};

/// All of a [`Read`] but its filter and its budget.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadSpec {
    table: (String, String),
    /// A rollup's worker reads more columns than its schema shows.
    column_count: usize,
    pub keys: Option<Vec<PartitionKey>>,
    tokens: RangeInclusive<i64>,
    slices: Vec<Slice>,
    order: SentOrder,
    columns: Option<Vec<ColumnId>>,
    static_rows: bool,
    per_partition_limit: Option<u64>,
    limit: u64,
    after: Option<Vec<u8>>,
    now: UnixSeconds,
}

#[derive(Clone, Serialize, Deserialize)]
enum SentOrder {
    Partition { reversed: bool },
    Clustering { reversed: bool, columns: usize },
    Value(Vec<(ColumnId, bool)>),
}

impl ReadSpec {
    /// The offset becomes part of the limit, since only the coordinator can tell which rows it passes over.
    pub fn of(read: &Read) -> Self {
        let (keys, tokens) = match &read.partitions {
            Partitions::Listed(keys) => (Some(keys.to_vec()), i64::MIN..=i64::MAX),
            Partitions::Tokens(tokens) => (None, tokens.clone()),
        };
        Self {
            table: (read.table.keyspace.clone(), read.table.name.clone()),
            column_count: read.table.columns.len(),
            keys,
            tokens,
            slices: read.slices.into(),
            order: match read.order {
                Order::Partition { reversed } => SentOrder::Partition { reversed },
                Order::Clustering { reversed, columns } => SentOrder::Clustering { reversed, columns },
                Order::Value(by) => {
                    SentOrder::Value(by.iter().map(|it| (it.column.id, it.descending)).collect())
                }
            },
            columns: if let Columns::Only(columns) = read.columns { Some(columns.into()) } else { None },
            static_rows: read.static_rows,
            per_partition_limit: read.per_partition_limit,
            limit: read.limit.saturating_add(read.offset),
            after: read.after.map(Vec::from),
            now: read.now,
        }
    }

    /// Calls `then` with the read, which has no filter.
    pub fn with_read<T>(&self, context: &Context, then: impl FnOnce(Read) -> Result<T>) -> Result<T> {
        let shown = find_user_table(context.schema, &self.table.0, &self.table.1)?;
        let stored = (self.column_count > shown.columns.len()).then(|| shown.with_hidden_columns());
        self.with_read_of(context, stored.as_ref().unwrap_or(shown), then)
    }

    pub fn with_read_of<T>(
        &self,
        context: &Context,
        table: &Table,
        then: impl FnOnce(Read) -> Result<T>,
    ) -> Result<T> {
        let sorted: Vec<_>;
        let order = match &self.order {
            &SentOrder::Partition { reversed } => Order::Partition { reversed },
            &SentOrder::Clustering { reversed, columns } => Order::Clustering { reversed, columns },
            SentOrder::Value(by) => {
                let find =
                    |&(id, descending)| Some(SortColumn { column: table.column_by_id(id)?, descending });
                sorted = by
                    .iter()
                    .map(find)
                    .collect::<Option<_>>()
                    .ok_or_else(|| invalid("the table has changed"))?;
                Order::Value(&sorted)
            }
        };
        let partitions =
            self.keys.as_deref().map_or(Partitions::Tokens(self.tokens.clone()), Partitions::Listed);
        then(Read {
            order,
            columns: self.columns.as_deref().map_or(Columns::All, Columns::Only),
            static_rows: self.static_rows,
            per_partition_limit: self.per_partition_limit,
            limit: self.limit,
            after: self.after.as_deref(),
            budget: context.budget,
            ..Read::new(table, partitions, &self.slices, self.now)
        })
    }

    pub fn table_name(&self) -> (&str, &str) {
        (&self.table.0, &self.table.1)
    }
}
