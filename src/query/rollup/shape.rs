//! Checks that a query can be kept as a rollup, and derives the columns and the key of its table.
//!
//! | GROUP BY | primary key |
//! |---|---|
//! | the source's partition key, the bucket, and perhaps others | `((partition key), bucket DESC, others)` |
//! | others and the bucket | `((others), bucket DESC)` |
//! | the bucket alone | `((all_rows), bucket DESC)`, where `all_rows` is always true |

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::group_query::{self, GroupQuery};
use crate::cql::ast::{self, Expr, From, Literal, LiteralKind, Name, Selector, Statement};
use crate::cql::{self, TokenKind};
use crate::error::{Result, invalid};
use crate::query::lookup::{check_not_system, find_user_table};
use crate::schema::{Rollup, Schema, Table};
use crate::types::DataType;
use crate::types::time::zone_name;

/// The partition key of a rollup that is grouped by its bucket alone.
const ALL_ROWS: &str = "all_rows";

pub struct Shape {
    pub source: Arc<Table>,
    pub rollup: Rollup,
    pub layout: ast::TableLayout,
    /// The query that the worker runs. It selects the group's keys in the order of the primary key, and then the
    /// other columns in the order of `layout`.
    pub query: ast::Select,
    /// The position of the bucket among the selected keys. It is zero if the table has the column `all_rows`.
    pub bucket_position: usize,
}

/// The definition of the table that keeps a query's result.
pub fn derive_table(
    schema: &Schema,
    keyspace: &str,
    text: &str,
    zone: &TimeZone,
) -> Result<(Rollup, ast::TableLayout)> {
    let shape = Shape::new(schema, keyspace, text, zone)?;
    GroupQuery::new(schema, &shape.source, zone, &shape.query, 0).map_err(|_| {
        // The query as written has been planned, so only `never_null` can be the cause.
        invalid("a rollup cannot select an expression of a key that is text; group by that too, or compute it when you read")
    })?;
    shape.check_lifetime()?;
    Ok((shape.rollup, shape.layout))
}

impl Shape {
    pub fn new(schema: &Schema, keyspace: &str, text: &str, zone: &TimeZone) -> Result<Self> {
        let (Statement::Select(query), 0) = cql::parse(text)? else {
            refuse!("a rollup takes a SELECT without markers")
        };
        check_clauses(&query)?;
        let source = find_source(schema, keyspace, &query.from)?;
        check_words(text, &source)?;
        let specs = &group_query::plan(schema, keyspace, zone, &query, 0)?.columns.specs.clone();

        let mut others = key_selectors(&query, &source)?;
        let expr = |selector: usize| query.selectors[selector].expr.unbracketed();
        let found =
            others.iter().enumerate().find_map(|(at, key)| Some((at, time_bucket(expr(*key), &source)?)));
        let Some((at, (bucket_width, bucket_zone))) = found else { return Err(needs_bucket(&source)) };
        let bucket = others.remove(at);
        let selector_of =
            |name: &String| others.iter().copied().find(|key| *expr(*key) == Expr::Column(name.clone()));
        let own_key: Option<Vec<_>> = source.partition_key().iter().map(|it| selector_of(&it.name)).collect();
        let is_per_partition = own_key.is_some();
        let partition = own_key.unwrap_or_else(|| others.clone());
        others.retain(|key| !partition.contains(key));
        let keys = [&partition[..], &[bucket], &others].concat();
        let order: Vec<_> =
            keys.iter().copied().chain((0..specs.len()).filter(|at| !keys.contains(at))).collect();

        let mut columns = Vec::new();
        for &at in &order {
            let (name, data_type) = (specs[at].name.clone(), stored_type(&specs[at].data_type));
            ensure!(
                query.selectors[at].alias.is_some() || matches!(expr(at), Expr::Column(_) | Expr::CountRows),
                "{name} becomes a column of the rollup, so give it a name with AS"
            );
            columns.push(ast::ColumnDefinition {
                name,
                data_type: ast::Type::Native(data_type),
                is_static: false,
            });
        }
        let names = |keys: &[usize]| keys.iter().map(|at| specs[*at].name.clone()).collect::<Vec<_>>();
        let mut key =
            ast::PrimaryKey { partition: names(&partition), clustering: names(&keys[partition.len()..]) };
        if partition.is_empty() {
            let data_type = ast::Type::Native(DataType::Boolean);
            columns.push(ast::ColumnDefinition { name: ALL_ROWS.into(), data_type, is_static: false });
            key.partition.push(ALL_ROWS.into());
        }
        let clustering_order = vec![ast::Ordering { column: specs[bucket].name.clone(), descending: true }];

        let selected = |at: &usize| match keys.contains(at) {
            true => never_null(expr(*at), &specs[*at].data_type, &source),
            false => expr(*at).clone(),
        };
        let rollup = Rollup {
            source: source.id,
            query: text.into(),
            time_zone: zone_name(zone),
            bucket_width,
            bucket_zone,
            is_per_partition,
        };
        Ok(Self {
            layout: ast::TableLayout {
                columns,
                primary_keys: vec![key],
                clustering_order,
                ..Default::default()
            },
            query: ast::Select {
                selectors: order.iter().map(|at| Selector { expr: selected(at), alias: None }).collect(),
                group_by: keys.iter().map(selected).collect(),
                ..(*query).clone()
            },
            bucket_position: partition.len(),
            rollup,
            source,
        })
    }

