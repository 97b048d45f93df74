//! What a write does to one column.

use std::collections::HashSet;
use std::fmt::Display;

use super::apply::Target;
use super::{VALUE_BYTES_MAX, Verb};
use crate::cql::ast::{Assignment, Expr, Operation, Part, Within};
use crate::error::Result;
use crate::query::expression::{Compiler, Datum, Scope, Term, field_position};
use crate::query::function;
use crate::query::planner::column_index;
use crate::schema::Column;
use crate::storage::{Cell, Row, Stamp, WriteTime, collection};
use crate::types::{self, DataType};

pub struct Edit {
    pub column: usize,
    pub how: How,
}

/// To delete an element or field is to set it to null.
pub enum How {
    Set(Term),
    Delete,
    /// To a number, a set, a map, or the end of a list or text.
    Add(Term),
    Subtract(Term),
    Prepend(Term),
    /// By a map's key, a set's element or a list's index.
    SetElement {
        key: Term,
        value: Term,
    },
    SetField(usize, Term),
}

impl Edit {
    /// Under a condition the row has been read, so a number or text can be added to.
    pub fn assignment(compiler: &mut Compiler, assignment: &Assignment, is_guarded: bool) -> Result<Self> {
        let (index, Column { name, data_type, .. }) = changeable(compiler, &assignment.target)?;
        let mut value =
            |data_type: &DataType, name: &dyn Display| compiler.value(&assignment.value, data_type, name);
        let is_open = data_type.is_multi_cell() && data_type.is_collection();
        let how = match (&assignment.target.within, assignment.operation, data_type) {
            (Within::Whole, Operation::Set, DataType::Counter) => {
                refuse!("a counter cannot be set; write {name} = {name} + 1")
            }
            (Within::Whole, Operation::Set, _) => How::Set(value(data_type, name)?),
            (Within::Whole, Operation::Subtract, DataType::Map { key, frozen: false, .. }) => {
                How::Subtract(value(&DataType::set(DataType::clone(key), false), name)?)
            }
            (Within::Whole, Operation::Prepend, DataType::List { frozen: false, .. }) => {
                How::Prepend(value(data_type, name)?)
            }
            (Within::Whole, Operation::Add, _) if is_open || *data_type == DataType::Counter => {
                How::Add(value(data_type, name)?)
            }
            (Within::Whole, Operation::Subtract, _) if is_open || *data_type == DataType::Counter => {
                How::Subtract(value(data_type, name)?)
            }
            (Within::Whole, Operation::Add, _)
                if is_guarded
                    && (data_type.is_number() || matches!(data_type, DataType::Text | DataType::Ascii)) =>
            {
                How::Add(value(data_type, name)?)
            }
            (Within::Whole, ..) => {
                refuse!(
                    "{name} is {data_type}; + and - need a counter or a collection that is not frozen, and only a list takes a prefix"
                )
            }
            (
                Within::Element(key),
                _,
                DataType::List { element: part, frozen: false }
                | DataType::Map { value: part, frozen: false, .. },
            ) => {
                let value = value(part, &format_args!("value({name})"))?;
                How::SetElement { key: element_key(compiler, key, index)?, value }
            }
            (Within::Field(field), _, DataType::User { definition, frozen: false }) => {
                let position = field_position(definition, field)?;
                How::SetField(
                    position,
                    value(&definition.fields[position].1, &format_args!("{name}.{field}"))?,
                )
            }
            _ => refuse!("{name} is {data_type}, so this part of it cannot be set alone"),
        };
        Ok(Self { column: index, how })
    }

    pub fn deletion(compiler: &mut Compiler, part: &Part) -> Result<Self> {
        let (index, Column { name, data_type, .. }) = changeable(compiler, part)?;
        let null = Term::Constant(None);
        let how = match (&part.within, data_type) {
            (Within::Whole, _) => How::Delete,
            (Within::Element(key), _) if data_type.is_multi_cell() && data_type.is_collection() => {
                How::SetElement { key: element_key(compiler, key, index)?, value: null }
            }
            (Within::Field(field), DataType::User { definition, frozen: false }) => {
                How::SetField(field_position(definition, field)?, null)
            }
            _ => refuse!("{name} is {data_type}, so this part of it cannot be deleted alone"),
        };
        Ok(Self { column: index, how })
    }

