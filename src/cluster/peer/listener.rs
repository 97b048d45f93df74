//! Takes the calls that another node makes over one connection.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::encode_outcome;
use super::frame::{self, BUFFER_BYTES, Frame, Kind, MESSAGE_BYTES_MAX};
use super::handshake::{Binding, Credentials};
use crate::error;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// The calls that have not ended. Removing one tells its handler so.
type Calls = Arc<Mutex<HashMap<u64, Caller>>>;

struct Caller {
    further: UnboundedSender<Bytes>,
    is_cancelled: Arc<AtomicBool>,
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

/// A call from another node. If it is dropped before it is finished, as in a panic, the caller is told of a bug.
pub struct Incoming {
    id: u64,
    further: UnboundedReceiver<Bytes>,
    pub is_cancelled: Arc<AtomicBool>,
    frames: UnboundedSender<Frame>,
    calls: Calls,
}

impl Incoming {
    /// The caller's next message, or `None` once it has ended the call. It is safe to cancel, and needs no runtime.
    pub async fn receive(&mut self) -> Option<Bytes> {
        self.further.recv().await
    }

    pub fn send(&self, message: Bytes) {
        self.send_as(Kind::Further, message);
    }

    pub fn finish(self, message: Bytes) {
        self.end(message);
    }

    fn end(&self, message: Bytes) {
        if self.calls.lock().remove(&self.id).is_some() {
            self.send_as(Kind::Last, message);
        }
    }

    fn send_as(&self, kind: Kind, mut message: Bytes) {
        if message.len() > MESSAGE_BYTES_MAX {
            message = encode_outcome::<()>(Err(error::invalid(
                "a shard's part of the answer is too large; narrow the query",
            )));
        }
        // If the connection has ended, the caller knows.
        let _ = self.frames.send(Frame { call: self.id, kind, message });
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if !self.is_cancelled.load(Ordering::Relaxed) {
            self.end(encode_outcome::<()>(Err(error::bug())));
        }
    }
}

/// Cancels all calls when the connection ends, however it does.
struct Open(Calls);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.lock().clear();
    }
}

/// Gives `take` each call with its first message, until the connection ends. `take` must not wait.
pub async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    credentials: &Credentials,
    binding: Binding,
    take: impl Fn(Bytes, Incoming),
) -> io::Result<()> {
    tokio::time::timeout(HANDSHAKE_TIMEOUT, credentials.listen(&mut stream, binding)).await??;
    let ((reader, writer), (frames, mut unsent)) = (tokio::io::split(stream), mpsc::unbounded_channel());
    let (mut reader, Open(calls)) = (BufReader::with_capacity(BUFFER_BYTES, reader), &Open(Calls::default()));
    let read = async {
        loop {
            let Frame { call: id, kind, message } = frame::read(&mut reader).await?;
            match kind {
                Kind::First => {
                    let ((sender, further), is_cancelled) =
                        (mpsc::unbounded_channel(), Arc::<AtomicBool>::default());
                    calls.lock().insert(id, Caller { further: sender, is_cancelled: is_cancelled.clone() });
                    take(
                        message,
                        Incoming { id, further, is_cancelled, frames: frames.clone(), calls: calls.clone() },
                    );
                }
                Kind::Further => _ = calls.lock().get(&id).map(|caller| caller.further.send(message)),
                Kind::Last => drop(calls.lock().remove(&id)),
            }
            tokio::task::consume_budget().await;
        }
    };
    tokio::select! {
        ended = read => ended,
        ended = frame::write_all(writer, &mut unsent) => ended,
    }
}
