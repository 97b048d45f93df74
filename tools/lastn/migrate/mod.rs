//! `lastn migrate` copies a keyspace out of a running Cassandra, cell by cell, with write times and TTLs.
//!
//! The *source* is Cassandra, and the *target* is the server that holds the copy. Copying a page twice does
//! no harm, so progress needs no transaction: it is noted after each page. The comparison that follows always
//! starts from the beginning, since the source may have changed after an earlier one.
//!
//! A table that cannot be created, read or written is set aside, and the run fails only once the others are done.

mod cells;
mod checkpoint;
mod deleted;
mod scan;
mod schema;
mod table;

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::time::Duration;

use lastn::unstable::client::{Consistency, NO_ANSWER};
use lastn::unstable::cql::{self, quote_name};
use lastn::unstable::error;
use lastn::{Error, ErrorKind, Result};

use self::checkpoint::{Checkpoint, TableProgress};
use self::deleted::SourceRows;
use self::scan::{RANGES, Scan};
use self::table::TableCopy;
use crate::catalog::{TableName, joined, list};
use crate::connect::{Client, ConnectionArgs, with_message};
use crate::display::{self, Screen, count};

/// For each table, a warning names at most this many rows that differ, and as many that are only in the copy.
const NAMED_ROWS_MAX: u64 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The keyspace, which keeps its name
    keyspace: String,
    /// A node of the Cassandra cluster
    #[arg(long, value_name = "HOST:PORT")]
    from: String,
    /// The role to log in to Cassandra as
    #[arg(long, value_name = "ROLE", env = "LASTN_FROM_USER")]
    from_user: Option<String>,
    /// A file that holds its password [default: $LASTN_FROM_PASSWORD, or it is asked for]
    #[arg(long, value_name = "FILE", env = "LASTN_FROM_PASSWORD_FILE")]
    from_password_file: Option<PathBuf>,
    /// Use TLS to Cassandra, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", env = "LASTN_FROM_TLS_CA")]
    from_tls_ca: Option<PathBuf>,
    /// The level at which Cassandra is read
    #[arg(long, value_name = "LEVEL", default_value = "LOCAL_QUORUM", value_parser = parse_level)]
    consistency: Consistency,
    /// The rows in each read; fewer suit large rows
    #[arg(long, value_name = "ROWS", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..))]
    page_size: u32,
    /// How long to wait for an answer from Cassandra
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Where progress is kept until the end [default: lastn-migrate-KEYSPACE.json]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Delete the rows and values here that Cassandra does not have
    #[arg(long, conflicts_with = "verify_only")]
    delete: bool,
    /// Do not compare the copied values; only look for what Cassandra has deleted. A resumed run always compares
    #[arg(long)]
    no_verify: bool,
    /// Compare, and write nothing
    #[arg(long, conflicts_with = "no_verify")]
    verify_only: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

fn parse_level(name: &str) -> Result<Consistency, &'static str> {
    Consistency::from_name(name).ok_or("expected a level such as ONE, LOCAL_QUORUM or ALL")
}

