//! Keeps the best N rows by some sort key, for the orders in which the search cannot produce rows directly.
//!
//! N is the offset plus the limit, so memory does not grow with the table.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use super::by_partition;
use crate::error::Result;
use crate::schema::Table;
use crate::storage::read::found::{Bookmark, Found, OwnedRow};
use crate::storage::read::output::{Output, Sink};
use crate::storage::read::search::Search;
use crate::storage::row::{PartitionKey, Row};
use crate::storage::{Budget, Reservation};
use crate::types::Key;

const ADVICE: &str = "add a smaller LIMIT or OFFSET, page the query";

pub struct TopN<'a> {
    /// How many rows to keep.
    pub wanted: u64,
    /// The sort key of the last row of the previous page. Only later rows are admitted.
    pub after: Option<Key>,
    rows: BTreeMap<Key, OwnedRow>,
    /// The primary keys of `rows`. A row that is overwritten during the read can be offered again under another
    /// sort key, and must not be kept twice.
    primary_keys: BTreeSet<PrimaryKey>,
    bytes: usize,
    memory: Reservation,
    budget: Budget<'a>,
}

type PrimaryKey = (PartitionKey, Option<Key>);

impl OwnedRow {
    fn primary_key(&self) -> PrimaryKey {
        (self.partition.clone(), self.row.as_ref().map(|row| row.key().into()))
    }

    fn bytes(&self) -> usize {
        // The nodes of a tree may be half empty, and a row's buffers have room to grow.
        let heap_bytes = self.statics.heap_bytes() + self.row.as_ref().map_or(0, Row::heap_bytes);
        2 * size_of::<(Key, Self, PrimaryKey)>()
            + heap_bytes
            + heap_bytes.min(256)
            + 2 * self.partition.bytes().len()
    }
}

impl<'a> TopN<'a> {
    pub fn new(after: Option<Bookmark>, output: &Output, budget: Budget<'a>) -> Self {
        let (wanted, after) =
            (output.skip.saturating_add(output.left), after.map(|bookmark| bookmark.sort_key));
        Self {
            wanted,
            after,
            rows: BTreeMap::new(),
            primary_keys: BTreeSet::new(),
            bytes: 0,
            memory: Reservation::default(),
            budget,
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() as u64 >= self.wanted
    }

    /// Whether N rows are in hand that all sort no later than `key`. A search can stop at a bound of which this is
    /// true.
    pub fn is_closed_to(&self, key: &[u8]) -> bool {
        self.is_full() && self.rows.last_key_value().is_none_or(|(worst, _)| **worst <= *key)
    }

    /// Whether a row whose sort key begins with `start` could be kept.
    pub fn may_admit(&self, start: &[u8]) -> bool {
        !self.is_closed_to(start)
            && self.after.as_ref().is_none_or(|after| **after < *start || after.starts_with(start))
            && !self.rows.contains_key(start)
    }

    /// Keeps the row if it is among the best so far, and drops the worst to make room.
    pub fn offer(&mut self, key: Key, found: Found) -> Result<()> {
        if !self.may_admit(&key)
            || self.after.as_ref().is_some_and(|after| *after >= key)
            || !self.primary_keys.insert((found.partition.clone(), found.key().map(Key::from)))
        {
            return Ok(());
        }
        if self.is_full()
            && let Some((sort_key, worst)) = self.rows.pop_last()
        {
            self.primary_keys.remove(&worst.primary_key());
            self.bytes -= worst.bytes() + sort_key.len();
        }
        let kept = OwnedRow::of(found);
        self.bytes += kept.bytes();
        self.bytes += key.len();
        self.rows.insert(key, kept);
        self.budget.reserve(&mut self.memory, self.bytes, ADVICE)
    }

    /// Scans the partitions from a bookmark on, and offers every row to which `sort_key` gives a key. `in_order`
    /// says that the scan meets the rows in sorted order, so that it can stop at the Nth.
    pub fn scan(
        &mut self,
        search: &mut Search,
        reversed: bool,
        from: Option<Bookmark>,
        in_order: bool,
        sort_key: impl Fn(&Found) -> Option<Key>,
    ) -> Result<()> {
        let mut sink = |found: Found| {
            sort_key(&found).map_or(Ok(()), |key| self.offer(key, found))?;
            Ok(if in_order && self.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        by_partition::read(search, reversed, from, &mut Output::unlimited(Sink::Rows(&mut sink)))
    }

    /// Gives the rows to the output, best first.
    pub fn emit(self, table: &Table, output: &mut Output) -> Result<()> {
        for (sort_key, row) in &self.rows {
            if !output.is_full() {
                output.push(Found { sort_key, ..row.found(table) })?;
            }
        }
        Ok(())
    }
}
