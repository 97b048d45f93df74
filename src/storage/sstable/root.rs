//! The root of an SSTable's index: the list of its index pages and header blocks, and its Bloom filters.
//!
//! It is stored in sections of the file's footer, and is cached whole.
//!
//! ```text
//! PAGES           compressed: count: varint | (extent | first: position | last: position | summary) …
//! ROW_FILTER      Bloom filter
//! HEADER_BLOCKS   count: varint | (last partition key: bytes | extent) …
//! HEADER_FILTER   Bloom filter
//! KEY_INDEX       see key_index.rs
//! TOTALS          see totals.rs
//!
//! position = partition key: bytes | clustering key: bytes
//! ```

use std::ops::Range;
use std::sync::OnceLock;

use super::bloom::Bloom;
use super::encoding::{compress, decompress};
use super::key_index::KeyLeafEntry;
use super::tokens::Tokens;
use super::totals::FileTotals;
use crate::storage::codec::{Decoded, Decoder, Encoder, ensure};
use crate::storage::files::{Extent, Sections};
use crate::storage::row::{PartitionKey, compare_keys};
use crate::storage::summary::{Summary, SummaryBuilder};
use crate::types::Key;

/// The tags of the footer's sections.
pub mod section {
    pub const PAGES: u8 = 1;
    pub const ROW_FILTER: u8 = 2;
    pub const HEADER_BLOCKS: u8 = 3;
    pub const HEADER_FILTER: u8 = 4;
    /// A copy of the metadata in the manifest. With `TABLE`, it lets the file be inspected or salvaged alone.
    pub const META: u8 = 5;
    /// The table's definition, as compressed JSON.
    pub const TABLE: u8 = 6;
    /// Only files of tiny partitions have this section.
    pub const KEY_INDEX: u8 = 7;
    /// A file may lack this section.
    pub const TOTALS: u8 = 8;
}

pub struct Root {
    pub pages: Vec<PageEntry>,
    /// The token of each page's last row.
    pub last_tokens: Tokens,
    /// A filter of the partitions that have rows.
    pub row_filter: Bloom,
    /// The last partition and the extent of each header block.
    pub header_blocks: Vec<(PartitionKey, Extent)>,
    /// A filter of the partitions that have a partition header.
    pub header_filter: Bloom,
    /// Empty unless the file has a [key index](super::key_index).
    pub key_leaves: Vec<KeyLeafEntry>,
    pub totals: Option<FileTotals>,
    /// The summaries of [`Self::page_groups`]. They are not stored.
    pub group_summaries: OnceLock<Vec<Summary>>,
}

/// A row's partition key and clustering key, by which the file is sorted.
pub type Position = (PartitionKey, Key);

pub struct PageEntry {
    pub extent: Extent,
    pub first: Position,
    pub last: Position,
    pub summary: Summary,
}

impl Root {
    pub fn last_tokens_of(pages: &[PageEntry]) -> Tokens {
        pages.iter().map(|page| page.last.0.token()).collect()
    }

    /// The summaries of groups of neighbouring pages, which form a level of the tree above the pages.
    ///
    /// A file of tiny partitions has thousands of pages. A search by value would have to weigh every one of them
    /// before it opened the best. With about the square root of that many groups, it weighs far fewer.
    pub fn page_groups(&self) -> &[Summary] {
        self.group_summaries.get_or_init(|| {
            let mut builder = SummaryBuilder::default();
            let summarize = |pages: &[PageEntry]| {
                pages.iter().for_each(|page| builder.absorb(&page.summary));
                builder.take()
            };
            self.pages.chunks(self.pages_per_group()).map(summarize).collect()
        })
    }

    pub fn pages_of_group(&self, group: usize) -> Range<usize> {
        let size = self.pages_per_group();
        group * size..self.pages.len().min((group + 1) * size)
    }

    fn pages_per_group(&self) -> usize {
        self.pages.len().isqrt().max(1)
    }

    /// The pages that may hold rows of a partition from `start` up to but not including `end`.
    #[inline]
    pub fn pages_of(&self, partition: &PartitionKey, start: &[u8], end: &[u8]) -> Range<usize> {
        let is_before = |(at, key): &Position, bound: &[u8]| {
            at.cmp(partition).then_with(|| compare_keys(key, bound)).is_lt()
        };
        // The partition can only be in the pages that end with its token, and in the one page after them.
        let ending = self.last_tokens.equal_range(partition.token());
        let near = &self.pages[..self.pages.len().min(ending.end + 1)];
        let from = ending.start + near[ending].partition_point(|page| is_before(&page.last, start));
        from..from + near[from..].partition_point(|page| is_before(&page.first, end))
    }

