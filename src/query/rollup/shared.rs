//! The tasks of a round of a rollup whose groups span shards. `storage/rollup/shared.rs` says why they are safe.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::cluster::{Cluster, ShardId};
use crate::error::{self, ErrorKind, Result, invalid};
use crate::query::Context;
use crate::query::shards::{self, shard_task};
use crate::schema::TableId;
use crate::storage::{Batch, Budget, RollupTracker, SharedWork, Watermarks};

/// Names one round of one rollup.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RoundId {
    pub rollup: TableId,
    pub number: u64,
}

/// The shard whose owner leads the rounds of a table's shared rollups, and the cuts of that table.
pub fn leader_of(cluster: &Cluster, source: TableId) -> ShardId {
    ShardId((source.0 % u32::from(cluster.ring.count())) as u16)
}

fn tracker(context: &Context, round: RoundId) -> Result<Arc<RollupTracker>> {
    let found = context.engine().rollup_trackers().into_iter().find(|(id, _)| *id == round.rollup);
    found.map(|(_, tracker)| tracker).ok_or_else(|| invalid("the rollup has been dropped"))
}

/// Takes a shard's marks. It gives the shard's tasks, whether those cover all its marks, and its schema's revision.
#[derive(Serialize, Deserialize)]
pub struct Lend {
    pub round: RoundId,
    pub source: TableId,
    pub cut: Option<Watermarks>,
}

shard_task!(Lend -> (SharedWork, bool, u64), |Self { round, source, cut }, context| {
    let tracker = tracker(context, *round)?;
    let _working = tracker.working.lock();
    let has_taken_all = context.engine().take_marks(&tracker, *source, *cut)?;
    Ok((tracker.lend(round.number), has_taken_all, context.engine().schema().revision))
});

/// Hands a shard what the round has left.
#[derive(Serialize, Deserialize)]
pub struct Settle(pub RoundId, pub SharedWork);

shard_task!(Settle -> (), |Self(round, left), context| {
    let tracker = tracker(context, *round)?;
    let _working = tracker.working.lock();
    tracker.settle(round.number, left);
    Ok(())
});

/// Writes a batch of the rollup's rows, unless a later round has begun.
#[derive(Serialize, Deserialize)]
pub struct WriteRows(RoundId, Bytes);

shard_task!(WriteRows -> (), |Self(round, batch), context| {
    let tracker = tracker(context, *round)?;
    let _working = tracker.working.lock();
    if !tracker.is_lent_to(round.number) {
        return Err(error::new(ErrorKind::Overloaded, "a shard has moved during the round"));
    }
    context.engine().write(&Batch::from_bytes(batch.to_vec()), Budget::UNLIMITED).map(drop)
});

/// Returns when the rows are durable.
pub fn write_rows(context: &Context, cluster: &Cluster, round: RoundId, batch: &Batch) -> Result<()> {
    let parts = cluster.ring.split(batch.bytes(), |_| true).into_iter();
    let tasks = Vec::from_iter(parts.map(|(shard, part)| (shard, WriteRows(round, part.into()))));
    shards::in_shards(context, tasks.iter().map(|(shard, task)| (*shard, task))).map(drop)
}
