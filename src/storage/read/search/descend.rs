//! Takes the search one level down an SSTable's tree.
//!
//! [`Search::open`] does the cheapest thing that is exact. It prunes a node, or counts its rows from its summary,
//! or totals a whole file or page. Only otherwise does it read the node, and put its children or a cursor into the
//! frontier.

use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

use super::Search;
use super::node::{Node, SiblingOrder, Siblings};
use super::order::{By, partition_tie};
use crate::error::Result;
use crate::storage::read::Visit;
use crate::storage::read::output::Output;
use crate::storage::read::reader::{
    Cursor, NodeInfo, Opened, PartitionSpan, PartitionState, SourceId, TreeNodes, next_slice,
};
use crate::storage::row::{PartitionKey, Slice, compare_keys, partition_point};
use crate::storage::sstable::page::BlockEntry;
use crate::types::Key;

/// In a file with more pages than this, a search by value goes through their groups.
const MOST_UNGROUPED_PAGES: usize = 8;

impl<'a> Search<'a> {
    /// Prunes, counts or opens the node at `index`. `span` is the one partition that is wanted, if there is one.
    /// The siblings of the node are out of the frontier during the call, so `rest` gives their bound.
    pub fn open(
        &mut self,
        nodes: &TreeNodes<'a>,
        index: usize,
        span: Option<&PartitionSpan>,
        rest: Option<&Key>,
        output: &mut Output,
    ) -> Result<()> {
        let (info, source) = (nodes.info(index), nodes.source_of(index, &mut self.reader));
        if self.scan.is_behind(&info) {
            self.reader.sources.note(source, Visit::LimitReached);
            return Ok(());
        }
        // A node that holds just one partition is judged against that partition's keys and deletions.
        let only = match (span, info.only_partition()) {
            (None, Some(start)) if matches!(self.order.by, By::Partition) => {
                self.scan.current.clone().filter(|current| start.is_in(&current.partition.key))
            }
            (None, Some(start)) => self.span_if_wanted(start.partition_key()),
            _ => None,
        };
        let partition = span.or(only.as_ref());
        if partition.is_none() && info.only_partition().is_some() {
            return Ok(());
        }
        // The pieces of a block share its summary, which was tested when the block was opened.
        let is_tested = matches!(nodes, TreeNodes::Pieces(_, Some(_)));
        if (!is_tested && self.reader.prunes(source, info.summary, info.index_node)?)
            || partition.map_or(Ok(false), |span| self.reader.has_nothing_for(source, &info, span))?
            || self.take_by_summary(source, nodes, &info, partition, rest, output)?
        {
            return Ok(());
        }
        let is_totalled = match nodes {
            _ if !output.is_unordered => false,
            TreeNodes::Sstables(_) => self.reader.take_sstable(source, output)?,
            TreeNodes::Pages(_, root) => {
                self.reader.take_page(source, (index, &root.pages[index]), output)?
            }
            _ => false,
        };
        if is_totalled {
            return Ok(());
        }
        let within = span.map(|span| (&span.partition.key, &span.keys));
        match nodes.open(index, source, within, &mut self.reader)? {
            Opened::Absent => Ok(()),
            Opened::Nodes(children, range) => match span {
                Some(span) => self.push_in_partition(children, range, span, rest, output),
                None => self.push_children(children, range, output),
            },
            Opened::Row(pieces, index, key) => {
                let partition = pieces.info(index).only_partition().map(|start| start.partition_key());
                let Some(PartitionSpan { partition, keys }) =
                    partition.and_then(|key| self.span_if_wanted(key))
                else {
                    return Ok(());
                };
                let span = PartitionSpan { partition, keys: keys.intersection(&Slice::prefixed(key)) };
                let bound = self.order.row_key(key, &span.partition.tie);
                self.push_one(bound, pieces, index, span);
                Ok(())
            }
            Opened::Rows(block, piece) => {
                let Some(span) = partition else { return Ok(()) };
                let done =
                    if let TreeNodes::Pieces(_, Some(shared)) = nodes { shared.done.clone() } else { None };
                let reversed = self.order.reversed;
                self.push_cursor(Cursor::in_block(&self.reader, source, block, done, &piece, span, reversed))
            }
        }
    }

    /// The keys that are left to read in a partition, or `None` if the read does not want that partition.
    pub fn span_if_wanted(&self, key: PartitionKey) -> Option<PartitionSpan> {
        let tie = self.reader.wants_partition(&key).then(|| partition_tie(&key))?;
        Some(self.span_of(Rc::new(PartitionState::new(key, tie))))
    }

