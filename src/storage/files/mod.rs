//! The file layer below SSTables, the manifest and the commit log: framing, checksums and caching.
//!
//! There are two kinds of file, and both start with the header in `format.rs`:
//!
//! - An [immutable] file is a series of checksummed *parts*, such as the blocks of an SSTable. It may be on
//!   the local disk, in the archive's bucket, or in both, and its readers need not know which. Decoded parts
//!   are kept in the [cache].
//! - A log is a series of checksummed [records].

mod cache;
mod chunks;
mod format;
mod immutable;
mod location;
pub mod records;
mod remote;
mod slot;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use cache::{Cache, CacheKey};
pub use chunks::Chunks;
pub use format::{Format, HEADER_BYTES};
pub use immutable::{Extent, FileKind, Sections, StoredFile, bytes_decoded_by_this_thread};
pub use location::{Epoch, FileLocation};
pub use remote::{Remote, bucket_reads_by_this_thread};
pub use slot::{CacheSlot, Pinned};
pub use writer::FileWriter;

use crate::env::{Disk, DiskFile};
use crate::error::{self, Result};

/// With a lower limit on open files, the log, a flush and a merge could find none left.
const LEAST_DESCRIPTORS: usize = 64;

/// How many immutable files are kept open.
fn cached_handles(disk: &dyn Disk) -> usize {
    (disk.open_files_max() / 4).min(256)
}

/// The file descriptors that the engine leaves to others. Beside the files that it keeps open, it needs as many for
/// those that are being read or written.
pub fn spare_descriptors(disk: &dyn Disk) -> usize {
    disk.open_files_max().saturating_sub(cached_handles(disk) + cached_handles(disk).max(32))
}

pub fn check_descriptors(disk: &dyn Disk) -> Result<()> {
    match disk.open_files_max() {
        limit @ ..LEAST_DESCRIPTORS => Err(error::config(format_args!(
            "the limit on open files is {limit}, and lastn needs {LEAST_DESCRIPTORS}; raise it with `ulimit -n`, or with \
             LimitNOFILE under systemd"
        ))),
        _ => Ok(()),
    }
}

/// The directory of immutable files, with the caches and the counter of file numbers that they share.
pub struct FileStore {
    pub disk: Arc<dyn Disk>,
    pub directory: PathBuf,
    pub cache: Arc<Cache>,
    /// The archive's bucket, if the store has one.
    pub remote: Option<Remote>,
    /// The open files, by serial number.
    handles: Arc<quick_cache::sync::Cache<u64, Arc<dyn DiskFile>>>,
    next_number: AtomicU64,
}

impl FileStore {
    pub const DIRECTORY: &str = "sstables";

    pub fn new(
        disk: Arc<dyn Disk>,
        data_directory: &Path,
        cache_bytes: usize,
        remote: Option<Remote>,
    ) -> Arc<Self> {
        let handles = quick_cache::sync::Cache::new(cached_handles(&*disk)).into();
        Arc::new(Self {
            disk,
            directory: data_directory.join(Self::DIRECTORY),
            cache: Cache::new(cache_bytes).into(),
            remote,
            handles,
            next_number: AtomicU64::new(1),
        })
    }

    /// Another store that shares this one's caches.
    pub fn beside(&self, data_directory: &Path, remote: Option<Remote>) -> Arc<Self> {
        Arc::new(Self {
            disk: self.disk.clone(),
            directory: data_directory.join(Self::DIRECTORY),
            cache: self.cache.clone(),
            remote,
            handles: self.handles.clone(),
            next_number: AtomicU64::new(1),
        })
    }

    pub fn next_number(&self) -> u64 {
        self.next_number.load(Ordering::Relaxed)
    }

    /// Gives out a new number, for a file or a run.
    pub fn take_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    pub fn skip_numbers_below(&self, next: u64) {
        self.next_number.fetch_max(next, Ordering::Relaxed);
    }

    pub fn sync_directory(&self) -> Result<()> {
        self.disk.sync_directory(&self.directory).map_err(|cause| error::io("sync", &self.directory, cause))
    }
}
