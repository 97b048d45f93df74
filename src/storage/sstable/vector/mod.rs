//! Column vectors: one column of all the rows under an index page, as small integer codes.
//!
//! A filter or an aggregate over a large part of a table wants a few columns of every block. Taking those
//! block by block costs far more than the test itself, and decoded blocks soon outgrow the cache. A vector
//! has thousands of rows in one slice, often at a byte each, so its loops run at the speed of memory. Vectors
//! are not stored. They are built from the blocks, and kept in the cache.
//!
//! A filter works on a slice of flags, `selected`, with one for each row. Each `keep_` method clears the
//! flags of the rows that fail its test.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

pub use self::by_time::TotalsAt;
pub use self::groups::{RowGroups, Statistic};
use super::Sstable;
use super::block::Block;
use super::encoding::{NumberType, Strings, Values};
use super::page::Page;
use super::root::PageEntry;
use super::totals::Totals;
use crate::env::UnixSeconds;
use crate::error::Result;
use crate::schema::{Column, ColumnKind};
use crate::storage::Budget;
use crate::storage::codec::{Decoded, Malformed};
use crate::storage::files::CacheKey;
use crate::storage::layout::Layout;
use crate::types::DataType;
use crate::types::time::Buckets;

pub struct Vector {
    codes: Codes,
    coding: Coding,
    /// Which rows have a value. Empty if all have one.
    present: Vec<bool>,
    /// When the first of the values expires. The vector must not be used from then on.
    pub live_until: UnixSeconds,
    /// The number of blocks that the vector was built from.
    pub blocks: u64,
    /// The totals of all rows.
    totals: Totals,
}

/// A code for each row, in the narrowest type that holds them all.
enum Codes {
    U8(Vec<u8>),
    U16(Vec<u16>),
    U32(Vec<u32>),
    U64(Vec<u64>),
}

macro_rules! with_codes {
    ($codes:expr, $name:ident => $body:expr) => {
        match $codes {
            Codes::U8($name) => $body,
            Codes::U16($name) => $body,
            Codes::U32($name) => $body,
            Codes::U64($name) => $body,
        }
    };
}

// This comes after the macro, which it uses.
mod groups;

mod by_time;

trait Code: Copy + Ord + Default + Into<u64> + TryFrom<u64> {
    const MAX: Self;
}

macro_rules! impl_code {
    ($($each:ty)*) => { $(impl Code for $each { const MAX: Self = Self::MAX; })* };
}

impl_code!(u8 u16 u32 u64);

/// How a code maps to a value.
enum Coding {
    Offset(NumberType, Scale),
    /// A code is an index into the distinct values.
    Dictionary(Strings),
}

/// A code is a number's distance from the least ordinal, in steps. Times are mostly whole seconds, or taken at a fixed
/// interval, so a long step gives them narrow codes.
#[derive(Clone, Copy)]
struct Scale {
    base: i64,
    step: u64,
}

impl Scale {
    #[inline]
    fn ordinal(self, code: u64) -> i64 {
        self.base.wrapping_add_unsigned(code.wrapping_mul(self.step))
    }

    /// The sum of `count` ordinals, from that of their codes.
    #[inline]
    fn sum(self, codes: i128, count: u64) -> i128 {
        codes * i128::from(self.step) + i128::from(self.base) * i128::from(count)
    }

    /// The least and the greatest code in an inclusive range of ordinals. If it has none, the first is the greater.
    fn codes<C: Code>(self, (least, greatest): (i64, i64)) -> (C, C) {
        let distance = |ordinal: i64| ordinal.max(self.base).abs_diff(self.base);
        match C::try_from(distance(least).div_ceil(self.step)).ok().filter(|_| greatest >= self.base) {
            Some(low) => (low, C::try_from(distance(greatest) / self.step).unwrap_or(C::MAX)),
            None => (C::MAX, C::default()),
        }
    }
}

