//! Follows the writes to a table, by reading the durable part of the commit log.
//!
//! The engine keeps nothing for one tail. Its [`TailPosition`] is all that it needs, so it can pause, or go on after a restart,
//! for as long as the log has that position. A slow tail therefore costs reads of the disk, and never delays a writer.

use std::cell::Cell;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::write::Watch;
use crate::error::{self, ErrorKind, Result};
use crate::schema::TableId;
use crate::storage::LogPosition;
use crate::storage::batch::Change;
use crate::storage::read::{Found, Read, ReadStats, WrittenRows};

/// One call passes over no more of the log than this, and then says how far it has come.
const SCANNED_BYTES_MAX: u64 = 8 << 20;

/// Where a tail goes on: at a record of the log, after so many of its changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TailPosition {
    pub record: u64,
    pub changes: u64,
}

/// What a tail that has got no rows waits for.
pub struct NextWrite {
    watch: Arc<Watch>,
    after: u64,
}

/// How much more the caller of [`Engine::read_writes`] wants.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    More,
    /// To stop within a batch would mean reading it again.
    RestOfBatch,
    Nothing,
}

impl Engine {
    /// Starts a tail. Reads see every write before the position that this returns.
    pub fn begin_tail(&self, read: &Read) -> Result<TailPosition> {
        self.watch(read)?;
        Ok(TailPosition { record: self.parts.writes.wait_for_writers().0, changes: 0 })
    }

    /// Makes all that reads have seen durable, and returns where it ends.
    pub fn sync_for_tail(&self) -> Result<TailPosition> {
        let log = self.parts.writes.log();
        let end = log.end();
        log.sync(end).map(|()| TailPosition { record: end.0, changes: 0 })
    }

    fn watch(&self, read: &Read) -> Result<Arc<Watch>> {
        if let Err(cause) = self.parts.resources.check_writable() {
            return Err(error::invalid(format_args!(
                "only the server that takes the writes can be tailed: {cause}"
            )));
        }
        let token = read.partitions.only_token();
        Ok(self.parts.writes.watch((read.table.id, token)))
    }

    /// Gives the sink the row of each durable write from `position` on that the read selects, in the order of the log. The
    /// read's order and limits play no part. It moves `position` on, and may stop early.
    pub fn read_writes(
        &self,
        read: &Read,
        position: &mut TailPosition,
        stats: &mut ReadStats,
        sink: &mut dyn FnMut(Found) -> Result<Wanted>,
    ) -> Result<NextWrite> {
        let (watch, log) = (self.watch(read)?, self.parts.writes.log());
        // The view is taken second, so that it has every write that is read.
        let (LogPosition(synced), view) = (log.synced(), self.parts.tables.view(read.table.id)?);
        if position.record > synced {
            return Err(error::invalid(
                "the log has been damaged, and ends before the tail's position; start the tail again",
            ));
        }
        let (mut rows, steps) = (WrittenRows::new(&view, read), Cell::new(0));
        let (mut wanted, mut scanned_bytes) = (Wanted::More, 0);
        let parts = watch.parts_of(position.record..synced, read.now);
        let mut visit = |extent: std::ops::Range<u64>, batch: &[u8]| {
            let undecodable = |_| {
                error::new(
                    ErrorKind::Corrupt,
                    format_args!("the log's record at {:#x} cannot be decoded", extent.start),
                )
            };
            let changes = Change::decode_in_order(batch).map_err(undecodable)?;
            read.budget.charge(&steps, 1 + changes.len() as u64 / 8)?;
            let skipped = if extent.start == position.record { position.changes } else { 0 };
            rows.begin_batch(&changes).map_err(undecodable)?;
            for (passed, change) in (1..).zip(&changes).skip(skipped as usize) {
                if rows.load(change).map_err(undecodable)? {
                    read.budget.charge(&steps, 2)?;
                    wanted = rows.complete(stats)?.map_or(Ok(wanted), &mut *sink)?;
                }
                if wanted == Wanted::Nothing && passed < changes.len() as u64 {
                    *position = TailPosition { record: extent.start, changes: passed };
                    return Ok(Break(()));
                }
            }
            *position = TailPosition { record: extent.end, changes: 0 };
            scanned_bytes += extent.end - extent.start;
            Ok(if wanted == Wanted::More && scanned_bytes < SCANNED_BYTES_MAX {
                Continue(())
            } else {
                Break(())
            })
        };
        let mut flow = Continue(());
        for part in parts {
            if flow.is_continue() {
                flow = log.read(part, read.budget, &mut visit)?;
            }
        }
        if flow.is_continue() {
            *position = TailPosition { record: synced, changes: 0 };
        }
        if rows.has_shown_stored_cells() {
            self.sync_for_tail()?;
        }
        Ok(NextWrite { watch, after: position.record })
    }

    /// What a tail waits for that has read a table, or the partition with this token, up to a position.
    pub fn write_after(&self, table: TableId, token: Option<i64>, position: TailPosition) -> NextWrite {
        NextWrite { watch: self.parts.writes.watch((table, token)), after: position.record }
    }

    /// Returns when [`Self::read_writes`] may have more to give.
    pub async fn next_write(&self, next: &NextWrite) -> Result<()> {
        self.parts.writes.synced(LogPosition(next.watch.logged_after(next.after).await)).await
    }
}
