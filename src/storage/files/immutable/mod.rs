//! Reads a file that is written once and never changed: an SSTable, a value filter or a partition directory.
//!
//! Such a file is a series of checksummed *parts*, and a footer that says where they are. `files/writer.rs`
//! describes the layout. Each read goes to the local copy if there is one, and otherwise to the archive.

mod archived;

use std::any::Any;
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::format::{with_checksum, without_checksum};
use super::{CacheKey, FileLocation, FileStore, Format, HEADER_BYTES};
use crate::env::DiskFile;
use crate::error::{self, Error, Result};
use crate::storage::Budget;
use crate::storage::codec::{Decoded, Decoder, Encoder, Malformed};

/// The tag of the footer's section that holds the format version. Files of the first release lack it.
pub(super) const VERSION_SECTION: u8 = 0;

thread_local!(static DECODED_BYTES: Cell<u64> = const { Cell::new(0) });

/// The total stored size of the parts that this thread has decoded. A query runs on one thread, so the growth
/// of this number while it runs is what it has decoded.
#[inline]
pub fn bytes_decoded_by_this_thread() -> u64 {
    DECODED_BYTES.get()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Sstable,
    ValueFilter,
    Directory,
}

impl FileKind {
    pub(super) fn format(self) -> Format {
        match self {
            Self::Sstable => Format { magic: b"lastnSST", version: 2 },
            Self::ValueFilter => Format { magic: b"lastnIDX", version: 1 },
            Self::Directory => Format { magic: b"lastnDIR", version: 1 },
        }
    }

    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Sstable => "sst",
            Self::ValueFilter => "idx",
            Self::Directory => "dir",
        }
    }

    /// Whether a file's name has this kind's extension.
    pub fn names(self, name: &str) -> bool {
        name.split_once('.').is_some_and(|(_, extension)| extension == self.extension())
    }
}

/// The offset and length of a part in its file. The length includes the checksum.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub offset: u64,
    pub len: u64,
}

impl Extent {
    /// `offset: varint | len: varint`
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.offset);
        out.put_varint(self.len);
    }

    pub fn decode(input: &mut Decoder) -> Decoded<Self> {
        Ok(Self { offset: input.varint()?, len: input.varint()? })
    }
}

/// The content of a footer: `(tag: u8 | section: bytes) …`. A reader skips the tags that it does not know, so
/// a later release can add sections.
#[derive(Default)]
pub struct Sections(pub Vec<u8>);

impl Sections {
    pub fn put(&mut self, tag: u8, write: impl FnOnce(&mut Vec<u8>)) {
        let mut section = Vec::new();
        write(&mut section);
        self.0.push(tag);
        self.0.put_bytes(&section);
    }

    pub(super) fn with_checksum(&self) -> Vec<u8> {
        with_checksum(self.0.clone())
    }

    pub fn find(&self, tag: u8) -> Decoded<Decoder<'_>> {
        let mut input = Decoder(&self.0);
        loop {
            if let (true, section) = (input.byte()? == tag, input.bytes()?) {
                return Ok(Decoder(section));
            }
        }
    }
}

/// An immutable file. Dropping this removes the file, unless it is marked as [kept](Self::keep). So a file
/// that has left the manifest stays until its last reader is done.
pub struct StoredFile {
    store: Arc<FileStore>,
    kind: FileKind,
    path: PathBuf,
    pub number: u64,
    /// Identifies this value within the process. The file number does not, since a process can open several
    /// stores.
    pub serial: u64,
    pub bytes: u64,
    /// The file's format version. The manifest records it, so it is known before the file is opened.
    pub version: u32,
    pub location: FileLocation,
    kept: AtomicBool,
}

impl StoredFile {
    /// Refers to a file of the store, without opening it.
    pub fn existing(store: &Arc<FileStore>, kind: FileKind, number: u64, bytes: u64, version: u32) -> Self {
        let path = store.directory.join(format!("{number:08}.{}", kind.extension()));
        Self::at(store, kind, path, number, bytes, version)
    }

    /// Opens a local file that no manifest lists, to learn its size and version.
    pub fn unlisted(store: &Arc<FileStore>, kind: FileKind, path: &Path) -> Result<Self> {
        let size = store.disk.open(path).and_then(|file| file.size());
        let bytes = size.map_err(|cause| error::io("open", path, cause))?;
        let number = path.file_name().and_then(|name| Self::number_in(name.to_str()?)).unwrap_or(0);
        let mut file = Self::at(store, kind, path.to_owned(), number, bytes, 0);
        file.version = file.local_version(Budget::UNLIMITED)?;
        Ok(file)
    }

