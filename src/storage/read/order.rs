//! Sort keys for the frontier: bytes that compare in the order in which a read wants its rows.

use crate::schema::{Column, ColumnKind};
use crate::storage::row::{PartitionKey, Slice, compare_keys, invert};
use crate::types::Key;

#[derive(Clone, Copy, Default)]
pub struct SortOrder<'a> {
    pub reversed: bool,
    /// The clustering columns that count before a partition's tie-breaker, unless all do.
    pub leading: Option<&'a [Column]>,
}

impl SortOrder<'_> {
    #[inline]
    pub fn row_key(&self, clustering: &[u8], tie: &[u8]) -> Key {
        let (leading, rest) = clustering.split_at(self.leading_len(clustering));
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

    /// Whether a row's key is less than `other`.
    #[inline]
    pub fn is_before(&self, clustering: &[u8], tie: &[u8], other: &[u8]) -> bool {
        match tie.is_empty() && !self.reversed && self.leading.is_none() {
            true => compare_keys(clustering, other).is_lt(),
            false => compare_keys(&self.row_key(clustering, tie), other).is_lt(),
        }
    }

    /// No greater than the key of any row at `clustering` or later whose tie-breaker is at least `tie`.
    pub fn node_key(&self, clustering: &[u8], tie: &[u8]) -> Key {
        self.row_key(&clustering[..self.leading_len(clustering)], tie)
    }

    #[inline]
    pub fn leading_len(&self, clustering: &[u8]) -> usize {
        self.leading.map_or(clustering.len(), |columns| {
            columns.iter().fold(0, |len, column| {
                let inverted = matches!(column.kind, ColumnKind::Clustering { descending: true, .. });
                len + column.data_type.key_len(&clustering[len..], inverted)
            })
        })
    }

    /// Of two ends in the table's order, the one that the read meets first and then the other.
    #[inline]
    pub fn near_far<T>(&self, first: T, last: T) -> (T, T) {
        if self.reversed { (last, first) } else { (first, last) }
    }

    /// Takes from `keys` the rows that start with `prefix`, and all that the read meets before them.
    pub fn skip_past(&self, keys: &mut Slice, prefix: &[u8]) {
        if self.reversed { keys.end = Key::from_slice(prefix) } else { keys.start = Slice::after(prefix) }
    }

    /// Takes from `keys` what the read meets before the rows that start with `prefix`.
    pub fn skip_to(&self, keys: &mut Slice, prefix: &[u8]) {
        if self.reversed { keys.end = Slice::after(prefix) } else { keys.start = Key::from_slice(prefix) }
    }
}

#[inline]
pub fn append(key: &mut Key, form: &[u8], inverted: bool) {
    let start = key.len();
    key.extend_from_slice(form);
    if inverted {
        invert(&mut key[start..]);
    }
}

/// No greater than the tie-breaker of any partition with this token or a later one.
pub fn token_tie(token: i64) -> [u8; 8] {
    (token ^ i64::MIN).to_be_bytes()
}

/// Breaks ties in token order. It is prefix-free.
pub fn partition_tie(partition: &PartitionKey) -> Key {
    let mut tie = Key::from_slice(&token_tie(partition.token()));
    tie.extend_from_slice(&(partition.bytes().len() as u32).to_be_bytes());
    tie.extend_from_slice(partition.bytes());
    tie
}

/// Breaks ties in the order of a list.
pub fn rank_tie(rank: usize) -> Key {
    Key::from_slice(&(rank as u32).to_be_bytes())
}
