//! The system tables that show the engine's SSTables, retention and clock.
//!
//! A role sees only the SSTables of tables that it may read.

use super::RowBuilder;
use crate::env::UnixSeconds;
use crate::error::Result;
use crate::query::Context;
use crate::query::shards;
use crate::schema::{Permission, Table};
use crate::storage::SstableInfo;

pub(super) fn visible<'a>(context: &Context<'a>, out: &RowBuilder) -> Vec<&'a Table> {
    let is_wanted =
        |table: &&Table| out.wants(&[&table.keyspace, &table.name][..out.table.partition_key_len]);
    let may_read = |table: &&Table| context.may(Permission::Select, &table.resource());
    context.schema.tables().map(|table| &**table).filter(is_wanted).filter(may_read).collect()
}

fn timestamp(time: UnixSeconds) -> [u8; 8] {
    (i64::from(time.0) * 1000).to_be_bytes()
}

fn add_sstable(context: &Context, table: &Table, info: &SstableInfo, out: &mut RowBuilder) {
    let text = |values: &[Vec<u8>]| {
        let texts = table
            .clustering()
            .iter()
            .zip(values)
            .map(|(column, value)| column.data_type.to_text(value, &context.node.settings.timezone));
        (!values.is_empty()).then(|| texts.collect::<Vec<_>>().join(", "))
    };
    let (mut least, mut greatest) = (&info.first_clustering, &info.last_clustering);
    if table.clustering().first().is_some_and(|first| first.is_descending()) {
        (least, greatest) = (greatest, least);
    }
    out.add_for(table)
        .set("sstable", info.id.0.to_be_bytes())
        .set_some("window_start", info.window_start.map(|start| start.0.div_euclid(1000).to_be_bytes()))
        .set_some("min_clustering", text(least))
        .set_some("max_clustering", text(greatest))
        .set("min_writetime", info.oldest_write.0.to_be_bytes())
        .set("max_writetime", info.newest_write.0.to_be_bytes())
        .set_some("expires_at", info.expires_at.map(timestamp))
        .set("partitions", info.partitions.to_be_bytes())
        .set("rows", info.rows.to_be_bytes())
        .set("tombstones", info.tombstones.to_be_bytes())
        .set("bytes", info.bytes.to_be_bytes())
        .set("location", if info.is_local { "local" } else { "archive" });
}

pub fn catalog(context: &Context, out: &mut RowBuilder) {
    for table in visible(context, out) {
        context.engine().catalog(table.id).iter().for_each(|info| add_sstable(context, table, info, out));
    }
}

pub fn retention(context: &Context, out: &mut RowBuilder) {
    for table in visible(context, out) {
        for info in context.engine().retention(table.id) {
            add_sstable(context, table, &info.sstable, out);
            out.set("expired_bytes", info.expired_bytes.to_be_bytes())
                .set_some("due_at", info.due_at.map(timestamp))
                .set_some("held_by", info.held_by);
        }
    }
}

pub fn clock(context: &Context, out: &mut RowBuilder) -> Result<()> {
    let clocks = shards::clocks(context)?;
    out.add()
        .set("wall_clock", (clocks.wall.0 / 1000).to_be_bytes())
        .set("horizon", (clocks.horizon.0 / 1000).to_be_bytes())
        .set("horizon_lag_seconds", clocks.lag().as_secs().to_be_bytes())
        .set("clock_behind_seconds", clocks.wall_behind().as_secs().to_be_bytes());
    Ok(())
}
