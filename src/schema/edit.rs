//! The differences between two schemas, which the manifest stores and clients are told of.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, ordmap, ordset};
use serde::{Deserialize, Serialize};

use super::{Keyspace, Permission, Resource, Role, Schema, Table, TableId};

/// Sets one part of a schema, or with `None` removes it. Its serde form is part of the manifest's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaEdit {
    Settings {
        last_table_id: TableId,
        requires_login: bool,
        revision: u64,
    },
    /// The keyspace has no tables here, and keeps those that it had.
    Keyspace(String, Option<Keyspace>),
    /// The names of the keyspace and of the table.
    Table(String, String, Option<Arc<Table>>),
    /// The role has no grants here, and keeps those that it had.
    Role(String, Option<Role>),
    Grant {
        role: String,
        grant: (Resource, Permission),
        is_held: bool,
    },
}

/// The key of an entry that differs between two maps, and its value in each.
type Difference<'a, T> = (&'a String, Option<&'a T>, Option<&'a T>);

fn differences<'a, T: PartialEq>(
    old: &'a OrdMap<String, T>,
    new: &'a OrdMap<String, T>,
) -> impl Iterator<Item = Difference<'a, T>> {
    old.diff(new).map(|item| match item {
        ordmap::DiffItem::Add(key, new) => (key, None, Some(new)),
        ordmap::DiffItem::Update { old, new } => (new.0, Some(old.1), Some(new.1)),
        ordmap::DiffItem::Remove(key, old) => (key, Some(old), None),
    })
}

impl Keyspace {
    fn without_tables(&self) -> Self {
        Self { tables: OrdMap::new(), ..self.clone() }
    }
}

impl Role {
    fn without_grants(&self) -> Self {
        Self { grants: OrdSet::new(), ..self.clone() }
    }
}

impl Schema {
    /// The tables that differ from an earlier schema's, each as it was and as it is under that name.
    pub fn changed_tables(&self, before: &Self) -> Vec<[Option<Arc<Table>>; 2]> {
        let mut changed = Vec::new();
        for (_, old, new) in differences(&before.keyspaces, &self.keyspaces) {
            let [old, new] = [old, new].map(|it| it.map(|it| it.tables.clone()).unwrap_or_default());
            changed.extend(differences(&old, &new).map(|(_, old, new)| [old.cloned(), new.cloned()]));
        }
        changed
    }

    /// The edits that make this schema of an earlier one.
    pub fn edits_since(&self, before: &Self) -> Vec<SchemaEdit> {
        let Self { last_table_id, requires_login, revision, keyspaces, roles } = self;
        let (last_table_id, requires_login, revision) = (*last_table_id, *requires_login, *revision);
        let mut edits = vec![SchemaEdit::Settings { last_table_id, requires_login, revision }];
        for (name, old, new) in differences(&before.keyspaces, keyspaces) {
            let [old_part, new_part] = [old, new].map(|it| it.map(Keyspace::without_tables));
            edits.extend((old_part != new_part).then(|| SchemaEdit::Keyspace(name.clone(), new_part)));
            let (Some(new), old) = (new, old.map(|it| it.tables.clone()).unwrap_or_default()) else {
                continue;
            };
            let tables = differences(&old, &new.tables);
            edits.extend(
                tables.map(|(table, _, new)| SchemaEdit::Table(name.clone(), table.clone(), new.cloned())),
            );
        }
        for (name, old, new) in differences(&before.roles.0, &roles.0) {
            let [old_part, new_part] = [old, new].map(|it| it.map(Role::without_grants));
            edits.extend((old_part != new_part).then(|| SchemaEdit::Role(name.clone(), new_part)));
            let (Some(new), old) = (new, old.map(|it| it.grants.clone()).unwrap_or_default()) else {
                continue;
            };
            edits.extend(old.diff(&new.grants).map(|item| {
                let is_held = matches!(item, ordset::DiffItem::Add(_));
                let (ordset::DiffItem::Add(grant) | ordset::DiffItem::Remove(grant)) = item;
                SchemaEdit::Grant { role: name.clone(), grant: grant.clone(), is_held }
            }));
        }
        edits
    }

    /// An edit within a keyspace or a role that is missing has no effect. That happens only in a damaged manifest.
    pub fn apply(&mut self, edit: SchemaEdit) {
        match edit {
            SchemaEdit::Settings { last_table_id, requires_login, revision } => {
                (self.last_table_id, self.requires_login, self.revision) =
                    (last_table_id, requires_login, revision)
            }
            SchemaEdit::Keyspace(name, new) => {
                let tables = self.keyspaces.remove(&name).map(|old| old.tables).unwrap_or_default();
                self.keyspaces.extend(new.map(|new| (name, Keyspace { tables, ..new })));
            }
            SchemaEdit::Table(keyspace, name, new) => match (self.keyspaces.get_mut(&keyspace), new) {
                (Some(keyspace), Some(new)) => drop(keyspace.tables.insert(name, new)),
                (Some(keyspace), None) => drop(keyspace.tables.remove(&name)),
                (None, _) => {}
            },
            SchemaEdit::Role(name, new) => {
                let grants = self.roles.0.remove(&name).map(|old| old.grants).unwrap_or_default();
                self.roles.0.extend(new.map(|new| (name, Role { grants, ..new })));
            }
            SchemaEdit::Grant { role, grant, is_held } => match self.roles.0.get_mut(&role) {
                Some(role) if is_held => drop(role.grants.insert(grant)),
                Some(role) => drop(role.grants.remove(&grant)),
                None => {}
            },
        }
    }
}
