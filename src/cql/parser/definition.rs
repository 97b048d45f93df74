//! The grammar of CREATE, ALTER, DROP and DESCRIBE.

use std::collections::BTreeMap;

use nom::Parser;
use nom::branch::alt;
use nom::combinator::opt;
use nom::sequence::{delimited, preceded, separated_pair};

use super::data::{direction, select};
use super::expression::{data_type, literal, native_type, number};
use super::input::{Input, Parsed, clause, commas, list, lit, name, parens, qualified_name, string};
use crate::cql::TokenKind;
use crate::cql::ast::{
    Alteration, Change, ColumnDefinition, Definition, DescribeTarget, IndexDefinition, Name, Ordering,
    PrimaryKey, Properties, Statement, TableLayout, Type,
};
use crate::error::ErrorKind;
use crate::schema::{IndexTarget, Property};
use crate::types::DataType;

pub fn statement(i: Input) -> Parsed<Statement> {
    alt((drop_nothing, alt((create, alter, drop)).map(Statement::Define), describe)).parse(i)
}

#[derive(Clone, Copy)]
enum Object {
    Keyspace,
    Table,
    Type,
    Index,
    Rollup,
}

/// Reads what is to be created, altered or dropped.
fn object(i: Input) -> Parsed<Object> {
    let missing = [
        ("MATERIALIZED", "materialized views are"),
        ("FUNCTION", "user functions are"),
        ("AGGREGATE", "user aggregates are"),
        ("OR", "user functions and aggregates are"),
        ("TRIGGER", "triggers are"),
    ];
    if let Some((_, feature)) = missing.iter().find(|(word, _)| i.sees(word)) {
        return Err(i.unsupported(feature));
    }
    use Object::*;
    i.choose(&[
        ("KEYSPACE", Keyspace),
        ("TABLE", Table),
        ("TYPE", Type),
        ("INDEX", Index),
        ("ROLLUP", Rollup),
    ])
}

fn create(i: Input) -> Parsed<Definition> {
    let (i, custom) = i.expect("CREATE")?.accept("CUSTOM");
    let (i, object) = if custom { (i.expect("INDEX")?, Object::Index) } else { object(i)? };
    let (i, lenient) = i.accept("IF NOT EXISTS");
    let (i, change) = match object {
        Object::Keyspace => (name, preceded(lit("WITH"), properties))
            .map(|(name, all)| Change::CreateKeyspace(name, all))
            .parse(i)?,
        Object::Table => {
            (qualified_name, layout).map(|(name, layout)| Change::CreateTable(name, layout)).parse(i)?
        }
        Object::Type => {
            let (i, name) = type_name(i)?;
            let (i, fields) = elements(i, field)?;
            (i, Change::CreateType(name, fields))
        }
        Object::Index => index(i, custom)?,
        Object::Rollup => rollup(i)?,
    };
    Ok((i, Definition { lenient, change }))
}

fn rollup(i: Input) -> Parsed<Change> {
    let (i, name) = qualified_name(i)?;
    let start = i.expect("AS")?;
    let (end, _) = select(start)?;
    if end.markers > start.markers {
        return Err(
            start.refuse(ErrorKind::Invalid, "a rollup's query takes no markers; write the values out")
        );
    }
    let (i, properties) = clause("WITH", properties).map(Option::unwrap_or_default).parse(end)?;
    Ok((i, Change::CreateRollup(name, start.text_until(end), properties)))
}

fn type_name(i: Input) -> Parsed<Name> {
    let last = if i.next().sees(".") { i.next().next() } else { i };
    let kept = ["byte", "complex", "enum", "interval", "macaddr", "bitstring"];
    if native_type(last).is_ok() || kept.iter().any(|word| last.sees(word)) {
        return Err(last.refuse(ErrorKind::Syntax, "this name is kept for a built-in type; choose another"));
    }
    qualified_name(i)
}

/// A list in parentheses, which may have spare commas after its first item.
fn elements<'a, T>(i: Input<'a>, rule: fn(Input) -> Parsed<T>) -> Parsed<'a, Vec<T>> {
    let (i, first) = rule(i.expect("(")?)?;
    let (i, rest) = clause(",", list(",", opt(rule))).parse(i)?;
    Ok((i.expect(")")?, [first].into_iter().chain(rest.into_iter().flatten().flatten()).collect()))
}

fn field(i: Input) -> Parsed<ColumnDefinition> {
    let (i, name) = name(i)?;
    let (i, data_type) = match string(i) {
        Ok((rest, class)) => (rest, class_type(&class).ok_or_else(|| i.unsupported("custom types are"))?),
        Err(_) => data_type(i)?,
    };
    Ok((i, ColumnDefinition { name, data_type, is_static: false }))
}

/// The built-in type that a Java class name stands for.
fn class_type(class: &str) -> Option<Type> {
    DataType::from_class_name(class).and_then(|known| super::parse_type(&known.to_string()).ok())
}

fn column(i: Input) -> Parsed<ColumnDefinition> {
    let (i, field) = field(i)?;
    let (i, is_static) = i.accept("STATIC");
    if i.sees("MASKED") {
        return Err(i.unsupported("data masking is"));
    }
    Ok((i, ColumnDefinition { is_static, ..field }))
}

