//! The commit log: one sequence of records for all tables, divided into segment files.
//!
//! ```text
//! segment = file header | record … | preallocated zeros
//! ```
//!
//! `files/records.rs` describes a record, and its payload is a batch (`batch.rs`). A *position* counts bytes
//! from the beginning of the log. A segment is named by the position of its first byte, and starts where the
//! records of the segment before it end.
//!
//! A record goes through three stages. It is *appended* to a buffer under a short lock, then *written* to the
//! operating system, and then *synced* to the disk. A thread that writes or syncs does so for all the records
//! appended so far, which is group commit. A memory-mapped log appends and writes in one step.
//!
//! An append never waits for the disk. It fails if the segment has no preallocated room, and [`growth`] makes that
//! outside the append's lock.
//!
//! The locks are taken in the order `syncing`, `growing`, `writing`, `tail`.

mod growth;
mod reading;
mod replay;
mod waiters;

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

pub use reading::fell_behind;
pub use replay::{OnDamage, Replayed, replay};
pub use waiters::{Stage, Waiters};

use super::files::Format;
use super::files::records::record_header;
use crate::env::{Disk, DiskFile, Mapping};
use crate::error::{self, Error, ErrorKind, Result};

pub const DIRECTORY: &str = "log";
const FORMAT: Format = Format { magic: b"lastnLOG", version: 1 };
const PREALLOCATED_BYTES: u64 = 512 << 10;
/// The lock of appends is held for longer than this only to copy a large record.
const INLINE_WAIT: Duration = Duration::from_micros(200);

/// A byte position in the log. A write is durable once the log is synced up to the end of its record, so
/// waiting for the greatest of several positions covers them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPosition(pub u64);

pub struct CommitLog {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    salt: u32,
    segment_bytes: u64,
    is_mapped: bool,
    tail: CachePadded<Mutex<Tail>>,
    /// Held while a segment is opened, extended, closed or removed.
    growing: Mutex<()>,
    /// Held while records are written to the operating system. It holds a spare buffer, which is swapped with
    /// the tail's so that appends can go on meanwhile.
    writing: Mutex<Vec<u8>>,
    /// Held during a sync. It holds the start of the newest segment whose directory entry is durable.
    syncing: Mutex<Option<u64>>,
    /// The position up to which `write_out` has given the log to the operating system.
    written: AtomicU64,
    /// The position up to which the log is durable.
    synced: AtomicU64,
    /// The first failed write or sync. Nobody knows what the disk holds after one, so all later writes are
    /// refused.
    failure: OnceLock<Error>,
}

/// The end of the log. What an append changes fits in one cache line with the lock, so that only that line
/// moves between cores.
struct Tail {
    /// The records that are appended but not yet written. They all belong to the open segment, and end at
    /// `end`.
    buffer: Vec<u8>,
    end: u64,
    segments: Box<CachePadded<Segments>>,
}

const _: () = assert!(size_of::<Mutex<Tail>>() <= 64);

#[derive(Default)]
struct Segments {
    open: Option<Arc<Segment>>,
    /// The size of the open segment's file, with its preallocated zeros.
    allocated: u64,
    /// A mapping of the last part of the open segment, which ends at `allocated`.
    mapping: Option<Box<dyn Mapping>>,
    /// The segments that are closed and written, but not yet synced.
    unsynced: Vec<Arc<Segment>>,
    /// The start positions of all the segments on disk, oldest first.
    starts: VecDeque<u64>,
    /// Whether there has been an append since the last [`CommitLog::seal`].
    needs_seal: bool,
    /// Why the last try to make room failed, if it did. Unlike `CommitLog::failure` this can pass, as when the disk was
    /// full.
    growth_error: Option<Error>,
}

struct Segment {
    start: u64,
    file: Arc<dyn DiskFile>,
}

pub fn segment_path(directory: &Path, start: u64) -> PathBuf {
    directory.join(format!("{start:016x}.log"))
}

