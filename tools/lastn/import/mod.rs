//! `lastn import` loads a file's rows into a table.
//!
//! A file is read and checked to its end before anything is written, and its rows wait in a [`Spool`]
//! meanwhile. A pipe may never end, so each of its rows is written as soon as it has been checked.
//!
//! Rows pass from `input` through `check` to `load`. With `--create`, an earlier pass in `create` finds the
//! types.

mod check;
mod columns;
mod create;
mod input;
mod load;
mod options;
mod pipe;
mod rejects;
mod spool;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Instant;
use std::{io, process};

use lastn::unstable::error;
use lastn::unstable::ingest::{ExpectedColumns, Profiler, Reader, RowEncoder, Target};
use lastn::{ErrorKind, Result};

use self::check::FileChecker;
use self::create::NewTable;
use self::input::Input;
use self::load::Loader;
pub use self::options::{Options, Quote};
use self::pipe::SignalStop;
pub use self::spool::Spool;
use crate::catalog::TableName;
use crate::connect::{Client, ConnectionArgs};
use crate::display::{self, count};

/// The exit status when `--rejects` has set rows aside. 1 is for a failure, and 2 for a wrong flag.
const SOME_ROWS_REFUSED: i32 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// The table
    #[arg(value_name = "KS.TABLE")]
    table: String,
    /// The file, which may be compressed with gzip or zstd; - is standard input
    file: PathBuf,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Clone, Copy, Default)]
pub struct RowCounts {
    pub written: u64,
    pub refused: u64,
}

pub fn run(args: Args) -> Result<()> {
    let table = TableName::parse(&args.table, None)?;
    let input = Input::open(&args.file)?;
    let connection = &args.connection;
    let mut client = if args.options.create { connection.open_or_create() } else { connection.open() }?;
    input.end_on_signal()?;
    let counts = import_from(&mut client, &table, input, &args.options)?;
    drop(client);
    if counts.refused > 0 {
        process::exit(SOME_ROWS_REFUSED);
    }
    Ok(())
}

/// Imports a file for the shell's `COPY`, where a refused row is an error and not an exit status.
pub fn import(client: &mut Client, table: &TableName, file: PathBuf, options: &Options) -> Result<()> {
    match import_from(client, table, Input::open(&file)?, options)?.refused {
        0 => Ok(()),
        refused => Err(error::invalid(format_args!("{} refused", count(refused, "row")))),
    }
}

/// Imports from memory into a table that has just been made, and prints no summary.
pub fn import_bytes(
    client: &mut Client,
    table: &TableName,
    bytes: &[u8],
    options: &Options,
) -> Result<RowCounts> {
    let (bar, columns) = (display::progress(Some(bytes.len() as u64)), table.columns(client, "")?);
    let expected = ExpectedColumns::of(&columns);
    let mut reader =
        Reader::open(bar.wrap_read(bytes), &|| false, &options.format_options(), &expected, &client.zone)?;
    let encoder = RowEncoder::new(columns.clone(), options.stamps());
    let mut checker =
        FileChecker::new(encoder, options.profiler(&reader, &client.zone), options, bar.clone());
    let mut loader = Loader::new(client, table, columns, options)?;
    loader.expect_no_deletions();
    while let Some((position, row)) = checker.next(&mut reader)? {
        loader.push(position, row)?;
    }
    loader.flush().map(|()| RowCounts { written: loader.written(), refused: 0 })
}

/// What is known before the file's rows are checked.
struct Import<'a> {
    table: &'a TableName,
    input: &'a Input,
    options: &'a Options,
    columns: Vec<Target>,
    expected: ExpectedColumns,
    started: Instant,
}

fn import_from(
    client: &mut Client,
    table: &TableName,
    mut input: Input,
    options: &Options,
) -> Result<RowCounts> {
    let started = Instant::now();
    input.check_is_not_rejects(options.rejects.as_deref())?;
    let existing = if options.create {
        create::find_with_same_key(client, table, options)?
    } else {
        Some(table.columns(client, " (--create --key makes one from the file)")?)
    };
    let expected =
        existing.as_deref().map_or_else(|| create::expected(options), |it| Ok(ExpectedColumns::of(it)))?;
    if existing.is_none() {
        input.copy_to_file()?;
    }
    let (mut profiler, mut new_table) = (None, None);
    if options.create && !input.is_pipe() {
        let (reader, whole) = create::profiler(&input, &expected, options, &client.zone)?;
        if existing.is_none() {
            let planned = NewTable::plan(client, table, &reader, &whole, options);
            new_table = Some(planned.map_err(|error| input.with_name(&error))?);
        }
        profiler = Some(whole);
    }
    let columns = existing.or_else(|| new_table.as_ref().map(NewTable::targets)).unwrap_or_default();
    columns::check_stamps(&columns, options)?;
    let import = Import { table, input: &input, options, columns, expected, started };
    let counts =
        if input.is_pipe() { import.pipe(client) } else { import.file(client, profiler, new_table) }?;
    match input.stop() {
        Some(SignalStop::WithInputLeft) => {
            Err(error::invalid("a signal ended the import before the end of its input"))
        }
        _ => Ok(counts),
    }
}

