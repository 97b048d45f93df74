//! Keeps the first N of any number of rows, by their sort keys, in memory for twice as many.

use crate::error::Result;
use crate::query::Context;
use crate::storage::Reservation;
use crate::types::Key;

const ADVICE: &str = "add a LIMIT to the query or its subquery, lower it, or select less";

/// A row's sort key, and its values in wire form.
type SortedRow = (Key, Vec<u8>);

pub struct Sorted {
    /// The first rows of the result.
    pub rows: Vec<SortedRow>,
    /// Whether there are no others.
    pub is_complete: bool,
    _memory: Reservation,
}

/// Rows that tie stay in the order in which they came.
pub struct BestRows {
    keep: usize,
    rows: Vec<SortedRow>,
    /// Once rows have been dropped, the key of the last that stayed.
    worst_kept: Option<Key>,
    /// Set this if rows beyond the first have been dropped before they came here.
    pub is_incomplete: bool,
    bytes: usize,
    memory: Reservation,
}

/// The list needs its size once more, for a moment, when it grows and when it is sorted.
fn size((key, row): &SortedRow) -> usize {
    key.len() + row.len() + 2 * size_of::<SortedRow>()
}

impl BestRows {
    pub fn new(keep: u64) -> Self {
        let keep = usize::try_from(keep).unwrap_or(usize::MAX);
        Self {
            keep,
            rows: Vec::new(),
            worst_kept: None,
            is_incomplete: false,
            bytes: 0,
            memory: Reservation::default(),
        }
    }

    /// Whether a row whose key is these bytes, or starts with them, may be among the first.
    #[inline]
    pub fn wants(&self, key: &[u8]) -> bool {
        self.worst_kept.as_ref().is_none_or(|worst| *key < **worst)
    }

    /// The key that a row must sort before, once there is one.
    pub fn worst_kept(&self) -> Option<&[u8]> {
        self.worst_kept.as_deref()
    }

    pub fn add(&mut self, key: Key, values: Vec<u8>, context: &Context) -> Result<()> {
        let row = (key, values);
        self.bytes += size(&row);
        context.budget.reserve(&mut self.memory, self.bytes, ADVICE)?;
        self.rows.push(row);
        if self.rows.len() / 2 > self.keep {
            self.rows.sort_by(|a, b| a.0.cmp(&b.0));
            self.rows.truncate(self.keep);
            self.bytes = self.rows.iter().map(size).sum();
            self.worst_kept = self.rows.last().map(|last| last.0.clone());
        }
        Ok(())
    }

    pub fn finish(mut self, context: &Context) -> Result<Sorted> {
        context.charge(self.rows.len() as u64)?;
        self.rows.sort_by(|a, b| a.0.cmp(&b.0));
        let is_complete = self.worst_kept.is_none() && !self.is_incomplete;
        if !is_complete {
            self.rows.truncate(self.keep);
        }
        Ok(Sorted { rows: self.rows, is_complete, _memory: self.memory })
    }
}