    /// Whether a bucket has only one group, in each partition if the rollup is per partition.
    pub fn has_one_group_per_bucket(&self) -> bool {
        let has_other_keys = self.bucket_position > 0 && !self.rollup.is_per_partition;
        !has_other_keys && self.query.group_by.len() == self.bucket_position + 1
    }

    /// Refuses buckets that would freeze while they are still being written.
    fn check_lifetime(&self) -> Result<()> {
        let (source, options) = (&self.source, &self.source.options);
        let width_millis = self.rollup.buckets()?.typical_millis();
        let ttl = Some(u64::from(options.default_ttl_seconds)).filter(|ttl| *ttl > 0);
        let kept = ttl.into_iter().chain(options.retention.map(|retention| retention.keep_seconds)).min();
        ensure!(
            kept.is_none_or(|seconds| seconds.saturating_mul(1000) > width_millis as u64),
            "{} must keep its rows for longer than a bucket of {}, or each bucket would freeze before it is complete",
            source.name,
            self.rollup.bucket_width
        );
        Ok(())
    }
}

/// Refuses the clauses by which one group's row would depend on other groups, or come and go.
fn check_clauses(query: &ast::Select) -> Result<()> {
    let clauses = [
        ("JSON", query.json),
        ("DISTINCT", query.distinct),
        ("FILL", query.fill.is_some()),
        ("HAVING", query.having.is_some()),
        ("ORDER BY", !query.order_by.is_empty() || query.nearest.is_some()),
        ("USING TIMEOUT", query.timeout.is_some()),
        ("PER PARTITION LIMIT", query.per_partition_limit.is_some()),
        ("LIMIT", query.limit.is_some()),
        ("OFFSET", query.offset.is_some()),
    ];
    if let Some((clause, _)) = clauses.iter().find(|(_, is_there)| *is_there) {
        refuse!(
            "a rollup holds one row for each group, so it takes no {clause}; use that when you read the rollup"
        );
    }
    ensure!(!query.selectors.is_empty(), "a rollup selects its keys and aggregates, and not *");
    Ok(())
}

fn find_source(schema: &Schema, keyspace: &str, from: &From) -> Result<Arc<Table>> {
    let From::Table(name) = from else { refuse!("a rollup reads a table, and not a subquery") };
    name.keyspace.as_deref().map(|named| check_not_system(schema, named)).transpose()?;
    ensure!(
        name.keyspace.as_ref().is_none_or(|named| named == keyspace),
        "a rollup must be in the keyspace of the table that it reads"
    );
    let source = find_user_table(schema, keyspace, &name.name)?;
    ensure!(source.rollup.is_none(), "{} is a rollup itself; read the table that it summarizes", source.name);
    Ok(source.clone())
}