pub fn run(args: Args) -> Result<()> {
    let parsed = cql::parse_table_name(&args.keyspace).ok().filter(|name| name.keyspace.is_none());
    let keyspace = parsed
        .ok_or_else(|| error::invalid(format_args!("{:?} is not a keyspace's name", args.keyspace)))?
        .name;
    let from = ConnectionArgs {
        connect: Some(args.from.clone()),
        user: args.from_user.clone(),
        password_file: args.from_password_file.clone(),
        password: env::var("LASTN_FROM_PASSWORD").ok(),
        tls_ca: args.from_tls_ca.clone(),
        timeout: Some(Duration::from_secs(args.timeout)),
        ..ConnectionArgs::default()
    };
    let mut source = from.open()?;
    let definitions = schema::read(&mut source, &keyspace)?;
    let mut target = args.connection.open_or_create()?;
    schema::check_servers(&mut source, &mut target)?;
    source.consistency = args.consistency;

    let path = args.state.clone().unwrap_or_else(|| format!("lastn-migrate-{keyspace}.json").into());
    let route =
        format!("{} from {} to {}", quote_name(&keyspace), source.address, args.connection.location());
    let mut checkpoint =
        if args.verify_only { Checkpoint::unsaved() } else { Checkpoint::open(path, route)? };
    // The source may have taken writes since the interruption, in rows that this run does not copy again.
    let verifies = !args.no_verify || checkpoint.has_progress();
    let tables: Vec<_> = definitions
        .tables()
        .map(|table| TableName { keyspace: keyspace.clone(), table: table.into() })
        .collect();
    let mut failures = Failures::default();
    if !args.verify_only {
        for table in &tables {
            // What the checkpoint says was copied is gone with the table.
            if table.find(&mut target)?.is_none() {
                checkpoint.save(&table.table, TableProgress::default())?;
            }
        }
        failures.0 = definitions.create(&mut target, &keyspace)?;
    }

    let mut migration = Migration { source, target, checkpoint, args: &args };
    for table in tables.iter().filter(|_| !args.verify_only) {
        failures.attempt(table, || migration.copy(table)).map_err(|error| resumable(&error, &args))?;
    }
    let (mut screen, mut different, mut extra) = (Screen::new(), 0, 0);
    for table in &tables {
        let compare = || {
            let deleted = if args.delete { migration.compare(table, Pass::Delete)?.extra } else { 0 };
            Ok((deleted, migration.compare(table, if verifies { Pass::Verify } else { Pass::FindDeleted })?))
        };
        let compared = failures.attempt(table, compare).map_err(|error| resumable(&error, &args))?;
        let Some((deleted, found)) = compared else { continue };
        let copied = migration.checkpoint.progress(&table.table).copied;
        let results = [
            (!args.verify_only).then(|| format!("{} copied", count(copied, "row"))),
            (deleted > 0).then(|| format!("{} deleted in whole or in part", count(deleted, "row"))),
            verifies.then(|| match found.different {
                0 => format!("{} verified", count(found.compared, "row")),
                different => format!("{different} of {} DIFFERENT", count(found.compared, "row")),
            }),
            (found.extra > 0).then(|| format!("{} with data that is ONLY HERE", count(found.extra, "row"))),
        ];
        screen.line(format_args!("{table}: {}", list(results.into_iter().flatten())))?;
        screen.flush()?;
        (different, extra) = (different + found.different, extra + found.extra);
    }
    if failures.0.is_empty() {
        migration.checkpoint.remove()?;
        return verdict(different, extra);
    }
    let lines = failures
        .0
        .iter()
        .map(|(table, error)| format!("{}.{}: {error}", quote_name(&keyspace), quote_name(table)));
    let lines = lines.chain(verdict(different, extra).err().map(|error| error.to_string()));
    let message =
        format!("{} NOT MIGRATED\n{}", count(failures.0.len() as u64, "table"), joined(lines, "\n"));
    Err(resumable(&error::invalid(message), &args))
}

fn resumable(error: &Error, args: &Args) -> Error {
    let advice = if args.verify_only { "" } else { "\nRun the same command again to go on from here." };
    with_message(error, format_args!("{error}{advice}"))
}

/// The tables that were set aside, by name, and why.
#[derive(Default)]
struct Failures(BTreeMap<String, Error>);

impl Failures {
    /// Does work on a table that has not been set aside. Only a server that has gone is an error, since that stops all
    /// tables. A read that took too long may be the fault of its table.
    fn attempt<T>(&mut self, table: &TableName, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        match (!self.0.contains_key(&table.table)).then(work).transpose() {
            Err(error) if error.kind() == ErrorKind::Io && !error.to_string().ends_with(NO_ANSWER) => {
                Err(with_message(&error, format_args!("{table}: {error}")))
            }
            Err(error) => {
                display::warn(format_args!("{table} is set aside: {error}"));
                self.0.insert(table.table.clone(), error);
                Ok(None)
            }
            done => done,
        }
    }
}

fn verdict(different: u64, extra: u64) -> Result<()> {
    let mut problems = Vec::new();
    if extra > 0 {
        problems.push(format!(
            "the copy has data that Cassandra does not, in {}. It was deleted there, or written only here. To \
             delete it here, run this again with --delete",
            count(extra, "row")
        ));
    }
    if different > 0 {
        problems.push(format!(
            "the copy differs in {}. If Cassandra is still taking writes, stop them and run this again",
            count(different, "row")
        ));
    }
    if problems.is_empty() { Ok(()) } else { Err(error::invalid(problems.join("\n"))) }
}

struct Migration<'a> {
    source: Client,
    target: Client,
    checkpoint: Checkpoint,
    args: &'a Args,
}

