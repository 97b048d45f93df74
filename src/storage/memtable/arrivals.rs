//! The keys of a memtable's rows in order of arrival, under summaries.
//!
//! Rows arrive roughly in time order, so a read across partitions finds the newest here without
//! visiting every partition. A row that was written twice is named twice.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};

use crate::storage::codec::{Decoder, Encoder};
use crate::storage::layout::Layout;
use crate::storage::row::{PartitionKey, Row};
use crate::storage::summary::{Summary, SummaryBuilder};

const LEAF_ROWS: u64 = 64;
const FAN_OUT: usize = 16;
const LANES: usize = 8;

/// A leaf has keys, and a branch has children.
pub struct Arrivals {
    pub summary: Summary,
    pub children: Vec<Arc<Arrivals>>,
    /// `(token: i64 | partition key: bytes | clustering key: bytes) …`
    keys: Box<[u8]>,
}

pub struct Arrival<'a> {
    pub partition: PartitionKey,
    pub key: &'a [u8],
}

impl Arrivals {
    pub fn rows(&self) -> impl Iterator<Item = Arrival<'_>> {
        let mut input = Decoder(&self.keys);
        std::iter::from_fn(move || {
            let partition =
                PartitionKey::with_token(i64::from_le_bytes(input.array().ok()?), input.bytes().ok()?);
            Some(Arrival { partition, key: input.bytes().ok()? })
        })
    }
}

/// Logs of arrivals. Writers that meet in one move apart, and a lone writer stays in the first.
#[derive(Default)]
pub struct Lanes([OnceLock<Box<CachePadded<Mutex<ArrivalLog>>>>; LANES]);

thread_local!(static LANE: Cell<usize> = const { Cell::new(0) });

impl Lanes {
    /// Returns the bytes that this added.
    pub fn add(&self, layout: &Layout, partition: &PartitionKey, row: &Row) -> usize {
        let own = || self.0[LANE.get()].get_or_init(Box::default);
        let mut log = own().try_lock().unwrap_or_else(|| {
            LANE.set((LANE.get() + 1) % LANES);
            own().lock()
        });
        log.add(layout, partition, row)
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
        self.0.iter().filter_map(|lane| Some(lane.get()?.lock()))
    }
}

#[derive(Default)]
struct ArrivalLog {
    /// Full trees, largest first.
    sealed: Vec<Arc<Arrivals>>,
    summary: SummaryBuilder,
    keys: Vec<u8>,
    total: Summary,
}

impl ArrivalLog {
    fn add(&mut self, layout: &Layout, partition: &PartitionKey, row: &Row) -> usize {
        self.total.add_row(partition.token(), row);
        self.summary.add_partition(layout, partition);
        self.summary.add_row(layout, partition.token(), row);
        self.keys.extend_from_slice(&partition.token().to_le_bytes());
        self.keys.put_bytes(partition.bytes());
        self.keys.put_bytes(row.key());
        if self.summary.rows() < LEAF_ROWS {
            return 0;
        }
        let leaf =
            Arrivals { summary: self.summary.take(), children: Vec::new(), keys: self.keys[..].into() };
        let added = size_of::<Arrivals>() + leaf.summary.heap_bytes() + leaf.keys.len();
        self.keys.clear();
        self.sealed.push(Arc::new(leaf));
        while let Some([first, .., last]) = self.sealed.last_chunk::<FAN_OUT>()
            && first.summary.rows == last.summary.rows
        {
            let children = self.sealed.split_off(self.sealed.len() - FAN_OUT);
            children.iter().for_each(|child| self.summary.absorb(&child.summary));
            self.sealed.push(Arc::new(Arrivals {
                summary: self.summary.take(),
                children,
                keys: Box::default(),
            }));
        }
        added
    }

    fn roots(&self) -> Vec<Arc<Arrivals>> {
        let open = (self.summary.rows() > 0).then(|| Arrivals {
            summary: self.summary.summary(),
            children: Vec::new(),
            keys: self.keys[..].into(),
        });
        self.sealed.iter().cloned().chain(open.map(Arc::new)).collect()
    }
}
