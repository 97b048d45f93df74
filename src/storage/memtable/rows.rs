//! The rows of one partition in memory: encoded, in sorted chunks that are copied on write.
//!
//! A snapshot shares the chunks. Their list is persistent, so a writer that finds them shared copies only a path
//! through that list, and the one chunk that it changes.

use std::sync::Arc;

use imbl::Vector;

use crate::storage::codec::Decoded;
use crate::storage::row::{Row, compare_keys, partition_point};

const CHUNK_ROWS: usize = 64;
const CHUNK_BYTES: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Rows {
    /// The chunks in key order. None is empty. A time series grows at one end or the other, where this list is quickest.
    chunks: Arc<Vector<Arc<Chunk>>>,
}

/// A row's place, or the place after the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowPosition {
    chunk: usize,
    slot: usize,
}

#[derive(Clone, Default)]
struct Chunk {
    /// Where each row starts and ends in `bytes`, in key order.
    slots: Vec<(u32, u32)>,
    /// The encoded rows in the order in which they were written, including versions that have been replaced.
    bytes: Vec<u8>,
}

impl Chunk {
    fn of<'a>(rows: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let bytes = Vec::with_capacity(rows.clone().map(<[u8]>::len).sum());
        let mut chunk = Self { slots: Vec::new(), bytes };
        rows.for_each(|row| chunk.insert(chunk.slots.len(), row));
        chunk
    }

    #[inline]
    fn at(&self, (start, end): (u32, u32)) -> &[u8] {
        &self.bytes[start as usize..end as usize]
    }

    fn rows(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.slots.iter().map(|slot| self.at(*slot))
    }

    #[inline]
    fn key(&self, slot: usize) -> &[u8] {
        Row::encoded_key(self.at(self.slots[slot]))
    }

    #[inline]
    fn last_key(&self) -> &[u8] {
        self.key(self.slots.len() - 1)
    }

    fn insert(&mut self, slot: usize, encoded: &[u8]) {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(encoded);
        self.slots.insert(slot, (start, self.bytes.len() as u32));
    }

    fn is_full(&self) -> bool {
        self.slots.len() >= CHUNK_ROWS || self.bytes.len() >= CHUNK_BYTES
    }

    fn heap_bytes(&self) -> usize {
        size_of::<Self>() + 32 + self.bytes.capacity() + self.slots.capacity() * size_of::<(u32, u32)>()
    }
}

impl Rows {
    pub fn end(&self) -> RowPosition {
        RowPosition { chunk: self.chunks.len(), slot: 0 }
    }

    /// The position of the first row whose key is at least `bound`.
    #[inline]
    pub fn seek(&self, bound: &[u8]) -> RowPosition {
        let is_before = |key: &[u8]| compare_keys(key, bound).is_lt();
        match (self.chunks.front(), self.chunks.back()) {
            // The bounds of a whole partition need no look at a row, which is seldom in the processor's cache.
            _ if bound.is_empty() => RowPosition::default(),
            _ if bound == [0xFF] => self.end(),
            (Some(first), _) if !is_before(first.key(0)) => RowPosition::default(),
            (_, Some(last)) if !is_before(last.last_key()) => {
                let index = self.first_chunk_not(|chunk| is_before(chunk.last_key()));
                let chunk = &self.chunks[index];
                RowPosition {
                    chunk: index,
                    slot: chunk.slots.partition_point(|slot| is_before(Row::encoded_key(chunk.at(*slot)))),
                }
            }
            _ => self.end(),
        }
    }

    /// A binary search that first tries both ends, near which most rows of a time series land.
    #[inline]
    fn first_chunk_not(&self, is_before: impl Fn(&Chunk) -> bool) -> usize {
        const NEAR: usize = 8;
        let (mut start, mut end) = (0, self.chunks.len());
        if end > 4 * NEAR {
            if !is_before(&self.chunks[NEAR]) {
                end = NEAR;
            } else if is_before(&self.chunks[end - NEAR]) {
                start = end - NEAR;
            }
        }
        partition_point(start..end, |index| is_before(&self.chunks[index]))
    }

    #[inline]
    pub fn after(&self, position: RowPosition) -> RowPosition {
        match position.slot + 1 {
            slot if slot < self.chunks[position.chunk].slots.len() => RowPosition { slot, ..position },
            _ => RowPosition { chunk: position.chunk + 1, slot: 0 },
        }
    }

    #[inline]
    pub fn before(&self, position: RowPosition) -> RowPosition {
        match position.slot.checked_sub(1) {
            Some(slot) => RowPosition { slot, ..position },
            None => RowPosition {
                chunk: position.chunk - 1,
                slot: self.chunks[position.chunk - 1].slots.len() - 1,
            },
        }
    }

    #[inline]
    pub fn key(&self, position: RowPosition) -> &[u8] {
        self.chunks[position.chunk].key(position.slot)
    }

    /// Replaces `row` with the one at `position`.
    #[inline]
    pub fn read(&self, position: RowPosition, row: &mut Row) {
        row.decode(self.encoded(position)).expect("it was decoded on the way in");
    }

