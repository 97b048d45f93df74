//! Parses the `[[stream]]` sections of the settings file, each of which feeds a table from a Kafka topic.

use std::collections::BTreeMap;
use std::str::FromStr;

use lastn::unstable::ingest::TimeColumns;
use lastn::unstable::stream::{self, StreamConfig};
use serde::Deserialize;
use toml::{Table, Value};

use crate::catalog::TableName;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    name: Option<String>,
    brokers: Vec<String>,
    topic: String,
    table: String,
    write_time_from: Option<String>,
    ttl_from: Option<String>,
    epoch_unit: Option<String>,
    date_order: Option<String>,
    decimal_mark: Option<String>,
    client: Option<Value>,
}

pub fn parse(sections: Option<Value>) -> Result<Vec<StreamConfig>, String> {
    let sections = match sections {
        None => return Ok(Vec::new()),
        Some(Value::Array(sections)) => sections,
        Some(_) => return Err("start each stream with [[stream]], in double brackets".into()),
    };
    let numbered = |(section, number)| convert(section).map_err(|fault| format!("stream {number}: {fault}"));
    let configs: Vec<_> = sections.into_iter().zip(1..).map(numbered).collect::<Result<_, _>>()?;
    stream::check(&configs).map(|()| configs).map_err(|fault| fault.to_string())
}

fn convert(section: Value) -> Result<StreamConfig, String> {
    let section =
        Section::deserialize(section).map_err(|fault| fault.to_string().trim().replace('\n', " "))?;
    let TableName { keyspace, table } =
        TableName::parse(&section.table, None).map_err(|it| it.to_string())?;
    Ok(StreamConfig {
        name: section.name.unwrap_or_else(|| format!("{keyspace}.{table}")),
        brokers: section.brokers,
        topic: section.topic,
        keyspace,
        table,
        stamps: TimeColumns { write_time_from: section.write_time_from, ttl_from: section.ttl_from },
        epoch_unit: choice("epoch_unit", section.epoch_unit)?,
        date_order: choice("date_order", section.date_order)?,
        decimal_mark: choice("decimal_mark", section.decimal_mark)?,
        client: client_settings(section.client, "stream.client")?,
    })
}

fn choice<T: FromStr<Err = &'static str>>(name: &str, text: Option<String>) -> Result<Option<T>, String> {
    text.map(|text| text.parse().map_err(|fault| format!("{name}: {fault}"))).transpose()
}

/// Reads a section of settings for librdkafka.
pub fn client_settings(section: Option<Value>, name: &str) -> Result<BTreeMap<String, String>, String> {
    let mut client = BTreeMap::new();
    match section {
        Some(Value::Table(settings)) => flatten("", settings, &mut client)?,
        Some(_) => return Err(format!("put the client's settings under [{name}]")),
        None => {}
    }
    Ok(client)
}

/// Joins nested keys with dots. TOML reads `sasl.username` without quotes as a table in a table, but the
/// Kafka client wants it as one key.
fn flatten(prefix: &str, settings: Table, out: &mut BTreeMap<String, String>) -> Result<(), String> {
    for (key, value) in settings {
        let key = format!("{prefix}{key}");
        match value {
            Value::Table(inner) => flatten(&format!("{key}."), inner, out)?,
            Value::Array(_) => return Err(format!("{key:?} takes a single value")),
            Value::String(text) => drop(out.insert(key, text)),
            other => drop(out.insert(key, other.to_string())),
        }
    }
    Ok(())
}
