//! A consistent copy of a running store.

use std::path::Path;

use super::Engine;
use super::open::{create_directories, list};
use crate::error::{self, Result};
use crate::storage::files::FileStore;
use crate::storage::manifest::{Contents, Manifest};

impl Engine {
    /// Copies every table, as of one position in the log, into an empty directory. That is then a
    /// data directory itself. Its manifest comes last, so half a backup never opens.
    pub fn backup(&self, directory: &Path) -> Result<()> {
        let (shared, disk) = (&*self.shared, &*self.shared.env.disk);
        disk.create_directory(directory).map_err(|cause| error::io("create", directory, cause))?;
        if !list(disk, directory)?.is_empty() {
            return Err(error::invalid(format_args!(
                "{} is not empty: back up into a new directory",
                directory.display()
            )));
        }
        // A backup is whole, and has no right to the archive.
        let contents = Contents { claim: None, ..shared.flushed_contents()? };
        create_directories(disk, directory)?;
        let copies = FileStore::new(shared.env.disk.clone(), directory, 0, None);
        copies.skip_numbers_below(shared.store.next_number());
        for file in contents.files() {
            file.copy_to(&copies.directory.join(file.path().file_name().unwrap_or_default()))?;
        }
        copies.sync_directory()?;
        Manifest::empty(&copies, directory).write(&[], &contents)
    }
}
