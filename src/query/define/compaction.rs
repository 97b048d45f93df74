//! The `compaction` option.

use super::properties::{self, Entries, flag, one_of, within};
use crate::error::Result;
use crate::schema::{Compaction, TimeWindows};

pub const DEFAULT: &str =
    "class=org.apache.cassandra.db.compaction.SizeTieredCompactionStrategy,max_threshold=32,min_threshold=4";

const WINDOWS: &str = "TimeWindowCompactionStrategy";
const TIERS: &str = "SizeTieredCompactionStrategy";
pub const LEVELS: &str = "LeveledCompactionStrategy";
const UNIFIED: &str = "UnifiedCompactionStrategy";

#[derive(Clone, Copy)]
enum Value {
    Flag,
    Count,
    Ratio,
    /// Checked where it is used, or never used.
    Other,
}

/// Each setting, and the classes that take it: all of them, if none is listed.
const SETTINGS: &[(&str, Value, &[&str])] = &[
    ("class", Value::Other, &[]),
    ("enabled", Value::Flag, &[]),
    ("min_threshold", Value::Other, &[]),
    ("max_threshold", Value::Other, &[]),
    ("tombstone_threshold", Value::Ratio, &[]),
    ("tombstone_compaction_interval", Value::Count, &[]),
    ("unchecked_tombstone_compaction", Value::Flag, &[]),
    ("only_purge_repaired_tombstones", Value::Flag, &[]),
    ("provide_overlapping_tombstones", Value::Other, &[]),
    ("log_all", Value::Flag, &[]),
    ("bucket_low", Value::Ratio, &[TIERS, WINDOWS, LEVELS]),
    ("bucket_high", Value::Ratio, &[TIERS, WINDOWS, LEVELS]),
    ("min_sstable_size", Value::Other, &[]),
    ("compaction_window_unit", Value::Other, &[WINDOWS]),
    ("compaction_window_size", Value::Other, &[WINDOWS]),
    ("timestamp_resolution", Value::Other, &[WINDOWS]),
    ("expired_sstable_check_frequency_seconds", Value::Count, &[WINDOWS, UNIFIED]),
    ("unsafe_aggressive_sstable_expiration", Value::Flag, &[WINDOWS, UNIFIED]),
    ("sstable_size_in_mb", Value::Count, &[LEVELS]),
    ("fanout_size", Value::Count, &[LEVELS]),
    ("single_sstable_uplevel", Value::Flag, &[LEVELS]),
    ("scaling_parameters", Value::Other, &[UNIFIED]),
    ("target_sstable_size", Value::Other, &[UNIFIED]),
    ("base_shard_count", Value::Count, &[UNIFIED]),
    ("sstable_growth", Value::Other, &[UNIFIED]),
    ("max_sstables_to_compact", Value::Count, &[UNIFIED]),
    ("flush_size_override", Value::Other, &[UNIFIED]),
    ("overlap_inclusion_method", Value::Other, &[UNIFIED]),
];

/// Checks the map, completes it for showing back, and gives what the engine takes from it.
pub fn check(entries: &mut Entries) -> Result<Compaction> {
    let class = properties::class(
        "compaction",
        entries,
        "org.apache.cassandra.db.compaction.",
        &[WINDOWS, TIERS, LEVELS, UNIFIED],
    )?;
    let settings = || SETTINGS.iter().filter(|(.., classes)| classes.is_empty() || classes.contains(&class));
    properties::check_keys(class, entries, &settings().map(|setting| setting.0).collect::<Vec<_>>())?;
    if class != UNIFIED {
        entries.entry("min_threshold".into()).or_insert("4".into());
        entries.entry("max_threshold".into()).or_insert("32".into());
    }
    for (name, value, text) in
        settings().filter_map(|(name, value, _)| Some((name, value, entries.get(*name)?)))
    {
        match value {
            Value::Flag => _ = flag(name, text)?,
            Value::Count => _ = within(name, text, 0i64.., "a whole number that is not negative")?,
            Value::Ratio => _ = within(name, text, 0.0.., "a number that is not negative")?,
            Value::Other => {}
        }
    }
    let get = |name, default| entries.get(name).map_or(default, String::as_str);
    let min_threshold = within("min_threshold", get("min_threshold", "4"), 2.., "a number from 2")?;
    let max_threshold =
        within("max_threshold", get("max_threshold", "32"), min_threshold.., "a number from min_threshold")?;
    let units = [("MINUTES", 60), ("HOURS", 3600), ("DAYS", 86_400)];
    let unit = one_of("compaction_window_unit", get("compaction_window_unit", "DAYS"), &units)?;
    let size = within(
        "compaction_window_size",
        get("compaction_window_size", "1"),
        1..=i32::MAX as u64,
        "a number from 1",
    )?;
    let resolutions =
        [("SECONDS", 1), ("MILLISECONDS", 1000), ("MICROSECONDS", 1_000_000), ("NANOSECONDS", 1_000_000_000)];
    let ticks_per_second =
        one_of("timestamp_resolution", get("timestamp_resolution", "MICROSECONDS"), &resolutions)?;
    Ok(Compaction {
        enabled: flag("enabled", get("enabled", "true"))?,
        min_threshold,
        max_threshold,
        windows: (class == WINDOWS).then_some(TimeWindows { length_seconds: unit * size, ticks_per_second }),
    })
}
