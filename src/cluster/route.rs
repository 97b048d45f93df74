//! Finds the owner of a shard, and calls it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::Guard;
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::Cluster;
use super::errors::{given_up, in_doubt, is_in_doubt, is_no_owner, no_owner};
use super::peer::{self, Call};
use super::request::{Ask, Request};
use super::ring::ShardId;
use super::shard::Shard;
use crate::env;
use crate::error::{self, ErrorKind, Result};
use crate::storage::{Budget, Delay};

/// The pause before a shard that had no owner is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// How often a thread that waits for another node checks whether it still should.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub enum Route {
    Here(Arc<Shard>),
    There(SocketAddr),
}

impl Cluster {
    /// Calls `then` with the shard, if this node owns it and it takes requests. This writes no shared memory.
    #[inline]
    pub fn with_serving<T>(&self, id: ShardId, then: impl FnOnce(&Shard) -> T) -> Option<T> {
        let open: Guard<_> = self.open.get(id.index())?.load();
        open.as_deref().filter(|shard| shard.log.has_lease()).map(then)
    }

    /// The shard, if this node owns it and it takes requests.
    pub fn serving(&self, id: ShardId) -> Result<Arc<Shard>> {
        let open = self.open.get(id.index()).and_then(|open| open.load_full());
        let shard = open.ok_or_else(|| no_owner(format_args!("{id} has no owner")))?;
        shard.check_serving().map(|()| shard)
    }

    pub fn route(&self, id: ShardId) -> Result<Route> {
        self.serving(id).map(Route::Here).or_else(|failure| {
            let owner = self.control.members.borrow().owner(id);
            owner
                .filter(|owner| self.address().is_some_and(|own| own != *owner))
                .map(Route::There)
                .ok_or(failure)
        })
    }

    pub(super) fn call(&self, address: SocketAddr, revision: u64, ask: Ask) -> Call {
        let (_, dialer) = self.joined.get().expect("only a node that has joined has routes to others");
        dialer.call(
            address,
            peer::encode(&Request { revision, known_revision: self.home.schema().revision, ask }),
        )
    }

    /// Begins a part of a statement that was planned with this revision of the schema.
    pub fn call_with_query(&self, address: SocketAddr, revision: u64, query: Bytes) -> Call {
        self.call(address, revision, Ask::Query(query))
    }

    /// Blocks until a call about a shard has its next answer. It gives up if the shard moves on, since its owner may
    /// have hung.
    pub fn await_answer<T: DeserializeOwned>(
        &self,
        call: &mut Call,
        shard: ShardId,
        budget: Budget,
    ) -> Result<T> {
        budget.step_aside(Delay::Wait)?;
        loop {
            if let Some(answer) = env::block_on(call.receive(), CHECK_INTERVAL) {
                return peer::decode_outcome(&answer?);
            }
            let did = format!("the node {} worked on the query", call.address);
            budget.check_wanted(ErrorKind::Timeout, &did, "narrow it, use smaller pages")?;
            if self.members().has_moved_from(shard, call.address) {
                return Err(moved(shard, call.address));
            }
        }
    }

    /// Asks a shard's owner on another node, and waits for its only answer.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        (shard, address): (ShardId, SocketAddr),
        ask: Ask,
    ) -> Result<T> {
        let (mut call, mut members) =
            (self.call(address, self.home.schema().revision, ask), self.watch_members());
        tokio::select! {
            biased;
            answer = call.receive() => peer::decode_outcome(&answer?),
            () = async { drop(members.wait_for(|members| members.has_moved_from(shard, address)).await) } => {
                Err(moved(shard, address))
            }
        }
    }

    /// Does work again while it fails for want of an owner, but not for long. A thread that may not block does it once.
    pub fn waiting_for_owners<T>(&self, budget: Budget, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut since = None;
        loop {
            match work() {
                Err(failure) if is_no_owner(&failure) && !budget.may_block => {
                    return Err(error::would_block());
                }
                Err(failure) if is_no_owner(&failure) => {
                    let is_wanted = budget.check_wanted(ErrorKind::Timeout, "", "").is_ok();
                    if !is_wanted || since.get_or_insert_with(Instant::now).elapsed() >= self.patience() {
                        return Err(given_up(failure));
                    }
                    budget.step_aside(Delay::Wait)?;
                    std::thread::sleep(RETRY_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }

    /// Does work that may be done twice, until it succeeds or an owner has been waited for long enough.
    pub(super) async fn insist<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Result<T> {
        let (deadline, mut doubt) = (Instant::now() + self.patience(), None);
        loop {
            match work().await {
                Err(failure) if is_no_owner(&failure) || is_in_doubt(&failure) => {
                    doubt = Some(failure.clone()).filter(is_in_doubt).or(doubt);
                    if Instant::now() >= deadline {
                        return Err(doubt.unwrap_or_else(|| given_up(failure)));
                    }
                }
                Err(failure) if doubt.is_some() => return Err(in_doubt(failure)),
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

fn moved(shard: ShardId, address: SocketAddr) -> error::Error {
    in_doubt(format_args!("{shard} has moved before the node {address} answered"))
}
