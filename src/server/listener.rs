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
use super::http::{self, Api};
use super::runner::Runner;
use super::socket::{accept, listen};
use super::state::{Notice, ServerState};
use super::{Config, events, monitoring};
use crate::error::{self, ErrorKind, Result};
use crate::protocol::Link;
use crate::session::{self, Database};

/// How long connections have to finish once the server is told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(10);

pub struct Listener {
    pub server: Arc<ServerState>,
    tls: Option<TlsAcceptor>,
    socket: TcpListener,
    metrics_socket: Option<TcpListener>,
    http_socket: Option<TcpListener>,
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
        let http_socket = config.http_listen.map(listen).transpose()?;
        Ok(Self { server: ServerState::new(store, config).into(), tls, socket, metrics_socket, http_socket })
    }

    /// The addresses of the native protocol, and of the metrics and HTTP.
    pub fn addresses(&self) -> Result<(SocketAddr, [Option<SocketAddr>; 2])> {
        let address =
            |socket: &TcpListener| socket.local_addr().map_err(|cause| error::new(ErrorKind::Io, cause));
        let [metrics, http] =
            [&self.metrics_socket, &self.http_socket].map(|it| it.as_ref().map(address).transpose());
        Ok((address(&self.socket)?, [metrics?, http?]))
    }

    /// Runs until the sender of `stopped` is dropped.
    pub async fn serve(self, mut stopped: oneshot::Receiver<()>) {
        let Self { server, tls, socket, metrics_socket, http_socket } = self;
        let monitoring = metrics_socket.map(|socket| tokio::spawn(monitoring::serve(socket, server.clone())));
        tokio::spawn(events::tell_schema_changes(server.clone()));
        let (mut tasks, http) =
            (JoinSet::new(), http_socket.map(|socket| (socket, Api::new(server.clone()))));
        for id in 0.. {
            let accept_http = async {
                let (socket, api) = http.as_ref()?;
                Some((accept(socket).await, Some(api.clone())))
            };
            let ((stream, client), api) = tokio::select! {
                accepted = accept(&socket) => (accepted, None),
                Some(accepted) = accept_http => accepted,
                _ = &mut stopped => break,
            };
            while tasks.try_join_next().is_some() {}
            if server.connection_count() >= server.config.limits.connections {
                turn_away(&server, stream, tls.is_some(), api.is_some());
                continue;
            }
            let (sender, notices) = mpsc::unbounded_channel();
            let (registration, tls) = (server.register(id, sender.clone()), tls.clone());
            tasks.spawn(async move {
                let server = &registration.server;
                let served = match api {
                    Some(api) => Box::pin(serve_http(server, tls, stream, client, api, notices)).await,
                    None => {
                        let runner = Runner::new(server.clone(), id, client, stream.local_addr().ok());
                        serve_connection(server, tls, stream, Connection::new(runner, sender, notices)).await
                    }
                };
                if let Err(cause) = served {
                    tracing::debug!(%client, %cause, "connection ended");
                }
            });
        }
        drop((socket, http));
        monitoring.inspect(|task| task.abort());
        server.drain_connections();
        if timeout(DRAIN_TIME, async { while tasks.join_next().await.is_some() {} }).await.is_err() {
            tracing::warn!(connections = tasks.len(), "closing connections that did not finish in time");
        }
    }
}

/// Tells the client why, if that can be done without a handshake or a wait.
fn turn_away(server: &ServerState, stream: TcpStream, uses_tls: bool, is_http: bool) {
    let limit = server.config.limits.connections;
    let message = format_args!(
        "the server has its limit of {limit} connections; close some, or raise max_connections and the limit on open files"
    );
    let (refusal, mut frame) = (error::new(ErrorKind::Overloaded, message), Vec::new());
    if is_http {
        frame = http::refusal(refusal)
    } else {
        Link::default().write_error(&mut frame, 0, &refusal)
    }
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

async fn serve_http(
    server: &ServerState,
    tls: Option<TlsAcceptor>,
    stream: TcpStream,
    client: SocketAddr,
    api: Api,
    notices: mpsc::UnboundedReceiver<Notice>,
) -> io::Result<()> {
    let stall = server.config.limits.stall;
    stream.set_nodelay(true)?;
    // This ends a connection whose client has read nothing of an answer for so long.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(&stream, stall.as_millis().min(i32::MAX as u128) as u32)?;
    match tls {
        Some(tls) => api.serve(timeout(stall, tls.accept(stream)).await??, client, notices).await,
        None => api.serve(stream, client, notices).await,
    }
}
