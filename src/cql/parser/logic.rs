//! The grammar of expressions that are true or false, and of CASE.
//!
//! From the operator that binds most loosely: OR, AND, NOT, and then the comparisons and tests. None of their
//! words is newly reserved, so each is a keyword only where no name could stand.

use nom::Parser;
use nom::sequence::{preceded, separated_pair};

use super::input::{Input, Parsed, clause, commas, lit, name, parens};
use crate::cql::TokenKind;
use crate::cql::ast::{Case, Expr, Name, Operator};

/// The rule for an operand. It is passed in, because operands hold expressions in turn.
pub type Operand = fn(Input) -> Parsed<Expr>;

/// The words that can follow an expression and are not reserved.
const FOLLOWING_WORDS: [&str; 16] = [
    "ANN", "BETWEEN", "BYPASS", "CONTAINS", "ELSE", "END", "ESCAPE", "FILL", "GROUP", "HAVING", "ILIKE",
    "LIKE", "OFFSET", "PER", "THEN", "WHEN",
];

pub fn disjunction(i: Input, operand: Operand) -> Parsed<Expr> {
    joined(i, "OR", Expr::Or, &|i| joined(i, "AND", Expr::And, &|i| negation(i, operand)))
}

fn joined<'a>(
    i: Input<'a>,
    word: &str,
    join: fn(Vec<Expr>) -> Expr,
    part: &dyn Fn(Input<'a>) -> Parsed<'a, Expr>,
) -> Parsed<'a, Expr> {
    let (mut i, first) = part(i)?;
    if !i.sees(word) {
        return Ok((i, first));
    }
    let mut parts = vec![first];
    while i.sees(word) {
        let (rest, next) = part(i.next())?;
        parts.push(next);
        i = rest;
    }
    Ok((i, join(parts)))
}

/// An operand with any one test after it, and any NOTs before it.
pub fn negation(i: Input, operand: Operand) -> Parsed<Expr> {
    if i.sees("NOT") {
        let (i, inner) = i.next().nested(|i| negation(i, operand))?;
        return Ok((i, Expr::Not(inner.into())));
    }
    let (i, left) = operand(i)?;
    let (is_negated, (i, test)) = if i.sees("IS") {
        let (i, is_negated) = i.next().accept("NOT");
        (is_negated, (i.expect("NULL")?, Expr::IsNull(left.into())))
    } else if i.sees("NOT") && ["IN", "BETWEEN", "LIKE", "ILIKE"].iter().any(|word| i.next().sees(word)) {
        (true, test(i.next(), left, operand)?)
    } else {
        (false, test(i, left, operand)?)
    };
    Ok((i, if is_negated { Expr::Not(test.into()) } else { test }))
}

fn test(i: Input, left: Expr, operand: Operand) -> Parsed<Expr> {
    let (left, after) = (Box::new(left), i.next());
    if i.sees("BETWEEN") {
        let (i, (low, high)) = separated_pair(operand, lit("AND"), operand).parse(after)?;
        return Ok((i, Expr::Between(left, low.into(), high.into())));
    }
    if let Some(function) = ["like", "ilike"].into_iter().find(|word| i.sees(word)) {
        let (i, (pattern, escape)) = (operand, clause("ESCAPE", operand)).parse(after)?;
        let arguments = [*left, pattern].into_iter().chain(escape).collect();
        return Ok((i, Expr::Call(Name { keyspace: None, name: function.into() }, arguments)));
    }
    let (operator, (i, right)) = if i.sees("IN") {
        let mut list = parens(commas(|i| Input::nested(i, operand))).map(Expr::List);
        (Operator::In, if after.sees("?") || after.sees(":") { operand(after) } else { list.parse(after) }?)
    } else if i.sees("CONTAINS") && after.sees("KEY") && starts_operand(after.next()) {
        (Operator::ContainsKey, operand(after.next())?)
    } else if i.sees("<") && after.sees(">") {
        (Operator::NotEqual, operand(after.next())?)
    } else if let Some(operator) = Operator::BINARY.into_iter().find(|it| i.sees(it.symbol())) {
        (operator, operand(after)?)
    } else {
        return Ok((i, *left));
    };
    Ok((i, Expr::Compare(left, operator, right.into())))
}

/// Whether an operand starts here, and not something that follows one. This tells a keyword before it from a
/// column of the same name.
pub fn starts_operand(i: Input) -> bool {
    i.peek().is_some_and(|token| match token.kind {
        TokenKind::Word => {
            (name(i).is_ok() && !is_following_word(i))
                || ["TRUE", "FALSE", "TOKEN"].iter().any(|it| i.sees(it))
        }
        TokenKind::Symbol => i.sees("(") || i.sees("?") || i.sees(":"),
        _ => true,
    })
}

pub fn is_following_word(i: Input) -> bool {
    FOLLOWING_WORDS.iter().any(|word| i.sees(word))
}

pub fn starts_case(i: Input) -> bool {
    i.sees("CASE") && !i.next().sees(":") && (i.next().sees("WHEN") || starts_operand(i.next()))
}

pub fn case(i: Input, expression: Operand) -> Parsed<Expr> {
    let i = i.expect("CASE")?;
    let (mut i, subject) = if i.sees("WHEN") { (i, None) } else { expression.map(Some).parse(i)? };
    let mut branches = Vec::new();
    while branches.is_empty() || i.accept("WHEN").1 {
        let (rest, branch) =
            (preceded(lit("WHEN"), expression), preceded(lit("THEN"), expression)).parse(i)?;
        branches.push(branch);
        i = rest;
    }
    let (i, otherwise) = clause("ELSE", expression).parse(i)?;
    Ok((i.expect("END")?, Expr::Case(Case { subject, branches, otherwise }.into())))
}
