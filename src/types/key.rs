//! The order of values, and the key form, whose bytes compare in that order.
//!
//! A key form is a marker byte and then:
//!
//! | type | body |
//! |---|---|
//! | fixed width | as many bytes, rearranged so that they compare unsigned |
//! | text, blob, inet, duration | the bytes with `00` written as `00 FF`, then `00 01` |
//! | varint | sign and length, then the shortest two's complement |
//! | decimal | sign, power of ten, digits without trailing zeros, `00`; inverted if negative |
//! | collection, vector, tuple, user type | the key form of each part, without trailing nulls, then `END` |
//!
//! No key form is a prefix of another, so they can be joined, and inverted for descending order.

use std::cmp::Ordering;

use num_bigint::{BigInt, Sign};
use smallvec::SmallVec;

use super::time::{EPOCH_DAY, MILLIS_PER_DAY};
use super::{DataType, timeuuid};

/// One or more key forms, joined.
pub type Key = SmallVec<[u8; INLINE_KEY_BYTES]>;

/// A key of up to this many bytes needs no allocation.
pub const INLINE_KEY_BYTES: usize = 32;

const END: u8 = 1;
const NULL: u8 = 2;
const EMPTY: u8 = 3;
const VALUE: u8 = 4;
/// The marker of bytes that are not a valid value of the type. They sort after all values.
const MALFORMED: u8 = 5;
/// The sign byte of a decimal that is zero. That of a negative one is one less, and that of a positive one is
/// one more.
const ZERO: u8 = 2;

/// The key form of a timestamp, with its bytes inverted or not.
#[inline]
pub fn timestamp_key(millis: i64, inverted: bool) -> [u8; 9] {
    let mask = if inverted { -1 } else { 0 };
    let mut key = [VALUE ^ mask as u8; 9];
    key[1..].copy_from_slice(&(millis ^ i64::MIN ^ mask).to_be_bytes());
    key
}

impl DataType {
    /// Appends the key form of a value. Its first byte is never `00` or `FF`.
    #[inline]
    pub fn write_key(&self, wire: &[u8], out: &mut Key) {
        if wire.is_empty() {
            return out.push(EMPTY);
        }
        let Some(width) = self.fixed_width() else { return self.write_variable_key(wire, out) };
        match self.rank(wire) {
            Some(rank) => {
                out.push(VALUE);
                out.extend_from_slice(&rank.to_be_bytes()[16 - width..]);
            }
            None => write_escaped(MALFORMED, wire, out),
        }
    }

    /// The key form of one value.
    pub fn key(&self, wire: &[u8]) -> Key {
        let mut key = Key::new();
        self.write_key(wire, &mut key);
        key
    }

    /// The length of the key form at the start of `key`. `inverted` says that its bytes are inverted, as for
    /// a descending column. If the key form is cut short, this is the length of `key`.
    pub fn key_len(&self, key: &[u8], inverted: bool) -> usize {
        self.key_end(key, 0, if inverted { 0xFF } else { 0 }).map_or(key.len(), |end| end.min(key.len()))
    }

    /// The time of the timestamp, date or timeuuid whose key form starts `key`, in milliseconds since 1970. Returns
    /// `None` for the empty value, and for bytes that are no such key form.
    #[inline]
    pub fn key_millis(&self, key: &[u8], inverted: bool) -> Option<i64> {
        let mask = if inverted { u64::MAX } else { 0 };
        let (_, body) = key.split_first().filter(|(marker, _)| **marker ^ mask as u8 == VALUE)?;
        let long = || body.first_chunk().map(|bytes| u64::from_be_bytes(*bytes) ^ mask);
        match self {
            Self::Timestamp => Some((long()? ^ 1 << 63) as i64),
            Self::TimeUuid => timeuuid::unix_millis(&timeuuid::from_ticks(long()?, [0; 8])),
            Self::Date => {
                let day = u32::from_be_bytes(*body.first_chunk()?) ^ mask as u32;
                Some((i64::from(day) - EPOCH_DAY) * MILLIS_PER_DAY)
            }
            _ => None,
        }
    }

    /// The offset after the key form that begins at `start`. Each byte is XORed with `mask` as it is read.
    fn key_end(&self, key: &[u8], start: usize, mask: u8) -> Option<usize> {
        let byte = |at: usize| key.get(at).map(|byte| byte ^ mask);
        let body = start + 1;
        let escaped = || (body..key.len()).find(|at| (byte(*at), byte(at + 1)) == (Some(0), Some(1)));
        match (byte(start)?, self) {
            (NULL | EMPTY, _) => Some(body),
            (VALUE, _) if let Some(width) = self.fixed_width() => Some(body + width),
            (VALUE, Self::VarInt) => {
                let fill = if byte(body)? < 0x80 { 0xFF } else { 0 };
                let long =
                    || (1..5).try_fold(0, |sum, at| Some(sum << 8 | usize::from(byte(body + at)? ^ fill)));
                let length = usize::from((byte(body)? ^ fill) & 0x7F);
                Some(body + 1 + if length < 0x7F { length } else { 4 + long()? })
            }
            (VALUE, Self::Decimal) if byte(body)? == ZERO => Some(body + 1),
            (VALUE, Self::Decimal) => {
                (body + 9..key.len()).find(|at| matches!(byte(*at), Some(0 | 0xFF))).map(|at| at + 1)
            }
            (VALUE, _) if !self.is_scalar() => {
                let (mut at, mut part_types) = (body, self.part_types());
                while byte(at)? != END {
                    at = part_types.next()?.key_end(key, at, mask)?;
                }
                Some(at + 1)
            }
            _ => Some(escaped()? + 2),
        }
    }

