//! Counts the work that a read does, for traces, metrics and the tests of cost.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::storage::SstableId;

/// The counters of a read. Each read adds to them, so one value can total all the reads of a statement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadStats {
    pub sstables_total: u64,
    /// SSTables whose filter or index was consulted.
    pub sstables_checked: u64,
    /// SSTables from which a block was needed.
    pub sstables_read: u64,
    /// Blocks needed, cached or not.
    pub blocks_read: u64,
    pub rows_scanned: u64,
    pub rows_returned: u64,
    /// Deletions, and expired rows or cells, met on the way.
    pub tombstones_read: u64,
    /// Index pages needed, cached or not.
    pub index_pages_read: u64,
    /// Summaries, Bloom filters and partitions' entries in index pages that were looked at.
    pub index_entries_read: u64,
    /// Rows met in memtables. A row that was overwritten there can count several times.
    pub memtable_rows_read: u64,
    /// How often a source's partition and range deletions were considered.
    pub deletion_lookups: u64,
    /// The stored size of the blocks, pages and filters that were not in the cache.
    pub bytes_decoded: u64,
    /// Partitions that were looked up or listed in a partition directory.
    pub directory_entries_read: u64,
    /// Reads that went to the archive.
    pub bucket_requests: u64,
    /// Set this to `Some` to learn what became of each SSTable. They come oldest write first.
    pub visits: Option<Vec<(SstableId, Visit)>>,
    /// In a cluster, the part of each node in these counters. It is kept only along with `visits`.
    pub nodes: Vec<(SocketAddr, Self)>,
}

impl ReadStats {
    /// Counters for a part of the same read.
    pub fn blank(&self) -> Self {
        Self { visits: self.visits.as_ref().map(|_| Vec::new()), ..Self::default() }
    }

    /// Adds the counters of a read of other SSTables.
    pub fn absorb(&mut self, part: Self) {
        self.sstables_total += part.sstables_total;
        self.sstables_checked += part.sstables_checked;
        self.sstables_read += part.sstables_read;
        self.blocks_read += part.blocks_read;
        self.rows_scanned += part.rows_scanned;
        self.rows_returned += part.rows_returned;
        self.tombstones_read += part.tombstones_read;
        self.index_pages_read += part.index_pages_read;
        self.index_entries_read += part.index_entries_read;
        self.memtable_rows_read += part.memtable_rows_read;
        self.deletion_lookups += part.deletion_lookups;
        self.bytes_decoded += part.bytes_decoded;
        self.directory_entries_read += part.directory_entries_read;
        self.bucket_requests += part.bucket_requests;
        self.visits.iter_mut().zip(part.visits).for_each(|(all, more)| all.extend(more));
    }

    /// Like [`Self::absorb`], and notes which node did that read.
    pub fn absorb_from(&mut self, node: SocketAddr, part: Self) {
        if self.visits.is_some() {
            let known = self.nodes.iter().position(|(address, _)| *address == node).unwrap_or_else(|| {
                self.nodes.push((node, Self::default()));
                self.nodes.len() - 1
            });
            self.nodes[known].1.absorb(part.clone());
        }
        self.absorb(part);
    }

    pub fn sstables_skipped(&self) -> u64 {
        self.sstables_total - self.sstables_read
    }
}

/// Why an SSTable was not read, or that it was. If several variants apply, the one that is declared last is
/// reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Visit {
    OutsideSlice,
    /// The Bloom filter, or the index behind it, does not know the partition.
    BloomFilter,
    LimitReached,
    /// All its rows are expired or deleted.
    Expired,
    Filter,
    /// Its rows were counted from summaries.
    Counted,
    Read {
        blocks: u64,
    },
}
