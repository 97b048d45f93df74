//! Validates the values that clients send, and normalizes them so that sets and maps are sorted.

use std::borrow::Cow;

use super::{DataType, Duration, element_count, elements, entries, fields};
use super::{pack_elements, pack_entries, pack_fields};
use crate::error::{Result, invalid};

/// The most bytes in a varint or decimal. Turning one into digits takes more than linear time.
pub const MAX_NUMBER_BYTES: usize = 16 * 1024;

impl DataType {
    /// Refuses bytes that are no value of this type. As in Cassandra, the older types allow an empty value.
    #[inline]
    pub fn validate(&self, wire: &[u8]) -> Result<()> {
        let length = wire.len();
        if let Some(width) = self.fixed_width() {
            let may_be_empty = !matches!(self, Self::TinyInt | Self::SmallInt | Self::Date | Self::Time);
            return match length {
                0 if may_be_empty => Ok(()),
                _ if length != width => {
                    Err(invalid(format_args!("a value of type {self} takes {width} bytes, not {length}")))
                }
                _ if matches!(self, Self::TimeUuid) && wire[6] >> 4 != 1 => Err(invalid(format_args!(
                    "a timeuuid is a version 1 UUID, and this is version {}",
                    wire[6] >> 4
                ))),
                _ => Ok(()),
            };
        }
        match self {
            Self::Text if str::from_utf8(wire).is_err() => Err(invalid("a text value must be UTF-8")),
            Self::Ascii if !wire.is_ascii() => {
                Err(invalid("an ascii value has only ASCII characters; use the type text for others"))
            }
            Self::Inet if !matches!(length, 0 | 4 | 16) => {
                Err(invalid(format_args!("an inet takes 4 or 16 bytes, not {length}")))
            }
            Self::Decimal if (1..4).contains(&length) => {
                Err(invalid(format_args!("a decimal takes at least 4 bytes, not {length}")))
            }
            Self::Decimal | Self::VarInt if length > MAX_NUMBER_BYTES => {
                Err(invalid(format_args!("a {self} takes at most {MAX_NUMBER_BYTES} bytes, not {length}")))
            }
            Self::Duration => Duration::from_wire(wire).map(drop),
            Self::List { .. } | Self::Set { .. } | Self::Map { .. } => self.validate_collection(wire),
            Self::Tuple(_) | Self::User { .. } => self.validate_fields(wire),
            Self::Vector { element, dimension } => self.validate_vector(element, *dimension as usize, wire),
            _ => Ok(()),
        }
    }

    fn validate_vector(&self, element: &Self, dimension: usize, wire: &[u8]) -> Result<()> {
        // Any four bytes are a float, so the usual vector needs no look at its elements.
        let is_right = if *element == Self::Float {
            wire.len() as u64 == 4 * dimension as u64
        } else {
            let mut elements = self.vector_elements(wire);
            let found =
                elements.by_ref().try_fold(0, |found, part| element.validate(part).map(|()| found + 1))?;
            found == dimension && elements.rest.is_empty()
        };
        is_right
            .then_some(())
            .ok_or_else(|| invalid(format_args!("a {self} takes exactly {dimension} elements")))
    }

    fn validate_collection(&self, wire: &[u8]) -> Result<()> {
        let mut parts = elements(wire);
        let mut found = 0;
        for (part_type, part) in self.part_types().zip(&mut parts) {
            part_type.validate(part.ok_or_else(|| invalid("a collection cannot hold null"))?)?;
            found += 1;
        }
        let expected = element_count(wire) * if matches!(self, Self::Map { .. }) { 2 } else { 1 };
        if wire.len() < 4 || wire[0] & 0x80 != 0 || found != expected || !parts.is_finished() {
            return Err(invalid(format_args!("the bytes of this {self} do not match its count of elements")));
        }
        Ok(())
    }

    fn validate_fields(&self, wire: &[u8]) -> Result<()> {
        let mut parts = fields(wire);
        for (field_type, field) in self.part_types().zip(&mut parts) {
            field.map_or(Ok(()), |field| field_type.validate(field))?;
        }
        if !parts.is_finished() {
            return Err(invalid(format_args!("this value has too many fields for {self}, or is cut short")));
        }
        Ok(())
    }

    /// Sorts every set and map in a valid value, and removes their repeats. A repeated key keeps its last
    /// value.
    pub fn normalize<'a>(&self, wire: &'a [u8]) -> Cow<'a, [u8]> {
        if wire.is_empty() || !self.contains(&|part| matches!(part, Self::Set { .. } | Self::Map { .. })) {
            return Cow::Borrowed(wire);
        }
        Cow::Owned(match self {
            Self::List { element, .. } | Self::Vector { element, .. } => {
                self.pack(self.parts(wire).flatten().map(|item| element.normalize(item)))
            }
            Self::Set { element, .. } => {
                let mut items: Vec<_> =
                    elements(wire).flatten().map(|item| element.normalize(item)).collect();
                items.sort_by_cached_key(|item| element.key(item));
                items.dedup_by(|later, earlier| element.compare(later, earlier).is_eq());
                pack_elements(items)
            }
            Self::Map { key, value, .. } => {
                let mut pairs: Vec<_> =
                    entries(wire).map(|pair| (key.normalize(pair.0), value.normalize(pair.1))).collect();
                pairs.sort_by_cached_key(|pair| key.key(&pair.0));
                pairs.dedup_by(|later, earlier| {
                    let repeated = key.compare(&later.0, &earlier.0).is_eq();
                    if repeated {
                        std::mem::swap(&mut later.1, &mut earlier.1);
                    }
                    repeated
                });
                pack_entries(pairs)
            }
            _ => pack_fields(
                fields(wire).zip(self.part_types()).map(|(field, part)| Some(part.normalize(field?))),
            ),
        })
    }
}
