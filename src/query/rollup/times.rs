//! Turns a range of times into values and slices of a `timestamp`, `date` or `timeuuid` column.

use crate::schema::Table;
use crate::storage::{Slice, TimeRange, clustering_key};
use crate::types::time::{EPOCH_DAY, MILLIS_PER_DAY};
use crate::types::{DataType, timeuuid};

/// The least and the greatest value of the table's first clustering column that lie in the range, if any does.
pub fn bounds(table: &Table, TimeRange { first, last }: TimeRange) -> Option<[Vec<u8>; 2]> {
    match table.clustering().first()?.data_type {
        DataType::Date => {
            let day = |millis: i64| millis.div_euclid(MILLIS_PER_DAY) + EPOCH_DAY;
            let (first, last) = ((day(first.saturating_sub(1)) + 1).max(0), day(last).min(u32::MAX.into()));
            (first <= last).then(|| [first, last].map(|day| (day as u32).to_be_bytes().to_vec()))
        }
        DataType::TimeUuid => {
            let (least, greatest) = (timeuuid::from_ticks(0, [0x80; 8]), timeuuid::from_ticks(!0, [0x7F; 8]));
            let (earliest, latest) = (timeuuid::unix_millis(&least)?, timeuuid::unix_millis(&greatest)?);
            let low = if first <= earliest { least } else { timeuuid::least(first) };
            let high = if last >= latest { greatest } else { timeuuid::greatest(last) };
            (first <= latest && last >= earliest).then(|| [low.to_vec(), high.to_vec()])
        }
        _ => Some([first, last].map(|millis| millis.to_be_bytes().to_vec())),
    }
}

/// The rows whose first clustering column lies in the range.
pub fn slice(table: &Table, times: TimeRange) -> Option<Slice> {
    let mut keys = bounds(table, times)?.map(|value| clustering_key(table.clustering(), &[value]));
    keys.sort_unstable();
    Some(Slice::inclusive(&keys[0], &keys[1]))
}

/// The time in a clustering key of the table, unless that is the empty value.
pub fn of_key(table: &Table, key: &[u8]) -> Option<i64> {
    let column = table.clustering().first()?;
    column.data_type.key_millis(key, column.is_descending())
}
