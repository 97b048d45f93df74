//! Compares computed groups with a rollup's stored rows, and writes what differs.
//!
//! A row that is unchanged is not written. A null makes a tombstone only where it replaces a value, and a row is
//! deleted only if it exists. So tombstones come from real changes alone.
//!
//! Each stored row records the first expiry and the oldest write among its bucket's raw rows. Once the watermarks have
//! passed either, some of those rows may be gone, and the bucket is left as it is. In a rollup that has its source's
//! partition key, each partition's bucket freezes by itself.

use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};

use super::group_query::{GroupRow, Part};
use super::shape::Shape;
use super::shared::{self, RoundId};
use super::times;
use crate::env::UnixSeconds;
use crate::error::{Result, invalid};
use crate::query::Context;
use crate::query::restriction::{check_clustering, partition_key};
use crate::query::shards;
use crate::schema::{ColumnId, Table};
use crate::storage::{
    Batch, Budget, Found, PartitionKey, Read, ReadStats, Row, Stamp, TimeRange, Watermarks, WriteTime,
    bucket_of, clustering_key, misdated,
};
use crate::types::time::Buckets;
use crate::types::{self, Key};

/// A batch is logged once it has this many bytes.
const BATCH_BYTES: usize = 256 << 10;
/// The memory for the stored rows and the ages of one diff, if its buckets or partitions can be divided.
const HELD_BYTES_MAX: usize = 32 << 20;
/// What an entry of those takes, beside its values.
const ENTRY_BYTES: usize = 160;

/// What freezes as a whole: the start of a bucket, with a partition's key if the rollup is per partition.
type Bucket = (Option<PartitionKey>, i64);
type RowKey = (PartitionKey, Key);

/// When the raw rows of a bucket begin to go.
#[derive(Clone, Copy)]
struct Age {
    first_expiry: UnixSeconds,
    oldest_write: WriteTime,
}

/// A rollup's table, and the rows that are on their way to it.
pub struct Target {
    pub shape: Shape,
    pub buckets: Buckets,
    /// The table, with its hidden columns.
    pub table: Table,
    /// For each column of `table` outside the key, its position in a row of the query. The hidden ones have none.
    positions: Vec<usize>,
    batch: Batch,
    row: Row,
    written: WriteTime,
    /// Only a rollup whose groups span shards has one.
    round: Option<RoundId>,
}

impl Target {
    pub fn new(context: &Context, table: &Table, shape: Shape, round: Option<RoundId>) -> Result<Self> {
        // The rows must win over all that the table holds, even if the clock has gone back.
        let after_newest = WriteTime(shards::newest_write(context, table.id)?.0.saturating_add(1));
        let position = |name: &String| shape.layout.columns.iter().position(|column| column.name == *name);
        let positions: Option<_> =
            table.value_columns().iter().map(|column| position(&column.name)).collect();
        Ok(Self {
            positions: positions.ok_or_else(|| invalid("its columns are not those of its query"))?,
            buckets: shape.rollup.buckets()?,
            written: after_newest,
            round,
            table: table.with_hidden_columns(),
            batch: Batch::default(),
            row: Row::default(),
            shape,
        })
    }

    /// Logs the rows that have been collected.
    pub fn commit(&mut self, context: &Context) -> Result<()> {
        let outcome = match context.cluster().zip(self.round) {
            Some((cluster, round)) => shared::write_rows(context, cluster, round, &self.batch),
            None => context.engine().write(&self.batch, Budget::UNLIMITED).map(drop),
        };
        self.batch.clear();
        outcome
    }

    fn add_row(&mut self, context: &Context, partition: &PartitionKey) -> Result<()> {
        self.row.reconcile();
        self.batch.put_row(self.table.id, partition, &self.row);
        if self.batch.bytes().len() < BATCH_BYTES { Ok(()) } else { self.commit(context) }
    }

    fn start_row<'v>(&mut self, clustering: impl Iterator<Item = &'v [u8]>) {
        self.row.clear();
        self.table
            .clustering()
            .iter()
            .zip(clustering)
            .for_each(|(column, it)| self.row.push_clustering(column, it));
    }

    fn bucket(&self, partition: &PartitionKey, start: i64) -> Bucket {
        (self.shape.rollup.is_per_partition.then(|| partition.clone()), start)
    }

    /// The partition key and the clustering values of a group.
    fn primary_key<'v>(&self, group: &GroupRow<'v>) -> Result<(PartitionKey, Vec<&'v [u8]>)> {
        let mut keys: Vec<_> =
            group[..self.shape.query.group_by.len()].iter().map(|it| it.unwrap_or_default()).collect();
        let partition = match self.shape.bucket_position {
            0 => PartitionKey::from_bytes(&[true.into()]),
            len => partition_key(&keys[..len])?,
        };
        keys.drain(..self.shape.bucket_position);
        check_clustering(&keys).map(|()| (partition, keys))
    }
}

