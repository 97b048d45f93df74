//! A table's newest writes, in memory.
//!
//! [`partitions`] finds a [`partition`], and [`rows`] keeps its rows in order. Beside them, [`arrivals`] indexes the
//! keys of all rows in the order in which they were written, for reads across partitions.
//!
//! Each partition has its own lock, which readers hold only to take a snapshot. A writer copies whatever a snapshot
//! shares before it changes it, so a reader sees all of a batch's changes to a partition or none.

mod arrivals;
mod partition;
mod partitions;
mod rows;

use std::cell::RefCell;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;

pub use arrivals::{Arrival, Arrivals};
pub use partition::Partition;
pub use rows::{RowPosition, Rows};

use self::arrivals::ArrivalShards;
use self::partition::{LARGE_ROW_BYTES, Written};
use self::partitions::Partitions;
use super::batch::{Batch, Body, Change};
use super::codec::{Decoded, Decoder, ensure};
use super::layout::{Layout, column_id_bound};
use super::manifest::{Cut, Mask};
use super::row::{PartitionHeader, PartitionKey, Row, Slice, Stamp, WriteTime};
use super::sstable::encoding::Strings;
use super::summary::{Lifetime, Summary};

/// An estimate of the memory that a new partition takes: its entries in the skiplist and the hash table, and its
/// first allocations.
const PARTITION_BYTES: usize = 400;
/// A scan takes this many partitions for each search of the skiplist.
const PARTITIONS_PER_BATCH: usize = 64;
/// Reads stop making copies of rows once those are one part in this many of the memtable's bytes.
const COPY_SHARE: usize = 5;

const SCRATCH_BYTES_KEPT: usize = 64 << 10;

pub struct Memtable {
    partitions: Partitions,
    arrivals: ArrivalShards,
    /// The write and expiry times of all statics, and of all partition and range deletions.
    header_lifetime: Mutex<Lifetime>,
    has_headers: AtomicBool,
    bytes: AtomicUsize,
    /// The part of `bytes` that is copies of rows, made for reads.
    copied_bytes: AtomicUsize,
    /// The memory of all the engine's memtables. This one's `bytes` count towards it until it is dropped.
    all_bytes: Arc<AtomicUsize>,
    /// The position in the commit log of its earliest write, or `u64::MAX` if it has none.
    first_position: AtomicU64,
}

/// Some consecutive partitions that [`Memtable::list`] fetched for a scan, with a position among them.
#[derive(Default)]
pub struct PartitionBatch {
    keys: Vec<PartitionKey>,
    /// Each partition's encoded first row. It is empty if it was not asked for or is large, or if the partition has
    /// a header or no rows.
    first_rows: Strings,
    current: usize,
}

impl PartitionBatch {
    pub fn key(&self) -> Option<&PartitionKey> {
        self.keys.get(self.current)
    }

    pub fn first_row(&self) -> Option<&[u8]> {
        Some(self.first_rows.get(self.current)).filter(|row| !row.is_empty())
    }

    pub fn advance(&mut self) {
        self.current += 1;
    }
}

thread_local! {
    static SCRATCH: RefCell<Row> = RefCell::default();
}

impl Drop for Memtable {
    fn drop(&mut self) {
        self.all_bytes.fetch_sub(*self.bytes.get_mut(), Ordering::Relaxed);
    }
}

impl Memtable {
    pub fn new(all_bytes: Arc<AtomicUsize>) -> Self {
        Self {
            all_bytes,
            partitions: Partitions::default(),
            arrivals: ArrivalShards::default(),
            header_lifetime: Mutex::default(),
            has_headers: AtomicBool::new(false),
            bytes: AtomicUsize::new(0),
            copied_bytes: AtomicUsize::new(0),
            first_position: AtomicU64::new(u64::MAX),
        }
    }

