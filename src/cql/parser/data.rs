//! The grammar of SELECT, the writes and batches, and of USE, TRUNCATE and the maintenance statements.

use std::collections::{HashMap, HashSet};

use nom::Parser;
use nom::branch::alt;
use nom::combinator::{opt, peek};
use nom::sequence::{preceded, terminated};

use super::condition::{comparison, conditions, if_clause, part};
use super::expression::{constant, integer, literal, selector, term};
use super::input::{Input, Parsed, clause, commas, list, lit, name, parens, qualified_name, string};
use crate::cql::ast::{
    Accessor, Action, Assignment, Batch, BatchKind, Cut, Expr, Fill, From, IfClause, LiteralKind, Name,
    Operation, Select, Selector, SortKey, Statement, Using, Write,
};
use crate::error::ErrorKind;

pub fn statement(i: Input) -> Parsed<Statement> {
    alt((
        (select, clause("TAIL", terminated(integer, opt(lit("ALLOW FILTERING"))))).map(|(select, latest)| {
            match latest {
                Some(latest) => Statement::Tail(select.into(), latest),
                None => Statement::Select(select.into()),
            }
        }),
        write.map(|write| Statement::Write(write.into())),
        batch.map(Statement::Batch),
        preceded(lit("USE"), name).map(Statement::Use),
        truncate,
        preceded(lit("FLUSH"), opt(table)).map(Statement::Flush),
        preceded(lit("COMPACT"), opt(table)).map(Statement::Compact),
        preceded(lit("BACKUP TO"), string).map(Statement::Backup),
        lit("ACCEPT CLOCK").map(|()| Statement::AcceptClock),
        preceded(lit("KILL QUERY"), integer).map(Statement::KillQuery),
        preceded(lit("EXPLAIN"), select).map(|select| Statement::Explain(select.into())),
    ))
    .parse(i)
}

fn table(i: Input) -> Parsed<Name> {
    qualified_name(i.accept("TABLE").0)
}

pub fn select(i: Input) -> Parsed<Select> {
    let i = i.expect("SELECT")?;
    // Columns may be called `json` and `distinct`.
    let form = |phrase, json, distinct| {
        preceded(lit(phrase), terminated(selectors, peek(lit("FROM")))).map(move |all| (json, distinct, all))
    };
    let (i, (json, distinct, selectors)) = alt((
        form("JSON DISTINCT", true, true),
        form("JSON", true, false),
        form("DISTINCT", false, true),
        selectors.map(|all| (false, false, all)),
    ))
    .parse(i)?;
    let subquery = parens(|i| Input::nested(i, select)).map(|inner| From::Subquery(inner.into()));
    let (i, from) = alt((qualified_name.map(From::Table), subquery)).parse(i.expect("FROM")?)?;
    let (i, conditions) = clause("WHERE", conditions).map(Option::unwrap_or_default).parse(i)?;
    let (i, group_by) = clause("GROUP BY", list(",", selector)).map(Option::unwrap_or_default).parse(i)?;
    let (i, fill) = if group_by.is_empty() { (i, None) } else { clause("FILL", parens(fill)).parse(i)? };
    let (i, having) = clause("HAVING", selector).parse(i)?;
    let (i, (order_by, nearest)) = clause("ORDER BY", order).map(Option::unwrap_or_default).parse(i)?;
    let (i, per_partition_limit) = clause("PER PARTITION LIMIT", integer).parse(i)?;
    let (i, limit) = clause("LIMIT", integer).parse(i)?;
    let (i, offset) = clause("OFFSET", integer).parse(i)?;
    let (i, allow_filtering) = i.accept("ALLOW FILTERING");
    // ScyllaDB's BYPASS CACHE is a hint, which a cache that resists scans does not need.
    let (i, timeout) = clause("USING TIMEOUT", duration).parse(i.accept("BYPASS CACHE").0)?;
    let select = Select {
        json,
        distinct,
        selectors,
        from,
        conditions,
        group_by,
        fill,
        having,
        order_by,
        nearest,
        per_partition_limit,
        limit,
        offset,
        allow_filtering,
        timeout,
    };
    Ok((i, select))
}

fn selectors(i: Input) -> Parsed<Vec<Selector>> {
    let aliased = (selector, clause("AS", name)).map(|(expr, alias)| Selector { expr, alias });
    alt((lit("*").map(|()| Vec::new()), list(",", aliased))).parse(i)
}

