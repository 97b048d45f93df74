//! Divides a table into *windows*: ranges of time or of tokens that each hold whole groups.
//!
//! A hashed grouping takes one window at a time, so it holds only that window's groups, and it stops when it has
//! emitted enough. That is why the latest 60 minutes cost 60 minutes:
//!
//! ```text
//! GROUP BY minute ORDER BY minute DESC LIMIT 60
//!
//! 1. Read the latest row, as a query with LIMIT 1 would. It is at 11:42:07.
//! 2. Group the window from 10:43:00 to 11:42:59, which has 60 buckets.
//! 3. If only 50 of them have rows, group the next window, of about 24 buckets.
//! ```
//!
//! Each window is sized by how many groups the last one had, but it is at most a few times as wide, so a guess can only
//! be wrong by that much. After a window of time that was empty, step 1 jumps to the next row.

use std::ops::RangeInclusive;

use crate::types::time::Buckets;

const MOST_GROWTH: u128 = 8;
/// An empty window of tokens costs little and says that the table has few partitions, so the next grows more.
const GROWTH_WHEN_EMPTY: u128 = 16;
/// A millionth of all tokens.
const FIRST_TOKENS: u128 = 1 << 44;

/// The tokens or the milliseconds that are left to group, and how wide the next window is.
pub struct WindowCursor {
    pub left: RangeInclusive<i64>,
    /// Whether windows are taken from the end of `left`.
    pub descending: bool,
    /// In tokens or in buckets.
    span: u128,
    /// What the span starts at, and what it may grow to.
    first_span: u128,
    span_max: u128,
}

impl WindowCursor {
    pub fn of_tokens(left: RangeInclusive<i64>) -> Self {
        Self { left, descending: false, span: FIRST_TOKENS, first_span: FIRST_TOKENS, span_max: 1 << 64 }
    }

    pub fn of_time(left: RangeInclusive<i64>, descending: bool, buckets: u64) -> Self {
        Self { left, descending, span: buckets.into(), first_span: buckets.into(), span_max: 1 << 64 }
    }

    /// Leaves out all before this token or time, in the cursor's direction.
    pub fn skip_to(&mut self, place: i64) {
        let (start, end) = (*self.left.start(), *self.left.end());
        self.left = if self.descending { start..=end.min(place) } else { start.max(place)..=end };
    }

    /// The next window. It is one of time, and ends with a bucket, if `buckets` are given.
    pub fn window(&self, buckets: Option<&Buckets>) -> RangeInclusive<i64> {
        let (start, end) = (*self.left.start(), *self.left.end());
        let unit = buckets.map_or(1, Buckets::typical_millis) as u128;
        let reach = u64::try_from((self.span - 1).saturating_mul(unit)).unwrap_or(u64::MAX);
        match buckets {
            None => start..=end.min(start.saturating_add_unsigned(reach)),
            Some(buckets) if self.descending => {
                start.max(buckets.around(end.saturating_sub_unsigned(reach)).start)..=end
            }
            Some(buckets) => start..=end.min(last_of(buckets, start.saturating_add_unsigned(reach))),
        }
    }

    /// Moves past a window that had `found` groups, and sizes the next to have `wanted`.
    pub fn advance(&mut self, window: &RangeInclusive<i64>, found: u64, wanted: u64, is_time: bool) {
        match if self.descending { window.start().checked_sub(1) } else { window.end().checked_add(1) } {
            Some(next) => self.skip_to(next),
            None => self.finish(),
        }
        let span = match found {
            0 if is_time => self.first_span,
            0 => self.span * GROWTH_WHEN_EMPTY,
            _ => {
                (self.span.saturating_mul(wanted.into())).div_ceil(found.into()).min(self.span * MOST_GROWTH)
            }
        };
        self.span = span.clamp(1, self.span_max);
    }

    pub fn finish(&mut self) {
        self.left = RangeInclusive::new(0, -1);
    }

    pub fn can_narrow(&self) -> bool {
        self.span > 1
    }

    /// Makes the next window narrower, because it proved to have far more groups than were wanted.
    pub fn narrow(&mut self) {
        self.span = self.span.div_ceil(8);
    }

    /// Makes the next window as narrow as is useful, and keeps later ones narrower than it was, because it did not fit in memory.
    pub fn narrow_for_good(&mut self) {
        self.span_max = self.span.div_ceil(4);
        self.span = self.span.div_ceil(1 << 20);
    }
}

/// The last millisecond of a time's bucket.
pub fn last_of(buckets: &Buckets, time: i64) -> i64 {
    match buckets.around(time).end {
        i64::MAX => i64::MAX,
        end => end - 1,
    }
}
