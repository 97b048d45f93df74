//! Converts values to and from JSON, as Cassandra's `toJson` and `fromJson` do.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;

use jiff::tz::TimeZone;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::parse_error::unreadable;
use super::{DataType, UserType, entries, fields, inet_from_wire, number, quote_name};
use super::{pack_entries, pack_fields};
use crate::error::{Result, invalid};

impl DataType {
    /// Appends a value as JSON. Times are in UTC, and a float that is not finite is `null`.
    pub fn write_json(&self, wire: &[u8], out: &mut String) {
        let text = || self.to_text(wire, &TimeZone::UTC);
        let finite = |text: String| if text.ends_with(['N', 'y']) { "null".into() } else { text };
        match self {
            _ if wire.is_empty() => write_json_string(&text(), out),
            Self::BigInt | Self::Counter | Self::Int | Self::SmallInt | Self::TinyInt => *out += &text(),
            Self::Boolean | Self::Decimal | Self::VarInt => *out += &text(),
            Self::Double if let Ok(bytes) = wire.try_into() => {
                *out += &finite(number::float_text(f64::from_be_bytes(bytes)));
            }
            Self::Float if let Ok(bytes) = wire.try_into() => {
                *out += &finite(number::float_text(f32::from_be_bytes(bytes)));
            }
            Self::Inet if let Some(address) = inet_from_wire(wire) => {
                write_json_string(&inet_text(address), out)
            }
            Self::List { .. } | Self::Set { .. } | Self::Tuple(_) | Self::Vector { .. } => {
                write_items("[]", self.parts(wire).zip(self.part_types()), out, |(part, part_type), out| {
                    part_type.write_json_or_null(part, out);
                });
            }
            Self::Map { key, value, .. } => write_items("{}", entries(wire), out, |pair, out| {
                let name = key.to_json(pair.0);
                if name.starts_with('"') {
                    *out += &name
                } else {
                    write_json_string(&name, out)
                }
                *out += ": ";
                value.write_json(pair.1, out);
            }),
            Self::User { definition, .. } => {
                let mut values = fields(wire);
                write_items("{}", definition.fields.iter(), out, |(name, field_type), out| {
                    write_json_name(name, out);
                    *out += ": ";
                    field_type.write_json_or_null(values.next().flatten(), out);
                });
            }
            _ => write_json_string(&text(), out),
        }
    }

    pub fn write_json_or_null(&self, wire: Option<&[u8]>, out: &mut String) {
        match wire {
            Some(wire) => self.write_json(wire, out),
            None => *out += "null",
        }
    }

    pub fn to_json(&self, wire: &[u8]) -> String {
        let mut json = String::new();
        self.write_json(wire, &mut json);
        json
    }

    /// The normalized wire form of a JSON value, or `None` for `null`. Any type may be written as a string.
    pub fn parse_json(&self, json: &str, zone: &TimeZone) -> Result<Option<Vec<u8>>> {
        let raw: &RawValue = serde_json::from_str(json).map_err(not_json)?;
        let wire = self.read_json(raw.get(), zone)?;
        Ok(wire.map(|wire| if self.is_scalar() { wire } else { self.normalize(&wire).into_owned() }))
    }

