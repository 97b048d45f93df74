//! Compiles each relation of a WHERE clause into a `Restriction`, and checks it against its column's type.

use std::fmt::Display;

use super::{Clause, Operands, Restriction, Test, is_lower_bound};
use crate::cql::ast::{Accessor, Condition, Expr, LeftHandSide, Operator, Relation};
use crate::error::Result;
use crate::query::expression::{Compiler, Term, comparison, contained_type};
use crate::query::function::{Function, Operation, PatternKind};
use crate::query::lookup::column_index;
use crate::schema::{Column, Table};
use crate::storage::Comparison;
use crate::types::DataType;

/// Compiles a condition on `token(…)`. Returns `None` for any other condition.
pub fn token(compiler: &mut Compiler, condition: &Condition) -> Result<Option<(Comparison, Term)>> {
    let Condition::Relation(Relation { left: LeftHandSide::Token(names), operator, value, .. }) = condition
    else {
        return Ok(None);
    };
    let key: Vec<_> = compiler.table.partition_key().iter().map(|column| column.name.as_str()).collect();
    ensure!(key == *names, "token() takes the partition key, in order: token({})", key.join(", "));
    let Some(comparison) = comparison(*operator).filter(|it| *it != Comparison::NotEqual) else {
        refuse!("the token takes only =, <, <=, > and >=");
    };
    Ok(Some((comparison, compiler.value(value, &DataType::BigInt, &"partition key token")?)))
}

pub fn clause(compiler: &mut Compiler, relation: &Relation) -> Result<Clause> {
    let Relation { left, operator, value, is_from_between } = relation;
    compiler.planner.is_extension |= is_from_between;
    match left {
        LeftHandSide::Column(part) => {
            on_column(compiler, (&part.column, &part.accessor), *operator, value).map(Clause::One)
        }
        LeftHandSide::Tuple(names) => on_tuple(compiler, names, *operator, value),
        LeftHandSide::Token(_) => refuse!("token() cannot stand under an OR; run a query for each range"),
    }
}

pub fn on_column(
    compiler: &mut Compiler,
    (name, accessor): (&str, &Accessor),
    operator: Operator,
    given: &Expr,
) -> Result<Restriction> {
    let table = compiler.table;
    let index = column_index(table, name)?;
    let Column { name, data_type, .. } = &table.columns[index];
    let accepts_empty =
        matches!(operator, Operator::Less | Operator::LessOrEqual | Operator::NotEqual | Operator::NotIn);
    if accepts_empty && table.has_empty_for_null(&table.columns[index]) {
        let compare =
            |operator| Expr::Compare(Expr::Column(name.clone()).into(), operator, given.clone().into());
        let compared = if operator == Operator::NotIn {
            Expr::Not(compare(Operator::In).into())
        } else {
            compare(operator)
        };
        let test = Test::Computed(compiler.condition(&compared)?);
        return Ok(Restriction { columns: 0..0, is_tuple: false, test });
    }
    let test = match (accessor, operator, data_type) {
        (Accessor::Element(key), Operator::Equal, DataType::Map { key: key_type, value, frozen })
            if !frozen || table.partition_key_len == 0 =>
        {
            let key = compiler.value(key, key_type, &format_args!("key({name})"))?;
            Test::Entry(key, compiler.value(given, value, &format_args!("value({name})"))?)
        }
        (Accessor::Element(_) | Accessor::Field(_), ..) => {
            refuse!("{name} is {data_type}; only a map that is not frozen takes {name}[key] = value")
        }
        (_, Operator::Contains, _) => {
            let element = contained_type(name, data_type, false)?;
            Test::Contains(compiler.value(given, element, &format_args!("value({name})"))?)
        }
        (_, Operator::ContainsKey, _) => {
            let key = contained_type(name, data_type, true)?;
            Test::ContainsKey(compiler.value(given, key, &format_args!("key({name})"))?)
        }
        _ if data_type.is_multi_cell() => {
            refuse!("{name} is not frozen, so it cannot be compared whole; a collection takes CONTAINS")
        }
        (_, Operator::Equal, _) if let Some(analyzer) = table.analyzer(&table.columns[index]) => {
            Test::Matches {
                kind: PatternKind::Analyzed(analyzer),
                pattern: vec![compiler.value(given, data_type, name)?],
                is_negated: false,
            }
        }
        _ => test(compiler, operator, given, data_type, name)?,
    };
    Ok(Restriction { columns: index..index + 1, is_tuple: false, test })
}

