//! Runs writes: locks and reads if they need it, turns their edits into cells, and logs them as one batch.
//!
//! Nothing reaches the engine until every statement has been evaluated. An error therefore leaves no partial
//! write, and a request that fails with `would_block` can safely be run again.

use std::cell::{OnceCell, RefCell};

use super::future::FutureCells;
use super::target::{CounterTotals, EditTarget};
use super::{BATCH_BYTES_MAX, Edit, Write, WriteKind, cas};
use crate::env::UnixMicros;
use crate::error::{self, Result};
use crate::query::expression::{Datum, Scope, Term};
use crate::query::restriction::{PartitionKeys, check_product};
use crate::query::shards;
use crate::query::{Context, Outcome, Response};
use crate::schema::{ColumnId, RetentionClock, TTL_SECONDS_MAX};
use crate::storage::{
    Batch, Budget, Claim, NOTABLE_CLOCK_ERROR, PartitionKey, Reservation, Row, Stamp, WriteTime,
};
use crate::types;

/// Buffers that each thread reuses from one write to the next, so that a plain write need not allocate them.
#[derive(Default)]
struct Scratch {
    batch: Batch,
    row: Row,
    /// Covers a large batch, and its copy in the log.
    memory: Reservation,
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());
/// The buffers are freed after a batch that is larger than this.
const SCRATCH_BYTES_KEPT: usize = 128 << 10;

