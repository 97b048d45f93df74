//! Checks a fold that takes totals against the rows that the same read gives.

use std::collections::BTreeMap;

use lastn::unstable::storage::{AggregateInput, Engine, Read, ReadStats, Statistic, Totalling};

use crate::history::unwire;
use crate::naive::{Answer, Query, Value};

/// The columns of a [history](crate::history) that have numbers, and the one of them that has floats.
const NUMBERS: [usize; 3] = [1, 3, FLOATS];
const FLOATS: usize = 5;

/// Of a column's values as the naive reader has them. Floats have no sum.
#[derive(Clone, Debug, Default, PartialEq)]
struct Total {
    count: u64,
    sum: i128,
    extremes: Option<(i32, i32)>,
}

impl Total {
    fn add(&mut self, column: usize, count: u64, sum: i128, values: impl IntoIterator<Item = i32>) {
        self.count += count;
        self.sum += if column == FLOATS { 0 } else { sum };
        for value in values {
            let (least, greatest) = self.extremes.unwrap_or((value, value));
            self.extremes = Some((least.min(value), greatest.max(value)));
        }
    }

    fn add_value(&mut self, column: usize, value: &[i32]) {
        value.iter().for_each(|value| self.add(column, 1, (*value).into(), [*value]));
    }
}

/// The count of rows and the totals of each column, under the values of the keys.
type Groups = BTreeMap<Vec<Value>, (u64, Vec<Total>)>;

/// Checks the totals of all rows, and of the groups of some columns. Returns how many rows came as totals.
pub fn check(engine: &Engine, read: &Read, query: &Query, rows: &[Answer], stats: &mut ReadStats) -> u64 {
    let selected = |wanted: &[usize]| -> Vec<_> {
        query.columns.iter().copied().enumerate().filter(|it| wanted.contains(&it.1)).collect()
    };
    // An SSTable stores the totals of its regular columns only.
    let cases: [(&[usize], &[usize]); 3] =
        [(&[], &NUMBERS), (&[], &NUMBERS[1..]), ([&[0][..], &[3, 4], &[0, 1, 5]][rows.len() % 3], &NUMBERS)];
    cases
        .into_iter()
        .map(|(keys, numbers)| check_groups(engine, read, [&selected(keys), &selected(numbers)], rows, stats))
        .sum()
}

/// Each key and each column of numbers comes as its place in `rows` and its place in the table.
fn check_groups(
    engine: &Engine,
    read: &Read,
    [keys, numbers]: [&[(usize, usize)]; 2],
    rows: &[Answer],
    stats: &mut ReadStats,
) -> u64 {
    let columns = &read.table.columns;
    let totalling = Totalling {
        keys: keys.iter().map(|(_, column)| (&columns[*column], None)).collect(),
        totalled: numbers
            .iter()
            .flat_map(|(_, column)| [Statistic::Sum, Statistic::Extremes].map(|it| (&columns[*column], it)))
            .collect(),
    };
    let value =
        |column: usize, bytes: Option<&[u8]>| bytes.map(|bytes| unwire(column, bytes)).unwrap_or_default();
    let empty = || (0, vec![Total::default(); numbers.len()]);
    let add = |(groups, totalled_rows): &mut (Groups, u64), folded: AggregateInput| match folded {
        AggregateInput::Rows(batch) => batch.try_for_each(|found| {
            let of = |(_, column): &(usize, usize)| value(*column, found.single(&columns[*column]));
            let (count, totals) = groups.entry(keys.iter().map(of).collect()).or_insert_with(empty);
            *count += 1;
            totals.iter_mut().zip(numbers).for_each(|(total, number)| total.add_value(number.1, &of(number)));
            Ok(())
        }),
        AggregateInput::Totals(given) => {
            let key =
                keys.iter().map(|(_, column)| value(*column, given.value(&columns[*column], 1))).collect();
            let (count, totals) = groups.entry(key).or_insert_with(empty);
            (*count, *totalled_rows) = (*count + given.rows, *totalled_rows + given.rows);
            for ((total, (_, column)), given) in totals.iter_mut().zip(numbers).zip(given.totals.chunks(2)) {
                let extremes =
                    [false, true].into_iter().filter_map(|is_greatest| given[1].extreme(is_greatest));
                total.add(
                    *column,
                    given[0].count,
                    given[0].sum,
                    extremes.flat_map(|bytes| unwire(*column, &bytes)),
                );
            }
            Ok(())
        }
    };
    let (groups, totalled_rows) = engine.fold(read, Some(&totalling), stats, Default::default, add).unwrap();
    let mut expected = Groups::new();
    for row in rows {
        let (count, totals) =
            expected.entry(keys.iter().map(|(place, _)| row[*place].clone()).collect()).or_insert_with(empty);
        *count += 1;
        totals
            .iter_mut()
            .zip(numbers)
            .for_each(|(total, (place, column))| total.add_value(*column, &row[*place]));
    }
    assert_eq!(groups, expected, "totals by {keys:?}");
    totalled_rows
}
