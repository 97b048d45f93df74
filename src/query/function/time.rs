//! Arithmetic on timestamps, dates and durations. The calendar is that of UTC, unless a bucket names a zone.

use jiff::tz::TimeZone;

use super::Failure;
use crate::cql::ast::Arithmetic;
use crate::env::UnixMicros;
use crate::error::{Result, invalid};
use crate::types::time::{
    Buckets, EPOCH_DAY, MILLIS_PER_DAY, NANOS_PER_DAY, civil_from_days, days_from_civil, parse_zone,
};
use crate::types::{self, DataType, Duration, timeuuid};

const NANOS_PER_MILLI: i64 = 1_000_000;
const OUT_OF_RANGE: Failure = "the time is out of range";

/// A timestamp, date or timeuuid as milliseconds since 1970.
#[inline]
pub fn millis(data_type: &DataType, wire: &[u8]) -> i64 {
    match data_type {
        DataType::TimeUuid => timeuuid::unix_millis(wire).unwrap_or(0),
        DataType::Date => {
            (i64::from(wire.try_into().map_or(0, u32::from_be_bytes)) - EPOCH_DAY) * MILLIS_PER_DAY
        }
        _ => types::integer(wire).unwrap_or(0),
    }
}

/// Encodes milliseconds since 1970 as a date, timestamp or bigint.
pub fn from_millis(data_type: &DataType, millis: i64) -> Vec<u8> {
    match data_type {
        DataType::Date => ((millis.div_euclid(MILLIS_PER_DAY) + EPOCH_DAY) as u32).to_be_bytes().to_vec(),
        _ => millis.to_be_bytes().to_vec(),
    }
}

pub fn now(data_type: &DataType, now: UnixMicros) -> Vec<u8> {
    let millis = now.0.div_euclid(1000);
    match data_type {
        DataType::TimeUuid => timeuuid::unique(now.0).to_vec(),
        DataType::Time => (millis.rem_euclid(MILLIS_PER_DAY) * NANOS_PER_MILLI).to_be_bytes().to_vec(),
        _ => from_millis(data_type, millis),
    }
}

fn month_number(millis: i64) -> i64 {
    let (year, month, _) = civil_from_days(millis.div_euclid(MILLIS_PER_DAY));
    year * 12 + i64::from(month) - 1
}

/// Adds a duration `times` times. If the month that is reached is too short for the day, its last day is
/// used: January 31 plus one month is February 28.
fn advance(millis: i64, by: Duration, times: i64) -> Option<i64> {
    let mut days = millis.div_euclid(MILLIS_PER_DAY);
    if by.months != 0 {
        let day = civil_from_days(days).2;
        let reached = month_number(millis) + i64::from(by.months).checked_mul(times)?;
        let (year, month) = (reached.div_euclid(12), reached.rem_euclid(12) as i8 + 1);
        days = (1..=day).rev().find_map(|day| days_from_civil(year, month, day))?;
    }
    let fixed = fixed_millis(by).checked_mul(times)?.checked_add(millis.rem_euclid(MILLIS_PER_DAY))?;
    days.checked_mul(MILLIS_PER_DAY)?.checked_add(fixed)
}

fn fixed_millis(duration: Duration) -> i64 {
    i64::from(duration.days) * MILLIS_PER_DAY + duration.nanoseconds / NANOS_PER_MILLI
}

fn check_precision(data_type: &DataType, duration: Duration) -> Result<(), Failure> {
    match data_type {
        DataType::Date if duration.nanoseconds != 0 => Err("a date takes only durations of whole days"),
        _ if duration.nanoseconds % NANOS_PER_MILLI != 0 => {
            Err("a timestamp takes only durations of whole milliseconds")
        }
        _ => Ok(()),
    }
}

/// Adds a duration to a timestamp or date, or subtracts it.
pub fn shift(data_type: &DataType, millis: i64, operator: Arithmetic, by: &[u8]) -> Result<Vec<u8>, Failure> {
    let by = Duration::from_wire(by).map_err(|_| "the duration is malformed")?;
    check_precision(data_type, by)?;
    let shifted = advance(millis, by, if operator == Arithmetic::Add { 1 } else { -1 });
    Ok(from_millis(data_type, shifted.ok_or(OUT_OF_RANGE)?))
}

/// The buckets that `time_bucket` has for these arguments, and times of this type.
pub fn buckets(data_type: &DataType, width: &[u8], zone: Option<&[u8]>) -> Result<Buckets> {
    let width = Duration::from_wire(width)?;
    ensure!(
        *data_type != DataType::Date || fixed_millis(width) % MILLIS_PER_DAY == 0,
        "the buckets of a date take whole days"
    );
    let zone = zone.map(String::from_utf8_lossy).map_or(Ok(TimeZone::UTC), |name| {
        parse_zone(&name).ok_or_else(|| {
            let name: String = name.chars().take(60).collect();
            invalid(format_args!(
                "there is no time zone {name:?}; name one as in 'Europe/Berlin' or '+05:30'"
            ))
        })
    })?;
    Buckets::new(width, zone).map_err(invalid)
}

/// The buckets of `floor(time, step)`, if it has the same as some `time_bucket` that counted from 1970.
pub fn floor_buckets(data_type: &DataType, step: &[u8]) -> Option<Buckets> {
    check_precision(data_type, Duration::from_wire(step).ok()?).ok()?;
    buckets(data_type, step, None)
        .ok()
        .filter(|_| *data_type != DataType::Time)
        .map(Buckets::counted_from_1970)
}

/// `floor(time, step[, start])` rounds a time down to a whole number of steps after `start`.
pub fn floor(parameters: &[DataType], arguments: &[&[u8]]) -> Result<Vec<u8>> {
    let (time, step) = (millis(&parameters[0], arguments[0]), Duration::from_wire(arguments[1])?);
    ensure!(
        step.months >= 0 && step.days >= 0 && step.nanoseconds >= 0,
        "floor needs a step that is not negative"
    );
    if parameters[0] == DataType::Time {
        let within_day = step.months == 0 && step.days == 0 && step.nanoseconds <= NANOS_PER_DAY;
        ensure!(within_day, "floor of a time of day needs a step of 24h at most");
        return Ok((time - time.checked_rem(step.nanoseconds).unwrap_or(0)).to_be_bytes().to_vec());
    }
    check_precision(&parameters[0], step).map_err(invalid)?;
    let start = arguments.get(2).map_or(0, |start| millis(&parameters[2], start));
    ensure!(start <= time, "floor counts from a start, by default 1970, and this time is before it");
    let floor = if step.months == 0 {
        time - time.abs_diff(start).checked_rem(fixed_millis(step) as u64).unwrap_or(0) as i64
    } else {
        // Months differ in length, so a binary search finds the greatest number of steps that does not pass
        // the time.
        let (mut fits, mut passes) =
            (0i64, (month_number(time) - month_number(start)) / i64::from(step.months) + 1);
        while passes - fits > 1 {
            let middle = fits.midpoint(passes);
            let is_within = advance(start, step, middle).is_some_and(|reached| reached <= time);
            (fits, passes) = if is_within { (middle, passes) } else { (fits, middle) };
        }
        advance(start, step, fits).ok_or_else(|| invalid(OUT_OF_RANGE))?
    };
    Ok(from_millis(&parameters[0], floor))
}