/// The write time of a batch.
#[derive(Clone, Copy)]
enum BatchTime<'a> {
    /// The time for statements without USING TIMESTAMP. The clock is shared by all threads, so it is read
    /// only if a statement needs it.
    Default(&'a OnceCell<WriteTime>),
    /// The time for every statement of a conditional batch, which must be ordered after what its conditions
    /// read.
    Fixed(&'a FutureCells),
}

/// Applies writes without a lock, as one batch. `timestamp` is the write time for those that have no USING TIMESTAMP.
#[inline]
pub fn execute_unlocked(
    writes: &[(&Write, Scope)],
    keys: &[PartitionKeys],
    timestamp: Option<i64>,
    is_atomic: bool,
) -> Result<Response> {
    let (context, time) = (writes[0].1.context, default_time(writes, timestamp));
    commit(context, writes, keys, BatchTime::Default(&time), (Outcome::Void, is_atomic), None)
        .map(|done| done.expect("it has no claim to lose"))
}

#[inline]
fn default_time(writes: &[(&Write, Scope)], timestamp: Option<i64>) -> OnceCell<WriteTime> {
    timestamp
        .map(|given| driver_time(writes[0].1.context, writes, given))
        .map_or_else(OnceCell::new, OnceCell::from)
}

/// The partitions of each write.
pub fn partition_keys(writes: &[(&Write, Scope)]) -> Result<Vec<PartitionKeys>> {
    // A key such as `uuid()` differs each time it is evaluated, so the keys that are locked are kept for the
    // write.
    let (mut count, mut bytes) = (0, 0);
    let keys = |(write, scope): &(&Write, Scope)| {
        let keys = write.with_scope(scope, |scope| write.keys.partition_keys(&write.table, scope))?;
        count += keys.len();
        bytes += keys.iter().map(|key| key.bytes().len()).sum::<usize>();
        check_size(bytes, count).map(|()| keys)
    };
    writes.iter().map(keys).collect()
}

/// Finds the errors of writes without a condition that do not depend on what is stored. It writes nothing.
pub fn rehearse(writes: &[(&Write, Scope)], keys: &[PartitionKeys]) -> Result<()> {
    let (mut scratch, mut totals, time) = (Scratch::default(), CounterTotals::new(), OnceCell::new());
    writes.iter().zip(keys).try_for_each(|((write, scope), keys)| {
        write.with_scope(scope, |scope| {
            write.add_to_batch(scope, keys, BatchTime::Default(&time), &mut totals, &mut scratch)
        })
    })
}

/// Applies all the writes or none, while it holds the locks of their partitions. Those must be in one engine.
pub fn execute_locked(
    writes: &[(&Write, Scope)],
    keys: &[PartitionKeys],
    timestamp: Option<i64>,
    is_batch: bool,
) -> Result<Response> {
    let (context, default_time) = (writes[0].1.context, default_time(writes, timestamp));
    if !(context.budget.may_fetch && context.engine().has_archive()) {
        return read_and_write(writes, keys, &default_time, is_batch, false)
            .map(|done| done.expect("it held its locks"));
    }
    // No lock is held during a read from the bucket. What that fetches is cached, so the next try may need none.
    let local = Context { budget: Budget { may_fetch: false, ..context.budget }, ..*context };
    let local_writes: Vec<_> =
        writes.iter().map(|(write, scope)| (*write, Scope { context: &local, ..*scope })).collect();
    loop {
        let time = if timestamp.is_some() { default_time.clone() } else { OnceCell::new() };
        let done = match read_and_write(&local_writes, keys, &time.clone(), is_batch, false) {
            Err(failure) if error::is_would_block(&failure) => {
                read_and_write(writes, keys, &time, is_batch, true)
            }
            done => done,
        };
        match done? {
            Some(response) => return Ok(response),
            None => context.budget.check()?,
        }
    }
}

/// Runs writes that depend on what is stored. If it `lets_go` of their partitions' locks while it reads, it returns
/// `None` when another write has come in between, and has then written nothing.
fn read_and_write(
    writes: &[(&Write, Scope)],
    keys: &[PartitionKeys],
    default_time: &OnceCell<WriteTime>,
    is_batch: bool,
    lets_go: bool,
) -> Result<Option<Response>> {
    let context = writes[0].1.context;
    let partitions =
        writes.iter().zip(keys).flat_map(|((write, _), keys)| keys.iter().map(|key| (write.table.id, key)));
    let mut claim = context.engine().lock(partitions, context.budget)?;
    if lets_go {
        claim.let_go();
    }
    if writes.iter().all(|(write, _)| write.if_clause.is_none()) {
        return commit(
            context,
            writes,
            keys,
            BatchTime::Default(default_time),
            (Outcome::Void, true),
            Some(claim),
        );
    }
    ensure!(
        writes.iter().all(|(write, _)| write.names_one_row()),
        "a write or batch with a condition cannot use IN"
    );
    // A bad clustering key is refused even if the condition fails.
    for (write, scope) in writes.iter().filter(|(write, _)| is_batch && write.if_clause.is_none()) {
        write.with_scope(scope, |scope| write.keys.prefixes(&write.table, scope, &mut |_| Ok(())))?;
    }
    let checked = cas::check_conditions(writes, keys, is_batch)?;
    // A write whose condition fails commits an empty batch. It must wait for the log too, since the row that
    // it shows may not be durable yet.
    let applied = if checked.holds { writes } else { &[] };
    commit(context, applied, keys, BatchTime::Fixed(&checked.future), (checked.outcome, true), Some(claim))
}

/// The write time for a timestamp that the driver sent, which is nearly always that timestamp.
///
/// A driver on the server's machine takes it from the same wall clock. If that clock is set back, retention
/// by write time would remove the new rows as soon as the clock is right again. For tables with such
/// retention, the timestamp is therefore moved forward by as much as the wall clock is behind.
#[inline]
fn driver_time(context: &Context, writes: &[(&Write, Scope)], given_micros: i64) -> WriteTime {
    let is_near =
        |time: UnixMicros| u128::from(time.0.abs_diff(given_micros)) < NOTABLE_CLOCK_ERROR.as_micros();
    let ages_by_write_time = |(write, _): &(&Write, Scope)| {
        write.table.options.retention.is_some_and(|retention| retention.by == RetentionClock::WriteTime)
    };
    if is_near(context.now) || !writes.iter().any(ages_by_write_time) {
        return WriteTime(given_micros);
    }
    let clocks = context.node.engine.clocks();
    WriteTime(given_micros + if is_near(clocks.wall) { clocks.wall_behind().as_micros() as i64 } else { 0 })
}

/// Builds the batch and hands it to the engine. `keys` has the partitions of each write if they were
/// evaluated for locking, and is empty otherwise. Returns `None` if the claim on them was lost.
#[inline]
fn commit(
    context: &Context,
    writes: &[(&Write, Scope)],
    keys: &[PartitionKeys],
    time: BatchTime,
    (outcome, is_atomic): (Outcome, bool),
    mut claim: Option<Claim>,
) -> Result<Option<Response>> {
    debug_assert!(keys.is_empty() || writes.len() <= keys.len(), "every locked write must keep its keys");
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.batch.clear();
        let mut totals = CounterTotals::new();
        let filled = writes.iter().enumerate().try_for_each(|(at, (write, scope))| {
            write.with_scope(scope, |scope| match keys.get(at) {
                Some(keys) => write.add_to_batch(scope, keys, time, &mut totals, scratch),
                None => write.add_to_batch(
                    scope,
                    &write.keys.partition_keys(&write.table, scope)?,
                    time,
                    &mut totals,
                    scratch,
                ),
            })
        });
        let receipt = filled.and_then(|()| {
            let is_current = claim.as_mut().is_none_or(Claim::confirm);
            is_current.then(|| shards::write(context, &scratch.batch, is_atomic, context.budget)).transpose()
        });
        if scratch.batch.bytes().len() > SCRATCH_BYTES_KEPT || receipt.is_err() {
            *scratch = Scratch::default();
        }
        Ok(receipt?.map(|receipt| Response { receipt: Some(receipt), ..outcome.into() }))
    })
}

