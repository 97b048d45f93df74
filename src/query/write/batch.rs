//! BEGIN BATCH. A batch is one record in an engine's log, so on a single node every batch is atomic. One that spans
//! shards is so only if it is logged.

use super::{Write, execute};
use crate::cql::{BatchKind, ast};
use crate::error::Result;
use crate::query::Response;
use crate::query::expression::{Compiler, Scope, Term};
use crate::query::planner::Planner;
use crate::schema::Table;
use crate::types::DataType;

const STATEMENTS_MAX: usize = u16::MAX as usize;

pub struct Batch {
    pub writes: Vec<Write>,
    kind: BatchKind,
    timestamp: Option<Term>,
}

impl Batch {
    pub fn plan(planner: &mut Planner, batch: ast::Batch) -> Result<Self> {
        ensure!(batch.writes.len() <= STATEMENTS_MAX, "a batch takes {STATEMENTS_MAX} statements at most");
        let writes =
            batch.writes.into_iter().map(|write| Write::plan(planner, write)).collect::<Result<Vec<_>>>()?;
        Self::check(batch.kind, writes.iter())?;
        ensure!(batch.using.ttl.is_none(), "a batch has no TTL of its own; give it to each statement");
        let is_timed = |write: &Write| {
            write.timestamp.is_some() || write.if_clause.is_some() || write.table.has_counters()
        };
        ensure!(
            batch.using.timestamp.is_none()
                || (batch.kind != BatchKind::Counter && !writes.iter().any(is_timed)),
            "a batch with a timestamp takes no counters, conditions or statements with timestamps"
        );
        let table = writes.first().map_or_else(|| Table::default().into(), |first| first.table.clone());
        let timestamp = Compiler::new(planner, &table).optional(
            batch.using.timestamp.as_ref(),
            DataType::BigInt,
            "[timestamp]",
        )?;
        Ok(Self { writes, kind: batch.kind, timestamp })
    }

    /// Refuses writes that may not share a batch.
    pub fn check<'a>(kind: BatchKind, writes: impl Iterator<Item = &'a Write> + Clone) -> Result<()> {
        let Some(first) = writes.clone().next() else { return Ok(()) };
        let counters = match kind {
            BatchKind::Logged => false,
            BatchKind::Counter => true,
            BatchKind::Unlogged => first.table.has_counters(),
        };
        ensure!(
            writes.clone().all(|write| write.table.has_counters() == counters),
            "counters go in a COUNTER BATCH, and other writes do not"
        );
        let is_conditional = writes.clone().any(|write| write.if_clause.is_some());
        ensure!(
            !is_conditional || writes.clone().all(|write| write.table.id == first.table.id),
            "a batch with a condition takes one partition of one table"
        );
        Ok(())
    }

    pub fn run(&self, scope: &Scope, default_timestamp: Option<i64>) -> Result<Response> {
        let timestamp = super::apply::timestamp(&self.timestamp, scope)?.or(default_timestamp);
        let writes: Vec<_> = self.writes.iter().map(|write| (write, *scope)).collect();
        execute(&writes, timestamp, Some(self.kind))
    }
}
