//! The grammar of values, selectors and types.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::opt;
use nom::sequence::{delimited, separated_pair, terminated};

use super::input::{Input, Parsed, Rule, VALUE, commas, list, lit, name, parens, qualified_name};
use super::{MARKERS_MAX, logic};
use crate::cql::TokenKind;
use crate::cql::ast::{Arithmetic, CellTime, Expr, Literal, LiteralKind, Marker, Name, Type};
use crate::error::ErrorKind;
use crate::types::DataType;

/// Selectors are terms that may also name columns, and hold conditions.
#[derive(Clone, Copy, PartialEq)]
enum Grammar {
    Term,
    Selector,
}

pub fn term(i: Input) -> Parsed<Expr> {
    expression(Grammar::Term).parse(i)
}

pub fn selector(i: Input) -> Parsed<Expr> {
    expression(Grammar::Selector).parse(i)
}

fn expression<'a>(grammar: Grammar) -> impl Rule<'a, Expr> {
    move |i: Input<'a>| {
        i.nested(|i| match grammar {
            Grammar::Term => chain(i, grammar, 0),
            Grammar::Selector => logic::disjunction(i, arithmetic),
        })
    }
}

/// A selector that has no comparison outside brackets.
pub fn arithmetic(i: Input) -> Parsed<Expr> {
    chain(i, Grammar::Selector, 0)
}

/// The binary operators, from those that bind most loosely to those that bind most tightly.
const PRECEDENCE: [&[Arithmetic]; 2] = [
    &[Arithmetic::Add, Arithmetic::Subtract],
    &[Arithmetic::Multiply, Arithmetic::Divide, Arithmetic::Remainder],
];

/// Parses operands joined by the operators of one level of precedence. The loop deepens the tree without
/// recursing, so it checks the height itself.
fn chain(i: Input, grammar: Grammar, level: usize) -> Parsed<Expr> {
    let Some(operators) = PRECEDENCE.get(level) else { return signed(i, grammar) };
    let (mut i, mut left) = chain(i, grammar, level + 1)?;
    let mut tallest = None;
    while let Some(&operator) = operators.iter().find(|operator| i.sees(operator.symbol())) {
        // In `SET list = [1] + list`, the term ends before the plus.
        let (rest, Some(right)) = opt(|i| chain(i, grammar, level + 1)).parse(i.next())? else { break };
        let grown = 1 + tallest.unwrap_or_else(|| height(&left)).max(height(&right));
        i.check_height(grown)?;
        (i, left, tallest) = (rest, Expr::Arithmetic(left.into(), operator, right.into()), Some(grown));
    }
    // The lexer reads `now()-1h` as a call and a negative duration, with no operator between them.
    if level == 0
        && i.peek().is_some_and(|token| token.kind == TokenKind::Duration && token.text.starts_with('-'))
    {
        let (rest, duration) = literal(i)?;
        return Ok((rest, Expr::Arithmetic(left.into(), Arithmetic::Add, Expr::Literal(duration).into())));
    }
    Ok((i, left))
}

fn height(expr: &Expr) -> usize {
    expr.children().into_iter().map(|child| 1 + height(child)).max().unwrap_or(0)
}

fn signed(i: Input, grammar: Grammar) -> Parsed<Expr> {
    if i.sees("-") && literal(i).is_err() {
        let (i, operand) = i.next().nested(|i| signed(i, grammar))?;
        return Ok((i, Expr::Negate(operand.into())));
    }
    let (i, operand) = operand(i, grammar)?;
    if grammar == Grammar::Selector { parts(i, operand) } else { Ok((i, operand)) }
}

/// Parses any `.field`, `[key]` and `[from..to]` that follow `whole`.
fn parts(i: Input, whole: Expr) -> Parsed<Expr> {
    let (rest, part) = if i.sees(".") {
        let (rest, field) = name(i.next())?;
        (rest, Expr::Field(whole.into(), field))
    } else if i.sees("[") {
        let (inside, from) = opt(term).parse(i.next())?;
        match (inside.accept(".."), from) {
            ((inside, false), Some(key)) => (inside.expect("]")?, Expr::Element(whole.into(), key.into())),
            ((inside, false), None) => return Err(inside.expected(VALUE)),
            ((inside, true), from) => {
                let (inside, to) = opt(term).parse(inside)?;
                if from.is_none() && to.is_none() {
                    return Err(inside.expected(VALUE));
                }
                (inside.expect("]")?, Expr::Range(whole.into(), from.map(Box::new), to.map(Box::new)))
            }
        }
    } else {
        return Ok((i, whole));
    };
    i.check_height(height(&part))?;
    parts(rest, part)
}

