//! Pieces of archived files on the local disk, bounded in bytes. It starts empty.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::Weighter;

use crate::env::Disk;

/// A request for this much takes hardly longer than one for a single block, and mostly brings an
/// index page together with its blocks.
pub const CHUNK_BYTES: u64 = 256 << 10;
/// What the smallest file takes on disk.
const DISK_BLOCK_BYTES: u64 = 4096;

/// A file's number, and a chunk's place in it.
pub type ChunkId = (u64, u64);

struct Chunk {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    bytes: u64,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // What this leaves behind goes at the next start.
        let _ = self.disk.remove(&self.path);
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<ChunkId, Arc<Chunk>> for ByBytes {
    fn weight(&self, _: &ChunkId, chunk: &Arc<Chunk>) -> u64 {
        chunk.bytes.next_multiple_of(DISK_BLOCK_BYTES)
    }
}

pub struct Chunks {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    held: quick_cache::sync::Cache<ChunkId, Arc<Chunk>, ByBytes>,
    next_name: AtomicU64,
}

impl Chunks {
    pub fn new(disk: Arc<dyn Disk>, directory: PathBuf, bytes: u64) -> Self {
        let held =
            quick_cache::sync::Cache::with_weighter((bytes / CHUNK_BYTES + 1) as usize, bytes, ByBytes);
        Self { disk, directory, held, next_name: AtomicU64::new(0) }
    }

    /// A name that nothing else has, for a file that need not outlive the process.
    pub fn scratch_path(&self) -> PathBuf {
        self.directory.join(self.next_name.fetch_add(1, Ordering::Relaxed).to_string())
    }

    /// Fills the buffer from `offset` in the chunk, if that is here.
    pub fn read(&self, id: ChunkId, offset: u64, buffer: &mut [u8]) -> bool {
        let mut read = |chunk: Arc<Chunk>| self.disk.open(&chunk.path)?.read_at(offset, buffer);
        self.held.get(&id).is_some_and(|chunk| read(chunk).is_ok())
    }

    /// A chunk that cannot be written is just not kept.
    pub fn insert(&self, id: ChunkId, bytes: &[u8]) {
        let chunk = Chunk { disk: self.disk.clone(), path: self.scratch_path(), bytes: bytes.len() as u64 };
        if self.disk.create(&chunk.path).and_then(|file| file.write_at(0, bytes)).is_ok() {
            self.held.insert(id, Arc::new(chunk));
        }
    }

    pub fn remove(&self, id: ChunkId) {
        self.held.remove(&id);
    }

    pub fn bytes(&self) -> u64 {
        self.held.weight()
    }
}
