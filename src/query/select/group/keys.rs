//! Numbers the groups of a [table](super::table) by their keys, and sorts them.
//!
//! In a window of tokens, a group is a partition together with the values of the other keys. Many partitions have the
//! same values there, as all hosts have the same hours. So partitions and values are each stored and sorted once, and a
//! group is a pair of their numbers:
//!
//! ```text
//! partitions   0: host a   1: host b
//! values       0: 10:00    1: 11:00
//! groups       (0, 0)   (1, 0)   (0, 1)   (1, 1)
//! ```
//!
//! In any other window there are only values, and the number of a group is that of its values.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use serde::{Deserialize, Serialize};

use super::aggregation::Aggregation;
use crate::error::Result;
use crate::query::expression::{Record, Term};
use crate::storage::{PartitionKey, compare_keys};
use crate::types::Key;
use crate::types::{self, DataType};

/// The bytes that an entry of a hash table takes beside its own, if the table is less than half full.
const fn hashed_bytes<T>() -> usize {
    (size_of::<T>() + 1) * 7 / 3 + 1
}

pub struct GroupKeys {
    /// The keys that are not columns of the partition key, or all keys outside a window of tokens.
    others: Vec<usize>,
    values: Values,
    pairs: Option<Pairs>,
}

/// The key of a group, apart from its table.
#[derive(Serialize, Deserialize)]
pub struct SentKey {
    partition: Option<PartitionKey>,
    sort_key: Key,
    wire: Key,
}

#[derive(Default)]
struct Values {
    index: HashTable<u32>,
    hasher: RandomState,
    /// For each entry, the bytes by which it sorts, and then its values in wire form.
    bytes: Vec<u8>,
    /// Where those two start for each entry.
    starts: Vec<[usize; 2]>,
}

#[derive(Default)]
struct Pairs {
    /// Whether equal values can look different, as the decimals 1.0 and 1.00 do. A group must show a form that its own
    /// rows have, so then the number of the partition ends the sort key, and no partitions share an entry.
    has_several_forms: bool,
    partitions: Vec<PartitionKey>,
    partition_bytes: usize,
    partition_index: HashTable<u32>,
    last_partition: usize,
    /// The numbers of each group's partition and values.
    groups: Vec<[u32; 2]>,
    /// Those two, and the group's own number.
    group_index: HashTable<[u32; 3]>,
    hasher: RandomState,
}

impl GroupKeys {
    pub fn new(Aggregation { table, grouping, .. }: &Aggregation, by_partition: bool) -> Self {
        let keys = &grouping.keys;
        let is_in_partition =
            |key: &usize| matches!(keys[*key].term, Term::Column(at) if at < table.partition_key_len);
        let others: Vec<_> = (0..keys.len()).filter(|key| !(by_partition && is_in_partition(key))).collect();
        let has_several_forms = others.iter().any(|key| {
            keys[*key].data_type.contains(&|part| matches!(part, DataType::Decimal | DataType::VarInt))
        });
        let pairs = by_partition.then(|| Pairs { has_several_forms, ..Pairs::default() });
        Self { others, values: Values::default(), pairs }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.pairs.as_ref().map_or(self.values.starts.len(), |pairs| pairs.groups.len())
    }

    /// Forgets the groups, but keeps their memory for the next.
    pub fn clear(&mut self) {
        self.values.index.clear();
        self.values.bytes.clear();
        self.values.starts.clear();
        if let Some(pairs) = &mut self.pairs {
            pairs.partitions.clear();
            pairs.partition_index.clear();
            pairs.groups.clear();
            pairs.group_index.clear();
            pairs.partition_bytes = 0;
        }
    }

    /// The bytes of the keys themselves, which unlike the rest can be large for one group.
    #[inline]
    pub fn key_bytes(&self) -> usize {
        self.values.bytes.len() + self.pairs.as_ref().map_or(0, |pairs| pairs.partition_bytes)
    }

    /// The sizes of the lists that hold the keys.
    pub fn list_bytes(&self) -> [usize; 3] {
        let of_pairs = |pairs: &Pairs| {
            pairs.partitions.len() * (size_of::<PartitionKey>() + hashed_bytes::<u32>())
                + pairs.groups.len() * (size_of::<[u32; 2]>() + hashed_bytes::<[u32; 3]>())
        };
        let entries = self.values.starts.len() * (size_of::<[usize; 2]>() + hashed_bytes::<u32>());
        [self.key_bytes(), entries, self.pairs.as_ref().map_or(0, of_pairs)]
    }

