//! Serves `/metrics` and `/health` over HTTP.
//!
//! The accept loop is our own, so that the number of connections, the size of a request and its time are bounded.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::socket::accept;
use super::state::ServerState;
use crate::cluster::ClusterMetrics;
use crate::storage::EngineMetrics;

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(5);

pub async fn serve(socket: TcpListener, server: Arc<ServerState>) {
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/health", get(health))
        .fallback(async || (StatusCode::NOT_FOUND, "there are /metrics and /health\n"))
        .with_state(server);
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
    let mut tasks = JoinSet::new();
    loop {
        let (stream, _) = accept(&socket).await;
        let connection =
            http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        tasks.spawn(timeout(REQUEST_TIME, connection));
        if tasks.len() >= MAX_CONNECTIONS {
            tasks.join_next().await;
        }
    }
}

async fn metrics(State(server): State<Arc<ServerState>>) -> Response {
    let Some(metrics) = &server.metrics else { return StatusCode::NOT_FOUND.into_response() };
    let streams: Vec<_> = server.store.streams().lock().iter().map(|it| it.lock().clone()).collect();
    let (engine, cluster) = engine_metrics(&server);
    match metrics.render(
        server.connection_count(),
        (&engine, server.store.memory().in_use()),
        cluster.as_ref(),
        &streams,
    ) {
        Ok(page) => ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn health(State(server): State<Arc<ServerState>>) -> (StatusCode, String) {
    let starting = (!*server.is_open.borrow()).then(|| "the node is starting".into());
    match engine_metrics(&server).0.failure.or(starting) {
        None => (StatusCode::OK, "ok\n".into()),
        Some(failure) => (StatusCode::SERVICE_UNAVAILABLE, format!("{failure}\n")),
    }
}

fn engine_metrics(server: &ServerState) -> (EngineMetrics, Option<ClusterMetrics>) {
    let cluster = server.store.cluster().map(|cluster| cluster.metrics());
    (cluster.as_ref().map_or_else(|| server.store.engine().metrics(), |it| it.engines.clone()), cluster)
}
