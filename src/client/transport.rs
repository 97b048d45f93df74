//! Opens the socket of a connection, with or without TLS.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::trust::Trust;
use crate::env::crypto_provider;
use crate::error::{self, Result};

/// For reaching the server, and for each step of the handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

/// Breaks a connection from another thread, so that a call that waits on it fails at once.
#[derive(Clone, Debug)]
pub struct Interrupter(pub(super) Arc<TcpStream>);

impl Interrupter {
    pub fn interrupt(&self) {
        // Failure means that the connection is already broken.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// Tries each address of `HOST:PORT` in turn.
pub fn dial(address: &str) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for candidate in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT) {
            Ok(socket) => {
                socket.set_nodelay(true)?;
                socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
                return Ok(socket);
            }
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

/// Wraps the socket in TLS. The server's certificate must be [trusted](Trust) by those in `authorities`.
pub fn secure(socket: TcpStream, address: &str, authorities: &Path) -> Result<Box<dyn Transport>> {
    let unusable = |cause: &dyn std::fmt::Display| {
        error::config(format_args!("cannot use the certificates in {}: {cause}", authorities.display()))
    };
    let certificates = CertificateDer::pem_file_iter(authorities).and_then(Iterator::collect);
    let trust =
        Trust::new(certificates.map_err(|cause| unusable(&cause))?).map_err(|cause| unusable(&cause))?;
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned())
        .map_err(|_| error::config(format_args!("{host} is not a name that a certificate can have")))?;
    let config = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(|cause| unusable(&cause))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(trust))
        .with_no_client_auth();
    let session = ClientConnection::new(config.into(), name).map_err(|cause| unusable(&cause))?;
    Ok(Box::new(StreamOwned::new(session, socket)))
}
