//! Tells clients of each change of the schema, whether a client, the embedding program or a follower's writer made it.
//! In a cluster it also tells them of nodes that come and go.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::state::ServerState;
use crate::cluster::Members;
use crate::protocol::{Event, NodeChange};
use crate::schema::{Schema, SchemaEdit};
use crate::session::{Change, SchemaChange, Target};

/// Shards move in steps, and a driver reads the tokens only once for each event. So it is told when they have stood still.
const SETTLING_TIME: Duration = Duration::from_millis(500);

pub async fn tell_node_changes(server: Arc<ServerState>) {
    let Some(cluster) = server.store.cluster() else { return };
    let mut members = cluster.watch_members();
    let mut told = members.borrow_and_update().clone();
    while members.changed().await.is_ok() {
        while tokio::time::timeout(SETTLING_TIME, members.changed())
            .await
            .is_ok_and(|changed| changed.is_ok())
        {}
        let now = members.borrow_and_update().clone();
        let shards = |members: &Members, address| {
            let member = members.all().find(|member| member.address == address)?;
            Some(Vec::from_iter(member.shards.iter().map(|(shard, _)| *shard)))
        };
        for address in BTreeSet::from_iter(told.all().chain(now.all()).map(|member| member.address)) {
            let changes: &[_] = match (shards(&told, address), shards(&now, address)) {
                // The node that the client is talking to has not gone, whatever it owns.
                (_, None) if Some(address) == cluster.address() => &[],
                (_, None) => &[NodeChange::Down, NodeChange::Removed],
                (None, _) => &[NodeChange::New, NodeChange::Up],
                (before, after) if before != after => &[NodeChange::Moved],
                _ => &[],
            };
            changes.iter().for_each(|change| server.tell(Event::Node(*change, address)));
        }
        told = now;
    }
}

/// Changes that follow each other closely are told as their sum.
pub fn tell_schema_changes(server: Arc<ServerState>) -> impl Future<Output = ()> {
    let mut schemas = server.store.engine().watch_schema();
    let mut told = schemas.borrow_and_update().clone();
    async move {
        while schemas.changed().await.is_ok() {
            let schema = schemas.borrow_and_update().clone();
            changes(&told, &schema).into_iter().for_each(|change| server.tell(Event::Schema(change)));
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
