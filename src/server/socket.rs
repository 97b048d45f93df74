//! Binds listening sockets, and accepts connections from them.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::sleep;

use crate::error::{self, ErrorKind, Result};

const BACKLOG: u32 = 1024;
#[cfg(target_os = "linux")]
const UNSENT_BYTES_MAX: u32 = 256 << 10;

/// Binds the address without listening on it, which is enough to learn whether it is free.
pub fn reserve(address: SocketAddr) -> Result<TcpSocket> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit this, which ends those whose client has vanished.
        socket.set_keepalive(true)?;
        // The system would otherwise take megabytes of answers for a client that reads none, and each must be made first.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&socket).set_tcp_notsent_lowat(UNSENT_BYTES_MAX)?;
        socket.bind(address).map(|()| socket)
    };
    bind().map_err(|cause| cannot_listen(address, cause))
}

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    reserve(address)?.listen(BACKLOG).map_err(|cause| cannot_listen(address, cause))
}

fn cannot_listen(address: SocketAddr, cause: io::Error) -> error::Error {
    let advice = match cause.kind() {
        io::ErrorKind::AddrInUse => "; stop the program that has the port, or choose another",
        _ => "",
    };
    error::new(ErrorKind::Io, format_args!("cannot listen on {address}: {cause}{advice}"))
}

/// Waits for a connection. A failure, such as a lack of file descriptors, is logged and tried again.
pub async fn accept(socket: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match socket.accept().await {
            Ok(accepted) => return accepted,
            Err(cause) => tracing::warn!(%cause, "cannot accept a connection"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}