/// Reads ASC or DESC, and returns true for DESC.
pub fn direction(i: Input) -> Parsed<bool> {
    i.choose(&[("ASC", false), ("DESC", true)])
}

fn fill(i: Input) -> Parsed<Fill> {
    let ways = [("NULL", Fill::Constant(Expr::Null)), ("PREVIOUS", Fill::Previous), ("LINEAR", Fill::Linear)];
    let constant = literal.map(|value| Fill::Constant(Expr::Literal(value)));
    alt((|i| Input::choose(i, &ways), constant)).parse(i).map_err(|_| i.expected("a constant"))
}

/// The keys of an ORDER BY, or else the column and vector of its ANN OF.
type Order = (Vec<SortKey>, Option<(String, Expr)>);

fn order(i: Input) -> Parsed<Order> {
    let (rest, mut items) = list(",", (selector, clause("ANN OF", term), opt(direction))).parse(i)?;
    if items.iter().all(|(_, target, _)| target.is_none()) {
        let keys = items
            .into_iter()
            .map(|(expr, _, descending)| SortKey { expr, descending: descending == Some(true) });
        return Ok((rest, (keys.collect(), None)));
    }
    match items.pop().filter(|_| items.is_empty()) {
        Some((Expr::Column(column), Some(target), None | Some(false))) => {
            Ok((rest, (Vec::new(), Some((column, target)))))
        }
        _ => Err(i.refuse(
            ErrorKind::Invalid,
            "ANN OF orders by one column, nearest first; drop DESC and other orders",
        )),
    }
}

fn duration(i: Input) -> Parsed<Expr> {
    constant(LiteralKind::Duration, "a duration").parse(i)
}

fn write(i: Input) -> Parsed<Write> {
    alt((insert, update, delete)).parse(i)
}

fn insert(i: Input) -> Parsed<Write> {
    let (i, table) = qualified_name(i.expect("INSERT INTO")?)?;
    let values = |i| {
        let (i, columns) = parens(list(",", name)).parse(i)?;
        if let (i, Some(query)) = opt(select).parse(i)? {
            return Ok((i, Action::InsertSelect { columns, query: query.into() }));
        }
        let (i, values) = parens(list(",", term)).parse(i.expect("VALUES")?)?;
        Ok((i, Action::Insert { columns, values }))
    };
    let default = clause("DEFAULT", |i| Input::choose(i, &[("NULL", false), ("UNSET", true)]));
    let json = (preceded(lit("JSON"), constant(LiteralKind::String, "a string")), default)
        .map(|(document, unset)| Action::InsertJson { document, default_unset: unset == Some(true) });
    let by_name = select.map(|query| Action::InsertSelect { columns: Vec::new(), query: query.into() });
    let (i, action) = alt((values, json, by_name)).parse(i)?;
    let (i, is_conditional) = i.accept("IF NOT EXISTS");
    let (i, using) = using(i)?;
    let if_clause = if is_conditional { IfClause::NotExists } else { IfClause::None };
    Ok((i, Write { table, action, using, conditions: Vec::new(), if_clause }))
}

fn using(i: Input) -> Parsed<Using> {
    using_some(i, &[("TTL", Setting::Ttl), ("TIMESTAMP", Setting::Timestamp), ("TIMEOUT", Setting::Timeout)])
}

#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Ttl,
    Timestamp,
    Timeout,
}

