//! Building a `Table` from the columns, key and options of a CREATE TABLE.

use std::collections::HashMap;

use super::{check_name, options, properties};
use crate::cql::ast::{ColumnDefinition, TableLayout};
use crate::error::{self, ErrorKind, Result};
use crate::query::typing::resolve_type;
use crate::schema::{Column, ColumnId, ColumnKind, Schema, Table};
use crate::types::DataType;

const COLUMNS_MAX: usize = 4096;
const NAME_BYTES_MAX: usize = 1024;

/// Validates a definition and builds its table. The caller assigns the `TableId` and the paging secret.
pub fn build_table(schema: &Schema, keyspace: &str, name: &str, layout: &TableLayout) -> Result<Table> {
    let [key] = &layout.primary_keys[..] else { refuse!("a table needs exactly one PRIMARY KEY") };
    let mut table = Table {
        keyspace: keyspace.to_owned(),
        name: name.to_owned(),
        partition_key_len: key.partition.len(),
        clustering_len: key.clustering.len(),
        next_column_id: ColumnId::FIRST,
        is_compact: layout.is_compact,
        uuid: uuid::Uuid::new_v4().into_bytes(),
        ..Table::default()
    };
    let mut unplaced = HashMap::new();
    for column in &layout.columns {
        ensure!(
            unplaced.insert(&column.name, column).is_none(),
            "the column {} is defined twice",
            column.name
        );
    }
    ensure!(
        layout.clustering_order.len() <= key.clustering.len()
            && layout
                .clustering_order
                .iter()
                .zip(&key.clustering)
                .all(|(ordering, name)| ordering.column == *name),
        "CLUSTERING ORDER takes the clustering columns in the key's order: ({})",
        key.clustering.join(", ")
    );
    for (at, name) in key.partition.iter().chain(&key.clustering).enumerate() {
        let Some(definition) = unplaced.remove(name) else {
            refuse!("the primary key names {name}, which is not a column or is named twice");
        };
        let kind = match at.checked_sub(key.partition.len()) {
            None => ColumnKind::PartitionKey { position: at },
            Some(position) => {
                let descending =
                    layout.clustering_order.get(position).is_some_and(|ordering| ordering.descending);
                ColumnKind::Clustering { position, descending }
            }
        };
        let data_type = resolve_type(&definition.data_type, schema, keyspace)?;
        ensure!(!definition.is_static, "{name} is part of the primary key, so it cannot be static");
        ensure!(
            !data_type.is_multi_cell(),
            "{name} is part of the primary key, so write frozen<{data_type}>"
        );
        ensure!(
            !data_type.contains(&|part| matches!(part, DataType::Counter | DataType::Duration)),
            "{name} is part of the primary key, which cannot hold counters or durations"
        );
        push_column(&mut table, name, data_type, kind)?;
    }
    for definition in layout.columns.iter().filter(|column| unplaced.contains_key(&column.name)) {
        add_column(&mut table, schema, definition)?;
    }
    sort_columns(&mut table);
    check_counters(&table, ErrorKind::Invalid)?;
    if table.is_compact {
        check_compact(&table)?;
    }
    let (id, others): (Vec<_>, Vec<_>) =
        layout.properties.iter().cloned().partition(|(name, _)| name == "id");
    if let Some((name, id)) = id.first() {
        let parsed = uuid::Uuid::try_parse(properties::text(name, id)?);
        table.uuid = parsed.map_err(|_| error::config("a table's id is a UUID"))?.into_bytes();
    }
    options::configure(&mut table, &options::with_class_defaults(others))?;
    check_name(name, 222, ErrorKind::Config)?;
    Ok(table)
}

fn check_compact(table: &Table) -> Result<()> {
    let values = table.value_columns();
    ensure!(
        !values.iter().any(|column| column.is_static() || column.data_type.is_multi_cell()),
        "COMPACT STORAGE takes no static columns, and only frozen collections and user types"
    );
    ensure!(
        table.clustering_len > 0 || !values.is_empty(),
        "COMPACT STORAGE needs a column beside the partition key"
    );
    ensure!(
        table.clustering_len == 0 || values.len() <= 1,
        "with clustering columns, COMPACT STORAGE takes one column beside the key"
    );
    Ok(())
}

fn push_column(table: &mut Table, name: &str, data_type: DataType, kind: ColumnKind) -> Result<()> {
    ensure!(table.columns.len() < COLUMNS_MAX, "a table has {COLUMNS_MAX} columns at most");
    check_column_name(name)?;
    table.columns.push(Column { id: table.next_column_id, name: name.to_owned(), data_type, kind });
    table.next_column_id.0 += 1;
    Ok(())
}

pub fn check_column_name(name: &str) -> Result<()> {
    ensure!(
        name.len() <= NAME_BYTES_MAX,
        "the name of a column, type or field has {NAME_BYTES_MAX} bytes at most"
    );
    Ok(())
}

/// Appends a static or regular column. Call `sort_columns` after the last one.
pub fn add_column(
    table: &mut Table,
    schema: &Schema,
    ColumnDefinition { name, data_type, is_static }: &ColumnDefinition,
) -> Result<()> {
    let data_type = resolve_type(data_type, schema, &table.keyspace)?;
    ensure!(
        !is_static || table.clustering_len > 0,
        "{name} cannot be static, since the table has no clustering column"
    );
    ensure!(
        !data_type.is_multi_cell()
            || data_type.is_collection()
            || !data_type.part_types().any(DataType::is_multi_cell),
        "{data_type} has a collection that is not frozen, so write frozen<{data_type}>"
    );
    push_column(table, name, data_type, if *is_static { ColumnKind::Static } else { ColumnKind::Regular })
}

/// Sorts the columns outside the key into Cassandra's order for `SELECT *`: statics first, and then by name.
/// Cassandra compares the first byte of a name as a signed number, so names that do not start in ASCII come
/// first.
pub fn sort_columns(table: &mut Table) {
    let key_len = table.key_len();
    table.columns[key_len..].sort_by_cached_key(|column| {
        let is_ascii = column.name.starts_with(|first: char| first.is_ascii());
        (!column.is_static(), is_ascii, column.name.clone())
    });
}

pub fn check_counters(table: &Table, kind: ErrorKind) -> Result<()> {
    if table.has_counters()
        && table.value_columns().iter().any(|column| column.data_type != DataType::Counter)
    {
        return Err(error::new(
            kind,
            "a table with counters has only counters beside its key; put the rest in another",
        ));
    }
    Ok(())
}
