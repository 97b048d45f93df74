//! The best-first search, which decides which node is opened or which row is merged next.
//!
//! [`Search::next`] is the loop. It relies on one invariant: a row that the read still wants sorts no earlier than
//! the frontier entry that leads to it. The best entry is therefore always safe to take, and what is left when the
//! caller stops asking is never opened.
//!
//! Each line of this table depends only on the lines below it.
//!
//! | module | job |
//! |---|---|
//! | [`scan`], [`first_rows`] | move from partition to partition in a token range |
//! | [`sstable_queue`], [`directory`], [`arrivals`] | let sources in: SSTables by their bounds or by the partition directory, and memtables |
//! | [`descend`] | prunes, counts or opens one node of an SSTable |
//! | [`merge`] | turns the cursors that stand on one key into a row |
//! | [`frontier`], [`scan_position`] | the heap, and how far a scan has come |
//! | [`node`], [`order`] | what the heap holds, and its sort keys |

mod arrivals;
mod descend;
mod directory;
mod first_rows;
mod frontier;
mod merge;
mod node;
mod order;
mod scan;
mod scan_position;
mod sstable_queue;

use std::cmp::Ordering;
use std::rc::Rc;

use smallvec::SmallVec;

pub use frontier::Item;
pub use order::{By, NULL, SortOrder, ValueOrder, partition_tie, rank_tie, token_tie};

use self::frontier::{Entry, Frontier};
use self::node::Node;
use self::scan_position::ScanPosition;
use super::Visit;
use super::output::Output;
use super::reader::{Cursor, PartitionSpan, PartitionState, Reader};
use crate::error::Result;
use crate::storage::memtable::Memtable;
use crate::storage::row::{Row, Slice};
use crate::types::Key;

