//! Reads a block: a few hundred rows, stored column by column.
//!
//! [`block_builder`](super::block_builder) describes the format, and what *plain* and *irregular* cells are.
//! Opening a block decodes only the rows' stamps. Each column is decoded when it is first needed, so a query
//! pays only for the columns that it uses.
//!
//! One partition's rows, a *piece*, can also be decoded alone, as if they were a block of their own.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::encoding::integers::SeriesPosition;
use super::encoding::{NumberType, ReadIntegers, Strings, Values, decompress, integers};
use crate::env::UnixSeconds;
use crate::schema::{self, ColumnId};
use crate::storage::codec::{Decoded, Decoder, Malformed, ensure};
use crate::storage::layout::column_id_bound;
use crate::storage::row::{Cell, Row, Stamp, WriteTime, compare_keys, partition_point, write_clustering};
use crate::types::{self, Key};

/// `ABSENT`, `PLAIN` and `IRREGULAR` are the states that a column can have in a row.
pub const ABSENT: i64 = 0;
pub const PLAIN: i64 = 1;
pub const IRREGULAR: i64 = 2;
/// The first byte of a column that lists its states. No encoding of values starts with this byte.
pub const HAS_STATES: u8 = 0;

pub struct Block {
    stored: Bytes,
    /// The rows' clustering keys in key form, which are built from the clustering columns on demand.
    keys: OnceLock<Decoded<Strings>>,
    stamps: Stamps,
    decoding: Decoding,
    /// The columns that the block has, sorted by id.
    chunks: Vec<ColumnChunk>,
    /// For each column id, its index in `chunks`, or `u16::MAX` if the block lacks the column.
    chunks_by_id: Vec<u16>,
    /// For each clustering column, its index in `chunks`.
    clustering: Vec<usize>,
    plain_bytes: usize,
    heap_bytes: AtomicUsize,
}

pub(super) struct Stamps {
    pub written: Vec<i64>,
    /// Each row's `ttl << 1 | tombstone` and its deadline. It is empty if no row's stamp has a TTL or is a
    /// tombstone.
    pub expiry: Vec<(u32, UnixSeconds)>,
}

/// Decodes a column in one version of the format. It takes the number of rows in the block, the number of
/// rows in each partition, and the decompressed bytes.
pub(super) type DecodeColumn = fn(usize, &[usize], &mut Decoder) -> Decoded<Column>;

/// How the block's columns are to be decoded.
pub(super) enum Decoding {
    /// All rows are decoded. The list has the number of rows in each partition.
    Whole(Vec<usize>, DecodeColumn),
    /// Only one partition's rows are decoded.
    Piece(SeriesPosition),
}

struct ColumnChunk {
    id: ColumnId,
    /// Where the column's compressed bytes are in `Block::stored`.
    stored: Range<usize>,
    decoded: OnceLock<Decoded<Column>>,
}

/// One decoded column of a block.
pub struct Column {
    /// Where each row's cells are. It is empty if the column is plain in every row.
    places: Vec<CellLocation>,
    /// The values of the plain cells.
    pub values: Values,
    /// The encoded cells of each row in which the column is irregular.
    irregular: Strings,
}

/// A column's state in one row, with the row's index among the plain values or among the irregular entries.
#[derive(Clone, Copy)]
pub enum CellLocation {
    Absent,
    Plain(u16),
    Irregular(u16),
}

impl Stamps {
    pub fn set_expiry(&mut self, kinds: &[i64], deadlines: &[i64]) {
        self.expiry =
            kinds.iter().zip(deadlines).map(|(kind, at)| (*kind as u32, UnixSeconds(*at as u32))).collect();
    }
}

impl Column {
    fn decode(rows: usize, series: &[usize], input: &mut Decoder) -> Decoded<Self> {
        if let Some(rest) = input.0.strip_prefix(&[HAS_STATES]) {
            input.0 = rest;
            return Self::with_states(&integers::decode(rows, input)?, input, integers::decode);
        }
        let numbers = |count, input: &mut Decoder| integers::decode_series(count, series, input);
        Values::decode(rows, 0..rows, input, numbers, integers::decode).map(Self::all_plain)
    }

    fn decode_piece(piece: &SeriesPosition, input: &mut Decoder) -> Decoded<Self> {
        let (rows, wanted) = (piece.all_values, piece.values.clone());
        if input.0.first() == Some(&HAS_STATES) {
            // Where a row's value lies depends on the states of all the rows before it.
            let whole = Self::decode(rows, &[], input)?;
            return Ok(Self { places: wanted.map(|row| whole.place(row)).collect(), ..whole });
        }
        let numbers = |_, input: &mut Decoder| integers::decode_one(piece, input);
        Values::decode(rows, wanted, input, numbers, integers::decode).map(Self::all_plain)
    }

