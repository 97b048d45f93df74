//! The aggregates of values over time: `first`, `last`, `delta` and `rate`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Aggregate;
use crate::cql::ast::Arithmetic;
use crate::error::{Result, invalid};
use crate::query::function::number::{self, Number};
use crate::types::{DataType, Key};

/// The position and the value of the first row so far, and those of the last.
#[derive(Serialize, Deserialize)]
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

    pub fn merge(&mut self, data_type: &DataType, other: Self) {
        other.0.iter().for_each(|(position, value)| self.add(data_type, value, position));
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

/// One value of a counter.
pub struct Reading {
    /// The key of its counter.
    pub series: Key,
    pub millis: i64,
    /// Orders the readings of one millisecond.
    pub position: Key,
}

/// The counters of a `rate`, each under the key of its series.
#[derive(Default, Serialize, Deserialize)]
pub struct Counters {
    all: BTreeMap<Key, Counter>,
    /// The size of the keys, and of the readings that are held.
    bytes: usize,
}

/// A counter's readings come in order of time, either way round, but those of one time come in any order. So those of
/// the latest time to come are held, and all the others are summed up.
#[derive(Serialize, Deserialize)]
struct Counter {
    done: Option<Stretch>,
    millis: i64,
    held: Vec<(Key, Number)>,
}

/// The earliest and the latest of some readings, each with its time in milliseconds, and the rise between them.
#[derive(Serialize, Deserialize)]
struct Stretch {
    earliest: (i64, Number),
    latest: (i64, Number),
    rise: f64,
}

impl Stretch {
    fn followed_by(self, later: Self) -> Self {
        let (from, to) = (&self.latest.1, &later.earliest.1);
        let difference = match (from, to) {
            // Large counters have more digits than a double does.
            (Number::Integer(from), Number::Integer(to)) => (i128::from(*to) - i128::from(*from)) as f64,
            _ => to.double() - from.double(),
        };
        // A counter that fell has started again from zero.
        let rise = self.rise + later.rise + if difference < 0.0 { to.double() } else { difference };
        Self { earliest: self.earliest, latest: later.latest, rise }
    }
}

impl Counter {
    fn sum_up_held(&mut self) {
        self.held.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.double().total_cmp(&b.1.double())));
        let millis = self.millis;
        let alone = |(_, value): (Key, Number)| Stretch {
            earliest: (millis, value.clone()),
            latest: (millis, value),
            rise: 0.0,
        };
        let Some(held) = self.held.drain(..).map(alone).reduce(Stretch::followed_by) else { return };
        self.done = Some(match self.done.take() {
            Some(done) if done.latest.0 < millis => done.followed_by(held),
            Some(done) => held.followed_by(done),
            None => held,
        });
    }
}

impl Counters {
    pub fn add(&mut self, Reading { series, millis, position }: Reading, value: Number) -> Result<()> {
        let size = |position: &Key| position.len() + 2 * size_of::<(Key, Number)>();
        let counter = self.all.entry(series).or_insert_with_key(|series| {
            self.bytes += series.len();
            Counter { done: None, millis, held: Vec::with_capacity(1) }
        });
        if millis != counter.millis {
            self.bytes -= counter.held.iter().map(|(position, _)| size(position)).sum::<usize>();
            counter.sum_up_held();
            counter.held.shrink_to(1);
            counter.millis = millis;
            ensure!(
                !counter
                    .done
                    .as_ref()
                    .is_some_and(|done| (done.earliest.0..=done.latest.0).contains(&millis)),
                "rate needs the rows of each counter in order of time; read them from a subquery with ORDER BY"
            );
        }
        self.bytes += size(&position);
        counter.held.push((position, value));
        Ok(())
    }

    /// Adds the counters of other partitions.
    pub fn merge(&mut self, other: Self) {
        self.all.extend(other.all);
        self.bytes += other.bytes;
    }

    pub fn rate(&mut self) -> Option<f64> {
        self.all.values_mut().for_each(Counter::sum_up_held);
        let each =
            self.all.values().filter_map(|it| it.done.as_ref()).filter(|it| it.earliest.0 < it.latest.0);
        each.map(|it| it.rise / (it.latest.0.abs_diff(it.earliest.0) as f64 / 1000.0)).reduce(|a, b| a + b)
    }

    pub fn heap_bytes(&self) -> usize {
        // A node of the tree has room for 11 entries, and is at least about half full.
        (11 + 2 * self.all.len()) * size_of::<(Key, Counter)>() + self.bytes
    }
}
