//! Turns the changes of logged batches into whole rows, and tests them against a read, for tails.
//!
//! A write shows the values that it gave, even if they have been overwritten since. Its other columns are looked up, and so
//! show what the row has now.
//!
//! ```text
//! INSERT (a, b) VALUES (1, 1)     gives (1, 1), with no look-up
//! UPDATE SET b = 2                gives (1, 2)
//! DELETE b                        gives nothing
//! ```

use std::ops::ControlFlow;

use foldhash::HashMap;

use super::found::RowRef;
use super::{Columns, Found, Partitions, Read, ReadStats, Sink};
use crate::error::Result;
use crate::schema::{Column, ColumnId};
use crate::storage::Predicate;
use crate::storage::batch::{Body, Change};
use crate::storage::codec::Decoded;
use crate::storage::row::{PartitionKey, Row, Slice};
use crate::storage::view::TableView;

pub struct WrittenRows<'a> {
    view: &'a TableView,
    read: &'a Read<'a>,
    predicate: Option<Predicate<'a>>,
    /// The static and regular columns that the filter or the caller looks at.
    needed: Vec<&'a Column>,
    /// The tokens of the listed partitions, sorted, each with its place in the list.
    listed: Vec<(i64, usize)>,
    /// The statics that the current batch writes to each partition, and whether it writes a row there too.
    batch_statics: HashMap<Vec<u8>, (Row, bool)>,
    /// The change that was loaded last. It has no row if it wrote only statics.
    partition: PartitionKey,
    statics: Row,
    row: Row,
    has_row: bool,
    has_shown_stored_cells: bool,
}

impl<'a> WrittenRows<'a> {
    pub fn new(view: &'a TableView, read: &'a Read<'a>) -> Self {
        let predicate = read.filter.map(Predicate::new);
        let is_needed = |column: &&Column| match read.columns {
            Columns::Only(ids) if !ids.contains(&column.id) => is_tested(&predicate, column.id),
            _ => true,
        };
        let needed = read.table.value_columns().iter().filter(is_needed).collect();
        let keys = if let Partitions::Listed(keys) = read.partitions { keys } else { &[] };
        let mut listed: Vec<_> = keys.iter().map(PartitionKey::token).zip(0..).collect();
        listed.sort_unstable();
        let (batch_statics, partition, statics, row) = Default::default();
        let (has_row, has_shown_stored_cells) = (false, false);
        Self {
            view,
            read,
            predicate,
            needed,
            listed,
            batch_statics,
            partition,
            statics,
            row,
            has_row,
            has_shown_stored_cells,
        }
    }

    /// Whether any row has cells that were looked up. Those may not be durable yet.
    pub fn has_shown_stored_cells(&self) -> bool {
        self.has_shown_stored_cells
    }

    #[inline]
    fn is_selected(&self, change: &Change) -> bool {
        change.table == self.read.table.id
            && match &self.read.partitions {
                Partitions::Tokens(tokens) => tokens.contains(&change.token),
                Partitions::Listed(keys) => {
                    let from =
                        &self.listed[self.listed.partition_point(|(token, _)| *token < change.token)..];
                    let mut same = from.iter().take_while(|(token, _)| *token == change.token);
                    same.any(|(_, at)| keys[*at].bytes() == change.partition)
                }
            }
    }

    fn is_live(&self, row: &Row) -> bool {
        row.stamps().any(|stamp| stamp.is_live(self.read.now))
    }

    /// A statement that writes a row and statics makes two changes, which must come out as one row.
    pub(in crate::storage) fn begin_batch(&mut self, changes: &[Change]) -> Decoded<()> {
        self.batch_statics.clear();
        for change in changes {
            if let Body::Statics(encoded) = change.body
                && self.is_selected(change)
            {
                self.row.decode(encoded)?;
                self.batch_statics.entry(change.partition.into()).or_default().0.merge(&self.row);
            }
        }
        for change in changes.iter().take(if self.batch_statics.is_empty() { 0 } else { usize::MAX }) {
            if let Body::Row(encoded) = change.body
                && self.is_selected(change)
            {
                self.row.decode(encoded)?;
                let is_live = self.is_live(&self.row);
                self.batch_statics
                    .get_mut(change.partition)
                    .into_iter()
                    .for_each(|(_, has_row)| *has_row |= is_live);
            }
        }
        Ok(())
    }

