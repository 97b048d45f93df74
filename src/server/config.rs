//! The settings of a server, and the checks that they must pass before it starts.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::env::crypto_provider;
use crate::error::{self, Error, Result};

#[derive(Clone, Debug)]
pub struct Config {
    pub listen: SocketAddr,
    /// The address that drivers are told. Without it, each is told the one that its connection reached.
    pub advertise: Option<SocketAddr>,
    /// Where metrics and the health check are served over HTTP.
    pub metrics_listen: Option<SocketAddr>,
    /// Where queries, ingest, tails and the console are served over HTTP.
    pub http_listen: Option<SocketAddr>,
    /// The names by which HTTP's clients may know the server, apart from `localhost` and its addresses.
    pub http_hosts: Vec<String>,
    /// The store remembers this, so it holds for every later server too.
    pub require_login: bool,
    /// A command that starts a server for itself sets this. It is then the only password, and allows everything.
    pub private_password: Option<String>,
    /// Allows an address other than loopback without a log-in.
    pub allow_remote_without_login: bool,
    pub tls: Option<TlsFiles>,
    /// Whether clients wait until they are [let in](super::let_clients_in).
    pub holds_clients: bool,
    /// The threads that read, run and answer short requests.
    pub threads: usize,
    pub limits: Limits,
}

/// Both files are in PEM form.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The server's own certificate comes first.
    pub certificates: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    /// The longest body of one frame, both as sent and once decompressed.
    pub frame_bytes: usize,
    /// A connection with this many unanswered requests is not read until some are answered.
    pub requests_in_flight: usize,
    /// How long a client may take to log in, to go on with a frame that it began, or to read on in its answers.
    pub stall: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10_000,
            frame_bytes: 16 << 20,
            requests_in_flight: 2048,
            stall: Duration::from_secs(30),
        }
    }
}

impl Config {
    pub fn new(listen: SocketAddr) -> Self {
        Self {
            listen,
            advertise: None,
            metrics_listen: None,
            http_listen: None,
            http_hosts: Vec::new(),
            require_login: false,
            private_password: None,
            allow_remote_without_login: false,
            tls: None,
            holds_clients: false,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            limits: Limits::default(),
        }
    }

    /// Finds what would stop the server from starting, with no need of a store.
    pub fn check(&self) -> Result<()> {
        self.tls.as_ref().map(TlsFiles::acceptor).transpose()?;
        let free = |address| super::socket::reserve(address).map(drop);
        [self.listen].into_iter().chain(self.metrics_listen).chain(self.http_listen).try_for_each(free)
    }

    /// Refuses to offer the data to the network by accident.
    pub fn check_exposure(&self) -> Result<()> {
        let mut addresses = [self.listen].into_iter().chain(self.http_listen);
        let exposed = addresses.find(|address| !address.ip().to_canonical().is_loopback());
        let Some(address) = exposed.filter(|_| !self.require_login && !self.allow_remote_without_login)
        else {
            return Ok(());
        };
        Err(error::config(format_args!(
            "anyone who can reach {address} could read and change all data; set an admin password or require a log-in, \
             or pass --allow-remote-without-login"
        )))
    }
}

impl TlsFiles {
    pub(super) fn acceptor(&self) -> Result<TlsAcceptor> {
        let certificates = CertificateDer::pem_file_iter(&self.certificates)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(|cause| unusable(&self.certificates, cause))?;
        if certificates.is_empty() {
            return Err(unusable(&self.certificates, "it holds no certificate in PEM form"));
        }
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|cause| unusable(&self.key, cause))?;
        let config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, key))
            .map_err(|cause| unusable(&self.key, cause))?;
        Ok(Arc::new(config).into())
    }
}

fn unusable(file: &Path, cause: impl std::fmt::Display) -> Error {
    error::config(format_args!("cannot use {} for TLS: {cause}", file.display()))
}
