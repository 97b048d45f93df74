//! Writes values as text and JSON that import reads back unchanged, whatever the time zone and locale of
//! either machine.

use std::fmt::Write;

use jiff::tz::TimeZone;

use crate::types::{self, DataType, write_json_string};

/// Appends a value as the text of a cell, without quotes. A collection, tuple or user type is written as
/// JSON.
pub fn write_text(data_type: &DataType, wire: &[u8], out: &mut String) {
    // Writing to a string cannot fail.
    let _ = match (data_type, types::integer(wire)) {
        (DataType::Text | DataType::Ascii, _) => out.write_str(&String::from_utf8_lossy(wire)),
        (DataType::TinyInt | DataType::SmallInt | DataType::Int | DataType::BigInt, Some(value)) => {
            write!(out, "{value}")
        }
        (DataType::Timestamp, Some(millis)) => out.write_str(
            &types::time::timestamp_text(millis, &TimeZone::UTC).replace(' ', "T").replace(".000", ""),
        ),
        _ if data_type.is_scalar() => out.write_str(&data_type.to_text(wire, &TimeZone::UTC)),
        _ => return write_json(data_type, Some(wire), out),
    };
}

/// Appends a value as JSON. Unlike CQL's `toJson`, it keeps NaN and the infinities, as strings.
pub fn write_json(data_type: &DataType, wire: Option<&[u8]>, out: &mut String) {
    use DataType::*;
    let Some(wire) = wire else { return out.push_str("null") };
    let mut text = String::new();
    match data_type {
        List { element, .. } | Set { element, .. } | Vector { element, .. } => {
            join(['[', ']'], data_type.parts(wire), out, |part, out| write_json(element, part, out));
        }
        Tuple(part_types) => {
            let fields = part_types.iter().zip(types::fields(wire));
            join(['[', ']'], fields, out, |(part_type, part), out| write_json(part_type, part, out));
        }
        Map { key: key_type, value: value_type, .. } => {
            join(['{', '}'], types::entries(wire), out, |(key, value), out| {
                text.clear();
                write_text(key_type, key, &mut text);
                write_member(&text, value_type, Some(value), out);
            });
        }
        User { definition, .. } => {
            let fields = definition.fields.iter().zip(types::fields(wire));
            join(['{', '}'], fields, out, |((name, part_type), part), out| {
                write_member(name, part_type, part, out)
            });
        }
        _ => {
            write_text(data_type, wire, &mut text);
            let is_bare = match data_type {
                Boolean | TinyInt | SmallInt | Int | BigInt | Counter | VarInt | Decimal => !text.is_empty(),
                Float | Double => text.ends_with(|c: char| c.is_ascii_digit()),
                _ => false,
            };
            if is_bare { out.push_str(&text) } else { write_json_string(&text, out) }
        }
    }
}

fn write_member(name: &str, data_type: &DataType, wire: Option<&[u8]>, out: &mut String) {
    write_json_string(name, out);
    out.push(':');
    write_json(data_type, wire, out);
}

fn join<T>(
    [open, close]: [char; 2],
    items: impl Iterator<Item = T>,
    out: &mut String,
    mut write: impl FnMut(T, &mut String),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(item, out);
    }
    out.push(close);
}
