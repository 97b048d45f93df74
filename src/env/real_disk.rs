//! Implements `Disk` on the operating system's files.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use super::{Disk, DiskFile};

/// The real file system. Its data files and directories are closed to users outside the owner's group, since
/// they hold the rows and the password hashes.
pub struct RealDisk;

/// If root works on a service's data directory, the service must still be able to open what root makes there.
fn give_to_owner_of_directory(file: &File, path: &Path) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        let directory = fs::metadata(std::path::absolute(path)?.parent().unwrap_or(path))?;
        if directory.uid() != file.metadata()?.uid() {
            std::os::unix::fs::fchown(file, Some(directory.uid()), Some(directory.gid()))?;
        }
    }
    Ok(())
}

/// Opens a file for reading and writing, and creates it if need be. It follows no symbolic link, through which the
/// directory's owner could make root overwrite a file elsewhere, or give it away.
fn create(path: &Path, truncate: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(truncate).mode(0o640).custom_flags(libc::O_NOFOLLOW);
    let file = options.open(path)?;
    give_to_owner_of_directory(&file, path).map(|()| file)
}

impl Disk for RealDisk {
    fn create_directory(&self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|directory| !directory.exists()).count();
        fs::DirBuilder::new().recursive(true).mode(0o750).create(&path)?;
        path.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_directory(parent))
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(create(path, true)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::open(path)?))
    }

    fn open_for_writing(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::options().read(true).write(true).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        if path.exists() { fs::remove_dir_all(path) } else { Ok(()) }
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (mut original, mut copy) = (File::open(from)?, create(to, true)?);
        io::copy(&mut original, &mut copy)?;
        copy.sync_all()
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = create(path, false)?;
        file.try_lock()?;
        Ok(Box::new(file))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        if path.exists() {
            return Ok(());
        }
        self.create_directory(path)?;
        give_to_owner_of_directory(
            &File::options().read(true).custom_flags(libc::O_NOFOLLOW).open(path)?,
            path,
        )
    }

    fn open_files_max(&self) -> usize {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        limit.map_or(usize::MAX, |limit| limit as usize)
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    #[cfg(target_os = "linux")]
    fn try_read_at(&self, offset: u64, buffer: &mut [u8]) -> bool {
        let len = buffer.len();
        let flags = rustix::io::ReadWriteFlags::NOWAIT;
        rustix::io::preadv2(self, &mut [io::IoSliceMut::new(buffer)], offset, flags) == Ok(len)
    }

    #[cfg(not(target_os = "linux"))]
    fn try_read_at(&self, _: u64, _: &mut [u8]) -> bool {
        false
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        match rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, bytes) {
            // The bytes are random, since such a file system may compress them.
            Err(rustix::io::Errno::OPNOTSUPP) => {
                self.write_all_at(&Vec::from_iter((0..bytes).map(|_| fastrand::u8(..))), 0)
            }
            allocated => Ok(allocated?),
        }
    }

    #[cfg(target_os = "linux")]
    fn map(&self, range: std::ops::Range<u64>) -> Option<Box<dyn super::Mapping>> {
        Some(Box::new(super::mapping::FileMapping::new(self, range)?))
    }
}
