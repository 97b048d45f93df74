//! Keyspaces, tables, columns, user types and table options.
//!
//! The serde form of these types is part of the manifest's format: add fields with a default, and
//! never rename one.

mod edit;
mod options;
mod role;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

pub use edit::SchemaEdit;
pub use options::{
    Compaction, Property, Retention, RetentionClock, TTL_SECONDS_MAX, TableOptions, TimeWindows,
};
pub use role::{Permission, Resource, Role, Roles};
pub use table::{
    Analyzer, Column, ColumnId, ColumnKind, DroppedColumn, Index, IndexTarget, Rollup, Table, TableId,
};

use crate::types::UserType;

/// Its maps are persistent: a copy shares all that it does not change. So to copy a schema, to change it and to find
/// what has changed each cost as much among thousands of tables as among a few.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub keyspaces: OrdMap<String, Keyspace>,
    /// The id of the newest table, dropped or not.
    pub last_table_id: TableId,
    #[serde(default)]
    pub roles: Roles,
    /// Whether every server of this store asks its clients to log in, whatever flags it is started with.
    #[serde(default)]
    pub requires_login: bool,
    /// How many times it has been changed.
    #[serde(default)]
    pub revision: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keyspace {
    pub name: String,
    pub replication: BTreeMap<String, String>,
    pub durable_writes: bool,
    /// ScyllaDB's option of this name, which only DESCRIBE shows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tablets: BTreeMap<String, String>,
    pub tables: OrdMap<String, Arc<Table>>,
    pub types: BTreeMap<String, Arc<UserType>>,
}

impl Schema {
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.keyspaces.values().flat_map(|keyspace| keyspace.tables.values())
    }

    /// The table that a rollup summarizes.
    pub fn source_of(&self, table: &Table) -> Option<&Arc<Table>> {
        let source = table.rollup.as_ref()?.source;
        self.keyspaces.get(&table.keyspace)?.tables.values().find(|other| other.id == source)
    }

    /// Whether one of this schema's rollups may have other rows than it had in an earlier schema, though nothing was
    /// written. A row can exist only through a column that is dropped, a type's fields show in `to_json`, and a longer
    /// retention has room for older buckets.
    pub fn outdates_rollup(&self, rollup: &Table, before: &Self) -> bool {
        let old_retention = before
            .keyspaces
            .get(&rollup.keyspace)
            .and_then(|it| it.tables.get(&rollup.name)?.options.retention);
        let loses_column = before.source_of(rollup).zip(self.source_of(rollup)).is_some_and(|(old, new)| {
            old.columns.iter().any(|column| {
                new.columns.iter().all(|it| (it.id, &it.data_type) != (column.id, &column.data_type))
            })
        });
        loses_column || old_retention.is_some_and(|old| Some(old) != rollup.options.retention)
    }

    pub fn rollups_of(&self, source: TableId) -> impl Iterator<Item = &Arc<Table>> {
        self.tables().filter(move |table| table.rollup.as_ref().is_some_and(|it| it.source == source))
    }
}
