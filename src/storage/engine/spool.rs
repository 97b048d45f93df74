//! Holds batches back until a statement has finished reading, in bounded memory.
//!
//! What outgrows memory goes to a file that is unlinked as soon as it is open, so a crash leaves no data behind.
//!
//! ```text
//! file = (length: u32 | checksum: u32 | batch) …
//! ```

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Engine;
use crate::env::{Disk, DiskFile};
use crate::error::{self, Result};
use crate::storage::Batch;

const FILE_NAME: &str = "spool";
const HEADER_BYTES: u64 = 8;
/// Held from creating the file until unlinking it, since all spools of a store use one name.
static NAMING: Mutex<()> = Mutex::new(());

/// A queue of batches. The newest is in memory, so a small statement touches no file.
pub struct Spool {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Option<Arc<dyn DiskFile>>,
    read_offset: u64,
    write_offset: u64,
    newest: Option<Batch>,
}

impl Engine {
    pub fn spool(&self) -> Spool {
        let store = &self.parts.resources.store;
        let (disk, path) = (store.disk.clone(), store.directory.join(FILE_NAME));
        Spool { disk, path, file: None, read_offset: 0, write_offset: 0, newest: None }
    }
}

impl Spool {
    pub fn push(&mut self, batch: Batch) -> Result<()> {
        let Some(earlier) = self.newest.replace(batch) else { return Ok(()) };
        self.append(earlier.bytes()).map_err(|cause| error::io("write", &self.path, cause))
    }

    fn append(&mut self, batch: &[u8]) -> std::io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => {
                let _naming = NAMING.lock();
                let file = self.disk.create(&self.path)?;
                self.disk.remove(&self.path)?;
                self.file.insert(file)
            }
        };
        let header = [batch.len() as u32, crc32fast::hash(batch)].map(u32::to_le_bytes);
        file.write_at(self.write_offset, header.as_flattened())?;
        file.write_at(self.write_offset + HEADER_BYTES, batch)?;
        self.write_offset += HEADER_BYTES + batch.len() as u64;
        Ok(())
    }

    /// Removes the oldest batch.
    pub fn pop(&mut self) -> Result<Option<Batch>> {
        let Some(file) = self.file.as_ref().filter(|_| self.read_offset < self.write_offset) else {
            return Ok(self.newest.take());
        };
        let failed = |cause| error::io("read", &self.path, cause);
        let mut header = [[0; 4]; 2];
        file.read_at(self.read_offset, header.as_flattened_mut()).map_err(failed)?;
        let ([length, checksum], start) = (header.map(u32::from_le_bytes), self.read_offset + HEADER_BYTES);
        let mut bytes = vec![0; u64::from(length).min(self.write_offset.saturating_sub(start)) as usize];
        file.read_at(start, &mut bytes).map_err(failed)?;
        if crc32fast::hash(&bytes) != checksum {
            return Err(error::corrupt(&self.path, "a batch fails its checksum"));
        }
        self.read_offset = start + u64::from(length);
        Ok(Some(Batch::from_bytes(bytes)))
    }
}