    /// Subtracts a node's rows from the offset or count without reading them, and returns whether it did. That is
    /// exact if all of them are in the result, and no other source's row lies among them.
    fn take_by_summary(
        &mut self,
        source: SourceId,
        nodes: &TreeNodes,
        info: &NodeInfo,
        span: Option<&PartitionSpan>,
        rest: Option<&Key>,
        output: &mut Output,
    ) -> Result<bool> {
        if output.skip < info.rows
            || matches!(nodes, TreeNodes::Pieces(_, Some(shared)) if shared.done.is_some())
        {
            return Ok(false);
        }
        let (first, last) = info.keys(span.map(|span| &span.partition.key));
        let (order, reader, (first_token, last_token)) = (self.order, &mut self.reader, info.tokens());
        let (near, far) = order.near_far(first, last);
        let is_all_wanted = match span {
            Some(span) => info.only_partition().is_some() && span.keys.covers(first, last),
            None => {
                reader.wants_all_tokens(first_token, last_token)
                    && self.keys.covers(first, last)
                    && self.resume.as_ref().is_none_or(|(key, _)| **key != *near)
            }
        };
        if !is_all_wanted || !reader.is_countable(source, info.summary, first, last) {
            return Ok(false);
        }
        let comes_next = |far: Key| {
            self.frontier.compare_with_best(&far).is_lt()
                && rest.is_none_or(|rest| compare_keys(&far, rest).is_lt())
        };
        let is_taken = match (span, order.by) {
            _ if output.is_unordered && Slice::any_covers(reader.exclusive_keys(source), first, last) => {
                reader.sources.note_exclusive_rows(source);
                true
            }
            (Some(PartitionSpan { partition, .. }), _) => {
                comes_next(order.row_key(far, &partition.tie))
                    && !reader.may_be_deleted(partition, first, last, info.summary.lifetime.oldest_write)?
            }
            (None, By::Clustering) => !reader.has_deletions() && comes_next(order.node_key(far, &[0xFF; 9])),
            (None, _) => false,
        };
        if is_taken {
            output.skip -= info.rows;
            reader.sources.note(source, Visit::Counted);
        }
        Ok(is_taken)
    }

    /// Adds the children of an opened node to the frontier, for one partition. Mostly one child has the partition,
    /// and it would be the very next to leave the frontier. It is then opened at once.
    #[inline]
    fn push_in_partition(
        &mut self,
        nodes: TreeNodes<'a>,
        range: Range<usize>,
        span: &PartitionSpan,
        rest: Option<&Key>,
        output: &mut Output,
    ) -> Result<()> {
        if range.len() != 1 || !matches!(self.order.by, By::Clustering) {
            return self.push_siblings(Siblings {
                nodes,
                left: SiblingOrder::Range(range),
                span: Some(span.clone()),
            });
        }
        self.reader.step(1)?;
        let Some(bound) = self.bound_of(&nodes, range.start, Some(span)) else { return Ok(()) };
        if self.frontier.compare_with_best(&bound).is_lt()
            && rest.is_none_or(|rest| compare_keys(&bound, rest).is_lt())
        {
            return self.open(&nodes, range.start, Some(span), rest, output);
        }
        self.push_one(bound, nodes, range.start, span.clone());
        Ok(())
    }

