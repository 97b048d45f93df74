//! Writes one SSTable from partition headers and rows that arrive in order.
//!
//! Blocks, index pages and header blocks are appended as they fill, so they are interleaved in the file, and
//! each index page follows its blocks. The key index, if there is one, and the footer with the
//! [root](super::root) come last. `files/writer.rs` describes how these parts are framed.

use std::sync::Arc;

use super::block_builder::BlockBuilder;
use super::bloom::Bloom;
use super::deletion_tree::DeletionNode;
use super::encoding::compress;
use super::header_block;
use super::key_index::KeyIndexBuilder;
use super::page::Page;
use super::root::{PageEntry, Root, section};
use super::{Origin, Sample, Sstable, SstableMeta};
use crate::error::Result;
use crate::storage::Sizes;
use crate::storage::files::{Extent, FileKind, FileStore, FileWriter, Sections};
use crate::storage::layout::Layout;
use crate::storage::row::{PartitionHeader, PartitionKey, Row, Slice, Stamp, compare_keys};
use crate::storage::summary::{BOUND_BYTES, Lifetime, SummaryBuilder};
use crate::types::Key;

const SAMPLES: usize = 16;
/// An index page ends once it has this many pieces, so that a page of many small partitions is quick to
/// decode.
const PAGE_PIECES: usize = 512;
const HEADER_BLOCK_BYTES: usize = 4 << 10;
/// This rate is low because every read of a partition asks the header filters, and nearly all find nothing.
const HEADER_FALSE_POSITIVE_RATE: f64 = 0.0005;

pub struct SstableWriter<'a> {
    layout: &'a Layout,
    sizes: Sizes,
    file: FileWriter,
    meta: SstableMeta,
    summary: SummaryBuilder,
    /// The least and greatest clustering key so far.
    key_bounds: Option<(Key, Key)>,
    /// The partition of the last partition header or row.
    partition: Option<PartitionKey>,

    block: BlockBuilder,
    /// The first clustering key of the open piece, and the index of that row in its block.
    piece: Option<(Key, u32)>,
    last_key: Key,
    page: Page,
    pages: Vec<PageEntry>,
    row_tokens: Vec<i64>,
    key_index: KeyIndexBuilder,

    /// The open header block, and its last partition.
    headers: (Vec<u8>, PartitionKey),
    header_blocks: Vec<(PartitionKey, Extent)>,
    header_tokens: Vec<i64>,

    /// The number of rows and partition headers so far, from which the samples are drawn.
    entries_seen: u64,
    random: fastrand::Rng,
    scratch: Vec<u8>,
}

