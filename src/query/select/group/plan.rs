//! Plans GROUP BY, FILL and HAVING: picks the strategy and the order of the keys, and rewrites the selectors so that
//! they read the group row.
//!
//! ```text
//! before   selectors: path, max(v) - min(v)    GROUP BY path
//! after    selectors: #0, #1 - #2              group row: path, max(v), min(v)
//! ```

use super::bucket::BucketKey;
use super::fill::{Fill, FilledColumn, Filling};
use super::{Grouping, Strategy, Windows};
use crate::cql::ast::{self, Expr, LiteralKind};
use crate::error::{Result, invalid};
use crate::query::expression::{AggregateCall, Compiler, Term, brief};
use crate::query::function::{Aggregate, Aggregator};
use crate::query::restriction::Restrictions;
use crate::query::select::order::{self, KEYS_MAX, OrderPlan};
use crate::query::select::{SELECTORS_MAX, Selectors, SortKey};
use crate::schema::Table;
use crate::types::DataType;

/// The parts of a query that are compiled before its grouping is planned.
#[derive(Clone, Copy)]
pub struct Clauses<'a> {
    pub query: &'a ast::Select,
    pub restrictions: &'a Restrictions,
    pub order_by: &'a [SortKey],
    pub is_stored: bool,
}

/// A grouping whose selectors have not been rewritten yet.
pub struct GroupPlan {
    keys: Vec<SortKey>,
    having: Option<Term>,
    strategy: Strategy,
    pub order: OrderPlan,
}

/// Returns `None` if the query has no groups and no aggregates.
pub fn plan(compiler: &mut Compiler, clauses: &Clauses, selectors: &Selectors) -> Result<Option<GroupPlan>> {
    let (Clauses { query, restrictions, order_by, is_stored }, table) = (*clauses, compiler.table);
    let having = query.having.as_ref().map(|having| compiler.condition(having)).transpose()?;
    let used: Vec<_> = selectors
        .iter()
        .map(|(term, _)| term)
        .chain(order_by.iter().map(|key| &key.term))
        .chain(&having)
        .collect();
    if query.group_by.is_empty() {
        if having.is_none() && !used.iter().any(|term| term.has_aggregate()) {
            return Ok(None);
        }
        ensure!(
            query.per_partition_limit.is_none(),
            "PER PARTITION LIMIT does not go with an aggregate of all rows; put it in a subquery"
        );
        let order = order::choose(table, query, restrictions, order_by, is_stored, true)?;
        return Ok(Some(GroupPlan { keys: Vec::new(), having, strategy: Strategy::All, order }));
    }
    let keys = compile_keys(compiler, query, selectors)?;
    let prefix = key_prefix(table, restrictions, &keys);
    let is_plain = |expr: &Expr| match expr {
        Expr::Column(name) => table.column(name).is_some(),
        other => !matches!(other, Expr::Literal(_)),
    };
    compiler.planner.is_extension |= prefix.is_none() || !query.group_by.iter().all(is_plain);
    ensure!(
        !query.distinct || prefix.as_ref().is_some_and(|keys| keys.len() <= table.partition_key_len),
        "DISTINCT can group only by the partition key"
    );
    ensure!(
        query.per_partition_limit.is_none() || (prefix.is_some() && query.fill.is_none()),
        "PER PARTITION LIMIT counts the groups of a partition, so it needs GROUP BY on the primary key's columns in \
         order, and no FILL; to limit the rows that are grouped, put it in a subquery"
    );
    let filled_bucket =
        query.fill.as_ref().map(|_| only_bucket(&keys)).transpose()?.map(|key| key.term.clone());
    let choice = Choice { clauses, table, filled_bucket };
    let (keys, strategy, order) = match prefix {
        Some(prefix) => {
            let mut trial =
                Rewriter { table, restrictions, keys: &prefix, aggregates: Vec::new(), has_first_row: true };
            used.iter().try_for_each(|term| trial.rewrite(&mut Term::clone(term)))?;
            let aggregates = trial.aggregates;
            choice.for_prefix(prefix, &aggregates)
        }
        None => choice.hashed(keys),
    };
    Ok(Some(GroupPlan { keys, having, strategy, order }))
}

fn compile_keys(compiler: &mut Compiler, query: &ast::Select, selectors: &Selectors) -> Result<Vec<SortKey>> {
    ensure!(query.group_by.len() <= KEYS_MAX, "GROUP BY takes {KEYS_MAX} items at most");
    let mut keys: Vec<SortKey> = Vec::new();
    for expr in &query.group_by {
        let (term, data_type) = match order::numbered(expr, selectors)? {
            Some(selector) => compiler.copy(selector),
            None => compiler.selector(expr),
        }?;
        ensure!(!term.has_aggregate(), "GROUP BY cannot take an aggregate");
        ensure!(keys.iter().all(|key| key.term != term), "GROUP BY has {} twice", brief(expr));
        // Unless the query says otherwise, what follows a clustering column comes in that column's order.
        let descending =
            monotonic_column(&term).is_some_and(|column| compiler.table.columns[column].is_descending());
        keys.push(SortKey { term, data_type, descending, nulls_first: false });
    }
    Ok(keys)
}

