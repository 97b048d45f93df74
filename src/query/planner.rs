//! The state that is collected while one statement is planned: its bind markers and the permissions it needs.

use std::any::Any;
use std::cell::Cell;
use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;

use super::Context;
use super::lookup::{check_not_system, is_system, keyspace_of, no_such_keyspace, table_in};
use super::shards::{self, Origin};
use super::{ColumnSpec, system};
use crate::cql::ast::{Expr, Marker, Name};
use crate::error::Result;
use crate::schema::{Keyspace, Permission, Resource, Schema, Table};
use crate::storage::Budget;
use crate::types::DataType;

const SENT_PLANS_MAX: usize = 512;
/// A longer statement has its values written out, and will not come again.
const SENT_PLAN_BYTES_MAX: usize = 16 << 10;

pub struct Planner<'a> {
    pub schema: &'a Schema,
    pub zone: &'a TimeZone,
    pub current_keyspace: Option<&'a str>,
    /// Whether the statement means something else under another USE.
    pub used_current_keyspace: bool,
    /// The name and type of each bind marker. An entry is set when the expression that holds its marker is
    /// compiled.
    pub variables: Vec<Option<ColumnSpec>>,
    /// The permissions that a caller must have to run the statement.
    pub permissions: Vec<(Permission, Resource)>,
    /// Whether the statement uses one of lastn's additions to CQL, so that Cassandra would refuse it.
    pub is_extension: bool,
    pub budget: Budget<'a>,
    pub steps: Cell<u64>,
}

impl<'a> Planner<'a> {
    /// For a statement that lastn has made, or that another node has checked. It needs no ALLOW FILTERING.
    pub fn trusting(schema: &'a Schema, keyspace: &'a str, zone: &'a TimeZone, markers: usize) -> Self {
        Self {
            schema,
            zone,
            current_keyspace: Some(keyspace),
            used_current_keyspace: false,
            variables: vec![None; markers],
            permissions: Vec::new(),
            is_extension: true,
            budget: Budget::UNLIMITED,
            steps: Default::default(),
        }
    }

    /// Keeps the statement that has been planned, for other nodes to plan too.
    pub fn origin<T>(&self, statement: T) -> Origin<T> {
        Origin::new(statement, self.zone.clone(), self.variables.len())
    }

    /// Plans what another node has sent, unless that has been done lately.
    pub fn plan_sent<T: DeserializeOwned, P: Any + Send + Sync>(
        context: &Context,
        origin: &Bytes,
        plan: impl FnOnce(&mut Planner, T) -> Result<P>,
    ) -> Result<Arc<P>> {
        let (plans, key) = (&context.node.sent_plans, (context.schema.revision, origin.clone()));
        if let Some(known) = plans.lock().get(&key).cloned().and_then(|known| known.downcast().ok()) {
            return Ok(known);
        }
        let (statement, keyspace, zone, markers) = shards::decode_origin(context, origin)?;
        let planned =
            Arc::new(plan(&mut Planner::trusting(context.schema, &keyspace, &zone, markers), statement)?);
        if origin.len() <= SENT_PLAN_BYTES_MAX {
            let mut plans = plans.lock();
            if plans.len() >= SENT_PLANS_MAX {
                plans.clear();
            }
            plans.insert(key, planned.clone());
        }
        Ok(planned)
    }

    /// Charges one expression on this table to the budget. To find a column takes a pass over them.
    pub fn charge(&self, table: &Table) -> Result<()> {
        self.budget.charge(&self.steps, 2 + table.columns.len() as u64 / 64)
    }

    fn keyspace_of(&mut self, name: &Name) -> Result<String> {
        self.used_current_keyspace |= name.keyspace.is_none();
        keyspace_of(name, self.current_keyspace)
    }

    /// Finds a table, and records the permission that the statement needs on it. Anyone may read a system
    /// table, and no one may change one. A rollup shows its source's data, so reading it needs SELECT on both.
    pub fn table(&mut self, name: &Name, permission: Permission) -> Result<Arc<Table>> {
        let keyspace = self.keyspace_of(name)?;
        let table = find_table(self.schema, &keyspace, &name.name)?.clone();
        if permission != Permission::Select {
            check_not_system(self.schema, &keyspace)?;
        }
        let source = self.schema.source_of(&table);
        if let Some(source) = source.filter(|_| permission == Permission::Modify) {
            refuse!(
                "{} is a rollup, which lastn keeps by itself; change {} instead",
                table.name,
                source.name
            );
        }
        for table in [&table].into_iter().chain(source.filter(|_| permission == Permission::Select)) {
            let needed = (permission, table.resource());
            if !is_system(self.schema, &table.keyspace) && !self.permissions.contains(&needed) {
                self.permissions.push(needed);
            }
        }
        Ok(table)
    }

    /// Records the type of a bind marker. `name` is used if the marker has no name of its own.
    pub fn declare(&mut self, marker: &Marker, table: &Table, name: &dyn Display, data_type: &DataType) {
        self.variables[marker.index] = Some(ColumnSpec::new(
            table,
            marker.name.clone().unwrap_or_else(|| name.to_string()),
            data_type.clone(),
        ));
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

/// Finds a user keyspace or a system keyspace.
pub fn find_keyspace<'a>(schema: &'a Schema, name: &str) -> Result<&'a Keyspace> {
    let found = schema.keyspaces.get(name).or_else(|| system::keyspaces().get(name));
    found.ok_or_else(|| no_such_keyspace(schema, name))
}

/// Finds a user table or a system table.
pub fn find_table<'a>(schema: &'a Schema, keyspace: &str, name: &str) -> Result<&'a Arc<Table>> {
    table_in(find_keyspace(schema, keyspace)?, name)
}
