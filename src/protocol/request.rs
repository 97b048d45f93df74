//! The messages that a client sends. A decoded message borrows from its frame, so bound values are not copied.

use bytes::BufMut;
use nom::Parser;
use nom::combinator::cond;
use nom::number::complete::{be_i32, be_i64, be_u8, be_u16, be_u32};

use super::frame::{flag, opcode};
use super::notation::*;
use super::{Consistency, Header, Link, Values, Version};
use crate::cql::BatchKind;
use crate::error::Result;
use crate::query::StatementRef;
use crate::types::put_value;

fn consistency(input: &[u8]) -> Parsed<'_, Consistency> {
    let (rest, code) = be_u16(input)?;
    match Consistency::from_code(code) {
        Some(level) => Ok((rest, level)),
        None => malformed("names an unknown consistency level"),
    }
}

/// What follows the statement in a QUERY, EXECUTE or BATCH. A batch has no values or paging of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parameters<'a> {
    pub consistency: Consistency,
    pub values: Values<'a>,
    pub skip_metadata: bool,
    pub page_size: Option<u32>,
    pub paging_state: Option<&'a [u8]>,
    pub serial_consistency: Option<Consistency>,
    /// The write time, in microseconds, unless the statement has its own.
    pub timestamp: Option<i64>,
    /// From version 5 on: the keyspace of names that have none, and the time in seconds by which TTLs are counted.
    pub keyspace: Option<&'a str>,
    pub now_seconds: Option<u32>,
    /// From version 5 on, an EXECUTE says which columns its client expects.
    pub result_metadata_id: &'a [u8],
    /// This flag travels in the frame's header.
    pub tracing: bool,
}

const VALUES: u32 = 0x01;
const SKIP_METADATA: u32 = 0x02;
const PAGE_SIZE: u32 = 0x04;
const PAGING_STATE: u32 = 0x08;
const SERIAL_CONSISTENCY: u32 = 0x10;
const TIMESTAMP: u32 = 0x20;
const NAMED_VALUES: u32 = 0x40;
const KEYSPACE: u32 = 0x80;
const NOW: u32 = 0x100;
/// The only flag of a PREPARE.
const PREPARE_KEYSPACE: u32 = 0x01;

impl<'a> Parameters<'a> {
    pub fn with(values: Values<'a>) -> Self {
        Self { values, ..Self::default() }
    }

