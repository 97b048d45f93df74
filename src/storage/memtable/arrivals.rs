//! An index of a memtable's keys in the order in which they were written, as a tree of summaries.
//!
//! An *arrival* is one write of one row. Rows arrive roughly in time order, so each subtree spans a narrow range of
//! clustering keys. A read across partitions can thus find the newest rows without visiting every partition.
//!
//! A row that is overwritten arrives again, and is summarized with all its cells. Its latest arrival is then enough
//! to find it. So a tree that is mostly overwrites is *deduplicated*: it keeps only the latest arrival of each row.
//! Otherwise a read would meet a hot row once for each write to it.
//!
//! Each row of a leaf is usually in a different partition, and fetching it costs several misses of the processor's
//! cache. So the first filtered read of a leaf copies its rows, if there is room, and later ones test the copies.
//!
//! A copy may be out of date, which does no harm. If it passes, the row itself is read and tested. If it fails but
//! the row now passes, the write that changed the row has a later arrival, whose copy is made after that write.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use foldhash::HashSet;
use parking_lot::{Mutex, MutexGuard};

use super::partition::Written;
use crate::storage::codec::{Decoder, Encoder};
use crate::storage::layout::Layout;
use crate::storage::row::{PartitionKey, Row, compare_keys};
use crate::storage::sstable::encoding::Strings;
use crate::storage::summary::{Summary, SummaryBuilder};

const LEAF_ROWS: u64 = 64;
const FAN_OUT: usize = 16;
const SHARDS: usize = 8;
/// Larger trees are not deduplicated, which bounds the pause of the write that completes a tree.
const MOST_DEDUPLICATED_ARRIVALS: usize = 1 << 16;

/// An immutable node of the tree. A leaf has keys, and a branch has children.
pub struct Arrivals {
    pub summary: Summary,
    pub children: Vec<Arc<Arrivals>>,
    /// `(token: i64 | partition key: bytes | clustering key: bytes) …`
    keys: Box<[u8]>,
    /// The offset of each arrival in `keys`, once in clustering order and once against it. The first read that
    /// needs an order sorts it.
    sorted: [OnceLock<Box<[u32]>>; 2],
    /// The encoded rows of a leaf, in each of those orders. The first filtered read in that order copies them.
    copies: [OnceLock<Box<Strings>>; 2],
    /// The number of arrivals under this node. The summary's count may include some that deduplication has removed.
    len: usize,
    /// An upper bound on how many of those arrivals were overwrites.
    overwrites: usize,
}

pub struct Arrival<'a> {
    pub partition: PartitionKey,
    pub key: &'a [u8],
}

