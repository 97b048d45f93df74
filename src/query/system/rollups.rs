//! The rows of `system_views.rollups`. A role sees only the rollups that it may read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::RowBuilder;
use crate::error::Result;
use crate::query::Context;
use crate::query::shards::{self, shard_task};
use crate::schema::Permission;
use crate::schema::TableId;
use crate::storage::RollupStatus;

#[derive(Serialize, Deserialize)]
pub struct RollupStatuses;

shard_task!(RollupStatuses -> Vec<(TableId, RollupStatus, bool)>, |_, context| {
    let trackers = context.engine().rollup_trackers();
    Ok(trackers.into_iter().map(|(id, tracker)| (id, tracker.status(), tracker.is_shared())).collect())
});

pub fn rows(context: &Context, out: &mut RowBuilder) -> Result<()> {
    let (engine, mut statuses) = (context.engine(), BTreeMap::<_, RollupStatus>::new());
    for (id, own, is_shared) in shards::in_all_shards(context, &RollupStatuses)?.into_iter().flatten() {
        let all = match statuses.remove(&id) {
            Some(others) => others.with_shard(own, is_shared),
            None => own,
        };
        statuses.insert(id, all);
    }
    for (id, status) in statuses {
        let Some(table) = context.schema.tables().find(|table| table.id == id) else { continue };
        let Some(source) = context.schema.source_of(table) else { continue };
        if ![table, source].iter().all(|table| context.may(Permission::Select, &table.resource())) {
            continue;
        }
        let state = match status.error {
            Some(_) => "failing",
            None if status.is_filling => "filling",
            None if status.is_stale => "updating",
            None => "current",
        };
        let behind = engine.clocks().horizon.seconds().0.saturating_sub(status.watermarks.current_through.0);
        let frozen_before = Some(status.watermarks.cut_before_millis).filter(|millis| *millis > i64::MIN);
        out.add_for(table)
            .set("source", &source.name)
            .set("state", state)
            .set("lag_seconds", i64::from(if status.is_stale { behind } else { 0 }).to_be_bytes())
            .set_some("frozen_before", frozen_before.map(i64::to_be_bytes))
            .set("frozen_changes", status.frozen_changes.to_be_bytes())
            .set_some("error", status.error);
    }
    Ok(())
}