    /// Adds the children of an opened node to the frontier, for all partitions, without those that the read does
    /// not want.
    fn push_children(
        &mut self,
        mut nodes: TreeNodes<'a>,
        mut range: Range<usize>,
        output: &mut Output,
    ) -> Result<()> {
        if let TreeNodes::Pieces(open, Some(shared)) = &mut nodes
            && self.is_worth_a_scan(open.source, open.page.piece(range.start).block, output)
        {
            let pieces = self.reader.scan_block(open.source, &open.page, range, shared, output)?;
            self.push_sorted(nodes, pieces, None);
            return Ok(());
        }
        if let (TreeNodes::Blocks(_), By::Partition, true) = (&nodes, self.order.by, output.is_unordered) {
            // An unordered read opens blocks of many partitions at once. A block of one partition must wait until
            // the scan enters that partition.
            let mut later = Vec::new();
            for index in range {
                let info = nodes.info(index);
                if info.only_partition().is_some() {
                    later.push(index);
                } else if self.wants(&info, None) {
                    self.open(&nodes, index, None, None, output)?;
                }
            }
            self.push_sorted(nodes, later, None);
            return Ok(());
        }
        if matches!(nodes, TreeNodes::KeyLeaves(..) | TreeNodes::Keys(..)) {
            let keys_of = |index| nodes.info(index).keys(None);
            range.start = partition_point(range.clone(), |index| *keys_of(index).1 < *self.keys.start);
            range.end = partition_point(range.clone(), |index| *keys_of(index).0 < *self.keys.end);
            return self.push_siblings(Siblings { nodes, left: SiblingOrder::Range(range), span: None });
        }
        if let (TreeNodes::Pages(source, root), By::Value(_)) = (&nodes, self.order.by)
            && range.len() == root.pages.len()
            && range.len() > MOST_UNGROUPED_PAGES
        {
            range = 0..root.page_groups().len();
            nodes = TreeNodes::PageGroups(*source, root.clone());
        }
        if !matches!(self.order.by, By::Partition) {
            self.push_sorted(nodes, range, None);
            return Ok(());
        }
        range.start = partition_point(range.clone(), |index| self.scan.is_behind(&nodes.info(index)));
        range.end =
            partition_point(range.clone(), |index| nodes.info(index).tokens().0 <= self.scan.last_token);
        // Partitions come in the order of the file and their rows against it, so the children must be sorted.
        if self.order.reversed {
            self.push_sorted(nodes, range, None);
            return Ok(());
        }
        self.push_siblings(Siblings { nodes, left: SiblingOrder::Range(range), span: None })
    }

    /// Whether to go through a block as a whole before its pieces get cursors. Testing a few rows costs less than a
    /// cursor for them. A count with no filter may not need to read the block at all.
    fn is_worth_a_scan(&mut self, source: SourceId, block: &BlockEntry, output: &Output) -> bool {
        let is_filtered = self.reader.predicate.is_some();
        (is_filtered && block.pieces.len() > 1)
            || ((is_filtered || !output.is_count()) && self.reader.may_take_rows(source, block, output))
    }

    /// Adds the version's SSTables at these indexes to the frontier.
    pub fn push_sstables(&mut self, indexes: impl IntoIterator<Item = usize>, span: Option<&PartitionSpan>) {
        self.push_sorted(TreeNodes::Sstables(self.reader.version), indexes, span);
    }

    /// Adds one node under a bound that the caller knows better than its summary does.
    pub fn push_one(&mut self, bound: Key, nodes: TreeNodes<'a>, index: usize, span: PartitionSpan) {
        let left = SiblingOrder::Range(index..index + 1);
        self.push_node(bound, Node::Siblings(Siblings { nodes, left, span: Some(span) }));
    }

    /// Adds siblings that the read does not meet in the order of their indexes.
    fn push_sorted(
        &mut self,
        nodes: TreeNodes<'a>,
        indexes: impl IntoIterator<Item = usize>,
        span: Option<&PartitionSpan>,
    ) {
        let indexes = indexes.into_iter();
        // A filter makes the read go through most of the siblings, and then nothing is saved by putting their bounds off.
        if let (By::Clustering, None, None) = (self.order.by, span, &self.reader.predicate) {
            return self.push_in_clustering_order(nodes, indexes);
        }
        let mut sorted = Vec::with_capacity(indexes.size_hint().0);
        sorted.extend(indexes.filter_map(|index| Some((self.bound_of(&nodes, index, span)?, index))));
        sorted.sort_unstable_by(|a, b| compare_keys(&b.0, &a.0).then(b.1.cmp(&a.1)));
        if let Some((best, _)) = sorted.last() {
            let best = Key::from_slice(best);
            self.push_node(
                best,
                Node::Siblings(Siblings { nodes, left: SiblingOrder::Sorted(sorted), span: span.cloned() }),
            );
        }
    }

    /// Sorts siblings as their bounds would sort, but by the keys that the nodes hold. Most of them are never
    /// reached, and so are never tested and never get a bound.
    fn push_in_clustering_order(&mut self, nodes: TreeNodes<'a>, indexes: impl Iterator<Item = usize>) {
        let order = self.order;
        let mut sorted = SmallVec::<[(&[u8], i64, usize); 32]>::new();
        sorted.extend(indexes.map(|index| {
            let ((first, last), token) = nodes.keys_and_first_token(index);
            let near = order.near_far(first, last).0;
            (&near[..order.leading_len(near)], token, index)
        }));
        self.reader.stats.index_entries_read += sorted.len() as u64;
        sorted.sort_unstable_by(|a, b| {
            let by_key = if order.reversed { compare_keys(a.0, b.0) } else { compare_keys(b.0, a.0) };
            by_key.then((b.1, b.2).cmp(&(a.1, a.2)))
        });
        let mut indexes: Vec<_> = sorted.into_iter().map(|(.., index)| index).collect();
        if let Some(bound) = self.bound_of_last_wanted(&nodes, &mut indexes) {
            self.push_node(
                bound,
                Node::Siblings(Siblings { nodes, left: SiblingOrder::Listed(indexes), span: None }),
            );
        }
    }

