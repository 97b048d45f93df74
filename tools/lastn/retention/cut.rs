//! `--older-than`: one `TRUNCATE … WHERE`, or a count of what it would delete.

use indicatif::HumanBytes;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};
use lastn::Result;
use lastn::unstable::cql::{quote_name, quote_string};
use lastn::unstable::error;
use lastn::unstable::ingest::{EpochUnit, Role, Target};
use lastn::unstable::types::{self, DataType, time};
use serde_json::json;

use super::{Args, Format, report};
use crate::catalog::{TableName, list};
use crate::connect::{Client, Row};
use crate::display::{Screen, count, utc};

/// What tells a row's age.
enum Clock<'a> {
    WriteTime,
    Time(&'a Target),
    Count(&'a Target, EpochUnit),
}

pub fn run(
    client: &mut Client,
    table: &TableName,
    columns: &[Target],
    age: &str,
    args: &Args,
    screen: &mut Screen,
) -> Result<()> {
    let millis = cut_time(age, &client.zone)?;
    let clock = Clock::choose(table, columns, args)?;
    clock.check_unit(client, table, millis)?;
    let condition = clock.condition(millis);
    let statement = format!("TRUNCATE {table} WHERE {condition};");
    let mut result = json!({
        "keyspace": table.keyspace, "table": table.table, "before": utc(millis), "statement": statement, "dry_run": args.dry_run,
    });
    let outcome = if args.dry_run {
        let (rows, undated) = match clock {
            Clock::WriteTime => count_written_before(client, table, columns, millis)?,
            _ => (count_where(client, table, &condition)?, 0),
        };
        result["rows"] = rows.into();
        result["rows_of_unknown_age"] = undated.into();
        let more = if undated == 0 {
            String::new()
        } else {
            format!(", and up to {undated} more whose write time cannot be read")
        };
        format!("This would delete {}{more}. Nothing was changed.", count(rows, "row"))
    } else {
        let before = disk_bytes(client, table)?;
        client.run(&statement)?;
        let after = disk_bytes(client, table)?;
        result["freed_bytes"] = before.saturating_sub(after).into();
        let (freed, left) = (HumanBytes(before.saturating_sub(after)), HumanBytes(after));
        format!("Deleted. {freed} is free now, and {left} stays on disk until compaction or a later cut.")
    };
    match args.format {
        Format::Json => screen.data_line(&result.to_string()),
        Format::Table => [&format!("Cut: {} (UTC)", utc(millis)), &statement, &outcome]
            .into_iter()
            .try_for_each(|line| screen.data_line(line)),
    }
}

/// Milliseconds since 1970, in whole seconds if it comes from an age.
fn cut_time(age: &str, zone: &TimeZone) -> Result<i64> {
    let now = Timestamp::now();
    let ago = |age: types::Duration| {
        let span = Span::new().try_months(age.months).ok()?.try_days(age.days).ok()?;
        let then = now.to_zoned_datetime(TimeZone::UTC).checked_sub(span).ok()?.timestamp();
        Some(then.checked_sub(SignedDuration::from_nanos(age.nanoseconds)).ok()?.as_second() * 1000)
    };
    // A bare number would be read as milliseconds since 1970.
    let dated = || time::parse_timestamp(age, zone).filter(|_| age.parse::<i64>().is_err());
    match age.parse().ok().and_then(ago).or_else(dated) {
        None => Err(error::config(format_args!(
            "--older-than {age:?} is neither an age such as 30d, 12h or 6mo, nor a date such as 2026-01-31"
        ))),
        Some(millis) if millis > now.as_millisecond() => Err(error::config(format_args!(
            "--older-than {age} puts the cut in the future, at {}",
            utc(millis)
        ))),
        Some(millis) => Ok(millis),
    }
}

impl<'a> Clock<'a> {
    fn choose(table: &TableName, columns: &'a [Target], args: &Args) -> Result<Self> {
        let refuse = |reason: String| Err(error::config(reason));
        let first = columns.iter().find(|column| column.role == Role::Clustering);
        let is_named = |column: &&Target| {
            args.by.as_ref().is_none_or(|by| by.trim_matches('"').eq_ignore_ascii_case(&column.name))
        };
        let by_write_time =
            args.by.as_ref().is_some_and(|by| by.trim_end_matches("()").eq_ignore_ascii_case("writetime"));
        let Some(column) = first.filter(is_named) else {
            return match (first, args.unit) {
                (_, None) if by_write_time => Ok(Self::WriteTime),
                _ if by_write_time => {
                    refuse("--unit is for a column of integers, and not for writetime".into())
                }
                (Some(first), _) => refuse(format!(
                    "--by must be writetime or {}, the first clustering column of {table}",
                    first.name
                )),
                (None, _) => refuse(format!(
                    "{table} has no clustering column to tell a row's age; pass --by writetime"
                )),
            };
        };
        let Target { name, data_type, .. } = column;
        match (data_type, args.unit) {
            (DataType::Timestamp | DataType::Date | DataType::TimeUuid, None) => Ok(Self::Time(column)),
            (DataType::Timestamp | DataType::Date | DataType::TimeUuid, Some(_)) => {
                refuse(format!("{name} is a {data_type}, and needs no --unit"))
            }
            (DataType::Int | DataType::BigInt | DataType::VarInt, Some(unit)) => {
                Ok(Self::Count(column, unit))
            }
            (DataType::Int | DataType::BigInt | DataType::VarInt, None) => refuse(format!(
                "{name} is of type {data_type}; if it counts from 1970 pass --unit s, ms, us or ns, and otherwise --by writetime"
            )),
            _ => refuse(format!(
                "{name}, the first clustering column, is of type {data_type} and not a time; pass --by writetime"
            )),
        }
    }

    fn condition(&self, millis: i64) -> String {
        let instant = quote_string(&utc(millis));
        let (column, bound) = match self {
            Self::WriteTime => return format!("writetime() < {instant}"),
            Self::Count(column, unit) => {
                (column, (i128::from(millis) * 1_000_000).div_euclid(unit.nanoseconds()).to_string())
            }
            Self::Time(column) => match column.data_type {
                DataType::Date => {
                    (column, quote_string(&time::date_text(millis.div_euclid(time::MILLIS_PER_DAY))))
                }
                DataType::TimeUuid => (column, format!("minTimeuuid({instant})")),
                _ => (column, instant),
            },
        };
        format!("{} < {bound}", quote_name(&column.name))
    }

    /// Too fine a unit makes every row seem to be from 1970, and so would delete them all.
    fn check_unit(&self, client: &mut Client, table: &TableName, cut_millis: i64) -> Result<()> {
        let Self::Count(column, unit) = self else { return Ok(()) };
        let query = format!("SELECT {0} FROM {table} ORDER BY {0} DESC LIMIT 1", quote_name(&column.name));
        let Some(newest) = client.select(&query, |row| row.integer(0))?.pop().flatten() else {
            return Ok(());
        };
        let millis = i128::from(newest) * unit.nanoseconds() / 1_000_000;
        if millis >= i128::from(cut_millis / 100) {
            return Ok(());
        }
        Err(error::config(format_args!(
            "with --unit {}, the newest {} ({newest}) would be {}, and every row would go; check the unit",
            unit.name(),
            column.name,
            utc(millis as i64)
        )))
    }
}

fn disk_bytes(client: &mut Client, table: &TableName) -> Result<u64> {
    Ok(report::windows(client, Some(table))?
        .values()
        .flat_map(|windows| windows.values())
        .map(|window| window.bytes)
        .sum())
}

fn count_where(client: &mut Client, table: &TableName, condition: &str) -> Result<u64> {
    let counts = client
        .select(&format!("SELECT count(*) FROM {table} WHERE {condition} ALLOW FILTERING"), |row| {
            row.integer(0)
        })?;
    Ok(counts.into_iter().flatten().sum::<i64>().unsigned_abs())
}

/// The rows whose every cell is older than the cut, and those with no cell to tell by. It takes a scan.
fn count_written_before(
    client: &mut Client,
    table: &TableName,
    columns: &[Target],
    cut_millis: i64,
) -> Result<(u64, u64)> {
    let regular = columns.iter().filter(|column| column.role == Role::Regular);
    let newest = list(regular.map(|column| format!("maxwritetime({})", quote_name(&column.name))));
    if newest.is_empty() {
        return Err(error::config(format_args!(
            "{table} has only key columns, whose write times cannot be read for a dry run"
        )));
    }
    let query = format!(
        "SELECT compaction['timestamp_resolution'] FROM system_schema.tables WHERE {}",
        table.condition()
    );
    let unit = match client.select(&query, |row| row.text(0).to_uppercase())?.concat().as_str() {
        "SECONDS" => EpochUnit::Seconds,
        "MILLISECONDS" => EpochUnit::Milliseconds,
        "NANOSECONDS" => EpochUnit::Nanoseconds,
        _ => EpochUnit::Microseconds,
    };
    let is_old = |written: i64| i128::from(written) * unit.nanoseconds() < i128::from(cut_millis) * 1_000_000;
    let (mut rows, mut undated) = (0, 0);
    client.each_page(&format!("SELECT {newest} FROM {table}"), |reply| {
        for values in reply.rows() {
            match (0..values.len()).filter_map(|index| Row(&values).integer(index)).max() {
                Some(written) => rows += u64::from(is_old(written)),
                None => undated += 1,
            }
        }
        Ok(())
    })?;
    Ok((rows, undated))
}
