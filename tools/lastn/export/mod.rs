//! `lastn export` writes a table or a query's rows as a file that import reads back.

mod file;
mod name;
mod query;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use lastn::Result;
use lastn::unstable::cql;
use lastn::unstable::error;
use lastn::unstable::ingest::{Dialect, ParquetSchema, ParquetWriter};
use lastn::unstable::types;

pub use self::name::has_generic_extension;
use self::query::ExportQuery;
use crate::catalog::TableName;
use crate::connect::{Client, ConnectionArgs};
use crate::display::{self, RecordFormat, RecordWriter, Screen, count};
use crate::import::Spool;
use lastn::unstable::ingest::parse_character;

#[derive(clap::Args)]
pub struct Args {
    /// A table, or a SELECT statement
    #[arg(value_name = "KS.TABLE|QUERY")]
    source: String,
    /// The file: .csv, .tsv or .jsonl, perhaps with .gz or .zst after that, or .parquet [default: standard output]
    file: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    /// JSON Lines
    #[value(alias = "jsonl")]
    Json,
    Parquet,
}

#[derive(clap::Args, Default)]
#[group(id = "export_options")]
pub struct Options {
    /// The format [default: by the file's extension, or csv on standard output]
    #[arg(long)]
    pub format: Option<Format>,
    /// Keep each value's write time and expiry, which import restores
    #[arg(long)]
    pub with_times: bool,
    /// What CSV has for null [default: nothing, and "" for empty text]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub null: Option<String>,
    /// The character between cells
    #[arg(long, value_name = "CHAR", value_parser = parse_character)]
    pub delimiter: Option<u8>,
    /// Leave out the line of column names
    #[arg(long)]
    pub no_header: bool,
    /// Put ' before text that starts with = + - or @, so that a spreadsheet does not run it as a formula [default]
    #[arg(long, overrides_with = "no_spreadsheet")]
    pub spreadsheet: bool,
    /// Write such text as it is
    #[arg(long)]
    pub no_spreadsheet: bool,
}

impl Options {
    /// How each row is written as a line. It is `None` for Parquet, which has no lines.
    fn record_format(&self, format: Format) -> Option<RecordFormat> {
        let delimiter = match format {
            Format::Parquet => return None,
            Format::Json => return Some(RecordFormat::JsonLines),
            Format::Csv => b',',
            Format::Tsv => b'\t',
        };
        Some(RecordFormat::Delimited {
            dialect: Dialect {
                delimiter: self.delimiter.unwrap_or(delimiter),
                quote: Some(b'"'),
                escape: None,
            },
            null: self.null.clone().unwrap_or_default(),
            for_spreadsheet: !self.no_spreadsheet,
        })
    }
}

pub fn run(args: Args) -> Result<()> {
    let is_query =
        cql::tokens(&args.source).find(|token| !token.is_blank()).is_some_and(|token| token.is("SELECT"));
    let table = (!is_query).then(|| TableName::parse(&args.source, None)).transpose()?;
    let mut client = args.connection.open()?;
    let query = match table {
        Some(table) => table.columns(&mut client, "").map(|_| format!("SELECT * FROM {table}"))?,
        None => args.source,
    };
    export(&mut client, &query, args.file.as_deref().filter(|path| *path != Path::new("-")), &args.options)
}

pub fn export(client: &mut Client, query: &str, file: Option<&Path>, options: &Options) -> Result<()> {
    let (format, compression) = name::formats(file, options)?;
    let (mut screen, mut query) = (Screen::new(), ExportQuery::prepare(client, query, options.with_times)?);
    if file.is_none() && screen.is_terminal {
        query.bar = indicatif::ProgressBar::hidden();
    }
    let failed = |cause| error::io("write", file.unwrap_or(Path::new("standard output")), cause);
    match (options.record_format(format), file) {
        (Some(format), Some(path)) => file::write(path, compression, |out| {
            write_lines(client, &mut query, format, options, |line| writeln!(out, "{line}").map_err(failed))
        }),
        (Some(format), None) => {
            write_lines(client, &mut query, format, options, |line| screen.data_line(line))
                .and_then(|()| screen.flush())
        }
        (None, Some(path)) => {
            file::write(path, compression, |out| write_parquet(client, &mut query, out, failed))
        }
        (None, None) if screen.is_terminal => Err(error::config("Parquet is not text; name a file for it")),
        (None, None) => write_parquet(client, &mut query, &mut io::stdout(), failed),
    }?;
    query.bar.finish_and_clear();
    if query.has_dropped_ttls {
        display::note("some values have a TTL, which this file does not keep; --with-times keeps it");
    }
    if query.key_only_rows > 0 {
        display::note(format_args!(
            "{} had only a key; CQL shows no TTL for such a row, so the file loses any that it has",
            count(query.key_only_rows, "row")
        ));
    }
    display::say(format_args!("{} exported", count(query.rows, "row")));
    Ok(())
}

fn write_lines(
    client: &mut Client,
    query: &mut ExportQuery,
    format: RecordFormat,
    options: &Options,
    mut write: impl FnMut(&str) -> Result<()>,
) -> Result<()> {
    let delimited = match &format {
        RecordFormat::Delimited { dialect, null, .. } => Some((*dialect, null.clone())),
        RecordFormat::JsonLines => None,
    };
    let (mut writer, columns) = (RecordWriter::new(format), query.columns.clone());
    writer.header(&columns).filter(|_| !options.no_header).map_or(Ok(()), &mut write)?;
    query.for_each_row(client, |row| {
        let line = writer.row(&columns, row);
        let requoted = delimited.as_ref().and_then(|(dialect, null)| dialect.quote_multiline_row(line, null));
        write(requoted.as_deref().unwrap_or(line))
    })
}

fn write_parquet(
    client: &mut Client,
    query: &mut ExportQuery,
    out: &mut (dyn Write + Send),
    failed: impl Fn(io::Error) -> lastn::Error,
) -> Result<()> {
    let columns = query.columns.iter().map(|column| (column.name.clone(), column.data_type.clone()));
    let mut schema = ParquetSchema::new(columns.collect());
    // A column of decimals needs its scale before its first value, so the rows wait until all have been seen.
    let mut spool = schema.has_decimals().then(Spool::default);
    if let Some(spool) = &mut spool {
        query.for_each_row(client, |row| {
            schema.observe(row);
            spool.push(&[&types::pack_fields(row.iter().copied())])
        })?;
    }
    let mut writer = ParquetWriter::new(out, schema).map_err(&failed)?;
    let mut write = |row: &[Option<&[u8]>]| writer.write(row).map_err(&failed);
    match &mut spool {
        Some(spool) => spool.for_each(|row| write(&types::fields(row).collect::<Vec<_>>())),
        None => query.for_each_row(client, write),
    }?;
    writer.finish().map_err(failed)
}