    fn all_plain(values: Values) -> Self {
        Self { places: Vec::new(), values, irregular: Strings::default() }
    }

    /// Decodes the rest of a column whose states have been read.
    pub(super) fn with_states(
        states: &[i64],
        input: &mut Decoder,
        integers: impl ReadIntegers,
    ) -> Decoded<Self> {
        let (mut values, mut irregular) = (0usize, 0usize);
        let next = |count: &mut usize| std::mem::replace(count, *count + 1) as u16;
        let places = if states.iter().all(|state| *state == PLAIN) {
            values = states.len();
            Vec::new()
        } else {
            let place = |state: &i64| match *state {
                PLAIN => CellLocation::Plain(next(&mut values)),
                IRREGULAR => CellLocation::Irregular(next(&mut irregular)),
                _ => CellLocation::Absent,
            };
            states.iter().map(place).collect()
        };
        let values = Values::decode(values, 0..values, input, integers, integers)?;
        let irregular =
            if irregular > 0 { Strings::decode(irregular, input, integers)? } else { Strings::default() };
        Ok(Self { places, values, irregular })
    }

    pub fn is_all_plain(&self) -> bool {
        self.places.is_empty()
    }

    pub fn has_irregular(&self) -> bool {
        !self.irregular.is_empty()
    }

    #[inline]
    pub fn place(&self, row: usize) -> CellLocation {
        self.places.get(row).copied().unwrap_or(CellLocation::Plain(row as u16))
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&self.places[..]) + self.values.heap_bytes() + self.irregular.heap_bytes()
    }
}

impl Block {
    pub fn decode(stored: Vec<u8>, table: &schema::Table) -> Decoded<Self> {
        let mut input = Decoder(&stored);
        let (rows, plain) = (input.number()?, decompress(input.bytes()?)?);
        let mut input = Decoder(&plain);
        let series = integers::decode(input.number()?, &mut input)?;
        let series: Vec<usize> = series.into_iter().map(|rows| rows as usize).collect();
        let mut stamps =
            Stamps { written: integers::decode_series(rows, &series, &mut input)?, expiry: Vec::new() };
        if input.byte()? != 0 {
            let kinds = integers::decode(rows, &mut input)?;
            stamps.set_expiry(&kinds, &integers::decode_series(rows, &series, &mut input)?);
        }
        Self::with_stamps(stored, stamps, Decoding::Whole(series, Column::decode), table)
    }

    /// Decodes one partition's rows, which are then numbered from zero.
    pub fn decode_piece(stored: Vec<u8>, piece: SeriesPosition, table: &schema::Table) -> Decoded<Self> {
        let mut input = Decoder(&stored);
        let (rows, plain): (usize, _) = (input.number()?, decompress(input.bytes()?)?);
        let mut input = Decoder(&plain);
        ensure(rows == piece.all_values && input.number::<usize>()? == piece.all_series)?;
        integers::skip(piece.all_series, &mut input)?;
        let mut stamps = Stamps { written: integers::decode_one(&piece, &mut input)?, expiry: Vec::new() };
        if input.byte()? != 0 {
            let kinds = integers::decode(rows, &mut input)?;
            stamps.set_expiry(&kinds[piece.values.clone()], &integers::decode_one(&piece, &mut input)?);
        }
        Self::with_stamps(stored, stamps, Decoding::Piece(piece), table)
    }

