//! The names and types of a result's columns, or of a statement's markers.

use bytes::BufMut;
use md5::{Digest, Md5};
use nom::Parser;
use nom::combinator::cond;
use nom::number::complete::be_u16;

use super::Version;
use super::notation::*;
use crate::query::{ColumnSpec, ColumnSpecs};
use crate::types::{DataType, UserType};

/// The keyspace and table are written once, before the columns.
pub const ONE_TABLE: u32 = 0x01;
pub const MORE_PAGES: u32 = 0x02;
pub const NO_METADATA: u32 = 0x04;
/// The columns are not those that the request expected, and their new id comes before them.
pub const METADATA_CHANGED: u32 = 0x08;

/// The id of a statement whose columns are not always the same.
pub const NO_RESULT_ID: [u8; 16] = [0; 16];

const CUSTOM: u16 = 0x00;
const LIST: u16 = 0x20;
const MAP: u16 = 0x21;
const SET: u16 = 0x22;
const USER: u16 = 0x30;
const TUPLE: u16 = 0x31;
const MAX_TYPE_DEPTH: u32 = 128;

const CODES: [(u16, DataType); 20] = [
    (0x01, DataType::Ascii),
    (0x02, DataType::BigInt),
    (0x03, DataType::Blob),
    (0x04, DataType::Boolean),
    (0x05, DataType::Counter),
    (0x06, DataType::Decimal),
    (0x07, DataType::Double),
    (0x08, DataType::Float),
    (0x09, DataType::Int),
    (0x0B, DataType::Timestamp),
    (0x0C, DataType::Uuid),
    (0x0D, DataType::Text),
    (0x0E, DataType::VarInt),
    (0x0F, DataType::TimeUuid),
    (0x10, DataType::Inet),
    (0x11, DataType::Date),
    (0x12, DataType::Time),
    (0x13, DataType::SmallInt),
    (0x14, DataType::TinyInt),
    (0x15, DataType::Duration),
];

/// The greatest code that a version has. A type with none goes by the name of its class in Cassandra.
fn last_code(version: Version) -> u16 {
    match version {
        Version::V3 => 0x10,
        Version::V4 => 0x14,
        Version::V5 => 0x15,
    }
}

/// The specs as one version of the protocol writes them.
pub struct EncodedColumns<'a> {
    /// A digest of the rest, so it is the same after a restart.
    pub id: &'a [u8],
    pub flags: u32,
    pub specs: &'a [u8],
}

pub fn encoded(columns: &ColumnSpecs, version: Version) -> EncodedColumns<'_> {
    // The cached form is `id | flags: u8 | specs`.
    let encode = || {
        let specs = &columns.specs;
        let one_table = !specs.is_empty()
            && specs.iter().all(|spec| spec.keyspace == specs[0].keyspace && spec.table == specs[0].table);
        let mut out = vec![if one_table { ONE_TABLE as u8 } else { 0 }];
        for (index, spec) in specs.iter().enumerate() {
            if index == 0 || !one_table {
                put_string(&mut out, &spec.keyspace);
                put_string(&mut out, &spec.table);
            }
            put_string(&mut out, &spec.name);
            put_type(&mut out, &spec.data_type, version);
        }
        let id = if version >= Version::V5 { Md5::digest(&out).into() } else { NO_RESULT_ID };
        [&id[..], &out].concat().into()
    };
    let (id, rest) =
        columns.encoded[version as usize - Version::V3 as usize].get_or_init(encode).split_at(16);
    EncodedColumns { id, flags: rest[0].into(), specs: &rest[1..] }
}

/// Appends the specs, and returns the flags that go with them.
pub fn put_columns(out: &mut Vec<u8>, columns: &ColumnSpecs, version: Version) -> u32 {
    let EncodedColumns { flags, specs, .. } = encoded(columns, version);
    out.extend_from_slice(specs);
    flags
}

fn put_type(out: &mut Vec<u8>, data_type: &DataType, version: Version) {
    let mut put_parts = |code: u16, parts: &[&DataType]| {
        out.put_u16(code);
        parts.iter().for_each(|part| put_type(out, part, version));
    };
    match data_type {
        DataType::List { element, .. } => put_parts(LIST, &[element]),
        DataType::Set { element, .. } => put_parts(SET, &[element]),
        DataType::Map { key, value, .. } => put_parts(MAP, &[key, value]),
        DataType::Tuple(types) => {
            out.put_u16(TUPLE);
            put_list(out, types, |out, field| put_type(out, field, version));
        }
        DataType::User { definition, .. } => {
            out.put_u16(USER);
            put_string(out, &definition.keyspace);
            put_string(out, &definition.name);
            put_list(out, &definition.fields, |out, (name, field)| {
                put_string(out, name);
                put_type(out, field, version);
            });
        }
        other => match CODES.into_iter().find(|entry| entry.1 == *other && entry.0 <= last_code(version)) {
            Some((code, _)) => out.put_u16(code),
            None => {
                out.put_u16(CUSTOM);
                put_string(out, &other.class_name());
            }
        },
    }
}

pub fn columns(flags: u32, count: u32, input: &[u8]) -> Parsed<'_, ColumnSpecs> {
    if flags & NO_METADATA != 0 {
        return Ok((input, ColumnSpecs::default()));
    }
    let (input, shared) = cond(flags & ONE_TABLE != 0, (string, string)).parse(input)?;
    let spec = (cond(shared.is_none(), (string, string)), string, |input| data_type(0, input));
    let spec = spec.map(|(own, name, data_type)| {
        let (keyspace, table) = own.or(shared).unwrap_or_default();
        ColumnSpec { keyspace: keyspace.into(), table: table.into(), name: name.into(), data_type }
    });
    let (input, specs) = repeat(count, spec, input)?;
    Ok((input, ColumnSpecs { specs, ..ColumnSpecs::default() }))
}

/// The protocol does not say what is frozen, so that is taken to be what is nested. An unknown class is a blob.
fn data_type<'a>(depth: u32, input: &'a [u8]) -> Parsed<'a, DataType> {
    let part = |input: &'a [u8]| data_type(depth + 1, input);
    let frozen = depth > 0;
    let (input, code) = be_u16(input)?;
    match code {
        _ if depth > MAX_TYPE_DEPTH => malformed("has a type that is nested too deeply"),
        LIST => part.map(|element| DataType::list(element, frozen)).parse(input),
        SET => part.map(|element| DataType::set(element, frozen)).parse(input),
        MAP => (part, part).map(|(key, value)| DataType::map(key, value, frozen)).parse(input),
        TUPLE => list(part, input).map(|(rest, types)| (rest, DataType::Tuple(types.into()))),
        USER => {
            let (input, (keyspace, name)) =
                (string.map(String::from), string.map(String::from)).parse(input)?;
            let (input, fields) = list((string.map(String::from), part), input)?;
            Ok((input, DataType::User { definition: UserType { keyspace, name, fields }.into(), frozen }))
        }
        CUSTOM => string.map(|class| DataType::from_class_name(class).unwrap_or(DataType::Blob)).parse(input),
        _ => match CODES.into_iter().find(|entry| entry.0 == code) {
            Some((_, scalar)) => Ok((input, scalar)),
            None => malformed("has a column of an unknown type"),
        },
    }
}
