//! Sends the answers of a connection, a little at a time, and in segments if its version has those.

use std::io;

use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::pace::TRANSFER_BYTES_MAX;
use crate::protocol::{Link, SegmentWriter};

/// How far the sending of a buffer of frames has come. More frames may be appended to that buffer meanwhile.
#[derive(Default)]
pub struct Outbound {
    /// How much of the frames has left, or is in `segment`.
    taken: usize,
    /// Segments begin after this much of the frames.
    bare_bytes: usize,
    writer: Option<SegmentWriter>,
    segment: Vec<u8>,
    /// How much of the segment has left, and the size of the frames in it.
    segment_sent: usize,
    segment_plain: usize,
}

impl Outbound {
    /// Puts whatever is appended to `frames` from now on into segments.
    pub fn begin_segments(&mut self, link: Link, frames: &[u8]) {
        (self.bare_bytes, self.writer) = (frames.len(), Some(SegmentWriter::new(link.compression)));
    }

    pub fn bytes(&self) -> usize {
        self.segment.capacity()
    }

    /// Call this only when all has left.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.segment.shrink_to(bytes);
    }

    /// Makes some progress, and empties `frames` once all has left, TLS's buffer included. Returns how many of their bytes
    /// it sent. Safe to cancel.
    pub async fn send(
        &mut self,
        socket: &mut (impl AsyncWrite + Unpin),
        frames: &mut Vec<u8>,
    ) -> io::Result<usize> {
        let mut write = async |bytes: &[u8]| match socket.write(bytes).await? {
            0 => Err(io::Error::from(io::ErrorKind::WriteZero)),
            written => Ok(written),
        };
        let bare_end = if self.writer.is_some() { self.bare_bytes } else { frames.len() };
        let mut count = 0;
        if self.taken < bare_end {
            count = write(&frames[self.taken..bare_end.min(self.taken + TRANSFER_BYTES_MAX)]).await?;
            self.taken += count;
        } else if let Some(writer) = &mut self.writer {
            if self.segment.is_empty() && self.taken < frames.len() {
                self.segment_plain = writer.write(&frames[self.taken..], &mut self.segment);
                self.taken += self.segment_plain;
            }
            if !self.segment.is_empty() {
                let written = write(&self.segment[self.segment_sent..]).await?;
                count = (written as u64 * self.segment_plain as u64 / self.segment.len() as u64) as usize;
                self.segment_sent += written;
            }
            if self.segment_sent == self.segment.len() {
                self.segment_sent = 0;
                self.segment.clear();
            }
        }
        if self.taken == frames.len() && self.segment.is_empty() {
            socket.flush().await?;
            (self.taken, self.bare_bytes) = (0, 0);
            frames.clear();
        }
        Ok(count)
    }
}
