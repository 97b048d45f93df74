//! Keeps the writes that depend on what is stored, such as conditions and counters, from overlapping in a partition.
//!
//! Such a write usually locks its partitions from its read to its write. But a read from the archive's bucket can take
//! seconds, and many partitions share a lock. So a write that may have to fetch reads without the locks. It takes them
//! only to write, and starts again if another write has held one in between.

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::error::{self, Result};
use crate::schema::TableId;
use crate::storage::{Budget, PartitionKey};

const STRIPES: usize = 1024;

/// Each partition maps to one of these. It counts the writes that have held it.
pub struct PartitionLocks(Box<[Mutex<u64>]>);

/// A write's claim on some partitions.
pub struct Claim<'a> {
    guards: SmallVec<[MutexGuard<'a, u64>; 1]>,
    /// The locks that it has let go of, each with its count at that time.
    watched: Vec<(&'a Mutex<u64>, u64)>,
}

impl Default for PartitionLocks {
    fn default() -> Self {
        Self((0..STRIPES).map(|_| Mutex::default()).collect())
    }
}

impl PartitionLocks {
    pub fn lock<'k>(
        &self,
        partitions: impl IntoIterator<Item = (TableId, &'k PartitionKey)>,
        budget: Budget,
    ) -> Result<Claim<'_>> {
        let stripe =
            |(table, key): (TableId, &PartitionKey)| (key.token() as usize ^ table.0 as usize) % STRIPES;
        let mut stripes: SmallVec<[usize; 1]> = partitions.into_iter().map(stripe).collect();
        // Everyone locks in the same order, so that two writers never wait for each other.
        stripes.sort_unstable();
        stripes.dedup();
        let take = |stripe: usize| match budget.may_block {
            true => Ok(self.0[stripe].lock()),
            false => self.0[stripe].try_lock().ok_or_else(error::would_block),
        };
        Ok(Claim { guards: stripes.into_iter().map(take).collect::<Result<_>>()?, watched: Vec::new() })
    }
}

impl Claim<'_> {
    /// Lets other writes in until [`Self::confirm`].
    pub fn let_go(&mut self) {
        self.watched.extend(self.guards.drain(..).map(|count| (MutexGuard::mutex(&count), *count)));
    }

    /// Call this before the write. It holds the locks from then on, and returns false if what was read may be out of date.
    pub fn confirm(&mut self) -> bool {
        for (lock, count) in self.watched.drain(..) {
            let guard = lock.lock();
            if *guard != count {
                return false;
            }
            self.guards.push(guard);
        }
        self.guards.iter_mut().for_each(|count| **count += 1);
        true
    }
}
