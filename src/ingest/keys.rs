//! Finds rows that would overwrite each other.
//!
//! Each row makes claims, which are pairs of a key's hash and a value. Two claims conflict if they have the
//! same key and different values. A row claims its primary key with its line number as the value, so any
//! repeat conflicts. It claims each static cell with the hash of the cell's value, so a partition may repeat
//! that value.

use std::collections::HashMap;
use std::io;

use super::repeats::{RepeatedKeys, Repeats, fingerprint};
use super::{EncodedRow, LINE_COLUMN, Position, Role, Target};
use crate::error::{self, Error, Result};
use crate::types::DataType;

/// In a pipe, a key that comes again within so many rows is refused before it overwrites anything.
const RECENT_KEYS: usize = 200_000;

pub fn temporary_file_failure(cause: io::Error) -> Error {
    error::io("use a temporary file in", &std::env::temp_dir(), cause)
}

pub(super) struct KeyTracker {
    /// Every claim so far. Conflicts among them are found after the last row.
    all: RepeatedKeys,
    /// For a pipe, the latest claims by key, each with its line and its value. When the first map is full, it
    /// replaces the second.
    recent: Option<[HashMap<u128, (u64, u64)>; 2]>,
    partition_columns: usize,
    key_columns: usize,
    statics: Vec<usize>,
    /// Whether clustering values are compared in their key form. The decimals 1.5 and 1.50 differ as wire
    /// bytes, but are one clustering key. So are all forms of NaN.
    needs_key_forms: bool,
    /// Whether positions are line numbers, and not record numbers.
    is_line: bool,
    /// The current row's claims. The buffer is kept to save an allocation for each row.
    claims: Vec<(u128, u64)>,
}

impl KeyTracker {
    pub fn new(columns: &[Target]) -> Self {
        let having = |role| (0..columns.len()).filter(move |&index| columns[index].role == role);
        let partition_columns = having(Role::PartitionKey).count();
        let has_aliases = |data_type: &DataType| {
            matches!(data_type, DataType::Decimal | DataType::Float | DataType::Double)
        };
        Self {
            all: RepeatedKeys::default(),
            recent: None,
            partition_columns,
            key_columns: partition_columns + having(Role::Clustering).count(),
            statics: having(Role::Static).collect(),
            needs_key_forms: having(Role::Clustering)
                .any(|index| columns[index].data_type.contains(&has_aliases)),
            is_line: true,
            claims: Vec::new(),
        }
    }

    /// Records the row's claims. If it would overwrite a recent row, this returns that row's line instead.
    pub fn add(&mut self, columns: &[Target], row: &EncodedRow, position: Position) -> Result<Option<u64>> {
        let (line, partition) = (position.number, row.values(0, self.partition_columns - 1));
        self.is_line &= position.is_line;
        self.claims.clear();
        if row.value(self.key_columns - 1).is_none() {
            // A row with only statics has no primary key to claim.
        } else if self.needs_key_forms {
            let key_of =
                |index: usize| columns[index].data_type.key(row.value(index).unwrap_or_default()).to_vec();
            let clustering = (self.partition_columns..self.key_columns).flat_map(key_of);
            self.claims
                .push((fingerprint(&partition.iter().copied().chain(clustering).collect::<Vec<_>>()), line));
        } else {
            self.claims.push((fingerprint(row.values(0, self.key_columns - 1)), line));
        }
        for (index, value) in self.statics.iter().filter_map(|&index| Some((index, row.value(index)?))) {
            self.claims.push((fingerprint(partition).wrapping_add(index as u128), fingerprint(value) as u64));
        }
        if let Some(recent) = &mut self.recent {
            let conflict = |(key, value): &(u128, u64)| {
                recent.iter().find_map(|it| it.get(key)).filter(|it| it.1 != *value)
            };
            if let Some(&(earlier, _)) = self.claims.iter().find_map(conflict) {
                return Ok(Some(earlier));
            }
            if recent[0].len() >= RECENT_KEYS {
                recent.swap(0, 1);
                recent[0].clear();
            }
            recent[0].extend(self.claims.iter().map(|&(key, value)| (key, (line, value))));
        }
        let added = self.claims.iter().try_for_each(|&(key, value)| self.all.add(key, line, value));
        added.map(|()| None).map_err(temporary_file_failure)
    }

    /// From now on, [`Self::add`] finds a key that comes again soon.
    pub fn remember_recent(&mut self) {
        self.recent = Some(Default::default());
    }

    pub fn finish(&mut self) -> Result<Option<Repeats>> {
        std::mem::take(&mut self.all).finish().map_err(temporary_file_failure)
    }

    pub fn refusal(&self, earlier: u64, later: u64) -> String {
        let [earlier, later] = [earlier, later].map(|number| Position { number, is_line: self.is_line });
        let statics = if self.statics.is_empty() { "" } else { ", or another value for a static column," };
        format!(
            "{later} has the same key as {earlier}{statics} and would overwrite it; pass --later-wins if that is \
             meant, or keep such rows apart with a longer key, such as one that ends in {LINE_COLUMN}"
        )
    }
}