fn operand(i: Input, grammar: Grammar) -> Parsed<Expr> {
    let Some(token) = i.peek() else { return Err(i.expected(VALUE)) };
    match token.text {
        "?" | ":" => marker(i),
        "[" => terminated(commas(expression(grammar)), lit("]")).map(Expr::List).parse(i.next()),
        "{" => braces(i.next(), grammar),
        "(" => {
            // In `WHEN (a) THEN`, the brackets hold a column and not a type.
            let is_column =
                name(i.next()).is_ok() && native_type(i.next()).is_err() && i.next().next().sees(")");
            if is_column && logic::is_following_word(i.next().next().next()) {
                return tuple_of(grammar).parse(i);
            }
            let hinted = (parens(data_type), |i| Input::nested(i, |i| operand(i, grammar)));
            let hint = hinted.map(|(hint, value)| Expr::Hint(hint, value.into()));
            alt((hint, tuple_of(grammar))).parse(i)
        }
        _ if token.is("NULL") => Ok((i.next(), Expr::Null)),
        _ if grammar == Grammar::Selector && logic::starts_case(i) => logic::case(i, selector),
        _ => match literal(i) {
            Ok((i, literal)) => Ok((i, Expr::Literal(literal))),
            Err(_) => named(i, grammar),
        },
    }
}

fn tuple_of<'a>(grammar: Grammar) -> impl Rule<'a, Expr> {
    parens(list(",", expression(grammar))).map(Expr::Tuple)
}

pub fn tuple(i: Input) -> Parsed<Expr> {
    tuple_of(Grammar::Term).parse(i)
}

/// A set, map or user type's value, after its opening brace.
fn braces(i: Input, grammar: Grammar) -> Parsed<Expr> {
    if i.sees("}") {
        return Ok((i.next(), Expr::Set(Vec::new())));
    }
    let value = || expression(grammar);
    if i.next().sees(":") && name(i).is_ok() && grammar == Grammar::Term {
        let field = separated_pair(name.map(Expr::Column), lit(":"), value());
        return terminated(list(",", field), lit("}")).map(Expr::Map).parse(i);
    }
    let (i, first) = value().parse(i)?;
    let (i, collection) = if let (i, true) = i.accept(":") {
        let (i, first_value) = value().parse(i)?;
        let (i, entries) = following(i, (first, first_value), separated_pair(value(), lit(":"), value()))?;
        (i, Expr::Map(entries))
    } else {
        following(i, first, value()).map(|(i, elements)| (i, Expr::Set(elements)))?
    };
    Ok((i.expect("}")?, collection))
}

/// The items after `first`, each behind a comma.
fn following<'a, T>(i: Input<'a>, first: T, rule: impl Rule<'a, T>) -> Parsed<'a, Vec<T>> {
    let (i, true) = i.accept(",") else { return Ok((i, vec![first])) };
    let (i, mut items) = list(",", rule).parse(i)?;
    items.insert(0, first);
    Ok((i, items))
}

/// A call or a column.
fn named(i: Input, grammar: Grammar) -> Parsed<Expr> {
    let opens = i.next().sees("(");
    if opens && i.sees("CAST") {
        let cast = separated_pair(expression(grammar), lit("AS"), native_type);
        return parens(cast).map(|(value, to)| Expr::Cast(value.into(), to)).parse(i.next());
    }
    if opens && grammar == Grammar::Selector {
        if i.sees("COUNT") && i.next().next().sees("*") {
            return narrowed(i.expect("COUNT ( * )")?, Expr::CountRows, false);
        }
        let times = [
            ("WRITETIME", CellTime::WriteTime),
            ("MAXWRITETIME", CellTime::MaxWriteTime),
            ("TTL", CellTime::Ttl),
        ];
        if let Some((_, time)) = times.into_iter().find(|(word, _)| i.sees(word)) {
            let (i, column) = name(i.next().next())?;
            let (i, part) = parts(i, Expr::Column(column))?;
            return Ok((i.expect(")")?, Expr::CellTime(time, part.into())));
        }
    }
    let (rest, function) = if opens && i.sees("TOKEN") {
        (i.next(), Name { keyspace: None, name: "token".into() })
    } else if opens || (i.next().sees(".") && i.next().next().next().sees("(")) {
        qualified_name(i)?
    } else if grammar == Grammar::Selector {
        return name.map(Expr::Column).parse(i);
    } else {
        return Err(i.expected(VALUE));
    };
    let inside = rest.expect("(")?;
    let is_distinct =
        grammar == Grammar::Selector && inside.sees("DISTINCT") && logic::starts_operand(inside.next());
    let mut arguments = terminated(commas(expression(grammar)), lit(")"));
    let (i, arguments) = arguments.parse(if is_distinct { inside.next() } else { inside })?;
    let call = Expr::Call(function, arguments);
    if grammar == Grammar::Selector { narrowed(i, call, is_distinct) } else { Ok((i, call)) }
}

