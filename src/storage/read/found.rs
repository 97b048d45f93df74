//! A row as a read hands it to its caller, and the bookmark by which the next page resumes after that row.

use crate::env::UnixSeconds;
use crate::error::{self, Result};
use crate::schema::{Column, ColumnKind, Table};
use crate::storage::codec::{Decoded, Decoder, Encoder, ensure};
use crate::storage::row::{Cell, PartitionKey, Row, collection};
use crate::storage::sstable::PlainRow;
use crate::types::{self, Key};

/// A borrowed row of the result, with its partition's key and statics. It has only live cells.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub(super) table: &'a Table,
    pub(super) partition: &'a PartitionKey,
    pub(super) statics: &'a Row,
    /// `None` for a partition that has only statics.
    pub(super) row: Option<RowRef<'a>>,
    /// How many rows of this partition the query has reached, this one included. A bookmark carries it, so that
    /// `PER PARTITION LIMIT` holds across pages. Only an order by partition sets it.
    pub(super) ordinal: u64,
    /// The row's sort key, if the read sorted its rows in memory. Otherwise it is empty.
    pub(super) sort_key: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) enum RowRef<'a> {
    Merged(&'a Row),
    /// A live row that needed no merge, and is read in place from its block.
    Plain(PlainRow<'a>),
}

impl<'a> RowRef<'a> {
    fn key(self) -> &'a [u8] {
        match self {
            Self::Merged(row) => row.key(),
            Self::Plain(row) => row.key(),
        }
    }

    pub fn to_row(self) -> Row {
        match self {
            Self::Merged(row) => row.clone(),
            Self::Plain(row) => row.to_row(),
        }
    }
}

impl<'a> Found<'a> {
    pub fn partition(&self) -> &'a PartitionKey {
        self.partition
    }

    /// The clustering key, or `None` for a partition that has only statics.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.row.map(RowRef::key)
    }

    /// The value of a key column or a single-cell column.
    #[inline(always)]
    pub fn single(&self, column: &Column) -> Option<&'a [u8]> {
        match column.kind {
            ColumnKind::PartitionKey { position } => {
                self.partition.value(position, self.table.partition_key_len)
            }
            ColumnKind::Static => self.statics.value(column.id),
            kind => match (self.row?, kind) {
                (RowRef::Plain(row), _) => row.value(column.id),
                (RowRef::Merged(row), ColumnKind::Clustering { position, .. }) => {
                    row.clustering_value(position)
                }
                (RowRef::Merged(row), _) => row.value(column.id),
            },
        }
    }

    /// The value of any column. A multi-cell one is put together in `scratch`.
    pub fn value<'s>(&self, column: &Column, scratch: &'s mut Vec<u8>) -> Option<&'s [u8]>
    where
        'a: 's,
    {
        if !column.data_type.is_multi_cell() {
            return self.single(column);
        }
        self.cells(column).next()?;
        scratch.clear();
        collection::assemble(&column.data_type, self.cells(column), scratch);
        Some(scratch)
    }

    /// Appends the value of any column as the protocol's `[bytes]`.
    #[inline(always)]
    pub fn write_value(&self, column: &Column, out: &mut Vec<u8>) {
        if !column.data_type.is_multi_cell() {
            return types::put_value(out, self.single(column));
        }
        if self.cells(column).next().is_none() {
            return types::put_value(out, None);
        }
        out.extend_from_slice(&[0; 4]);
        let start = out.len();
        collection::assemble(&column.data_type, self.cells(column), out);
        let len = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&len.to_be_bytes());
    }

    /// The cells of a static or regular column, with their paths and stamps.
    pub fn cells(&self, column: &Column) -> impl Iterator<Item = Cell<'a>> + Clone + use<'a> {
        let id = column.id;
        let (merged, plain) = match self.row {
            _ if column.kind == ColumnKind::Static => (Some(self.statics), None),
            Some(RowRef::Merged(row)) => (Some(row), None),
            Some(RowRef::Plain(row)) if column.kind == ColumnKind::Regular => {
                (None, row.value(id).map(|value| Cell { column: id, path: &[], stamp: row.stamp(), value }))
            }
            _ => (None, None),
        };
        merged.into_iter().flat_map(move |row| row.cells_of(id)).chain(plain)
    }

    /// The oldest and the newest write time among the row's live cells and its marker.
    pub fn write_times(&self) -> Option<[crate::storage::WriteTime; 2]> {
        match self.row? {
            RowRef::Merged(row) => Some([row.oldest_write()?, row.newest_write()?]),
            RowRef::Plain(row) => Some([row.stamp().written; 2]),
        }
    }

    /// When the first of the row's live cells expires, its marker included.
    pub fn first_expiry(&self) -> UnixSeconds {
        let first = match self.row {
            Some(RowRef::Merged(row)) => row.stamps().map(|stamp| stamp.deadline).min(),
            Some(RowRef::Plain(row)) => Some(row.stamp().deadline),
            None => None,
        };
        first.unwrap_or(UnixSeconds::NEVER)
    }

    /// Where to resume after this row. It names keys only, so it outlives flushes and restarts.
    pub fn bookmark(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        out.push(self.row.is_some().into());
        out.put_bytes(self.partition.bytes());
        out.put_bytes(self.key().unwrap_or_default());
        out.put_varint(self.ordinal);
        out.put_bytes(self.sort_key);
        out
    }

    /// Where a read in the order of partitions resumes after all the rows of this row's partition.
    pub fn bookmark_after_partition(&self) -> Vec<u8> {
        Self { row: None, ..*self }.bookmark()
    }
}

