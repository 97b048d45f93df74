//! The manifest: the durable record of the schema, the live SSTables and the position to replay the log from.
//!
//! Like RocksDB's, it is a log of edits. A flush, a merge or a schema change takes effect when its record is
//! synced here.
//!
//! ```text
//! manifest = header | salt: u32 | salt: u32 | record …
//! ```
//!
//! Records are framed as in the commit log (`files/records.rs`), and [`contents`] describes their payloads.
//! The first is a snapshot. When the edits outgrow it, a new file with a new snapshot is renamed into place.
//!
//! The salt seeds the checksums of the records in this file and in the commit log. It is stored twice, since
//! without it no record of either could be salvaged.

mod contents;
mod cut;
mod rollup;
mod upgrade;
mod version;

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use contents::{Claim, Contents, Edit};
pub use cut::{Cut, Cuts, Mask};
pub use rollup::{RollupProgress, TimeRange, Watermarks};
pub use version::Version;

use super::codec::Decoder;
use super::files::records::{RECORD_HEADER_BYTES, Record, preallocate, record_header};
use super::files::{FileStore, Format, HEADER_BYTES, StoredFile};
use crate::env::DiskFile;
use crate::error::{self, Error, Result};

pub const FILE_NAME: &str = "manifest";
const FORMAT: Format = Format { magic: b"lastnMAN", version: 2 };
/// Space that is kept allocated after the last record, so that the edits which remove files succeed on a full
/// disk.
const RESERVE_BYTES: u64 = 16 << 10;

pub struct Manifest {
    store: Arc<FileStore>,
    directory: PathBuf,
    /// The seed for the checksums of the records in this file and in the commit log.
    pub salt: u32,
    pub contents: Contents,
    /// What was wrong with the file when it was loaded, if anything.
    pub damage: Option<Error>,
    /// This is `None` if the next commit must write a new file: at the start, and after a write whose outcome
    /// is unknown.
    file: Option<OpenFile>,
    /// Edits whose commit failed, but which may have reached the disk. The files that they add are kept until
    /// a later commit succeeds, since a restart might find them listed.
    uncertain_edits: Vec<Edit>,
}

struct OpenFile {
    handle: Arc<dyn DiskFile>,
    snapshot_bytes: u64,
    end: u64,
    allocated: u64,
}

impl Manifest {
    /// Makes an empty manifest, which is not on disk until its first commit.
    pub fn empty(store: &Arc<FileStore>, directory: &Path) -> Self {
        Self {
            store: store.clone(),
            directory: directory.to_owned(),
            salt: RandomState::new().hash_one(()) as u32,
            contents: Contents::default(),
            damage: None,
            file: None,
            uncertain_edits: Vec::new(),
        }
    }

    /// Reads the file. If it is damaged, this sets `damage` and applies every record that is intact.
    pub fn load(&mut self) -> Result<()> {
        let (disk, path) = (&self.store.disk, self.directory.join(FILE_NAME));
        // If the process was killed, the last edit may be only in the page cache. It must be durable before
        // files are removed because of it.
        let synced =
            disk.open(&path).and_then(|file| file.sync()).and_then(|()| disk.sync_directory(&self.directory));
        let bytes =
            synced.and_then(|()| disk.read(&path)).map_err(|cause| error::io("read", &path, cause))?;
        let is_ours = FORMAT.is_header_of(&path, &bytes)?;
        let mut input = Decoder(bytes.get(HEADER_BYTES..).unwrap_or_default());
        let [salt, salt_copy] = [(); 2].map(|()| input.array().map_or(0, u32::from_le_bytes));
        let records = input.0;
        self.salt = if Record::parse(salt_copy, records).is_some() { salt_copy } else { salt };

        let (mut rest, mut whole) = (records, Vec::new());
        while let Some(record) = Record::parse(self.salt, rest) {
            rest = &rest[record.bytes()..];
            whole.push(record);
        }
        let offset = (bytes.len() - rest.len()) as u64;
        if !is_ours || salt != salt_copy {
            self.damage = Some(error::corrupt(&path, "its header is wrong"));
        } else if whole.is_empty() || Record::scavenge(self.salt, rest).any(|record| record.synced > offset) {
            self.damage =
                Some(error::corrupt(&path, format_args!("the record at byte {offset} cannot be read")));
            whole.extend(Record::scavenge(self.salt, rest));
        }
        for record in whole.iter().filter(|record| !record.payload.is_empty()) {
            match Edit::decode_all(record.payload, &self.store) {
                Ok(edits) => edits.into_iter().for_each(|edit| self.contents.apply(edit)),
                Err(_) => self.damage = Some(error::corrupt(&path, "a record cannot be decoded")),
            }
        }
        Ok(())
    }

