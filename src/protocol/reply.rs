//! The messages that a server sends.
//!
//! The server writes them straight from a query's result, with no copy. A client decodes them into an [`Answer`].

use std::sync::Arc;

use bytes::BufMut;
use nom::Parser;
use nom::bytes::complete::take;
use nom::combinator::cond;
use nom::number::complete::{be_u16, be_u32};

use super::event::Event;
use super::failure::put_error;
use super::frame::{flag, opcode};
use super::metadata::{
    METADATA_CHANGED, MORE_PAGES, NO_METADATA, NO_RESULT_ID, columns, encoded, put_columns,
};
use super::notation::*;
use super::{Compression, Header, Link, Parameters, Refusal, Version};
use crate::error::{self, Error, Result};
use crate::query::{Change, ColumnSpecs, Outcome, Page, Response, SchemaChange, StatementMetadata, Target};
use crate::types::inet_to_wire;
use crate::types::{self, put_value};

const VOID: u32 = 1;
const ROWS: u32 = 2;
const SET_KEYSPACE: u32 = 3;
const PREPARED: u32 = 4;
const SCHEMA_CHANGE: u32 = 5;

const EVENT_STREAM: i16 = -1;
const CHANGES: [(Change, &str); 3] =
    [(Change::Created, "CREATED"), (Change::Updated, "UPDATED"), (Change::Dropped, "DROPPED")];

/// Each of these methods appends a whole frame to `out`.
impl Link {
    fn write_reply(self, out: &mut Vec<u8>, stream: i16, opcode: u8, write: impl FnOnce(&mut Vec<u8>)) {
        self.write_frame(out, true, 0, stream, |out| {
            write(out);
            opcode
        });
    }

    pub fn write_ready(self, out: &mut Vec<u8>, stream: i16) {
        self.write_reply(out, stream, opcode::READY, |_| {});
    }

    /// Drivers choose SASL PLAIN by this class name.
    pub fn write_log_in_required(self, out: &mut Vec<u8>, stream: i16) {
        let class = "org.apache.cassandra.auth.PasswordAuthenticator";
        self.write_reply(out, stream, opcode::AUTHENTICATE, |out| put_string(out, class));
    }

    pub fn write_logged_in(self, out: &mut Vec<u8>, stream: i16) {
        self.write_reply(out, stream, opcode::AUTH_SUCCESS, |out| put_value(out, None));
    }

    pub fn write_supported(self, out: &mut Vec<u8>, stream: i16) {
        let options: [(&str, &[&str]); 3] = [
            ("CQL_VERSION", &["3.4.7"]),
            ("COMPRESSION", &Compression::ALL.map(Compression::name)),
            ("PROTOCOL_VERSIONS", &["3/v3", "4/v4", "5/v5"]),
        ];
        self.write_reply(out, stream, opcode::SUPPORTED, |out| {
            put_list(out, &options, |out, (name, choices)| {
                put_string(out, name);
                put_string_list(out, choices);
            });
        });
    }

    pub fn write_error(self, out: &mut Vec<u8>, stream: i16, error: &Error) {
        self.write_reply(out, stream, opcode::ERROR, |out| put_error(out, error, self.version));
    }

    pub fn write_event(self, out: &mut Vec<u8>, event: &Event) {
        self.write_reply(out, EVENT_STREAM, opcode::EVENT, |out| {
            put_string(out, event.kind().name());
            match event {
                Event::Schema(change) => put_schema_change(out, change),
                Event::Node(change, address) => {
                    let ip = inet_to_wire(address.ip());
                    put_string(out, change.name());
                    out.push(ip.len() as u8);
                    out.extend_from_slice(&ip);
                    out.put_i32(address.port().into());
                }
            }
        });
    }

