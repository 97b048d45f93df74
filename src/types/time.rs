//! Timestamps, dates and times of day as text. CQL's reach further than the years ±9999 of `jiff`.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// The wire form of a date counts days, with 1970-01-01 at this number.
pub const EPOCH_DAY: i64 = 1 << 31;
pub const MILLIS_PER_DAY: i64 = 86_400_000;
pub const NANOS_PER_DAY: i64 = MILLIS_PER_DAY * 1_000_000;

/// The calendar repeats every 400 years, so any date can be worked out as one near the epoch.
const DAYS_PER_CYCLE: i64 = 146_097;
const EPOCH: Date = Date::constant(1970, 1, 1);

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

/// The text that is still to be read.
struct Scanner<'a>(&'a str);

impl Scanner<'_> {
    fn skip(&mut self, symbol: char) -> bool {
        self.0.strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }

    /// Takes as many digits as there are, up to `most`. Gives their value and how many they were.
    fn digits(&mut self, least: usize, most: usize) -> Option<(i64, u32)> {
        let count = self.0.bytes().take(most).take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        Some((digits.parse().ok().filter(|_| count >= least)?, count as u32))
    }

    fn two_digits_under(&mut self, limit: i64) -> Option<i64> {
        Some(self.digits(2, 2)?.0).filter(|number| *number < limit)
    }

    fn sign(&mut self) -> Option<i64> {
        if self.skip('-') { Some(-1) } else { self.skip('+').then_some(1) }
    }

    /// `year-mm-dd`. The month may have fewer days than that.
    fn date(&mut self) -> Option<(i64, i8, i8)> {
        let year = self.sign().unwrap_or(1) * self.digits(4, 9)?.0;
        let month = self.skip('-').then(|| self.two_digits_under(13))??;
        let day = self.skip('-').then(|| self.two_digits_under(32))??;
        Some((year, month as i8, day as i8))
    }

    /// An optional point and up to nine digits, as nanoseconds.
    fn fraction(&mut self) -> Option<i64> {
        if !self.skip('.') {
            return Some(0);
        }
        self.digits(1, 9).map(|(digits, count)| digits * 10i64.pow(9 - count))
    }

    /// `hh:mm[:ss[.fff]]`, as milliseconds. `24:00` is the end of the day.
    fn clock(&mut self) -> Option<i64> {
        let hour = self.two_digits_under(25)?;
        let minute = self.skip(':').then(|| self.two_digits_under(60))??;
        let second = if self.skip(':') { self.two_digits_under(60)? } else { 0 };
        Some(((hour * 60 + minute) * 60 + second) * 1000 + self.fraction()? / 1_000_000)
            .filter(|millis| *millis <= MILLIS_PER_DAY)
    }

    /// All the rest as `±hh`, `±hhmm` or `±hh:mm`, in seconds.
    fn offset(&mut self) -> Option<i64> {
        let sign = self.sign()?;
        let hours = self.two_digits_under(19)?;
        let minutes = if self.skip(':') || !self.0.is_empty() { self.two_digits_under(60)? } else { 0 };
        self.0.is_empty().then_some(sign * (hours * 60 + minutes) * 60)
    }
}

/// Milliseconds since the epoch, from that number or from a date with an optional time and zone.
pub fn parse_timestamp(text: &str, zone: &TimeZone) -> Option<i64> {
    if let Ok(millis) = text.parse() {
        return Some(millis);
    }
    let mut scanner = Scanner(text);
    // As in Cassandra, February 30 is the last day of February in a timestamp, though an error in a date.
    let (year, month, day) = scanner.date()?;
    let days = (1..=day).rev().find_map(|day| days_from_civil(year, month, day))?;
    let mut local = days.checked_mul(MILLIS_PER_DAY)?;
    if let [b'T' | b' ', b'0'..=b'9', ..] = scanner.0.as_bytes() {
        scanner.0 = &scanner.0[1..];
        local = local.checked_add(scanner.clock()?)?;
    }
    let offset = match scanner.0.strip_prefix(' ').unwrap_or(scanner.0) {
        "" if scanner.0.is_empty() => offset_of_local(local, zone),
        "Z" | "UTC" | "GMT" => 0,
        name => {
            let numeric = name.strip_prefix("UTC").or(name.strip_prefix("GMT")).unwrap_or(name);
            Scanner(numeric).offset().or_else(|| Some(offset_of_local(local, &named_zone(name)?)))?
        }
    };
    local.checked_sub(offset * 1000)
}

/// As in Java, an abbreviation stands for a region, whose summer time applies whichever form is written.
fn named_zone(name: &str) -> Option<TimeZone> {
    let region = match name {
        "PST" | "PDT" => "America/Los_Angeles",
        "MST" | "MDT" => "America/Denver",
        "CST" | "CDT" => "America/Chicago",
        "EST" | "EDT" => "America/New_York",
        "CET" | "CEST" => "Europe/Paris",
        "JST" => "Asia/Tokyo",
        _ => name,
    };
    TimeZone::get(region).ok()
}

/// The zone's offset in seconds at a wall-clock time. One that a clock change repeats or skips takes the
/// offset from before the change.
fn offset_of_local(local_millis: i64, zone: &TimeZone) -> i64 {
    use jiff::tz::AmbiguousOffset::{Fold, Gap, Unambiguous};
    let civil = TimeZone::UTC.to_datetime(clamped(local_millis));
    let (Unambiguous { offset } | Gap { before: offset, .. } | Fold { before: offset, .. }) =
        zone.to_ambiguous_timestamp(civil).offset();
    offset.seconds().into()
}

fn clamped(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(millis).unwrap_or(if millis < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// The wire form's day number, from that number or from `year-mm-dd`.
pub fn parse_date(text: &str) -> Option<u32> {
    text.parse().ok().or_else(|| {
        let mut scanner = Scanner(text);
        let (year, month, day) = scanner.date().filter(|_| scanner.0.is_empty())?;
        (days_from_civil(year, month, day)? + EPOCH_DAY).try_into().ok()
    })
}

/// Nanoseconds since midnight, from that number or from `hh:mm:ss[.fffffffff]`.
pub fn parse_time(text: &str) -> Option<i64> {
    let nanos = text.parse().ok().or_else(|| {
        let mut scanner = Scanner(text.trim());
        let mut seconds = scanner.digits(1, 2)?.0;
        for _ in ["minutes", "seconds"] {
            let part = scanner.skip(':').then(|| scanner.digits(1, 2))??.0;
            seconds = seconds * 60 + (part < 60).then_some(part)?;
        }
        Some(seconds * 1_000_000_000 + scanner.fraction()?).filter(|_| scanner.0.is_empty())
    });
    nanos.filter(|nanos| (0..NANOS_PER_DAY).contains(nanos))
}

/// `2026-01-31`, from days since the epoch.
pub fn date_text(days: i64) -> String {
    let (year, month, day) = civil_from_days(days);
    let sign = match year {
        ..0 => "-",
        0..10_000 => "",
        _ => "+",
    };
    format!("{sign}{:04}-{month:02}-{day:02}", year.abs())
}

/// `14:30:00.250000000`.
pub fn time_text(nanos: i64) -> String {
    format!("{}.{:09}", clock_text(nanos / 1_000_000_000), nanos % 1_000_000_000)
}

fn clock_text(seconds: i64) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// `2026-01-31 14:30:00.250Z`, or with the zone's offset in place of the `Z`.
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