impl Import<'_> {
    /// Checks all the rows, then creates the table if it is new, and then writes the rows.
    fn file(
        &self,
        client: &mut Client,
        profiler: Option<Profiler>,
        mut new_table: Option<NewTable>,
    ) -> Result<RowCounts> {
        let zone = client.zone.clone();
        let (mut reader, bar) =
            self.input.read(&|| Ok(()), &self.options.format_options(), &self.expected, &zone)?;
        let mut checker = self.checker(&reader, profiler, &zone, bar)?;
        let refusal = |error| {
            display::say(format_args!("Nothing was written to {}", self.table));
            self.input.with_name(&error)
        };
        let (mut spool, has_repeats) = checker.check_all(&mut reader).map_err(refusal)?;
        let mut has_begun = false;
        let mut write = || {
            new_table.as_mut().map(|new_table| new_table.create(client)).transpose()?;
            let mut loader = Loader::new(client, self.table, self.columns.clone(), self.options)?;
            if new_table.is_some() {
                loader.expect_no_deletions();
            }
            if has_repeats {
                loader.expect_repeated_keys();
            } else {
                loader.expect_unique_keys();
            }
            if checker.rows.is_keyed_by_line(&reader) && !self.options.later_wins {
                loader
                    .refuse_other_files()
                    .and_then(|()| loader.check_other_files(&mut spool))
                    .map_err(refusal)?;
            }
            checker.open_rejects()?;
            has_begun = true;
            let outcome = loader.load(&mut spool);
            let counts = self.report(&mut loader, &checker);
            outcome.and_then(|()| loader.forget_progress())?;
            loader.check_none_hidden().map(|()| counts).map_err(|error| self.input.with_name(&error))
        };
        let outcome = write();
        if let Some(new_table) = new_table.filter(|_| !has_begun) {
            new_table.undo(client, self.table);
        }
        outcome
    }

    fn checker(
        &self,
        reader: &Reader,
        profiler: Option<Profiler>,
        zone: &jiff::tz::TimeZone,
        bar: indicatif::ProgressBar,
    ) -> Result<FileChecker<'_>> {
        let profiler = profiler.unwrap_or_else(|| {
            let mut profiler = self.options.profiler(reader, zone);
            reader.preview().for_each(|record| profiler.observe(record));
            profiler
        });
        let encoder = RowEncoder::new(self.columns.clone(), self.options.stamps());
        let remarks = columns::check(reader, &profiler, encoder.clone(), self.options);
        let remarks = remarks.map_err(|error| self.input.with_name(&error))?;
        bar.suspend(|| remarks.iter().for_each(display::note));
        let mut checker = FileChecker::new(encoder, profiler, self.options, bar);
        checker.prepare_rejects(reader.header()).map(|()| checker)
    }

    /// Checks and writes each row as it comes.
    fn pipe(&self, client: &mut Client) -> Result<RowCounts> {
        let zone = client.zone.clone();
        let loader = RefCell::new(Loader::new(client, self.table, self.columns.clone(), self.options)?);
        let failure = RefCell::new(None);
        // A read from the pipe may block for ever, so the pipe calls this while it waits.
        let write_due_rows = || {
            let written = loader.borrow_mut().flush_if_due();
            written.map_err(|error| io::Error::other(failure.borrow_mut().insert(error).to_string()))
        };
        let is_stop = |error: &lastn::Error| error.kind() == ErrorKind::Io && self.input.stop().is_some();
        let (mut reader, bar) =
            match self.input.read(&write_due_rows, &self.options.format_options(), &self.expected, &zone) {
                Err(error) if is_stop(&error) => return Ok(RowCounts::default()),
                opened => opened?,
            };
        let mut checker = self.checker(&reader, None, &zone, bar)?;
        checker.check_as_rows_come()?;
        if self.options.later_wins {
            loader.borrow_mut().expect_repeated_keys();
        } else if checker.rows.is_keyed_by_line(&reader) {
            loader.borrow_mut().refuse_other_files()?;
        }
        let mut feed = || loop {
            match checker.next(&mut reader) {
                Ok(Some((position, row))) => loader.borrow_mut().push(position, row)?,
                Err(error) if !is_stop(&error) => return Err(self.input.with_name(&error)),
                _ => return Ok(()),
            }
        };
        let fed = feed();
        let mut loader = loader.borrow_mut();
        // The rows before a bad one are written all the same.
        let flushed = failure.take().map_or_else(|| loader.flush(), Err);
        let counts = self.report(&mut loader, &checker);
        flushed.and(fed)?;
        loader
            .check_none_hidden()
            .and(checker.check_repeats())
            .map(|_| counts)
            .map_err(|error| self.input.with_name(&error))
    }

    /// Waits for the writes in flight, and prints how many rows were written and refused.
    fn report(&self, loader: &mut Loader, checker: &FileChecker) -> RowCounts {
        checker.bar.finish_and_clear();
        loader.await_all_writes();
        let (counts, seconds) = (
            RowCounts { written: loader.written(), refused: checker.refused },
            self.started.elapsed().as_secs_f64(),
        );
        let rejects = self.options.rejects.as_ref().filter(|_| counts.refused > 0);
        let rejects = rejects.map(|path| format!(" and kept in {}", path.display())).unwrap_or_default();
        let time = if seconds < 1.0 { String::new() } else { format!(" in {seconds:.1} s") };
        let (written, table, refused) = (count(counts.written, "row"), self.table, counts.refused);
        if loader.expired_rows() > 0 {
            display::note(format_args!(
                "{} had expired since the export",
                count(loader.expired_rows(), "row")
            ));
        }
        display::say(format_args!("{written} written to {table}{time}, {refused} refused{rejects}"));
        counts
    }
}
