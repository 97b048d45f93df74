//! A table's memtables, SSTables and directories at one moment.
//!
//! A flush or a compaction replaces the view and never changes one that is in use. So a read that holds a view sees
//! each earlier write exactly once, in a memtable or in an SSTable, and needs no lock on the table.

use std::sync::Arc;

use super::directory::Directories;
use super::layout::Layout;
use super::manifest::{Cut, Version, Watermarks};
use super::memtable::Memtable;
use super::rollup::RollupTracker;
use super::sstable::Sstable;

#[derive(Clone)]
pub struct TableView {
    pub layout: Arc<Layout>,
    /// The memtables, oldest first. There is always at least one. The last takes the writes, and the others are
    /// being flushed.
    pub memtables: Vec<Arc<Memtable>>,
    pub version: Arc<Version>,
    /// The partition directories, matched to the SSTables of `version`.
    pub directories: Arc<Directories>,
    /// The rollups of this table, which its writes mark.
    pub rollups: Vec<Arc<RollupTracker>>,
    /// How much those rollups have all let go, as the manifest records it. It is `None` if there are none.
    pub released: Option<Watermarks>,
}

impl TableView {
    pub fn active_memtable(&self) -> &Memtable {
        &self.memtables[self.memtables.len() - 1]
    }

    /// Whether the SSTable has a value filter for each of the table's indexes, and no other.
    pub fn has_value_filters(&self, sstable: &Sstable) -> bool {
        sstable.value_filters.iter().map(|filter| &filter.column).eq(&self.layout.indexed_columns)
    }

    /// Whether a memtable may have something that the cut would remove.
    pub fn is_in_memory(&self, cut: &Cut) -> bool {
        self.memtables.iter().any(|memtable| cut.touches(&memtable.summary(), &memtable.lifetime()))
    }
}
