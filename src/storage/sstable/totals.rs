//! The count, sum, minimum and maximum of a column of numbers, which stand in for its values in an aggregate.
//!
//! Each SSTable stores those of its regular columns, in a section of its footer:
//!
//! ```text
//! TOTALS = live until: varint | count: varint | (column id: varint | totals, or 0: u8 if it has none) …
//! totals = number type: u8 | count: varint | sum: i128 | sum of floats: f64 | least: i64 | greatest: i64
//! ```
//!
//! The last four are one string of `bytes`, little-endian. The least and the greatest are ordinals.

use smallvec::SmallVec;

use crate::env::UnixSeconds;
use crate::schema::ColumnId;
use crate::storage::codec::{Decoded, Decoder, Encoder, Malformed};
use crate::storage::number_type::NumberType;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub count: u64,
    /// The sum, if the numbers are signed integers.
    pub sum: i128,
    /// The sum, if they are floats. It is rounded, and so depends on the order in which they were added.
    pub float_sum: f64,
    /// The ordinals of the least and the greatest value.
    pub(super) extremes: Option<(NumberType, [i64; 2])>,
}

impl Totals {
    pub(super) fn of(number_type: NumberType, ordinals: &[i64]) -> Self {
        let values = || ordinals.iter().copied();
        let is_float = number_type.is_float();
        Self {
            count: ordinals.len() as u64,
            sum: if is_float { 0 } else { values().map(i128::from).sum() },
            float_sum: if is_float { values().map(|ordinal| number_type.float(ordinal)).sum() } else { 0.0 },
            extremes: values().min().zip(values().max()).map(|both| (number_type, both.into())),
        }
    }

    /// The wire form of the least value or the greatest.
    #[inline]
    pub fn extreme(&self, is_greatest: bool) -> Option<SmallVec<[u8; 8]>> {
        self.extremes.map(|(number_type, both)| number_type.wire_of(both[usize::from(is_greatest)]))
    }

    #[inline]
    pub(in crate::storage) fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.float_sum += other.float_sum;
        self.extremes = match (self.extremes, other.extremes) {
            (Some((number_type, a)), Some((_, b))) => Some((number_type, [a[0].min(b[0]), a[1].max(b[1])])),
            (one, other) => one.or(other),
        };
    }
}

/// The totals of all the rows of an SSTable.
pub struct FileTotals {
    /// When the first of the file's cells expires. The totals must not be used from then on.
    pub live_until: UnixSeconds,
    /// Sorted by column. A column that has a NaN or an empty value has `None`, and one with no values is absent.
    columns: Vec<(ColumnId, Option<Totals>)>,
}

impl Default for FileTotals {
    fn default() -> Self {
        Self { live_until: UnixSeconds::NEVER, columns: Vec::new() }
    }
}

impl FileTotals {
    pub fn of(&self, column: ColumnId) -> Option<Totals> {
        let found = self.columns.binary_search_by_key(&column, |(id, _)| *id);
        found.map_or(Some(Totals::default()), |index| self.columns[index].1)
    }

    /// Adds the totals of some values of a column, or with `None` records that the column can have no totals.
    pub(super) fn add(&mut self, column: ColumnId, more: Option<Totals>) {
        match self.columns.binary_search_by_key(&column, |(id, _)| *id) {
            Err(index) => self.columns.insert(index, (column, more)),
            Ok(index) => match (&mut self.columns[index].1, more) {
                (Some(totals), Some(more)) => totals.add(&more),
                (totals, _) => *totals = None,
            },
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&self.columns[..])
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.live_until.0.into());
        out.put_varint(self.columns.len() as u64);
        for (column, totals) in &self.columns {
            out.put_varint(column.0.into());
            let Some(Totals { count, sum, float_sum, extremes: Some((number_type, both)) }) = totals else {
                out.push(0);
                continue;
            };
            out.push(*number_type as u8);
            out.put_varint(*count);
            let [least, greatest] = both.map(i64::to_le_bytes);
            out.put_bytes(&[&sum.to_le_bytes()[..], &float_sum.to_le_bytes(), &least, &greatest].concat());
        }
    }

    pub(super) fn decode(input: &mut Decoder) -> Decoded<Self> {
        let totals = |input: &mut Decoder| -> Decoded<_> {
            let Some(number_type) = NumberType::from_tag(input.byte()?) else { return Ok(None) };
            let count = input.number()?;
            let (sum, rest) = input.bytes()?.split_first_chunk().ok_or(Malformed)?;
            let ([float_sum, least, greatest], []) = rest.as_chunks() else { return Err(Malformed) };
            Ok(Some(Totals {
                count,
                sum: i128::from_le_bytes(*sum),
                float_sum: f64::from_le_bytes(*float_sum),
                extremes: Some((number_type, [*least, *greatest].map(i64::from_le_bytes))),
            }))
        };
        let live_until = UnixSeconds(input.number()?);
        Ok(Self { live_until, columns: input.list(|input| Ok((ColumnId(input.number()?), totals(input)?)))? })
    }
}
