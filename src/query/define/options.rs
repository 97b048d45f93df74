//! The options after WITH in CREATE TABLE and ALTER TABLE.
//!
//! Cassandra's options are accepted, validated and shown by DESCRIBE, so that its schemas load. Only a few
//! affect the engine, and those are also copied into the typed fields of `TableOptions`.

use super::properties::{self, Entries, malformed, one_of, within};
use super::{compaction, dialects, retention};
use crate::cql::ast::Properties;
use crate::error::{self, Result};
use crate::schema::{Property, TTL_SECONDS_MAX, Table};
use crate::types::{DataType, number};

/// Cassandra's options and their defaults, in the order of DESCRIBE. A map is written as
/// `key=value,key=value`.
const DEFAULTS: [(&str, OptionType, &str); 19] = [
    ("additional_write_policy", OptionType::Text, "99p"),
    ("allow_auto_snapshot", OptionType::Boolean, "true"),
    ("bloom_filter_fp_chance", OptionType::Fraction, "0.01"),
    ("caching", OptionType::Map, "keys=ALL,rows_per_partition=NONE"),
    ("cdc", OptionType::Boolean, "false"),
    ("comment", OptionType::Text, ""),
    ("compaction", OptionType::Map, compaction::DEFAULT),
    (
        "compression",
        OptionType::Map,
        "chunk_length_in_kb=16,class=org.apache.cassandra.io.compress.LZ4Compressor",
    ),
    ("memtable", OptionType::Text, "default"),
    ("crc_check_chance", OptionType::Fraction, "1.0"),
    ("default_time_to_live", OptionType::Count, "0"),
    ("extensions", OptionType::Map, ""),
    ("gc_grace_seconds", OptionType::Count, "864000"),
    ("incremental_backups", OptionType::Boolean, "true"),
    ("max_index_interval", OptionType::Count, "2048"),
    ("memtable_flush_period_in_ms", OptionType::Count, "0"),
    ("min_index_interval", OptionType::Count, "128"),
    ("read_repair", OptionType::Text, "BLOCKING"),
    ("speculative_retry", OptionType::Text, "99p"),
];

#[derive(Clone, Copy, PartialEq)]
enum OptionType {
    Text,
    Boolean,
    Fraction,
    Count,
    Map,
}

fn default(option_type: OptionType, text: &str) -> Property {
    if option_type != OptionType::Map {
        return Property::Text(text.into());
    }
    let entries = text.split(',').filter_map(|entry| entry.split_once('='));
    Property::Map(entries.map(|(key, value)| (key.into(), value.into())).collect())
}

/// The name, type and value of every option, defaults included. `retention` and the options of other dialects come
/// last, if they are set.
pub fn shown_options(table: &Table) -> impl Iterator<Item = (&'static str, DataType, Property)> {
    let declared = &table.options.declared;
    let retention = declared.contains_key("retention").then_some(("retention", OptionType::Map, ""));
    let texts = || DataType::map(DataType::Text, DataType::Text, true);
    let inert = dialects::INERT.into_iter().filter_map(move |(name, data_type)| {
        Some((name, data_type.unwrap_or_else(texts), declared.get(name)?.clone()))
    });
    let own = DEFAULTS.into_iter().chain(retention).map(move |(name, option_type, text)| {
        let data_type = match option_type {
            OptionType::Text => DataType::Text,
            OptionType::Boolean => DataType::Boolean,
            OptionType::Fraction => DataType::Double,
            OptionType::Count => DataType::Int,
            OptionType::Map => texts(),
        };
        (name, data_type, declared.get(name).cloned().unwrap_or_else(|| default(option_type, text)))
    });
    own.chain(inert)
}

/// Adds the defaults that depend on a new table's compaction class. Cassandra gives levelled tables a smaller
/// Bloom filter.
pub fn with_class_defaults(mut given: Properties) -> Properties {
    let is_levelled = |value: &Property| matches!(value, Property::Map(map) if map.get("class").is_some_and(|it| it.ends_with(compaction::LEVELS)));
    if given.iter().any(|(_, value)| is_levelled(value)) {
        given.insert(0, ("bloom_filter_fp_chance".into(), Property::Text("0.1".into())));
    }
    given
}

/// Sets the given options, and leaves the others as they are.
pub fn configure(table: &mut Table, given: &Properties) -> Result<()> {
    for (name, value) in given {
        let Some(value) = &dialects::translate(table, name, value)? else { continue };
        if name == "retention" {
            retention::configure(table, properties::entries(name, value)?)?;
            continue;
        }
        let Some((_, option_type, text)) = DEFAULTS.into_iter().find(|(known, ..)| known == name) else {
            return Err(properties::unknown(
                name,
                DEFAULTS.iter().map(|option| option.0).chain(["retention"]),
            ));
        };
        let value = match option_type {
            OptionType::Map => {
                Property::Map(map_option(table, name, properties::entries(name, value)?.clone())?)
            }
            OptionType::Boolean => Property::Text(properties::boolean(name, value)?.to_string()),
            _ => Property::Text(plain_option(table, name, option_type, properties::text(name, value)?)?),
        };
        if value == default(option_type, text) {
            table.options.declared.remove(name);
        } else {
            table.options.declared.insert(name.clone(), value);
        }
    }
    let count = |wanted| match shown_options(table).find(|option| option.0 == wanted) {
        Some((.., Property::Text(text))) => text.parse().unwrap_or(0),
        _ => 0,
    };
    if !(1..=count("max_index_interval")).contains(&count("min_index_interval")) {
        return Err(error::config("min_index_interval must be from 1 to max_index_interval"));
    }
    table.options.gc_grace_seconds =
        if dialects::keeps_tombstones(table) { i32::MAX as u32 } else { count("gc_grace_seconds") };
    ensure!(
        table.options.default_ttl_seconds == 0 || !table.has_counters(),
        "counters cannot expire, so drop default_time_to_live"
    );
    Ok(())
}