/// A copy of a [`Found`] that outlives its read.
#[derive(Default)]
pub struct OwnedRow {
    pub(super) partition: PartitionKey,
    pub(super) statics: Row,
    pub(super) row: Option<Row>,
}

impl OwnedRow {
    pub(super) fn of(found: Found) -> Self {
        Self {
            partition: found.partition.clone(),
            statics: found.statics.clone(),
            row: found.row.map(RowRef::to_row),
        }
    }

    pub(super) fn found<'a>(&'a self, table: &'a Table) -> Found<'a> {
        let (partition, statics, row) =
            (&self.partition, &self.statics, self.row.as_ref().map(RowRef::Merged));
        Found { table, partition, statics, row, ordinal: 0, sort_key: &[] }
    }

    /// Appends a row for another node:
    ///
    /// `token: i64 | partition key: bytes | statics: bytes | row, or nothing: bytes | ordinal: varint | sort key: bytes`
    pub fn encode(found: Found, out: &mut Vec<u8>) {
        out.extend_from_slice(&found.partition.token().to_le_bytes());
        out.put_bytes(found.partition.bytes());
        let mut encoded = Vec::with_capacity(256);
        found.statics.encode(&mut encoded);
        out.put_bytes(&encoded);
        encoded.clear();
        match found.row {
            Some(RowRef::Merged(row)) => row.encode(&mut encoded),
            Some(RowRef::Plain(row)) => row.to_row().encode(&mut encoded),
            None => {}
        }
        out.put_bytes(&encoded);
        out.put_varint(found.ordinal);
        out.put_bytes(found.sort_key);
    }

    /// Replaces this row with an [encoded](Self::encode) one.
    pub fn decode<'a>(&'a mut self, table: &'a Table, encoded: &'a [u8]) -> Decoded<Found<'a>> {
        let mut input = Decoder(encoded);
        self.partition = PartitionKey::with_token(i64::from_le_bytes(input.array()?), input.bytes()?);
        self.statics.decode(input.bytes()?)?;
        match input.bytes()? {
            [] => self.row = None,
            row => self.row.get_or_insert_default().decode(row)?,
        }
        Ok(Found { ordinal: input.varint()?, sort_key: input.bytes()?, ..self.found(table) })
    }
}

/// The decoded form of [`Found::bookmark`].
#[derive(Clone)]
pub(super) struct Bookmark {
    pub partition: PartitionKey,
    pub key: Option<Key>,
    pub ordinal: u64,
    pub sort_key: Key,
}

impl Bookmark {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let decode = |input: &mut Decoder| -> Decoded<Self> {
            let has_row = input.byte()? == 1;
            let partition = PartitionKey::from_bytes(input.bytes()?);
            let key = Some(Key::from_slice(input.bytes()?)).filter(|_| has_row);
            let (ordinal, sort_key) = (input.number::<u64>()?, Key::from_slice(input.bytes()?));
            ensure(input.is_empty())?;
            Ok(Self { partition, key, ordinal, sort_key })
        };
        decode(&mut Decoder(bytes)).map_err(|_| Self::foreign())
    }

    /// The error for a bookmark that this query cannot have made.
    pub fn foreign() -> error::Error {
        error::invalid("the paging state does not belong to this query")
    }
}
