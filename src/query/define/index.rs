//! CREATE INDEX and DROP INDEX.

use super::index_options;
use super::properties::{self, Entries};
use super::{EditResult, SchemaEditor, check_name};
use crate::cql::ast::IndexDefinition;
use crate::error::{ErrorKind, Result, config};
use crate::query::lookup::{column_index, find_user_keyspace, find_user_table, index_owner};
use crate::schema::{Column, Index, IndexTarget, Table};
use crate::types::{DataType, quote_name};

/// The indexed column or part of it, as CREATE INDEX writes it: `v` or `keys(m)`.
pub fn target_text(table: &Table, index: &Index) -> String {
    let column = table.column_by_id(index.column).expect("an indexed column cannot be dropped");
    let part = match index.target {
        IndexTarget::Whole if !column.data_type.is_collection() => return quote_name(&column.name).into(),
        IndexTarget::Whole => "full",
        IndexTarget::Values => "values",
        IndexTarget::Keys => "keys",
        IndexTarget::Entries => "entries",
    };
    format!("{part}({})", quote_name(&column.name))
}

impl SchemaEditor<'_> {
    fn table_with_index(&self, index: &str) -> Result<&Table> {
        index_owner(find_user_keyspace(self.schema, &self.keyspace)?, index)
    }

    pub(super) fn create_index(&mut self, table: &str, definition: &IndexDefinition) -> EditResult {
        let (class, options) = (class(definition)?, options(definition)?);
        let mut table = Table::clone(find_user_table(self.schema, &self.keyspace, table)?);
        let is_taken = |name: &str| self.table_with_index(name).is_ok();
        if let Some(name) = &definition.name {
            ensure!(
                name.keyspace.as_ref().is_none_or(|named| *named == self.keyspace),
                "an index is in its table's keyspace"
            );
            if is_taken(&name.name) {
                ensure!(self.lenient, "index {} exists; add IF NOT EXISTS to allow that", name.name);
                return Ok(None);
            }
            check_name(&name.name, 222, ErrorKind::Config)?;
        }
        let [(column, part)] = &definition.targets[..] else { refuse!("an index takes exactly one column") };
        let column = &table.columns[column_index(&table, column)?];
        let target = target(&table, column, *part)?;
        let mut index = Index { name: String::new(), column: column.id, target, class, options };
        index_options::check(column, &index)?;
        let kind = |index: &Index| (index.column, index.target, index.class.is_some(), index.is_sasi());
        let is_alike = |other: &&Index| kind(other) == kind(&index);
        if let Some(twin) = table.indexes.iter().find(is_alike) {
            ensure!(self.lenient, "the index {} does this already", twin.name);
            return Ok(None);
        }
        index.name = definition.name.as_ref().map(|given| given.name.clone()).unwrap_or_else(|| {
            let stem = format!("{}_{}_idx", table.name, column.name)
                .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "");
            let mut candidates = (0..).map(|n| if n == 0 { stem.clone() } else { format!("{stem}_{n}") });
            candidates.find(|name| !is_taken(name)).unwrap_or_default()
        });
        table.indexes.push(index);
        self.replace(table)
    }

    pub(super) fn drop_index(&mut self, name: &str) -> EditResult {
        let Some(mut table) = self.found(self.table_with_index(name).cloned())? else {
            return Ok(None);
        };
        table.indexes.retain(|index| index.name != name);
        self.replace(table)
    }
}

/// The class of a storage-attached or SASI index, or `None` for a plain index.
fn class(definition: &IndexDefinition) -> Result<Option<String>> {
    let is = |class: &str, names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(class));
    let attached = ["sai", "StorageAttachedIndex", "org.apache.cassandra.index.sai.StorageAttachedIndex"];
    match definition.class.as_deref() {
        None if !definition.custom => Ok(None),
        Some(class) if is(class, &["legacy_local_table"]) && !definition.custom => Ok(None),
        Some(class) if is(class, &attached) || class == "org.apache.cassandra.index.sasi.SASIIndex" => {
            Ok(Some(class.to_owned()))
        }
        _ => Err(config("an index is plain, or written with USING 'sai'")),
    }
}

fn options(definition: &IndexDefinition) -> Result<Entries> {
    let mut options = Entries::new();
    for (name, value) in &definition.properties {
        if name != "options" {
            return Err(properties::unknown(name, ["options"].into_iter()));
        }
        ensure!(definition.class.is_some(), "a plain index takes no options");
        options = properties::entries(name, value)?.clone();
    }
    Ok(options)
}

/// Checks that the column, or the requested part of it, can be indexed.
fn target(
    table: &Table,
    Column { name, data_type, kind, .. }: &Column,
    part: Option<IndexTarget>,
) -> Result<IndexTarget> {
    let is_whole_key = table.partition_key_len == 1 && table.columns[0].kind == *kind;
    ensure!(!table.has_counters(), "a table of counters takes no index");
    ensure!(!is_whole_key, "{name} is the whole partition key, so it needs no index");
    ensure!(
        !data_type.contains(&|part| *part == DataType::Duration),
        "{name} holds a duration, which cannot be indexed"
    );
    Ok(match (data_type, data_type.is_multi_cell(), part) {
        (DataType::User { .. }, true, _) => {
            refuse!("{name} is of a user type that is not frozen, so it cannot be indexed")
        }
        (_, true, None | Some(IndexTarget::Values)) => IndexTarget::Values,
        (DataType::Map { .. }, true, Some(part @ (IndexTarget::Keys | IndexTarget::Entries))) => part,
        (_, true, _) => {
            refuse!("{name} is {data_type}; keys() and entries() need a map, and full() a frozen collection")
        }
        _ if data_type.is_collection() => {
            ensure!(
                part == Some(IndexTarget::Whole),
                "{name} is frozen, so it is indexed whole: write full({name})"
            );
            IndexTarget::Whole
        }
        (_, _, None) => IndexTarget::Whole,
        _ => refuse!("{name} is not a collection, so name it alone"),
    })
}
