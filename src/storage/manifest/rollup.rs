//! What the manifest records of a rollup: which buckets are stale, and how much of its source may be removed.

use serde::{Deserialize, Serialize};

use crate::env::UnixSeconds;
use crate::storage::codec::{Decoded, Decoder, Encoder, ensure};
use crate::storage::row::WriteTime;

/// The times from `first` to `last`, both included, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimeRange {
    pub first: i64,
    pub last: i64,
}

impl TimeRange {
    pub const ALL: Self = Self { first: i64::MIN, last: i64::MAX };

    pub fn covers(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// The least range that covers both.
    pub fn hull(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    /// At most `most` sorted ranges that cover all of these. The narrowest gaps are closed to get there.
    pub fn coarsen(mut ranges: Vec<Self>, most: usize) -> Vec<Self> {
        let gap = |before: &Self, after: &Self| i128::from(after.first) - i128::from(before.last);
        let close_gaps = |ranges: &mut Vec<Self>, widest: i128| {
            ranges.dedup_by(|next, kept| {
                let is_near = gap(kept, next) <= widest;
                if is_near {
                    *kept = kept.hull(*next);
                }
                is_near
            })
        };
        ranges.sort_unstable();
        close_gaps(&mut ranges, 1);
        if let Some(surplus) = ranges.len().checked_sub(most + 1) {
            let mut gaps: Vec<_> = ranges.windows(2).map(|pair| gap(&pair[0], &pair[1])).collect();
            close_gaps(&mut ranges, *gaps.select_nth_unstable(surplus).1);
        }
        ranges
    }
}

/// How much of its source a rollup has let go. Expiry and retention remove nothing beyond this, and a bucket that
/// has lost a row within it is *frozen*: it is never computed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermarks {
    /// The rollup reflects every write before this time.
    pub current_through: UnixSeconds,
    /// The rollup reads its source as of this time, so it still sees the cells that have expired since. It does not
    /// enter the bucket of the present, since one short TTL would otherwise freeze a bucket that is being written.
    pub expired_through: UnixSeconds,
    /// How far `expired_through` has ever gone back, when a wrong clock was corrected. See [`Self::lasting`].
    pub set_back_seconds: u32,
    /// Rows whose first clustering column is before this time may be cut.
    pub cut_before_millis: i64,
    /// Cells that were written before this time may be cut. It is `None` until such a cut is first wanted, and
    /// the rollup's rows do not record their oldest write until then.
    pub cut_before_write: Option<WriteTime>,
}

impl Watermarks {
    /// Nothing has been cut.
    pub fn at(now: UnixSeconds) -> Self {
        Self {
            current_through: now,
            expired_through: now,
            set_back_seconds: 0,
            cut_before_millis: i64::MIN,
            cut_before_write: None,
        }
    }

    /// Those of a rollup that has been emptied together with its source.
    pub fn without_cuts(self) -> Self {
        Self { current_through: self.current_through, ..Self::at(self.expired_through) }
    }

    /// A time on a scale on which `expired_through` never goes back. A rollup's rows record their first expiry on
    /// it, so that a bucket which lost rows to a wrong clock stays frozen, while new buckets are not.
    pub fn lasting(self, time: UnixSeconds) -> i64 {
        i64::from(time.0) + i64::from(self.set_back_seconds)
    }

    /// Takes back what lies beyond the present, after the horizon has gone back. New rows would otherwise count as
    /// gone from the start.
    pub fn set_back_to(self, present: Self) -> Self {
        let seconds = self.expired_through.0.saturating_sub(present.expired_through.0);
        Self { set_back_seconds: self.set_back_seconds.saturating_add(seconds), ..self.least(present) }
    }

    pub fn greatest(self, other: Self) -> Self {
        Self {
            current_through: self.current_through.max(other.current_through),
            expired_through: self.expired_through.max(other.expired_through),
            set_back_seconds: self.set_back_seconds.max(other.set_back_seconds),
            cut_before_millis: self.cut_before_millis.max(other.cut_before_millis),
            cut_before_write: self.cut_before_write.max(other.cut_before_write),
        }
    }

    pub fn least(self, other: Self) -> Self {
        Self {
            current_through: self.current_through.min(other.current_through),
            expired_through: self.expired_through.min(other.expired_through),
            set_back_seconds: self.set_back_seconds.min(other.set_back_seconds),
            cut_before_millis: self.cut_before_millis.min(other.cut_before_millis),
            cut_before_write: self.cut_before_write.min(other.cut_before_write),
        }
    }
}

/// A rollup's state at one log position. The writes after that position are marked again when the log is replayed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RollupProgress {
    /// Every stale group has its bucket in one of these.
    pub stale: Vec<TimeRange>,
    pub watermarks: Watermarks,
}

impl RollupProgress {
    /// That of a store which has the rows of this shard and of another.
    pub fn with_shard(&self, other: &Self) -> Self {
        let stale = TimeRange::coarsen([&self.stale[..], &other.stale].concat(), usize::MAX - 1);
        Self { stale, watermarks: self.watermarks.greatest(other.watermarks) }
    }

    /// That of a rollup which has yet to be filled.
    pub fn unfilled(now: UnixSeconds) -> Self {
        Self { stale: vec![TimeRange::ALL], watermarks: Watermarks::at(now) }
    }

    /// ```text
    /// count: varint | (first: signed | last: signed) … | current through: varint | expired through: varint
    /// | set back: varint | cut before: signed | 0: u8, or 1: u8 | cut before write time: signed
    /// ```
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.stale.len() as u64);
        for range in &self.stale {
            out.put_signed(range.first);
            out.put_signed(range.last);
        }
        let Watermarks {
            current_through,
            expired_through,
            set_back_seconds,
            cut_before_millis,
            cut_before_write,
        } = self.watermarks;
        out.put_varint(current_through.0.into());
        out.put_varint(expired_through.0.into());
        out.put_varint(set_back_seconds.into());
        out.put_signed(cut_before_millis);
        out.push(cut_before_write.is_some().into());
        cut_before_write.inspect(|time| out.put_signed(time.0));
    }

    pub(super) fn decode(input: &mut Decoder) -> Decoded<Self> {
        let stale = input.list(|input| {
            let (first, last) = (input.signed()?, input.signed()?);
            ensure(first <= last).map(|()| TimeRange { first, last })
        })?;
        let watermarks = Watermarks {
            current_through: UnixSeconds(input.number()?),
            expired_through: UnixSeconds(input.number()?),
            set_back_seconds: input.number()?,
            cut_before_millis: input.signed()?,
            cut_before_write: if input.byte()? == 0 { None } else { Some(WriteTime(input.signed()?)) },
        };
        Ok(Self { stale, watermarks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coarse_ranges_cover_the_fine_ones_and_keep_the_widest_gaps() {
        let range = |(first, last)| TimeRange { first, last };
        let fine = [(50, 59), (0, 9), (10, 19), (22, 30), (25, 26), (i64::MAX, i64::MAX)].map(range).to_vec();
        let coarse = |most| TimeRange::coarsen(fine.clone(), most);
        assert_eq!(coarse(9), [(0, 19), (22, 30), (50, 59), (i64::MAX, i64::MAX)].map(range));
        assert_eq!(coarse(3), [(0, 30), (50, 59), (i64::MAX, i64::MAX)].map(range));
        assert_eq!(coarse(1), [range((0, i64::MAX))]);
    }
}