    fn parse(header: &Header, input: &'a [u8]) -> Parsed<'a, Self> {
        let (input, level) = consistency(input)?;
        let (input, flags) = match header.version {
            Version::V5 => be_u32(input),
            _ => be_u8.map(|flags| u32::from(flags) & !KEYSPACE).parse(input),
        }?;
        let has = |flag: u32| flags & flag != 0;
        let (input, (values, page_size, paging_state, serial_consistency, timestamp)) = (
            cond(has(VALUES), |input| Values::parse(has(NAMED_VALUES), input)),
            cond(has(PAGE_SIZE), be_i32),
            cond(has(PAGING_STATE), bytes),
            cond(has(SERIAL_CONSISTENCY), consistency),
            cond(has(TIMESTAMP), be_i64),
        )
            .parse(input)?;
        let (input, (keyspace, now_seconds)) =
            (cond(has(KEYSPACE), string), cond(has(NOW), be_u32)).parse(input)?;
        if now_seconds.is_some_and(|seconds| seconds > i32::MAX as u32) {
            return malformed("gives a time before 1970 as the present");
        }
        if timestamp == Some(i64::MIN) {
            return malformed("has the least 64-bit number as its timestamp, which is reserved");
        }
        let parameters = Self {
            consistency: level,
            values: values.unwrap_or_default(),
            skip_metadata: has(SKIP_METADATA),
            page_size: page_size.filter(|size| *size > 0).map(i32::unsigned_abs),
            paging_state: paging_state.flatten().filter(|state| !state.is_empty()),
            serial_consistency,
            timestamp,
            keyspace,
            now_seconds,
            result_metadata_id: &[],
            tracing: header.wants_trace(),
        };
        Ok((input, parameters))
    }

    fn write(&self, version: Version, out: &mut Vec<u8>) {
        let (keyspace, now_seconds) =
            if version >= Version::V5 { (self.keyspace, self.now_seconds) } else { (None, None) };
        let has_values = self.values.count > 0;
        let flags = [
            (VALUES, has_values),
            (SKIP_METADATA, self.skip_metadata),
            (PAGE_SIZE, self.page_size.is_some()),
            (PAGING_STATE, self.paging_state.is_some()),
            (SERIAL_CONSISTENCY, self.serial_consistency.is_some()),
            (TIMESTAMP, self.timestamp.is_some()),
            (NAMED_VALUES, has_values && self.values.named),
            (KEYSPACE, keyspace.is_some()),
            (NOW, now_seconds.is_some()),
        ];
        let flags = flags.iter().fold(0, |all, (flag, is_set)| if *is_set { all | flag } else { all });
        out.put_u16(self.consistency.code());
        out.put_uint(flags.into(), if version >= Version::V5 { 4 } else { 1 });
        if has_values {
            self.values.write(out);
        }
        self.page_size.inspect(|size| out.put_i32((*size).try_into().unwrap_or(i32::MAX)));
        self.paging_state.inspect(|state| put_value(out, Some(state)));
        self.serial_consistency.inspect(|level| out.put_u16(level.code()));
        self.timestamp.inspect(|timestamp| out.put_i64(*timestamp));
        keyspace.inspect(|keyspace| put_string(out, keyspace));
        now_seconds.inspect(|seconds| out.put_u32(*seconds));
    }
}

/// One statement of a batch.
#[derive(Clone, Copy, Debug)]
pub struct BatchItem<'a> {
    pub source: StatementRef<'a>,
    pub values: Values<'a>,
}

