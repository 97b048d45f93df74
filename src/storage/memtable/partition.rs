//! One partition in a memtable, as writers change it.
//!
//! A write to a row that exists is merged into it, which takes as long as the row is large. A set that is built by single
//! appends would so take quadratic time. Writes to a large row are therefore *deferred*: they gather beside it, and are
//! merged together once they are as large as the row, or when the partition is read.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Rows;
use crate::storage::codec::Decoded;
use crate::storage::layout::Layout;
use crate::storage::row::{PartitionHeader, PartitionKey, Row};
use crate::storage::summary::{Summary, SummaryBuilder};
use crate::types::Key;

/// A row that is longer than this is large. Reads make no copies of those, so none can miss a deferred write.
pub const LARGE_ROW_BYTES: usize = 4 << 10;

/// One partition's rows and header. A clone is a snapshot, and takes constant time.
#[derive(Clone, Default)]
pub struct Partition {
    pub rows: Rows,
    pub header: Option<Arc<PartitionHeader>>,
}

#[derive(Default)]
pub struct OpenPartition {
    merged: Partition,
    deferred: Option<Box<Deferred>>,
}

#[derive(Default)]
struct Deferred {
    /// By clustering key: the cells of the writes, not yet reconciled, and a summary of them and of the row itself.
    rows: BTreeMap<Key, (Row, Summary)>,
    statics: Row,
}

/// What the arrival of a write must summarize, to cover all that its row now has.
pub enum Written {
    New,
    Merged(Row),
    Deferred(Summary),
}

impl OpenPartition {
    /// The partition without its deferred writes, so only its small rows are up to date.
    #[inline]
    pub fn small_rows(&self) -> &Partition {
        &self.merged
    }

    /// Merges the deferred writes. Their bytes were counted as they came.
    #[inline]
    pub fn up_to_date(&mut self) -> &Partition {
        if let Some(deferred) = self.deferred.take() {
            self.merge_all(*deferred);
        }
        &self.merged
    }

    #[cold]
    fn merge_all(&mut self, Deferred { rows, statics }: Deferred) {
        for (row, _) in rows.values() {
            self.merge_deferred(row).expect("it was decoded on the way in");
        }
        if statics.has_cells() {
            self.header_mut().statics.merge(&statics);
        }
    }

    fn merge_deferred(&mut self, writes: &Row) -> Decoded<Option<Row>> {
        let rows = &mut self.merged.rows;
        rows.insert(rows.seek(writes.key()), writes, &[]).map(|(_, merged)| merged)
    }

    pub fn header_mut(&mut self) -> &mut PartitionHeader {
        Arc::make_mut(self.merged.header.get_or_insert_default())
    }

    /// Adds a row, given both decoded and encoded. Also returns the bytes of memory that this added.
    #[inline]
    pub fn put_row(
        &mut self,
        (layout, key): (&Layout, &PartitionKey),
        row: &Row,
        encoded: &[u8],
    ) -> Decoded<(usize, Written)> {
        let rows = &mut self.merged.rows;
        let position = rows.seek(row.key());
        let is_large =
            |stored: &&[u8]| stored.len() > LARGE_ROW_BYTES && Row::encoded_key(stored) == row.key();
        let Some(stored) = (position < rows.end()).then(|| rows.encoded(position)).filter(is_large) else {
            let (bytes, merged) = rows.insert(position, row, encoded)?;
            return Ok((bytes, merged.map_or(Written::New, Written::Merged)));
        };
        let (deferred, mut summary) =
            (&mut self.deferred.get_or_insert_default().rows, SummaryBuilder::default());
        let (writes, earlier) = deferred.remove(row.key()).unzip();
        let mut writes = writes.unwrap_or_default();
        writes.set_key(row.key());
        writes.absorb(row);
        if writes.heap_bytes() >= stored.len() {
            let merged = self.merge_deferred(&writes)?;
            return Ok((row.heap_bytes(), merged.map_or(Written::New, Written::Merged)));
        }
        match earlier {
            Some(earlier) => summary.absorb(&earlier),
            None => {
                let mut whole = Row::default();
                whole.decode(stored)?;
                summary.add_partition(layout, key);
                summary.add_row(layout, key.token(), &whole);
            }
        }
        summary.add_row(layout, key.token(), row);
        let mut summary = summary.take();
        summary.rows = 1;
        deferred.insert(row.key().into(), (writes, summary.clone()));
        Ok((row.heap_bytes(), Written::Deferred(summary)))
    }

    pub fn put_statics(&mut self, row: &Row) {
        let stored_bytes = self.merged.header.as_ref().map_or(0, |header| header.statics.heap_bytes());
        if stored_bytes <= LARGE_ROW_BYTES {
            return self.header_mut().statics.merge(row);
        }
        let writes = &mut self.deferred.get_or_insert_default().statics;
        writes.absorb(row);
        if let Some(writes) = (writes.heap_bytes() >= stored_bytes).then(|| std::mem::take(writes)) {
            self.header_mut().statics.merge(&writes);
        }
    }
}
