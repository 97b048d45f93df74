//! Inserts rows without a CQL statement. Streams use this, since they have wire values and choose every time
//! themselves.

use smallvec::SmallVec;

use super::VALUE_BYTES_MAX;
use super::edit::{add_parts, clear_parts};
use crate::env::UnixSeconds;
use crate::error::{Result, invalid};
use crate::query::Bound;
use crate::query::restriction::{check_clustering, check_not_empty, partition_key};
use crate::schema::{ColumnId, Table};
use crate::storage::{Batch, Row, Stamp, WriteTime};

/// Collects rows of any tables into one batch. It reads no clock, so the same calls always give the same
/// cells.
#[derive(Default)]
pub struct Inserts {
    pub batch: Batch,
    row: Row,
    statics: Row,
}

impl Inserts {
    /// Adds a row whole, or not at all. The table must have no counters, and the TTL counts from `since`.
    ///
    /// `value` returns the normalized value of the column at a position, or `None` to leave that column
    /// alone. With no clustering values, only statics are written.
    pub fn add<'a>(
        &mut self,
        table: &Table,
        value: impl Fn(usize) -> Option<&'a [u8]>,
        written: WriteTime,
        ttl_seconds: u32,
        since: UnixSeconds,
    ) -> Result<()> {
        self.add_bound(table, |at| value(at).map_or(Bound::Unset, Bound::Value), written, ttl_seconds, since)
    }

    /// Like [`Self::add`], but a null clears its column.
    pub(super) fn add_bound<'a>(
        &mut self,
        table: &Table,
        value: impl Fn(usize) -> Bound<'a>,
        written: WriteTime,
        ttl_seconds: u32,
        since: UnixSeconds,
    ) -> Result<()> {
        let values: SmallVec<[Bound; 16]> = (0..table.columns.len()).map(value).collect();
        let given =
            table.columns.iter().zip(&values).filter_map(|(column, value)| Some((column, value.bytes()?)));
        for (column, value) in given.clone() {
            let checked = column.data_type.validate(value);
            checked.map_err(|error| invalid(format_args!("bad value for {}: {error}", column.name)))?;
        }
        let bytes: usize = given.clone().map(|(_, value)| value.len()).sum();
        ensure!(bytes <= VALUE_BYTES_MAX, "the row has {bytes} bytes, and the limit is {VALUE_BYTES_MAX}");
        let key: SmallVec<[&[u8]; 8]> =
            values[..table.key_len()].iter().map_while(|value| value.bytes()).collect();
        let names_row = key.len() == table.key_len();
        ensure!(names_row || key.len() == table.partition_key_len, "a column of the key has no value");
        let (partition, clustering) = key.split_at(table.partition_key_len);
        let partition = partition_key(partition)?;
        check_not_empty(std::slice::from_ref(&partition))?;
        check_clustering(clustering)?;

        let Self { batch, row, statics } = self;
        let live = Stamp::live(written, ttl_seconds, since);
        row.clear();
        statics.clear();
        table.clustering().iter().zip(clustering).for_each(|(column, it)| row.push_clustering(column, it));
        if table.has_row_markers() {
            row.put(ColumnId::ROW_MARKER, live, &[]);
        }
        for (column, value) in given.filter(|(column, _)| !column.is_key()) {
            let row = if column.is_static() { &mut *statics } else { &mut *row };
            if column.data_type.is_multi_cell() {
                clear_parts(column, Stamp::deleted(written, ttl_seconds, since), row);
                add_parts(column, value, live, || written.0, row);
            } else {
                row.put(column.id, live, value);
            }
        }
        for (column, _) in table.columns.iter().zip(&values).filter(|(_, value)| **value == Bound::Null) {
            let row = if column.is_static() { &mut *statics } else { &mut *row };
            row.put(column.id, Stamp::deleted(written, ttl_seconds, since), &[]);
        }
        if names_row {
            row.reconcile();
            batch.put_row(table.id, &partition, row);
        }
        statics.reconcile();
        batch.put_statics(table.id, &partition, statics);
        Ok(())
    }
}