impl Arrivals {
    /// A leaf's arrival at this place in the order of clustering keys, or in its reverse. Ties go by partition.
    #[inline]
    pub fn row(&self, place: usize, reversed: bool) -> Option<Arrival<'_>> {
        let sorted = self.sorted[usize::from(reversed)].get_or_init(|| self.sort(reversed));
        let (_, token, partition, key) = self.entries(*sorted.get(place)? as usize).next()?;
        Some(Arrival { partition: PartitionKey::with_token(token, partition), key })
    }

    /// Where the copies of a leaf's rows are kept, in the order of [`Self::row`]. The open leaf has no such place,
    /// since it is made anew for each read.
    #[inline]
    pub(super) fn copies(&self, reversed: bool) -> Option<&OnceLock<Box<Strings>>> {
        (self.summary.rows == LEAF_ROWS).then(|| &self.copies[usize::from(reversed)])
    }

    fn sort(&self, reversed: bool) -> Box<[u32]> {
        let mut end = 0;
        let mut all = Vec::from_iter(self.entries(0).map(|(encoded, token, partition, key)| {
            end += encoded.len();
            (key, (token, partition), (end - encoded.len()) as u32)
        }));
        all.sort_unstable_by(|a, b| {
            let by_key = if reversed { compare_keys(b.0, a.0) } else { compare_keys(a.0, b.0) };
            by_key.then_with(|| a.1.cmp(&b.1))
        });
        all.into_iter().map(|(.., start)| start).collect()
    }

    /// Decodes a leaf's arrivals from the offset `start` on. Each item is the encoded arrival, its token, its
    /// partition key and its clustering key.
    #[inline]
    fn entries(&self, start: usize) -> impl Iterator<Item = (&[u8], i64, &[u8], &[u8])> {
        let mut input = Decoder(&self.keys[start..]);
        std::iter::from_fn(move || {
            let rest = input.0;
            let (token, partition, key) = (input.array().ok()?, input.bytes().ok()?, input.bytes().ok()?);
            Some((&rest[..rest.len() - input.0.len()], i64::from_le_bytes(token), partition, key))
        })
    }

    fn leaf(summary: Summary, keys: &[u8], overwrites: usize) -> Arc<Self> {
        let len = summary.rows as usize;
        Self {
            summary,
            children: Vec::new(),
            keys: keys.into(),
            sorted: Default::default(),
            copies: Default::default(),
            len,
            overwrites,
        }
        .into_deduplicated()
    }

    fn branch(summary: Summary, children: Vec<Arc<Self>>) -> Arc<Self> {
        let len = children.iter().map(|child| child.len).sum();
        let overwrites = children.iter().map(|child| child.overwrites).sum();
        Self {
            summary,
            children,
            keys: Box::default(),
            sorted: Default::default(),
            copies: Default::default(),
            len,
            overwrites,
        }
        .into_deduplicated()
    }

    /// Deduplicates the tree, if at least half of its arrivals may be overwrites and it is not too large.
    fn into_deduplicated(self) -> Arc<Self> {
        let tree = Arc::new(self);
        if 2 * tree.overwrites < tree.len || tree.len > MOST_DEDUPLICATED_ARRIVALS {
            return tree;
        }
        Self::without(&tree, &mut HashSet::with_capacity_and_hasher(tree.len, Default::default()))
    }

    /// Returns the tree without the rows in `later`, and adds the rows that it keeps to `later`.
    fn without<'a>(tree: &'a Arc<Self>, later: &mut HashSet<&'a [u8]>) -> Arc<Self> {
        let children = tree.children.iter().rev().map(|child| Self::without(child, later));
        let mut children: Vec<_> = children.filter(|child| child.len > 0).collect();
        children.reverse();
        let kept: Vec<_> =
            tree.entries(0).map(|(encoded, ..)| encoded).filter(|row| later.insert(row)).collect();
        let len = kept.len() + children.iter().map(|child| child.len).sum::<usize>();
        if len == tree.len {
            return tree.clone();
        }
        // A branch with one child would only be one more step on the way down.
        if let [only] = &children[..] {
            return only.clone();
        }
        let (summary, overwrites) = (tree.summary.clone(), tree.overwrites.min(len));
        Arc::new(Self {
            summary,
            children,
            keys: kept.concat().into(),
            sorted: Default::default(),
            copies: Default::default(),
            len,
            overwrites,
        })
    }
}

/// Several independent logs of arrivals, so that concurrent writers do not queue for one lock. A writer that finds
/// its shard locked moves to the next, and a lone writer stays in the first.
#[derive(Default)]
pub struct ArrivalShards([OnceLock<Box<CachePadded<Shard>>>; SHARDS]);

#[derive(Default)]
struct Shard {
    log: Mutex<ArrivalLog>,
    /// How many rows were new to the memtable. It is raised once for all of a write's changes to a partition, so
    /// that a count sees all of them or none.
    new_rows: AtomicU64,
}

thread_local!(static OWN_SHARD: Cell<usize> = const { Cell::new(0) });

