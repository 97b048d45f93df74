//! Prepares a *suspended* column for its return.
//!
//! `ALTER TABLE … DROP v USING TIMESTAMP 100` hides the column, and keeps the cells that were written after 100. If `v` is
//! added again, it gets its old id back, and with that those cells. Merges remove the older cells, but may not have
//! done so yet. So these are first deleted by tombstones, while the column is still hidden and nobody can write to it. That
//! changes nothing that a read can see, so a crash or a refused statement leaves no trace.

use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use super::Engine;
use crate::error::Result;
use crate::schema::Table;
use crate::storage::layout::Layout;
use crate::storage::read::{self, Columns, Found, Partitions, Read, ReadStats, Sink};
use crate::storage::row::{Row, Slice, Stamp, WriteTime};
use crate::storage::view::TableView;
use crate::storage::{Batch, Budget};

const ROWS_AT_ONCE: u64 = 1000;

impl Engine {
    /// Durably deletes the cells that were dropped with the suspended column of this name, if there is one.
    pub fn delete_dropped_cells(&self, table: &Table, name: &str, budget: Budget) -> Result<()> {
        let Some((column, through_micros)) = table.suspended_column(name) else { return Ok(()) };
        let mut revived = table.clone();
        revived.dropped.remove(name);
        revived.columns.push(column.clone());
        let (layout, now) = (Arc::new(Layout::new(revived.into())), self.now().seconds());
        let (table, slices, wanted) = (&*layout.table, [Slice::all()], [column.id]);
        let tombstone = Stamp::deleted(WriteTime(through_micros), 0, now);
        let mut bookmark = None;
        loop {
            let (after, mut batch) = (bookmark.take(), Batch::default());
            let read = Read {
                columns: Columns::Only(&wanted),
                static_rows: column.is_static(),
                per_partition_limit: column.is_static().then_some(1),
                limit: ROWS_AT_ONCE,
                after: after.as_deref(),
                budget,
                ..Read::new(table, Partitions::ALL, &slices, now)
            };
            let delete = &mut |found: Found| {
                bookmark = Some(found.bookmark());
                if found.cells(&column).any(|cell| cell.stamp.written <= tombstone.written) {
                    let mut row = Row::default();
                    for key in table.clustering().iter().filter(|_| !column.is_static()) {
                        row.push_clustering(key, found.single(key).unwrap_or_default());
                    }
                    row.put(column.id, tombstone, &[]);
                    let put = if column.is_static() { Batch::put_statics } else { Batch::put_row };
                    put(&mut batch, table.id, found.partition(), &row);
                }
                Ok(Continue(()))
            };
            let view =
                TableView { layout: layout.clone(), ..TableView::clone(&*self.parts.tables.view(table.id)?) };
            read::run(&view, &read, false, &mut ReadStats::default(), Sink::Rows(delete))?;
            drop(view);
            let end = self.write(&batch, budget)?;
            if bookmark.is_none() {
                return self.parts.writes.log().sync(end);
            }
        }
    }
}
