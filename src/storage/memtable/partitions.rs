//! A memtable's partitions: in a skiplist for scans and flushes, which need token order, and in a hash table for
//! look-ups.
//!
//! Among 100,000 partitions, a search of the skiplist misses the processor's cache some twenty times, and a look-up
//! in the hash table twice.

use std::ops::Bound;
use std::sync::Arc;

use crossbeam_skiplist::SkipList;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use super::partition::OpenPartition;
use crate::storage::row::PartitionKey;

const SHARDS: usize = 32;

pub struct Entry {
    pub key: PartitionKey,
    pub partition: Mutex<OpenPartition>,
}

/// No entry is ever removed, and none gets a row before it is in both indexes. So both find every partition that
/// has a row.
pub struct Partitions {
    in_order: SkipList<PartitionKey, Arc<Entry>>,
    /// If several partitions share a token, this has only the first, and the others are found in the skiplist.
    by_token: [RwLock<HashMap<i64, Arc<Entry>>>; SHARDS],
}

impl Default for Partitions {
    fn default() -> Self {
        Self {
            in_order: SkipList::new(crossbeam_epoch::default_collector().clone()),
            by_token: Default::default(),
        }
    }
}

impl Partitions {
    pub fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    fn shard(&self, key: &PartitionKey) -> &RwLock<HashMap<i64, Arc<Entry>>> {
        &self.by_token[key.token() as usize % SHARDS]
    }

    #[inline]
    pub fn get(&self, key: &PartitionKey) -> Option<Arc<Entry>> {
        let entry = self.shard(key).read().get(&key.token())?.clone();
        if entry.key == *key {
            return Some(entry);
        }
        self.in_order.get(key, &crossbeam_epoch::pin()).map(|found| found.value().clone())
    }

    /// Adds an empty partition and returns its entry. If another writer added it first, returns that entry.
    pub fn add(&self, key: &PartitionKey) -> Arc<Entry> {
        let guard = &crossbeam_epoch::pin();
        let new = || Arc::new(Entry { key: key.clone(), partition: Mutex::default() });
        // Never `insert`: replacing an entry hides it from readers for a moment.
        let found = self.in_order.get_or_insert_with(key.clone(), new, guard);
        let entry = found.value().clone();
        found.release(guard);
        self.shard(key).write().entry(key.token()).or_insert_with(|| entry.clone());
        entry
    }

    /// Visits up to `count` entries in order.
    #[inline]
    pub fn visit(&self, from: Bound<&PartitionKey>, count: usize, mut visit: impl FnMut(&Entry)) {
        let guard = &crossbeam_epoch::pin();
        let all = std::iter::successors(self.in_order.lower_bound(from, guard), |found| found.next());
        all.take(count).for_each(|found| visit(found.value()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_that_share_a_token_stay_apart() {
        let (partitions, [a, b, c]) =
            (Partitions::default(), [b"a", b"b", b"c"].map(|it| PartitionKey::with_token(7, it)));
        partitions.add(&b);
        partitions.add(&a);
        assert!([&a, &b].into_iter().all(|key| partitions.get(key).is_some_and(|entry| entry.key == *key)));
        assert!(partitions.get(&c).is_none());
    }
}