/// Validates and applies an option that has one value, and returns that value as DESCRIBE shows it.
fn plain_option(table: &mut Table, name: &str, option_type: OptionType, text: &str) -> Result<String> {
    if (option_type == OptionType::Count && text.parse::<i32>().is_err())
        || (option_type == OptionType::Fraction && text.parse::<f64>().is_err())
    {
        return Err(malformed(format_args!(
            "{name} takes {}",
            if option_type == OptionType::Count { "an integer" } else { "a number" }
        )));
    }
    let options = &mut table.options;
    let count = |most| within(name, text, 0..=most, &format!("a number from 0 to {most}"));
    Ok(match name {
        "default_time_to_live" => {
            options.default_ttl_seconds = count(TTL_SECONDS_MAX)?;
            options.default_ttl_seconds.to_string()
        }
        "bloom_filter_fp_chance" => {
            options.bloom_filter_fp_chance = within(name, text, 6.8e-5..=1.0, "a number from 0.000068 to 1")?;
            number::float_text(options.bloom_filter_fp_chance)
        }
        "crc_check_chance" => number::float_text(within(name, text, 0.0..=1.0, "a number from 0 to 1")?),
        "speculative_retry" | "additional_write_policy" => retry_policy(text).ok_or_else(|| {
            error::config(format_args!(
                "{name} takes NEVER, ALWAYS, a percentile such as 99p, or a time such as 50ms"
            ))
        })?,
        "read_repair" => one_of(name, text, &[("BLOCKING", "BLOCKING"), ("NONE", "NONE")])?.into(),
        _ if option_type == OptionType::Count => count(i32::MAX as u32)?.to_string(),
        _ => text.into(),
    })
}

/// Cassandra's canonical spelling of a speculative retry policy, or `None` if the text is not one.
fn retry_policy(text: &str) -> Option<String> {
    let simple = |text: &str| {
        let amount =
            |unit| text.trim().strip_suffix(unit)?.parse::<f64>().ok().filter(|amount| *amount >= 0.0);
        let percentile = amount("PERCENTILE").or(amount("P")).filter(|share| *share > 0.0 && *share < 100.0);
        percentile
            .map(|share| format!("{share}p"))
            .or(amount("MS").map(|millis| format!("{}ms", millis as i32)))
    };
    match text.to_ascii_uppercase().as_str() {
        "NONE" | "NEVER" => Some("NEVER".into()),
        "ALWAYS" => Some("ALWAYS".into()),
        upper => match upper.split_once('(') {
            Some((choice @ ("MIN" | "MAX"), pair)) => {
                let (first, second) = pair.strip_suffix(')')?.split_once(',')?;
                Some(format!("{choice}({},{})", simple(first)?, simple(second)?))
            }
            _ => simple(upper),
        },
    }
}

/// Validates and applies an option whose value is a map, and returns that map as DESCRIBE shows it.
fn map_option(table: &mut Table, name: &str, mut entries: Entries) -> Result<Entries> {
    match name {
        "compaction" => table.options.compaction = compaction::check(&mut entries)?,
        "caching" => {
            properties::check_keys(name, &entries, &["keys", "rows_per_partition", "enabled"])?;
            for key in ["keys", "rows_per_partition"] {
                let value = entries.entry(key.into()).or_insert("NONE".into());
                if key == "keys" || value.parse::<u32>().is_err() {
                    *value = one_of(key, value, &[("ALL", "ALL"), ("NONE", "NONE")])?.into();
                }
            }
        }
        "compression" => return compression(entries),
        _ => entries.clear(),
    }
    Ok(entries)
}

/// Validates the `compression` option. It is only shown back, and does not change how blocks are stored.
fn compression(mut entries: Entries) -> Result<Entries> {
    let is_enabled = entries
        .remove("enabled")
        .map_or(Ok(!entries.is_empty()), |text| properties::flag("enabled", &text))?;
    if !is_enabled {
        return Ok([("enabled".into(), "false".into())].into());
    }
    let classes = [
        "LZ4Compressor",
        "SnappyCompressor",
        "DeflateCompressor",
        "ZstdCompressor",
        "NoopCompressor",
        "LZ4WithDictsCompressor",
        "ZstdWithDictsCompressor",
    ];
    properties::class("compression", &mut entries, "org.apache.cassandra.io.compress.", &classes)?;
    let keys = [
        "class",
        "chunk_length_in_kb",
        "min_compress_ratio",
        "compression_level",
        "lz4_compressor_type",
        "lz4_high_compressor_level",
    ];
    properties::check_keys("compression", &entries, &keys)?;
    let chunk = entries.entry(keys[1].into()).or_insert("16".into());
    if !chunk.parse().is_ok_and(u32::is_power_of_two) {
        return Err(error::config("chunk_length_in_kb takes a power of two"));
    }
    Ok(entries)
}
