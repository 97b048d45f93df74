//! Works out a row's group, and adds rows to a group's accumulators, whichever form they come in.

use super::Grouping;
use super::bucket::{BoundBucketKey, BucketKey};
use crate::error::Result;
use crate::query::expression::{AggregateCall, Record, Scope, Term};
use crate::query::function::{self, Accumulator, Aggregate, Operation};
use crate::schema::{Column, Table};
use crate::storage::{ColumnBatch, TotalledRows, Totalling};
use crate::types::{self, DataType, Key};

/// A [`Grouping`] with the values of one run.
pub struct Aggregation<'a> {
    pub table: &'a Table,
    pub grouping: &'a Grouping,
    pub scope: &'a Scope<'a>,
    /// For each key, its buckets if it is a time bucket.
    pub buckets: Vec<Option<BoundBucketKey<'a>>>,
    calls: Vec<BoundCall<'a>>,
}

struct BoundCall<'a> {
    call: &'a AggregateCall,
    fraction: f64,
    /// The column whose stored numbers can be added without evaluating the argument.
    column: Option<&'a Column>,
    /// Whether that column's totals can be too.
    is_totalled: bool,
}

/// One or more rows that all belong to the same group.
#[derive(Clone, Copy)]
pub enum GroupInput<'a> {
    Row(Record<'a>),
    Batch(&'a ColumnBatch<'a>),
    Totals(&'a TotalledRows<'a>),
}

fn stored_column<'t>(call: &AggregateCall, table: &'t Table) -> Option<&'t Column> {
    use DataType::{BigInt, Int, SmallInt, TinyInt};
    let aggregate = call.aggregator.aggregate;
    match &call.argument {
        _ if aggregate.is_timed() || aggregate == Aggregate::OfFirstRow => None,
        Term::Column(index) => {
            // A type hint can make a column's bytes mean something else. A count does not look at them.
            Some(&table.columns[*index])
                .filter(|it| it.data_type == call.aggregator.input || aggregate == Aggregate::Count)
        }
        // Widening an integer to a bigint changes no value. Users write this cast to keep a sum from overflowing.
        Term::Call(function, arguments)
            if let (Operation::Cast, [TinyInt | SmallInt | Int], BigInt, [Term::Column(index)]) =
                (function.operation, &function.parameters[..], &function.result, &arguments[..])
                && matches!(aggregate, Aggregate::Sum | Aggregate::Average | Aggregate::Mean)
                && !call.aggregator.is_distinct =>
        {
            Some(&table.columns[*index])
        }
        _ => None,
    }
}