impl CommitLog {
    /// Makes a log whose next segment will begin at the position `start`. The `earlier` segments, given by their starts,
    /// must be durable and end there.
    pub fn new(
        disk: Arc<dyn Disk>,
        directory: PathBuf,
        salt: u32,
        (earlier, start): (Vec<u64>, u64),
        segment_bytes: u64,
        is_mapped: bool,
    ) -> Self {
        let segments = Box::new(Segments { starts: earlier.into(), ..Segments::default() }.into());
        Self {
            disk,
            directory,
            salt,
            segment_bytes,
            is_mapped,
            tail: Mutex::new(Tail { buffer: Vec::new(), end: start, segments }).into(),
            growing: Mutex::default(),
            writing: Mutex::default(),
            syncing: Mutex::default(),
            written: AtomicU64::new(start),
            synced: AtomicU64::new(start),
            failure: OnceLock::new(),
        }
    }

    pub fn end(&self) -> LogPosition {
        LogPosition(self.tail.lock().end)
    }

    /// The size of the log, from the start of its oldest segment.
    pub fn bytes(&self) -> u64 {
        let tail = self.tail.lock();
        tail.segments.starts.front().map_or(0, |oldest| tail.end - oldest)
    }

    /// Fails if a failed write or sync has stopped the log.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Appends a record, and returns the positions of its start and its end. Returns `None` if the caller must
    /// [make room](Self::make_room) first, or would have to wait and may not. After an error, nothing has been appended.
    /// `appended` gets the record's extent before any later record is appended, and before this one can be synced.
    pub fn append(
        &self,
        payload: &[u8],
        may_block: bool,
        appended: impl FnOnce(Range<u64>),
    ) -> Result<Option<(u64, LogPosition)>> {
        // The header needs no lock, because a synced position that is out of date is still true.
        let header = record_header(self.salt, self.synced.load(Ordering::Relaxed), payload);
        let tail = if may_block { Some(self.tail.lock()) } else { self.tail.try_lock_for(INLINE_WAIT) };
        let Some(mut tail) = tail else { return Ok(None) };
        Ok(self.append_to(&mut tail, [&header, payload])?.inspect(|(start, end)| appended(*start..end.0)))
    }

    fn append_to(&self, tail: &mut Tail, record: [&[u8]; 2]) -> Result<Option<(u64, LogPosition)>> {
        self.check()?;
        let (start, end) = (tail.end, tail.end + (record[0].len() + record[1].len()) as u64);
        let Segments { open: Some(open), allocated, mapping, needs_seal, .. } = &mut **tail.segments else {
            return Ok(None);
        };
        if start - open.start >= self.segment_bytes || end - open.start > *allocated {
            return Ok(None);
        }
        match mapping {
            Some(mapping) => mapping
                .write_at(start - open.start, record)
                .map_err(|cause| self.fail("write", &segment_path(&self.directory, open.start), cause))?,
            None if self.is_mapped => self.write(open, end, &record.concat())?,
            None => record.iter().for_each(|part| tail.buffer.extend_from_slice(part)),
        }
        // It is assigned only if it changes, since any assignment takes its cache line from the other cores.
        if !*needs_seal && !record[1].is_empty() {
            *needs_seal = true;
        }
        tail.end = end;
        Ok(Some((start, LogPosition(end))))
    }

    /// Why writes fail, if they do.
    pub fn failure(&self) -> Option<Error> {
        self.check().err().or_else(|| self.tail.lock().segments.growth_error.clone())
    }

    /// Writes `records` to a segment so that they end at the log position `end`.
    fn write(&self, segment: &Segment, end: u64, records: &[u8]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let written = segment.file.write_at(end - records.len() as u64 - segment.start, records);
        written.map_err(|cause| self.fail("write", &segment_path(&self.directory, segment.start), cause))
    }

