//! `SELECT … TAIL n`: the latest n rows, and then the row of each write, in pages that never end.
//!
//! The first page is an ordinary read. It begins at a known position of the log, from which the later pages follow. Writes go on
//! during that read, and it may see some of them. Their rows are left out of the first page, since the second will have them.
//!
//! The position is the paging state. It is bound to the data directory, since a restored copy has a log of its own.

use std::collections::HashSet;
use std::ops::ControlFlow::Continue;
use std::time::Duration;

use super::output::{PageSink, count};
use super::source::{RowLimits, RowSink};
use super::{Order, PAGE_BYTES_MAX, RowSource, Select, explain, paging};
use crate::cql::ast;
use crate::error::{Result, invalid};
use crate::query::expression::{Record, Scope};
use crate::query::planner::Planner;
use crate::query::{Outcome, Page, Request, Response, Trace};
use crate::storage::{Found, Partitions, Read, ReadStats, TailPosition, Wanted};

/// How long a page waits for a row. It is within the shortest default timeout of the usual drivers, the Java driver's 2 s.
pub const TAIL_WAIT: Duration = Duration::from_millis(1500);
/// The latest rows come as one page.
const LATEST_ROWS_MAX: u64 = 10_000;

/// The query's LIMIT is the number of latest rows.
pub struct Tail(pub Select);

impl Tail {
    pub fn plan(planner: &mut Planner, query: &ast::Select, latest: &ast::Expr) -> Result<Self> {
        for (is_there, clause) in [
            (query.distinct, "DISTINCT"),
            (!query.order_by.is_empty() || query.nearest.is_some(), "ORDER BY"),
            (query.per_partition_limit.is_some(), "PER PARTITION LIMIT"),
            (query.limit.is_some(), "LIMIT"),
            (query.offset.is_some(), "OFFSET"),
        ] {
            ensure!(!is_there, "TAIL gives each row as it is written, so it takes no {clause}");
        }
        planner.is_extension = true;
        let mut select =
            Select::plan(planner, &ast::Select { limit: Some(latest.clone()), ..query.clone() })?;
        planner.rename(latest, "[tail]");
        ensure!(
            select.grouping.is_none(),
            "TAIL takes no aggregates and no GROUP BY; tail a rollup to follow totals"
        );
        let RowSource::Stored { order, .. } = &mut select.source else {
            refuse!("TAIL follows the writes to a table, which a subquery or a system table does not have");
        };
        if let Some(first) = select.table.clustering().first() {
            *order =
                Order::Clustering { reversed: !first.is_descending(), columns: select.table.clustering_len };
        }
        Ok(Self(select))
    }

    /// Never waits for a write. If the page is empty, its response says what to wait for before the next.
    pub fn page(&self, scope: &Scope, request: &Request, trace: Option<&mut Trace>) -> Result<Response> {
        let (select, context) = (&self.0, scope.context);
        let Some(page_rows) = request.page_size.filter(|rows| *rows > 0) else {
            refuse!("the result of TAIL never ends, so it must be paged; set a page size");
        };
        context.require_blocking()?;
        let (engine, host_id) = (&context.node.engine, context.node.engine.host_id());
        let resumed = request.paging_state.map(|state| self.open(state, host_id)).transpose()?;
        let mut stats = ReadStats { visits: trace.is_some().then(Vec::new), ..ReadStats::default() };
        let mut page = PageSink::new(None, &context.budget);
        let mut outcome = None;
        let mut fill = |read: &Read| {
            let mut position = match resumed {
                Some(position) => position,
                None => {
                    return self
                        .latest(scope, read, &mut stats, &mut page)
                        .map(|start| outcome = Some((start, None)));
                }
            };
            let next_write = engine.read_writes(read, &mut position, &mut stats, &mut |found| {
                self.add(scope, found, &mut page)?;
                Ok(match (page.data.len(), page.rows) {
                    (PAGE_BYTES_MAX.., _) => Wanted::Nothing,
                    (_, rows) if rows >= page_rows => Wanted::RestOfBatch,
                    _ => Wanted::More,
                })
            })?;
            outcome = Some((position, Some(next_write)));
            Ok(())
        };
        let mut can_match = false;
        select.with_read(scope, RowLimits::all(false), &mut |read| fill(read).map(|()| can_match = true))?;
        if !can_match {
            let nothing = Read::new(&select.table, Partitions::Listed(&[]), &[], context.expiry_time());
            fill(&Read { budget: context.budget, ..nothing })?;
        }
        let (position, next_write) = outcome.expect("one of the two reads was done");
        stats.rows_returned = page.rows.into();
        if let Some(trace) = trace {
            explain::report(select, &stats, trace);
        }
        let content =
            [&host_id[..], &position.record.to_le_bytes(), &position.changes.to_le_bytes()].concat();
        let (row_count, paging_state) = (page.rows, Some(paging::seal(select, 0, &content)));
        let rows =
            Outcome::Rows(Page { columns: select.columns.clone(), row_count, data: page.data, paging_state });
        let next_write = next_write.filter(|_| row_count == 0);
        Ok(Response { counters: Some(stats), memory: page.memory, next_write, ..rows.into() })
    }

