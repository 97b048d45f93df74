//! CREATE, ALTER and DROP of keyspaces, tables, rollups, user types and indexes.
//!
//! A statement edits a copy of the schema inside `Engine::alter_schema`, which installs the copy only if the
//! edit succeeds. An edit may therefore fail halfway without undoing anything. System keyspaces are refused
//! before any edit starts, so this module looks up only user keyspaces.

mod alter;
mod compaction;
mod dialects;
mod index;
mod index_options;
mod keyspace;
mod options;
mod properties;
mod retention;
mod rollup;
mod table;
mod user_type;

use std::sync::Arc;

pub use self::index::target_text;
pub use self::options::shown_options;
pub use self::properties::map_text;
use self::rollup::DeriveTable;
pub use self::table::build_table;
use super::lookup::{check_not_system, find_user_keyspace, find_user_table, index_owner, keyspace_of};
use super::{Change, Context, Outcome, Response, SchemaChange, Target};
use crate::cql::ast::{self, Definition, Name};
use crate::error::{self, Detail, ErrorKind, Result};
use crate::schema::{Keyspace, Permission, Resource, Schema, Table, TableId};

/// Applies one statement to a copy of the schema.
struct SchemaEditor<'a> {
    context: &'a Context<'a>,
    schema: &'a mut Schema,
    /// The keyspace that the statement defines, or that holds the table, type or index which it defines.
    keyspace: String,
    /// Whether the statement says IF EXISTS or IF NOT EXISTS.
    lenient: bool,
    derive_table: DeriveTable,
}

/// The change to report to clients, or `None` if the statement had nothing to do.
type EditResult = Result<Option<(Change, Target)>>;

pub fn run(
    context: &Context,
    definition: &Definition,
    current_keyspace: Option<&str>,
    derive_table: DeriveTable,
) -> Result<Response> {
    use Permission::{Alter, Create, Drop};
    use ast::Change::*;
    let keyspace = match &definition.change {
        CreateKeyspace(name, _) | AlterKeyspace(name, _) | DropKeyspace(name) => name.clone(),
        CreateIndex(Name { keyspace: None, .. }, ast::IndexDefinition { name: Some(name), .. })
        | CreateTable(name, _)
        | AlterTable(name, _)
        | DropTable(name)
        | CreateRollup(name, ..)
        | DropRollup(name)
        | CreateType(name, _)
        | AlterType(name, _)
        | DropType(name)
        | CreateIndex(name, _)
        | DropIndex(name) => keyspace_of(name, current_keyspace)?,
    };
    if !matches!(definition.change, CreateKeyspace(..)) {
        check_not_system(context.schema, &keyspace)?;
    }
    context.require_blocking()?;
    if let AlterTable(name, alteration) = &definition.change {
        alter::prepare(context, &keyspace, &name.name, alteration)?;
    }
    let changed = context.node.alter_schema(|schema| {
        let table = |name: &str| Resource::Table(keyspace.clone(), name.to_owned());
        let tables = Resource::AllTables(keyspace.clone());
        let (permission, resource) = match &definition.change {
            CreateKeyspace(..) => (Create, Resource::AllKeyspaces),
            AlterKeyspace(..) => (Alter, Resource::Keyspace(keyspace.clone())),
            DropKeyspace(_) => (Drop, Resource::Keyspace(keyspace.clone())),
            CreateTable(..) | CreateRollup(..) | CreateType(..) => (Create, tables),
            AlterType(..) => (Alter, tables),
            DropType(_) => (Drop, tables),
            AlterTable(name, _) | CreateIndex(name, _) => (Alter, table(&name.name)),
            DropTable(name) | DropRollup(name) => (Drop, table(&name.name)),
            DropIndex(name) => {
                let owner = find_user_keyspace(schema, &keyspace).and_then(|it| index_owner(it, &name.name));
                (Alter, owner.map_or(tables, |it| table(&it.name)))
            }
        };
        Context { schema, ..*context }.require(permission, &resource)?;
        let (before, lenient) = (context.node.engine.schema(), definition.lenient);
        let mut editor = SchemaEditor { context, schema, keyspace: keyspace.clone(), lenient, derive_table };
        let changed = match &definition.change {
            CreateKeyspace(_, properties) => editor.create_keyspace(properties),
            AlterKeyspace(_, properties) => editor.alter_keyspace(properties),
            DropKeyspace(_) => editor.drop_keyspace(),
            CreateTable(name, layout) => editor.create_table(&name.name, layout),
            AlterTable(name, alteration) => editor.alter_table(&name.name, alteration),
            DropTable(name) => editor.drop_table(&name.name),
            CreateRollup(name, query, properties) => editor.create_rollup(&name.name, query, properties),
            DropRollup(name) => editor.drop_rollup(&name.name),
            CreateType(name, fields) => editor.create_type(&name.name, fields),
            AlterType(name, alteration) => editor.alter_type(&name.name, alteration),
            DropType(name) => editor.drop_type(&name.name),
            CreateIndex(table, index) => editor.create_index(&table.name, index),
            DropIndex(name) => editor.drop_index(&name.name),
        }?;
        // A new table can do no harm to a rollup, which spares it a look at all the others.
        if matches!(definition.change, CreateTable(..)) {
            Ok(changed)
        } else {
            editor.check_rollups(&before).map(|()| changed)
        }
    })?;
    let warning = match changed {
        Some((_, Target::Keyspace)) => context
            .node
            .engine
            .schema()
            .keyspaces
            .get(&keyspace)
            .and_then(|it| keyspace::replication_warning(it, context.node.copies())),
        _ => None,
    };
    let outcome =
        changed.map(|(change, target)| Outcome::SchemaChange(SchemaChange { change, keyspace, target }));
    Ok(Response { warnings: warning.into_iter().collect(), ..outcome.unwrap_or(Outcome::Void).into() })
}

