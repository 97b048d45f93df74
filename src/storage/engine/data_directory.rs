//! What a data directory holds beside the manifest: its folders, its lock file, its id, and the marker of a backup.
//!
//! A backup has the files of a data directory, and a marker that makes it open read-only. Its tables have
//! retention and TTLs like the store's, so it would otherwise erase itself when someone looks at it.

use std::io::ErrorKind as IoErrorKind;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::EngineOptions;
use crate::env::Disk;
use crate::error::{self, Error, ErrorKind, Result};
use crate::storage::files::{FileKind, FileStore, StoredFile};
use crate::storage::{commitlog, manifest};

pub const LOCK_FILE: &str = "lock";
/// All that a node of a cluster keeps in its data directory is in this folder.
pub const CLUSTER_DIRECTORY: &str = "cluster";
const HOST_ID_FILE: &str = "host_id";
pub const BACKUP_MARKER_FILE: &str = "backup";

/// Keeps other processes out of a data directory until it is dropped.
pub type DirectoryLock = Box<dyn Send + Sync>;

/// A folder that is not there counts as empty, since many ways to copy a backup leave empty ones out.
pub fn list(disk: &dyn Disk, directory: &Path) -> Result<Vec<String>> {
    match disk.list(directory) {
        Err(cause) if cause.kind() == IoErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.map_err(|cause| error::io("list", directory, cause)),
    }
}

pub fn create_folders(disk: &dyn Disk, directory: &Path) -> Result<()> {
    let paths = [FileStore::DIRECTORY, commitlog::DIRECTORY].map(|name| directory.join(name));
    disk.create_directory(directory).map_err(|cause| error::io("create", directory, cause))?;
    paths
        .iter()
        .try_for_each(|path| disk.create_folder(path).map_err(|cause| error::io("create", path, cause)))
}

pub fn lock(disk: &dyn Disk, directory: &Path, options: &EngineOptions) -> Result<DirectoryLock> {
    create_folders(disk, directory)?;
    disk.lock(&directory.join(LOCK_FILE)).or_else(|cause| match cause.kind() {
        IoErrorKind::WouldBlock => Err(error::new(
            ErrorKind::Io,
            format_args!(
                "{} is in use by another lastn: stop that one, or connect to it",
                directory.display()
            ),
        )),
        // A copy on a read-only disk can still be verified and restored.
        IoErrorKind::PermissionDenied | IoErrorKind::ReadOnlyFilesystem if !options.background => {
            Ok(Box::new(()) as _)
        }
        _ => Err(error::io("lock", directory, cause)),
    })
}

/// Reads the directory's id, or makes one. If that cannot be stored, as on a full disk, it holds for this run only.
pub fn host_id(disk: &dyn Disk, directory: &Path, may_store: bool) -> [u8; 16] {
    let path = directory.join(HOST_ID_FILE);
    let stored = disk.read(&path).ok().and_then(|text| Uuid::try_parse_ascii(text.trim_ascii()).ok());
    let id = stored.unwrap_or_else(Uuid::new_v4);
    if stored.is_none() && may_store {
        let _ = disk.replace(&path, format!("{id}\n").as_bytes());
    }
    id.into_bytes()
}

/// The manifest does not list partition directories, so they are found by their names.
pub fn partition_directory_paths(store: &FileStore) -> Result<Vec<PathBuf>> {
    let names = list(&*store.disk, &store.directory)?.into_iter();
    let names = names.filter(|name| StoredFile::number_in(name).is_some() && FileKind::Directory.names(name));
    Ok(names.map(|name| store.directory.join(name)).collect())
}

/// A backup of format 1 has no marker. It differs from a data directory only in that it has never been locked and
/// has no log. That is reason enough for a tool to leave it alone, but not for a server to refuse writes.
pub fn is_backup(disk: &dyn Disk, directory: &Path, is_tool: bool) -> Result<bool> {
    let names = list(disk, directory)?;
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    let is_unused = has(manifest::FILE_NAME) && !has(LOCK_FILE) && !has(HOST_ID_FILE);
    Ok(has(BACKUP_MARKER_FILE)
        || (is_tool && is_unused && list(disk, &directory.join(commitlog::DIRECTORY))?.is_empty()))
}

pub fn backup_is_read_only(directory: &Path) -> Error {
    error::invalid(format_args!(
        "{0} is a backup, which is only read; make a data directory from it with `lastn restore {0}`",
        directory.display()
    ))
}
