//! Compiles an ORDER BY, and decides how it is met for rows that are not grouped. From the cheapest way to the dearest:
//!
//! | the order is | the rows are |
//! |---|---|
//! | the clustering order or its reverse | read in that order, and merged across partitions |
//! | by other stored columns | searched best first by the engine, which skips blocks by their bounds |
//! | of a system table or subquery | sorted in memory before they are projected |
//! | by a computed value | sorted in memory after they are projected |

use super::{Order, Selectors, SortKey};
use crate::cql::ast::{self, Expr, LiteralKind};
use crate::error::{Result, invalid};
use crate::query::expression::{Compiler, Term, brief};
use crate::query::restriction::Restrictions;
use crate::schema::{Column, Table};
use crate::types::DataType;

/// The greatest LIMIT or OFFSET for which the engine is asked to sort by several columns.
const FEW_ROWS: u64 = 10_000;
/// The most items in an ORDER BY or a GROUP BY. Planning compares each with every other.
pub const KEYS_MAX: usize = 256;

/// Where the rows of a query are put in order.
#[derive(Clone)]
pub struct OrderPlan {
    /// The order to ask of the engine.
    pub order: Order,
    /// How to sort the rows of a system table or subquery before they are projected.
    pub sort: Vec<SortKey>,
    /// Whether the rows are sorted after grouping and projection, by an outer query that the planner adds.
    pub sorts_afterwards: bool,
}

impl OrderPlan {
    pub fn by_engine(order: Order) -> Self {
        Self { order, sort: Vec::new(), sorts_afterwards: false }
    }

    pub fn by_partition(reversed: bool, sorts_afterwards: bool) -> Self {
        Self { sorts_afterwards, ..Self::by_engine(Order::Partition { reversed }) }
    }
}

/// If an item of GROUP BY or ORDER BY is an integer, the selector that it counts to.
pub fn numbered<'a>(expr: &Expr, selectors: &'a Selectors) -> Result<Option<&'a (Term, DataType)>> {
    let Expr::Literal(ast::Literal { kind: LiteralKind::Integer, text }) = expr else { return Ok(None) };
    let selector = text.parse::<usize>().ok().and_then(|number| selectors.get(number.checked_sub(1)?));
    selector.map(Some).ok_or_else(|| invalid(format_args!("the query selects no column number {text}")))
}

/// Compiles ORDER BY. `names` are those of the result's columns.
pub fn compile(
    compiler: &mut Compiler,
    query: &ast::Select,
    names: &[String],
    selectors: &Selectors,
) -> Result<Vec<SortKey>> {
    ensure!(query.order_by.len() <= KEYS_MAX, "ORDER BY takes {KEYS_MAX} items at most");
    let (table, mut keys) = (compiler.table, Vec::<SortKey>::new());
    // As in SQL, an alias comes before a column of the same name. But as in Cassandra, it cannot hide a clustering column.
    let named = |name: &String| match table.column(name) {
        Some(column) if table.clustering().contains(column) => None,
        Some(_) => query.selectors.iter().position(|it| it.alias.as_ref() == Some(name)),
        None => names.iter().position(|it| it == name),
    };
    for ast::SortKey { expr, descending } in &query.order_by {
        let selected = match expr {
            Expr::Column(name) => named(name).map(|at| &selectors[at]),
            _ => numbered(expr, selectors)?,
        };
        let (term, data_type) = match selected {
            Some(selector) => compiler.copy(selector),
            None => compiler.selector(expr),
        }?;
        ensure!(
            !data_type.is_multi_cell() && !data_type.contains(&|part| *part == DataType::Duration),
            "{} is {data_type}, which has no order",
            brief(expr)
        );
        // If ORDER BY names a column twice, the first mention gives its position and the last its direction.
        match keys.iter_mut().find(|earlier| earlier.term == term) {
            Some(earlier) => earlier.descending = *descending,
            None => keys.push(SortKey { term, data_type, descending: *descending, nulls_first: false }),
        }
    }
    Ok(keys)
}

/// The column and the direction of each key, if they are all plain columns.
pub fn columns(keys: &[SortKey]) -> Option<Vec<(usize, bool)>> {
    keys.iter()
        .map(|key| if let Term::Column(at) = key.term { Some((at, key.descending)) } else { None })
        .collect()
}

