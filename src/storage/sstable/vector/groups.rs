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
use std::ops::Range;

use super::{Code, Codes, Coding, Vector};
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

/// The number of rows in a group, and the index in the page of one of them.
#[derive(Clone, Copy, Default)]
pub struct GroupSize {
    pub rows: u32,
    pub sample: u32,
}

impl Rows {
    fn gather<'a, T: Copy>(&self, all: &'a [T]) -> Cow<'a, [T]> {
        match self {
            Self::Range(range) => all[range.clone()].into(),
            Self::Listed(rows) => rows.iter().map(|row| all[*row as usize]).collect(),
        }
    }
}

/// The indexes of the flags that are set.
fn selected_rows(selected: &[bool], first: usize) -> Vec<u32> {
    let (mut rows, mut count) = (vec![0; selected.len() + 1], 0);
    for (chunk, start) in selected.chunks(16).zip((first as u32..).step_by(16)) {
        if chunk.try_into().is_ok_and(|flags: &[bool; 16]| *flags == [false; 16]) {
            continue;
        }
        for (flag, row) in chunk.iter().zip(start..) {
            rows[count] = row;
            count += usize::from(*flag);
        }
    }
    rows.truncate(count);
    rows
}

impl RowGroups {
    /// One group of the rows in `range`, or of those among them whose flag is set.
    pub fn new(range: Range<usize>, selected: Option<&[bool]>) -> Self {
        let listed = selected.map(|flags| selected_rows(&flags[range.clone()], range.start));
        let count = listed.as_ref().map_or(range.len(), Vec::len);
        let rows = listed.filter(|rows| rows.len() < range.len()).map_or(Rows::Range(range), Rows::Listed);
        Self { rows, groups: vec![0; count], bound: 1 }
    }

    /// Splits the groups by a number that is given for every row of the page.
    pub fn split_by_numbers(&mut self, numbers: &[u32]) {
        self.split_by_codes(numbers);
    }

    /// Splits the groups by a column's values, or by the buckets of its times.
    pub fn split(&mut self, vector: &Vector, buckets: Option<&Buckets>) {
        if !vector.present.is_empty() {
            let present = self.rows.gather(&vector.present);
            self.split_by(present.iter().map(|is_present| u64::from(*is_present)), 2);
        }
        match (&vector.coding, buckets) {
            (Coding::Offset(_, base), Some(buckets)) => {
                with_codes!(&vector.codes, codes => self.split_by_buckets(codes, *base, buckets))
            }
            _ => with_codes!(&vector.codes, codes => self.split_by_codes(codes)),
        }
    }

    fn split_by_codes<C: Code>(&mut self, codes: &[C]) {
        let codes = self.rows.gather(codes);
        let (least, greatest) = extremes(&codes);
        if least < greatest {
            self.split_by(
                codes.iter().map(|code| (*code).into() - least),
                (greatest - least).saturating_add(1),
            );
        }
    }

