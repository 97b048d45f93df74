//! Sorts the rows of an index page into groups by their vectors, and totals each group.
//!
//! Every row has the number of its group. All start in group 0, and each key then splits the groups further:
//!
//! ```text
//! row                  0  1  2  3
//! code of the status   0  1  0  1     2 codes     group = 0 × 2 + code    0  1  0  1
//! bucket of the time   0  0  0  1     2 buckets   group × 2 + bucket      0  2  0  3
//! ```
//!
//! Each step is one loop over slices, with no hashing and no branch. Only if that would give far more numbers than
//! there are rows, are the groups that exist numbered anew through a hash table.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::{Add, Range};

use super::{Code, Codes, Coding, Scale, Vector};
use crate::schema::Column;
use crate::storage::number_type::NumberType;
use crate::storage::sstable::totals::Totals;
use crate::types::time::Buckets;

pub struct RowGroups {
    /// The rows of the page that are grouped.
    rows: Rows,
    /// For each of those rows, the number of its group.
    groups: Vec<u32>,
    /// All group numbers are below this. Some may have no row.
    bound: usize,
}

enum Rows {
    Range(Range<usize>),
    Listed(Vec<u32>),
}

/// Which of a column's totals are needed, besides the count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Statistic {
    Count,
    Sum,
    Extremes,
}

/// One statistic of a column of numbers, for each group.
pub struct GroupTotals {
    number_type: NumberType,
    scale: Scale,
    /// How many of each group's rows have no value. It is empty if all have one.
    nulls: Vec<u32>,
    of_codes: CodeTotals,
}

enum CodeTotals {
    None,
    Extremes(Vec<[u64; 2]>),
    Sums(Vec<u64>),
    WideSums(Vec<i128>),
    FloatSums(Vec<f64>),
}

impl GroupTotals {
    /// The totals of a group that has this many rows.
    #[inline]
    pub fn of(&self, group: usize, rows: u32) -> Totals {
        let count = u64::from(rows - self.nulls.get(group).unwrap_or(&0));
        let mut totals = Totals { count, ..Totals::default() };
        match &self.of_codes {
            CodeTotals::Extremes(all) if count > 0 => {
                totals.extremes = Some((self.number_type, all[group].map(|it| self.scale.ordinal(it))))
            }
            CodeTotals::Sums(all) => totals.sum = self.scale.sum(all[group].into(), count),
            CodeTotals::WideSums(all) => totals.sum = self.scale.sum(all[group], count),
            CodeTotals::FloatSums(all) => totals.float_sum = all[group],
            CodeTotals::None | CodeTotals::Extremes(_) => {}
        }
        totals
    }
}

/// The number of rows in a group, and the index in the page of one of them.
#[derive(Clone, Copy, Default)]
pub struct GroupSize {
    pub rows: u32,
    pub sample: u32,
}

impl Rows {
    /// The items of these rows, if `all` has one for each row of the page from `first` on.
    fn gather<'a, T: Copy>(&self, all: &'a [T], first: usize) -> Cow<'a, [T]> {
        match self {
            Self::Range(range) => all[range.start - first..range.end - first].into(),
            Self::Listed(rows) => Vec::from_iter(rows.iter().map(|row| all[*row as usize - first])).into(),
        }
    }
}

/// The indexes of the `count` flags that are set, if the first flag has the index `first`.
fn selected_rows(selected: &[bool], first: u32, count: usize) -> Vec<u32> {
    // The multiplication gathers the lowest bit of each of eight bytes in the highest byte.
    let bits_of =
        |flags: &[bool; 8]| u64::from_le_bytes(flags.map(u8::from)).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    let (mut rows, (words, rest)) = (Vec::with_capacity(count), selected.as_chunks::<64>());
    for (flags, start) in words.iter().zip((first..).step_by(64)) {
        let mut bits = flags.as_chunks().0.iter().rev().fold(0, |bits, flags| bits << 8 | bits_of(flags));
        rows.extend((0..bits.count_ones()).map(|_| {
            let row = start + bits.trailing_zeros();
            bits &= bits - 1;
            row
        }));
    }
    rows.extend(rest.iter().zip(first + 64 * words.len() as u32..).filter(|it| *it.0).map(|it| it.1));
    rows
}

impl RowGroups {
    /// One group of the rows in `range`, or of the `count` among them whose flag is set.
    pub fn new(range: Range<usize>, selected: Option<&[bool]>, count: usize) -> Self {
        let rows = match selected.filter(|_| count < range.len()) {
            Some(flags) => Rows::Listed(selected_rows(&flags[range.clone()], range.start as u32, count)),
            None => Rows::Range(range),
        };
        Self { rows, groups: vec![0; count], bound: 1 }
    }

    /// Splits the groups by a number below `bound`, which is given for each row from `first` on.
    pub fn split_by_numbers(&mut self, numbers: &[u32], first: usize, bound: usize) {
        let numbers = self.rows.gather(numbers, first);
        self.split_by(numbers.iter().map(|number| u64::from(*number)), bound as u64);
    }

