//! Reads the best rows by the values of any columns, as for `ORDER BY temp DESC LIMIT 10`.
//!
//! Nodes are opened best first by their bounds on those columns, until none that is left can beat the rows in hand.
//! A value in a block is only a *candidate*, since another source may override it:
//!
//! ```text
//!                  row a        row b
//! older SSTable    temp = 90    temp = 70
//! newer SSTable    temp = 10
//! ```
//!
//! The candidate 90 comes up first. Its row is merged from all sources and ranked by the value that it really has,
//! 10, so row b wins. No summary bounds nulls, so rows whose first column is null come last, from a scan.
//!
//! With `PER PARTITION LIMIT`, a candidate may not be among the first rows of its partition, so the search reads
//! those rows in its place. If the best values keep lying deeper in their partitions, the search gives way to a
//! scan. It does the same if many rows tie in the first column, and overlapping sources make the bounds on the
//! other columns useless.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::rc::Rc;

use super::by_partition;
use super::top_n::TopN;
use crate::error::Result;
use crate::schema::{ColumnId, ColumnKind};
use crate::storage::read::found::{Bookmark, RowRef};
use crate::storage::read::output::{Output, Sink};
use crate::storage::read::reader::{Cursor, PartitionState, Reader};
use crate::storage::read::search::{By, Item, NULL, Search, SortOrder, ValueOrder};
use crate::storage::read::{Found, Partitions, SortColumn};
use crate::storage::row::{Row, Slice};
use crate::types::Key;

/// Where a candidate says little about its row's rank, the search tries this many candidates for each row that it
/// wants, and `SPARE_TRIES` more. Then it gives way to a scan, which costs less for each row.
const TRIES_PER_ROW: u64 = 16;
const SPARE_TRIES: u64 = 256;

pub fn read<'a>(
    search: &mut Search<'a>,
    columns: &'a [SortColumn<'a>],
    after: Option<Bookmark>,
    output: &mut Output,
) -> Result<()> {
    let (read, order, first) = (search.reader.read, ValueOrder(columns), columns[0].column);
    let among_nulls = after.clone().filter(|bookmark| bookmark.sort_key.first() == Some(&NULL));
    let mut top = TopN::new(after, output, search.reader.read.budget);
    let has_static_rows = search.reader.wants_static_rows();
    let lacks_bounds = columns.iter().any(|sorted| sorted.column.is_static())
        || (first.is_partition_key() && has_static_rows);
    let has_partition_limit = read.per_partition_limit.is_some();
    let needs_scan = match (lacks_bounds, &among_nulls) {
        (true, _) => true,
        (false, Some(_)) => has_partition_limit,
        (false, None) if has_partition_limit && matches!(read.partitions, Partitions::Listed(_)) => true,
        // With `PER PARTITION LIMIT`, the search reads whole partitions and so may collect rows with nulls. Only a
        // scan can tell whether those are the first such rows.
        (false, None) => {
            !search_best(search, order, &mut top)? || (has_partition_limit && !top.is_closed_to(&[NULL]))
        }
    };
    if needs_scan {
        top.scan(search, false, None, false, |found| Some(order.key(found)))?;
        return top.emit(read.table, output);
    }
    if !top.is_full() && (first.kind == ColumnKind::Regular || has_static_rows) {
        let in_order = matches!(read.partitions, Partitions::Tokens(_)) && columns.len() == 1;
        let null_key = |found: &Found| found.single(first).is_none().then(|| order.key(found));
        top.scan(search, false, among_nulls.filter(|_| in_order), in_order, null_key)?;
    }
    top.emit(read.table, output)
}

/// A row that may be among the best: a prefix of its sort key by one source's values, its partition and its
/// clustering key.
type Candidate = (Key, Rc<PartitionState>, Key);

