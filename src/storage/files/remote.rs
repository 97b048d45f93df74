//! The copies of immutable files in a bucket: sending them, and reading them when the local one is gone.
//!
//! Under the data directory, `archive/footers` keeps the footer of each file that is read from the bucket, for
//! as long as the file lives. `archive/chunks` is the bounded cache of the rest.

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

/// Everything of one writer lies under this. Others that own other token ranges can be put beside it.
pub const SHARD: &str = "shards/0";
const LONGEST_READ: Duration = Duration::from_secs(30);
const DOWNLOAD_PIECE_BYTES: u64 = 8 << 20;

thread_local! {
    static REQUESTS_BY_THREAD: Cell<u64> = const { Cell::new(0) };
}

/// The reads that this thread has sent to a bucket. The engine is synchronous, so the difference over a
/// query is that query's.
#[inline]
pub fn bucket_reads_by_this_thread() -> u64 {
    REQUESTS_BY_THREAD.get()
}

/// A file in the bucket.
pub struct Object {
    /// Its name in [`Remote::folder`].
    pub leaf: String,
    pub number: u64,
    pub bytes: u64,
}

pub struct Remote {
    pub bucket: Arc<dyn Bucket>,
    /// The leaves of objects whose files have been dropped, until the publisher takes them.
    pub dropped: Mutex<Vec<String>>,
    disk: Arc<dyn Disk>,
    footers: PathBuf,
    chunks: Chunks,
    reads: AtomicU64,
}

impl Remote {
    pub fn open(
        disk: Arc<dyn Disk>,
        directory: &Path,
        bucket: Arc<dyn Bucket>,
        cache_bytes: u64,
    ) -> Result<Self> {
        let (footers, chunks) = (directory.join("archive/footers"), directory.join("archive/chunks"));
        let prepare = || {
            [&footers, &chunks].into_iter().try_for_each(|path| disk.create_directory(path))?;
            disk.list(&chunks)?.iter().try_for_each(|name| disk.remove(&chunks.join(name)))
        };
        prepare().map_err(|cause| error::io("prepare", &chunks, cause))?;
        let chunks = Chunks::new(disk.clone(), chunks, cache_bytes);
        Ok(Self { bucket, dropped: Mutex::default(), disk, footers, chunks, reads: AtomicU64::new(0) })
    }

    pub fn folder() -> String {
        format!("{SHARD}/sstables")
    }

    pub fn name(leaf: &str) -> String {
        format!("{}/{leaf}", Self::folder())
    }

    /// For messages.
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
        let (file, name) =
            (self.disk.open(from).map_err(|cause| error::io("open", from, cause))?, Self::name(&object.leaf));
        self.bucket.upload(&name, &*file).map_err(|cause| self.failure("write", &name, cause))
    }

    /// Writes a durable copy, past the cache.
    pub fn download(&self, object: &Object, to: &Path) -> Result<()> {
        let failed = |cause| error::io("write", to, cause);
        let file = self.disk.create(to).map_err(failed)?;
        for start in (0..object.bytes).step_by(DOWNLOAD_PIECE_BYTES as usize) {
            let piece = start..object.bytes.min(start + DOWNLOAD_PIECE_BYTES);
            file.write_at(start, &self.fetch(object, piece, Budget::UNLIMITED)?).map_err(failed)?;
        }
        file.sync().map_err(failed)
    }

    /// The same, such that `to` is whole or absent after a crash.
    pub fn restore(&self, object: &Object, to: &Path) -> Result<()> {
        let draft = self.chunks.scratch_path();
        let rename = |()| self.disk.rename(&draft, to).map_err(|cause| error::io("write", to, cause));
        self.download(object, &draft).and_then(rename).inspect_err(|_| drop(self.disk.remove(&draft)))
    }

    /// Takes what the cache has, and the rest in one request.
    pub fn read(&self, object: &Object, offset: u64, buffer: &mut [u8], budget: Budget) -> Result<()> {
        let wanted = offset..offset + buffer.len() as u64;
        let within = |span: &Range<u64>| {
            let (start, end) = (span.start.max(wanted.start), span.end.min(wanted.end));
            (start - span.start, (start - offset) as usize..(end - offset) as usize)
        };
        let mut missing = chunks_of(object, wanted.clone());
        missing.retain(|(index, span)| {
            let (from, place) = within(span);
            !self.chunks.read((object.number, *index), from, &mut buffer[place])
        });
        let Some(((_, first), (_, last))) = missing.first().zip(missing.last()) else { return Ok(()) };
        let fetched = self.fetch(object, first.start..last.end, budget)?;
        for (index, span) in &missing {
            let chunk = &fetched[(span.start - first.start) as usize..(span.end - first.start) as usize];
            let (from, place) = within(span);
            buffer[place.clone()].copy_from_slice(&chunk[from as usize..][..place.len()]);
            self.chunks.insert((object.number, *index), chunk);
        }
        Ok(())
    }

    /// Takes some of an object out of the cache.
    pub fn forget(&self, object: &Object, range: Range<u64>) {
        chunks_of(object, range)
            .into_iter()
            .for_each(|(index, _)| self.chunks.remove((object.number, index)));
    }

    fn fetch(&self, object: &Object, range: Range<u64>, budget: Budget) -> Result<Vec<u8>> {
        if !budget.may_fetch {
            return Err(error::would_block());
        }
        let left = budget.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let (name, patience) = (Self::name(&object.leaf), left.unwrap_or(LONGEST_READ).min(LONGEST_READ));
        if patience.is_zero() {
            return Err(self.failure("read", &name, io::ErrorKind::TimedOut.into()));
        }
        REQUESTS_BY_THREAD.set(REQUESTS_BY_THREAD.get() + 1);
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.bucket.read_range(&name, range, patience).map_err(|cause| self.failure("read", &name, cause))
    }

    /// The bytes are as they were kept, which a crash may have cut short.
    pub fn kept_footer(&self, object: &Object) -> Option<Vec<u8>> {
        self.disk.read(&self.footers.join(&object.leaf)).ok()
    }

    /// If this fails, the footer comes from the bucket when it is next needed.
    pub fn keep_footer(&self, object: &Object, footer: &[u8]) {
        let _ = self.disk.create(&self.footers.join(&object.leaf)).and_then(|file| file.write_at(0, footer));
    }

    /// Removes all that the local disk holds for reading an object.
    pub fn release(&self, object: &Object) {
        self.forget(object, 0..object.bytes);
        // There may be none. What this leaves behind goes at the next start.
        let _ = self.disk.remove(&self.footers.join(&object.leaf));
    }

    pub fn remove_other_footers(&self, leaves: &HashSet<String>) -> Result<()> {
        let remove = |name: &String| self.disk.remove(&self.footers.join(name));
        let names = self.disk.list(&self.footers);
        let removed =
            names.and_then(|names| names.iter().filter(|n| !leaves.contains(*n)).try_for_each(remove));
        removed.map_err(|cause| error::io("clear", &self.footers, cause))
    }
}

/// The chunks that hold a range, in the file's order. They count from its end, so that the first request for a
/// footer gets a whole chunk.
fn chunks_of(object: &Object, range: Range<u64>) -> Vec<(u64, Range<u64>)> {
    let indexes =
        (object.bytes - range.end) / CHUNK_BYTES..(object.bytes - range.start).div_ceil(CHUNK_BYTES);
    let edge = |index: u64| object.bytes.saturating_sub(index * CHUNK_BYTES);
    indexes.rev().map(|index| (index, edge(index + 1)..edge(index))).collect()
}
