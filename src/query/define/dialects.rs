//! The table options of Cassandra 2 and 3 and of ScyllaDB, which Cassandra 5.0 does not have.
//!
//! One that has a successor is turned into that. One that means nothing here is kept as it was written, for DESCRIBE to show.
//! One that promises something which lastn would not do is refused.

use super::properties::{self, Entries, one_of};
use crate::error::{Result, config};
use crate::schema::{Property, Table};
use crate::types::DataType;

/// The options that have no effect, each with the type of its value. `None` stands for a map.
pub const INERT: [(&str, Option<DataType>); 10] = [
    ("dclocal_read_repair_chance", Some(DataType::Double)),
    ("index_interval", Some(DataType::Int)),
    ("nodesync", None),
    ("paxos_grace_seconds", Some(DataType::Int)),
    ("populate_io_cache_on_flush", Some(DataType::Boolean)),
    ("read_repair_chance", Some(DataType::Double)),
    ("replicate_on_write", Some(DataType::Boolean)),
    ("synchronous_updates", Some(DataType::Boolean)),
    ("tablets", None),
    ("tombstone_gc", None),
];

/// Returns the value as Cassandra 5.0 would write it, or `None` if the option has been dealt with.
pub fn translate(table: &mut Table, name: &str, value: &Property) -> Result<Option<Property>> {
    if let Some((_, data_type)) = INERT.iter().find(|(known, _)| *known == name) {
        table.options.declared.insert(name.into(), inert(name, data_type.as_ref(), value)?);
        return Ok(None);
    }
    let unsupported = |feature: &str| Err(config(format_args!("{feature}; leave out {name}")));
    let is = |entries: &Entries, key: &str, text: &str| {
        entries.get(key).is_some_and(|it| it.eq_ignore_ascii_case(text))
    };
    Ok(Some(match (name, value) {
        ("caching", Property::Text(text)) => Property::Map(old_caching(text)?),
        ("compression", Property::Map(entries)) => Property::Map(compression(entries.clone())?),
        ("cdc", Property::Map(entries)) if is(entries, "enabled", "true") => {
            return unsupported("lastn keeps no table of changes, and follows writes with SELECT … TAIL");
        }
        ("cdc", Property::Map(_)) => Property::Text("false".into()),
        ("per_partition_rate_limit", Property::Map(entries)) if entries.is_empty() => return Ok(None),
        ("per_partition_rate_limit", _) => {
            return unsupported("lastn does not limit the rate of a partition");
        }
        ("scylla_encryption_options", Property::Map(entries)) if is(entries, "key_provider", "none") => {
            return Ok(None);
        }
        ("scylla_encryption_options", _) => {
            return unsupported("lastn does not encrypt its files, so encrypt the disk");
        }
        _ => value.clone(),
    }))
}

fn inert(name: &str, data_type: Option<&DataType>, value: &Property) -> Result<Property> {
    let Some(data_type) = data_type else {
        let entries = properties::entries(name, value)?;
        if let Some(mode) = entries.get("mode").filter(|_| name == "tombstone_gc") {
            one_of("mode", mode, &["timeout", "repair", "immediate", "disabled"].map(|mode| (mode, ())))?;
        }
        return Ok(value.clone());
    };
    let wire = data_type.parse_text(properties::text(name, value)?, &jiff::tz::TimeZone::UTC);
    let wire = wire.ok().filter(|wire| !wire.is_empty());
    let wire =
        wire.ok_or_else(|| properties::malformed(format_args!("{name} takes a value of type {data_type}")))?;
    Ok(Property::Text(data_type.to_literal(&wire)))
}

/// Whether `tombstone_gc` asks for tombstones to be kept for ever. Its other modes allow what `gc_grace_seconds` does.
pub fn keeps_tombstones(table: &Table) -> bool {
    let Some(Property::Map(entries)) = table.options.declared.get("tombstone_gc") else { return false };
    entries.get("mode").is_some_and(|mode| mode.eq_ignore_ascii_case("disabled"))
}

/// Cassandra 2.0 took one word, and 2.1 a string of JSON.
fn old_caching(text: &str) -> Result<Entries> {
    if let Ok(entries) = serde_json::from_str(text) {
        return Ok(entries);
    }
    let words = [
        ("ALL", ["ALL", "ALL"]),
        ("KEYS_ONLY", ["ALL", "NONE"]),
        ("ROWS_ONLY", ["NONE", "ALL"]),
        ("NONE", ["NONE", "NONE"]),
    ];
    let [keys, rows] = one_of("caching", text, &words)?;
    Ok([("keys".into(), keys.into()), ("rows_per_partition".into(), rows.into())].into())
}

fn compression(mut entries: Entries) -> Result<Entries> {
    entries.remove("crc_check_chance");
    for (old, new) in [("sstable_compression", "class"), ("chunk_length_kb", "chunk_length_in_kb")] {
        match entries.remove(old) {
            Some(_) if entries.contains_key(new) => {
                return Err(config(format_args!("compression takes either {old} or {new}")));
            }
            Some(value) if value.is_empty() => return Ok(Entries::new()),
            value => entries.extend(value.map(|value| (new.into(), value))),
        }
    }
    Ok(entries)
}
