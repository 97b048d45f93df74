//! The sort keys of the frontier: byte strings that compare in the order in which a read wants its rows.
//!
//! Rows of different partitions can have the same clustering key. So each partition has a *tie-breaker*, made from
//! its token and key or from its place in an `IN` list. In a read of one partition it is empty.
//!
//! ```text
//! by clustering    leading clustering columns | tie-breaker | other clustering columns
//! by partition     tie-breaker | clustering key
//! by value         sort columns | tie-breaker | clustering key
//! ```
//!
//! A part that the read wants in reverse has its bits inverted.

use crate::schema::{Column, ColumnKind};
use crate::storage::read::reader::{NodeInfo, PartitionState};
use crate::storage::read::{Found, SortColumn};
use crate::storage::row::{PartitionKey, Slice, compare_keys, invert};
use crate::storage::summary::BOUND_BYTES;
use crate::types::{INLINE_KEY_BYTES, Key};

/// The sort key of a null. No key form starts with it.
pub const NULL: u8 = 0xFF;

#[derive(Clone, Copy, Default)]
pub struct SortOrder<'a> {
    pub by: By<'a>,
    /// Whether the read goes against the table's clustering order.
    pub reversed: bool,
    /// The clustering columns that come before the tie-breaker in a sort key. `None` means all of them.
    pub leading: Option<&'a [Column]>,
}

#[derive(Clone, Copy, Default)]
pub enum By<'a> {
    /// The clustering key, and then a partition's tie-breaker.
    #[default]
    Clustering,
    /// The partition's tie-breaker, and then the clustering key.
    Partition,
    /// The values of some columns. The rows in a block are not sorted by those, so pieces and cursors get the empty
    /// sort key, and a block is used up as soon as it is opened.
    Value(ValueOrder<'a>),
}

impl SortOrder<'_> {
    /// The sort key of a row, given its clustering key and the tie-breaker of its partition.
    #[inline]
    pub fn row_key(&self, clustering: &[u8], tie: &[u8]) -> Key {
        let (leading, rest) = match self.by {
            By::Clustering => clustering.split_at(self.leading_len(clustering)),
            By::Partition => (&[][..], clustering),
            By::Value(_) => return Key::new(),
        };
        // Filling the key's buffer in place is much quicker than growing the key, and most keys fit.
        let mut buffer = [0; INLINE_KEY_BYTES];
        if let (true, Some(room)) =
            (tie.is_empty() || rest.is_empty(), buffer.get_mut(..leading.len() + tie.len()))
        {
            let (start, end) = room.split_at_mut(leading.len());
            copy_short(start, leading);
            copy_short(end, tie);
            if self.reversed {
                invert(start);
            }
            return Key::from_buf_and_len(buffer, leading.len() + tie.len());
        }
        let mut key = Key::from_slice(leading);
        if self.reversed {
            invert(&mut key);
        }
        if !tie.is_empty() {
            key.extend_from_slice(tie);
        }
        if !tie.is_empty() && !rest.is_empty() {
            append(&mut key, rest, self.reversed);
        }
        key
    }

    /// Whether a row's sort key is less than `other`. The common orders compare without building the key.
    #[inline(always)]
    pub fn is_before(&self, clustering: &[u8], tie: &[u8], other: &[u8]) -> bool {
        match (self.by, self.reversed, self.leading) {
            (By::Clustering, false, None) if tie.is_empty() => compare_keys(clustering, other).is_lt(),
            (By::Partition, false, _) => match other.strip_prefix(tie) {
                Some(rest) => compare_keys(clustering, rest).is_lt(),
                None => compare_keys(tie, other).is_lt(),
            },
            _ => compare_keys(&self.row_key(clustering, tie), other).is_lt(),
        }
    }

    /// A lower bound on the sort keys of the rows that a node has in `partition`, or in any partition. For an order
    /// by value, see [`ValueOrder::bound`].
    #[inline]
    pub fn bound(&self, info: &NodeInfo, partition: Option<&PartitionState>) -> Key {
        let (first, last) = info.keys(partition.map(|partition| &partition.key));
        let near = self.near_far(first, last).0;
        match (partition, self.by, info.ends) {
            (Some(partition), ..) => self.row_key(near, &partition.tie),
            (None, By::Partition, Some([start, _])) => {
                let mut key = tie_of(start.token, start.partition);
                if !self.reversed {
                    key.extend_from_slice(start.key);
                } else if info.only_partition().is_some() {
                    append(&mut key, near, true);
                }
                key
            }
            (None, By::Partition, None) => Key::from_slice(&token_tie(info.tokens().0)),
            (None, ..) => self.node_key(near, &token_tie(info.tokens().0)),
        }
    }

    /// In clustering order, a lower bound on the sort keys of the rows at `clustering` or later whose tie-breaker
    /// is at least `tie`.
    pub fn node_key(&self, clustering: &[u8], tie: &[u8]) -> Key {
        self.row_key(&clustering[..self.leading_len(clustering)], tie)
    }

    /// How many bytes of a clustering key the `leading` columns take.
    #[inline]
    pub fn leading_len(&self, clustering: &[u8]) -> usize {
        self.leading.map_or(clustering.len(), |columns| {
            columns.iter().fold(0, |len, column| {
                let inverted = matches!(column.kind, ColumnKind::Clustering { descending: true, .. });
                len + column.data_type.key_len(&clustering[len..], inverted)
            })
        })
    }

    /// Takes the two ends of a range in the table's order, and returns them in the order in which the read meets
    /// them.
    #[inline]
    pub fn near_far<T>(&self, first: T, last: T) -> (T, T) {
        if self.reversed { (last, first) } else { (first, last) }
    }

    /// Narrows `keys` to what the read meets after the rows that start with `prefix`.
    pub fn skip_past(&self, keys: &mut Slice, prefix: &[u8]) {
        if self.reversed { keys.end = Key::from_slice(prefix) } else { keys.start = Slice::after(prefix) }
    }

    /// Narrows `keys` to the rows that start with `prefix` and what the read meets after them.
    pub fn skip_to(&self, keys: &mut Slice, prefix: &[u8]) {
        if self.reversed { keys.end = Slice::after(prefix) } else { keys.start = Key::from_slice(prefix) }
    }
}

