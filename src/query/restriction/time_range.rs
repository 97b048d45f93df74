//! Converts between ranges of time in milliseconds and the restrictions on a column of times.

use std::ops::RangeInclusive;

use super::bind::inequality;
use super::{Clause, Restriction, Restrictions, Test, is_lower_bound};
use crate::error::Result;
use crate::query::expression::Scope;
use crate::query::function::{from_millis, millis};
use crate::schema::Table;
use crate::storage::{Comparison, Slice, clustering_key};
use crate::types::time::{EPOCH_DAY, MILLIS_PER_DAY};
use crate::types::{DataType, Key, timeuuid};

/// The first and the last millisecond that WHERE allows, where it sets a bound.
#[derive(Clone, Copy, Default)]
pub struct TimeRange {
    pub first: Option<i64>,
    pub last: Option<i64>,
}

/// The times that a type can hold.
pub fn time_limits(data_type: &DataType) -> RangeInclusive<i64> {
    match data_type {
        DataType::Date => -EPOCH_DAY * MILLIS_PER_DAY..=EPOCH_DAY * MILLIS_PER_DAY - 1,
        DataType::TimeUuid => {
            let at = |ticks| millis(data_type, &timeuuid::from_ticks(ticks, [0; 8]));
            at(0)..=at((1 << 60) - 1)
        }
        _ => i64::MIN..=i64::MAX,
    }
}

/// The least value of a type in this millisecond, or for a date the one whose day holds it.
fn least_at(data_type: &DataType, time: i64) -> Vec<u8> {
    if *data_type == DataType::TimeUuid {
        timeuuid::least(time).to_vec()
    } else {
        from_millis(data_type, time)
    }
}

impl Restrictions {
    /// The first clustering column that WHERE does not list, if it fixes each one before that to one value.
    pub fn leading_column(&self, table: &Table) -> Option<usize> {
        Some(self.prefix_end(table))
            .filter(|it| *it < table.key_len() && self.prefix.iter().all(Restriction::is_equality))
    }

    pub fn time_range(&self, column: usize, table: &Table, scope: &Scope) -> Result<TimeRange> {
        let (data_type, mut range) = (&table.columns[column].data_type, TimeRange::default());
        let mut clauses: Vec<_> = self.range.iter().chain(&self.filter).collect();
        while let Some(clause) = clauses.pop() {
            let (comparison, term) = match clause {
                Clause::All(all) => {
                    clauses.extend(all);
                    continue;
                }
                Clause::One(Restriction {
                    columns,
                    is_tuple: false,
                    test: Test::Compare(comparison, term),
                }) if columns.start == column => (*comparison, term),
                _ => continue,
            };
            let value = term.evaluate(scope)?.required(&table.columns[column].name)?;
            let Some(is_lower) = is_lower_bound(comparison).filter(|_| !value.is_empty()) else { continue };
            let (time, is_strict) =
                (millis(data_type, &value), matches!(comparison, Comparison::Less | Comparison::Greater));
            // A strict bound leaves its own time in the range if other values of that time pass.
            let step = match data_type {
                _ if !is_strict => 0,
                DataType::Date => MILLIS_PER_DAY,
                DataType::TimeUuid => {
                    (*value == if is_lower { timeuuid::greatest(time) } else { timeuuid::least(time) }).into()
                }
                _ => 1,
            };
            if is_lower {
                range.first = range.first.max(Some(time.saturating_add(step)));
            } else {
                range.last = Some(range.last.unwrap_or(i64::MAX).min(time.saturating_sub(step)));
            }
        }
        Ok(range)
    }

    /// The rows whose value in the [leading column](Self::leading_column) lies in a range of times. Without a range, those
    /// whose value is empty, and so is no time.
    pub fn time_slice(
        &self,
        column: usize,
        times: Option<&RangeInclusive<i64>>,
        table: &Table,
        scope: &Scope,
    ) -> Result<Slice> {
        let (columns, mut prefix) = (&table.columns[column..=column], Key::new());
        self.prefixes(table, scope, &mut |values| {
            prefix = clustering_key(table.clustering(), values);
            Ok(())
        })?;
        let (data_type, mut bounds) = (&columns[0].data_type, Vec::new());
        let limits = time_limits(data_type);
        bounds.push(match times.map(|times| *times.start()) {
            None => (Comparison::LessOrEqual, Vec::new()),
            Some(first) if first <= *limits.start() => (Comparison::Greater, Vec::new()),
            Some(first) => (Comparison::GreaterOrEqual, least_at(data_type, first)),
        });
        if let Some(last) = times.map(|times| *times.end()).filter(|last| last < limits.end()) {
            bounds.push(match data_type {
                DataType::TimeUuid => (Comparison::Less, least_at(data_type, last + 1)),
                _ => (Comparison::LessOrEqual, least_at(data_type, last)),
            });
        }
        let mut slice = Slice::all();
        for (comparison, value) in bounds {
            inequality(columns, comparison, &[value.into()])
                .for_each(|bound| slice = slice.intersection(&bound));
        }
        let join = |rest: &Key| prefix.iter().chain(rest).copied().collect();
        Ok(Slice { start: join(&slice.start), end: join(&slice.end) })
    }
}
