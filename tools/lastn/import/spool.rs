//! A temporary file of byte strings, which are read back in the order in which they were added.
//!
//! The file is a series of blocks, each `compressed length: u32 | LZ4`. A block holds each of its items as
//! `length: i32 | bytes`. The last block stays in memory.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::mem;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use lastn::Result;
pub use lastn::unstable::ingest::temporary_file_failure as failure;
use lastn::unstable::ingest::{EncodedRow, Position};
use lastn::unstable::types;

const BLOCK_BYTES: usize = 256 << 10;
const BLOCKS_WAITING_MAX: usize = 2;

#[derive(Default)]
pub struct Spool {
    /// The writer starts with the first full block, so that a small import needs no thread and no disk.
    writer: Option<BlockWriter>,
    file: Option<File>,
    blocks: u64,
    last_block: Vec<u8>,
    pub items: u64,
}

/// Compresses and writes blocks on a thread of its own. The server has nothing to do meanwhile, so a core is free.
struct BlockWriter {
    blocks: SyncSender<Vec<u8>>,
    thread: JoinHandle<io::Result<File>>,
}

impl BlockWriter {
    fn start() -> Self {
        let (blocks, received) = mpsc::sync_channel::<Vec<u8>>(BLOCKS_WAITING_MAX);
        let thread = thread::spawn(move || {
            let mut file = tempfile::tempfile()?;
            for block in received {
                let compressed = lz4_flex::compress_prepend_size(&block);
                file.write_all(&(compressed.len() as u32).to_be_bytes())?;
                file.write_all(&compressed)?;
            }
            Ok(file)
        });
        Self { blocks, thread }
    }
}

impl Spool {
    /// Adds one item, which is these pieces end to end. It must not follow `finish_writing` or `for_each`.
    pub fn push(&mut self, pieces: &[&[u8]]) -> Result<()> {
        debug_assert!(self.file.is_none(), "an item was added after writing had finished");
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        self.last_block.extend_from_slice(&(length as i32).to_be_bytes());
        pieces.iter().for_each(|piece| self.last_block.extend_from_slice(piece));
        self.items += 1;
        if self.last_block.len() < BLOCK_BYTES {
            return Ok(());
        }
        let block = mem::replace(&mut self.last_block, Vec::with_capacity(2 * BLOCK_BYTES));
        self.blocks += 1;
        // The thread ends early only if it has failed.
        self.writer
            .get_or_insert_with(BlockWriter::start)
            .blocks
            .send(block)
            .or_else(|_| self.finish_writing())
    }

    /// Returns once all the items are safe in the file, or in memory.
    pub fn finish_writing(&mut self) -> Result<()> {
        if let Some(BlockWriter { blocks, thread }) = self.writer.take() {
            drop(blocks);
            self.file = Some(thread.join().expect("the writer does not panic").map_err(failure)?);
        }
        Ok(())
    }

    pub fn for_each(&mut self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.finish_writing()?;
        if let Some(file) = &mut self.file {
            file.rewind().map_err(failure)?;
            for _ in 0..self.blocks {
                types::fields(&read_block(file).map_err(failure)?).flatten().try_for_each(&mut take)?;
            }
        }
        types::fields(&self.last_block).flatten().try_for_each(take)
    }

    /// Adds a row as `position: u64 | row`. The position's lowest bit says whether it is a line number.
    pub fn push_row(&mut self, position: Position, row: &EncodedRow) -> Result<()> {
        self.push(&[&(position.number << 1 | u64::from(position.is_line)).to_be_bytes(), row.bytes()])
    }

    /// Reads a spool that was filled by `push_row`.
    pub fn for_each_row(&mut self, mut take: impl FnMut(Position, &EncodedRow) -> Result<()>) -> Result<()> {
        let mut row = EncodedRow::default();
        self.for_each(|item| {
            let (position, bytes) = item.split_first_chunk().expect("a spooled row starts with its position");
            let position = u64::from_be_bytes(*position);
            row.load(bytes);
            take(Position { number: position >> 1, is_line: position & 1 == 1 }, &row)
        })
    }
}

fn read_block(file: &mut File) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    file.read_exact(&mut length)?;
    let mut compressed = vec![0; u32::from_be_bytes(length) as usize];
    file.read_exact(&mut compressed)?;
    lz4_flex::decompress_size_prepended(&compressed).map_err(io::Error::other)
}
