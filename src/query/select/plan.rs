//! Checks a SELECT against the schema, and chooses how to run it.

use std::sync::Arc;

use super::group::{self, Clauses};
use super::nearest::Nearest;
use super::order::{self, OrderPlan};
use super::{RowSource, SELECTORS_MAX, Select, Selectors, SortKey};
use crate::cql::ast::{self, Expr, From};
use crate::error::Result;
use crate::query::expression::{Compiler, Term, label};
use crate::query::lookup::{is_system, is_virtual};
use crate::query::planner::Planner;
use crate::query::restriction::Restrictions;
use crate::query::shards::Origin;
use crate::query::{ColumnSpec, ColumnSpecs};
use crate::schema::{Column, ColumnId, ColumnKind, Permission, Table};
use crate::types::{self, DataType};

impl Select {
    /// Plans a query that is no subquery.
    pub fn plan_whole(planner: &mut Planner, query: ast::Select) -> Result<Self> {
        let mut select = Self::plan(planner, &query)?;
        select.keep_origin(planner.origin(query));
        Ok(select)
    }

    fn keep_origin(&mut self, origin: Origin<ast::Select>) {
        match &mut self.source {
            RowSource::Subquery(inner) => inner.keep_origin(origin),
            _ => self.origin = Some(origin),
        }
    }

    pub fn plan(planner: &mut Planner, query: &ast::Select) -> Result<Self> {
        planner.is_extension |= matches!(query.from, From::Subquery(_))
            || query.offset.is_some()
            || query.having.is_some()
            || query.fill.is_some();
        let (table, source) = match &query.from {
            From::Table(name) => (planner.table(name, Permission::Select)?, None),
            From::Subquery(inner) => {
                let inner = Self::plan(planner, inner)?;
                ensure!(
                    !query.distinct && query.per_partition_limit.is_none(),
                    "a subquery's rows have no partitions; use GROUP BY, or move this clause inside"
                );
                (inner.as_table(), Some(RowSource::Subquery(inner.into())))
            }
        };
        let source = source.or(is_system(planner.schema, &table.keyspace).then_some(RowSource::System));
        let compiler = &mut Compiler::new(planner, &table);
        let restrictions = Restrictions::plan(compiler, &query.conditions)?;
        let (mut names, mut selectors) = selectors(compiler, query)?;
        let shown = selectors.len();
        check_selection(&table, query, &restrictions, &columns_of(&selectors))?;

        ensure!(query.timeout.is_none(), "USING TIMEOUT goes at the end of the whole statement");
        let nearest = Nearest::plan(compiler, query, source.is_none())?;
        let order_by = order::compile(compiler, query, &names, &selectors)?;
        let clauses =
            Clauses { query, restrictions: &restrictions, order_by: &order_by, is_stored: source.is_none() };
        let groups = group::plan(compiler, &clauses, &selectors)?;
        ensure!(
            nearest.is_none() || groups.is_none(),
            "to aggregate the rows of ANN OF, select them in a subquery"
        );
        let order_plan = match &groups {
            Some(groups) => groups.order.clone(),
            None => order::choose(&table, query, &restrictions, &order_by, source.is_none(), false)?,
        };
        compiler.planner.is_extension |= !order::is_in_cassandra(&table, query, &restrictions, &order_by);
        if !compiler.planner.is_extension && !is_virtual(&table.keyspace) {
            restrictions.check_filtering(&table, query.allow_filtering, !order_by.is_empty())?;
        }
        let sorted_afterwards = order_by.iter().filter(|_| order_plan.sorts_afterwards);
        let final_sort: Vec<_> =
            sorted_afterwards.map(|key| select_key(&table, key, &mut selectors)).collect();
        names.resize(selectors.len(), String::new());

        let mut read = columns_of(&selectors);
        groups.iter().flat_map(|groups| groups.terms()).for_each(|term| term.collect_columns(&mut read));
        read.extend(nearest.as_ref().map(|nearest| nearest.column));
        let is_on_rows = nearest.as_ref().is_some_and(|nearest| !table.columns[nearest.column].is_static());
        let takes_static_rows =
            !is_on_rows && groups.as_ref().is_none_or(|groups| groups.takes_static_rows(&table));
        let mut select = Self {
            source: source
                .unwrap_or_else(|| stored(&table, &restrictions, &order_plan, read, takes_static_rows)),
            grouping: groups
                .map(|groups| groups.finish(compiler, &clauses, &mut selectors, shown))
                .transpose()?,
            restrictions,
            sort: order_plan.sort,
            nearest,
            columns: specs(&table, &names, &selectors),
            selectors,
            json_names: None,
            distinct: query.distinct,
            per_partition_limit: compiler.optional(
                query.per_partition_limit.as_ref(),
                DataType::Int,
                "[per_partition_limit]",
            )?,
            limit: None,
            offset: None,
            origin: None,
            table: table.clone(),
        };
        if order_plan.sorts_afterwards {
            select = select.sorted(final_sort, &names[..shown]);
        }
        select.limit = compiler.optional(query.limit.as_ref(), DataType::Int, "[limit]")?;
        select.offset = compiler.optional(query.offset.as_ref(), DataType::Int, "[offset]")?;
        Ok(if query.json { select.into_json() } else { select })
    }