/// Refuses what can change a group although none of its rows is written. The functions that take no argument are
/// those that read the clock or make a random value.
fn check_words(text: &str, source: &Table) -> Result<()> {
    let tokens: Vec<_> = cql::tokens(text).filter(|token| !token.is_blank()).collect();
    let sees = |at: usize, symbol| tokens.get(at).is_some_and(|token| token.is(symbol));
    for (at, token) in tokens.iter().enumerate() {
        let name = match token.kind {
            TokenKind::Word => token.text.to_ascii_lowercase(),
            TokenKind::QuotedName => token.unquoted(),
            _ => continue,
        };
        if sees(at + 1, "(") {
            ensure!(
                name != "ttl" && (name == "in" || !sees(at + 2, ")")),
                "{name}() differs from one run to the next, so a rollup of it could not stay exact"
            );
        } else if source.column(&name).is_some_and(|column| column.is_static()) {
            refuse!(
                "a rollup cannot use the static column {name}, since one write to it would change every bucket"
            );
        }
    }
    Ok(())
}

/// The position among the selectors of each key of GROUP BY.
fn key_selectors(query: &ast::Select, source: &Table) -> Result<Vec<usize>> {
    let mut keys = Vec::new();
    for key in query.group_by.iter().map(Expr::unbracketed) {
        let is_key = |(selector, number): (&Selector, usize)| match key {
            Expr::Literal(literal) => literal.text.parse() == Ok(number),
            Expr::Column(name) if source.column(name).is_none() => selector.alias.as_ref() == Some(name),
            _ => selector.expr.unbracketed() == key,
        };
        let Some(at) = query.selectors.iter().zip(1..).position(is_key) else {
            refuse!(
                "a rollup must select all that it groups by, since that becomes its primary key. Where an alias is \
                     also the name of a column, GROUP BY means the column"
            );
        };
        if !keys.contains(&at) {
            keys.push(at);
        }
    }
    Ok(keys)
}

/// The width and the zone, if the expression is a `time_bucket` of the table's first clustering column.
fn time_bucket(expr: &Expr, source: &Table) -> Option<(String, Option<String>)> {
    let Expr::Call(Name { name, .. }, arguments) = expr else { return None };
    let text = |argument: &Expr| match argument.unbracketed() {
        Expr::Literal(literal) => Some(literal.text.clone()),
        _ => None,
    };
    let time = source.clustering().first()?;
    let is_time = matches!(time.data_type, DataType::Timestamp | DataType::Date | DataType::TimeUuid);
    if name != "time_bucket"
        || !is_time
        || *arguments.get(1)?.unbracketed() != Expr::Column(time.name.clone())
    {
        return None;
    }
    let zone = match arguments.get(2) {
        Some(zone) => Some(text(zone)?),
        None => None,
    };
    Some((text(&arguments[0])?, zone))
}

fn needs_bucket(source: &Table) -> crate::Error {
    match source.clustering().first() {
        Some(time) if matches!(time.data_type, DataType::Timestamp | DataType::Date | DataType::TimeUuid) => {
            invalid(format_args!(
                "a rollup must group by a bucket of the first clustering column, as in time_bucket(1m, {})",
                cql::quote_name(&time.name)
            ))
        }
        _ => invalid(format_args!(
            "a rollup needs a table whose first clustering column is a timestamp, date or timeuuid, and {} has none",
            source.name
        )),
    }
}

/// A rollup's row is always written whole, so it needs neither counters nor collections of many cells.
fn stored_type(selected: &DataType) -> DataType {
    if *selected == DataType::Counter { DataType::BigInt } else { selected.clone().freeze() }
}

/// A primary key cannot hold null, so a null key is stored as the empty value. Text and blobs are often empty
/// themselves, and the query must then count both in one group.
fn never_null(key: &Expr, data_type: &DataType, source: &Table) -> Expr {
    let (kind, text) = match (key, data_type) {
        (Expr::Column(name), _) if source.column(name).is_some_and(|it| it.is_key()) => return key.clone(),
        (_, DataType::Text | DataType::Ascii) => (LiteralKind::String, ""),
        (_, DataType::Blob) => (LiteralKind::Blob, "0x"),
        _ => return key.clone(),
    };
    let empty = Expr::Literal(Literal { kind, text: text.into() });
    Expr::Call(Name { keyspace: None, name: "coalesce".into() }, vec![key.clone(), empty])
}
