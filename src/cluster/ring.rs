//! Divides the tokens into shards of equal width.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::error::{self, Result};
use crate::schema::TableId;
use crate::storage::Batch;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub u16);

/// The number of a cluster's shards, which never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring(u16);

impl ShardId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shard {}", self.0)
    }
}

impl Ring {
    pub const DEFAULT: Self = Self(32);
    const SHARDS_MAX: u16 = 1024;

    pub fn new(shards: u16) -> Result<Self> {
        match shards {
            1..=Self::SHARDS_MAX => Ok(Self(shards)),
            _ => Err(error::config(format_args!("a cluster has from 1 to {} shards", Self::SHARDS_MAX))),
        }
    }

    pub fn count(self) -> u16 {
        self.0
    }

    pub fn shards(self) -> impl Iterator<Item = ShardId> + Clone {
        (0..self.0).map(ShardId)
    }

    #[inline]
    pub fn shard_of(self, token: i64) -> ShardId {
        ShardId(((u128::from(token.abs_diff(i64::MIN)) * u128::from(self.0)) >> 64) as u16)
    }

    /// The shards that have any of these tokens, in order.
    pub fn shards_of(self, tokens: &RangeInclusive<i64>) -> impl Iterator<Item = ShardId> + use<> {
        (self.shard_of(*tokens.start()).0..=self.shard_of(*tokens.end()).0).map(ShardId)
    }

    /// The part of a batch for each shard.
    pub fn split(self, batch: &[u8], is_wanted: impl Fn(TableId) -> bool) -> BTreeMap<ShardId, Vec<u8>> {
        let mut parts = BTreeMap::<_, Vec<u8>>::new();
        for (_, token, change) in Batch::changes(batch).filter(|(table, ..)| is_wanted(*table)) {
            parts.entry(self.shard_of(token)).or_default().extend_from_slice(change);
        }
        parts
    }

    pub fn tokens(self, ShardId(shard): ShardId) -> RangeInclusive<i64> {
        let first =
            |shard: u16| (u128::from(shard) << 64).div_ceil(self.0.into()) as i128 + i128::from(i64::MIN);
        first(shard) as i64..=(first(shard + 1) - 1) as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shards_cover_every_token_once() {
        for ring in [1, 2, 3, 7, 32, 1000, 1024].map(Ring) {
            let mut next = Some(i64::MIN);
            for shard in ring.shards() {
                let tokens = ring.tokens(shard);
                assert_eq!(next, Some(*tokens.start()));
                assert_eq!(Vec::from_iter(ring.shards_of(&tokens)), [shard]);
                next = tokens.end().checked_add(1);
            }
            assert_eq!(next, None);
        }
    }
}