/// How many of the flags are set.
pub fn count_selected(flags: &[bool]) -> u64 {
    // A sum that fits a byte is made of many bytes at once.
    let of_chunk = |chunk: &[bool]| chunk.iter().fold(0u8, |sum, flag| sum.wrapping_add(u8::from(*flag)));
    flags.chunks(192).map(|chunk| u64::from(of_chunk(chunk))).sum()
}

impl Vector {
    /// Whether a column can have vectors.
    pub fn is_made_for(column: &Column) -> bool {
        matches!(column.kind, ColumnKind::Regular | ColumnKind::Clustering { .. })
            && !column.data_type.is_multi_cell()
    }

    /// Unselects the rows whose number is null or lies in none of these ranges of ordinals.
    pub fn keep_within(&self, ranges: &[(i64, i64)], selected: &mut [bool]) {
        let Coding::Offset(_, scale) = self.coding else { unreachable!("only numbers have ordinals") };
        self.keep_present(selected);
        if let [range] = ranges {
            return with_codes!(&self.codes, codes => keep_within(codes, scale.codes(*range), selected));
        }
        let mut within = vec![false; selected.len()];
        for range in ranges {
            with_codes!(&self.codes, codes => test(codes, scale.codes(*range), &mut within, |flag, is_in| flag | is_in));
        }
        keep(selected, &within);
    }

    /// Unselects the rows whose number is null or whose ordinal fails a test.
    pub fn keep_ordinals(&self, accepts: impl Fn(i64) -> bool, selected: &mut [bool]) {
        let Coding::Offset(_, scale) = self.coding else { unreachable!("only numbers have ordinals") };
        self.keep_codes(|code| accepts(scale.ordinal(code)), selected);
    }

    /// Unselects the rows whose value is null or fails a test. A dictionary's values are tested once each.
    pub fn keep_accepted(&self, accepts: impl Fn(&[u8]) -> bool, selected: &mut [bool]) {
        match &self.coding {
            Coding::Dictionary(values) => {
                let accepted: Vec<bool> = values.iter().map(accepts).collect();
                self.keep_codes(|code| accepted[code as usize], selected);
            }
            Coding::Offset(number_type, _) => {
                self.keep_ordinals(|ordinal| accepts(&number_type.wire_of(ordinal)), selected);
            }
        }
    }

    fn keep_codes(&self, accepts: impl Fn(u64) -> bool, selected: &mut [bool]) {
        fn each<C: Code>(codes: &[C], selected: &mut [bool], accepts: impl Fn(u64) -> bool) {
            selected.iter_mut().zip(codes).for_each(|(flag, code)| *flag = *flag && accepts((*code).into()));
        }
        self.keep_present(selected);
        with_codes!(&self.codes, codes => each(codes, selected, accepts));
    }

    fn keep_present(&self, selected: &mut [bool]) {
        keep(selected, &self.present);
    }

    /// The totals of the selected rows, or of all rows for `None`. They have at least the statistic that is asked for.
    pub fn totals(&self, selected: Option<&[bool]>, statistic: Statistic) -> Totals {
        let (Some(selected), &Coding::Offset(number_type, scale)) = (selected, &self.coding) else {
            return self.totals;
        };
        let mut selected = Cow::from(selected);
        if !self.present.is_empty() {
            self.keep_present(selected.to_mut());
        }
        let mut totals = Totals { count: count_selected(&selected), ..Totals::default() };
        let float = |code: u64| number_type.float(scale.ordinal(code));
        with_codes!(&self.codes, codes => match statistic {
            Statistic::Extremes if totals.count > 0 => {
                totals.extremes = Some((number_type, extremes(codes, &selected).map(|it| scale.ordinal(it))))
            }
            Statistic::Sum if number_type.is_float() => totals.float_sum = float_total(codes, &selected, float),
            Statistic::Sum => totals.sum = scale.sum(sum(codes, &selected), totals.count),
            Statistic::Count | Statistic::Extremes => {}
        });
        totals
    }

