//! Cuts the bytes of a connection into frames, within the limits on memory.
//!
//! A frame counts for the bytes that have arrived, not for those that its header promises. While the buffers of all
//! connections are over their share, one that is quickly sending a large frame waits for the *overdraft*. That lets one
//! connection at a time finish its frame, so frames that are half read cannot wait for each other. A slow sender does not
//! queue, since it would hold up all behind it. It reads on, and soon [loses its frame](Inbound::give_up_frame).

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{AcquireError, OwnedSemaphorePermit};

use super::pace::{TRANSFER_BYTES_MAX, bytes_due};
use crate::error::{self, Error, Result};
use crate::protocol::{Compression, HEADER_BYTES, Header, Link, read_segment};
use crate::server::state::ServerState;
use crate::storage::BufferCharge;

/// A frame with a longer body is large. It never runs on its connection's thread.
pub const SMALL_FRAME_BYTES: usize = 64 << 10;
/// The least room that a read is offered, once a read has filled all that it was offered.
const READ_BYTES: usize = 16 << 10;
const FIRST_READ_BYTES: usize = 512;

pub struct Frame {
    pub header: Header,
    pub body: Bytes,
    _charge: Option<BufferCharge>,
    /// It is kept until the frame has run, since only then are its bytes freed.
    _overdraft: Option<OwnedSemaphorePermit>,
}

impl Frame {
    pub fn is_large(&self) -> bool {
        self.body.len() > SMALL_FRAME_BYTES
    }

    /// Makes the frame fit to be kept. A small one is copied, since it would pin the whole buffer that it was read into.
    pub fn detach(self, server: &ServerState) -> Self {
        let body = if self.is_large() { self.body.clone() } else { Bytes::copy_from_slice(&self.body) };
        Self { _charge: Some(server.store.memory().charge_buffers(body.len())), body, ..self }
    }
}

pub enum Received {
    Frame(Frame),
    /// The frame is past a limit. Its body is passed over, so the connection can go on.
    Refused(Header, Error),
}

pub struct Inbound {
    /// The bytes of frames.
    buffer: BytesMut,
    segments: Option<Segments>,
    read_bytes: usize,
    /// What has yet to arrive of a refused frame.
    bytes_to_skip: usize,
    /// The size of the large frame that is arriving, or zero.
    large_bytes: usize,
    /// What has arrived since the connection's last tick.
    pub received_bytes: usize,
    overdraft: Overdraft,
    server: Arc<ServerState>,
}

/// In version 5, what is read goes here first.
struct Segments {
    buffer: BytesMut,
    compression: Option<Compression>,
}

impl Segments {
    /// Moves the payloads of whole segments to `frames`, and returns whether there were any. However well they compress,
    /// it gives little more than one read would.
    fn unpack(&mut self, frames: &mut BytesMut) -> io::Result<bool> {
        let (end, before) = (frames.len() + TRANSFER_BYTES_MAX, self.buffer.len());
        while frames.len() < end
            && let Some(size) =
                read_segment(&self.buffer, self.compression, |payload| frames.extend_from_slice(payload))
                    .map_err(|damage| io::Error::new(io::ErrorKind::InvalidData, damage))?
        {
            self.buffer.advance(size);
        }
        Ok(self.buffer.len() < before)
    }
}

#[derive(Default)]
enum Overdraft {
    #[default]
    Unwanted,
    /// The future holds the place in the queue.
    Awaited(Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send>>),
    Held(OwnedSemaphorePermit),
}

impl Inbound {
    pub fn new(server: Arc<ServerState>) -> Self {
        let (buffer, bytes_to_skip, large_bytes, received_bytes, overdraft) = Default::default();
        Self {
            buffer,
            segments: None,
            read_bytes: FIRST_READ_BYTES,
            bytes_to_skip,
            large_bytes,
            received_bytes,
            overdraft,
            server,
        }
    }

    /// Takes all that follows the last frame to be segments.
    pub fn begin_segments(&mut self, link: Link) {
        self.segments = Some(Segments { buffer: self.buffer.split(), compression: link.compression });
    }

    /// Reads what has arrived, and says whether the client may send more. Safe to cancel.
    pub async fn fill(&mut self, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        if let Overdraft::Awaited(queued) = &mut self.overdraft {
            self.overdraft = queued.await.map_or(Overdraft::Unwanted, Overdraft::Held);
            return Ok(true);
        }
        // A large frame that has shown that it is coming gets all its room at once, which spares copying it as it grows.
        let is_coming = self.buffer.len() >= TRANSFER_BYTES_MAX;
        let rest =
            if is_coming { (HEADER_BYTES + self.large_bytes).saturating_sub(self.buffer.len()) } else { 0 };
        self.buffer.reserve(if rest > 0 { rest } else { self.read_bytes });
        let (before, mut reader) = (self.buffer.len(), reader.take(TRANSFER_BYTES_MAX as u64));
        let count = match &mut self.segments {
            None => reader.read_buf(&mut self.buffer).await?,
            Some(segments) => {
                if segments.unpack(&mut self.buffer)? {
                    self.received_bytes += self.buffer.len() - before;
                    return Ok(true);
                }
                segments.buffer.reserve(if rest > 0 { TRANSFER_BYTES_MAX } else { self.read_bytes });
                let count = reader.read_buf(&mut segments.buffer).await?;
                segments.unpack(&mut self.buffer)?;
                count
            }
        };
        if count >= self.read_bytes {
            self.read_bytes = READ_BYTES;
        }
        self.received_bytes += count.max(self.buffer.len() - before);
        Ok(count > 0)
    }