    /// Applies changes that were logged at `position`. There must be at least one, and all must be to the same
    /// partition.
    pub(super) fn apply(&self, layout: &Layout, changes: &[Change], position: u64) -> Decoded<()> {
        debug_assert!(changes.iter().all(|change| change.target() == changes[0].target()));
        if position < self.first_position.load(Ordering::Relaxed) {
            self.first_position.fetch_min(position, Ordering::Relaxed);
        }
        let key = PartitionKey::with_token(changes[0].token, changes[0].partition);
        let (mut added, mut new_rows) = (0, 0);
        let entry = self.partitions.get(&key).unwrap_or_else(|| {
            added += PARTITION_BYTES + key.bytes().len();
            self.partitions.add(&key)
        });
        let mut partition = entry.partition.lock();
        SCRATCH.with_borrow_mut(|row| {
            for change in changes {
                added += match change.body {
                    Body::Row(encoded) => {
                        row.decode(encoded)?;
                        ensure(row.column_ids().all(|id| (id.0 as usize) < column_id_bound(&layout.table)))?;
                        let (bytes, written) = partition.put_row((layout, &key), row, encoded)?;
                        new_rows += u64::from(matches!(written, Written::New));
                        bytes + self.arrivals.add(layout, &key, row, &written)
                    }
                    Body::Statics(encoded) => {
                        row.decode(encoded)?;
                        self.note_header_stamps(row.stamps());
                        // A merge leaves the losing values in the buffer, so they count until the flush.
                        partition.put_statics(row);
                        size_of::<PartitionHeader>() + row.heap_bytes()
                    }
                    Body::Deletion(encoded) => {
                        let mut input = Decoder(encoded);
                        let (slice, stamp) =
                            (Slice::decode(&mut input)?, Stamp::decode(WriteTime(0), &mut input)?);
                        self.note_header_stamps([&stamp]);
                        let deletions = &mut partition.header_mut().deletions;
                        // The first takes a whole node of their tree.
                        let fragments = if deletions.is_empty() { 16 } else { 4 };
                        deletions.insert(&slice, stamp);
                        size_of::<PartitionHeader>() + fragments * size_of::<(Slice, Stamp)>() + encoded.len()
                    }
                };
            }
            // A thread must not keep the room for a large value.
            if changes.iter().any(
                |it| matches!(it.body, Body::Row(it) | Body::Statics(it) if it.len() > SCRATCH_BYTES_KEPT),
            ) {
                *row = Row::default();
            }
            Ok(())
        })?;
        self.arrivals.count_new_rows(new_rows);
        // Most rows fit in what is allocated, and then touch no counter that all writers share.
        if added > 0 {
            self.count_bytes(added);
        }
        Ok(())
    }