    /// A table without a key that has this query's result columns, for an outer query to be planned against.
    fn as_table(&self) -> Arc<Table> {
        let column = |(at, spec): (usize, &ColumnSpec)| Column {
            id: ColumnId(ColumnId::FIRST.0 + at as u32),
            name: spec.name.clone(),
            data_type: spec.data_type.clone().freeze(),
            kind: ColumnKind::Regular,
        };
        let columns = self.columns.specs.iter().enumerate().map(column).collect();
        Arc::new(Table {
            keyspace: self.table.keyspace.clone(),
            name: self.table.name.clone(),
            columns,
            ..Table::default()
        })
    }

    /// Wraps this query in an outer one that sorts its rows, and keeps only the first `names.len()` columns.
    fn sorted(self, sort: Vec<SortKey>, names: &[String]) -> Self {
        let types = self.selectors.iter().map(|(_, data_type)| data_type.clone());
        let selectors: Vec<_> = (0..names.len()).map(Term::Column).zip(types).collect();
        Self {
            table: self.as_table(),
            columns: specs(&self.table, names, &selectors),
            source: RowSource::Subquery(self.into()),
            restrictions: Restrictions::default(),
            sort,
            nearest: None,
            grouping: None,
            selectors,
            json_names: None,
            distinct: false,
            per_partition_limit: None,
            limit: None,
            offset: None,
            origin: None,
        }
    }

    fn into_json(self) -> Self {
        let quoted = |spec: &ColumnSpec| {
            let mut name = String::new();
            types::write_json_name(&spec.name, &mut name);
            name
        };
        let json_names = Some(self.columns.specs.iter().map(quoted).collect());
        let columns =
            ColumnSpecs::shared(vec![ColumnSpec::new(&self.table, "[json]".into(), DataType::Text)]);
        Self { json_names, columns, ..self }
    }
}

/// A sort after projection can see only selected values. This returns the key for such a sort, and adds its term to the
/// selectors if need be. The outer query that sorts leaves it out again.
fn select_key(table: &Table, key: &SortKey, selectors: &mut Selectors) -> SortKey {
    let index = selectors.iter().position(|(term, _)| *term == key.term).unwrap_or_else(|| {
        selectors.push((key.term.clone(), key.data_type.clone()));
        selectors.len() - 1
    });
    // A partition with only statics gives a row whose clustering columns are null. In the table's own
    // order, that row comes first.
    let nulls_first = matches!(key.term, Term::Column(at)
        if (table.partition_key_len..table.key_len()).contains(&at) && table.columns[at].is_descending() == key.descending);
    SortKey { term: Term::Column(index), nulls_first, ..key.clone() }
}

