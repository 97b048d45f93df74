//! A row: a clustering key and cells.
//!
//! The row's deletion and its marker are cells of two reserved columns, and a collection's deletion is its cell
//! with the empty path. So one rule, in [`Row::reconcile`], merges them all. The *marker* is what `INSERT` writes
//! to keep a row alive even if all its columns are null.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Stamp, WriteTime, write_clustering};
use crate::env::UnixSeconds;
use crate::schema::{Column, ColumnId, ColumnKind};
use crate::storage::codec::{Decoded, Decoder, Encoder, Malformed, ensure};
use crate::types::{self, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    pub column: ColumnId,
    /// Names an element of a multi-cell column; otherwise empty.
    pub path: &'a [u8],
    pub stamp: Stamp,
    pub value: &'a [u8],
}

/// A cell whose path and value lie next to each other in the row's buffer.
#[derive(Clone, Copy, Debug)]
struct Slot {
    stamp: Stamp,
    column: ColumnId,
    path_start: u32,
    value_start: u32,
    end: u32,
}

impl Slot {
    #[inline]
    fn cell<'a>(&self, bytes: &'a [u8]) -> Cell<'a> {
        let path = &bytes[self.path_start as usize..self.value_start as usize];
        Cell { column: self.column, path, stamp: self.stamp, value: self.value(bytes) }
    }

    #[inline]
    fn value<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.value_start as usize..self.end as usize]
    }
}

/// One version of a row, or the merge of several. It is meant to be cleared and reused, which saves allocations. To
/// build a row, push its clustering values (none for statics), put cells in any order, and call [`Row::reconcile`].
#[derive(Clone, Debug, Default)]
pub struct Row {
    key: Key,
    /// Where the wire bytes of each clustering value lie in `bytes`. The key cannot replace them: the decimals 1.0
    /// and 1.00 have the same key form.
    clustering: SmallVec<[Range<u32>; 4]>,
    slots: Vec<Slot>,
    bytes: Vec<u8>,
}

/// Decoding reserves room for this many cells at once.
const USUAL_CELLS: usize = 8;
const HAS_PATH: u64 = 1;
const HAS_STAMP: u64 = 2;

impl Row {
    #[inline]
    pub fn clear(&mut self) {
        self.key.clear();
        self.clustering.clear();
        self.slots.clear();
        self.bytes.clear();
    }

    /// Makes this row a copy of `other`, and reuses its own buffers for that.
    pub fn copy_from(&mut self, other: &Self) {
        self.clear();
        self.key.extend_from_slice(&other.key);
        self.clustering.extend(other.clustering.iter().cloned());
        self.slots.extend_from_slice(&other.slots);
        self.bytes.extend_from_slice(&other.bytes);
    }

    pub fn push_clustering(&mut self, column: &Column, value: &[u8]) {
        write_clustering(column, value, &mut self.key);
        self.push_clustering_with(|bytes| bytes.extend_from_slice(value));
    }

    #[inline]
    pub(in crate::storage) fn set_key(&mut self, key: &[u8]) {
        self.key.clear();
        self.key.extend_from_slice(key);
    }

