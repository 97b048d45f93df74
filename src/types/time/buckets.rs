//! Divides time into buckets of one width, as `time_bucket` does.
//!
//! Buckets never overlap and leave no gap, whatever a zone's clocks do. So the start of a time's bucket never falls
//! as the time rises, and a bucket is one range of a clustering column. Reads rely on both.

use std::ops::Range;

use jiff::tz::{TimeZone, TimeZoneTransition};

use super::zone::{Offset, local_offset};
use super::{MILLIS_PER_DAY, civil_from_days, clamped, days_from_civil};
use crate::types::Duration;

/// Monday, 2000-01-03. DuckDB and TimescaleDB count their buckets from this day too.
const FIRST_MONDAY_MILLIS: i64 = 10_959 * MILLIS_PER_DAY;
const MILLIS_PER_HOUR: i64 = 3_600_000;

#[derive(Clone, Debug)]
pub struct Buckets {
    width: Width,
    /// A wall-clock time at which a bucket starts. Months are counted from the start of its month.
    origin_millis: i64,
    zone: TimeZone,
    /// If all buckets have the same width: that width, and the first start from 1970 on.
    uniform: Option<(i64, i64)>,
}

#[derive(Clone, Copy, Debug)]
enum Width {
    Millis(i64),
    Months(i64),
}

impl Buckets {
    /// Returns the reason if the duration is no width.
    pub fn new(width: Duration, zone: TimeZone) -> Result<Self, &'static str> {
        let millis = i64::from(width.days) * MILLIS_PER_DAY + width.nanoseconds / 1_000_000;
        let width = match (width.months, millis) {
            _ if width.nanoseconds % 1_000_000 != 0 => {
                return Err("a bucket's width takes whole milliseconds");
            }
            (0, 1..) => Width::Millis(millis),
            (1.., 0) => Width::Months(width.months.into()),
            (1.., 1..) => return Err("a bucket's width is in months or in shorter units, but not in both"),
            _ => return Err("a bucket's width must be more than zero"),
        };
        Ok(Self::counted_from(FIRST_MONDAY_MILLIS, width, zone))
    }

    fn counted_from(origin_millis: i64, width: Width, zone: TimeZone) -> Self {
        let uniform = match (width, zone.to_fixed_offset()) {
            (Width::Millis(millis), Ok(offset)) => {
                Some((millis, (origin_millis - i64::from(offset.seconds()) * 1000).rem_euclid(millis)))
            }
            _ => None,
        };
        Self { width, origin_millis, zone, uniform }
    }

    /// The same buckets counted from 1970, as those of Cassandra's `floor` are.
    pub fn counted_from_1970(self) -> Self {
        Self::counted_from(0, self.width, self.zone)
    }

    /// The width, if all buckets have the same.
    pub fn uniform_millis(&self) -> Option<i64> {
        self.uniform.map(|(width, _)| width)
    }

    /// The width, or for months about as much.
    pub fn typical_millis(&self) -> i64 {
        match self.width {
            Width::Millis(millis) => millis,
            Width::Months(months) => months * 30 * MILLIS_PER_DAY,
        }
    }

    /// The bucket that holds a time, in milliseconds since 1970. It is cut short at the ends of that type.
    #[inline]
    pub fn around(&self, millis: i64) -> Range<i64> {
        let Some((width, first_start)) = self.uniform else { return self.around_by_calendar(millis) };
        let into = millis.rem_euclid(width) - first_start;
        let into = if into < 0 { into + width } else { into };
        millis.saturating_sub(into)..millis.saturating_add(width - into)
    }

    fn around_by_calendar(&self, millis: i64) -> Range<i64> {
        let offset = i64::from(self.zone.to_offset(clamped(millis)).seconds()) * 1000;
        let local = self.on_the_clock(i128::from(millis) + i128::from(offset));
        let at_offset = |local: i128| saturated(local - i128::from(offset));
        if self.zone.to_fixed_offset().is_ok() {
            return at_offset(local.start)..at_offset(local.end);
        }
        if matches!(self.width, Width::Millis(..=MILLIS_PER_HOUR)) {
            // Each change of the clocks starts a bucket, so an hour that happens twice has its buckets twice.
            let (start, end) = (at_offset(local.start), at_offset(local.end));
            let millis_of = |it: TimeZoneTransition| it.timestamp().as_millisecond();
            // A zone's file may list a transition that leaves the clocks as they are.
            let is_change =
                |at: &i64| self.zone.to_offset(clamped(at - 1)) != self.zone.to_offset(clamped(*at));
            let earlier = self.zone.preceding(clamped(millis.saturating_add(1))).map(millis_of);
            let later = self.zone.following(clamped(millis)).map(millis_of);
            let before = earlier.take_while(|at| (start..=millis).contains(at)).find(is_change);
            let after = later.take_while(|at| millis < *at && *at < end).find(is_change);
            return before.unwrap_or(start)..after.unwrap_or(end);
        }
        // A bucket starts when the clocks first reach its time. If they have gone back across that time since, it goes on.
        let (mut bucket, mut local_end) =
            (self.first_reached(local.start)..self.first_reached(local.end), local.end);
        while bucket.end <= millis && bucket.end < i64::MAX {
            local_end = self.on_the_clock(local_end).end;
            bucket = bucket.end..self.first_reached(local_end);
        }
        bucket
    }

    /// The bucket that holds a wall-clock time, as wall-clock times.
    fn on_the_clock(&self, local: i128) -> Range<i128> {
        match self.width {
            Width::Millis(width) => {
                let start = local - (local - i128::from(self.origin_millis)).rem_euclid(width.into());
                start..start + i128::from(width)
            }
            Width::Months(width) => {
                let month_of = |millis: i128| {
                    let (year, month, _) = civil_from_days(millis.div_euclid(MILLIS_PER_DAY.into()) as i64);
                    year * 12 + i64::from(month) - 1
                };
                let start_of = |month: i64| {
                    let days = days_from_civil(month.div_euclid(12), month.rem_euclid(12) as i8 + 1, 1);
                    i128::from(days.expect("every month has a first day")) * i128::from(MILLIS_PER_DAY)
                };
                let month = month_of(local);
                let first = month - (month - month_of(self.origin_millis.into())).rem_euclid(width);
                start_of(first)..start_of(first + width)
            }
        }
    }

    /// The first moment at which the zone's clocks show this time or a later one.
    fn first_reached(&self, local: i128) -> i64 {
        let at_offset = |seconds: i32| saturated(local - i128::from(seconds) * 1000);
        match local_offset(&self.zone, saturated(local.div_euclid(1000))) {
            Offset::Changing(_, before, after) if before < after => {
                let change = self.zone.following(clamped(at_offset(after.seconds()))).next();
                change.map_or(at_offset(before.seconds()), |it| it.timestamp().as_millisecond())
            }
            offset => at_offset(offset.before_change()),
        }
    }
}

