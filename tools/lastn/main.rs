//! The `lastn` command. Each subcommand has a module, and this file chooses among them.
//!
//! Results go to standard output, and everything else to standard error. The `///` comments on types that
//! derive from clap are the text of `--help`.

mod bucket;
mod catalog;
mod confirm;
mod connect;
mod convert;
mod demo;
mod display;
mod export;
mod import;
mod inspect;
mod migrate;
mod operations;
mod retention;
mod serve;
mod shell;
mod signals;
mod statement;
mod tail;

use std::process::ExitCode;

use clap::error::ContextKind;
use clap::{CommandFactory, Parser};
use lastn::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::display::{Screen, Style};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A wide-column store that speaks Cassandra's protocol, where the latest N rows cost N
#[derive(Parser)]
#[command(name = "lastn", version, max_term_width = 110, after_help = "New here? Try `lastn demo`.")]
enum Command {
    /// Load real flights into a temporary store, and show what the main queries read
    Demo(demo::Args),
    /// Run the server
    Serve(Box<serve::Args>),
    /// Run CQL, at a prompt or from a script
    Shell(shell::Args),
    /// Print a table's latest rows, and then each row as it is written
    Tail(tail::Args),
    /// Load CSV, TSV, JSON or Parquet into a table
    Import(import::Args),
    /// Write a table or a query's rows as CSV, TSV, JSON Lines or Parquet
    Export(export::Args),
    /// Copy a keyspace out of Cassandra, with its write times and TTLs
    Migrate(migrate::Args),
    /// Show what has expired and what holds the rest, or delete old rows
    Retention(retention::Args),
    /// Copy a consistent state of the store into a directory, while it serves
    Backup(operations::Backup),
    /// Check a backup, and make a data directory from it
    Restore(operations::Restore),
    /// Copy a store or a backup into the bucket of a new cluster
    Convert(convert::Args),
    /// Read every byte of a store and report damage, or salvage it
    Verify(operations::Verify),
    /// Print an SSTable's summaries and rows
    Inspect(inspect::Args),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Flags that a user might try for a secret, each with what to use instead. None of them is accepted.
const SECRET_FLAGS: [(&[&str], &str); 5] = [
    (&["--password", "-p"], "set LASTN_PASSWORD, use --password-file, or leave it out to be asked"),
    (&["--from-password"], "set LASTN_FROM_PASSWORD, use --from-password-file, or leave it out to be asked"),
    (&["--admin-password"], "set LASTN_ADMIN_PASSWORD, or admin_password in the --config file"),
    (
        &["--s3-secret-access-key"],
        "set LASTN_S3_SECRET_ACCESS_KEY, or s3_secret_access_key in the --config file",
    ),
    (&["--s3-session-token"], "set LASTN_S3_SESSION_TOKEN, or s3_session_token in the --config file"),
];

fn parse() -> Result<Command> {
    Command::try_parse().map_err(|failure| {
        let flag = failure.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        let Some((_, advice)) = SECRET_FLAGS.iter().find(|(names, _)| names.contains(&&*flag)) else {
            failure.exit()
        };
        lastn::unstable::error::config(format_args!(
            "{flag} is not taken, since every user of the machine can read a command's arguments; {advice}"
        ))
    })
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Serve(args) => serve::run(*args),
        Command::Shell(args) => shell::run(args),
        Command::Tail(args) => tail::run(args),
        Command::Import(args) => import::run(args),
        Command::Export(args) => export::run(args),
        Command::Migrate(args) => migrate::run(args),
        Command::Retention(args) => retention::run(args),
        Command::Backup(args) => operations::backup(args),
        Command::Restore(args) => operations::restore(args),
        Command::Convert(args) => convert::run(args),
        Command::Verify(args) => operations::verify(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Completions { shell } => {
            let (mut script, mut screen) = (Vec::new(), Screen::new());
            clap_complete::generate(shell, &mut Command::command(), "lastn", &mut script);
            screen.line(String::from_utf8_lossy(&script).trim_end())?;
            screen.flush()
        }
    }
}

fn main() -> ExitCode {
    // The usual soft limit of 1,024 open files is too low for a store, and failing to raise it is no reason to stop.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });

    let Err(error) = parse().and_then(run) else { return ExitCode::SUCCESS };
    if !Screen::is_output_closed(&error) {
        display::say_labelled("error:", Style::Error, error);
    }
    ExitCode::FAILURE
}
