//! Decides where writes run. A plain write is evaluated by its coordinator. One that depends on what is stored runs at
//! the owner of its partitions, which holds their locks.
//!
//! | a write that reads, and spans shards | runs |
//! |---|---|
//! | with a condition | nowhere, since it is refused as on a single node |
//! | of counters | in each shard by itself, so a failure can leave some of it applied |
//! | of lists | at the coordinator and without locks, as in Cassandra, and is then written whole |

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Write;
use super::apply::{execute_locked, execute_unlocked, partition_keys, rehearse};
use crate::cluster::{self, Cluster, ShardId};
use crate::cql::BatchKind;
use crate::error::{self, Error, ErrorKind, Result};
use crate::query::context::Reach;
use crate::query::expression::Scope;
use crate::query::planner::Planner;
use crate::query::restriction::PartitionKeys;
use crate::query::shards::{self, SentValues, ShardTask, Task};
use crate::query::{ColumnSpec, ColumnSpecs, Context, Outcome, Page, Response};

/// Applies a statement, or a batch of this kind. `timestamp` is the write time for those that have no USING TIMESTAMP.
#[inline]
pub fn execute(
    writes: &[(&Write, Scope)],
    timestamp: Option<i64>,
    batch: Option<BatchKind>,
) -> Result<Response> {
    let Some((first, Scope { context, .. })) = writes.first() else { return Ok(Outcome::Void.into()) };
    // A counter's deletion must get its time from the same clock as its updates.
    let needs_owner = writes.iter().any(|(write, _)| write.reads)
        || (context.cluster().is_some() && first.table.has_counters());
    if !needs_owner {
        return execute_unlocked(writes, &[], timestamp, batch != Some(BatchKind::Unlogged));
    }
    let keys = partition_keys(writes)?;
    match context.cluster() {
        None => execute_locked(writes, &keys, timestamp, batch.is_some()),
        Some(cluster) => execute_at_owners(cluster, writes, &keys, timestamp, batch),
    }
}

fn within<'a>(context: &'a Context, writes: &[(&'a Write, Scope<'a>)]) -> Vec<(&'a Write, Scope<'a>)> {
    writes.iter().map(|(write, scope)| (*write, Scope { context, ..*scope })).collect()
}

fn execute_at_owners(
    cluster: &Cluster,
    writes: &[(&Write, Scope)],
    keys: &[PartitionKeys],
    timestamp: Option<i64>,
    batch: Option<BatchKind>,
) -> Result<Response> {
    let (context, is_batch) = (writes[0].1.context, batch.is_some());
    let mut shards = keys.iter().flatten().map(|key| cluster.ring.shard_of(key.token()));
    let first = shards.next().unwrap_or_default();
    let is_spread =
        !shards.all(|other| other == first) && writes.iter().all(|(write, _)| write.if_clause.is_none());
    if is_spread && !writes[0].0.table.has_counters() {
        return execute_unlocked(writes, keys, timestamp, batch != Some(BatchKind::Unlogged));
    }
    if is_spread {
        // The home engine has no rows, so this reads nothing.
        rehearse(&within(&Context { reach: Reach::Store, ..*context }, writes), keys)?;
    } else if let Some(response) = cluster.with_serving(first, |shard| {
        let response = execute_locked(
            &within(&Context { reach: Reach::Shard(shard), ..*context }, writes),
            keys,
            timestamp,
            is_batch,
        );
        response.map_err(|failure| shard.check_serving().err().unwrap_or(failure))
    }) {
        return response;
    }
    let mut tasks = BTreeMap::new();
    // The statements of one text share their values.
    let values = writes.chunk_by(|a, b| std::ptr::eq(a.1.values, b.1.values));
    let (mut keys, mut sets) = (keys.iter(), 0);
    for same_values in values {
        for ((write, scope), keys) in same_values.iter().zip(keys.by_ref()) {
            let mut parts =
                BTreeMap::<_, PartitionKeys>::from_iter((!is_spread).then(|| (first, PartitionKeys::new())));
            for key in keys {
                let shard = if is_spread { cluster.ring.shard_of(key.token()) } else { first };
                parts.entry(shard).or_default().push(key.clone());
            }
            let origin =
                write.origin.as_ref().expect("a statement has its origin").encoded(&write.table.keyspace);
            for (shard, keys) in parts {
                let blank = || Execute { writes: Vec::new(), values: BTreeMap::new(), timestamp, is_batch };
                let task: &mut Execute = tasks.entry(shard).or_insert_with(blank);
                task.values.entry(sets).or_insert_with(|| SentValues::of(scope.values));
                task.writes.push((origin.clone(), sets, keys));
            }
        }
        sets += 1;
    }
    let outcomes =
        shards::in_shards(context, tasks.iter().map(|(shard, task): (&ShardId, _)| (*shard, task)));
    // A driver would send it again, and the other shards would count it twice.
    let is_refusal = |it: &Error| {
        matches!(it.kind(), ErrorKind::Unavailable | ErrorKind::Overloaded) && !error::is_would_block(it)
    };
    let outcomes =
        outcomes.map_err(|it| if is_spread && is_refusal(&it) { cluster::in_doubt(it) } else { it })?;
    Ok(outcomes
        .into_iter()
        .flatten()
        .next()
        .map_or(Outcome::Void, |(specs, row_count, data)| {
            Outcome::Rows(Page { columns: ColumnSpecs::shared(specs), row_count, data, paging_state: None })
        })
        .into())
}

/// Writes for one shard, whose owner answers when they are durable.
#[derive(Serialize, Deserialize)]
pub struct Execute {
    /// Each with its origin, the number of its values and its partitions.
    writes: Vec<(Bytes, usize, PartitionKeys)>,
    values: BTreeMap<usize, SentValues>,
    timestamp: Option<i64>,
    is_batch: bool,
}

impl Task for Execute {
    const NAME: &'static str = "Execute";
    const IS_REPEATABLE: bool = false;

    /// The columns, the number of rows and the rows that say whether a condition has held.
    type Output = Option<(Vec<ColumnSpec>, u32, Vec<u8>)>;
}

impl ShardTask for Execute {
    fn run(&self, context: &Context) -> Result<Self::Output> {
        let plans = self.writes.iter().map(|(origin, ..)| Planner::plan_sent(context, origin, Write::plan));
        let plans: Vec<Arc<Write>> = plans.collect::<Result<_>>()?;
        let values = BTreeMap::from_iter(self.values.iter().map(|(number, values)| (number, values.bound())));
        let scopes =
            self.writes.iter().map(|(_, number, _)| Scope { context, values: &values[number], row: None });
        let writes = Vec::from_iter(plans.iter().map(Arc::as_ref).zip(scopes));
        let keys = Vec::from_iter(self.writes.iter().map(|(.., keys)| keys.clone()));
        let Response { outcome, receipt, .. } =
            execute_locked(&writes, &keys, self.timestamp, self.is_batch)?;
        context.budget.step_aside(crate::storage::Delay::Wait)?;
        receipt.map_or(Ok(()), |receipt| context.node.wait(receipt))?;
        Ok(if let Outcome::Rows(page) = outcome {
            Some((page.columns.specs.clone(), page.row_count, page.data))
        } else {
            None
        })
    }
}
