//! The range of write times and expiry times in a set of cells and tombstones.
//!
//! It tells a read whether a source can have anything live or anything newer, and tells compaction when all
//! of a source may be purged.

use crate::env::UnixSeconds;
use crate::storage::codec::{Decoded, Decoder, Encoder};
use crate::storage::row::{Stamp, WriteTime};

#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub oldest_write: WriteTime,
    pub newest_write: WriteTime,
    /// When the first value or row marker expires.
    pub first_expiry: UnixSeconds,
    /// When the last value or row marker expires. It is zero if there are only tombstones.
    pub live_until: UnixSeconds,
    /// When the last of the tombstones that were written under a TTL, such as an inserted null, may be
    /// purged.
    nulls_until: UnixSeconds,
    /// When the last tombstone without a TTL was made. `gc_grace_seconds` can be altered, so it is not added
    /// here.
    pub last_deletion: Option<UnixSeconds>,
    pub tombstones: u64,
}

impl Default for Lifetime {
    fn default() -> Self {
        Self {
            oldest_write: WriteTime::MAX,
            newest_write: WriteTime::MIN,
            first_expiry: UnixSeconds::NEVER,
            live_until: UnixSeconds(0),
            nulls_until: UnixSeconds(0),
            last_deletion: None,
            tombstones: 0,
        }
    }
}

impl Lifetime {
    pub fn of<'a>(stamps: impl Iterator<Item = &'a Stamp>) -> Self {
        let mut lifetime = Self::default();
        stamps.for_each(|stamp| lifetime.add(stamp));
        lifetime
    }

    pub fn is_empty(&self) -> bool {
        self.oldest_write > self.newest_write
    }

    #[inline]
    pub fn has_live(&self, now: UnixSeconds) -> bool {
        now < self.live_until
    }

    /// When everything in the set is old enough to purge. It must still stay for as long as it hides live
    /// data elsewhere.
    pub fn purgeable_at(&self, gc_grace_seconds: u32) -> UnixSeconds {
        let deletions = self.last_deletion.map(|made| made.plus(gc_grace_seconds));
        self.live_until.max(self.nulls_until).max(deletions.unwrap_or_default())
    }

    #[inline]
    pub fn add(&mut self, stamp: &Stamp) {
        self.oldest_write = self.oldest_write.min(stamp.written);
        self.newest_write = self.newest_write.max(stamp.written);
        self.tombstones += u64::from(stamp.tombstone);
        match (stamp.tombstone, stamp.ttl_seconds) {
            (false, _) => {
                self.first_expiry = self.first_expiry.min(stamp.deadline);
                self.live_until = self.live_until.max(stamp.deadline);
            }
            (true, 0) => self.last_deletion = self.last_deletion.max(Some(stamp.deadline)),
            (true, _) => self.nulls_until = self.nulls_until.max(stamp.purgeable_at(0)),
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        self.oldest_write = self.oldest_write.min(other.oldest_write);
        self.newest_write = self.newest_write.max(other.newest_write);
        self.first_expiry = self.first_expiry.min(other.first_expiry);
        self.live_until = self.live_until.max(other.live_until);
        self.nulls_until = self.nulls_until.max(other.nulls_until);
        self.last_deletion = self.last_deletion.max(other.last_deletion);
        self.tombstones = self.tombstones.saturating_add(other.tombstones);
    }

    /// ```text
    /// oldest write: signed | newest write - oldest: signed | first expiry: varint | live until: varint
    /// | nulls until: varint | last deletion + 1, or 0 for none: varint | tombstones: varint
    /// ```
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_signed(self.oldest_write.0);
        out.put_signed(self.newest_write.0.wrapping_sub(self.oldest_write.0));
        out.put_varint(self.first_expiry.0.into());
        out.put_varint(self.live_until.0.into());
        out.put_varint(self.nulls_until.0.into());
        out.put_varint(self.last_deletion.map_or(0, |made| u64::from(made.0) + 1));
        out.put_varint(self.tombstones);
    }

    pub fn decode(input: &mut Decoder) -> Decoded<Self> {
        let oldest_write = WriteTime(input.signed()?);
        Ok(Self {
            oldest_write,
            newest_write: WriteTime(oldest_write.0.wrapping_add(input.signed()?)),
            first_expiry: UnixSeconds(input.number()?),
            live_until: UnixSeconds(input.number()?),
            nulls_until: UnixSeconds(input.number()?),
            last_deletion: input.varint()?.checked_sub(1).map(|made| UnixSeconds(made as u32)),
            tombstones: input.varint()?,
        })
    }
}
