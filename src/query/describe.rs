//! DESCRIBE. The statements that it prints have Cassandra's layout, and running them recreates the schema.

use std::fmt::Write;

use super::define::{map_text, shown_options, target_text};
use super::lookup::{find_type, index_owner, is_system, keyspace_of};
use super::planner::{find_keyspace, find_table};
use super::response::Values;
use super::typing::uses;
use super::{Context, Outcome, system};
use crate::cql::ast::{DescribeTarget, Name};
use crate::error::Result;
use crate::schema::{Index, Keyspace, Property, Table};
use crate::types::{self, DataType, UserType, quote_name, quote_string};

/// An element of the schema. Each becomes one row of the result.
#[derive(Clone, Copy)]
enum Object<'a> {
    Keyspace(&'a Keyspace),
    Type(&'a UserType),
    Table(&'a Table),
    Index(&'a Table, &'a Index),
}

pub fn run(
    context: &Context,
    target: &DescribeTarget,
    internals: bool,
    current: Option<&str>,
) -> Result<Outcome> {
    let schema = context.schema;
    let mut all: Vec<_> = system::all_keyspaces(schema).collect();
    all.sort_by_key(|keyspace| &keyspace.name);
    let in_scope = || all.iter().filter(|keyspace| current.is_none_or(|current| keyspace.name == current));
    let table = |name: &Name| {
        Result::<_>::Ok(with_indexes(find_table(schema, &keyspace_of(name, current)?, &name.name)?).collect())
    };
    let index = |name: &Name| {
        let keyspace = find_keyspace(schema, &keyspace_of(name, current)?)?;
        let objects = with_indexes(index_owner(keyspace, &name.name)?);
        Result::<_>::Ok(
            objects
                .filter(|object| matches!(object, Object::Index(_, index) if index.name == name.name))
                .collect(),
        )
    };
    let objects: Vec<Object> = match target {
        DescribeTarget::Cluster => return Ok(cluster(context, current.is_some())),
        DescribeTarget::Functions => Vec::new(),
        DescribeTarget::Keyspaces => all.iter().map(|keyspace| Object::Keyspace(keyspace)).collect(),
        DescribeTarget::Tables => {
            in_scope().flat_map(|keyspace| tables(keyspace)).map(Object::Table).collect()
        }
        DescribeTarget::Types => {
            in_scope().flat_map(|keyspace| keyspace.types.values()).map(|it| Object::Type(it)).collect()
        }
        DescribeTarget::Schema { full } => all
            .iter()
            .filter(|keyspace| *full || !is_system(schema, &keyspace.name))
            .flat_map(|it| contents(it))
            .collect(),
        DescribeTarget::Keyspace { name, only } => {
            let Some(name) = name.as_deref().or(current) else {
                refuse!("name a keyspace, or run USE first")
            };
            let keyspace = find_keyspace(schema, name)?;
            if *only { vec![Object::Keyspace(keyspace)] } else { contents(keyspace) }
        }
        DescribeTarget::Table(name) => table(name)?,
        DescribeTarget::Index(name) => index(name)?,
        DescribeTarget::Type(name) => {
            vec![Object::Type(find_type(schema, &keyspace_of(name, current)?, &name.name)?)]
        }
        DescribeTarget::Named(name) => match find_keyspace(schema, &name.name) {
            Ok(keyspace) if name.keyspace.is_none() => contents(keyspace),
            Err(missing) if name.keyspace.is_none() && current.is_none() => return Err(missing),
            _ => index(name).or_else(|_| table(name))?,
        },
    };
    let is_listing = matches!(
        target,
        DescribeTarget::Functions
            | DescribeTarget::Keyspaces
            | DescribeTarget::Tables
            | DescribeTarget::Types
    );
    let columns = ["keyspace_name", "type", "name", "create_statement"].map(|name| (name, DataType::Text));
    let row = |object: Object| {
        let (keyspace, kind, name) = object.identity();
        let texts = [quote_name(keyspace), kind.into(), quote_name(name)].map(String::from);
        let texts = texts.into_iter().chain((!is_listing).then(|| object.statement(internals)));
        texts.map(|text: String| Some(text.into_bytes())).collect()
    };
    let rows: Vec<Values> = objects.into_iter().map(row).collect();
    Ok(Outcome::rows("system", "describe", &columns[..if is_listing { 3 } else { 4 }], &rows))
}

fn cluster(context: &Context, with_ranges: bool) -> Outcome {
    let mut columns = ["cluster", "partitioner", "snitch"].map(|name| (name, DataType::Text)).to_vec();
    let texts = [&context.node.settings.cluster_name, "Murmur3Partitioner", "SimpleSnitch"];
    let mut row: Values = texts.map(|text| Some(text.into())).into();
    if with_ranges {
        columns.push((
            "range_ownership",
            DataType::map(DataType::Text, DataType::list(DataType::Text, true), true),
        ));
        let owners = types::pack_elements([system::address(context.caller.server).to_string()]);
        row.push(Some(types::pack_entries([(system::TOKEN.as_bytes(), &owners[..])])));
    }
    Outcome::rows("system", "describe", &columns, &[row])
}

fn tables(keyspace: &Keyspace) -> impl Iterator<Item = &Table> {
    let mut tables: Vec<_> = keyspace.tables.values().map(|table| &**table).collect();
    tables.sort_by_cached_key(|table| table.name.to_lowercase());
    tables.into_iter()
}

fn with_indexes(table: &Table) -> impl Iterator<Item = Object<'_>> {
    let mut indexes: Vec<_> = table.indexes.iter().collect();
    indexes.sort_by_cached_key(|index| index.name.to_lowercase());
    [Object::Table(table)]
        .into_iter()
        .chain(indexes.into_iter().map(move |index| Object::Index(table, index)))
}

/// A keyspace and everything in it. Each object comes after those that it uses, so that the statements can be
/// run in this order.
fn contents(keyspace: &Keyspace) -> Vec<Object<'_>> {
    let mut objects = vec![Object::Keyspace(keyspace)];
    let mut waiting: Vec<&UserType> = keyspace.types.values().map(|it| &**it).collect();
    while !waiting.is_empty() {
        let is_ready = |it: &&UserType| {
            !it.fields.iter().any(|(_, field)| waiting.iter().any(|other| uses(field, &other.name)))
        };
        let (ready, rest): (Vec<_>, Vec<_>) = waiting.iter().copied().partition(is_ready);
        objects.extend(ready.into_iter().map(Object::Type));
        waiting = rest;
    }
    let (plain, rollups): (Vec<_>, Vec<_>) = tables(keyspace).partition(|table| table.rollup.is_none());
    objects.extend(plain.into_iter().chain(rollups).flat_map(with_indexes));
    objects
}