/// If the keys are a prefix of the primary key, returns them with the columns that WHERE fixes put in their places. The
/// last may be a function such as `floor` of a clustering column.
fn key_prefix(table: &Table, restrictions: &Restrictions, keys: &[SortKey]) -> Option<Vec<SortKey>> {
    let mut prefix = Vec::new();
    for (at, key) in keys.iter().enumerate() {
        let column = match &key.term {
            Term::Column(column) => *column,
            call => {
                monotonic_column(call).filter(|it| at + 1 == keys.len() && *it >= table.partition_key_len)?
            }
        };
        if !(prefix.len()..table.key_len()).contains(&column)
            || !(prefix.len()..column).all(|it| restrictions.fixes(it))
        {
            return None;
        }
        for (at, fixed) in table.columns.iter().enumerate().take(column).skip(prefix.len()) {
            prefix.push(SortKey {
                term: Term::Column(at),
                data_type: fixed.data_type.clone(),
                descending: false,
                nulls_first: true,
            });
        }
        // A function of the empty value is null, and the empty value is the least.
        prefix.push(SortKey { nulls_first: !key.descending, ..key.clone() });
    }
    (prefix.len() >= table.partition_key_len).then_some(prefix)
}

/// The column that a term depends on, if it depends on only one and never falls as that column rises. Rows
/// that agree on such a term, as on `floor(ts, 1h)`, are adjacent.
fn monotonic_column(term: &Term) -> Option<usize> {
    let (function, arguments) = match term {
        Term::Column(column) => return Some(*column),
        Term::Call(function, arguments) if function.is_monotonic() => (function, arguments),
        _ => return None,
    };
    let rising = usize::from(function.is("time_bucket"));
    let is_rest_fixed =
        arguments.iter().enumerate().all(|(at, argument)| at == rising || !argument.has_column());
    monotonic_column(arguments.get(rising)?).filter(|_| is_rest_fixed)
}

fn only_bucket(keys: &[SortKey]) -> Result<&SortKey> {
    let mut buckets =
        keys.iter().filter(|key| BucketKey::of(key).is_some_and(|bucket| bucket.is_explicit(key)));
    buckets.next().filter(|_| buckets.next().is_none()).ok_or_else(|| {
        invalid(
            "FILL adds missing buckets, so GROUP BY needs exactly one time_bucket, of a fixed width and zone",
        )
    })
}

/// Picks a strategy, the order of the keys, and how ORDER BY is met.
struct Choice<'a> {
    clauses: &'a Clauses<'a>,
    table: &'a Table,
    /// With FILL, the key whose buckets are filled. It must come last.
    filled_bucket: Option<Term>,
}

type Chosen = (Vec<SortKey>, Strategy, OrderPlan);

