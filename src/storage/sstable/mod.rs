//! SSTables: immutable files of sorted rows, stored by column and indexed by a tree of summaries.
//!
//! Partitions are in token order, and their rows in clustering order. The index has three levels. Each entry
//! has a summary of the rows below it, by which a read can skip them:
//!
//! ```text
//! root             in the footer; lists the index pages, and has the Bloom filters
//! └ index page     lists up to 32 blocks, and the partitions in each
//!   └ block        up to 256 rows, column by column
//! ```
//!
//! The rows that one partition has in one block are called a *piece*.
//!
//! A partition's static cells and its partition and range tombstones make up its *partition header*. They
//! matter to a read whichever rows it wants, so they are stored apart from the rows, in [header
//! blocks](header_block). Many range tombstones in one partition form a [tree](deletion_tree).
//!
//! [`writer`] makes a file. Queries read it through the methods of `Sstable`, which use the cache. Merges
//! read it with a [`scanner`], which does not.

pub mod block;
mod block_builder;
mod bloom;
pub mod deletion_tree;
pub mod encoding;
mod format_1;
mod header_block;
pub mod key_index;
mod meta;
pub mod page;
mod partition_scanner;
mod plain_row;
mod probe;
mod recent;
pub mod root;
mod scanner;
mod tokens;
pub mod totals;
mod value_filter;
pub mod vector;
mod writer;

use std::path::Path;
use std::sync::Arc;

pub use header_block::{HeaderBlock, StoredHeader};
pub use meta::{Origin, Sample, SstableMeta};
pub use partition_scanner::PartitionScanner;
pub use plain_row::{PlainRow, PlainRowStatus};
pub use probe::{Probe, ValuePart};
pub use scanner::{Entry, Scanner};
pub use value_filter::{IndexNode, ValueFilter};
pub use writer::SstableWriter;

use serde::{Deserialize, Serialize};

use self::block::Block;
use self::deletion_tree::{DeletionNode, Subtree};
use self::encoding::integers::SeriesPosition;
use self::key_index::{KeyLeaf, KeyLeafEntry};
use self::page::{BlockEntry, Page, Piece};
use self::root::{PageEntry, Root, section};
use super::Budget;
use super::codec::{self, Decoded, Malformed, ensure};
use super::files::{CacheSlot, Extent, FileKind, FileStore, Pinned, StoredFile};
use super::layout::Layout;
use super::row::Row;
use crate::error::Result;
use crate::schema::{ColumnId, Table};

/// The number in an SSTable's file name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SstableId(pub u64);

/// An SSTable as the manifest lists it. Its file is opened only when a read needs more than `meta`.
#[derive(Clone)]
pub struct Sstable {
    pub meta: SstableMeta,
    pub file: Arc<StoredFile>,
    /// The side files of the table's secondary indexes.
    pub value_filters: Vec<Arc<ValueFilter>>,
    root: Arc<CacheSlot<Root>>,
}

/// A block that a read is using. Its columns are decoded on demand, so dropping this reports the block's new
/// size to the cache.
pub struct OpenBlock<'a> {
    block: Arc<Block>,
    file: &'a StoredFile,
    offset: u64,
    bytes_when_opened: usize,
}

impl Sstable {
    pub fn new(meta: SstableMeta, file: StoredFile, value_filters: Vec<Arc<ValueFilter>>) -> Self {
        Self { meta, root: Arc::new(CacheSlot::new(&file)), file: Arc::new(file), value_filters }
    }

    /// Opens a file without a manifest, from the metadata and the table definition in its footer.
    pub fn open_alone(store: &Arc<FileStore>, path: &Path) -> Result<(Self, Arc<Table>)> {
        let file = StoredFile::unlisted(store, FileKind::Sstable, path)?;
        let footer = file.footer(Budget::UNLIMITED)?;
        let describe = || {
            let table = codec::from_json(&encoding::decompress(footer.find(section::TABLE)?.0)?)?;
            Ok((SstableMeta::decode(&mut footer.find(section::META)?)?, table))
        };
        let (meta, table) = describe().map_err(|Malformed| file.malformed(file.bytes))?;
        Ok((Self::new(meta, file, Vec::new()), table))
    }

    pub fn with_value_filters(&self, value_filters: Vec<Arc<ValueFilter>>) -> Self {
        Self { value_filters, ..self.clone() }
    }

    pub fn id(&self) -> SstableId {
        SstableId(self.file.number)
    }

    /// The data file and the files of its value filters.
    pub fn files(&self) -> impl Iterator<Item = &StoredFile> {
        [&*self.file].into_iter().chain(self.value_filters.iter().map(|filter| &filter.file))
    }

    /// Whether all its files can be read without the archive.
    pub fn is_local(&self) -> bool {
        self.files().all(|file| file.location.is_local())
    }

    /// The size of all its files.
    pub fn bytes(&self) -> u64 {
        self.files().map(|file| file.bytes).sum()
    }

    #[inline]
    pub fn root(&self, budget: Budget) -> Result<Pinned<Root>> {
        match self.root.get() {
            Some(root) => Ok(root),
            None => self.file.load_footer(budget, Root::decode).map(|root| self.cache_root(root)),
        }
    }

    fn cache_root(&self, root: Root) -> Pinned<Root> {
        let bytes = size_of::<Root>() + root.heap_bytes();
        self.root.fill(root, bytes)
    }