    /// Splits the groups by a column's values, or by the buckets of its times. Buckets are numbered in the order of
    /// the column, so that the groups of a partition come in the order of its rows.
    pub fn split(&mut self, column: &Column, vector: &Vector, buckets: Option<&Buckets>) {
        if !vector.present.is_empty() {
            let present = self.rows.gather(&vector.present, 0);
            self.split_by(present.iter().map(|is_present| u64::from(*is_present)), 2);
        }
        match (&vector.coding, vector.totals.extremes, buckets) {
            (Coding::Offset(_, scale), Some((_, times)), Some(buckets)) => {
                with_codes!(&vector.codes, codes => {
                    self.split_by_buckets((codes, *scale), times, buckets, column.is_descending())
                })
            }
            _ => with_codes!(&vector.codes, codes => self.split_by_codes(codes)),
        }
    }

    fn split_by_codes<C: Code>(&mut self, codes: &[C]) {
        let codes = self.rows.gather(codes, 0);
        let (least, greatest) = extremes(&codes);
        if least < greatest {
            self.split_by(
                codes.iter().map(|code| (*code).into() - least),
                (greatest - least).saturating_add(1),
            );
        }
    }

    /// `times` are the least and the greatest of the whole vector.
    fn split_by_buckets<C: Code>(
        &mut self,
        (codes, scale): (&[C], Scale),
        mut times: [i64; 2],
        buckets: &Buckets,
        descending: bool,
    ) {
        let mut bucket = buckets.around(times[0]);
        if bucket.contains(&times[1]) {
            return;
        }
        let (codes, time_of) = (self.rows.gather(codes, 0), |code: u64| scale.ordinal(code));
        // The grouped rows may span far fewer buckets than the vector does, but to find that out takes a pass.
        let span = times[1].abs_diff(bucket.start);
        if span >= 1 << 31
            || span / buckets.typical_millis() as u64 > (codes.len() / self.bound / 16).max(8) as u64
        {
            times = <[u64; 2]>::from(extremes(&codes)).map(time_of);
            bucket = buckets.around(times[0]);
        }
        if bucket.contains(&times[1]) || times[0] == times[1] {
            return;
        }
        let is_whole = |width: &i64| bucket.end.checked_sub(bucket.start) == Some(*width);
        let span = i32::try_from(times[1].abs_diff(bucket.start)).ok();
        if let (Some(width), Some(span)) = (buckets.uniform_millis().filter(is_whole), span) {
            let (divisor, last) = (Divisor::new(width as u32), span as u32 / width as u32);
            // Each result is below 2³¹, so the upper bits of its parts cannot matter.
            let (step, shift) = (scale.step as u32, scale.base.wrapping_sub(bucket.start) as u32);
            let number =
                |code: &C| divisor.divide(((*code).into() as u32).wrapping_mul(step).wrapping_add(shift));
            let classes = u64::from(last) + 1;
            return match descending {
                true => self.split_by(codes.iter().map(|code| (last - number(code)).into()), classes),
                false => self.split_by(codes.iter().map(|code| number(code).into()), classes),
            };
        }
        let start = |code: &C| {
            let time = time_of((*code).into());
            if !bucket.contains(&time) {
                bucket = buckets.around(time);
            }
            bucket.start as u64
        };
        self.split_by(codes.iter().map(start), u64::MAX);
    }

    /// Splits the groups by each row's class, which is below `classes` unless that is `u64::MAX`.
    #[inline]
    fn split_by(&mut self, row_classes: impl Iterator<Item = u64>, classes: u64) {
        let bound = classes.saturating_mul(self.bound as u64);
        if bound <= 2 * self.groups.len() as u64 + 256 {
            let each = self.groups.iter_mut().zip(row_classes);
            match self.bound {
                1 => each.for_each(|(group, class)| *group = class as u32),
                _ => each.for_each(|(group, class)| *group = *group * classes as u32 + class as u32),
            }
            self.bound = bound as usize;
            return;
        }
        let mut numbers: HashMap<_, _, foldhash::fast::RandomState> = HashMap::default();
        let mut previous = None;
        for (group, class) in self.groups.iter_mut().zip(row_classes) {
            let (key, next) = ((*group, class), numbers.len() as u32);
            *group = match previous {
                Some((known, number)) if known == key => number,
                _ => *numbers.entry(key).or_insert(next),
            };
            previous = Some((key, *group));
        }
        self.bound = numbers.len();
    }

    /// The size of each group, by its number.
    pub fn sizes(&self) -> Vec<GroupSize> {
        let step = |size: GroupSize, row: u32| GroupSize { rows: size.rows + 1, sample: row };
        let merge =
            |a: GroupSize, b: GroupSize| GroupSize { rows: a.rows + b.rows, sample: a.sample.max(b.sample) };
        let fold = Fold { groups: &self.groups, bound: self.bound, start: GroupSize::default(), merge };
        match &self.rows {
            Rows::Range(range) => fold.run(|index| (range.start + index) as u32, step),
            Rows::Listed(rows) => fold.run(|index| rows[index], step),
        }
    }