    /// `json` is known to be well formed, with no space around it.
    fn read_json(&self, json: &str, zone: &TimeZone) -> Result<Option<Vec<u8>>> {
        let mismatch = || unreadable(json, self, self.advice());
        let present = |part: &Self, json: &str| part.read_json(json, zone)?.ok_or_else(mismatch);
        let items = || serde_json::from_str::<Vec<&RawValue>>(json).map_err(not_json);
        let wire = match (json.as_bytes().first(), self) {
            (Some(b'n'), _) => return Ok(None),
            (Some(b'"'), _) => {
                let text: String = serde_json::from_str(json).map_err(not_json)?;
                if *self == Self::Blob && !text.starts_with("0x") {
                    return Err(mismatch());
                }
                self.parse_text(&text, zone)?
            }
            (
                Some(b'['),
                Self::List { element, .. } | Self::Set { element, .. } | Self::Vector { element, .. },
            ) => self.sequence_of(
                &items()?.iter().map(|item| present(element, item.get())).collect::<Result<Vec<_>>>()?,
            )?,
            (Some(b'['), Self::Tuple(types)) => {
                let items = Some(items()?).filter(|items| items.len() == types.len()).ok_or_else(mismatch)?;
                let values = types.iter().zip(items).map(|(field, item)| field.read_json(item.get(), zone));
                pack_fields(values.collect::<Result<Vec<_>>>()?)
            }
            (Some(b'{'), Self::Map { key, value, .. }) => {
                let pairs = json_members(json)?.into_iter();
                let pairs = pairs.map(|pair| Ok((key.parse_text(&pair.0, zone)?, present(value, pair.1)?)));
                pack_entries(pairs.collect::<Result<Vec<_>>>()?)
            }
            (Some(b'{'), Self::User { definition, .. }) => read_user_type(definition, json, zone)?,
            (Some(b't' | b'f'), Self::Boolean) => self.parse_text(json, zone)?,
            (Some(b'-' | b'0'..=b'9'), _) if self.is_number() || *self == Self::Timestamp => {
                self.parse_text(json, zone)?
            }
            (_, Self::Blob | Self::Date | Self::Inet | Self::Time | Self::TimeUuid | Self::Uuid) => {
                return Err(unreadable(json, self, "write a string"));
            }
            _ => return Err(mismatch()),
        };
        Ok(Some(wire))
    }
}

fn read_user_type(definition: &UserType, json: &str, zone: &TimeZone) -> Result<Vec<u8>> {
    let mut values = vec![None; definition.fields.len()];
    for (name, json) in json_members(json)? {
        let name = json_name(&name);
        let index = definition.fields.iter().position(|field| field.0 == name).ok_or_else(|| {
            invalid(format_args!("the type {} has no field {}", definition.name, quote_name(&name)))
        })?;
        values[index] = definition.fields[index].1.read_json(json, zone)?;
    }
    Ok(pack_fields(values))
}

/// The members of a JSON object in the order written, each with its value still as JSON.
pub fn json_members(json: &str) -> Result<Vec<(String, &str)>> {
    let mut members = Vec::new();
    visit_json_members(json, |name, value| members.push((name.to_owned(), value))).map(|()| members)
}

/// Like [`json_members`], but visits the members one at a time, and copies a name only if it has escapes.
pub fn visit_json_members<'a>(json: &'a str, visit: impl FnMut(&str, &'a str)) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

    struct Members<F>(F);
    impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
            while let Some((Name(name), value)) = map.next_entry::<Name, &RawValue>()? {
                self.0(&name, value.get());
            }
            Ok(())
        }
    }
    let mut reader = serde_json::Deserializer::from_str(json);
    reader.deserialize_map(Members(visit)).and_then(|()| reader.end()).map_err(not_json)
}

/// The column or field that a member's name stands for: in lower case, unless it is in double quotes.
pub fn json_name(member: &str) -> Cow<'_, str> {
    match member.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => quoted.into(),
        None => member.to_lowercase().into(),
    }
}

/// The reverse of [`json_name`], as a JSON string.
pub fn write_json_name(name: &str, out: &mut String) {
    if name.to_lowercase() == name {
        write_json_string(name, out);
    } else {
        write_json_string(&format!("\"{name}\""), out);
    }
}

pub fn write_json_string(text: &str, out: &mut String) {
    use fmt::Write;
    out.push('"');
    for c in text.chars() {
        // The escaping is not left to `serde_json`, because Cassandra's escapes have capital hexadecimal
        // digits and the result of `toJson` is compared as text.
        let _ = match "\"\\\u{8}\t\n\u{c}\r".find(c) {
            Some(index) => write!(out, "\\{}", &"\"\\btnfr"[index..=index]),
            None if c < ' ' => write!(out, "\\u{:04X}", c as u32),
            None => out.write_char(c),
        };
    }
    out.push('"');
}

/// An address as Java prints it, with no run of zeros left out.
pub fn inet_text(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|segment| format!("{segment:x}")).join(":"),
    }
}

fn write_items<T>(
    brackets: &str,
    items: impl Iterator<Item = T>,
    out: &mut String,
    mut write: impl FnMut(T, &mut String),
) {
    *out += &brackets[..1];
    for (index, item) in items.enumerate() {
        if index > 0 {
            *out += ", ";
        }
        write(item, out);
    }
    *out += &brackets[1..];
}

fn not_json(cause: serde_json::Error) -> crate::Error {
    invalid(format_args!("cannot read the JSON: {cause}"))
}
