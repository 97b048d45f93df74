//! The built-in functions and operators.

mod aggregate;
mod catalog;
mod collection;
mod decimal;
mod number;
mod time;

use std::fmt::{self, Display};

pub use self::aggregate::{Accumulator, Aggregate};
pub use self::catalog::{addition, count_rows, overloads};
pub use self::collection::element;
use self::number::{Math, Number};
pub use self::time::millis;
use super::Context;
use crate::cql::ast::Arithmetic;
use crate::error::{self, Detail, ErrorKind, Result};
use crate::storage::{Budget, PartitionKey};
use crate::types::number::float_text;
use crate::types::{self, DataType, timeuuid};

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub operation: Operation,
    pub parameters: Vec<DataType>,
    pub result: DataType,
}

/// What a function does. Its types say the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Arithmetic(Arithmetic),
    Math(Math),
    Cast,
    /// The same bytes as another type.
    Reinterpret,
    Now,
    RandomUuid,
    LeastTimeuuid,
    GreatestTimeuuid,
    Floor,
    Token,
    ToJson,
    FromJson,
    Field(usize),
    Element,
    /// A null bound is open.
    Range,
    MapKeys,
    MapValues,
    /// An aggregate over the elements of a collection.
    Fold(Aggregate),
    Aggregate(Aggregate),
}

/// Why an operation has no result for its arguments.
type Failure = &'static str;

impl Function {
    pub fn aggregate(&self) -> Option<Aggregate> {
        if let Operation::Aggregate(aggregate) = self.operation { Some(aggregate) } else { None }
    }

    pub fn call(&self, arguments: &[Option<&[u8]>], context: &Context) -> Result<Option<Vec<u8>>> {
        context.step(self.steps(arguments.iter().flatten().map(|argument| argument.len() as u64).sum()))?;
        let first = arguments.first().copied().flatten();
        match self.operation {
            Operation::ToJson => {
                let mut json = String::new();
                self.parameters[0].write_json_or_null(first, &mut json);
                return Ok(Some(json.into_bytes()));
            }
            Operation::Range => {
                return Ok(first.and_then(|all| {
                    collection::range(&self.parameters[0], all, arguments[1], arguments[2])
                }));
            }
            Operation::Element if arguments[1].is_none() => refuse!("the key of an element cannot be null"),
            _ => {}
        }
        // Null gives null. So does an empty number or time, unless only its bytes matter.
        let keeps_bytes =
            matches!(self.operation, Operation::Reinterpret | Operation::Token | Operation::Element);
        let present = arguments
            .iter()
            .zip(&self.parameters)
            .map(|(argument, data_type)| argument.filter(|bytes| keeps_bytes || !is_void(data_type, bytes)));
        match present.collect::<Option<smallvec::SmallVec<[_; 3]>>>() {
            Some(arguments) => self.apply(&arguments, context),
            None => Ok(None),
        }
    }

    /// Roughly the work for arguments of this many bytes.
    fn steps(&self, bytes: u64) -> u64 {
        let is_long = |data_type: &DataType| matches!(data_type, DataType::Decimal | DataType::VarInt);
        match self.operation {
            _ if !is_long(&self.result) && !self.parameters.iter().any(is_long) => 1 + bytes / 64,
            Operation::Math(_) => Budget::INLINE_STEPS,
            _ => 64 + bytes,
        }
    }

    fn apply(&self, arguments: &[&[u8]], context: &Context) -> Result<Option<Vec<u8>>> {
        let number = |at: usize| Number::read(&self.parameters[at], arguments[at]);
        let millis = || time::millis(&self.parameters[0], arguments[0]);
        let failed = |failure| self.failed(failure);
        Ok(Some(match self.operation {
            Operation::Arithmetic(operator) => match self.result {
                DataType::Text | DataType::Ascii => arguments.concat(),
                DataType::Timestamp | DataType::Date => {
                    time::shift(&self.result, millis(), operator, arguments[1]).map_err(failed)?
                }
                _ => number::arithmetic(number(0), operator, number(1), &self.result).map_err(failed)?,
            },
            Operation::Math(math) => number::math(math, number(0), &self.result).map_err(failed)?,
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
            Operation::Now => time::now(&self.result, context.now),
            Operation::RandomUuid => uuid::Uuid::new_v4().into_bytes().to_vec(),
            Operation::LeastTimeuuid => timeuuid::least(millis()).to_vec(),
            Operation::GreatestTimeuuid => timeuuid::greatest(millis()).to_vec(),
            Operation::Floor => time::floor(&self.parameters, arguments)?,
            Operation::Token => {
                ensure!(arguments.iter().all(|part| part.len() <= 0xFFFF), "a key takes 65535 bytes at most");
                PartitionKey::from_values(arguments).token().to_be_bytes().to_vec()
            }
            Operation::FromJson => {
                let json = String::from_utf8_lossy(arguments[0]);
                let parsed = self.result.parse_json(&json, &context.node.settings.timezone);
                return parsed.map_err(|error| self.failed(error));
            }
            Operation::Field(position) => {
                return Ok(types::fields(arguments[0]).nth(position).flatten().map(<[u8]>::to_vec));
            }
            Operation::Element => {
                return Ok(
                    collection::element(&self.parameters[0], arguments[0], arguments[1]).map(<[u8]>::to_vec)
                );
            }
            Operation::MapKeys => types::pack_elements(types::entries(arguments[0]).map(|entry| entry.0)),
            Operation::MapValues => types::pack_elements(types::entries(arguments[0]).map(|entry| entry.1)),
            Operation::Fold(Aggregate::Count) => {
                (types::element_count(arguments[0]) as u32).to_be_bytes().to_vec()
            }
            Operation::Fold(aggregate) => {
                let mut accumulator = Accumulator::new(aggregate, &self.result);
                types::elements(arguments[0]).try_for_each(|element| accumulator.add(element))?;
                return accumulator.finish();
            }
            Operation::ToJson | Operation::Range | Operation::Aggregate(_) => return Ok(None),
        }))
    }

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

/// Whether these are the zero bytes of a type in which they mean nothing.
fn is_void(data_type: &DataType, wire: &[u8]) -> bool {
    wire.is_empty() && !matches!(data_type, DataType::Text | DataType::Ascii | DataType::Blob)
}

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
