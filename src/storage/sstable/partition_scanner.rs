//! Lists an SSTable's partitions from its index pages, for building a partition directory.
//!
//! Pages and blocks bypass the cache, and a block is read only if the caller asks for a partition's first
//! row.

use std::cell::RefCell;
use std::sync::Arc;

use super::Sstable;
use super::block::Block;
use super::page::Page;
use crate::error::Result;
use crate::storage::Budget;
use crate::storage::files::Extent;
use crate::storage::layout::Layout;
use crate::storage::row::{PartitionKey, Row};
use crate::types::Key;

/// An iterator over the partitions that have rows.
pub struct PartitionScanner<'a> {
    sstable: &'a Sstable,
    layout: &'a Layout,
    pages: std::vec::IntoIter<Extent>,
    page: Arc<Page>,
    next_piece: usize,
    /// The page and index of the current partition's first piece.
    first: (Arc<Page>, usize),
    last_key: Key,
    /// The block that was read last, and its offset.
    block: RefCell<Option<(u64, Block)>>,
}

impl<'a> PartitionScanner<'a> {
    /// Makes a scanner that is before the first partition. Call `advance` to reach that.
    pub fn new(sstable: &'a Sstable, layout: &'a Layout) -> Result<Self> {
        let pages: Vec<_> = sstable.root(Budget::UNLIMITED)?.pages.iter().map(|page| page.extent).collect();
        let (page, first, last_key, block) = Default::default();
        Ok(Self { sstable, layout, pages: pages.into_iter(), page, next_piece: 0, first, last_key, block })
    }

    pub fn advance(&mut self) -> Result<Option<PartitionKey>> {
        if !self.has_piece()? {
            return Ok(None);
        }
        self.first = (self.page.clone(), self.next_piece);
        let partition = self.page.piece(self.next_piece).partition_key();
        while self.has_piece()? && self.page.is_of(self.next_piece, &partition) {
            self.last_key = Key::from_slice(self.page.piece(self.next_piece).last);
            self.next_piece += 1;
        }
        Ok(Some(partition))
    }

    /// Whether there is another piece. This loads the next page if the current one is used up.
    fn has_piece(&mut self) -> Result<bool> {
        if self.next_piece == self.page.pieces() {
            let Some(extent) = self.pages.next() else { return Ok(false) };
            self.page = Arc::new(
                self.sstable
                    .file
                    .decode(extent, Budget::UNLIMITED, |stored| self.sstable.decode_page(stored))?,
            );
            self.next_piece = 0;
        }
        Ok(true)
    }

    /// The partition's first and last clustering key.
    pub fn keys(&self) -> (&[u8], &[u8]) {
        (self.first.0.piece(self.first.1).first, &self.last_key)
    }

    pub fn read_first_row(&self, row: &mut Row) -> Result<()> {
        let (file, piece, open) =
            (&self.sstable.file, self.first.0.piece(self.first.1), &mut *self.block.borrow_mut());
        let extent = piece.block.extent;
        let (_, block) = match open.take_if(|(offset, _)| *offset == extent.offset) {
            Some(same) => open.insert(same),
            None => {
                let decode = |stored| self.sstable.decode_block(stored, piece.block, self.layout);
                open.insert((extent.offset, file.decode(extent, Budget::UNLIMITED, decode)?))
            }
        };
        block
            .read_row(piece.rows.start, &self.layout.stored_columns, row)
            .map_err(|_| file.malformed(extent.offset))
    }
}
