//! Holds back the answers to writes until those are durable.
//!
//! No thread waits meanwhile, and the connection goes on running other requests. The writes to one commit log become
//! durable in order, so they wait in groups. In a cluster each waits by itself, since one shard must not hold up another.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::stream::{FuturesUnordered, StreamExt};
use smallvec::SmallVec;

use crate::cluster::Replication;
use crate::error::Result;
use crate::protocol::Link;
use crate::server::metrics::{Kind, Stopwatch};
use crate::server::runner::Runner;
use crate::session::Receipt;
use crate::storage::LogPosition;

/// Answers that wait together, for the greatest of their log positions.
#[derive(Default)]
struct Group {
    log_position: Option<LogPosition>,
    frames: Vec<u8>,
    requests: Vec<(i16, Stopwatch)>,
}

/// An answer that waits by itself.
struct Held {
    frame: SmallVec<[u8; 24]>,
    stream: i16,
    stopwatch: Stopwatch,
    routed_bytes: usize,
}

struct Replicating(Replication, Option<Held>);

impl Future for Replicating {
    type Output = (Result<()>, Held);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        Poll::Ready((
            ready!(Pin::new(&mut self.0).poll(context)),
            self.1.take().expect("it is ready only once"),
        ))
    }
}

/// One group waits while the next gathers, so that a steady flow of writes cannot put off the first answers.
#[derive(Default)]
pub struct Unsynced {
    gathering: Group,
    waiting: Group,
    sync: Option<Pin<Box<dyn Future<Output = Result<()>> + Send>>>,
    replicating: Option<FuturesUnordered<Replicating>>,
    replicated: Vec<(Result<()>, Held)>,
    held_bytes: usize,
    routed_bytes: usize,
}

impl Unsynced {
    pub fn hold(&mut self, receipt: Receipt, stream: i16, frame: &[u8], stopwatch: Stopwatch) {
        match receipt {
            Receipt::Logged(log_position) => {
                self.gathering.log_position = self.gathering.log_position.max(Some(log_position));
                self.gathering.frames.extend_from_slice(frame);
                self.gathering.requests.push((stream, stopwatch));
            }
            Receipt::Replicating(replication) => {
                let held = Held {
                    frame: SmallVec::from_slice(frame),
                    stream,
                    stopwatch,
                    routed_bytes: replication.held_bytes(),
                };
                self.held_bytes += frame.len();
                self.routed_bytes += held.routed_bytes;
                self.replicating.get_or_insert_default().push(Replicating(replication, Some(held)));
            }
        }
    }

    pub fn len(&self) -> usize {
        self.gathering.requests.len()
            + self.waiting.requests.len()
            + self.replicating.as_ref().map_or(0, |all| all.len())
    }

    pub fn bytes(&self) -> usize {
        self.gathering.frames.len() + self.waiting.frames.len() + self.held_bytes
    }

    /// The size of the writes that are on their way to other shards.
    pub fn routed_bytes(&self) -> usize {
        self.routed_bytes
    }

    /// Waits until some answers can be [released](Self::release); for ever if there are none. Safe to cancel.
    pub async fn synced(&mut self, runner: &Arc<Runner>) -> Result<()> {
        if let Some(replicating) = &mut self.replicating {
            let take_ready = |context: &mut Context| {
                while let Poll::Ready(Some(ended)) = replicating.poll_next_unpin(context) {
                    self.replicated.push(ended);
                }
                if self.replicated.is_empty() { Poll::Pending } else { Poll::Ready(Ok(())) }
            };
            return std::future::poll_fn(take_ready).await;
        }
        if self.sync.is_none()
            && let Some(log_position) = self.gathering.log_position.take()
        {
            std::mem::swap(&mut self.gathering, &mut self.waiting);
            let runner = runner.clone();
            self.sync =
                Some(Box::pin(async move { runner.server.store.engine().durable(log_position).await }));
        }
        let Some(sync) = &mut self.sync else { return std::future::pending().await };
        let synced = sync.await;
        self.sync = None;
        synced
    }

    /// Appends the answers whose wait has ended, or an error in place of each.
    pub fn release(&mut self, synced: Result<()>, runner: &Runner, link: Link, out: &mut Vec<u8>) {
        let conclude = |outcome: &Result<()>, stream, stopwatch, out: &mut Vec<u8>| match outcome {
            Ok(()) => runner.record(Kind::Write, stopwatch),
            Err(failure) => runner.refuse(link, stream, failure, out),
        };
        if synced.is_ok() {
            out.extend_from_slice(&self.waiting.frames);
        }
        self.waiting.frames.clear();
        self.waiting
            .requests
            .drain(..)
            .for_each(|(stream, stopwatch)| conclude(&synced, stream, stopwatch, out));
        for (outcome, Held { frame, stream, stopwatch, routed_bytes }) in self.replicated.drain(..) {
            self.held_bytes -= frame.len();
            self.routed_bytes -= routed_bytes;
            if outcome.is_ok() {
                out.extend_from_slice(&frame);
            }
            conclude(&outcome, stream, stopwatch, out);
        }
    }
}
