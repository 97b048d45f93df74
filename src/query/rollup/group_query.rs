//! Runs a rollup's query on some of its source: a range of buckets, in one partition or in a range of tokens.

use std::ops::RangeInclusive;

use jiff::tz::TimeZone;
use smallvec::SmallVec;

use super::times;
use crate::cql::ast::{
    self, Accessor, ColumnPart, Condition, Expr, LeftHandSide, Marker, Operator, Relation,
};
use crate::error::{self, ErrorKind, Result};
use crate::query::expression::Scope;
use crate::query::planner::Planner;
use crate::query::select::Select;
use crate::query::{Bound, Context, Outcome, Request};
use crate::schema::{Schema, Table};
use crate::storage::{PartitionKey, Partitions, TimeRange};
use crate::types;

const PAGE_ROWS: u32 = 20_000;

/// One row of the result, with `None` for null.
pub type GroupRow<'a> = SmallVec<[Option<&'a [u8]>; 16]>;

/// Some partitions of the source.
#[derive(Clone)]
pub enum Part {
    Partition(PartitionKey),
    Tokens(RangeInclusive<i64>),
}

impl Part {
    pub const ALL: Self = Self::Tokens(i64::MIN..=i64::MAX);

    pub fn partitions(&self) -> Partitions<'_> {
        match self {
            Self::Partition(key) => Partitions::Listed(std::slice::from_ref(key)),
            Self::Tokens(tokens) => Partitions::Tokens(tokens.clone()),
        }
    }
}

/// Plans a query that has this many markers, and that needs no ALLOW FILTERING.
pub fn plan(
    schema: &Schema,
    keyspace: &str,
    zone: &TimeZone,
    query: &ast::Select,
    markers: usize,
) -> Result<Select> {
    Select::plan_whole(&mut Planner::trusting(schema, keyspace, zone, markers), query.clone())
}

pub fn marker(index: usize) -> Expr {
    Expr::Marker(Marker { index, name: None })
}

/// A query with the restrictions added that narrow it. Their markers come after the query's own.
pub struct GroupQuery {
    of_partition: Select,
    of_tokens: Select,
}

impl GroupQuery {
    pub fn new(
        schema: &Schema,
        source: &Table,
        zone: &TimeZone,
        query: &ast::Select,
        markers: usize,
    ) -> Result<Self> {
        let column = |name: &String| {
            LeftHandSide::Column(ColumnPart { column: name.clone(), accessor: Accessor::Whole })
        };
        let between =
            |left: LeftHandSide| [(left.clone(), Operator::GreaterOrEqual), (left, Operator::LessOrEqual)];
        let narrowed = |partitions: Vec<(LeftHandSide, Operator)>| {
            let tests: Vec<_> =
                between(column(&source.clustering()[0].name)).into_iter().chain(partitions).collect();
            let (count, mut query) = (markers + tests.len(), query.clone());
            // A plain relation may not restrict a column that another restricts, but one in parentheses may.
            query.conditions = query.conditions.into_iter().map(|own| Condition::All(vec![own])).collect();
            query.conditions.extend(tests.into_iter().zip(markers..).map(|((left, operator), index)| {
                Condition::Relation(Relation { left, operator, value: marker(index), is_from_between: false })
            }));
            plan(schema, &source.keyspace, zone, &query, count)
        };
        let names = || source.partition_key().iter().map(|column| &column.name);
        Ok(Self {
            of_partition: narrowed(names().map(|name| (column(name), Operator::Equal)).collect())?,
            of_tokens: narrowed(between(LeftHandSide::Token(names().cloned().collect())).into())?,
        })
    }

    /// Passes each group to `take`, a page at a time. `own_values` are those of the query's own markers.
    pub fn run(
        &self,
        context: &Context,
        source: &Table,
        (times, part): (TimeRange, &Part),
        own_values: &[Vec<u8>],
        take: &mut dyn FnMut(GroupRow) -> Result<()>,
    ) -> Result<()> {
        let Some(times) = times::bounds(source, times) else { return Ok(()) };
        let tokens;
        let mut values: GroupRow = own_values.iter().chain(&times).map(|value| Some(&value[..])).collect();
        let select = match part {
            Part::Partition(key) => {
                values
                    .extend((0..source.partition_key_len).map(|at| key.value(at, source.partition_key_len)));
                &self.of_partition
            }
            Part::Tokens(range) => {
                tokens = [range.start(), range.end()].map(|token| token.to_be_bytes());
                values.extend(tokens.iter().map(|token| Some(&token[..])));
                &self.of_tokens
            }
        };
        let values: SmallVec<[Bound; 8]> = values.into_iter().map(Bound::from).collect();
        let (scope, mut state) = (Scope { context, values: &values, row: None }, None);
        loop {
            let paging_state = state.as_deref();
            let request =
                Request { page_size: Some(PAGE_ROWS), paging_state, may_block: true, ..Request::default() };
            let Outcome::Rows(page) = select.page(&scope, &request, None)?.outcome else {
                return Err(error::new(ErrorKind::Internal, "a SELECT gave no page"));
            };
            let (width, mut fields) = (page.columns.specs.len(), types::fields(&page.data));
            (0..page.row_count).try_for_each(|_| take(fields.by_ref().take(width).collect()))?;
            state = page.paging_state;
            if state.is_none() {
                return Ok(());
            }
        }
    }
}