    fn open(&self, state: &[u8], host_id: [u8; 16]) -> Result<TailPosition> {
        let elsewhere =
            || invalid("the tail's position is from another data directory; start the tail again");
        let content = paging::open(&self.0, state)?.1.strip_prefix(&host_id).ok_or_else(elsewhere)?;
        let (record, rest) = paging::split_count(content)?;
        Ok(TailPosition { record, changes: paging::split_count(rest)?.0 })
    }

    fn add(&self, scope: &Scope, found: Found, page: &mut PageSink) -> Result<()> {
        self.0.project(scope, Record::Stored(found, &self.0.table), page.buffer())?;
        page.finish_row(&Vec::new, true).map(drop)
    }

    /// Puts the latest rows in the page, oldest first, and returns the position from which the writes follow.
    fn latest(
        &self,
        scope: &Scope,
        read: &Read,
        stats: &mut ReadStats,
        page: &mut PageSink,
    ) -> Result<TailPosition> {
        let engine = &scope.context.node.engine;
        let limit = count(&self.0.limit, scope, "TAIL", 0)?.unwrap_or(0);
        ensure!(
            limit <= LATEST_ROWS_MAX,
            "TAIL starts with {LATEST_ROWS_MAX} rows at most; read more with a query"
        );
        let start = engine.begin_tail(read)?;
        let key_of = |found: Found| (found.partition().clone(), found.key().map(<[u8]>::to_vec));
        let (mut newest_first, mut rows) = (PageSink::new(None, &scope.context.budget), Vec::new());
        // The rows of a table without clustering columns have no order, and so no latest.
        if limit > 0 && read.table.clustering_len > 0 && !read.slices.is_empty() {
            engine.read(&Read { limit, ..read.clone() }, stats, &mut |found| {
                let offset = newest_first.data.len();
                self.add(scope, found, &mut newest_first)?;
                rows.push((key_of(found), offset..newest_first.data.len()));
                Ok(Continue(()))
            })?;
        }
        let (end, mut position) = (engine.sync_for_tail()?, start);
        let mut unwritten: HashSet<_> = rows.iter().map(|(key, _)| key.clone()).collect();
        while position < end && !unwritten.is_empty() {
            engine.read_writes(read, &mut position, &mut ReadStats::default(), &mut |found| {
                unwritten.remove(&key_of(found));
                Ok(Wanted::More)
            })?;
        }
        for (_, bytes) in rows.iter().rev().filter(|(key, _)| unwritten.contains(key)) {
            page.buffer().extend_from_slice(&newest_first.data[bytes.clone()]);
            page.finish_row(&Vec::new, true).map(drop)?;
        }
        Ok(start)
    }
}