    /// Cassandra's ascending order, in which the empty value comes first.
    #[inline]
    pub fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        if matches!(self, Self::Ascii | Self::Blob | Self::Duration | Self::Inet | Self::Text) {
            return a.cmp(b);
        }
        match (self.rank(a), self.rank(b)) {
            (Some(a), Some(b)) => a.cmp(&b),
            _ => self.key(a).cmp(&self.key(b)),
        }
    }

    /// Maps a fixed-width value to an unsigned number of the same width that sorts in the same order. Returns
    /// `None` for other types, and for bytes of the wrong length.
    #[inline]
    fn rank(&self, wire: &[u8]) -> Option<u128> {
        let word = || wire.try_into().ok().map(u32::from_be_bytes);
        let long = || wire.try_into().ok().map(u64::from_be_bytes);
        let uuid = || wire.try_into().ok().map(u128::from_be_bytes);
        Some(match self {
            Self::BigInt | Self::Counter | Self::Timestamp => (long()? ^ 1 << 63).into(),
            Self::Int => (word()? ^ 1 << 31).into(),
            Self::SmallInt => (u16::from_be_bytes(wire.try_into().ok()?) ^ 1 << 15).into(),
            Self::TinyInt => (u8::from_be_bytes(wire.try_into().ok()?) ^ 1 << 7).into(),
            Self::Boolean => (u8::from_be_bytes(wire.try_into().ok()?) != 0).into(),
            Self::Date => word()?.into(),
            Self::Time => long()?.into(),
            Self::Double => match long()? {
                bits if f64::from_bits(bits).is_nan() => u64::MAX.into(),
                bits => (if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }).into(),
            },
            Self::Float => match word()? {
                bits if f32::from_bits(bits).is_nan() => u32::MAX.into(),
                bits => (if bits >> 31 == 0 { bits | 1 << 31 } else { !bits }).into(),
            },
            // Ties in time are broken by the last eight bytes, each taken as signed.
            Self::TimeUuid => time_first(uuid()?) ^ 0x8080_8080_8080_8080,
            Self::Uuid => match uuid()? {
                bits if bits >> 76 & 0xF == 1 => time_first(bits),
                bits => (bits >> 76 & 0xF) << 124 | bits >> 80 << 76 | bits & ((1 << 76) - 1),
            },
            _ => return None,
        })
    }

    fn write_variable_key(&self, wire: &[u8], out: &mut Key) {
        match self {
            Self::VarInt => write_varint(wire, out),
            Self::Decimal => write_decimal(wire, out),
            Self::Ascii | Self::Blob | Self::Duration | Self::Inet | Self::Text => {
                write_escaped(VALUE, wire, out)
            }
            _ => self.write_parts(self.parts(wire), out),
        }
    }

    fn write_parts<'a>(&self, parts: impl Iterator<Item = Option<&'a [u8]>>, out: &mut Key) {
        out.push(VALUE);
        // Trailing nulls are left out, so that a field added to a user type moves no key.
        let mut end = out.len();
        for (part, part_type) in parts.zip(self.part_types()) {
            match part {
                Some(part) => {
                    part_type.write_key(part, out);
                    end = out.len();
                }
                None => out.push(NULL),
            }
        }
        out.truncate(end);
        out.push(END);
    }
}

/// Reorders a version 1 UUID from `low | middle | version, high` to `version, high | middle | low`.
fn time_first(uuid: u128) -> u128 {
    let high = (uuid >> 64) as u64;
    u128::from(high << 48 | (high << 16) & 0xFFFF_0000_0000 | high >> 32) << 64 | u128::from(uuid as u64)
}

fn write_escaped(marker: u8, bytes: &[u8], out: &mut Key) {
    out.push(marker);
    let mut copied = 0;
    for zero in memchr::memchr_iter(0, bytes) {
        out.extend_from_slice(&bytes[copied..=zero]);
        out.push(0xFF);
        copied = zero + 1;
    }
    out.extend_from_slice(&bytes[copied..]);
    out.extend_from_slice(&[0, 1]);
}

fn write_varint(wire: &[u8], out: &mut Key) {
    let fill = if wire[0] & 0x80 == 0 { 0 } else { 0xFF };
    let digits = &wire[wire.iter().take_while(|byte| **byte == fill).count()..];
    out.push(VALUE);
    out.push((0x80 + digits.len().min(0x7F) as u8) ^ fill);
    if digits.len() >= 0x7F {
        out.extend((digits.len() as u32).to_be_bytes().map(|byte| byte ^ fill));
    }
    out.extend_from_slice(digits);
}

fn write_decimal(wire: &[u8], out: &mut Key) {
    let Some((scale, unscaled)) = wire.split_first_chunk() else {
        return write_escaped(MALFORMED, wire, out);
    };
    let unscaled = BigInt::from_signed_bytes_be(unscaled);
    let (sign, invert) = match unscaled.sign() {
        Sign::Minus => (ZERO - 1, 0xFF),
        Sign::NoSign => return out.extend_from_slice(&[VALUE, ZERO]),
        Sign::Plus => (ZERO + 1, 0),
    };
    let digits = unscaled.magnitude().to_string();
    let power = digits.len() as i64 - i64::from(i32::from_be_bytes(*scale));
    out.extend_from_slice(&[VALUE, sign]);
    let power = (power ^ i64::MIN).to_be_bytes();
    let body = power.into_iter().chain(digits.trim_end_matches('0').bytes()).chain([0]);
    out.extend(body.map(|byte| byte ^ invert));
}
