//! Reads a whole SSTable in order, for merges, index builds and verification.
//!
//! It bypasses the cache, so that a merge does not evict what queries use. Rows and partition headers are
//! stored apart, and the scanner interleaves them.

use std::ops::Range;
use std::sync::Arc;

use super::block::Block;
use super::key_index::KeyLeafEntry;
use super::page::{BlockEntry, Page};
use super::root::Root;
use super::{HeaderBlock, Sstable, StoredHeader};
use crate::error::{self, Error, ErrorKind, Result};
use crate::storage::Budget;
use crate::storage::files::Pinned;
use crate::storage::layout::Layout;
use crate::storage::row::{PartitionHeader, PartitionKey, Row};

pub enum Entry<'a> {
    Header(&'a PartitionHeader),
    Row(&'a Row),
}

/// An iterator over an SSTable's entries. A partition's header comes before its rows.
pub struct Scanner<'a> {
    sstable: &'a Sstable,
    layout: &'a Layout,
    root: Pinned<Root>,
    /// If this is set, damaged parts are skipped and their errors are collected here.
    pub damage: Option<Vec<Error>>,
    /// If this is set, a row that has a block to itself shows only its key until it is [loaded](Self::load_row). Such a row
    /// may be very large, and a merge would otherwise hold one for each of its inputs.
    pub defers_lone_rows: bool,

    next_header_block: usize,
    /// The rest of the open header block, in reverse order so that the next can be popped.
    headers: HeaderBlock,
    /// The next partition header, with its whole deletion tree loaded.
    header: Option<(PartitionKey, PartitionHeader)>,
    last_header_partition: Option<PartitionKey>,

    next_page: usize,
    page: Page,
    next_piece: usize,
    block: Option<(usize, Block)>,
    rows: Range<usize>,
    partition: PartitionKey,
    row: Row,
    has_row: bool,
    /// Whether the current row is one of those that are deferred.
    is_deferred: bool,
    started: bool,
}

impl<'a> Scanner<'a> {
    /// Makes a scanner that is before the first entry. Call `advance` to reach that.
    pub fn new(sstable: &'a Sstable, layout: &'a Layout) -> Result<Self> {
        Ok(Self {
            sstable,
            layout,
            root: sstable.root_uncached()?,
            damage: None,
            defers_lone_rows: false,
            next_header_block: 0,
            headers: Vec::new(),
            header: None,
            last_header_partition: None,
            next_page: 0,
            page: Page::default(),
            next_piece: 0,
            block: None,
            rows: 0..0,
            partition: PartitionKey::default(),
            row: Row::default(),
            has_row: false,
            is_deferred: false,
            started: false,
        })
    }

    #[inline]
    pub fn current(&self) -> Option<(&PartitionKey, Entry<'_>)> {
        match &self.header {
            Some((partition, header)) if !self.has_row || *partition <= self.partition => {
                Some((partition, Entry::Header(header)))
            }
            _ => self.has_row.then_some((&self.partition, Entry::Row(&self.row))),
        }
    }

    /// The index of the current row's page, and of its block within that page.
    pub fn block_position(&self) -> (usize, usize) {
        (self.next_page - 1, self.block.as_ref().map_or(0, |(index, _)| *index))
    }

    pub fn advance(&mut self) -> Result<()> {
        if self.started && matches!(self.current(), Some((_, Entry::Header(_)))) {
            self.header = None;
        } else {
            if !std::mem::replace(&mut self.started, true) && self.damage.is_some() {
                self.check_key_index()?;
            }
            while let Err(failure) = self.next_row() {
                self.tolerate(failure)?;
            }
        }
        if self.header.is_none() { self.next_header() } else { Ok(()) }
    }

    /// Gives the current row its cells, if it was deferred.
    #[inline]
    pub fn load_row(&mut self) -> Result<()> {
        if !self.is_deferred {
            return Ok(());
        }
        let piece = self.page.piece(self.next_piece - 1);
        let block = self.read_block(piece.block)?;
        match block.read_row(0, &self.layout.stored_columns, &mut self.row) {
            Ok(()) if self.row.key() == piece.first => Ok(()),
            _ => Err(self.sstable.file.malformed(piece.block.extent.offset)),
        }
    }

    fn read_block(&self, entry: &BlockEntry) -> Result<Block> {
        let decode = |stored| self.sstable.decode_block(stored, entry, self.layout);
        self.sstable.file.decode(entry.extent, Budget::UNLIMITED, decode)
    }