    /// Makes all the edits durable, or none. A file that they remove is unlinked once no reader holds it.
    pub fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        let mut contents = self.contents.clone();
        edits.iter().for_each(|edit| contents.apply(edit.clone()));
        if let Err(failure) = self.write(&edits, &contents) {
            if self.file.is_none() {
                added_files(&edits).for_each(|file| file.keep(true));
                self.uncertain_edits.extend(edits);
            }
            return Err(failure);
        }
        // Unmark all the old files, and then mark those that stay. None is unlinked in between, because
        // `self` still holds them all.
        added_files(&self.uncertain_edits).chain(self.contents.files()).for_each(|file| file.keep(false));
        contents.files().for_each(|file| file.keep(true));
        self.uncertain_edits.clear();
        self.contents = contents;
        Ok(())
    }

    /// Makes `contents` durable, by appending the `edits` that lead to them or by writing a new file. It does
    /// not change `self.contents`.
    pub fn write(&mut self, edits: &[Edit], contents: &Contents) -> Result<()> {
        let path = self.directory.join(FILE_NAME);
        let failed = |cause| error::io("write", &path, cause);
        let is_outgrown = |file: &OpenFile| file.end > 2 * file.snapshot_bytes + 8 * RESERVE_BYTES;
        if self.file.as_ref().is_none_or(is_outgrown) {
            match self.replace(contents) {
                // The disk may have no room for a snapshot, while an edit still fits in the old file.
                Err(_) if self.file.is_some() => {}
                replaced => return replaced.map_err(failed),
            }
        }
        let Some(file) = &mut self.file else { unreachable!("a missing file is replaced above") };
        let payload = Edit::encode_all(edits, &self.store);
        let needed = file.end + (payload.len() + 2 * RECORD_HEADER_BYTES) as u64;
        let only_frees = edits.iter().all(|edit| !matches!(edit, Edit::Add(..)));
        let reserve = if only_frees { 0 } else { RESERVE_BYTES };
        preallocate(&*file.handle, &mut file.allocated, needed + reserve, RESERVE_BYTES).map_err(failed)?;
        let appended = file.append(self.salt, &payload);
        self.file.take_if(|_| appended.is_err());
        appended.map_err(failed)
    }

    /// Writes a new file with a snapshot of `contents`, and renames it over the old one.
    fn replace(&mut self, contents: &Contents) -> std::io::Result<()> {
        let (disk, temporary) = (&self.store.disk, self.directory.join(format!("{FILE_NAME}.new")));
        let start = [FORMAT.header(), self.salt.to_le_bytes().repeat(2)].concat();
        let (handle, end) = (disk.create(&temporary)?, start.len() as u64);
        handle.write_at(0, &start)?;
        let snapshot = Edit::encode_all(&contents.snapshot(), &self.store);
        let mut file = OpenFile { handle, snapshot_bytes: snapshot.len() as u64, end, allocated: end };
        preallocate(&*file.handle, &mut file.allocated, end + file.snapshot_bytes + RESERVE_BYTES, 0)?;
        file.append(self.salt, &snapshot)?;
        self.file = None;
        disk.rename(&temporary, &self.directory.join(FILE_NAME))?;
        disk.sync_directory(&self.directory)?;
        self.file = Some(file);
        Ok(())
    }
}

impl OpenFile {
    /// Appends and syncs a record. An empty record then states that it was synced, so that damage to it is
    /// not mistaken for a torn tail.
    fn append(&mut self, salt: u32, payload: &[u8]) -> std::io::Result<()> {
        // The empty record before this one is not synced yet.
        let synced = self.end.saturating_sub(RECORD_HEADER_BYTES as u64);
        let record = [&record_header(salt, synced, payload), payload].concat();
        debug_assert!(self.end + (record.len() + RECORD_HEADER_BYTES) as u64 <= self.allocated);
        self.handle.write_at(self.end, &record)?;
        self.handle.sync()?;
        self.end += record.len() as u64;
        self.handle.write_at(self.end, &record_header(salt, self.end, &[]))?;
        self.end += RECORD_HEADER_BYTES as u64;
        Ok(())
    }
}

fn added_files(edits: &[Edit]) -> impl Iterator<Item = &StoredFile> {
    let added =
        edits.iter().filter_map(|edit| if let Edit::Add(_, sstable) = edit { Some(sstable) } else { None });
    added.flat_map(|sstable| sstable.files())
}
