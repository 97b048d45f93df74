//! The bodies of requests and answers, which count towards `query_memory` as a connection's buffers do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::failure::Failure;
use crate::error::{self, ErrorKind, Result};
use crate::server::state::ServerState;
use crate::storage::{BufferCharge, QueryMemory};

/// A body of this size is never refused for want of memory.
const SMALL_BYTES: usize = 16 << 10;
/// While buffers are over their share, a larger one must go on within this time, at this rate.
const PAUSE: Duration = Duration::from_millis(500);
const BYTES_PER_SECOND_MIN: f64 = 1e6;

pub struct Buffer {
    bytes: Vec<u8>,
    charge: BufferCharge,
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Buffer {
    /// Fails if this one is large, and the others take so many quarters of the memory.
    fn check_room(&self, memory: &QueryMemory, quarters: usize) -> Result<()> {
        let (others, limit) =
            (memory.in_use().buffer_bytes.saturating_sub(self.charge.bytes()), memory.limit_bytes());
        if self.bytes.len() <= SMALL_BYTES || others <= limit / 4 * quarters {
            return Ok(());
        }
        let message = format_args!(
            "connections hold their part of the {limit} bytes of query_memory; try again, or raise that"
        );
        Err(error::new(ErrorKind::Overloaded, message))
    }
}

pub fn too_large(server: &ServerState, state: &str) -> Failure {
    let limit = server.config.limits.frame_bytes;
    let message =
        format_args!("the body is over {limit} bytes {state}; send less at a time, or raise max_frame_size");
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
}

pub async fn receive(server: &ServerState, body: Body) -> Result<Buffer, Failure> {
    let (memory, limits) = (server.store.memory(), server.config.limits);
    let check_size = |bytes: u64| {
        if bytes > limits.frame_bytes as u64 { Err(too_large(server, "as sent")) } else { Ok(()) }
    };
    check_size(body.size_hint().lower())?;
    let mut buffer = Buffer { bytes: Vec::new(), charge: memory.charge_buffers(0) };
    let (mut chunks, started) = (body.into_data_stream(), Instant::now());
    let mut last_chunk = started;
    loop {
        match timeout(PAUSE, chunks.next()).await {
            Ok(None) => return Ok(buffer),
            Ok(Some(chunk)) => {
                buffer.bytes.extend_from_slice(&chunk.map_err(Failure::invalid)?);
                buffer.charge.set(buffer.bytes.len());
                last_chunk = Instant::now();
            }
            Err(_) if last_chunk.elapsed() < limits.stall => {}
            Err(_) => {
                let message = format_args!("the body paused for the {:?} of stall_timeout", limits.stall);
                return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "timeout", message));
            }
        }
        check_size(buffer.bytes.len() as u64)?;
        let bytes_due = started.elapsed().saturating_sub(PAUSE).as_secs_f64() * BYTES_PER_SECOND_MIN;
        let is_slow = last_chunk.elapsed() >= PAUSE || (buffer.bytes.len() as f64) < bytes_due;
        buffer.check_room(memory, if is_slow { 1 } else { 2 })?;
    }
}

/// Counts an answer until it has been sent. Only that of a statement which had no effect may be refused.
pub fn send(memory: &Arc<QueryMemory>, text: String, may_refuse: bool) -> Result<Bytes> {
    let buffer = Buffer { charge: memory.charge_buffers(text.len()), bytes: text.into_bytes() };
    if may_refuse {
        buffer.check_room(memory, 3)?;
    }
    Ok(Bytes::from_owner(buffer))
}