    /// Returns the root without adding it to the cache. One pass over a whole file is no reason to evict
    /// other roots.
    fn root_uncached(&self) -> Result<Pinned<Root>> {
        match self.root.get() {
            // `arc_swap` has only a few cheap guards for each thread. A clone holds a full reference instead,
            // so that a long scan does not use one up.
            Some(root) => Ok(Pinned::clone(&root)),
            None => self.file.load_footer(Budget::UNLIMITED, Root::decode).map(|root| Arc::new(root).into()),
        }
    }

    #[inline]
    pub fn page(&self, entry: &PageEntry, budget: Budget) -> Result<Arc<Page>> {
        self.file.load(entry.extent, budget, |stored| self.decode_page(stored), Page::heap_bytes)
    }

    #[inline]
    pub fn block(&self, entry: &BlockEntry, layout: &Layout, budget: Budget) -> Result<OpenBlock<'_>> {
        let decode = |stored| self.decode_without_keys(stored, entry, layout);
        let block = self.file.load(entry.extent, budget, decode, Block::heap_bytes)?;
        Ok(self.open_block(block, entry))
    }

    /// Opens the block that holds a piece, or decodes only that piece, whose rows are then numbered from
    /// zero.
    ///
    /// Decoding a whole block for a few rows pays off only if later reads find it in the cache. When the
    /// cache is full, most blocks would be evicted before their second use.
    #[inline]
    pub fn block_or_piece(&self, piece: &Piece, layout: &Layout, budget: Budget) -> Result<OpenBlock<'_>> {
        let (entry, cache) = (piece.block, &self.file.store().cache);
        if let Some(block) = cache.get(self.file.cache_key(entry.extent.offset)) {
            return Ok(self.open_block(block, entry));
        }
        let all_values = entry.summary.rows as usize;
        if self.file.version == 1 || 2 * piece.rows.len() > all_values || cache.admits_optional_part() {
            return self.block(entry, layout, budget);
        }
        let (index, all_series) = (piece.index - entry.pieces.start, entry.pieces.len());
        let series = SeriesPosition { index, values: piece.rows.clone(), all_series, all_values };
        let decode = |stored| Block::decode_piece(stored, series, &layout.table);
        Ok(self.open_block(self.file.decode(entry.extent, budget, decode)?.into(), entry))
    }

    #[inline]
    fn open_block(&self, block: Arc<Block>, entry: &BlockEntry) -> OpenBlock<'_> {
        OpenBlock {
            bytes_when_opened: block.heap_bytes(),
            block,
            file: &self.file,
            offset: entry.extent.offset,
        }
    }

    pub fn key_leaf(&self, entry: &KeyLeafEntry, budget: Budget) -> Result<Arc<KeyLeaf>> {
        self.file.load(entry.extent, budget, |stored| entry.decode_leaf(&stored), KeyLeaf::heap_bytes)
    }

    pub fn headers(&self, extent: Extent, budget: Budget) -> Result<Arc<HeaderBlock>> {
        self.file.load(
            extent,
            budget,
            |stored| self.decode_headers(extent, &stored),
            header_block::heap_bytes,
        )
    }

    pub fn deletion_node(&self, subtree: &Subtree, budget: Budget) -> Result<Arc<DeletionNode>> {
        self.file.load(subtree.extent, budget, |stored| subtree.decode_node(stored), DeletionNode::heap_bytes)
    }

    fn decode_page(&self, stored: Vec<u8>) -> Decoded<Page> {
        match self.file.version {
            1 => format_1::page(&stored),
            _ => Page::decode(stored),
        }
    }

    fn decode_block(&self, stored: Vec<u8>, entry: &BlockEntry, layout: &Layout) -> Decoded<Block> {
        let block = self.decode_without_keys(stored, entry, layout)?;
        block.decode_keys(&layout.table).map(|()| block)
    }

    fn decode_without_keys(&self, stored: Vec<u8>, entry: &BlockEntry, layout: &Layout) -> Decoded<Block> {
        let block = match self.file.version {
            1 => format_1::block(stored, &layout.table),
            _ => Block::decode(stored, &layout.table),
        }?;
        ensure(block.rows() as u64 == entry.summary.rows).map(|()| block)
    }

    fn decode_headers(&self, extent: Extent, stored: &[u8]) -> Decoded<HeaderBlock> {
        match self.file.version {
            1 => format_1::header_block(stored),
            _ => header_block::decode(extent.offset, stored),
        }
    }
}

impl OpenBlock<'_> {
    #[inline]
    pub fn decode_keys(&self, table: &Table) -> Result<()> {
        self.block.decode_keys(table).map_err(|Malformed| self.file.malformed(self.offset))
    }

    #[inline]
    pub fn read_row(&self, index: usize, wanted: &[ColumnId], row: &mut Row) -> Result<()> {
        self.block.read_row(index, wanted, row).map_err(|Malformed| self.file.malformed(self.offset))
    }

    #[inline]
    pub fn plain_row_status(&self, index: usize, wanted: &[ColumnId]) -> Result<PlainRowStatus> {
        self.block.plain_row_status(index, wanted).map_err(|Malformed| self.file.malformed(self.offset))
    }

    #[inline]
    pub fn column(&self, id: ColumnId) -> Result<Option<&block::Column>> {
        self.block.column(id).map_err(|Malformed| self.file.malformed(self.offset))
    }
}

impl std::ops::Deref for OpenBlock<'_> {
    type Target = Block;

    fn deref(&self) -> &Block {
        &self.block
    }
}

impl Drop for OpenBlock<'_> {
    fn drop(&mut self) {
        let bytes = self.block.heap_bytes();
        if bytes != self.bytes_when_opened && !self.block.is_piece() {
            self.file.store().cache.reweigh(self.file.cache_key(self.offset), self.block.clone(), bytes);
        }
    }
}
