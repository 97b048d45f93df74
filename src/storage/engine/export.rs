//! Gives all that a store holds as batches, so that it can be divided into shards, or its shards joined.
//!
//! The batches have the cells as they are stored, with tombstones and expired cells, and in no order. So an engine that
//! takes them must merge nothing until it has them all, or it could purge a tombstone before what that hides has come.

use std::collections::BTreeMap;

use super::Engine;
use crate::error::Result;
use crate::schema::TableId;
use crate::storage::Batch;
use crate::storage::manifest::RollupProgress;
use crate::storage::row::{Row, Slice};
use crate::storage::sstable::{Entry, Scanner};

const BATCH_BYTES: usize = 1 << 20;

impl Engine {
    /// Gives the sink what a table's SSTables hold. Nobody may write to the store meanwhile.
    pub fn export(&self, table: TableId, sink: &mut dyn FnMut(&Batch) -> Result<()>) -> Result<()> {
        if self.parts.tables.view(table)?.memtables.iter().any(|memtable| !memtable.is_empty()) {
            self.parts.writes.flush(&[table])?;
        }
        let (view, all) = (self.parts.tables.view(table)?, [Slice::all()]);
        let (mut batch, mut row) = (Batch::default(), Row::default());
        for sstable in &view.version.sstables {
            let (mut scanner, mask) =
                (Scanner::new(sstable, &view.layout)?, view.version.cuts.mask(&sstable.meta, &all));
            scanner.advance()?;
            while let Some((partition, entry)) = scanner.current() {
                match entry {
                    Entry::Header(header) => {
                        let header = mask.trim_header(header);
                        batch.put_statics(table, partition, &header.statics);
                        header
                            .deletions
                            .iter()
                            .for_each(|(slice, stamp)| batch.delete(table, partition, &slice, stamp));
                    }
                    Entry::Row(stored) if mask.has_key(stored.key()) => {
                        row.copy_from(stored);
                        mask.trim(&mut row);
                        batch.put_row(table, partition, &row);
                    }
                    Entry::Row(_) => {}
                }
                if batch.bytes().len() >= BATCH_BYTES {
                    sink(&batch)?;
                    batch.clear();
                }
                scanner.advance()?;
            }
        }
        sink(&batch)
    }

    pub fn rollup_progress(&self) -> BTreeMap<TableId, RollupProgress> {
        self.parts.tables.lock_manifest().contents().rollups.clone()
    }

    /// Replaces the marks that exported rows have left by the progress of the store that they came from. The next
    /// flush records it.
    pub fn set_rollup_progress(&self, progress: &BTreeMap<TableId, RollupProgress>) {
        for (id, tracker) in self.rollup_trackers() {
            progress.get(&id).inspect(|progress| tracker.restore(progress));
        }
    }
}
