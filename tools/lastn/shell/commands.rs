//! The commands that the shell runs itself, such as `TRACING ON`. They are spelled as in cqlsh.

use std::path::PathBuf;

use clap::ValueEnum;
use lastn::Result;
use lastn::unstable::client::Consistency;
use lastn::unstable::cql::{self, Token, TokenKind};
use lastn::unstable::error;

use super::{Format, PROMPT_PAGE_ROWS, Shell, help};
use crate::catalog::list;
use crate::statement::words;
use crate::{connect, display};

pub const COMMANDS: [&str; 15] = [
    "CLEAR",
    "CONSISTENCY",
    "COPY",
    "EXIT",
    "EXPAND",
    "FORMAT",
    "HELP",
    "LOGIN",
    "PAGING",
    "QUIT",
    "SERIAL",
    "SHOW",
    "SOURCE",
    "TIMING",
    "TRACING",
];

/// Whether a statement that starts with this word needs no semicolon.
pub fn ends_with_its_line(first: &Token) -> bool {
    COMMANDS.iter().chain(&["DESC", "DESCRIBE", "USE", "?", "\\"]).any(|command| first.is(command))
}

fn starts_with(statement: &str, any_of: &[&str]) -> bool {
    cql::tokens(statement).next().is_some_and(|first| any_of.iter().any(|word| first.is(word)))
}

pub fn is_cql(statement: &str) -> bool {
    !starts_with(statement, &COMMANDS)
}

pub fn uses_server(statement: &str) -> bool {
    is_cql(statement) || starts_with(statement, &["COPY", "SOURCE"])
}

/// The path in a string literal, where `~/` is the home directory. It is `None` for any other token.
pub fn path(token: &Token) -> Option<PathBuf> {
    let name = (token.kind == TokenKind::String).then(|| token.unquoted())?;
    let in_home = name.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    Some(in_home.unwrap_or_else(|| name.into()))
}

impl Shell {
    /// Runs one of the shell's own commands. Returns `None` if the statement is for the server.
    pub(super) fn run_command(&mut self, statement: &str) -> Option<Result<()>> {
        cql::tokens(statement).next().filter(ends_with_its_line)?;
        let words = words(statement);
        let upper: Vec<_> = words.iter().map(|word| word.text.to_ascii_uppercase()).collect();
        let upper: Vec<_> = upper.iter().map(String::as_str).collect();
        Some(match upper[..] {
            ["DESC" | "DESCRIBE" | "USE", ..] => return None,
            ["EXIT" | "QUIT"] | ["\\", "Q"] => {
                self.has_ended = true;
                Ok(())
            }
            ["HELP" | "?", ref topic @ ..] => help::show(topic.first().copied(), &mut self.screen),
            ["\\", ..] => {
                Err(error::invalid("there are no backslash commands here; HELP lists what there is"))
            }
            ["CLEAR"] => self.screen.clear(),
            ["COPY", ..] => self.copy(&words[1..]),
            ["SOURCE", _] if let Some(path) = path(&words[1]) => self.run_file(&path),
            ["LOGIN", _] | ["LOGIN", _, _] => self.log_in(&words[1..]),
            ["SHOW", "VERSION"] => self.screen.line(concat!("lastn ", env!("CARGO_PKG_VERSION"))),
            ["SHOW", "HOST"] => self.screen.line(&self.client.address),
            ["SERIAL", "CONSISTENCY", ref value @ ..] => self.setting("SERIAL", value),
            [name, ref value @ ..] => self.setting(name, value),
            [] => Ok(()),
        })
    }

    /// Changes a setting, or with no value shows it.
    fn setting(&mut self, name: &str, value: &[&str]) -> Result<()> {
        let levels = || list(Consistency::NAMES);
        match (name, value) {
            ("TRACING" | "EXPAND" | "TIMING" | "PAGING" | "FORMAT" | "CONSISTENCY" | "SERIAL", []) => {}
            ("TRACING", &[state @ ("ON" | "OFF")]) => self.tracing = state == "ON",
            ("EXPAND", &[state @ ("ON" | "OFF")]) => self.expand = state == "ON",
            ("TIMING", &[state @ ("ON" | "OFF")]) => self.timing = state == "ON",
            ("PAGING", &[state @ ("ON" | "OFF")]) => {
                self.page_rows = (state == "ON").then_some(PROMPT_PAGE_ROWS)
            }
            ("PAGING", [rows]) if let Ok(rows) = rows.parse() => {
                self.page_rows = Some(rows).filter(|&rows| rows > 0)
            }
            ("FORMAT", [format]) if let Ok(format) = Format::from_str(format, true) => self.format = format,
            ("CONSISTENCY", [level]) => {
                let unknown =
                    || error::invalid(format_args!("{level} is not a level; choose from {}", levels()));
                self.client.consistency = Consistency::from_name(level).ok_or_else(unknown)?;
            }
            ("SERIAL", [level @ ("SERIAL" | "LOCAL_SERIAL")]) => {
                self.serial_consistency = Consistency::from_name(level)
            }
            _ => return Err(help::usage(name)),
        }
        let switch = |on| if on { "on" } else { "off" };
        let state = match name {
            "TRACING" => format!("Tracing is {}.", switch(self.tracing)),
            "EXPAND" => format!("Expanded rows are {}.", switch(self.expand)),
            "TIMING" => format!("Timing is {}.", switch(self.timing)),
            "PAGING" => {
                self.page_rows.map_or("Paging is off.".into(), |rows| format!("Pages have {rows} rows."))
            }
            "FORMAT" => format!("The format is {}.", ["table", "csv", "json", "chart"][self.format as usize]),
            "CONSISTENCY" => format!("Consistency is {}.", self.client.consistency.name()),
            _ => format!(
                "Serial consistency is {}.",
                self.serial_consistency.map_or("SERIAL", Consistency::name)
            ),
        };
        if self.at_prompt || value.is_empty() {
            display::say(state);
        }
        Ok(())
    }

    fn log_in(&mut self, words: &[Token]) -> Result<()> {
        let text = |token: &Token| match token.kind {
            TokenKind::String | TokenKind::QuotedName => token.unquoted(),
            _ => token.text.into(),
        };
        let login = connect::login(&text(&words[0]), words.get(1).map(text))?;
        let before = self.client.options.login.replace(login);
        self.reconnect().inspect_err(|_| self.client.options.login = before)
    }
}
