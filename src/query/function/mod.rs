//! The built-in functions and operators.
//!
//! - `scalar` has the table of named scalar functions. **To add a function, add an entry there.**
//! - `catalog` lists the overloads that a call, cast or operator may mean. The expression compiler picks one,
//!   which is a [`Function`].
//! - `aggregate` computes `count`, `sum` and the other aggregates.
//! - `number`, `decimal`, `time`, `text`, `collection` and `similarity` do the work on wire values.

mod aggregate;
mod catalog;
mod collection;
mod decimal;
mod number;
mod scalar;
mod similarity;
mod text;
mod time;

use std::fmt::{self, Display};

pub use self::aggregate::{Accumulator, Aggregate, Aggregator, Reading};
pub use self::catalog::{addition, cast, count_rows, overloads, wider};
pub use self::collection::element;
use self::number::Math;
pub use self::number::Number;
use self::scalar::{Call, ScalarFunction, Signatures};
pub use self::similarity::{Scorer, Similarity};
pub use self::text::PatternKind;
pub use self::time::{buckets, floor_buckets, from_millis, millis};
use super::Context;
use crate::cql::ast::Arithmetic;
use crate::error::{self, Detail, ErrorKind, Result};
use crate::storage::Budget;
use crate::types::number::float_text;
use crate::types::{self, DataType};

/// One overload of a function, cast or operator, with all its types known.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: String,
    pub operation: Operation,
    pub parameters: Vec<DataType>,
    pub result: DataType,
}

/// What a function computes. The types of its parameters and result decide how.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// A named function from the table in `scalar.rs`.
    Scalar(&'static ScalarFunction),
    Arithmetic(Arithmetic),
    Negate,
    Cast,
    /// Reads the same bytes as another type, as `int_as_blob` and `blob_as_int` do.
    Reinterpret,
    /// `value.field`, by the position of the field.
    Field(usize),
    /// `value[key]` of a set or map.
    Element,
    /// `value[from..to]` of a set or map. A null bound leaves that end open.
    Range,
    /// An aggregate over rows. It is computed by an [`Accumulator`], and not by [`Function::call`].
    Aggregate(Aggregate),
}

/// The reason why an operation has no result for its arguments, such as a division by zero.
type Failure = &'static str;

impl Function {
    pub fn aggregate(&self) -> Option<Aggregate> {
        if let Operation::Aggregate(aggregate) = self.operation { Some(aggregate) } else { None }
    }

    /// Whether this is the scalar function with that name, however the call spelt it.
    pub fn is(&self, name: &str) -> bool {
        matches!(self.operation, Operation::Scalar(scalar) if scalar.name == name)
    }

    /// For a function that tests a text against a pattern, the kind of that pattern.
    pub fn pattern_kind(&self) -> Option<PatternKind> {
        if let Operation::Scalar(scalar) = self.operation { scalar.pattern_kind } else { None }
    }

    pub fn is_in_cassandra(&self) -> bool {
        match self.operation {
            Operation::Scalar(scalar) => scalar.is_in_cassandra,
            Operation::Aggregate(aggregate) => aggregate.is_in_cassandra(),
            Operation::Arithmetic(_) => self.parameters[0] != DataType::TimeUuid,
            _ => true,
        }
    }