/// Builds the batch of a write that reads nothing and has no condition, run once in each scope.
pub(super) fn build_batch<'a>(
    write: &Write,
    scopes: impl Iterator<Item = Scope<'a>>,
    default_time: WriteTime,
) -> Result<Batch> {
    debug_assert!(!write.reads);
    let (mut scratch, mut totals, time) =
        (Scratch::default(), CounterTotals::new(), OnceCell::from(default_time));
    for scope in scopes {
        let keys = write.keys.partition_keys(&write.table, &scope)?;
        write.add_to_batch(&scope, &keys, BatchTime::Default(&time), &mut totals, &mut scratch)?;
    }
    Ok(scratch.batch)
}

/// Evaluates a USING TIMESTAMP. Returns `None` if it is absent or unset.
#[inline]
pub fn timestamp(term: &Option<Term>, scope: &Scope) -> Result<Option<i64>> {
    match term.as_ref().map(|term| term.evaluate(scope)).transpose()? {
        None | Some(Datum::Unset) => Ok(None),
        Some(given) => match types::integer(&given.required("the timestamp")?) {
            None | Some(i64::MIN) => refuse!("the timestamp must be a bigint above {}", i64::MIN),
            valid => Ok(valid),
        },
    }
}

impl Write {
    /// Calls `then` with the scope in which this write's terms are evaluated. For INSERT JSON, its row is the
    /// document.
    #[inline]
    pub(super) fn with_scope<T>(&self, scope: &Scope, then: impl FnOnce(&Scope) -> Result<T>) -> Result<T> {
        match &self.json {
            None => then(scope),
            Some(document) => document.open(&self.table, scope, then),
        }
    }

    #[inline]
    fn ttl_seconds(&self, scope: &Scope) -> Result<u32> {
        let seconds = match self.ttl.as_ref().map(|term| term.evaluate(scope)).transpose()? {
            _ if self.kind == WriteKind::Delete => return Ok(0),
            None | Some(Datum::Unset) => return Ok(self.table.options.default_ttl_seconds),
            Some(Datum::Null) => 0,
            Some(Datum::Value(bytes)) => types::integer(&bytes).unwrap_or(0),
        };
        ensure!(
            (0..=TTL_SECONDS_MAX.into()).contains(&seconds),
            "a TTL is from 0 to {TTL_SECONDS_MAX} seconds, not {seconds}"
        );
        Ok(seconds as u32)
    }

