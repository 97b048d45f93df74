//! A file that only takes up room, so that a full disk can be made to give some.
//!
//! To free space, the manifest must first record what goes. Its own spare bytes are enough for that, until many edits
//! have used them up, or unless the file system needs new space to overwrite them. Then this file is removed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::env::Disk;

const FILE_NAME: &str = "reserve";

pub struct Reserve {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// The size that the file is known to have.
    bytes: u64,
}

impl Reserve {
    pub fn new(disk: Arc<dyn Disk>, directory: &Path) -> Self {
        Self { disk, path: directory.join(FILE_NAME), bytes: 0 }
    }

    /// Brings the file up to this size if the disk has room. It never makes it smaller.
    pub fn restore(&mut self, bytes: u64) {
        if self.bytes < bytes {
            let file = self.disk.open_for_writing(&self.path).or_else(|_| self.disk.create(&self.path));
            let allocated =
                file.and_then(|file| if file.size()? < bytes { file.allocate(bytes) } else { Ok(()) });
            self.bytes = allocated.map_or(0, |()| bytes);
        }
    }

    /// Returns whether there was a file to remove.
    pub fn release(&mut self) -> bool {
        self.bytes = 0;
        self.disk.remove(&self.path).is_ok()
    }
}