    /// Drops indexes from the end of the list until it ends in a node that the read wants, and returns that node's bound.
    #[inline]
    fn bound_of_last_wanted(&self, nodes: &TreeNodes<'a>, indexes: &mut Vec<usize>) -> Option<Key> {
        loop {
            let info = nodes.info(*indexes.last()?);
            if self.overlaps_read(&info, None) {
                return Some(self.order.bound(&info, None));
            }
            indexes.pop();
        }
    }

    #[inline]
    fn push_siblings(&mut self, mut siblings: Siblings<'a>) -> Result<()> {
        if let Some(key) = self.bound_of_best(&mut siblings)? {
            self.push_node(key, Node::Siblings(siblings));
        }
        Ok(())
    }

    /// Drops siblings until the best is one that the read wants, and returns its bound.
    #[inline]
    pub fn bound_of_best(&mut self, siblings: &mut Siblings<'a>) -> Result<Option<Key>> {
        let reversed = self.order.reversed;
        while let Some(index) = siblings.best(reversed) {
            let Siblings { nodes, left, span } = siblings;
            let range = match left {
                SiblingOrder::Range(range) => range,
                SiblingOrder::Listed(indexes) => return Ok(self.bound_of_last_wanted(nodes, indexes)),
                SiblingOrder::Sorted(sorted) => {
                    return Ok(sorted.last().map(|(key, _)| Key::from_slice(key)));
                }
            };
            if let Some(bound) = self.bound_of(nodes, index, span.as_ref()) {
                return Ok(Some(bound));
            }
            self.reader.step(1)?;
            if reversed {
                range.end -= 1
            } else {
                range.start += 1
            }
            // The siblings are sorted by key within a partition, so a binary search can jump to the read's next
            // slice.
            let Some(PartitionSpan { partition, keys }) = span else { continue };
            let keys_of = |index| nodes.info(index).keys(Some(&partition.key));
            let (mut later, (first, last)) = (Slice::all(), keys_of(index));
            self.order.skip_to(&mut later, self.order.near_far(first, last).0);
            match next_slice(self.reader.read.slices, &later.intersection(keys), reversed) {
                None => return Ok(None),
                Some(slice) if reversed => {
                    range.end = partition_point(range.clone(), |at| *keys_of(at).0 < *slice.end)
                }
                Some(slice) => {
                    range.start = partition_point(range.clone(), |at| *keys_of(at).1 < *slice.start)
                }
            }
        }
        Ok(None)
    }

    /// The bound of a node in the search's order, or `None` if the node can have no row that the read wants.
    #[inline]
    fn bound_of(&mut self, nodes: &TreeNodes<'a>, index: usize, span: Option<&PartitionSpan>) -> Option<Key> {
        let info = nodes.info(index);
        if !self.wants(&info, span) {
            return None;
        }
        match (self.order.by, nodes) {
            (By::Value(_), TreeNodes::Pieces(..)) => Some(Key::new()),
            (By::Value(order), _) => {
                let (first, last) = info.keys(None);
                let has_whole_rows = order.0.len() > 1 && {
                    let source = nodes.source_of(index, &mut self.reader);
                    Slice::any_covers(self.reader.exclusive_keys(source), first, last)
                };
                order.bound(&info, has_whole_rows, self.after_value.as_ref())
            }
            _ => Some(self.order.bound(&info, span.map(|span| &*span.partition))),
        }
    }

    /// Whether a node's keys and tokens overlap those that are left to read.
    #[inline]
    pub fn wants(&mut self, info: &NodeInfo, span: Option<&PartitionSpan>) -> bool {
        self.reader.stats.index_entries_read += 1;
        self.overlaps_read(info, span)
    }

    #[inline]
    fn overlaps_read(&self, info: &NodeInfo, span: Option<&PartitionSpan>) -> bool {
        let (first, last) = info.keys(span.map(|span| &span.partition.key));
        let (first_token, last_token) = info.tokens();
        span.map_or(&self.keys, |span| &span.keys).overlaps(first, last)
            && Slice::find(self.reader.read.slices, first, last).is_some()
            && (span.is_some() || self.reader.wants_tokens(first_token, last_token))
            && !self.scan.is_behind(info)
    }
}