/// Whether Cassandra can give rows in the order that the query asks for.
pub fn is_in_cassandra(
    table: &Table,
    query: &ast::Select,
    restrictions: &Restrictions,
    keys: &[SortKey],
) -> bool {
    let is_clustering = |it: &ast::SortKey| matches!(&it.expr, Expr::Column(name) if table.clustering().iter().any(|column| column.name == *name));
    keys.is_empty()
        || (!restrictions.partitions.is_empty()
            && query.order_by.iter().all(is_clustering)
            && columns(keys)
                .is_some_and(|columns| follows_clustering(table, restrictions, &columns).is_some()))
}

/// Plans the order of a query without GROUP BY.
pub fn choose(
    table: &Table,
    query: &ast::Select,
    restrictions: &Restrictions,
    keys: &[SortKey],
    is_stored: bool,
    aggregates_all_rows: bool,
) -> Result<OrderPlan> {
    if keys.is_empty() {
        return Ok(OrderPlan::by_partition(false, false));
    }
    let (columns, is_subquery) = (columns(keys), table.partition_key_len == 0);
    let clustering = columns.as_ref().and_then(|columns| follows_clustering(table, restrictions, columns));
    ensure!(
        !aggregates_all_rows
            || (is_subquery && columns.is_some())
            || (clustering.is_some() && !restrictions.partitions.is_empty()),
        "an aggregate covers all rows, whatever the order and limit; to cover the first N, write \
         SELECT … FROM (SELECT … ORDER BY … LIMIT N)"
    );
    ensure!(
        clustering.is_some() || query.limit.is_some() || is_subquery,
        "this order is not the clustering order or its reverse, so the rows must be sorted; add a LIMIT"
    );
    let Some(columns) = columns else { return Ok(OrderPlan::by_partition(false, true)) };
    Ok(match clustering {
        _ if !is_stored => OrderPlan { sort: keys.to_vec(), ..OrderPlan::by_partition(false, false) },
        Some((reversed, _)) if restrictions.is_one_partition() || aggregates_all_rows => {
            OrderPlan::by_partition(reversed, false)
        }
        Some((reversed, columns)) => OrderPlan::by_engine(Order::Clustering { reversed, columns }),
        None if columns.len() == 1 || suits_the_engine(table, query, restrictions, &columns) => {
            OrderPlan::by_engine(Order::Value(columns))
        }
        None => OrderPlan::by_partition(false, true),
    })
}

/// Whether the engine should do a sort by several columns. It can skip blocks, but it holds more for each row
/// than a sort of projected rows does, so the limit must be small. It also breaks ties by token, and puts
/// last a partition that has only statics, so it is not used where either would change the result.
fn suits_the_engine(
    table: &Table,
    query: &ast::Select,
    restrictions: &Restrictions,
    columns: &[(usize, bool)],
) -> bool {
    let is_small = |count: &Expr| matches!(count, Expr::Literal(literal) if literal.text.parse().is_ok_and(|rows: u64| rows <= FEW_ROWS));
    let clustering = table.partition_key_len..table.key_len();
    let has_null_keys = table.columns.iter().any(Column::is_static)
        && columns.iter().any(|(column, _)| clustering.contains(column));
    query.limit.iter().chain(&query.offset).all(is_small)
        && (restrictions.partitions.is_empty() || restrictions.is_one_partition())
        && !has_null_keys
}

/// Checks whether an order by these columns is the clustering order or its reverse. If so, returns whether it is
/// reversed, and how many clustering columns it covers. A column that WHERE fixes to one value may be left out.
pub fn follows_clustering(
    table: &Table,
    restrictions: &Restrictions,
    columns: &[(usize, bool)],
) -> Option<(bool, usize)> {
    let is_reversed =
        |(column, descending): &(usize, bool)| table.columns[*column].is_descending() != *descending;
    let reversed = is_reversed(columns.first()?);
    let mut next = table.partition_key_len;
    for ordering @ (column, _) in columns {
        let follows = (next..table.key_len()).contains(column)
            && (next..*column).all(|skipped| restrictions.fixes(skipped));
        if !follows || is_reversed(ordering) != reversed {
            return None;
        }
        next = column + 1;
    }
    Some((reversed, next - table.partition_key_len))
}
