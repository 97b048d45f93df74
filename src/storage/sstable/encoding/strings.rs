//! A list of byte strings in one buffer, and its two encodings: one for any strings, and one for keys.

use std::ops::Range;

use super::{ReadIntegers, integers};
use crate::storage::codec::{Decoded, Decoder, Encoder, ensure};

const MAX_PREFIX_BYTES: usize = 255;
/// Strings of this mean length are *long*. They are stored whole, so that they can be read where they lie.
pub(super) const LONG_BYTES: usize = 512;

#[derive(Clone, Debug, Default)]
pub struct Strings {
    /// The offset in `bytes` at which each string ends.
    ends: Vec<u32>,
    bytes: Vec<u8>,
}

impl Strings {
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        Self { ends: Vec::with_capacity(count), bytes: Vec::with_capacity(bytes) }
    }

    pub fn of_one_length<const LENGTH: usize>(strings: Vec<[u8; LENGTH]>) -> Self {
        let ends = (1..=strings.len()).map(|count| (count * LENGTH) as u32).collect();
        Self { ends, bytes: strings.into_flattened() }
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start as usize..self.ends[index] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline]
    pub fn push(&mut self, string: &[u8]) {
        self.push_with(|bytes| crate::types::append(bytes, string));
    }

    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.ends.push(self.bytes.len() as u32);
    }

    /// All the strings end to end, if each has the length `len`.
    pub fn all_of_length(&self, len: usize) -> Option<&[u8]> {
        let is_regular =
            (1..).zip(&self.ends).fold(true, |all, (count, end)| all & (*end as usize == count * len));
        is_regular.then_some(&self.bytes)
    }

    pub fn clear(&mut self) {
        self.ends.clear();
        self.bytes.clear();
    }

    pub fn heap_bytes(&self) -> usize {
        self.ends.capacity() * size_of::<u32>() + self.bytes.capacity()
    }

    fn common_prefix(&self) -> &[u8] {
        let first = self.iter().next().unwrap_or_default();
        self.iter().fold(&first[..first.len().min(MAX_PREFIX_BYTES)], |prefix, string| {
            &prefix[..prefix.iter().zip(string).take_while(|(a, b)| a == b).count()]
        })
    }

    /// Appends `common prefix: bytes | lengths of the suffixes: integers | suffixes, end to end`. The caller
    /// stores the number of strings.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let prefix = if self.bytes.len() >= self.len() * LONG_BYTES { &[] } else { self.common_prefix() };
        out.put_bytes(prefix);
        integers::encode(
            &self.iter().map(|string| (string.len() - prefix.len()) as i64).collect::<Vec<_>>(),
            out,
        );
        self.iter().for_each(|string| out.extend_from_slice(&string[prefix.len()..]));
    }

    pub fn decode(count: usize, input: &mut Decoder, integers: impl ReadIntegers) -> Decoded<Self> {
        Self::decode_some(count, 0..count, input, integers)
    }

    /// If encoded strings are stored whole, returns them end to end, and the offsets that bound them.
    pub(super) fn locate<'a>(count: usize, input: &mut Decoder<'a>) -> Option<(&'a [u8], Vec<u32>)> {
        input.bytes().ok().filter(|prefix| prefix.is_empty())?;
        let mut bounds = vec![0u32];
        for length in integers::decode(count, input).ok()? {
            bounds.push(bounds.last()?.checked_add(length.try_into().ok()?)?);
        }
        Some((input.take(*bounds.last()? as usize).ok()?, bounds))
    }

    /// Decodes the `wanted` range of `count` strings. It leaves the input after the last wanted string, which
    /// may not be the end of the encoding.
    pub fn decode_some(
        count: usize,
        wanted: Range<usize>,
        input: &mut Decoder,
        integers: impl ReadIntegers,
    ) -> Decoded<Self> {
        let prefix = input.bytes()?;
        let lengths = integers(count, input)?;
        let total = |lengths: &[i64]| {
            // Checking the OR of all lengths rules out a negative or huge one, and unlike a check of each it
            // lets the loop vectorize.
            let (sum, bits) =
                lengths.iter().fold((0i64, 0), |(sum, bits), len| (sum.wrapping_add(*len), bits | len));
            ensure(bits >> 31 == 0 && sum >> 31 == 0).map(|()| sum as usize)
        };
        let (before, lengths) = (&lengths[..wanted.start], &lengths[wanted]);
        input.take(total(before)?)?;
        let mut rests = input.take(total(lengths)?)?;
        ensure(prefix.len() <= MAX_PREFIX_BYTES)?;
        let mut strings = Self::with_capacity(lengths.len(), rests.len() + prefix.len() * lengths.len());
        for len in lengths {
            crate::types::append(&mut strings.bytes, prefix);
            strings.push(rests.split_off(..*len as usize).expect("the lengths were added up"));
        }
        Ok(strings)
    }

    /// `0: u8 | strings`, or `length: u8 | prefix: bytes | last eight bytes: integers`.
    ///
    /// Most keys are numbers or times. They have one length and differ only in their last eight bytes, which are then
    /// stored as a big-endian integer.
    pub fn encode_keys(&self, out: &mut Vec<u8>) {
        let (len, common) = (self.iter().next().map_or(0, <[u8]>::len), self.common_prefix());
        let prefix = common.get(..len.saturating_sub(8)).filter(|_| self.iter().all(|key| key.len() == len));
        let (Some(prefix), Ok(len @ 1..)) = (prefix, u8::try_from(len)) else {
            out.push(0);
            return self.encode(out);
        };
        out.push(len);
        out.put_bytes(prefix);
        let number =
            |key: &[u8]| key[prefix.len()..].iter().fold(0, |number, byte| number << 8 | i64::from(*byte));
        integers::encode(&self.iter().map(number).collect::<Vec<_>>(), out);
    }

    pub fn decode_keys(count: usize, input: &mut Decoder) -> Decoded<Self> {
        let len = usize::from(input.byte()?);
        if len == 0 {
            return Self::decode(count, input, integers::decode);
        }
        let (prefix, numbers) = (input.bytes()?, integers::decode(count, input)?);
        ensure(prefix.len() == len.saturating_sub(8))?;
        let mut keys = Self::with_capacity(count, count * len);
        for number in numbers {
            keys.push_with(|bytes| {
                bytes.extend(prefix.iter().copied());
                crate::types::append(bytes, &number.to_be_bytes()[8 - len.min(8)..]);
            });
        }
        Ok(keys)
    }
}
