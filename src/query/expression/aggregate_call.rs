//! One aggregate in a query, with the terms that give it its values.

use super::{Scope, Term};
use crate::error::Result;
use crate::query::function::{self, Accumulator, Aggregate, Aggregator, Reading};
use crate::types::{DataType, Key};

#[derive(Clone, Debug, PartialEq)]
pub struct AggregateCall {
    pub aggregator: Aggregator,
    pub argument: Term,
    /// The condition of FILTER.
    pub filter: Option<Term>,
    /// Which percentile is wanted.
    pub fraction: Option<Term>,
    /// For a timed aggregate, what the rows are ordered by. For `rate`, the first of these is the time.
    pub position: Vec<(Term, DataType)>,
    /// For `rate`, the columns that tell its counters apart.
    pub series: Vec<(Term, DataType)>,
}

impl AggregateCall {
    pub fn new(aggregator: Aggregator, argument: Term) -> Self {
        Self { aggregator, argument, filter: None, fraction: None, position: Vec::new(), series: Vec::new() }
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        let position = self.position.iter().chain(&self.series).map(|(term, _)| term);
        [&self.argument].into_iter().chain(&self.filter).chain(&self.fraction).chain(position)
    }

    /// The bound fraction of a percentile. Other aggregates ignore what this returns.
    pub fn fraction(&self, scope: &Scope) -> Result<f64> {
        let Some(term) = &self.fraction else { return Ok(0.0) };
        Self::read_fraction(&term.evaluate(scope)?.required("the fraction of a percentile")?)
    }

    pub(super) fn read_fraction(wire: &[u8]) -> Result<f64> {
        match wire.try_into().map(f64::from_be_bytes) {
            Ok(fraction @ 0.0..=1.0) => Ok(fraction),
            _ => refuse!("a percentile takes a fraction from 0 to 1, such as 0.99 for the 99th"),
        }
    }

    /// Whether the scope's row passes the FILTER.
    #[inline]
    pub fn takes(&self, scope: &Scope) -> Result<bool> {
        self.filter.as_ref().map_or(Ok(true), |filter| filter.is_true(scope))
    }

    /// Adds the scope's row, which must pass the FILTER.
    #[inline]
    pub fn add(&self, accumulator: &mut Accumulator, scope: &Scope) -> Result<()> {
        let aggregator = &self.aggregator;
        if aggregator.aggregate == Aggregate::CountRows {
            accumulator.add_rows(1);
            return Ok(());
        }
        let value = self.argument.evaluate(scope)?.nullable("an aggregate's argument")?;
        if !aggregator.aggregate.is_timed() {
            return aggregator.add(accumulator, value.as_deref());
        }
        let Some(value) = value else { return Ok(()) };
        let Some(position) = key_of(&self.position, scope)? else { return Ok(()) };
        if aggregator.aggregate != Aggregate::Rate {
            aggregator.add_at(accumulator, &value, &position);
            return Ok(());
        }
        let ((time, time_type), series) =
            (&self.position[0], key_of(&self.series, scope)?.unwrap_or_default());
        let millis = function::millis(time_type, &time.evaluate(scope)?.required("the time of rate")?);
        aggregator.add_reading(accumulator, &value, Reading { series, millis, position })
    }
}

/// The joined key forms of the terms' values, or `None` if one is null.
fn key_of(terms: &[(Term, DataType)], scope: &Scope) -> Result<Option<Key>> {
    let mut key = Key::new();
    for (term, data_type) in terms {
        let Some(value) = term.evaluate(scope)?.nullable("an aggregate's time")? else { return Ok(None) };
        data_type.write_key(&value, &mut key);
    }
    Ok(Some(key))
}
