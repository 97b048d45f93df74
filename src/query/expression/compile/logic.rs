//! Compiles conditions, CASE and `coalesce`.
//!
//! Their operands must have one type. That is the type of those that have their own, widened where they are numbers of
//! different types. Literals and markers then take it.

use super::overload::{literal_can_be, literal_type};
use super::{Compiler, coalesced};
use crate::cql::ast::{Case, Expr, LiteralKind, Operator};
use crate::error::Result;
use crate::query::expression::label::brief;
use crate::query::expression::{Logic, Term, comparison};
use crate::query::function;
use crate::query::typing::is_assignable;
use crate::types::DataType;

fn results(case: &Case) -> Vec<&Expr> {
    case.branches.iter().map(|(_, then)| then).chain(&case.otherwise).collect()
}

/// The type that can hold the values of both, if there is one.
fn union(a: DataType, b: DataType) -> Option<DataType> {
    use DataType::*;
    match (&a, &b) {
        _ if a == b => Some(a),
        _ if a.is_number() && b.is_number() => {
            // A float has too few digits for an integer.
            Some(function::wider(&[a, b])).map(|wider| if wider == Float { Double } else { wider })
        }
        (Timestamp | TimeUuid | Date, Timestamp | TimeUuid | Date) => Some(Timestamp),
        (Blob, _) | (_, Blob) => None,
        _ if is_assignable(&a, &b) => Some(b),
        _ => is_assignable(&b, &a).then_some(a),
    }
}

impl Compiler<'_, '_> {
    /// The type of a CASE or a `coalesce`, if its results settle one.
    pub(super) fn type_of_choice(&mut self, expr: &Expr) -> Option<DataType> {
        match expr {
            Expr::Case(case) => self.common_type(&results(case)).ok()?,
            _ => self.common_type(&Vec::from_iter(coalesced(expr)?)).ok()?,
        }
    }

    /// The type as which all the operands can be taken. It is `None` if they are all markers or null.
    fn common_type(&mut self, operands: &[&Expr]) -> Result<Option<DataType>> {
        let (own, others): (Vec<_>, Vec<_>) = operands.iter().partition(|it| self.natural_type(it).is_some());
        let mut common: Option<DataType> = None;
        for operand in own.into_iter().chain(others).map(|operand: &Expr| operand.unbracketed()) {
            let found = match (operand, &common) {
                // An integer may be too large for the other operands' type, and any other literal just takes it.
                (Expr::Literal(literal), Some(common))
                    if literal_can_be(literal.kind, common)
                        && !(literal.kind == LiteralKind::Integer && common.is_integer()) =>
                {
                    continue;
                }
                (Expr::Literal(literal), _) if literal.kind == LiteralKind::String => DataType::Text,
                (Expr::Literal(literal), _) => literal_type(literal),
                (Expr::List(_) | Expr::Set(_) | Expr::Map(_) | Expr::Tuple(_), Some(_)) => continue,
                _ => match self.likely_type(operand) {
                    Some(DataType::Counter) => DataType::BigInt,
                    Some(found) => found.freeze(),
                    // Compiling an unknown column or a wrong call gives the error that says so.
                    None if !operand.is_constant() => self.compile(operand, None, &"[selection]")?.1,
                    None => continue,
                },
            };
            common = Some(match common {
                None => found,
                Some(known) => match union(known.clone(), found.clone()) {
                    Some(both) => both,
                    None => {
                        refuse!("{} is {found}, which does not go with {known}; use CAST", brief(operand))
                    }
                },
            });
        }
        Ok(common)
    }

    /// Compiles operands as their common type. `fallback` is the type to use if they settle none.
    fn alike(&mut self, operands: &[&Expr], fallback: Option<&DataType>) -> Result<(Vec<Term>, DataType)> {
        let Some(common) = self.common_type(operands)?.or(fallback.cloned()) else {
            refuse!("the type of {0} is unknown; state it, as in (int){0}", brief(operands[0]));
        };
        // A marker is named after what it is compared with.
        let name = operands.iter().find(|it| !it.is_constant()).map_or("[selection]".into(), |it| brief(it));
        let mut terms = Vec::new();
        for operand in operands {
            let needs_cast =
                |own: &DataType| *own != common && (own.is_number() == common.is_number()) && own.is_scalar();
            let cast =
                self.natural_type(operand).filter(needs_cast).and_then(|own| function::cast(&own, &common));
            terms.push(match cast {
                Some(cast) => {
                    let own = self.value(operand, &cast.parameters[0], &name)?;
                    own.cast(cast)
                }
                None => self.value(operand, &common, &name)?,
            });
        }
        Ok((terms, common))
    }

