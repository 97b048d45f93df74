//! CREATE, ALTER and DROP TYPE.
//!
//! Every column and user type holds the full definition of each user type that it uses. Altering a type
//! therefore rewrites all of its uses.

use std::sync::Arc;

use super::table::check_column_name;
use super::{EditResult, SchemaEditor};
use crate::cql::ast::{Alteration, ColumnDefinition};
use crate::error::Result;
use crate::query::lookup::{field_position, find_type};
use crate::query::typing::{PARTS_MAX, check_size, resolve_type, uses};
use crate::query::{Change, Target};
use crate::schema::Column;
use crate::types::{DataType, UserType};

/// Returns the type with every use of a user type's old definition replaced by `new`.
fn updated(data_type: &DataType, new: &Arc<UserType>) -> DataType {
    match data_type {
        _ if !uses(data_type, &new.name) => data_type.clone(),
        DataType::List { element, frozen } => DataType::list(updated(element, new), *frozen),
        DataType::Set { element, frozen } => DataType::set(updated(element, new), *frozen),
        DataType::Map { key, value, frozen } => {
            DataType::map(updated(key, new), updated(value, new), *frozen)
        }
        DataType::User { definition, frozen } => {
            DataType::User { definition: updated_definition(definition, new), frozen: *frozen }
        }
        DataType::Vector { element, dimension } => DataType::vector(updated(element, new), *dimension),
        tuple => DataType::Tuple(tuple.part_types().map(|part| updated(part, new)).collect()),
    }
}

fn updated_definition(definition: &UserType, new: &Arc<UserType>) -> Arc<UserType> {
    if definition.name == new.name {
        return new.clone();
    }
    let fields = definition.fields.iter().map(|(name, field)| (name.clone(), updated(field, new))).collect();
    Arc::new(UserType { fields, keyspace: definition.keyspace.clone(), name: definition.name.clone() })
}

impl SchemaEditor<'_> {
    pub(super) fn create_type(&mut self, name: &str, fields: &[ColumnDefinition]) -> EditResult {
        if self.keyspace()?.types.contains_key(name) {
            ensure!(self.lenient, "type {name} exists; add IF NOT EXISTS to allow that");
            return Ok(None);
        }
        check_column_name(name)?;
        let mut definition =
            UserType { keyspace: self.keyspace.clone(), name: name.to_owned(), fields: Vec::new() };
        fields.iter().try_for_each(|field| self.add_field(&mut definition, field))?;
        self.store_type(definition)?;
        Ok(Some((Change::Created, Target::Type(name.to_owned()))))
    }

    fn add_field(
        &self,
        to: &mut UserType,
        ColumnDefinition { name, data_type, .. }: &ColumnDefinition,
    ) -> Result<()> {
        let data_type = resolve_type(data_type, self.schema, &self.keyspace)?;
        ensure!(to.fields.len() < PARTS_MAX, "a type has {PARTS_MAX} parts at most");
        ensure!(
            to.fields.iter().all(|field| field.0 != *name),
            "type {} has a field {name} already",
            to.name
        );
        ensure!(data_type != DataType::Counter, "a counter cannot be part of another type");
        ensure!(
            !matches!(data_type, DataType::User { frozen: false, .. }),
            "inside a user type, write frozen<{data_type}>"
        );
        ensure!(!uses(&data_type, &to.name), "type {} cannot hold itself", to.name);
        check_column_name(name)?;
        to.fields.push((name.clone(), data_type));
        Ok(())
    }

    pub(super) fn alter_type(&mut self, name: &str, alteration: &Alteration) -> EditResult {
        let Some(before) = self.found(find_type(self.schema, &self.keyspace, name).cloned())? else {
            return Ok(None);
        };
        let mut definition = UserType::clone(&before);
        match alteration {
            Alteration::Add { columns, lenient }
                if *lenient && field_position(&before, &columns[0].name).is_ok() => {}
            Alteration::Add { columns, .. } => {
                self.add_field(&mut definition, &columns[0])?;
                if let Some(user) = self.column_using(name, Column::is_partition_key) {
                    refuse!(
                        "type {name} is in the partition key {user}, where a new field would change the tokens"
                    );
                }
            }
            Alteration::Rename { pairs, lenient } => {
                for (from, to) in
                    pairs.iter().filter(|(from, _)| !lenient || field_position(&before, from).is_ok())
                {
                    check_column_name(to)?;
                    definition.fields[field_position(&before, from)?].0 = to.clone();
                }
                let names: std::collections::HashSet<_> =
                    definition.fields.iter().map(|field| &field.0).collect();
                ensure!(names.len() == definition.fields.len(), "two fields of {name} would have one name");
            }
            _ => refuse!("a field's type cannot change; add a new field"),
        }
        if definition == *before {
            return Ok(None);
        }
        self.store_type(definition)?;
        Ok(Some((Change::Updated, Target::Type(name.to_owned()))))
    }

    /// Puts a definition in the keyspace, and in every type and column that uses it.
    fn store_type(&mut self, definition: UserType) -> Result<()> {
        let (keyspace, new) = (self.keyspace()?, Arc::new(definition));
        keyspace.types.insert(new.name.clone(), new.clone());
        for definition in keyspace.types.values_mut() {
            *definition = updated_definition(definition, &new);
            check_size(&DataType::User { definition: definition.clone(), frozen: true })?;
        }
        let is_user = |column: &Column| uses(&column.data_type, &new.name);
        for (name, table) in &keyspace.tables.clone() {
            if !table.columns.iter().any(is_user) {
                continue;
            }
            for column in &mut Arc::make_mut(&mut keyspace.tables[name]).columns {
                column.data_type = updated(&column.data_type, &new);
                check_size(&column.data_type)?;
            }
        }
        Ok(())
    }

    /// Finds a column that passes `is_of_kind` and uses the type, and returns it as `table.column`.
    fn column_using(&self, name: &str, is_of_kind: fn(&Column) -> bool) -> Option<String> {
        self.schema.keyspaces.get(&self.keyspace)?.tables.values().find_map(|table| {
            let column =
                table.columns.iter().find(|column| is_of_kind(column) && uses(&column.data_type, name))?;
            Some(format!("{}.{}", table.name, column.name))
        })
    }

    pub(super) fn drop_type(&mut self, name: &str) -> EditResult {
        if self.found(find_type(self.schema, &self.keyspace, name))?.is_none() {
            return Ok(None);
        }
        let column = self.column_using(name, |_| true);
        let types = &mut self.keyspace()?.types;
        let holder = types.values().find(|other| other.fields.iter().any(|(_, field)| uses(field, name)));
        if let Some(user) = column.or(holder.map(|holder| holder.name.clone())) {
            refuse!("{user} uses type {name}; drop that first");
        }
        types.remove(name);
        Ok(Some((Change::Dropped, Target::Type(name.to_owned()))))
    }
}
