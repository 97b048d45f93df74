//! Accepts connections up to the limit, and lets them finish when the server stops.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::connection::Connection;
use super::http::{self, Api};
use super::peers;
use super::runner::Runner;
use super::socket::{accept, listen};
use super::state::{Notice, ServerState};
use super::{Config, events, monitoring};
use crate::cluster;
use crate::error::{self, ErrorKind, Result};
use crate::protocol::Link;
use crate::session::{self, Database, Store};

/// How long connections have to finish once the server is told to stop.
const DRAIN_TIME: Duration = Duration::from_secs(10);

/// The connections beyond the limit that a node takes, in case they are from other nodes.
const PEER_ROOM: usize = 64;
const PEER_GREETING_TIME: Duration = Duration::from_secs(2);

pub struct Listener {
    pub server: Arc<ServerState>,
    tls: Option<TlsAcceptor>,
    socket: TcpListener,
    metrics_socket: Option<TcpListener>,
    http_socket: Option<TcpListener>,
}

/// Checks that somebody can log in if all must, and makes the store remember that they must.
pub fn settle_login(store: &Store, config: &Config) -> Result<()> {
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
    Ok(())
}

impl Listener {
    pub fn bind(database: &Database, mut config: Config) -> Result<Self> {
        let store = session::store(database).clone();
        config.require_login |= store.requires_login() && config.private_password.is_none();
        config.check_exposure()?;
        config.limits.connections = config
            .limits
            .connections
            .min(store.engine().spare_descriptors().saturating_sub(peer_room(&store)));
        if !config.holds_clients {
            settle_login(&store, &config)?;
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
        tokio::spawn(events::tell_node_changes(server.clone()));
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
            let surplus = server.connection_count().checked_sub(server.config.limits.connections);
            if surplus.is_some_and(|surplus| api.is_some() || surplus >= peer_room(&server.store)) {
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
                        serve_connection(
                            server,
                            tls,
                            stream,
                            (id, client, surplus.is_some()),
                            (sender, notices),
                        )
                        .await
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

fn peer_room(store: &session::Store) -> usize {
    store.cluster().map_or(0, |_| PEER_ROOM)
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
    server: &Arc<ServerState>,
    tls: Option<TlsAcceptor>,
    stream: TcpStream,
    (id, client, is_over_limit): (usize, SocketAddr, bool),
    (sender, notices): (mpsc::UnboundedSender<Notice>, mpsc::UnboundedReceiver<Notice>),
) -> io::Result<()> {
    let stall = if is_over_limit { PEER_GREETING_TIME } else { server.config.limits.stall };
    let (local, has_peers) = (stream.local_addr().ok(), server.store.cluster().is_some());
    let connection = async |notices| {
        server.until_open().await;
        Connection::new(Runner::new(server.clone(), id, client, local), sender, notices)
    };
    stream.set_nodelay(true)?;
    // The boxes keep a plain connection of a client from carrying the room for the others.
    match tls {
        Some(tls) => {
            let secured = async move {
                let mut stream = timeout(stall, tls.accept(stream)).await??;
                if has_peers && timeout(stall, stream.fill_buf()).await??.starts_with(&[cluster::FIRST_BYTE])
                {
                    let binding = cluster::channel_binding(stream.get_ref().1)?;
                    return peers::serve(server, stream, binding, notices).await;
                }
                if is_over_limit {
                    server.metrics.as_ref().inspect(|metrics| metrics.count_refused_connection());
                    return Ok(());
                }
                connection(notices).await.serve(tokio::io::split(stream)).await
            };
            Box::pin(secured).await
        }
        None => {
            let mut first = [0];
            if has_peers
                && timeout(stall, stream.peek(&mut first)).await?? == 1
                && first == [cluster::FIRST_BYTE]
            {
                return Box::pin(peers::serve(server, stream, Default::default(), notices)).await;
            }
            if is_over_limit {
                // Closing with the request unread would reset the connection, and the refusal could be lost.
                let _ = stream.try_read(&mut vec![0; 1024]);
                turn_away(server, stream, false, false);
                return Ok(());
            }
            connection(notices).await.serve(stream.into_split()).await
        }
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
    server.until_open().await;
    stream.set_nodelay(true)?;
    // This ends a connection whose client has read nothing of an answer for so long.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(&stream, stall.as_millis().min(i32::MAX as u128) as u32)?;
    match tls {
        Some(tls) => api.serve(timeout(stall, tls.accept(stream)).await??, client, notices).await,
        None => api.serve(stream, client, notices).await,
    }
}
