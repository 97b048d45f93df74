//! Runs the part of a statement that another node has sent, in shards of this one.

use std::cell::Cell;
use std::time::Instant;

use bytes::Bytes;

use super::expression::Scope;
use super::planner::Planner;
use super::select::{NearestRows, PartialGroups, Select, SelectTask, TailStep};
use super::shards::{self, Count, Envelope, ReadSpec, ShardTask, Task};
use super::{Caller, Context, Node, admin, rollup, system, write};
use crate::cluster::{self, Cluster, Incoming};
use crate::error::{self, ErrorKind, Result};
use crate::storage::{Allowance, Budget, Pace, Read, ReadStats};

/// Blocks until the call is answered. The statement was planned with this revision of the schema.
pub fn answer_peer(node: &Node, revision: u64, message: &Bytes, mut call: Incoming, pace: &dyn Pace) {
    let answer = node.cluster.as_deref().ok_or_else(error::bug).and_then(|cluster| {
        let (envelope, schema) = (cluster::decode::<Envelope>(message)?, cluster.recent_schema(revision)?);
        let (caller, is_cancelled) = (Caller::default(), call.is_cancelled.clone());
        if let Some((role, id)) = &envelope.role {
            let _ = (caller.role.set(role.clone()), caller.role_id.set(*id));
        }
        let allowance = Allowance::new(&node.memory, Some(pace), node.settings.query_timeout);
        let budget = Budget {
            deadline: envelope.time_left.and_then(|left| Instant::now().checked_add(left)),
            cancelled: Some(&is_cancelled),
            allowance: Some(&allowance),
            ..Budget::UNLIMITED
        };
        let Envelope { now, stated_now, is_serial, .. } = envelope;
        let (reach, steps) = (node.reach(is_serial), &Cell::new(0));
        let context =
            Context { node, reach, schema: &schema, caller: &caller, now, stated_now, budget, steps };
        budget
            .waiting_for_memory(|| Part { context: &context, cluster, envelope: &envelope }.answer(&mut call))
    });
    call.finish(answer.unwrap_or_else(|failure| cluster::encode_outcome::<()>(Err(failure))));
}

struct Part<'a> {
    context: &'a Context<'a>,
    cluster: &'a Cluster,
    envelope: &'a Envelope,
}

impl Part<'_> {
    fn answer(&self, call: &mut Incoming) -> Result<Bytes> {
        macro_rules! dispatch {
            ($($method:ident: $($task:ty),*;)*) => {
                $($(if self.envelope.name == <$task>::NAME {
                    return self.$method::<$task>();
                })*)*
            };
        }
        dispatch! {
            run_alone: write::Execute, admin::Maintain, system::SystemRows, system::RollupStatuses,
                rollup::AllowCut, rollup::CheckCut, rollup::LeadCut, rollup::MakeCut,
                rollup::CatchUp, rollup::Lend, rollup::Settle, rollup::WriteRows,
                shards::Clocks, shards::DeleteDroppedCells, shards::IsReachedBy, shards::Lifetime, shards::StoredRows;
            run_with_select: PartialGroups, NearestRows, TailStep;
        }
        match &*self.envelope.name {
            shards::ROWS => {
                let (spec, rows): (ReadSpec, u64) = cluster::decode(&self.envelope.task)?;
                self.with_read(self.context, &spec, |read| {
                    shards::serve_rows(self.cluster, self.envelope, (read, rows), self.stats(), call)
                })
            }
            Count::NAME => self.run(|Count(spec), context, stats| {
                self.with_read(context, spec, |read| context.engine().count(read, stats))
            }),
            _ => Err(error::new(ErrorKind::Internal, "another node has sent a task that this release lacks")),
        }
    }

    fn stats(&self) -> ReadStats {
        ReadStats { visits: self.envelope.is_traced.then(Vec::new), ..ReadStats::default() }
    }

    fn run<T: Task>(
        &self,
        work: impl FnOnce(&T, &Context, &mut ReadStats) -> Result<T::Output>,
    ) -> Result<Bytes> {
        let shard = self.cluster.serving(*self.envelope.shards.first().ok_or_else(error::bug)?)?;
        let (task, mut stats) = (cluster::decode(&self.envelope.task)?, self.stats());
        let output =
            shards::run_in::<T, _>(self.context, &shard, |context| work(&task, context, &mut stats))?;
        if T::NEEDS_VOUCHING {
            shard.vouch(shard.seen_by(None, self.envelope.is_serial)?, self.context.budget)?;
        }
        Ok(cluster::encode_outcome(Ok((output, stats))))
    }

    fn run_alone<T: ShardTask>(&self) -> Result<Bytes> {
        self.run(|task: &T, context, _| task.run(context))
    }

    fn run_with_select<T: SelectTask>(&self) -> Result<Bytes> {
        self.run(|task: &T, context, stats| {
            self.with_select(context, |select, scope| task.run(select, scope, stats))
        })
    }

    /// Calls `then` with the query of the statement that reads a table.
    fn with_select<R>(
        &self,
        context: &Context,
        then: impl FnOnce(&Select, &Scope) -> Result<R>,
    ) -> Result<R> {
        let (origin, values) = self.envelope.statement.as_ref().ok_or_else(error::bug)?;
        let select = Planner::plan_sent(context, origin, |planner, query| Select::plan(planner, &query))?;
        then(select.base(), &Scope { context, values: &values.bound(), row: None })
    }

    fn with_read<R>(
        &self,
        context: &Context,
        spec: &ReadSpec,
        then: impl FnOnce(&Read) -> Result<R>,
    ) -> Result<R> {
        match self.envelope.statement {
            None => spec.with_read(context, |read| then(&read)),
            Some(_) => self.with_select(context, |select, scope| select.with_sent_read(scope, spec, then)),
        }
    }
}
