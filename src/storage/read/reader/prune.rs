//! Decides from summaries which nodes a read may pass over, and which rows it may take without a merge.
//!
//! A node is pruned if it can *produce* no row of the result. What happens next depends on whether it can still
//! *override* a row of another source:
//!
//! | the node's rows | can override | so the read |
//! |---|---|---|
//! | are outside the read's slices | no | forgets them |
//! | are removed by a table-wide cut | no | forgets them |
//! | are all under a deletion that is at least as new | no: the deletion hides all that they would | forgets them |
//! | are all expired or tombstones | yes | records the source as pruned |
//! | cannot pass the filter | yes | records the source as pruned |
//!
//! Each row that comes up later is [looked up again](super::overrides) in the sources that are recorded as pruned.

use super::Reader;
use super::nodes::NodeInfo;
use super::partition::{PartitionSpan, PartitionState};
use super::sources::{SourceId, SstableSource};
use crate::error::Result;
use crate::storage::memtable::{Arrival, Arrivals, Memtable};
use crate::storage::predicate::{ConditionSet, Predicate};
use crate::storage::read::Visit;
use crate::storage::row::Slice;
use crate::storage::sstable::{IndexNode, Probe};
use crate::storage::summary::Summary;

/// If an SSTable overlaps more others than this, all conditions are assumed for it, without a look at the rest.
const MOST_NEIGHBOURS: usize = 16;

