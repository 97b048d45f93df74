//! Reads across partitions in clustering order, as for the latest rows of several sensors or of a whole table.
//!
//! All the partitions share one frontier, so the read stops at the limit just as a read of one partition does.

use std::collections::HashMap;
use std::rc::Rc;

use super::by_partition::is_static_row;
use super::top_n::TopN;
use crate::error::Result;
use crate::storage::read::found::Bookmark;
use crate::storage::read::output::{Output, Sink};
use crate::storage::read::reader::PartitionState;
use crate::storage::read::search::{Search, SortOrder, partition_tie, rank_tie};
use crate::storage::read::{Partitions, Read};
use crate::storage::row::PartitionKey;

pub fn read(
    search: &mut Search,
    reversed: bool,
    columns: usize,
    after: Option<Bookmark>,
    output: &mut Output,
) -> Result<()> {
    let read = search.reader.read;
    let listed = if let Partitions::Listed(keys) = read.partitions { Some(keys) } else { None };
    let order = sort_order(read, reversed, columns);
    if read.per_partition_limit.is_some() {
        return read_with_partition_limit(search, order, listed, after, output);
    }
    let Some(keys) = listed else {
        let resume =
            after.map(|bookmark| (bookmark.key.unwrap_or_default(), partition_tie(&bookmark.partition)));
        search.restart(order, resume);
        search.add_table()?;
        return merge(search, output);
    };

    let partition =
        |(rank, key): (usize, &PartitionKey)| Rc::new(PartitionState::new(key.clone(), rank_tie(rank)));
    let partitions: Vec<_> = keys.iter().enumerate().map(partition).collect();
    let rank = after
        .as_ref()
        .map(|after| keys.iter().position(|key| *key == after.partition).ok_or_else(Bookmark::foreign));
    let (rank, key) = (rank.transpose()?, after.and_then(|bookmark| bookmark.key));
    // A partition with only statics has a null clustering key, which sorts before all others.
    let statics_from = if key.is_none() { rank.map_or(0, |rank| rank + 1) } else { 0 };
    if !reversed && key.is_none() {
        static_rows(search, &partitions[statics_from..], output)?;
    }
    let is_past_rows = reversed && statics_from > 0;
    if !keys.is_empty() && !is_past_rows {
        search.restart(order, key.zip(rank.map(rank_tie)));
        partitions.iter().try_for_each(|partition| search.add_partition(partition.clone()))?;
        merge(search, output)?;
    }
    if reversed {
        static_rows(search, &partitions[statics_from..], output)?;
    }
    Ok(())
}

pub fn sort_order<'a>(read: &Read<'a>, reversed: bool, columns: usize) -> SortOrder<'a> {
    let (clustering, is_listed) = (read.table.clustering(), matches!(read.partitions, Partitions::Listed(_)));
    let leading = clustering.get(..columns).filter(|_| is_listed && columns < clustering.len());
    SortOrder { reversed, leading, ..SortOrder::default() }
}

/// Gives the output the rows of the search, until they end or it is full.
fn merge(search: &mut Search, output: &mut Output) -> Result<()> {
    while !output.is_full()
        && let Some(partition) = search.next(output)?
    {
        output.push(search.found(&partition))?;
    }
    Ok(())
}

/// Gives the output one row for each of the partitions that has statics and no other row.
fn static_rows(search: &mut Search, partitions: &[Rc<PartitionState>], output: &mut Output) -> Result<()> {
    for partition in partitions {
        if !output.is_full() && is_static_row(search, partition)? {
            search.restart(SortOrder::default(), None);
            search.add_partition(partition.clone())?;
            if search.next(&mut Output::unlimited(Sink::Count))?.is_none() {
                output.push(search.reader.found(partition, None))?;
            }
        }
    }
    Ok(())
}

/// With `PER PARTITION LIMIT`, a page cannot resume from one position, since it would need a count for every
/// partition. So each page reads the first rows of all partitions, and keeps the best that sort after the bookmark.
fn read_with_partition_limit(
    search: &mut Search,
    order: SortOrder,
    listed: Option<&[PartitionKey]>,
    after: Option<Bookmark>,
    output: &mut Output,
) -> Result<()> {
    let ranks: HashMap<_, _> = listed.into_iter().flatten().zip(0..).collect();
    let mut top = TopN::new(after, output, search.reader.read.budget);
    top.scan(search, order.reversed, None, false, |found| {
        let tie =
            ranks.get(found.partition).map_or_else(|| partition_tie(found.partition), |rank| rank_tie(*rank));
        Some(order.row_key(found.key().or(listed.map(|_| [0].as_slice()))?, &tie))
    })?;
    top.emit(search.reader.read.table, output)
}