impl ArrivalShards {
    /// Records the arrival of a write. Returns the bytes of memory that this added.
    pub fn add(&self, layout: &Layout, partition: &PartitionKey, row: &Row, written: &Written) -> usize {
        let own = || &self.own().log;
        let mut log = own().try_lock().unwrap_or_else(|| {
            OWN_SHARD.set((OWN_SHARD.get() + 1) % SHARDS);
            own().lock()
        });
        log.overwrites += usize::from(!matches!(written, Written::New));
        log.add(layout, partition, row, written)
    }

    fn own(&self) -> &Shard {
        self.0[OWN_SHARD.get()].get_or_init(Box::default)
    }

    /// Call this after the rows have been added, so that a summary that is taken after the count includes them.
    pub fn count_new_rows(&self, rows: u64) {
        self.own().new_rows.fetch_add(rows, Ordering::Release);
    }

    pub fn distinct_rows(&self) -> u64 {
        self.0.iter().filter_map(OnceLock::get).map(|shard| shard.new_rows.load(Ordering::Acquire)).sum()
    }

    pub fn total(&self) -> Summary {
        let mut total = Summary::default();
        self.logs().for_each(|log| total.absorb(&log.total));
        total
    }

    pub fn roots(&self) -> Vec<Arc<Arrivals>> {
        self.logs().flat_map(|log| log.roots()).collect()
    }

    fn logs(&self) -> impl Iterator<Item = MutexGuard<'_, ArrivalLog>> {
        self.0.iter().filter_map(|shard| Some(shard.get()?.log.lock()))
    }
}

/// Collects arrivals in an open leaf. A full leaf is sealed, and `FAN_OUT` sealed trees of one level are joined
/// under a branch.
#[derive(Default)]
struct ArrivalLog {
    /// The complete trees with their levels, highest first. A leaf has level 0.
    sealed: Vec<(u8, Arc<Arrivals>)>,
    /// The summary of the open leaf, to which `keys` and `overwrites` also belong.
    summary: SummaryBuilder,
    keys: Vec<u8>,
    overwrites: usize,
    /// The summary of all arrivals in this log, without bounds on columns.
    total: Summary,
}

impl ArrivalLog {
    fn add(&mut self, layout: &Layout, partition: &PartitionKey, row: &Row, written: &Written) -> usize {
        let row = if let Written::Merged(merged) = written { merged } else { row };
        if let Written::Deferred(summary) = written {
            self.total.absorb(summary);
            self.summary.absorb(summary);
        } else {
            self.total.add_row(partition.token(), row);
            self.summary.add_partition(layout, partition);
            self.summary.add_row(layout, partition.token(), row);
        }
        self.keys.extend_from_slice(&partition.token().to_le_bytes());
        self.keys.put_bytes(partition.bytes());
        self.keys.put_bytes(row.key());
        if self.summary.rows() < LEAF_ROWS {
            return 0;
        }
        let leaf = Arrivals::leaf(self.summary.take(), &self.keys, std::mem::take(&mut self.overwrites));
        let added = size_of::<Arrivals>() + leaf.summary.heap_bytes() + leaf.keys.len();
        self.keys.clear();
        self.sealed.push((0, leaf));
        while let Some(&[(level, _), .., (last_level, _)]) = self.sealed.last_chunk::<FAN_OUT>()
            && level == last_level
        {
            let children: Vec<_> =
                self.sealed.drain(self.sealed.len() - FAN_OUT..).map(|(_, tree)| tree).collect();
            children.iter().for_each(|child| self.summary.absorb(&child.summary));
            self.sealed.push((level + 1, Arrivals::branch(self.summary.take(), children)));
        }
        added
    }

    fn roots(&self) -> Vec<Arc<Arrivals>> {
        let open = (self.summary.rows() > 0)
            .then(|| Arrivals::leaf(self.summary.summary(), &self.keys, self.overwrites));
        self.sealed.iter().map(|(_, tree)| tree.clone()).chain(open).collect()
    }
}
