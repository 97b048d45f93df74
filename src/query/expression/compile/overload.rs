//! Type inference and overload resolution, by Cassandra's rules.
//!
//! Each argument is rated against each overload's parameter as an exact match, a weak match or no match. An
//! overload wins if all its arguments match exactly, or if it is the only one that matches at all.
//!
//! ```text
//! abs(1)    the literal is exactly an int, and only weakly a bigint, so abs(int) is chosen
//! abs(?)    a marker weakly matches every number type, so as a selector this is refused as ambiguous
//! ```

use super::{Compiler, coalesced, part_type};
use crate::cql::ast::{Expr, Literal, LiteralKind};
use crate::error::Result;
use crate::query::expression::label::{brief, counts_rows};
use crate::query::expression::{CellTimes, Term};
use crate::query::function::{self, Function, Similarity};
use crate::query::lookup::column_index;
use crate::query::typing::{Assignability, is_assignable, resolve_type, type_assignability};
use crate::types::{DataType, number};

/// The type that a literal has when nothing else decides.
pub fn literal_type(Literal { kind, text }: &Literal) -> DataType {
    let loses_digits = || {
        let rounded =
            text.parse::<f64>().ok().and_then(|double| number::parse_decimal(&format!("{double:e}")));
        text.len() > 400 || rounded != number::parse_decimal(text)
    };
    match kind {
        LiteralKind::String if text.is_ascii() => DataType::Ascii,
        LiteralKind::String => DataType::Text,
        LiteralKind::Integer if text.parse::<i32>().is_ok() => DataType::Int,
        LiteralKind::Integer if text.parse::<i64>().is_ok() => DataType::BigInt,
        LiteralKind::Integer => DataType::VarInt,
        LiteralKind::Float if loses_digits() => DataType::Decimal,
        LiteralKind::Float => DataType::Double,
        LiteralKind::Boolean => DataType::Boolean,
        LiteralKind::Uuid if text.as_bytes()[14] == b'1' => DataType::TimeUuid,
        LiteralKind::Uuid => DataType::Uuid,
        LiteralKind::Blob => DataType::Blob,
        LiteralKind::Duration => DataType::Duration,
    }
}

/// Whether a literal of this kind can stand for a value of the type.
pub fn literal_can_be(kind: LiteralKind, wanted: &DataType) -> bool {
    use DataType::*;
    match kind {
        LiteralKind::String => matches!(wanted, Ascii | Text | Inet | Date | Time | Timestamp),
        LiteralKind::Integer => {
            wanted.is_number() || matches!(wanted, Counter | Date | Time | Timestamp | Duration)
        }
        LiteralKind::Float => matches!(wanted, Float | Double | Decimal),
        LiteralKind::Boolean => *wanted == Boolean,
        LiteralKind::Uuid => matches!(wanted, Uuid | TimeUuid),
        LiteralKind::Blob => *wanted == Blob,
        LiteralKind::Duration => *wanted == Duration,
    }
}

impl Compiler<'_, '_> {
    /// The type that an expression has wherever it stands. Literals and markers have none.
    pub(super) fn natural_type(&mut self, expr: &Expr) -> Option<DataType> {
        if let Some(known) = self.natural_types.get(&(expr as _)) {
            return known.clone();
        }
        let natural = self.infer(expr, Self::natural_type);
        self.natural_types.insert(expr, natural.clone());
        natural
    }

    /// Like `natural_type`, but a literal counts as the type that it has when nothing else decides.
    pub(super) fn likely_type(&mut self, expr: &Expr) -> Option<DataType> {
        match expr {
            Expr::Literal(literal) => Some(literal_type(literal)),
            Expr::List(_) | Expr::Set(_) | Expr::Map(_) | Expr::Tuple(_) => {
                self.natural_type(expr).or_else(|| self.infer(expr, Self::likely_type))
            }
            _ => self.natural_type(expr),
        }
    }