    /// Ranges of times that together hold the selected rows, one for each bucket. Returns `None` if that takes more than
    /// `most`, or if a time is null.
    pub fn few_buckets(
        &self,
        buckets: &Buckets,
        selected: Option<&[bool]>,
        most: usize,
    ) -> Option<Vec<(i64, i64)>> {
        let (&Coding::Offset(_, scale), []) = (&self.coding, &self.present[..]) else { return None };
        let (_, [mut first, last]) = self.totals(selected, Statistic::Extremes).extremes?;
        let mut ranges = Vec::new();
        while ranges.len() < most {
            let end = buckets.around(first).end;
            if end > last || end == i64::MAX {
                ranges.push((first, last));
                return Some(ranges);
            }
            ranges.push((first, end - 1));
            first = scale.ordinal(scale.codes::<u64>((end, last)).0);
        }
        None
    }

    /// The wire form of a row's value, passed to one function if it is a number and to the other if not.
    #[inline]
    pub fn value<'a, T>(
        &'a self,
        row: usize,
        number: impl Fn(SmallVec<[u8; 8]>) -> T,
        other: impl Fn(&'a [u8]) -> T,
    ) -> Option<T> {
        fn code<C: Code>(codes: &[C], row: usize) -> u64 {
            codes[row].into()
        }
        let code = with_codes!(&self.codes, codes => code(codes, row));
        (self.present.get(row) != Some(&false)).then(|| match &self.coding {
            Coding::Offset(number_type, scale) => number(number_type.wire_of(scale.ordinal(code))),
            Coding::Dictionary(values) => other(values.get(code as usize)),
        })
    }

    fn heap_bytes(&self) -> usize {
        let dictionary = if let Coding::Dictionary(values) = &self.coding { values.heap_bytes() } else { 0 };
        with_codes!(&self.codes, codes => size_of_val(&codes[..])) + self.present.len() + dictionary
    }
}

fn keep(selected: &mut [bool], others: &[bool]) {
    selected.iter_mut().zip(others).for_each(|(flag, other)| *flag &= other);
}

/// Clears the flags of the rows outside a range. The loop is bound by memory, so it skips the codes of any
/// group of rows that have all failed already.
fn keep_within<C: Code>(codes: &[C], range: (C, C), selected: &mut [bool]) {
    const GROUP_ROWS: usize = 128;
    let ((groups, rest), (codes, last_codes)) =
        (selected.as_chunks_mut::<GROUP_ROWS>(), codes.as_chunks::<GROUP_ROWS>());
    let both = |flag, is_in| flag & is_in;
    for (flags, codes) in groups.iter_mut().zip(codes) {
        if *flags != [false; GROUP_ROWS] {
            test(codes, range, flags, both);
        }
    }
    test(last_codes, range, rest, both);
}

/// Combines each flag with whether its row's code lies in an inclusive range.
#[inline]
fn test<C: Code>(codes: &[C], (low, high): (C, C), flags: &mut [bool], combine: impl Fn(bool, bool) -> bool) {
    flags
        .iter_mut()
        .zip(codes)
        .for_each(|(flag, code)| *flag = combine(*flag, (low <= *code) & (*code <= high)));
}

/// The codes, with `other` in place of those that are not selected.
fn masked<C: Code>(codes: &[C], selected: &[bool], other: C) -> impl Iterator<Item = C> {
    codes.iter().zip(selected).map(move |(code, flag)| if *flag { *code } else { other })
}

fn extremes<C: Code>(codes: &[C], selected: &[bool]) -> [u64; 2] {
    let least = masked(codes, selected, C::MAX).fold(C::MAX, C::min);
    [least, masked(codes, selected, C::default()).fold(C::default(), C::max)].map(Into::into)
}

