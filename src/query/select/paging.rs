//! The paging state, which a client sends back to get the next page:
//! `now: i64 | position | signature: [u8; 16]`.
//!
//! A *position* is the count of rows returned so far, followed by the source's bookmark. A *bookmark* says
//! where the source resumes, and that of a subquery is itself a position. A page needs nothing else, but a
//! sort or a grouping may [`park`] what it has made beyond its page, to spare the next one work.
//!
//! The signature covers the state, the table and the order of the read, and is keyed with the table's secret.
//! It keeps a client from resuming with the state of another table or order.

use std::any::Any;

use md5::{Digest, Md5};

use super::{Order, RowSource, Select};
use crate::error::{Error, Result, invalid};
use crate::query::expression::Scope;
use crate::storage::Ticket;

fn signature(select: &Select, content: &[u8]) -> [u8; 16] {
    let mut hash = Md5::new();
    let table = &select.base().table;
    hash.update(table.secret);
    hash.update(table.uuid);
    let mut level = Some(select);
    while let Some(select) = level {
        hash.update([select.sort.len() as u8, select.grouping.is_some().into()]);
        select.nearest.iter().for_each(|nearest| hash.update(nearest.column.to_le_bytes()));
        select.grouping.iter().for_each(|grouping| hash.update(grouping.shape()));
        level = None;
        match &select.source {
            RowSource::Stored { order, .. } => match *order {
                Order::Partition { reversed } => hash.update([0, reversed.into(), 0, 0, 0, 0]),
                Order::Clustering { reversed, columns } => {
                    hash.update([1, reversed.into(), columns as u8, 0, 0, 0])
                }
                Order::Value(ref columns) => columns.iter().for_each(|&(column, descending)| {
                    hash.update([3, descending.into()]);
                    hash.update(table.columns[column].id.0.to_le_bytes());
                }),
            },
            RowSource::Subquery(inner) => level = Some(inner),
            RowSource::System => {}
        }
    }
    hash.chain_update(content).chain_update(table.secret).finalize().into()
}

/// Builds a signed paging state.
pub fn seal(select: &Select, now: i64, position: &[u8]) -> Vec<u8> {
    let mut state = with_count(now as u64, position);
    state.extend(signature(select, &state));
    state
}

/// Checks the signature of a paging state, and returns its time and position.
pub fn open<'a>(select: &Select, state: &'a [u8]) -> Result<(i64, &'a [u8])> {
    let signed =
        state.split_last_chunk().filter(|(content, claimed)| signature(select, content) == **claimed);
    split_count(signed.ok_or_else(foreign_state_error)?.0).map(|(now, position)| (now as i64, position))
}

/// Identifies all that the rows after a bookmark depend on, so that no other query, caller or values can be given them.
fn ticket(select: &Select, scope: &Scope, bookmark: &[u8]) -> Ticket {
    let mut hash = Md5::new().chain_update(signature(select, bookmark));
    hash.update(format!(
        "{:?} {:?}",
        (scope.context.now, scope.context.stated_now),
        scope.context.caller.role
    ));
    for value in scope.values {
        hash.update(value.bytes().map_or(-1, |bytes| bytes.len() as i64).to_le_bytes());
        hash.update(value.bytes().unwrap_or_default());
    }
    let mut level = Some(select);
    while let Some(Select {
        table,
        source,
        restrictions,
        sort,
        nearest,
        grouping,
        selectors,
        json_names,
        columns: _,
        distinct,
        per_partition_limit,
        limit,
        offset,
        origin: _,
    }) = level
    {
        let limits = (distinct, per_partition_limit, limit, offset);
        hash.update(format!(
            "{:?}",
            (&table.columns, restrictions, sort, nearest, grouping, selectors, json_names, limits)
        ));
        level = if let RowSource::Subquery(inner) = source { Some(inner) } else { None };
    }
    hash.finalize().into()
}

/// Leaves state for the page that starts at this bookmark.
pub fn park(select: &Select, scope: &Scope, bookmark: &[u8], state: impl Any + Send) {
    let node = scope.context.node;
    node.memory.park(ticket(select, scope, bookmark), node.engine.now(), state);
}

/// Takes the state that was left for the page after this bookmark, if it is still there.
pub fn unpark<T: Any>(select: &Select, scope: &Scope, bookmark: Option<&[u8]>) -> Result<Option<T>> {
    let (Some(bookmark), node) = (bookmark, scope.context.node) else { return Ok(None) };
    // A page that had to start again on another thread would have lost it.
    scope.context.require_blocking()?;
    Ok(node.memory.unpark(ticket(select, scope, bookmark), node.engine.now()))
}

/// Puts a count before `rest`. [`split_count`] is the reverse.
pub fn with_count(count: u64, rest: &[u8]) -> Vec<u8> {
    [&count.to_le_bytes(), rest].concat()
}

pub fn split_count(bytes: &[u8]) -> Result<(u64, &[u8])> {
    bytes
        .split_first_chunk()
        .map(|(count, rest)| (u64::from_le_bytes(*count), rest))
        .ok_or_else(foreign_state_error)
}

/// The error for a paging state that is damaged or belongs to another query.
pub fn foreign_state_error() -> Error {
    invalid("the paging state does not belong to this query; run the query again from its first page")
}
