//! The rows of `system_views.rollups`. A role sees only the rollups that it may read.

use super::RowBuilder;
use crate::query::Context;
use crate::schema::Permission;

pub fn rows(context: &Context, out: &mut RowBuilder) {
    let engine = &context.node.engine;
    for (id, tracker) in engine.rollup_trackers() {
        let Some(table) = context.schema.tables().find(|table| table.id == id) else { continue };
        let Some(source) = context.schema.source_of(table) else { continue };
        if ![table, source].iter().all(|table| context.may(Permission::Select, &table.resource())) {
            continue;
        }
        let status = tracker.status();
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
}