    pub fn write_prepared(self, out: &mut Vec<u8>, stream: i16, prepared: &StatementMetadata) {
        self.write_reply(out, stream, opcode::RESULT, |out| {
            out.put_u32(PREPARED);
            put_short_bytes(out, &prepared.id);
            if self.version >= Version::V5 {
                put_short_bytes(
                    out,
                    prepared.result.as_ref().map_or(&NO_RESULT_ID, |it| encoded(it, self.version).id),
                );
            }
            put_metadata(out, prepared.variables.specs.len(), |out| {
                if self.version >= Version::V4 {
                    out.put_u32(prepared.partition_key_indexes.len() as u32);
                    prepared.partition_key_indexes.iter().for_each(|index| out.put_u16(*index));
                }
                put_columns(out, &prepared.variables, self.version)
            });
            match &prepared.result {
                Some(result) => {
                    put_metadata(out, result.specs.len(), |out| put_columns(out, result, self.version))
                }
                None => put_metadata(out, 0, |_| NO_METADATA),
            }
        });
    }

    /// `request` has the parameters that the client sent.
    pub fn write_result(self, out: &mut Vec<u8>, stream: i16, response: &Response, request: &Parameters) {
        let warns = !response.warnings.is_empty() && self.version >= Version::V4;
        let flags = if warns { flag::WARNINGS } else { 0 } | response.trace_id.map_or(0, |_| flag::TRACING);
        self.write_frame(out, true, flags, stream, |out| {
            if let Some(id) = &response.trace_id {
                out.extend_from_slice(id);
            }
            if warns {
                put_string_list(out, &response.warnings);
            }
            match &response.outcome {
                Outcome::Void => out.put_u32(VOID),
                Outcome::Rows(page) => self.put_page(out, page, request),
                Outcome::SetKeyspace(keyspace) => {
                    out.put_u32(SET_KEYSPACE);
                    put_string(out, keyspace);
                }
                Outcome::SchemaChange(change) => {
                    out.put_u32(SCHEMA_CHANGE);
                    put_schema_change(out, change);
                }
            }
            opcode::RESULT
        });
    }

    /// Rows come without their metadata only if the request's id shows that its client has the same. Before version 5
    /// there is no such id, and the Java driver keeps the columns of its first PREPARE for good. That may have been before
    /// a restart, so the server cannot know that they still hold.
    fn put_page(self, out: &mut Vec<u8>, page: &Page, request: &Parameters) {
        out.put_u32(ROWS);
        put_metadata(out, page.columns.specs.len(), |out| {
            let more = page.paging_state.as_deref().map_or(0, |state| {
                put_value(out, Some(state));
                MORE_PAGES
            });
            let (expected, id) = (request.result_metadata_id, encoded(&page.columns, self.version).id);
            let is_expected = !expected.is_empty() && expected != NO_RESULT_ID;
            if is_expected && expected == id && request.skip_metadata {
                return more | NO_METADATA;
            }
            let changed = (is_expected && expected != id).then(|| put_short_bytes(out, id));
            more | changed.map_or(0, |()| METADATA_CHANGED) | put_columns(out, &page.columns, self.version)
        });
        out.put_u32(page.row_count);
        out.extend_from_slice(&page.data);
    }
}

/// `flags: u32 | columns: u32`, then what `write` appends. It returns the flags.
fn put_metadata(out: &mut Vec<u8>, columns: usize, write: impl FnOnce(&mut Vec<u8>) -> u32) {
    let start = out.len();
    out.put_u32(0);
    out.put_u32(columns as u32);
    let flags = write(out);
    (&mut out[start..]).put_u32(flags);
}

fn put_schema_change(out: &mut Vec<u8>, event: &SchemaChange) {
    let (target, name) = match &event.target {
        Target::Keyspace => ("KEYSPACE", None),
        Target::Table(name) => ("TABLE", Some(name.as_str())),
        Target::Type(name) => ("TYPE", Some(name.as_str())),
    };
    let change = CHANGES.iter().find(|entry| entry.0 == event.change).map(|entry| entry.1);
    [change, Some(target), Some(&event.keyspace), name]
        .into_iter()
        .flatten()
        .for_each(|s| put_string(out, s));
}