impl<'a> Aggregation<'a> {
    pub fn new(table: &'a Table, grouping: &'a Grouping, scope: &'a Scope<'a>) -> Result<Self> {
        let buckets = grouping.keys.iter().map(|key| BucketKey::of(key).map(|it| it.bind(scope)).transpose());
        let bind = |call: &'a AggregateCall| {
            let column = stored_column(call, table);
            let is_totalled =
                call.aggregator.statistic().is_some() && column.is_some_and(Totalling::can_be_totalled);
            Ok(BoundCall { call, fraction: call.fraction(scope)?, column, is_totalled })
        };
        let calls = grouping.aggregates.iter().map(bind).collect::<Result<_>>()?;
        Ok(Self { table, grouping, scope, buckets: buckets.collect::<Result<_>>()?, calls })
    }

    /// What the engine may total. It is `None` if some aggregate needs each row.
    ///
    /// The engine totals rows together only if they agree on every column of the keys and of the FILTERs, so those can
    /// be evaluated once for them all. The same goes for the argument of a count, or of an aggregate that ignores repeats.
    pub fn totalling(&self) -> Option<Totalling<'_>> {
        let (mut totalling, mut evaluated) = (Totalling::default(), Vec::new());
        for (key, bucket) in self.grouping.keys.iter().zip(&self.buckets) {
            match bucket {
                Some(BoundBucketKey {
                    time: Term::Column(column),
                    time_type: DataType::Timestamp,
                    buckets,
                    ..
                }) if Totalling::can_be_totalled(&self.table.columns[*column]) => {
                    totalling.keys.push((&self.table.columns[*column], Some(buckets)));
                }
                _ => evaluated.push(&key.term),
            }
        }
        for BoundCall { call, column, is_totalled, .. } in &self.calls {
            evaluated.extend(&call.filter);
            match call.aggregator.aggregate {
                _ if *is_totalled => totalling.totalled.push(((*column)?, call.aggregator.statistic()?)),
                Aggregate::CountRows | Aggregate::Count => evaluated.push(&call.argument),
                aggregate if call.aggregator.ignores_repeats() && !aggregate.is_timed() => {
                    evaluated.push(&call.argument)
                }
                _ => return None,
            }
        }
        let mut columns = Vec::new();
        for term in evaluated {
            let differs_by_row = &mut |part: &Term| match part {
                Term::Call(function, _) => {
                    ["uuid", "now", "current_timeuuid"].iter().any(|name| function.is(name))
                }
                _ => matches!(part, Term::CellTimes(_)),
            };
            if term.any(differs_by_row) {
                return None;
            }
            term.collect_columns(&mut columns);
        }
        columns.sort_unstable();
        columns.dedup();
        totalling.keys.extend(columns.into_iter().map(|column| (&self.table.columns[column], None)));
        totalling.keys.iter().all(|(column, _)| Totalling::can_be_key(column)).then_some(totalling)
    }

    /// The start of the row's bucket, if the key is a bucket that has one, and is a timestamp.
    #[inline(always)]
    fn bucket_start(&self, index: usize, row: &Record) -> Result<Option<i64>> {
        let key = &self.grouping.keys[index];
        match &self.buckets[index] {
            Some(bucket) if matches!(key.data_type, DataType::Timestamp) => {
                bucket.start(key, row, self.scope)
            }
            _ => Ok(None),
        }
    }

    /// Passes the row's value of any other key to `then`.
    #[inline(always)]
    fn with_key(&self, index: usize, row: &Record, then: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        let key = &self.grouping.keys[index];
        if let Some(bucket) = &self.buckets[index]
            && key.data_type != DataType::Timestamp
            && let Some(start) = bucket.start(key, row, self.scope)?
        {
            then(Some(&function::from_millis(&key.data_type, start)));
            return Ok(());
        }
        key.term.with_value(row, self.scope, "a key of GROUP BY", then)
    }

    /// Appends bytes that are equal for the rows that agree on these keys, and that sort as their groups do.
    #[inline]
    pub fn write_keys(
        &self,
        keys: impl IntoIterator<Item = usize>,
        row: &Record,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        for index in keys {
            let key = &self.grouping.keys[index];
            match self.bucket_start(index, row)? {
                Some(start) => out.extend_from_slice(&types::timestamp_key(start, key.descending)),
                None => self.with_key(index, row, |value| {
                    let mut part = Key::new();
                    key.write(value, &mut part);
                    out.extend_from_slice(&part);
                })?,
            }
        }
        Ok(())
    }

    /// Appends the values of these keys in wire form.
    pub fn write_key_values(
        &self,
        keys: impl IntoIterator<Item = usize>,
        row: &Record,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        for index in keys {
            match self.bucket_start(index, row)? {
                Some(start) => types::put_value(out, Some(&start.to_be_bytes())),
                None => self.with_key(index, row, |value| types::put_value(out, value))?,
            }
        }
        Ok(())
    }

    /// Adds rows to a group. Returns by how many bytes its accumulators have grown.
    #[inline(always)]
    pub fn add(&self, accumulators: &mut [Accumulator], input: GroupInput) -> Result<isize> {
        match input {
            GroupInput::Totals(rows) => self.add_totals(accumulators, rows),
            GroupInput::Row(row) => {
                self.add_to_each(accumulators, |it, accumulator| self.add_row(it.call, accumulator, &row))
            }
            GroupInput::Batch(batch) => {
                self.add_to_each(accumulators, |it, accumulator| self.add_batch(it, accumulator, batch))
            }
        }
    }

    #[inline(always)]
    fn add_to_each(
        &self,
        accumulators: &mut [Accumulator],
        mut add: impl FnMut(&BoundCall, &mut Accumulator) -> Result<()>,
    ) -> Result<isize> {
        let mut grown = 0;
        for (call, accumulator) in self.calls.iter().zip(accumulators) {
            let before = accumulator.heap_bytes();
            add(call, accumulator)?;
            grown += accumulator.heap_bytes() as isize - before as isize;
        }
        Ok(grown)
    }

    #[inline]
    fn add_row(&self, call: &AggregateCall, accumulator: &mut Accumulator, row: &Record) -> Result<()> {
        let scope = self.scope.on(row);
        if !accumulator.is_settled() && call.takes(&scope)? { call.add(accumulator, &scope) } else { Ok(()) }
    }

    fn add_batch(&self, bound: &BoundCall, accumulator: &mut Accumulator, batch: &ColumnBatch) -> Result<()> {
        let (BoundCall { call, column, .. }, aggregator) = (bound, &bound.call.aggregator);
        match column.filter(|_| call.filter.is_none()).and_then(|it| batch.numbers(it)) {
            _ if accumulator.is_settled() => {}
            Some(numbers) => aggregator.add_numbers(accumulator, numbers, batch.row_count())?,
            None if aggregator.aggregate == Aggregate::CountRows && call.filter.is_none() => {
                accumulator.add_rows(batch.row_count())
            }
            None => batch
                .try_for_each(|found| self.add_row(call, accumulator, &Record::Stored(found, self.table)))?,
        }
        Ok(())
    }

    #[inline(always)]
    fn add_totals(&self, accumulators: &mut [Accumulator], rows: &TotalledRows) -> Result<isize> {
        let (row, mut totals) = (Record::Totalled(rows, self.table), rows.totals.iter());
        self.add_to_each(accumulators, |BoundCall { call, is_totalled, .. }, accumulator| {
            let (aggregator, own) = (&call.aggregator, if *is_totalled { totals.next() } else { None });
            let scope = || self.scope.on(&row);
            match own {
                _ if call.filter.is_some() && !call.takes(&scope())? => {}
                Some(totals) => aggregator.add_totals(accumulator, totals)?,
                None if aggregator.ignores_repeats() => call.add(accumulator, &scope())?,
                None if aggregator.aggregate == Aggregate::Count
                    && call.argument.evaluate(&scope())?.nullable("a counted value")?.is_none() => {}
                None => accumulator.add_rows(rows.rows),
            }
            Ok(())
        })
    }

    /// Appends the values of a group's aggregates, which end the group row.
    #[inline]
    pub fn finish(&self, accumulators: &mut [Accumulator], out: &mut Vec<u8>) -> Result<()> {
        let mut each = self.calls.iter().zip(accumulators);
        each.try_for_each(|(it, accumulator)| it.call.aggregator.finish(accumulator, it.fraction, out))
    }
}
