//! Writes a batch to the shards that its partitions belong to.
//!
//! Applying a batch twice does no harm, so a part whose fate is unknown is simply sent again. A batch that must be
//! written whole or not at all is first logged as an [intent](super::intent).

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::task::JoinHandle;

use super::Cluster;
use super::errors::{in_doubt, is_in_doubt, is_no_owner};
use super::request::Ask;
use super::ring::ShardId;
use super::route::Route;
use super::shard::{Confirmation, Shard};
use crate::error::{self, Result};
use crate::storage::{Batch, Budget, BufferCharge};

/// A larger batch is applied on a thread that may block, so that it holds up no other.
const INLINE_BATCH_BYTES: usize = 32 << 10;

/// Is ready once a write is durable, or has failed. It needs no runtime.
pub enum Replication {
    Here(Confirmation),
    /// It goes on even if this is dropped. The number is the size of the batch, which it holds meanwhile.
    Routed(JoinHandle<Result<()>>, usize),
}

impl Replication {
    pub fn held_bytes(&self) -> usize {
        if let Self::Routed(_, bytes) = self { *bytes } else { 0 }
    }
}

impl Future for Replication {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        match self.get_mut() {
            Self::Here(confirmation) => Pin::new(confirmation).poll(context),
            Self::Routed(task, _) => Pin::new(task)
                .poll(context)
                .map(|ended| ended.unwrap_or_else(|_| Err(in_doubt("the node is stopping")))),
        }
    }
}

impl Cluster {
    /// Begins to write a batch. If it spans shards and `is_atomic`, all of it takes effect in the end or none.
    /// `charge` accounts for a copy of so many bytes.
    #[inline]
    pub fn write(
        self: &Arc<Self>,
        batch: &Batch,
        is_atomic: bool,
        budget: Budget,
        charge: impl FnOnce(usize) -> BufferCharge,
    ) -> Result<Replication> {
        let mut shards = Batch::changes(batch.bytes()).map(|(_, token, _)| self.ring.shard_of(token));
        let first = shards.next();
        let only = first.filter(|first| shards.all(|other| other == *first));
        match only.and_then(|id| self.with_serving(id, |shard| shard.write(batch, budget))) {
            Some(Err(failure)) if is_no_owner(&failure) => {}
            Some(written) => return written.map(Replication::Here),
            None => {}
        }
        let (cluster, batch) = (self.clone(), Bytes::copy_from_slice(batch.bytes()));
        let (bytes, charge) = (batch.len(), charge(batch.len()));
        let written = async move {
            let _charge = charge;
            match (only, first) {
                (Some(shard), _) => cluster.deliver(shard, batch).await,
                (None, Some(first)) if is_atomic => cluster.deliver_atomically(first, batch).await,
                _ => cluster.deliver_parts(&batch).await,
            }
        };
        Ok(Replication::Routed(self.runtime.spawn(written), bytes))
    }

    async fn deliver(&self, id: ShardId, batch: Bytes) -> Result<()> {
        self.in_time(self.insist(|| self.deliver_once(id, batch.clone()))).await
    }

    pub(super) async fn deliver_once(&self, id: ShardId, batch: Bytes) -> Result<()> {
        match self.route(id)? {
            Route::Here(shard) => self.write_here(shard, batch).await,
            Route::There(address) => self.ask((id, address), Ask::Write(id, batch)).await,
        }
    }

    pub(super) async fn in_time<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        let late =
            |_| Err(in_doubt(format_args!("a shard's owner has not answered in {:?}", self.write_timeout)));
        tokio::time::timeout(self.write_timeout, write).await.unwrap_or_else(late)
    }

    /// An error says that nothing was written only if that holds for every part.
    pub(super) async fn deliver_parts(&self, batch: &[u8]) -> Result<()> {
        let parts = self.ring.split(batch, |_| true).into_iter();
        let outcomes = join_all(parts.map(|(shard, part)| self.deliver(shard, part.into()))).await;
        let is_untouched = outcomes.iter().all(|outcome| outcome.as_ref().is_err_and(|it| !is_in_doubt(it)));
        let outcome: Result<()> = outcomes.into_iter().collect();
        outcome.map_err(
            |failure| if is_untouched || is_in_doubt(&failure) { failure } else { in_doubt(failure) },
        )
    }

    pub(super) async fn write_here(&self, shard: Arc<Shard>, batch: Bytes) -> Result<()> {
        let batch = Batch::from_bytes(batch.into());
        let inline = (batch.bytes().len() <= INLINE_BATCH_BYTES).then(|| shard.write(&batch, Budget::INLINE));
        let confirmation = match inline.filter(|written| !written.as_ref().is_err_and(error::is_would_block))
        {
            Some(written) => written?,
            None => {
                // The wait for memory ends first, so that the client learns its cause.
                let deadline = Instant::now().checked_add(self.write_timeout.mul_f32(0.9));
                let write = move || shard.write(&batch, Budget { deadline, ..Budget::UNLIMITED });
                self.runtime.spawn_blocking(write).await.map_err(|_| error::bug())??
            }
        };
        confirmation.await
    }
}
