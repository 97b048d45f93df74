//! The grammar of WHERE and IF clauses.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::opt;
use nom::sequence::{preceded, separated_pair, terminated};

use super::expression::{arithmetic, marker, term, tuple};
use super::input::{Input, Parsed, Rule, commas, list, lit, name, parens};
use super::logic::negation;
use crate::cql::ast::{Accessor, ColumnPart, Condition, Expr, IfClause, LeftHandSide, Operator, Relation};

/// Parses a WHERE clause into conditions that must all hold. Nesting is flattened, so an `All` never directly
/// holds an `All`, nor an `Any` an `Any`.
pub fn conditions(i: Input) -> Parsed<Vec<Condition>> {
    let (i, alternatives) = list("OR", list("AND", factor)).parse(i)?;
    let mut alternatives: Vec<Vec<_>> =
        alternatives.into_iter().map(|factors| factors.into_iter().flatten().collect()).collect();
    if alternatives.len() == 1 {
        return Ok((i, alternatives.swap_remove(0)));
    }
    let flattened = alternatives.into_iter().flat_map(|all| match <[Condition; 1]>::try_from(all) {
        Ok([Condition::Any(inner)]) => inner,
        Ok(only) => only.into(),
        Err(all) => vec![Condition::All(all)],
    });
    Ok((i, vec![Condition::Any(flattened.collect())]))
}

/// One of Cassandra's relations, conditions in brackets, or failing those any expression.
fn factor(i: Input) -> Parsed<Vec<Condition>> {
    let bracketed = |i| match Input::sees(i, "(") {
        true => parens(|i| Input::nested(i, conditions)).parse(i),
        false => Err(i.mismatch()),
    };
    // The `a > 1` in `a > 1 + b` is no relation, nor is the `(a)` in `(a) > b` a condition.
    let continuations = [
        "+", "-", "*", "/", "%", "=", "!=", "<", "<=", ">", ">=", "IS", "IN", "NOT", "BETWEEN", "LIKE",
        "ILIKE",
    ];
    match opt(alt((relation, bracketed))).parse(i)? {
        (rest, Some(conditions)) if !continuations.iter().any(|it| rest.sees(it)) => Ok((rest, conditions)),
        _ => i.nested(|i| negation(i, arithmetic)).map(|(i, expr)| (i, vec![Condition::Other(expr)])),
    }
}

fn relation(i: Input) -> Parsed<Vec<Condition>> {
    let names = || parens(list(",", name));
    let (i, left) = if i.sees("TOKEN") {
        names().map(LeftHandSide::Token).parse(i.next())?
    } else if i.sees("(") {
        names().map(LeftHandSide::Tuple).parse(i)?
    } else {
        let (i, column) = name(i)?;
        let (i, accessor) = if i.sees(".") { (i, Accessor::Whole) } else { accessor(i)? };
        (i, LeftHandSide::Column(ColumnPart { column, accessor }))
    };
    let value = if matches!(left, LeftHandSide::Tuple(_)) { tuple_or_marker } else { term };
    let relate = |operator, value| {
        Condition::Relation(Relation { left: left.clone(), operator, value, is_from_between: true })
    };
    if let (i, true) = i.accept("BETWEEN") {
        let (i, (low, high)) = separated_pair(value, lit("AND"), value).parse(i)?;
        return Ok((i, vec![relate(Operator::GreaterOrEqual, low), relate(Operator::LessOrEqual, high)]));
    }
    let (i, (operator, value)) = match &left {
        LeftHandSide::Column(ColumnPart { accessor: Accessor::Whole, .. }) => {
            alt((test(value), containment)).parse(i)?
        }
        LeftHandSide::Tuple(_) => test(value).parse(i)?,
        _ => (comparison, term).parse(i)?,
    };
    Ok((i, vec![Condition::Relation(Relation { left, operator, value, is_from_between: false })]))
}

fn tuple_or_marker(i: Input) -> Parsed<Expr> {
    alt((tuple, marker)).parse(i)
}

pub fn comparison(i: Input) -> Parsed<Operator> {
    use Operator::*;
    let comparisons = [
        ("=", Equal),
        ("<", Less),
        ("<=", LessOrEqual),
        (">", Greater),
        (">=", GreaterOrEqual),
        ("!=", NotEqual),
    ];
    i.choose(&comparisons)
}

/// A comparison with a value, or membership in a list of them.
fn test<'a>(value: fn(Input) -> Parsed<Expr>) -> impl Rule<'a, (Operator, Expr)> {
    let membership = |i: Input<'a>| i.choose(&[("IN", Operator::In), ("NOT IN", Operator::NotIn)]);
    alt(((comparison, value), (membership, alt((parens(commas(value)).map(Expr::List), marker)))))
}

fn containment(i: Input) -> Parsed<(Operator, Expr)> {
    let key = preceded(lit("KEY"), term).map(|key| (Operator::ContainsKey, key));
    preceded(lit("CONTAINS"), alt((key, term.map(|value| (Operator::Contains, value))))).parse(i)
}

fn accessor(i: Input) -> Parsed<Accessor> {
    if i.sees("[") {
        terminated(term, lit("]")).map(Accessor::Element).parse(i.next())
    } else if i.sees(".") {
        name.map(Accessor::Field).parse(i.next())
    } else {
        Ok((i, Accessor::Whole))
    }
}

pub fn part(i: Input) -> Parsed<ColumnPart> {
    (name, accessor).map(|(column, accessor)| ColumnPart { column, accessor }).parse(i)
}

/// The optional IF clause of an UPDATE or DELETE.
pub fn if_clause(i: Input) -> Parsed<IfClause> {
    let (i, true) = i.accept("IF") else { return Ok((i, IfClause::None)) };
    let relation = |i| {
        let (i, part) = part(i)?;
        let (i, (operator, value)) = match part.accessor {
            Accessor::Whole => alt((test(term), containment)).parse(i)?,
            _ => test(term).parse(i)?,
        };
        Ok((i, Relation { left: LeftHandSide::Column(part), operator, value, is_from_between: false }))
    };
    // A column may be called `exists`.
    alt((list("AND", relation).map(IfClause::Relations), lit("EXISTS").map(|()| IfClause::Exists))).parse(i)
}
