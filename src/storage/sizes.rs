//! The sizes of blocks, pages and files.
//!
//! No size changes the answer to a query. Tests rely on that: with tiny sizes, a few rows fill many blocks and files.

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// A block ends at this many rows, or at `block_bytes`.
    pub block_rows: usize,
    pub block_bytes: usize,
    /// The number of blocks that an index page lists.
    pub page_blocks: usize,
    pub sstable_bytes: u64,
    /// About how many rows of many partitions share an SSTable before it is split by clustering key.
    pub key_range_rows: u64,
    /// A table gets a partition directory once it has this many SSTables.
    pub directory_sstables: usize,
    pub log_segment_bytes: u64,
    /// The disk space that is set aside for the manifest, beyond the size of one more copy of it.
    pub reserve_bytes: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            block_rows: 256,
            block_bytes: 64 << 10,
            page_blocks: 32,
            sstable_bytes: 256 << 20,
            key_range_rows: 1 << 18,
            directory_sstables: 8,
            log_segment_bytes: 32 << 20,
            reserve_bytes: 1 << 20,
        }
    }
}

impl Sizes {
    /// A row of this size gets a block to itself, so that reading its neighbours does not load it.
    pub(super) fn large_row_bytes(&self) -> usize {
        4 * self.block_bytes
    }

    /// Makes many blocks, pages and files from a few rows.
    pub const TINY: Self = Self {
        block_rows: 3,
        block_bytes: 200,
        page_blocks: 2,
        sstable_bytes: 4000,
        key_range_rows: 32,
        directory_sstables: 2,
        log_segment_bytes: 2000,
        reserve_bytes: 40_000,
    };
}
