//! Runs cqlsh's `COPY` command, by translating its options into those of import and export.

use lastn::Result;
use lastn::unstable::cql::{Token, TokenKind, quote_name};
use lastn::unstable::error;

use super::{Shell, commands, help};
use crate::catalog::{TableName, joined, list};
use crate::import::Quote;
use crate::{display, export, import};
use lastn::unstable::ingest::parse_character;

/// These options tune cqlsh's own speed and logging. They change no row, so they are accepted and ignored.
const TUNING: [&str; 16] = [
    "CHUNKSIZE",
    "INGESTRATE",
    "MAXATTEMPTS",
    "MAXBACKOFFATTEMPTS",
    "MAXBATCHSIZE",
    "MAXINFLIGHTMESSAGES",
    "MAXINSERTERRORS",
    "MAXPARSEERRORS",
    "MAXPENDINGCHUNKS",
    "MAXREQUESTS",
    "MINBATCHSIZE",
    "NUMPROCESSES",
    "PAGESIZE",
    "PAGETIMEOUT",
    "PREPAREDSTATEMENTS",
    "REPORTFREQUENCY",
];

impl Shell {
    /// Runs the words that follow `COPY`: `table [(columns)] FROM|TO file [WITH name = value [AND …]]`.
    pub(super) fn copy(&mut self, words: &[Token]) -> Result<()> {
        let usage = || help::usage("COPY");
        let direction = words.iter().position(|word| word.is("FROM") || word.is("TO")).ok_or_else(usage)?;
        let (head, [direction, file, settings @ ..]) = words.split_at(direction) else { return Err(usage()) };
        let (name, columns) = head.split_at(head.iter().position(|word| word.is("(")).unwrap_or(head.len()));
        let table =
            TableName::parse(&joined(name.iter().map(|word| word.text), ""), self.keyspace.as_deref())?;
        let mut columns: Vec<_> = (columns.iter())
            .filter_map(|word| match word.kind {
                TokenKind::Symbol => None,
                TokenKind::QuotedName => Some(word.unquoted()),
                _ => Some(word.text.to_lowercase()),
            })
            .collect();
        let known = table.columns(&mut self.client, "")?;
        if let Some(unknown) = columns.iter().find(|name| known.iter().all(|column| column.name != **name)) {
            return Err(error::invalid(format_args!("{table} has no column {unknown}")));
        }

        let is_import = direction.is("FROM");
        let no_spreadsheet = !self.for_spreadsheet;
        let mut from = import::Options { no_spreadsheet, ..Default::default() };
        let mut to = export::Options { no_header: true, no_spreadsheet, ..Default::default() };
        for (index, setting) in settings.chunks(4).enumerate() {
            let [link, name, equals, value] = setting else { return Err(usage()) };
            if !link.is(if index == 0 { "WITH" } else { "AND" }) || !equals.is("=") {
                return Err(usage());
            }
            set(&name.text.to_ascii_uppercase(), value, is_import, &mut from, &mut to)?;
        }
        let path = commands::path(file);
        if !is_import {
            let path = if file.is("STDOUT") { None } else { Some(path.ok_or_else(usage)?) };
            let selected = if columns.is_empty() {
                "*".into()
            } else {
                list(columns.iter().map(|name| quote_name(name)))
            };
            // cqlsh writes CSV under any name, and its users have such names as `out.txt`.
            to.format = path
                .as_deref()
                .filter(|path| export::has_generic_extension(path))
                .map(|_| export::Format::Csv);
            self.screen.flush()?;
            return export::export(
                &mut self.client,
                &format!("SELECT {selected} FROM {table}"),
                path.as_deref(),
                &to,
            );
        }
        if file.is("STDIN") {
            return Err(error::invalid(format_args!("to read standard input, run `lastn import {table} -`")));
        }
        // With no header to go by, the cells are in the order in which COPY TO writes them.
        if columns.is_empty() && from.header_line.is_none() {
            let all = self.client.prepare(&format!("SELECT * FROM {table}"))?;
            columns = all.result.specs.iter().map(|column| column.name.clone()).collect();
        }
        from.columns = columns;
        import::import(&mut self.client, &table, path.ok_or_else(usage)?, &from)
    }
}

/// Applies one `WITH` option to the options for import (`from`) and for export (`to`).
fn set(
    name: &str,
    value: &Token,
    is_import: bool,
    from: &mut import::Options,
    to: &mut export::Options,
) -> Result<()> {
    let text = if value.kind == TokenKind::String { value.unquoted() } else { value.text.into() };
    let wrong = |expected: &str| error::invalid(format_args!("{name} is {text:?}: {expected}"));
    let switch = || text.to_lowercase().parse::<bool>().map_err(|_| wrong("expected true or false"));
    match (name, is_import) {
        ("HEADER", _) => {
            let has_header = switch()?;
            (from.header_line, to.no_header) = (has_header.then_some(1), !has_header);
        }
        ("DELIMITER", _) => {
            to.delimiter = Some(parse_character(&text).map_err(wrong)?);
            from.delimiter = to.delimiter;
        }
        ("NULL" | "NULLVAL", _) => (from.null, to.null) = (Some(text.clone()), Some(text)),
        ("QUOTE", true) => from.quote = Some(Quote(Some(parse_character(&text).map_err(wrong)?))),
        ("ESCAPE", true) => from.escape = Some(parse_character(&text).map_err(wrong)?),
        ("DECIMALSEP", true) => from.decimal_mark = Some(text.parse().map_err(wrong)?),
        ("ENCODING", true) => from.encoding = Some(text),
        ("LATER_WINS", true) => from.later_wins = switch()?,
        ("IGNORE_UNKNOWN_COLUMNS", true) => from.ignore_unknown_columns = switch()?,
        ("SKIP_EMPTY", true) => from.skip_empty = switch()?,
        ("SPREADSHEET", _) => (from.no_spreadsheet, to.no_spreadsheet) = (!switch()?, !switch()?),
        ("ERRFILE", true) => from.rejects = commands::path(value),
        _ if TUNING.contains(&name) => display::note(format_args!("{name} has no effect here")),
        _ => {
            return Err(error::invalid(format_args!(
                "this COPY does not take {name}; HELP COPY lists the options"
            )));
        }
    }
    Ok(())
}
