//! The marks that writes leave on a rollup, in bounded memory.
//!
//! A mark may cover more than what was written, since computing a group again does no harm. So marks that outgrow
//! their limits are replaced by fewer and wider ones.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::storage::manifest::TimeRange;
use crate::storage::row::PartitionKey;

/// With more partitions than this, one scan of a bucket costs less than a read of each.
pub const LISTED_PARTITIONS_MAX: usize = 1024;
/// The most buckets and partition keys that the marks hold.
const ENTRIES_MAX: usize = 100_000;
/// How many ranges stand for any number of marks, in memory and in the manifest.
pub const COARSE_RANGES_MAX: usize = 256;
/// The most neighbouring buckets that are computed together.
const JOINED_BUCKETS_MAX: usize = 64;

/// Some groups of a rollup: those of whole buckets, in some partitions of the source or in all.
#[derive(Clone, Debug, PartialEq)]
pub struct Groups {
    pub times: TimeRange,
    /// Sorted keys, or `None` for all partitions.
    pub partitions: Option<Vec<PartitionKey>>,
}

impl Groups {
    pub fn covers(&self, other: &Self) -> bool {
        self.times.covers(other.times)
            && match (&self.partitions, &other.partitions) {
                (Some(own), Some(others)) => others.iter().all(|key| own.binary_search(key).is_ok()),
                (own, _) => own.is_none(),
            }
    }
}

#[derive(Default)]
pub struct Marks {
    /// The buckets that have had a row written, each with the partitions of those rows, or `None` for all.
    buckets: BTreeMap<TimeRange, Option<HashSet<PartitionKey>>>,
    /// The size of `buckets`, with its partition keys.
    entries: usize,
    /// Ranges that may be of any length, such as those of range deletions. These concern all partitions.
    ranges: Vec<TimeRange>,
    /// Such ranges that concern one partition.
    partition_ranges: HashMap<PartitionKey, TimeRange>,
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty() && !self.has_ranges()
    }

    pub fn has_ranges(&self) -> bool {
        !self.ranges.is_empty() || !self.partition_ranges.is_empty()
    }

    /// Whether a range that reaches back to the start of time is marked for all partitions.
    pub fn has_fill(&self) -> bool {
        self.ranges.iter().any(|times| times.first == i64::MIN)
    }

    /// `partition` is not called if the bucket is marked for all partitions already, as it soon is under load.
    #[inline]
    pub fn add_bucket(&mut self, bucket: TimeRange, partition: impl FnOnce() -> Option<PartitionKey>) {
        let marked = self.buckets.entry(bucket).or_insert_with(|| {
            self.entries += 1;
            Some(HashSet::default())
        });
        let Some(keys) = marked else { return };
        match partition().filter(|_| keys.len() < LISTED_PARTITIONS_MAX) {
            Some(key) => self.entries += usize::from(keys.insert(key)),
            None => self.entries -= marked.take().map_or(0, |keys| keys.len()),
        }
        if self.entries > ENTRIES_MAX {
            self.turn_buckets_into_ranges();
        }
    }

    #[cold]
    fn turn_buckets_into_ranges(&mut self) {
        self.entries = 0;
        for (bucket, partitions) in std::mem::take(&mut self.buckets) {
            match partitions {
                Some(keys) => keys.into_iter().for_each(|key| self.add_range(bucket, Some(key))),
                None => self.add_range(bucket, None),
            }
        }
    }

    pub fn add_range(&mut self, times: TimeRange, partition: Option<PartitionKey>) {
        match partition {
            Some(key) => {
                self.partition_ranges.entry(key).and_modify(|it| *it = it.hull(times)).or_insert(times);
            }
            None => self.ranges.push(times),
        }
        if self.partition_ranges.len() > ENTRIES_MAX {
            self.ranges.extend(self.partition_ranges.drain().map(|(_, times)| times));
        }
        if self.ranges.len() > 2 * COARSE_RANGES_MAX {
            self.ranges = TimeRange::coarsen(std::mem::take(&mut self.ranges), COARSE_RANGES_MAX);
        }
    }

    pub fn times(&self) -> impl Iterator<Item = TimeRange> {
        self.buckets.keys().chain(&self.ranges).chain(self.partition_ranges.values()).copied()
    }

    /// Removes the marked buckets, and returns them oldest first. Neighbours with the same partitions are joined.
    pub fn take_buckets(&mut self) -> Vec<Groups> {
        self.entries = 0;
        let (mut taken, mut joined) = (Vec::<Groups>::new(), 0);
        for (times, partitions) in std::mem::take(&mut self.buckets) {
            let mut partitions = partitions.map(Vec::from_iter);
            partitions.iter_mut().for_each(|keys| keys.sort_unstable());
            let continues = |last: &&mut Groups| {
                last.times.last.checked_add(1) == Some(times.first) && last.partitions == partitions
            };
            match taken.last_mut().filter(continues).filter(|_| joined < JOINED_BUCKETS_MAX) {
                Some(last) => (last.times.last, joined) = (times.last, joined + 1),
                None => {
                    taken.push(Groups { times, partitions });
                    joined = 1;
                }
            }
        }
        taken
    }

    /// Removes the marked ranges, and returns them with those of single partitions last.
    pub fn take_ranges(&mut self) -> Vec<Groups> {
        let shared = TimeRange::coarsen(std::mem::take(&mut self.ranges), COARSE_RANGES_MAX);
        let mut own = Vec::from_iter(std::mem::take(&mut self.partition_ranges));
        own.retain(|(_, times)| !shared.iter().any(|wide| wide.covers(*times)));
        own.sort_unstable();
        let own = own.into_iter().map(|(key, times)| Groups { times, partitions: Some(vec![key]) });
        shared.into_iter().map(|times| Groups { times, partitions: None }).chain(own).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bucket(number: usize) -> TimeRange {
        TimeRange { first: number as i64 * 10, last: number as i64 * 10 + 9 }
    }

    fn key(number: usize) -> PartitionKey {
        PartitionKey::from_bytes(&number.to_be_bytes())
    }

    #[test]
    fn busy_neighbours_become_one_scan() {
        let mut marks = Marks::default();
        for (number, partition) in (0..3).flat_map(|number| (0..2000).map(move |it| (number, it))) {
            marks.add_bucket(bucket(number), || Some(key(partition)));
        }
        marks.add_bucket(bucket(3), || Some(key(7)));
        let scan = Groups { times: bucket(0).hull(bucket(2)), partitions: None };
        assert_eq!(marks.take_buckets(), [scan, Groups { times: bucket(3), partitions: Some(vec![key(7)]) }]);
        assert!(marks.is_empty());
    }

    #[test]
    fn marks_that_outgrow_their_memory_still_cover_every_write() {
        let (mut marks, writes) = (Marks::default(), 0..3 * ENTRIES_MAX);
        writes.clone().for_each(|number| marks.add_bucket(bucket(2 * number), || Some(key(number % 3))));
        // A bucket and its partition are two entries, and each of the three partitions has one range.
        assert!(marks.times().count() <= ENTRIES_MAX / 2 + 3);
        let taken = [marks.take_ranges(), marks.take_buckets()].concat();
        for number in writes.step_by(997) {
            let written = Groups { times: bucket(2 * number), partitions: Some(vec![key(number % 3)]) };
            assert!(taken.iter().any(|groups| groups.covers(&written)), "{number}");
        }
    }
}
