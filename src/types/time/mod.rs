//! Calendar arithmetic, and the text of timestamps, dates and times of day.
//!
//! CQL's dates reach far beyond the years ±9999 that `jiff` supports, so this module shifts a date by whole
//! cycles of 400 years before it asks `jiff`.

mod buckets;
mod parse;
mod zone;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

pub use buckets::Buckets;
pub use parse::{DateOrder, DateTimeText, parse_date, parse_time, parse_timestamp, time_of_day};
pub use zone::{local_offset, parse_zone, zone_name};

/// The wire form of a date counts days, with 1970-01-01 at this number.
pub const EPOCH_DAY: i64 = 1 << 31;
pub const MILLIS_PER_DAY: i64 = 86_400_000;
pub const NANOS_PER_DAY: i64 = MILLIS_PER_DAY * 1_000_000;

/// The calendar repeats every 400 years, so any date can be worked out as one near the epoch.
const DAYS_PER_CYCLE: i64 = 146_097;
const EPOCH: Date = Date::constant(1970, 1, 1);

/// Why some text is not a time. Each variant holds a phrase that follows the text in a message.
#[derive(Debug, PartialEq, Eq)]
pub enum TimeError {
    Wrong(String),
    /// The text can be read in two ways, and the phrase names the flag that picks one.
    Ambiguous(String),
}

/// Days since 1970-01-01, if the date exists.
pub fn days_from_civil(year: i64, month: i8, day: i8) -> Option<i64> {
    let near = Date::new(year.rem_euclid(400) as i16 + 2000, month, day).ok()?;
    let cycles = year.div_euclid(400) - 5;
    cycles.checked_mul(DAYS_PER_CYCLE)?.checked_add(near.duration_since(EPOCH).as_hours() / 24)
}

/// The year, month and day that many days after 1970-01-01.
pub fn civil_from_days(days: i64) -> (i64, i8, i8) {
    let near = EPOCH + SignedDuration::from_hours(days.rem_euclid(DAYS_PER_CYCLE) * 24);
    (i64::from(near.year()) + days.div_euclid(DAYS_PER_CYCLE) * 400, near.month(), near.day())
}

/// The nearest instant that `jiff` can represent, which is good enough for looking up a zone's offset.
fn clamped(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(if millis < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// Formats days since 1970 as `2026-01-31`.
pub fn date_text(days: i64) -> String {
    let (year, month, day) = civil_from_days(days);
    let sign = match year {
        ..0 => "-",
        0..10_000 => "",
        _ => "+",
    };
    format!("{sign}{:04}-{month:02}-{day:02}", year.abs())
}

/// Formats nanoseconds since midnight as `14:30:00.250000000`.
pub fn time_text(nanos: i64) -> String {
    format!("{}.{:09}", clock_text(nanos / 1_000_000_000), nanos % 1_000_000_000)
}

fn clock_text(seconds: i64) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// Formats milliseconds since 1970 as `2026-01-31 14:30:00.250Z`, or with the zone's offset in place of the
/// `Z`.
pub fn timestamp_text(millis: i64, zone: &TimeZone) -> String {
    // Whole minutes, because CQL cannot write the seconds that offsets had before standard time.
    let minutes = i64::from(zone.to_offset(clamped(millis)).seconds()) / 60;
    let (minutes, local) = millis.checked_add(minutes * 60_000).map_or((0, millis), |local| (minutes, local));
    let (date, of_day) = (date_text(local.div_euclid(MILLIS_PER_DAY)), local.rem_euclid(MILLIS_PER_DAY));
    let offset = match minutes {
        0 => "Z".into(),
        _ => format!(
            "{}{:02}:{:02}",
            if minutes < 0 { '-' } else { '+' },
            minutes.abs() / 60,
            minutes.abs() % 60
        ),
    };
    format!("{date} {}.{:03}{offset}", clock_text(of_day / 1000), of_day % 1000)
}