impl SchemaEditor<'_> {
    fn keyspace(&mut self) -> Result<&mut Keyspace> {
        find_user_keyspace(self.schema, &self.keyspace)?;
        Ok(self.schema.keyspaces.get_mut(&self.keyspace).expect("system keyspaces were refused before"))
    }

    /// Turns a failed look-up into `None` if the statement says IF EXISTS.
    fn found<T>(&self, looked_up: Result<T>) -> Result<Option<T>> {
        if self.lenient { Ok(looked_up.ok()) } else { looked_up.map(Some) }
    }

    /// The result of creating something that exists already. An empty `table` stands for the keyspace itself.
    fn already_exists(&self, table: &str) -> EditResult {
        if self.lenient {
            return Ok(None);
        }
        let what = if table.is_empty() {
            format!("keyspace {}", self.keyspace)
        } else {
            format!("table {}.{table}", self.keyspace)
        };
        let detail = Detail::Exists { keyspace: self.keyspace.clone(), table: table.to_owned() };
        Err(error::detailed(
            ErrorKind::AlreadyExists,
            format_args!("{what} exists; add IF NOT EXISTS to allow that"),
            detail,
        ))
    }

    fn grant_to_creator(&mut self, resource: Resource) {
        self.schema.roles.grant_all(self.context.caller.role.get().map(String::as_str), &resource);
    }

    fn create_table(&mut self, name: &str, layout: &ast::TableLayout) -> EditResult {
        if self.keyspace()?.tables.contains_key(name) {
            return self.already_exists(name);
        }
        self.add_table(build_table(self.schema, &self.keyspace, name, layout)?, layout)
    }

    fn add_table(&mut self, mut table: Table, layout: &ast::TableLayout) -> EditResult {
        let has_random_id = layout.properties.iter().all(|(name, _)| name != "id");
        let name = &table.name.clone();
        ensure!(
            has_random_id || self.schema.tables().all(|other| other.uuid != table.uuid),
            "another table has this id; leave it out"
        );
        self.schema.last_table_id = TableId(self.schema.last_table_id.0 + 1);
        table.id = self.schema.last_table_id;
        table.secret = uuid::Uuid::new_v4().into_bytes();
        self.keyspace()?.tables.insert(name.to_owned(), table.into());
        self.grant_to_creator(Resource::Table(self.keyspace.clone(), name.to_owned()));
        Ok(Some((Change::Created, Target::Table(name.to_owned()))))
    }

    fn drop_table(&mut self, name: &str) -> EditResult {
        let Some(table) = self.found(find_user_table(self.schema, &self.keyspace, name))? else {
            return Ok(None);
        };
        ensure!(table.rollup.is_none(), "{name} is a rollup; use DROP ROLLUP");
        self.remove_table(name)
    }

    fn remove_table(&mut self, name: &str) -> EditResult {
        self.keyspace()?.tables.remove(name);
        self.schema.roles.forget(&Resource::Table(self.keyspace.clone(), name.to_owned()));
        Ok(Some((Change::Dropped, Target::Table(name.to_owned()))))
    }

    /// Replaces a table with an edited copy, and reports a change only if the two differ.
    fn replace(&mut self, table: Table) -> EditResult {
        let (name, table) = (table.name.clone(), Arc::new(table));
        let before = self.keyspace()?.tables.insert(name.clone(), table.clone());
        Ok((before != Some(table)).then_some((Change::Updated, Target::Table(name))))
    }
}

/// Checks the name of a keyspace, table or index by the rule of Cassandra, which uses these names as file
/// names.
fn check_name(name: &str, length_max: usize, kind: ErrorKind) -> Result<()> {
    if name.len() <= length_max && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Ok(());
    }
    Err(error::new(
        kind,
        format_args!("this name takes only letters, digits and underscores, and {length_max} at most"),
    ))
}
