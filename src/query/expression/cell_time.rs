//! The selectors WRITETIME, MAXWRITETIME and TTL, which read the timestamps of cells instead of their values.

use super::{Datum, Record, Scope, Term};
use crate::cql::ast::CellTime;
use crate::error::Result;
use crate::query::function::Operation;
use crate::storage::{Cell, Stamp, collection};
use crate::types::{self, DataType};

#[derive(Clone, Debug, PartialEq)]
pub struct CellTimes {
    pub kind: CellTime,
    /// A column, or an element, field or range of one.
    pub value: Term,
    /// Whether the value has a cell for each element. WRITETIME and TTL then give a list.
    pub is_multi_cell: bool,
}

impl CellTimes {
    pub fn data_type(&self) -> DataType {
        let one = if self.kind == CellTime::Ttl { DataType::Int } else { DataType::BigInt };
        if self.is_multi_cell && self.kind != CellTime::MaxWriteTime {
            DataType::list(one, true)
        } else {
            one
        }
    }

    pub fn evaluate(&self, scope: &Scope) -> Result<Option<Vec<u8>>> {
        if self.value.evaluate(scope)? == Datum::Null {
            return Ok(None);
        }
        let cells = cells(&self.value, scope)?;
        let now = scope.context.expiry_time();
        let time = |stamp: Stamp| match self.kind {
            CellTime::Ttl if stamp.ttl_seconds == 0 => None,
            CellTime::Ttl => {
                Some(stamp.deadline.0.saturating_sub(now.0).min(i32::MAX as u32).to_be_bytes().to_vec())
            }
            _ => Some(stamp.written.0.to_be_bytes().to_vec()),
        };
        let stamps = cells.iter().map(|cell| cell.map(|cell| cell.stamp));
        if !self.is_multi_cell || self.kind == CellTime::MaxWriteTime {
            return Ok(stamps.flatten().max_by_key(|stamp| stamp.written).and_then(time));
        }
        let mut list = (cells.len() as u32).to_be_bytes().to_vec();
        stamps.for_each(|stamp| types::put_value(&mut list, stamp.and_then(time).as_deref()));
        Ok(Some(list))
    }
}

/// The cells that a term's value comes from. For a user type there is an entry for each field, which is
/// `None` if the field is null.
fn cells<'a>(term: &'a Term, scope: &Scope<'a>) -> Result<Vec<Option<Cell<'a>>>> {
    match (term, scope.row) {
        (Term::Column(index), Some(Record::Stored(found, table))) => {
            let column = &table.columns[*index];
            Ok(match &column.data_type {
                DataType::User { definition, frozen: false } => (0..definition.fields.len())
                    .map(|field| found.cells(column).find(|cell| cell.path == collection::field_path(field)))
                    .collect(),
                _ => found.cells(column).map(Some).collect(),
            })
        }
        (Term::Call(function, arguments), _) => {
            let mut cells = cells(&arguments[0], scope)?;
            if !function.parameters[0].is_multi_cell() {
                return Ok(cells);
            }
            if let Operation::Field(field) = function.operation {
                return Ok(cells.get(field).copied().into_iter().collect());
            }
            let path = |argument: &Term| -> Result<_> {
                let key = match argument.evaluate(scope)? {
                    Datum::Value(key) => Some(key),
                    _ => None,
                };
                Ok(key.map(|key| collection::key_path(&function.parameters[1], &key)))
            };
            let (from, to) = (path(&arguments[1])?, path(&arguments[arguments.len() - 1])?);
            cells.retain(|cell| {
                cell.is_some_and(|Cell { path, .. }| {
                    from.as_deref().is_none_or(|from| from <= path)
                        && to.as_deref().is_none_or(|to| path <= to)
                })
            });
            Ok(cells)
        }
        _ => Ok(Vec::new()),
    }
}
