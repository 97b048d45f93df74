//! Aggregates all rows into one group, in the cheapest of three ways:
//!
//! 1. `count(*)`, and `min` or `max` of the leading clustering column, each have a [`Shortcut`] in the engine.
//! 2. If no aggregate depends on the order of rows, the engine supplies batches and totals in any order.
//! 3. Otherwise the rows are added in order.

use std::cell::RefCell;
use std::ops::ControlFlow::{Break, Continue};

use super::aggregation::{Aggregation, GroupInput};
use super::table::GroupTable;
use super::{EmitGroup, Strategy};
use crate::error::Result;
use crate::query::expression::{AggregateCall, Record, Scope, Term};
use crate::query::function::Aggregate;
use crate::query::select::explain::SeveralReads;
use crate::query::select::source::RowLimits;
use crate::query::select::{RowSource, Select};
use crate::storage::{AggregateInput, Columns, Order, Read, ReadStats};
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
        let (scope, table) = (aggregation.scope, RefCell::new(GroupTable::new(aggregation, false)));
        let begin = || {
            let mut table = table.borrow_mut();
            table.clear();
            Ok(table.find_or_begin(aggregation, (&Record::Computed(&[]), None), None).map(drop)?)
        };
        let add = |input: GroupInput| -> Result<()> { Ok(table.borrow_mut().add(aggregation, 0, input)?) };
        let (limits, engine) = (RowLimits::all(self.distinct), &scope.context.node.engine);
        let needs_order =
            aggregation.grouping.aggregates.iter().any(|it| it.aggregator.needs_cassandras_order());
        begin()?;
        match self.source {
            RowSource::Stored { .. } if needs_order => self.with_read(scope, limits, &mut |read| {
                engine.read_batches(read, stats, &mut |batch| add(GroupInput::Batch(&batch)).map(Continue))
            }),
            RowSource::Stored { .. } => self.with_read(scope, limits, &mut |read| {
                let add = |_: &mut Result<()>, input: AggregateInput| match input {
                    AggregateInput::Rows(batch) => add(GroupInput::Batch(&batch)),
                    AggregateInput::Totals(rows) => add(GroupInput::Totals(rows)),
                };
                engine.fold(read, aggregation.totalling().as_ref(), stats, begin, add)?
            }),
            _ => self.rows(scope, limits, stats, &mut |row, _| add(GroupInput::Row(row)).map(Continue)),
        }?;
        Ok(table.into_inner())
    }

    fn take_shortcuts(
        &self,
        Aggregation { scope, .. }: &Aggregation,
        shortcuts: &[Shortcut],
        stats: &mut ReadStats,
        row: &mut Vec<u8>,
    ) -> Result<()> {
        let (engine, mut reads) = (&scope.context.node.engine, SeveralReads::new(stats));
        for shortcut in shortcuts {
            let mut value = matches!(shortcut, Shortcut::Count).then(|| vec![0; 8]);
            self.with_read(scope, RowLimits::all(false), &mut |read| {
                reads.run(|stats| match *shortcut {
                    Shortcut::Count => {
                        engine.count(read, stats).map(|count| value = Some(count.to_be_bytes().into()))
                    }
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
        scope.context.node.engine.read(&edge, stats, &mut |found| {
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
