//! Encodes the values of one column of a block, in the way that suits them.
//!
//! ```text
//! values = number type (1 to 8): u8 | numbers
//!          or 0x40 | strings
//!          or 0x41 | distinct count: varint | distinct values: strings | codes: integers
//! ```
//!
//! A column of a fixed-width type is stored as numbers, unless a value is empty or NaN. Any other gets a
//! dictionary if at most half of its values are distinct.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;

use super::strings::LONG_BYTES;
use super::{NumberType, ReadIntegers, Strings, integers};
use crate::storage::codec::{Decoded, Decoder, Encoder, Malformed, ensure};
use crate::storage::row::compare_keys;
use crate::types::DataType;

/// The tags of the encodings other than numbers, whose tag is their [`NumberType`].
const STRINGS: u8 = 0x40;
const DICTIONARY: u8 = 0x41;

pub enum Values {
    /// The wire bytes of all values, end to end.
    Numbers(NumberType, Vec<u8>),
    Strings(Strings),
    /// Long values, which stay in their block's bytes. With them are the offsets that bound them.
    InPlace(Bytes, Vec<u32>),
    /// The distinct values, and an index into them for each value.
    Dictionary(Strings, Vec<u16>),
}

impl Values {
    /// A value's wire bytes.
    #[inline(always)]
    pub fn get(&self, index: usize) -> &[u8] {
        match self {
            Self::Numbers(number_type, wire) => &wire[index * number_type.width()..][..number_type.width()],
            Self::Strings(strings) => strings.get(index),
            Self::InPlace(bytes, bounds) => &bytes[bounds[index] as usize..bounds[index + 1] as usize],
            Self::Dictionary(strings, codes) => strings.get(codes[index].into()),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Numbers(_, wire) => wire.len(),
            Self::Strings(strings) => strings.heap_bytes(),
            Self::InPlace(_, bounds) => size_of_val(&bounds[..]),
            Self::Dictionary(strings, codes) => strings.heap_bytes() + size_of_val(&codes[..]),
        }
    }

    /// Takes `count` encoded values without a copy, if they are long strings. `encoded` must be a part of `block`.
    pub fn in_place(count: usize, encoded: &[u8], block: &Bytes) -> Option<Self> {
        let strings = encoded.strip_prefix(&[STRINGS]).filter(|it| it.len() >= count * LONG_BYTES)?;
        Strings::locate(count, &mut Decoder(strings))
            .map(|(bytes, bounds)| Self::InPlace(block.slice_ref(bytes), bounds))
    }

    /// Decodes the `wanted` range of `count` values. `numbers` decodes a column of numbers, and must itself
    /// return only that range. `integers` decodes lengths and dictionary codes.
    pub fn decode(
        count: usize,
        wanted: Range<usize>,
        input: &mut Decoder,
        numbers: impl ReadIntegers,
        integers: impl ReadIntegers,
    ) -> Decoded<Self> {
        Ok(match input.byte()? {
            STRINGS => Self::Strings(Strings::decode_some(count, wanted, input, integers)?),
            DICTIONARY => {
                let strings = Strings::decode(input.number()?, input, integers)?;
                let codes = &integers(count, input)?[wanted];
                ensure(codes.iter().all(|code| (*code as usize) < strings.len()))?;
                Self::Dictionary(strings, codes.iter().map(|code| *code as u16).collect())
            }
            tag => {
                let number_type = NumberType::from_tag(tag).ok_or(Malformed)?;
                Self::Numbers(number_type, number_type.decode(count, input, numbers)?)
            }
        })
    }
}

#[derive(Default)]
pub struct ValuesBuilder {
    strings: Strings,
}

impl ValuesBuilder {
    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        self.strings.push(value);
    }

    pub fn len(&self) -> usize {
        self.strings.len()
    }

    /// Encodes the values and resets the builder. `series` has the number of values in each partition.
    ///
    /// For the block's summary, `extreme` is called with the least and the greatest value. It may be called
    /// with others too. Returns the type and the ordinals of the values, if they are stored as numbers.
    pub fn finish(
        &mut self,
        data_type: Option<&DataType>,
        series: &[usize],
        out: &mut Vec<u8>,
        extreme: impl FnMut(&[u8]),
    ) -> Option<(NumberType, Vec<i64>)> {
        let strings = &self.strings;
        let numbers = data_type.and_then(NumberType::of).and_then(|number_type| {
            Some((number_type, number_type.ordinals(strings.all_of_length(number_type.width())?)?))
        });
        if let Some((number_type, ordinals)) = &numbers {
            out.push(*number_type as u8);
            number_type.encode(ordinals, series, out);
            if let Some((least, greatest)) =
                ordinals.iter().copied().min().zip(ordinals.iter().copied().max())
            {
                number_type.wire(&[least, greatest]).chunks(number_type.width()).for_each(extreme);
            }
        } else {
            let dictionary = dictionary(strings);
            let distinct = dictionary.as_ref().map_or(strings, |(distinct, _)| distinct);
            match data_type {
                Some(DataType::Text | DataType::Ascii | DataType::Blob) => {
                    [distinct.iter().min(), distinct.iter().max()].into_iter().flatten().for_each(extreme);
                }
                _ => distinct.iter().for_each(extreme),
            }
            match &dictionary {
                Some((distinct, codes)) => {
                    out.push(DICTIONARY);
                    out.put_varint(distinct.len() as u64);
                    distinct.encode(out);
                    integers::encode(codes, out);
                }
                None => {
                    out.push(STRINGS);
                    strings.encode(out);
                }
            }
        }
        self.strings.clear();
        numbers
    }
}

/// The distinct strings and each one's code, if at most half are distinct.
fn dictionary<'a>(strings: &'a Strings) -> Option<(Strings, Vec<i64>)> {
    let mut distinct = Strings::default();
    let mut known =
        HashMap::with_capacity_and_hasher(strings.len() / 2 + 1, quick_cache::DefaultHashBuilder::default());
    let mut previous: Option<(&[u8], i64)> = None;
    let code = |string: &'a [u8]| {
        if let Some((_, code)) = previous.filter(|(before, _)| compare_keys(before, string).is_eq()) {
            return Some(code);
        }
        let code = *known.entry(string).or_insert_with(|| {
            distinct.push(string);
            distinct.len() as i64 - 1
        });
        previous = Some((string, code));
        (distinct.len() <= strings.len() / 2).then_some(code)
    };
    let codes = strings.iter().map(code).collect::<Option<_>>()?;
    Some((distinct, codes))
}
