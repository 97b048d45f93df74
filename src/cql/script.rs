//! Helpers that work on CQL as text: they cut a script into statements, and keep values out of logs.

use super::{TokenKind, tokens};

/// The words worth completing and highlighting, reserved or not.
#[rustfmt::skip]
pub const KEYWORDS: &[&str] = &[
    "ADD", "ALL", "ALLOW", "ALTER", "AND", "APPLY", "AS", "ASC", "AUTHORIZE", "BATCH", "BEGIN", "BETWEEN",
    "BY", "CASE", "CAST", "CLUSTER", "CLUSTERING", "COMPACT", "CONTAINS", "COUNTER", "CREATE", "CUSTOM",
    "DEFAULT", "DELETE", "DESC", "DESCRIBE", "DISTINCT", "DROP", "ELSE", "END", "ENTRIES", "ESCAPE", "EXISTS",
    "EXPLAIN", "FALSE", "FILL", "FILTER", "FILTERING", "FLUSH", "FROM", "FROZEN", "FULL", "GRANT", "GROUP", "HAVING",
    "IF", "ILIKE", "IN", "INDEX", "INSERT", "INTO", "IS", "JSON", "KEY", "KEYS", "KEYSPACE", "KEYSPACES",
    "LIKE", "LIMIT", "LIST", "LOGIN", "MODIFY", "NOT", "NULL", "OF", "OFFSET", "ON", "OR", "ORDER",
    "PARTITION", "PASSWORD", "PER", "PERMISSIONS", "PRIMARY", "RENAME", "REVOKE", "ROLE", "ROLES", "ROLLUP",
    "SCHEMA", "SELECT", "SET", "STATIC", "SUPERUSER", "TABLE", "TABLES", "TAIL", "THEN", "TIMESTAMP", "TO",
    "TOKEN", "TRUE", "TRUNCATE", "TTL", "TYPE", "TYPES", "UNLOGGED", "UNSET", "UPDATE", "USE", "USING", "VALUES",
    "WHEN", "WHERE", "WITH", "WRITETIME",
];

/// Whether the text may set a password, and so must stay out of logs, traces and history. It errs
/// towards yes, since a mistyped statement holds the same secret.
pub fn has_password(text: &str) -> bool {
    let mut words = tokens(text).filter(|token| !token.is_blank()).peekable();
    let (mut about_role, has_quotes) = (false, text.contains(['\'', '"', '$']));
    while let Some(word) = words.next() {
        let changes = word.is("CREATE") || word.is("ALTER");
        about_role |= changes && words.peek().is_some_and(|next| next.is("ROLE") || next.is("USER"));
        if word.is("PASSWORD") || (about_role && (word.is("WITH") || has_quotes)) {
            return true;
        }
    }
    false
}

/// A statement with `?` for each literal and with no comments, so that a log of it holds nobody's data.
pub fn without_literals(text: &str) -> String {
    let shown = tokens(text).map(|token| match token.kind {
        TokenKind::Word if token.is("TRUE") || token.is("FALSE") => "?",
        TokenKind::Word | TokenKind::QuotedName | TokenKind::Symbol | TokenKind::Space => token.text,
        TokenKind::Comment => " ",
        _ => "?",
    });
    shown.collect()
}

#[derive(Debug, PartialEq, Eq)]
pub struct Split<'a> {
    /// The byte offset and the text of each complete statement, with its semicolon.
    pub statements: Vec<(usize, &'a str)>,
    /// The last statement if it lacks its semicolon, and otherwise empty.
    pub rest: &'a str,
}

/// Cuts a script at the semicolons that are outside strings, comments and batches.
pub fn split(script: &str) -> Split<'_> {
    let mut statements = Vec::new();
    let mut start = None;
    let mut in_batch = false;
    for token in tokens(script).filter(|token| !token.is_blank()) {
        if token.kind == TokenKind::Symbol && token.is(";") && !in_batch {
            statements.extend(start.take().map(|start| (start, &script[start..=token.offset])));
        } else if start.is_none() {
            start = Some(token.offset);
            in_batch = token.is("BEGIN");
        } else if token.is("APPLY") {
            in_batch = false;
        }
    }
    Split { statements, rest: start.map_or("", |start| &script[start..]) }
}
