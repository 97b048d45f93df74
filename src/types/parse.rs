//! Parses text into values in wire form.

use std::net::IpAddr;
use std::str::FromStr;

use jiff::tz::TimeZone;

use super::parse_error::unreadable;
use super::{DataType, Duration, number, time};
use crate::error::Result;

impl DataType {
    /// The wire form of a scalar written as in CQL, without quotes; other types are read as JSON.
    /// A timestamp that names no zone is in `zone`. Empty text is the empty value, where the type has one.
    pub fn parse_text(&self, text: &str, zone: &TimeZone) -> Result<Vec<u8>> {
        let mut wire = Vec::new();
        self.parse_text_into(text, zone, &mut wire)?;
        Ok(wire)
    }

    /// Appends what [`parse_text`](Self::parse_text) returns. Appends nothing on failure.
    pub fn parse_text_into(&self, text: &str, zone: &TimeZone, out: &mut Vec<u8>) -> Result<()> {
        if text.is_empty() && self.is_scalar() && self.validate(&[]).is_ok() {
            return Ok(());
        }
        let mut put = |wire: &[u8]| {
            self.validate(wire)?;
            out.extend_from_slice(wire);
            Ok(())
        };
        let written = match self {
            Self::Ascii | Self::Text => return put(text.as_bytes()),
            Self::Duration => return put(&text.parse::<Duration>()?.to_wire()),
            Self::BigInt | Self::Counter => text.parse().ok().map(|n: i64| put(&n.to_be_bytes())),
            Self::Int => text.parse().ok().map(|n: i32| put(&n.to_be_bytes())),
            Self::SmallInt => text.parse().ok().map(|n: i16| put(&n.to_be_bytes())),
            Self::TinyInt => text.parse().ok().map(|n: i8| put(&n.to_be_bytes())),
            Self::Double => text.parse().ok().map(|n: f64| put(&canonical(n, f64::NAN).to_be_bytes())),
            Self::Float => text.parse().ok().map(|n: f32| put(&canonical(n, f32::NAN).to_be_bytes())),
            Self::VarInt => number::parse_varint(text).map(|n| put(&n.to_signed_bytes_be())),
            Self::Decimal => number::parse_decimal(text).map(|n| put(&number::decimal_to_wire(&n)?)),
            Self::Boolean => bool::from_str(&text.to_ascii_lowercase()).ok().map(|b| put(&[b.into()])),
            Self::Blob => parse_hex(text).map(|bytes| put(&bytes)),
            Self::Inet => text.parse().ok().map(|address| put(&inet_to_wire(address))),
            Self::TimeUuid | Self::Uuid => uuid::Uuid::try_parse(text).ok().map(|id| put(id.as_bytes())),
            Self::Timestamp => time::parse_timestamp(text, zone).map(|millis| put(&millis.to_be_bytes())),
            Self::Date => time::parse_date(text).map(|day| put(&day.to_be_bytes())),
            Self::Time => time::parse_time(text).map(|nanos| put(&nanos.to_be_bytes())),
            _ => self.parse_json(text, zone)?.map(|wire| put(&wire)),
        };
        written.unwrap_or_else(|| Err(unreadable(text, self, self.advice())))
    }

    /// How to write a value of this type, for the end of an error message.
    pub(super) fn advice(&self) -> &'static str {
        match self {
            Self::BigInt | Self::Counter => "write a whole number that fits 64 bits",
            Self::Int => "write a whole number from -2147483648 to 2147483647",
            Self::SmallInt => "write a whole number from -32768 to 32767",
            Self::TinyInt => "write a whole number from -128 to 127",
            Self::VarInt => "write a whole number of at most 39,000 digits",
            Self::Decimal => "write a number such as 1.5 or 2e-3, of at most 39,000 digits",
            Self::Double | Self::Float => "write a number such as 1.5 or 2e-3",
            Self::Boolean => "write true or false",
            Self::Blob => "write 0x and an even number of hexadecimal digits",
            Self::Inet => "write an IPv4 or IPv6 address",
            Self::TimeUuid | Self::Uuid => "write hexadecimal digits in groups of 8-4-4-4-12",
            Self::Timestamp => "write 2026-01-31, 2026-01-31 14:30:00+01:00, or milliseconds since 1970",
            Self::Date => "write a date such as 2026-01-31",
            Self::Time => "write a time such as 14:30:00 or 14:30:00.250",
            Self::Ascii | Self::Duration | Self::Text => "write a string",
            Self::List { .. } | Self::Set { .. } => "write a JSON array without nulls",
            Self::Tuple(_) => "write a JSON array with one item for each field",
            Self::Vector { .. } => "write a JSON array of exactly that many items, without nulls",
            Self::Map { .. } => "write a JSON object without nulls",
            Self::User { .. } => "write a JSON object",
        }
    }
}

/// `-NaN` is the same value as `NaN`.
fn canonical<F: Into<f64> + Copy>(number: F, nan: F) -> F {
    if number.into().is_nan() { nan } else { number }
}

pub(super) fn parse_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    let (pairs, []) = digits.as_bytes().as_chunks::<2>() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().map(|[high, low]| Some((digit(*high)? << 4 | digit(*low)?) as u8)).collect()
}

/// An IPv4 address written in IPv6 form takes four bytes, as in Cassandra.
pub fn inet_to_wire(address: IpAddr) -> Vec<u8> {
    match address.to_canonical() {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

pub fn inet_from_wire(wire: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(wire).map(IpAddr::from).or(<[u8; 16]>::try_from(wire).map(IpAddr::from)).ok()
}
