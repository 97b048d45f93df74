//! The names of result columns that have no alias. Applications read rows by these names, so they match
//! Cassandra's.

use crate::cql::ast::{CellTime, Expr, LiteralKind, Type};

pub fn label(expr: &Expr) -> String {
    let joined = |all: &[Expr]| all.iter().map(label).collect::<Vec<_>>().join(", ");
    let optional = |bound: &Option<Box<Expr>>| bound.as_deref().map(label).unwrap_or_default();
    match expr {
        Expr::Null => "NULL".into(),
        Expr::Literal(literal) if literal.kind == LiteralKind::String => format!("'{}'", literal.text),
        Expr::Literal(literal) => literal.text.clone(),
        Expr::Marker(_) => "?".into(),
        Expr::Column(name) => name.clone(),
        Expr::List(all) => format!("[{}]", joined(all)),
        Expr::Set(all) => format!("{{{}}}", joined(all)),
        Expr::Map(entries) => {
            let entries = entries.iter().map(|(key, value)| format!("{}: {}", label(key), label(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        Expr::Tuple(all) => format!("({})", joined(all)),
        Expr::CountRows => "count".into(),
        Expr::Call(..) if counts_rows(expr) => "count".into(),
        Expr::Call(function, all) if matches!(&*function.name, "like" | "ilike") && all.len() > 1 => {
            format!("{} {} {}", label(&all[0]), function.name.to_uppercase(), label(&all[1]))
        }
        Expr::Call(function, arguments) => format!("system.{}({})", function.name, joined(arguments)),
        Expr::CellTime(CellTime::WriteTime, of) => format!("writetime({})", label(of)),
        Expr::CellTime(CellTime::MaxWriteTime, of) => format!("maxwritetime({})", label(of)),
        Expr::CellTime(CellTime::Ttl, of) => format!("ttl({})", label(of)),
        Expr::Cast(value, to) => format!("cast({} as {to})", label(value)),
        Expr::Hint(hint, value) => format!("({}){}", type_label(hint), label(value)),
        Expr::Negate(value) => format!("-{}", label(value)),
        Expr::Arithmetic(left, operator, right) => {
            format!("{} {} {}", label(left), operator.symbol(), label(right))
        }
        Expr::Field(of, field) => format!("{}.{field}", label(of)),
        Expr::Element(of, key) => format!("{}[{}]", label(of), label(key)),
        Expr::Range(of, from, to) => format!("{}[{}..{}]", label(of), optional(from), optional(to)),
        Expr::Compare(left, operator, right) => {
            format!("{} {} {}", label(left), operator.symbol(), label(right))
        }
        Expr::Between(value, low, high) => {
            format!("{} BETWEEN {} AND {}", label(value), label(low), label(high))
        }
        Expr::IsNull(value) => format!("{} IS NULL", label(value)),
        Expr::Not(condition) => format!("NOT {}", label(condition)),
        Expr::And(all) => all.iter().map(label).collect::<Vec<_>>().join(" AND "),
        Expr::Or(all) => all.iter().map(label).collect::<Vec<_>>().join(" OR "),
        Expr::Case(_) => "case".into(),
        Expr::Narrowed { call, is_distinct, filter } => {
            let call = if *is_distinct { label(call).replacen('(', "(DISTINCT ", 1) } else { label(call) };
            filter.iter().fold(call, |call, filter| format!("{call} FILTER (WHERE {})", label(filter)))
        }
    }
}

/// Whether the expression is `count(*)`, or one of its synonyms such as `count(1)` and `count_rows()`.
pub fn counts_rows(expr: &Expr) -> bool {
    let Expr::Call(function, arguments) = expr else { return *expr == Expr::CountRows };
    matches!(
        (function.name.as_str(), &arguments[..]),
        ("count", [Expr::Literal(_)]) | ("count_rows" | "countrows", [])
    )
}

fn type_label(hint: &Type) -> String {
    match hint {
        Type::Native(native) => native.to_string(),
        Type::List(element) => format!("list<{}>", type_label(element)),
        Type::Set(element) => format!("set<{}>", type_label(element)),
        Type::Map(key, value) => format!("map<{}, {}>", type_label(key), type_label(value)),
        Type::Tuple(all) => {
            format!("tuple<{}>", all.iter().map(type_label).collect::<Vec<_>>().join(", "))
        }
        Type::Vector(element, dimension) => format!("vector<{}, {dimension}>", type_label(element)),
        Type::Frozen(inner) => format!("frozen<{}>", type_label(inner)),
        Type::User(name) => name.name.clone(),
    }
}

/// The text of an expression for an error message, cut to 60 characters.
pub fn brief(expr: &Expr) -> String {
    let text = label(expr);
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
