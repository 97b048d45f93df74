//! ALTER TABLE: adding, dropping and renaming columns, and changing options.

use super::table::{add_column, check_column_name, check_counters, sort_columns};
use super::{EditResult, SchemaEditor, options, retention, rollup};
use crate::cql::ast::{Alteration, ColumnDefinition};
use crate::error::{self, ErrorKind, Result};
use crate::query::Context;
use crate::query::lookup::{column_index, find_user_table};
use crate::query::shards::{self, DeleteDroppedCells};
use crate::query::typing::is_assignable;
use crate::schema::{DroppedColumn, Permission, Table};
use crate::storage::WriteTime;
use crate::types::DataType;

impl SchemaEditor<'_> {
    pub(super) fn alter_table(&mut self, name: &str, alteration: &Alteration) -> EditResult {
        let Some(table) = self.found(find_user_table(self.schema, &self.keyspace, name))? else {
            return Ok(None);
        };
        rollup::check_alteration(table, alteration)?;
        let mut table = Table::clone(table);
        match alteration {
            Alteration::Add { columns, lenient } => {
                for column in columns {
                    let is_new = table.column(&column.name).is_none();
                    ensure!(is_new || *lenient, "{name} has a column {} already", column.name);
                    if is_new {
                        self.add(&mut table, column)?;
                    }
                }
                sort_columns(&mut table);
            }
            Alteration::Drop { columns, lenient, through_micros } => {
                ensure!(
                    !table.is_compact
                        || (table.clustering_len == 0 && columns.len() < table.value_columns().len()),
                    "{name} has COMPACT STORAGE, so it must keep a column beside its key"
                );
                let newest =
                    through_micros.map(|_| shards::newest_write(self.context, table.id)).transpose()?;
                let unix_millis = through_micros.unwrap_or(self.context.now.0) / 1000;
                let kept_after = through_micros
                    .filter(|micros| Some(WriteTime(*micros)) < newest && !table.has_counters());
                for column in columns {
                    if !lenient || table.column(column).is_some() {
                        drop_column(&mut table, column, unix_millis, kept_after)?;
                    }
                }
            }
            Alteration::Rename { pairs, lenient } => {
                for (from, to) in pairs {
                    if !lenient || table.column(from).is_some() {
                        rename(&mut table, from, to)?;
                    }
                }
            }
            Alteration::DropCompactStorage => {
                ensure!(std::mem::take(&mut table.is_compact), "{name} does not have COMPACT STORAGE");
            }
            Alteration::Retype => {
                refuse!("a column's type cannot change; add a new column and copy the values")
            }
            Alteration::With(properties) if properties.iter().any(|(name, _)| name == "id") => {
                return Err(error::config("a table's id cannot change"));
            }
            Alteration::With(properties) => options::configure(&mut table, properties)?,
        }
        rollup::check_options(&table)?;
        self.replace(table)
    }

    fn add(&self, table: &mut Table, definition: &ColumnDefinition) -> Result<()> {
        let name = &definition.name;
        ensure!(
            !table.is_compact,
            "a table with COMPACT STORAGE takes no new column; run ALTER TABLE … DROP COMPACT STORAGE first"
        );
        let had_counters =
            table.has_counters() || table.dropped.values().any(|it| it.data_type == DataType::Counter);
        add_column(table, self.schema, definition)?;
        let added = &table.columns[table.columns.len() - 1].data_type;
        // lastn never reads old cells as another type. Cassandra does, and its rule is kept so that a schema that works
        // here works there.
        if let Some(dropped) = table.dropped.get(name) {
            ensure!(
                dropped.is_static == definition.is_static && can_reuse_name(added, &dropped.data_type),
                "a dropped column was called {name} and was {}{}; choose another name",
                dropped.data_type,
                if dropped.is_static { " static" } else { "" }
            );
        }
        if had_counters != (*added == DataType::Counter) {
            return Err(error::config(
                "a table is made either for counters or for other columns; use another table",
            ));
        }
        // Only if this statement saw the column suspended has it deleted the cells that were dropped.
        let seen = find_user_table(self.context.schema, &self.keyspace, &table.name);
        let seen = seen.ok().and_then(|table| table.suspended_column(name));
        let suspended = table.suspended_column(name);
        ensure!(suspended == seen, "{name} was dropped while this statement ran; run it again");
        if let Some((old, _)) = suspended.filter(|(old, _)| old.data_type == *added) {
            table.columns.pop();
            table.columns.push(old);
        }
        table.dropped.entry(name.clone()).and_modify(|dropped| dropped.suspended = None);
        check_counters(table, ErrorKind::Config)
    }
}

/// The part of an alteration that comes before the change of schema, since it can take long.
pub(super) fn prepare(context: &Context, keyspace: &str, table: &str, alteration: &Alteration) -> Result<()> {
    let (Alteration::Add { columns, .. }, Ok(table)) =
        (alteration, find_user_table(context.schema, keyspace, table))
    else {
        return Ok(());
    };
    context.require(Permission::Alter, &table.resource())?;
    for column in columns.iter().filter(|column| table.suspended_column(&column.name).is_some()) {
        let task = DeleteDroppedCells { table: table.id, column: column.name.clone() };
        shards::in_all_shards(&context.without_deadline(), &task)?;
    }
    Ok(())
}

/// Whether Cassandra lets a column of type `new` take the name of a dropped column of type `old`.
fn can_reuse_name(new: &DataType, old: &DataType) -> bool {
    use DataType::*;
    match (new, old) {
        (Counter, _) => false,
        (Blob, Float | Double | Int | BigInt | Boolean | Timestamp | Uuid | TimeUuid) => false,
        (Blob, _) => !old.is_multi_cell(),
        (VarInt, Int | BigInt) | (Date | Time, _) => new == old,
        _ => new.is_multi_cell() == old.is_multi_cell() && is_assignable(old, new),
    }
}

fn check_unindexed(table: &Table, index: usize) -> Result<()> {
    let column = &table.columns[index];
    match table.indexes.iter().find(|index| index.column == column.id) {
        Some(index) => refuse!("the index {} is on {}; drop it first", index.name, column.name),
        None => Ok(()),
    }
}

/// The cells that were written after the time `kept_after` come back if the column does.
fn drop_column(table: &mut Table, name: &str, unix_millis: i64, kept_after: Option<i64>) -> Result<()> {
    let index = column_index(table, name)?;
    ensure!(index >= table.key_len(), "{name} is part of the primary key, so it cannot be dropped");
    check_unindexed(table, index)?;
    let column = table.columns.remove(index);
    ensure!(
        !matches!(column.data_type, DataType::User { frozen: false, .. }),
        "{name} is of a user type that is not frozen, so it cannot be dropped"
    );
    let (is_static, suspended) = (column.is_static(), kept_after.map(|micros| (column.id, micros)));
    let dropped = DroppedColumn { is_static, data_type: column.data_type, unix_millis, suspended };
    table.dropped.insert(column.name, dropped);
    Ok(())
}

fn rename(table: &mut Table, from: &str, to: &str) -> Result<()> {
    let index = column_index(table, from)?;
    ensure!(
        index < table.key_len(),
        "only a column of the primary key can be renamed, and {from} is not one"
    );
    ensure!(table.column(to).is_none(), "{} has a column {to} already", table.name);
    check_unindexed(table, index)?;
    check_column_name(to)?;
    table.columns[index].name = to.to_owned();
    retention::follow_rename(table);
    Ok(())
}
