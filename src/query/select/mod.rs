//! SELECT: rows come from a source, may be sorted and grouped, and are projected into a page.
//!
//! `plan` builds a [`Select`], and `order` decides who sorts its rows. A run then goes through these files:
//!
//! 1. [`Select::page`] opens the paging state (`paging`).
//! 2. `output` evaluates LIMIT and OFFSET.
//! 3. `source` binds the WHERE clause and starts the read. It passes the limit down to the engine. Rows that
//!    the engine does not order go through `sort`.
//! 4. `group` aggregates the rows, if the query has aggregates or GROUP BY.
//! 5. `output` evaluates the selectors and appends each row to the page.
//!
//! Rows are pushed through these steps one at a time, by callbacks. A callback returns `Break` when the page
//! is full or the limit is reached, and that stops the read.

mod best_rows;
mod explain;
mod group;
mod nearest;
mod order;
mod output;
mod paging;
mod plan;
mod sent;
mod sort;
mod source;
mod tail;

use std::sync::Arc;

pub use self::explain::visit_words;
use self::group::Grouping;
pub use self::group::PartialGroups;
use self::nearest::Nearest;
pub use self::nearest::NearestRows;
pub use self::sent::SelectTask;
pub use self::tail::{TAIL_WAIT, Tail, TailStep};
use super::expression::{Scope, Term};
use super::restriction::Restrictions;
use super::shards::Origin;
use super::{ColumnSpecs, Context, Outcome, Page, Request, Response, Trace};
use crate::cql::ast;
use crate::env::UnixMicros;
use crate::error::Result;
use crate::schema::{ColumnId, Table};
use crate::storage::ReadStats;
use crate::types::DataType;

const SELECTORS_MAX: usize = 4096;
/// The most rows that the engine may hold for a sort by value.
const SORT_ROWS_MAX: u64 = 1_000_000;
/// A page ends early once it has this many bytes.
const PAGE_BYTES_MAX: usize = 4 << 20;
/// The size limit of a result that is not paged.
const RESULT_BYTES_MAX: usize = 128 << 20;

type Selectors = Vec<(Term, DataType)>;

/// A planned SELECT.
pub struct Select {
    /// The table that is read. Over a subquery, this is a stand-in that has the subquery's result columns and
    /// no key, so `partition_key_len == 0` means that the source is a subquery.
    table: Arc<Table>,
    source: RowSource,
    pub restrictions: Restrictions,
    /// How to sort the rows of a system table or subquery. It is empty for a stored table, whose rows the
    /// engine orders.
    sort: Vec<SortKey>,
    /// Set for ORDER BY … ANN OF.
    nearest: Option<Nearest>,
    grouping: Option<Grouping>,
    /// The selected expressions. With grouping, their column numbers refer to the group row, and
    /// otherwise to the columns of `table`.
    selectors: Selectors,
    /// For SELECT JSON, the name of each selector as a JSON string.
    json_names: Option<Vec<String>>,
    pub columns: Arc<ColumnSpecs>,
    distinct: bool,
    per_partition_limit: Option<Term>,
    limit: Option<Term>,
    offset: Option<Term>,
    /// The innermost query has that of the whole statement, unless another node has sent it.
    origin: Option<Origin<ast::Select>>,
}

/// Where the rows of a SELECT come from.
enum RowSource {
    /// A table in the engine. `wanted` lists the columns to read, or is `None` for all. `static_rows` says
    /// whether a partition that has only static cells gives a row.
    Stored {
        order: Order,
        wanted: Option<Vec<ColumnId>>,
        static_rows: bool,
    },
    System,
    Subquery(Box<Select>),
}

/// The order to ask of the engine. It mirrors [`crate::storage::Order`], but names columns by position, so
/// that a plan can keep it without borrowing the table.
#[derive(Clone, Debug)]
enum Order {
    Partition {
        reversed: bool,
    },
    Clustering {
        reversed: bool,
        columns: usize,
    },
    /// Each column, and whether it descends.
    Value(Vec<(usize, bool)>),
}

#[derive(Clone, Debug)]
struct SortKey {
    term: Term,
    data_type: DataType,
    descending: bool,
    nulls_first: bool,
}

impl Select {
    /// Runs the query, and returns one page of its result.
    pub fn page(&self, scope: &Scope, request: &Request, trace: Option<&mut Trace>) -> Result<Response> {
        let resumed = request.paging_state.map(|state| paging::open(self, state)).transpose()?;
        // Every page uses the time of the first, so that rows do not expire between pages.
        let pinned = resumed.map_or(scope.context.now, |(now, _)| UnixMicros(now));
        let context = Context { now: pinned, ..*scope.context };
        let scope = Scope { context: &context, ..*scope };

        let mut stats = ReadStats { visits: trace.is_some().then(Vec::new), ..ReadStats::default() };
        let mut page = output::PageSink::new(request.page_size, &context.budget);
        self.run(&scope, resumed.map(|(_, position)| position), page.rows_max(), &mut stats, &mut page)?;
        stats.rows_returned = page.rows.into();
        if let Some(trace) = trace {
            explain::report(self, &stats, trace);
        }
        let memory = page.memory;
        let page = Page {
            columns: self.columns.clone(),
            row_count: page.rows,
            data: page.data,
            paging_state: page.resume.map(|position| paging::seal(self, pinned.0, &position)),
        };
        Ok(Response { counters: Some(stats), memory, ..Outcome::Rows(page).into() })
    }

    /// The innermost query.
    pub(super) fn base(&self) -> &Self {
        if let RowSource::Subquery(inner) = &self.source { inner.base() } else { self }
    }
}