impl<'a> BatchItem<'a> {
    fn parse(input: &'a [u8]) -> Parsed<'a, Self> {
        let (input, source) = match be_u8(input)? {
            (input, 0) => long_string.map(StatementRef::Text).parse(input)?,
            (input, 1) => short_bytes.map(StatementRef::Id).parse(input)?,
            _ => return malformed("has a batch entry that is neither text nor a prepared id"),
        };
        let (input, values) = Values::parse(false, input)?;
        Ok((input, Self { source, values }))
    }
}

/// In the order of their codes.
const BATCH_KINDS: [BatchKind; 3] = [BatchKind::Logged, BatchKind::Unlogged, BatchKind::Counter];

#[derive(Clone, Debug)]
pub enum Command<'a> {
    Options,
    Startup(Vec<(&'a str, &'a str)>),
    /// A SASL token.
    LogIn(&'a [u8]),
    /// The kinds of event to be sent.
    Register(Vec<&'a str>),
    /// The text and, from version 5 on, perhaps the keyspace of its names.
    Prepare(&'a str, Option<&'a str>),
    /// QUERY for text, and EXECUTE for an id.
    Run(StatementRef<'a>, Parameters<'a>),
    /// A batch has at most 65,535 statements.
    Batch(BatchKind, Vec<BatchItem<'a>>, Parameters<'a>),
}

impl<'a> Command<'a> {
    /// `body` is the frame's, decompressed.
    pub fn decode(header: &Header, body: &'a [u8]) -> Result<Self> {
        finish(Self::parse(header, body))
    }

    fn parse(header: &Header, mut input: &'a [u8]) -> Parsed<'a, Self> {
        if header.flags & flag::CUSTOM_PAYLOAD != 0 {
            input = list((string, bytes), input)?.0;
        }
        let parameters = |input| Parameters::parse(header, input);
        let is_version_5 = header.version >= Version::V5;
        match header.opcode {
            _ if header.from_server => malformed("is marked as a response, where a request was expected"),
            opcode::EXECUTE => {
                let (input, (id, expected, mut parameters)) =
                    (short_bytes, cond(is_version_5, short_bytes), parameters).parse(input)?;
                parameters.result_metadata_id = expected.unwrap_or_default();
                Ok((input, Self::Run(StatementRef::Id(id), parameters)))
            }
            opcode::QUERY => {
                (long_string, parameters).map(|(text, p)| Self::Run(StatementRef::Text(text), p)).parse(input)
            }
            opcode::BATCH => {
                let (input, (kind, items, parameters)) =
                    (be_u8, |input| list(BatchItem::parse, input), parameters).parse(input)?;
                match BATCH_KINDS.get(usize::from(kind)) {
                    Some(kind) => Ok((input, Self::Batch(*kind, items, parameters))),
                    None => malformed("names an unknown kind of batch"),
                }
            }
            opcode::PREPARE => {
                let (input, (text, flags)) = (long_string, cond(is_version_5, be_u32)).parse(input)?;
                let has_keyspace = flags.is_some_and(|flags| flags & PREPARE_KEYSPACE != 0);
                cond(has_keyspace, string).map(|keyspace| Self::Prepare(text, keyspace)).parse(input)
            }
            opcode::OPTIONS => Ok((input, Self::Options)),
            opcode::STARTUP => (|input| list((string, string), input)).map(Self::Startup).parse(input),
            opcode::AUTH_RESPONSE => bytes.map(|token| Self::LogIn(token.unwrap_or_default())).parse(input),
            opcode::REGISTER => string_list.map(Self::Register).parse(input),
            _ => malformed("has an opcode that is no request"),
        }
    }

    /// Appends the whole frame.
    pub fn encode(&self, link: Link, stream: i16, out: &mut Vec<u8>) {
        let traced = matches!(self, Self::Run(_, p) | Self::Batch(_, _, p) if p.tracing);
        link.write_frame(out, false, if traced { flag::TRACING } else { 0 }, stream, |out| {
            self.write(link.version, out)
        });
    }

    fn write(&self, version: Version, out: &mut Vec<u8>) -> u8 {
        match self {
            Self::Options => opcode::OPTIONS,
            Self::Startup(options) => {
                put_list(out, options, |out, (name, value)| {
                    put_string(out, name);
                    put_string(out, value);
                });
                opcode::STARTUP
            }
            Self::LogIn(token) => {
                put_value(out, Some(token));
                opcode::AUTH_RESPONSE
            }
            Self::Register(events) => {
                put_string_list(out, events);
                opcode::REGISTER
            }
            Self::Prepare(text, keyspace) => {
                put_value(out, Some(text.as_bytes()));
                if version >= Version::V5 {
                    out.put_u32(keyspace.map_or(0, |_| PREPARE_KEYSPACE));
                    keyspace.inspect(|keyspace| put_string(out, keyspace));
                }
                opcode::PREPARE
            }
            Self::Run(source, parameters) => {
                put_source(out, *source);
                let is_prepared = matches!(source, StatementRef::Id(_));
                if is_prepared && version >= Version::V5 {
                    put_short_bytes(out, parameters.result_metadata_id);
                }
                parameters.write(version, out);
                if is_prepared { opcode::EXECUTE } else { opcode::QUERY }
            }
            Self::Batch(kind, items, parameters) => {
                out.push(BATCH_KINDS.iter().take_while(|other| *other != kind).count() as u8);
                put_list(out, items, |out, item| {
                    out.push(matches!(item.source, StatementRef::Id(_)).into());
                    put_source(out, item.source);
                    item.values.write(out);
                });
                Parameters { values: Values::NONE, page_size: None, paging_state: None, ..*parameters }
                    .write(version, out);
                opcode::BATCH
            }
        }
    }
}

fn put_source(out: &mut Vec<u8>, source: StatementRef) {
    match source {
        StatementRef::Text(text) => put_value(out, Some(text.as_bytes())),
        StatementRef::Id(id) => put_short_bytes(out, id),
    }
}
