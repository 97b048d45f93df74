//! A file that is written once.
//!
//! `header | part … | footer | footer length: u32`, where a part is `bytes | crc32: u32`. The footer
//! is a part too, and holds tagged sections. A reader passes over tags that it does not know.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{FileStore, HEADER_BYTES, has_header, header};
use crate::env::DiskFile;
use crate::error::{self, Error, Result};
use crate::storage::Budget;
use crate::storage::codec::{Decoded, Decoder, Encoder, Malformed};

const CRC_BYTES: usize = 4;
const WRITE_BUFFER_BYTES: usize = 256 << 10;
/// A large file is synced as it grows, so that its last sync does not stall the commit log's.
const SYNC_INTERVAL_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Sstable,
    ValueFilter,
}

impl FileKind {
    fn magic(self) -> &'static [u8; 8] {
        match self {
            Self::Sstable => b"lastnSST",
            Self::ValueFilter => b"lastnIDX",
        }
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Sstable => "sst",
            Self::ValueFilter => "idx",
        }
    }
}

/// Where a part lies, its checksum included.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub offset: u64,
    pub len: u64,
}

impl Extent {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.offset);
        out.put_varint(self.len);
    }

    pub fn decode(input: &mut Decoder) -> Decoded<Self> {
        Ok(Self { offset: input.varint()?, len: input.varint()? })
    }
}

/// `(tag: u8 | bytes) …`
#[derive(Default)]
pub struct Sections(pub Vec<u8>);

