//! A *version*: the SSTables of one table at one moment, with indexes for reading them.
//!
//! A version is immutable. A read holds one for as long as it runs, which keeps its files on disk, while
//! flushes and merges install new ones.
//!
//! A table can have thousands of SSTables, and a read with a limit mostly needs a few. So a version keeps
//! them in the order in which a read meets their clustering ranges, once for each direction. An SSTable's
//! *index* is its place in `Version::sstables`, and its *position* is its place in such an order.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Cuts;
use crate::error::Result;
use crate::storage::row::{Slice, WriteTime};
use crate::storage::sstable::{Sstable, SstableId, SstableMeta};
use crate::storage::summary::{Lifetime, Summary};

pub struct Version {
    /// The SSTables, sorted by id. The other fields, and reads, refer to them by their index here.
    pub sstables: Vec<Arc<Sstable>>,
    pub cuts: Cuts,
    /// The SSTables that have partition or range tombstones, with the newest tombstone first.
    pub with_deletions: Vec<usize>,
    /// The SSTables that have static cells, with the newest cell first.
    pub with_statics: Vec<usize>,
    /// For forward reads: ascending by least clustering key.
    by_first: IntervalIndex,
    /// For reversed reads: descending by greatest clustering key.
    by_last: IntervalIndex,
}

/// An interval index of the clustering ranges of the SSTables that have rows, for reads in one direction.
struct IntervalIndex {
    /// The indexes of the SSTables, in the order in which a read meets them.
    order: Vec<usize>,
    /// The inverse of `order`: each SSTable's position in it.
    positions: Vec<usize>,
    /// A binary tree over `order`, laid out as a heap: the root is 1, and node `n` has the children `2n` and
    /// `2n + 1`. Each node holds the index of the SSTable below it whose range ends last.
    furthest: Vec<Option<usize>>,
    /// The newest write under each node of that tree.
    newest_write: Vec<WriteTime>,
}

impl IntervalIndex {
    /// `opposite` is the order of the other direction, in which the SSTable that ends last comes first.
    fn new(sstables: &[Arc<Sstable>], order: Vec<usize>, opposite: &[usize]) -> Self {
        let leaves = order.len().next_power_of_two();
        let (mut furthest, mut newest_write) = (vec![None; 2 * leaves], vec![WriteTime::MIN; 2 * leaves]);
        let (mut positions, mut far_ends) = (vec![0; sstables.len()], vec![0; sstables.len()]);
        opposite.iter().rev().enumerate().for_each(|(rank, index)| far_ends[*index] = rank);
        let far_end = |index: usize| far_ends[index];
        for (position, index) in order.iter().enumerate() {
            (furthest[leaves + position], positions[*index]) = (Some(*index), position);
            newest_write[leaves + position] = sstables[*index].meta.summary.lifetime.newest_write;
        }
        for node in (1..leaves).rev() {
            furthest[node] =
                std::cmp::max_by_key(furthest[2 * node], furthest[2 * node + 1], |index| index.map(&far_end));
            newest_write[node] = newest_write[2 * node].max(newest_write[2 * node + 1]);
        }
        Self { order, positions, furthest, newest_write }
    }

    /// The first position from `from` on whose SSTable `reaches` far enough. The tree skips those that end
    /// too early.
    #[inline]
    fn next(&self, from: usize, reaches: impl Fn(usize) -> bool) -> Option<usize> {
        let leaves = self.furthest.len() / 2;
        let holds_one = |node: usize| self.furthest[node].is_some_and(&reaches);
        let mut node = Some(leaves + from).filter(|_| from < self.order.len())?;
        while !holds_one(node) {
            node = subtree_after(node)?;
        }
        while node < leaves {
            node = 2 * node + usize::from(!holds_one(2 * node));
        }
        Some(node - leaves)
    }
}

/// The largest subtree whose leaves start right after those of `node`, if there is one.
#[inline]
fn subtree_after(node: usize) -> Option<usize> {
    Some((node + 1) >> (node + 1).trailing_zeros()).filter(|next| *next != 1)
}

/// Merges some `added` items into those that are `sorted` already, with a binary search for each. Ties go by item.
fn merge_sorted<K: Ord>(sorted: &[usize], mut added: Vec<usize>, key: impl Fn(usize) -> K) -> Vec<usize> {
    added.sort_by_key(|item| key(*item));
    let (mut merged, mut rest) = (Vec::with_capacity(sorted.len() + added.len()), sorted);
    for item in added {
        let (before, after) =
            rest.split_at(rest.partition_point(|other| (key(*other), *other) < (key(item), item)));
        merged.extend(before.iter().chain([&item]));
        rest = after;
    }
    merged.extend(rest);
    merged
}