    pub fn reads(&self, column: &Column) -> bool {
        match column.data_type {
            DataType::Counter => true,
            DataType::List { .. } => matches!(self.how, How::Subtract(_) | How::SetElement { .. }),
            _ => false,
        }
    }

    #[inline]
    pub(super) fn apply(&self, scope: &Scope, target: &mut Target, row: &mut Row) -> Result<()> {
        let column = &target.table.columns[self.column];
        let (How::Set(term)
        | How::Add(term)
        | How::Subtract(term)
        | How::Prepend(term)
        | How::SetField(_, term)
        | How::SetElement { value: term, .. }) = &self.how
        else {
            // No total that is written later may outlive a counter's deletion.
            let is_counter = column.data_type == DataType::Counter;
            row.put(
                column.id,
                Stamp {
                    written: if is_counter { WriteTime::MAX } else { target.dead.written },
                    ..target.dead
                },
                &[],
            );
            return Ok(());
        };
        let value = match term.evaluate(scope)? {
            Datum::Unset => {
                // Nothing is written, but an element's key is still checked, so a row that is thrown away takes it.
                let is_element = matches!(self.how, How::SetElement { .. });
                return if is_element {
                    self.change_parts(column, None, scope, target, &mut row.clone())
                } else {
                    Ok(())
                };
            }
            Datum::Null => None,
            Datum::Value(value) => Some(value),
        };
        let value = value.as_deref();
        let bytes = value.map_or(0, <[u8]>::len);
        ensure!(
            bytes <= VALUE_BYTES_MAX,
            "the value for {} has {bytes} bytes, and the limit is {VALUE_BYTES_MAX}",
            column.name
        );
        if column.data_type.is_multi_cell() {
            self.change_parts(column, value, scope, target, row)
        } else if let How::Set(_) = self.how {
            row.put(column.id, target.stamp(value), value.unwrap_or_default());
            Ok(())
        } else if column.data_type != DataType::Counter {
            let Some(value) = value else { refuse!("{} cannot change by null", column.name) };
            for (_, current) in target.cells(column, row, scope)? {
                let sum = function::addition(&column.data_type)
                    .call(&[Some(&current), Some(value)], scope.context)?;
                row.retain(|id, _| id != column.id);
                row.put(column.id, target.stamp(sum.as_deref()), sum.as_deref().unwrap_or_default());
            }
            Ok(())
        } else {
            let Some(amount) = value.and_then(types::integer) else {
                refuse!("{} cannot change by null", column.name)
            };
            let change = if let How::Add(_) = self.how { Some(amount) } else { amount.checked_neg() };
            let Some(change) = change else {
                refuse!("{amount} cannot be subtracted, since it has no opposite")
            };
            let (stamp, total) = target.count(column, change, scope)?;
            row.put(column.id, stamp, &total.to_be_bytes());
            Ok(())
        }
    }

