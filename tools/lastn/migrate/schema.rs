//! Reads a keyspace's definitions from Cassandra's `DESCRIBE`, and creates them on the target.

use std::collections::BTreeMap;

use lastn::unstable::cql::{self, quote_name};
use lastn::unstable::query::ONE_REPLICA;
use lastn::unstable::{error, types};
use lastn::{Error, ErrorKind, Result};

use crate::connect::{Client, with_message};
use crate::display;

struct Definition {
    kind: String,
    name: String,
    statement: String,
}

/// The keyspace's definitions, in an order in which they can be created.
pub struct Definitions(Vec<Definition>);

pub fn read(source: &mut Client, keyspace: &str) -> Result<Definitions> {
    let described = source.select(&format!("DESCRIBE KEYSPACE {}", quote_name(keyspace)), |row| Definition {
        kind: row.text(1),
        name: row.text(2),
        statement: runnable(&row.text(3)),
    });
    described.map(Definitions).map_err(|error| match error.kind() {
        ErrorKind::Syntax => {
            with_message(&error, "the source cannot DESCRIBE; migrate needs Cassandra 4.0 or later")
        }
        _ => with_message(&error, format_args!("{}: {error}", source.address)),
    })
}

/// Cassandra describes a table with COMPACT STORAGE inside a comment. If it has no clustering column, the description
/// still gives the order of a hidden one.
fn runnable(described: &str) -> String {
    let commented = described.strip_prefix("/*").and_then(|rest| rest.strip_suffix("*/"));
    let Some(statement) = commented.and_then(|it| Some(&it[it.find("CREATE TABLE")?..])) else {
        return described.into();
    };
    let has_column = statement.lines().any(|line| line.trim_start().starts_with("column1 "));
    if has_column { statement.into() } else { statement.replace("AND CLUSTERING ORDER BY (column1 ASC)", "") }
}

/// Fails unless the source uses the same tokens as lastn, and is another server than the target.
pub fn check_servers(source: &mut Client, target: &mut Client) -> Result<()> {
    let read = |client: &mut Client| {
        let rows = client.select("SELECT host_id, partitioner FROM system.local", |row| {
            (row.bytes(0).map(Vec::from), row.text(1))
        });
        rows.map(|mut rows| rows.pop().unwrap_or_default())
    };
    let ((source_id, partitioner), (target_id, _)) = (read(source)?, read(target)?);
    if !partitioner.ends_with("Murmur3Partitioner") {
        return Err(error::config(format_args!(
            "the source uses {partitioner}, and only Murmur3Partitioner can be read"
        )));
    }
    if source_id == target_id {
        return Err(error::config(
            "--from names the server that is to be written; name that one with --connect",
        ));
    }
    Ok(())
}

/// Creates or alters the keyspace to have one replica. The source's replication would promise copies that
/// lastn does not keep, and writes at `QUORUM` would be refused.
fn create_keyspace(target: &mut Client, keyspace: &str) -> Result<()> {
    let query = "SELECT keyspace_name, replication FROM system_schema.keyspaces";
    let keyspaces = target.select(query, |row| {
        let factors = types::entries(row.bytes(1).unwrap_or_default()).filter(|(key, _)| *key != b"class");
        (row.text(0), factors.map(|(_, factor)| factor).eq([b"1"]))
    })?;
    let verb = match keyspaces.iter().find(|(name, _)| name == keyspace) {
        Some((_, true)) => return Ok(()),
        Some((_, false)) => "ALTER KEYSPACE",
        None => "CREATE KEYSPACE IF NOT EXISTS",
    };
    target.run(&format!("{verb} {} WITH replication = {ONE_REPLICA}", quote_name(keyspace))).map(drop)
}

impl Definitions {
    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|definition| definition.kind == "table").map(|definition| &*definition.name)
    }

    /// Creates what the target lacks, and returns the tables that it refused. Rows need only their table, so a failure
    /// to create anything else in the keyspace is a warning.
    pub fn create(&self, target: &mut Client, keyspace: &str) -> Result<BTreeMap<String, Error>> {
        let mut refused = BTreeMap::new();
        if target.is_lastn() {
            create_keyspace(target, keyspace).map_err(|error| {
                with_message(&error, format_args!("cannot give the keyspace {keyspace} one replica: {error}"))
            })?;
        }
        for Definition { kind, name, statement } in &self.0 {
            let noun = cql::tokens(statement).find(|word| word.is(kind));
            let (start, rest) = statement.split_at(noun.map_or(0, |noun| noun.offset + noun.text.len()));
            let guard = if noun.is_some() { " IF NOT EXISTS" } else { "" };
            match target.run(&format!("{start}{guard}{rest}")) {
                Ok(_) => {}
                Err(error) if matches!(&**kind, "keyspace" | "table") || error.kind() == ErrorKind::Io => {
                    let error =
                        with_message(&error, format_args!("cannot create the {kind} {name}: {error}"));
                    if kind != "table" || error.kind() == ErrorKind::Io {
                        return Err(error);
                    }
                    refused.insert(name.clone(), error);
                }
                Err(error) => {
                    display::warn(format_args!("the {} {name} is left out: {error}", kind.replace('_', " ")))
                }
            }
        }
        Ok(refused)
    }
}
