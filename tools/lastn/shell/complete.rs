//! Finds the keywords, functions and names that Tab can complete to.
//!
//! An unfinished statement does not parse, so this goes by the few words before the cursor.

use std::collections::BTreeSet;

use lastn::unstable::client::Consistency;
use lastn::unstable::cql::{self, KEYWORDS, Token, TokenKind, quote_name};

use super::commands::COMMANDS;
use super::{help, script};
use crate::catalog::{SchemaNames, TableName};
use crate::statement::words;

/// The keywords that start a statement.
const STARTERS: [&str; 16] = [
    "ALTER", "BEGIN", "COMPACT", "CREATE", "DELETE", "DESCRIBE", "DROP", "FLUSH", "GRANT", "INSERT", "LIST",
    "REVOKE", "SELECT", "TRUNCATE", "UPDATE", "USE",
];
/// The keywords that a table's name can follow.
const BEFORE_TABLE: [&str; 11] =
    ["COMPACT", "COPY", "DESCRIBE", "EXISTS", "FLUSH", "FROM", "INTO", "ON", "ROLLUP", "TABLE", "TRUNCATE"];
/// The aggregates, and the functions that summaries and searches use.
#[rustfmt::skip]
const FUNCTIONS: [&str; 23] = [
    "approx_count_distinct", "approx_percentile", "avg", "coalesce", "count", "delta", "first", "has_word",
    "last", "length", "lower", "max", "mean", "min", "now", "percentile", "rate", "regexp_like", "round",
    "stddev", "sum", "time_bucket", "upper",
];

fn name_of(token: &Token) -> String {
    if token.kind == TokenKind::QuotedName { token.unquoted() } else { token.text.to_lowercase() }
}

fn precedes_table(before: &[Token]) -> bool {
    match before {
        [only] if only.is("DESC") => true,
        [.., last] => last.is("UPDATE") || BEFORE_TABLE.iter().any(|word| last.is(word)),
        [] => false,
    }
}

impl SchemaNames {
    /// The names that can follow the words `before`, quoted as CQL needs. Where a table is expected, a
    /// keyspace's name ends with a dot.
    pub(super) fn candidates(
        &self,
        before: &[Token],
        statement: &[Token],
        keyspace: Option<&str>,
    ) -> BTreeSet<String> {
        let quoted = |name: &String| quote_name(name).into_owned();
        let keyspaces = self.0.keys().map(|name| quoted(&name.keyspace));
        let tables_in = |keyspace: Option<&str>| {
            let tables =
                self.0.keys().filter(|name| Some(&*name.keyspace) == keyspace && !name.table.is_empty());
            tables.map(|name| quoted(&name.table)).collect::<BTreeSet<_>>()
        };
        match before {
            [.., keyspace, dot] if dot.is(".") => tables_in(Some(&name_of(keyspace))),
            [.., last] if last.is("USE") || last.is("KEYSPACE") => keyspaces.collect(),
            _ if precedes_table(before) => {
                keyspaces.map(|name| name + ".").chain(tables_in(keyspace)).collect()
            }
            _ => match table_of(statement, keyspace) {
                Some(table) => self.0.get(&table).into_iter().flatten().map(quoted).collect(),
                // After SELECT the table is not yet known.
                None => {
                    let in_keyspace = self.0.iter().filter(|(name, _)| Some(&*name.keyspace) == keyspace);
                    in_keyspace.flat_map(|(_, columns)| columns).map(quoted).collect()
                }
            },
        }
    }
}

fn table_of(statement: &[Token], keyspace: Option<&str>) -> Option<TableName> {
    (1..statement.len()).filter(|&at| precedes_table(&statement[..at])).find_map(|at| {
        match &statement[at..] {
            [first, ..] if first.is("(") => None,
            [keyspace, dot, table, ..] if dot.is(".") => {
                Some(TableName { keyspace: name_of(keyspace), table: name_of(table) })
            }
            [table, ..] => Some(TableName { keyspace: keyspace?.into(), table: name_of(table) }),
            [] => None,
        }
    })
}

