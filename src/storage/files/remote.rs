//! Uploads immutable files to the archive's bucket, and reads those that have no local copy.
//!
//! Two local directories spare requests. `archive/footers` has the footer of each such file for as long as
//! the file lives. `archive/chunks` is a bounded cache of the rest.

use std::cell::Cell;
use std::collections::HashSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::chunks::{CHUNK_BYTES, Chunks};
use crate::env::{Bucket, Disk};
use crate::error::{self, Error, ErrorKind, Result};
use crate::storage::Budget;

const MAX_READ_TIME: Duration = Duration::from_secs(30);
const DOWNLOAD_PIECE_BYTES: u64 = 8 << 20;

thread_local! {
    static REQUESTS_BY_THREAD: Cell<u64> = const { Cell::new(0) };
}

/// The number of read requests that this thread has sent to a bucket. A query runs on one thread, so the
/// growth of this number while it runs is what it has requested.
#[inline]
pub fn bucket_reads_by_this_thread() -> u64 {
    REQUESTS_BY_THREAD.get()
}

/// A file in the bucket.
pub struct Object {
    /// The object's name within [`Remote::folder`].
    pub file_name: String,
    pub serial: u64,
    pub bytes: u64,
}

/// The archive's bucket, with the local caches of what is read from it.
pub struct Remote {
    pub bucket: Arc<dyn Bucket>,
    /// The start of the names of all this store's objects. A store that is no shard has that of shard 0.
    pub prefix: String,
    /// The file names of objects that this store no longer needs. The publisher takes them from here, and
    /// removes them later.
    pub dropped: Mutex<Vec<String>>,
    disk: Arc<dyn Disk>,
    footers: PathBuf,
    chunks: Arc<Chunks>,
    reads: AtomicU64,
}

impl Remote {
    pub fn open(
        disk: Arc<dyn Disk>,
        directory: &Path,
        (bucket, shard): (Arc<dyn Bucket>, u16),
        chunks: Arc<Chunks>,
    ) -> Result<Self> {
        let (footers, prefix) = (directory.join("archive/footers"), format!("shards/{shard}"));
        let prepared =
            [&directory.join("archive"), &footers].into_iter().try_for_each(|it| disk.create_folder(it));
        prepared.map_err(|cause| error::io("prepare", &footers, cause))?;
        Ok(Self {
            bucket,
            prefix,
            dropped: Mutex::default(),
            disk,
            footers,
            chunks,
            reads: AtomicU64::new(0),
        })
    }

    pub fn folder(&self) -> String {
        format!("{}/sstables", self.prefix)
    }

    /// The full name of an object in the bucket.
    pub fn name(&self, file_name: &str) -> String {
        format!("{}/{file_name}", self.folder())
    }

