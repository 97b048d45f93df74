//! Just enough HTTP for `/metrics` and `/health`: one request to a connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::listener::{Shared, accept};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(5);

pub async fn serve(socket: TcpListener, shared: Arc<Shared>) {
    let mut tasks = JoinSet::new();
    loop {
        let (stream, _) = accept(&socket).await;
        tasks.spawn(timeout(REQUEST_TIME, answer(stream, shared.clone())));
        if tasks.len() >= MAX_CONNECTIONS {
            tasks.join_next().await;
        }
    }
}

async fn answer(mut stream: TcpStream, shared: Arc<Shared>) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

    let mut words = request.split([' ', '?']);
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let engine = shared.store.engine().metrics();
    let (status, body) = match (path, &shared.metrics, &engine.failure) {
        _ if !matches!(method, "GET" | "HEAD") => ("405 Method Not Allowed", "use GET\n".into()),
        ("/metrics", Some(metrics), _) => {
            let streams: Vec<_> = shared.store.streams().lock().iter().map(|it| it.lock().clone()).collect();
            ("200 OK", metrics.render(shared.connection_count(), &engine, &streams))
        }
        ("/health", _, None) => ("200 OK", "ok\n".into()),
        ("/health", _, Some(failure)) => ("503 Service Unavailable", format!("{failure}\n")),
        _ => ("404 Not Found", "there are /metrics and /health\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Allow: GET, HEAD\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == "HEAD" { "" } else { &body }
    );
    stream.write_all(response.as_bytes()).await
}
