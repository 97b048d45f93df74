//! Splits a row into cells, each with the write time and expiry that `writetime()` and `ttl()` show, and
//! compares and groups those cells.

use std::collections::HashMap;
use std::iter;

use lastn::Result;
use lastn::unstable::cql::quote_name;
use lastn::unstable::error;
use lastn::unstable::ingest::Target;
use lastn::unstable::types::{self, DataType};

/// Expiry times this close count as equal. Each is a TTL plus a clock reading, and both are in whole seconds.
pub const EXPIRY_SLACK_SECONDS: i64 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub written_micros: i64,
    pub expires_seconds: Option<i64>,
}

impl Stamp {
    /// The stamp of a cell whose times the source cannot show.
    pub const UNDATED: Self = Self { written_micros: i64::MIN, expires_seconds: None };

    pub fn lasts_past(self, second: i64) -> bool {
        self.expires_seconds.is_none_or(|expires| expires > second)
    }
}

/// What a cell holds, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CellContent<'a> {
    pub column: usize,
    /// The field's position, in a user type that is not frozen. Otherwise it is 0.
    pub field: usize,
    /// The entry's key, in a map that is not frozen. Otherwise it is empty.
    pub key: &'a [u8],
    pub value: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Cell<'a> {
    pub content: CellContent<'a>,
    /// A counter's times cannot be copied, so it has the default stamp.
    pub stamp: Stamp,
}

/// The selectors that read a column: its value and, unless it is a key, a counter or undated, its write time and TTL.
pub fn selectors(column: &Target, is_undated: bool) -> Vec<String> {
    let name = quote_name(&column.name);
    if column.is_key() || column.data_type == DataType::Counter || is_undated {
        return vec![name.into()];
    }
    vec![name.to_string(), format!("writetime({name})"), format!("ttl({name})")]
}

/// Appends a column's cells to `cells`. The `values` are the results of its `selectors`, and their TTLs count
/// from the second `read_at`.
pub fn split<'a>(
    index: usize,
    column: &Target,
    values: &[Option<&'a [u8]>],
    read_at: i64,
    cells: &mut Vec<Cell<'a>>,
) -> Result<()> {
    let Some(whole) = values[0] else { return Ok(()) };
    let content = |field, key, value| CellContent { column: index, field, key, value };
    if column.data_type == DataType::Counter {
        cells.push(Cell { content: content(0, &[], whole), stamp: Stamp::default() });
        return Ok(());
    }
    let mut push = |content, written: Option<&[u8]>, ttl: Option<&[u8]>| {
        let no_write_time =
            || error::protocol(format_args!("the server gave no write time for {}", column.name));
        let written_micros = written.and_then(types::integer).ok_or_else(no_write_time)?;
        let expires_seconds = ttl.and_then(types::integer).map(|ttl| read_at + ttl);
        cells.push(Cell { content, stamp: Stamp { written_micros, expires_seconds } });
        Ok(())
    };
    if !column.data_type.is_multi_cell() {
        return push(content(0, &[], whole), values[1], values[2]);
    }
    let parts: Vec<Option<CellContent>> = match column.data_type {
        DataType::Map { .. } => {
            types::entries(whole).map(|(key, value)| Some(content(0, key, value))).collect()
        }
        DataType::User { .. } => {
            types::fields(whole).enumerate().map(|(field, value)| Some(content(field, &[], value?))).collect()
        }
        _ => types::elements(whole).map(|value| Some(content(0, &[], value?))).collect(),
    };
    if values.len() == 1 {
        cells.extend(parts.into_iter().flatten().map(|content| Cell { content, stamp: Stamp::UNDATED }));
        return Ok(());
    }
    let each = |list: Option<&'a [u8]>| types::elements(list.unwrap_or_default()).chain(iter::repeat(None));
    let mut with_times = parts.into_iter().zip(each(values[1]).zip(each(values[2])));
    with_times
        .try_for_each(|(part, (written, ttl))| part.map_or(Ok(()), |content| push(content, written, ttl)))
}

/// The cells of `wanted` that `stored` lacks. Each stored cell matches only once, as a list may repeat a
/// value.
pub fn lacking<'a>(wanted: &[Cell<'a>], stored: &[Cell]) -> Vec<Cell<'a>> {
    let mut counts = HashMap::new();
    stored.iter().for_each(|cell| *counts.entry((cell.content, cell.stamp.written_micros)).or_insert(0) += 1);
    let is_lacking = |cell: &&Cell<'a>| {
        let count = counts.get_mut(&(cell.content, cell.stamp.written_micros)).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_none()
    };
    wanted.iter().filter(is_lacking).copied().collect()
}

/// The first column in which two rows differ, and how. A cell that is about to expire may be missing from
/// either.
pub fn difference(source: &[Cell], copy: &[Cell], now: i64) -> Option<(usize, &'static str)> {
    let (mut source, mut copy) = (source.iter().peekable(), copy.iter().peekable());
    let expires_soon = |cell: &&Cell| !cell.stamp.lasts_past(now + EXPIRY_SLACK_SECONDS);
    loop {
        let (column, how) = match (source.peek(), copy.peek()) {
            (None, None) => return None,
            (Some(one), None) | (None, Some(one)) => (one.content.column, "value"),
            (Some(a), Some(b)) if a.content != b.content => (a.content.column.min(b.content.column), "value"),
            (Some(a), Some(b)) if a.stamp.written_micros != b.stamp.written_micros => {
                (a.content.column, "write time")
            }
            (Some(a), Some(b)) => {
                let [ours, theirs] = [a, b].map(|cell| cell.stamp.expires_seconds.unwrap_or(i64::MAX));
                if ours.abs_diff(theirs) > EXPIRY_SLACK_SECONDS as u64 {
                    return Some((a.content.column, "expiry"));
                }
                let _ = (source.next(), copy.next());
                continue;
            }
        };
        if source.next_if(expires_soon).or_else(|| copy.next_if(expires_soon)).is_none() {
            return Some((column, how));
        }
    }
}

/// Groups cells by their stamp, so that one statement can write each group. A list's element never joins an
/// earlier group than the element before it, so the list keeps its order.
pub fn groups<'a>(cells: &[Cell<'a>], columns: &[Target]) -> Vec<(Stamp, Vec<CellContent<'a>>)> {
    let mut groups: Vec<(Stamp, Vec<CellContent>)> = Vec::new();
    let mut latest_with = HashMap::new();
    let mut previous = None;
    for &Cell { content, stamp } in cells {
        let is_list = matches!(columns[content.column].data_type, DataType::List { frozen: false, .. });
        let earliest =
            previous.filter(|&(column, _)| is_list && column == content.column).map_or(0, |(_, group)| group);
        let group =
            latest_with.get(&stamp).copied().filter(|&group| group >= earliest).unwrap_or_else(|| {
                groups.push((stamp, Vec::new()));
                latest_with.insert(stamp, groups.len() - 1);
                groups.len() - 1
            });
        groups[group].1.push(content);
        previous = Some((content.column, group));
    }
    groups
}
