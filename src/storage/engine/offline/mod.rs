//! Works on a store that no server has open: [`verify()`] checks it, [`salvage()`] mends it, and an [`Inspection`]
//! shows one SSTable.

mod inspect;
mod salvage;
mod verify;

use std::path::Path;

pub use inspect::{Inspection, StoredNode};
pub use salvage::salvage;
pub use verify::{archive_url, verify, verify_with_archive};

use super::EngineOptions;
use super::data_directory::list;
use super::open::Opening;
use crate::env::Env;
use crate::error::{self, Error, Result};
use crate::storage::ArchiveOptions;
use crate::storage::commitlog::{self, OnDamage};
use crate::storage::files::FileStore;
use crate::storage::layout::Layout;
use crate::storage::manifest;
use crate::storage::row::PartitionKey;
use crate::storage::sstable::{Entry, Scanner, Sstable};

/// Locks an existing store and reads as much of its manifest as can be read.
fn start(env: Env, directory: &Path, archive: Option<ArchiveOptions>) -> Result<Opening> {
    let has_files = |folder| env.disk.list(&directory.join(folder)).is_ok_and(|names| !names.is_empty());
    if !list(&*env.disk, directory)?.iter().any(|name| name == manifest::FILE_NAME)
        && ![FileStore::DIRECTORY, commitlog::DIRECTORY].into_iter().any(has_files)
    {
        return Err(error::invalid(format_args!(
            "{} is not a lastn data directory, or nothing was ever stored in it",
            directory.display()
        )));
    }
    let options = EngineOptions { background: false, is_tool: true, archive, ..EngineOptions::default() };
    Opening::start(env, directory, options, OnDamage::Salvage)
}

/// Visits all of an SSTable that can be read, and returns an error for each part that cannot.
fn scan(
    sstable: &Sstable,
    layout: &Layout,
    mut visit: impl FnMut(&PartitionKey, Entry) -> Result<()>,
) -> Result<Vec<Error>> {
    let mut scanner = Scanner::new(sstable, layout)?;
    scanner.damage = Some(Vec::new());
    scanner.advance()?;
    while let Some((partition, entry)) = scanner.current() {
        visit(partition, entry)?;
        scanner.advance()?;
    }
    Ok(scanner.damage.unwrap_or_default())
}
