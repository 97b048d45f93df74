//! The frontier, and the merge of the rows that come off it.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::rc::Rc;

use smallvec::SmallVec;

use super::Visit;
use super::cursor::Cursor;
use super::heads::Partition;
use super::order::SortOrder;
use super::reader::{Reader, SourceId};
use super::walk::Node;
use crate::error::Result;
use crate::storage::row::{Row, Slice, compare_keys};
use crate::types::Key;

pub struct Search<'a> {
    pub reader: Reader<'a>,
    pub order: SortOrder<'a>,
    /// The partitions to search, or none for all in the read's token range.
    pub partitions: SmallVec<[Rc<Partition>; 1]>,
    /// The clustering key and tie-breaker of the last row of the page before.
    pub resume: Option<(Key, Key)>,
    /// The hull of the slices, less what earlier pages have wholly covered.
    pub keys: Slice,
    /// The last row found.
    pub row: Row,
    frontier: BinaryHeap<Entry<'a>>,
    /// The cursors that stand on the last row. They move only if another row is asked for.
    spent: SmallVec<[Box<Cursor<'a>>; 2]>,
    other_version: Row,
}

struct Entry<'a> {
    /// No row under the item sorts before this.
    key: Key,
    item: Item<'a>,
}

enum Item<'a> {
    Node(Box<Node<'a>>),
    Cursor(Box<Cursor<'a>>),
}

impl Entry<'_> {
    fn is_node(&self) -> bool {
        matches!(self.item, Item::Node(_))
    }
}

/// The heap's greatest is the least key. On equal keys a node comes first, since it may hold
/// another version of the row.
impl Ord for Entry<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        compare_keys(&other.key, &self.key).then_with(|| self.is_node().cmp(&other.is_node()))
    }
}

impl PartialOrd for Entry<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Entry<'_> {}

impl<'a> Search<'a> {
    pub fn new(reader: Reader<'a>) -> Self {
        Self {
            keys: reader.hull(),
            row: Row::with_room_for(reader.wanted.len()),
            reader,
            order: SortOrder::default(),
            partitions: SmallVec::new(),
            resume: None,
            frontier: BinaryHeap::new(),
            spent: SmallVec::new(),
            other_version: Row::default(),
        }
    }

    /// Starts again over `partitions`, from their rows in the memtables and from `sstables`.
    pub fn start(
        &mut self,
        partitions: impl IntoIterator<Item = Rc<Partition>>,
        resume: Option<(Key, Key)>,
        sstables: Option<Vec<usize>>,
    ) -> Result<()> {
        self.abandon();
        self.partitions.clear();
        self.partitions.extend(partitions);
        self.keys = self.reader.hull();
        if let Some((key, _)) = &resume {
            let mut rest = Slice::all();
            self.order.skip_to(&mut rest, &key[..self.order.leading_len(key)]);
            self.keys = self.keys.intersection(&rest);
        }
        self.resume = resume;
        self.seed(sstables)
    }

    /// The keys that are left to read in a partition.
    pub fn keys_of(&self, partition: &Partition) -> Slice {
        let Some((key, tie)) = &self.resume else { return self.keys.clone() };
        let mut rest = Slice::all();
        match partition.tie.cmp(tie) {
            Ordering::Less => self.order.skip_past(&mut rest, &key[..self.order.leading_len(key)]),
            Ordering::Equal => self.order.skip_past(&mut rest, key),
            Ordering::Greater => {}
        }
        self.keys.intersection(&rest)
    }

    pub fn push_node(&mut self, key: Key, node: Box<Node<'a>>) {
        self.frontier.push(Entry { key, item: Item::Node(node) });
    }

    pub fn push_cursor(&mut self, cursor: Box<Cursor<'a>>) -> Result<()> {
        let entry = self.entry_for(cursor)?;
        self.frontier.extend(entry);
        Ok(())
    }

    #[inline]
    fn entry_for(&mut self, mut cursor: Box<Cursor<'a>>) -> Result<Option<Entry<'a>>> {
        let partition = cursor.partition.clone();
        let key =
            cursor.seek(&mut self.reader)?.map(|clustering| self.order.row_key(clustering, &partition.tie));
        Ok(key.map(|key| Entry { key, item: Item::Cursor(cursor) }))
    }

    /// Moves the spent cursors on, and takes the best entry.
    #[inline]
    fn take_best(&mut self) -> Result<Option<Entry<'a>>> {
        while let Some(mut cursor) = self.spent.pop() {
            cursor.advance();
            match self.entry_for(cursor)? {
                // Mostly one cursor stays ahead of all else, and need not go through the heap.
                Some(entry) if self.spent.is_empty() && self.compare_with_best(&entry.key).is_lt() => {
                    return Ok(Some(entry));
                }
                Some(entry) => self.frontier.push(entry),
                None => {}
            }
        }
        Ok(self.frontier.pop())
    }

    /// How a sort key compares with the best in the frontier.
    #[inline]
    pub fn compare_with_best(&self, key: &[u8]) -> Ordering {
        self.frontier.peek().map_or(Ordering::Less, |best| compare_keys(key, &best.key))
    }

    /// Finds the next row, leaves it in [`row`](Self::row) and returns its partition. On the way it
    /// may take whole nodes off `skip` by their row counts.
    pub fn next(&mut self, skip: &mut u64, stops_at_zero: bool) -> Result<Option<Rc<Partition>>> {
        loop {
            self.reader.step(1)?;
            let Some(Entry { key, item }) = self.take_best()? else { return Ok(None) };
            match item {
                Item::Node(node) => {
                    self.open(*node, skip)?;
                    if stops_at_zero && *skip == 0 {
                        return Ok(None);
                    }
                }
                Item::Cursor(cursor) => {
                    let partition = cursor.partition.clone();
                    self.spent.push(cursor);
                    while self.compare_with_best(&key).is_eq()
                        && let Some(Entry { item: Item::Cursor(same), .. }) = self.frontier.pop()
                    {
                        self.spent.push(same);
                    }
                    if self.merge_spent(&partition)? {
                        return Ok(Some(partition));
                    }
                }
            }
        }
    }

    /// Merges the versions of a row, and says whether the result has it.
    #[inline]
    fn merge_spent(&mut self, partition: &Partition) -> Result<bool> {
        let Self { reader, row, spent, other_version, .. } = self;
        let sources: SmallVec<[SourceId; 2]> = spent.iter().filter_map(|cursor| cursor.source()).collect();
        let mut merge = |reader: &mut Reader<'a>, all_columns, row: &mut Row| {
            spent[0].read(reader, reader.columns(all_columns), row)?;
            for cursor in &spent[1..] {
                cursor.read(reader, reader.columns(all_columns), other_version)?;
                row.merge(other_version);
            }
            reader.complete(&partition.key, &sources, all_columns, row)
        };
        merge(reader, false, row)?;
        reader.load_statics(partition)?;
        let is_found = reader.settle(partition, row, |reader, row| merge(reader, true, row))?;
        if !row.has_cells() {
            sources.iter().for_each(|source| reader.sources[*source].is_cluttered = true);
        }
        Ok(is_found)
    }

    fn abandon(&mut self) {
        self.spent.clear();
        for entry in self.frontier.drain() {
            if let Item::Node(node) = entry.item {
                node.source().into_iter().for_each(|source| self.reader.note(source, Visit::LimitReached));
            }
        }
    }

    pub fn finish(mut self) -> Reader<'a> {
        self.abandon();
        self.reader
    }
}
