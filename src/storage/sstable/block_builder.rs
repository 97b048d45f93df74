//! Encodes rows as a block, column by column.
//!
//! Most rows are written by one `INSERT`, so all their cells have the same *stamp*: write time, TTL and
//! expiry. A block therefore stores one stamp for each row, that of its first cell. In each row, a column is
//! in one of three states:
//!
//! - It is *absent* if the row has no cell of it.
//! - It is *plain* if the row has a single cell of it, with the row's stamp. Only the value is stored.
//! - Otherwise it is *irregular*, and its cells are stored in full.
//!
//! ```text
//!                                           row's stamp   a          b
//! INSERT a = 1, b = 2 at time 10            10            plain: 1   plain: 2
//! the same, then UPDATE b = 3 at time 20    10            plain: 1   irregular: 3 at time 20
//! ```
//!
//! Clustering columns are always plain. The format is as follows, where `integers`, `strings` and `values`
//! are described in `encoding/`:
//!
//! ```text
//! block  = rows: varint | stamps: chunk | count: varint | (column id: varint | column: chunk) …
//! chunk  = len: varint | compressed bytes
//! stamps = partitions: varint | rows of each: integers | write times: integers | expiry
//! expiry = 0: u8, or 1: u8 | ttl << 1 | tombstone: integers | deadlines: integers
//! column = (0: u8 | states: integers, unless all are plain) | plain cells: values | irregular: strings, if any
//! each irregular string = (stamp | path: bytes | value: bytes) …
//! ```
//!
//! The partitions' keys are in the index page. The block records only how many rows each partition has. That
//! lets the deltas of a column of numbers start again with each partition, and lets one partition's rows be
//! decoded alone.

use super::block::{ABSENT, HAS_STATES, IRREGULAR, PLAIN};
use super::encoding::{NumberType, Strings, ValuesBuilder, compress, integers};
use super::totals::{FileTotals, Totals};
use crate::schema::{Column, ColumnId};
use crate::storage::codec::Encoder;
use crate::storage::layout::Layout;
use crate::storage::row::{PartitionKey, Row};
use crate::storage::summary::{Summary, SummaryBuilder};

#[derive(Default)]
pub struct BlockBuilder {
    written: Vec<i64>,
    /// Each row's `ttl << 1 | tombstone`.
    kinds: Vec<i64>,
    deadlines: Vec<i64>,
    /// How many rows each partition has.
    series: Vec<usize>,
    /// A builder for each column, indexed by column id.
    columns: Vec<ColumnBuilder>,
    summary: SummaryBuilder,
    /// The totals of all the blocks that this builder has encoded.
    pub totals: FileTotals,
    bytes: usize,
}

#[derive(Default)]
struct ColumnBuilder {
    /// The number of rows from the first on in which the column is plain. In most columns that is all of
    /// them, and no states need be listed.
    leading_plain: usize,
    /// The state in each row, up to the last row that has the column. It is empty while `leading_plain` says
    /// it all.
    states: Vec<i64>,
    values: ValuesBuilder,
    irregular: Strings,
}

impl ColumnBuilder {
    fn is_used(&self) -> bool {
        self.leading_plain > 0 || !self.states.is_empty()
    }

    /// Extends `states` to `rows` entries. The rows that were skipped lack the column.
    fn fill_states(&mut self, rows: usize) {
        if self.states.is_empty() {
            self.states.resize(self.leading_plain, PLAIN);
        }
        self.states.resize(rows, ABSENT);
    }
}

impl BlockBuilder {
    pub fn rows(&self) -> usize {
        self.written.len()
    }

