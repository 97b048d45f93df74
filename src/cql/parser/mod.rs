//! Tokens to syntax tree.
//!
//! A rule that fails notes what it expected, and the notes at the furthest token become the message.
//! No two alternatives parse the same nested text, so time is linear.

mod access;
mod condition;
mod data;
mod definition;
mod expression;
mod input;

use nom::Parser;
use nom::branch::alt;
use nom::combinator::opt;

use self::input::{Input, Parsed, Source, lit, qualified_name};
use super::ast::{Expr, Name, Statement, Type};
use crate::error::{self, Result};

pub const STATEMENT_BYTES_MAX: usize = 16 << 20;
/// A token and its part of the tree take far more memory than its text.
const TOKENS_MAX: usize = 2_000_000;
/// For brackets, calls, operators, types and subqueries together.
pub const NESTING_MAX: usize = 64;
/// The protocol counts values in 16 bits.
const MARKERS_MAX: usize = u16::MAX as usize;

/// Parses one statement, and counts its markers.
pub fn parse(text: &str) -> Result<(Statement, usize)> {
    whole(text, |i| {
        let (mut i, statement) = alt((data::statement, definition::statement, access::statement)).parse(i)?;
        while let (rest, Some(())) = opt(lit(";")).parse(i)? {
            i = rest;
        }
        Ok((i, (statement, i.markers)))
    })
}

pub fn parse_table_name(text: &str) -> Result<Name> {
    whole(text, qualified_name)
}

pub fn parse_type(text: &str) -> Result<Type> {
    whole(text, expression::data_type)
}

/// Parses a value as it is written in a statement.
pub fn parse_term(text: &str) -> Result<Expr> {
    whole(text, expression::term)
}

fn whole<T>(text: &str, rule: impl Fn(Input) -> Parsed<T>) -> Result<T> {
    if text.len() > STATEMENT_BYTES_MAX {
        return Err(error::invalid(format_args!(
            "the statement has {} bytes, and the limit is {STATEMENT_BYTES_MAX}; split it, or bind its values",
            text.len()
        )));
    }
    let Some(source) = Source::new(text) else {
        return Err(error::invalid(format_args!(
            "the statement has over {TOKENS_MAX} words, values and symbols; split it, or bind its values"
        )));
    };
    match rule(source.start()).and_then(|(rest, parsed)| Ok((rest.end()?, parsed))) {
        Ok((_, parsed)) => Ok(parsed),
        Err(nom::Err::Failure(input::Fault(Some(error)))) => Err(error),
        Err(_) => Err(source.mismatch()),
    }
}