fn saturated(millis: i128) -> i64 {
    millis.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn buckets(width: &str, zone: &str) -> Buckets {
        let wire = crate::types::DataType::Duration.parse_text(width, &TimeZone::UTC).unwrap();
        Buckets::new(Duration::from_wire(&wire).unwrap(), crate::types::time::parse_zone(zone).unwrap())
            .unwrap()
    }

    #[test]
    fn buckets_follow_the_clocks() {
        let millis = |text: &str| text.parse::<Timestamp>().unwrap().as_millisecond();
        for (width, zone, time, start, hours) in [
            ("1d", "Europe/Berlin", "2026-03-29T12:00Z", "2026-03-28T23:00Z", 23),
            ("1d", "Europe/Berlin", "2026-10-25T12:00Z", "2026-10-24T22:00Z", 25),
            ("1h", "Europe/Berlin", "2026-10-25T00:30Z", "2026-10-25T00:00Z", 1),
            ("1h", "Europe/Berlin", "2026-10-25T01:30Z", "2026-10-25T01:00Z", 1),
            ("6h", "Europe/Berlin", "2026-07-01T12:00Z", "2026-07-01T10:00Z", 6),
            ("1d", "America/Sao_Paulo", "2018-11-04T12:00Z", "2018-11-04T03:00Z", 23),
            ("1d", "America/Havana", "2025-11-02T05:30Z", "2025-11-02T04:00Z", 25),
            ("1w", "UTC", "1969-12-31T23:59Z", "1969-12-29T00:00Z", 168),
            ("3mo", "+05:30", "1960-02-29T00:00Z", "1959-12-31T18:30Z", 91 * 24),
        ] {
            let expected = millis(start)..millis(start) + hours * MILLIS_PER_HOUR;
            assert_eq!(buckets(width, zone).around(millis(time)), expected, "{width} {zone} {time}");
        }
    }

    #[test]
    fn uniform_buckets_are_those_of_the_calendar() {
        let random = &mut fastrand::Rng::with_seed(1);
        for (width, zone) in [("1ms", "UTC"), ("7m", "+05:30"), ("1w", "-03:00"), ("2000000000d", "UTC")] {
            for buckets in [buckets(width, zone), buckets(width, zone).counted_from_1970()] {
                let times = (0..64).map(|shift| random.i64(..) >> shift);
                for time in times.chain([i64::MIN, i64::MAX]) {
                    assert_eq!(
                        buckets.around(time),
                        buckets.around_by_calendar(time),
                        "{width} {zone} {time}"
                    );
                }
            }
        }
    }

    #[test]
    fn buckets_tile_time_around_every_change_of_the_clocks() {
        for zone in ["Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia", "America/St_Johns"] {
            for width in ["7m", "1h", "90m", "2h", "1d", "1mo"] {
                let buckets = buckets(width, zone);
                for change in buckets.zone.following(Timestamp::MIN).take(150) {
                    let mut bucket =
                        buckets.around(change.timestamp().as_millisecond() - 2 * MILLIS_PER_HOUR);
                    for _ in 0..if width == "7m" { 40 } else { 5 } {
                        for time in [bucket.start, bucket.start.midpoint(bucket.end - 1), bucket.end - 1] {
                            assert_eq!(buckets.around(time), bucket, "{width} {zone} {time}");
                        }
                        let next = buckets.around(bucket.end);
                        assert_eq!(next.start, bucket.end, "{width} {zone}");
                        bucket = next;
                    }
                }
                assert_eq!(buckets.around(i64::MIN).start, i64::MIN);
                assert_eq!(buckets.around(i64::MAX).end, i64::MAX);
            }
        }
    }
}
