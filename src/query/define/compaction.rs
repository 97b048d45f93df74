//! The `compaction` option of a table.
//!
//! The strategies of Cassandra and ScyllaDB are accepted, with their settings. The engine knows only time windows and size
//! tiers. Date tiers run as time windows of their greatest size, and the others as size tiers.

use super::properties::{self, Entries, flag, one_of, within};
use crate::error::Result;
use crate::schema::{Compaction, TimeWindows};

pub const DEFAULT: &str =
    "class=org.apache.cassandra.db.compaction.SizeTieredCompactionStrategy,max_threshold=32,min_threshold=4";

const WINDOWS: &str = "TimeWindowCompactionStrategy";
const TIERS: &str = "SizeTieredCompactionStrategy";
pub const LEVELS: &str = "LeveledCompactionStrategy";
const UNIFIED: &str = "UnifiedCompactionStrategy";
const DATES: &str = "DateTieredCompactionStrategy";
const INCREMENTAL: &str = "IncrementalCompactionStrategy";

/// How the value of a setting is validated.
#[derive(Clone, Copy)]
enum SettingType {
    Flag,
    Count,
    Ratio,
    /// The value is validated where it is read, or is never read.
    Other,
}

/// Each setting, its type, and the classes that take it. An empty list means every class.
const SETTINGS: &[(&str, SettingType, &[&str])] = &[
    ("class", SettingType::Other, &[]),
    ("enabled", SettingType::Flag, &[]),
    ("min_threshold", SettingType::Other, &[]),
    ("max_threshold", SettingType::Other, &[]),
    ("tombstone_threshold", SettingType::Ratio, &[]),
    ("tombstone_compaction_interval", SettingType::Count, &[]),
    ("unchecked_tombstone_compaction", SettingType::Flag, &[]),
    ("only_purge_repaired_tombstones", SettingType::Flag, &[]),
    ("provide_overlapping_tombstones", SettingType::Other, &[]),
    ("log_all", SettingType::Flag, &[]),
    ("bucket_low", SettingType::Ratio, &[TIERS, WINDOWS, LEVELS, DATES, INCREMENTAL]),
    ("bucket_high", SettingType::Ratio, &[TIERS, WINDOWS, LEVELS, DATES, INCREMENTAL]),
    ("min_sstable_size", SettingType::Other, &[]),
    ("compaction_window_unit", SettingType::Other, &[WINDOWS]),
    ("compaction_window_size", SettingType::Other, &[WINDOWS]),
    ("timestamp_resolution", SettingType::Other, &[WINDOWS, DATES]),
    ("base_time_seconds", SettingType::Count, &[DATES]),
    ("max_sstable_age_days", SettingType::Ratio, &[DATES]),
    ("max_window_size_seconds", SettingType::Count, &[DATES]),
    ("cold_reads_to_omit", SettingType::Ratio, &[TIERS]),
    ("enable_optimized_twcs_queries", SettingType::Flag, &[WINDOWS]),
    ("space_amplification_goal", SettingType::Ratio, &[INCREMENTAL]),
    ("expired_sstable_check_frequency_seconds", SettingType::Count, &[WINDOWS, UNIFIED, DATES]),
    ("unsafe_aggressive_sstable_expiration", SettingType::Flag, &[WINDOWS, UNIFIED]),
    ("sstable_size_in_mb", SettingType::Count, &[LEVELS, INCREMENTAL]),
    ("fanout_size", SettingType::Count, &[LEVELS]),
    ("single_sstable_uplevel", SettingType::Flag, &[LEVELS]),
    ("scaling_parameters", SettingType::Other, &[UNIFIED]),
    ("target_sstable_size", SettingType::Other, &[UNIFIED]),
    ("base_shard_count", SettingType::Count, &[UNIFIED]),
    ("sstable_growth", SettingType::Other, &[UNIFIED]),
    ("max_sstables_to_compact", SettingType::Count, &[UNIFIED]),
    ("flush_size_override", SettingType::Other, &[UNIFIED]),
    ("overlap_inclusion_method", SettingType::Other, &[UNIFIED]),
];

/// Validates the map, adds the defaults that DESCRIBE shows, and returns the settings that the engine uses.
pub fn check(entries: &mut Entries) -> Result<Compaction> {
    let class = properties::class(
        "compaction",
        entries,
        "org.apache.cassandra.db.compaction.",
        &[WINDOWS, TIERS, LEVELS, UNIFIED, DATES, INCREMENTAL],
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
            SettingType::Flag => _ = flag(name, text)?,
            SettingType::Count => _ = within(name, text, 0i64.., "a whole number that is not negative")?,
            SettingType::Ratio => _ = within(name, text, 0.0.., "a number that is not negative")?,
            SettingType::Other => {}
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
    let length_seconds = match class {
        WINDOWS => Some(unit * size),
        // Zero stood for no limit. Windows have one size here, so that gets the default.
        DATES => get("max_window_size_seconds", "0").parse().ok().map(|seconds: u64| match seconds {
            0 => 86_400,
            _ => seconds.clamp(60, i32::MAX as u64),
        }),
        _ => None,
    };
    Ok(Compaction {
        enabled: flag("enabled", get("enabled", "true"))?,
        min_threshold,
        max_threshold,
        windows: length_seconds.map(|length_seconds| TimeWindows { length_seconds, ticks_per_second }),
    })
}