    /// Adds the cells and tombstones of this write to the batch.
    #[inline]
    fn add_to_batch(
        &self,
        scope: &Scope,
        partitions: &[PartitionKey],
        time: BatchTime,
        totals: &mut CounterTotals,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (table, Scratch { batch, row, memory }) = (&*self.table, scratch);
        let mut check_size = |bytes: usize, rows: usize| {
            check_size(bytes, rows)?;
            if bytes > SCRATCH_BYTES_KEPT {
                scope.context.budget.reserve_for_values(memory, 2 * bytes)
            } else {
                Ok(())
            }
        };
        let written = match (time, timestamp(&self.timestamp, scope)?) {
            // Counter updates always take the server's time, so their deletions must too, or the two could be
            // misordered.
            _ if self.kind == WriteKind::Delete && table.has_counters() => scope.context.next_write_time(),
            (BatchTime::Default(_), Some(own)) => WriteTime(own),
            (BatchTime::Default(default_time), None) => {
                *default_time.get_or_init(|| scope.context.next_write_time())
            }
            (BatchTime::Fixed(future), _) => future.time,
        };
        let future = if let BatchTime::Fixed(future) = time { Some(future) } else { None };
        let (ttl, now) = (self.ttl_seconds(scope)?, scope.context.expiry_time());
        let (live, dead) = (Stamp::live(written, ttl, now), Stamp::deleted(written, ttl, now));
        let deletes_rows = self.deletes_rows();
        let deletes_ranges = deletes_rows && (table.clustering_len == 0 || !self.keys.lists_rows(table));
        let slices = if deletes_ranges { self.keys.slices(table, scope)? } else { None };
        if partitions.is_empty() {
            // Nothing is written, but a bad clustering key is still refused.
            self.keys.prefixes(table, scope, &mut |_| Ok(()))?;
        }
        let mut rows = 0;
        for partition in partitions {
            let mut target =
                EditTarget { table, write_kind: self.kind, partition, key: None, live, dead, totals };
            let rows_before = rows;
            if deletes_ranges {
                rows += slices.as_ref().map_or(1, Vec::len);
                // In a conditional batch, range and partition tombstones are one tick older than the batch.
                // As in Cassandra, they then do not delete what the same batch writes.
                let earlier = i64::from(future.is_some());
                let dead = Stamp { written: WriteTime(written.0 - earlier), ..dead };
                match &slices {
                    Some(slices) => {
                        slices.iter().for_each(|slice| batch.delete_range(table.id, partition, slice, dead))
                    }
                    None => batch.delete_partition(table.id, partition, dead),
                }
                if let Some(future) = future {
                    let is_deleted =
                        |key: &[u8]| slices.as_ref().is_none_or(|all| all.iter().any(|it| it.contains(key)));
                    future
                        .row_tombstones(is_deleted, dead)
                        .for_each(|row| batch.put_row(table.id, partition, &row));
                    if let Some(statics) = future.static_tombstones(dead).filter(|_| slices.is_none()) {
                        batch.put_statics(table.id, partition, &statics);
                    }
                }
            } else if self.touches_rows {
                self.keys.prefixes(table, scope, &mut |values| {
                    rows += 1;
                    row.clear();
                    table
                        .clustering()
                        .iter()
                        .zip(values)
                        .for_each(|(column, value)| row.push_clustering(column, value));
                    match self.kind {
                        WriteKind::Insert if table.has_row_markers() => {
                            row.put(ColumnId::ROW_MARKER, live, &[])
                        }
                        _ if deletes_rows => row.put(ColumnId::ROW_DELETION, dead, &[]),
                        _ => {}
                    }
                    target.key = self.reads.then(|| row.key().into());
                    Edit::apply_all(&self.regular, scope, &mut target, row)?;
                    future.inspect(|future| future.supersede_in_row(row));
                    batch.put_row(table.id, partition, row);
                    check_size(batch.bytes().len(), rows)
                })?;
            }
            // The static edits are applied once for each row that the statement names. This makes a
            // difference for a counter or an append to a list.
            let times = if self.touches_rows { rows - rows_before } else { 1 };
            for _ in (0..times).take_while(|_| !self.statics.is_empty()) {
                row.clear();
                target.key = None;
                Edit::apply_all(&self.statics, scope, &mut target, row)?;
                future.inspect(|future| future.supersede_in_statics(row));
                batch.put_statics(table.id, partition, row);
                check_size(batch.bytes().len(), rows)?;
            }
            check_size(batch.bytes().len(), rows)?;
        }
        Ok(())
    }
}

#[inline]
fn check_size(bytes: usize, rows: usize) -> Result<()> {
    ensure!(bytes <= BATCH_BYTES_MAX, "this writes over {BATCH_BYTES_MAX} bytes at once; split it");
    check_product(rows)
}