    /// The size of the values so far, before encoding.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn start_partition(&mut self, layout: &Layout, partition: &PartitionKey) {
        self.summary.add_partition(layout, partition);
        self.series.push(0);
    }

    /// Adds a row, which must be reconciled and have cells.
    pub fn add(&mut self, layout: &Layout, token: i64, row: &Row) {
        let Some(&stamp) = row.stamps().next() else { return };
        let index = self.rows();
        *self.series.last_mut().expect("a partition is started before its rows") += 1;
        self.written.push(stamp.written.0);
        self.kinds.push(i64::from(stamp.ttl_seconds) << 1 | i64::from(stamp.tombstone));
        self.deadlines.push(stamp.deadline.0.into());
        self.summary.add_row_times(token, row);
        if !stamp.tombstone {
            self.totals.live_until = self.totals.live_until.min(stamp.deadline);
        }
        for (column, value) in layout.table.clustering().iter().zip(row.clustering()) {
            set_state(&mut self.columns, column.id, index, PLAIN).values.push(value);
            self.bytes += value.len();
        }
        if row.uniform_stamp().is_some_and(|stamp| !stamp.tombstone) {
            for (id, value) in row.values() {
                set_state(&mut self.columns, id, index, PLAIN).values.push(value);
                self.bytes += value.len();
            }
            return;
        }
        let mut cells = row.cells().peekable();
        while let Some(first) = cells.next() {
            let id = first.column;
            let is_alone = cells.peek().is_none_or(|next| next.column != id);
            // A tombstone has an empty value. Among plain values it would keep a column of numbers from being
            // encoded as numbers, so it is stored as irregular.
            let is_number_safe = !stamp.tombstone || id < ColumnId::FIRST;
            if is_alone && first.path.is_empty() && first.stamp == stamp && is_number_safe {
                set_state(&mut self.columns, id, index, PLAIN).values.push(first.value);
                self.bytes += first.value.len();
                continue;
            }
            set_state(&mut self.columns, id, index, IRREGULAR).irregular.push_with(|out| {
                for cell in
                    [first].into_iter().chain(std::iter::from_fn(|| cells.next_if(|next| next.column == id)))
                {
                    cell.stamp.encode(stamp.written, out);
                    out.put_bytes(cell.path);
                    out.put_bytes(cell.value);
                    self.bytes += cell.path.len() + cell.value.len() + 4;
                    if let (false, Some(column)) = (cell.stamp.tombstone, layout.column(id)) {
                        self.summary.add_value(column, cell.value);
                        if let Some(number_type) = totalled_type(column) {
                            let ordinal = number_type.ordinal(cell.value);
                            self.totals.add(id, ordinal.map(|ordinal| Totals::of(number_type, &[ordinal])));
                            self.totals.live_until = self.totals.live_until.min(cell.stamp.deadline);
                        }
                    }
                }
            });
        }
    }

    /// Replaces `out` with the encoded block, returns its summary, and resets the builder.
    pub fn finish(&mut self, layout: &Layout, out: &mut Vec<u8>) -> Summary {
        let rows = self.rows();
        let (mut plain, mut packed) = (Vec::new(), Vec::new());
        let mut put_chunk = |plain: &mut Vec<u8>, out: &mut Vec<u8>| {
            compress(plain, &mut packed);
            out.put_bytes(&packed);
            plain.clear();
            packed.clear();
        };
        out.clear();
        out.put_varint(rows as u64);
        self.finish_stamps(&mut plain);
        put_chunk(&mut plain, out);
        out.put_varint(self.columns.iter().filter(|column| column.is_used()).count() as u64);
        for (id, builder) in self.columns.iter_mut().enumerate().filter(|(_, column)| column.is_used()) {
            let column = layout.column(ColumnId(id as u32));
            let plain_values = builder.values.len();
            let series = if plain_values == rows { &self.series[..] } else { &[plain_values] };
            if plain_values < rows {
                builder.fill_states(rows);
                plain.push(HAS_STATES);
                integers::encode(&builder.states, &mut plain);
            }
            let numbers = builder.values.finish(
                column.map(|column| &column.data_type),
                series,
                &mut plain,
                |extreme| {
                    column.into_iter().for_each(|column| self.summary.add_value(column, extreme));
                },
            );
            if let Some(column) = column.filter(|column| plain_values > 0 && totalled_type(column).is_some())
            {
                self.totals.add(
                    column.id,
                    numbers.map(|(number_type, ordinals)| Totals::of(number_type, &ordinals)),
                );
            }
            if !builder.irregular.is_empty() {
                builder.irregular.encode(&mut plain);
            }
            builder.leading_plain = 0;
            builder.states.clear();
            builder.irregular.clear();
            out.put_varint(id as u64);
            put_chunk(&mut plain, out);
        }
        self.bytes = 0;
        self.series.clear();
        self.summary.take()
    }

    /// Call this only between blocks.
    pub fn free_buffers(&mut self) {
        debug_assert_eq!(self.rows(), 0);
        self.columns = Vec::new();
    }

    fn finish_stamps(&mut self, out: &mut Vec<u8>) {
        out.put_varint(self.series.len() as u64);
        integers::encode(&self.series.iter().map(|rows| *rows as i64).collect::<Vec<_>>(), out);
        integers::encode_series(&self.written, &self.series, out);
        let has_expiry = self.kinds.iter().any(|kind| *kind != 0);
        out.push(has_expiry.into());
        if has_expiry {
            integers::encode(&self.kinds, out);
            integers::encode_series(&self.deadlines, &self.series, out);
        }
        [&mut self.written, &mut self.kinds, &mut self.deadlines].into_iter().for_each(Vec::clear);
    }
}

/// The type of a column's numbers, if an SSTable stores its totals.
fn totalled_type(column: &Column) -> Option<NumberType> {
    NumberType::of(&column.data_type).filter(|_| !column.is_key())
}

/// Records a column's state in a row, and returns the column's builder.
#[inline]
fn set_state(columns: &mut Vec<ColumnBuilder>, id: ColumnId, row: usize, state: i64) -> &mut ColumnBuilder {
    let index = id.0 as usize;
    if index >= columns.len() {
        columns.resize_with(index + 1, ColumnBuilder::default);
    }
    let column = &mut columns[index];
    if state == PLAIN && column.leading_plain == row {
        column.leading_plain += 1;
    } else {
        column.fill_states(row);
        column.states.push(state);
    }
    column
}
