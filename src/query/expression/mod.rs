//! Typed expressions, which serve both as the values in a statement and as the selectors of a SELECT.
//!
//! The [`Compiler`] turns syntax into a [`Term`] when a statement is planned. It settles every type and
//! overload, so evaluating a term works on wire bytes alone. A term is evaluated in a [`Scope`], and gives a
//! [`Datum`].

mod aggregate_call;
mod cell_time;
mod compile;
mod label;
mod logic;

use std::borrow::Cow;

use smallvec::SmallVec;

pub use self::aggregate_call::AggregateCall;
use self::cell_time::CellTimes;
pub use self::compile::{Compiler, contained_type};
pub use self::label::{brief, label};
pub use self::logic::Logic;
use super::function::{Function, Operation};
use super::{Bound, Context};
use crate::cql::ast::Operator;
use crate::error::{Result, invalid};
use crate::schema::Table;
use crate::storage::{Comparison, Found, TotalledRows};
use crate::types::{self, DataType};

/// A compiled expression.
#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Constant(Option<Vec<u8>>),
    /// A bind marker, by its index.
    Marker(usize),
    /// A column, by its position in the row.
    Column(usize),
    /// A collection, tuple or user type, made of these parts. A map's keys and values alternate.
    Build(DataType, Vec<Term>),
    Call(Box<Function>, Vec<Term>),
    CellTimes(Box<CellTimes>),
    Logic(Box<Logic>, Vec<Term>),
    /// Planning replaces this by a column of the group's row, so it is never evaluated.
    Aggregate(Box<AggregateCall>),
}

/// The value of a term. It is `Unset` if it comes from a marker or JSON member that the client left unset.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum<'a> {
    Value(Cow<'a, [u8]>),
    Null,
    Unset,
}

impl<'a> From<Bound<'a>> for Datum<'a> {
    #[inline]
    fn from(bound: Bound<'a>) -> Self {
        match bound {
            Bound::Value(bytes) => Self::Value(bytes.into()),
            Bound::Null => Self::Null,
            Bound::Unset => Self::Unset,
        }
    }
}

impl From<Option<Vec<u8>>> for Datum<'_> {
    fn from(value: Option<Vec<u8>>) -> Self {
        value.map_or(Self::Null, |bytes| Self::Value(bytes.into()))
    }
}

impl<'a> Datum<'a> {
    /// Returns the value or `None` for null, and refuses an unset value. `what` names the value in the error.
    #[inline]
    pub fn nullable(self, what: &str) -> Result<Option<Cow<'a, [u8]>>> {
        match self {
            Self::Value(bytes) => Ok(Some(bytes)),
            Self::Null => Ok(None),
            Self::Unset => refuse!("{what} cannot be left unset"),
        }
    }

    /// Returns the value, and refuses both null and an unset value.
    #[inline]
    pub fn required(self, what: &str) -> Result<Cow<'a, [u8]>> {
        self.nullable(what)?.ok_or_else(|| invalid(format_args!("{what} cannot be null")))
    }
}

/// A row that terms can read.
#[derive(Clone, Copy)]
pub enum Record<'a> {
    /// A row that the engine read.
    Stored(Found<'a>, &'a Table),
    /// The keys of some rows that the engine has totalled.
    Totalled(&'a TotalledRows<'a>, &'a Table),
    /// A row of a system table, a subquery, a group or a JSON document.
    Computed(&'a [Bound<'a>]),
    /// A group's row in wire form, if the query selects it as it is. No term reads it.
    Projected(&'a [u8]),
}

impl<'a> Record<'a> {
    #[inline]
    pub fn value(self, index: usize) -> Datum<'a> {
        match self {
            Self::Totalled(rows, table) => {
                Bound::from(rows.value(&table.columns[index], table.partition_key_len)).into()
            }
            Self::Computed(values) => values[index].into(),
            Self::Projected(_) => unreachable!("a projected row is only copied"),
            Self::Stored(found, table) => match &table.columns[index] {
                column if column.data_type.is_multi_cell() => {
                    let mut whole = Vec::new();
                    found.value(column, &mut whole).is_some().then_some(whole).into()
                }
                column => Bound::from(found.single(column)).into(),
            },
        }
    }

    /// Appends a value as the protocol's `[bytes]`.
    #[inline(always)]
    pub fn write_value(self, index: usize, out: &mut Vec<u8>) {
        match self {
            Self::Stored(found, table) => found.write_value(&table.columns[index], out),
            Self::Computed(values) => types::put_value(out, values[index].bytes()),
            Self::Totalled(..) | Self::Projected(_) => unreachable!("these rows are not projected"),
        }
    }
}

/// Everything that the value of a term may depend on.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub context: &'a Context<'a>,
    /// The bound values. They have been validated against the markers' types, and normalized.
    pub values: &'a [Bound<'a>],
    pub row: Option<&'a Record<'a>>,
}

impl<'a> Scope<'a> {
    /// The same scope, with columns read from `row`.
    pub fn on<'r>(&self, row: &'r Record<'r>) -> Scope<'r>
    where
        'a: 'r,
    {
        Scope { row: Some(row), ..*self }
    }
}

