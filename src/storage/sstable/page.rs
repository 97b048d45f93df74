//! An index page: the middle level of an SSTable's index.
//!
//! It lists some consecutive blocks with their summaries, and the *pieces* in them. A piece is the rows that
//! one partition has in one block. The page is compressed as a whole:
//!
//! ```text
//! page = count: varint | (extent | summary | pieces: varint) … for each block
//!        | rows of each piece: integers | partition keys: keys | first keys: keys | last keys: keys
//! ```
//!
//! `Strings::encode_keys` describes `keys`. Tokens are not stored, but computed from the partition keys. A
//! reader ignores any further bytes, so a later release can add sections.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use super::encoding::{MAX_VALUES, ReadIntegers, Strings, compress, decompress, integers};
use super::tokens::Tokens;
use crate::storage::codec::{Decoded, Decoder, Encoder, ensure};
use crate::storage::files::Extent;
use crate::storage::row::{PartitionKey, compare_keys, partition_point};
use crate::storage::summary::Summary;
use crate::types;

#[derive(Default)]
pub struct Page {
    pub blocks: Vec<BlockEntry>,
    /// This and the next four fields have one entry for each piece.
    tokens: Tokens,
    partitions: Strings,
    firsts: Strings,
    lasts: Strings,
    /// The index of each piece's block, and the piece's rows in that block.
    locations: Vec<(u32, Range<u32>)>,
    /// How many of the page's blocks scans have had to open because it has no [vectors](super::vector). They
    /// are built once this shows that they would pay off.
    pub blocks_scanned: AtomicUsize,
}

pub struct BlockEntry {
    pub extent: Extent,
    pub summary: Summary,
    pub pieces: Range<usize>,
}

/// The rows of one partition in one block.
///
/// A piece has its own first and last clustering key. The block's bounds say little about one partition if
/// the partitions' keys are unrelated, as with a sequence number for each.
pub struct Piece<'a> {
    /// The piece's index in its page.
    pub index: usize,
    pub token: i64,
    pub partition: &'a [u8],
    pub first: &'a [u8],
    pub last: &'a [u8],
    pub block: &'a BlockEntry,
    pub block_index: usize,
    pub rows: Range<usize>,
}

impl Piece<'_> {
    pub fn partition_key(&self) -> PartitionKey {
        PartitionKey::with_token(self.token, self.partition)
    }
}

impl Page {
    pub fn pieces(&self) -> usize {
        self.tokens.len()
    }