fn table_element(i: Input) -> Parsed<(Option<ColumnDefinition>, Option<PrimaryKey>)> {
    if let (i, true) = i.accept("PRIMARY KEY") {
        let partition = alt((name.map(|only| vec![only]), parens(list(",", name))));
        let clustering = clause(",", list(",", name)).map(Option::unwrap_or_default);
        let (i, (partition, clustering)) = parens((partition, clustering)).parse(i)?;
        return Ok((i, (None, Some(PrimaryKey { partition, clustering }))));
    }
    let (i, column) = column(i)?;
    let (i, is_key) = i.accept("PRIMARY KEY");
    let key = is_key.then(|| PrimaryKey { partition: vec![column.name.clone()], clustering: Vec::new() });
    Ok((i, (Some(column), key)))
}

fn layout(i: Input) -> Parsed<TableLayout> {
    let mut layout = TableLayout::default();
    let (i, elements) = elements(i, table_element)?;
    for (column, key) in elements {
        layout.columns.extend(column);
        layout.primary_keys.extend(key);
    }
    let (mut i, mut more) = i.accept("WITH");
    while more {
        if i.sees("COMPACT") && i.next().sees("STORAGE") {
            (i, layout.is_compact) = (i.next().next(), true);
        } else if let (rest, true) = i.accept("CLUSTERING ORDER BY") {
            let ordering = (name, direction).map(|(column, descending)| Ordering { column, descending });
            let (rest, order) = parens(list(",", ordering)).parse(rest)?;
            layout.clustering_order.extend(order);
            i = rest;
        } else {
            i = property(i, &mut layout.properties)?.0;
        }
        (i, more) = i.accept("AND");
    }
    Ok((i, layout))
}

fn property<'a>(i: Input<'a>, into: &mut Properties) -> Parsed<'a, ()> {
    let constant = |i: Input<'a>| {
        literal(i).map(|(i, literal)| (i, literal.text)).map_err(|_| i.expected("a string or number"))
    };
    let word = |i: Input<'a>| match i.peek() {
        Some(token) if token.kind == TokenKind::Word => name(i),
        _ => constant(i),
    };
    let entries = delimited(lit("{"), commas(separated_pair(constant, lit(":"), constant)), lit("}"));
    let map = entries.map(|entries| Property::Map(BTreeMap::from_iter(entries)));
    let (rest, (key, value)) =
        separated_pair(name, lit("="), alt((alt((constant, word)).map(Property::Text), map))).parse(i)?;
    // Only the first 64 options are compared, which keeps the time linear. A longer list must have an unknown
    // or repeated name among them, and is refused for that.
    if into.iter().take(64).any(|(earlier, _)| *earlier == key) {
        return Err(i.refuse(ErrorKind::Syntax, format_args!("the option {key} is given twice")));
    }
    into.push((key, value));
    Ok((rest, ()))
}

fn properties(i: Input) -> Parsed<Properties> {
    let mut all = Properties::new();
    let (i, _) = list("AND", |i| property(i, &mut all)).parse(i)?;
    Ok((i, all))
}

fn index(i: Input, custom: bool) -> Parsed<Change> {
    let part = |i| {
        use IndexTarget::*;
        Input::choose(i, &[("VALUES", Values), ("KEYS", Keys), ("ENTRIES", Entries), ("FULL", Whole)])
    };
    let target =
        alt(((part, parens(name)).map(|(part, name)| (name, Some(part))), name.map(|name| (name, None))));
    let (i, (name, table)) = (opt(qualified_name), preceded(lit("ON"), qualified_name)).parse(i)?;
    let (i, (targets, class)) = (parens(commas(target)), clause("USING", string)).parse(i)?;
    let (i, properties) = clause("WITH", properties).map(Option::unwrap_or_default).parse(i)?;
    Ok((i, Change::CreateIndex(table, IndexDefinition { name, custom, targets, class, properties })))
}

fn alter(i: Input) -> Parsed<Definition> {
    let start = i.expect("ALTER")?;
    let (i, object) = object(start)?;
    let (i, lenient) = i.accept("IF EXISTS");
    let (i, change) = match object {
        Object::Keyspace => (name, preceded(lit("WITH"), properties))
            .map(|(name, all)| Change::AlterKeyspace(name, all))
            .parse(i)?,
        Object::Table | Object::Rollup => {
            let with = preceded(lit("WITH"), properties).map(Alteration::With);
            let alteration = alt((add_columns, drop_columns, rename, retype, with));
            (qualified_name, alteration).map(|(name, how)| Change::AlterTable(name, how)).parse(i)?
        }
        Object::Type => {
            let add = preceded(lit("ADD"), (opt(lit("IF NOT EXISTS")), field))
                .map(|(lenient, field)| Alteration::Add { columns: vec![field], lenient: lenient.is_some() });
            (type_name, alt((add, rename, retype)))
                .map(|(name, how)| Change::AlterType(name, how))
                .parse(i)?
        }
        Object::Index => return Err(start.refuse(ErrorKind::Syntax, "drop the index and create it again")),
    };
    Ok((i, Definition { lenient, change }))
}