    /// Records the stamps that are about to be written to a partition's header.
    fn note_header_stamps<'s>(&self, stamps: impl IntoIterator<Item = &'s Stamp>) {
        self.header_lifetime.lock().absorb(&Lifetime::of(stamps.into_iter()));
        self.has_headers.store(true, Ordering::Release);
    }

    /// A copy of a memtable that takes no more writes, without what the cuts remove.
    pub fn without(&self, layout: &Layout, cuts: &[Cut]) -> Self {
        let (copy, all, table) = (Self::new(self.all_bytes.clone()), [Slice::all()], layout.table.id);
        let (mask, mut batch, mut row) = (Mask::new(cuts, &all), Batch::default(), Row::default());
        let apply = |batch: &mut Batch| {
            let position = self.first_position.load(Ordering::Relaxed);
            let changes = Change::decode_all(batch.bytes());
            let applied =
                changes.and_then(|it| if it.is_empty() { Ok(()) } else { copy.apply(layout, &it, position) });
            applied.expect("it was decoded on the way in");
            batch.clear();
        };
        for (key, Partition { rows, header }) in self.partitions() {
            if let Some(header) = header.map(|header| mask.trim_header(&header)) {
                batch.put_statics(table, &key, &header.statics);
                header.deletions.iter().for_each(|(slice, stamp)| batch.delete(table, &key, &slice, stamp));
                apply(&mut batch);
            }
            for position in rows.positions().filter(|position| mask.has_key(rows.key(*position))) {
                rows.read(position, &mut row);
                mask.trim(&mut row);
                batch.put_row(table, &key, &row);
                apply(&mut batch);
            }
        }
        copy
    }

    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// The number of distinct rows. A row counts once, however often it was written, and also if it is dead.
    pub fn rows(&self) -> u64 {
        self.arrivals.distinct_rows()
    }

    pub fn first_position(&self) -> Option<u64> {
        Some(self.first_position.load(Ordering::Relaxed)).filter(|position| *position != u64::MAX)
    }

    pub fn has_headers(&self) -> bool {
        self.has_headers.load(Ordering::Acquire)
    }

    /// A summary of every version of every row that was written. It has no bounds on columns.
    pub fn summary(&self) -> Summary {
        self.arrivals.total()
    }

    /// The write and expiry times of all rows and partition headers.
    pub fn lifetime(&self) -> Lifetime {
        let mut lifetime = *self.header_lifetime.lock();
        lifetime.absorb(&self.arrivals.total().lifetime);
        lifetime
    }

    /// The roots of trees that together hold the key of every row.
    pub fn arrivals(&self) -> Vec<Arc<Arrivals>> {
        self.arrivals.roots()
    }

    /// Takes a snapshot of a partition.
    #[inline]
    pub fn partition(&self, key: &PartitionKey) -> Option<Partition> {
        if self.is_empty() {
            return None;
        }
        self.partitions.get(key).map(|entry| entry.partition.lock().up_to_date().clone())
    }

    /// Whether `test` is true of the encoded row of the `arrival` at `place` in a leaf. The row is as it was at that
    /// arrival, or newer.
    #[inline]
    pub fn test_arrival(
        &self,
        leaf: &Arrivals,
        (place, reversed): (usize, bool),
        arrival: &Arrival,
        test: impl FnOnce(&[u8]) -> bool,
    ) -> bool {
        match self.copies_of(leaf, reversed).map(|copies| copies.get(place)) {
            Some(copy) if !copy.is_empty() => test(copy),
            _ => self.with_row(arrival, test).unwrap_or(false),
        }
    }

    /// The copies of a leaf's rows, which this makes if there is room. A long row is left empty.
    #[inline]
    fn copies_of<'l>(&self, leaf: &'l Arrivals, reversed: bool) -> Option<&'l Strings> {
        let kept = leaf.copies(reversed)?;
        if kept.get().is_none() && COPY_SHARE * self.copied_bytes.load(Ordering::Relaxed) >= self.bytes() {
            return None;
        }
        Some(kept.get_or_init(|| {
            let mut copies = Strings::default();
            for arrival in (0..).map_while(|place| leaf.row(place, reversed)) {
                copies.push_with(|bytes| {
                    self.with_row(&arrival, |row| {
                        bytes.extend(if row.len() <= LARGE_ROW_BYTES { row } else { &[] })
                    });
                });
            }
            self.copied_bytes.fetch_add(copies.heap_bytes(), Ordering::Relaxed);
            self.count_bytes(copies.heap_bytes());
            copies.into()
        }))
    }

    fn with_row<T>(&self, arrival: &Arrival, look: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let entry = self.partitions.get(&arrival.partition)?;
        let mut partition = entry.partition.lock();
        let rows = &partition.up_to_date().rows;
        rows.find(arrival.key).map(|position| look(rows.encoded(position)))
    }

    #[inline]
    fn count_bytes(&self, added: usize) {
        self.bytes.fetch_add(added, Ordering::Relaxed);
        self.all_bytes.fetch_add(added, Ordering::Relaxed);
    }

    /// Replaces the contents of `batch` with the next few partitions within `from`.
    pub fn list(&self, from: Bound<&PartitionKey>, with_first_rows: bool, batch: &mut PartitionBatch) {
        batch.keys.clear();
        batch.first_rows.clear();
        batch.current = 0;
        self.partitions.visit(from, PARTITIONS_PER_BATCH, |entry| {
            let partition = with_first_rows.then(|| entry.partition.lock());
            let partition = partition.as_ref().map(|it| it.small_rows()).filter(|it| it.header.is_none());
            let row = partition.and_then(|it| it.rows.first()).filter(|it| it.len() <= LARGE_ROW_BYTES);
            batch.first_rows.push(row.unwrap_or_default());
            batch.keys.push(entry.key.clone());
        });
    }

    /// Gives a snapshot of each partition, in token order.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionKey, Partition)> {
        let mut last = None;
        let next_few = move || {
            let mut few = Vec::with_capacity(PARTITIONS_PER_BATCH);
            self.partitions.visit(
                last.as_ref().map_or(Bound::Unbounded, Bound::Excluded),
                PARTITIONS_PER_BATCH,
                |entry| {
                    few.push((entry.key.clone(), entry.partition.lock().up_to_date().clone()));
                },
            );
            last = Some(few.last()?.0.clone());
            Some(few)
        };
        std::iter::from_fn(next_few).flatten()
    }
}
