//! Writes a batch to several shards, whole or not at all.
//!
//! The batch is first logged in one shard, as an *intent*. Whoever owns that shard then has a task that delivers its
//! parts until all have arrived, even if the node that began it has died.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::Cluster;
use super::errors::{in_doubt, is_in_doubt, is_no_owner, no_owner};
use super::request::Ask;
use super::ring::ShardId;
use super::route::{RETRY_PAUSE, Route};
use super::shard::Shard;
use crate::error::{self, Error, ErrorKind, Result};
use crate::storage::Batch;

/// An intent is *overdue* once its client has been told of a failure. It is then tried at this interval.
const OVERDUE_PAUSE: Duration = Duration::from_millis(500);
/// A node takes no intents while it has so much of overdue ones.
const OVERDUE_BYTES_MAX: usize = 16 << 20;
/// Each counts as at least this much, which limits the work of trying them again.
const INTENT_BYTES_MIN: usize = 64 << 10;

/// What has become of a batch that is logged. It will be finished, so nobody should log it again.
#[derive(Serialize, Deserialize)]
pub enum Logged {
    Finished,
    /// It has not been finished in time, for this reason.
    Overdue(String),
    /// The shard that has the intent has moved, and its next owner will not report.
    PassedOn,
}

impl Cluster {
    /// Any shard can hold the intent, so one of this node's is preferred.
    pub(super) async fn deliver_atomically(self: &Arc<Self>, fallback: ShardId, batch: Bytes) -> Result<()> {
        let attempt = || async {
            let own = self.open_shards().filter(|shard| shard.takes_intents()).map(|shard| shard.id());
            let id = fastrand::choice(Vec::from_iter(own)).unwrap_or(fallback);
            match self.route(id)? {
                Route::Here(shard) => self.write_atomically(shard, batch.clone()).await,
                Route::There(address) => {
                    self.ask((id, address), Ask::WriteAtomically(id, batch.clone())).await
                }
            }
        };
        match self.in_time(self.insist(attempt)).await? {
            Logged::Finished => Ok(()),
            Logged::Overdue(why) => Err(in_doubt(format_args!("the batch is logged, but {why}"))),
            Logged::PassedOn => self.deliver_parts(&batch).await.map_err(in_doubt),
        }
    }

    /// Fails only if the batch is not known to be logged.
    pub(super) async fn write_atomically(
        self: &Arc<Self>,
        shard: Arc<Shard>,
        batch: Bytes,
    ) -> Result<Logged> {
        if !Batch::changes(&batch).all(|(table, ..)| shard.engine.has_table(table)) {
            return Err(error::invalid("the table has been dropped"));
        }
        if self.is_behind() {
            return Err(no_owner(
                "unflushed or unpublished writes fill memtable_size; retry later, write more slowly",
            ));
        }
        if self.overdue_intent_bytes.load(Ordering::Relaxed) >= OVERDUE_BYTES_MAX {
            return Err(error::new(
                ErrorKind::Overloaded,
                "too many logged batches are waiting for a shard that takes no writes; see system_views.shards",
            ));
        }
        if !shard.takes_intents() {
            return Err(no_owner(format_args!("{} is moving", shard.id())));
        }
        let extent = shard.log.add_intent(&batch)?;
        let (confirmed, (report, outcome)) = (shard.confirmation(extent.end), oneshot::channel());
        let cluster = self.clone();
        self.runtime.spawn(async move {
            // Kafka may confirm it after its client has given up.
            if std::future::poll_fn(|context| shard.log.poll_confirmed(extent.end, None, context))
                .await
                .is_ok()
            {
                cluster.finish_intent(shard, (extent.start, batch), Some(report)).await;
            }
        });
        confirmed.await?;
        Ok(outcome.await.unwrap_or(Logged::PassedOn))
    }

    /// Call this once for a shard, before it takes requests.
    pub(super) fn finish_inherited_intents(self: &Arc<Self>, shard: &Arc<Shard>) {
        for intent in shard.log.intents() {
            self.runtime.spawn(self.clone().finish_intent(shard.clone(), intent, None));
        }
    }

    /// Returns when the intent is finished, or has passed to the shard's next owner.
    async fn finish_intent(
        self: Arc<Self>,
        shard: Arc<Shard>,
        (position, batch): (u64, Bytes),
        mut report: Option<oneshot::Sender<Logged>>,
    ) {
        let (began, mut overdue_bytes) = (Instant::now(), 0);
        let mut remaining = vec![batch.clone()];
        while shard.log.closed().is_none() {
            let delivered = self.deliver_remaining(&shard, &mut remaining).await;
            let is_passing = |failure: &Error| is_no_owner(failure) || is_in_doubt(failure);
            let is_awaited = delivered.as_ref().is_err_and(is_passing) && began.elapsed() < self.patience();
            if let Some(report) = report.take_if(|_| !is_awaited) {
                let _ = report.send(
                    delivered
                        .as_ref()
                        .map_or_else(|why| Logged::Overdue(why.to_string()), |()| Logged::Finished),
                );
            }
            if delivered.and_then(|()| shard.log.finish_intent(position)).is_ok() {
                break;
            }
            if !is_awaited && overdue_bytes == 0 {
                overdue_bytes = batch.len().max(INTENT_BYTES_MIN);
                self.overdue_intent_bytes.fetch_add(overdue_bytes, Ordering::Relaxed);
            }
            tokio::time::sleep(if is_awaited { RETRY_PAUSE } else { OVERDUE_PAUSE }).await;
        }
        self.overdue_intent_bytes.fetch_sub(overdue_bytes, Ordering::Relaxed);
    }

    /// Divides the batches among their shards, tries each part once, and keeps those that have failed.
    async fn deliver_remaining(&self, shard: &Shard, parts: &mut Vec<Bytes>) -> Result<()> {
        // A later owner may have finished the batch, and a cut may have removed its rows since.
        shard.check_serving()?;
        let wanted =
            parts.drain(..).flat_map(|part| self.ring.split(&part, |table| shard.engine.has_table(table)));
        let deliver = async |(id, part): (ShardId, Vec<u8>)| {
            let part = Bytes::from(part);
            self.in_time(self.deliver_once(id, part.clone())).await.err().map(|failure| (part, failure))
        };
        let failures: Vec<Error>;
        (*parts, failures) = join_all(wanted.map(deliver)).await.into_iter().flatten().unzip();
        failures.into_iter().next().map_or(Ok(()), Err)
    }
}