impl<'a> SstableWriter<'a> {
    pub fn new(store: &Arc<FileStore>, layout: &'a Layout, sizes: Sizes, origin: Origin) -> Self {
        Self {
            layout,
            sizes,
            file: FileWriter::new(store, FileKind::Sstable),
            meta: SstableMeta { origin, ..SstableMeta::default() },
            summary: SummaryBuilder::default(),
            key_bounds: None,
            partition: None,
            block: BlockBuilder::default(),
            piece: None,
            last_key: Key::new(),
            page: Page::default(),
            pages: Vec::new(),
            row_tokens: Vec::new(),
            key_index: KeyIndexBuilder::new(&sizes),
            headers: Default::default(),
            header_blocks: Vec::new(),
            header_tokens: Vec::new(),
            entries_seen: 0,
            random: fastrand::Rng::with_seed(origin.run),
            scratch: Vec::new(),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.file.bytes()
    }

    pub fn partitions(&self) -> u64 {
        self.meta.partitions
    }

    /// Adds a partition header, which must come before the partition's rows.
    pub fn add_header(&mut self, partition: &PartitionKey, header: &PartitionHeader) -> Result<()> {
        self.enter_partition(partition);
        self.header_tokens.push(partition.token());
        for (slice, stamp) in header.deletions.iter() {
            self.meta.deletions.add(&stamp);
            let all = self.meta.deleted.take().unwrap_or_else(|| slice.clone());
            self.meta.deleted =
                Some(Slice { start: all.start.min(slice.start), end: all.end.max(slice.end) });
        }
        for cell in header.statics.cells() {
            self.meta.statics.add(&cell.stamp);
            if let Err(place) = self.meta.static_columns.binary_search(&cell.column) {
                self.meta.static_columns.insert(place, cell.column);
            }
        }
        self.sample(None, header.stamps());
        let deletions = DeletionNode::build(&header.deletions, &self.sizes, &mut self.file)?;
        header_block::encode(partition, &header.statics, &deletions, &mut self.headers.0);
        self.headers.1.clone_from(partition);
        if self.headers.0.len() >= HEADER_BLOCK_BYTES.min(self.sizes.block_bytes) {
            self.end_header_block()?;
        }
        Ok(())
    }

    /// Adds a row, which must be reconciled and have cells.
    pub fn add_row(&mut self, partition: &PartitionKey, row: &Row) -> Result<()> {
        let is_large = row.heap_bytes() >= self.sizes.large_row_bytes();
        if is_large {
            self.end_block()?;
        }
        let is_new_partition = self.enter_partition(partition);
        if self.row_tokens.last() != Some(&partition.token()) {
            self.row_tokens.push(partition.token());
        } else {
            assert!(
                is_new_partition || compare_keys(&self.last_key, row.key()).is_lt(),
                "rows must come in order"
            );
        }
        if self.piece.is_none() {
            self.piece = Some((Key::from_slice(row.key()), self.block.rows() as u32));
            self.block.start_partition(self.layout, partition);
        }
        self.last_key.clear();
        self.last_key.extend_from_slice(row.key());
        self.widen_key_bounds(row);
        self.key_index.add(row.key(), self.pages.len(), self.page.pieces(), self.meta.partitions);
        self.sample(Some(row.key()), row.stamps());
        self.block.add(self.layout, partition.token(), row);
        if is_large {
            // Many writers can be open at once, so none keeps buffers of this size.
            self.end_block()?;
            self.block.free_buffers();
            self.scratch = Vec::new();
        } else if self.block.rows() >= self.sizes.block_rows || self.block.bytes() >= self.sizes.block_bytes {
            self.end_block()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sstable> {
        self.end_block()?;
        self.end_page()?;
        self.end_header_block()?;
        self.meta.summary = self.summary.take();
        let root = Root {
            last_tokens: Root::last_tokens_of(&self.pages),
            pages: self.pages,
            group_summaries: Default::default(),
            totals: Some(self.block.totals),
            row_filter: Bloom::new(&self.row_tokens, self.layout.table.options.bloom_filter_fp_chance),
            header_blocks: self.header_blocks,
            header_filter: Bloom::new(&self.header_tokens, HEADER_FALSE_POSITIVE_RATE),
            key_leaves: self.key_index.finish(self.meta.partitions, &mut self.file)?,
        };
        let mut footer = Sections::default();
        root.encode(&mut footer);
        footer.put(section::META, |out| self.meta.encode(out));
        let table = serde_json::to_vec(&self.layout.table).expect("a table has a JSON form");
        footer.put(section::TABLE, |out| compress(&table, out));
        let sstable = Sstable::new(self.meta, self.file.finish(footer)?, Vec::new());
        sstable.cache_root(root);
        Ok(sstable)
    }

    /// Makes `partition` the current one, and returns whether it is new.
    fn enter_partition(&mut self, partition: &PartitionKey) -> bool {
        let is_new = self.partition.as_ref() != Some(partition);
        if is_new {
            assert!(self.partition.as_ref() < Some(partition), "partitions must come in order");
            self.end_piece();
            self.partition = Some(partition.clone());
            self.meta.partitions += 1;
        }
        is_new
    }

    fn widen_key_bounds(&mut self, row: &Row) {
        let is_only = self.key_bounds.is_none();
        let (first, last) = self.key_bounds.get_or_insert_default();
        let set = |end: &mut Key, values: &mut Vec<Vec<u8>>| {
            end.clear();
            end.extend_from_slice(row.key());
            values.resize(row.clustering().len(), Vec::new());
            values.iter_mut().zip(row.clustering()).for_each(|(kept, value)| value.clone_into(kept));
        };
        if is_only || compare_keys(row.key(), first).is_lt() {
            set(first, &mut self.meta.first_clustering);
        }
        if is_only || compare_keys(row.key(), last).is_gt() {
            set(last, &mut self.meta.last_clustering);
        }
    }

    /// Offers an entry to the file's samples. By reservoir sampling, each has the same chance to stay.
    fn sample<'s>(&mut self, key: Option<&[u8]>, stamps: impl Iterator<Item = &'s Stamp>) {
        self.entries_seen += 1;
        let samples = &mut self.meta.samples;
        if samples.len() == SAMPLES {
            match self.random.u64(..self.entries_seen) as usize {
                replaced @ 0..SAMPLES => drop(samples.swap_remove(replaced)),
                _ => return,
            }
        }
        let lifetime = Lifetime::of(stamps);
        samples.push(Sample {
            key: key.map(|key| Key::from_slice(&key[..key.len().min(BOUND_BYTES)])),
            written: lifetime.newest_write,
            purgeable_at: lifetime.purgeable_at(self.layout.table.options.gc_grace_seconds),
        });
    }

    fn end_piece(&mut self) {
        if let (Some((first, start)), Some(partition)) = (self.piece.take(), &self.partition) {
            self.page.push_piece(partition, &first, &self.last_key, start..self.block.rows() as u32);
        }
    }

    fn end_block(&mut self) -> Result<()> {
        if self.block.rows() == 0 {
            return Ok(());
        }
        self.end_piece();
        let summary = self.block.finish(self.layout, &mut self.scratch);
        self.page.push_block(self.file.append(&self.scratch)?, summary);
        if self.page.blocks.len() >= self.sizes.page_blocks || self.page.pieces() >= PAGE_PIECES {
            self.end_page()?;
        }
        Ok(())
    }

    fn end_page(&mut self) -> Result<()> {
        let page = std::mem::take(&mut self.page);
        if page.blocks.is_empty() {
            return Ok(());
        }
        let mut summary = SummaryBuilder::default();
        page.blocks.iter().for_each(|block| summary.absorb(&block.summary));
        let summary = summary.take();
        self.summary.absorb(&summary);
        let (first, last) = (page.piece(0), page.piece(page.pieces() - 1));
        self.pages.push(PageEntry {
            extent: self.file.append(&page.encode())?,
            first: (first.partition_key(), Key::from_slice(first.first)),
            last: (last.partition_key(), Key::from_slice(last.last)),
            summary,
        });
        Ok(())
    }

    fn end_header_block(&mut self) -> Result<()> {
        let (headers, last) = std::mem::take(&mut self.headers);
        if !headers.is_empty() {
            self.scratch.clear();
            compress(&headers, &mut self.scratch);
            self.header_blocks.push((last, self.file.append(&self.scratch)?));
        }
        Ok(())
    }
}
