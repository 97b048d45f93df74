//! `lastn shell` runs CQL at a prompt or from a script.
//!
//! `prompt` and `script` read statements and pass each to `Shell::run`. The shell's own commands are run by
//! `commands`, and all others are sent to the server by `results`.

mod commands;
mod complete;
mod copy;
mod diagnose;
mod help;
mod interrupt;
mod prompt;
mod results;
mod script;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use lastn::Result;
use lastn::unstable::client::Consistency;
use lastn::unstable::cql::quote_name;

pub use self::results::fetch_trace;
use crate::confirm;
use crate::connect::{Client, ConnectionArgs, PAGE_ROWS};
use crate::display::Screen;

/// Pages are small at a prompt, because the user may quit the pager after the first screenful.
const PROMPT_PAGE_ROWS: u32 = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Run these statements and exit
    #[arg(long, short, value_name = "CQL", allow_hyphen_values = true)]
    execute: Vec<String>,
    /// Run this script and exit; - is standard input
    #[arg(long, short, conflicts_with = "execute")]
    file: Option<PathBuf>,
    /// The keyspace to start in
    #[arg(long, short, env = "LASTN_KEYSPACE")]
    keyspace: Option<String>,
    /// Show each statement's trace, as TRACING ON does
    #[arg(long)]
    trace: bool,
    /// Do not ask before a TRUNCATE … WHERE
    #[arg(long, short)]
    yes: bool,
    /// How rows are shown
    #[arg(long, default_value = "table")]
    format: Format,
    /// In CSV, put no ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    no_spreadsheet: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Format {
    Table,
    Csv,
    /// One object a line
    Json,
    /// Lines over time, or bars with labels
    Chart,
}

struct Shell {
    client: Client,
    screen: Screen,
    at_prompt: bool,
    /// Whether to ask before a `TRUNCATE … WHERE`. That needs a person who typed the statement.
    confirms_cuts: bool,
    keyspace: Option<String>,
    format: Format,
    for_spreadsheet: bool,
    tracing: bool,
    expand: bool,
    timing: bool,
    /// The rows in each page. It is `None` after `PAGING OFF`, which fetches large pages and never pauses.
    page_rows: Option<u32>,
    serial_consistency: Option<Consistency>,
    /// How many script files are running, one inside the other.
    source_depth: usize,
    /// Whether the names that the prompt completes are out of date.
    schema_changed: bool,
    has_ended: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.execute.iter().any(|script| script::holds_password(script)) {
        return Err(lastn::unstable::error::config(
            "--execute takes no password, since every user of the machine can read a command's arguments; give the \
             statement on standard input, with --file or at the prompt",
        ));
    }
    let at_prompt = args.execute.is_empty() && args.file.is_none() && io::stdin().is_terminal();
    let mut shell = Shell {
        client: args.connection.open_or_create()?,
        screen: Screen::new(),
        at_prompt,
        confirms_cuts: !args.yes && args.file.is_none() && confirm::is_possible(),
        keyspace: None,
        format: args.format,
        for_spreadsheet: !args.no_spreadsheet,
        tracing: false,
        expand: false,
        timing: false,
        page_rows: Some(if at_prompt { PROMPT_PAGE_ROWS } else { PAGE_ROWS }),
        serial_consistency: None,
        source_depth: 0,
        schema_changed: true,
        has_ended: false,
    };
    if let Some(keyspace) = &args.keyspace {
        shell.run_cql(&format!("USE {keyspace}"))?;
    }
    (shell.tracing, shell.timing) = (args.trace, at_prompt);
    match &args.file {
        _ if at_prompt => prompt::run(&mut shell, &args.connection.location()),
        Some(path) if path.as_os_str() != "-" => shell.run_file(path),
        _ if args.execute.is_empty() => shell.run_script(io::stdin(), None),
        _ => args.execute.iter().try_for_each(|text| shell.run_script(text.as_bytes(), None)),
    }
}

impl Shell {
    /// Runs a statement or one of the shell's own commands.
    fn run(&mut self, statement: &str) -> Result<()> {
        if self.confirms_cuts && self.source_depth == 0 && confirm::is_cut(statement) {
            confirm::cut(&mut self.client, statement)?;
        }
        let outcome = self.run_command(statement).unwrap_or_else(|| self.run_cql(statement));
        outcome.and(self.screen.flush())
    }

    fn reconnect(&mut self) -> Result<()> {
        self.client.reconnect()?;
        // The keyspace may be gone, or closed to a new role.
        self.keyspace =
            self.keyspace.take().filter(|name| self.client.run(&format!("USE {}", quote_name(name))).is_ok());
        Ok(())
    }
}
