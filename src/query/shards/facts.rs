//! The small tasks that ask each engine one thing.

use serde::{Deserialize, Serialize};

use super::shard_task;
use super::task::in_all_shards;
use crate::error::{Result, invalid};
use crate::query::Context;
use crate::schema::TableId;
use crate::storage::{ClockReading, Cut, WriteTime};

/// A table's newest write time, and whether any of its cells has a TTL.
#[derive(Serialize, Deserialize)]
pub struct Lifetime(TableId);

shard_task!(Lifetime -> (WriteTime, bool), |Self(table), context| {
    Ok((context.engine().newest_write(*table)?, context.engine().has_expiring_cells(*table)?))
});

pub fn newest_write(context: &Context, table: TableId) -> Result<WriteTime> {
    Ok(in_all_shards(context, &Lifetime(table))?
        .into_iter()
        .fold(WriteTime::MIN, |all, (own, _)| all.max(own)))
}

pub fn has_expiring_cells(context: &Context, table: TableId) -> Result<bool> {
    Ok(in_all_shards(context, &Lifetime(table))?.iter().any(|(_, has_ttls)| *has_ttls))
}

#[derive(Serialize, Deserialize)]
pub struct Clocks;

shard_task!(Clocks -> ClockReading, |_, context| Ok(context.engine().clocks()));

/// This node's clocks, with a horizon that is no further than any shard's. A node that has just come with a wrong clock
/// would otherwise believe it.
pub fn clocks(context: &Context) -> Result<ClockReading> {
    let (all, own) = (in_all_shards(context, &Clocks)?, context.engine().clocks());
    let lagging = all
        .iter()
        .map(|it| it.horizon)
        .filter(|it| own.horizon.0 - it.0 >= crate::storage::NOTABLE_CLOCK_ERROR.as_micros() as i64);
    Ok(ClockReading { horizon: lagging.fold(own.horizon, Ord::min), ..own })
}

#[derive(Serialize, Deserialize)]
pub struct StoredRows(pub TableId);

shard_task!(StoredRows -> u64, |Self(table), context| context.engine().stored_rows(*table));

#[derive(Serialize, Deserialize)]
pub struct IsReachedBy(pub TableId, pub Cut);

shard_task!(IsReachedBy -> bool, |Self(table, cut), context| Ok(context.engine().is_reached_by(*table, cut)));

#[derive(Serialize, Deserialize)]
pub struct DeleteDroppedCells {
    pub table: TableId,
    pub column: String,
}

shard_task!(DeleteDroppedCells -> (), |Self { table, column }, context| {
    let table = context.schema.tables().find(|it| it.id == *table).ok_or_else(|| invalid("the table has been dropped"))?;
    context.engine().delete_dropped_cells(table, column, context.budget)
});