/// A prepared statement, as a client knows it.
#[derive(Clone, Debug)]
pub struct Statement {
    pub id: Vec<u8>,
    /// It is empty before version 5.
    pub result_metadata_id: Vec<u8>,
    pub variables: Arc<ColumnSpecs>,
    pub partition_key_indexes: Vec<u16>,
    /// Empty unless the statement always returns the same columns.
    pub result: Arc<ColumnSpecs>,
}

/// The result of a QUERY, EXECUTE or BATCH.
#[derive(Debug)]
pub struct Reply {
    pub outcome: Outcome,
    pub warnings: Vec<String>,
    pub trace_id: Option<[u8; 16]>,
    /// Set if the columns are not those that the request expected.
    pub new_metadata_id: Option<Vec<u8>>,
}

impl Reply {
    pub fn page(&self) -> Option<&Page> {
        if let Outcome::Rows(page) = &self.outcome { Some(page) } else { None }
    }

    /// The wire form of each value of each row. None if the metadata was skipped.
    pub fn rows(&self) -> impl Iterator<Item = Vec<Option<&[u8]>>> {
        let (data, width) = self.page().map_or((&[][..], 0), |page| (&page.data, page.columns.specs.len()));
        let mut values = types::fields(data);
        std::iter::from_fn(move || {
            Some(values.by_ref().take(width).collect::<Vec<_>>()).filter(|row| !row.is_empty())
        })
    }

    /// Where the next page starts, if there is one.
    pub fn paging_state(&self) -> Option<&[u8]> {
        self.page()?.paging_state.as_deref()
    }
}

#[derive(Debug)]
pub enum Answer {
    Ready,
    LogInRequired,
    LoggedIn,
    Supported(Vec<(String, Vec<String>)>),
    Refused(Refusal),
    Prepared(Statement),
    Result(Reply),
    Event(SchemaChange),
}

impl Answer {
    /// `body` is the frame's, decompressed.
    pub fn decode(header: &Header, body: &[u8]) -> Result<Self> {
        finish(Self::parse(header, body))
    }

    /// The reply to a statement, with a refusal as the error.
    pub fn into_reply(self) -> Result<Reply> {
        if let Self::Result(reply) = self { Ok(reply) } else { Err(self.into_error()) }
    }

    /// Turns an answer that the caller did not expect into an error.
    pub fn into_error(self) -> Error {
        match self {
            Self::Refused(refusal) => refusal.into(),
            _ => error::protocol("the server's answer does not fit the request"),
        }
    }

    fn parse<'a>(header: &Header, input: &'a [u8]) -> Parsed<'a, Self> {
        let has = |flag: u8| header.flags & flag != 0;
        let (input, (trace_id, warnings, _)) = (
            cond(has(flag::TRACING), take(16u8)),
            cond(has(flag::WARNINGS), owned_strings),
            cond(has(flag::CUSTOM_PAYLOAD), |input| list((string, bytes), input)),
        )
            .parse(input)?;
        match header.opcode {
            _ if !header.from_server => malformed("is marked as a request, where a response was expected"),
            opcode::READY => Ok((input, Self::Ready)),
            opcode::AUTHENTICATE => Ok((input, Self::LogInRequired)),
            opcode::AUTH_SUCCESS => Ok((input, Self::LoggedIn)),
            opcode::SUPPORTED => list((string.map(String::from), owned_strings), input)
                .map(|(rest, options)| (rest, Self::Supported(options))),
            opcode::ERROR => Refusal::parse.map(Self::Refused).parse(input),
            opcode::EVENT => (string, schema_change).map(|(_, change)| Self::Event(change)).parse(input),
            opcode::RESULT => {
                let mut new_metadata_id = None;
                let (input, outcome) = match be_u32(input)? {
                    (input, VOID) => (input, Outcome::Void),
                    (input, ROWS) => {
                        page(input, &mut new_metadata_id).map(|(rest, page)| (rest, Outcome::Rows(page)))?
                    }
                    (input, SET_KEYSPACE) => {
                        string.map(|name| Outcome::SetKeyspace(name.into())).parse(input)?
                    }
                    (input, SCHEMA_CHANGE) => schema_change.map(Outcome::SchemaChange).parse(input)?,
                    (input, PREPARED) => {
                        return statement(header.version, input).map(|(rest, s)| (rest, Self::Prepared(s)));
                    }
                    _ => return malformed("is a result of an unknown kind"),
                };
                let trace_id = trace_id.and_then(|id| id.try_into().ok());
                let warnings = warnings.unwrap_or_default();
                Ok((input, Self::Result(Reply { outcome, warnings, trace_id, new_metadata_id })))
            }
            _ => malformed("has an opcode that is no response to a password log-in or a statement"),
        }
    }
}

