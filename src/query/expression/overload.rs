//! Which types an expression can have, and which overload of a function a call means.

use super::compile::{brief, part_type};
use super::label::counts_rows;
use super::{CellTimes, Compiler, Term};
use crate::cql::ast::{Expr, Literal, LiteralKind};
use crate::error::Result;
use crate::query::define::resolve_type;
use crate::query::function::{self, Function};
use crate::query::planner::column_index;
use crate::types::{DataType, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    Weak,
    Exact,
}

/// Whether the bytes of one type are valid as they stand where another is wanted.
pub fn is_assignable(found: &DataType, wanted: &DataType) -> bool {
    type_fit(found, wanted) != Fit::No
}

fn type_fit(found: &DataType, wanted: &DataType) -> Fit {
    use DataType::*;
    let parts = |count| {
        let pairs = found.part_types().zip(wanted.part_types()).take(count);
        pairs.map(|(found, wanted)| type_fit(found, wanted)).min().unwrap_or(Fit::Exact)
    };
    match (found, wanted) {
        _ if found == wanted => Fit::Exact,
        (List { .. }, List { .. }) | (Set { .. }, Set { .. }) => parts(1),
        (Map { .. }, Map { .. }) => parts(2),
        (Tuple(some), Tuple(all)) if some.len() <= all.len() => parts(some.len()).min(Fit::Weak),
        (User { definition: one, .. }, User { definition: other, .. }) if one == other => Fit::Exact,
        (_, Blob)
        | (Ascii, Text)
        | (TimeUuid, Uuid)
        | (Int | BigInt | Timestamp, VarInt)
        | (Int, Date)
        | (BigInt, Timestamp | Time | Counter)
        | (Timestamp, BigInt) => Fit::Weak,
        _ => Fit::No,
    }
}

/// The type that a literal has when nothing else decides.
fn literal_type(Literal { kind, text }: &Literal) -> DataType {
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

/// Whether a literal of this kind can spell a value of the type.
pub fn spells(kind: LiteralKind, wanted: &DataType) -> bool {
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

    /// The same, but a literal counts as its likeliest type.
    fn likely_type(&mut self, expr: &Expr) -> Option<DataType> {
        match expr {
            Expr::Literal(literal) => Some(literal_type(literal)),
            Expr::List(_) | Expr::Set(_) | Expr::Map(_) | Expr::Tuple(_) => {
                self.natural_type(expr).or_else(|| self.infer(expr, Self::likely_type))
            }
            _ => self.natural_type(expr),
        }
    }

    fn infer(&mut self, expr: &Expr, part: fn(&mut Self, &Expr) -> Option<DataType>) -> Option<DataType> {
        let mut common = |all: &mut dyn Iterator<Item = &Expr>| {
            let types = all.filter_map(|one| part(self, one));
            types
                .reduce(|a, b| if is_assignable(&a, &b) && b != DataType::Blob { b } else { a })
                .map(DataType::freeze)
        };
        match expr {
            Expr::Null | Expr::Literal(_) | Expr::Marker(_) => None,
            Expr::Column(name) => Some(self.table.column(name)?.data_type.clone()),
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
                let many = self.natural_type(of)?.is_multi_cell();
                Some(CellTimes { kind: *kind, value: Term::Constant(None), many }.data_type())
            }
            Expr::Field(of, _) | Expr::Element(of, _) | Expr::Range(of, ..) => {
                Some(part_type(expr, &self.natural_type(of)?).ok()?.1)
            }
            Expr::CountRows | Expr::Call(..) | Expr::Negate(_) | Expr::Arithmetic(..) => {
                Some(self.choose(expr, None).ok()?.result)
            }
        }
    }

    fn fit(&mut self, expr: &Expr, wanted: &DataType) -> Fit {
        let key = (expr as _, wanted.clone());
        if let Some(known) = self.fits.get(&key) {
            return *known;
        }
        let fit = match expr {
            Expr::Null if *wanted == DataType::Counter => Fit::No,
            Expr::Null | Expr::Marker(_) => Fit::Weak,
            Expr::Literal(literal) if !spells(literal.kind, wanted) => Fit::No,
            Expr::Literal(literal) if literal_type(literal) == *wanted => Fit::Exact,
            Expr::Literal(_) => Fit::Weak,
            Expr::Tuple(only) if only.len() == 1 && !matches!(wanted, DataType::Tuple(_)) => {
                self.fit(&only[0], wanted)
            }
            // Overloads differ only in scalar types, so the parts can wait until one is chosen.
            Expr::List(_) | Expr::Set(_) | Expr::Map(_) | Expr::Tuple(_) if wanted.is_scalar() => Fit::No,
            Expr::List(_) | Expr::Set(_) | Expr::Map(_) | Expr::Tuple(_) => Fit::Weak,
            Expr::Call(..) | Expr::Negate(_) | Expr::Arithmetic(..) if !self.selecting => self
                .choose(expr, Some(wanted))
                .map_or(Fit::Weak, |function| type_fit(&function.result, wanted)),
            // If it has no type, compiling it says why.
            _ => self.natural_type(expr).map_or(Fit::Weak, |found| type_fit(&found, wanted)),
        };
        self.fits.insert(key, fit);
        fit
    }

    /// The one function that a call, cast or operator can mean.
    pub(super) fn choose(&mut self, call: &Expr, wanted: Option<&DataType>) -> Result<Function> {
        if counts_rows(call) {
            return Ok(function::count_rows());
        }
        let arguments = call.children();
        let first = if let Expr::Call(..) = call {
            arguments.first().and_then(|first| self.likely_type(first))
        } else {
            None
        };
        let overloads = function::overloads(call, first.as_ref(), wanted, self.table)?;
        let wanted = wanted.filter(|_| !self.selecting && overloads.len() > 1);
        let (mut exact, mut possible) = (Vec::new(), Vec::new());
        for function in overloads.iter().filter(|function| function.parameters.len() == arguments.len()) {
            if wanted.is_some_and(|wanted| !is_assignable(&function.result, wanted)) {
                continue;
            }
            let fits =
                arguments.iter().zip(&function.parameters).map(|(given, wanted)| self.fit(given, wanted));
            match fits.min().unwrap_or(Fit::Exact) {
                Fit::Exact => exact.push(function),
                Fit::Weak => possible.push(function),
                Fit::No => {}
            }
        }
        // Arithmetic on literals fits every number type exactly. It must not wrap in one narrower than the result.
        let likeness = |function: &&Function| {
            let alike = function.parameters.iter().filter(|parameter| **parameter == function.result);
            (Some(&function.result) == wanted, alike.count())
        };
        if let Some(best) = exact.into_iter().rev().max_by_key(likeness) {
            return Ok(best.clone());
        }
        if let [only] = possible[..] {
            return Ok(only.clone());
        }
        // In doubt, an operator works in the type of the place where its result goes.
        let is_open = arguments.iter().any(|argument| matches!(argument, Expr::Marker(_)));
        let uniform = |function: &&&Function| function.parameters.iter().all(|it| Some(it) == wanted);
        if let (Expr::Arithmetic(..), false, Some(function)) = (call, is_open, possible.iter().find(uniform))
        {
            return Ok(Function::clone(function));
        }
        for argument in &arguments {
            match argument {
                Expr::Column(name) => _ = column_index(self.table, name)?,
                Expr::Call(..) if self.selecting && self.natural_type(argument).is_none() => {
                    self.choose(argument, None)?;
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
            _ => refuse!("{} is not defined for these types", brief(call)),
        }
    }
}