pub fn on_tuple(
    compiler: &mut Compiler,
    names: &[String],
    operator: Operator,
    value: &Expr,
) -> Result<Clause> {
    let table = compiler.table;
    let indexes = names.iter().map(|name| column_index(table, name)).collect::<Result<Vec<_>>>()?;
    let columns = indexes[0]..indexes[0] + indexes.len();
    let is_slice = columns.start >= table.partition_key_len
        && columns.end <= table.key_len()
        && columns.clone().eq(indexes.iter().copied());
    ensure!(
        is_slice || comparison(operator).is_some(),
        "IN on a tuple takes clustering columns that follow each other, in the key's order"
    );
    let given = if let Expr::List(all) = value { &all[..] } else { std::slice::from_ref(value) };
    let is_short = |value: &Expr| matches!(value, Expr::Tuple(parts) if parts.len() != names.len());
    ensure!(!given.iter().any(is_short), "({}) takes tuples of {} values", names.join(", "), names.len());
    let tuple = tuple_type(table, &indexes);
    let binds_list = comparison(operator).is_none() && !matches!(value, Expr::List(_));
    let name = if binds_list { names.join(",") } else { format!("({})", names.join(",")) };
    let test = test(compiler, operator, value, &tuple, &name)?;
    // Markers inside a tuple are named after their columns.
    for value in given.iter().filter(|value| matches!(value, Expr::Tuple(_))) {
        for (part, name) in value.children().into_iter().zip(names) {
            compiler.planner.rename(part, name);
        }
    }
    match test {
        Test::Compare(comparison, tuple) if !is_slice => row_comparison(table, &indexes, comparison, &tuple),
        test => Ok(Clause::One(Restriction { columns, is_tuple: true, test })),
    }
}

fn tuple_type(table: &Table, columns: &[usize]) -> DataType {
    DataType::Tuple(columns.iter().map(|column| table.columns[*column].data_type.clone()).collect())
}

/// Compares any columns with a tuple, by tests of single columns. `(a, b) < (1, 2)` becomes
/// `a <= 1 AND (a < 1 OR (a = 1 AND b < 2))`. The first test adds nothing, but it can bound a slice or guide a search.
pub fn row_comparison(
    table: &Table,
    columns: &[usize],
    comparison: Comparison,
    tuple: &Term,
) -> Result<Clause> {
    const COLUMNS_MAX: usize = 32;
    ensure!(columns.len() <= COLUMNS_MAX, "a tuple in WHERE takes {COLUMNS_MAX} columns at most");
    if let Some(column) = columns.iter().map(|at| &table.columns[*at]).find(|it| it.data_type.is_multi_cell())
    {
        refuse!("{} is not frozen, so it cannot be compared whole", column.name);
    }
    let test = |at: usize, comparison| {
        let (column, parameters) = (columns[at], vec![tuple_type(table, columns)]);
        let result = table.columns[column].data_type.clone();
        let field = Function { name: "[]".into(), operation: Operation::Field(at), parameters, result };
        let test = Test::Compare(comparison, Term::Call(field.into(), vec![tuple.clone()]));
        Clause::One(Restriction { columns: column..column + 1, is_tuple: false, test })
    };
    let each = || (0..columns.len()).map(|at| test(at, comparison)).collect();
    let (strict, inclusive) = match is_lower_bound(comparison) {
        Some(true) => (Comparison::Greater, Comparison::GreaterOrEqual),
        Some(false) => (Comparison::Less, Comparison::LessOrEqual),
        None if comparison == Comparison::Equal => return Ok(Clause::All(each())),
        None => return Ok(Clause::Any(each())),
    };
    let exact = (0..columns.len() - 1).rev().fold(test(columns.len() - 1, comparison), |later, at| {
        Clause::Any(vec![test(at, strict), Clause::All(vec![test(at, Comparison::Equal), later])])
    });
    Ok(Clause::All(vec![test(0, inclusive), exact]))
}

/// Compiles a comparison, an IN or a NOT IN. An IN with one value becomes an equality.
fn test(
    compiler: &mut Compiler,
    operator: Operator,
    value: &Expr,
    data_type: &DataType,
    name: &dyn Display,
) -> Result<Test> {
    let Some(comparison) = comparison(operator) else {
        return Ok(match (operator, operands(compiler, value, data_type, name)?) {
            (Operator::NotIn, operands) => Test::NotIn(operands),
            (_, Operands::Each(mut only)) if only.len() == 1 => {
                Test::Compare(Comparison::Equal, only.remove(0))
            }
            (_, operands) => Test::In(operands),
        });
    };
    ensure!(
        is_lower_bound(comparison).is_none() || !data_type.contains(&|part| *part == DataType::Duration),
        "{name} holds a duration, and durations have no order"
    );
    Ok(Test::Compare(comparison, compiler.comparand(value, data_type, name)?))
}

/// Compiles the list of values after IN or NOT IN.
pub fn operands(compiler: &mut Compiler, list: &Expr, of: &DataType, name: &dyn Display) -> Result<Operands> {
    match list {
        Expr::List(all) => {
            all.iter().map(|one| compiler.value(one, of, name)).collect::<Result<_>>().map(Operands::Each)
        }
        _ => compiler
            .value(list, &DataType::list(of.clone(), false), &format_args!("in({name})"))
            .map(Operands::List),
    }
}
