//! Draws a result as a chart: numbers over time as lines, and numbers with labels as bars.
//!
//! The result's columns decide. The first time is the x axis, numbers are drawn, and the other columns are a
//! key that tells series or bars apart. An axis depends on every row, so all pages are gathered first.

mod bars;
mod canvas;
mod lines;
mod scale;
mod time_axis;

use std::collections::HashSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use lastn::Result;
use lastn::unstable::query::ColumnSpec;
use lastn::unstable::types::{self, DataType, time, timeuuid};
use unicode_width::UnicodeWidthStr;

use super::{Screen, count, escape, table};

/// A longer result is shown as a table, which needs only one page in memory.
const ROWS_MAX: usize = 100_000;
const DAY_MILLIS: i64 = 86_400_000;

/// Why a result cannot be drawn, in words that follow "no chart, since".
pub type Refusal = String;

pub struct Chart {
    columns: Vec<ColumnSpec>,
    zone: TimeZone,
    /// Each row as a table would show it. The text is not escaped yet.
    rows: Vec<Vec<Option<String>>>,
    time_column: Option<usize>,
    /// Each row's time, in milliseconds since 1970.
    times: Vec<Option<i64>>,
}

/// Which columns name a series or a bar, and which are drawn.
struct Roles {
    keys: Vec<usize>,
    numbers: Vec<usize>,
}

impl Chart {
    pub fn new(columns: &[ColumnSpec], zone: &TimeZone) -> Self {
        let is_time = |column: &ColumnSpec| {
            matches!(column.data_type, DataType::Timestamp | DataType::Date | DataType::TimeUuid)
        };
        Self {
            columns: columns.to_vec(),
            zone: zone.clone(),
            rows: Vec::new(),
            time_column: columns.iter().position(is_time),
            times: Vec::new(),
        }
    }

    pub fn add_row(&mut self, values: &[Option<&[u8]>]) {
        let text = |(value, column): (&Option<&[u8]>, &ColumnSpec)| {
            Some(column.data_type.to_text((*value)?, &self.zone))
        };
        self.rows.push(values.iter().zip(&self.columns).map(text).collect());
        let time = |index: usize| millis(&self.columns[index].data_type, values[index]?);
        self.times.push(self.time_column.and_then(time));
    }

    pub fn columns(&self) -> &[ColumnSpec] {
        &self.columns
    }

    pub fn rows(&self) -> &[Vec<Option<String>>] {
        &self.rows
    }

    /// Fails as soon as no further rows could make this a chart, so that the caller can stop gathering them.
    pub fn check(&self) -> Result<(), Refusal> {
        if !self.columns.iter().any(|column| column.data_type.is_number()) {
            Err("no column is a number".into())
        } else if self.columns.len() == 1 {
            Err("the numbers have no time or label beside them".into())
        } else if self.rows.len() > ROWS_MAX {
            Err(format!("there are more than {}; group them by time_bucket", count(ROWS_MAX as u64, "row")))
        } else {
            Ok(())
        }
    }

    /// The lines of the chart, escaped and coloured for this screen.
    pub fn lines(&self, screen: &Screen) -> Result<Vec<String>, Refusal> {
        self.check()?;
        let mut roles = self.roles();
        let is_finite = |row, column| self.number(row, column).is_some_and(f64::is_finite);
        if !(0..self.rows.len()).any(|row| roles.numbers.iter().any(|&column| is_finite(row, column))) {
            return Err("every number is null, NaN or infinite".into());
        }
        match self.time_column {
            // A line needs a key that has several rows, and rows at several times.
            Some(column) if !self.are_distinct(&roles.keys) && self.has_several_times() => {
                lines::draw(self, column, &roles, screen)
            }
            column => {
                roles.keys.extend(column);
                roles.keys.sort_unstable();
                Ok(bars::draw(self, &roles, screen))
            }
        }
    }

    /// A result does not say what it was grouped by, and a key may be a number, as a status or a sensor is.
    /// So if the other columns leave rows that look alike, the fewest leading integers that tell them apart
    /// are taken as keys too.
    fn roles(&self) -> Roles {
        let others = (0..self.columns.len()).filter(|&column| Some(column) != self.time_column);
        let (mut numbers, mut keys): (Vec<_>, Vec<_>) =
            others.partition(|&column| self.columns[column].data_type.is_number());
        let is_integer = |column: &&usize| self.columns[**column].data_type.is_integer();
        let integers = numbers[..numbers.len() - 1].iter().take_while(is_integer).count();
        let least = usize::from(keys.is_empty() && self.time_column.is_none());
        let tells_rows_apart = |taken: &usize| {
            self.are_distinct(&[&keys, self.time_column.as_slice(), &numbers[..*taken]].concat())
        };
        let taken = (least..=integers).find(tells_rows_apart).unwrap_or(least);
        keys.extend(numbers.drain(..taken));
        keys.sort_unstable();
        Roles { keys, numbers }
    }

    fn are_distinct(&self, columns: &[usize]) -> bool {
        let mut seen = HashSet::new();
        (0..self.rows.len()).all(|row| seen.insert(self.key(row, columns)))
    }

    fn has_several_times(&self) -> bool {
        self.times.iter().flatten().min() != self.times.iter().flatten().max()
    }

    fn key(&self, row: usize, columns: &[usize]) -> Vec<Option<&str>> {
        columns.iter().map(|&column| self.rows[row][column].as_deref()).collect()
    }

    /// The text of every number type reads as a float, which is exact enough for a picture.
    fn number(&self, row: usize, column: usize) -> Option<f64> {
        self.rows[row][column].as_ref()?.parse().ok()
    }

    /// The row's values in these columns, escaped.
    fn label(&self, row: usize, columns: &[usize]) -> String {
        let values: Vec<_> = self.key(row, columns).iter().map(|value| value.unwrap_or("null")).collect();
        escape(&values.join(", ")).into_owned()
    }

    /// The names of these columns, escaped.
    fn heading(&self, columns: &[usize]) -> String {
        let names: Vec<_> = columns.iter().map(|&column| self.columns[column].name.as_str()).collect();
        escape(&names.join(", ")).into_owned()
    }
}

/// It is `None` for a time that is too far off to have a place in the calendar.
fn millis(data_type: &DataType, wire: &[u8]) -> Option<i64> {
    let millis = match data_type {
        DataType::TimeUuid => timeuuid::unix_millis(wire)?,
        DataType::Date => {
            (i64::from(u32::from_be_bytes(wire.try_into().ok()?)) - time::EPOCH_DAY) * DAY_MILLIS
        }
        _ => types::integer(wire)?,
    };
    Timestamp::from_millisecond(millis).ok().map(|_| millis)
}

/// Cuts text that is wider than `room`, and ends it with an ellipsis.
fn shorten(text: &str, room: usize) -> String {
    if text.width() <= room {
        return text.into();
    }
    let ends = text.char_indices().map(|(end, _)| end);
    let end = ends.take_while(|&end| text[..end].width() < room).last().unwrap_or(0);
    format!("{}…", &text[..end])
}

/// Breaks a remark into indented lines that fit the width.
fn wrapped(text: &str, width: usize) -> impl Iterator<Item = String> {
    table::wrap(text, width - 1).into_iter().map(|piece| format!(" {}", piece.trim_end()))
}