    /// The number of a row's group, which is [`Self::len`] if it is new. Returns `None` if the group's
    /// [key](Self::key) is not beyond `after`.
    #[inline(always)]
    pub fn number(
        &mut self,
        aggregation: &Aggregation,
        (row, partition): (&Record, Option<&PartitionKey>),
        after: Option<&[u8]>,
    ) -> Result<Option<u32>> {
        let Self { others, values, pairs } = self;
        // The sort key is written where it stays if it is new.
        let start = values.bytes.len();
        aggregation.write_keys(others.iter().copied(), row, &mut values.bytes)?;
        let pairs = pairs.as_mut().zip(partition);
        let partition = pairs.as_ref().map(|(_, partition)| *partition);
        if after.is_some_and(|after| !is_beyond(partition, &values.bytes[start..], after)) {
            values.bytes.truncate(start);
            return Ok(None);
        }
        number(values, pairs, start, |out| aggregation.write_key_values(others.iter().copied(), row, out))
            .map(Some)
    }

    pub fn is_by_partition(&self) -> bool {
        self.pairs.is_some()
    }

    pub fn sent(&self, group: u32) -> SentKey {
        let (partition, values) = match &self.pairs {
            None => (None, group),
            Some(Pairs { groups, partitions, .. }) => {
                let [partition, values] = groups[group as usize];
                (Some(partitions[partition as usize].clone()), values)
            }
        };
        SentKey { partition, sort_key: self.own_key(values).into(), wire: self.values.wire(values).into() }
    }

    /// The sort key of some values, without the number of a partition.
    fn own_key(&self, values: u32) -> &[u8] {
        let (key, is_numbered) =
            (self.values.key(values), self.pairs.as_ref().is_some_and(|it| it.has_several_forms));
        &key[..key.len() - if is_numbered { size_of::<u32>() } else { 0 }]
    }

    /// Like [`Self::number`], for the key of another table's group.
    pub fn number_sent(&mut self, key: &SentKey) -> u32 {
        let start = self.values.bytes.len();
        self.values.bytes.extend_from_slice(&key.sort_key);
        let write_wire = |out: &mut Vec<u8>| {
            out.extend_from_slice(&key.wire);
            Ok(())
        };
        let numbered =
            number(&mut self.values, self.pairs.as_mut().zip(key.partition.as_ref()), start, write_wire);
        numbered.expect("nothing is evaluated")
    }

    /// The numbers of the groups, in the order of their keys.
    pub fn sorted(&self) -> Vec<u32> {
        let values = self.values.sorted();
        let Some(Pairs { partitions, groups, .. }) = &self.pairs else { return values };
        let mut in_order: Vec<_> = (0..partitions.len() as u32).collect();
        in_order.sort_by_key(|number| &partitions[*number as usize]);
        let by_values = sorted_by_part(0..groups.len() as u32, &values, |group| groups[group as usize][1]);
        sorted_by_part(by_values.iter().copied(), &in_order, |group| groups[group as usize][0])
    }

    /// The sort key of a group outside a window of tokens.
    #[inline]
    pub fn sort_key(&self, group: u32) -> &[u8] {
        debug_assert!(self.pairs.is_none());
        self.values.key(group)
    }

    /// Bytes that say where a group stands in the order. In a window of tokens, they are
    /// `token | partition key | sort key of the values | length of the partition key: u16`.
    pub fn key(&self, group: u32) -> Vec<u8> {
        let Some(pairs) = &self.pairs else { return self.sort_key(group).to_vec() };
        let [partition, values] = pairs.groups[group as usize];
        let (partition, key) = (&pairs.partitions[partition as usize], self.own_key(values));
        let length = partition.bytes().len() as u16;
        [&token_key(partition)[..], partition.bytes(), key, &length.to_be_bytes()].concat()
    }

    /// Appends the values of a group's keys.
    #[inline]
    pub fn write_values(
        &self,
        Aggregation { table, grouping, .. }: &Aggregation,
        group: u32,
        out: &mut Vec<u8>,
    ) {
        let Some(pairs) = &self.pairs else { return out.extend_from_slice(self.values.wire(group)) };
        let [partition, values] = pairs.groups[group as usize];
        let (partition, mut others) =
            (&pairs.partitions[partition as usize], types::fields(self.values.wire(values)));
        for key in &grouping.keys {
            let value = match key.term {
                Term::Column(at) if at < table.partition_key_len => {
                    partition.value(at, table.partition_key_len)
                }
                _ => others.next().flatten(),
            };
            types::put_value(out, value);
        }
    }
}

