//! The rows of the `system_schema` and `system_virtual_schema` tables, from which drivers learn the schema.

use super::{RowBuilder, all_keyspaces};
use crate::query::Context;
use crate::query::define::{map_text, shown_options, target_text};
use crate::query::lookup::is_virtual;
use crate::schema::{ColumnKind, Keyspace, Property, Table};
use crate::types::{pack_elements, pack_entries};

/// Drivers spread requests over as many nodes as this says. In a cluster only one node owns a range, so they are told that.
fn replication<'a>(context: &Context, keyspace: &'a Keyspace) -> Vec<(&'a str, &'a str)> {
    let shown = |(name, value): (&'a String, &'a String)| {
        let is_factor = context.node.cluster.is_some() && value.parse::<u32>().is_ok_and(|factor| factor > 1);
        (name.as_str(), if is_factor { "1" } else { value })
    };
    keyspace.replication.iter().map(shown).collect()
}

pub fn rows(context: &Context, out: &mut RowBuilder) {
    for keyspace in all_keyspaces(context.schema) {
        if is_virtual(&keyspace.name) != is_virtual(&out.table.keyspace) || !out.wants(&[&keyspace.name]) {
            continue;
        }
        let describe = match out.table.name.as_str() {
            "keyspaces" => {
                out.add()
                    .set("keyspace_name", &keyspace.name)
                    .set("durable_writes", [keyspace.durable_writes.into()])
                    .set("replication", pack_entries(replication(context, keyspace)));
                continue;
            }
            "types" => {
                types(keyspace, out);
                continue;
            }
            "tables" => table,
            "columns" => columns,
            "dropped_columns" => dropped_columns,
            "indexes" => indexes,
            _ => return,
        };
        for table in keyspace.tables.values() {
            if out.wants_rows_of(&table.name) {
                describe(table, out);
            }
        }
    }
}

/// An index answers queries from the moment that it exists, so all count as built. The column `table_name` holds the
/// keyspace, as in Cassandra.
pub fn built_indexes(context: &Context, out: &mut RowBuilder) {
    for table in context.schema.tables() {
        for index in &table.indexes {
            out.add().set("table_name", &table.keyspace).set("index_name", &index.name);
        }
    }
}

fn types(keyspace: &Keyspace, out: &mut RowBuilder) {
    for definition in keyspace.types.values() {
        out.add()
            .set("keyspace_name", &keyspace.name)
            .set("type_name", &definition.name)
            .set("field_names", pack_elements(definition.fields.iter().map(|field| &field.0)))
            .set("field_types", pack_elements(definition.fields.iter().map(|field| field.1.to_string())));
    }
}

fn table(table: &Table, out: &mut RowBuilder) {
    // Drivers would take a table with none of these flags to have Cassandra's hidden columns.
    let is_dense = table.is_compact && table.clustering_len > 0;
    let flags = [
        ("compound", !is_dense || table.clustering_len > 1),
        ("counter", table.has_counters()),
        ("dense", is_dense),
    ];
    let flags = flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag));
    out.add_for(table)
        .set("id", table.uuid)
        .set("flags", pack_elements(flags))
        .set("read_repair_chance", 0f64.to_be_bytes())
        .set("dclocal_read_repair_chance", 0f64.to_be_bytes());
    for (name, data_type, value) in shown_options(table) {
        let is_null_by_default =
            matches!(name, "allow_auto_snapshot" | "cdc" | "incremental_backups" | "memtable");
        match value {
            _ if is_null_by_default && !table.options.declared.contains_key(name) => continue,
            // Retention is shown under `extensions`. Drivers would copy a column of its own into the CREATE
            // TABLE statements that they generate.
            Property::Map(entries) if name == "retention" => {
                out.set("extensions", pack_entries([(name, &*map_text(&entries))]))
            }
            Property::Map(entries) => out.set(name, pack_entries(&entries)),
            Property::Text(text) => {
                out.set_some(name, data_type.parse_text(&text, &jiff::tz::TimeZone::UTC).ok())
            }
        };
    }
}

fn columns(table: &Table, out: &mut RowBuilder) {
    for column in &table.columns {
        let (kind, position, order) = match column.kind {
            ColumnKind::PartitionKey { position } => ("partition_key", position as i32, "none"),
            ColumnKind::Clustering { position, descending } => {
                ("clustering", position as i32, if descending { "desc" } else { "asc" })
            }
            ColumnKind::Static => ("static", -1, "none"),
            ColumnKind::Regular => ("regular", -1, "none"),
        };
        out.add_for(table)
            .set("column_name", &column.name)
            .set("column_name_bytes", &column.name)
            .set("clustering_order", order)
            .set("kind", kind)
            .set("position", position.to_be_bytes())
            .set("type", column.data_type.to_string());
    }
}

fn dropped_columns(table: &Table, out: &mut RowBuilder) {
    for (name, dropped) in &table.dropped {
        out.add_for(table)
            .set("column_name", name)
            .set("dropped_time", dropped.unix_millis.to_be_bytes())
            .set("kind", if dropped.is_static { "static" } else { "regular" })
            .set("type", dropped.data_type.to_string());
    }
}

fn indexes(table: &Table, out: &mut RowBuilder) {
    for index in &table.indexes {
        let mut options = index.options.clone();
        options.insert("target".into(), target_text(table, index));
        options.extend(index.class.clone().map(|class| ("class_name".into(), class)));
        out.add_for(table)
            .set("index_name", &index.name)
            .set("kind", if index.class.is_some() { "CUSTOM" } else { "COMPOSITES" })
            .set("options", pack_entries(&options));
    }
}
