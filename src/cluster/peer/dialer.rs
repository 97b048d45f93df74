//! Makes calls to other nodes, over one connection to each, which is opened when it is needed.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio_rustls::TlsConnector;

use super::frame::{self, BUFFER_BYTES, Frame, Kind, MESSAGE_BYTES_MAX};
use super::handshake::{Credentials, channel_binding};
use super::tls;
use crate::cluster::errors::{in_doubt, no_owner};
use crate::error::{self, Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection ends if the other machine has acknowledged nothing for this long.
const SILENCE_MAX: Duration = Duration::from_secs(10);

pub struct Dialer {
    runtime: Handle,
    credentials: Credentials,
    tls: Option<TlsConnector>,
    links: Mutex<HashMap<SocketAddr, Arc<Link>>>,
    next_call: AtomicU64,
}

struct Link {
    frames: UnboundedSender<Frame>,
    /// Where the answers to each call go. It is `None` once the connection has ended.
    calls: Mutex<Option<HashMap<u64, UnboundedSender<Result<Bytes>>>>>,
}

/// Dropping it cancels the call.
pub struct Call {
    pub address: SocketAddr,
    id: u64,
    link: Arc<Link>,
    answers: UnboundedReceiver<Result<Bytes>>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Dialer {
    pub fn new(runtime: Handle, credentials: Credentials, uses_tls: bool) -> Self {
        let tls = uses_tls.then(tls::connector);
        Self { runtime, credentials, tls, links: Mutex::default(), next_call: AtomicU64::new(0) }
    }

    /// Begins a call, and does not wait. If the node cannot be reached, the answer says that it got nothing.
    pub fn call(&self, address: SocketAddr, message: Bytes) -> Call {
        let (id, (sender, answers)) =
            (self.next_call.fetch_add(1, Ordering::Relaxed), mpsc::unbounded_channel());
        loop {
            let link = self.links.lock().entry(address).or_insert_with(|| self.open(address)).clone();
            if link.calls.lock().as_mut().map(|calls| calls.insert(id, sender.clone())).is_none() {
                self.links.lock().retain(|_, link| link.calls.lock().is_some());
                continue;
            }
            if message.len() > MESSAGE_BYTES_MAX {
                let _ = sender.send(Err(error::invalid("the request is too large to send to another node")));
            } else {
                let _ = link.frames.send(Frame { call: id, kind: Kind::First, message });
            }
            return Call { address, id, link, answers };
        }
    }

    fn open(&self, address: SocketAddr) -> Arc<Link> {
        let (frames, mut unsent) = mpsc::unbounded_channel();
        let link = Arc::new(Link { frames, calls: Some(HashMap::new()).into() });
        let (served, credentials, tls) = (link.clone(), self.credentials.clone(), self.tls.clone());
        self.runtime.spawn(async move {
            let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect(address, &credentials, tls)).await;
            served.end(match connected.unwrap_or_else(|late| Err(late.into())) {
                Err(cause) => no_owner(format_args!("the node {address} cannot be reached: {cause}")),
                Ok(stream) => {
                    let (reader, writer) = tokio::io::split(stream);
                    let ended =
                        tokio::try_join!(served.read_answers(reader), frame::write_all(writer, &mut unsent));
                    let cause = ended.err().unwrap_or(io::ErrorKind::ConnectionAborted.into());
                    in_doubt(format_args!("the connection to the node {address} was lost: {cause}"))
                }
            });
        });
        link
    }
}

async fn connect(
    address: SocketAddr,
    credentials: &Credentials,
    tls: Option<TlsConnector>,
) -> io::Result<Box<dyn Stream>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    socket2::SockRef::from(&socket)
        .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(SILENCE_MAX / 2))?;
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(&socket, SILENCE_MAX.as_millis() as u32)?;
    let (binding, mut stream): (_, Box<dyn Stream>) = match tls {
        None => (Default::default(), Box::new(socket)),
        Some(tls) => {
            let stream = tls.connect(address.ip().into(), socket).await?;
            (channel_binding(stream.get_ref().1)?, Box::new(stream))
        }
    };
    credentials.dial(&mut stream, binding).await.map_err(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied => cause,
        _ => io::Error::other(format!("{cause}; either all nodes use TLS or none")),
    })?;
    Ok(stream)
}

impl Link {
    async fn read_answers(&self, reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, reader);
        loop {
            let Frame { call, kind, message } = frame::read(&mut reader).await?;
            if let Some(calls) = &mut *self.calls.lock() {
                let answers =
                    if kind == Kind::Last { calls.remove(&call) } else { calls.get(&call).cloned() };
                answers.map(|answers| answers.send(Ok(message)));
            }
        }
    }

    fn end(&self, failure: Error) {
        let calls = self.calls.lock().take().unwrap_or_default();
        calls.into_values().for_each(|answers| _ = answers.send(Err(failure.clone())));
    }
}

impl Call {
    pub fn send(&self, message: Bytes) {
        let _ = self.link.frames.send(Frame { call: self.id, kind: Kind::Further, message });
    }

    /// The next answer. It is safe to cancel, and needs no runtime.
    pub async fn receive(&mut self) -> Result<Bytes> {
        let ended = || Err(in_doubt(format_args!("the node {} has ended its answer early", self.address)));
        self.answers.recv().await.unwrap_or_else(ended)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.link.calls.lock().as_mut().is_some_and(|calls| calls.remove(&self.id).is_some()) {
            let _ = self.link.frames.send(Frame { call: self.id, kind: Kind::Last, message: Bytes::new() });
        }
    }
}
