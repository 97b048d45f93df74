//! Serves queries, ingest, tails and the console over HTTP.
//!
//! The listener accepts these connections as it does the native ones, so they share its limit, its TLS and its way of stopping.
//! Each request passes the [`guard`], and then gets a [`client`] with a session of its own.

mod answer;
mod body;
mod client;
mod console;
mod failure;
mod guard;
mod ingest;
mod query;
mod statement;
mod tail;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::UnboundedReceiver;

use self::client::{Logins, Peer};
use self::failure::Failure;
use super::state::{Notice, ServerState};
use crate::error::Error;

/// Bounds a request's headers, and what a connection holds of an answer beyond its current page.
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Api {
    server: Arc<ServerState>,
    routes: Router,
}

impl Api {
    pub fn new(server: Arc<ServerState>) -> Self {
        let no_route =
            "there are POST /v1/query, POST /v1/ingest/KEYSPACE/TABLE, GET /v1/tail, and the console at /";
        let routes = console::routes()
            .route("/v1/query", post(query::answer))
            .route("/v1/ingest/{keyspace}/{table}", post(ingest::answer))
            .route("/v1/tail", get(tail::answer))
            .fallback(async move || Failure::new(StatusCode::NOT_FOUND, "not_found", no_route))
            .method_not_allowed_fallback(async move || {
                Failure::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", no_route)
            })
            .layer(middleware::from_fn_with_state(server.clone(), guard::check))
            .layer(Extension(Arc::new(Logins::default())))
            .with_state(server.clone());
        Self { server, routes }
    }

    /// Serves one connection. The only notice that it can get is that the server is stopping.
    pub async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        client: SocketAddr,
        mut notices: UnboundedReceiver<Notice>,
    ) -> io::Result<()> {
        let service = TowerToHyperService::new(self.routes.layer(Extension(Peer(client))));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(self.server.config.limits.stall)
            .max_buf_size(BUFFER_BYTES);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            ended = &mut connection => return ended.map_err(io::Error::other),
            Some(_) = notices.recv() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.map_err(io::Error::other)
    }
}

/// The whole answer for a connection that is not served.
pub fn refusal(failure: Error) -> Vec<u8> {
    let body = Failure::from(failure).to_json();
    let headers =
        format!("content-type: application/json\r\ncontent-length: {}\r\nconnection: close", body.len());
    format!("HTTP/1.1 429 Too Many Requests\r\n{headers}\r\n\r\n{body}").into()
}
