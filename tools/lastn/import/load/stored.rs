//! Looks up what the table already holds under the keys of rows that are being imported.
//!
//! Values are only compared, so each is kept as a hash.

use std::collections::{HashMap, HashSet};

use lastn::Result;
use lastn::unstable::client::{Command, Parameters, Statement, StatementRef, Values};
use lastn::unstable::cql::quote_name;
use lastn::unstable::ingest::{EncodedRow, Target, fingerprint};
use lastn::unstable::types;

use super::layout::{PartLayout, RowLayout};
use crate::catalog::{TableName, key_markers, list};
use crate::connect::Client;

const LOOKUPS_IN_FLIGHT: usize = 256;

/// A column's value in the table, as a hash, with its latest write time.
#[derive(Clone, Copy)]
pub struct StoredValue {
    pub hash: u128,
    pub written: i64,
}

/// Hashes a value. Returns `None` for null, and for a value with no cells, which the table shows as null.
pub fn hash(column: &Target, value: Option<&[u8]>) -> Option<u128> {
    let has_cells = |value: &&[u8]| match &column.data_type {
        whole if !whole.is_multi_cell() => true,
        collection if collection.is_collection() => types::element_count(value) > 0,
        _ => types::fields(value).any(|field| field.is_some()),
    };
    value.filter(has_cells).map(fingerprint)
}

pub struct StoredRows {
    /// A `SELECT` for each part of the layout.
    lookups: Vec<Statement>,
    /// The stored values, by the key of a part and then by the index of a column.
    found: HashMap<Vec<u8>, Vec<Option<StoredValue>>>,
    /// Those keys under which the table has nothing, not even a row without values.
    absent: HashSet<Vec<u8>>,
}

impl StoredRows {
    pub fn prepare(client: &mut Client, table: &TableName, layout: &RowLayout) -> Result<Self> {
        let RowLayout { columns, parts, .. } = layout;
        let mut lookups = Vec::new();
        for part in parts {
            let selector = |&column: &usize| {
                let time =
                    if columns[column].data_type.is_multi_cell() { "maxwritetime" } else { "writetime" };
                format!("{0}, {time}({0})", quote_name(&columns[column].name))
            };
            let (selectors, key) =
                (list(part.columns.iter().map(selector)), key_markers(&columns[..part.key_columns]));
            let selectors =
                if selectors.is_empty() { quote_name(&columns[0].name) } else { selectors.into() };
            lookups.push(client.prepare(&format!("SELECT {selectors} FROM {table} WHERE {key} LIMIT 1"))?);
        }
        Ok(Self { lookups, found: HashMap::new(), absent: HashSet::new() })
    }

    /// Reads these rows from the table, and forgets those read before. No write may be in flight.
    pub fn look_up<'a>(
        &mut self,
        client: &mut Client,
        layout: &RowLayout,
        rows: impl Iterator<Item = &'a EncodedRow> + Clone,
    ) -> Result<()> {
        let RowLayout { columns, parts, .. } = layout;
        self.forget();
        for (part, statement) in parts.iter().zip(&self.lookups) {
            let mut keys = rows.clone().filter_map(|row| part.key(row)).peekable();
            let (mut asked, mut outcome) = (HashMap::new(), Ok(()));
            // Even after a failure every answer is awaited, so that the connection can be used again.
            while !asked.is_empty() || (outcome.is_ok() && keys.peek().is_some()) {
                if let Some(key) = keys.next_if(|_| outcome.is_ok() && asked.len() < LOOKUPS_IN_FLIGHT) {
                    if !self.found.contains_key(key) {
                        self.found.insert(key.into(), vec![None; columns.len()]);
                        let values = Values::encoded(part.key_columns as u16, key);
                        let parameters = Parameters { values, ..client.parameters() };
                        asked.insert(
                            client.send(&Command::Run(StatementRef::Id(&statement.id), parameters))?,
                            key,
                        );
                    }
                    continue;
                }
                let (stream, answer) = client.receive()?;
                let key = asked.remove(&stream);
                let stored = key.and_then(|key| self.found.get_mut(key));
                outcome = outcome.and(answer.into_reply().map(|reply| {
                    let (Some(stored), Some(values)) = (stored, reply.rows().next()) else {
                        return self.absent.extend(key.map(Vec::from));
                    };
                    for (&column, &[value, written]) in part.columns.iter().zip(values.as_chunks().0) {
                        let cell = hash(&columns[column], value).zip(written.and_then(types::integer));
                        stored[column] = cell.map(|(hash, written)| StoredValue { hash, written });
                    }
                }));
            }
            outcome?;
        }
        Ok(())
    }

    /// The stored values by the index of their column, or `None` if this part of the row was not looked up.
    pub fn get(&self, part: &PartLayout, row: &EncodedRow) -> Option<&[Option<StoredValue>]> {
        if self.found.is_empty() {
            return None;
        }
        self.found.get(part.key(row)?).map(Vec::as_slice)
    }

    /// As `get`, for the writer, which records what it writes so that a later row with the same key sees it.
    pub fn get_mut(&mut self, part: &PartLayout, row: &EncodedRow) -> Option<&mut [Option<StoredValue>]> {
        if self.found.is_empty() {
            return None;
        }
        self.found.get_mut(part.key(row)?).map(Vec::as_mut_slice)
    }

    pub fn is_absent(&self, part: &PartLayout, row: &EncodedRow) -> bool {
        part.key(row).is_some_and(|key| self.absent.contains(key))
    }

    pub fn forget(&mut self) {
        self.found.clear();
        self.absent.clear();
    }
}

/// The first write time that is too late to be a correction of a row with this stated time.
///
/// A correction states the same time as the row that it corrects, and is written a microsecond after it. So a
/// stored time just after the stated one belongs to an earlier correction, and not to a newer row. The window
/// is a millisecond for a time in whole milliseconds, and 16 microseconds for a finer one.
pub fn end_of_corrections(stated: i64) -> i64 {
    stated.saturating_add(if stated % 1000 == 0 { 1000 } else { 16 })
}