impl Choice<'_> {
    /// If a key is a bucket of the first clustering column that WHERE does not fix, that column.
    fn time_column(&self, key: &SortKey) -> Option<usize> {
        let leading = self.clauses.restrictions.leading_column(self.table).filter(|_| self.clauses.is_stored);
        BucketKey::of(key)?.column().filter(|column| Some(*column) == leading)
    }

    fn for_prefix(&self, mut keys: Vec<SortKey>, aggregates: &[AggregateCall]) -> Chosen {
        let (Clauses { query, restrictions, order_by, is_stored }, table) = (*self.clauses, self.table);
        // An order by the last key is an order by its column.
        let column = |key: &SortKey| match key.term {
            Term::Column(column) => Some(column),
            _ => monotonic_column(&key.term).filter(|_| {
                [keys.last(), order_by.last()].iter().all(|it| it.is_some_and(|it| it.term == key.term))
            }),
        };
        let columns: Option<Vec<_>> =
            order_by.iter().map(|key| Some((column(key)?, key.descending))).collect();
        let reversed =
            columns.and_then(|it| order::follows_clustering(table, restrictions, &it)).map(|it| it.0);
        let reversed = reversed.filter(|_| is_stored);
        let is_in_order = order_by.is_empty() || (reversed.is_some() && restrictions.is_one_partition());
        let takes_all_rows = query.per_partition_limit.is_none() && !query.distinct;

        // An order by a bucket across partitions can stop early only if the table is taken bucket by bucket.
        let starts_with_bucket = order_by.first().is_some_and(|first| {
            self.time_column(first).is_some() && BucketKey::of(first).is_some_and(|it| it.is_explicit(first))
        });
        if !is_in_order
            && starts_with_bucket
            && takes_all_rows
            && self.filled_bucket.is_none()
            && order_by.iter().all(|it| keys.iter().any(|key| key.term == it.term))
            && aggregates.iter().all(|call| call.aggregator.aggregate != Aggregate::OfFirstRow)
        {
            keys.iter_mut().for_each(|key| key.nulls_first = false);
            return self.hashed(keys);
        }
        let reversed = reversed == Some(true);
        keys.iter_mut().for_each(|key| key.descending ^= reversed);
        let may_hash = is_stored
            && takes_all_rows
            && !reversed
            && restrictions.partitions.is_empty()
            && !aggregates.iter().any(|call| call.aggregator.needs_cassandras_order());
        (keys, Strategy::Adjacent { may_hash }, OrderPlan::by_partition(reversed, !is_in_order))
    }

    fn hashed(&self, keys: Vec<SortKey>) -> Chosen {
        let Clauses { restrictions, order_by, is_stored, .. } = *self.clauses;
        let is_among = |key: &SortKey, all: &[SortKey]| all.iter().any(|it| it.term == key.term);
        let is_filled = |key: &SortKey| self.filled_bucket.as_ref() == Some(&key.term);
        // If ORDER BY names only keys, the groups are made in that order.
        let mut ordered: Vec<_> =
            order_by.iter().chain(keys.iter().filter(|key| !is_among(key, order_by))).cloned().collect();
        ordered[order_by.len()..].sort_by_key(is_filled);
        let is_in_order = !order_by.is_empty()
            && ordered.len() == keys.len()
            && (self.filled_bucket.is_none() || ordered.last().is_some_and(is_filled));
        let has_whole_partitions = is_stored
            && restrictions.partitions.is_empty()
            && (0..self.table.partition_key_len)
                .all(|column| keys.iter().any(|key| key.term == Term::Column(column)));
        let mut keys = if is_in_order { ordered } else { keys };
        if !is_in_order {
            // Any order will do, so one is taken that lets the table be divided into windows.
            keys.sort_by_key(|key| {
                (is_filled(key), !has_whole_partitions && self.time_column(key).is_none())
            });
        }
        let windows = match self.time_column(&keys[0]) {
            Some(column) => Windows::Time(column),
            None if has_whole_partitions && !is_in_order => Windows::Tokens,
            None => Windows::Whole,
        };
        (
            keys,
            Strategy::Hashed(windows),
            OrderPlan::by_partition(false, !is_in_order && !order_by.is_empty()),
        )
    }
}

/// Makes terms read the group row in place of the source's rows.
struct Rewriter<'a> {
    table: &'a Table,
    restrictions: &'a Restrictions,
    keys: &'a [SortKey],
    aggregates: Vec<AggregateCall>,
    /// Whether a column that is no key may be used. It then has its value in the group's first row.
    has_first_row: bool,
}

impl Rewriter<'_> {
    fn rewrite(&mut self, term: &mut Term) -> Result<()> {
        if let Some(key) = self.keys.iter().position(|key| key.term == *term) {
            *term = Term::Column(key);
            return Ok(());
        }
        let of_any_row = |aggregate, data_type: &DataType| {
            AggregateCall::new(Aggregator::new(aggregate, data_type), term.clone())
        };
        let call = match &*term {
            Term::Aggregate(call) => AggregateCall::clone(call),
            Term::Column(index) if self.has_first_row => {
                of_any_row(Aggregate::OfFirstRow, &self.table.columns[*index].data_type)
            }
            Term::CellTimes(times) if self.has_first_row => {
                of_any_row(Aggregate::OfFirstRow, &times.data_type())
            }
            Term::Column(index) if self.restrictions.fixes(*index) => {
                of_any_row(Aggregate::Min, &self.table.columns[*index].data_type)
            }
            Term::Column(_) | Term::CellTimes(_) => {
                let mut columns = Vec::new();
                term.collect_columns(&mut columns);
                let name = &self.table.columns[columns[0]].name;
                refuse!(
                    "{name} differs within a group; add it to GROUP BY, or put it in an aggregate such as last({name}). \
                     If a key has a marker, select it with AS and group by that name"
                );
            }
            _ => return term.parts_mut().iter_mut().try_for_each(|part| self.rewrite(part)),
        };
        let known = self.aggregates.iter().position(|known| *known == call);
        *term = Term::Column(self.keys.len() + known.unwrap_or(self.aggregates.len()));
        self.aggregates.extend(known.is_none().then_some(call));
        ensure!(self.aggregates.len() <= SELECTORS_MAX, "a query takes {SELECTORS_MAX} aggregates at most");
        Ok(())
    }
}

