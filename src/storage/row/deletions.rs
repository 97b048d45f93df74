//! A partition's header: its range deletions and its statics.
//!
//! Overlapping range deletions are split into disjoint *fragments*, each with the stamp of the newest deletion that
//! covers it. So one look-up finds the deletion over a key.
//!
//! ```text
//! delete keys [1, 6) at time 10
//! delete keys [4, 9) at time 20      gives the fragments [1, 4) at time 10 and [4, 9) at time 20
//! ```

use std::ops::Bound::{Excluded, Included, Unbounded};

use imbl::OrdMap;

use super::{Row, Slice, Stamp, WriteTime};
use crate::storage::codec::{Decoded, Decoder, Encoder, ensure};
use crate::types::Key;

/// The partition and range deletions of one partition, as disjoint fragments.
///
/// A partition deletion is a range deletion that starts at the empty key. Statics have the empty key, so it covers
/// them too. Every other range deletion starts later, and spares them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deletions {
    /// Maps each fragment's start to its exclusive end and its stamp. It is persistent, so that a write beside a read of
    /// a memtable need not copy it.
    by_start: OrdMap<Key, (Key, Stamp)>,
}

impl Deletions {
    pub(in crate::storage) fn from_disjoint(fragments: Vec<(Slice, Stamp)>) -> Self {
        Self {
            by_start: fragments.into_iter().map(|(slice, stamp)| (slice.start, (slice.end, stamp))).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slice, Stamp)> {
        self.by_start
            .iter()
            .map(|(start, (end, stamp))| (Slice { start: start.clone(), end: end.clone() }, *stamp))
    }

    /// Adds a deletion. Where it overlaps others, the stamp with the greater precedence wins.
    pub fn insert(&mut self, slice: &Slice, stamp: Stamp) {
        if slice.is_empty() {
            return;
        }
        // Every fragment that overlaps or touches the slice is taken out, split at its ends, and put back.
        // Neighbours with the same stamp are joined.
        let touched = self.by_start.range::<_, [u8]>((Unbounded, Included(&*slice.end))).rev();
        let touched: Vec<Key> =
            touched.take_while(|(_, (end, _))| *end >= slice.start).map(|(start, _)| start.clone()).collect();
        let mut fragments: Vec<(Slice, Stamp)> = Vec::new();
        let mut push = |start: &Key, end: &Key, stamp| match fragments.last_mut() {
            _ if start >= end => {}
            Some((last, last_stamp)) if *last_stamp == stamp && last.end == *start => last.end = end.clone(),
            _ => fragments.push((Slice { start: start.clone(), end: end.clone() }, stamp)),
        };
        let mut done = slice.start.clone();
        for start in touched.iter().rev() {
            let Some((end, old)) = self.by_start.remove(start) else { continue };
            let shared = slice.intersection(&Slice { start: start.clone(), end: end.clone() });
            push(start, &shared.start, old);
            push(&done, &shared.start, stamp);
            push(&shared.start, &shared.end, std::cmp::max_by_key(old, stamp, Stamp::precedence));
            push(&shared.end, &end, old);
            done = shared.end;
        }
        push(&done, &slice.end, stamp);
        self.by_start.extend(fragments.into_iter().map(|(slice, stamp)| (slice.start, (slice.end, stamp))));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Slice, &Stamp) -> bool) {
        let gone: Vec<_> = self.iter().filter(|(slice, stamp)| !keep(slice, stamp)).collect();
        gone.iter().for_each(|(slice, _)| drop(self.by_start.remove(&slice.start)));
    }

    /// The time of the deletion over `key`.
    pub fn at(&self, key: &[u8]) -> Option<WriteTime> {
        let (_, (end, stamp)) = self.by_start.range::<_, [u8]>((Unbounded, Included(key))).next_back()?;
        (*key < **end).then_some(stamp.written)
    }

    /// Whether any key from `first` to `last` inclusive is deleted.
    pub fn touches(&self, first: &[u8], last: &[u8]) -> bool {
        let nearest = self.by_start.range::<_, [u8]>((Unbounded, Included(last))).next_back();
        nearest.is_some_and(|(_, (end, _))| *first < **end)
    }

    /// Follows adjoining fragments from the one that holds `first`, for as long as they were written at `written`
    /// or later, and returns where they end. It stops early once it has passed `last`.
    pub fn covered_until(&self, first: &[u8], last: &[u8], written: WriteTime) -> Option<&[u8]> {
        let holding = self.by_start.range::<_, [u8]>((Unbounded, Included(first))).next_back();
        let later = self.by_start.range::<_, [u8]>((Excluded(first), Unbounded));
        let mut until = None;
        for (start, (end, stamp)) in holding.into_iter().chain(later) {
            let reached = until.unwrap_or(first);
            if last < reached || **start > *reached || **end <= *reached || stamp.written < written {
                break;
            }
            until = Some(&end[..]);
        }
        until
    }

    /// Whether every key from `first` to `last` inclusive is deleted at `written` or later.
    pub fn covers(&self, first: &[u8], last: &[u8], written: WriteTime) -> bool {
        self.covered_until(first, last, written).is_some_and(|until| last < until)
    }

    pub fn heap_bytes(&self) -> usize {
        self.len() * 2 * size_of::<(Slice, Stamp)>()
    }

    /// `count: varint | (start: bytes | end: bytes | stamp) …`
    pub(in crate::storage) fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.len() as u64);
        for (slice, stamp) in self.iter() {
            slice.encode(out);
            stamp.encode(WriteTime(0), out);
        }
    }

    pub(in crate::storage) fn decode(input: &mut Decoder) -> Decoded<Self> {
        let fragments =
            input.list(|input| Ok((Slice::decode(input)?, Stamp::decode(WriteTime(0), input)?)))?;
        ensure(fragments.iter().all(|(slice, _)| !slice.is_empty()))?;
        ensure(fragments.is_sorted_by(|a, b| a.0.end <= b.0.start))?;
        Ok(Self::from_disjoint(fragments))
    }
}

/// A partition's deletions and statics. They affect rows in every block of the partition, so they are stored apart
/// from the rows.
#[derive(Clone, Debug, Default)]
pub struct PartitionHeader {
    pub deletions: Deletions,
    pub statics: Row,
}

impl PartitionHeader {
    pub fn is_empty(&self) -> bool {
        self.deletions.is_empty() && !self.statics.has_cells()
    }

    pub fn merge(&mut self, other: &Self) {
        other.deletions.iter().for_each(|(slice, stamp)| self.deletions.insert(&slice, stamp));
        self.statics.merge(&other.statics);
    }

    pub fn stamps(&self) -> impl Iterator<Item = &Stamp> {
        self.deletions.by_start.values().map(|(_, stamp)| stamp).chain(self.statics.stamps())
    }
}
