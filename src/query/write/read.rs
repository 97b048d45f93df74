//! The reads that conditions, counters and list operations make before they write, while they hold the
//! partition's lock.

use std::ops::ControlFlow::{Break, Continue};

use crate::error::Result;
use crate::query::Context;
use crate::query::shards;
use crate::schema::Table;
use crate::storage::{Found, PartitionKey, Partitions, Read, ReadStats, Slice};

/// Calls `look` on the row with this clustering key. Without a key, it gets the partition's first row with
/// the statics, or the statics alone if there is no row.
pub fn read_one<T>(
    context: &Context,
    table: &Table,
    partition: &PartitionKey,
    key: Option<&[u8]>,
    mut look: impl FnMut(Found) -> T,
) -> Result<Option<T>> {
    read_until(context, table, partition, key, 1, |found| Some(look(found)))
}

/// Like [`read_one`], but calls `look` on up to `limit` rows, until it returns `Some`.
pub fn read_until<T>(
    context: &Context,
    table: &Table,
    partition: &PartitionKey,
    key: Option<&[u8]>,
    limit: u64,
    mut look: impl FnMut(Found) -> Option<T>,
) -> Result<Option<T>> {
    let slices = [Slice::prefixed(key.unwrap_or_default())];
    let partitions = Partitions::Listed(std::slice::from_ref(partition));
    let read = Read {
        limit,
        static_rows: key.is_none(),
        budget: context.budget,
        ..Read::new(table, partitions, &slices, context.expiry_time())
    };
    let mut seen = None;
    shards::read(context, None, &read, &mut ReadStats::default(), &mut |found| {
        seen = look(found);
        Ok(if seen.is_some() { Break(()) } else { Continue(()) })
    })?;
    Ok(seen)
}