/// The keywords that can follow these words. It is `None` unless the words narrow them to a short list.
fn keywords_after(before: &[Token]) -> Option<Vec<&'static str>> {
    let upper: Vec<_> = before.iter().map(|word| word.text.to_ascii_uppercase()).collect();
    Some(match upper.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => [&STARTERS[..], &COMMANDS].concat(),
        ["HELP"] => help::topics().collect(),
        ["TRACING" | "EXPAND" | "TIMING" | "PAGING"] => vec!["ON", "OFF"],
        ["FORMAT"] => vec!["TABLE", "CSV", "JSON", "CHART"],
        ["CONSISTENCY"] => Consistency::NAMES.into(),
        ["CREATE" | "DROP"] => vec!["INDEX", "KEYSPACE", "ROLE", "ROLLUP", "TABLE", "TYPE"],
        ["ALTER"] => vec!["KEYSPACE", "ROLE", "TABLE", "TYPE"],
        ["INSERT"] => vec!["INTO"],
        [.., "ALLOW"] => vec!["FILTERING"],
        [.., "ORDER" | "GROUP"] => vec!["BY"],
        [.., "PRIMARY"] => vec!["KEY"],
        [.., "IS"] => vec!["NOT", "NULL"],
        [.., "IS", "NOT"] => vec!["NULL"],
        [.., "FILTER", "("] => vec!["WHERE"],
        [.., "FILL", "("] => vec!["LINEAR", "NULL", "PREVIOUS"],
        [.., "*"] => vec!["FROM"],
        _ => return None,
    })
}

/// Returns the offset at which the word at the cursor starts, and its possible completions.
pub fn complete(
    text: &str,
    cursor: usize,
    names: &SchemaNames,
    keyspace: Option<&str>,
) -> (usize, Vec<String>) {
    let partial = cql::tokens(&text[..cursor])
        .last()
        .filter(|token| !token.is_blank() && token.kind != TokenKind::Symbol);
    let (start, typed) = partial.map_or((cursor, ""), |token| (token.offset, token.text));
    let (_, statement_start) = script::statements(&text[..start], false);
    let before = words(&text[statement_start..start]);
    let statement = words(&text[statement_start..]);

    let (mut choices, mut functions) = (BTreeSet::new(), &[][..]);
    let keywords = keywords_after(&before).unwrap_or_else(|| {
        choices = names.candidates(&before, &statement, keyspace);
        let wants_name =
            precedes_table(&before) || before.last().is_some_and(|last| last.is(".") || last.is("USE"));
        match &before[..] {
            [only] if only.is("DESC") || only.is("DESCRIBE") => {
                vec!["KEYSPACES", "SCHEMA", "TABLES", "TYPES"]
            }
            _ if wants_name || typed.is_empty() => Vec::new(),
            _ => {
                functions = &FUNCTIONS;
                KEYWORDS.into()
            }
        }
    });
    let fits = |choice: &String| {
        choice
            .trim_start_matches('"')
            .to_lowercase()
            .starts_with(&typed.trim_start_matches('"').to_lowercase())
    };
    choices.retain(fits);
    // Where a value or a column is due, a column that fits is likelier than any keyword or function.
    let wants_column = before.last().is_some_and(|last| {
        ["SELECT", "WHERE", "AND", "OR", "BY", "HAVING", "NOT", "WHEN", "THEN", "ELSE", "SET", ",", "("]
            .iter()
            .any(|it| last.is(it))
    });
    let has_column = !choices.is_empty();
    if !has_column || !wants_column {
        let in_lower_case = typed.contains(|c: char| c.is_ascii_lowercase());
        let cased = |keyword: &str| if in_lower_case { keyword.to_lowercase() } else { keyword.into() } + " ";
        choices.extend(keywords.into_iter().map(cased).filter(fits));
    }
    if wants_column && !has_column {
        choices.extend(functions.iter().map(|name| format!("{name}(")).filter(fits));
    }
    (start, choices.into_iter().collect())
}