    /// The one header block that may hold the partition's header, or `None` if the file surely has no such
    /// header.
    pub fn header_block_of(&self, partition: &PartitionKey) -> Option<Extent> {
        let blocks = Some(&self.header_blocks).filter(|_| self.header_filter.may_hold(partition.token()))?;
        blocks.get(blocks.partition_point(|(last, _)| last < partition)).map(|(_, extent)| *extent)
    }

    pub fn heap_bytes(&self) -> usize {
        let summaries: usize = self.pages.iter().map(|page| page.summary.heap_bytes()).sum();
        let filters = self.row_filter.bytes().len() + self.header_filter.bytes().len();
        let positions = self.pages.iter().flat_map(|page| [&page.first, &page.last]);
        let keys = positions.flat_map(|(partition, key)| [partition.bytes(), key]);
        let keys = keys.chain(self.header_blocks.iter().map(|(last, _)| last.bytes()));
        let keys = keys.chain(self.key_leaves.iter().flat_map(|leaf| [&leaf.first[..], &leaf.last]));
        let long_keys: usize = keys.map(<[u8]>::len).filter(|len| *len > Key::new().inline_size()).sum();
        // The groups are counted before they are made, since the cache weighs an entry only once.
        let groups = (self.pages.len() * size_of::<Summary>() + summaries) / self.pages_per_group();
        size_of_val(&self.pages[..])
            + groups
            + size_of_val(&self.last_tokens[..])
            + long_keys
            + summaries
            + size_of_val(&self.header_blocks[..])
            + size_of_val(&self.key_leaves[..])
            + filters
            + self.totals.as_ref().map_or(0, FileTotals::heap_bytes)
    }

    pub fn encode(&self, footer: &mut Sections) {
        let mut pages = Vec::new();
        pages.put_varint(self.pages.len() as u64);
        for page in &self.pages {
            page.extent.encode(&mut pages);
            for (partition, key) in [&page.first, &page.last] {
                pages.put_bytes(partition.bytes());
                pages.put_bytes(key);
            }
            page.summary.encode(&mut pages);
        }
        footer.put(section::PAGES, |out| compress(&pages, out));
        footer.put(section::ROW_FILTER, |out| out.extend_from_slice(self.row_filter.bytes()));
        footer.put(section::HEADER_BLOCKS, |out| {
            out.put_varint(self.header_blocks.len() as u64);
            for (last, extent) in &self.header_blocks {
                out.put_bytes(last.bytes());
                extent.encode(out);
            }
        });
        footer.put(section::HEADER_FILTER, |out| out.extend_from_slice(self.header_filter.bytes()));
        if let Some(totals) = &self.totals {
            footer.put(section::TOTALS, |out| totals.encode(out));
        }
        if !self.key_leaves.is_empty() {
            footer.put(section::KEY_INDEX, |out| KeyLeafEntry::encode_all(&self.key_leaves, out));
        }
    }

    pub fn decode(footer: &Sections) -> Decoded<Self> {
        let partition = |input: &mut Decoder| input.bytes().map(PartitionKey::from_bytes);
        let position = |input: &mut Decoder| Ok((partition(input)?, Key::from_slice(input.bytes()?)));
        let pages = Decoder(&decompress(footer.find(section::PAGES)?.0)?).list(|input| {
            let (extent, first, last) = (Extent::decode(input)?, position(input)?, position(input)?);
            Ok(PageEntry { extent, first, last, summary: Summary::decode(input)? })
        })?;
        ensure(pages.iter().flat_map(|page| [&page.first, &page.last]).is_sorted())?;
        Ok(Self {
            last_tokens: Self::last_tokens_of(&pages),
            pages,
            group_summaries: OnceLock::new(),
            totals: footer
                .find(section::TOTALS)
                .ok()
                .map(|mut it| FileTotals::decode(&mut it))
                .transpose()?,
            row_filter: Bloom::decode(footer.find(section::ROW_FILTER)?.0)?,
            header_blocks: footer
                .find(section::HEADER_BLOCKS)?
                .list(|i| Ok((partition(i)?, Extent::decode(i)?)))?,
            header_filter: Bloom::decode(footer.find(section::HEADER_FILTER)?.0)?,
            key_leaves: footer
                .find(section::KEY_INDEX)
                .map_or(Ok(Vec::new()), |mut it| KeyLeafEntry::decode_all(&mut it))?,
        })
    }
}
