//! A batch of writes, which is logged as one record and so survives a crash whole or not at all.
//!
//! A batch is built directly in the form that the commit log stores:
//!
//! ```text
//! batch  = change …
//! change = kind: u8 | table: varint | token: i64 | partition key: bytes | len: u32 | body
//! body   = row, for kind 0 (a row) and kind 1 (static cells); or slice | stamp, for kind 2 (a range tombstone)
//! ```
//!
//! Write times, list positions and counter totals are resolved before they enter a batch. Applying a batch
//! twice therefore does no harm, which a replay of the log relies on.

use super::codec::{Decoded, Decoder, Encoder, Malformed};
use super::row::{PartitionKey, Row, Slice, Stamp, WriteTime};
use crate::schema::TableId;

/// Changes to any number of tables and partitions. It can be cleared and used again, to keep its buffer.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
}

const ROW: u8 = 0;
const STATICS: u8 = 1;
const DELETION: u8 = 2;

impl Batch {
    /// Takes what [`Self::bytes`] gave.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { bytes }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The table and the token of each change, with its bytes. Any of those make a batch when they are joined.
    pub fn changes(bytes: &[u8]) -> impl Iterator<Item = (TableId, i64, &[u8])> {
        let mut input = Decoder(bytes);
        std::iter::from_fn(move || {
            let before = input.0;
            let change = Change::decode(&mut input).ok()?;
            Some((change.table, change.token, &before[..before.len() - input.0.len()]))
        })
    }

    /// Adds a row on which `Row::reconcile` has been called. A row with no cells is skipped.
    pub fn put_row(&mut self, table: TableId, partition: &PartitionKey, row: &Row) {
        if row.has_cells() {
            self.push(ROW, table, partition, |out| row.encode(out));
        }
    }

    /// Adds static cells, given as a reconciled row with no clustering values, row marker or row tombstone.
    pub fn put_statics(&mut self, table: TableId, partition: &PartitionKey, statics: &Row) {
        if statics.has_cells() {
            self.push(STATICS, table, partition, |out| statics.encode(out));
        }
    }

    /// Deletes a range of rows, and leaves the static cells. For a single row, a row tombstone is cheaper to
    /// read.
    pub fn delete_range(&mut self, table: TableId, partition: &PartitionKey, slice: &Slice, stamp: Stamp) {
        // Static cells have the empty key, and every other key is greater than `[0]`.
        let rows = Slice { start: [0].into_iter().collect(), ..Slice::all() };
        self.delete(table, partition, &slice.intersection(&rows), stamp);
    }

    pub fn delete_partition(&mut self, table: TableId, partition: &PartitionKey, stamp: Stamp) {
        self.delete(table, partition, &Slice::all(), stamp);
    }

    pub(super) fn delete(&mut self, table: TableId, partition: &PartitionKey, slice: &Slice, stamp: Stamp) {
        if !slice.is_empty() {
            self.push(DELETION, table, partition, |out| {
                slice.encode(out);
                stamp.encode(WriteTime(0), out);
            });
        }
    }

    fn push(&mut self, kind: u8, table: TableId, partition: &PartitionKey, body: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.push(kind);
        self.bytes.put_varint(table.0.into());
        self.bytes.extend_from_slice(&partition.token().to_le_bytes());
        self.bytes.put_bytes(partition.bytes());
        self.bytes.extend_from_slice(&[0; 4]);
        let start = self.bytes.len();
        body(&mut self.bytes);
        let len = (self.bytes.len() - start) as u32;
        self.bytes[start - 4..start].copy_from_slice(&len.to_le_bytes());
    }
}

/// One change of a batch.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub table: TableId,
    pub token: i64,
    pub partition: &'a [u8],
    pub body: Body<'a>,
}

/// The content of a change, still encoded.
#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    Row(&'a [u8]),
    Statics(&'a [u8]),
    Deletion(&'a [u8]),
}

pub(super) type Changes<'a> = smallvec::SmallVec<[Change<'a>; 2]>;

impl<'a> Change<'a> {
    /// The table, token and partition key that the change goes to.
    pub fn target(&self) -> (TableId, i64, &'a [u8]) {
        (self.table, self.token, self.partition)
    }

    /// Splits a batch into its changes, sorted by table and partition.
    pub fn decode_all(batch: &'a [u8]) -> Decoded<Changes<'a>> {
        let mut changes = Self::decode_in_order(batch)?;
        changes.sort_by_key(Change::target);
        Ok(changes)
    }

    #[inline]
    pub fn decode_in_order(batch: &'a [u8]) -> Decoded<Changes<'a>> {
        let mut input = Decoder(batch);
        let mut changes = Changes::new();
        while !input.is_empty() {
            changes.push(Self::decode(&mut input)?);
        }
        Ok(changes)
    }

    #[inline(always)]
    fn decode(input: &mut Decoder<'a>) -> Decoded<Self> {
        let (kind, table) = (input.byte()?, TableId(input.number()?));
        let (token, partition) = (i64::from_le_bytes(input.array()?), input.bytes()?);
        let len = u32::from_le_bytes(input.array()?);
        let body = match (kind, input.take(len as usize)?) {
            (ROW, body) => Body::Row(body),
            (STATICS, body) => Body::Statics(body),
            (DELETION, body) => Body::Deletion(body),
            _ => return Err(Malformed),
        };
        Ok(Change { table, token, partition, body })
    }
}
