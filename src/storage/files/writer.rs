//! Writes an [immutable](super::immutable) file.
//!
//! ```text
//! file   = header | part … | footer | footer length: u32
//! part   = content | crc32: u32
//! footer = a part whose content is (tag: u8 | section: bytes) …
//! ```
//!
//! A section of the footer repeats the header's format version, so that an archived file can be checked
//! without a request for its first bytes.

use std::sync::Arc;

use super::format::CRC_BYTES;
use super::immutable::VERSION_SECTION;
use super::{Extent, FileKind, FileStore, Sections, StoredFile};
use crate::env::DiskFile;
use crate::error::{self, Result};
use crate::storage::codec::Encoder;

const WRITE_BUFFER_BYTES: usize = 256 << 10;
/// A large file is synced as it grows, so that its last sync does not stall the commit log's.
const SYNC_INTERVAL_BYTES: u64 = 8 << 20;

/// Appends parts to a new file. If it is dropped unfinished, the file is removed.
pub struct FileWriter {
    file: StoredFile,
    /// The file is created only when the buffer first fills, since a flush may write many small files at
    /// once.
    handle: Option<Arc<dyn DiskFile>>,
    buffer: Vec<u8>,
    synced_bytes: u64,
}

impl FileWriter {
    pub fn new(store: &Arc<FileStore>, kind: FileKind) -> Self {
        let file = StoredFile::existing(store, kind, store.take_number(), 0, kind.format().version);
        file.keep(false);
        Self { file, handle: None, buffer: kind.format().header(), synced_bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.file.bytes + self.buffer.len() as u64
    }

    pub fn append(&mut self, part: &[u8]) -> Result<Extent> {
        let extent = Extent { offset: self.bytes(), len: (part.len() + CRC_BYTES) as u64 };
        self.buffer.reserve(extent.len as usize);
        self.buffer.extend_from_slice(part);
        self.buffer.extend_from_slice(&crc32fast::hash(part).to_le_bytes());
        if self.buffer.len() >= WRITE_BUFFER_BYTES {
            self.write_out(self.bytes() - self.synced_bytes >= SYNC_INTERVAL_BYTES)?;
        }
        Ok(extent)
    }

    /// Writes the footer and syncs the file. The caller must still sync the directory, and have the file
    /// [kept](StoredFile::keep).
    pub fn finish(mut self, mut footer: Sections) -> Result<StoredFile> {
        footer.put(VERSION_SECTION, |out| out.put_varint(self.file.version.into()));
        let footer = self.append(&footer.0)?;
        self.buffer.extend_from_slice(&(footer.len as u32).to_le_bytes());
        self.write_out(true)?;
        Ok(self.file)
    }

    fn write_out(&mut self, sync: bool) -> Result<()> {
        let failed = |cause| error::io("write", self.file.path(), cause);
        let handle = match &self.handle {
            Some(handle) => handle,
            None => self.handle.insert(self.file.store().disk.create(self.file.path()).map_err(failed)?),
        };
        handle.write_at(self.file.bytes, &self.buffer).map_err(failed)?;
        if sync {
            handle.sync().map_err(failed)?;
            self.synced_bytes = self.bytes();
        }
        self.file.bytes += self.buffer.len() as u64;
        self.buffer.clear();
        self.buffer.shrink_to(2 * WRITE_BUFFER_BYTES);
        Ok(())
    }
}
