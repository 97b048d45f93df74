//! One test on one column, compiled so that it can be applied to a value, a block's column or a summary.
//!
//! A comparison becomes ranges of key forms, which is how summaries state their bounds. On a numeric column it also
//! becomes ranges of *ordinals*: integers that sort as the values do, and are much faster to compare.

use std::cell::OnceCell;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::{Comparison, Operand, Test};
use crate::schema::{Column, ColumnKind, Table};
use crate::storage::row::Slice;
use crate::storage::sstable::block::{self, CellLocation};
use crate::storage::sstable::encoding::{NumberType, Values};
use crate::storage::sstable::vector::Vector;
use crate::storage::sstable::{Probe, ValuePart};
use crate::storage::summary::{BOUND_BYTES, Summary};
use crate::types::{self, DataType, Key};

/// With up to this many ranges of ordinals, each range takes one pass over the values. With more, each value is
/// looked up among the ranges.
const MOST_PASSES: usize = 16;

/// Inclusive ranges of ordinals, sorted and disjoint.
type Ranges = SmallVec<[(i64, i64); 2]>;

pub struct Condition<'a> {
    pub column: &'a Column,
    /// Whether it may be assumed true because another source could supply its cell. That is never so for a key
    /// column or for a driver.
    pub(super) is_assumable: bool,
    test: Test<'a>,
    /// The ranges of key forms that pass, sorted and disjoint. A test on the elements of a collection has one range
    /// of everything.
    slices: Vec<Slice>,
    /// The ranges of ordinals that pass, if the column is numeric.
    ordinals: Option<(NumberType, Ranges)>,
    probe: OnceCell<Option<Probe>>,
}

impl<'a> Condition<'a> {
    pub(super) fn new(column: &'a Column, test: &Test<'a>) -> Self {
        let point = |operand: &Operand| Slice::prefixed(&column.data_type.key(operand));
        let points = |operands: &[Operand]| {
            let mut points = operands.iter().map(point).collect();
            Slice::normalize(&mut points);
            points
        };
        let all = Slice::all();
        let slices = match test {
            Test::Compare(comparison, operand) => match (comparison, point(operand)) {
                (Comparison::Equal, point) => vec![point],
                (Comparison::NotEqual, point) => complement(&[point]),
                (Comparison::Less, point) => vec![Slice { end: point.start, ..all }],
                (Comparison::LessOrEqual, point) => vec![Slice { end: point.end, ..all }],
                (Comparison::Greater, point) => vec![Slice { start: point.end, ..all }],
                (Comparison::GreaterOrEqual, point) => vec![Slice { start: point.start, ..all }],
            },
            Test::In(operands) => points(operands),
            Test::NotIn(operands) => complement(&points(operands)),
            Test::Matches { pattern, is_negated: false } if !pattern.prefix.is_empty() => {
                // Without the two bytes that end it, a text's key form starts that of every longer text.
                let key = column.data_type.key(pattern.prefix.as_bytes());
                vec![Slice::prefixed(&key[..key.len() - 2])]
            }
            Test::Contains(_)
            | Test::ContainsKey(_)
            | Test::Entry { .. }
            | Test::Matches { .. }
            | Test::Narrowing(_) => vec![all],
        };
        let (is_assumable, ordinals) =
            (column.kind == ColumnKind::Regular, ordinals(&column.data_type, test));
        Self { column, is_assumable, test: test.clone(), slices, ordinals, probe: OnceCell::new() }
    }

    /// If both conditions are comparisons on one column, makes this one the `AND` of the two and returns true.
    pub(super) fn absorb(&mut self, other: &Self) -> bool {
        let (Test::Compare(..), Test::Compare(..), [only]) = (&self.test, &other.test, &other.slices[..])
        else {
            return false;
        };
        if self.column != other.column {
            return false;
        }
        self.slices.iter_mut().for_each(|slice| *slice = slice.intersection(only));
        Slice::normalize(&mut self.slices);
        self.ordinals =
            self.ordinals.take().zip(other.ordinals.as_ref()).map(|((number_type, ours), (_, theirs))| {
                let common = |a: (i64, i64)| theirs.iter().map(move |b| (a.0.max(b.0), a.1.min(b.1)));
                (
                    number_type,
                    ours.into_iter().flat_map(common).filter(|(least, greatest)| least <= greatest).collect(),
                )
            });
        true
    }