    /// Adds a clustering value whose key form is already in the key.
    #[inline]
    pub(in crate::storage) fn push_clustering_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len() as u32;
        write(&mut self.bytes);
        self.clustering.push(start..self.bytes.len() as u32);
    }

    /// Adds a value of a single-cell column or, with a tombstone's stamp, a deletion of any column. A tombstone in
    /// [`ColumnId::ROW_DELETION`] deletes the row, and an empty value in [`ColumnId::ROW_MARKER`] is its marker.
    #[inline]
    pub fn put(&mut self, column: ColumnId, stamp: Stamp, value: &[u8]) {
        self.put_with(column, &[], stamp, |bytes| types::append(bytes, value));
    }

    #[inline]
    pub fn put_cell(&mut self, cell: Cell) {
        self.put_with(cell.column, cell.path, cell.stamp, |bytes| types::append(bytes, cell.value));
    }

    #[inline]
    pub fn put_with(
        &mut self,
        column: ColumnId,
        path: &[u8],
        stamp: Stamp,
        value: impl FnOnce(&mut Vec<u8>),
    ) {
        let path_start = self.bytes.len() as u32;
        if !path.is_empty() {
            self.bytes.extend_from_slice(path);
        }
        let value_start = self.bytes.len() as u32;
        value(&mut self.bytes);
        self.slots.push(Slot { stamp, column, path_start, value_start, end: self.bytes.len() as u32 });
    }

    /// Orders the cells, keeps the winning version of each, and drops those that the row's deletion
    /// or their collection's covers.
    pub fn reconcile(&mut self) {
        let bytes = &self.bytes;
        if !self.slots.is_sorted_by(|a, b| a.column < b.column) {
            self.slots.sort_by(|a, b| {
                let (a, b) = (a.cell(bytes), b.cell(bytes));
                let winner_first = || (b.stamp.precedence(), b.value).cmp(&(a.stamp.precedence(), a.value));
                (a.column, a.path).cmp(&(b.column, b.path)).then_with(winner_first)
            });
            self.slots.dedup_by(|next, kept| {
                next.column == kept.column && next.cell(bytes).path == kept.cell(bytes).path
            });
            let mut cleared = None;
            self.slots.retain(|slot| {
                if slot.path_start == slot.value_start {
                    cleared = slot.stamp.tombstone.then_some((slot.column, slot.stamp.written));
                    return true;
                }
                !cleared
                    .is_some_and(|(column, through)| column == slot.column && slot.stamp.written <= through)
            });
        }
        if let Some(deletion) = self.deletion() {
            self.slots.retain(|slot| {
                slot.column == ColumnId::ROW_DELETION || slot.stamp.written > deletion.written
            });
        }
    }

    /// Merges in another version of the same row.
    pub fn merge(&mut self, other: &Self) {
        self.absorb(other);
        self.reconcile();
    }

    /// Adds the cells of another version of the same row. One [`Self::reconcile`] must follow the last of these.
    pub fn absorb(&mut self, other: &Self) {
        // Equal keys can have different wire bytes. Any fixed choice makes the result repeatable.
        if other.clustering().gt(self.clustering()) {
            self.clustering.clear();
            for value in other.clustering() {
                self.push_clustering_with(|bytes| bytes.extend_from_slice(value));
            }
        }
        other.cells().for_each(|cell| self.put_cell(cell));
    }

    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(ColumnId, &Stamp) -> bool) {
        self.slots.retain(|slot| keep(slot.column, &slot.stamp));
    }

    /// Drops the cells that were written at `through` or earlier, as a deletion at that time does.
    pub fn delete_through(&mut self, through: WriteTime) {
        self.retain(|_, stamp| stamp.written > through);
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn clustering(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.clustering.iter().map(|span| &self.bytes[span.start as usize..span.end as usize])
    }

    #[inline]
    pub fn clustering_value(&self, position: usize) -> Option<&[u8]> {
        self.clustering.get(position).map(|span| &self.bytes[span.start as usize..span.end as usize])
    }

    pub fn has_cells(&self) -> bool {
        !self.slots.is_empty()
    }

    /// The cells, sorted by column id and then by path once the row is reconciled.
    #[inline]
    pub fn cells(&self) -> impl ExactSizeIterator<Item = Cell<'_>> + Clone {
        self.slots.iter().map(|slot| slot.cell(&self.bytes))
    }

    #[inline]
    pub(in crate::storage) fn column_ids(&self) -> impl Iterator<Item = ColumnId> {
        self.slots.iter().map(|slot| slot.column)
    }

    /// The stamp that all its cells have, if they have one and none is an element of a collection. An INSERT of scalars
    /// makes such a row, and its cells then need no comparing one by one.
    #[inline]
    pub(in crate::storage) fn uniform_stamp(&self) -> Option<&Stamp> {
        let stamp = &self.slots.first()?.stamp;
        self.slots
            .iter()
            .all(|slot| slot.stamp == *stamp && slot.path_start == slot.value_start)
            .then_some(stamp)
    }

    /// The column and value of each cell that is no tombstone.
    #[inline]
    pub(in crate::storage) fn values(&self) -> impl Iterator<Item = (ColumnId, &[u8])> {
        self.slots
            .iter()
            .filter(|slot| !slot.stamp.tombstone)
            .map(|slot| (slot.column, slot.value(&self.bytes)))
    }

    #[inline]
    pub fn stamps(&self) -> impl Iterator<Item = &Stamp> + Clone {
        self.slots.iter().map(|slot| &slot.stamp)
    }

    #[inline]
    pub fn cells_of(&self, column: ColumnId) -> impl Iterator<Item = Cell<'_>> + Clone {
        let from = &self.slots[self.slots.partition_point(|slot| slot.column < column)..];
        from.iter().take_while(move |slot| slot.column == column).map(|slot| slot.cell(&self.bytes))
    }

    /// The bytes of a single-cell column.
    #[inline(always)]
    pub fn value(&self, column: ColumnId) -> Option<&[u8]> {
        // Most rows have one cell for each column from this one to their last.
        let from_end = self.slots.last()?.column.0.checked_sub(column.0)? as usize;
        let guess =
            self.slots.len().checked_sub(from_end + 1).filter(|index| self.slots[*index].column == column);
        let index = guess.or_else(|| self.slots.binary_search_by_key(&column, |slot| slot.column).ok())?;
        Some(self.slots[index].value(&self.bytes))
    }

    #[inline]
    pub fn deletion(&self) -> Option<Stamp> {
        self.slots.first().filter(|slot| slot.column == ColumnId::ROW_DELETION).map(|slot| slot.stamp)
    }

    pub fn oldest_write(&self) -> Option<WriteTime> {
        self.stamps().map(|stamp| stamp.written).min()
    }

    pub fn newest_write(&self) -> Option<WriteTime> {
        self.stamps().map(|stamp| stamp.written).max()
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.len() + self.slots.len() * size_of::<Slot>()
    }

    /// The form in the commit log, the memtable and partition headers:
    ///
    /// `key: bytes | count: varint | clustering value: bytes … | cell …`
    ///
    /// A cell is `column << 2 | flags: varint`, its stamp unless it repeats the one before, its path
    /// unless that is empty, and its value. The cells run to the end.
    pub(in crate::storage) fn encode(&self, out: &mut Vec<u8>) {
        out.put_bytes(&self.key);
        out.put_varint(self.clustering.len() as u64);
        self.clustering().for_each(|value| out.put_bytes(value));
        let mut previous: Option<&Stamp> = None;
        for slot in &self.slots {
            let (has_stamp, has_path) = (previous != Some(&slot.stamp), slot.path_start != slot.value_start);
            let flags = u64::from(has_stamp) * HAS_STAMP + u64::from(has_path) * HAS_PATH;
            out.put_varint(u64::from(slot.column.0) << 2 | flags);
            if has_stamp {
                slot.stamp.encode(previous.map_or(WriteTime(0), |stamp| stamp.written), out);
                previous = Some(&slot.stamp);
            }
            if has_path {
                out.put_bytes(slot.cell(&self.bytes).path);
            }
            out.put_bytes(slot.value(&self.bytes));
        }
    }

    #[inline]
    pub(in crate::storage) fn encoded_key(encoded: &[u8]) -> &[u8] {
        Decoder(encoded).bytes().unwrap_or_default()
    }

    /// Finds the value of a clustering column or a regular single-cell column in an encoded row, without decoding
    /// the rest. A tombstone gives the empty value.
    #[inline]
    pub(in crate::storage) fn encoded_value<'a>(
        encoded: &'a [u8],
        column: &Column,
    ) -> Decoded<Option<&'a [u8]>> {
        let mut input = Decoder(encoded);
        input.bytes()?;
        for place in 0..input.number()? {
            let value = input.bytes()?;
            if matches!(column.kind, ColumnKind::Clustering { position, .. } if position == place) {
                return Ok(Some(value));
            }
        }
        while !input.is_empty() {
            let header = input.varint()?;
            if header & HAS_STAMP != 0 {
                Stamp::decode(WriteTime(0), &mut input)?;
            }
            if header & HAS_PATH != 0 {
                input.bytes()?;
            }
            let value = input.bytes()?;
            if header >> 2 >= u64::from(column.id.0) {
                return Ok(Some(value).filter(|_| header >> 2 == u64::from(column.id.0)));
            }
        }
        Ok(None)
    }

    /// Replaces this row with an encoded one.
    pub(in crate::storage) fn decode(&mut self, encoded: &[u8]) -> Decoded<()> {
        self.clear();
        self.bytes.extend_from_slice(encoded);
        self.slots.reserve(USUAL_CELLS);
        let mut input = Decoder(encoded);
        let span = |input: &mut Decoder| {
            let len = input.bytes()?.len();
            let end = encoded.len() - input.0.len();
            Ok((end - len) as u32..end as u32)
        };
        self.key.extend_from_slice(input.bytes()?);
        for _ in 0..input.varint()? {
            self.clustering.push(span(&mut input)?);
        }
        let (mut stamp, mut is_stamped) = (Stamp::live(WriteTime(0), 0, UnixSeconds(0)), false);
        while !input.is_empty() {
            let header = input.varint()?;
            let column = ColumnId(u32::try_from(header >> 2).map_err(|_| Malformed)?);
            if header & HAS_STAMP != 0 {
                (stamp, is_stamped) = (Stamp::decode(stamp.written, &mut input)?, true);
            }
            ensure(is_stamped)?;
            if header & HAS_PATH != 0 {
                self.put_cell(Cell { column, path: input.bytes()?, stamp, value: input.bytes()? });
            } else {
                let Range { start, end } = span(&mut input)?;
                self.slots.push(Slot { stamp, column, path_start: start, value_start: start, end });
            }
        }
        Ok(())
    }
}