/// The comparison for a range of buckets, in some partitions.
pub struct Diff<'a> {
    context: &'a Context<'a>,
    target: &'a mut Target,
    watermarks: Watermarks,
    /// The stored rows that no group has matched so far, with the packed values of all but their partition key.
    unmatched: HashMap<RowKey, Vec<u8>>,
    frozen: HashSet<Bucket>,
    /// It is empty unless the source has TTLs or is cut by write time.
    ages: HashMap<Bucket, Age>,
    /// The rows that were given a key with an empty value, which a null could share.
    empty_keys: HashSet<RowKey>,
    /// How much more the maps may hold.
    bytes_left: usize,
    live: Stamp,
    dead: Stamp,
}

impl<'a> Diff<'a> {
    /// Reads the stored rows. If they take too much memory and the caller can divide its work, this fails.
    pub fn new(
        context: &'a Context<'a>,
        target: &'a mut Target,
        watermarks: Watermarks,
        rows: (TimeRange, &Part),
        is_divisible: bool,
    ) -> Result<Self> {
        let engine = &context.node.engine;
        let now = engine.now();
        target.written = engine.next_write_time(now).max(WriteTime(target.written.0.saturating_add(1)));
        let mut diff = Self {
            unmatched: HashMap::default(),
            frozen: HashSet::default(),
            ages: HashMap::default(),
            empty_keys: HashSet::default(),
            bytes_left: if is_divisible { HELD_BYTES_MAX } else { usize::MAX },
            live: Stamp::live(target.written, 0, now.seconds()),
            dead: Stamp::deleted(target.written, 0, now.seconds()),
            context,
            target,
            watermarks,
        };
        diff.read_stored_rows(rows)?;
        let tracks_writes = watermarks.cut_before_write.is_some();
        if tracks_writes || shards::has_expiring_cells(context, diff.target.shape.source.id)? {
            diff.read_ages(tracks_writes, rows)?;
        }
        Ok(diff)
    }

    fn read_stored_rows(&mut self, rows: (TimeRange, &Part)) -> Result<()> {
        let (target, table, watermarks) = (&*self.target, &self.target.table, self.watermarks);
        let expired_through = watermarks.lasting(watermarks.expired_through);
        let [.., first_expiry, oldest_write] = &table.columns[..] else { return Ok(()) };
        each_row(self.context, table, rows, &mut |found, start| {
            let time = |column| found.single(column).and_then(types::integer);
            let has_expired = time(first_expiry).is_some_and(|time| time <= expired_through);
            let is_cut =
                time(oldest_write).zip(watermarks.cut_before_write).is_some_and(|(own, cut)| own < cut.0);
            if has_expired || is_cut {
                self.frozen.insert(target.bucket(found.partition(), start));
            }
            let values = types::pack_fields(
                table.columns[table.partition_key_len..].iter().map(|it| found.single(it)),
            );
            reserve(&mut self.bytes_left, values.len())?;
            self.unmatched.insert(
                (found.partition().clone(), Key::from_slice(found.key().unwrap_or_default())),
                values,
            );
            Ok(())
        })
    }

    fn read_ages(&mut self, tracks_writes: bool, rows: (TimeRange, &Part)) -> Result<()> {
        let (target, source) = (&*self.target, &*self.target.shape.source);
        // Retention spares the writes that are dated before this.
        let least_cut =
            misdated::END_MILLIS / 1000 * source.options.compaction.write_ticks_per_second() as i64;
        let mut last_bucket = None::<TimeRange>;
        each_row(self.context, source, rows, &mut |found, millis| {
            let known = last_bucket.filter(|bucket| (bucket.first..=bucket.last).contains(&millis));
            let bucket = last_bucket.insert(known.unwrap_or_else(|| bucket_of(&target.buckets, millis)));
            let mut writes = found.write_times().into_iter().flatten().filter(|_| tracks_writes);
            let oldest_write = writes.find(|time| time.0 >= least_cut).unwrap_or(WriteTime::MAX);
            let (own, before) = (Age { first_expiry: found.first_expiry(), oldest_write }, self.ages.len());
            let age = self.ages.entry(target.bucket(found.partition(), bucket.first)).or_insert(own);
            age.first_expiry = age.first_expiry.min(own.first_expiry);
            age.oldest_write = age.oldest_write.min(own.oldest_write);
            if self.ages.len() > before { reserve(&mut self.bytes_left, 0) } else { Ok(()) }
        })
    }