    /// Tests a value's wire form.
    #[inline]
    pub fn accepts(&self, value: &[u8]) -> bool {
        match self
            .ordinals
            .as_ref()
            .and_then(|(number_type, ranges)| Some((number_type.ordinal(value)?, ranges)))
        {
            Some((ordinal, ranges)) => is_within(ranges, ordinal),
            None => self.accepts_by_key(value),
        }
    }

    fn accepts_by_key(&self, value: &[u8]) -> bool {
        let same = |data_type: &DataType, part: Option<&[u8]>, operand: &[u8]| {
            part.is_some_and(|part| data_type.compare(part, operand).is_eq())
        };
        let mut parts = types::elements(value);
        let mut entries = std::iter::from_fn(|| Some([parts.next()?, parts.next()?]));
        match (&self.test, &self.column.data_type) {
            (Test::Compare(..) | Test::In(_) | Test::NotIn(_), data_type) => {
                let key = data_type.key(value);
                Slice::find(&self.slices, &key, &key).is_some()
            }
            (Test::Narrowing(test), _) => test.accepts(value),
            (Test::Matches { pattern, is_negated }, _) => pattern.matches(value) != *is_negated,
            (Test::Contains(wanted), DataType::List { element, .. } | DataType::Set { element, .. }) => {
                types::elements(value).any(|part| same(element, part, wanted))
            }
            (Test::Contains(wanted), DataType::Map { value, .. }) => {
                entries.any(|[_, v]| same(value, v, wanted))
            }
            (Test::ContainsKey(wanted), DataType::Map { key, .. }) => {
                entries.any(|[k, _]| same(key, k, wanted))
            }
            (Test::Entry { key: wanted_key, value: wanted }, DataType::Map { key, value, .. }) => {
                entries.any(|[k, v]| same(key, k, wanted_key) && same(value, v, wanted))
            }
            _ => false,
        }
    }

    /// Whether a value within the summary's bounds for the column could pass.
    pub(super) fn may_match(&self, summary: &Summary) -> bool {
        summary.bounds(self.column.id).is_some_and(|bounds| {
            let from = self.slices.partition_point(|slice| *slice.end <= *bounds.least);
            // A summary truncates long values. A truncated or empty bound stands for every value that starts with
            // it.
            self.slices.get(from).is_some_and(|slice| {
                let is_whole = (1..BOUND_BYTES).contains(&bounds.greatest.len());
                *slice.start <= *bounds.greatest || (!is_whole && slice.start.starts_with(bounds.greatest))
            })
        })
    }

    /// Which of up to 64 `rows` may pass, as one bit for each. An irregular cell, such as a tombstone or a
    /// collection, counts as passing, and is tested once its row is merged.
    pub(super) fn select(&self, column: &block::Column, rows: Range<usize>) -> u64 {
        match (&column.values, &self.ordinals) {
            (Values::Numbers(number_type, wire), Some((_, ranges)))
                if column.is_all_plain() && ranges.len() <= MOST_PASSES =>
            {
                let wire = &wire[rows.start * number_type.width()..rows.end * number_type.width()];
                ranges.iter().fold(0, |bits, range| bits | number_type.select(wire, *range))
            }
            (Values::Dictionary(values, codes), _) => {
                let mut accepted: SmallVec<[Option<bool>; 128]> = smallvec![None; values.len()];
                select_plain(column, rows, |at| {
                    let code = usize::from(codes[at]);
                    *accepted[code].get_or_insert_with(|| self.accepts(values.get(code)))
                })
            }
            (values, _) => select_plain(column, rows, |at| self.accepts(values.get(at))),
        }
    }

    /// Unselects the rows of a vector that fail.
    pub(super) fn keep_passing(&self, vector: &Vector, selected: &mut [bool]) {
        match &self.ordinals {
            Some((_, ranges)) if ranges.len() <= MOST_PASSES => vector.keep_within(ranges, selected),
            Some((_, ranges)) => vector.keep_ordinals(|ordinal| is_within(ranges, ordinal), selected),
            None => vector.keep_accepted(|value| self.accepts(value), selected),
        }
    }

    /// What to ask an index's Bloom filter: a node whose filter denies it has no match. Returns `None` if a Bloom
    /// filter cannot answer this test.
    pub(super) fn probe(&self) -> Option<&Probe> {
        let data_type = &self.column.data_type;
        let one = |part, data_type, value: &Operand| Probe::values(part, data_type, [&**value].into_iter());
        let probe = self.probe.get_or_init(|| match (&self.test, data_type) {
            (Test::Contains(wanted), DataType::List { element, .. } | DataType::Set { element, .. })
            | (
                Test::Contains(wanted) | Test::Entry { value: wanted, .. },
                DataType::Map { value: element, .. },
            ) => one(ValuePart::Element, element, wanted),
            (Test::ContainsKey(wanted), DataType::Map { key, .. }) => one(ValuePart::MapKey, key, wanted),
            _ if data_type.is_multi_cell() => None,
            (Test::Compare(Comparison::Equal, operand), _) => one(ValuePart::Whole, data_type, operand),
            (Test::In(operands), _) => {
                Probe::values(ValuePart::Whole, data_type, operands.iter().map(|it| &**it))
            }
            (Test::Matches { pattern, is_negated: false }, _) => pattern.probe.clone(),
            _ => None,
        });
        probe.as_ref()
    }

