//! Runs a *task* in each of some shards, at their owners, and takes the results in order.
//!
//! If any shard gives none, the whole fails. So a statement never returns a part of its answer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::origin::{SentValues, Statement};
use crate::cluster::{self, Call, Cluster, Route, Shard, ShardId};
use crate::env::{UnixMicros, UnixSeconds};
use crate::error::{Error, ErrorKind, Result};
use crate::query::Context;
use crate::query::context::Reach;
use crate::storage::{Budget, ReadStats};

/// Bounds the results that wait to be taken, and the threads of one statement on each other node.
const TASKS_AHEAD_PER_NODE: usize = 4;

pub trait Task: Serialize + DeserializeOwned {
    /// `query/peer.rs` must list each task.
    const NAME: &'static str;
    /// Whether it may be run again, if it has failed or its result has been lost.
    const IS_REPEATABLE: bool = true;
    /// Whether its result may depend on writes that are not confirmed, and so must wait for them.
    const NEEDS_VOUCHING: bool = Self::IS_REPEATABLE;

    type Output: Serialize + DeserializeOwned;
}

/// A task that needs no plan.
pub trait ShardTask: Task {
    /// The context reaches one engine.
    fn run(&self, context: &Context) -> Result<Self::Output>;
}

/// A task on its way, with what its context needs.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub name: String,
    pub shards: Vec<ShardId>,
    pub task: Bytes,
    pub statement: Option<(Bytes, SentValues)>,
    pub role: Option<(String, u64)>,
    pub now: UnixMicros,
    pub stated_now: Option<UnixSeconds>,
    pub time_left: Option<Duration>,
    pub is_serial: bool,
    pub is_traced: bool,
}

impl Envelope {
    pub(super) fn new(
        context: &Context,
        name: &str,
        statement: Option<Statement>,
        stats: &ReadStats,
    ) -> Self {
        Self {
            name: name.into(),
            shards: Vec::new(),
            task: Bytes::new(),
            statement: statement.map(|encode| encode()),
            role: context.caller.role.get().cloned().zip(context.caller.role_id.get().copied()),
            now: context.now,
            stated_now: context.stated_now,
            time_left: context
                .budget
                .deadline
                .map(|deadline| deadline.saturating_duration_since(Instant::now())),
            is_serial: matches!(context.reach, Reach::Cluster { is_serial: true, .. }),
            is_traced: stats.visits.is_some(),
        }
    }
}

/// The error of a call that had no effect, whatever became of it.
pub(super) fn repeatable(failure: Error) -> Error {
    if cluster::is_in_doubt(&failure) {
        cluster::no_owner("a shard's owner has stopped answering")
    } else {
        failure
    }
}

/// Runs work in a shard that this node serves. A task that is not repeatable never fails for want of a thread or memory.
pub fn run_in<T: Task, R>(
    context: &Context,
    shard: &Shard,
    work: impl FnOnce(&Context) -> Result<R>,
) -> Result<R> {
    let unhindered = Budget { may_fetch: true, allowance: None, ..context.budget };
    let budget = if T::IS_REPEATABLE { context.budget } else { unhindered };
    work(&Context { reach: Reach::Shard(shard), budget, ..*context }).map_err(
        |failure| match T::IS_REPEATABLE {
            // A shard that is closed under a task makes it fail in many ways.
            true => shard.check_serving().err().unwrap_or_else(|| repeatable(failure)),
            false => failure,
        },
    )
}

/// Runs each task in its shard, and gives `take` their results in order. `run` runs one at this node, and must do what
/// `query/peer.rs` does at another.
pub fn scatter<'t, T: Task + 't>(
    context: &Context,
    statement: Option<Statement>,
    tasks: impl IntoIterator<Item = (ShardId, &'t T)>,
    stats: &mut ReadStats,
    run: impl Fn(&T, &Context, &mut ReadStats) -> Result<T::Output>,
    mut take: impl FnMut(T::Output) -> Result<()>,
) -> Result<()> {
    let Reach::Cluster { cluster, is_serial } = context.reach else {
        return tasks.into_iter().try_for_each(|(_, task)| take(run(task, context, stats)?));
    };
    context.require_blocking()?;
    let (ahead, blank) = (TASKS_AHEAD_PER_NODE * cluster.members().all().count().max(1), stats.blank());
    let send = |shard, task: &T, address| {
        let envelope = Envelope::new(context, T::NAME, statement, &blank);
        let envelope = Envelope { shards: vec![shard], task: cluster::encode(task), ..envelope };
        cluster.call_with_query(address, context.schema.revision, cluster::encode(&envelope))
    };
    let (mut tasks, mut begun, mut read_here) = (tasks.into_iter(), VecDeque::new(), Vec::new());
    loop {
        for (id, task) in tasks.by_ref().take(ahead - begun.len()) {
            let address =
                if let Ok(Route::There(address)) = cluster.route(id) { Some(address) } else { None };
            begun.push_back((id, task, address.map(|address| send(id, task, address))));
        }
        let Some((id, task, mut sent)) = begun.pop_front() else { break };
        let attempt = || {
            let call = match sent.take() {
                Some(call) => call,
                None => match cluster.route(id)? {
                    Route::There(address) => send(id, task, address),
                    Route::Here(shard) => {
                        let mut part = blank.clone();
                        let output =
                            run_in::<T, _>(context, &shard, |context| run(task, context, &mut part))?;
                        if T::NEEDS_VOUCHING {
                            read_here.push((shard.seen_by(None, is_serial)?, shard));
                        }
                        return Ok((output, part, cluster.address()));
                    }
                },
            };
            await_output::<T>(context, cluster, id, call)
        };
        let (output, part, node) = cluster.waiting_for_owners(context.budget, attempt)?;
        node.into_iter().zip([part]).for_each(|(node, part)| stats.absorb_from(node, part));
        take(output)?;
    }
    // This comes last, so that the waits of all the shards here overlap.
    read_here.iter().try_for_each(|(seen, shard)| shard.vouch(*seen, context.budget))
}

fn await_output<T: Task>(
    context: &Context,
    cluster: &Cluster,
    shard: ShardId,
    mut call: Call,
) -> Result<(T::Output, ReadStats, Option<std::net::SocketAddr>)> {
    match cluster.await_answer(&mut call, shard, context.budget) {
        Ok((output, stats)) => Ok((output, stats, Some(call.address))),
        Err(failure) if T::IS_REPEATABLE => Err(repeatable(failure)),
        Err(late) if late.kind() == ErrorKind::Timeout && !cluster::is_in_doubt(&late) => {
            Err(cluster::in_doubt(late))
        }
        Err(failure) => Err(failure),
    }
}

/// The result of each task, in order.
pub fn in_shards<'t, T: ShardTask + 't>(
    context: &Context,
    tasks: impl IntoIterator<Item = (ShardId, &'t T)>,
) -> Result<Vec<T::Output>> {
    let (mut outputs, stats) = (Vec::new(), &mut ReadStats::default());
    let take = |output| {
        outputs.push(output);
        Ok(())
    };
    scatter(context, None, tasks, stats, |task, context, _| task.run(context), take)?;
    Ok(outputs)
}

/// The result of a task in each engine within reach. There is at least one.
pub fn in_all_shards<T: ShardTask>(context: &Context, task: &T) -> Result<Vec<T::Output>> {
    let count = context.cluster().map_or(1, |cluster| cluster.ring.count());
    in_shards(context, (0..count).map(|shard| (ShardId(shard), task)))
}