    fn next_header(&mut self) -> Result<()> {
        let (sstable, budget) = (self.sstable, Budget::UNLIMITED);
        while let (true, Some(&(_, extent))) =
            (self.headers.is_empty(), self.root.header_blocks.get(self.next_header_block))
        {
            self.next_header_block += 1;
            match sstable.file.decode(extent, budget, |stored| sstable.decode_headers(extent, &stored)) {
                Ok(headers) if !self.are_in_order(&headers) => {
                    self.tolerate(error::corrupt(
                        sstable.file.path(),
                        "its partition headers are out of order",
                    ))?;
                }
                Ok(headers) => {
                    self.last_header_partition = headers.last().map(|(partition, _)| partition.clone());
                    self.headers = headers.into_iter().rev().collect();
                }
                Err(failure) => self.tolerate(failure)?,
            }
        }
        if let Some((partition, StoredHeader { statics, deletions })) = self.headers.pop() {
            let deletions = Arc::unwrap_or_clone(deletions).flatten(|subtree| {
                let node = sstable.file.decode(subtree.extent, budget, |stored| subtree.decode_node(stored));
                node.map(Some).or_else(|failure| self.tolerate(failure).map(|()| None))
            })?;
            self.header = Some((partition, PartitionHeader { deletions, statics }));
        }
        Ok(())
    }

    /// A merge writes partitions as they come, so it must be stopped by an error if they are not in order.
    fn are_in_order(&self, headers: &HeaderBlock) -> bool {
        let partitions = headers.iter().map(|(partition, _)| partition);
        self.last_header_partition.iter().chain(partitions).is_sorted_by(|one, next| one < next)
    }

    /// Reads the key index. A scan does not need it, but one that looks for damage must check every part.
    fn check_key_index(&mut self) -> Result<()> {
        let file = &self.sstable.file;
        let read = |entry: &KeyLeafEntry| {
            file.decode(entry.extent, Budget::UNLIMITED, |stored| entry.decode_leaf(&stored))
        };
        let failure = self.root.key_leaves.iter().find_map(|entry| read(entry).err());
        failure.map_or(Ok(()), |failure| self.tolerate(failure))
    }

    /// Records the failure and succeeds, if it is damage and the caller has asked to skip that.
    fn tolerate(&mut self, failure: Error) -> Result<()> {
        match &mut self.damage {
            Some(damage) if failure.kind() == ErrorKind::Corrupt => {
                damage.push(failure);
                Ok(())
            }
            _ => Err(failure),
        }
    }

    /// Moves to the next row. After a failure the scanner is past the part that failed, so the call can be
    /// repeated.
    fn next_row(&mut self) -> Result<()> {
        let file = &self.sstable.file;
        let mut is_same_partition = self.has_row;
        while self.rows.is_empty() {
            if self.next_piece == self.page.pieces() {
                let Some(entry) = self.root.pages.get(self.next_page) else {
                    self.has_row = false;
                    return Ok(());
                };
                self.next_page += 1;
                self.page =
                    file.decode(entry.extent, Budget::UNLIMITED, |stored| self.sstable.decode_page(stored))?;
                (self.next_piece, self.block) = (0, None);
            }
            let index = self.next_piece;
            let piece = self.page.piece(index);
            self.is_deferred = self.defers_lone_rows && piece.block.pieces.len() == 1 && piece.rows == (0..1);
            if self.is_deferred {
                self.block = None;
            } else if self.block.as_ref().is_none_or(|(open, _)| *open != piece.block_index) {
                self.next_piece = piece.block.pieces.end;
                self.block = Some((piece.block_index, self.read_block(piece.block)?));
            }
            self.next_piece = index + 1;
            let partition = piece.partition_key();
            if self.has_row && partition < self.partition {
                return Err(error::corrupt(file.path(), "its partitions are out of order"));
            }
            is_same_partition &= partition == self.partition;
            (self.partition, self.rows) = (partition, piece.rows);
        }
        let index = self.rows.next().expect("the loop ends on a piece that has rows");
        let first = || self.page.piece(self.next_piece - 1).first;
        let key = self.block.as_ref().map_or_else(first, |(_, block)| block.key(index));
        if is_same_partition && key <= self.row.key() {
            return Err(error::corrupt(file.path(), "its rows are out of order"));
        }
        self.has_row = true;
        let Some((at, block)) = &self.block else {
            self.row = Row::default();
            self.row.set_key(key);
            return Ok(());
        };
        let read = block.read_row(index, &self.layout.stored_columns, &mut self.row);
        read.map_err(|_| file.malformed(self.page.blocks[*at].extent.offset))
    }
}