impl<'a> Object<'a> {
    /// The object's keyspace, kind and name.
    fn identity(self) -> (&'a str, &'static str, &'a str) {
        match self {
            Self::Keyspace(keyspace) => (&keyspace.name, "keyspace", &keyspace.name),
            Self::Type(definition) => (&definition.keyspace, "type", &definition.name),
            Self::Table(table) => (&table.keyspace, "table", &table.name),
            Self::Index(table, index) => (&table.keyspace, "index", &index.name),
        }
    }

    /// The CREATE statement of the object. With `internals`, that of a table includes its id.
    fn statement(self, internals: bool) -> String {
        let (keyspace, _, name) = self.identity();
        let (keyspace, name) = (quote_name(keyspace), quote_name(name));
        match self {
            Self::Keyspace(Keyspace { replication, durable_writes, tablets, .. }) => {
                let class = replication
                    .get("class")
                    .map(|class| ("class", class.rsplit('.').next().unwrap_or(class)));
                let others = replication.iter().filter(|(key, _)| *key != "class");
                let replication =
                    map_text(class.into_iter().chain(others.map(|(key, value)| (&**key, &**value))));
                let tablets = match tablets.is_empty() {
                    true => String::new(),
                    false => format!(
                        " AND tablets = {}",
                        map_text(tablets.iter().map(|(key, value)| (&**key, &**value)))
                    ),
                };
                format!(
                    "CREATE KEYSPACE {name} WITH replication = {replication}  AND durable_writes = {durable_writes}{tablets};"
                )
            }
            Self::Type(definition) => {
                let fields =
                    definition.fields.iter().map(|(name, field)| format!("    {} {field}", quote_name(name)));
                format!("CREATE TYPE {keyspace}.{name} (\n{}\n);", fields.collect::<Vec<_>>().join(",\n"))
            }
            Self::Table(table) if let Some(rollup) = &table.rollup => {
                let options = options_text(table, internals);
                format!("CREATE ROLLUP {keyspace}.{name} AS\n    {}\n    WITH {options};", rollup.query)
            }
            Self::Table(table) => {
                format!(
                    "CREATE TABLE {keyspace}.{name} (\n{}\n) WITH {};",
                    columns_text(table),
                    options_text(table, internals)
                )
            }
            Self::Index(table, index) => {
                let custom = if index.class.is_some() { "CUSTOM " } else { "" };
                let on = format!("{keyspace}.{} ({})", quote_name(&table.name), target_text(table, index));
                let mut text = format!("CREATE {custom}INDEX {name} ON {on}");
                if let Some(class) = &index.class {
                    _ = write!(text, " USING {}", quote_string(class));
                }
                if !index.options.is_empty() {
                    _ = write!(text, " WITH OPTIONS = {}", map_text(&index.options));
                }
                text + ";"
            }
        }
    }
}