    /// Refuses arguments that are wrong whatever the rows are, such as a bad pattern. An argument is `None` if it is not
    /// yet known.
    pub fn check_constants(&self, arguments: &[Option<&[u8]>]) -> Result<()> {
        let known = |from: usize| arguments[from..].iter().copied().collect::<Option<Vec<_>>>();
        match (self.pattern_kind(), arguments) {
            (Some(kind), _) if let Some(pattern) = known(1) => kind.compile(&pattern).map(drop),
            (_, [Some(width), _, zone @ ..]) if self.is("time_bucket") => {
                buckets(&self.result, width, zone.first().copied().flatten()).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Whether the result never falls as its time or first argument rises.
    pub fn is_monotonic(&self) -> bool {
        match self.operation {
            Operation::Scalar(scalar) => scalar.is_monotonic,
            Operation::Cast => {
                !self.parameters[0].is_number()
                    && matches!(self.result, DataType::Date | DataType::Timestamp | DataType::BigInt)
            }
            _ => false,
        }
    }

    /// Evaluates the function on values in wire form, with `None` for null.
    pub fn call(&self, arguments: &[Option<&[u8]>], context: &Context) -> Result<Option<Vec<u8>>> {
        debug_assert_eq!(arguments.len(), self.parameters.len());
        context.charge(self.steps(arguments.iter().flatten().map(|argument| argument.len() as u64).sum()))?;
        let first = arguments.first().copied().flatten();
        match self.operation {
            Operation::Range => {
                return Ok(first.and_then(|all| {
                    collection::range(&self.parameters[0], all, arguments[1], arguments[2])
                }));
            }
            Operation::Element if arguments[1].is_none() => refuse!("the key of an element cannot be null"),
            _ => {}
        }
        // A null argument makes the result null. So does an empty number or time, unless the function needs
        // only its bytes.
        let (takes_empty, result_on_null) = match self.operation {
            Operation::Scalar(scalar) => (scalar.takes_empty, scalar.result_on_null),
            Operation::Reinterpret | Operation::Element => (true, None),
            _ => (false, None),
        };
        let present = arguments.iter().zip(&self.parameters).map(|(argument, data_type)| {
            argument.filter(|bytes| takes_empty || !is_empty_value(data_type, bytes))
        });
        match present.collect::<Option<smallvec::SmallVec<[_; 3]>>>() {
            Some(arguments) => self.apply(&arguments, context),
            None => Ok(result_on_null.map(<[u8]>::to_vec)),
        }
    }

    /// Estimates the work for arguments of this many bytes, in the steps of a [`Budget`].
    fn steps(&self, bytes: u64) -> u64 {
        let is_long = |data_type: &DataType| matches!(data_type, DataType::Decimal | DataType::VarInt);
        match self.operation {
            _ if !is_long(&self.result) && !self.parameters.iter().any(is_long) => 1 + bytes / 64,
            // `exp` and `log` of a long number sum a series, so these count as a whole budget.
            Operation::Negate | Operation::Scalar(ScalarFunction { signatures: Signatures::Numeric, .. }) => {
                Budget::INLINE_STEPS
            }
            _ => 64 + bytes,
        }
    }

    fn apply(&self, arguments: &[&[u8]], context: &Context) -> Result<Option<Vec<u8>>> {
        let number = |at: usize| Number::read(&self.parameters[at], arguments[at]);
        let millis = || time::millis(&self.parameters[0], arguments[0]);
        let failed = |failure| self.failed(failure);
        Ok(Some(match self.operation {
            Operation::Scalar(scalar) => return (scalar.body)(&Call { function: self, arguments, context }),
            Operation::Arithmetic(operator) => match self.result {
                DataType::Text | DataType::Ascii => arguments.concat(),
                DataType::Timestamp | DataType::Date => {
                    time::shift(&self.result, millis(), operator, arguments[1]).map_err(failed)?
                }
                _ => number::arithmetic(number(0), operator, number(1), &self.result).map_err(failed)?,
            },
            Operation::Negate => number::math(Math::Negate, number(0), &self.result).map_err(failed)?,
            Operation::Cast => match (&self.parameters[0], &self.result) {
                (from, DataType::Text | DataType::Ascii) => as_text(from, arguments[0]).into_bytes(),
                (DataType::TimeUuid | DataType::Timestamp | DataType::Date, to) => {
                    time::from_millis(to, millis())
                }
                (_, to) => number(0).cast(to).map_err(failed)?,
            },
            Operation::Reinterpret => {
                self.result.validate(arguments[0])?;
                arguments[0].to_vec()
            }
            Operation::Field(position) => {
                return Ok(types::fields(arguments[0]).nth(position).flatten().map(<[u8]>::to_vec));
            }
            Operation::Element => {
                return Ok(
                    collection::element(&self.parameters[0], arguments[0], arguments[1]).map(<[u8]>::to_vec)
                );
            }
            Operation::Range | Operation::Aggregate(_) => return Ok(None),
        }))
    }

    /// The error for a call that has no result, which the protocol reports as a function failure.
    fn failed(&self, why: impl Display) -> error::Error {
        let argument_types = self.parameters.iter().map(DataType::to_string).collect();
        let detail = Detail::Function { name: self.name.clone(), argument_types };
        error::detailed(ErrorKind::FunctionFailure, format_args!("{self} failed: {why}"), detail)
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters: Vec<_> = self.parameters.iter().map(DataType::to_string).collect();
        match self.operation {
            Operation::Arithmetic(_) => f.write_str(&parameters.join(&format!(" {} ", self.name))),
            _ => write!(f, "{}({})", self.name, parameters.join(", ")),
        }
    }
}

/// Whether this is CQL's *empty* value: zero bytes in a type such as `int`, where they stand for no number.
fn is_empty_value(data_type: &DataType, wire: &[u8]) -> bool {
    wire.is_empty() && !matches!(data_type, DataType::Text | DataType::Ascii | DataType::Blob)
}

/// The result of `CAST(… AS text)`, which follows Java's formats.
fn as_text(data_type: &DataType, wire: &[u8]) -> String {
    let text = data_type.to_text(wire, &jiff::tz::TimeZone::UTC);
    match data_type {
        DataType::Timestamp => text.replace(' ', "T"),
        DataType::Float => wire.try_into().map_or(text, |bytes| float_text(f32::from_be_bytes(bytes))),
        DataType::Double => wire.try_into().map_or(text, |bytes| float_text(f64::from_be_bytes(bytes))),
        DataType::Inet => types::inet_from_wire(wire).map_or(text, types::inet_text),
        _ => text,
    }
}