    /// Returns whether the change gives a value to a row that the read's partitions and slices select.
    #[inline]
    pub(in crate::storage) fn load(&mut self, change: &Change) -> Decoded<bool> {
        if !self.is_selected(change) {
            return Ok(false);
        }
        let in_batch = self.batch_statics.get(change.partition);
        match (change.body, in_batch) {
            (Body::Row(encoded), _) => {
                let key = Row::encoded_key(encoded);
                if Slice::find(self.read.slices, key, key).is_none() {
                    return Ok(false);
                }
                self.row.decode(encoded)?;
            }
            (Body::Statics(_), Some((_, false))) if self.read.static_rows => self.row.clear(),
            _ => return Ok(false),
        }
        self.statics.clear();
        in_batch.inspect(|(statics, _)| self.statics.copy_from(statics));
        self.has_row = matches!(change.body, Body::Row(_));
        self.partition = PartitionKey::with_token(change.token, change.partition);
        Ok(self.is_live(if self.has_row { &self.row } else { &self.statics }))
    }

    /// Makes the loaded row whole, and returns it if it passes the filter.
    pub fn complete(&mut self, stats: &mut ReadStats) -> Result<Option<Found<'_>>> {
        stats.rows_scanned += 1;
        // A collection is given whole if it has the cell with the empty path, which deletes what it held.
        let is_given = |column: &&Column| {
            let cells = if column.is_static() { &self.statics } else { &self.row };
            (!self.has_row && !column.is_static())
                || cells.cells_of(column.id).next().is_some_and(|first| first.path.is_empty())
        };
        let missing: Vec<_> = self.needed.iter().copied().filter(|column| !is_given(column)).collect();
        let now = self.read.now;
        [&mut self.row, &mut self.statics]
            .into_iter()
            .for_each(|cells| cells.retain(|_, stamp| stamp.is_live(now)));
        let can_test = !missing.iter().any(|column| is_tested(&self.predicate, column.id));
        if can_test && !self.passes()? {
            return Ok(None);
        }
        let has_stored_cells = !missing.is_empty() && self.look_up(&missing, stats)?;
        if !can_test && !self.passes()? {
            return Ok(None);
        }
        self.has_shown_stored_cells |= has_stored_cells;
        Ok(Some(self.found()))
    }

    /// Adds the stored cells of these columns, and returns whether there were any.
    fn look_up(&mut self, columns: &[&Column], stats: &mut ReadStats) -> Result<bool> {
        let ids: Vec<_> = columns.iter().map(|column| column.id).collect();
        let slices = [if self.has_row { Slice::prefixed(self.row.key()) } else { Slice::all() }];
        let partitions = Partitions::Listed(std::slice::from_ref(&self.partition));
        let read = Read {
            columns: Columns::Only(&ids),
            static_rows: true,
            limit: 1,
            budget: self.read.budget,
            ..Read::new(self.read.table, partitions, &slices, self.read.now)
        };
        let (mut has_any, mut own_stats) = (false, ReadStats::default());
        let add = &mut |stored: Found| {
            for column in columns {
                let cells = if column.is_static() { &mut self.statics } else { &mut self.row };
                let Some(oldest) = stored.cells(column).map(|cell| cell.stamp.written).min() else {
                    continue;
                };
                // A collection that has only later elements has been replaced since this write added to it.
                cells.retain(|id, stamp| id != column.id || stamp.written >= oldest);
                has_any = true;
                stored.cells(column).for_each(|cell| cells.put_cell(cell));
            }
            Ok(ControlFlow::Continue(()))
        };
        super::run(self.view, &read, false, &mut own_stats, Sink::Rows(add))?;
        stats.blocks_read += own_stats.blocks_read;
        [&mut self.row, &mut self.statics].into_iter().for_each(Row::reconcile);
        Ok(has_any)
    }

    fn found(&self) -> Found<'_> {
        Found {
            table: self.read.table,
            partition: &self.partition,
            statics: &self.statics,
            row: self.has_row.then_some(RowRef::Merged(&self.row)),
            ordinal: 0,
            sort_key: &[],
        }
    }

    fn passes(&self) -> Result<bool> {
        let Some(predicate) = &self.predicate else { return Ok(true) };
        let (found, mut scratch) = (self.found(), Vec::new());
        predicate.accepts_by(
            |condition| {
                Ok(found.value(condition.column, &mut scratch).is_some_and(|value| condition.accepts(value)))
            },
            |number| self.read.external.map_or(Ok(true), |test| test(number, found)),
        )
    }
}

fn is_tested(predicate: &Option<Predicate>, id: ColumnId) -> bool {
    predicate.iter().flat_map(Predicate::columns).any(|column| column.id == id)
}