    /// Completes a block whose stamps are decoded, by locating its columns. This is the same in every format.
    pub(super) fn with_stamps(
        stored: Vec<u8>,
        stamps: Stamps,
        decoding: Decoding,
        table: &schema::Table,
    ) -> Decoded<Self> {
        let clustering_columns = table.clustering();
        let mut input = Decoder(&stored);
        input.varint().and_then(|_| input.bytes())?;
        let chunks = input.list(|input| {
            let (id, len) = (ColumnId(input.number()?), input.bytes()?.len());
            let end = stored.len() - input.0.len();
            Ok(ColumnChunk { id, stored: end - len..end, decoded: OnceLock::new() })
        })?;
        ensure(chunks.len() < u16::MAX.into())?;
        let ids = chunks.iter().map(|chunk| chunk.id.0 as usize + 1).max().unwrap_or(0);
        ensure(ids <= column_id_bound(table))?;
        let mut chunks_by_id = vec![u16::MAX; ids];
        (0..).zip(&chunks).for_each(|(index, chunk)| chunks_by_id[chunk.id.0 as usize] = index);
        let position = |column: &schema::Column| chunks.iter().position(|chunk| chunk.id == column.id);
        let clustering = clustering_columns.iter().map(position).collect::<Option<_>>().ok_or(Malformed)?;
        let heap_bytes = stored.len()
            + size_of_val(&stamps.written[..])
            + size_of_val(&stamps.expiry[..])
            + if let Decoding::Whole(series, _) = &decoding { size_of_val(&series[..]) } else { 0 }
            + size_of_val(&chunks[..])
            + size_of_val(&chunks_by_id[..]);
        let plain_len = |chunk: &ColumnChunk| {
            let stated: usize = Decoder(&stored[chunk.stored.clone()]).number().unwrap_or(0);
            stated.min(u32::MAX as usize).max(chunk.stored.len())
        };
        let plain_bytes = chunks.iter().map(plain_len).sum();
        let (keys, heap_bytes) = (OnceLock::new(), AtomicUsize::new(heap_bytes));
        let stored = stored.into();
        Ok(Self { stored, keys, stamps, decoding, chunks, chunks_by_id, clustering, plain_bytes, heap_bytes })
    }

    fn build_keys(&self, columns: &[schema::Column]) -> Decoded<Strings> {
        let decoded = self.clustering.iter().map(|chunk| self.decoded(&self.chunks[*chunk]));
        let decoded = decoded.collect::<Decoded<Vec<_>>>()?;
        ensure(decoded.iter().all(|column| column.is_all_plain()))?;
        let mut key = Key::new();
        // This is a fast path for the most common key, a single timestamp or bigint. Its key form is a marker
        // byte and then the wire bytes with certain bits inverted. The key form of zero shows the marker and
        // those bits.
        if let ([column], [Column { values: Values::Numbers(number_type, wire), .. }]) =
            (columns, &decoded[..])
            && NumberType::of(&column.data_type) == Some(*number_type)
            && matches!(number_type, NumberType::I64 | NumberType::U64)
        {
            write_clustering(column, &[0; 8], &mut key);
            if let Some((&marker, Ok(inverted))) =
                key.split_first().map(|(marker, rest)| (marker, rest.try_into()))
            {
                let key_of = |value: &[u8; 8]| {
                    let mut key = [marker; 9];
                    key[1..].copy_from_slice(
                        &(u64::from_ne_bytes(*value) ^ u64::from_ne_bytes(inverted)).to_ne_bytes(),
                    );
                    key
                };
                return Ok(Strings::of_one_length(wire.as_chunks().0.iter().map(key_of).collect()));
            }
        }
        let mut keys = Strings::with_capacity(self.rows(), self.rows() * 9 * columns.len());
        for row in 0..self.rows() {
            key.clear();
            for (column, decoded) in columns.iter().zip(&decoded) {
                write_clustering(column, decoded.values.get(row), &mut key);
            }
            keys.push(&key);
        }
        Ok(keys)
    }

    pub fn rows(&self) -> usize {
        self.stamps.written.len()
    }

    pub fn is_piece(&self) -> bool {
        matches!(self.decoding, Decoding::Piece(_))
    }

    /// The size of its columns once they are decompressed.
    pub fn plain_bytes(&self) -> usize {
        self.plain_bytes
    }

