//! Formats values as text and as CQL literals.

use std::fmt::Write;

use jiff::tz::TimeZone;

use super::{DataType, Duration, entries, fields, inet_from_wire, integer, number, time};
use super::{quote_name, quote_string};

impl DataType {
    /// A scalar as [`parse_text`](Self::parse_text) reads it, and anything else as a CQL literal.
    /// Malformed bytes are shown as a blob.
    pub fn to_text(&self, wire: &[u8], zone: &TimeZone) -> String {
        if wire.is_empty() && *self != Self::Blob {
            return String::new();
        }
        self.well_formed_text(wire, zone).unwrap_or_else(|| hex(wire))
    }

    /// The value as a statement would write it, with times in UTC.
    pub fn to_literal(&self, wire: &[u8]) -> String {
        self.literal(Some(wire), &TimeZone::UTC)
    }

    fn literal(&self, wire: Option<&[u8]>, zone: &TimeZone) -> String {
        let Some(wire) = wire else { return "null".into() };
        match self {
            Self::Ascii | Self::Date | Self::Inet | Self::Text | Self::Time | Self::Timestamp => {
                quote_string(&self.to_text(wire, zone))
            }
            _ if wire.is_empty() && self.is_scalar() && *self != Self::Blob => format!("blobAs{self}(0x)"),
            _ => self.well_formed_text(wire, zone).unwrap_or_else(|| hex(wire)),
        }
    }

    fn well_formed_text(&self, wire: &[u8], zone: &TimeZone) -> Option<String> {
        let literals = || {
            join(
                self.parts(wire)
                    .zip(self.part_types())
                    .map(|(part, part_type)| part_type.literal(part, zone)),
            )
        };
        Some(match self {
            Self::Ascii | Self::Text => String::from_utf8_lossy(wire).into_owned(),
            Self::BigInt | Self::Counter | Self::Int | Self::SmallInt | Self::TinyInt => {
                integer(wire)?.to_string()
            }
            Self::Blob => hex(wire),
            Self::Boolean => (integer(wire)? != 0).to_string(),
            Self::Date => {
                time::date_text(i64::from(u32::from_be_bytes(wire.try_into().ok()?)) - time::EPOCH_DAY)
            }
            Self::Decimal => number::decimal_text(&number::decimal_from_wire(wire)?),
            Self::Double => {
                format!("{:?}", f64::from_be_bytes(wire.try_into().ok()?)).replace("inf", "Infinity")
            }
            Self::Float => {
                format!("{:?}", f32::from_be_bytes(wire.try_into().ok()?)).replace("inf", "Infinity")
            }
            Self::Duration => Duration::from_wire(wire).ok()?.to_string(),
            Self::Inet => inet_from_wire(wire)?.to_string(),
            Self::Time => time::time_text(integer(wire)?),
            Self::Timestamp => time::timestamp_text(integer(wire)?, zone),
            Self::TimeUuid | Self::Uuid => uuid::Uuid::from_slice(wire).ok()?.to_string(),
            Self::VarInt => number::varint_from_wire(wire).to_string(),
            Self::List { .. } | Self::Vector { .. } => format!("[{}]", literals()),
            Self::Set { .. } => format!("{{{}}}", literals()),
            Self::Tuple(_) => format!("({})", literals()),
            Self::Map { key, value, .. } => {
                let pair =
                    |(k, v)| format!("{}: {}", key.literal(Some(k), zone), value.literal(Some(v), zone));
                format!("{{{}}}", join(entries(wire).map(pair)))
            }
            Self::User { definition, .. } => {
                let mut values = fields(wire);
                let pairs = definition.fields.iter().map(|(name, field_type)| {
                    format!("{}: {}", quote_name(name), field_type.literal(values.next().flatten(), zone))
                });
                format!("{{{}}}", join(pairs))
            }
        })
    }
}

fn join(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// `0x` and two digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::from("0x"), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