    #[inline(always)]
    pub fn piece(&self, index: usize) -> Piece<'_> {
        let (block, rows) = &self.locations[index];
        Piece {
            index,
            token: self.tokens[index],
            partition: self.partitions.get(index),
            first: self.firsts.get(index),
            last: self.lasts.get(index),
            block: &self.blocks[*block as usize],
            block_index: *block as usize,
            rows: rows.start as usize..rows.end as usize,
        }
    }

    /// Whether a piece belongs to the partition.
    #[inline]
    pub fn is_of(&self, piece: usize, partition: &PartitionKey) -> bool {
        self.tokens[piece] == partition.token() && self.partitions.get(piece) == partition.bytes()
    }

    /// The pieces of a partition, or the empty range where they would be.
    #[inline]
    pub fn pieces_of(&self, partition: &PartitionKey) -> Range<usize> {
        let Range { start, end } = self.tokens.equal_range(partition.token());
        if start < end {
            // This only prefetches what the caller will need of the piece. The fields lie far apart in
            // memory, and loading them together lets the waits overlap.
            let Piece { partition, first, last, block, .. } = self.piece(start);
            let touch = |key: &[u8]| u64::from(key.first().copied().unwrap_or(0));
            std::hint::black_box(
                touch(partition) ^ touch(first) ^ touch(last) ^ block.extent.len ^ block.summary.rows,
            );
        }
        let order = |index| compare_keys(self.partitions.get(index), partition.bytes());
        let start = partition_point(start..end, |index| order(index).is_lt());
        start..partition_point(start..end, |index| order(index).is_le())
    }

    /// Narrows a partition's `pieces` to those that may hold a key from `start` up to but not including
    /// `end`.
    #[inline]
    pub fn narrow(&self, pieces: Range<usize>, start: &[u8], end: &[u8]) -> Range<usize> {
        let from =
            partition_point(pieces.clone(), |index| compare_keys(self.lasts.get(index), start).is_lt());
        from..partition_point(from..pieces.end, |index| compare_keys(self.firsts.get(index), end).is_lt())
    }

    /// How many of the page's rows come before a piece, or before its end.
    pub fn rows_before(&self, piece: usize) -> usize {
        let (block, within) = self
            .locations
            .get(piece)
            .map_or((self.blocks.len(), 0), |(block, rows)| (*block as usize, rows.start));
        self.blocks[..block].iter().map(|block| block.summary.rows as usize).sum::<usize>() + within as usize
    }

    /// Numbers the partitions of these pieces from 0. Returns the number for each of their rows, and the first piece
    /// of each partition.
    pub fn number_partitions(&self, pieces: Range<usize>, rows: usize) -> (Vec<u32>, Vec<usize>) {
        let (mut numbers, mut firsts) = (Vec::with_capacity(rows), Vec::with_capacity(pieces.len()));
        for index in pieces {
            let continues = |first: &usize| {
                self.tokens[index] == self.tokens[*first]
                    && self.partitions.get(index) == self.partitions.get(*first)
            };
            if !firsts.last().is_some_and(continues) {
                firsts.push(index);
            }
            numbers.resize(numbers.len() + self.locations[index].1.len(), firsts.len() as u32 - 1);
        }
        (numbers, firsts)
    }

    pub fn push_piece(&mut self, partition: &PartitionKey, first: &[u8], last: &[u8], rows: Range<u32>) {
        self.tokens.push(partition.token());
        self.partitions.push(partition.bytes());
        self.firsts.push(first);
        self.lasts.push(last);
        self.locations.push((self.blocks.len() as u32, rows));
    }

    /// Adds the block that holds the pieces pushed since the last one.
    pub fn push_block(&mut self, extent: Extent, summary: Summary) {
        let pieces = self.blocks.last().map_or(0, |block| block.pieces.end)..self.pieces();
        self.blocks.push(BlockEntry { extent, summary, pieces });
    }

    pub fn heap_bytes(&self) -> usize {
        let blocks: usize =
            self.blocks.iter().map(|block| size_of_val(block) + block.summary.heap_bytes()).sum();
        let strings: usize =
            [&self.partitions, &self.firsts, &self.lasts].map(Strings::heap_bytes).iter().sum();
        blocks + strings + size_of_val(&self.tokens[..]) + size_of_val(&self.locations[..])
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut plain = Vec::new();
        plain.put_varint(self.blocks.len() as u64);
        for block in &self.blocks {
            block.extent.encode(&mut plain);
            block.summary.encode(&mut plain);
            plain.put_varint(block.pieces.len() as u64);
        }
        integers::encode(
            &self.locations.iter().map(|(_, rows)| rows.len() as i64).collect::<Vec<_>>(),
            &mut plain,
        );
        [&self.partitions, &self.firsts, &self.lasts]
            .into_iter()
            .for_each(|strings| strings.encode_keys(&mut plain));
        let mut stored = Vec::new();
        compress(&plain, &mut stored);
        stored
    }

    pub fn decode(stored: Vec<u8>) -> Decoded<Self> {
        Self::decode_with(&stored, integers::decode, Strings::decode_keys)
    }

    /// Decodes a page with the decoders for integers and keys of its format version.
    pub(super) fn decode_with(
        stored: &[u8],
        integers: impl ReadIntegers,
        keys: impl Fn(usize, &mut Decoder) -> Decoded<Strings>,
    ) -> Decoded<Self> {
        let plain = decompress(stored)?;
        let mut input = Decoder(&plain);
        let mut count = 0;
        let blocks = input.list(|input| {
            let (extent, summary) = (Extent::decode(input)?, Summary::decode(input)?);
            let pieces = count..count + usize::from(input.number::<u16>()?);
            count = pieces.end;
            Ok(BlockEntry { extent, summary, pieces })
        })?;
        let lengths = integers(count, &mut input)?;
        let mut locations = Vec::with_capacity(count);
        for (index, block) in blocks.iter().enumerate() {
            let mut end = 0;
            for len in &lengths[block.pieces.clone()] {
                ensure((1..=MAX_VALUES as i64).contains(len))?;
                locations.push((index as u32, end..end + *len as u32));
                end += *len as u32;
            }
            ensure(u64::from(end) == block.summary.rows && end > 0)?;
        }
        let partitions = keys(count, &mut input)?;
        let (firsts, lasts) = (keys(count, &mut input)?, keys(count, &mut input)?);
        let page = Self {
            tokens: partitions.iter().map(types::token).collect(),
            blocks,
            partitions,
            firsts,
            lasts,
            locations,
            blocks_scanned: AtomicUsize::new(0),
        };
        // A read could loop for ever over pieces that are out of order, so they count as damage.
        let bounds = (0..count).map(|index| page.piece(index));
        ensure(
            count > 0
                && bounds.flat_map(|p| [p.first, p.last].map(|key| (p.token, p.partition, key))).is_sorted(),
        )?;
        Ok(page)
    }
}