impl Term {
    #[inline]
    pub fn evaluate<'a>(&'a self, scope: &Scope<'a>) -> Result<Datum<'a>> {
        match self {
            Self::Marker(index) => Ok(scope.values[*index].into()),
            Self::Constant(value) => Ok(Bound::from(value.as_deref()).into()),
            Self::Column(index) => Ok(scope.row.map_or(Datum::Null, |row| row.value(*index))),
            Self::Build(data_type, parts) => {
                let whole = build(data_type, parts.iter().map(|part| part.evaluate(scope)))?;
                scope.context.charge(whole.len() as u64 / 64).map(|()| Some(whole).into())
            }
            Self::Call(function, arguments) => call(function, arguments, scope).map(Datum::from),
            Self::CellTimes(times) => times.evaluate(scope).map(Datum::from),
            Self::Logic(logic, operands) => logic.evaluate(operands, scope),
            Self::Aggregate(_) => refuse!("an aggregate cannot stand here"),
        }
    }

    /// Passes the term's value in a row to `then`. For a plain column, that is quicker than [`Self::evaluate`].
    #[inline(always)]
    pub fn with_value<T>(
        &self,
        row: &Record,
        scope: &Scope,
        what: &str,
        then: impl FnOnce(Option<&[u8]>) -> T,
    ) -> Result<T> {
        let evaluated;
        Ok(then(match (self, row) {
            (Self::Column(index), Record::Totalled(rows, table)) => {
                rows.value(&table.columns[*index], table.partition_key_len)
            }
            (Self::Column(index), Record::Stored(found, table))
                if !table.columns[*index].data_type.is_multi_cell() =>
            {
                found.single(&table.columns[*index])
            }
            _ => {
                evaluated = self.evaluate(&scope.on(row))?.nullable(what)?;
                evaluated.as_deref()
            }
        }))
    }

    /// Applies a cast. For `now()` as a timestamp, it gives the time of the statement, which all its pages share.
    fn cast(self, cast: Function) -> Self {
        match self {
            Self::Call(now, _) if now.is("now") && cast.result == DataType::Timestamp => {
                Self::Call(Function { result: cast.result, ..*now }.into(), Vec::new())
            }
            _ => Self::Call(cast.into(), vec![self]),
        }
    }

    /// The terms directly within this one, unless it is an aggregate or reads the times of cells.
    pub fn parts_mut(&mut self) -> &mut [Self] {
        match self {
            Self::Build(_, parts) | Self::Call(_, parts) | Self::Logic(_, parts) => parts,
            _ => &mut [],
        }
    }

    /// Whether this term or one within it passes the test.
    pub fn any(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Build(_, parts) | Self::Call(_, parts) | Self::Logic(_, parts) => {
                    parts.iter().any(|part| part.any(test))
                }
                Self::Aggregate(call) => call.terms().any(|term| term.any(test)),
                Self::CellTimes(times) => times.value.any(test),
                _ => false,
            }
    }

    /// Appends the position of each column that the term reads.
    pub fn collect_columns(&self, into: &mut Vec<usize>) {
        self.any(&mut |term| {
            if let Self::Column(index) = term {
                into.push(*index);
            }
            false
        });
    }

    pub fn has_aggregate(&self) -> bool {
        self.any(&mut |term| matches!(term, Self::Aggregate(_)))
    }

    pub fn has_column(&self) -> bool {
        self.any(&mut |term| matches!(term, Self::Column(_)))
    }
}

/// The comparison that an operator makes, if it is one of the six.
pub fn comparison(operator: Operator) -> Option<Comparison> {
    Some(match operator {
        Operator::Equal => Comparison::Equal,
        Operator::NotEqual => Comparison::NotEqual,
        Operator::Less => Comparison::Less,
        Operator::LessOrEqual => Comparison::LessOrEqual,
        Operator::Greater => Comparison::Greater,
        Operator::GreaterOrEqual => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

fn call(function: &Function, arguments: &[Term], scope: &Scope) -> Result<Option<Vec<u8>>> {
    let values = arguments.iter().map(|argument| match argument.evaluate(scope)? {
        Datum::Unset if matches!(function.operation, Operation::Range) => Ok(None),
        Datum::Value(computed) if matches!(argument, Term::Call(..)) => {
            check_computed(computed.len()).map(|()| Some(computed))
        }
        given => given.nullable("a function's argument"),
    });
    let values: SmallVec<[_; 3]> = values.collect::<Result<_>>()?;
    let values: SmallVec<[_; 3]> = values.iter().map(Option::as_deref).collect();
    function.call(&values, scope.context)
}

/// Limits the size of an intermediate value, because each level of an expression can multiply it.
fn check_computed(bytes: usize) -> Result<()> {
    const COMPUTED_BYTES_MAX: usize = 16 << 20;
    ensure!(bytes <= COMPUTED_BYTES_MAX, "an expression makes a value of over {COMPUTED_BYTES_MAX} bytes");
    Ok(())
}

/// Encodes a collection, vector, tuple or user type from its parts.
fn build<'a>(
    data_type: &DataType,
    parts: impl ExactSizeIterator<Item = Result<Datum<'a>>>,
) -> Result<Vec<u8>> {
    if matches!(data_type, DataType::Vector { .. }) {
        let mut bytes = 0;
        let elements = parts.map(|part| {
            let element = part?.required("an element of a vector")?;
            bytes += element.len();
            check_computed(bytes).map(|()| element)
        });
        return data_type.sequence_of(&elements.collect::<Result<Vec<_>>>()?);
    }
    let mut whole = Vec::new();
    if data_type.is_collection() {
        let count = if matches!(data_type, DataType::Map { .. }) { parts.len() / 2 } else { parts.len() };
        whole.extend_from_slice(&(count as u32).to_be_bytes());
    }
    for part in parts {
        let part = match data_type.is_collection() {
            true => Some(part?.required("an element of a collection")?),
            false => part?.nullable("a field")?,
        };
        types::put_value(&mut whole, part.as_deref());
        check_computed(whole.len())?;
    }
    Ok(data_type.normalize(&whole).into_owned())
}