pub struct Search<'a> {
    pub reader: Reader<'a>,
    order: SortOrder<'a>,
    pub frontier: Frontier<'a>,
    /// The clustering key and the tie-breaker of the last row of the previous page.
    resume: Option<(Key, Key)>,
    /// In an order by value, the sort key of the last row of the previous page.
    pub after_value: Option<Key>,
    /// One range around all the read's slices, without the keys that earlier pages have finished in every
    /// partition.
    keys: Slice,
    scan: ScanPosition,
    /// The last row that was found, if it needed a merge.
    row: Row,
    /// Whether the last row needed no merge, and so is read from its block and not from `row`.
    is_unmerged: bool,
    /// The cursors that stand on the last row. They are out of the frontier, and move only if another row is asked
    /// for.
    current: SmallVec<[Box<Cursor<'a>>; 2]>,
    /// Scratch space for one more version of the row that is being merged.
    other_version: Row,
    /// The memtable row that [`arrivals`] last gave a cursor, so that it is not given a second one.
    last_arrival: Option<(&'a Memtable, PartitionSpan)>,
}

impl<'a> Search<'a> {
    pub fn new(reader: Reader<'a>) -> Self {
        Self {
            keys: Slice::all(),
            row: Row::default(),
            is_unmerged: false,
            reader,
            order: SortOrder::default(),
            resume: None,
            after_value: None,
            scan: ScanPosition::default(),
            frontier: Frontier::default(),
            current: SmallVec::new(),
            other_version: Row::default(),
            last_arrival: None,
        }
    }

    /// Starts again, with an empty frontier.
    pub fn restart(&mut self, order: SortOrder<'a>, resume: Option<(Key, Key)>) {
        self.abandon();
        self.scan.end();
        (self.order, self.keys) = (order, self.reader.slice_bounds());
        if let (Some((key, _)), By::Clustering) = (&resume, order.by) {
            let mut rest = Slice::all();
            order.skip_to(&mut rest, &key[..order.leading_len(key)]);
            self.keys = self.keys.intersection(&rest);
        }
        self.resume = resume;
    }

    /// Sets the frontier aside, runs another search, and puts the frontier back. Neither search may have a `resume`
    /// position, since that is not restored.
    pub fn nested<T>(&mut self, other: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        debug_assert!(self.resume.is_none());
        let (frontier, order) = (std::mem::take(&mut self.frontier), self.order);
        self.last_arrival = None;
        let outcome = other(self)?;
        self.restart(order, None);
        self.frontier = frontier;
        Ok(outcome)
    }

    /// Adds the memtables and SSTables to the frontier, for one partition.
    pub fn add_partition(&mut self, partition: Rc<PartitionState>) -> Result<()> {
        let span = self.span_of(partition);
        self.add_memtable_rows(&span)?;
        self.add_sstable_queue(Some(span));
        Ok(())
    }

    /// Adds the memtables and SSTables to the frontier, for all partitions. An order by partition uses
    /// [`Self::add_token_range`] instead.
    pub fn add_table(&mut self) -> Result<()> {
        for memtable in &self.reader.view.memtables {
            memtable.arrivals().iter().try_for_each(|tree| self.push_arrivals(memtable, tree))?;
        }
        match self.order.by {
            By::Clustering => self.add_sstable_queue(None),
            _ => self.push_sstables(self.reader.version.overlapping(self.keys.clone(), false), None),
        }
        Ok(())
    }

    /// Finds the next row of the result and returns its partition. [`Self::found`] then gives the row.
    ///
    /// Returns `None` if the rows have ended, if the output is full or, in a scan, at the end of the current
    /// partition. The output can fill up meanwhile, because some nodes are counted or given to it whole.
    pub fn next(&mut self, output: &mut Output) -> Result<Option<Rc<PartitionState>>> {
        loop {
            self.reader.step(1)?;
            if !self.advance_current()? {
                if self.frontier.best().is_some_and(|best| self.scan.is_past_partition(&best.key)) {
                    return Ok(None);
                }
                let Some(best) = self.frontier.pop() else { return Ok(None) };
                if !self.take(best, output)? {
                    if output.is_full() {
                        return Ok(None);
                    }
                    continue;
                }
            }
            if let Some(partition) = self.finish_current()? {
                return Ok(Some(partition));
            }
        }
    }

    /// Moves past the row that was found, so that the best entry of the frontier bounds the next one.
    #[inline]
    pub fn settle(&mut self) -> Result<()> {
        while let Some(mut cursor) = self.current.pop() {
            cursor.advance();
            self.push_cursor(cursor)?;
        }
        Ok(())
    }

    /// One step of [`Self::next`], for a search that takes turns with others. It must be [settled](Self::settle).
    pub fn step(&mut self, output: &mut Output) -> Result<Option<Rc<PartitionState>>> {
        self.reader.step(1)?;
        match self.frontier.pop() {
            Some(best) => {
                if self.take(best, output)? {
                    self.finish_current()
                } else {
                    Ok(None)
                }
            }
            None => Ok(None),
        }
    }

    /// Opens a node, or makes the cursors on a row the current ones and returns true.
    #[inline(always)]
    fn take(&mut self, Entry { key, item }: Entry<'a>, output: &mut Output) -> Result<bool> {
        match item {
            Item::Node(node) => self.expand(node, output).map(|()| false),
            Item::Cursor(cursor) => {
                // Nodes sort before cursors with the same key, so all that ties with this cursor is a cursor on
                // another version of its row.
                self.current.push(cursor);
                while self.frontier.compare_with_best(&key).is_eq()
                    && let Some(Entry { item: Item::Cursor(same), .. }) = self.frontier.pop()
                {
                    self.current.push(same);
                }
                Ok(true)
            }
        }
    }

    /// Merges the row of the current cursors, and returns its partition if it is in the result.
    #[inline(always)]
    fn finish_current(&mut self) -> Result<Option<Rc<PartitionState>>> {
        let partition = self.current[0].partition.clone();
        self.is_unmerged = self.row_needs_no_merge(&partition)?;
        let is_found = if self.is_unmerged {
            self.accept_unmerged(&partition)?
        } else {
            self.merge_current(&partition)?
        };
        Ok(is_found.then_some(partition))
    }

    /// Opens a node that was taken from the frontier. If the node stands for a sequence, this opens the first of
    /// it, and puts the node back under the bound of the rest.
    #[inline]
    pub fn expand(&mut self, mut node: Box<Node<'a>>, output: &mut Output) -> Result<()> {
        let rest = match &mut *node {
            Node::SstableQueue(queue) => self.open_next_sstable(queue, output)?,
            Node::Siblings(siblings) => {
                let Some(index) = siblings.pop(self.order.reversed) else { return Ok(()) };
                let rest = self.bound_of_best(siblings)?;
                self.open(&siblings.nodes, index, siblings.span.as_ref(), rest.as_ref(), output)?;
                rest
            }
            Node::Partitions(list) => self.open_list(list)?,
            Node::DirectoryEntry(position, span) => return self.open_directory_entry(position, span, 0),
            Node::Arrivals(memtable, tree) => return self.open_arrivals(memtable, tree),
            Node::ArrivalLeaf(leaf) => self.open_arrival(leaf)?,
        };
        if let Some(key) = rest {
            self.frontier.push(key, Item::Node(node));
        }
        Ok(())
    }

    /// Adds a cursor for each memtable that has the span's partition.
    fn add_memtable_rows(&mut self, PartitionSpan { partition, keys }: &PartitionSpan) -> Result<()> {
        let mut headers = Vec::new();
        for (index, memtable) in self.reader.view.memtables.iter().enumerate() {
            if self.reader.sources.counted_memtables().iter().any(|(counted, _)| *counted == index) {
                continue;
            }
            let Some(snapshot) = memtable.partition(&partition.key) else { continue };
            headers.extend(snapshot.header);
            self.push_cursor(Cursor::in_memory(
                snapshot.rows,
                partition.clone(),
                keys.clone(),
                self.order.reversed,
            ))?;
        }
        self.reader.note_memtable_headers(partition, headers);
        self.reader.step(2)
    }

    /// The keys that are left to read in a partition. Among rows that tie with the bookmark, those of earlier
    /// partitions are done, and those of later partitions are not.
    #[inline]
    fn span_of(&self, partition: Rc<PartitionState>) -> PartitionSpan {
        let Some((key, tie)) = &self.resume else {
            return PartitionSpan { partition, keys: self.keys.clone() };
        };
        let mut rest = Slice::all();
        match partition.tie.cmp(tie) {
            Ordering::Less => self.order.skip_past(&mut rest, &key[..self.order.leading_len(key)]),
            Ordering::Equal => self.order.skip_past(&mut rest, key),
            Ordering::Greater => {}
        }
        PartitionSpan { partition, keys: self.keys.intersection(&rest) }
    }

    #[inline]
    fn push_node(&mut self, key: Key, node: Node<'a>) {
        self.frontier.push(key, Item::Node(Box::new(node)));
    }

    /// Adds a cursor under the sort key of its next row, or drops it if it has none.
    #[inline]
    fn push_cursor(&mut self, cursor: impl Into<Box<Cursor<'a>>>) -> Result<()> {
        let mut cursor = cursor.into();
        let partition = cursor.partition.clone();
        if let Some(clustering) = cursor.seek(&mut self.reader)? {
            let key = self.order.row_key(clustering, &partition.tie);
            self.frontier.push(key, Item::Cursor(cursor));
        }
        Ok(())
    }

    /// Empties the frontier, and records that the limit spared the nodes that were in it.
    fn abandon(&mut self) {
        self.current.clear();
        self.last_arrival = None;
        for item in self.frontier.drain() {
            if let Item::Node(node) = item {
                node.source()
                    .into_iter()
                    .for_each(|source| self.reader.sources.note(source, Visit::LimitReached));
            }
        }
    }

    pub fn finish(mut self) -> Reader<'a> {
        self.abandon();
        self.reader
    }
}