impl GroupPlan {
    /// The terms that it evaluates on the source's rows, apart from the selectors.
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.keys.iter().map(|key| &key.term).chain(&self.having)
    }

    /// Whether a partition that has only static cells counts as a row. It does in Cassandra's groupings. In others it
    /// would only make a group of nulls, unless the keys are all of the partition.
    pub fn takes_static_rows(&self, table: &Table) -> bool {
        let is_of_rows =
            |column: usize| !table.columns[column].is_partition_key() && !table.columns[column].is_static();
        !matches!(self.strategy, Strategy::Hashed(_))
            || !self
                .keys
                .iter()
                .any(|key| key.term.any(&mut |part| matches!(part, Term::Column(at) if is_of_rows(*at))))
    }

    /// Rewrites the selectors, of which the first `shown` are in the result.
    pub fn finish(
        self,
        compiler: &mut Compiler,
        clauses: &Clauses,
        selectors: &mut Selectors,
        shown: usize,
    ) -> Result<Grouping> {
        let (Self { keys, mut having, strategy, .. }, table) = (self, compiler.table);
        let has_first_row = !matches!(strategy, Strategy::Hashed(_)) || table.partition_key_len == 0;
        let mut rewriter = Rewriter {
            table,
            restrictions: clauses.restrictions,
            keys: &keys,
            aggregates: Vec::new(),
            has_first_row,
        };
        selectors
            .iter_mut()
            .map(|(term, _)| term)
            .chain(&mut having)
            .try_for_each(|term| rewriter.rewrite(term))?;
        let aggregates = rewriter.aggregates;
        let Some(how) = &clauses.query.fill else {
            return Ok(Grouping { keys, aggregates, strategy, fill: None, having });
        };

        // FILL gives values to whole selectors, so that `sum(a) / count(*)` is not worked out from made-up parts.
        let uses = |term: &Term, test: &dyn Fn(usize) -> bool| {
            term.any(&mut |part| matches!(part, Term::Column(at) if test(*at)))
        };
        let mut filled: Selectors = selectors[..shown]
            .iter()
            .filter(|(term, _)| uses(term, &|at| at >= keys.len()))
            .cloned()
            .collect();
        let mut needs_series = clauses.query.group_by.len() > 1;
        for term in selectors.iter_mut().map(|(term, _)| term).chain(&mut having) {
            needs_series |= uses(term, &|at| at + 1 < keys.len());
            read_filled(term, keys.len(), &aggregates, &mut filled);
        }
        let columns = fillings(compiler, how, filled)?;
        Ok(Grouping {
            keys,
            aggregates,
            strategy,
            fill: Some(Fill { columns, fills_empty_result: !needs_series }),
            having,
        })
    }
}

/// Makes a term of the group row read the row after the FILL. An aggregate that is not among `filled` is added there.
fn read_filled(term: &mut Term, keys: usize, aggregates: &[AggregateCall], filled: &mut Selectors) {
    let known = filled.iter().position(|(known, _)| known == term);
    match (known, &*term) {
        (Some(index), _) => *term = Term::Column(keys + index),
        (None, &Term::Column(at)) if at >= keys => {
            filled.push((term.clone(), aggregates[at - keys].aggregator.result.clone()));
            *term = Term::Column(keys + filled.len() - 1);
        }
        _ => term.parts_mut().iter_mut().for_each(|part| read_filled(part, keys, aggregates, filled)),
    }
}

fn fillings(compiler: &mut Compiler, how: &ast::Fill, filled: Selectors) -> Result<Vec<FilledColumn>> {
    let column = |(term, data_type): (Term, DataType)| {
        let filling = match how {
            ast::Fill::Previous => Filling::Previous,
            ast::Fill::Linear if data_type.is_number() => Filling::Linear,
            // An integer could stand for a timestamp too, but nobody means 1970 by `FILL(0)`.
            ast::Fill::Constant(value @ Expr::Literal(literal))
                if (literal.kind != LiteralKind::Integer || data_type.is_number())
                    && let Ok(Term::Constant(value)) = compiler.value(value, &data_type, &"FILL") =>
            {
                Filling::Constant(value)
            }
            _ => Filling::Constant(None),
        };
        FilledColumn { term, data_type, filling }
    };
    let columns: Vec<_> = filled.into_iter().map(column).collect();
    if let ast::Fill::Constant(value @ Expr::Literal(_)) = how {
        let fits = columns.is_empty() || columns.iter().any(|it| it.filling != Filling::Constant(None));
        ensure!(fits, "FILL({}) fits the type of no selected aggregate", brief(value));
    }
    Ok(columns)
}
