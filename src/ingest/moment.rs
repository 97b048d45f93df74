//! Dates and times as people write them: ISO 8601, `31/01/2026 6:30 PM`, `Sat, 31 Jan 2026 18:30:00 GMT`.

use std::fmt::{self, Display};
use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::Misfit;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Abbreviations that mean one offset, in hours. CST, IST and BST each mean several.
#[rustfmt::skip]
const ZONES: [(&str, i8); 15] = [
    ("Z", 0), ("UTC", 0), ("GMT", 0), ("EST", -5), ("EDT", -4), ("MST", -7), ("MDT", -6), ("PST", -8),
    ("PDT", -7), ("WET", 0), ("CET", 1), ("CEST", 2), ("EET", 2), ("EEST", 3), ("JST", 9),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

impl DateOrder {
    pub(super) const ALL: [Self; 3] = [Self::DayFirst, Self::MonthFirst, Self::YearFirst];
}

impl Display for DateOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["dmy", "mdy", "ymd"][*self as usize])
    }
}

impl FromStr for DateOrder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |order: &Self| order.to_string().eq_ignore_ascii_case(text);
        Self::ALL.into_iter().find(named).ok_or("expected dmy, mdy or ymd")
    }
}

/// One of a date's three parts. A month's name has no digits.
#[derive(Clone, Copy)]
struct Part {
    value: i32,
    digits: usize,
}

/// A date and time taken apart, before the order of day and month is known.
pub(super) struct Written<'a> {
    parts: [Part; 3],
    pub time: Option<Time>,
    /// Empty if there is none.
    pub zone: &'a str,
}

impl<'a> Written<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut rest = Scanner(text);
        if rest.name(&WEEKDAYS).is_some()
            && let Some(written) = Self::with_year_last(rest.skip(b", .").0)
        {
            return Some(written);
        }
        let first = rest.date_part()?;
        let parts = if first.digits == 8 {
            let Part { value, .. } = first;
            [(value / 10_000, 4), (value / 100 % 100, 2), (value % 100, 2)]
                .map(|(value, digits)| Part { value, digits })
        } else {
            let mut next = || rest.skip(b"-/., ").date_part();
            [first, next()?, next()?]
        };
        let time = if rest.skip(b"Tt ,:_").0.is_empty() || rest.0 == "Z" { None } else { Some(rest.time()?) };
        let zone = rest.0.trim();
        let written = Self { parts, time, zone };
        let is_whole =
            zone.is_empty() || zone.starts_with(|c: char| c.is_ascii_alphabetic() || "+-[".contains(c));
        (is_whole && written.orders().next().is_some()).then_some(written)
    }

    /// `Jan 31 18:30:00 UTC 2026`, as `date` and Java print after the weekday.
    fn with_year_last(text: &'a str) -> Option<Self> {
        let (text, year) = text.rsplit_once(' ').filter(|(_, year)| year.len() == 4)?;
        let mut rest = Scanner(text);
        let month = rest.date_part().filter(|month| month.digits == 0)?;
        let day = rest.skip(b" ").number().filter(|day| day.digits <= 2)?;
        let year = Scanner(year).number().filter(|year| year.digits == 4)?;
        Some(Self { parts: [month, day, year], time: Some(rest.skip(b" ").time()?), zone: rest.0.trim() })
    }

    fn arranged(&self, order: DateOrder) -> [Part; 3] {
        let [a, b, c] = self.parts;
        match order {
            DateOrder::DayFirst => [c, b, a],
            DateOrder::MonthFirst => [c, a, b],
            DateOrder::YearFirst => [a, b, c],
        }
    }

    /// The orders that the lengths of the parts allow.
    pub fn orders(&self) -> impl Iterator<Item = DateOrder> {
        DateOrder::ALL.into_iter().filter(|&order| {
            let [year, month, day] = self.arranged(order);
            matches!((year.digits, month.digits, day.digits), (2 | 4, 0..=2, 1..=2))
        })
    }

    pub fn has_full_year(&self) -> bool {
        self.parts.iter().any(|part| part.digits == 4)
    }

    pub fn date_in(&self, order: DateOrder) -> Option<Date> {
        let [year, month, day] = self.arranged(order);
        // POSIX's rule for years of two digits.
        let century = match (year.digits, year.value) {
            (2, ..69) => 2000,
            (2, _) => 1900,
            _ => 0,
        };
        Date::new((century + year.value) as i16, month.value as i8, day.value as i8).ok()
    }

    pub fn date(&self, known: Option<DateOrder>) -> Result<Date, Misfit> {
        let known =
            known.filter(|&known| self.orders().count() > 1 && self.orders().any(|order| order == known));
        if let Some(order) = known {
            return self.date_in(order).ok_or_else(|| {
                Misfit::wrong(format_args!("is not a date in the order {order}; --date-order sets the order"))
            });
        }
        let mut readings = self.orders().filter_map(|order| Some((order, self.date_in(order)?)));
        let (order, date) = readings.next().ok_or_else(|| Misfit::wrong("is not a day of the calendar"))?;
        match readings.find(|reading| reading.1 != date) {
            None => Ok(date),
            Some((other_order, other)) => Err(Misfit::Ambiguous(format!(
                "could be {date} or {other}; pass --date-order {order} or --date-order {other_order}"
            ))),
        }
    }

    /// Nanoseconds since 1970. `home` is the zone of a time that names none.
    pub fn instant(&self, order: Option<DateOrder>, home: &TimeZone) -> Result<i128, Misfit> {
        let local = self.date(order)?.to_datetime(self.time.unwrap_or_default());
        let offset = self.offset(local, home)?;
        let since_epoch = local.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
        Ok(since_epoch.as_nanos() - i128::from(offset.seconds()) * 1_000_000_000)
    }

    fn offset(&self, local: DateTime, home: &TimeZone) -> Result<Offset, Misfit> {
        let zone = self.zone;
        if zone.is_empty() {
            return offset_in(home, local, self.time.is_some());
        }
        if let Some(offset) = numeric_offset(zone) {
            return Ok(offset);
        }
        if let Some(&(_, hours)) = ZONES.iter().find(|known| known.0.eq_ignore_ascii_case(zone)) {
            return Ok(Offset::constant(hours));
        }
        if zone.contains('/')
            && let Ok(named) = TimeZone::get(zone.trim_matches(['[', ']']))
        {
            return offset_in(&named, local, true);
        }
        let at_home = home.to_ambiguous_timestamp(local);
        let mut instants = [at_home.earlier(), at_home.later()].into_iter().flatten();
        let instant = instants.find(|&instant| home.to_offset_info(instant).abbreviation() == zone);
        instant.map(|instant| home.to_offset(instant)).ok_or_else(|| {
            Misfit::wrong(
                "ends in a zone that is unknown or has several meanings; name the place with --timezone",
            )
        })
    }
}

