//! Looks up tables and columns in the server's schema tables, and writes the pieces of CQL that name them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use lastn::Result;
use lastn::unstable::cql::{self, quote_name, quote_string};
use lastn::unstable::error;
use lastn::unstable::ingest::{Role, Target};

use crate::connect::Client;
use crate::display::suggestion;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    pub keyspace: String,
    pub table: String,
}

impl TableName {
    /// Reads a name as CQL does, so that it is in lower case unless it has quotes.
    pub fn parse(text: &str, current_keyspace: Option<&str>) -> Result<Self> {
        let name = cql::parse_table_name(text).map_err(|_| {
            error::invalid(format_args!(
                "{text:?} is not a table's name; write KEYSPACE.TABLE, with double quotes around a reserved word"
            ))
        })?;
        let keyspace = name.keyspace.or(current_keyspace.map(String::from));
        let keyspace =
            keyspace.ok_or_else(|| error::invalid(format_args!("name the keyspace too: KEYSPACE.{text}")))?;
        Ok(Self { keyspace, table: name.name })
    }

    /// The `WHERE` condition that picks this table's rows from a system table.
    pub fn condition(&self) -> String {
        format!(
            "keyspace_name = {} AND table_name = {}",
            quote_string(&self.keyspace),
            quote_string(&self.table)
        )
    }

    /// The table's columns: partition key, clustering key, statics and then the rest. It is `None` if there
    /// is no such table.
    pub fn find(&self, client: &mut Client) -> Result<Option<Vec<Target>>> {
        let query = format!(
            "SELECT column_name, kind, position, type FROM system_schema.columns WHERE {}",
            self.condition()
        );
        let mut listed = client.select(&query, |row| {
            let role = match &*row.text(1) {
                "partition_key" => Role::PartitionKey,
                "clustering" => Role::Clustering,
                "static" => Role::Static,
                _ => Role::Regular,
            };
            (role, row.integer(2), row.text(0), row.text(3).starts_with("frozen<"))
        })?;
        if listed.is_empty() {
            return Ok(None);
        }
        listed.sort();
        // The protocol gives whole types, user types' fields included, but not whether they are frozen.
        let statement = client.prepare(&format!("SELECT * FROM {self}"))?;
        let types: BTreeMap<_, _> =
            statement.result.specs.iter().map(|spec| (&*spec.name, &spec.data_type)).collect();
        // For a compact table, Cassandra lists hidden columns. If the clustering column is one, it calls the others static.
        listed.retain(|column| types.contains_key(&*column.2));
        let has_clustering = listed.iter().any(|column| column.0 == Role::Clustering);
        let columns = listed.into_iter().map(|(role, _, name, frozen)| {
            let data_type = types[&*name].clone();
            let role = if role == Role::Static && !has_clustering { Role::Regular } else { role };
            Target { name, role, data_type: if frozen { data_type.freeze() } else { data_type } }
        });
        Ok(Some(columns.collect()))
    }

    /// As `find`, but a missing table is an error. Its message ends with `advice`, and with a similar name if
    /// there is one.
    pub fn columns(&self, client: &mut Client, advice: &str) -> Result<Vec<Target>> {
        if let Some(columns) = self.find(client)? {
            return Ok(columns);
        }
        let others: Vec<_> = SchemaNames::load(client)?.0.keys().map(Self::to_string).collect();
        let hint = suggestion(&self.to_string(), others.iter().map(String::as_str));
        Err(error::invalid(format_args!("there is no table {self}{advice}{hint}")))
    }
}

impl Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", quote_name(&self.keyspace), quote_name(&self.table))
    }
}

/// Every table, and the names of its columns.
#[derive(Clone, Default)]
pub struct SchemaNames(pub BTreeMap<TableName, Vec<String>>);

impl SchemaNames {
    pub fn load(client: &mut Client) -> Result<Self> {
        let mut names = Self::default();
        for schema in ["system_virtual_schema", "system_schema"] {
            let query = format!("SELECT keyspace_name, table_name, column_name FROM {schema}.columns");
            let columns = client
                .select(&query, |row| (TableName { keyspace: row.text(0), table: row.text(1) }, row.text(2)));
            // Old servers have no virtual tables.
            let columns = if schema == "system_schema" { columns? } else { columns.unwrap_or_default() };
            columns.into_iter().for_each(|(table, column)| names.0.entry(table).or_default().push(column));
        }
        Ok(names)
    }
}

/// Joins the items as `a, b, c`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    joined(items, ", ")
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// A condition with a bind marker for each column, as in `a = ? AND b = ?`.
pub fn key_markers<'a>(columns: impl IntoIterator<Item = &'a Target>) -> String {
    joined(columns.into_iter().map(|column| format!("{} = ?", quote_name(&column.name))), " AND ")
}

/// An `INSERT` that binds the columns, then the write time and the TTL.
pub fn insert_statement<'a>(table: &TableName, columns: impl IntoIterator<Item = &'a Target>) -> String {
    let names: Vec<_> = columns.into_iter().map(|column| quote_name(&column.name)).collect();
    let markers = list(names.iter().map(|_| '?'));
    format!("INSERT INTO {table} ({}) VALUES ({markers}) USING TIMESTAMP ? AND TTL ?", list(names))
}
