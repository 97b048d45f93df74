//! Inserts many rows into one table as one batch, without a CQL statement, under a caller's permissions and budget.

use std::sync::Arc;

use super::Inserts;
use crate::error::Result;
use crate::query::lookup::check_not_system;
use crate::query::planner::find_table;
use crate::query::shards;
use crate::query::{Bound, Context, Outcome, Response};
use crate::schema::{Permission, Table};
use crate::storage::{Budget, Reservation, WriteTime};

/// A batch enters the memtable whole, even if that is nearly full.
const ROWS_MAX: usize = 250_000;
/// What a row takes beside its bytes, until its batch has been applied.
const ROW_BYTES: usize = 100;

pub struct BulkInsert<'a> {
    context: &'a Context<'a>,
    pub table: &'a Arc<Table>,
    inserts: Inserts,
    rows: usize,
    written: WriteTime,
    memory: Reservation,
}

impl<'a> BulkInsert<'a> {
    pub fn begin(context: &'a Context<'a>, keyspace: &str, name: &str) -> Result<Self> {
        let table = find_table(context.schema, keyspace, name)?;
        check_not_system(context.schema, keyspace)?;
        context.require(Permission::Modify, &table.resource())?;
        ensure!(
            table.rollup.is_none(),
            "{name} is a rollup, which lastn keeps by itself; write to its source"
        );
        ensure!(
            !table.has_counters(),
            "{name} has counters, which a repeated request would add twice; use UPDATE"
        );
        let (inserts, memory) = Default::default();
        Ok(Self { context, table, inserts, rows: 0, written: context.next_write_time(), memory })
    }

    pub fn budget(&self) -> Budget<'a> {
        self.context.budget
    }

    pub fn clear(&mut self) {
        self.inserts.batch.clear();
        self.rows = 0;
    }

    /// Makes the rows from here on win over those before. Until then all share one write time, which is smaller on disk.
    pub fn advance_write_time(&mut self) {
        self.written = self.context.next_write_time();
    }

    /// `value` gives the normalized value of the column at a position.
    pub fn add<'v>(&mut self, value: impl Fn(usize) -> Bound<'v>, ttl_seconds: Option<u32>) -> Result<()> {
        self.rows += 1;
        ensure!(self.rows <= ROWS_MAX, "a request has {ROWS_MAX} rows at most; send fewer at a time");
        self.context.charge(8)?;
        let ttl_seconds = ttl_seconds.unwrap_or(self.table.options.default_ttl_seconds);
        self.inserts.add_bound(self.table, value, self.written, ttl_seconds, self.context.now.seconds())?;
        // The batch is copied into the log.
        let bytes = 2 * self.inserts.batch.bytes().len() + ROW_BYTES * self.rows;
        self.context.budget.reserve(&mut self.memory, bytes, "send fewer rows at a time")
    }

    pub fn commit(self) -> Result<Response> {
        let receipt = shards::write(self.context, &self.inserts.batch, true, self.context.budget)?;
        Ok(Response { receipt: Some(receipt), ..Outcome::Void.into() })
    }
}