fn columns_text(table: &Table) -> String {
    let names: Vec<_> = table.columns.iter().map(|column| quote_name(&column.name)).collect();
    let mut columns: Vec<_> = table.columns.iter().zip(&names).collect();
    columns[table.key_len()..]
        .sort_by_key(|(column, _)| (!column.is_static(), column.data_type.is_multi_cell()));
    let lines = columns.into_iter().map(|(column, name)| {
        let suffix = match column.is_key() && table.key_len() == 1 {
            true => " PRIMARY KEY",
            false if column.is_static() => " static",
            false => "",
        };
        format!("    {name} {}{suffix}", column.data_type)
    });
    let key = (table.key_len() > 1).then(|| {
        let (partition, clustering) = names[..table.key_len()].split_at(table.partition_key_len);
        let partition =
            if let [only] = partition { only.clone() } else { format!("({})", partition.join(", ")).into() };
        format!("    PRIMARY KEY ({})", [&[partition], clustering].concat().join(", "))
    });
    lines.chain(key).collect::<Vec<_>>().join(",\n")
}

fn options_text(table: &Table, internals: bool) -> String {
    let id = internals.then(|| format!("ID = {}", uuid::Uuid::from_bytes(table.uuid)));
    let order = (table.clustering_len > 0 && table.rollup.is_none()).then(|| {
        let each = table.clustering().iter().map(|it| {
            format!("{} {}", quote_name(&it.name), if it.is_descending() { "DESC" } else { "ASC" })
        });
        format!("CLUSTERING ORDER BY ({})", each.collect::<Vec<_>>().join(", "))
    });
    let options = shown_options(table).map(|(name, data_type, value)| match value {
        Property::Map(entries) => format!("{name} = {}", map_text(&entries)),
        Property::Text(text) if data_type == DataType::Text => format!("{name} = {}", quote_string(&text)),
        Property::Text(text) => format!("{name} = {text}"),
    });
    let compact = table.is_compact.then(|| "COMPACT STORAGE".to_owned());
    compact.into_iter().chain(id).chain(order).chain(options).collect::<Vec<_>>().join("\n    AND ")
}
