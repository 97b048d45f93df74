//! Parses a collection, tuple or user type from a cell, written either as JSON or as a CQL literal.
//!
//! The parser follows the column's type and accepts any bracket or quote, so it serves both notations. It
//! recurses only where the type does, so no input can overflow the stack.

use std::borrow::Cow;

use super::{ParseOptions, is_textual};
use crate::ingest::record::{Cell, Form};
use crate::ingest::{ValueError, excerpt};
use crate::types::{self, DataType, UserType};

pub(super) fn convert(
    text: &str,
    data_type: &DataType,
    parse_options: &ParseOptions,
    out: &mut Vec<u8>,
) -> Result<(), ValueError> {
    let mut parser = Parser { rest: text, parse_options };
    let wire = parser.composite(data_type).and_then(|wire| match parser.rest.trim() {
        "" => Ok(wire),
        rest => Err(format!("{} follows its end", excerpt(rest))),
    });
    let wire = wire
        .map_err(|cause| ValueError::wrong(format_args!("is not a {data_type} in JSON or CQL: {cause}")))?;
    out.extend_from_slice(&data_type.normalize(&wire));
    Ok(())
}

struct Parser<'a> {
    rest: &'a str,
    parse_options: &'a ParseOptions,
}

type Parsed<T> = Result<T, String>;

impl<'a> Parser<'a> {
    fn composite(&mut self, data_type: &DataType) -> Parsed<Vec<u8>> {
        match data_type {
            DataType::List { element, .. }
            | DataType::Set { element, .. }
            | DataType::Vector { element, .. } => {
                let elements = self.items(|parser| parser.element(element, false))?;
                data_type.sequence_of(&elements).map_err(|error| error.to_string())
            }
            DataType::Map { key, value, .. } => {
                let entry = |parser: &mut Self| {
                    let key = parser.element(key, true)?;
                    parser.expect(':')?;
                    Ok((key, parser.element(value, false)?))
                };
                self.items(entry).map(types::pack_entries)
            }
            DataType::User { definition, .. } => self.user_type(definition),
            _ => {
                let mut part_types = data_type.part_types();
                let field =
                    |parser: &mut Self| parser.value(part_types.next().ok_or("too many fields")?, false);
                self.items(field).map(types::pack_fields)
            }
        }
    }

    fn user_type(&mut self, definition: &UserType) -> Parsed<Vec<u8>> {
        let mut fields = Vec::new();
        self.items(|parser| {
            let (name, _) = parser.word(true)?;
            let find = |test: fn(&str, &str) -> bool| {
                definition.fields.iter().position(|field| test(&field.0, &name))
            };
            let index = find(|a, b| a == b).or_else(|| find(str::eq_ignore_ascii_case));
            let index = index.ok_or_else(|| format!("it has no field {}", excerpt(&name)))?;
            parser.expect(':')?;
            fields.resize(definition.fields.len(), None);
            fields[index] = parser.value(&definition.fields[index].1, false)?;
            Ok(())
        })?;
        Ok(types::pack_fields(fields))
    }

    /// Parses items with commas between them, inside any kind of bracket.
    fn items<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let brackets = [('[', ']'), ('{', '}'), ('(', ')')].into_iter().find(|pair| self.eat(pair.0));
        let (_, close) = brackets.ok_or("it must start with a bracket")?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn element(&mut self, data_type: &DataType, is_key: bool) -> Parsed<Vec<u8>> {
        self.value(data_type, is_key)?.ok_or_else(|| "a collection cannot hold null".into())
    }

    fn value(&mut self, data_type: &DataType, is_key: bool) -> Parsed<Option<Vec<u8>>> {
        if !data_type.is_scalar() && self.rest.trim_start().starts_with(['[', '{', '(']) {
            return self.composite(data_type).map(Some);
        }
        let (text, is_quoted) = self.word(is_key)?;
        if !is_quoted && (text.eq_ignore_ascii_case("null") || text == "None") {
            return Ok(None);
        }
        // JSON puts every key of a map in quotes, numbers too.
        let form = if is_textual(data_type) { Form::Quoted } else { Form::Json };
        let mut wire = Vec::new();
        let converted = self.parse_options.convert(Cell { text: &text, form }, data_type, &mut wire);
        converted.map_err(|error| format!("{} {error}", excerpt(&text)))?;
        Ok(Some(wire))
    }

    /// Takes a string in either kind of quotes, or bare text up to the next punctuation. Also returns whether
    /// it had quotes.
    fn word(&mut self, is_key: bool) -> Parsed<(Cow<'a, str>, bool)> {
        self.rest = self.rest.trim_start();
        if self.rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
            let text = strings.next().and_then(Result::ok).ok_or("a string is not valid JSON")?;
            self.rest = &self.rest[strings.byte_offset()..];
            return Ok((text.into(), true));
        }
        if self.rest.starts_with('\'') {
            let mut pieces = Vec::new();
            while let Some(opened) = self.rest.strip_prefix('\'') {
                let (piece, rest) = opened.split_once('\'').ok_or("a quote is never closed")?;
                pieces.push(piece);
                self.rest = rest;
            }
            return Ok((pieces.join("'").into(), true));
        }
        let ends = |c: char| ",[]{}()".contains(c) || (is_key && c == ':');
        let (word, rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        self.rest = rest;
        if word.is_empty() { Err(self.expected("a value")) } else { Ok((word.trim_end().into(), false)) }
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Parsed<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("{symbol:?}"))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => "it ends too soon".into(),
            rest => format!("expected {what} at {}", excerpt(rest)),
        }
    }
}
