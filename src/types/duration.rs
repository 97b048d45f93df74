//! CQL's `duration` type, in its wire form and as text.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::parse_error::unreadable;
use super::vint;
use crate::error::{Error, Result, invalid};

const SECOND: i64 = 1_000_000_000;

/// Months, days and nanoseconds, kept apart because the first two have no fixed length. All have one sign.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Duration {
    pub months: i32,
    pub days: i32,
    pub nanoseconds: i64,
}

/// A unit's symbol, the field that it counts in, and its size there; from the largest down.
const UNITS: [(&str, usize, i64); 10] = [
    ("y", 0, 12),
    ("mo", 0, 1),
    ("w", 1, 7),
    ("d", 1, 1),
    ("h", 2, 3600 * SECOND),
    ("m", 2, 60 * SECOND),
    ("s", 2, SECOND),
    ("ms", 2, 1_000_000),
    ("us", 2, 1000),
    ("ns", 2, 1),
];

impl Duration {
    /// Decodes the wire form, which is three zigzag-encoded vints.
    pub fn from_wire(mut wire: &[u8]) -> Result<Self> {
        let mut next = || vint::take(&mut wire).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        let (Some(months), Some(days), Some(nanoseconds)) = (next(), next(), next()) else {
            return Err(invalid("a duration is three variable-length integers, and this one is cut short"));
        };
        let fields = [months, days, nanoseconds];
        if fields.iter().any(|field| *field < 0) && fields.iter().any(|field| *field > 0) {
            return Err(invalid("the months, days and nanoseconds of a duration must have the same sign"));
        }
        Self::from_fields(fields).ok_or_else(|| invalid("the months and days of a duration must fit 32 bits"))
    }

    /// Parses the age at which data is removed. Minutes must be spelled `min`, since someone who writes `3m`
    /// for three months would lose nearly everything. The error is a phrase that follows the text in a
    /// message.
    pub fn parse_age(text: &str) -> Result<Self, String> {
        if let Some((minutes, months)) = Self::with_m_as("min", text).zip(Self::with_m_as("mo", text)) {
            return Err(match months.parse::<Self>() {
                Ok(_) => format!("is ambiguous; write {minutes} for minutes, or {months} for months"),
                Err(_) => format!("has an ambiguous unit; write {minutes}"),
            });
        }
        let text = if is_iso(text) { text.to_owned() } else { text.to_lowercase().replace("min", "m") };
        text.parse().map_err(|_| "is not a duration such as 6mo, 4w, 30d, 12h or 90min".into())
    }

    /// If the text is a duration with the unit `m`, returns it with that unit replaced by `unit`.
    pub fn with_m_as(unit: &str, text: &str) -> Option<String> {
        let text = text.parse::<Self>().ok().filter(|_| !is_iso(text)).map(|_| text.to_lowercase())?;
        let (at, _) = text.match_indices('m').find(|(at, _)| !text[at + 1..].starts_with(['o', 's']))?;
        Some(format!("{}{unit}{}", &text[..at], &text[at + 1..]))
    }

    pub fn to_wire(self) -> Vec<u8> {
        let mut wire = Vec::new();
        for field in self.fields() {
            vint::put(&mut wire, (field << 1 ^ field >> 63) as u64);
        }
        wire
    }

    fn fields(self) -> [i64; 3] {
        [self.months.into(), self.days.into(), self.nanoseconds]
    }

    fn from_fields([months, days, nanoseconds]: [i64; 3]) -> Option<Self> {
        Some(Self { months: months.try_into().ok()?, days: days.try_into().ok()?, nanoseconds })
    }
}

/// Reads `1h30m`, `P1DT2H`, `P2W` or `P0001-02-03T04:05:06`, each with an optional minus sign.
impl FromStr for Duration {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let units = match unsigned.strip_prefix('P') {
            Some(iso) => iso_to_units(iso),
            None => Some(unsigned.to_lowercase().replace('µ', "u")).filter(|units| !units.is_empty()),
        };
        let fields = units.and_then(|units| sum_units(&units));
        fields
            .and_then(|fields| Self::from_fields(fields.map(|field| field * sign)))
            .ok_or_else(|| unreadable(text, "duration", "write units from the largest down, as in 1d12h30m"))
    }
}

fn is_iso(text: &str) -> bool {
    text.trim_start_matches('-').starts_with('P')
}

/// Rewrites what follows the `P` of an ISO 8601 duration with CQL's own units.
fn iso_to_units(iso: &str) -> Option<String> {
    let (date, time) = iso.split_once('T').unwrap_or((iso, ""));
    if date.contains('-') {
        let numbers: Vec<_> = date.split('-').chain(time.split(':')).collect();
        let units = numbers.iter().zip(["y", "mo", "d", "h", "m", "s"]).flat_map(|(n, unit)| [*n, unit]);
        return numbers.iter().map(|number| number.len()).eq([4, 2, 2, 2, 2, 2]).then(|| units.collect());
    }
    let only = |part: &str, units: &str| part.chars().all(|c| c.is_ascii_digit() || units.contains(c));
    ((only(date, "YMD") && only(time, "HMS")) || only(iso, "W"))
        .then(|| (date.replace('M', "mo") + time).to_lowercase())
}

/// Adds up text such as `1d12h` into months, days and nanoseconds. The units must go from the largest down.
fn sum_units(mut text: &str) -> Option<[i64; 3]> {
    let mut fields = [0i64; 3];
    let mut smaller_units = UNITS.iter();
    while !text.is_empty() {
        let (count, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let (symbol, rest) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        let &(_, field, size) = smaller_units.find(|unit| unit.0 == symbol)?;
        fields[field] = fields[field].checked_add(count.parse::<i64>().ok()?.checked_mul(size)?)?;
        text = rest;
    }
    Some(fields)
}

impl Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() {
            return f.write_str("0s");
        }
        if self.fields().iter().any(|field| *field < 0) {
            f.write_str("-")?;
        }
        let mut left = self.fields().map(i64::unsigned_abs);
        for (symbol, field, size) in UNITS.into_iter().filter(|unit| unit.0 != "w") {
            let count = left[field] / size as u64;
            left[field] %= size as u64;
            if count > 0 {
                write!(f, "{count}{symbol}")?;
            }
        }
        Ok(())
    }
}
