//! A cache of fixed-size chunks of archived files on the local disk, with a limit in bytes.
//!
//! Each chunk is a file. The index of them is only in memory, so the cache is empty after a restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::Weighter;

use crate::env::Disk;
use crate::error::{self, Result};

/// A request for this much takes hardly longer than one for a single block, and mostly brings an index page
/// together with its blocks.
pub const CHUNK_BYTES: u64 = 256 << 10;
/// The size of a chunk is rounded up to this, as the file system does.
const DISK_BLOCK_BYTES: u64 = 4096;

/// A file's serial number, and the index of a chunk, counted from the file's end.
pub type ChunkId = (u64, u64);

struct Chunk {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    bytes: u64,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // If this fails, the next start removes the file.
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
    cached: quick_cache::sync::Cache<ChunkId, Arc<Chunk>, ByBytes>,
    next_name: AtomicU64,
}

impl Chunks {
    /// Starts empty, whatever an earlier process has left in the directory.
    pub fn open(disk: Arc<dyn Disk>, parent: &Path, bytes: u64) -> Result<Arc<Self>> {
        let directory = parent.join("archive/chunks");
        let prepare = || {
            [&parent.join("archive"), &directory].into_iter().try_for_each(|it| disk.create_folder(it))?;
            disk.list(&directory)?.iter().try_for_each(|name| disk.remove(&directory.join(name)))
        };
        prepare().map_err(|cause| error::io("prepare", &directory, cause))?;
        let cached =
            quick_cache::sync::Cache::with_weighter((bytes / CHUNK_BYTES + 1) as usize, bytes, ByBytes);
        Ok(Arc::new(Self { disk, directory, cached, next_name: AtomicU64::new(0) }))
    }

    /// An unused path for a temporary file. The next start removes whatever is left there.
    pub fn scratch_path(&self) -> PathBuf {
        self.directory.join(self.next_name.fetch_add(1, Ordering::Relaxed).to_string())
    }

    /// Fills the buffer from `offset` in a chunk. Returns false if the chunk is not cached or cannot be read.
    pub fn read(&self, id: ChunkId, offset: u64, buffer: &mut [u8]) -> bool {
        let mut read = |chunk: Arc<Chunk>| self.disk.open(&chunk.path)?.read_at(offset, buffer);
        self.cached.get(&id).is_some_and(|chunk| read(chunk).is_ok())
    }

    /// Caches a chunk, unless it cannot be written.
    pub fn insert(&self, id: ChunkId, bytes: &[u8]) {
        let chunk = Chunk { disk: self.disk.clone(), path: self.scratch_path(), bytes: bytes.len() as u64 };
        if self.disk.create(&chunk.path).and_then(|file| file.write_at(0, bytes)).is_ok() {
            self.cached.insert(id, Arc::new(chunk));
        }
    }

    pub fn remove(&self, id: ChunkId) {
        self.cached.remove(&id);
    }

    pub fn bytes(&self) -> u64 {
        self.cached.weight()
    }
}
