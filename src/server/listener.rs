//! Accepts connections up to the limit, and lets them finish when the server stops.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::connection::Connection;
use super::runner::Runner;
use super::socket::{accept, listen};
use super::state::ServerState;
use super::{Config, events, http};
use crate::error::{self, ErrorKind, Result};
use crate::protocol::Link;
use crate::session::{self, Database};

/// How long connections have to finish once the server is told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(10);

pub struct Listener {
    server: Arc<ServerState>,
    tls: Option<TlsAcceptor>,
    socket: TcpListener,
    metrics_socket: Option<TcpListener>,
}

impl Listener {
    pub fn bind(database: &Database, mut config: Config) -> Result<Self> {
        let store = session::store(database).clone();
        config.require_login |= store.requires_login() && config.private_password.is_none();
        config.check_exposure()?;
        config.limits.connections = config.limits.connections.min(store.engine().spare_descriptors());
        if config.require_login && !store.has_login() {
            return Err(error::config(
                "a log-in is required, but no role can log in yet; set LASTN_ADMIN_PASSWORD to create the first, or \
                 pass --disable-login",
            ));
        }
        if config.require_login && store.engine().is_writable() {
            store.set_requires_login(true)?;
        }
        if store.has_login() && !config.require_login && config.private_password.is_none() {
            tracing::warn!("the store has roles, but no log-in is required: every client may do anything");
        }
        let tls = config.tls.as_ref().map(|files| files.acceptor()).transpose()?;
        let socket = listen(config.listen)?;
        let metrics_socket = config.metrics_listen.map(listen).transpose()?;
        Ok(Self { server: ServerState::new(store, config).into(), tls, socket, metrics_socket })
    }

    /// The addresses of the native protocol and of the metrics.
    pub fn addresses(&self) -> Result<(SocketAddr, Option<SocketAddr>)> {
        let address =
            |socket: &TcpListener| socket.local_addr().map_err(|cause| error::new(ErrorKind::Io, cause));
        Ok((address(&self.socket)?, self.metrics_socket.as_ref().map(address).transpose()?))
    }

    /// Runs until the sender of `stopped` is dropped.
    pub async fn serve(self, mut stopped: oneshot::Receiver<()>) {
        let Self { server, tls, socket, metrics_socket } = self;
        let http = metrics_socket.map(|socket| tokio::spawn(http::serve(socket, server.clone())));
        tokio::spawn(events::tell_schema_changes(server.clone()));
        let mut tasks = JoinSet::new();
        for id in 0.. {
            let (stream, client) = tokio::select! {
                accepted = accept(&socket) => accepted,
                _ = &mut stopped => break,
            };
            while tasks.try_join_next().is_some() {}
            if server.connection_count() >= server.config.limits.connections {
                turn_away(&server, stream, tls.is_some());
                continue;
            }
            let (sender, notices) = mpsc::unbounded_channel();
            let (registration, tls) = (server.register(id, sender.clone()), tls.clone());
            let runner = Runner::new(server.clone(), id, client, stream.local_addr().ok());
            tasks.spawn(async move {
                let connection = Connection::new(runner, sender, notices);
                if let Err(cause) = serve_connection(&registration.server, tls, stream, connection).await {
                    tracing::debug!(%client, %cause, "connection ended");
                }
            });
        }
        drop(socket);
        http.inspect(|task| task.abort());
        server.drain_connections();
        if timeout(DRAIN_TIME, async { while tasks.join_next().await.is_some() {} }).await.is_err() {
            tracing::warn!(connections = tasks.len(), "closing connections that did not finish in time");
        }
    }
}

/// Tells the client why, if that can be done without a handshake or a wait.
fn turn_away(server: &ServerState, stream: TcpStream, uses_tls: bool) {
    let limit = server.config.limits.connections;
    let message = format_args!(
        "the server has its limit of {limit} connections; close some, or raise max_connections and the limit on open files"
    );
    let mut frame = Vec::new();
    Link::default().write_error(&mut frame, 0, &error::new(ErrorKind::Overloaded, message));
    if !uses_tls && let Ok(mut stream) = stream.into_std() {
        let _ = io::Write::write(&mut stream, &frame);
    }
    server.metrics.as_ref().inspect(|metrics| metrics.count_refused_connection());
}

async fn serve_connection(
    server: &ServerState,
    tls: Option<TlsAcceptor>,
    stream: TcpStream,
    connection: Connection,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match tls {
        Some(tls) => {
            let stream = timeout(server.config.limits.stall, tls.accept(stream)).await??;
            // Boxed, so that a connection without TLS does not carry the room for it.
            Box::pin(connection.serve(tokio::io::split(stream))).await
        }
        None => connection.serve(stream.into_split()).await,
    }
}
