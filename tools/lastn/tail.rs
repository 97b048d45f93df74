//! `lastn tail` prints a table's latest rows, and then each row as it is written. It outlasts a restart of the server.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use jiff::tz::TimeZone;
use lastn::unstable::client::{Parameters, Reply};
use lastn::unstable::error;
use lastn::unstable::query::ColumnSpec;
use lastn::{ErrorKind, Result};

use crate::catalog::TableName;
use crate::connect::{Client, ConnectionArgs, DataLocation, PAGE_ROWS};
use crate::display::{self, RecordFormat, RecordWriter, Screen, Table, text_columns, text_rows};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A page comes at least every few seconds, so a longer silence means that the server is gone.
const SILENCE_MAX: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The table
    #[arg(value_name = "KS.TABLE")]
    table: String,
    /// Only the rows that meet this condition of CQL, such as "status >= 500"
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// How many of the latest rows come first
    #[arg(short = 'n', long, value_name = "N", default_value = "10")]
    rows: u32,
    /// How rows are shown
    #[arg(long, default_value = "table")]
    format: Format,
    /// Keep the position in this file, and go on from there if it exists
    #[arg(long, value_name = "FILE")]
    position_file: Option<PathBuf>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    /// One object a line
    Json,
}

pub fn run(args: Args) -> Result<()> {
    if let DataLocation::Directory(_) = args.connection.location() {
        return Err(error::config(
            "nobody can write to a directory that this command has open; tail its server",
        ));
    }
    let table = TableName::parse(&args.table, None)?;
    // The line break ends a comment that the condition may have.
    let condition = args.condition.map(|condition| format!(" WHERE {condition}\n")).unwrap_or_default();
    let statement = format!("SELECT * FROM {table}{condition} TAIL {}", args.rows);
    let format = match args.format {
        Format::Table => None,
        Format::Csv => Some(RecordFormat::csv(true)),
        Format::Json => Some(RecordFormat::JsonLines),
    };
    let mut position = args.position_file.as_deref().map(load).transpose()?.flatten();
    let (mut client, mut screen) = (args.connection.open()?, Screen::new());
    client.options.timeout = Some(SILENCE_MAX);
    client.reconnect()?;
    let (mut printer, mut is_away) = (TailPrinter::new(format, false), false);
    loop {
        let connected = if is_away { client.reconnect() } else { Ok(()) };
        match connected.and_then(|()| next_page(&mut client, &statement, position.as_deref())) {
            Ok(reply) => {
                if std::mem::take(&mut is_away) {
                    display::note("connected again, with no row missed");
                }
                printer.print(&reply, &client.zone, &mut screen)?;
                let next = reply.paging_state().map(Vec::from);
                if let (Some(path), Some(next), true) = (&args.position_file, &next, next != position) {
                    save(path, next).map_err(|cause| error::io("write", path, cause))?;
                }
                position = next;
            }
            Err(failure) if matches!(failure.kind(), ErrorKind::Io | ErrorKind::Overloaded) => {
                if !std::mem::replace(&mut is_away, true) {
                    display::warn(format_args!("{failure}; trying again"));
                }
                thread::sleep(RETRY_PAUSE);
            }
            Err(failure) => return Err(failure),
        }
    }
}

fn load(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        read => {
            Ok(Some(read.map_err(|cause| error::io("read", path, cause))?).filter(|bytes| !bytes.is_empty()))
        }
    }
}

fn save(path: &Path, position: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(position)?;
    // An empty file would start the tail anew, and hide a gap.
    file.as_file().sync_data()?;
    Ok(file.persist(path).map(drop)?)
}

pub fn next_page(client: &mut Client, statement: &str, position: Option<&[u8]>) -> Result<Reply> {
    let parameters = Parameters { page_size: Some(PAGE_ROWS), paging_state: position, ..client.parameters() };
    client.query(statement, parameters)
}

/// Prints each page at once. The header comes before the first, and again when the table's columns have changed.
pub struct TailPrinter {
    /// It is `None` for a table.
    records: Option<RecordWriter>,
    expand: bool,
    shown: Option<(Vec<ColumnSpec>, Table)>,
}

impl TailPrinter {
    pub fn new(format: Option<RecordFormat>, expand: bool) -> Self {
        Self { records: format.map(RecordWriter::new), expand, shown: None }
    }

    pub fn print(&mut self, reply: &Reply, zone: &TimeZone, screen: &mut Screen) -> Result<()> {
        let Some(page) = reply.page().filter(|page| page.row_count > 0) else { return Ok(()) };
        let columns = &page.columns.specs;
        self.shown.take_if(|(shown, _)| shown != columns);
        let is_first = self.shown.is_none();
        let (_, table) = self
            .shown
            .get_or_insert_with(|| (columns.clone(), Table::new(text_columns(columns), self.expand)));
        match &mut self.records {
            None => table.draw(&text_rows(reply, zone), screen)?,
            Some(writer) => {
                writer
                    .header(columns)
                    .filter(|_| is_first)
                    .map_or(Ok(()), |header| screen.data_line(header))?;
                reply.rows().try_for_each(|values| screen.data_line(writer.row(columns, &values)))?;
            }
        }
        screen.flush()
    }
}
