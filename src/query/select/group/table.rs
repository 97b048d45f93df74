//! The groups that a query holds, within its share of `query_memory`.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::aggregation::{Aggregation, GroupInput};
use crate::error::{Error, Result};
use crate::query::expression::Record;
use crate::query::function::Accumulator;
use crate::query::memory::Reservation;
use crate::storage::compare_keys;

const ADVICE: &str = "narrow it with WHERE, group by fewer values or by a time bucket first, use \
                      approx_count_distinct and approx_percentile in place of exact ones";

/// The memory for small groups is reserved for several at once.
const SMALL_GROUP_BYTES: usize = 256;
const SMALL_GROUPS_AT_ONCE: usize = 16;

/// Why rows could not be added to a group.
pub enum Refusal {
    Memory(Error),
    Other(Error),
}

impl From<Refusal> for Error {
    fn from((Refusal::Memory(error) | Refusal::Other(error)): Refusal) -> Self {
        error
    }
}

/// Groups, numbered in the order in which they began. Their parts lie in a few long lists, so that a group costs no
/// allocation.
pub struct GroupTable {
    /// The number of each group, under the hash of its key.
    index: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    keys: Keys,
    /// The accumulators of each group in turn.
    accumulators: Vec<Accumulator>,
    /// What the accumulators hold beyond their own size.
    heap_bytes: usize,
    memory: Reservation,
}

#[derive(Default)]
struct Keys {
    /// For each group, the bytes by which it sorts, and then the values of its keys.
    bytes: Vec<u8>,
    /// Where those two start for each group.
    starts: Vec<[usize; 2]>,
}

impl Keys {
    #[inline]
    fn get(&self, group: u32) -> &[u8] {
        let [start, end] = self.starts[group as usize];
        &self.bytes[start..end]
    }
}

impl GroupTable {
    pub fn new(aggregation: &Aggregation) -> Self {
        Self {
            index: HashTable::new(),
            hasher: Default::default(),
            keys: Keys::default(),
            accumulators: Vec::new(),
            heap_bytes: 0,
            memory: aggregation.scope.context.node.memory.reservation(),
        }
    }

    pub fn len(&self) -> usize {
        self.keys.starts.len()
    }

    /// Forgets the groups, but keeps their memory for the next.
    pub fn clear(&mut self) {
        self.index.clear();
        self.keys.bytes.clear();
        self.keys.starts.clear();
        self.accumulators.clear();
        self.heap_bytes = 0;
    }

    /// The number of the group whose key `write_key` appends. If there is none, it begins with the values of the keys in
    /// `row`. Returns `None` for a key that is not beyond `after`.
    #[inline(always)]
    pub fn find_or_begin(
        &mut self,
        aggregation: &Aggregation,
        (row, after): (&Record, Option<&[u8]>),
        write_key: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<Option<u32>, Refusal> {
        // The key is written where it stays if it is new.
        let (group, start) = (self.len() as u32, self.keys.bytes.len());
        write_key(&mut self.keys.bytes).map_err(Refusal::Other)?;
        let (keys, hasher, key) = (&self.keys, &self.hasher, &self.keys.bytes[start..]);
        let known = if after.is_some_and(|after| key <= after) {
            None
        } else {
            match self.index.entry(
                hasher.hash_one(key),
                |it| keys.get(*it) == key,
                |it| hasher.hash_one(keys.get(*it)),
            ) {
                Entry::Occupied(known) => Some(*known.get()),
                Entry::Vacant(place) => {
                    place.insert(group);
                    return self.begin(aggregation, start, row).map(|()| Some(group));
                }
            }
        };
        self.keys.bytes.truncate(start);
        Ok(known)
    }

    #[inline(always)]
    fn begin(&mut self, aggregation: &Aggregation, start: usize, row: &Record) -> Result<(), Refusal> {
        self.keys.starts.push([start, self.keys.bytes.len()]);
        aggregation.write_key_values(row, &mut self.keys.bytes).map_err(Refusal::Other)?;
        let heap_before = self.heap_bytes;
        for accumulator in aggregation.accumulators() {
            self.heap_bytes += accumulator.heap_bytes();
            self.accumulators.push(accumulator);
        }
        let bytes = self.keys.bytes.len() - start
            + aggregation.grouping.aggregates.len() * size_of::<Accumulator>()
            + (self.heap_bytes - heap_before);
        if bytes > SMALL_GROUP_BYTES || self.len() % SMALL_GROUPS_AT_ONCE == 1 {
            self.reserve(aggregation)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    pub fn add(&mut self, aggregation: &Aggregation, group: u32, input: GroupInput) -> Result<(), Refusal> {
        let grown =
            aggregation.add(self.accumulators_of(aggregation, group), input).map_err(Refusal::Other)?;
        self.heap_bytes = self.heap_bytes.saturating_add_signed(grown);
        if grown > 0 { self.reserve(aggregation) } else { Ok(()) }
    }

    #[inline]
    fn accumulators_of(&mut self, aggregation: &Aggregation, group: u32) -> &mut [Accumulator] {
        let each = aggregation.grouping.aggregates.len();
        &mut self.accumulators[group as usize * each..][..each]
    }

    /// Reserves what the groups take now, and what they will for a moment when a list is moved to grow or they are sorted.
    #[inline]
    fn reserve(&mut self, aggregation: &Aggregation) -> Result<(), Refusal> {
        // An entry of the index has 5 bytes, and the index may be less than half full.
        let (index, sorting) = (self.len() * 12, self.len() * 2 * size_of::<(u64, u32)>());
        let lists = [
            self.keys.bytes.len(),
            size_of_val(&self.keys.starts[..]),
            size_of_val(&self.accumulators[..]),
            index,
        ];
        let bytes =
            lists.iter().sum::<usize>() + lists.into_iter().fold(sorting, usize::max) + self.heap_bytes;
        // Groups are numbered in 32 bits, so no budget may admit more.
        let bytes = if self.len() < u32::MAX as usize - SMALL_GROUPS_AT_ONCE { bytes } else { usize::MAX };
        aggregation
            .scope
            .context
            .node
            .memory
            .reserve(&mut self.memory, bytes, ADVICE)
            .map_err(Refusal::Memory)
    }

    /// The numbers of the groups, in the order of their keys.
    pub fn sorted(&self) -> Vec<u32> {
        let prefix = |key: &[u8]| {
            let padded = || std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
            u64::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded))
        };
        let mut all: Vec<_> =
            (0..self.len() as u32).map(|group| (prefix(self.keys.get(group)), group)).collect();
        // Groups mostly begin in long sorted runs, which these sorts make use of.
        all.sort_by_key(|(prefix, _)| *prefix);
        for tied in all.chunk_by_mut(|a, b| a.0 == b.0) {
            tied.sort_by(|a, b| compare_keys(self.keys.get(a.1), self.keys.get(b.1)));
        }
        all.into_iter().map(|(_, group)| group).collect()
    }

    pub fn key(&self, group: u32) -> &[u8] {
        self.keys.get(group)
    }

    /// Replaces `out` with a group's row.
    #[inline]
    pub fn write_row(&mut self, aggregation: &Aggregation, group: u32, out: &mut Vec<u8>) -> Result<()> {
        let Keys { bytes, starts } = &self.keys;
        let end = starts.get(group as usize + 1).map_or(bytes.len(), |next| next[0]);
        out.clear();
        out.extend_from_slice(&bytes[starts[group as usize][1]..end]);
        aggregation.finish(self.accumulators_of(aggregation, group), out)
    }
}