    /// Infers the type of an expression. `part` gives the types of the parts of a collection or tuple.
    fn infer(&mut self, expr: &Expr, part: fn(&mut Self, &Expr) -> Option<DataType>) -> Option<DataType> {
        let mut common = |all: &mut dyn Iterator<Item = &Expr>| {
            let types = all.filter_map(|one| part(self, one));
            types
                .reduce(|a, b| if is_assignable(&a, &b) && b != DataType::Blob { b } else { a })
                .map(DataType::freeze)
        };
        match expr {
            Expr::Null | Expr::Literal(_) | Expr::Marker(_) => None,
            Expr::Column(name) => {
                let column = self.table.column(name).map(|column| &column.data_type);
                column.or_else(|| self.alias(name).map(|(_, data_type)| data_type)).cloned()
            }
            Expr::Compare(..)
            | Expr::Between(..)
            | Expr::IsNull(_)
            | Expr::Not(_)
            | Expr::And(_)
            | Expr::Or(_) => Some(DataType::Boolean),
            Expr::Case(_) => self.type_of_choice(expr),
            Expr::Call(..) if coalesced(expr).is_some() => self.type_of_choice(expr),
            Expr::Narrowed { call, .. } => self.natural_type(call),
            Expr::List(all) => Some(DataType::list(common(&mut all.iter())?, true)),
            Expr::Set(all) => Some(DataType::set(common(&mut all.iter())?, true)),
            Expr::Map(entries) => {
                let key = common(&mut entries.iter().map(|entry| &entry.0))?;
                Some(DataType::map(key, common(&mut entries.iter().map(|entry| &entry.1))?, true))
            }
            Expr::Tuple(only) if only.len() == 1 => part(self, &only[0]),
            Expr::Tuple(all) => all
                .iter()
                .map(|one| part(self, one).map(DataType::freeze))
                .collect::<Option<_>>()
                .map(DataType::Tuple),
            Expr::Hint(hint, _) => resolve_type(hint, self.planner.schema, &self.table.keyspace).ok(),
            Expr::Cast(_, to) => Some(to.clone()),
            Expr::CellTime(kind, of) => {
                let is_multi_cell = self.natural_type(of)?.is_multi_cell();
                Some(CellTimes { kind: *kind, value: Term::Constant(None), is_multi_cell }.data_type())
            }
            Expr::Field(of, _) | Expr::Element(of, _) | Expr::Range(of, ..) => {
                Some(part_type(expr, &self.natural_type(of)?).ok()?.1)
            }
            Expr::CountRows | Expr::Call(..) | Expr::Negate(_) | Expr::Arithmetic(..) => {
                Some(self.resolve_overload(expr, None).ok()?.result)
            }
        }
    }

    /// Rates an expression as the argument for a parameter of type `wanted`.
    fn assignability(&mut self, expr: &Expr, wanted: &DataType) -> Assignability {
        let key = (expr as _, wanted.clone());
        if let Some(known) = self.assignabilities.get(&key) {
            return *known;
        }
        let assignability = match expr {
            Expr::Null if *wanted == DataType::Counter => Assignability::NotAssignable,
            Expr::Null | Expr::Marker(_) => Assignability::Weak,
            Expr::Literal(literal) if !literal_can_be(literal.kind, wanted) => Assignability::NotAssignable,
            Expr::Literal(literal) if literal_type(literal) == *wanted => Assignability::Exact,
            Expr::Literal(_) => Assignability::Weak,
            Expr::Tuple(only) if only.len() == 1 && !matches!(wanted, DataType::Tuple(_)) => {
                self.assignability(&only[0], wanted)
            }
            // Overloads differ only in scalar types, so the parts are checked later, once an overload is
            // chosen.
            Expr::List(_) | Expr::Set(_) | Expr::Map(_) | Expr::Tuple(_) if wanted.is_scalar() => {
                Assignability::NotAssignable
            }
            Expr::List(_) | Expr::Set(_) | Expr::Map(_) | Expr::Tuple(_) => Assignability::Weak,
            Expr::Call(..) | Expr::Negate(_) | Expr::Arithmetic(..) if !self.selecting => self
                .resolve_overload(expr, Some(wanted))
                .map_or(Assignability::Weak, |function| type_assignability(&function.result, wanted)),
            // An expression without a type passes here, because compiling it gives the better error message.
            _ => self
                .natural_type(expr)
                .map_or(Assignability::Weak, |found| type_assignability(&found, wanted)),
        };
        self.assignabilities.insert(key, assignability);
        assignability
    }

