//! The token stream that the parser's rules read, the error messages, and the smallest rules.

use std::cell::{Cell, RefCell};
use std::fmt::Display;

use nom::combinator::opt;
use nom::error::ParseError;
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

use super::{NESTING_MAX, TOKENS_MAX};
use crate::cql::ast::Name;
use crate::cql::{Token, TokenKind, tokens};
use crate::error::{self, Detail, Error, ErrorKind};
use crate::storage::Budget;
use crate::types;

pub type Parsed<'a, T> = IResult<Input<'a>, T, RuleError>;

/// Why a rule failed. A *mismatch* holds no error, and lets another rule try. A *refusal* holds its error,
/// and ends the parse.
pub struct RuleError(pub Option<Error>);

impl ParseError<Input<'_>> for RuleError {
    fn from_error_kind(_: Input, _: nom::error::ErrorKind) -> Self {
        Self(None)
    }

    fn append(_: Input, _: nom::error::ErrorKind, other: Self) -> Self {
        other
    }
}

/// The tokens of one statement, and what the rules expected at the furthest token that any of them reached.
pub struct TokenStream<'a> {
    text: &'a str,
    tokens: Vec<Token<'a>>,
    furthest: Cell<usize>,
    expected: RefCell<Vec<&'static str>>,
    budget: Budget<'a>,
    steps: Cell<u64>,
}

impl<'a> TokenStream<'a> {
    /// Cuts the text into tokens, or returns `None` if there are too many.
    pub fn new(text: &'a str, budget: Budget<'a>) -> error::Result<Option<Self>> {
        let (mut all, steps) = (Vec::new(), Cell::new(0));
        for token in tokens(text).filter(|token| !token.is_blank()).take(TOKENS_MAX + 1) {
            budget.charge(&steps, 1)?;
            all.push(token);
        }
        let (furthest, expected) = Default::default();
        Ok((all.len() <= TOKENS_MAX).then_some(Self { text, tokens: all, furthest, expected, budget, steps }))
    }

    pub fn start(&'a self) -> Input<'a> {
        Input { stream: self, position: 0, depth: 0, markers: 0 }
    }

    fn error_at(&self, position: usize, kind: ErrorKind, message: impl Display) -> Error {
        let offset = self.tokens.get(position).map_or(self.text.trim_end().len(), |token| token.offset);
        let before = &self.text[..offset];
        let line = before.matches('\n').count() as u32 + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() as u32 + 1;
        error::detailed(kind, format_args!("line {line}:{column} {message}"), Detail::Place { line, column })
    }

    /// The syntax error that says what was expected and found at the furthest token that any rule reached.
    pub fn mismatch(&self) -> Error {
        let position = self.furthest.get();
        let mut expected: Vec<&str> = Vec::new();
        for candidate in self.expected.take() {
            if !expected.contains(&candidate) {
                expected.push(candidate);
            }
        }
        let token = self.tokens.get(position);
        let found = match token {
            None => END.to_owned(),
            Some(token) if token.kind == TokenKind::Unfinished => {
                let problem = "this string, quoted name or comment is never closed";
                return self.error_at(position, ErrorKind::Syntax, problem);
            }
            // The token may be a password, with or without the right quotes, so it is not shown.
            Some(_) if crate::cql::has_password(self.text) => "something else".to_owned(),
            Some(token) if token.kind == TokenKind::String => "a string".to_owned(),
            Some(token) => format!("'{}'", token.text.chars().take(40).collect::<String>().escape_debug()),
        };
        let hint = token.and_then(|token| hint(token, &expected)).unwrap_or_default();
        let is_symbol = |text: &str| !text.starts_with(|c: char| c.is_alphabetic());
        let mut shown: Vec<_> = expected
            .iter()
            .map(|it| if is_symbol(it) { format!("'{it}'") } else { it.to_string() })
            .collect();
        let last = shown.pop().unwrap_or_default();
        let choices = if shown.is_empty() { last } else { format!("{} or {last}", shown.join(", ")) };
        self.error_at(
            position,
            ErrorKind::Syntax,
            format_args!("expected {choices}, but found {found}{hint}"),
        )
    }
}

const END: &str = "the end of the statement";
const NAME: &str = "a name";
pub const VALUE: &str = "a value";

fn hint(token: &Token, expected: &[&str]) -> Option<String> {
    match token.kind {
        TokenKind::Word if expected.contains(&NAME) && is_reserved(token.text) => {
            Some("; to use a reserved word as a name, put it in double quotes".to_owned())
        }
        TokenKind::Word => {
            let word = token.text.get(..).filter(|word| word.len() < 20)?.to_ascii_uppercase();
            let close = |it: &&&str| it.len() > 3 && strsim::damerau_levenshtein(it, &word) == 1;
            expected.iter().find(close).map(|keyword| format!("; did you mean {keyword}?"))
        }
        _ if token.text.starts_with(['"', '‘', '’', '“', '”']) && expected.contains(&VALUE) => {
            Some("; a string goes in plain single quotes".to_owned())
        }
        _ => None,
    }
}

/// A position in the token stream. It carries the nesting depth and the count of markers, so that
/// backtracking restores both.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    stream: &'a TokenStream<'a>,
    position: usize,
    depth: usize,
    pub markers: usize,
}

