//! TRUNCATE, FLUSH, COMPACT, BACKUP and ACCEPT CLOCK, which each return when their work is done, and KILL QUERY.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Context;
use super::expression::{Scope, Term};
use super::planner::Planner;
use super::rollup::{self, Removal};
use super::shards::{self, shard_task};
use super::stream_status::{STREAM_OFFSETS_TABLE, STREAMS_KEYSPACE};
use super::truncate::Truncate;
use super::{Outcome, Response};
use crate::cql::ast::{self, Name};
use crate::env::UnixMicros;
use crate::error::Result;
use crate::schema::{Permission, Resource, TableId};
use crate::storage::{Cut, Delay};
use crate::types;

pub enum Admin {
    TruncateAll(TableId),
    Truncate(Truncate),
    /// Flushes one table, or every table if none is named.
    Flush(Option<TableId>),
    Compact(Option<TableId>),
    Backup(PathBuf),
    AcceptClock,
}

impl Admin {
    /// Resolves the table of a FLUSH or COMPACT. Naming no table needs ALTER on all keyspaces.
    pub fn target(planner: &mut Planner, table: Option<&Name>) -> Result<Option<TableId>> {
        if table.is_none() {
            planner.permissions.push((Permission::Alter, Resource::AllKeyspaces));
        }
        table.map(|name| Ok(planner.table(name, Permission::Alter)?.id)).transpose()
    }

    pub fn truncate(planner: &mut Planner, name: &Name, cut: Option<&ast::Cut>) -> Result<Self> {
        let table = planner.table(name, Permission::Modify)?;
        match cut {
            None => Ok(Self::TruncateAll(table.id)),
            Some(cut) => Truncate::plan(planner, table, cut).map(Self::Truncate),
        }
    }

    pub fn run(&self, scope: &Scope, arrived: UnixMicros) -> Result<Response> {
        let context = scope.context;
        context.require_blocking()?;
        if matches!(self, Self::Flush(_) | Self::Compact(_) | Self::Backup(_)) {
            context.budget.step_aside(Delay::Work)?;
        }
        let maintain = |task| shards::in_all_shards(&context.without_deadline(), &task).map(drop);
        let done = match self {
            Self::TruncateAll(table) => {
                rollup::truncate(context, arrived, *table, &[Cut::EVERYTHING], Removal::Deletion)
            }
            Self::Truncate(truncate) => return truncate.run(scope, arrived),
            Self::Flush(only) => maintain(Maintain::Flush(*only)),
            Self::Compact(only) => maintain(Maintain::Compact(*only)),
            Self::Backup(directory) => {
                context.require_superuser("make a backup").and_then(|()| backup(context, directory))
            }
            Self::AcceptClock => {
                context.require_superuser("accept the clock")?;
                maintain(Maintain::AcceptClock)?;
                // A table with rollups loses what is due only after they have seen the new horizon.
                match context.engine().rollup_trackers().is_empty() {
                    true => Ok(()),
                    false => {
                        rollup::catch_up_rollups(context.node).and_then(|()| maintain(Maintain::AcceptClock))
                    }
                }
            }
        };
        done.map(|()| Outcome::Void.into())
    }
}

#[derive(Serialize, Deserialize)]
pub enum Maintain {
    Flush(Option<TableId>),
    Compact(Option<TableId>),
    AcceptClock,
}

shard_task!(Maintain -> (), |task, context| {
    let engine = context.engine();
    let tables = |only: Option<TableId>| {
        context.schema.tables().map(|table| table.id).filter(move |id| only.is_none_or(|only| only == *id))
    };
    match task {
        Self::Flush(only) => tables(*only).try_for_each(|table| engine.flush(table)),
        Self::Compact(only) => tables(*only).try_for_each(|table| engine.compact(table)),
        Self::AcceptClock if context.node.cluster.is_none() => engine.accept_wall_clock(),
        Self::AcceptClock => context.node.engine.accept_wall_clock().and_then(|()| engine.accept_wall_clock()),
    }
});

fn backup(context: &Context, directory: &Path) -> Result<()> {
    let Some(cluster) = context.cluster() else { return context.engine().backup(directory) };
    // A stream that resumes too early writes the same rows again, but one that resumes too late loses some.
    let offsets =
        context.schema.keyspaces.get(STREAMS_KEYSPACE).and_then(|it| it.tables.get(STREAM_OFFSETS_TABLE));
    cluster.backup(directory, offsets.map(|table| table.id))
}

/// It never waits, so it works while every thread of the pool is taken.
pub fn kill_query(scope: &Scope, id: &Term) -> Result<Outcome> {
    let id = types::integer(&id.evaluate(scope)?.required("the id of a query")?).unwrap_or(0);
    for client in scope.context.visible_clients() {
        if let Some(query) = client.statements.lock().running.iter().find(|query| query.id == id as u64) {
            query.cancel();
            return Ok(Outcome::Void);
        }
    }
    refuse!("no query {id} is running; system_views.queries lists those that are")
}
