//! What flushes and merges have in common: their settings, and the removal of cells that are hidden within
//! their own inputs.

use std::sync::Arc;

use crate::env::UnixSeconds;
use crate::storage::Sizes;
use crate::storage::files::FileStore;
use crate::storage::layout::Layout;
use crate::storage::row::{PartitionHeader, Row};

/// The file store, table definition and time that one flush or merge works with.
pub struct CompactionContext<'a> {
    pub store: &'a Arc<FileStore>,
    pub layout: Arc<Layout>,
    pub sizes: Sizes,
    /// The horizon when the work began. It decides what has expired.
    pub now: UnixSeconds,
}

impl CompactionContext<'_> {
    /// Drops the cells that the partition's range tombstones hide, and those of dropped columns. This needs
    /// no check of other SSTables, because the tombstones themselves stay.
    #[inline]
    pub(super) fn drop_deleted_cells(&self, header: &PartitionHeader, row: &mut Row) {
        if let Some(through) = header.deletions.at(row.key()) {
            row.delete_through(through);
        }
        if self.layout.has_dropped_columns() {
            row.retain(|column, stamp| !self.layout.is_dropped(column, stamp.written));
        }
    }

    /// Drops the static cells that a partition tombstone hides, and those of dropped columns.
    pub(super) fn drop_deleted_statics(&self, header: &mut PartitionHeader) {
        let mut statics = std::mem::take(&mut header.statics);
        self.drop_deleted_cells(header, &mut statics);
        header.statics = statics;
    }
}