fn owned_strings(input: &[u8]) -> Parsed<'_, Vec<String>> {
    list(string.map(String::from), input)
}

fn page<'a>(input: &'a [u8], new_metadata_id: &mut Option<Vec<u8>>) -> Parsed<'a, Page> {
    let (input, (flags, width)) = (be_u32, be_u32).parse(input)?;
    let (input, (paging_state, id)) =
        (cond(flags & MORE_PAGES != 0, bytes), cond(flags & METADATA_CHANGED != 0, short_bytes))
            .parse(input)?;
    *new_metadata_id = id.map(Vec::from);
    let (input, (columns, row_count)) = (|input| columns(flags, width, input), be_u32).parse(input)?;
    let mut values = types::fields(input);
    if values.by_ref().count() as u64 != u64::from(row_count) * u64::from(width) || !values.is_finished() {
        return malformed("does not hold the rows that it counts");
    }
    let paging_state = paging_state.flatten().map(Vec::from);
    Ok((&[], Page { columns: columns.into(), row_count, data: input.into(), paging_state }))
}

fn statement(version: Version, input: &[u8]) -> Parsed<'_, Statement> {
    let (input, (id, result_metadata_id)) =
        (short_bytes, cond(version >= Version::V5, short_bytes)).parse(input)?;
    let (input, (flags, count, key_columns)) =
        (be_u32, be_u32, cond(version >= Version::V4, be_u32)).parse(input)?;
    let (input, partition_key_indexes) = repeat(key_columns.unwrap_or(0), be_u16, input)?;
    let (input, variables) = columns(flags, count, input)?;
    let (input, (flags, count)) = (be_u32, be_u32).parse(input)?;
    let (input, result) = columns(flags, count, input)?;
    Ok((
        input,
        Statement {
            id: id.into(),
            result_metadata_id: result_metadata_id.unwrap_or_default().into(),
            variables: variables.into(),
            partition_key_indexes,
            result: result.into(),
        },
    ))
}

/// A change to a function or an aggregate, which lastn does not have, counts as one to its keyspace.
fn schema_change(input: &[u8]) -> Parsed<'_, SchemaChange> {
    let (input, (change, target, keyspace)) = (string, string, string).parse(input)?;
    let Some(&(change, _)) = CHANGES.iter().find(|entry| entry.1 == change) else {
        return malformed("reports an unknown kind of change");
    };
    let (input, (change, target)) = match target {
        "KEYSPACE" => (input, (change, Target::Keyspace)),
        "TABLE" => string.map(|name| (change, Target::Table(name.into()))).parse(input)?,
        "TYPE" => string.map(|name| (change, Target::Type(name.into()))).parse(input)?,
        _ => (input, (Change::Updated, Target::Keyspace)),
    };
    Ok((input, SchemaChange { change, keyspace: keyspace.into(), target }))
}
