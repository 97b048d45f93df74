//! Answers the requests of other nodes. All but the parts of statements are answered without a thread.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::select_all;
use tokio::io::{AsyncRead, AsyncWrite};

use super::Cluster;
use super::peer::{self, Incoming, encode_outcome};
use super::request::{Ask, AwaitedWrite, Request};
use super::route::Route;
use super::schema::schema_is_late;
use super::shard::Shard;
use crate::error::Result;

impl Cluster {
    /// Serves one connection from another node. `run_query` gets each part of a statement, with the revision of the
    /// schema that it was planned with, and must not wait.
    pub async fn serve_peer(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        binding: [u8; 32],
        run_query: impl Fn(u64, Bytes, Incoming) + Clone + Send + 'static,
    ) -> io::Result<()> {
        let take =
            |message: Bytes, call| drop(tokio::spawn(self.clone().answer(message, call, run_query.clone())));
        peer::serve(stream, &self.credentials, binding, take).await
    }

    async fn answer(
        self: Arc<Self>,
        message: Bytes,
        mut call: Incoming,
        run_query: impl Fn(u64, Bytes, Incoming),
    ) {
        let Request { revision, known_revision, ask } = match peer::decode(&message) {
            Ok(request) => request,
            Err(failure) => return call.finish(encode_outcome::<()>(Err(failure))),
        };
        let is_outdated = self.control.outdated_for(known_revision) > self.patience();
        if is_outdated || tokio::time::timeout(self.patience(), self.has_revision(revision)).await.is_err() {
            return call.finish(encode_outcome::<()>(Err(schema_is_late())));
        }
        let answer = match ask {
            Ask::Query(query) => return run_query(revision, query, call),
            Ask::Nothing => encode_outcome(Ok(())),
            Ask::Write(id, batch) => {
                encode_outcome(async { self.write_here(self.serving(id)?, batch).await }.await)
            }
            Ask::WriteAtomically(id, batch) => {
                encode_outcome(async { self.write_atomically(self.serving(id)?, batch).await }.await)
            }
            Ask::AwaitWrite(awaited) => tokio::select! {
                written = async { await_write(&*self.serving(awaited.shard)?, awaited).await } => encode_outcome(written),
                _ = call.receive() => return,
            },
            Ask::Status => encode_outcome(Ok(self.own_status())),
            Ask::Backup(id, backup, step) => {
                encode_outcome(async { self.take_backup_step(self.serving(id)?, backup, step).await }.await)
            }
        };
        call.finish(answer);
    }

    /// Returns when a tail may have more to read in one of its shards, or one of them has moved. It needs no runtime.
    pub async fn next_write(&self, awaited: &[AwaitedWrite]) {
        let in_shard = async |awaited: AwaitedWrite| match self.route(awaited.shard)? {
            Route::Here(shard) => await_write(&shard, awaited).await,
            Route::There(address) => self.ask((awaited.shard, address), Ask::AwaitWrite(awaited)).await,
        };
        // The tail's next page reports whatever has failed.
        let _ = select_all(awaited.iter().map(|awaited| Box::pin(in_shard(*awaited)))).await;
    }
}

async fn await_write(shard: &Shard, AwaitedWrite { table, token, after, .. }: AwaitedWrite) -> Result<()> {
    let next = shard.engine.write_after(table, token, after);
    tokio::select! {
        written = shard.engine.next_write(&next) => written,
        () = shard.log.until_closed() => Ok(()),
    }
}