    /// Stops the log until the next restart, and returns the error that all writes get from now on.
    fn fail(&self, action: &str, path: &Path, cause: std::io::Error) -> Error {
        let failure = self.failure.get_or_init(|| {
            let cause = error::io(action, path, cause);
            tracing::error!("writes have stopped: {cause}");
            error::new(ErrorKind::Io, format_args!("writes have stopped until lastn is restarted: {cause}"))
        });
        failure.clone()
    }

    /// Returns once the operating system has the log up to `position`. It then survives a kill of the
    /// process.
    pub fn write_out(&self, LogPosition(position): LogPosition) -> Result<()> {
        if self.is_written(LogPosition(position)) {
            return Ok(());
        }
        let mut records = self.writing.lock();
        if self.is_written(LogPosition(position)) { Ok(()) } else { self.write_buffer(&mut records, |_| {}) }
    }

    /// Writes all appended records. `records` is the spare buffer, and `meanwhile` runs under the lock that takes them.
    fn write_buffer(&self, records: &mut Vec<u8>, meanwhile: impl FnOnce(&mut Segments)) -> Result<()> {
        let (open, end) = {
            let mut tail = self.tail.lock();
            self.check()?;
            std::mem::swap(&mut tail.buffer, records);
            let open = tail.segments.open.clone();
            meanwhile(&mut tail.segments);
            (open, tail.end)
        };
        let written = open.map_or(Ok(()), |open| self.write(&open, end, records));
        records.clear();
        records.shrink_to(PREALLOCATED_BYTES as usize);
        written.map(|()| self.written.store(end, Ordering::Release))
    }

    fn is_written(&self, LogPosition(position): LogPosition) -> bool {
        self.is_mapped || self.written.load(Ordering::Acquire) >= position
    }

    pub fn synced(&self) -> LogPosition {
        LogPosition(self.synced.load(Ordering::Acquire))
    }

    pub fn is_synced(&self, LogPosition(position): LogPosition) -> bool {
        self.synced.load(Ordering::Acquire) >= position
    }

    /// Returns once the log is durable up to `log_position`.
    pub fn sync(&self, log_position: LogPosition) -> Result<()> {
        if self.is_synced(log_position) {
            return Ok(());
        }
        let mut newest_durable_segment = self.syncing.lock();
        if self.is_synced(log_position) {
            return Ok(());
        }
        self.check()?;
        let (segments, end) = {
            let mut tail = self.tail.lock();
            let mut segments = std::mem::take(&mut tail.segments.unsynced);
            segments.extend(tail.segments.open.clone());
            (segments, LogPosition(tail.end))
        };
        self.write_out(end)?;
        for segment in &segments {
            segment
                .file
                .sync()
                .map_err(|cause| self.fail("sync", &segment_path(&self.directory, segment.start), cause))?;
        }
        let newest = segments.last().map(|segment| segment.start);
        if newest > *newest_durable_segment {
            self.disk
                .sync_directory(&self.directory)
                .map_err(|cause| self.fail("sync", &self.directory, cause))?;
            *newest_durable_segment = newest;
        }
        self.synced.store(end.0, Ordering::Release);
        Ok(())
    }

    /// If the whole log is synced, appends an empty record that says so. Without one, damage to the last
    /// writes would look like a torn tail, and they would be dropped silently.
    pub fn seal(&self) -> Result<()> {
        let mut tail = self.tail.lock();
        if !tail.segments.needs_seal || tail.segments.open.is_none() || !self.is_synced(LogPosition(tail.end))
        {
            return Ok(());
        }
        tail.segments.needs_seal = false;
        drop(tail);
        match self.make_room(0).and_then(|()| self.append(&[], true, drop)) {
            Ok(Some((_, log_position))) => self.write_out(log_position),
            unsealed => {
                self.tail.lock().segments.needs_seal = true;
                unsealed.map(drop)
            }
        }
    }
}