impl<'a> Reader<'a> {
    /// The other SSTables that may share a row with the one at `index`.
    pub fn neighbours(&self, index: usize) -> impl Iterator<Item = usize> + use<'a> {
        let directories = &self.view.directories;
        self.version.neighbours(index).filter(move |other| !directories.are_disjoint(index, *other))
    }

    /// Whether two sources may share a row, as far as the directory knows.
    #[inline]
    pub fn may_share_rows(&self, one: SourceId, other: SourceId) -> bool {
        one != other
            && !self.view.directories.are_disjoint(self.sources[one].index, self.sources[other].index)
    }

    /// The conditions that count as true for the SSTable at `index`, because an overlapping source might satisfy
    /// them.
    pub fn assumed_conditions(&self, index: usize, predicate: &Predicate) -> ConditionSet {
        let mut assumed = ConditionSet::default();
        if !predicate.could_assume_more(assumed) || self.memtables_overlap(self.version.summary(index)) {
            return ConditionSet::ALL;
        }
        for (count, other) in self.neighbours(index).enumerate() {
            assumed = assumed.union(predicate.satisfiable_in(self.version.summary(other)));
            if count == MOST_NEIGHBOURS || !predicate.could_assume_more(assumed) {
                return ConditionSet::ALL;
            }
        }
        assumed
    }

    /// Whether a node of an SSTable can produce no row. If so, this records the reason and, where needed, that the
    /// source was pruned.
    pub fn prunes(&mut self, id: SourceId, summary: &Summary, index_node: IndexNode) -> Result<bool> {
        let source = &self.sources[id];
        if source.mask.hides_rows(summary) {
            let was_cut = Slice::find(self.read.slices, &summary.first, &summary.last).is_some();
            self.sources.note(id, if was_cut { Visit::Expired } else { Visit::OutsideSlice });
        } else if !summary.lifetime.has_live(self.read.now) {
            self.sources.note_pruned(id, Visit::Expired);
        } else if !self.may_match(id, summary, index_node)? {
            self.sources.note_pruned(id, Visit::Filter);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Whether a node's rows may pass the filter, judging by its summary and by the Bloom filters of indexed
    /// columns.
    pub fn may_match(&self, id: SourceId, summary: &Summary, index_node: IndexNode) -> Result<bool> {
        let source = &self.sources[id];
        let may_hold = |column, probe: &Probe| {
            let filter = source.sstable.value_filters.iter().find(|filter| filter.column == column);
            filter.map_or(Ok(true), |filter| filter.may_hold(index_node, probe, self.read.budget))
        };
        self.predicate
            .as_ref()
            .map_or(Ok(true), |predicate| predicate.may_match(summary, source.assumed, may_hold))
    }

    /// Whether all that a node has of a partition is unwanted, cut or deleted.
    #[inline]
    pub fn has_nothing_for(&mut self, id: SourceId, info: &NodeInfo, span: &PartitionSpan) -> Result<bool> {
        let (first, last) = info.keys(Some(&span.partition.key));
        if !span.keys.overlaps(first, last)
            || Slice::find(&self.sources[id].mask.slices, first, last).is_none()
        {
            return Ok(true);
        }
        // A large node that the span only cuts into is seldom all deleted, and asking would load distant deletions.
        if !matches!(info.index_node, IndexNode::Block(..)) && !span.keys.covers(first, last) {
            return Ok(false);
        }
        let is_deleted = self.is_deleted(&span.partition, first, last, info.summary.lifetime.newest_write)?;
        if is_deleted {
            self.sources.note(id, Visit::Expired);
        }
        Ok(is_deleted)
    }

    /// Does what [`Self::prunes`] does, for a node of a memtable's arrivals. Such nodes overlap each other, so
    /// every condition that can be assumed is.
    pub fn prunes_arrivals(&mut self, summary: &Summary) -> Result<bool> {
        let may_match =
            |predicate: &Predicate| predicate.may_match(summary, ConditionSet::ALL, |_, _| Ok(true));
        let may_produce = summary.lifetime.has_live(self.read.now)
            && self.predicate.as_ref().map_or(Ok(true), may_match)?;
        if !may_produce {
            self.sources.note_pruned_in_memory(&summary.first, &summary.last);
        }
        Ok(!may_produce)
    }

    /// Whether the row at `place` in a leaf of arrivals cannot pass the filter. Testing it at once costs far less than
    /// its place in the frontier would.
    #[inline]
    pub fn prunes_arrival(
        &mut self,
        memtable: &Memtable,
        leaf: &Arrivals,
        place: (usize, bool),
        arrival: &Arrival,
    ) -> bool {
        let fails = self.predicate.as_ref().is_some_and(|predicate| {
            memtable.test_arrival(leaf, place, arrival, |encoded| !predicate.may_accept_encoded(encoded))
        });
        if fails {
            self.stats.rows_scanned += 1;
            self.sources.note_pruned_in_memory(arrival.key, arrival.key);
        }
        fails
    }

    /// Whether all rows of a node are live, as far as the node can tell.
    pub fn are_all_live(&self, id: SourceId, summary: &Summary) -> bool {
        self.read.now < summary.all_live_until
            && !self.sources[id].mask.touches(&summary.lifetime)
            && !(summary.unmarked && self.layout.has_dropped_columns())
    }

    /// Whether all rows of a node, whose keys go from `first` to `last`, are in the result. The caller must still
    /// rule out deletions, and the sources that are in the frontier.
    pub fn is_countable(&self, id: SourceId, summary: &Summary, first: &[u8], last: &[u8]) -> bool {
        self.read.per_partition_limit.is_none()
            && self.predicate.is_none()
            && self.are_all_live(id, summary)
            && Slice::any_covers(&self.sources[id].mask.slices, first, last)
            && !self.may_be_overridden(id, first, last)
    }

    /// Whether a source's plain, live rows from `first` to `last` are in the result just as they are stored, if its
    /// cursor selects them. The caller must know that the frontier holds nothing for these keys.
    pub fn range_needs_no_merge(
        &mut self,
        id: SourceId,
        partition: &PartitionState,
        first: &[u8],
        last: &[u8],
    ) -> Result<bool> {
        let SstableSource { sstable, mask, is_filter_exact, .. } = &self.sources[id];
        let summary = &sstable.meta.summary;
        Ok(*is_filter_exact
            && !mask.touches(&summary.lifetime)
            && Slice::any_covers(&mask.slices, first, last)
            && !self.may_be_overridden(id, first, last)
            && !self.may_be_deleted(partition, first, last, summary.lifetime.oldest_write)?)
    }

    /// Whether something that was pruned in another source may override this source's rows from `first` to `last`.
    fn may_be_overridden(&self, id: SourceId, first: &[u8], last: &[u8]) -> bool {
        let overrides = |other: &SourceId| {
            self.may_share_rows(id, *other) && self.sources[*other].sstable.meta.summary.overlaps(first, last)
        };
        self.sources.pruned().iter().any(overrides) || self.sources.has_pruned_in_memory(first, last)
    }
}