    /// The block's size in memory, which grows as its columns are decoded.
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes.load(Ordering::Relaxed)
    }

    /// Builds the clustering keys. Call this before `key`, `seek` or `read_row`. It is a separate step
    /// because some reads, such as a filtered count, need no keys.
    #[inline]
    pub fn decode_keys(&self, table: &schema::Table) -> Decoded<()> {
        let keys = self.keys.get_or_init(|| {
            let keys = self.build_keys(table.clustering())?;
            self.heap_bytes.fetch_add(keys.heap_bytes(), Ordering::Relaxed);
            Ok(keys)
        });
        keys.as_ref().map(drop).map_err(|_| Malformed)
    }

    #[inline]
    pub fn key(&self, row: usize) -> &[u8] {
        let Some(Ok(keys)) = self.keys.get() else { unreachable!("the keys are decoded first") };
        keys.get(row)
    }

    /// The first of `rows` whose key is at least `position`. The rows must belong to one partition.
    #[inline]
    pub fn seek(&self, rows: Range<usize>, position: &[u8]) -> usize {
        partition_point(rows, |row| compare_keys(self.key(row), position).is_lt())
    }

    /// Decodes a column if need be. Returns `None` if it is absent from every row.
    #[inline]
    pub fn column(&self, id: ColumnId) -> Decoded<Option<&Column>> {
        self.chunk(id).map(|chunk| self.decoded(chunk)).transpose()
    }

    #[inline]
    pub(super) fn column_if_decoded(&self, id: ColumnId) -> Option<&Column> {
        self.chunk(id)?.decoded.get()?.as_ref().ok()
    }

    #[inline]
    fn chunk(&self, id: ColumnId) -> Option<&ColumnChunk> {
        self.chunks.get(usize::from(*self.chunks_by_id.get(id.0 as usize)?))
    }

    #[inline]
    fn decoded<'a>(&self, chunk: &'a ColumnChunk) -> Decoded<&'a Column> {
        let decoded = chunk.decoded.get_or_init(|| {
            let plain = decompress(&self.stored[chunk.stored.clone()])?;
            let column = match &self.decoding {
                Decoding::Whole(..)
                    if let Cow::Borrowed(plain) = plain
                        && let Some(values) = Values::in_place(self.rows(), plain, &self.stored) =>
                {
                    Ok(Column::all_plain(values))
                }
                Decoding::Whole(series, decode) => decode(self.rows(), series, &mut Decoder(&plain)),
                Decoding::Piece(piece) => Column::decode_piece(piece, &mut Decoder(&plain)),
            }?;
            self.heap_bytes.fetch_add(column.heap_bytes(), Ordering::Relaxed);
            Ok(column)
        });
        decoded.as_ref().map_err(|_| Malformed)
    }

    #[inline]
    pub fn stamp(&self, row: usize) -> Stamp {
        let (kind, deadline) = self.stamps.expiry.get(row).copied().unwrap_or((0, UnixSeconds::NEVER));
        Stamp {
            written: WriteTime(self.stamps.written[row]),
            deadline,
            ttl_seconds: kind >> 1,
            tombstone: kind & 1 != 0,
        }
    }

    /// Whether no row's stamp has a TTL or is a tombstone.
    pub fn lasts_for_ever(&self) -> bool {
        self.stamps.expiry.is_empty()
    }

    /// The stamp and value that a row has in a single-cell column of this block.
    #[inline]
    pub fn cell<'a>(&self, column: &'a Column, row: usize) -> Decoded<Option<(Stamp, &'a [u8])>> {
        Ok(match column.place(row) {
            CellLocation::Absent => None,
            CellLocation::Plain(at) => Some((self.stamp(row), column.values.get(at.into()))),
            CellLocation::Irregular(at) => {
                let mut input = Decoder(column.irregular.get(at.into()));
                let stamp = Stamp::decode(self.stamp(row).written, &mut input)?;
                Some((stamp, input.bytes().and_then(|_path| input.bytes())?))
            }
        })
    }

    /// Whether the stamps of these rows are all live.
    #[inline]
    pub fn are_live(&self, rows: Range<usize>, now: UnixSeconds) -> bool {
        self.stamps
            .expiry
            .get(rows)
            .is_none_or(|all| all.iter().all(|(kind, deadline)| kind & 1 == 0 && now < *deadline))
    }

    /// Copies the row at `index` into `row`, with the cells of the `wanted` columns, which must be sorted.
    pub fn read_row(&self, index: usize, wanted: &[ColumnId], row: &mut Row) -> Decoded<()> {
        row.clear();
        row.set_key(self.key(index));
        for chunk in &self.clustering {
            let column = self.decoded(&self.chunks[*chunk])?;
            row.push_clustering_with(|out| types::append(out, column.values.get(index)));
        }
        let stamp = self.stamp(index);
        let mut chunks = self.chunks.iter().peekable();
        for id in wanted {
            while chunks.next_if(|chunk| chunk.id < *id).is_some() {}
            let Some(chunk) = chunks.next_if(|chunk| chunk.id == *id) else { continue };
            let column = self.decoded(chunk)?;
            match column.place(index) {
                CellLocation::Absent => {}
                CellLocation::Plain(at) => row.put(*id, stamp, column.values.get(at.into())),
                CellLocation::Irregular(at) => {
                    let mut input = Decoder(column.irregular.get(at.into()));
                    while !input.is_empty() {
                        let stamp = Stamp::decode(stamp.written, &mut input)?;
                        row.put_cell(Cell {
                            column: *id,
                            stamp,
                            path: input.bytes()?,
                            value: input.bytes()?,
                        });
                    }
                }
            }
        }
        Ok(())
    }
}
