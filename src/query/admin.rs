//! TRUNCATE, FLUSH, COMPACT and BACKUP. Each returns when its work is done.

use std::path::PathBuf;
use std::sync::Arc;

use super::expression::{Compiler, Scope, Term};
use super::function;
use super::planner::{Planner, column_index};
use super::restriction::{comparison, inequality};
use crate::cql::ast::{self, Expr, LiteralKind, Name};
use crate::error::Result;
use crate::schema::{Permission, Resource, RetentionClock, Table, TableId};
use crate::storage::{Comparison, Cut, WriteTime};
use crate::types::{self, DataType, time};

pub enum Admin {
    Truncate(Arc<Table>, Option<Boundary>),
    /// Of all tables, if none is named.
    Flush(Option<TableId>),
    Compact(Option<TableId>),
    Backup(PathBuf),
}

/// What lies before it is removed.
pub struct Boundary {
    by: Measure,
    comparison: Comparison,
    value: Term,
}

#[derive(PartialEq)]
enum Measure {
    Clustering,
    /// The write time, given as a timestamp.
    WriteDate,
    /// The write time, given in its own unit.
    WriteTicks,
}

impl Admin {
    pub fn target(planner: &mut Planner, table: Option<&Name>) -> Result<Option<TableId>> {
        if table.is_none() {
            planner.permissions.push((Permission::Alter, Resource::AllKeyspaces));
        }
        table.map(|name| Ok(planner.table(name, Permission::Alter)?.id)).transpose()
    }

    pub fn truncate(planner: &mut Planner, name: &Name, cut: Option<&ast::Cut>) -> Result<Self> {
        let table = planner.table(name, Permission::Modify)?;
        let Some(cut) = cut else { return Ok(Self::Truncate(table, None)) };
        let Some(comparison @ (Comparison::Less | Comparison::LessOrEqual)) = comparison(cut.operator) else {
            refuse!("TRUNCATE … WHERE removes what is older than a point, so it takes < or <=");
        };
        let is_number = match &cut.value {
            Expr::Literal(literal) => literal.kind == LiteralKind::Integer,
            Expr::Hint(hint, _) => *hint == ast::Type::Native(DataType::BigInt),
            _ => false,
        };
        let (by, data_type, name) = match &cut.column {
            None if is_number => (Measure::WriteTicks, &DataType::BigInt, "writetime()"),
            None => (Measure::WriteDate, &DataType::Timestamp, "writetime()"),
            Some(name) => {
                let is_first =
                    column_index(&table, name)? == table.partition_key_len && table.clustering_len > 0;
                ensure!(
                    is_first,
                    "TRUNCATE … WHERE takes the first clustering column or writetime(), and {name} is neither"
                );
                (Measure::Clustering, &table.clustering()[0].data_type, name.as_str())
            }
        };
        let value = Compiler::new(planner, &table).value(&cut.value, data_type, &name)?;
        Ok(Self::Truncate(table, Some(Boundary { by, comparison, value })))
    }

    pub fn run(&self, scope: &Scope) -> Result<()> {
        let context = scope.context;
        context.must_block()?;
        let engine = &context.node.engine;
        let tables = |only: Option<TableId>| {
            context
                .schema
                .tables()
                .map(|table| table.id)
                .filter(move |id| only.is_none_or(|only| only == *id))
        };
        match self {
            Self::Truncate(table, None) => engine.truncate(table.id, Cut::EVERYTHING),
            Self::Truncate(table, Some(boundary)) => engine.truncate(table.id, boundary.cut(table, scope)?),
            Self::Flush(only) => tables(*only).try_for_each(|table| engine.flush(table)),
            Self::Compact(only) => tables(*only).try_for_each(|table| engine.compact(table)),
            Self::Backup(directory) => {
                context.require_superuser("make a backup").and_then(|()| engine.backup(directory))
            }
        }
    }
}

impl Boundary {
    fn cut(&self, table: &Table, scope: &Scope) -> Result<Cut> {
        let value = self.value.evaluate(scope)?.required("the point of a cut")?;
        let number = i128::from(types::integer(&value).unwrap_or(i64::MIN));
        let ticks_per_second =
            i128::from(table.options.compaction.windows.map_or(1_000_000, |it| it.ticks_per_second));
        let through = |ticks: i128| {
            let last = ticks - i128::from(self.comparison == Comparison::Less);
            Cut::WrittenThrough(WriteTime(last.clamp(i64::MIN.into(), i64::MAX.into()) as i64))
        };
        let (millis, cut) = match self.by {
            Measure::WriteDate => (Some(number), through(number * ticks_per_second / 1000)),
            Measure::WriteTicks => (Some(number * 1000 / ticks_per_second), through(number)),
            Measure::Clustering => {
                let column = &table.clustering()[..1];
                let millis =
                    match (&column[0].data_type, table.options.retention.map(|retention| retention.by)) {
                        (of @ (DataType::Timestamp | DataType::Date | DataType::TimeUuid), _) => {
                            Some(function::millis(of, &value).into())
                        }
                        (_, Some(RetentionClock::ClusteringInteger { ticks_per_second })) => {
                            Some(number * 1000 / i128::from(ticks_per_second))
                        }
                        _ => None,
                    };
                let slice = inequality(column, self.comparison, &[value]).next();
                (millis, Cut::Rows(slice.expect("one column gives one slice")))
            }
        };
        if let Some(future) = millis.filter(|millis| *millis > i128::from(scope.context.now.0 / 1000)) {
            let shown = time::timestamp_text(future.min(i64::MAX.into()) as i64, &jiff::tz::TimeZone::UTC);
            refuse!("the cut at {shown} is in the future; to remove every row, use TRUNCATE without WHERE");
        }
        Ok(cut)
    }
}