    /// How well the condition is likely to prune. The strongest condition of an `AND` becomes its driver.
    pub(super) fn strength(&self, table: &Table) -> u8 {
        let is_indexed = table.indexes.iter().any(|index| index.column == self.column.id);
        match &self.test {
            _ if !self.is_assumable => 0,
            _ if is_indexed && self.probe().is_some() => 4,
            Test::Compare(Comparison::Equal, _) | Test::In(_) => 3,
            Test::Compare(Comparison::NotEqual, _)
            | Test::NotIn(_)
            | Test::Matches { is_negated: true, .. } => 1,
            Test::Compare(..) | Test::Matches { .. } => 2,
            Test::Contains(_) | Test::ContainsKey(_) | Test::Entry { .. } | Test::Narrowing(_) => 1,
        }
    }
}

/// Does what [`Condition::select`] does, with a test that takes the index of a plain value.
#[inline]
fn select_plain(column: &block::Column, rows: Range<usize>, mut accepts: impl FnMut(usize) -> bool) -> u64 {
    let passing = rows.map(|row| match column.place(row) {
        CellLocation::Absent => false,
        CellLocation::Irregular(_) => true,
        CellLocation::Plain(at) => accepts(at.into()),
    });
    passing.enumerate().fold(0, |bits, (index, passes)| bits | u64::from(passes) << index)
}

#[inline]
fn is_within(ranges: &[(i64, i64)], ordinal: i64) -> bool {
    ranges
        .get(ranges.partition_point(|(_, greatest)| *greatest < ordinal))
        .is_some_and(|(least, _)| *least <= ordinal)
}

fn complement(slices: &[Slice]) -> Vec<Slice> {
    let starts = [Key::new()].into_iter().chain(slices.iter().map(|slice| slice.end.clone()));
    let ends = slices.iter().map(|slice| slice.start.clone()).chain([Slice::after(&[])]);
    starts.zip(ends).map(|(start, end)| Slice { start, end }).collect()
}

fn ordinals(data_type: &DataType, test: &Test) -> Option<(NumberType, Ranges)> {
    let number_type = NumberType::of(data_type)?;
    let below = |ordinal: i64| Some((i64::MIN, ordinal.checked_sub(1)?));
    let above = |ordinal: i64| Some((ordinal.checked_add(1)?, i64::MAX));
    let sorted = |operands: &[Operand]| {
        let mut all =
            operands.iter().map(|operand| number_type.ordinal(operand)).collect::<Option<Vec<_>>>()?;
        all.sort_unstable();
        all.dedup();
        Some(all)
    };
    let ranges = match test {
        Test::Compare(comparison, operand) => match (comparison, number_type.ordinal(operand)?) {
            (Comparison::Equal, ordinal) => smallvec![(ordinal, ordinal)],
            (Comparison::NotEqual, ordinal) => below(ordinal).into_iter().chain(above(ordinal)).collect(),
            (Comparison::Less, ordinal) => below(ordinal).into_iter().collect(),
            (Comparison::LessOrEqual, ordinal) => smallvec![(i64::MIN, ordinal)],
            (Comparison::Greater, ordinal) => above(ordinal).into_iter().collect(),
            (Comparison::GreaterOrEqual, ordinal) => smallvec![(ordinal, i64::MAX)],
        },
        Test::In(operands) => sorted(operands)?.into_iter().map(|ordinal| (ordinal, ordinal)).collect(),
        Test::NotIn(operands) => {
            let points = sorted(operands)?;
            let starts = [Some(i64::MIN)].into_iter().chain(points.iter().map(|point| point.checked_add(1)));
            let ends = points.iter().map(|point| point.checked_sub(1)).chain([Some(i64::MAX)]);
            starts
                .zip(ends)
                .filter_map(|(start, end)| start.zip(end))
                .filter(|(start, end)| start <= end)
                .collect()
        }
        _ => return None,
    };
    Some((number_type, ranges))
}