    fn change_parts(
        &self,
        column: &Column,
        value: Option<&[u8]>,
        scope: &Scope,
        target: &Target,
        row: &mut Row,
    ) -> Result<()> {
        let is_list = matches!(column.data_type, DataType::List { .. });
        let elements = if self.reads(column) { target.cells(column, row, scope)? } else { Vec::new() };
        let mut put = |path: &[u8], value: Option<&[u8]>| {
            row.put_cell(Cell {
                column: column.id,
                path,
                stamp: target.stamp(value),
                value: value.unwrap_or_default(),
            });
        };
        let whole = value.unwrap_or_default();
        match &self.how {
            How::Set(_) => {
                clear_parts(column, target.dead, row);
                add_parts(column, whole, target.live, || scope.context.tick().0, row);
            }
            How::Add(_) => add_parts(column, whole, target.live, || scope.context.tick().0, row),
            How::Prepend(_) => add_parts(column, whole, target.live, || -scope.context.tick().0, row),
            How::Subtract(_) if is_list => {
                let unwanted: HashSet<_> = types::elements(whole).flatten().collect();
                for (path, _) in elements.iter().filter(|(_, value)| unwanted.contains(&value[..])) {
                    put(path, None);
                }
            }
            How::Subtract(_) => {
                types::elements(whole)
                    .flatten()
                    .for_each(|key| collection::put_keyed(row, column, target.dead, key, &[]));
            }
            How::SetElement { key, .. } => {
                let key = key.evaluate(scope)?;
                if key == Datum::Unset && is_list && target.verb == Verb::Delete {
                    return Ok(());
                }
                let key = key.required("an element's key or index")?;
                if !is_list {
                    collection::put_keyed(row, column, target.stamp(value), &key, whole);
                    return Ok(());
                }
                let index = types::integer(&key).unwrap_or(-1);
                let Some((path, _)) = usize::try_from(index).ok().and_then(|index| elements.get(index))
                else {
                    refuse!(
                        "{} has {} elements, so there is none at index {index}",
                        column.name,
                        elements.len()
                    );
                };
                put(path, value);
            }
            How::SetField(position, _) => put(&collection::field_path(*position), value),
            How::Delete => {}
        }
        Ok(())
    }
}

/// Deletes the elements or fields that were written before this stamp.
pub(super) fn clear_parts(column: &Column, dead: Stamp, row: &mut Row) {
    row.put(column.id, Stamp { written: WriteTime(dead.written.0.saturating_sub(1)), ..dead }, &[]);
}

/// Writes a cell for each element or field. `place` orders a list's elements among those of other writes.
pub(super) fn add_parts(column: &Column, whole: &[u8], live: Stamp, place: impl Fn() -> i64, row: &mut Row) {
    let mut put = |path: &[u8], value| row.put_cell(Cell { column: column.id, path, stamp: live, value });
    match &column.data_type {
        DataType::List { .. } => {
            // `time: u64 | index: u32`. Times run up from the middle for appends, and down for prepends.
            let time = (place() ^ i64::MIN) as u64;
            for (index, element) in types::elements(whole).flatten().enumerate() {
                put(&(u128::from(time) << 32 | index as u128).to_be_bytes()[4..], element);
            }
        }
        DataType::User { .. } => {
            let fields =
                types::fields(whole).enumerate().filter_map(|(position, field)| Some((position, field?)));
            fields.for_each(|(position, field)| put(&collection::field_path(position), field));
        }
        DataType::Map { .. } => types::entries(whole)
            .for_each(|(key, value)| collection::put_keyed(row, column, live, key, value)),
        _ => types::elements(whole)
            .flatten()
            .for_each(|key| collection::put_keyed(row, column, live, key, &[])),
    }
}

fn changeable<'a>(compiler: &Compiler<'a, '_>, part: &Part) -> Result<(usize, &'a Column)> {
    let index = column_index(compiler.table, &part.column)?;
    let column = &compiler.table.columns[index];
    ensure!(
        !column.is_key(),
        "{} is part of the primary key, so it cannot change; name it in WHERE",
        column.name
    );
    Ok((index, column))
}

/// A list's index, a set's element or a map's key.
pub fn element_key(compiler: &mut Compiler, key: &Expr, column: usize) -> Result<Term> {
    let Column { name, data_type, .. } = &compiler.table.columns[column];
    match data_type {
        DataType::Map { key: key_type, .. } => compiler.value(key, key_type, &format_args!("key({name})")),
        DataType::Set { element, .. } => compiler.value(key, element, &format_args!("value({name})")),
        _ => compiler.value(key, &DataType::Int, &format_args!("idx({name})")),
    }
}
