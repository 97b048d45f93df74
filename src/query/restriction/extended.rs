//! Turns the conditions that Cassandra lacks into clauses.
//!
//! A read can skip blocks only for tests of one column against a value, joined by AND and OR. So as much as possible is
//! brought into that form. NOT moves inwards until it inverts such a test, which is exact for nulls too: null fails
//! both `a < 1` and `a >= 1`. Whatever does not fit is computed for each row.

use super::relation::{on_column, on_tuple};
use super::{Clause, Operands, Restriction, Test};
use crate::cql::ast::{Accessor, Expr, Operator};
use crate::error::{Result, invalid};
use crate::query::expression::{Compiler, Logic, Term};
use crate::query::function::PatternKind;
use crate::schema::{Index, Table};

/// The clause for a condition, or with `is_negated` for NOT of it.
pub fn clause(compiler: &mut Compiler, expr: &Expr, is_negated: bool) -> Result<Clause> {
    let (expr, table) = (expr.unbracketed(), compiler.table);
    let join = |is_all: bool, clauses| {
        if is_all != is_negated { Clause::All(clauses) } else { Clause::Any(clauses) }
    };
    let negated = |operator| if is_negated { inverse(operator) } else { Some(operator) };
    let mut compare = |name, operator, value| {
        on_column(compiler, (name, &Accessor::Whole), operator, value).map(Clause::One)
    };
    match expr {
        Expr::Not(inner) => clause(compiler, inner, !is_negated),
        Expr::And(parts) | Expr::Or(parts) => {
            let clauses =
                parts.iter().map(|part| clause(compiler, part, is_negated)).collect::<Result<_>>()?;
            Ok(join(matches!(expr, Expr::And(_)), clauses))
        }
        Expr::Compare(left, operator, value) if value.is_constant() && **value != Expr::Null => {
            match (left.unbracketed(), negated(*operator)) {
                (Expr::Column(name), Some(operator)) => compare(name, operator, value),
                (Expr::Tuple(parts), Some(operator))
                    if let Some(names) = column_names(parts)
                        && inverse(operator).is_some() =>
                {
                    on_tuple(compiler, &names, operator, value)
                }
                _ => computed(compiler, expr, is_negated),
            }
        }
        Expr::Compare(value, operator, right)
            if let (Expr::Column(name), Some(operator)) =
                (right.unbracketed(), negated(*operator).and_then(mirror))
                && value.is_constant()
                && **value != Expr::Null =>
        {
            compare(name, operator, value)
        }
        Expr::Compare(_, _, right)
            if let Expr::Column(name) = &**right
                && table.column(name).is_none() =>
        {
            let unknown = compiler.selector(right).err().map(|it| it.to_string()).unwrap_or_default();
            Err(invalid(format_args!("{unknown}; a string goes in plain single quotes")))
        }
        Expr::Between(value, low, high)
            if let Expr::Column(name) = value.unbracketed()
                && low.is_constant()
                && high.is_constant() =>
        {
            let bounds = [(Operator::GreaterOrEqual, low), (Operator::LessOrEqual, high)];
            let bounds = bounds
                .into_iter()
                .filter_map(|(operator, bound)| Some(compare(name, negated(operator)?, bound)));
            Ok(join(true, bounds.collect::<Result<_>>()?))
        }
        _ => computed(compiler, expr, is_negated),
    }
}

fn column_names(parts: &[Expr]) -> Option<Vec<String>> {
    parts.iter().map(|part| if let Expr::Column(name) = part { Some(name.clone()) } else { None }).collect()
}

/// The operator that is true where this one is false.
fn inverse(operator: Operator) -> Option<Operator> {
    use Operator::*;
    paired(operator, &[[Equal, NotEqual], [Less, GreaterOrEqual], [Greater, LessOrEqual], [In, NotIn]])
}

/// The operator that means the same with its operands swapped.
fn mirror(operator: Operator) -> Option<Operator> {
    use Operator::*;
    paired(operator, &[[Equal, Equal], [NotEqual, NotEqual], [Less, Greater], [LessOrEqual, GreaterOrEqual]])
}

fn paired(operator: Operator, pairs: &[[Operator; 2]]) -> Option<Operator> {
    pairs.iter().find(|pair| pair.contains(&operator)).map(|pair| pair[usize::from(pair[0] == operator)])
}

fn computed(compiler: &mut Compiler, expr: &Expr, is_negated: bool) -> Result<Clause> {
    let term = compiler.condition(expr)?;
    // As in Cassandra, the marker of `column LIKE ?` is named after its column.
    if let Expr::Call(function, arguments) = expr
        && let ("like", [Expr::Column(column), pattern]) = (&*function.name, &arguments[..])
    {
        compiler.planner.rename(pattern, column);
    }
    ensure!(!term.has_aggregate(), "WHERE tests rows, so it cannot take an aggregate; use HAVING");
    let (columns, test) = column_test(compiler.table, &term, is_negated).map_or_else(
        || {
            (
                0..0,
                Test::Computed(if is_negated {
                    Term::Logic(Logic::Not.into(), vec![term.clone()])
                } else {
                    term.clone()
                }),
            )
        },
        |(column, test)| (column..column + 1, test),
    );
    Ok(Clause::One(Restriction { columns, is_tuple: false, test }))
}

/// Recognizes a text search in a column, and IS NOT NULL.
fn column_test(table: &Table, term: &Term, is_negated: bool) -> Option<(usize, Test)> {
    match term {
        Term::Call(function, arguments) => match (function.pattern_kind()?, arguments.split_first()?) {
            (kind, (Term::Column(column), pattern)) if !pattern.iter().any(Term::has_column) => {
                let is_sasi = |index: &&Index| index.column == table.columns[*column].id && index.is_sasi();
                let kind = match (kind, table.indexes.iter().find(is_sasi), pattern) {
                    (PatternKind::Like, Some(index), [_]) => PatternKind::SasiLike(index.analyzer()),
                    _ => kind,
                };
                Some((*column, Test::Matches { kind, pattern: pattern.to_vec(), is_negated }))
            }
            _ => None,
        },
        Term::Logic(logic, operands) => match (&**logic, &operands[..]) {
            (Logic::IsNull, [Term::Column(column)])
                if is_negated && table.columns[*column].data_type.is_scalar() =>
            {
                Some((*column, Test::NotIn(Operands::Each(Vec::new()))))
            }
            _ => None,
        },
        _ => None,
    }
}
