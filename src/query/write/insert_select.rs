//! `INSERT … SELECT`, which writes the rows of a query a page at a time.
//!
//! Each page is one batch, so the statement is not atomic, and its errors say how many rows it wrote. If the query
//! could meet the rows that it writes, all pages are spooled before the first is logged.

use std::time::Instant;

use super::apply::build_batch;
use super::{Write, plan};
use crate::cql::ast::{self, Expr, From};
use crate::error::{self, Error, ErrorKind, Result};
use crate::query::expression::{Record, Scope, Term};
use crate::query::planner::Planner;
use crate::query::select::Select;
use crate::query::typing::is_assignable;
use crate::query::{Bound, Context, Outcome, Request, Response};
use crate::query::{Receipt, shards};
use crate::schema::{Permission, Table};
use crate::storage::{Batch, Budget, Delay, WriteTime};
use crate::types::{self, DataType};

const PAGE_ROWS: u32 = 5000;

pub struct InsertSelect {
    select: Select,
    /// The INSERT of one row. Its values are `Term::Column`s, which read a row of the query.
    write: Write,
    /// Whether the query reads the table that is written, or a rollup of it.
    reads_target: bool,
}

/// What has been logged so far.
#[derive(Default)]
struct Progress {
    rows: u64,
    /// Whether some shards may have their part of a further page.
    is_in_doubt: bool,
    receipt: Option<Receipt>,
}

impl InsertSelect {
    pub fn plan(
        planner: &mut Planner,
        write: &ast::Write,
        names: &[String],
        query: &ast::Select,
    ) -> Result<Self> {
        ensure!(write.if_clause == ast::IfClause::None, "INSERT … SELECT takes no IF NOT EXISTS");
        let table = planner.table(&write.table, Permission::Modify)?;
        planner.is_extension = true;
        let select = Select::plan_whole(planner, with_typed_constants(query, names, &table))?;
        let specs = &select.columns.specs;
        let selected: Vec<_> = specs.iter().map(|spec| spec.name.clone()).collect();
        let names = if names.is_empty() { &selected } else { names };
        ensure!(
            names.len() == specs.len(),
            "the INSERT has {} columns, and the SELECT gives {}",
            names.len(),
            specs.len()
        );
        let positions = plan::positions(&table, names)?;
        for (position, spec) in positions.iter().zip(specs) {
            let (column, found) = (&table.columns[*position], &spec.data_type);
            let found = if *found == DataType::Counter { &DataType::BigInt } else { found };
            ensure!(
                is_assignable(found, &column.data_type),
                "{} is {}, but the SELECT gives it {found}; convert that with CAST",
                column.name,
                column.data_type
            );
        }
        let values = positions.into_iter().zip((0..).map(Term::Column)).collect();
        let mut innermost = query;
        let source = loop {
            match &innermost.from {
                From::Subquery(inner) => innermost = inner,
                From::Table(name) => break planner.table(name, Permission::Select)?,
            }
        };
        let source = planner.schema.source_of(&source).unwrap_or(&source);
        let reads_target = source.keyspace == table.keyspace && source.id == table.id;
        Ok(Self { write: Write::plan_insert(planner, table, values, &write.using)?, select, reads_target })
    }

    pub fn run(&self, scope: &Scope, request: &Request) -> Result<Response> {
        let (context, engine) = (scope.context, &scope.context.node.engine);
        self.write.check_replicas(context, request)?;
        // A request that would wait is run again from its start, which must not happen once rows have been written.
        context.require_blocking()?;
        if !context.budget.may_fetch && (engine.has_archive() || context.cluster().is_some()) {
            return Err(error::would_block());
        }
        context.budget.step_aside(Delay::Work)?;
        // A store that is read-only refuses even an empty batch, and so the statement before it reads.
        engine.write(&Batch::default(), context.budget)?;
        let mut progress = Progress::default();
        match self.copy(scope, request, &mut progress) {
            Ok(()) => Ok(Response { receipt: progress.receipt, ..Outcome::Void.into() }),
            Err(failure) => Err(with_progress(context, &failure, progress)),
        }
    }