    /// The memory that the buffer takes. Its capacity beyond this has not been touched.
    pub fn bytes(&self) -> usize {
        let segments = self.segments.as_ref().map_or(0, |it| it.buffer.len().max(self.read_bytes));
        self.buffer.len().max(self.read_bytes) + segments
    }

    /// What has arrived of segments that are not yet unpacked.
    pub fn segment_bytes(&self) -> usize {
        self.segments.as_ref().map_or(0, |segments| segments.buffer.len())
    }

    /// The memory that the client is answerable for: with the overdraft, that is its whole frame.
    pub fn claimed_bytes(&self) -> usize {
        if matches!(self.overdraft, Overdraft::Held(_)) {
            self.large_bytes
        } else {
            self.buffer.len() + self.segment_bytes()
        }
    }

    /// Whether it is the server that keeps the frame from arriving.
    pub fn is_paused(&self) -> bool {
        matches!(self.overdraft, Overdraft::Awaited(_))
    }

    /// Keeps a large frame's buffer, which would be slow to copy.
    pub fn free_buffer(&mut self) {
        if self.large_bytes == 0 {
            self.restart_at(0);
            self.read_bytes = FIRST_READ_BYTES;
        }
    }

    /// Whether a frame has begun and not ended, given that `next` has just found none.
    pub fn is_mid_frame(&self) -> bool {
        !self.buffer.is_empty() || self.bytes_to_skip > 0 || self.segment_bytes() > 0
    }

    /// Returns `None` if more bytes are needed. After an error, it is no longer known where frames begin.
    pub fn next(&mut self, max_body_bytes: usize) -> Result<Option<Received>> {
        let skipped = self.bytes_to_skip.min(self.buffer.len());
        self.buffer.advance(skipped);
        self.bytes_to_skip -= skipped;

        let Some(header) = Header::peek(&self.buffer)? else { return Ok(None) };
        if header.body_bytes > max_body_bytes {
            let refusal = error::invalid(format_args!(
                "the request is {} bytes long, and the limit is {max_body_bytes}; log in first, send less at a time, \
                 or raise max_frame_size",
                header.body_bytes
            ));
            self.skip(&header);
            return Ok(Some(Received::Refused(header, refusal)));
        }
        if self.buffer.len() < header.frame_bytes() {
            if header.body_bytes > SMALL_FRAME_BYTES {
                self.large_bytes = header.body_bytes;
                self.queue_if_due();
            }
            return Ok(None);
        }
        self.buffer.advance(HEADER_BYTES);
        let body = self.buffer.split_to(header.body_bytes).freeze();
        let mut frame = Frame { header, body, _charge: None, _overdraft: None };
        if frame.is_large() {
            frame._overdraft = self.end_large_frame();
            self.restart_at(0);
        }
        Ok(Some(Received::Frame(frame)))
    }

    /// Drops the frame that is arriving, and returns its header if that has come.
    pub fn give_up_frame(&mut self) -> Option<Header> {
        let header =
            Header::peek(&self.buffer).ok().flatten().filter(|it| self.buffer.len() < it.frame_bytes())?;
        self.skip(&header);
        Some(header)
    }

    fn queue_if_due(&mut self) {
        match (&self.overdraft, self.server.store.memory().are_buffers_over_share()) {
            (Overdraft::Unwanted, true) if self.received_bytes >= bytes_due(self.buffer.len()) => {
                self.overdraft = Overdraft::Awaited(Box::pin(self.server.overdraft.clone().acquire_owned()));
            }
            (Overdraft::Awaited(_), false) => self.overdraft = Overdraft::Unwanted,
            _ => {}
        }
    }

    fn end_large_frame(&mut self) -> Option<OwnedSemaphorePermit> {
        self.large_bytes = 0;
        if let Overdraft::Held(permit) = std::mem::take(&mut self.overdraft) { Some(permit) } else { None }
    }

    fn skip(&mut self, header: &Header) {
        self.bytes_to_skip = header.frame_bytes().saturating_sub(self.buffer.len());
        self.restart_at(header.frame_bytes() - self.bytes_to_skip);
        self.end_large_frame();
    }

    /// Moves the bytes from `offset` on to a new buffer, which lets go of one that a large frame has grown.
    fn restart_at(&mut self, offset: usize) {
        self.buffer = self.buffer[offset..].into();
        self.segments.iter_mut().for_each(|segments| segments.buffer = segments.buffer[..].into());
    }
}
