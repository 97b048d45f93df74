//! Aggregates all rows into one group, in the cheapest of three ways:
//!
//! 1. `count(*)`, and `min` or `max` of the leading clustering column, each have a [`Shortcut`] in the engine.
//! 2. If no aggregate depends on the order of rows, the engine supplies batches and totals in any order.
//! 3. Otherwise the rows are added in order.

use std::ops::ControlFlow::{Break, Continue};

use super::aggregation::Aggregation;
use super::collect::Collector;
use super::table::GroupTable;
use super::{EmitGroup, Strategy};
use crate::error::Result;
use crate::query::expression::{AggregateCall, Scope, Term};
use crate::query::function::Aggregate;
use crate::query::select::explain::SeveralReads;
use crate::query::select::source::RowLimits;
use crate::query::select::{RowSource, Select};
use crate::query::shards;
use crate::storage::{Columns, Order, Read, ReadStats};
use crate::types;

/// An aggregate that the engine can answer without passing every row to the query layer.
#[derive(Clone, Copy)]
enum Shortcut {
    Count,
    /// The `min` or `max` of the leading clustering column, which is its value in the first or last row.
    Edge {
        column: usize,
        reversed: bool,
    },
}

impl Select {
    pub(super) fn aggregate_all(
        &self,
        aggregation: &Aggregation,
        stats: &mut ReadStats,
        emit: EmitGroup,
    ) -> Result<()> {
        let mut row = Vec::new();
        match self.shortcuts() {
            Some(shortcuts) => self.take_shortcuts(aggregation, &shortcuts, stats, &mut row)?,
            None => self.add_all_rows(aggregation, stats)?.write_row(aggregation, 0, &mut row)?,
        }
        emit(&row, &Vec::new).map(drop)
    }

    fn add_all_rows(&self, aggregation: &Aggregation, stats: &mut ReadStats) -> Result<GroupTable> {
        let (scope, limits) = (aggregation.scope, RowLimits::all(self.distinct));
        let (mut table, collector) =
            (GroupTable::new(aggregation, false), Collector::new(self, aggregation, None, u64::MAX));
        collector.begin(&mut table)?;
        match self.source {
            RowSource::Stored { .. } => {
                self.with_read(scope, limits, &mut |read| collector.add_stored(&mut table, read, stats))
            }
            _ => self.rows(scope, limits, stats, &mut |row, _| {
                collector.add_row(&mut table, row, None).map(Continue)
            }),
        }?;
        Ok(table)
    }

    fn take_shortcuts(
        &self,
        Aggregation { scope, .. }: &Aggregation,
        shortcuts: &[Shortcut],
        stats: &mut ReadStats,
        row: &mut Vec<u8>,
    ) -> Result<()> {
        let (statement, mut reads) = (self.statement(scope), SeveralReads::new(stats));
        for shortcut in shortcuts {
            let mut value = matches!(shortcut, Shortcut::Count).then(|| vec![0; 8]);
            self.with_read(scope, RowLimits::all(false), &mut |read| {
                reads.run(|stats| match *shortcut {
                    Shortcut::Count => shards::count(scope.context, Some(&statement), read, stats)
                        .map(|count| value = Some(count.to_be_bytes().into())),
                    Shortcut::Edge { column, reversed } => {
                        self.first_value(scope, read, (column, reversed), stats).map(|first| value = first)
                    }
                })
            })?;
            types::put_value(row, value.as_deref());
        }
        reads.finish();
        Ok(())
    }

    /// The value of a clustering column in the first of a read's rows, by clustering order or its reverse.
    pub(super) fn first_value(
        &self,
        scope: &Scope,
        read: &Read,
        (column, reversed): (usize, bool),
        stats: &mut ReadStats,
    ) -> Result<Option<Vec<u8>>> {
        let order = Order::Clustering { reversed, columns: column + 1 - self.table.partition_key_len };
        let edge = Read { order, limit: 1, static_rows: false, columns: Columns::Only(&[]), ..read.clone() };
        let mut value = None;
        shards::read(scope.context, Some(&self.statement(scope)), &edge, stats, &mut |found| {
            value = found.single(&self.table.columns[column]).map(<[u8]>::to_vec);
            Ok(Break(()))
        })?;
        Ok(value)
    }

    pub(in crate::query::select) fn has_shortcuts(&self) -> bool {
        self.shortcuts().is_some()
    }

    /// The shortcut for each aggregate, or `None` unless they all have one.
    fn shortcuts(&self) -> Option<Vec<Shortcut>> {
        let grouping = self.grouping.as_ref().filter(|it| it.strategy == Strategy::All && !self.distinct)?;
        let RowSource::Stored { .. } = self.source else { return None };
        let table = &self.table;
        let leading =
            (table.partition_key_len..table.key_len()).find(|column| !self.restrictions.fixes(*column));
        let shortcut = |call: &AggregateCall| match (call.aggregator.aggregate, &call.argument) {
            _ if call.filter.is_some() => None,
            (Aggregate::CountRows, _) => Some(Shortcut::Count),
            (aggregate @ (Aggregate::Min | Aggregate::Max), Term::Column(column))
                if Some(*column) == leading =>
            {
                let reversed = table.columns[*column].is_descending() == (aggregate == Aggregate::Min);
                Some(Shortcut::Edge { column: *column, reversed })
            }
            _ => None,
        };
        grouping.aggregates.iter().map(shortcut).collect()
    }
}