fn using_some<'a>(i: Input<'a>, allowed: &[(&'static str, Setting)]) -> Parsed<'a, Using> {
    let setting = |i: Input<'a>| {
        let (i, setting) = i.choose(allowed)?;
        let (i, value) = if setting == Setting::Timeout { duration(i) } else { integer(i) }?;
        Ok((i, (setting, value)))
    };
    let (i, settings) = clause("USING", list("AND", setting)).parse(i)?;
    let mut using = Using::default();
    for (setting, value) in settings.into_iter().flatten() {
        *match setting {
            Setting::Ttl => &mut using.ttl,
            Setting::Timestamp => &mut using.timestamp,
            Setting::Timeout => &mut using.timeout,
        } = Some(value);
    }
    Ok((i, using))
}

fn update(i: Input) -> Parsed<Write> {
    let (i, (table, using)) = (qualified_name, using).parse(i.expect("UPDATE")?)?;
    let start = i.expect("SET")?;
    let (i, assignments) = list(",", assignment).parse(start)?;
    if let Some(column) = set_twice(&assignments) {
        let problem = format_args!("{column}, or a field of it, is set, so nothing else can change it here");
        return Err(start.refuse(ErrorKind::Syntax, problem));
    }
    let action = Action::Update(assignments);
    let (i, (conditions, if_clause)) = (conditions, if_clause).parse(i.expect("WHERE")?)?;
    Ok((i, Write { table, action, using, conditions, if_clause }))
}

/// Finds a column that is set whole and also changed again, or that has the same field set twice.
fn set_twice(assignments: &[Assignment]) -> Option<&str> {
    let (mut set_whole, mut fields) = (HashMap::new(), HashSet::new());
    let clash = assignments.iter().find(|Assignment { target, operation, .. }| {
        let is_whole = target.accessor == Accessor::Whole && *operation == Operation::Set;
        set_whole.insert(&target.column, is_whole).is_some_and(|was_whole| was_whole || is_whole)
            || matches!(&target.accessor, Accessor::Field(field) if !fields.insert((&target.column, field)))
    });
    clash.map(|assignment| assignment.target.column.as_str())
}

fn assignment(i: Input) -> Parsed<Assignment> {
    let (i, target) = part(i)?;
    let same_column = |i| {
        let (rest, column) = name(i)?;
        if column != target.column {
            let problem =
                format_args!("only {} itself can be added to or subtracted from here", target.column);
            return Err(Input::refuse(i, ErrorKind::Syntax, problem));
        }
        Ok(rest)
    };
    let (i, (operation, value)) = if target.accessor != Accessor::Whole {
        preceded(lit("="), term).map(|value| (Operation::Set, value)).parse(i)?
    } else if i.sees("+=") || i.sees("-=") {
        (|i| Input::choose(i, &[("+=", Operation::Add), ("-=", Operation::Subtract)]), term).parse(i)?
    } else {
        let i = i.expect("=")?;
        match (name(i).is_ok(), literal(i.next())) {
            // The lexer reads `c = c -1` as a name and a negative number, with no operator between them.
            (true, Ok((rest, number)))
                if number.kind == LiteralKind::Integer && number.text.starts_with('-') =>
            {
                same_column(i)?;
                (rest, (Operation::Add, Expr::Literal(number)))
            }
            (true, _) if i.next().sees("+") || i.next().sees("-") => {
                let sign = |i| Input::choose(i, &[("+", Operation::Add), ("-", Operation::Subtract)]);
                (sign, term).parse(same_column(i)?)?
            }
            _ => match term(i)? {
                (i, value) if i.sees("+") => (same_column(i.next())?, (Operation::Prepend, value)),
                (i, value) => (i, (Operation::Set, value)),
            },
        }
    };
    Ok((i, Assignment { target, operation, value }))
}

fn delete(i: Input) -> Parsed<Write> {
    let (i, action) = commas(part).map(Action::Delete).parse(i.expect("DELETE")?)?;
    let (i, table) = qualified_name(i.expect("FROM")?)?;
    let (i, using) = using_some(i, &[("TIMESTAMP", Setting::Timestamp), ("TIMEOUT", Setting::Timeout)])?;
    let (i, (conditions, if_clause)) = (conditions, if_clause).parse(i.expect("WHERE")?)?;
    Ok((i, Write { table, action, using, conditions, if_clause }))
}

fn batch(i: Input) -> Parsed<Batch> {
    let kinds = [
        ("BATCH", BatchKind::Logged),
        ("UNLOGGED BATCH", BatchKind::Unlogged),
        ("COUNTER BATCH", BatchKind::Counter),
    ];
    let (i, kind) = i.expect("BEGIN")?.choose(&kinds)?;
    let (mut i, using) = using(i)?;
    let mut writes = Vec::new();
    while let (rest, Some(write)) = opt(write).parse(i)? {
        writes.push(write);
        i = rest.accept(";").0;
    }
    Ok((i.expect("APPLY BATCH")?, Batch { kind, using, writes }))
}

fn truncate(i: Input) -> Parsed<Statement> {
    let subject = alt((lit("WRITETIME ( )").map(|()| None), name.map(Some)));
    let cut = (subject, comparison, term, opt(lit("DRY RUN"))).map(|(column, operator, value, dry_run)| {
        Cut { column, operator, value, is_dry_run: dry_run.is_some() }
    });
    let (i, (table, cut)) = (table, clause("WHERE", cut)).parse(i.expect("TRUNCATE")?)?;
    let (i, timeout) = clause("USING TIMEOUT", duration).parse(i)?;
    Ok((i, Statement::Truncate { table, cut, timeout }))
}
