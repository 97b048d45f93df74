//! Partition keys, clustering keys and slices.
//!
//! The *key form* of a value is an encoding whose bytes sort as the values do. A clustering key is the key forms of
//! its columns one after another, each inverted if the column is `DESC`. So bytewise order is the table's order.
//!
//! No key form starts with 0x00 or 0xFF. Hence a prefix of a key sorts before all the rows that start with it, and
//! the prefix followed by 0xFF sorts after them:
//!
//! ```text
//! (1)  <  (1, 'a')  <  (1, 'b')  <  (1) 0xFF  <  (2, 'a')
//! ```

use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::schema::{Column, ColumnKind};
use crate::storage::codec::{Decoded, Decoder, Encoder};
use crate::types::{self, Key};

/// A serialized partition key with its token. Keys are ordered by token, and then by bytes.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionKey {
    token: i64,
    bytes: Key,
}

/// A derived `Clone` would copy the key a byte at a time.
impl Clone for PartitionKey {
    #[inline]
    fn clone(&self) -> Self {
        Self::with_token(self.token, &self.bytes)
    }
}

impl PartitionKey {
    /// Takes the serialized key: a single column's value, or `len: u16 | value | 0` for each of several columns.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::with_token(types::token(bytes), bytes)
    }

    /// Takes the values of the key columns. The caller must have checked that each is under 64 KiB.
    pub fn from_values<V: AsRef<[u8]>>(values: &[V]) -> Self {
        if let [only] = values {
            return Self::from_bytes(only.as_ref());
        }
        let mut bytes = Key::new();
        for value in values.iter().map(V::as_ref) {
            bytes.extend_from_slice(&(value.len() as u16).to_be_bytes());
            bytes.extend_from_slice(value);
            bytes.push(0);
        }
        Self { token: types::token(&bytes), bytes }
    }

    #[inline]
    pub(in crate::storage) fn with_token(token: i64, bytes: &[u8]) -> Self {
        Self { token, bytes: Key::from_slice(bytes) }
    }

    pub fn token(&self) -> i64 {
        self.token
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The value of the key column at `position`, in a key of `columns` columns.
    #[inline]
    pub fn value(&self, position: usize, columns: usize) -> Option<&[u8]> {
        if columns == 1 {
            return Some(&self.bytes);
        }
        let mut input = Decoder(&self.bytes);
        let mut next = || {
            let len = u16::from_be_bytes(input.array().ok()?);
            let value = input.take(len.into()).ok()?;
            input.byte().ok().map(|_| value)
        };
        std::iter::from_fn(&mut next).nth(position)
    }
}

/// Appends one clustering column to a key.
#[inline]
pub fn write_clustering(column: &Column, value: &[u8], key: &mut Key) {
    let start = key.len();
    column.data_type.write_key(value, key);
    if matches!(column.kind, ColumnKind::Clustering { descending: true, .. }) {
        invert(&mut key[start..]);
    }
}

/// The key, or the prefix, that these values of the leading clustering columns make.
pub fn clustering_key<V: AsRef<[u8]>>(columns: &[Column], values: &[V]) -> Key {
    let mut key = Key::new();
    for (column, value) in columns.iter().zip(values) {
        write_clustering(column, value.as_ref(), &mut key);
    }
    key
}

/// Compares keys bytewise. Most keys are short or differ within eight bytes, and for those this saves the call to
/// `memcmp`.
#[inline]
pub fn compare_keys(a: &[u8], b: &[u8]) -> Ordering {
    match (a.first_chunk(), b.first_chunk()) {
        (Some(x), Some(y)) if x != y => u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y)),
        (Some(_), Some(_)) if a.len() > 16 => a.cmp(b),
        (Some(_), Some(_)) => a[8..].iter().cmp(&b[8..]),
        _ => a.iter().cmp(b),
    }
}

/// Returns the first index in `range` of which `is_before` is false, by binary search. It is
/// `slice::partition_point` for items that are not in a slice.
#[inline]
pub fn partition_point(mut range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if is_before(middle) {
            range.start = middle + 1;
        } else {
            range.end = middle;
        }
    }
    range.start
}

