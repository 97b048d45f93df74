//! The interface to a file system.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// A file system. A file's bytes are durable after [`DiskFile::sync`], and its name after
/// [`Disk::sync_directory`].
pub trait Disk: Send + Sync {
    /// Creates a directory and its parents, durably.
    fn create_directory(&self, path: &Path) -> io::Result<()>;
    fn sync_directory(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;
    /// Creates a file, or empties one that exists, and opens it for reading and writing.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens a file for reading.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    /// Opens a file that exists, for reading and writing.
    fn open_for_writing(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Makes a hard link. Fails with `AlreadyExists` if `to` exists.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Removes a directory with all that is in it. It is no error if there is none.
    fn remove_directory(&self, path: &Path) -> io::Result<()>;

    /// Copies a file that will never change again, and syncs the copy's bytes.
    fn copy(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Holds an exclusive lock until the result is dropped. Fails with `WouldBlock` if it is taken.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;

    /// Like [`Self::create_directory`], for one within a data directory, to whose owner it then belongs.
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.create_directory(path)
    }

    /// How many files and sockets the process may have open.
    fn open_files_max(&self) -> usize {
        usize::MAX
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = self.open(path)?;
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    /// Writes a small file durably. After a crash it has the old bytes or the new ones.
    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let temporary = path.with_extension("new");
        let file = self.create(&temporary)?;
        file.write_at(0, bytes)?;
        file.sync()?;
        self.rename(&temporary, path)?;
        self.sync_directory(path.parent().unwrap_or(path))
    }
}

pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills the whole buffer, or fails.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Fills the whole buffer if that needs no wait for the device, and returns whether it did.
    fn try_read_at(&self, offset: u64, buffer: &mut [u8]) -> bool;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Makes the file take this much of the disk. Its bytes are then of no use.
    fn allocate(&self, bytes: u64) -> io::Result<()>;

    /// Maps a range of the file, which must have been written before, into memory for writing. Returns `None`
    /// where that is not safe.
    fn map(&self, _: Range<u64>) -> Option<Box<dyn Mapping>> {
        None
    }
}

pub trait Mapping: Send {
    /// Writes the parts end to end, from an offset in the file. They must lie within the mapped range.
    fn write_at(&mut self, offset: u64, parts: [&[u8]; 2]) -> io::Result<()>;
}