    /// The URL of an object, for error messages.
    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(self.bucket.url()).join(name)
    }

    pub fn failure(&self, action: &str, name: &str, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::TimedOut => error::new(
                ErrorKind::Timeout,
                format_args!("the archive did not answer in time for {}", self.path(name).display()),
            ),
            _ => error::io(action, &self.path(name), cause),
        }
    }

    pub fn reads(&self) -> u64 {
        self.reads.load(Ordering::Relaxed)
    }

    pub fn cached_bytes(&self) -> u64 {
        self.chunks.bytes()
    }

    pub fn upload(&self, object: &Object, from: &Path) -> Result<()> {
        let (file, name) = (
            self.disk.open(from).map_err(|cause| error::io("open", from, cause))?,
            self.name(&object.file_name),
        );
        self.bucket.upload(&name, &*file).map_err(|cause| self.failure("write", &name, cause))
    }

    /// Writes a durable copy of an object, bypassing the chunk cache.
    pub fn download(&self, object: &Object, to: &Path) -> Result<()> {
        let failed = |cause| error::io("write", to, cause);
        let file = self.disk.create(to).map_err(failed)?;
        for start in (0..object.bytes).step_by(DOWNLOAD_PIECE_BYTES as usize) {
            let piece = start..object.bytes.min(start + DOWNLOAD_PIECE_BYTES);
            file.write_at(start, &self.fetch(object, piece, Budget::UNLIMITED)?).map_err(failed)?;
        }
        file.sync().map_err(failed)
    }

    /// Downloads an object through a temporary file, so that after a crash `to` is complete or absent.
    pub fn restore(&self, object: &Object, to: &Path) -> Result<()> {
        let temporary = self.chunks.scratch_path();
        let rename = |()| self.disk.rename(&temporary, to).map_err(|cause| error::io("write", to, cause));
        self.download(object, &temporary).and_then(rename).inspect_err(|_| drop(self.disk.remove(&temporary)))
    }

    /// Fills the buffer from the cached chunks, and fetches all the missing ones in one request.
    pub fn read(&self, object: &Object, offset: u64, buffer: &mut [u8], budget: Budget) -> Result<()> {
        let wanted = offset..offset + buffer.len() as u64;
        // For the overlap of a chunk with the wanted bytes: its offset in the chunk, and its range in the
        // buffer.
        let within = |span: &Range<u64>| {
            let (start, end) = (span.start.max(wanted.start), span.end.min(wanted.end));
            (start - span.start, (start - offset) as usize..(end - offset) as usize)
        };
        let mut missing = chunks_of(object, wanted.clone());
        missing.retain(|(index, span)| {
            let (from, target) = within(span);
            !self.chunks.read((object.serial, *index), from, &mut buffer[target])
        });
        let Some(((_, first), (_, last))) = missing.first().zip(missing.last()) else { return Ok(()) };
        let fetched = self.fetch(object, first.start..last.end, budget)?;
        for (index, span) in &missing {
            let chunk = &fetched[(span.start - first.start) as usize..(span.end - first.start) as usize];
            let (from, target) = within(span);
            buffer[target.clone()].copy_from_slice(&chunk[from as usize..][..target.len()]);
            self.chunks.insert((object.serial, *index), chunk);
        }
        Ok(())
    }

    /// Removes the chunks that overlap `range` from the cache.
    pub fn evict_chunks(&self, object: &Object, range: Range<u64>) {
        chunks_of(object, range)
            .into_iter()
            .for_each(|(index, _)| self.chunks.remove((object.serial, index)));
    }

    fn fetch(&self, object: &Object, range: Range<u64>, budget: Budget) -> Result<Vec<u8>> {
        if !budget.may_fetch {
            return Err(error::would_block());
        }
        let left = budget.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let (name, timeout) =
            (self.name(&object.file_name), left.unwrap_or(MAX_READ_TIME).min(MAX_READ_TIME));
        if timeout.is_zero() {
            return Err(self.failure("read", &name, io::ErrorKind::TimedOut.into()));
        }
        REQUESTS_BY_THREAD.set(REQUESTS_BY_THREAD.get() + 1);
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.bucket.read_range(&name, range, timeout).map_err(|cause| self.failure("read", &name, cause))
    }

    /// The local copy of an object's footer. It was not synced, so the caller must verify its checksum.
    pub fn saved_footer(&self, object: &Object) -> Option<Vec<u8>> {
        self.disk.read(&self.footers.join(&object.file_name)).ok()
    }

    /// Saves a local copy of an object's footer. If that fails, the footer is fetched when it is next needed.
    pub fn save_footer(&self, object: &Object, footer: &[u8]) {
        let _ =
            self.disk.create(&self.footers.join(&object.file_name)).and_then(|file| file.write_at(0, footer));
    }

    /// Removes an object's cached chunks and saved footer.
    pub fn release(&self, object: &Object) {
        self.evict_chunks(object, 0..object.bytes);
        // There may be no footer. If one is left behind, the next start removes it.
        let _ = self.disk.remove(&self.footers.join(&object.file_name));
    }

    /// Removes the saved footers of all objects but those named.
    pub fn remove_other_footers(&self, file_names: &HashSet<String>) -> Result<()> {
        let remove = |name: &String| self.disk.remove(&self.footers.join(name));
        let names = self.disk.list(&self.footers);
        let removed =
            names.and_then(|names| names.iter().filter(|n| !file_names.contains(*n)).try_for_each(remove));
        removed.map_err(|cause| error::io("clear", &self.footers, cause))
    }
}

/// The index and byte range of each chunk that overlaps `range`, in the file's order. Chunks are counted from
/// the file's end, so that the first request for a footer gets a whole chunk.
fn chunks_of(object: &Object, range: Range<u64>) -> Vec<(u64, Range<u64>)> {
    let indexes =
        (object.bytes - range.end) / CHUNK_BYTES..(object.bytes - range.start).div_ceil(CHUNK_BYTES);
    let edge = |index: u64| object.bytes.saturating_sub(index * CHUNK_BYTES);
    indexes.rev().map(|index| (index, edge(index + 1)..edge(index))).collect()
}
