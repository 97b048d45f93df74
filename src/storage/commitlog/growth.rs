//! Opens, extends, closes and removes the segments of the commit log.
//!
//! None of this holds the lock of appends while it waits for the disk. Appends go on within the room that they have, and
//! find none between two segments.

use std::sync::Arc;

use super::{CommitLog, FORMAT, PREALLOCATED_BYTES, Segment, Tail, segment_path};
use crate::error::{self, Result};
use crate::storage::files::HEADER_BYTES;
use crate::storage::files::records::{RECORD_HEADER_BYTES, preallocate};

impl CommitLog {
    /// Makes sure that a segment is open, with preallocated room for a record with a payload of this size.
    pub fn make_room(&self, payload_bytes: u64) -> Result<()> {
        let _growing = self.growing.lock();
        let grown = self.grow(payload_bytes + RECORD_HEADER_BYTES as u64);
        self.tail.lock().segments.growth_error = grown.clone().err();
        grown
    }

    /// Makes room before appends need it, so that they seldom have to move to a thread that may wait.
    pub fn keep_room_ahead(&self) {
        let wanted = |tail: &Tail| {
            let used = tail.end - tail.segments.open.as_ref()?.start;
            let ahead = used.min(PREALLOCATED_BYTES) / 2;
            let is_due = used + ahead > tail.segments.allocated || used >= self.segment_bytes;
            (is_due && tail.segments.growth_error.is_none()).then_some(ahead)
        };
        let wanted = wanted(&self.tail.lock());
        // A failure is reported to the write that needs the room.
        let _ = wanted.map(|bytes| self.make_room(bytes));
    }

    /// Checks whether a disk that was full has room again. Without this, an idle store would go on reporting the error.
    pub fn probe(&self) {
        if self.failure().is_some() {
            let _ = self.make_room(PREALLOCATED_BYTES);
        }
    }

    fn grow(&self, bytes: u64) -> Result<()> {
        self.check()?;
        let (mut open, end) = {
            let tail = self.tail.lock();
            (tail.segments.open.clone(), tail.end)
        };
        if open.take_if(|open| end - open.start >= self.segment_bytes).is_some() {
            self.write_buffer(&mut self.writing.lock(), |segments| {
                segments.mapping = None;
                segments.unsynced.extend(segments.open.take());
            })?;
        }
        let open = open.map_or_else(|| self.open_segment(), Ok)?;
        let (used, before) = {
            let tail = self.tail.lock();
            (tail.end - open.start, tail.segments.allocated)
        };
        let mut allocated = before;
        let extended = preallocate(&*open.file, &mut allocated, used + bytes, PREALLOCATED_BYTES);
        if allocated > before {
            let mut tail = self.tail.lock();
            (tail.segments.allocated, tail.segments.mapping) = (allocated, None);
            tail.segments.mapping =
                self.is_mapped.then(|| open.file.map(tail.end - open.start..allocated)).flatten();
        }
        extended.map_err(|cause| error::io("extend", &segment_path(&self.directory, open.start), cause))
    }

    /// No segment is open, so the end of the log stands still meanwhile.
    fn open_segment(&self) -> Result<Arc<Segment>> {
        let start = self.tail.lock().end;
        let path = segment_path(&self.directory, start);
        let created =
            self.disk.create(&path).and_then(|file| file.write_at(0, &FORMAT.header()).map(|()| file));
        let segment =
            Arc::new(Segment { start, file: created.map_err(|cause| error::io("create", &path, cause))? });
        let mut tail = self.tail.lock();
        tail.segments.open = Some(segment.clone());
        tail.segments.starts.push_back(start);
        tail.segments.allocated = HEADER_BYTES as u64;
        tail.end += HEADER_BYTES as u64;
        Ok(segment)
    }

    /// Removes the segments that end at or before `floor`. The log must be synced up to there, and the
    /// manifest must have recorded that floor.
    pub fn release(&self, floor: u64) {
        let (growing, mut tail) = (self.growing.lock(), self.tail.lock());
        let mut released = Vec::new();
        while !tail.segments.starts.is_empty() && *tail.segments.starts.get(1).unwrap_or(&tail.end) <= floor {
            released.extend(tail.segments.starts.pop_front());
        }
        // The last handle of a file frees its blocks, so it is dropped after the locks.
        let is_empty = tail.segments.starts.is_empty();
        let _closed = is_empty.then(|| (tail.segments.open.take(), tail.segments.mapping.take()));
        drop((tail, growing));
        for start in released {
            // If this fails, the next start removes the file.
            let _ = self.disk.remove(&segment_path(&self.directory, start));
        }
    }
}