impl<'a> Input<'a> {
    pub fn peek(self) -> Option<Token<'a>> {
        self.stream.tokens.get(self.position).copied()
    }

    /// Whether the next token is this keyword or symbol. Unlike `expect`, this records no expectation.
    pub fn sees(self, text: &str) -> bool {
        self.peek().is_some_and(|token| token.is(text))
    }

    pub fn next(self) -> Self {
        Self { position: self.position + 1, ..self }
    }

    /// The text of the tokens from here up to `end`. Each stretch of spaces and comments becomes one space.
    pub fn text_until(self, end: Self) -> String {
        let (mut text, mut next_offset) = (String::new(), None);
        for token in &self.stream.tokens[self.position..end.position] {
            text.extend(next_offset.filter(|offset| *offset < token.offset).map(|_| ' '));
            text.push_str(token.text);
            next_offset = Some(token.offset + token.text.len());
        }
        text
    }

    /// Fails with a mismatch, and records that `what` was expected here.
    pub fn expected(self, what: &'static str) -> nom::Err<RuleError> {
        let TokenStream { furthest, expected, .. } = self.stream;
        if self.position > furthest.get() {
            furthest.set(self.position);
            expected.borrow_mut().clear();
        }
        if self.position == furthest.get() {
            expected.borrow_mut().push(what);
        }
        self.mismatch()
    }

    /// Fails with a mismatch, and records no expectation.
    pub fn mismatch(self) -> nom::Err<RuleError> {
        nom::Err::Error(RuleError(None))
    }

    /// Ends the parse with this error. No other rule is tried.
    pub fn refuse(self, kind: ErrorKind, message: impl Display) -> nom::Err<RuleError> {
        nom::Err::Failure(RuleError(Some(self.stream.error_at(self.position, kind, message))))
    }

    pub fn unsupported(self, feature: &str) -> nom::Err<RuleError> {
        self.refuse(ErrorKind::Invalid, format_args!("{feature} not supported by lastn"))
    }

    pub fn end(self) -> Result<Self, nom::Err<RuleError>> {
        if self.peek().is_none() { Ok(self) } else { Err(self.expected(END)) }
    }

    /// Refuses a subtree of this height if it would pass `NESTING_MAX` at the current depth.
    pub fn check_height(self, height: usize) -> Result<(), nom::Err<RuleError>> {
        if self.depth + height > NESTING_MAX {
            let problem = format_args!("the statement is nested over {NESTING_MAX} levels deep; flatten it");
            return Err(self.refuse(ErrorKind::Invalid, problem));
        }
        Ok(())
    }

    /// Ends the parse if the request's budget has run out.
    fn charge(self) -> Result<(), nom::Err<RuleError>> {
        let charged = self.stream.budget.charge(&self.stream.steps, 2);
        charged.map_err(|failure| nom::Err::Failure(RuleError(Some(failure))))
    }

    /// Runs a rule one level down. All recursion goes through here.
    pub fn nested<T>(self, rule: impl FnOnce(Self) -> Parsed<'a, T>) -> Parsed<'a, T> {
        self.check_height(1)?;
        self.charge()?;
        let (rest, parsed) = rule(Self { depth: self.depth + 1, ..self })?;
        Ok((Self { depth: self.depth, ..rest }, parsed))
    }

    /// Consumes keywords and symbols, given with spaces between them.
    pub fn expect(mut self, phrase: &'static str) -> Result<Self, nom::Err<RuleError>> {
        for word in phrase.split(' ') {
            let is_old_name = || word == "TABLE" && self.sees("COLUMNFAMILY");
            if !self.sees(word) && !is_old_name() {
                return Err(self.expected(word));
            }
            self = self.next();
        }
        Ok(self)
    }

    /// Consumes the phrase if it is there.
    pub fn accept(self, phrase: &'static str) -> (Self, bool) {
        self.expect(phrase).map_or((self, false), |rest| (rest, true))
    }

    /// Consumes the first of the phrases that is there, and returns the value that is paired with it.
    pub fn choose<T: Clone>(self, choices: &[(&'static str, T)]) -> Parsed<'a, T> {
        let found =
            choices.iter().find_map(|(phrase, value)| Some((self.expect(phrase).ok()?, value.clone())));
        found.ok_or(self.mismatch())
    }
}

/// A `nom` parser over tokens that gives a `T`.
pub trait Rule<'a, T>: Parser<Input<'a>, Output = T, Error = RuleError> {}
impl<'a, T, P: Parser<Input<'a>, Output = T, Error = RuleError>> Rule<'a, T> for P {}

/// The rule that matches a literal phrase of keywords and symbols.
pub fn lit<'a>(phrase: &'static str) -> impl Rule<'a, ()> {
    move |i: Input<'a>| Ok((i.expect(phrase)?, ()))
}

/// An optional clause that starts with the phrase.
pub fn clause<'a, T>(phrase: &'static str, rule: impl Rule<'a, T>) -> impl Rule<'a, Option<T>> {
    opt(preceded(lit(phrase), rule))
}

/// Matches the rule once or more, with the separator between the matches.
pub fn list<'a, T>(separator: &'static str, mut rule: impl Rule<'a, T>) -> impl Rule<'a, Vec<T>> {
    move |mut i: Input<'a>| {
        let mut items = Vec::new();
        loop {
            i.charge()?;
            let (rest, item) = rule.parse(i)?;
            items.push(item);
            match rest.accept(separator) {
                (rest, true) => i = rest,
                (rest, false) => return Ok((rest, items)),
            }
        }
    }
}