    fn at(
        store: &Arc<FileStore>,
        kind: FileKind,
        path: PathBuf,
        number: u64,
        bytes: u64,
        version: u32,
    ) -> Self {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        let (location, kept) = (FileLocation::default(), AtomicBool::new(true));
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        Self { store: store.clone(), kind, path, number, serial, bytes, version, location, kept }
    }

    /// Whether the file has an earlier format than this release writes.
    pub fn is_outdated(&self) -> bool {
        self.version < self.kind.format().version
    }

    /// The file number in `name`, if that is the name of an immutable file.
    pub fn number_in(name: &str) -> Option<u64> {
        let kinds = [FileKind::Sstable, FileKind::ValueFilter, FileKind::Directory];
        name.split_once('.')?.0.parse().ok().filter(|_| kinds.iter().any(|kind| kind.names(name)))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn store(&self) -> &Arc<FileStore> {
        &self.store
    }

    /// Sets whether the file stays when this value is dropped.
    pub fn keep(&self, kept: bool) {
        self.kept.store(kept, Ordering::Relaxed);
    }

    pub fn malformed(&self, offset: u64) -> Error {
        error::corrupt(&self.display_path(), format_args!("the part at byte {offset} cannot be decoded"))
    }

    /// Reads the footer, and checks the file's version. For a file that only the archive has, a copy of the
    /// footer is saved on the local disk.
    pub fn footer(&self, budget: Budget) -> Result<Sections> {
        if !budget.may_block {
            return Err(error::would_block());
        }
        let remote = self.remote_only();
        let saved = remote.as_ref().and_then(|(remote, object)| remote.saved_footer(object));
        if let Some(footer) = saved.and_then(checked) {
            return self.with_version_checked(Sections(footer));
        }
        if remote.is_none()
            && let Err(failure) = self.local_version(budget).and_then(|version| self.check_version(version))
            && self.location.is_local()
        {
            return Err(failure);
        }
        let end = self.bytes.saturating_sub(4);
        let len = Decoder(&self.read_raw(end, 4, budget)?).array().map_or(0, u32::from_le_bytes).into();
        let footer = Sections(self.read(Extent { offset: end.saturating_sub(len), len }, budget)?);
        let footer = self.with_version_checked(footer)?;
        remote.inspect(|(remote, object)| remote.save_footer(object, &footer.with_checksum()));
        Ok(footer)
    }

    /// Reads the footer and decodes it with `decode`.
    pub fn load_footer<T>(&self, budget: Budget, decode: impl FnOnce(&Sections) -> Decoded<T>) -> Result<T> {
        let footer = self.footer(budget)?;
        DECODED_BYTES.set(DECODED_BYTES.get() + footer.0.len() as u64);
        decode(&footer).map_err(|Malformed| self.malformed(self.bytes))
    }

    fn with_version_checked(&self, footer: Sections) -> Result<Sections> {
        let version = footer.find(VERSION_SECTION).map_or(Ok(1), |mut section| section.number());
        self.check_version(version.map_err(|Malformed| self.malformed(self.bytes))?).map(|()| footer)
    }

    /// Checks the version that the file states against the expected one, and that this release can read it.
    fn check_version(&self, version: u32) -> Result<()> {
        if version == self.version && version <= self.kind.format().version {
            return Ok(());
        }
        self.kind.format().check_readable(&self.display_path(), version)?;
        Err(error::corrupt(
            &self.display_path(),
            format_args!("it has format version {version}, not {}", self.version),
        ))
    }

    /// Checks the size of the local copy, and returns the version in its header.
    fn local_version(&self, budget: Budget) -> Result<u32> {
        let size = self.handle(budget)?.size().map_err(|cause| error::io("read", &self.path, cause))?;
        if size != self.bytes || size < (HEADER_BYTES + 4) as u64 {
            return Err(error::corrupt(&self.path, format_args!("it has {size} bytes, not {}", self.bytes)));
        }
        let version =
            self.kind.format().version_in(&self.path, &self.read_raw(0, HEADER_BYTES as u64, budget)?)?;
        version.ok_or_else(|| error::corrupt(&self.path, "its header is wrong"))
    }

    /// Reads a part and verifies its checksum.
    pub fn read(&self, extent: Extent, budget: Budget) -> Result<Vec<u8>> {
        let mut part = checked(self.read_raw(extent.offset, extent.len, budget)?);
        // The damage may be only in the local cache of an archived file, so fetch the part once more.
        if let Some((remote, object)) = part.is_none().then(|| self.remote_only()).flatten() {
            remote.evict_chunks(&object, extent.offset..extent.offset + extent.len);
            part = checked(self.read_raw(extent.offset, extent.len, budget)?);
        }
        part.ok_or_else(|| {
            error::corrupt(&self.display_path(), format_args!("the checksum fails at byte {}", extent.offset))
        })
    }

    /// Reads and decodes a part, bypassing the cache of decoded parts.
    pub fn decode<T>(
        &self,
        extent: Extent,
        budget: Budget,
        decode: impl FnOnce(Vec<u8>) -> Decoded<T>,
    ) -> Result<T> {
        DECODED_BYTES.set(DECODED_BYTES.get() + extent.len);
        decode(self.read(extent, budget)?).map_err(|Malformed| self.malformed(extent.offset))
    }

    #[inline]
    pub fn cache_key(&self, offset: u64) -> CacheKey {
        CacheKey { file: self.serial, offset, column: None }
    }

    /// Returns a decoded part from the cache, after reading and inserting it if it is not there.
    #[inline]
    pub fn load<T: Any + Send + Sync>(
        &self,
        extent: Extent,
        budget: Budget,
        decode: impl FnOnce(Vec<u8>) -> Decoded<T>,
        heap_bytes: impl FnOnce(&T) -> usize,
    ) -> Result<Arc<T>> {
        let cache_key = self.cache_key(extent.offset);
        if let Some(part) = self.store.cache.get(cache_key) {
            return Ok(part);
        }
        let part = Arc::new(self.decode(extent, budget, decode)?);
        self.store.cache.insert(cache_key, part.clone(), size_of::<T>() + heap_bytes(&part));
        Ok(part)
    }

    fn read_raw(&self, offset: u64, len: u64, budget: Budget) -> Result<Vec<u8>> {
        if offset.saturating_add(len) > self.bytes {
            return Err(self.malformed(offset));
        }
        let mut bytes = vec![0; len as usize];
        if self.location.is_local() {
            match self.read_local(offset, &mut bytes, budget) {
                // The local copy was evicted during the read, so go on to the archive.
                Err(_) if !self.location.is_local() => {}
                outcome => return outcome.map(|()| bytes),
            }
        }
        if !budget.may_block {
            return Err(error::would_block());
        }
        let (remote, object) = self.archived_object()?;
        remote.read(&object, offset, &mut bytes, budget).map(|()| bytes)
    }

    fn read_local(&self, offset: u64, buffer: &mut [u8], budget: Budget) -> Result<()> {
        let handle = self.handle(budget)?;
        match budget.may_block {
            true => handle.read_at(offset, buffer).map_err(|cause| error::io("read", &self.path, cause)),
            false => handle.try_read_at(offset, buffer).then_some(()).ok_or_else(error::would_block),
        }
    }

    fn handle(&self, budget: Budget) -> Result<Arc<dyn DiskFile>> {
        if let Some(handle) = self.store.handles.get(&self.serial) {
            return Ok(handle);
        }
        if !budget.may_block {
            return Err(error::would_block());
        }
        let handle =
            self.store.disk.open(&self.path).map_err(|cause| error::io("open", &self.path, cause))?;
        self.store.handles.insert(self.serial, handle.clone());
        // The local copy may have been evicted just now, and a cached handle would keep its disk space in
        // use.
        if !self.location.is_local() {
            self.store.handles.remove(&self.serial);
        }
        Ok(handle)
    }
}

impl Drop for StoredFile {
    fn drop(&mut self) {
        self.store.handles.remove(&self.serial);
        if !*self.kept.get_mut() {
            // If this fails, the next start removes the file.
            let _ = self.store.disk.remove(&self.path);
            self.abandon_object();
        }
    }
}

/// Removes the checksum from a part, or returns `None` if it does not match.
fn checked(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let len = without_checksum(&bytes)?.len();
    bytes.truncate(len);
    Some(bytes)
}