    fn split_by_buckets<C: Code>(&mut self, codes: &[C], base: i64, buckets: &Buckets) {
        let codes = self.rows.gather(codes);
        let (least, greatest) = extremes(&codes);
        let time_of = |code: u64| base.wrapping_add_unsigned(code);
        let (mut bucket, last_time) = (buckets.around(time_of(least)), time_of(greatest));
        if least >= greatest || bucket.contains(&last_time) {
            return;
        }
        let is_whole = |width: &i64| *width > 1 && bucket.end.checked_sub(bucket.start) == Some(*width);
        let span = last_time.checked_sub(bucket.start).and_then(|span| u32::try_from(span).ok());
        if let (Some(width), Some(span)) = (buckets.uniform_millis().filter(is_whole), span) {
            // For 32-bit numbers, a multiplication by this gives exactly what the far slower division would.
            let reciprocal = u128::from(u64::MAX / width as u64 + 1);
            let shift = time_of(least).abs_diff(bucket.start).wrapping_sub(least);
            let number =
                |code: &C| ((u128::from((*code).into().wrapping_add(shift)) * reciprocal) >> 64) as u64;
            return self.split_by(codes.iter().map(number), u64::from(span) / width as u64 + 1);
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
            each.for_each(|(group, class)| *group = *group * classes as u32 + class as u32);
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
        let mut sizes = vec![GroupSize::default(); self.bound];
        let add = |(group, row): (&u32, u32)| {
            let size = &mut sizes[*group as usize];
            *size = GroupSize { rows: size.rows + 1, sample: row };
        };
        match &self.rows {
            Rows::Range(range) => self.groups.iter().zip(range.start as u32..).for_each(add),
            Rows::Listed(rows) => self.groups.iter().zip(rows.iter().copied()).for_each(add),
        }
        sizes
    }

    /// The totals of a column of numbers for each group, by its number.
    pub fn totals(&self, vector: &Vector, statistic: Statistic, sizes: &[GroupSize]) -> Vec<Totals> {
        let Coding::Offset(number_type, base) = vector.coding else {
            unreachable!("only numbers have totals")
        };
        let mut totals: Vec<_> =
            sizes.iter().map(|size| Totals { count: size.rows.into(), ..Totals::default() }).collect();
        // The nulls go to one more group, which is then dropped.
        let mut groups = Cow::from(&self.groups);
        if !vector.present.is_empty() {
            for (group, _) in
                groups.to_mut().iter_mut().zip(&*self.rows.gather(&vector.present)).filter(|it| !it.1)
            {
                totals[*group as usize].count -= 1;
                *group = self.bound as u32;
            }
        }
        let ordinal = |code: u64| base.wrapping_add_unsigned(code);
        match statistic {
            Statistic::Count => {}
            Statistic::Extremes => {
                let extremes = self.fold(vector, &groups, [u64::MAX, 0], |both, code| {
                    [both[0].min(code), both[1].max(code)]
                });
                for (totals, both) in totals.iter_mut().zip(extremes).filter(|(totals, _)| totals.count > 0) {
                    totals.extremes = Some((number_type, both.map(ordinal)));
                }
            }
            Statistic::Sum if number_type.is_float() => {
                let sums =
                    self.fold(vector, &groups, 0.0, |sum, code| sum + number_type.float(ordinal(code)));
                totals.iter_mut().zip(sums).for_each(|(totals, sum)| totals.float_sum = sum);
            }
            Statistic::Sum => {
                let set = |(totals, sum): (&mut Totals, i128)| {
                    totals.sum = sum + i128::from(base) * i128::from(totals.count);
                };
                if let Codes::U64(_) = vector.codes {
                    let sums = self.fold(vector, &groups, 0, |sum, code| sum + i128::from(code));
                    totals.iter_mut().zip(sums).for_each(set);
                } else {
                    let sums = self.fold(vector, &groups, 0, |sum: u64, code| sum + code);
                    totals.iter_mut().zip(sums.into_iter().map(i128::from)).for_each(set);
                }
            }
        }
        totals
    }

    /// Folds the codes of each group's rows.
    #[inline]
    fn fold<T: Copy>(&self, vector: &Vector, groups: &[u32], start: T, step: impl Fn(T, u64) -> T) -> Vec<T> {
        fn each<C: Code, T: Copy>(
            codes: &[C],
            groups: &[u32],
            results: &mut [T],
            step: impl Fn(T, u64) -> T,
        ) {
            for (group, code) in groups.iter().zip(codes) {
                let result = &mut results[*group as usize];
                *result = step(*result, (*code).into());
            }
        }
        let mut results = vec![start; self.bound + 1];
        with_codes!(&vector.codes, codes => each(&self.rows.gather(codes), groups, &mut results, step));
        results
    }
}

fn extremes<C: Code>(codes: &[C]) -> (u64, u64) {
    let all = || codes.iter().copied();
    (all().fold(C::MAX, C::min).into(), all().fold(C::default(), C::max).into())
}
