//! Finds what the copy holds and the source does not.
//!
//! CQL shows no tombstones, so a deletion at the source can be seen only by reading both sides. That is done one
//! token range at a time. A row of the copy that the source's scan did not give is then looked up at the source, and
//! only that answer makes it count as deleted.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use lastn::Result;
use lastn::unstable::client::{Bound, Parameters, ValueBuffer};
use lastn::unstable::cql::quote_name;
use lastn::unstable::ingest::{Role, Target};
use lastn::unstable::types::DataType;

use super::cells::{Cell, CellContent, EXPIRY_SLACK_SECONDS, Stamp};
use super::scan::Page;
use super::table::{RowPart, TableCopy, look_up};
use crate::catalog::key_markers;
use crate::connect::Client;

/// Rows past this many in one range are not remembered, and so cost a lookup each.
const REMEMBERED_ROWS_MAX: usize = 3_000_000;

/// The hashes of the rows that the source gave for one token range.
#[derive(Default)]
pub struct SourceRows {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

/// A row that the source no longer has, or that has lost cells there.
pub struct Deletion {
    pub description: String,
    statements: Vec<(String, ValueBuffer)>,
}

impl SourceRows {
    pub fn add(&mut self, copy: &TableCopy, page: &Page) -> Result<()> {
        for part in copy.parts(page)?.iter().take(REMEMBERED_ROWS_MAX - self.hashes.len()) {
            self.hashes.insert(self.hash(part));
        }
        Ok(())
    }

    fn hash(&self, part: &RowPart) -> u64 {
        let cells: Vec<_> = part.cells.iter().map(|cell| (cell.content, cell.stamp.written_micros)).collect();
        self.hasher.hash_one((&part.key, cells))
    }

    /// Finds what the source has deleted among the rows of a page that was read from the copy.
    pub fn deletions(&self, copy: &TableCopy, page: &Page, source: &mut Client) -> Result<Vec<Deletion>> {
        let mut parts = copy.parts(page)?;
        parts.retain(|part| !self.hashes.contains(&self.hash(part)));
        let mut deletions = Vec::new();
        for (part, found) in parts.iter().zip(look_up(&parts, source, |plan| &plan.source_lookup)?) {
            // A cell that is about to expire here may have expired there already.
            let lasts = |cell: &Cell| cell.stamp.lasts_past(found.read_at + EXPIRY_SLACK_SECONDS);
            deletions.extend(match copy.stored_cells(part.plan, &found)? {
                None if part.plan.role == Role::Regular => (part.cells.is_empty()
                    || part.cells.iter().any(lasts))
                .then(|| Deletion::of_row(copy, part)),
                theirs => {
                    let mut gone = cells_gone(&part.cells, &theirs.unwrap_or_default(), &copy.columns);
                    gone.retain(|&index| lasts(&part.cells[index]));
                    Deletion::of_cells(copy, part, &gone)
                }
            });
        }
        Ok(deletions)
    }
}

/// The indexes of the copy's cells (`ours`) that the source (`theirs`) no longer has. A cell that was only
/// overwritten there is not gone.
fn cells_gone<'a>(ours: &[Cell<'a>], theirs: &[Cell<'a>], columns: &[Target]) -> Vec<usize> {
    let identity = |cell: &Cell<'a>| match columns[cell.content.column].data_type {
        DataType::List { frozen: false, .. } => (cell.content, cell.stamp.written_micros),
        DataType::Set { frozen: false, .. } => (cell.content, 0),
        _ => (CellContent { value: &[], ..cell.content }, 0),
    };
    // A list may repeat a value, so each of theirs matches once.
    let mut unmatched = HashMap::new();
    theirs.iter().for_each(|cell| *unmatched.entry(identity(cell)).or_insert(0) += 1);
    let is_gone = |&index: &usize| {
        let count = unmatched.entry(identity(&ours[index])).or_insert(0);
        *count -= 1;
        *count < 0
    };
    (0..ours.len()).filter(is_gone).collect()
}

impl Deletion {
    fn of_row(copy: &TableCopy, part: &RowPart) -> Self {
        let is_dated = part.cells.iter().all(|cell| cell.stamp != Stamp::UNDATED);
        let newest = part.cells.iter().map(|cell| cell.stamp.written_micros).max().filter(|_| is_dated);
        Self {
            description: format!("{} is here, and not in Cassandra", copy.describe(part)),
            statements: vec![statement(copy, part, "", None, newest)],
        }
    }

    fn of_cells(copy: &TableCopy, part: &RowPart, gone: &[usize]) -> Option<Self> {
        let first = &copy.columns[part.cells[*gone.first()?].content.column].name;
        let delete = |&index: &usize| {
            let Cell { content, stamp } = part.cells[index];
            let column = &copy.columns[content.column];
            let name = quote_name(&column.name);
            let before = part.cells[..index].iter().filter(|cell| cell.content.column == content.column);
            let position = (before.count() as i32).to_be_bytes();
            let (what, element) = match &column.data_type {
                DataType::List { frozen: false, .. } => (format!("{name}[?]"), Some(&position[..])),
                DataType::Set { frozen: false, .. } => (format!("{name}[?]"), Some(content.value)),
                DataType::Map { frozen: false, .. } => (format!("{name}[?]"), Some(content.key)),
                DataType::User { definition, frozen: false } => {
                    (format!("{name}.{}", quote_name(&definition.fields[content.field].0)), None)
                }
                _ => (name.into(), None),
            };
            statement(copy, part, &what, element, (stamp != Stamp::UNDATED).then_some(stamp.written_micros))
        };
        Some(Self {
            description: format!("{} has a value in {first} that Cassandra does not", copy.describe(part)),
            // Cells are deleted from last to first, so that the positions in a list stay valid.
            statements: gone.iter().rev().map(delete).collect(),
        })
    }

    pub fn apply(&self, target: &mut Client) -> Result<()> {
        for (text, values) in &self.statements {
            target.query(text, Parameters::with(values.values()))?;
        }
        Ok(())
    }
}

/// The tombstone takes the write time of what it deletes, so it hides nothing that the source writes later.
fn statement(
    copy: &TableCopy,
    part: &RowPart,
    what: &str,
    element: Option<&[u8]>,
    written_micros: Option<i64>,
) -> (String, ValueBuffer) {
    let using =
        written_micros.filter(|_| !copy.has_counters).map(|micros| format!("USING TIMESTAMP {micros} "));
    let (table, key) = (&copy.table, key_markers(&copy.columns[..part.key.len()]));
    let values = element.into_iter().chain(part.key.iter().copied()).map(Bound::Value).collect();
    (format!("DELETE {what} FROM {table} {}WHERE {key}", using.unwrap_or_default()), values)
}