/// What a comparison of the two servers does. Every pass looks for data that the source has deleted.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    FindDeleted,
    /// It also deletes that data from the copy.
    Delete,
    /// It also compares each of the source's rows with its copy.
    Verify,
}

/// The numbers of rows that a comparison found.
#[derive(Default)]
struct Findings {
    compared: u64,
    different: u64,
    /// The rows in which the copy has something that the source does not.
    extra: u64,
}

impl Migration<'_> {
    fn prepare(&mut self, table: &TableName) -> Result<TableCopy> {
        // An earlier table may have failed with requests in flight.
        for client in [&mut self.source, &mut self.target].into_iter().filter(|client| client.in_flight() > 0)
        {
            client.reconnect()?;
        }
        TableCopy::prepare(table, &mut self.source, &mut self.target)
    }

    fn copy(&mut self, table: &TableName) -> Result<()> {
        let copy = self.prepare(table)?;
        let Self { source, target, checkpoint, args, .. } = self;
        if let Some(column) = copy.columns.iter().find(|column| copy.is_undated(column)) {
            display::warn(format_args!(
                "{table}: before 5.0, Cassandra shows no write times or TTLs within a collection or user type that is \
                 not frozen, such as {}. Those take the present time, and the table's default TTL if all else in \
                 their row expires",
                quote_name(&column.name)
            ));
        }
        let mut progress = checkpoint.progress(&table.table);
        if progress != TableProgress::default() && progress.position.range < RANGES {
            display::note(format_args!("{table}: going on after {} copied", count(progress.copied, "row")));
        }
        let bar = display::progress(Some(RANGES));
        bar.set_position(progress.position.range);
        let mut scan =
            Scan::start(source, &copy.source_scan, progress.position.clone(), RANGES, args.page_size)?;
        while let Some((page, next)) = scan.next_page()? {
            progress.undated += copy.copy(&page, target)?;
            progress.copied += page.rows();
            bar.set_message(format!("{table}: {} copied", count(progress.copied, "row")));
            bar.set_position(next.range);
            progress.position = next;
            if page.rows() > 0 || progress.position.range == RANGES {
                checkpoint.save(&table.table, progress.clone())?;
            }
        }
        drop(bar);
        if progress.undated > 0 {
            display::warn(format_args!(
                "{table}: {} with only a key, whose write time and TTL CQL cannot read, took the present time and \
                 the table's default TTL",
                count(progress.undated, "row")
            ));
        }
        Ok(())
    }

    fn compare(&mut self, table: &TableName, pass: Pass) -> Result<Findings> {
        let copy = self.prepare(table)?;
        let Self { source, target, args, .. } = self;
        // One replica may lack a row that the others have, and a tombstone here would then hide that row for good.
        let needs_quorum = pass == Pass::Delete && args.consistency.needs_one_replica();
        source.consistency = if needs_quorum { Consistency::LOCAL_QUORUM } else { args.consistency };
        let (bar, mut found) = (display::progress(Some(RANGES)), Findings::default());
        let report = |so_far: &mut u64, problem: &str| {
            *so_far += 1;
            if *so_far <= NAMED_ROWS_MAX && pass != Pass::Delete {
                bar.suspend(|| display::warn(format_args!("{table}: {problem}")));
            }
        };
        for range in 0..RANGES {
            let mut source_rows = SourceRows::default();
            let mut scan = Scan::range(source, &copy.source_scan, range, args.page_size)?;
            while let Some((page, _)) = scan.next_page()? {
                source_rows.add(&copy, &page)?;
                if pass == Pass::Verify {
                    copy.compare(&page, target)?.iter().for_each(|it| report(&mut found.different, it));
                }
                found.compared += page.rows();
                bar.set_message(format!("{table}: {} compared", count(found.compared, "row")));
            }
            let mut deletions = Vec::new();
            let mut scan = Scan::range(target, &copy.target_scan, range, args.page_size)?;
            while let Some((page, _)) = scan.next_page()? {
                for deletion in source_rows.deletions(&copy, &page, source)? {
                    report(&mut found.extra, &deletion.description);
                    deletions.extend((pass == Pass::Delete).then_some(deletion));
                }
            }
            deletions.iter().try_for_each(|deletion| deletion.apply(target))?;
            bar.set_position(range + 1);
        }
        Ok(found)
    }
}
