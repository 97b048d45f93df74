//! Reads records back from the log while it is being written, for tails.

use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::{CommitLog, segment_path};
use crate::env::DiskFile;
use crate::error::{self, Error, Result};
use crate::storage::files::HEADER_BYTES;
use crate::storage::files::records::{RECORD_HEADER_BYTES, Record};
use crate::storage::{Budget, Reservation};

const CHUNK_BYTES: u64 = 128 << 10;

impl CommitLog {
    /// Gives `visit` the extent and the payload of each record in a range. That must be synced, and start at a record.
    pub fn read(
        &self,
        range: Range<u64>,
        budget: Budget,
        mut visit: impl FnMut(Range<u64>, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let (mut position, mut buffer, mut memory) = (range.start, Vec::new(), Reservation::default());
        while position < range.end {
            let (segment, file) = self.segment_at(position)?;
            let (path, end) = (|| segment_path(&self.directory, segment.start), segment.end.min(range.end));
            position = position.max(segment.start + HEADER_BYTES as u64);
            let mut wanted_bytes = CHUNK_BYTES;
            while position < end {
                let len = wanted_bytes.min(end - position) as usize;
                // A row is copied twice more on its way into a page.
                budget.reserve_for_values(&mut memory, 3 * len)?;
                buffer.resize(len, 0);
                file.read_at(position - segment.start, &mut buffer)
                    .map_err(|cause| error::io("read", &path(), cause))?;
                let mut rest = &buffer[..];
                while let Some(record) = Record::parse(self.salt, rest) {
                    let extent = position..position + record.bytes() as u64;
                    (position, rest) = (extent.end, &rest[record.bytes()..]);
                    if visit(extent, record.payload)?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                wanted_bytes = CHUNK_BYTES;
                if rest.len() == len {
                    let payload_bytes = rest.first_chunk().map_or(0, |len| u32::from_le_bytes(*len));
                    wanted_bytes = RECORD_HEADER_BYTES as u64 + u64::from(payload_bytes);
                    if wanted_bytes <= len as u64 || wanted_bytes > end - position {
                        return Err(error::corrupt(
                            &path(),
                            format_args!("the record at {position:#x} is damaged"),
                        ));
                    }
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The extent and the file of the segment that holds a position.
    fn segment_at(&self, position: u64) -> Result<(Range<u64>, Arc<dyn DiskFile>)> {
        let (extent, open) = {
            let tail = self.tail.lock();
            let starts = &tail.segments.starts;
            let next = starts.partition_point(|start| *start <= position);
            let start = starts[next.checked_sub(1).ok_or_else(fell_behind)?];
            let open = tail.segments.open.as_ref().filter(|open| open.start == start);
            (start..*starts.get(next).unwrap_or(&tail.end), open.map(|open| open.file.clone()))
        };
        let path = segment_path(&self.directory, extent.start);
        match open.map_or_else(|| self.disk.open(&path), Ok) {
            Ok(file) => Ok((extent, file)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(fell_behind()),
            Err(cause) => Err(error::io("open", &path, cause)),
        }
    }
}

pub fn fell_behind() -> Error {
    error::invalid(
        "the tail has fallen too far behind, and the log no longer has its next writes. That is kept for an hour, within \
         tail_log_size and unless the disk is full; start the tail again, and read what it has missed with a query",
    )
}
