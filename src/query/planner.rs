//! What planning a statement looks up and gathers.

use std::fmt::Display;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::context::unauthorized;
use super::expression::Term;
use super::{ColumnSpec, system};
use crate::cql::ast::{Expr, Marker, Name};
use crate::error::{Result, invalid};
use crate::schema::{Keyspace, Permission, Resource, Schema, Table};
use crate::types::DataType;

pub struct Planner<'a> {
    pub schema: &'a Schema,
    pub zone: &'a TimeZone,
    pub current_keyspace: Option<&'a str>,
    /// Whether the statement means something else under another USE.
    pub used_current_keyspace: bool,
    /// By marker, each set when its marker is compiled.
    pub variables: Vec<Option<ColumnSpec>>,
    pub permissions: Vec<(Permission, Resource)>,
}

impl Planner<'_> {
    fn keyspace_of(&mut self, name: &Name) -> Result<String> {
        self.used_current_keyspace |= name.keyspace.is_none();
        keyspace_of(name, self.current_keyspace)
    }

    /// A table, and the permission that the statement needs on it. Anyone may read a system table.
    pub fn table(&mut self, name: &Name, permission: Permission) -> Result<Arc<Table>> {
        let keyspace = self.keyspace_of(name)?;
        let table = find_table(self.schema, &keyspace, &name.name)?.clone();
        if permission != Permission::Select {
            check_not_system(&keyspace)?;
        }
        let needed = (permission, Resource::Table(keyspace, name.name.clone()));
        if !system::is_system(&table.keyspace) && !self.permissions.contains(&needed) {
            self.permissions.push(needed);
        }
        Ok(table)
    }

    pub fn declare(
        &mut self,
        marker: &Marker,
        table: &Table,
        name: &dyn Display,
        data_type: &DataType,
    ) -> Term {
        self.variables[marker.index] = Some(ColumnSpec::new(
            table,
            marker.name.clone().unwrap_or_else(|| name.to_string()),
            data_type.clone(),
        ));
        Term::Marker(marker.index)
    }

    /// If the expression is a marker without a name of its own, gives it this one.
    pub fn rename(&mut self, expr: &Expr, name: &str) {
        if let Expr::Marker(Marker { index, name: None }) = expr
            && let Some(variable) = &mut self.variables[*index]
        {
            variable.name = name.to_owned();
        }
    }
}

pub fn keyspace_of(name: &Name, current: Option<&str>) -> Result<String> {
    match name.keyspace.as_deref().or(current) {
        Some(keyspace) => Ok(keyspace.to_owned()),
        None => refuse!("{0} is in no keyspace; write keyspace.{0}, or run USE first", name.name),
    }
}

pub fn check_not_system(keyspace: &str) -> Result<()> {
    match system::is_system(keyspace) {
        true => {
            Err(unauthorized(format_args!("the keyspace {keyspace} belongs to the server, and is read-only")))
        }
        false => Ok(()),
    }
}

/// A user's keyspace or a system one.
pub fn find_keyspace<'a>(schema: &'a Schema, name: &str) -> Result<&'a Keyspace> {
    schema.keyspaces.get(name).or_else(|| system::keyspaces().get(name)).ok_or_else(|| {
        invalid(format_args!(
            "there is no keyspace {name}{}",
            suggestion(name, schema.keyspaces.keys().map(String::as_str))
        ))
    })
}

pub fn find_table<'a>(schema: &'a Schema, keyspace: &str, name: &str) -> Result<&'a Arc<Table>> {
    let tables = &find_keyspace(schema, keyspace)?.tables;
    tables.get(name).ok_or_else(|| {
        invalid(format_args!(
            "there is no table {keyspace}.{name}{}",
            suggestion(name, tables.keys().map(String::as_str))
        ))
    })
}

pub fn column_index(table: &Table, name: &str) -> Result<usize> {
    let names = || table.columns.iter().map(|column| column.name.as_str());
    names().position(|known| known == name).ok_or_else(|| {
        let holder = if table.partition_key_len == 0 { "the subquery" } else { &table.name };
        invalid(format_args!("{holder} has no column {name}{}", suggestion(name, names())))
    })
}

/// The end of a message that offers the nearest known name, or nothing.
pub fn suggestion<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> String {
    let lowercase = unknown.to_lowercase();
    let comparable = known.filter(|name| name.len() < 100 && name.len().abs_diff(unknown.len()) <= 2);
    let distances = comparable.map(|name| (strsim::osa_distance(&name.to_lowercase(), &lowercase), name));
    match distances.min().filter(|(distance, _)| *distance <= (unknown.len() / 3).min(2)) {
        Some((_, nearest)) => format!("; did you mean {}?", crate::types::quote_name(nearest)),
        None => String::new(),
    }
}