fn sum<C: Code>(codes: &[C], selected: &[bool]) -> i128 {
    // The narrower a sum, the more codes an instruction adds. None of these can overflow within a chunk.
    let of_chunk = |(codes, selected): (&[C], &[bool])| {
        let each = || masked(codes, selected, C::default()).map(Into::<u64>::into);
        match size_of::<C>() {
            1 => i128::from(each().fold(0u16, |sum, code| sum.wrapping_add(code as u16))),
            2 => i128::from(each().fold(0u32, |sum, code| sum.wrapping_add(code as u32))),
            4 => i128::from(each().fold(0, u64::wrapping_add)),
            _ => each().map(i128::from).sum(),
        }
    };
    let rows = if size_of::<C>() == 1 { 1 << 8 } else { 1 << 16 };
    codes.chunks(rows).zip(selected.chunks(rows)).map(of_chunk).sum()
}

fn float_total<C: Code>(codes: &[C], selected: &[bool], float: impl Fn(u64) -> f64) -> f64 {
    codes.iter().zip(selected).map(|(code, flag)| if *flag { float((*code).into()) } else { 0.0 }).sum()
}

impl Sstable {
    /// The page's vectors of these columns, if the cache has them all. A column whose values suit no vector has `None`.
    pub fn cached_vectors(&self, entry: &PageEntry, columns: &[&Column]) -> Option<Vec<Arc<Option<Vector>>>> {
        columns
            .iter()
            .map(|column| self.file.store().cache.get(self.vector_cache_key(entry, column)))
            .collect()
    }

    /// Builds and caches the page's vectors of these columns, in one pass over its blocks. The blocks are not
    /// cached.
    pub fn make_vectors(
        &self,
        entry: &PageEntry,
        page: &Page,
        columns: &[&Column],
        layout: &Layout,
        budget: Budget,
    ) -> Result<Vec<Arc<Option<Vector>>>> {
        let mut builders: Vec<_> = columns.iter().map(|column| VectorBuilder::new(column, entry)).collect();
        for block_entry in &page.blocks {
            self.file.decode(block_entry.extent, budget, |stored| {
                let block = self.decode_without_keys(stored, block_entry, layout)?;
                builders.iter_mut().try_for_each(|builder| builder.add(&block))
            })?;
        }
        if page.blocks.iter().map(|block| block.summary.rows).sum::<u64>() != entry.summary.rows {
            return Err(self.file.malformed(entry.extent.offset));
        }
        let finish = |builder: VectorBuilder| {
            let (cache_key, vector) =
                (self.vector_cache_key(entry, builder.column), Arc::new(builder.finish()));
            let bytes = size_of::<Vector>() + vector.iter().map(Vector::heap_bytes).sum::<usize>();
            self.file.store().cache.insert(cache_key, vector.clone(), bytes);
            vector
        };
        Ok(builders.into_iter().map(finish).collect())
    }

    fn vector_cache_key(&self, entry: &PageEntry, column: &Column) -> CacheKey {
        CacheKey { column: Some(column.id), ..self.file.cache_key(entry.extent.offset) }
    }
}

struct VectorBuilder<'a> {
    column: &'a Column,
    number_type: Option<NumberType>,
    /// For each row, the ordinal of its value or its code in the dictionary.
    numbers: Vec<i64>,
    present: Vec<bool>,
    dictionary: Strings,
    codes: HashMap<Box<[u8]>, i64, foldhash::fast::RandomState>,
    /// The limit on the dictionary's size. Beyond it, the dictionary would amount to a second copy of the
    /// column.
    max_distinct: usize,
    /// Whether a vector can be built. It cannot if the dictionary passes its limit, or a number has no
    /// ordinal.
    is_suited: bool,
    live_until: UnixSeconds,
    blocks: u64,
}

impl<'a> VectorBuilder<'a> {
    fn new(column: &'a Column, entry: &PageEntry) -> Self {
        Self {
            column,
            number_type: NumberType::of(&column.data_type),
            numbers: Vec::new(),
            present: Vec::new(),
            dictionary: Strings::default(),
            codes: HashMap::default(),
            max_distinct: (entry.summary.rows as usize / 2).max(4),
            is_suited: true,
            live_until: UnixSeconds::NEVER,
            blocks: 0,
        }
    }

