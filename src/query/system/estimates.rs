//! The rows of `system.size_estimates` and `system.table_estimates`, by which Spark and other tools split a scan.
//!
//! Tokens are spread evenly, so how far the first few hundred partitions reach into the ring tells how many there are,
//! to within about a tenth. Sizes are those of the values, before any compression.

use std::ops::ControlFlow::Continue;

use super::views::visible;
use super::{RowBuilder, TOKEN};
use crate::error::Result;
use crate::query::Context;
use crate::query::shards::{self, StoredRows};
use crate::schema::Table;
use crate::storage::{Columns, Partitions, Read, ReadStats, Slice};

const SAMPLED_PARTITIONS: u64 = 512;
const SAMPLED_ROWS: u64 = 16;

pub fn rows(context: &Context, out: &mut RowBuilder) -> Result<()> {
    context.require_blocking()?;
    let range_types: &[_] =
        if out.table.name == "size_estimates" { &[""] } else { &["local_primary", "primary"] };
    for table in visible(context, out) {
        if !out.wants_rows_of(&table.name) {
            continue;
        }
        let (partitions, mean_bytes) = estimate(context, table)?;
        let ranges = own_ranges(context, partitions);
        for range_type in range_types {
            for (start, end, count) in &ranges {
                out.add_for(table)
                    .set("range_type", range_type)
                    .set("range_start", start)
                    .set("range_end", end)
                    .set("partitions_count", count.to_be_bytes())
                    .set("mean_partition_size", mean_bytes.to_be_bytes());
            }
        }
    }
    Ok(())
}

/// The ranges of tokens that this node owns, each without its start, and with its share of the partitions.
fn own_ranges(context: &Context, partitions: u64) -> Vec<(String, String, u64)> {
    let (least, middle) = (i64::MIN.to_string(), TOKEN.to_owned());
    let Some(cluster) = context.cluster() else {
        // A single node's token is in the middle of the ring, and no range may wrap around.
        return vec![
            (least.clone(), middle.clone(), partitions.div_ceil(2)),
            (middle, least, partitions / 2),
        ];
    };
    let share = partitions.div_ceil(cluster.ring.count().into());
    let ranges = cluster.open_shards().map(|shard| cluster.ring.tokens(shard.id()));
    ranges
        .map(|tokens| (tokens.start().saturating_sub(1).to_string(), tokens.end().to_string(), share))
        .collect()
}

/// The number of a table's partitions, and their mean size in bytes.
fn estimate(context: &Context, table: &Table) -> Result<(u64, u64)> {
    let (slices, stats) = ([Slice::all()], &mut ReadStats::default());
    let all = Read::new(table, Partitions::ALL, &slices, context.now.seconds());
    let all = Read { static_rows: true, budget: context.budget, ..all };
    let (mut partitions, mut last_token) = (0, i64::MAX);
    let heads = Read {
        columns: Columns::Only(&[]),
        per_partition_limit: Some(1),
        limit: SAMPLED_PARTITIONS,
        ..all.clone()
    };
    shards::read(context, None, &heads, stats, &mut |found| {
        (partitions, last_token) = (partitions + 1, found.partition().token());
        Ok(Continue(()))
    })?;
    if partitions == SAMPLED_PARTITIONS {
        let share = (last_token.abs_diff(i64::MIN) as f64 + 1.0) / u64::MAX as f64;
        partitions = ((partitions - 1) as f64 / share) as u64;
    }
    let (mut sampled, mut row) = (0, Vec::new());
    let mut bytes = 0;
    shards::read(context, None, &Read { limit: SAMPLED_ROWS, ..all }, stats, &mut |found| {
        row.clear();
        table.columns.iter().for_each(|column| found.write_value(column, &mut row));
        (sampled, bytes) = (sampled + 1, bytes + row.len() as u64);
        Ok(Continue(()))
    })?;
    let rows = shards::in_all_shards(context, &StoredRows(table.id))?.iter().sum::<u64>().max(partitions);
    Ok((partitions, rows.saturating_mul(bytes).checked_div(sampled * partitions).unwrap_or(0)))
}