    #[inline]
    pub fn encoded(&self, position: RowPosition) -> &[u8] {
        let chunk = &self.chunks[position.chunk];
        chunk.at(chunk.slots[position.slot])
    }

    pub fn first(&self) -> Option<&[u8]> {
        self.chunks.front().map(|chunk| chunk.at(chunk.slots[0]))
    }

    pub fn find(&self, key: &[u8]) -> Option<RowPosition> {
        Some(self.seek(key)).filter(|position| *position < self.end() && self.key(*position) == key)
    }

    /// The positions of all rows, in key order.
    pub fn positions(&self) -> impl Iterator<Item = RowPosition> {
        let slots = |(chunk, rows): (usize, &Arc<Chunk>)| {
            (0..rows.slots.len()).map(move |slot| RowPosition { chunk, slot })
        };
        self.chunks.iter().enumerate().flat_map(slots)
    }

    /// Adds a row, given both decoded and encoded. If a row with its key is there, the two are merged. Returns the
    /// bytes of memory that this added, and the merged row if there was a merge. `position` is where [`Self::seek`]
    /// finds its key.
    pub fn insert(
        &mut self,
        mut position: RowPosition,
        row: &Row,
        encoded: &[u8],
    ) -> Decoded<(usize, Option<Row>)> {
        let (is_last, replaces) =
            (position == self.end(), position < self.end() && self.key(position) == row.key());
        let chunks = Arc::make_mut(&mut self.chunks);
        if let (true, Some(last)) = (is_last, chunks.back()) {
            position = RowPosition { chunk: chunks.len() - 1, slot: last.slots.len() };
        }
        let is_at_edge = !replaces && (is_last || position == RowPosition::default());
        if is_at_edge && chunks.get(position.chunk).is_none_or(|chunk| chunk.is_full()) {
            // The next chunk is likely to need what the full one did.
            let like = chunks.get(position.chunk).filter(|full| full.slots.len() >= CHUNK_ROWS);
            let (slots, bytes) =
                like.map_or((0, 0), |full| (CHUNK_ROWS, full.bytes.len() + full.bytes.len() / 32));
            let mut chunk = Chunk { slots: Vec::with_capacity(slots), bytes: Vec::with_capacity(bytes) };
            chunk.insert(0, encoded);
            let added = chunk.heap_bytes();
            chunks.insert(if is_last { chunks.len() } else { 0 }, Arc::new(chunk));
            return Ok((added, None));
        }
        let chunk = Arc::make_mut(&mut chunks[position.chunk]);
        let before = chunk.heap_bytes();
        let mut merged = replaces.then(Row::default);
        if let Some(merged) = &mut merged {
            let mut bytes = Vec::with_capacity(2 * encoded.len());
            merged.decode(chunk.at(chunk.slots[position.slot]))?;
            merged.merge(row);
            merged.encode(&mut bytes);
            chunk.slots.remove(position.slot);
            chunk.insert(position.slot, &bytes);
            if chunk.bytes.len() > 2 * chunk.rows().map(<[u8]>::len).sum::<usize>() {
                *chunk = Chunk::of(chunk.rows());
            }
        } else {
            chunk.insert(position.slot, encoded);
        }
        let mut after = chunk.heap_bytes();
        if chunk.slots.len() > CHUNK_ROWS || (chunk.slots.len() > 1 && chunk.bytes.len() > 2 * CHUNK_BYTES) {
            let half = chunk.slots.len() / 2;
            let upper = Chunk::of(chunk.rows().skip(half));
            *chunk = Chunk::of(chunk.rows().take(half));
            after = chunk.heap_bytes() + upper.heap_bytes();
            chunks.insert(position.chunk + 1, Arc::new(upper));
        }
        Ok((after.saturating_sub(before), merged))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_stay_in_order_among_thousands_of_chunks_and_snapshots_do_not_change() {
        let (mut rows, mut random, mut keys) = (Rows::default(), fastrand::Rng::with_seed(1), Vec::new());
        let keys_of = |rows: &Rows| Vec::from_iter(rows.positions().map(|at| rows.key(at).to_vec()));
        let mut snapshots = Vec::new();
        for count in 0..150_000u32 {
            let number =
                [1 << 30 | random.u32(..1 << 29), (1 << 31) + count, (1 << 30) - count][random.usize(..3)];
            let (mut row, mut encoded) = (Row::default(), Vec::new());
            row.set_key(&number.to_be_bytes());
            row.encode(&mut encoded);
            rows.insert(rows.seek(row.key()), &row, &encoded).unwrap();
            keys.push(row.key().to_vec());
            snapshots.extend((count % 49_999 == 0).then(|| (rows.clone(), keys.clone())));
        }
        for (rows, mut keys) in snapshots {
            keys.sort();
            keys.dedup();
            assert!(keys_of(&rows) == keys && keys.iter().all(|key| rows.find(key).is_some()));
        }
    }
}