/// Inverts the bits of a key form. No key form is a prefix of another, so this reverses their order.
#[inline]
pub fn invert(form: &mut [u8]) {
    form.iter_mut().for_each(|byte| *byte = !*byte);
}

/// The keys from `start` up to but not including `end`, in the table's own order.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    pub start: Key,
    pub end: Key,
}

/// A derived `Clone` would copy the keys a byte at a time.
impl Clone for Slice {
    #[inline]
    fn clone(&self) -> Self {
        Self { start: Key::from_slice(&self.start), end: Key::from_slice(&self.end) }
    }
}

impl Slice {
    pub fn all() -> Self {
        Self::prefixed(&[])
    }

    /// The rows whose key starts with `prefix`: one row, if it is a whole key.
    pub fn prefixed(prefix: &[u8]) -> Self {
        Self { start: Key::from_slice(prefix), end: Self::after(prefix) }
    }

    /// The keys from `first` to `last`, both included.
    #[inline]
    pub fn inclusive(first: &[u8], last: &[u8]) -> Self {
        Self { start: Key::from_slice(first), end: Self::after(last) }
    }

    /// The position after all the rows that start with `prefix`. The prefix itself is the position before them.
    pub fn after(prefix: &[u8]) -> Key {
        let mut key = Key::from_slice(prefix);
        key.push(0xFF);
        key
    }

    pub fn is_empty(&self) -> bool {
        compare_keys(&self.start, &self.end).is_ge()
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        self.overlaps(key, key)
    }

    /// Whether any key from `first` to `last` inclusive is in the slice.
    #[inline]
    pub fn overlaps(&self, first: &[u8], last: &[u8]) -> bool {
        compare_keys(last, &self.start).is_ge() && compare_keys(first, &self.end).is_lt()
    }

    /// Whether all the keys from `first` to `last` inclusive are in the slice.
    pub fn covers(&self, first: &[u8], last: &[u8]) -> bool {
        *self.start <= *first && *last < *self.end
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let start = std::cmp::max_by(&self.start, &other.start, |a, b| compare_keys(a, b));
        let end = std::cmp::min_by(&self.end, &other.end, |a, b| compare_keys(a, b));
        Self { start: Key::from_slice(start), end: Key::from_slice(end) }
    }

    /// Sorts slices, joins those that touch and drops the empty ones, as a read needs them.
    pub fn normalize(slices: &mut Vec<Self>) {
        slices.retain(|slice| !slice.is_empty());
        slices.sort_unstable_by(|a, b| a.start.cmp(&b.start));
        slices.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches && next.end > kept.end {
                kept.end = next.end.clone();
            }
            touches
        });
    }

    /// The parts of normalized `slices` that lie outside this one.
    pub fn remove_from(&self, slices: &[Self]) -> Vec<Self> {
        let before = Self { start: Key::new(), end: self.start.clone() };
        let after = Self { start: self.end.clone(), end: Self::after(&[]) };
        let parts = slices.iter().flat_map(|slice| [slice.intersection(&before), slice.intersection(&after)]);
        parts.filter(|part| !part.is_empty()).collect()
    }

    /// The first of normalized `slices` that holds a key from `first` to `last` inclusive.
    #[inline]
    pub fn find<'a>(slices: &'a [Self], first: &[u8], last: &[u8]) -> Option<&'a Self> {
        let index = slices.partition_point(|slice| compare_keys(&slice.end, first).is_le());
        slices.get(index).filter(|slice| compare_keys(&slice.start, last).is_le())
    }

    /// Whether one of normalized `slices` holds all the keys from `first` to `last` inclusive.
    #[inline]
    pub fn any_covers(slices: &[Self], first: &[u8], last: &[u8]) -> bool {
        Self::find(slices, first, last).is_some_and(|slice| slice.covers(first, last))
    }

    pub(in crate::storage) fn encode(&self, out: &mut Vec<u8>) {
        out.put_bytes(&self.start);
        out.put_bytes(&self.end);
    }

    pub(in crate::storage) fn decode(input: &mut Decoder) -> Decoded<Self> {
        Ok(Self { start: Key::from_slice(input.bytes()?), end: Key::from_slice(input.bytes()?) })
    }
}