/// Matches the rule any number of times, with commas between the matches.
pub fn commas<'a, T>(rule: impl Rule<'a, T>) -> impl Rule<'a, Vec<T>> {
    opt(list(",", rule)).map(Option::unwrap_or_default)
}

pub fn parens<'a, T>(rule: impl Rule<'a, T>) -> impl Rule<'a, T> {
    delimited(lit("("), rule, lit(")"))
}

fn is_reserved(word: &str) -> bool {
    types::is_reserved(word) || word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false")
}

pub fn name(i: Input) -> Parsed<String> {
    match i.peek() {
        Some(token) if token.kind == TokenKind::Word && !is_reserved(token.text) => {
            Ok((i.next(), token.text.to_ascii_lowercase()))
        }
        Some(token) if token.kind == TokenKind::QuotedName && token.text.len() > 2 => {
            Ok((i.next(), token.unquoted()))
        }
        _ => Err(i.expected(NAME)),
    }
}

pub fn qualified_name(i: Input) -> Parsed<Name> {
    let (i, first) = name(i)?;
    if !i.sees(".") {
        return Ok((i, Name { keyspace: None, name: first }));
    }
    name.map(|name| Name { keyspace: Some(first.clone()), name }).parse(i.next())
}

pub fn string(i: Input) -> Parsed<String> {
    match i.peek() {
        Some(token) if token.kind == TokenKind::String => Ok((i.next(), token.unquoted())),
        _ => Err(i.expected("a string")),
    }
}
