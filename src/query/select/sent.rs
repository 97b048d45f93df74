//! Sends the work of a SELECT to the shards that have its rows.

use bytes::Bytes;

use super::Select;
use crate::cluster::ShardId;
use crate::error::Result;
use crate::query::Context;
use crate::query::expression::{Record, Scope};
use crate::query::shards::{self, ReadSpec, SentValues, Task};
use crate::storage::{Found, Read, ReadStats};

/// A task that needs the plan of a query.
pub trait SelectTask: Task {
    /// The scope's context reaches one engine.
    fn run(&self, select: &Select, scope: &Scope, stats: &mut ReadStats) -> Result<Self::Output>;
}

impl Select {
    /// What another node needs to run this query, which must read a table.
    pub(super) fn statement<'a>(&'a self, scope: &'a Scope) -> impl Fn() -> (Bytes, SentValues) + 'a {
        || {
            let origin = self.origin.as_ref().expect("a query that reaches other nodes has its origin");
            (origin.encoded(&self.table.keyspace), SentValues::of(scope.values))
        }
    }

    /// Calls `then` with a read of this query that its coordinator has described.
    pub fn with_sent_read<T>(
        &self,
        scope: &Scope,
        spec: &ReadSpec,
        then: impl FnOnce(&Read) -> Result<T>,
    ) -> Result<T> {
        let mut computed = Vec::new();
        let filter = self.restrictions.filter(&self.table, scope, &mut computed)?;
        let external = |number: usize, found: Found| {
            computed[number].is_true(&scope.on(&Record::Stored(found, &self.table)))
        };
        spec.with_read_of(scope.context, &self.table, |read| {
            then(&Read { filter: filter.as_ref(), external: Some(&external), ..read })
        })
    }

    /// Runs each task in its shard, and gives `take` their results in order.
    pub(super) fn scatter<'t, T: SelectTask + 't>(
        &self,
        scope: &Scope,
        tasks: impl IntoIterator<Item = (ShardId, &'t T)>,
        stats: &mut ReadStats,
        take: impl FnMut(T::Output) -> Result<()>,
    ) -> Result<()> {
        let run = |task: &T, context: &Context, stats: &mut ReadStats| {
            task.run(self, &Scope { context, ..*scope }, stats)
        };
        shards::scatter(scope.context, Some(&self.statement(scope)), tasks, stats, run, take)
    }
}
