//! `SELECT … TAIL n`: the latest n rows, and then the row of each write, in pages that never end.
//!
//! The first page is an ordinary read. It begins at a known position of the log, from which the later pages follow. Writes go on
//! during that read, and it may see some of them. Their rows are left out of the first page, since the second will have them.
//!
//! The position is the paging state. It is bound to the data directory, since a restored copy has a log of its own.
//! In a cluster it has a position for each shard, and a page has the rows of all of them in the order of their write times.

use std::collections::HashSet;
use std::mem::take;
use std::ops::ControlFlow::Continue;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::output::{PageSink, count};
use super::sent::SelectTask;
use super::source::{RowLimits, RowSink};
use super::{Order, PAGE_BYTES_MAX, RowSource, Select, explain, paging};
use crate::cluster::{AwaitedWrite, ShardId};
use crate::cql::ast;
use crate::error::{Result, invalid};
use crate::query::expression::{Record, Scope};
use crate::query::planner::Planner;
use crate::query::shards::{self, ReadSpec, Task};
use crate::query::{NextWrite, Outcome, Page, Request, Response, Trace};
use crate::storage::{
    self, Found, PartitionKey, Partitions, Read, ReadStats, Reservation, TailPosition, Wanted, WriteTime,
};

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
            Select::plan_whole(planner, ast::Select { limit: Some(latest.clone()), ..query.clone() })?;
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
        let log_id = context.cluster().map_or_else(|| context.engine().host_id(), |cluster| cluster.log_id);
        let resumed = request.paging_state.map(|state| self.open(state, log_id)).transpose()?;
        let mut stats = ReadStats { visits: trace.is_some().then(Vec::new), ..ReadStats::default() };
        let (mut page, mut outcome) = (PageSink::new(None, &context.budget), None);
        let mut fill = |read: &Read| {
            let run = Run::new(select, scope, read);
            outcome = Some(match &resumed {
                None => (run.latest(&mut stats, &mut page)?, None),
                Some(positions) => run.writes(positions, page_rows, &mut stats, &mut page)?,
            });
            Ok(())
        };
        let mut can_match = false;
        select.with_read(scope, RowLimits::all(false), &mut |read| fill(read).map(|()| can_match = true))?;
        if !can_match {
            let nothing = Read::new(&select.table, Partitions::Listed(&[]), &[], context.expiry_time());
            fill(&Read { budget: context.budget, ..nothing })?;
        }
        let (positions, next_write) = outcome.expect("one of the two reads was done");
        stats.rows_returned = page.rows.into();
        if let Some(trace) = trace {
            explain::report(select, &stats, trace);
        }
        let positions = positions.iter().flat_map(|it| [it.record, it.changes]).flat_map(u64::to_le_bytes);
        let content = Vec::from_iter(log_id.into_iter().chain(positions));
        let (row_count, paging_state) = (page.rows, Some(paging::seal(select, 0, &content)));
        let rows =
            Outcome::Rows(Page { columns: select.columns.clone(), row_count, data: page.data, paging_state });
        let next_write = next_write.filter(|_| row_count == 0);
        Ok(Response { counters: Some(stats), memory: page.memory, next_write, ..rows.into() })
    }

    fn open(&self, state: &[u8], log_id: [u8; 16]) -> Result<Vec<TailPosition>> {
        let elsewhere =
            || invalid("the tail's position is from another data directory or cluster; start the tail again");
        let content = paging::open(&self.0, state)?.1.strip_prefix(&log_id).ok_or_else(elsewhere)?;
        let position = |bytes| {
            let (record, rest) = paging::split_count(bytes)?;
            Ok(TailPosition { record, changes: paging::split_count(rest)?.0 })
        };
        content.chunks(16).map(position).collect()
    }
}

/// The work on one page of a tail.
struct Run<'a> {
    select: &'a Select,
    scope: &'a Scope<'a>,
    read: &'a Read<'a>,
    /// The shards whose logs it follows. A single node counts as one.
    shards: Vec<ShardId>,
}

