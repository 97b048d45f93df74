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
mod reserve;
mod rollup;
mod upgrade;
mod version;

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use contents::{Claim, Contents, Edit, LoggedCut, TableFiles};
pub use cut::{Cut, Cuts, Mask};
pub use rollup::{RollupProgress, TimeRange, Watermarks};
pub use version::Version;

use self::reserve::Reserve;
use super::codec::Decoder;
use super::files::records::{RECORD_HEADER_BYTES, Record, preallocate, record_header};
use super::files::{FileStore, Format, HEADER_BYTES};
use super::sstable::Sstable;
use crate::env::DiskFile;
use crate::error::{self, Error, Result};
use crate::schema::TableId;

pub const FILE_NAME: &str = "manifest";
const FORMAT: Format = Format { magic: b"lastnMAN", version: 2 };
/// Space that is kept allocated after the last record, so that the edits which remove files succeed on a full
/// disk. An eighth of the snapshot is added, since a cut names each SSTable that it removes.
const SPARE_BYTES: u64 = 16 << 10;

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
    /// Where the records of the file that was loaded end, if more can be appended there.
    loaded_end: Option<u64>,
    reserve: Reserve,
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
            loaded_end: None,
            reserve: Reserve::new(store.disk.clone(), directory),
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
        self.loaded_end = (self.damage.is_none() && bytes.starts_with(&FORMAT.header())).then_some(offset);
        Ok(())
    }

    /// Makes all the edits durable, or none. A file that they remove is unlinked once no reader holds it.
    pub fn commit(&mut self, edits: Vec<Edit>) -> Result<()> {
        let mut contents = self.contents.clone();
        edits.iter().for_each(|edit| contents.apply(edit.clone()));
        if let Err(failure) = self.write(&edits, &contents) {
            if self.file.is_none() {
                added(&edits).flat_map(|(_, sstable)| sstable.files()).for_each(|file| file.keep(true));
                self.uncertain_edits.extend(edits);
            }
            return Err(failure);
        }
        // An SSTable that is listed again may share files with what it replaces. So each is unmarked, and then what is
        // listed under its id is marked. None is unlinked in between, because `self` still holds them all.
        let touched = added(&self.uncertain_edits)
            .chain(added(&edits))
            .chain(contents.sstables_changed_since(&self.contents));
        for (table, sstable) in touched {
            let listed = contents.tables.get(&table).and_then(|files| files.sstables.get(&sstable.id()));
            sstable.files().for_each(|file| file.keep(false));
            listed.iter().flat_map(|sstable| sstable.files()).for_each(|file| file.keep(true));
        }
        self.uncertain_edits.clear();
        self.contents = contents;
        Ok(())
    }

    /// Sets this many bytes of the disk aside, and room for a snapshot, unless that is done or the disk is full.
    pub fn restore_reserve(&mut self, bytes: u64) {
        let snapshot_bytes = self.file.as_ref().map(|file| file.snapshot_bytes).or(self.loaded_end);
        self.reserve.restore(bytes + snapshot_bytes.unwrap_or(0).next_power_of_two());
    }

    /// Makes `contents` durable, by appending the `edits` that lead to them or by writing a new file. It does
    /// not change `self.contents`.
    pub fn write(&mut self, edits: &[Edit], contents: &Contents) -> Result<()> {
        let only_frees = added(edits).next().is_none();
        match self.try_writing(edits, contents, only_frees) {
            Err(failure) if only_frees && error::is_disk_full(&failure) && self.reserve.release() => {
                self.try_writing(edits, contents, only_frees)
            }
            written => written,
        }
    }

    fn try_writing(&mut self, edits: &[Edit], contents: &Contents, only_frees: bool) -> Result<()> {
        let path = self.directory.join(FILE_NAME);
        let failed = |cause| error::io("write", &path, cause);
        let is_outgrown = |file: &OpenFile| file.end > 2 * file.snapshot_bytes + 8 * SPARE_BYTES;
        if self.file.as_ref().is_none_or(is_outgrown) {
            let Err(cause) = self.replace(contents) else { return Ok(()) };
            // The disk may have no room for a snapshot, while an edit still fits in the old file.
            let _ = self.store.disk.remove(&self.temporary_path());
            if let Some(end) = self.loaded_end {
                self.file = Some(self.reopen(end).map_err(failed)?);
                self.loaded_end = None;
            } else if self.file.is_none() {
                return Err(failed(cause));
            }
        }
        let Some(file) = &mut self.file else { unreachable!("a missing file is replaced above") };
        let payload = Edit::encode_all(edits, &self.store);
        let needed = file.end + (payload.len() + 2 * RECORD_HEADER_BYTES) as u64;
        let spare = if only_frees { 0 } else { file.spare_bytes() };
        preallocate(&*file.handle, &mut file.allocated, needed + spare, SPARE_BYTES).map_err(failed)?;
        let appended = file.append(self.salt, &payload);
        self.file.take_if(|_| appended.is_err());
        appended.map_err(failed)
    }

    /// Opens the file that was loaded, to append at `end`. What a torn record has left there is erased first.
    fn reopen(&self, end: u64) -> std::io::Result<OpenFile> {
        let handle = self.store.disk.open_for_writing(&self.directory.join(FILE_NAME))?;
        let allocated = handle.size()?;
        handle.write_at(end, &vec![0; allocated.saturating_sub(end) as usize])?;
        handle.sync()?;
        Ok(OpenFile { handle, snapshot_bytes: end, end, allocated })
    }

    fn temporary_path(&self) -> PathBuf {
        self.directory.join(format!("{FILE_NAME}.new"))
    }

    /// Writes a new file with a snapshot of `contents`, and renames it over the old one.
    fn replace(&mut self, contents: &Contents) -> std::io::Result<()> {
        let (disk, temporary) = (&self.store.disk, self.temporary_path());
        let start = [FORMAT.header(), self.salt.to_le_bytes().repeat(2)].concat();
        let (handle, end) = (disk.create(&temporary)?, start.len() as u64);
        handle.write_at(0, &start)?;
        let snapshot = Edit::encode_all(&contents.snapshot(), &self.store);
        let mut file = OpenFile { handle, snapshot_bytes: snapshot.len() as u64, end, allocated: end };
        let needed = end + file.snapshot_bytes + file.spare_bytes();
        preallocate(&*file.handle, &mut file.allocated, needed, 0)?;
        file.append(self.salt, &snapshot)?;
        (self.file, self.loaded_end) = (None, None);
        disk.rename(&temporary, &self.directory.join(FILE_NAME))?;
        disk.sync_directory(&self.directory)?;
        self.file = Some(file);
        Ok(())
    }
}

impl OpenFile {
    fn spare_bytes(&self) -> u64 {
        SPARE_BYTES + self.snapshot_bytes / 8
    }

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

fn added(edits: &[Edit]) -> impl Iterator<Item = (TableId, &Arc<Sstable>)> {
    edits
        .iter()
        .filter_map(|edit| if let Edit::Add(table, sstable) = edit { Some((*table, sstable)) } else { None })
}
