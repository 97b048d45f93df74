//! Cuts the bytes of a connection into frames, within the limits on memory.

use std::io;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{self, Error, ErrorKind, Result};
use crate::protocol::{HEADER_BYTES, Header};

/// A frame with a longer body counts against the budget that all connections share.
pub const SMALL_FRAME_BYTES: usize = 64 << 10;
/// The least room that a read is offered.
const READ_BYTES: usize = 16 << 10;
/// The same for the first read of an idle connection.
const IDLE_READ_BYTES: usize = 512;

pub struct Frame {
    pub header: Header,
    pub body: Bytes,
    /// A large frame's share of the budget.
    reservation: Option<OwnedSemaphorePermit>,
}

impl Frame {
    pub fn is_large(&self) -> bool {
        self.reservation.is_some()
    }

    /// Makes the frame fit to be kept. A small one is copied, since it would pin the whole buffer that it was read into.
    pub fn detach(self) -> Self {
        if self.is_large() { self } else { Self { body: Bytes::copy_from_slice(&self.body), ..self } }
    }
}

pub enum Received {
    Frame(Frame),
    /// The frame is past a limit. Its body is passed over, so the connection can go on.
    Refused(Header, Error),
}

pub struct Inbound {
    buffer: BytesMut,
    read_bytes: usize,
    /// What has yet to arrive of a refused frame.
    bytes_to_skip: usize,
    budget: Arc<Semaphore>,
    reservation: Option<OwnedSemaphorePermit>,
}

impl Inbound {
    pub fn new(budget: Arc<Semaphore>) -> Self {
        Self {
            buffer: BytesMut::new(),
            read_bytes: IDLE_READ_BYTES,
            bytes_to_skip: 0,
            budget,
            reservation: None,
        }
    }

    /// Reads what has arrived, and says whether the client may send more. Safe to cancel.
    pub async fn fill(&mut self, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        self.buffer.reserve(self.read_bytes);
        let count = reader.read_buf(&mut self.buffer).await?;
        self.read_bytes = READ_BYTES;
        Ok(count > 0)
    }

    /// Keeps a large frame's buffer, which has been paid for.
    pub fn free_buffer(&mut self) {
        if self.reservation.is_none() {
            self.restart_at(0);
            self.read_bytes = IDLE_READ_BYTES;
        }
    }

    /// Whether a frame has begun and not ended, given that `next` has just found none.
    pub fn is_mid_frame(&self) -> bool {
        !self.buffer.is_empty() || self.bytes_to_skip > 0
    }

    /// Returns `None` if more bytes are needed. After an error, it is no longer known where frames begin.
    pub fn next(&mut self, max_body_bytes: usize) -> Result<Option<Received>> {
        let skipped = self.bytes_to_skip.min(self.buffer.len());
        self.buffer.advance(skipped);
        self.bytes_to_skip -= skipped;

        let Some(header) = Header::peek(&self.buffer)? else { return Ok(None) };
        if let Err(refusal) = self.admit(header.body_bytes, max_body_bytes) {
            self.bytes_to_skip = header.frame_bytes().saturating_sub(self.buffer.len());
            self.restart_at(header.frame_bytes() - self.bytes_to_skip);
            self.reservation = None;
            return Ok(Some(Received::Refused(header, refusal)));
        }
        if self.buffer.len() < header.frame_bytes() {
            return Ok(None);
        }
        self.buffer.advance(HEADER_BYTES);
        let body = self.buffer.split_to(header.body_bytes).freeze();
        let frame = Frame { header, body, reservation: self.reservation.take() };
        if frame.is_large() {
            self.restart_at(0);
        }
        Ok(Some(Received::Frame(frame)))
    }

    /// A large frame pays for the bytes that have arrived, not for those that its header promises: a client
    /// cannot take the budget from others without sending that much.
    fn admit(&mut self, body_bytes: usize, max_body_bytes: usize) -> Result<()> {
        if body_bytes > max_body_bytes {
            return Err(error::invalid(format_args!(
                "the request is {body_bytes} bytes long, and the limit is {max_body_bytes}; send less at a time, or raise \
                 max_frame_size"
            )));
        }
        if body_bytes > SMALL_FRAME_BYTES {
            let held = self.reservation.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
            let wanted = (self.buffer.len().min(body_bytes) - held) as u32;
            let more = self.budget.clone().try_acquire_many_owned(wanted).map_err(|_| {
                error::new(
                    ErrorKind::Overloaded,
                    "the server holds too many large requests; try again shortly",
                )
            })?;
            match &mut self.reservation {
                Some(reservation) => reservation.merge(more),
                None => self.reservation = Some(more),
            }
        }
        Ok(())
    }

    /// Moves the bytes from `offset` on to a new buffer, which lets go of one that a large frame has grown.
    fn restart_at(&mut self, offset: usize) {
        self.buffer = self.buffer[offset..].into();
    }
}