/// An order by the values of some columns, with nulls last. Ties go by token and clustering key.
#[derive(Clone, Copy)]
pub struct ValueOrder<'a>(pub &'a [SortColumn<'a>]);

impl ValueOrder<'_> {
    /// The part of a row's sort key that the first column makes, or `None` if that column is null.
    #[inline]
    pub fn first_key(&self, found: &Found) -> Option<Key> {
        let SortColumn { column, descending } = self.0[0];
        let mut key = column.data_type.key(found.single(column)?);
        if descending {
            invert(&mut key);
        }
        Some(key)
    }

    pub fn key(&self, found: &Found) -> Key {
        let mut key = Key::new();
        for SortColumn { column, descending } in self.0 {
            match found.single(column) {
                Some(value) => append(&mut key, &column.data_type.key(value), *descending),
                None => key.push(NULL),
            }
        }
        key.extend_from_slice(&partition_tie(found.partition));
        key.extend_from_slice(found.key().unwrap_or_default());
        key
    }

    /// A lower bound on the sort keys of the rows whose value in the first column comes from this node. Returns
    /// `None` if there is no such row, or if they all sort before `after`.
    ///
    /// The other columns count only if the node `has_whole_rows`, since another source could give them better
    /// values.
    pub fn bound(&self, info: &NodeInfo, has_whole_rows: bool, after: Option<&Key>) -> Option<Key> {
        let ends = |SortColumn { column, descending }: &SortColumn| {
            let bounds = info.summary.bounds(column.id)?;
            Some(if *descending { (bounds.greatest, bounds.least) } else { (bounds.least, bounds.greatest) })
        };
        let (mut best, mut worst) = (Key::new(), Key::new());
        let first_ends = ends(&self.0[0])?;
        if let Some(after) = after {
            append(&mut worst, first_ends.1, self.0[0].descending);
            if *after > worst && !after.starts_with(&worst) {
                return None;
            }
        }
        for (place, column) in self.0.iter().enumerate() {
            match if place == 0 { Some(first_ends) } else { ends(column) } {
                _ if place > 0 && !has_whole_rows => return Some(best),
                None => best.push(NULL),
                Some((value, _)) => {
                    append(&mut best, value, column.descending);
                    // A summary truncates long values. Such a bound stands for every value that starts with it, so
                    // later columns cannot tighten it.
                    if !(1..BOUND_BYTES).contains(&value.len()) {
                        return Some(best);
                    }
                }
            }
        }
        match info.ends {
            Some([start, _]) => {
                best.extend_from_slice(&tie_of(start.token, start.partition));
                best.extend_from_slice(start.key);
            }
            None => best.extend_from_slice(&token_tie(info.summary.first_token)),
        }
        Some(best)
    }
}

#[inline]
fn append(key: &mut Key, form: &[u8], inverted: bool) {
    let start = key.len();
    key.extend_from_slice(form);
    if inverted {
        invert(&mut key[start..]);
    }
}

/// A lower bound on the tie-breakers of the partitions with this token or a later one.
#[inline]
pub fn token_tie(token: i64) -> [u8; 8] {
    (token ^ i64::MIN).to_be_bytes()
}

/// The tie-breaker that orders partitions by token and key. No such tie-breaker is a prefix of another.
#[inline]
pub fn partition_tie(partition: &PartitionKey) -> Key {
    tie_of(partition.token(), partition.bytes())
}

/// Encodes the token and then the key. Each zero byte of the key is followed by a one, and two zeros end it, so a
/// key sorts before any longer key that starts with it.
#[inline]
fn tie_of(token: i64, partition: &[u8]) -> Key {
    let mut tie =
        Key::from_elem(0, 10 + partition.len() + partition.iter().filter(|byte| **byte == 0).count());
    tie[..8].copy_from_slice(&token_tie(token));
    let (rest, mut at) = (&mut tie[8..], 0);
    for byte in partition {
        (rest[at], rest[at + 1]) = (*byte, u8::from(*byte == 0));
        at += 1 + usize::from(*byte == 0);
    }
    tie
}

/// The tie-breaker that orders partitions by their place in a list.
pub fn rank_tie(rank: usize) -> Key {
    Key::from_slice(&(rank as u32).to_be_bytes())
}

/// Copies between slices of one length. From 8 to 16 bytes, two overlapping words do it with no call to `memcpy`.
#[inline(always)]
fn copy_short(to: &mut [u8], from: &[u8]) {
    match from.len() {
        0 => {}
        len @ 8..=16 => {
            to[..8].copy_from_slice(&from[..8]);
            to[len - 8..len].copy_from_slice(&from[len - 8..len]);
        }
        _ => to.copy_from_slice(from),
    }
}
