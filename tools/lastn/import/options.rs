//! The flags of `lastn import`, and the reader's options that follow from them.

use std::path::PathBuf;

use jiff::tz::TimeZone;
use lastn::unstable::ingest::{
    DateOrder, DecimalMark, EpochUnit, Format, FormatOptions, ParseOptions, Profiler, Reader, TimeColumns,
    parse_character,
};

#[derive(clap::Args, Default)]
pub struct Options {
    /// Import only these columns; for a file with no header, the names of its columns in order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// Take each row's write time from this column
    #[arg(long, value_name = "COLUMN")]
    pub write_time_from: Option<String>,
    /// Take each row's TTL, in seconds, from this column
    #[arg(long, value_name = "COLUMN")]
    pub ttl_from: Option<String>,
    /// Add bad rows to this file and import the others; the exit status is 3 if there are any
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Of rows that share a key, keep the later one
    #[arg(long)]
    pub later_wins: bool,
    /// Leave out the file's columns that the table lacks
    #[arg(long)]
    pub ignore_unknown_columns: bool,
    /// Let an empty cell leave the table's value as it is, instead of clearing it
    #[arg(long)]
    pub skip_empty: bool,

    /// Make the table, and its keyspace, from the file, and print their CQL
    #[arg(long, requires = "key", help_heading = "A new table")]
    pub create: bool,
    /// The primary key: 'sensor, ts desc' or '(site, day), ts, _line', where _line is the row's line number
    #[arg(long, requires = "create", help_heading = "A new table")]
    pub key: Option<String>,
    /// Types to use instead of those that the values suggest
    #[arg(long, value_name = "A=TYPE,B=TYPE", requires = "create", help_heading = "A new table")]
    pub types: Vec<String>,
    /// Table options in CQL, such as 'default_time_to_live = 86400'
    #[arg(long, value_name = "OPTIONS", requires = "create", help_heading = "A new table")]
    pub with: Option<String>,

    /// Text that means a missing value, in text columns too
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Reading the file")]
    pub null: Option<String>,
    /// The order in dates like 03/04/2026
    #[arg(long, value_name = "dmy|mdy|ymd", help_heading = "Reading the file")]
    pub date_order: Option<DateOrder>,
    /// The unit of times that are numbers since 1970
    #[arg(long, value_name = "s|ms|us|ns", help_heading = "Reading the file")]
    pub epoch_unit: Option<EpochUnit>,
    /// What comes before a number's fraction
    #[arg(long, value_name = "point|comma", help_heading = "Reading the file")]
    pub decimal_mark: Option<DecimalMark>,
    /// The encoding, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME", help_heading = "Reading the file")]
    pub encoding: Option<String>,
    /// The format [default: found from the content]
    #[arg(long, help_heading = "Reading the file")]
    pub format: Option<FileFormat>,
    /// The character between cells, or tab [default: found from the content]
    #[arg(long, value_name = "CHAR", value_parser = parse_character, help_heading = "Reading the file")]
    pub delimiter: Option<u8>,
    /// The character around cells, or none [default: "]
    #[arg(long, value_name = "CHAR", value_parser = parse_quote, help_heading = "Reading the file")]
    pub quote: Option<Quote>,
    /// A character that makes the next one literal, as \ does in files from cqlsh
    #[arg(long, value_name = "CHAR", value_parser = parse_character, help_heading = "Reading the file")]
    pub escape: Option<u8>,
    /// The header's line [default: found from the content]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Reading the file")]
    pub header_line: Option<u64>,
    /// Where the records are in a JSON document, as in data.items, or . if each object is one [default: found from the content]
    #[arg(long, value_name = "PATH", help_heading = "Reading the file")]
    pub records: Option<String>,
    /// Keep the ' before text that starts with = + - or @, which export puts there for spreadsheets
    #[arg(long, help_heading = "Reading the file")]
    pub no_spreadsheet: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Tsv,
    /// JSON Lines, or any other JSON
    #[value(alias = "jsonl")]
    Json,
    Parquet,
    /// The text that Postgres' COPY writes, with its backslash escapes
    Postgres,
}

/// The value of `--quote`. It holds `None` for `--quote none`.
#[derive(Clone, Copy)]
pub struct Quote(pub Option<u8>);

fn parse_quote(text: &str) -> Result<Quote, &'static str> {
    if text == "none" { Ok(Quote(None)) } else { parse_character(text).map(|byte| Quote(Some(byte))) }
}

impl Options {
    pub(super) fn format_options(&self) -> FormatOptions {
        let mut options = FormatOptions {
            format: self.format.map(|format| match format {
                FileFormat::Csv | FileFormat::Tsv => Format::Delimited,
                FileFormat::Json => Format::Json,
                FileFormat::Parquet => Format::Parquet,
                FileFormat::Postgres => Format::Postgres,
            }),
            encoding: self.encoding.clone(),
            delimiter: self.delimiter.or((self.format == Some(FileFormat::Tsv)).then_some(b'\t')),
            quote: self.quote.map(|quote| quote.0),
            escape: self.escape,
            header_line: self.header_line,
            columns: self.columns.iter().map(|name| name.trim().into()).collect(),
            keeps_apostrophes: self.no_spreadsheet,
            ..FormatOptions::default()
        };
        self.records.iter().for_each(|path| options.set_records(path));
        options
    }

    pub(super) fn profiler(&self, reader: &Reader, zone: &TimeZone) -> Profiler {
        let given = ParseOptions {
            null: self.null.clone(),
            decimal_mark: self.decimal_mark,
            date_order: self.date_order,
            epoch_unit: self.epoch_unit,
            ..ParseOptions::in_zone(zone.clone())
        };
        reader.profiler(given)
    }

    pub(super) fn stamps(&self) -> TimeColumns {
        TimeColumns { write_time_from: self.write_time_from.clone(), ttl_from: self.ttl_from.clone() }
    }
}
