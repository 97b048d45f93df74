//! Makes a conditional write win over stored cells whose write times are in the future.
//!
//! Clients choose write times, so a stored cell can be later than the server's clock. A write whose condition
//! holds must still replace what it read. Where it meets such a cell, it is therefore given a time just after
//! that cell. Its other cells keep the true time, so that a later plain write can replace them in turn.
//!
//! ```text
//! stored                                   a = 1 at 900    b = 1 at 50
//! SET a = 2, b = 2 IF a = 1, at time 100   a = 2 at 901    b = 2 at 100
//! ```

use std::collections::BTreeMap;

use crate::error::Result;
use crate::query::Context;
use crate::schema::{Column, ColumnId, ColumnKind, Table};
use crate::storage::{Cell, Found, PartitionKey, Partitions, Read, Row, Stamp, WriteTime};
use crate::types::Key;

/// The stored cells that a conditional write read, and that would win over a cell written at `time`.
pub struct FutureCells {
    /// The true time of the conditional write.
    pub time: WriteTime,
    /// The live cells, by clustering key. Each affected column has one empty cell, with the stamp of its
    /// newest element.
    rows: BTreeMap<Key, Row>,
    statics: Row,
    /// The tombstones that would hide a cell written at `time`, by clustering key.
    tombstones: BTreeMap<Key, Row>,
}

impl FutureCells {
    pub fn after(time: WriteTime) -> Self {
        Self { time, rows: BTreeMap::new(), statics: Row::default(), tombstones: BTreeMap::new() }
    }

    /// Records the future cells of a row that was read, and of its statics. `marker` stands for the row
    /// marker.
    pub fn record(&mut self, table: &Table, found: Found, marker: &Column) {
        let mut row = Row::default();
        for column in table.columns.iter().filter(|column| !column.is_key()).chain([marker]) {
            let target = if column.kind == ColumnKind::Regular { &mut row } else { &mut self.statics };
            // The tombstone of a range or a whole collection is one tick older than its write, so a cell at
            // `time - 1` counts too.
            let newest = found.cells(column).map(|cell| cell.stamp).max_by_key(|stamp| stamp.written);
            if let Some(stamp) = newest.filter(|stamp| stamp.written.0 >= self.time.0 - 1) {
                target.put(column.id, stamp, &[]);
            }
        }
        if row.has_cells() {
            for column in table.clustering() {
                row.push_clustering(column, found.value(column, &mut Vec::new()).unwrap_or_default());
            }
            self.rows.insert(row.key().into(), row);
        }
    }

    /// Records the future tombstones of a row that a condition names, whether or not anything in that row is
    /// live.
    pub fn record_tombstones(
        &mut self,
        context: &Context,
        table: &Table,
        partition: &PartitionKey,
        key: &[u8],
    ) -> Result<()> {
        let read =
            Read { budget: context.budget, ..Read::new(table, Partitions::ALL, &[], context.expiry_time()) };
        let row = context.engine().tombstones_since(&read, partition, key, self.time)?;
        self.tombstones.extend(row.has_cells().then(|| (key.into(), row)));
        Ok(())
    }

    /// Raises the write time of each cell in `row` that a stored cell or tombstone would otherwise win over.
    pub fn supersede_in_row(&self, row: &mut Row) {
        let stored = [&self.rows, &self.tombstones].map(|rows| rows.get(row.key()));
        self.supersede(stored.into_iter().flatten().flat_map(Row::cells), row);
    }

    pub fn supersede_in_statics(&self, statics: &mut Row) {
        self.supersede(self.statics.cells(), statics);
    }

    fn supersede<'a>(&self, stored: impl Iterator<Item = Cell<'a>>, written: &mut Row) {
        let mut as_written = None;
        for old in stored {
            let as_written: &Row = as_written.get_or_insert_with(|| written.clone());
            let deletion =
                as_written.deletion().filter(|_| !old.stamp.tombstone).map(|stamp| Cell { stamp, ..old });
            let meets_old = |new: &Cell| new.column == old.column || old.column == ColumnId::ROW_DELETION;
            for new in as_written.cells().filter(meets_old).chain(deletion) {
                written.put_cell(Cell { stamp: self.stamp_after(&old, new.stamp), ..new });
            }
        }
        written.reconcile();
    }

    /// The cell tombstones that must go with a range or partition deletion, to delete the future cells that
    /// it would miss. `is_deleted` says which clustering keys the deletion covers.
    pub fn row_tombstones(
        &self,
        is_deleted: impl Fn(&[u8]) -> bool,
        dead: Stamp,
    ) -> impl Iterator<Item = Row> {
        self.rows.values().filter(move |row| is_deleted(row.key())).map(move |row| self.tombstones(row, dead))
    }

    pub fn static_tombstones(&self, dead: Stamp) -> Option<Row> {
        self.statics.has_cells().then(|| self.tombstones(&self.statics, dead))
    }

    fn tombstones(&self, stored: &Row, dead: Stamp) -> Row {
        let mut row = stored.clone();
        row.retain(|_, _| false);
        stored.cells().for_each(|old| row.put_cell(Cell { stamp: self.stamp_after(&old, dead), ..old }));
        row.reconcile();
        row
    }

    /// Moves a stamp to just after the old cell. A collection's tombstone stays one tick before the new
    /// elements. It then ties with the old cell, and a tombstone wins a tie.
    fn stamp_after(&self, old: &Cell, new: Stamp) -> Stamp {
        let lead = new.written.0.saturating_sub(self.time.0);
        Stamp { written: WriteTime(old.stamp.written.0.saturating_add(1 + lead.min(0))), ..new }
    }
}
