//! Conditions and choices, with SQL's three-valued logic: a condition is true, false or null, which means unknown.
//!
//! They differ from functions in that a null operand need not make the result null, and an operand that cannot matter
//! is not evaluated.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::{Datum, Scope, Term};
use crate::error::Result;
use crate::storage::Comparison;
use crate::types::{self, DataType};

/// An operator, with the type as which it compares its operands.
#[derive(Clone, Debug, PartialEq)]
pub enum Logic {
    And,
    Or,
    Not,
    IsNull,
    /// Compares two rows of values, whose parts alternate. Most rows have just one.
    Compare(Comparison, Vec<DataType>),
    Between(DataType),
    /// Whether the first operand equals any of the others.
    In(DataType),
    /// Whether a collection of this type has a value, or with `true` a key. The collection is the first operand.
    Contains(DataType, bool),
    /// The operands are the subject if there is a type, then each WHEN and its THEN, and last the ELSE.
    Case(Option<DataType>),
    Coalesce,
    NullIfEmpty,
}

fn boolean(value: Option<bool>) -> Datum<'static> {
    value.map_or(Datum::Null, |value| Datum::Value(Cow::Borrowed(if value { &[1] } else { &[0] })))
}

fn holds(comparison: Comparison, order: Ordering) -> bool {
    match comparison {
        Comparison::Equal => order.is_eq(),
        Comparison::NotEqual => order.is_ne(),
        Comparison::Less => order.is_lt(),
        Comparison::LessOrEqual => order.is_le(),
        Comparison::Greater => order.is_gt(),
        Comparison::GreaterOrEqual => order.is_ge(),
    }
}

/// AND, if `decisive` is false, and otherwise OR.
fn combine(decisive: bool, parts: impl Iterator<Item = Result<Option<bool>>>) -> Result<Option<bool>> {
    let mut result = Some(!decisive);
    for part in parts {
        match part? {
            Some(part) if part == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}

impl Term {
    fn truth(&self, scope: &Scope) -> Result<Option<bool>> {
        Ok(self.evaluate(scope)?.nullable("a condition")?.map(|value| value.iter().any(|byte| *byte != 0)))
    }

    /// Whether a condition is true, and not false or unknown.
    pub fn is_true(&self, scope: &Scope) -> Result<bool> {
        Ok(self.truth(scope)? == Some(true))
    }
}

impl Logic {
    pub fn evaluate<'a>(&self, operands: &'a [Term], scope: &Scope<'a>) -> Result<Datum<'a>> {
        scope.context.charge(1 + operands.len() as u64 / 4)?;
        let value = |term: &'a Term| term.evaluate(scope)?.nullable("an operand");
        let compare = |data_type: &DataType, left: &Option<Cow<[u8]>>, right: &'a Term| -> Result<_> {
            Ok(left.as_ref().zip(value(right)?).map(|(left, right)| data_type.compare(left, &right)))
        };
        Ok(boolean(match self {
            Self::And | Self::Or => {
                combine(*self == Self::Or, operands.iter().map(|part| part.truth(scope)))?
            }
            Self::Not => operands[0].truth(scope)?.map(|it| !it),
            Self::IsNull => Some(value(&operands[0])?.is_none()),
            Self::Compare(comparison, types) => {
                let pairs = types.iter().zip(operands.chunks(2));
                let mut orders =
                    pairs.map(|(data_type, pair)| compare(data_type, &value(&pair[0])?, &pair[1]));
                if let Comparison::Equal | Comparison::NotEqual = comparison {
                    let are_equal = combine(false, orders.map(|order| Ok(order?.map(Ordering::is_eq))))?;
                    are_equal.map(|are_equal| are_equal == (*comparison == Comparison::Equal))
                } else {
                    let decisive = orders.find(|order| !matches!(order, Ok(Some(Ordering::Equal))));
                    decisive.unwrap_or(Ok(Some(Ordering::Equal)))?.map(|order| holds(*comparison, order))
                }
            }
            Self::Between(data_type) => {
                let subject = value(&operands[0])?;
                let bounds = operands[1..].iter().zip([Ordering::Less, Ordering::Greater]);
                combine(
                    false,
                    bounds.map(|(bound, out)| Ok(compare(data_type, &subject, bound)?.map(|it| it != out))),
                )?
            }
            Self::In(data_type) => {
                let subject = value(&operands[0])?;
                combine(
                    true,
                    operands[1..].iter().map(|it| Ok(compare(data_type, &subject, it)?.map(Ordering::is_eq))),
                )?
            }
            Self::Contains(collection, is_key) => {
                let (stride, skip) =
                    if let DataType::Map { .. } = collection { (2, usize::from(!is_key)) } else { (1, 0) };
                let part_type = collection.part_types().nth(skip).unwrap_or(collection);
                value(&operands[0])?.zip(value(&operands[1])?).map(|(all, wanted)| {
                    let mut parts = types::elements(&all).skip(skip).step_by(stride).flatten();
                    parts.any(|part| part_type.compare(part, &wanted).is_eq())
                })
            }
            Self::Case(subject_type) => {
                let (subject, branches) = operands.split_at(subject_type.is_some().into());
                let subject = subject.first().map(value).transpose()?.flatten();
                for branch in branches.chunks_exact(2) {
                    let is_chosen = match subject_type {
                        Some(data_type) => compare(data_type, &subject, &branch[0])? == Some(Ordering::Equal),
                        None => branch[0].is_true(scope)?,
                    };
                    if is_chosen {
                        return branch[1].evaluate(scope);
                    }
                }
                return operands[operands.len() - 1].evaluate(scope);
            }
            Self::NullIfEmpty => {
                return Ok(value(&operands[0])?
                    .filter(|it| !it.is_empty())
                    .map_or(Datum::Null, Datum::Value));
            }
            Self::Coalesce => {
                let first = operands.iter().find_map(|operand| value(operand).transpose()).transpose()?;
                return Ok(first.map_or(Datum::Null, Datum::Value));
            }
        }))
    }
}