/// Parses any FILTER after a call.
fn narrowed(i: Input, call: Expr, is_distinct: bool) -> Parsed<Expr> {
    let (i, filter) = match i.sees("FILTER") && i.next().sees("(") {
        true => delimited(lit("FILTER ( WHERE"), selector, lit(")")).map(|it| Some(it.into())).parse(i)?,
        false if is_distinct => (i, None),
        false => return Ok((i, call)),
    };
    Ok((i, Expr::Narrowed { call: call.into(), is_distinct, filter }))
}

/// Parses a literal. It records no expectation when it fails, because its callers know better what to call
/// the missing value.
pub fn literal(i: Input) -> Parsed<Literal> {
    let mismatch = || i.mismatch();
    let (sign, i) = if i.sees("-") { ("-", i.next()) } else { ("", i) };
    let token = i.peek().ok_or_else(mismatch)?;
    if let Some(word) = ["NaN", "Infinity"].into_iter().find(|word| token.is(word)) {
        return Ok((i.next(), Literal { kind: LiteralKind::Float, text: format!("{sign}{word}") }));
    }
    let kind = match token.kind {
        _ if !sign.is_empty() => return Err(mismatch()),
        TokenKind::String => {
            return Ok((i.next(), Literal { kind: LiteralKind::String, text: token.unquoted() }));
        }
        TokenKind::Integer => LiteralKind::Integer,
        TokenKind::Float => LiteralKind::Float,
        TokenKind::Uuid => LiteralKind::Uuid,
        TokenKind::Blob => LiteralKind::Blob,
        TokenKind::Duration => LiteralKind::Duration,
        TokenKind::Word if token.is("TRUE") || token.is("FALSE") => LiteralKind::Boolean,
        _ => return Err(mismatch()),
    };
    Ok((i.next(), Literal { kind, text: token.text.to_owned() }))
}

pub fn marker(i: Input) -> Parsed<Expr> {
    let (mut rest, name) = match i.sees(":") {
        true => name.map(Some).parse(i.next())?,
        false => (i.expect("?")?, None),
    };
    if i.markers == MARKERS_MAX {
        return Err(
            i.refuse(ErrorKind::Invalid, format_args!("a statement takes {MARKERS_MAX} markers at most"))
        );
    }
    rest.markers += 1;
    Ok((rest, Expr::Marker(Marker { index: i.markers, name })))
}

/// A literal of the kind, or a marker.
pub fn constant<'a>(kind: LiteralKind, what: &'static str) -> impl Rule<'a, Expr> {
    move |i: Input<'a>| match literal(i) {
        Ok((i, literal)) if literal.kind == kind => Ok((i, Expr::Literal(literal))),
        _ if i.sees("?") || i.sees(":") => marker(i),
        _ => Err(i.expected(what)),
    }
}

pub fn integer(i: Input) -> Parsed<Expr> {
    constant(LiteralKind::Integer, "an integer").parse(i)
}

/// An integer that is written out.
pub fn number<T: std::str::FromStr>(i: Input) -> Parsed<T> {
    let (rest, literal) = literal(i).map_err(|_| i.expected("an integer"))?;
    let number = literal.text.parse().ok().filter(|_| literal.kind == LiteralKind::Integer);
    Ok((rest, number.ok_or_else(|| i.expected("an integer that fits"))?))
}

pub fn native_type(i: Input) -> Parsed<DataType> {
    let native = i.peek().and_then(|token| DataType::scalar(token.text));
    Ok((i.next(), native.ok_or_else(|| i.expected("a type"))?))
}

pub fn data_type(i: Input) -> Parsed<Type> {
    if !i.next().sees("<") {
        return alt((native_type.map(Type::Native), qualified_name.map(Type::User))).parse(i);
    }
    let inner = |i| Input::nested(i, data_type);
    let boxed = || inner.map(Box::new);
    match i.peek().map(|token| token.text.to_ascii_lowercase()).as_deref() {
        Some("list") => angles(boxed()).map(Type::List).parse(i.next()),
        Some("set") => angles(boxed()).map(Type::Set).parse(i.next()),
        Some("frozen") => match angles(boxed()).parse(i.next())? {
            (_, inner) if matches!(*inner, Type::Native(_)) => {
                Err(i.refuse(ErrorKind::Syntax, "only collections, tuples and user types can be frozen"))
            }
            (i, inner) => Ok((i, Type::Frozen(inner))),
        },
        Some("tuple") => angles(list(",", inner)).map(Type::Tuple).parse(i.next()),
        Some("map") => {
            let entry = separated_pair(boxed(), lit(","), boxed());
            angles(entry).map(|(key, value)| Type::Map(key, value)).parse(i.next())
        }
        Some("vector") => {
            let parts = separated_pair(boxed(), lit(","), number);
            angles(parts).map(|(element, dimension)| Type::Vector(element, dimension)).parse(i.next())
        }
        _ => Err(i.expected("a type")),
    }
}

fn angles<'a, T>(rule: impl Rule<'a, T>) -> impl Rule<'a, T> {
    delimited(lit("<"), rule, lit(">"))
}