/// The number of the group whose sort key `values` has from `start` on. If that is new, `write_wire` appends its values.
#[inline(always)]
fn number(
    values: &mut Values,
    mut pairs: Option<(&mut Pairs, &PartitionKey)>,
    start: usize,
    write_wire: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<u32> {
    let partition = pairs.as_mut().map_or(0, |(pairs, partition)| pairs.number_partition(partition));
    if pairs.as_ref().is_some_and(|(pairs, _)| pairs.has_several_forms) {
        values.bytes.extend_from_slice(&partition.to_be_bytes());
    }
    let number = values.number(start, write_wire)?;
    Ok(pairs.map_or(number, |(pairs, _)| pairs.number_group([partition, number])))
}

fn token_key(partition: &PartitionKey) -> [u8; 8] {
    (partition.token() ^ i64::MIN).to_be_bytes()
}

/// Whether a group comes after the one whose [key](GroupKeys::key) is `after`.
fn is_beyond(partition: Option<&PartitionKey>, sort_key: &[u8], after: &[u8]) -> bool {
    let Some(partition) = partition else { return sort_key > after };
    let parts = after.split_first_chunk().and_then(|(token, rest)| {
        let (rest, length) = rest.split_last_chunk()?;
        Some((*token, rest.split_at_checked(u16::from_be_bytes(*length).into())?))
    });
    Some((token_key(partition), (partition.bytes(), sort_key))) > parts
}

/// Sorts groups by one of their two parts, whose numbers are given `in_order`. It is a counting sort, so ties stay in order.
fn sorted_by_part(
    groups: impl ExactSizeIterator<Item = u32> + Clone,
    in_order: &[u32],
    part_of: impl Fn(u32) -> u32,
) -> Vec<u32> {
    let (mut places, mut sorted, mut next) = (vec![0u32; in_order.len()], vec![0; groups.len()], 0);
    groups.clone().for_each(|group| places[part_of(group) as usize] += 1);
    for part in in_order {
        next += std::mem::replace(&mut places[*part as usize], next);
    }
    for group in groups {
        let place = &mut places[part_of(group) as usize];
        sorted[*place as usize] = group;
        *place += 1;
    }
    sorted
}

impl Values {
    #[inline]
    fn key(&self, number: u32) -> &[u8] {
        let [start, end] = self.starts[number as usize];
        &self.bytes[start..end]
    }

    #[inline]
    fn wire(&self, number: u32) -> &[u8] {
        let end = self.starts.get(number as usize + 1).map_or(self.bytes.len(), |next| next[0]);
        &self.bytes[self.starts[number as usize][1]..end]
    }

    /// The number of the sort key that `bytes` has from `start` on. If it is new, `write_wire` appends its values.
    #[inline(always)]
    fn number(&mut self, start: usize, write_wire: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<u32> {
        let Self { index, hasher, bytes, starts } = self;
        let key_of = |number: &u32| &bytes[starts[*number as usize][0]..starts[*number as usize][1]];
        let (key, hash_of) = (&bytes[start..], |number: &u32| hasher.hash_one(key_of(number)));
        match index.entry(hasher.hash_one(key), |number| key_of(number) == key, hash_of) {
            Entry::Occupied(known) => {
                bytes.truncate(start);
                Ok(*known.get())
            }
            Entry::Vacant(place) => {
                place.insert(starts.len() as u32);
                starts.push([start, bytes.len()]);
                write_wire(bytes).map(|()| starts.len() as u32 - 1)
            }
        }
    }

    fn sorted(&self) -> Vec<u32> {
        let prefix = |key: &[u8]| {
            let padded = || std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
            u64::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded))
        };
        let mut all: Vec<_> = (0..self.starts.len() as u32).map(|it| (prefix(self.key(it)), it)).collect();
        // Keys mostly begin in long sorted runs, which these sorts make use of.
        all.sort_by_key(|(prefix, _)| *prefix);
        for tied in all.chunk_by_mut(|a, b| a.0 == b.0) {
            tied.sort_by(|a, b| compare_keys(self.key(a.1), self.key(b.1)));
        }
        all.into_iter().map(|(_, number)| number).collect()
    }
}

impl Pairs {
    #[inline(always)]
    fn number_partition(&mut self, partition: &PartitionKey) -> u32 {
        // Each SSTable lists its partitions in the same order, so most rows are of the last partition or of the next.
        let is_it = |number: &usize| self.partitions.get(*number) == Some(partition);
        let guess = [self.last_partition, self.last_partition + 1].into_iter().find(is_it);
        self.last_partition = guess.unwrap_or_else(|| self.look_up_partition(partition));
        self.last_partition as u32
    }

    fn look_up_partition(&mut self, partition: &PartitionKey) -> usize {
        let Self { partitions, partition_bytes, partition_index, hasher, .. } = self;
        let is_it = |number: &u32| partitions[*number as usize] == *partition;
        let hash_of = |number: &u32| hasher.hash_one(&partitions[*number as usize]);
        let entry = partition_index.entry(hasher.hash_one(partition), is_it, hash_of);
        let number = *entry.or_insert(partitions.len() as u32).get() as usize;
        if number == partitions.len() {
            partitions.push(partition.clone());
            *partition_bytes += partition.bytes().len();
        }
        number
    }

    #[inline(always)]
    fn number_group(&mut self, [partition, values]: [u32; 2]) -> u32 {
        let hash = |partition: u32, values: u32| {
            self.hasher.hash_one(u64::from(partition) << 32 | u64::from(values))
        };
        let is_it = |known: &[u32; 3]| (known[0], known[1]) == (partition, values);
        match self.group_index.entry(hash(partition, values), is_it, |known| hash(known[0], known[1])) {
            Entry::Occupied(known) => known.get()[2],
            Entry::Vacant(place) => {
                place.insert([partition, values, self.groups.len() as u32]);
                self.groups.push([partition, values]);
                self.groups.len() as u32 - 1
            }
        }
    }
}
