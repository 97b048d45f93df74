//! A table's definition, arranged for looking columns up by id.

use std::sync::Arc;

use crate::schema::{Column, ColumnId, ColumnKind, Table};

/// How many column ids data may use beyond those in its table's definition. A definition that was salvaged from an
/// older file can lack the newest columns.
const MOST_UNKNOWN_COLUMNS: usize = 1 << 16;

/// An exclusive upper bound on the column ids in a table's data. Checking against it keeps an id in a damaged file
/// from causing a huge allocation.
pub fn column_id_bound(table: &Table) -> usize {
    table.next_column_id.0 as usize + MOST_UNKNOWN_COLUMNS
}

pub struct Layout {
    pub table: Arc<Table>,
    positions_by_id: Vec<Option<usize>>,
    /// The regular columns, and the two reserved ones for a row's deletion and marker, sorted.
    pub row_columns: Vec<ColumnId>,
    /// The static columns, sorted.
    pub static_columns: Vec<ColumnId>,
    /// The columns that have an index, except static ones, sorted.
    pub indexed_columns: Vec<ColumnId>,
}

impl Layout {
    pub fn new(table: Arc<Table>) -> Self {
        let table = if table.rollup.is_some() { table.with_hidden_columns().into() } else { table };
        let mut positions_by_id =
            vec![None; table.columns.iter().map(|c| c.id.0 as usize + 1).max().unwrap_or(0)];
        for (position, column) in table.columns.iter().enumerate() {
            positions_by_id[column.id.0 as usize] = Some(position);
        }
        let of_kind =
            |kind| table.columns.iter().filter(move |column| column.kind == kind).map(|column| column.id);
        let is_in_rows =
            |id: &ColumnId| table.column_by_id(*id).is_some_and(|c| c.kind != ColumnKind::Static);
        let reserved = [ColumnId::ROW_DELETION, ColumnId::ROW_MARKER];
        Self {
            positions_by_id,
            row_columns: sorted(reserved.into_iter().chain(of_kind(ColumnKind::Regular))),
            static_columns: sorted(of_kind(ColumnKind::Static)),
            indexed_columns: sorted(table.indexes.iter().map(|index| index.column).filter(is_in_rows)),
            table,
        }
    }

    #[inline]
    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.positions_by_id.get(id.0 as usize)?.map(|position| &self.table.columns[position])
    }

    pub fn is_dropped(&self, id: ColumnId) -> bool {
        id >= ColumnId::FIRST && self.column(id).is_none()
    }

    /// Whether any column has been dropped. Ids are never reused, so more ids have then been given out than there
    /// are columns.
    pub fn has_dropped_columns(&self) -> bool {
        ColumnId::FIRST.0 as usize + self.table.columns.len() < self.table.next_column_id.0 as usize
    }
}

fn sorted(ids: impl Iterator<Item = ColumnId>) -> Vec<ColumnId> {
    let mut ids: Vec<_> = ids.collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}
