//! Tells clients of each change of the schema, whether a client, the embedding program or a follower's writer made it.

use std::sync::Arc;

use super::state::ServerState;
use crate::schema::{Schema, SchemaEdit};
use crate::session::{Change, SchemaChange, Target};

/// Changes that follow each other closely are told as their sum.
pub fn tell_schema_changes(server: Arc<ServerState>) -> impl Future<Output = ()> {
    let mut schemas = server.store.engine().watch_schema();
    let mut told = schemas.borrow_and_update().clone();
    async move {
        while schemas.changed().await.is_ok() {
            let schema = schemas.borrow_and_update().clone();
            for change in changes(&told, &schema).into_iter().map(Arc::new) {
                server.tell_schema_change(&change);
            }
            told = schema;
        }
    }
}

fn changes(before: &Schema, after: &Schema) -> Vec<SchemaChange> {
    let mut all = Vec::new();
    let mut add = |keyspace: &str, target, was_there, is_there| {
        let change = match (was_there, is_there) {
            (false, _) => Change::Created,
            (true, true) => Change::Updated,
            (true, false) => Change::Dropped,
        };
        all.push(SchemaChange { change, keyspace: keyspace.into(), target });
    };
    for edit in after.edits_since(before) {
        match edit {
            SchemaEdit::Keyspace(name, new) => {
                let (old, new) = (before.keyspaces.get(&name), new.as_ref());
                let [old_options, options] =
                    [old, new].map(|it| it.map(|it| (&it.replication, it.durable_writes)));
                if old_options != options {
                    add(&name, Target::Keyspace, old.is_some(), new.is_some());
                }
                let Some(new) = new else { continue };
                let old_type = |name| old.and_then(|old| old.types.get(name));
                let dropped =
                    old.iter().flat_map(|old| old.types.keys()).filter(|it| !new.types.contains_key(*it));
                for changed in
                    new.types.keys().filter(|it| old_type(*it) != new.types.get(*it)).chain(dropped)
                {
                    add(
                        &name,
                        Target::Type(changed.clone()),
                        old_type(changed).is_some(),
                        new.types.contains_key(changed),
                    );
                }
            }
            SchemaEdit::Table(keyspace, name, new) => {
                let was_there =
                    before.keyspaces.get(&keyspace).is_some_and(|it| it.tables.contains_key(&name));
                add(&keyspace, Target::Table(name), was_there, new.is_some());
            }
            SchemaEdit::Settings { .. } | SchemaEdit::Role(..) | SchemaEdit::Grant { .. } => {}
        }
    }
    all
}
