//! TRUNCATE, FLUSH, COMPACT, BACKUP and ACCEPT CLOCK, which each return when their work is done, and KILL QUERY.

use std::path::PathBuf;

use super::expression::{Scope, Term};
use super::planner::Planner;
use super::rollup::{self, Removal};
use super::truncate::Truncate;
use super::{Outcome, Response};
use crate::cql::ast::{self, Name};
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

    pub fn run(&self, scope: &Scope) -> Result<Response> {
        let context = scope.context;
        context.require_blocking()?;
        if matches!(self, Self::Flush(_) | Self::Compact(_) | Self::Backup(_)) {
            context.budget.step_aside(Delay::Work)?;
        }
        let engine = &context.node.engine;
        let tables = |only: Option<TableId>| {
            context
                .schema
                .tables()
                .map(|table| table.id)
                .filter(move |id| only.is_none_or(|only| only == *id))
        };
        let done = match self {
            Self::TruncateAll(table) => {
                rollup::truncate(context.node, *table, &[Cut::EVERYTHING], Removal::Deletion)
            }
            Self::Truncate(truncate) => return truncate.run(scope),
            Self::Flush(only) => tables(*only).try_for_each(|table| engine.flush(table)),
            Self::Compact(only) => tables(*only).try_for_each(|table| engine.compact(table)),
            Self::Backup(directory) => {
                context.require_superuser("make a backup").and_then(|()| engine.backup(directory))
            }
            Self::AcceptClock => {
                context.require_superuser("accept the clock")?;
                engine.accept_wall_clock()?;
                // A table with rollups loses what is due only after they have seen the new horizon.
                match engine.rollup_trackers().is_empty() {
                    true => Ok(()),
                    false => rollup::catch_up_rollups(context.node).and_then(|()| engine.accept_wall_clock()),
                }
            }
        };
        done.map(|()| Outcome::Void.into())
    }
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