    fn add(&mut self, block: &Block) -> Decoded<()> {
        self.blocks += 1;
        let (rows, is_key) = (self.numbers.len() + block.rows(), self.column.is_key());
        match if self.is_suited { block.column(self.column.id)? } else { None } {
            Some(stored)
                if let Values::Numbers(number_type, wire) = &stored.values
                    && stored.is_all_plain()
                    && (is_key || block.lasts_for_ever()) =>
            {
                let ordinals = number_type.ordinals(wire).filter(|_| self.number_type == Some(*number_type));
                self.numbers.extend(ordinals.ok_or(Malformed)?);
                self.present.resize(rows, true);
            }
            Some(stored) => {
                for row in 0..block.rows() {
                    // A clustering value has no stamp of its own. It is there for as long as its row is.
                    let cell = block.cell(stored, row)?.filter(|(stamp, _)| is_key || !stamp.tombstone);
                    if let Some((stamp, _)) = cell.filter(|_| !is_key) {
                        self.live_until = self.live_until.min(stamp.deadline);
                    }
                    let number = cell.map_or(Some(0), |(_, value)| self.number_of(value));
                    self.is_suited &= number.is_some();
                    self.numbers.extend(number.or(Some(0)));
                    self.present.push(cell.is_some());
                }
            }
            None => {
                self.numbers.resize(rows, 0);
                self.present.resize(rows, false);
            }
        }
        Ok(())
    }

    fn number_of(&mut self, value: &[u8]) -> Option<i64> {
        if let Some(number_type) = self.number_type {
            return number_type.ordinal(value);
        }
        self.codes.get(value).copied().or_else(|| {
            let code = Some(self.codes.len()).filter(|code| *code < self.max_distinct)? as i64;
            self.dictionary.push(value);
            self.codes.insert(value.into(), code);
            Some(code)
        })
    }

    fn finish(self) -> Option<Vector> {
        fn narrow<C: Code>(distances: impl Iterator<Item = u64>) -> Vec<C> {
            distances.map(|distance| C::try_from(distance).unwrap_or_default()).collect()
        }
        let Self { numbers, present, .. } = self.is_suited.then_some(&self)?;
        let values = || numbers.iter().zip(present).filter(|(_, is_present)| **is_present).map(|(it, _)| *it);
        let (least, greatest) = values().min().zip(values().max()).unwrap_or_default();
        // A null gets the code 0, so that no code lies beyond that of the greatest value.
        let distances = numbers
            .iter()
            .zip(present)
            .map(|(it, is_present)| if *is_present { it.abs_diff(least) } else { 0 });
        let step =
            if self.column.data_type == DataType::Timestamp { common_step(distances.clone()) } else { 1 };
        let distances = distances.map(|distance| if step == 1 { distance } else { distance / step });
        let codes = match greatest.abs_diff(least) / step {
            0..=0xFF => Codes::U8(narrow(distances)),
            0x100..=0xFFFF => Codes::U16(narrow(distances)),
            0x1_0000..=0xFFFF_FFFF => Codes::U32(narrow(distances)),
            _ => Codes::U64(narrow(distances)),
        };
        let (all, has_nulls) = (vec![true; numbers.len()], present.contains(&false));
        let mut vector = Vector {
            codes,
            coding: self.number_type.map_or(Coding::Dictionary(self.dictionary), |it| {
                Coding::Offset(it, Scale { base: least, step })
            }),
            present: if has_nulls { self.present } else { Vec::new() },
            live_until: self.live_until,
            blocks: self.blocks,
            totals: Totals::default(),
        };
        let [sums, extremes] = [Statistic::Sum, Statistic::Extremes].map(|it| vector.totals(Some(&all), it));
        vector.totals = Totals { extremes: extremes.extremes, ..sums };
        Some(vector)
    }
}

/// The greatest number that divides them all.
fn common_step(mut distances: impl Iterator<Item = u64>) -> u64 {
    let step = distances.try_fold(0, |mut step, mut rest| {
        while step > 0 {
            (rest, step) = (step, rest % step);
        }
        (rest != 1).then_some(rest)
    });
    step.unwrap_or(1).max(1)
}
