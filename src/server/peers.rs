//! Serves the connections of other nodes, which come to the port of clients.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::UnboundedReceiver;

use super::pool::Admission;
use super::state::{Notice, ServerState};

/// The only notice that it can get is that the server is stopping.
pub async fn serve(
    server: &Arc<ServerState>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    binding: [u8; 32],
    mut notices: UnboundedReceiver<Notice>,
) -> io::Result<()> {
    let (Some(cluster), shared) = (server.store.cluster(), server.clone()) else { return Ok(()) };
    let run_query = move |revision, message: Bytes, call| {
        let server = shared.clone();
        shared.pool.threads.spawn(move || {
            server.store.answer_peer(revision, &message, call, &server.pool.pace(Admission::Peer))
        });
    };
    tokio::select! {
        ended = cluster.serve_peer(stream, binding, run_query) => ended.inspect_err(|cause| {
            if cause.kind() == io::ErrorKind::PermissionDenied {
                tracing::warn!("refused a connection that claimed to be from a node, since {cause}");
            }
        }),
        _ = notices.recv() => Ok(()),
    }
}
