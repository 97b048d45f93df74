//! Makes a consistent copy of a running store.
//!
//! All tables are flushed at one log position, and their SSTables never change. So copying those files and a
//! manifest that lists them gives the store as of that position, with no log, while writes go on.

use std::path::Path;

use super::Engine;
use super::data_directory::{BACKUP_MARKER_FILE, LOCK_FILE, create_folders, list};
use crate::error::{self, Result};
use crate::storage::files::FileStore;
use crate::storage::manifest::{Contents, Manifest};

const MARKER_TEXT: &str =
    "This is a backup, and opens read-only. `lastn restore` makes a data directory from it.\n";

impl Engine {
    /// Copies every table, as of one position in the log, into an empty directory.
    pub fn backup(&self, directory: &Path) -> Result<()> {
        self.copy_to(directory, BACKUP_MARKER_FILE, MARKER_TEXT)
    }

    /// Like [`Self::backup`], but the copy is a data directory that can be written.
    pub fn restore_to(&self, directory: &Path) -> Result<()> {
        self.copy_to(directory, LOCK_FILE, "")
    }

    /// Creates the directory, and fails unless it is empty.
    pub fn check_backup_target(&self, directory: &Path) -> Result<()> {
        let disk = &*self.parts.resources.env.disk;
        disk.create_directory(directory).map_err(|cause| error::io("create", directory, cause))?;
        if !list(disk, directory)?.is_empty() {
            return Err(error::invalid(format_args!(
                "{} is not empty: back up into a new directory",
                directory.display()
            )));
        }
        Ok(())
    }

    /// The manifest comes last, so half a copy never opens.
    fn copy_to(&self, directory: &Path, marker: &str, marker_text: &str) -> Result<()> {
        let resources = &*self.parts.resources;
        let disk = &*resources.env.disk;
        self.check_backup_target(directory)?;
        // A copy has all of its files, and must not be able to write to the archive.
        let contents = Contents { claim: None, ..self.parts.writes.flushed_contents()? };
        create_folders(disk, directory)?;
        let marker = directory.join(marker);
        disk.replace(&marker, marker_text.as_bytes()).map_err(|cause| error::io("write", &marker, cause))?;
        let copies = FileStore::new(resources.env.disk.clone(), directory, 0, None);
        copies.skip_numbers_below(resources.store.next_number());
        for file in contents.files() {
            file.copy_to(&copies.directory.join(file.path().file_name().unwrap_or_default()))?;
        }
        copies.sync_directory()?;
        Manifest::empty(&copies, directory).write(&[], &contents)
    }
}