    pub fn has_frozen(&self) -> bool {
        !self.frozen.is_empty()
    }

    /// Writes a group's row, unless it is stored already or its bucket is frozen.
    pub fn put(&mut self, group: &GroupRow) -> Result<()> {
        let target = &mut *self.target;
        let (partition, clustering) = target.primary_key(group)?;
        let key = (partition, clustering_key(target.table.clustering(), &clustering));
        let has_empty =
            group[..target.shape.query.group_by.len()].iter().any(|it| it.is_none_or(<[u8]>::is_empty));
        ensure!(
            !has_empty || self.empty_keys.insert(key.clone()),
            "one group has a null key where another has the empty value, and both would be stored in one row"
        );
        let stored = self.unmatched.remove(&key);
        let bucket = target.bucket(&key.0, times::of_key(&target.table, &key.1).unwrap_or(i64::MIN));
        if self.frozen.contains(&bucket) {
            return Ok(());
        }
        let age = self.ages.get(&bucket);
        let first_expiry = age.map(|age| age.first_expiry).filter(|time| *time != UnixSeconds::NEVER);
        let oldest_write = age.map(|age| age.oldest_write).filter(|time| *time != WriteTime::MAX);
        let hidden =
            [first_expiry.map(|time| self.watermarks.lasting(time)), oldest_write.map(|time| time.0)];
        let hidden = hidden.map(|time| time.map(i64::to_be_bytes));
        let values: GroupRow = (target.positions.iter().map(|at| group[*at]))
            .chain(hidden.iter().map(|time| time.as_ref().map(|bytes| &bytes[..])))
            .collect();
        let before = || types::fields(stored.as_deref().unwrap_or_default()).skip(clustering.len());
        if stored.is_some() && before().eq(values.iter().copied()) {
            return Ok(());
        }
        target.start_row(clustering.iter().copied());
        target.row.put(ColumnId::ROW_MARKER, self.live, &[]);
        let mut before = before();
        for (column, value) in target.table.value_columns().iter().zip(values) {
            match (value, before.next().flatten()) {
                (Some(value), _) => target.row.put(column.id, self.live, value),
                (None, Some(_)) => target.row.put(column.id, self.dead, &[]),
                (None, None) => {}
            }
        }
        target.add_row(self.context, &key.0)
    }

    /// Leaves the stored row of a group as it is, since the group exists but could not be computed.
    pub fn keep(&mut self, keys: &GroupRow) {
        if let Ok((partition, clustering)) = self.target.primary_key(keys) {
            self.unmatched.remove(&(partition, clustering_key(self.target.table.clustering(), &clustering)));
        }
    }

    /// Forgets which groups have been put, before a query gives some of them again.
    pub fn restart(&mut self) {
        self.empty_keys.clear();
    }

    /// Deletes the stored rows whose groups no longer exist.
    pub fn finish(self) -> Result<()> {
        let Self { context, target, unmatched, frozen, dead, .. } = self;
        for ((partition, key), values) in unmatched {
            let start = times::of_key(&target.table, &key).unwrap_or(i64::MIN);
            if !frozen.contains(&target.bucket(&partition, start)) {
                target.start_row(types::fields(&values).map(Option::unwrap_or_default));
                target.row.put(ColumnId::ROW_DELETION, dead, &[]);
                target.add_row(context, &partition)?;
            }
        }
        Ok(())
    }
}

fn reserve(bytes_left: &mut usize, value_bytes: usize) -> Result<()> {
    let left = bytes_left.checked_sub(ENTRY_BYTES + value_bytes);
    left.map(|left| *bytes_left = left).ok_or_else(|| invalid("too many groups to compare at once"))
}

/// Passes some rows of a table to `take`, each with the time in its key.
fn each_row(
    context: &Context,
    table: &Table,
    (times, part): (TimeRange, &Part),
    take: &mut dyn FnMut(Found, i64) -> Result<()>,
) -> Result<()> {
    let Some(slice) = times::slice(table, times) else { return Ok(()) };
    let read = Read::new(table, part.partitions(), std::slice::from_ref(&slice), context.now.seconds());
    shards::read(context, None, &read, &mut ReadStats::default(), &mut |found| {
        if let Some(millis) = found.key().and_then(|key| times::of_key(table, key)) {
            take(found, millis)?;
        }
        Ok(ControlFlow::Continue(()))
    })
}