impl<'a> Run<'a> {
    fn new(select: &'a Select, scope: &'a Scope<'a>, read: &'a Read<'a>) -> Self {
        let mut shards =
            scope.context.cluster().map(|it| shards::shards_of(it, &read.partitions)).unwrap_or_default();
        shards.extend(shards.is_empty().then(ShardId::default));
        Self { select, scope, read, shards }
    }

    /// Takes a step in each shard.
    fn step(&self, steps: impl Iterator<Item = Step>, stats: &mut ReadStats) -> Result<Vec<Stepped>> {
        let Self { select, scope, read, .. } = *self;
        if scope.context.cluster().is_none() {
            return steps.take(1).map(|step| step.take(select, scope, read, stats)).collect();
        }
        let tasks =
            Vec::from_iter(steps.take(self.shards.len()).map(|step| TailStep(ReadSpec::of(read), step)));
        let mut all = Vec::new();
        select.scatter(scope, self.shards.iter().copied().zip(&tasks), stats, |stepped| {
            all.push(stepped);
            Ok(())
        })?;
        Ok(all)
    }

    /// Puts the latest rows in the page, oldest first, and returns the positions from which the writes follow.
    fn latest(&self, stats: &mut ReadStats, page: &mut PageSink) -> Result<Vec<TailPosition>> {
        let Self { select, scope, read, .. } = *self;
        let limit = count(&select.limit, scope, "TAIL", 0)?.unwrap_or(0);
        ensure!(
            limit <= LATEST_ROWS_MAX,
            "TAIL starts with {LATEST_ROWS_MAX} rows at most; read more with a query"
        );
        let begun = self.step(std::iter::repeat(Step::Begin), &mut ReadStats::default())?;
        let starts = Vec::from_iter(begun.iter().map(|begun| begun.position));
        let (mut newest_first, mut rows) = (PageSink::new(None, &scope.context.budget), Vec::new());
        // The rows of a table without clustering columns have no order, and so no latest.
        if limit > 0 && read.table.clustering_len > 0 && !read.slices.is_empty() {
            let (statement, latest) = (select.statement(scope), Read { limit, ..read.clone() });
            shards::read(scope.context, Some(&statement), &latest, stats, &mut |found| {
                let offset = newest_first.data.len();
                add(select, scope, found, &mut newest_first)?;
                rows.push((key_of(found), offset..newest_first.data.len()));
                Ok(Continue(()))
            })?;
        }
        if !rows.is_empty() {
            let since =
                self.step(starts.iter().map(|start| Step::KeysSince(*start)), &mut ReadStats::default())?;
            let written: HashSet<_> = since.into_iter().flat_map(|stepped| stepped.keys).collect();
            for (_, bytes) in rows.into_iter().rev().filter(|(key, _)| !written.contains(key)) {
                add_projected(&newest_first.data[bytes], page)?;
            }
        }
        Ok(starts)
    }

    /// Puts the writes from these positions on in the page. Returns the next positions, and what to wait for there.
    fn writes(
        &self,
        positions: &[TailPosition],
        page_rows: u32,
        stats: &mut ReadStats,
        page: &mut PageSink,
    ) -> Result<(Vec<TailPosition>, Option<NextWrite>)> {
        if positions.len() != self.shards.len() {
            return Err(paging::foreign_state_error());
        }
        let (rows, bytes) = (page_rows.div_ceil(positions.len() as u32), PAGE_BYTES_MAX / positions.len());
        let mut all = self.step(positions.iter().map(|&from| Step::Writes { from, rows, bytes }), stats)?;
        let positions = Vec::from_iter(all.iter().map(|stepped| stepped.position));
        if let [only] = &mut all[..] {
            (page.rows, page.data, page.memory) =
                (only.rows.len() as u32, take(&mut only.data), take(&mut only.memory));
        } else {
            let rows = all
                .iter()
                .flat_map(|it| it.rows.iter().map(|(written, bytes)| (written, &it.data[bytes.clone()])));
            let mut rows = Vec::from_iter(rows);
            rows.sort_by_key(|(written, _)| *written);
            rows.into_iter().try_for_each(|(_, row)| add_projected(row, page))?;
        }
        let table = self.read.table.id;
        let token = self.read.partitions.only_token();
        let awaited = self.shards.iter().zip(&positions).map(|(&shard, &after)| AwaitedWrite {
            shard,
            table,
            token,
            after,
        });
        let next_write = match self.scope.context.cluster() {
            None => all.pop().and_then(|only| only.next_write).map(NextWrite::Logged),
            Some(_) => Some(NextWrite::InShards(awaited.collect())),
        };
        Ok((positions, next_write))
    }
}

