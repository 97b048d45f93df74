//! Reads partition after partition: those of a list, or those of a token range.
//!
//! Each listed partition gets a search of its own. A token range is one search, whose sort keys start with the
//! partition.

use std::rc::Rc;

use crate::error::Result;
use crate::storage::read::found::Bookmark;
use crate::storage::read::output::Output;
use crate::storage::read::reader::PartitionState;
use crate::storage::read::search::{By, Search, SortOrder, partition_tie};
use crate::storage::read::{ColumnBatch, Found, Partitions};
use crate::storage::row::PartitionKey;
use crate::types::Key;

pub fn read(search: &mut Search, reversed: bool, after: Option<Bookmark>, output: &mut Output) -> Result<()> {
    let bookmark_in = |key: &PartitionKey| after.as_ref().filter(|bookmark| bookmark.partition == *key);
    match &search.reader.read.partitions {
        Partitions::Listed(keys) => {
            let from =
                after.as_ref().map_or(Some(0), |_| keys.iter().position(|key| bookmark_in(key).is_some()));
            for key in &keys[from.ok_or_else(Bookmark::foreign)?..] {
                if output.is_full() {
                    break;
                }
                read_one(search, key, reversed, bookmark_in(key), output)?;
            }
        }
        Partitions::Tokens(tokens) => {
            let resume =
                after.as_ref().and_then(|after| Some((after.key.clone()?, partition_tie(&after.partition))));
            search.restart(SortOrder { by: By::Partition, reversed, leading: None }, resume);
            let first = PartitionKey::with_token(*tokens.start(), &[]);
            search.add_token_range(
                tokens,
                after.as_ref().map_or(&first, |after| (&after.partition).max(&first)),
                output,
            );
            while let Some(partition) = search.next_partition(output)? {
                read_partition(search, &partition, bookmark_in(&partition.key), output)?;
            }
        }
    }
    Ok(())
}

/// Searches one partition, and gives its rows to the output.
pub fn read_one(
    search: &mut Search,
    key: &PartitionKey,
    reversed: bool,
    after: Option<&Bookmark>,
    output: &mut Output,
) -> Result<()> {
    let partition = Rc::new(PartitionState::new(key.clone(), Key::new()));
    let resume = after.and_then(|after| Some((after.key.clone()?, Key::new())));
    search.restart(SortOrder { reversed, ..SortOrder::default() }, resume);
    search.add_partition(partition.clone())?;
    read_partition(search, &partition, after, output)
}

/// Takes the rows of the search's current partition, until they end or a limit is reached.
fn read_partition(
    search: &mut Search,
    partition: &PartitionState,
    after: Option<&Bookmark>,
    output: &mut Output,
) -> Result<()> {
    // A bookmark without a clustering key comes from the partition's static row, which is its only row.
    if after.is_some_and(|bookmark| bookmark.key.is_none()) {
        return Ok(());
    }
    if search.reader.predicate.is_some() {
        search.reader.load_statics(partition)?;
        if !search.reader.may_accept_rows_of(partition)? {
            return Ok(());
        }
    }
    let (skip_before, mut ordinal) = (output.skip, after.map_or(0, |bookmark| bookmark.ordinal));
    let per_partition_limit = search.reader.read.per_partition_limit.unwrap_or(u64::MAX);
    while !output.is_full() && ordinal < per_partition_limit && search.next(output)?.is_some() {
        let selected = search.batch(output.batch_rows().min(per_partition_limit - ordinal))?;
        let first = Found { ordinal: ordinal + 1, ..search.found(partition) };
        output.push(ColumnBatch::new(first, selected, None))?;
        search.skip_batch(selected)?;
        ordinal += u64::from(selected.count_ones());
    }
    let has_rows = after.is_some() || ordinal > 0 || output.skip < skip_before;
    if !has_rows && !output.is_full() && is_static_row(search, partition)? {
        output.push(Found { ordinal: 1, ..search.reader.found(partition, None) })?;
    }
    Ok(())
}

/// Whether a partition that has no row in the result gives one for its statics alone.
pub fn is_static_row(search: &mut Search, partition: &PartitionState) -> Result<bool> {
    let reader = &mut search.reader;
    Ok(reader.wants_static_rows()
        && reader.has_statics(partition)?
        && reader.accepts(reader.found(partition, None))?)
}
