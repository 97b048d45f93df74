//! The x axis of a line chart, with ticks at round times on a zone's clocks.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use super::DAY_MILLIS;
use super::canvas::DOTS_ACROSS;

const SECOND_MILLIS: i64 = 1000;
const MINUTE_MILLIS: i64 = 60 * SECOND_MILLIS;
const HOUR_MILLIS: i64 = 60 * MINUTE_MILLIS;
const MONTH_MILLIS: i64 = 30 * DAY_MILLIS;
/// Ticks count from Monday, 1970-01-05, so that those of weeks fall on Mondays.
const ORIGIN_MILLIS: i64 = 4 * DAY_MILLIS;
/// Ticks are at least this many characters apart.
const TICK_SPACING: i64 = 10;

/// The round steps between ticks, as a unit and its multiples. The last unit stands for calendar months.
const STEPS: [(i64, &[i64]); 6] = [
    (1, &[1, 2, 5, 10, 20, 50, 100, 200, 500]),
    (SECOND_MILLIS, &[1, 2, 5, 10, 15, 30]),
    (MINUTE_MILLIS, &[1, 2, 5, 10, 15, 30]),
    (HOUR_MILLIS, &[1, 2, 3, 6, 12]),
    (DAY_MILLIS, &[1, 2, 7, 14]),
    (MONTH_MILLIS, &[1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 2400, 6000, 12_000, 24_000]),
];

/// Runs from `first` to a later `last`, in milliseconds since 1970, over `width` characters.
pub struct TimeAxis {
    pub first: i64,
    pub last: i64,
    pub width: usize,
}

impl TimeAxis {
    /// How many dots from the left the time lies.
    pub fn dot(&self, millis: i64) -> usize {
        let share = (millis - self.first) as f64 / (self.last - self.first) as f64;
        (share * (self.width * DOTS_ACROSS - 1) as f64).round() as usize
    }

    /// The axis with its ticks, and the line of their labels. Ticks are no closer than the rows, which lie
    /// `interval` milliseconds apart.
    pub fn lines(&self, interval: i64, zone: &TimeZone) -> [String; 2] {
        let (mut axis, mut labels) = (vec!['─'; self.width], String::new());
        for (millis, label) in self.ticks(interval, zone) {
            let column = self.dot(millis) / DOTS_ACROSS;
            axis[column] = '┬';
            let Some(last_start) = self.width.checked_sub(label.len()) else { continue };
            let start = column.saturating_sub(label.len() / 2).min(last_start);
            if labels.is_empty() || start > labels.len() {
                labels = format!("{labels:start$}{label}");
            }
        }
        [axis.into_iter().collect(), labels]
    }

    fn ticks(&self, interval: i64, zone: &TimeZone) -> Vec<(i64, String)> {
        // A month or a day may be a little longer than the step that stands for it.
        let least = ((self.last - self.first) * TICK_SPACING / self.width as i64).max(interval * 9 / 10);
        let mut steps = STEPS.iter().flat_map(|(unit, multiples)| multiples.iter().map(move |n| (*unit, *n)));
        let widest = (MONTH_MILLIS, 5000 * 12);
        let (unit, multiple) = steps.find(|(unit, multiple)| unit * multiple >= least).unwrap_or(widest);
        let times = if unit == MONTH_MILLIS {
            self.month_starts(multiple, zone)
        } else {
            self.multiples(unit * multiple, zone)
        };
        let within = times.into_iter().filter(|millis| (self.first..=self.last).contains(millis));
        within.filter_map(|millis| Some((millis, label(clock(millis, zone)?, unit)))).collect()
    }

    fn month_starts(&self, months: i64, zone: &TimeZone) -> Vec<i64> {
        let number = |millis| {
            clock(millis, zone).map_or(0, |time| i64::from(time.year()) * 12 + i64::from(time.month()) - 1)
        };
        let start = |number: i64| {
            let date = Date::new(number.div_euclid(12) as i16, number.rem_euclid(12) as i8 + 1, 1).ok()?;
            Some(zone.to_timestamp(date.into()).ok()?.as_millisecond())
        };
        (number(self.first)..=number(self.last))
            .filter(|number| number % months == 0)
            .filter_map(start)
            .collect()
    }

    /// The times at which the zone's clocks show a multiple of the step.
    fn multiples(&self, step: i64, zone: &TimeZone) -> Vec<i64> {
        let offset = |millis| {
            Timestamp::from_millisecond(millis)
                .map_or(0, |time| i64::from(zone.to_offset(time).seconds()) * 1000)
        };
        // The clocks may change on the way, so the multiples are sought under the offsets of both ends and the
        // middle.
        let mut times = Vec::new();
        for shift in [self.first, self.first.midpoint(self.last), self.last].map(offset) {
            let first = self.first + (ORIGIN_MILLIS - shift - self.first).rem_euclid(step);
            times
                .extend((first..=self.last).step_by(step as usize).filter(|&millis| offset(millis) == shift));
        }
        times.sort_unstable();
        times.dedup();
        times
    }
}

fn clock(millis: i64, zone: &TimeZone) -> Option<DateTime> {
    Some(zone.to_datetime(Timestamp::from_millisecond(millis).ok()?))
}

/// A tick that starts a day names the day, and one that starts a year names the year.
fn label(time: DateTime, unit: i64) -> String {
    let format = match unit {
        MONTH_MILLIS if time.month() == 1 => "%Y",
        MONTH_MILLIS => "%b",
        _ if unit == DAY_MILLIS || time.time() == Time::midnight() => "%b %-d",
        HOUR_MILLIS | MINUTE_MILLIS => "%H:%M",
        SECOND_MILLIS => "%H:%M:%S",
        _ => ":%S%.3f",
    };
    time.strftime(format).to_string()
}
