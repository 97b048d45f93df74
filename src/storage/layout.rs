//! A table's definition, arranged for looking columns up by id.

use std::sync::Arc;

use super::row::WriteTime;
use crate::schema::{Column, ColumnId, ColumnKind, Table};
use crate::types::DataType;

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
    /// The dropped columns whose cells are kept from a write time on. Files store them, and reads do not see them.
    suspended: Vec<(Column, WriteTime)>,
    /// The row columns, and the suspended ones, sorted.
    pub stored_columns: Vec<ColumnId>,
    /// The regular columns, and the two reserved ones for a row's deletion and marker, sorted.
    pub row_columns: Vec<ColumnId>,
    /// The static columns, sorted.
    pub static_columns: Vec<ColumnId>,
    /// The columns that have an index, except static ones and vectors, sorted.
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
        let has_filters = |it: &Column| !it.is_static() && !matches!(it.data_type, DataType::Vector { .. });
        let is_in_rows = |id: &ColumnId| table.column_by_id(*id).is_some_and(has_filters);
        let reserved = [ColumnId::ROW_DELETION, ColumnId::ROW_MARKER];
        let row_columns = sorted(reserved.into_iter().chain(of_kind(ColumnKind::Regular)));
        let suspended = table.dropped.keys().filter_map(|name| table.suspended_column(name));
        let suspended = Vec::from_iter(suspended.map(|(column, micros)| (column, WriteTime(micros))));
        Self {
            positions_by_id,
            stored_columns: sorted(row_columns.iter().copied().chain(suspended.iter().map(|it| it.0.id))),
            row_columns,
            suspended,
            static_columns: sorted(of_kind(ColumnKind::Static)),
            indexed_columns: sorted(table.indexes.iter().map(|index| index.column).filter(is_in_rows)),
            table,
        }
    }

    /// A column whose cells are stored. It may be a suspended one.
    #[inline]
    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.visible_column(id).or_else(|| self.suspended.iter().map(|it| &it.0).find(|it| it.id == id))
    }

    #[inline]
    fn visible_column(&self, id: ColumnId) -> Option<&Column> {
        self.positions_by_id.get(id.0 as usize)?.map(|position| &self.table.columns[position])
    }

    /// Whether a cell went with its column, for good.
    pub fn is_dropped(&self, id: ColumnId, written: WriteTime) -> bool {
        id >= ColumnId::FIRST
            && self.visible_column(id).is_none()
            && !self.suspended.iter().any(|(column, dropped_at)| column.id == id && written > *dropped_at)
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
