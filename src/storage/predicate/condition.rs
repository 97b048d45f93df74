//! One test on one column.

use std::cell::OnceCell;
use std::ops::Range;

use super::{Comparison, Operand, Test};
use crate::schema::{Column, ColumnKind, Table};
use crate::storage::row::Slice;
use crate::storage::sstable::block::{self, Place};
use crate::storage::sstable::encoding::{NumberType, Values};
use crate::storage::sstable::{Facet, value_token};
use crate::storage::summary::{BOUND_BYTES, Summary};
use crate::types::{self, DataType, Key};

/// Past this many values, probing a value filter for each costs more than it saves.
const MOST_TOKENS: usize = 64;

pub struct Condition<'a> {
    pub column: &'a Column,
    /// Whether its cell can come from another source than the row's others. A key's cannot.
    pub(super) is_lendable: bool,
    test: Test<'a>,
    /// The key forms that pass, normalized. For a test on elements, all.
    slices: Vec<Slice>,
    /// The same for a column of numbers, as one inclusive range, where that is possible.
    ordinals: Option<(i64, i64)>,
    tokens: OnceCell<Option<Vec<i64>>>,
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
            Test::Contains(_) | Test::ContainsKey(_) | Test::Entry { .. } => vec![all],
        };
        let (is_lendable, ordinals) = (column.kind == ColumnKind::Regular, ordinals(&column.data_type, test));
        Self { column, is_lendable, test: test.clone(), slices, ordinals, tokens: OnceCell::new() }
    }

    /// Becomes the AND of itself and `other`, if both compare the same column.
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
        self.ordinals = self.ordinals.zip(other.ordinals).map(|(a, b)| (a.0.max(b.0), a.1.min(b.1)));
        true
    }

    /// Tests a value's wire form.
    pub fn accepts(&self, value: &[u8]) -> bool {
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

    pub(super) fn may_match(&self, summary: &Summary) -> bool {
        summary.bounds(self.column.id).is_some_and(|bounds| {
            let from = self.slices.partition_point(|slice| *slice.end <= *bounds.least);
            // A bound that was cut, or is empty, stands for everything that starts with it.
            self.slices.get(from).is_some_and(|slice| {
                let is_whole = (1..BOUND_BYTES).contains(&bounds.greatest.len());
                *slice.start <= *bounds.greatest || (!is_whole && slice.start.starts_with(bounds.greatest))
            })
        })
    }

    /// Which of up to 64 `rows` may pass. Irregular cells are left for the merged row to decide.
    pub(super) fn select(&self, column: &block::Column, rows: Range<usize>) -> u64 {
        if let (Values::Numbers(number_type, wire), Some(range), true) =
            (&column.values, self.ordinals, column.is_all_plain())
        {
            return number_type
                .select(&wire[rows.start * number_type.width()..rows.end * number_type.width()], range);
        }
        let accepts = |value| match (&column.values, self.ordinals) {
            (Values::Numbers(number_type, _), Some(range)) => number_type.select(value, range) != 0,
            _ => self.accepts(value),
        };
        bits(rows.map(|row| match column.place(row) {
            Place::Absent => false,
            Place::Irregular(_) => true,
            Place::Plain(at) => accepts(column.values.get(at.into())),
        }))
    }

    /// A value filter that holds none of these holds no match.
    pub(super) fn tokens(&self) -> Option<&[i64]> {
        let data_type = &self.column.data_type;
        let whole = |operand: &Operand| value_token(Facet::Whole, data_type, operand);
        let tokens = self.tokens.get_or_init(|| {
            Some(match (&self.test, data_type) {
                (Test::Contains(wanted), DataType::List { element, .. } | DataType::Set { element, .. })
                | (Test::Contains(wanted), DataType::Map { value: element, .. }) => {
                    vec![value_token(Facet::Element, element, wanted)]
                }
                (Test::ContainsKey(wanted), DataType::Map { key, .. }) => {
                    vec![value_token(Facet::MapKey, key, wanted)]
                }
                (Test::Entry { value: wanted, .. }, DataType::Map { value, .. }) => {
                    vec![value_token(Facet::Element, value, wanted)]
                }
                _ if data_type.is_multi_cell() => return None,
                (Test::Compare(Comparison::Equal, operand), _) => vec![whole(operand)],
                (Test::In(operands), _) if operands.len() <= MOST_TOKENS => {
                    operands.iter().map(whole).collect()
                }
                _ => return None,
            })
        });
        tokens.as_deref()
    }

    /// Ranks it as a driver.
    pub(super) fn strength(&self, table: &Table) -> u8 {
        let is_indexed = table.indexes.iter().any(|index| index.column == self.column.id);
        match &self.test {
            _ if !self.is_lendable => 0,
            _ if is_indexed && self.tokens().is_some() => 4,
            Test::Compare(Comparison::Equal, _) | Test::In(_) => 3,
            Test::Compare(Comparison::NotEqual, _) | Test::NotIn(_) => 1,
            Test::Compare(..) => 2,
            Test::Contains(_) | Test::ContainsKey(_) | Test::Entry { .. } => 1,
        }
    }
}

#[inline]
fn bits(rows: impl Iterator<Item = bool>) -> u64 {
    rows.enumerate().fold(0, |bits, (index, passes)| bits | u64::from(passes) << index)
}

fn complement(slices: &[Slice]) -> Vec<Slice> {
    let starts = [Key::new()].into_iter().chain(slices.iter().map(|slice| slice.end.clone()));
    let ends = slices.iter().map(|slice| slice.start.clone()).chain([Slice::after(&[])]);
    starts.zip(ends).map(|(start, end)| Slice { start, end }).collect()
}

fn ordinals(data_type: &DataType, test: &Test) -> Option<(i64, i64)> {
    let Test::Compare(comparison, operand) = test else { return None };
    let ordinal = NumberType::of(data_type)?.ordinal(operand)?;
    Some(match comparison {
        Comparison::Equal => (ordinal, ordinal),
        Comparison::NotEqual => return None,
        Comparison::Less => (i64::MIN, ordinal.checked_sub(1)?),
        Comparison::LessOrEqual => (i64::MIN, ordinal),
        Comparison::Greater => (ordinal.checked_add(1)?, i64::MAX),
        Comparison::GreaterOrEqual => (ordinal, i64::MAX),
    })
}
