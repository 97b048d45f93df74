//! The groups that a query holds, within its share of `query_memory`.

use serde::{Deserialize, Serialize};

use super::aggregation::{Aggregation, GroupInput};
use super::keys::{GroupKeys, SentKey};
use crate::error::{Error, ErrorKind, Result};
use crate::query::expression::Record;
use crate::query::function::Accumulator;
use crate::storage::{PartitionKey, Reservation};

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

/// A group with the rows of one shard, on its way to the coordinator.
#[derive(Serialize, Deserialize)]
pub struct PartialGroup {
    key: SentKey,
    accumulators: Vec<Accumulator>,
}

/// Groups, numbered in the order in which they began. Their parts lie in a few long lists, so that a group costs no
/// allocation.
pub struct GroupTable {
    keys: GroupKeys,
    /// The accumulators of each group in turn.
    accumulators: Vec<Accumulator>,
    /// What the accumulators hold beyond their own size.
    heap_bytes: usize,
    memory: Reservation,
}

impl GroupTable {
    /// With `by_partition`, every row comes with its partition, which stands for the columns of the partition key.
    pub fn new(aggregation: &Aggregation, by_partition: bool) -> Self {
        Self {
            keys: GroupKeys::new(aggregation, by_partition),
            accumulators: Vec::new(),
            heap_bytes: 0,
            memory: Reservation::default(),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn keys(&self) -> &GroupKeys {
        &self.keys
    }

    /// Forgets the groups, but keeps their memory for the next.
    pub fn clear(&mut self) {
        self.keys.clear();
        self.accumulators.clear();
        self.heap_bytes = 0;
    }

    /// The number of a row's group, which begins if there is none. Returns `None` if its key is not beyond `after`.
    #[inline(always)]
    pub fn find_or_begin(
        &mut self,
        aggregation: &Aggregation,
        row: (&Record, Option<&PartitionKey>),
        after: Option<&[u8]>,
    ) -> Result<Option<u32>, Refusal> {
        let (new, bytes_before) = (self.len() as u32, self.keys.key_bytes() + self.heap_bytes);
        let group = self.keys.number(aggregation, row, after).map_err(Refusal::Other)?;
        if group != Some(new) {
            return Ok(group);
        }
        let calls = &aggregation.grouping.aggregates;
        for call in calls {
            // Starting it in its place spares a copy, for which the processor would have to wait.
            let accumulator = self.accumulators.push_mut(Accumulator::Count(0));
            call.aggregator.restart(accumulator);
            self.heap_bytes += accumulator.heap_bytes();
        }
        let bytes =
            self.keys.key_bytes() + self.heap_bytes - bytes_before + calls.len() * size_of::<Accumulator>();
        if bytes > SMALL_GROUP_BYTES || self.len() % SMALL_GROUPS_AT_ONCE == 1 {
            self.reserve(aggregation)?;
        }
        Ok(group)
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
        let [keys, entries, pairs] = self.keys.list_bytes();
        let lists = [keys, entries, pairs, size_of_val(&self.accumulators[..])];
        let sorting = self.len() * 2 * size_of::<(u64, u32)>();
        let bytes =
            lists.iter().sum::<usize>() + lists.into_iter().fold(sorting, usize::max) + self.heap_bytes;
        // Groups are numbered in 32 bits, so no budget may admit more.
        let bytes = if self.len() < u32::MAX as usize - SMALL_GROUPS_AT_ONCE { bytes } else { usize::MAX };
        // Narrower windows would not help a query that only has to wait its turn.
        let refusal = |error: Error| {
            if error.kind() == ErrorKind::Invalid { Refusal::Memory(error) } else { Refusal::Other(error) }
        };
        aggregation.scope.context.budget.reserve(&mut self.memory, bytes, ADVICE).map_err(refusal)
    }

    /// Empties the table, and returns its groups.
    pub fn take_groups(&mut self, aggregation: &Aggregation) -> Vec<PartialGroup> {
        let (each, mut accumulators) = (aggregation.grouping.aggregates.len(), self.accumulators.drain(..));
        let group = |number| PartialGroup {
            key: self.keys.sent(number),
            accumulators: accumulators.by_ref().take(each).collect(),
        };
        let groups = (0..self.keys.len() as u32).map(group).collect();
        drop(accumulators);
        self.clear();
        groups
    }

    /// Adds a group whose rows come after all those that have been added.
    pub fn merge(
        &mut self,
        aggregation: &Aggregation,
        PartialGroup { key, accumulators }: PartialGroup,
    ) -> Result<(), Refusal> {
        let (new, group) = (self.len() as u32, self.keys.number_sent(&key));
        let heap_bytes = |all: &[Accumulator]| all.iter().map(Accumulator::heap_bytes).sum::<usize>();
        if group == new {
            self.heap_bytes += heap_bytes(&accumulators);
            self.accumulators.extend(accumulators);
        } else {
            let own = self.accumulators_of(aggregation, group);
            let before = heap_bytes(own);
            for ((call, own), later) in
                aggregation.grouping.aggregates.iter().zip(&mut *own).zip(accumulators)
            {
                call.aggregator.merge(own, later).map_err(Refusal::Other)?;
            }
            self.heap_bytes = (heap_bytes(own) + self.heap_bytes).saturating_sub(before);
        }
        self.reserve(aggregation)
    }

    /// Replaces `out` with a group's row.
    #[inline]
    pub fn write_row(&mut self, aggregation: &Aggregation, group: u32, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        self.keys.write_values(aggregation, group, out);
        aggregation.finish(self.accumulators_of(aggregation, group), out)
    }
}
