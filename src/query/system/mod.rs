//! The system tables, which drivers and tools read to learn about the node and its schema.
//!
//! `tables.cql` defines them. Nothing is stored: their rows are built from the node's state for each read. To
//! add a table, define it there and add an arm to [`rows`].

mod activity;
mod cluster;
mod estimates;
mod node;
mod roles;
mod rollups;
mod schema;
mod streams;
mod views;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

pub use self::node::{TOKEN, address};
pub use self::rollups::RollupStatuses;
use super::Context;
use super::define::build_table;
use super::lookup::is_system;
use super::response::Values;
use super::shards::{self, ReadSpec, shard_task};
use crate::cql::{self, ast};
use crate::error;
use crate::error::Result;
use crate::schema::{Keyspace, Schema, Table};
use crate::storage::Budget;
use crate::storage::{PartitionKey, Partitions, Read, Slice, clustering_key};

const TRACE_WAIT: Duration = Duration::from_secs(1);

/// The system keyspaces. They are not part of the stored schema.
pub fn keyspaces() -> &'static BTreeMap<String, Keyspace> {
    static KEYSPACES: LazyLock<BTreeMap<String, Keyspace>> = LazyLock::new(|| {
        let mut keyspaces = BTreeMap::new();
        for (_, text) in cql::split(include_str!("tables.cql")).statements {
            let table = define(text).expect("the system tables are valid");
            let keyspace = keyspaces.entry(table.keyspace.clone()).or_insert_with(|| Keyspace {
                name: table.keyspace.clone(),
                replication: [("class".into(), "org.apache.cassandra.locator.LocalStrategy".into())].into(),
                durable_writes: true,
                tablets: Default::default(),
                tables: Default::default(),
                types: BTreeMap::new(),
            });
            keyspace.tables.insert(table.name.clone(), table.into());
        }
        keyspaces
    });
    &KEYSPACES
}

/// The user keyspaces and the system keyspaces.
pub fn all_keyspaces(schema: &Schema) -> impl Iterator<Item = &Keyspace> {
    schema.keyspaces.values().chain(keyspaces().values().filter(|it| is_system(schema, &it.name)))
}

fn define(text: &str) -> Option<Table> {
    let ast::Statement::Define(definition) = cql::parse(text).ok()?.0 else { return None };
    let ast::Change::CreateTable(name, layout) = definition.change else { return None };
    let table = build_table(&Schema::default(), &name.keyspace?, &name.name, &layout).ok()?;
    Some(Table { uuid: Md5::digest(format!("{}.{}", table.keyspace, table.name)).into(), ..table })
}

/// Builds the rows of a system table, in any order. Rows that the read does not want may be included, so the
/// caller filters them.
pub fn rows(context: &Context, read: &Read) -> Result<Vec<Values>> {
    let (Some(cluster), task) = (context.cluster(), || SystemRows(ReadSpec::of(read))) else {
        return own_rows(context, read);
    };
    match (read.table.keyspace.as_str(), read.table.name.as_str()) {
        ("system_views", "catalog" | "retention") => Ok(shards::in_all_shards(context, &task())?.concat()),
        // A driver may ask any node for a trace. A node that does not answer has lost its traces, or soon will.
        ("system_traces", _) => {
            let mut rows = own_rows(context, read)?;
            if rows.is_empty() || !matches!(read.partitions, Partitions::Listed([_])) {
                context.require_blocking()?;
                let (members, task) = (cluster.members(), task());
                let budget = Budget { deadline: Instant::now().checked_add(TRACE_WAIT), ..context.budget };
                for other in members.all().filter(|member| Some(member.address) != cluster.address()) {
                    let theirs =
                        shards::in_shards(&Context { budget, ..*context }, [(other.shards[0].0, &task)]);
                    rows.extend(theirs.unwrap_or_default().concat());
                }
            }
            Ok(rows)
        }
        _ => own_rows(context, read),
    }
}

/// The rows of a system table that one shard has, or its node.
#[derive(Serialize, Deserialize)]
pub struct SystemRows(ReadSpec);

shard_task!(SystemRows -> Vec<Values>, |Self(spec), context| {
    let (keyspace, name) = spec.table_name();
    let table = keyspaces().get(keyspace).and_then(|it| it.tables.get(name)).ok_or_else(error::bug)?;
    spec.with_read_of(context, table, |read| own_rows(context, &read))
});

fn own_rows(context: &Context, Read { table, partitions, slices, .. }: &Read) -> Result<Vec<Values>> {
    let out = &mut RowBuilder { table, partitions, slices, rows: Vec::new() };
    match (table.keyspace.as_str(), table.name.as_str()) {
        ("system", "local") => node::local(context, out),
        ("system", "peers") => cluster::peers(context, out),
        ("system", "peers_v2") => cluster::peers_v2(context, out),
        ("system", "size_estimates" | "table_estimates") => estimates::rows(context, out)?,
        ("system", "IndexInfo") => schema::built_indexes(context, out),
        ("system_auth", _) => roles::rows(context, out),
        ("system_schema" | "system_virtual_schema", _) => schema::rows(context, out),
        ("system_traces", _) => node::traces(context, out),
        ("system_views", "catalog") => views::catalog(context, out),
        ("system_views", "clients") => activity::clients(context, out),
        ("system_views", "queries") => activity::queries(context, out),
        ("system_views", "clock") => views::clock(context, out)?,
        ("system_views", "retention") => views::retention(context, out),
        ("system_views", "rollups") => rollups::rows(context, out)?,
        ("system_views", "settings") => node::settings(context, out),
        ("system_views", "shards") => cluster::shards(context, out),
        ("system_views", "streams") => streams::rows(context, out),
        _ => {}
    }
    Ok(std::mem::take(&mut out.rows))
}

/// Collects the rows of one system table, with their values set by column name.
struct RowBuilder<'a> {
    table: &'a Table,
    partitions: &'a Partitions<'a>,
    slices: &'a [Slice],
    rows: Vec<Values>,
}

impl RowBuilder<'_> {
    /// Whether the read asks for this partition. Rows of other partitions need not be built.
    fn wants(&self, key: &[impl AsRef<[u8]>]) -> bool {
        match self.partitions {
            Partitions::Listed(keys) => keys.contains(&PartitionKey::from_values(key)),
            Partitions::Tokens(_) => true,
        }
    }

    /// Whether the read asks for any row whose first clustering column has this value.
    fn wants_rows_of(&self, value: &str) -> bool {
        let rows = Slice::prefixed(&clustering_key(self.table.clustering(), &[value]));
        self.slices.iter().any(|slice| !slice.intersection(&rows).is_empty())
    }

    /// Starts a row of nulls.
    fn add(&mut self) -> &mut Self {
        self.rows.push(vec![None; self.table.columns.len()]);
        self
    }

    /// Sets a column of the last row. A column that the table lacks is ignored, so that similar tables can
    /// share their code.
    fn set(&mut self, column: &str, value: impl AsRef<[u8]>) -> &mut Self {
        if let (Some(index), Some(row)) =
            (self.table.columns.iter().position(|it| it.name == column), self.rows.last_mut())
        {
            row[index] = Some(value.as_ref().to_vec());
        }
        self
    }

    fn set_some(&mut self, column: &str, value: Option<impl AsRef<[u8]>>) -> &mut Self {
        match value {
            Some(value) => self.set(column, value),
            None => self,
        }
    }

    /// Starts a row that describes this table.
    fn add_for(&mut self, table: &Table) -> &mut Self {
        self.add().set("keyspace_name", &table.keyspace).set("table_name", &table.name)
    }
}
