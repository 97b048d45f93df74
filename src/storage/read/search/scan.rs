//! Scans a token range, partition after partition.
//!
//! All sources share the frontier, under sort keys that start with the partition. The scan opens nodes until the
//! best one holds a single partition, and then *enters* that partition. Once the read has had enough of it, as with
//! `PER PARTITION LIMIT`, whatever is left of the partition is dropped unopened.

use std::ops::{Bound, RangeBounds, RangeInclusive};
use std::rc::Rc;

use super::Search;
use super::frontier::{Entry, Item};
use super::node::{ListKind, Node, PartitionList};
use super::order::partition_tie;
use super::scan_position::ScanPosition;
use crate::error::Result;
use crate::storage::memtable::PartitionBatch;
use crate::storage::read::Visit;
use crate::storage::read::output::Output;
use crate::storage::read::reader::{DirectoryLookup, PartitionSpan, PartitionState};
use crate::storage::row::{PartitionKey, Slice};
use crate::types::Key;

impl<'a> Search<'a> {
    /// Adds the sources of a token range to the frontier, from the partition `first` on.
    pub fn add_token_range(
        &mut self,
        tokens: &RangeInclusive<i64>,
        first: &PartitionKey,
        output: &mut Output,
    ) {
        let (version, view, read) = (self.reader.version, self.reader.view, self.reader.read);
        let resumed =
            self.resume.as_ref().filter(|(_, tie)| !self.order.reversed && *tie == partition_tie(first));
        let floor = (first.clone(), resumed.map_or_else(Key::new, |(key, _)| key.clone()));
        self.scan = ScanPosition::new(floor, *tokens.end());

        let mut sstables: Vec<_> = version.overlapping(self.keys.clone(), false).collect();
        let mut kinds = Vec::new();
        for (index, memtable) in view.memtables.iter().enumerate() {
            // An aggregate over a range of old times need not list the partitions that have new rows.
            if output.is_unordered
                && !memtable.has_headers()
                && !self.reader.wants_keys_of(&memtable.summary())
            {
                continue;
            }
            match (output.is_unordered && output.is_count())
                .then(|| self.reader.count_memtable(index))
                .flatten()
            {
                Some(rows) => output.skip = output.skip.saturating_sub(rows),
                None => kinds.push(ListKind::Memtable(memtable, PartitionBatch::default())),
            }
        }
        if self.reader.wants_static_rows() {
            kinds.extend(version.with_statics.iter().map(|index| ListKind::Statics(*index)));
        }
        // A directory spares a read of a few rows from each partition most pieces of that partition. A filtered
        // read does better with the SSTables, whose summaries can be pruned.
        if read.per_partition_limit.is_some() && read.filter.is_none() {
            for (number, directory) in view.directories.all.iter().enumerate() {
                let is_covered = |index: &usize| view.directories.covering(*index) == Some(number);
                let covered = sstables.iter().filter(|index| is_covered(index));
                if covered.map(|index| version.sstables[*index].meta.partitions).sum::<u64>()
                    >= directory.partitions
                {
                    sstables.retain(|index| !is_covered(index));
                    kinds.push(ListKind::Directory(number, None));
                }
            }
        }
        self.push_sstables(sstables, None);
        for kind in kinds {
            self.push_node(Key::new(), Node::Partitions(PartitionList { kind, next: None }));
        }
    }

    /// Leaves the current partition, and enters the next one that may have anything for the read.
    pub fn next_partition(&mut self, output: &mut Output) -> Result<Option<Rc<PartitionState>>> {
        self.current.clear();
        // The scan's first partition is left to the search, since an earlier page may have returned its first row.
        let emits_first_rows = self.scan.current.is_some() && self.wants_only_first_rows();
        if let Some(PartitionSpan { partition, .. }) = self.scan.current.take() {
            self.scan.leave(&partition.key);
        }
        while !output.is_full()
            && let Some(best) = self.frontier.best()
        {
            let is_left = |partition: &PartitionKey| (self.scan.rest(), Bound::Unbounded).contains(partition);
            let (partition, is_left_over) = match &best.item {
                Item::Node(node) => match &**node {
                    Node::Siblings(siblings) if siblings.span.is_none() => {
                        let best = siblings.best(self.order.reversed).map(|index| siblings.nodes.info(index));
                        (best.and_then(|info| info.only_partition()).map(|at| at.partition_key()), false)
                    }
                    Node::Partitions(list) => (list.next.clone(), false),
                    _ => (None, true),
                },
                Item::Cursor(_) => (None, true),
            };
            if let Some(key) = partition.filter(is_left) {
                let is_listed =
                    matches!(&best.item, Item::Node(node) if matches!(**node, Node::Partitions(_)));
                if emits_first_rows && is_listed && self.emit_first_rows(output)? {
                    continue;
                }
                let tie = partition_tie(&key);
                let span = self.span_of(Rc::new(PartitionState::new(key, tie)));
                self.add_memtable_rows(&span)?;
                return Ok(Some(self.scan.current.insert(span).partition.clone()));
            }
            self.reader.step(1)?;
            match self.frontier.pop() {
                Some(Entry { item: Item::Node(node), .. }) if is_left_over => {
                    node.source()
                        .into_iter()
                        .for_each(|source| self.reader.sources.note(source, Visit::LimitReached));
                }
                Some(Entry { item: Item::Node(node), .. }) => self.expand(node, output)?,
                _ => {}
            }
        }
        Ok(None)
    }

    /// Moves a list past its partition or, if it has none at hand, looks up the next. Returns the bound of what is
    /// left of the list.
    pub fn open_list(&mut self, list: &mut PartitionList<'a>) -> Result<Option<Key>> {
        if let Some(done) = list.next.take() {
            if let ListKind::Directory(_, Some(position)) = &list.kind
                && let Some(span) = self.scan.current.clone().filter(|span| span.partition.key == done)
            {
                self.add_directory_entry(position, &span)?;
            }
            list.step(&mut self.reader);
            // A list with no more at hand waits until this partition ends. If its directory then proves damaged,
            // the SSTables can take over without repeating a row.
            let later = || Some(Slice::after(&partition_tie(&done)));
            return Ok(if list.next.is_some() { self.scan.bound_of_list(list) } else { later() });
        }
        let floor = self.scan.rest().cloned();
        let from = floor.as_ref();
        self.reader.stats.index_entries_read += 1;
        list.next = match &mut list.kind {
            ListKind::Memtable(memtable, batch) => {
                memtable.list(from, self.wants_only_first_rows(), batch);
                batch.key().cloned()
            }
            ListKind::Statics(index) => self.reader.next_partition_with_header(*index, from)?,
            ListKind::Directory(number, position) => match self.reader.seek_directory(*number, from)? {
                DirectoryLookup::Found(found) => {
                    let found = position.insert(found);
                    Some(found.chunk.partition_key(found.index))
                }
                DirectoryLookup::End => None,
                DirectoryLookup::Damaged => {
                    let (version, directories) = (self.reader.version, &self.reader.view.directories);
                    let sstables = version.overlapping(self.keys.clone(), false);
                    self.push_sstables(
                        sstables.filter(|index| directories.covering(*index) == Some(*number)),
                        None,
                    );
                    None
                }
            },
        };
        Ok(self.scan.bound_of_list(list))
    }
}
