//! Looks up keyspaces, tables, columns and types by name, with errors that suggest the nearest known name.
//!
//! The system tables are built from CQL by code that uses these functions, so this file knows the system
//! keyspaces only by name. `planner::find_keyspace` and `planner::find_table` search them too.

use std::sync::Arc;

use super::context::unauthorized;
use crate::cql::ast::Name;
use crate::error::{Error, Result, invalid};
use crate::schema::{Keyspace, Schema, Table};
use crate::types::UserType;

/// Whether Cassandra calls this keyspace virtual, and so lists it in `system_virtual_schema`.
pub fn is_virtual(keyspace: &str) -> bool {
    matches!(keyspace, "system_views" | "system_virtual_schema")
}

/// A store may have a keyspace of its own from before the name was taken.
pub fn is_system(schema: &Schema, keyspace: &str) -> bool {
    (is_virtual(keyspace) || matches!(keyspace, "system" | "system_auth" | "system_schema" | "system_traces"))
        && !schema.keyspaces.contains_key(keyspace)
}

pub fn check_not_system(schema: &Schema, keyspace: &str) -> Result<()> {
    match is_system(schema, keyspace) {
        true => {
            Err(unauthorized(format_args!("the keyspace {keyspace} belongs to the server, and is read-only")))
        }
        false => Ok(()),
    }
}

/// The keyspace that a name is qualified with, or else the current keyspace.
pub fn keyspace_of(name: &Name, current: Option<&str>) -> Result<String> {
    match name.keyspace.as_deref().or(current) {
        Some(keyspace) => Ok(keyspace.to_owned()),
        None => refuse!("{0} is in no keyspace; write keyspace.{0}, or run USE first", name.name),
    }
}

pub fn find_user_keyspace<'a>(schema: &'a Schema, name: &str) -> Result<&'a Keyspace> {
    schema.keyspaces.get(name).ok_or_else(|| no_such_keyspace(schema, name))
}

pub fn no_such_keyspace(schema: &Schema, name: &str) -> Error {
    let known = schema.keyspaces.keys().map(String::as_str);
    invalid(format_args!("there is no keyspace {name}{}", suggestion(name, known)))
}

pub fn find_user_table<'a>(schema: &'a Schema, keyspace: &str, name: &str) -> Result<&'a Arc<Table>> {
    table_in(find_user_keyspace(schema, keyspace)?, name)
}

pub fn table_in<'a>(keyspace: &'a Keyspace, name: &str) -> Result<&'a Arc<Table>> {
    keyspace.tables.get(name).ok_or_else(|| {
        invalid(format_args!(
            "there is no table {}.{name}{}",
            keyspace.name,
            suggestion(name, keyspace.tables.keys().map(String::as_str))
        ))
    })
}

/// Finds the table that has an index of this name.
pub fn index_owner<'a>(keyspace: &'a Keyspace, index: &str) -> Result<&'a Table> {
    let mut tables = keyspace.tables.values().map(|table| &**table);
    let owner = tables.find(|table| table.indexes.iter().any(|known| known.name == index));
    owner.ok_or_else(|| invalid(format_args!("there is no index {}.{index}", keyspace.name)))
}

/// Finds a user type. The system keyspaces have none.
pub fn find_type<'a>(schema: &'a Schema, keyspace: &str, name: &str) -> Result<&'a Arc<UserType>> {
    let types =
        if is_system(schema, keyspace) { None } else { Some(&find_user_keyspace(schema, keyspace)?.types) };
    types.and_then(|types| types.get(name)).ok_or_else(|| {
        // The parser takes a misspelled built-in type for a user type, so the common ones are suggested too.
        let built_in = ["text", "int", "bigint", "boolean", "double", "timestamp"];
        let known = types.into_iter().flat_map(|types| types.keys()).map(String::as_str).chain(built_in);
        invalid(format_args!("there is no type {name} in {keyspace}{}", suggestion(name, known)))
    })
}

/// The position of a column in `table.columns`.
pub fn column_index(table: &Table, name: &str) -> Result<usize> {
    let names = || table.columns.iter().map(|column| column.name.as_str());
    names().position(|known| known == name).ok_or_else(|| {
        let holder = if table.partition_key_len == 0 { "the subquery" } else { &table.name };
        invalid(format_args!("{holder} has no column {name}{}", suggestion(name, names())))
    })
}

pub fn field_position(of: &UserType, field: &str) -> Result<usize> {
    let names = || of.fields.iter().map(|(name, _)| name.as_str());
    names().position(|name| name == field).ok_or_else(|| {
        invalid(format_args!("type {} has no field {field}{}", of.name, suggestion(field, names())))
    })
}

/// Returns `; did you mean …?` for the end of an error message, or an empty string if no known name is close.
pub fn suggestion<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> String {
    let lowercase = unknown.to_lowercase();
    let comparable = known.filter(|name| name.len() < 100 && name.len().abs_diff(unknown.len()) <= 2);
    let distances = comparable.map(|name| (strsim::osa_distance(&name.to_lowercase(), &lowercase), name));
    match distances.min().filter(|(distance, _)| *distance <= (unknown.len() / 3).min(2)) {
        Some((_, nearest)) => format!("; did you mean {}?", crate::types::quote_name(nearest)),
        None => String::new(),
    }
}