impl Sections {
    pub fn put(&mut self, tag: u8, write: impl FnOnce(&mut Vec<u8>)) {
        let mut section = Vec::new();
        write(&mut section);
        self.0.push(tag);
        self.0.put_bytes(&section);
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

/// Unless it is [kept](Self::keep), the file is removed when its last user lets go of it.
pub struct StoredFile {
    store: Arc<FileStore>,
    kind: FileKind,
    path: PathBuf,
    pub number: u64,
    pub bytes: u64,
    kept: AtomicBool,
}

impl StoredFile {
    pub fn existing(store: &Arc<FileStore>, kind: FileKind, number: u64, bytes: u64) -> Self {
        Self::at(
            store,
            kind,
            store.directory.join(format!("{number:08}.{}", kind.extension())),
            number,
            bytes,
        )
    }

    pub fn at(store: &Arc<FileStore>, kind: FileKind, path: PathBuf, number: u64, bytes: u64) -> Self {
        Self { store: store.clone(), kind, path, number, bytes, kept: AtomicBool::new(true) }
    }

    /// The number in the name of a file that we could have made.
    pub fn number_in(name: &str) -> Option<u64> {
        let (number, extension) = name.split_once('.')?;
        let is_ours =
            [FileKind::Sstable, FileKind::ValueFilter].iter().any(|kind| kind.extension() == extension);
        number.parse().ok().filter(|_| is_ours)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn store(&self) -> &Arc<FileStore> {
        &self.store
    }

    pub fn keep(&self, kept: bool) {
        self.kept.store(kept, Ordering::Relaxed);
    }

    pub fn malformed(&self, offset: u64) -> Error {
        error::corrupt(&self.path, format_args!("the part at byte {offset} cannot be decoded"))
    }

    pub fn footer(&self, budget: Budget) -> Result<Sections> {
        if !budget.may_block {
            return Err(error::would_block());
        }
        let size = self.handle(budget)?.size().map_err(|cause| error::io("read", &self.path, cause))?;
        if size != self.bytes || size < (HEADER_BYTES + 4) as u64 {
            return Err(error::corrupt(&self.path, format_args!("it has {size} bytes, not {}", self.bytes)));
        }
        if !has_header(&self.path, &self.read_raw(0, HEADER_BYTES as u64, budget)?, self.kind.magic())? {
            return Err(error::corrupt(&self.path, "its header is wrong"));
        }
        let len = Decoder(&self.read_raw(size - 4, 4, budget)?).array().map_or(0, u32::from_le_bytes).into();
        self.read(Extent { offset: (size - 4).saturating_sub(len), len }, budget).map(Sections)
    }

    pub fn read(&self, extent: Extent, budget: Budget) -> Result<Vec<u8>> {
        let mut bytes = self.read_raw(extent.offset, extent.len, budget)?;
        match bytes.split_last_chunk() {
            Some((part, crc)) if crc32fast::hash(part) == u32::from_le_bytes(*crc) => {
                bytes.truncate(bytes.len() - CRC_BYTES);
                Ok(bytes)
            }
            _ => {
                Err(error::corrupt(&self.path, format_args!("the checksum fails at byte {}", extent.offset)))
            }
        }
    }

    pub fn decode<T>(
        &self,
        extent: Extent,
        budget: Budget,
        decode: impl FnOnce(Vec<u8>) -> Decoded<T>,
    ) -> Result<T> {
        decode(self.read(extent, budget)?).map_err(|Malformed| self.malformed(extent.offset))
    }

    /// A decoded part, through the cache.
    #[inline]
    pub fn load<T: Any + Send + Sync>(
        &self,
        extent: Extent,
        budget: Budget,
        decode: impl FnOnce(Vec<u8>) -> Decoded<T>,
        heap_bytes: impl FnOnce(&T) -> usize,
    ) -> Result<Arc<T>> {
        let address = (self.number, extent.offset);
        if let Some(part) = self.store.cache.get(address) {
            return Ok(part);
        }
        let part = Arc::new(self.decode(extent, budget, decode)?);
        self.store.cache.insert(address, part.clone(), size_of::<T>() + heap_bytes(&part));
        Ok(part)
    }

    fn read_raw(&self, offset: u64, len: u64, budget: Budget) -> Result<Vec<u8>> {
        if offset.saturating_add(len) > self.bytes {
            return Err(self.malformed(offset));
        }
        let (handle, mut bytes) = (self.handle(budget)?, vec![0; len as usize]);
        if budget.may_block {
            handle.read_at(offset, &mut bytes).map_err(|cause| error::io("read", &self.path, cause))?;
        } else if !handle.try_read_at(offset, &mut bytes) {
            return Err(error::would_block());
        }
        Ok(bytes)
    }

    fn handle(&self, budget: Budget) -> Result<Arc<dyn DiskFile>> {
        if let Some(handle) = self.store.handles.get(&self.number) {
            return Ok(handle);
        }
        if !budget.may_block {
            return Err(error::would_block());
        }
        let handle =
            self.store.disk.open(&self.path).map_err(|cause| error::io("open", &self.path, cause))?;
        self.store.handles.insert(self.number, handle.clone());
        Ok(handle)
    }
}

impl Drop for StoredFile {
    fn drop(&mut self) {
        if !*self.kept.get_mut() {
            self.store.handles.remove(&self.number);
            // What this leaves behind goes at the next start.
            let _ = self.store.disk.remove(&self.path);
        }
    }
}

pub struct FileWriter {
    file: StoredFile,
    /// Opened when the buffer first fills, since a flush may write many small files at once.
    handle: Option<Arc<dyn DiskFile>>,
    buffer: Vec<u8>,
    synced_bytes: u64,
}

impl FileWriter {
    pub fn new(store: &Arc<FileStore>, kind: FileKind) -> Self {
        let file = StoredFile::existing(store, kind, store.take_number(), 0);
        file.keep(false);
        Self { file, handle: None, buffer: header(kind.magic()), synced_bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.file.bytes + self.buffer.len() as u64
    }

    pub fn append(&mut self, part: &[u8]) -> Result<Extent> {
        let extent = Extent { offset: self.bytes(), len: (part.len() + CRC_BYTES) as u64 };
        self.buffer.extend_from_slice(part);
        self.buffer.extend_from_slice(&crc32fast::hash(part).to_le_bytes());
        if self.buffer.len() >= WRITE_BUFFER_BYTES {
            self.write_out(self.bytes() - self.synced_bytes >= SYNC_INTERVAL_BYTES)?;
        }
        Ok(extent)
    }

    /// The bytes are durable on return. The name is once the directory is synced.
    pub fn finish(mut self, footer: &Sections) -> Result<StoredFile> {
        let footer = self.append(&footer.0)?;
        self.buffer.extend_from_slice(&(footer.len as u32).to_le_bytes());
        self.write_out(true)?;
        Ok(self.file)
    }

    fn write_out(&mut self, sync: bool) -> Result<()> {
        let failed = |cause| error::io("write", &self.file.path, cause);
        let handle = match &self.handle {
            Some(handle) => handle,
            None => self.handle.insert(self.file.store.disk.create(&self.file.path).map_err(failed)?),
        };
        handle.write_at(self.file.bytes, &self.buffer).map_err(failed)?;
        if sync {
            handle.sync().map_err(failed)?;
            self.synced_bytes = self.bytes();
        }
        self.file.bytes += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}