type RowKey = (PartitionKey, Option<Vec<u8>>);

fn key_of(found: Found) -> RowKey {
    (found.partition().clone(), found.key().map(<[u8]>::to_vec))
}

fn add(select: &Select, scope: &Scope, found: Found, page: &mut PageSink) -> Result<()> {
    select.project(scope, Record::Stored(found, &select.table), page.buffer())?;
    page.finish_row(&Vec::new, true).map(drop)
}

fn add_projected(row: &[u8], page: &mut PageSink) -> Result<()> {
    page.buffer().extend_from_slice(row);
    page.finish_row(&Vec::new, true).map(drop)
}

/// What a tail asks of one engine's log.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    /// Gives a durable position, before which reads see every write.
    Begin,
    /// Makes all that reads have seen durable, and gives the keys of the rows that were written from this position on.
    KeysSince(TailPosition),
    /// Gives about so many rows or bytes.
    Writes { from: TailPosition, rows: u32, bytes: usize },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Stepped {
    position: TailPosition,
    keys: Vec<RowKey>,
    data: Vec<u8>,
    /// Where each row is in `data`, with a time that keeps it in the order of the log: the newest write so far.
    rows: Vec<(WriteTime, Range<usize>)>,
    #[serde(skip)]
    memory: Reservation,
    #[serde(skip)]
    next_write: Option<storage::NextWrite>,
}

impl Step {
    fn take(self, select: &Select, scope: &Scope, read: &Read, stats: &mut ReadStats) -> Result<Stepped> {
        let (engine, mut stepped) = (scope.context.engine(), Stepped::default());
        match self {
            Self::Begin => {
                stepped.position = engine.begin_tail(read)?;
                engine.sync_for_tail()?;
            }
            Self::KeysSince(mut position) => {
                let end = engine.sync_for_tail()?;
                while position < end {
                    engine.read_writes(read, &mut position, stats, &mut |found| {
                        stepped.keys.push(key_of(found));
                        Ok(Wanted::More)
                    })?;
                }
            }
            Self::Writes { from: mut position, rows, bytes } => {
                let (mut page, mut newest) = (PageSink::new(None, &scope.context.budget), WriteTime::MIN);
                let next_write = engine.read_writes(read, &mut position, stats, &mut |found| {
                    let start = page.data.len();
                    add(select, scope, found, &mut page)?;
                    newest = found.write_times().map_or(newest, |[_, own]| newest.max(own));
                    stepped.rows.push((newest, start..page.data.len()));
                    Ok(match (page.data.len() >= bytes, page.rows >= rows) {
                        (true, _) => Wanted::Nothing,
                        (_, true) => Wanted::RestOfBatch,
                        _ => Wanted::More,
                    })
                })?;
                stepped = Stepped {
                    position,
                    data: page.data,
                    memory: page.memory,
                    next_write: Some(next_write),
                    ..stepped
                };
            }
        }
        Ok(stepped)
    }
}

#[derive(Serialize, Deserialize)]
pub struct TailStep(ReadSpec, Step);

impl Task for TailStep {
    const NAME: &'static str = "TailStep";
    /// It reads only what is confirmed.
    const NEEDS_VOUCHING: bool = false;

    type Output = Stepped;
}

impl SelectTask for TailStep {
    fn run(&self, select: &Select, scope: &Scope, stats: &mut ReadStats) -> Result<Stepped> {
        select.with_sent_read(scope, &self.0, |read| self.1.take(select, scope, read, stats))
    }
}