    pub fn condition(&mut self, expr: &Expr) -> Result<Term> {
        let was_selecting = std::mem::replace(&mut self.selecting, true);
        let compiled = self.value(expr, &DataType::Boolean, &"a condition");
        self.selecting = was_selecting;
        compiled
    }

    pub(super) fn logic(&mut self, expr: &Expr, wanted: Option<&DataType>) -> Result<(Term, DataType)> {
        self.planner.is_extension = true;
        let mut conditions =
            |all: &[Expr]| all.iter().map(|it| self.condition(it)).collect::<Result<Vec<_>>>();
        let (logic, operands) = match expr {
            Expr::And(all) => (Logic::And, conditions(all)?),
            Expr::Or(all) => (Logic::Or, conditions(all)?),
            Expr::Not(one) => (Logic::Not, conditions(std::slice::from_ref(one))?),
            Expr::IsNull(one) => (Logic::IsNull, self.alike(&[one], Some(&DataType::Blob))?.0),
            Expr::Between(..) => {
                let (operands, common) = self.alike(&expr.children(), None)?;
                (Logic::Between(common), operands)
            }
            Expr::Compare(left, operator, right) => self.comparison(left, *operator, right)?,
            Expr::Case(case) => return self.case(case, wanted),
            _ => {
                let arguments = expr.children();
                ensure!(!arguments.is_empty(), "coalesce needs an argument");
                let (operands, common) = self.alike(&arguments, wanted)?;
                return Ok((Term::Logic(Logic::Coalesce.into(), operands), common));
            }
        };
        Ok((Term::Logic(logic.into(), operands), DataType::Boolean))
    }

    fn comparison(&mut self, left: &Expr, operator: Operator, right: &Expr) -> Result<(Logic, Vec<Term>)> {
        if let Some(comparison) = comparison(operator) {
            let pairs: Vec<_> = match (left.unbracketed(), right.unbracketed()) {
                (Expr::Tuple(lefts), Expr::Tuple(rights)) => {
                    ensure!(
                        lefts.len() == rights.len(),
                        "{} takes tuples of {} values",
                        brief(left),
                        lefts.len()
                    );
                    lefts.iter().zip(rights).collect()
                }
                _ => vec![(left, right)],
            };
            let (mut operands, mut types) = (Vec::new(), Vec::new());
            for (left, right) in pairs {
                let (pair, common) = self.alike(&[left, right], None)?;
                let has_order = matches!(operator, Operator::Equal | Operator::NotEqual)
                    || !common.contains(&|part| *part == DataType::Duration);
                ensure!(has_order, "{} holds a duration, and durations have no order", brief(left));
                operands.extend(pair);
                types.push(common);
            }
            return Ok((Logic::Compare(comparison, types), operands));
        }
        if let (Operator::In, Expr::List(all)) = (operator, right) {
            let (operands, common) = self.alike(&Vec::from_iter([left].into_iter().chain(all)), None)?;
            return Ok((Logic::In(common), operands));
        }
        let (subject, data_type) = self.compile(left, None, &"[selection]")?;
        if operator == Operator::In {
            let list_type = DataType::list(data_type.freeze(), false);
            let list = self.value(right, &list_type, &format_args!("in({})", brief(left)))?;
            return Ok((Logic::Contains(list_type, false), vec![list, subject]));
        }
        let is_key = operator == Operator::ContainsKey;
        let part =
            self.value(right, super::contained_type(&brief(left), &data_type, is_key)?, &brief(left))?;
        Ok((Logic::Contains(data_type, is_key), vec![subject, part]))
    }

    fn case(&mut self, case: &Case, wanted: Option<&DataType>) -> Result<(Term, DataType)> {
        let whens = case.branches.iter().map(|(when, _)| when);
        let (tests, subject_type) = match &case.subject {
            Some(subject) => {
                let (tests, common) =
                    self.alike(&Vec::from_iter([subject].into_iter().chain(whens)), None)?;
                (tests, Some(common))
            }
            None => (whens.map(|when| self.condition(when)).collect::<Result<_>>()?, None),
        };
        let (results, data_type) = self.alike(&results(case), wanted)?;
        let (mut tests, mut results) = (tests.into_iter(), results.into_iter());
        let mut operands: Vec<_> = tests.by_ref().take(subject_type.is_some().into()).collect();
        operands.extend(tests.zip(results.by_ref()).flat_map(<[Term; 2]>::from));
        operands.push(results.next().unwrap_or(Term::Constant(None)));
        Ok((Term::Logic(Logic::Case(subject_type).into(), operands), data_type))
    }
}
