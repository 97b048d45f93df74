//! Checks a whole store against its checksums, and changes nothing.

use std::path::Path;

use super::{scan, start};
use crate::env::Env;
use crate::error::{self, Error, ErrorKind, Result};
use crate::storage::ArchiveOptions;
use crate::storage::batch::Change;
use crate::storage::commitlog::{self, OnDamage};
use crate::storage::directory::Directory;
use crate::storage::engine::data_directory::partition_directory_paths;
use crate::storage::engine::open::Opening;
use crate::storage::files::{FileKind, StoredFile};
use crate::storage::layout::Layout;

#[derive(Debug, Default)]
pub struct Verified {
    pub sstables: u64,
    pub rows: u64,
    pub bytes: u64,
    /// SSTables that were not read, because only the archive has them.
    pub archived: u64,
    /// Each error names its file.
    pub damage: Vec<Error>,
    /// These lose nothing, since a partition directory can be built again.
    pub damaged_directories: Vec<Error>,
}

/// Where the store last wrote to its archive, if that has files of which the store has no copy.
pub fn archive_url(env: Env, directory: &Path) -> Result<Option<String>> {
    let contents = &start(env, directory, None)?.manifest.contents;
    let claim = contents.claim.as_ref().filter(|_| contents.files().any(|file| !file.location.is_local()));
    Ok(claim.map(|claim| claim.url.clone()))
}

/// Reads every local byte that the store relies on, and changes nothing.
pub fn verify(env: Env, directory: &Path) -> Result<Verified> {
    verify_with_archive(env, directory, None)
}

/// Also reads the SSTables that only the `archive` has. It must have a cache directory of its own, so that what is read is
/// the bucket and not the store's cache of it.
pub fn verify_with_archive(env: Env, directory: &Path, archive: Option<ArchiveOptions>) -> Result<Verified> {
    debug_assert!(archive.as_ref().is_none_or(|archive| archive.cache_directory.is_some()));
    let Opening { env, store, manifest, is_backup, .. } = &start(env, directory, archive)?;
    let mut verified = Verified { damage: manifest.damage.iter().cloned().collect(), ..Verified::default() };
    let (contents, log) = (&manifest.contents, directory.join(commitlog::DIRECTORY));
    if !is_backup {
        let decode = |_, batch: &[u8], file: &Path| {
            Change::decode_all(batch)
                .map(drop)
                .map_err(|_| error::corrupt(file, "a record cannot be decoded"))
        };
        let replayed =
            commitlog::replay(&*env.disk, &log, manifest.salt, contents.log_floor, OnDamage::Stop, decode);
        verified.damage.extend(replayed.map_or_else(Some, |replayed| replayed.damage));
    }
    for table in contents.schema.tables() {
        let layout = Layout::new(table.clone());
        for sstable in contents.tables[&table.id].sstables.values() {
            if !sstable.is_local() && store.remote.is_none() {
                verified.archived += 1;
                continue;
            }
            let mut found = scan(sstable, &layout, |_, _| Ok(())).unwrap_or_else(|failure| vec![failure]);
            found.extend(sstable.value_filters.iter().filter_map(|filter| filter.verify().err()));
            // An archive that is out of reach, or that has moved, is no damage to the store.
            if let Some(failure) =
                found.iter().find(|it| !sstable.is_local() && it.kind() != ErrorKind::Corrupt)
            {
                let advice = "name the archive with --archive, or leave it out with --local-only";
                return Err(error::new(failure.kind(), format_args!("{failure}; {advice}")));
            }
            verified.damage.extend(found);
            verified.sstables += 1;
            verified.rows += sstable.meta.summary.rows;
            verified.bytes += sstable.bytes();
        }
    }
    // A crash can leave a partition directory that does not open. The server removes such a file, so it is no damage.
    let directories = partition_directory_paths(store)?.into_iter().filter_map(|path| {
        StoredFile::unlisted(store, FileKind::Directory, &path).and_then(Directory::open).ok()
    });
    verified.damaged_directories.extend(directories.filter_map(|directory| directory.verify().err()));
    Ok(verified)
}