fn add_columns(i: Input) -> Parsed<Alteration> {
    let (i, lenient) = i.expect("ADD")?.accept("IF NOT EXISTS");
    let (i, columns) = alt((column.map(|only| vec![only]), parens(list(",", column)))).parse(i)?;
    Ok((i, Alteration::Add { columns, lenient }))
}

fn drop_columns(i: Input) -> Parsed<Alteration> {
    let (i, lenient) = i.expect("DROP")?.accept("IF EXISTS");
    if i.sees("COMPACT") && i.next().sees("STORAGE") {
        return Ok((i.next().next(), Alteration::DropCompactStorage));
    }
    let (i, columns) = alt((name.map(|only| vec![only]), parens(list(",", name)))).parse(i)?;
    let (i, through_micros) = clause("USING TIMESTAMP", number).parse(i)?;
    Ok((i, Alteration::Drop { columns, lenient, through_micros }))
}

fn rename(i: Input) -> Parsed<Alteration> {
    let (i, lenient) = i.expect("RENAME")?.accept("IF EXISTS");
    let (i, pairs) = list("AND", separated_pair(name, lit("TO"), name)).parse(i)?;
    Ok((i, Alteration::Rename { pairs, lenient }))
}

fn retype(i: Input) -> Parsed<Alteration> {
    let (i, _) = name(i.expect("ALTER")?.accept("IF EXISTS").0)?;
    if i.sees("MASKED") || i.sees("DROP") {
        return Err(i.unsupported("data masking is"));
    }
    data_type.map(|_| Alteration::Retype).parse(i.expect("TYPE")?)
}

/// Accepts `DROP … IF EXISTS` of kinds of object that lastn does not have. Migration scripts use it to remove
/// what an earlier version may have made.
fn drop_nothing(i: Input) -> Parsed<Statement> {
    let kinds = [
        ("MATERIALIZED", "MATERIALIZED VIEW"),
        ("FUNCTION", "FUNCTION"),
        ("AGGREGATE", "AGGREGATE"),
        ("TRIGGER", "TRIGGER"),
    ];
    let Some((_, kind)) = kinds.into_iter().find(|(word, _)| i.sees("DROP") && i.next().sees(word)) else {
        return Err(i.mismatch());
    };
    let (i, _) = (qualified_name, opt(parens(commas(data_type))), clause("ON", qualified_name))
        .parse(i.next().expect(kind)?.expect("IF EXISTS")?)?;
    Ok((i, Statement::Nothing))
}

fn drop(i: Input) -> Parsed<Definition> {
    let (i, object) = object(i.expect("DROP")?)?;
    let (i, lenient) = i.accept("IF EXISTS");
    let (i, change) = match object {
        Object::Keyspace => name.map(Change::DropKeyspace).parse(i)?,
        Object::Table => qualified_name.map(Change::DropTable).parse(i)?,
        Object::Rollup => qualified_name.map(Change::DropRollup).parse(i)?,
        Object::Type => type_name.map(Change::DropType).parse(i)?,
        Object::Index => qualified_name.map(Change::DropIndex).parse(i)?,
    };
    Ok((i, Definition { lenient, change }))
}

fn describe(i: Input) -> Parsed<Statement> {
    let i = if i.sees("DESC") { i.next() } else { i.expect("DESCRIBE")? };
    if i.sees("MATERIALIZED") || i.sees("FUNCTION") || i.sees("AGGREGATE") {
        object(i)?;
    }
    let listings = |i| {
        let listings = [
            ("CLUSTER", DescribeTarget::Cluster),
            ("FULL SCHEMA", DescribeTarget::Schema { full: true }),
            ("SCHEMA", DescribeTarget::Schema { full: false }),
            ("KEYSPACES", DescribeTarget::Keyspaces),
            ("TABLES", DescribeTarget::Tables),
            ("COLUMNFAMILIES", DescribeTarget::Tables),
            ("TYPES", DescribeTarget::Types),
            ("FUNCTIONS", DescribeTarget::Functions),
            ("AGGREGATES", DescribeTarget::Functions),
        ];
        Input::choose(i, &listings)
    };
    let keyspace = (opt(lit("ONLY")), preceded(lit("KEYSPACE"), opt(name)))
        .map(|(only, name)| DescribeTarget::Keyspace { name, only: only.is_some() });
    let (i, target) = alt((
        listings,
        keyspace,
        preceded(lit("TABLE"), qualified_name).map(DescribeTarget::Table),
        // `DESCRIBE rollup WITH INTERNALS` still names a table, since WITH is no name.
        preceded(lit("ROLLUP"), qualified_name).map(DescribeTarget::Table),
        preceded(lit("INDEX"), qualified_name).map(DescribeTarget::Index),
        preceded(lit("TYPE"), qualified_name).map(DescribeTarget::Type),
        qualified_name.map(DescribeTarget::Named),
    ))
    .parse(i)?;
    let (i, internals) = i.accept("WITH INTERNALS");
    Ok((i, Statement::Describe { target, internals }))
}