    fn copy(&self, scope: &Scope, request: &Request, progress: &mut Progress) -> Result<()> {
        let (node, engine) = (scope.context.node, &scope.context.node.engine);
        // The time limit is for a page that a client waits for. Like a cut, this takes as long as its table is large.
        let context = scope.context.without_deadline();
        let written = request.timestamp.map_or_else(|| context.next_write_time(), WriteTime);
        let for_one_step =
            || Budget { deadline: Instant::now().checked_add(node.settings.query_timeout), ..context.budget };
        let mut log = |batch: &Batch, rows: u32| {
            match shards::write(&context, batch, false, for_one_step())? {
                // Unlike a position in the log, it does not stand for the batches before it.
                receipt @ Receipt::Replicating(_) => {
                    progress.is_in_doubt = true;
                    node.wait(receipt)?;
                    progress.is_in_doubt = false;
                }
                receipt => progress.receipt = Some(receipt),
            }
            progress.rows += u64::from(rows);
            Result::<()>::Ok(())
        };
        let (mut spool, mut spooled_rows, mut state) = (engine.spool(), Vec::new(), None);
        loop {
            context.budget.check()?;
            // Only this page starts again if it must wait for memory, and it holds none meanwhile.
            let mut next =
                || self.next_batch(&Scope { context: &context, ..*scope }, state.as_deref(), written);
            let (batch, rows, next_state) =
                for_one_step().waiting_for_memory(|| context.waiting_for_owners(&mut next))?;
            if self.reads_target {
                spool.push(batch)?;
                spooled_rows.push(rows);
            } else {
                log(&batch, rows)?;
            }
            state = next_state;
            if state.is_none() {
                break;
            }
        }
        spooled_rows.into_iter().try_for_each(|rows| spool.pop()?.map_or(Ok(()), |batch| log(&batch, rows)))
    }

    /// Reads a page. Returns the batch that writes its rows, their count, and the paging state of the next page.
    fn next_batch(
        &self,
        scope: &Scope,
        paging_state: Option<&[u8]>,
        written: WriteTime,
    ) -> Result<(Batch, u32, Option<Vec<u8>>)> {
        let request =
            Request { page_size: Some(PAGE_ROWS), paging_state, may_block: true, ..Request::default() };
        let Response { outcome: Outcome::Rows(page), memory: _memory, .. } =
            self.select.page(scope, &request, None)?
        else {
            return Err(error::new(ErrorKind::Internal, "a SELECT gave no page"));
        };
        let values: Vec<_> = types::fields(&page.data).map(Bound::from).collect();
        let records: Vec<_> = values.chunks(page.columns.specs.len()).map(Record::Computed).collect();
        // A TTL counts from when its row is written, and not from the start of a long statement.
        let at_present = Context { now: scope.context.node.engine.now(), ..*scope.context };
        let rows =
            records.iter().map(|row| Scope { context: &at_present, values: scope.values, row: Some(row) });
        Ok((build_batch(&self.write, rows, written)?, page.row_count, page.paging_state.clone()))
    }
}

/// Gives each selector that has no type of its own, such as `0` or `?`, that of the column which it fills.
fn with_typed_constants(query: &ast::Select, names: &[String], table: &Table) -> ast::Select {
    let mut query = query.clone();
    for (at, ast::Selector { expr, alias }) in query.selectors.iter_mut().enumerate() {
        if let Some(column) = names.get(at).or(alias.as_ref()).and_then(|name| table.column(name))
            && matches!(expr, Expr::Literal(_) | Expr::Marker(_) | Expr::Null)
        {
            *expr = Expr::Hint(ast::Type::Native(column.data_type.clone()), expr.clone().into());
        }
    }
    query
}

/// Adds to an error what the statement has written. It first makes that durable, so that the message stays true.
fn with_progress(context: &Context, failure: &Error, progress: Progress) -> Error {
    let outcome = match (progress.rows, progress.receipt.map(|receipt| context.node.wait(receipt))) {
        (rows, _) if progress.is_in_doubt => {
            format!("the first {rows} rows were written, and up to {PAGE_ROWS} more may have been")
        }
        (0, _) => "no row was written".to_owned(),
        (rows, Some(Err(_))) => format!("up to {rows} rows may have been written before that"),
        (rows, _) => format!("the first {rows} rows were written before that, and they stay"),
    };
    // Drivers take Unavailable to mean that nothing was written.
    let kind = Some(failure.kind()).filter(|kind| *kind != ErrorKind::Unavailable || progress.rows == 0);
    error::detailed(
        kind.unwrap_or(ErrorKind::Timeout),
        format_args!("{failure}; {outcome}"),
        error::detail(failure).clone(),
    )
}