    /// The type that the vectors among these arguments share. Literals alone are taken as floats.
    fn vector_type(&mut self, arguments: &[&Expr]) -> Option<DataType> {
        let listed = |argument: &&Expr| match argument {
            Expr::List(all) if !all.is_empty() => Some(DataType::vector(DataType::Float, all.len() as u32)),
            _ => None,
        };
        let mut others = arguments.iter().filter(|argument| listed(argument).is_none());
        others.find_map(|argument| self.natural_type(argument)).or_else(|| arguments.iter().find_map(listed))
    }

    /// Resolves a call, cast or operator to one overload, or says why there is none.
    pub(super) fn resolve_overload(&mut self, call: &Expr, wanted: Option<&DataType>) -> Result<Function> {
        if counts_rows(call) {
            return Ok(function::count_rows());
        }
        let arguments = call.children();
        let first = match (call, arguments.first()) {
            (Expr::Call(name, _), _) if Similarity::of_function(&name.name).is_some() => {
                self.vector_type(&arguments)
            }
            (Expr::Call(..), Some(first)) => self.likely_type(first),
            (Expr::Arithmetic(..), Some(first @ (Expr::Call(..) | Expr::Column(_)))) => {
                self.natural_type(first)
            }
            _ => None,
        };
        // An unknown column is a likelier mistake than what its lack of a type would be reported as.
        if let (None, Some(Expr::Column(name))) = (&first, arguments.first())
            && self.alias(name).is_none()
        {
            column_index(self.table, name)?;
        }
        let overloads = function::overloads(call, first.as_ref(), wanted, self.table)?;
        let wanted = wanted.filter(|_| !self.selecting && overloads.len() > 1);
        let (mut exact, mut possible) = (Vec::new(), Vec::new());
        for function in overloads.iter().filter(|function| function.parameters.len() == arguments.len()) {
            if wanted.is_some_and(|wanted| !is_assignable(&function.result, wanted)) {
                continue;
            }
            let ratings = arguments
                .iter()
                .zip(&function.parameters)
                .map(|(given, wanted)| self.assignability(given, wanted));
            match ratings.min().unwrap_or(Assignability::Exact) {
                Assignability::Exact => exact.push(function),
                Assignability::Weak => possible.push(function),
                Assignability::NotAssignable => {}
            }
        }
        // Several overloads can match exactly, because nested arithmetic on literals can be done in any
        // number type. The one that works in the wanted type is preferred, so that no operand wraps in a
        // narrower one.
        let preference = |function: &&Function| {
            let alike = function.parameters.iter().filter(|parameter| **parameter == function.result);
            (Some(&function.result) == wanted, alike.count())
        };
        if let Some(best) = exact.into_iter().rev().max_by_key(preference) {
            return Ok(best.clone());
        }
        if let [only] = possible[..] {
            return Ok(only.clone());
        }
        // If several overloads match weakly, an operator works in the type that its place requires.
        let has_marker = arguments.iter().any(|argument| matches!(argument, Expr::Marker(_)));
        let uniform = |function: &&&Function| function.parameters.iter().all(|it| Some(it) == wanted);
        if let (Expr::Arithmetic(..), false, Some(function)) =
            (call, has_marker, possible.iter().find(uniform))
        {
            return Ok(Function::clone(function));
        }
        if let (Expr::Negate(_), Some(DataType::Counter), false) = (call, wanted, has_marker)
            && let Some(function) =
                possible.iter().find(|function| function.parameters[0] == DataType::BigInt)
        {
            return Ok(Function::clone(function));
        }
        for argument in &arguments {
            match argument {
                Expr::Column(name) if self.alias(name).is_none() => _ = column_index(self.table, name)?,
                Expr::Call(..) | Expr::Case(_) | Expr::Narrowed { .. }
                    if self.selecting && self.natural_type(argument).is_none() =>
                {
                    self.compile(argument, None, &"[selection]")?;
                }
                _ => {}
            }
        }
        ensure!(possible.is_empty(), "{} is ambiguous; state an argument's type, as in (int)?", brief(call));
        match &overloads[..] {
            few @ ([_] | [_, _] | [_, _, _]) => {
                let forms: Vec<_> = few.iter().map(Function::to_string).collect();
                refuse!("the types in {} do not fit {}", brief(call), forms.join(" or "))
            }
            [one, ..] if one.is("time_bucket") => refuse!(
                "{} takes a duration and then a time, as in time_bucket(5m, ts); unless that is a date, a zone may follow",
                brief(call)
            ),
            _ => refuse!("{} is not defined for these types", brief(call)),
        }
    }
}