    /// The totals of a column of numbers for each group.
    pub fn totals(&self, vector: &Vector, statistic: Statistic) -> GroupTotals {
        let Coding::Offset(number_type, scale) = vector.coding else {
            unreachable!("only numbers have totals")
        };
        // The nulls go to one more group, which nobody asks for.
        let (mut groups, mut nulls) = (Cow::from(&self.groups), Vec::new());
        if !vector.present.is_empty() {
            nulls.resize(self.bound, 0);
            let present = self.rows.gather(&vector.present, 0);
            for (group, _) in groups.to_mut().iter_mut().zip(&*present).filter(|it| !it.1) {
                nulls[*group as usize] += 1;
                *group = self.bound as u32;
            }
        }
        let widen = |a: [u64; 2], b: [u64; 2]| [a[0].min(b[0]), a[1].max(b[1])];
        let float = |code: u64| number_type.float(scale.ordinal(code));
        let of_codes = match (statistic, &vector.codes) {
            (Statistic::Count, _) => CodeTotals::None,
            (Statistic::Extremes, codes) => {
                CodeTotals::Extremes(self.total(codes, &groups, [u64::MAX, 0], |code| [code; 2], widen))
            }
            (Statistic::Sum, codes) if number_type.is_float() => {
                CodeTotals::FloatSums(self.total(codes, &groups, 0.0, float, Add::add))
            }
            (Statistic::Sum, codes @ Codes::U64(_)) => {
                CodeTotals::WideSums(self.total(codes, &groups, 0, i128::from, Add::add))
            }
            (Statistic::Sum, codes) => CodeTotals::Sums(self.total(codes, &groups, 0, |code| code, Add::add)),
        };
        GroupTotals { number_type, scale, nulls, of_codes }
    }

    /// Merges what `of_code` makes of the codes of each group's rows.
    #[inline]
    fn total<T: Copy>(
        &self,
        codes: &Codes,
        groups: &[u32],
        start: T,
        of_code: impl Fn(u64) -> T,
        merge: impl Fn(T, T) -> T,
    ) -> Vec<T> {
        let fold = Fold { groups, bound: self.bound + 1, start, merge: &merge };
        with_codes!(codes, codes => {
            let step = |total, code| merge(total, of_code(Into::into(code)));
            match &self.rows {
                Rows::Range(range) => fold.run(|index| codes[range.start + index], step),
                Rows::Listed(rows) => fold.run(|index| codes[rows[index] as usize], step),
            }
        })
    }
}

/// Folds an item of each row into a result for its group.
struct Fold<'a, T, M> {
    groups: &'a [u32],
    bound: usize,
    start: T,
    merge: M,
}

impl<T: Copy, M: Fn(T, T) -> T> Fold<'_, T, M> {
    #[inline(never)]
    fn run<I>(&self, item: impl Fn(usize) -> I, step: impl Fn(T, I) -> T) -> Vec<T> {
        // A row of the same group as the one before it must wait for that one's result. So large groups get several
        // results, which their rows use in turn.
        const LANES: usize = 4;
        let is_large = self.groups.len() >= 4 * LANES * self.bound;
        let (chunks, rest) = if is_large { self.groups.as_chunks::<LANES>() } else { (&[][..], self.groups) };
        let mut lanes = vec![[self.start; LANES]; if is_large { self.bound } else { 0 }];
        for (at, groups) in chunks.iter().enumerate() {
            for lane in 0..LANES {
                let result = &mut lanes[groups[lane] as usize][lane];
                *result = step(*result, item(at * LANES + lane));
            }
        }
        let mut results: Vec<T> =
            lanes.into_iter().map(|it| it.into_iter().fold(self.start, &self.merge)).collect();
        results.resize(self.bound, self.start);
        for (group, index) in rest.iter().zip(chunks.len() * LANES..) {
            let result = &mut results[*group as usize];
            *result = step(*result, item(index));
        }
        results
    }
}

/// Divides numbers below 2³¹ by a multiplication, which unlike a division is done for several numbers at once.
#[derive(Clone, Copy)]
struct Divisor {
    factor: u32,
    shift: u32,
}

impl Divisor {
    fn new(divisor: u32) -> Self {
        let shift = 31 + divisor.next_power_of_two().ilog2();
        Self { factor: (1u64 << shift).div_ceil(divisor.into()) as u32, shift }
    }

    #[inline]
    fn divide(self, number: u32) -> u32 {
        ((u64::from(number) * u64::from(self.factor)) >> self.shift) as u32
    }
}

fn extremes<C: Code>(codes: &[C]) -> (u64, u64) {
    let all = || codes.iter().copied();
    (all().fold(C::MAX, C::min).into(), all().fold(C::default(), C::max).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_divisor_is_exact_around_each_multiple() {
        let (random, most) = (&mut fastrand::Rng::with_seed(1), i32::MAX as u32);
        for round in 0..10_000 {
            let divisor = (random.u32(..=most) >> (round % 31)).max(1);
            for multiple in [most / divisor, random.u32(1..=most / divisor)].map(|it| it * divisor) {
                for number in [0, multiple - 1, multiple, most] {
                    assert_eq!(Divisor::new(divisor).divide(number), number / divisor);
                }
            }
        }
    }
}
