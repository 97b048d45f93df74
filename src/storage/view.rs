//! A table as readers and writers see it at one moment.

use std::sync::Arc;

use super::layout::Layout;
use super::manifest::Version;
use super::memtable::Memtable;

#[derive(Clone)]
pub struct TableView {
    pub layout: Arc<Layout>,
    /// Oldest first. The last takes the writes, and the others are being flushed.
    pub memtables: Vec<Arc<Memtable>>,
    pub version: Arc<Version>,
}

impl TableView {
    pub fn active_memtable(&self) -> &Memtable {
        &self.memtables[self.memtables.len() - 1]
    }
}
