//! Parses tokens into a syntax tree, by recursive descent with `nom` combinators.
//!
//! Each rule is a function from an `Input` to the remaining input and what it parsed. A rule that does not
//! match records what it expected. If the whole parse fails, the expectations at the furthest token become
//! the error message.
//!
//! Rules backtrack, but text is parsed again at most once for each bracket around it in a WHERE clause. Nesting is
//! bounded, so parsing takes linear time.

mod access;
mod condition;
mod data;
mod definition;
mod expression;
mod input;
mod logic;

use nom::Parser;
use nom::branch::alt;
use nom::combinator::opt;

use self::input::{Input, Parsed, TokenStream, lit, qualified_name};
use super::ast::{Name, Statement, Type};
use super::tokens;
use crate::error::{self, Result};
use crate::storage::Budget;

pub const STATEMENT_BYTES_MAX: usize = 16 << 20;
/// Tokens have their own limit, because a token and its node in the tree take far more memory than its text.
const TOKENS_MAX: usize = 2_000_000;
/// The deepest nesting of brackets, calls, operators, types and subqueries together. It bounds the recursion
/// of everything that walks the tree.
pub const NESTING_MAX: usize = 64;
/// The protocol counts values in 16 bits.
const MARKERS_MAX: usize = u16::MAX as usize;

/// Parses one statement, and counts its markers.
pub fn parse(text: &str) -> Result<(Statement, usize)> {
    parse_within(text, Budget::UNLIMITED)
}

/// An estimate of the memory that a statement's tokens, tree and plan take together.
pub fn planning_bytes(text: &str) -> usize {
    const BYTES_PER_TOKEN: usize = 160;
    3 * text.len() + BYTES_PER_TOKEN * tokens(text).filter(|token| !token.is_blank()).take(TOKENS_MAX).count()
}

pub fn parse_within(text: &str, budget: Budget) -> Result<(Statement, usize)> {
    whole(text, budget, |i| {
        let (mut i, statement) = alt((data::statement, definition::statement, access::statement)).parse(i)?;
        while let (rest, Some(())) = opt(lit(";")).parse(i)? {
            i = rest;
        }
        Ok((i, (statement, i.markers)))
    })
}

pub fn parse_table_name(text: &str) -> Result<Name> {
    whole(text, Budget::UNLIMITED, qualified_name)
}

pub fn parse_type(text: &str) -> Result<Type> {
    whole(text, Budget::UNLIMITED, expression::data_type)
}

/// Runs a rule that must consume the whole text.
fn whole<T>(text: &str, budget: Budget, rule: impl Fn(Input) -> Parsed<T>) -> Result<T> {
    if text.len() > STATEMENT_BYTES_MAX {
        return Err(error::invalid(format_args!(
            "the statement has {} bytes, and the limit is {STATEMENT_BYTES_MAX}; split it, or bind its values",
            text.len()
        )));
    }
    let Some(stream) = TokenStream::new(text, budget)? else {
        return Err(error::invalid(format_args!(
            "the statement has over {TOKENS_MAX} words, values and symbols; split it, or bind its values"
        )));
    };
    match rule(stream.start()).and_then(|(rest, parsed)| Ok((rest.end()?, parsed))) {
        Ok((_, parsed)) => Ok(parsed),
        Err(nom::Err::Failure(input::RuleError(Some(error)))) => Err(error),
        Err(_) => Err(stream.mismatch()),
    }
}
