//! WHERE and IF clauses.

use nom::Parser;
use nom::branch::alt;
use nom::sequence::{preceded, separated_pair, terminated};

use super::expression::{marker, term, tuple};
use super::input::{Input, Parsed, Rule, commas, list, lit, name, parens};
use crate::cql::ast::{Condition, Expr, Guard, Operator, Part, Relation, Subject, Within};

/// The conditions that must all hold. An `All` never directly holds an `All`, nor an `Any` an `Any`.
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

fn factor(i: Input) -> Parsed<Vec<Condition>> {
    if !i.sees("(") {
        return relation(i);
    }
    alt((relation, parens(|i| Input::nested(i, conditions)))).parse(i)
}

fn relation(i: Input) -> Parsed<Vec<Condition>> {
    let names = || parens(list(",", name));
    let (i, subject) = if i.sees("TOKEN") {
        names().map(Subject::Token).parse(i.next())?
    } else if i.sees("(") {
        names().map(Subject::Columns).parse(i)?
    } else {
        let (i, column) = name(i)?;
        let (i, within) = if i.sees(".") { (i, Within::Whole) } else { within(i)? };
        (i, Subject::Part(Part { column, within }))
    };
    if i.sees("LIKE") {
        return Err(i.unsupported("LIKE needs a SASI index, which is"));
    }
    if i.sees("IS") {
        i.expect("IS NOT NULL")?;
        return Err(i.unsupported("IS NOT NULL belongs to materialized views, which are"));
    }
    let value = if matches!(subject, Subject::Columns(_)) { tuple_or_marker } else { term };
    let relate =
        |operator, value| Condition::Relation(Relation { subject: subject.clone(), operator, value });
    if let (i, true) = i.flag("BETWEEN") {
        let (i, (low, high)) = separated_pair(value, lit("AND"), value).parse(i)?;
        return Ok((i, vec![relate(Operator::GreaterOrEqual, low), relate(Operator::LessOrEqual, high)]));
    }
    let (i, (operator, value)) = match &subject {
        Subject::Part(Part { within: Within::Whole, .. }) => alt((test(value), containment)).parse(i)?,
        Subject::Columns(_) => test(value).parse(i)?,
        _ => (comparison, term).parse(i)?,
    };
    Ok((i, vec![Condition::Relation(Relation { subject, operator, value })]))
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

fn within(i: Input) -> Parsed<Within> {
    if i.sees("[") {
        terminated(term, lit("]")).map(Within::Element).parse(i.next())
    } else if i.sees(".") {
        name.map(Within::Field).parse(i.next())
    } else {
        Ok((i, Within::Whole))
    }
}

pub fn part(i: Input) -> Parsed<Part> {
    (name, within).map(|(column, within)| Part { column, within }).parse(i)
}

/// The optional IF clause of an UPDATE or DELETE.
pub fn guard(i: Input) -> Parsed<Guard> {
    let (i, true) = i.flag("IF") else { return Ok((i, Guard::None)) };
    let relation = |i| {
        let (i, part) = part(i)?;
        let (i, (operator, value)) = match part.within {
            Within::Whole => alt((test(term), containment)).parse(i)?,
            _ => test(term).parse(i)?,
        };
        Ok((i, Relation { subject: Subject::Part(part), operator, value }))
    };
    // A column may be called `exists`.
    alt((list("AND", relation).map(Guard::Relations), lit("EXISTS").map(|()| Guard::Exists))).parse(i)
}
