//! The aggregates of values over time: `first`, `last`, `delta` and `rate`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::Aggregate;
use crate::cql::ast::Arithmetic;
use crate::error::{Result, invalid};
use crate::query::function::number::{self, Number};
use crate::types::{DataType, Key};

/// The position and the value of the first row so far, and those of the last.
pub struct Ends([(Key, Key); 2]);

impl Ends {
    pub fn new(value: &[u8], position: &[u8]) -> Self {
        Self([(); 2].map(|()| (Key::from_slice(position), Key::from_slice(value))))
    }

    pub fn add(&mut self, data_type: &DataType, value: &[u8], position: &[u8]) {
        // Ties go by value, so that the order in which the rows come does not matter.
        for (end, outward) in self.0.iter_mut().zip([Ordering::Less, Ordering::Greater]) {
            if position.cmp(&end.0).then_with(|| data_type.compare(value, &end.1)) == outward {
                *end = (Key::from_slice(position), Key::from_slice(value));
            }
        }
    }

    pub fn result(&self, aggregate: Aggregate, input: &DataType, result: &DataType) -> Result<Vec<u8>> {
        let [(_, first), (_, last)] = &self.0;
        match aggregate {
            Aggregate::First => Ok(first.to_vec()),
            Aggregate::Last => Ok(last.to_vec()),
            _ => match (Number::read(input, last), Number::read(input, first)) {
                (Number::Integer(last), Number::Integer(first)) if last.checked_sub(first).is_none() => {
                    refuse!(
                        "the delta does not fit bigint; cast its values first, as in delta(cast(… AS varint))"
                    )
                }
                (last, first) => {
                    number::arithmetic(last, Arithmetic::Subtract, first, result).map_err(invalid)
                }
            },
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let keys = self.0.iter().flat_map(|(position, value)| [position, value]);
        size_of::<Self>() + keys.filter(|key| key.spilled()).map(Key::len).sum::<usize>()
    }
}

/// The counters of a `rate`, each under the key of its series.
#[derive(Default)]
pub struct Counters {
    all: BTreeMap<Key, Counter>,
    key_bytes: usize,
}

/// A counter's earliest and latest readings so far, each with its time in milliseconds, and its rise between them.
struct Counter {
    earliest: (i64, Number),
    latest: (i64, Number),
    rise: f64,
}

/// How much a counter rose from one reading to the next. If it fell, it has started again from zero.
fn rise(from: &Number, to: &Number) -> f64 {
    let difference = match (from, to) {
        // Large counters have more digits than a double does.
        (Number::Integer(from), Number::Integer(to)) => (i128::from(*to) - i128::from(*from)) as f64,
        _ => to.double() - from.double(),
    };
    if difference < 0.0 { to.double() } else { difference }
}

impl Counters {
    /// A counter's readings must come in order of time, either way round. Then only its two ends need be kept.
    pub fn add(&mut self, series: Key, millis: i64, value: Number) -> Result<()> {
        let Some(counter) = self.all.get_mut(&series) else {
            self.key_bytes += series.len();
            self.all.insert(
                series,
                Counter { earliest: (millis, value.clone()), latest: (millis, value), rise: 0.0 },
            );
            return Ok(());
        };
        if millis >= counter.latest.0 {
            counter.rise += rise(&counter.latest.1, &value);
            counter.latest = (millis, value);
        } else {
            ensure!(
                millis <= counter.earliest.0,
                "rate needs the rows of each counter in order of time; read them from a subquery with ORDER BY"
            );
            counter.rise += rise(&value, &counter.earliest.1);
            counter.earliest = (millis, value);
        }
        Ok(())
    }

    pub fn rate(&self) -> Option<f64> {
        let each = self.all.values().filter(|it| it.earliest.0 < it.latest.0);
        each.map(|it| it.rise / (it.latest.0.abs_diff(it.earliest.0) as f64 / 1000.0)).reduce(|a, b| a + b)
    }

    pub fn heap_bytes(&self) -> usize {
        // A node of the tree has room for 11 entries, and is at least about half full.
        (11 + 2 * self.all.len()) * size_of::<(Key, Counter)>() + self.key_bytes
    }
}
