//! The times of a cell or a deletion: when it was written, when it expires, and when it may leave the disk.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::env::UnixSeconds;
use crate::storage::codec::{Decoded, Decoder, Encoder, Malformed};

/// CQL's write timestamp: microseconds by convention, but the client's to choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WriteTime(pub i64);

impl WriteTime {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);
}

/// What Cassandra calls a cell's timestamp, TTL and local deletion time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub written: WriteTime,
    /// When a value expires, or when a tombstone was made, by the server's clock.
    pub deadline: UnixSeconds,
    /// The TTL that it was written with, or zero if it had none.
    pub ttl_seconds: u32,
    pub tombstone: bool,
}

const LASTING: u8 = 0;
const EXPIRING: u8 = 1;
const TOMBSTONE: u8 = 2;

impl Stamp {
    /// The stamp of a value or a row marker. A TTL of zero means no expiry.
    pub fn live(written: WriteTime, ttl_seconds: u32, now: UnixSeconds) -> Self {
        let deadline = if ttl_seconds == 0 { UnixSeconds::NEVER } else { now.plus(ttl_seconds) };
        Self { written, deadline, ttl_seconds, tombstone: false }
    }

    /// The stamp of a tombstone. Writing a null, or replacing a collection, passes the TTL of its statement, and
    /// the tombstone may leave the disk when that has run out. `DELETE` passes zero, and its tombstone stays for
    /// `gc_grace_seconds`.
    pub fn deleted(written: WriteTime, ttl_seconds: u32, now: UnixSeconds) -> Self {
        Self { written, deadline: now, ttl_seconds, tombstone: true }
    }

    #[inline]
    pub fn is_live(&self, now: UnixSeconds) -> bool {
        !self.tombstone && now < self.deadline
    }

    /// The time from which this may leave the disk, provided that it overrides nothing in another source.
    pub fn purgeable_at(&self, gc_grace_seconds: u32) -> UnixSeconds {
        match (self.tombstone, self.ttl_seconds) {
            (false, _) => self.deadline,
            (true, 0) => self.deadline.plus(gc_grace_seconds),
            (true, ttl) => self.deadline.plus(ttl),
        }
    }

    /// Of two versions of a cell, the one with the greater precedence wins. That is the later write and, at the
    /// same write time, a tombstone before an expiring value before a lasting one. If the stamps tie, the greater
    /// value wins. The current time plays no part, so every order of merging gives the same result.
    pub fn precedence(&self) -> impl Ord + use<> {
        (self.written, self.kind(), self.deadline, Reverse(self.ttl_seconds))
    }

    fn kind(&self) -> u8 {
        match (self.tombstone, self.ttl_seconds) {
            (true, _) => TOMBSTONE,
            (false, 0) => LASTING,
            (false, _) => EXPIRING,
        }
    }

    /// `kind: u8 | written - base: signed | deadline: varint | ttl: varint`; a lasting value has
    /// only the first two.
    #[inline]
    pub fn encode(&self, base: WriteTime, out: &mut Vec<u8>) {
        out.push(self.kind());
        out.put_signed(self.written.0.wrapping_sub(base.0));
        if self.kind() != LASTING {
            out.put_varint(self.deadline.0.into());
            out.put_varint(self.ttl_seconds.into());
        }
    }

    #[inline]
    pub fn decode(base: WriteTime, input: &mut Decoder) -> Decoded<Self> {
        let kind = input.byte()?;
        let written = WriteTime(base.0.wrapping_add(input.signed()?));
        let (deadline, ttl_seconds) = match kind {
            LASTING => (UnixSeconds::NEVER, 0),
            EXPIRING | TOMBSTONE => (UnixSeconds(input.number()?), input.number()?),
            _ => return Err(Malformed),
        };
        Ok(Self { written, deadline, ttl_seconds, tombstone: kind == TOMBSTONE })
    }
}