impl Version {
    /// The orders of an `earlier` version are kept, so a flush compares keys only for the SSTables that it adds.
    pub fn new(sstables: Vec<Arc<Sstable>>, cuts: Cuts, earlier: Option<&Self>) -> Self {
        debug_assert!(sstables.is_sorted_by_key(|sstable| sstable.id()));
        let (old, mut next) = (earlier.map_or(&[][..], |it| &it.sstables), 0);
        let mut is_added = vec![true; sstables.len()];
        let new_indexes = Vec::from_iter(old.iter().map(|sstable| {
            next += sstables[next..].iter().take_while(|it| it.id() < sstable.id()).count();
            sstables.get(next).filter(|it| Arc::ptr_eq(it, sstable))?;
            is_added[next] = false;
            Some(next)
        }));
        let kept = |order: fn(&Self) -> &[usize]| {
            Vec::from_iter(earlier.map_or(&[][..], order).iter().filter_map(|index| new_indexes[*index]))
        };
        let added = |has: &dyn Fn(&SstableMeta) -> bool| {
            Vec::from_iter(
                (0..sstables.len()).filter(|index| is_added[*index] && has(&sstables[*index].meta)),
            )
        };
        let (summary, with_rows) =
            (|index: usize| &sstables[index].meta.summary, added(&|it| it.summary.rows > 0));
        let by_first =
            merge_sorted(&kept(|it| &it.by_first.order), with_rows.clone(), |it| &summary(it).first);
        let by_last = merge_sorted(&kept(|it| &it.by_last.order), with_rows, |it| Reverse(&summary(it).last));
        let newest_first = |order, part: fn(&SstableMeta) -> &Lifetime| {
            let newest = |index: usize| Reverse(part(&sstables[index].meta).newest_write);
            merge_sorted(&kept(order), added(&|meta| !part(meta).is_empty()), newest)
        };
        Self {
            with_deletions: newest_first(|it| &it.with_deletions, |meta| &meta.deletions),
            with_statics: newest_first(|it| &it.with_statics, |meta| &meta.statics),
            by_first: IntervalIndex::new(&sstables, by_first.clone(), &by_last),
            by_last: IntervalIndex::new(&sstables, by_last, &by_first),
            sstables,
            cuts,
        }
    }

    #[inline]
    pub fn summary(&self, index: usize) -> &Summary {
        &self.sstables[index].meta.summary
    }

    #[inline]
    pub fn index_of(&self, id: SstableId) -> Option<usize> {
        self.sstables.binary_search_by_key(&id, |sstable| sstable.id()).ok()
    }

    #[inline]
    fn interval_index(&self, reversed: bool) -> &IntervalIndex {
        if reversed { &self.by_last } else { &self.by_first }
    }

    /// The position at which a read in this direction meets an SSTable, which must have rows.
    pub fn position_of(&self, index: usize, reversed: bool) -> usize {
        self.interval_index(reversed).positions[index]
    }

    /// Returns the first position from `position` on whose SSTable is not dead.
    ///
    /// `is_dead` is given the least key, the greatest key and the newest write of a whole subtree of
    /// SSTables. So a long series of dead ones takes a logarithmic number of calls.
    pub fn skip_while(
        &self,
        position: usize,
        reversed: bool,
        mut is_dead: impl FnMut(&[u8], &[u8], WriteTime) -> Result<bool>,
    ) -> Result<usize> {
        let interval_index = self.interval_index(reversed);
        let leaves = interval_index.furthest.len() / 2;
        let mut next = (position < interval_index.order.len()).then_some(leaves + position);
        while let Some(node) = next
            && let Some(furthest) = interval_index.furthest[node]
        {
            let position = (node << (leaves.ilog2() - node.ilog2())) - leaves;
            let (nearest, furthest) = (self.summary(interval_index.order[position]), self.summary(furthest));
            let (first, last) = if reversed { (furthest, nearest) } else { (nearest, furthest) };
            next = match is_dead(&first.first, &last.last, interval_index.newest_write[node])? {
                true => subtree_after(node),
                false if node >= leaves => return Ok(position),
                false => Some(2 * node),
            };
        }
        Ok(interval_index.order.len())
    }

    /// Returns the index of the next SSTable that may have rows in `keys`, and moves `position` past it.
    /// Start with a position of zero.
    #[inline]
    pub fn next_overlapping(&self, position: &mut usize, keys: &Slice, reversed: bool) -> Option<usize> {
        let interval_index = self.interval_index(reversed);
        let reaches = |index| {
            let summary = self.summary(index);
            if reversed { summary.first < keys.end } else { summary.last >= keys.start }
        };
        let found = interval_index.next(*position, reaches)?;
        *position = found + 1;
        let summary = self.summary(interval_index.order[found]);
        keys.overlaps(&summary.first, &summary.last).then_some(interval_index.order[found])
    }

    pub fn overlapping(&self, keys: Slice, reversed: bool) -> impl Iterator<Item = usize> {
        let mut position = 0;
        std::iter::from_fn(move || self.next_overlapping(&mut position, &keys, reversed))
    }

    /// The other SSTables that overlap this one in both clustering keys and tokens, and so may share a row
    /// with it.
    pub fn neighbours(&self, index: usize) -> impl Iterator<Item = usize> {
        let summary = self.summary(index);
        let keys = Slice { start: summary.first.clone(), end: Slice::after(&summary.last) };
        self.overlapping(keys, false).filter(move |other| {
            let tokens = self.summary(*other);
            *other != index
                && tokens.first_token <= summary.last_token
                && summary.first_token <= tokens.last_token
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::merge_sorted;

    #[test]
    fn a_flush_compares_few_keys_however_many_sstables_there_are() {
        let keys_looked_at = |count: usize| {
            let (looks, key) = (Cell::new(0), |item: usize| item * 7919 % 1009);
            let mut all = Vec::from_iter(0..count);
            all.sort_by_key(|item| key(*item));
            let merged = merge_sorted(&all, vec![count, count + 1], |item| {
                looks.set(looks.get() + 1);
                key(item)
            });
            all.extend([count, count + 1]);
            all.sort_by_key(|item| key(*item));
            assert_eq!(merged, all);
            looks.get()
        };
        let (few, many) = (keys_looked_at(1000), keys_looked_at(10_000));
        assert!(few < 60 && 2 * many < 3 * few, "{few} and {many}");
    }
}