fn offset_in(zone: &TimeZone, local: DateTime, has_time: bool) -> Result<Offset, Misfit> {
    let name = zone.iana_name().unwrap_or("the local zone");
    match zone.to_ambiguous_timestamp(local).offset() {
        AmbiguousOffset::Unambiguous { offset } => Ok(offset),
        // A bare date means the start of its day, even where the clocks change at midnight.
        AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } if !has_time => Ok(before),
        AmbiguousOffset::Gap { .. } => Err(Misfit::wrong(format_args!(
            "never happened in {name}, where the clocks went forward; pass the file's zone with --timezone"
        ))),
        AmbiguousOffset::Fold { before, after } => Err(Misfit::wrong(format_args!(
            "happened twice in {name}, at {before} and at {after}; write its offset after it, or pass the \
             file's zone with --timezone"
        ))),
    }
}

/// `+05:30`, `+0530`, `-5` or `UTC+1`, and then perhaps a name, which adds nothing.
fn numeric_offset(zone: &str) -> Option<Offset> {
    let zone = zone.strip_prefix("UTC").or_else(|| zone.strip_prefix("GMT")).unwrap_or(zone);
    let mut rest = Scanner(zone.strip_prefix(['+', '-'])?);
    let (hours, minutes) = match rest.number()? {
        Part { value, digits: 4 } => (value / 100, value % 100),
        Part { value, digits: 1 | 2 } if rest.eat(":") => (value, rest.two_digits()?),
        Part { value, digits: 1 | 2 } => (value, 0),
        _ => return None,
    };
    let sign = if zone.starts_with('-') { -1 } else { 1 };
    let is_sound = hours <= 18 && minutes < 60 && (rest.0.is_empty() || rest.0.starts_with([' ', '[']));
    Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok().filter(|_| is_sound)
}

/// A time of day with nothing after it.
pub(super) fn time_of_day(text: &str) -> Option<Time> {
    let mut rest = Scanner(text);
    rest.time().filter(|_| rest.0.is_empty())
}

struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    /// `test` must pass only ASCII.
    fn take(&mut self, test: impl Fn(u8) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.bytes().take_while(|&byte| test(byte)).count());
        self.0 = rest;
        taken
    }

    fn skip(&mut self, any_of: &[u8]) -> &mut Self {
        self.take(|byte| any_of.contains(&byte));
        self
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    fn number(&mut self) -> Option<Part> {
        let digits = self.take(|byte| byte.is_ascii_digit());
        Some(Part { value: digits.parse().ok()?, digits: digits.len() })
    }

    fn two_digits(&mut self) -> Option<i32> {
        self.number().filter(|part| part.digits == 2).map(|part| part.value)
    }

    /// The index of the name that comes next, whole or cut to three letters or more.
    fn name(&mut self, names: &[&str]) -> Option<usize> {
        let mut ahead = Scanner(self.0);
        let word = Some(ahead.take(|byte| byte.is_ascii_alphabetic())).filter(|word| word.len() >= 3)?;
        let index = names.iter().position(|name| Scanner(name).eat(word))?;
        *self = ahead;
        Some(index)
    }

    fn date_part(&mut self) -> Option<Part> {
        if let Some(index) = self.name(&MONTHS) {
            return Some(Part { value: index as i32 + 1, digits: 0 });
        }
        let part = self.number()?;
        if self.0.starts_with(|c: char| c.is_ascii_lowercase()) {
            let _ordinal = ["st", "nd", "rd", "th"].iter().any(|suffix| self.eat(suffix));
        }
        Some(part)
    }

    fn time(&mut self) -> Option<Time> {
        let (mut hour, minute, second) = match self.number()? {
            Part { value, digits: 6 } => (value / 10_000, value / 100 % 100, Some(value % 100)),
            Part { value, digits: 1 | 2 } if self.eat(":") => {
                (value, self.two_digits()?, if self.eat(":") { Some(self.two_digits()?) } else { None })
            }
            _ => return None,
        };
        let mut nanosecond = 0;
        if second.is_some() && (self.eat(".") || self.eat(",")) {
            let fraction = self.number().filter(|part| part.digits <= 9)?;
            nanosecond = fraction.value * 10i32.pow(9 - fraction.digits as u32);
        }
        let mut ahead = Scanner(self.0.trim_start());
        let half =
            [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12)].into_iter().find(|half| ahead.eat(half.0));
        if let Some((_, hours)) = half.filter(|_| ahead.0.is_empty() || ahead.0.starts_with(' ')) {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + hours;
            *self = ahead;
        }
        Time::new(hour as i8, minute as i8, second.unwrap_or(0) as i8, nanosecond).ok()
    }
}