fn selectors(compiler: &mut Compiler, query: &ast::Select) -> Result<(Vec<String>, Selectors)> {
    if query.selectors.is_empty() {
        let all = compiler.table.columns.iter().enumerate();
        return Ok(all.map(|(at, it)| (it.name.clone(), compiler.column(at))).unzip());
    }
    ensure!(query.selectors.len() <= SELECTORS_MAX, "a query selects {SELECTORS_MAX} columns at most");
    let compile = |selector: &ast::Selector| {
        let compiled = compiler.selector(&selector.expr)?;
        // A cast of a column to its own type does not appear in the result column's name.
        let named = match (&selector.expr, &compiled.0) {
            (Expr::Cast(inner, _), Term::Column(_)) => inner,
            (whole, _) => whole,
        };
        Ok((selector.alias.clone().unwrap_or_else(|| label(named)), compiled))
    };
    let (names, selectors): (Vec<_>, Selectors) =
        query.selectors.iter().map(compile).collect::<Result<_>>()?;
    for (written, selector) in query.selectors.iter().zip(&selectors) {
        written.alias.iter().for_each(|alias| compiler.add_alias(alias, selector));
    }
    Ok((names, selectors))
}

fn specs(table: &Table, names: &[String], selectors: &[(Term, DataType)]) -> Arc<ColumnSpecs> {
    let typed = names.iter().zip(selectors);
    ColumnSpecs::shared(
        typed.map(|(name, (_, data_type))| ColumnSpec::new(table, name.clone(), data_type.clone())).collect(),
    )
}

fn columns_of(selectors: &[(Term, DataType)]) -> Vec<usize> {
    let mut columns = Vec::new();
    selectors.iter().for_each(|(term, _)| term.collect_columns(&mut columns));
    columns
}

/// The source for a table in the engine. `read` has the positions of the columns that the query uses.
fn stored(
    table: &Table,
    restrictions: &Restrictions,
    order_plan: &OrderPlan,
    mut read: Vec<usize>,
    takes_static_rows: bool,
) -> RowSource {
    read.retain(|&column| column >= table.key_len());
    read.sort_unstable();
    read.dedup();
    let is_all = read.len() == table.value_columns().len();
    RowSource::Stored {
        order: order_plan.order.clone(),
        wanted: (!is_all).then(|| read.iter().map(|&column| table.columns[column].id).collect()),
        static_rows: takes_static_rows
            && restrictions.can_pass_on(&|column| is_per_partition(&table.columns[column])),
    }
}

fn is_per_partition(column: &Column) -> bool {
    column.is_partition_key() || column.is_static()
}

/// Checks Cassandra's rules for DISTINCT, and for queries that select only static columns.
fn check_selection(
    table: &Table,
    query: &ast::Select,
    restrictions: &Restrictions,
    selected: &[usize],
) -> Result<()> {
    let per_row =
        selected.iter().map(|&index| &table.columns[index]).find(|column| !is_per_partition(column));
    let has_static = selected.iter().any(|&index| table.columns[index].is_static());
    ensure!(
        per_row.is_some() || !has_static || !restrictions.restricts_clustering(table),
        "a query that selects only static columns cannot restrict clustering columns"
    );
    if !query.distinct {
        return Ok(());
    }
    if let Some(column) = per_row {
        refuse!(
            "DISTINCT takes only the partition key and static columns, and {} is neither; use GROUP BY",
            column.name
        );
    }
    ensure!(
        query.order_by.is_empty() || query.limit.is_some() || restrictions.is_one_partition(),
        "DISTINCT has no clustering columns to order several partitions by; drop ORDER BY"
    );
    ensure!(
        query.per_partition_limit.is_none(),
        "DISTINCT gives one row of each partition, so drop PER PARTITION LIMIT"
    );
    ensure!(
        !restrictions.restricts(|column| !is_per_partition(&table.columns[column])),
        "with DISTINCT, WHERE takes only the partition key and static columns"
    );
    ensure!(
        !restrictions.partitions.is_empty()
            || (0..table.partition_key_len).all(|column| selected.contains(&column)),
        "DISTINCT must select the whole partition key, unless WHERE lists the partitions"
    );
    Ok(())
}
