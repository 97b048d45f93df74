//! The prompt: editing, history, colours and completion.

use std::borrow::Cow;
use std::env;
use std::path::{Path, PathBuf};

use lastn::unstable::cql::{self, KEYWORDS, TokenKind};
use lastn::unstable::error;
use lastn::{Error, ErrorKind, Result};
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hint, Hinter};
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor, Helper};

use super::commands::COMMANDS;
use super::interrupt::Interrupts;
use super::{Shell, complete, script};
use crate::catalog::{Names, TableName};
use crate::display::{self, Screen, Style, escape};

const HISTORY_ENTRIES: usize = 5000;

pub(super) fn run(shell: &mut Shell, data_dir: Option<&Path>) -> Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).history_ignore_space(true);
    let config = config.max_history_size(HISTORY_ENTRIES).map_err(terminal_failed)?.build();
    let mut editor = Editor::<Assistant, FileHistory>::with_config(config).map_err(terminal_failed)?;
    editor.set_helper(Some(Assistant::default()));
    let interrupts = Interrupts::catch().map_err(terminal_failed)?;
    let history = env::var_os("LASTN_HISTORY")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".lastn_history")));
    // The shell works without a history file.
    let _ = history.as_ref().map(|path| editor.load_history(path));

    let place = data_dir.map_or(format!("connected to {}", shell.client.address), |path| {
        format!("working on {}", path.display())
    });
    display::say(format_args!(
        "lastn {}, {place}. Type HELP for help, and Ctrl-D to leave.",
        env!("CARGO_PKG_VERSION")
    ));
    while !shell.has_ended {
        if let Some(assistant) = editor.helper_mut() {
            assistant.refresh(shell);
        }
        let prompt =
            shell.keyspace.as_deref().map_or("lastn> ".into(), |name| format!("lastn:{}> ", escape(name)));
        let text = match editor.readline(&(&prompt, shell.screen.paint(Style::Bold, &prompt))) {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(cause) => return Err(terminal_failed(cause)),
        };
        if !cql::has_password(&text) && !cql::tokens(&text).any(|word| word.is("LOGIN")) {
            let _ = editor.add_history_entry(&text);
            let _ = history.as_ref().map(|path| editor.append_history(path));
        }
        for (_, statement) in script::statements(&text, true).0 {
            if shell.has_ended || !shell.run_at_prompt(statement, &interrupts) {
                break;
            }
        }
    }
    Ok(())
}

fn terminal_failed(cause: impl std::fmt::Display) -> Error {
    error::new(ErrorKind::Io, format_args!("cannot use the terminal: {cause}"))
}

impl Shell {
    /// Reports any failure, and gives whether there was none.
    fn run_at_prompt(&mut self, statement: &str, interrupts: &Interrupts) -> bool {
        // After Ctrl-C, or a restart of the server. Asking first means that no statement is ever sent twice.
        let is_lost = self.client.call(&lastn::unstable::client::Command::Options).is_err();
        let (outcome, was_cancelled) = match if is_lost { self.reconnect() } else { Ok(()) } {
            Ok(()) => interrupts.during(self.client.interrupter(), || self.run(statement)),
            failed => (failed, false),
        };
        self.screen.set_pauses(false);
        match &outcome {
            Ok(()) => {}
            Err(_) if was_cancelled => display::say("\nCancelled. A write may still take effect."),
            Err(error) if Screen::is_unwanted(error) => {}
            Err(error) => display::tell("error:", Style::Error, self.diagnose(error, statement, None)),
        }
        outcome.is_ok() && !was_cancelled
    }
}

#[derive(Default)]
struct Assistant {
    names: Names,
    keyspace: Option<String>,
}

impl Assistant {
    fn refresh(&mut self, shell: &mut Shell) {
        if (shell.schema_changed || self.keyspace != shell.keyspace)
            && let Ok(names) = Names::load(&mut shell.client)
        {
            self.names = names;
            shell.schema_changed = false;
            // A keyspace with no table is known by an empty name.
            let keyspaces =
                shell.client.select("SELECT keyspace_name FROM system_schema.keyspaces", |row| row.text(0));
            let unnamed = |keyspace| (TableName { keyspace, table: String::new() }, Vec::new());
            self.names.0.extend(keyspaces.into_iter().flatten().map(unnamed));
        }
        self.keyspace.clone_from(&shell.keyspace);
    }
}

pub(super) fn highlight(text: &str) -> String {
    let painted = cql::tokens(text).map(|token| {
        let style = match token.kind {
            TokenKind::Word if KEYWORDS.iter().chain(&COMMANDS).any(|keyword| token.is(keyword)) => {
                Style::Keyword
            }
            TokenKind::Word | TokenKind::QuotedName | TokenKind::Symbol | TokenKind::Space => Style::Plain,
            TokenKind::String | TokenKind::Unfinished => Style::Good,
            TokenKind::Comment => Style::Dim,
            _ => Style::Number,
        };
        style.paint(token.text, true)
    });
    painted.collect()
}

fn is_finished(text: &str) -> bool {
    script::statements(text, true).1 == text.len()
}

impl Helper for Assistant {}

impl Validator for Assistant {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(if is_finished(context.input()) {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}

impl Highlighter for Assistant {
    fn highlight<'l>(&self, line: &'l str, _cursor: usize) -> Cow<'l, str> {
        highlight(line).into()
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        Style::Dim.paint(hint, true).into()
    }

    fn highlight_char(&self, _line: &str, _cursor: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

/// Says why Enter did not run the statement.
struct Reminder;

impl Hint for Reminder {
    fn display(&self) -> &str {
        "  (go on, or end with ; to run it)"
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for Assistant {
    type Hint = Reminder;

    fn hint(&self, line: &str, _cursor: usize, _context: &Context<'_>) -> Option<Reminder> {
        (line.ends_with('\n') && !is_finished(line)).then_some(Reminder)
    }
}

impl Completer for Assistant {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _context: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = &line[..cursor];
        let takes_file = cql::tokens(typed).any(|word| word.is("SOURCE") || word.is("COPY"));
        if takes_file && cql::tokens(typed).last().is_some_and(|last| last.kind == TokenKind::Unfinished) {
            return FilenameCompleter::new().complete_path(line, cursor);
        }
        let (start, choices) = complete::complete(line, cursor, &self.names, self.keyspace.as_deref());
        let pair =
            |choice: String| Pair { display: escape(&choice).into(), replacement: escape(&choice).into() };
        Ok((start, choices.into_iter().map(pair).collect()))
    }
}
