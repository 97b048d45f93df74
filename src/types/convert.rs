//! Converts between the wire form and the [`Value`] of the public API.

use jiff::tz::TimeZone;

use super::{DataType, Duration, Value, entries, fields, inet_from_wire, inet_to_wire, integer};
use super::{pack_entries, pack_fields, time};
use crate::error::{Result, invalid};

impl DataType {
    /// Decodes a value from its wire form. Malformed bytes come back as a blob.
    pub fn to_value(&self, wire: Option<&[u8]>) -> Value {
        match wire {
            None => Value::Null,
            Some([]) if !matches!(self, Self::Ascii | Self::Blob | Self::Text) => Value::Empty,
            Some(wire) => self.well_formed_value(wire).unwrap_or_else(|| Value::Blob(wire.into())),
        }
    }

    fn well_formed_value(&self, wire: &[u8]) -> Option<Value> {
        let values = || self.parts(wire).zip(self.part_types()).map(|(p, t)| t.to_value(p)).collect();
        let all_fields = || fields(wire).chain(std::iter::repeat(None));
        Some(match self {
            Self::Ascii | Self::Text => Value::Text(str::from_utf8(wire).ok()?.into()),
            Self::BigInt | Self::Counter => Value::BigInt(i64::from_be_bytes(wire.try_into().ok()?)),
            Self::Blob => Value::Blob(wire.into()),
            Self::Boolean => Value::Boolean(integer(wire)? != 0),
            Self::Date => Value::Date(i32::from_be_bytes(wire.try_into().ok()?) ^ i32::MIN),
            Self::Decimal => Value::Decimal(self.to_text(wire, &TimeZone::UTC)),
            Self::Double => Value::Double(f64::from_be_bytes(wire.try_into().ok()?)),
            Self::Duration => {
                let Duration { months, days, nanoseconds } = Duration::from_wire(wire).ok()?;
                Value::Duration { months, days, nanoseconds }
            }
            Self::Float => Value::Float(f32::from_be_bytes(wire.try_into().ok()?)),
            Self::Inet => Value::Inet(inet_from_wire(wire)?),
            Self::Int => Value::Int(i32::from_be_bytes(wire.try_into().ok()?)),
            Self::SmallInt => Value::SmallInt(i16::from_be_bytes(wire.try_into().ok()?)),
            Self::Time => Value::Time(i64::from_be_bytes(wire.try_into().ok()?)),
            Self::Timestamp => Value::Timestamp(i64::from_be_bytes(wire.try_into().ok()?)),
            Self::TimeUuid | Self::Uuid => Value::Uuid(wire.try_into().ok()?),
            Self::TinyInt => Value::TinyInt(i8::from_be_bytes(wire.try_into().ok()?)),
            Self::VarInt => Value::VarInt(self.to_text(wire, &TimeZone::UTC)),
            Self::List { .. } | Self::Vector { .. } => Value::List(values()),
            Self::Set { .. } => Value::Set(values()),
            Self::Map { key, value, .. } => Value::Map(
                entries(wire).map(|(k, v)| (key.to_value(Some(k)), value.to_value(Some(v)))).collect(),
            ),
            Self::Tuple(types) => {
                Value::Tuple(types.iter().zip(all_fields()).map(|(t, f)| t.to_value(f)).collect())
            }
            Self::User { definition, .. } => {
                let pairs = definition.fields.iter().zip(all_fields());
                Value::User(pairs.map(|((name, t), field)| (name.clone(), t.to_value(field))).collect())
            }
        })
    }

    /// Appends the wire form of a value that is neither null nor unset. Like bytes from a client, the result has
    /// yet to be validated and normalized.
    pub fn write_value(&self, value: &Value, zone: &TimeZone, out: &mut Vec<u8>) -> Result<()> {
        let mismatch = || invalid(format_args!("{value:?} is not a value of type {self}"));
        let part = |part_type: &Self, value: &Value| {
            let mut wire = Vec::new();
            part_type.write_value(value, zone, &mut wire).map(|()| wire)
        };
        let field = |(field_type, value): (&Self, &Value)| match value {
            Value::Null => Ok(None),
            _ => part(field_type, value).map(Some),
        };
        match (value, self) {
            (Value::Empty, _) => {}
            (Value::Boolean(truth), Self::Boolean) => out.push((*truth).into()),
            (Value::Double(number), Self::Double) => out.extend(number.to_be_bytes()),
            (Value::Double(number), Self::Float) => out.extend((*number as f32).to_be_bytes()),
            (Value::Float(number), Self::Double) => out.extend(f64::from(*number).to_be_bytes()),
            (Value::Float(number), Self::Float) => out.extend(number.to_be_bytes()),
            (Value::Blob(bytes), Self::Blob) => out.extend_from_slice(bytes),
            (Value::Text(text), Self::Text) => out.extend_from_slice(text.as_bytes()),
            (Value::Text(text), _) if self.is_scalar() => self.parse_text_into(text, zone, out)?,
            (Value::Decimal(text) | Value::VarInt(text), _) if self.is_number() => {
                self.parse_text_into(text, zone, out)?;
            }
            (Value::Date(days), Self::Date) => out.extend((days ^ i32::MIN).to_be_bytes()),
            (Value::Time(nanos @ 0..time::NANOS_PER_DAY), Self::Time) => out.extend(nanos.to_be_bytes()),
            (&Value::Duration { months, days, nanoseconds }, Self::Duration) => {
                out.extend(Duration { months, days, nanoseconds }.to_wire());
            }
            (Value::Uuid(bytes), Self::TimeUuid | Self::Uuid) => out.extend(bytes),
            (Value::Inet(address), Self::Inet) => out.extend(inet_to_wire(*address)),
            (
                Value::List(items) | Value::Set(items),
                Self::List { element, .. } | Self::Set { element, .. } | Self::Vector { element, .. },
            ) => {
                out.extend(self.sequence_of(
                    &items.iter().map(|item| part(element, item)).collect::<Result<Vec<_>>>()?,
                )?);
            }
            (Value::Map(pairs), Self::Map { key, value, .. }) => {
                let pairs = pairs.iter().map(|pair| Ok((part(key, &pair.0)?, part(value, &pair.1)?)));
                out.extend(pack_entries(pairs.collect::<Result<Vec<_>>>()?));
            }
            (Value::Tuple(items), Self::Tuple(types)) if items.len() <= types.len() => {
                out.extend(pack_fields(types.iter().zip(items).map(field).collect::<Result<Vec<_>>>()?));
            }
            (Value::User(named), Self::User { definition, .. }) => {
                let mut values = vec![None; definition.fields.len()];
                for (name, value) in named {
                    let index =
                        definition.fields.iter().position(|field| field.0 == *name).ok_or_else(mismatch)?;
                    values[index] = field((&definition.fields[index].1, value))?;
                }
                out.extend(pack_fields(values));
            }
            _ => match (value.integer().ok_or_else(mismatch)?, self) {
                (number, Self::BigInt | Self::Counter | Self::Timestamp) => out.extend(number.to_be_bytes()),
                (number, Self::Int) => {
                    out.extend(i32::try_from(number).map_err(|_| mismatch())?.to_be_bytes())
                }
                (number, _) if self.is_number() => self.parse_text_into(&number.to_string(), zone, out)?,
                _ => return Err(mismatch()),
            },
        }
        Ok(())
    }
}
