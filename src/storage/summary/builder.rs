//! Builds a summary, with its column bounds, from rows or from other summaries.

use super::{BOUND_BYTES, Bounds, Summary};
use crate::schema::{Column, ColumnId};
use crate::storage::codec::Encoder;
use crate::storage::layout::Layout;
use crate::storage::number_type::NumberType;
use crate::storage::row::{PartitionKey, Row, compare_keys};
use crate::types::{DataType, Key};

#[derive(Default)]
pub struct SummaryBuilder {
    summary: Summary,
    /// The least and greatest key form of each column, indexed by column id.
    columns: Vec<Option<(Key, Key)>>,
    /// The same bounds as ordinals, for columns of numbers. Most values lie within them, and so need not be
    /// converted to their key form.
    ordinal_bounds: Vec<(i64, i64)>,
}

impl SummaryBuilder {
    pub fn rows(&self) -> u64 {
        self.summary.rows
    }

    /// Adds the values of the partition key's columns. Call this before a partition's first row.
    pub fn add_partition(&mut self, layout: &Layout, partition: &PartitionKey) {
        let columns = layout.table.partition_key();
        for (position, column) in columns.iter().enumerate() {
            self.add_value(column, partition.value(position, columns.len()).unwrap_or_default());
        }
    }

    pub fn add_row(&mut self, layout: &Layout, token: i64, row: &Row) {
        self.add_row_times(token, row);
        for (column, value) in layout.table.clustering().iter().zip(row.clustering()) {
            self.add_value(column, value);
        }
        for (id, value) in row.values() {
            if let Some(column) = layout.column(id) {
                self.add_value(column, value);
            }
        }
    }

    /// Adds a row's key and stamps but not its values, which the caller adds with `add_value`.
    pub fn add_row_times(&mut self, token: i64, row: &Row) {
        self.summary.add_row(token, row);
    }

    #[inline]
    pub fn add_value(&mut self, column: &Column, value: &[u8]) {
        if let Some(ordinal) = NumberType::of(&column.data_type).and_then(|number| number.ordinal(value)) {
            let index = column.id.0 as usize;
            if index >= self.ordinal_bounds.len() {
                self.ordinal_bounds.resize(index + 1, (i64::MAX, i64::MIN));
            }
            let (least, greatest) = self.ordinal_bounds[index];
            if least <= ordinal && ordinal <= greatest {
                return;
            }
            self.ordinal_bounds[index] = (least.min(ordinal), greatest.max(ordinal));
        }
        self.add_key_of(column, value);
    }

    fn add_key_of(&mut self, column: &Column, value: &[u8]) {
        let mut key = Key::new();
        match &column.data_type {
            DataType::Text | DataType::Ascii | DataType::Blob => {
                column.data_type.write_key(&value[..value.len().min(BOUND_BYTES - 1)], &mut key);
            }
            // Each element gives at least one byte of the key form, so the later ones would be cut off.
            DataType::Vector { element, .. } if let Some(width) = element.width_in_vector() => {
                column
                    .data_type
                    .write_key(&value[..value.len().min(width.saturating_mul(BOUND_BYTES))], &mut key);
            }
            multi_cell if multi_cell.is_multi_cell() => {}
            other => other.write_key(value, &mut key),
        }
        key.truncate(BOUND_BYTES);
        self.widen(column.id, Bounds { least: &key, greatest: &key });
    }

    pub fn absorb(&mut self, other: &Summary) {
        self.summary.absorb(other);
        other.columns().for_each(|(id, bounds)| self.widen(id, bounds));
    }

    #[inline]
    fn widen(&mut self, id: ColumnId, bounds: Bounds) {
        let index = id.0 as usize;
        if index >= self.columns.len() {
            self.columns.resize(index + 1, None);
        }
        match &mut self.columns[index] {
            Some((least, _)) if compare_keys(bounds.least, least).is_lt() => {
                *least = Key::from_slice(bounds.least);
                self.widen(id, bounds);
            }
            Some((_, greatest)) if compare_keys(bounds.greatest, greatest).is_gt() => {
                *greatest = Key::from_slice(bounds.greatest);
            }
            Some(_) => {}
            unset => *unset = Some((Key::from_slice(bounds.least), Key::from_slice(bounds.greatest))),
        }
    }

    pub fn summary(&self) -> Summary {
        let mut columns = Vec::new();
        for (id, (least, greatest)) in
            self.columns.iter().enumerate().filter_map(|(id, b)| Some((id, b.as_ref()?)))
        {
            columns.put_varint(id as u64);
            columns.put_bytes(least);
            columns.put_bytes(greatest);
        }
        Summary { columns: columns.into(), ..self.summary.clone() }
    }

    /// Returns the summary, and resets the builder.
    pub fn take(&mut self) -> Summary {
        let summary = self.summary();
        self.summary = Summary::default();
        self.columns.clear();
        self.ordinal_bounds.clear();
        summary
    }
}