/// Offers the best rows to `top`. Returns false if it ran out of tries, in which case the caller must scan.
fn search_best<'a>(search: &mut Search<'a>, order: ValueOrder<'a>, top: &mut TopN) -> Result<bool> {
    search.restart(SortOrder { by: By::Value(order), ..SortOrder::default() }, None);
    search.after_value.clone_from(&top.after);
    search.add_table()?;
    let regular = order.0.iter().filter(|sorted| sorted.column.kind == ColumnKind::Regular);
    let mut columns: Vec<_> = regular.map(|sorted| sorted.column.id).collect();
    columns.sort_unstable();
    let mut collector = CandidateCollector { order, columns, candidates: Vec::new(), row: Row::default() };
    let mut tries_left = top.wanted.saturating_mul(TRIES_PER_ROW).saturating_add(SPARE_TRIES);
    let (mut partitions_read, mut repeats_left) = (HashSet::new(), SPARE_TRIES);
    while search.frontier.best().is_some_and(|best| best.key.is_empty() || !top.is_closed_to(&best.key))
        && let Some(best) = search.frontier.pop()
    {
        search.reader.step(1)?;
        match best.item {
            Item::Node(node) => search.expand(node, &mut Output::unlimited(Sink::Count))?,
            Item::Cursor(cursor) => collector.collect_from(*cursor, &mut search.reader, top)?,
        }
        // An empty key means that more of the same block is to come. Collecting all of a block's candidates and
        // trying the best first spares most of the others their merge.
        if search.frontier.best().is_some_and(|best| best.key.is_empty()) {
            continue;
        }
        collector.candidates.sort_unstable_by(|a, b| b.0.cmp(&a.0));
        while let Some((sort_key, partition, key)) = collector.candidates.pop() {
            if !top.may_admit(&sort_key) {
                search.reader.stats.rows_scanned += 1;
                continue;
            }
            let has_partition_limit = search.reader.read.per_partition_limit.is_some();
            let is_repeat = has_partition_limit && !partitions_read.insert(partition.key.clone());
            let allowance = if is_repeat { &mut repeats_left } else { &mut tries_left };
            if has_partition_limit || order.0.len() > 1 {
                let Some(left) = allowance.checked_sub(1) else { return Ok(false) };
                *allowance = left;
            }
            if !has_partition_limit {
                collector.try_row(&partition, &key, &mut search.reader, top)?;
            } else if !is_repeat {
                let sink = &mut |found: Found| top.offer(order.key(&found), found).map(ControlFlow::Continue);
                let output = &mut Output::unlimited(Sink::Rows(sink));
                search
                    .nested(|search| by_partition::read_one(search, &partition.key, false, None, output))?;
            }
        }
    }
    Ok(true)
}

/// Collects candidates from cursors, and merges the rows of those that are worth it.
struct CandidateCollector<'a> {
    order: ValueOrder<'a>,
    /// The regular columns of the order, sorted.
    columns: Vec<ColumnId>,
    candidates: Vec<Candidate>,
    row: Row,
}

impl<'a> CandidateCollector<'a> {
    /// Uses up a cursor, and keeps as candidates the rows that `top` may still admit.
    fn collect_from(&mut self, mut cursor: Cursor<'a>, reader: &mut Reader<'a>, top: &TopN) -> Result<()> {
        let (columns, now) = (&self.columns, reader.read.now);
        while cursor.seek(reader)?.is_some() {
            reader.step(1)?;
            let row = match cursor.is_plain(columns)?.then(|| cursor.plain_row(columns)).flatten() {
                Some(row) if row.stamp().is_live(now) => RowRef::Plain(row),
                _ => {
                    cursor.read(reader, columns, &mut self.row)?;
                    self.row.retain(|_, stamp| stamp.is_live(now));
                    RowRef::Merged(&self.row)
                }
            };
            let found = reader.found(&cursor.partition, Some(row));
            let key = found.key().unwrap_or_default();
            // The first sort column alone rules most rows out. The others count only if no other source can have
            // the row, since they could be overridden or deleted.
            let sort_key =
                self.order.first_key(&found).filter(|start| !top.is_closed_to(start)).map(|start| {
                    let is_whole = |source| Slice::any_covers(reader.exclusive_keys(source), key, key);
                    if self.order.0.len() == 1 || cursor.source().is_some_and(is_whole) {
                        self.order.key(&found)
                    } else {
                        start
                    }
                });
            match sort_key.filter(|sort_key| top.may_admit(sort_key)) {
                Some(sort_key) => self.candidates.push((sort_key, cursor.partition.clone(), key.into())),
                None => reader.stats.rows_scanned += 1,
            }
            cursor.advance();
        }
        Ok(())
    }

    /// Merges a candidate's row from all sources and, if it is in the result, offers it under its true sort key.
    fn try_row(
        &mut self,
        partition: &PartitionState,
        key: &[u8],
        reader: &mut Reader<'a>,
        top: &mut TopN,
    ) -> Result<()> {
        let merge = |reader: &mut Reader<'a>, all_columns, row: &mut Row| {
            row.clear();
            row.set_key(key);
            let sstables = reader.version.overlapping(Slice::prefixed(key), false);
            reader.merge_stored(sstables, &partition.key, all_columns, row)
        };
        merge(reader, false, &mut self.row)?;
        reader.load_statics(partition)?;
        if reader.finish_row(partition, &mut self.row, |reader, row| merge(reader, true, row))? {
            let found = reader.found(partition, Some(RowRef::Merged(&self.row)));
            if found.single(self.order.0[0].column).is_some() {
                top.offer(self.order.key(&found), found)?;
            }
        }
        Ok(())
    }
}
