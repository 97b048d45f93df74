//! `lastn import`: a file's rows into a table.

mod create;
mod input;
mod load;

use std::path::PathBuf;
use std::time::Instant;

use lastn::Result;
use lastn::unstable::error;
use lastn::unstable::ingest::{
    DateOrder, DecimalMark, EpochUnit, Format, Habits, Reader, RowEncoder, Shape, Stamps, Survey,
    looks_like_data, same_name,
};

use self::input::Input;
use self::load::Loader;
pub use self::load::Tally;
use crate::catalog::{TableName, list};
use crate::connect::{Client, Destination, explained};
use crate::display::{self, count, nearest};

#[derive(clap::Args)]
pub struct Args {
    /// The table
    #[arg(value_name = "KS.TABLE")]
    table: String,
    /// The file, which may be gzipped; - is standard input
    file: PathBuf,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    destination: Destination,
}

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
    /// Write bad rows to this file and go on, instead of stopping at the first
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,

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
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Tsv,
    /// JSON Lines
    #[value(alias = "jsonl")]
    Json,
}

#[derive(Clone, Copy)]
pub struct Quote(pub Option<u8>);

pub fn parse_character(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if byte != b'\n' && byte != b'\r' => Ok(byte),
        _ => Err("expected one ASCII character, or the word tab"),
    }
}

fn parse_quote(text: &str) -> Result<Quote, &'static str> {
    if text == "none" { Ok(Quote(None)) } else { parse_character(text).map(|byte| Quote(Some(byte))) }
}

impl Options {
    fn shape(&self) -> Shape {
        Shape {
            format: self
                .format
                .map(|format| if format == FileFormat::Json { Format::JsonLines } else { Format::Delimited }),
            encoding: self.encoding.clone(),
            delimiter: self.delimiter.or((self.format == Some(FileFormat::Tsv)).then_some(b'\t')),
            quote: self.quote.map_or(Shape::default().quote, |quote| quote.0),
            escape: self.escape,
            header_line: self.header_line,
            columns: self.columns.iter().map(|name| name.trim().into()).collect(),
        }
    }

    fn survey(&self, reader: &Reader, client: &Client) -> Survey {
        let given = Habits {
            null: self.null.clone(),
            decimal_mark: self.decimal_mark,
            points_may_group: reader.dialect().is_some_and(|dialect| dialect.delimiter == b';'),
            date_order: self.date_order,
            epoch_unit: self.epoch_unit,
            zone: client.zone.clone(),
        };
        Survey::new(given, reader.dialect().is_none())
    }

    fn stamps(&self) -> Stamps {
        Stamps { write_time_from: self.write_time_from.clone(), ttl_from: self.ttl_from.clone() }
    }
}

pub fn run(args: Args) -> Result<()> {
    let table = TableName::parse(&args.table, None)?;
    let input = Input::open(&args.file, args.options.create)?;
    let destination = &args.destination;
    let mut client = if args.options.create { destination.open_or_create() } else { destination.open() }?;
    import_from(&mut client, &table, &input, &args.options)
}

/// For the shell's COPY.
pub fn import(client: &mut Client, table: &TableName, file: PathBuf, options: &Options) -> Result<()> {
    import_from(client, table, &Input::open(&file, options.create)?, options)
}

/// Imports from memory, and says nothing.
pub fn import_bytes(
    client: &mut Client,
    table: &TableName,
    bytes: &[u8],
    options: &Options,
) -> Result<Tally> {
    let bar = display::progress(Some(bytes.len() as u64));
    let mut reader = Reader::open(bar.wrap_read(bytes), &options.shape(), &[])?;
    let survey = options.survey(&reader, client);
    let encoder = RowEncoder::new(table.columns(client, "")?, options.stamps());
    let mut loader = Loader::new(client, table, encoder, survey, bar.clone())?;
    loader.load(&mut reader).map(|()| loader.tally)
}

fn import_from(client: &mut Client, table: &TableName, input: &Input, options: &Options) -> Result<()> {
    let started = Instant::now();
    input.check_is_not(options.rejects.as_deref())?;
    let whole_survey =
        options.create.then(|| create::create_table(client, table, input, options)).transpose()?;
    let columns = table.columns(client, " (--create --key makes one from the file)")?;

    // A new table's names are the file's own, so its header is found the same way twice.
    let expected: Vec<_> =
        columns.iter().map(|column| column.name.clone()).filter(|_| !options.create).collect();
    let (mut reader, bar) = input.read(&options.shape(), &expected)?;
    let survey = whole_survey.unwrap_or_else(|| {
        let mut survey = options.survey(&reader, client);
        reader.preview().for_each(|record| survey.observe(record));
        survey
    });
    let encoder = RowEncoder::new(columns, options.stamps());
    let remarks =
        check_columns(&reader, &survey, encoder.clone(), options).map_err(|error| input.blame(&error))?;
    bar.suspend(|| remarks.iter().for_each(display::note));

    let mut loader = Loader::new(client, table, encoder, survey, bar.clone())?;
    if let Some(path) = &options.rejects {
        loader.keep_rejects(path, reader.header())?;
    }
    let outcome = loader.load(&mut reader);
    bar.finish_and_clear();
    let Tally { written, refused } = loader.tally;
    let (seconds, written_rows) = (started.elapsed().as_secs_f64(), count(written, "row"));
    let rejects = options.rejects.as_ref().filter(|_| refused > 0);
    let rejects = rejects.map(|path| format!(" and kept in {}", path.display())).unwrap_or_default();
    loader.report_repeats();
    let time = if seconds < 1.0 { String::new() } else { format!(" in {seconds:.1} s") };
    display::say(format_args!("{written_rows} written to {table}{time}, {refused} refused{rejects}"));
    outcome.map_err(|error| match input.blame(&error) {
        error if refused > 0 && options.rejects.is_none() => {
            explained(&error, format_args!("{error} (--rejects FILE sets bad rows aside)"))
        }
        error => error,
    })
}

/// Fails if the file cannot fill the table, before a row is written. Gives remarks on how it will be read.
fn check_columns(
    reader: &Reader,
    survey: &Survey,
    mut encoder: RowEncoder,
    options: &Options,
) -> Result<Vec<String>> {
    let names = reader.names();
    let mut remarks = Vec::new();
    if let (Some(header), skipped @ 1..) = (reader.header(), reader.skipped_above_header()) {
        let lines = count(skipped as u64, "line");
        remarks.push(format!("the header is on line {}; {lines} above it left out", header.line));
    }
    for (index, name) in names.iter().enumerate().filter(|(_, name)| reader.is_picked(name)) {
        if let Some(data_type) = encoder.connect(index, name, &survey.habits(index)) {
            remarks.extend(survey.check(index, name, &data_type)?);
        }
    }
    // No line of this JSON could be read, and the first will say why.
    if names.is_empty() && reader.dialect().is_none() {
        return Ok(remarks);
    }
    let missing = |wanted: &str, purpose: &str| {
        let near = nearest(wanted, names.iter().map(String::as_str));
        let advice = match near {
            Some(near) => format!("did you mean {near}?"),
            None if names.iter().any(|name| looks_like_data(name)) => {
                "if it has no header, name its columns with --columns".into()
            }
            None => "rename one, or name them all with --header-line and --columns".into(),
        };
        let found =
            list(names.iter().take(30).map(|name| format!("{:.40}", name.escape_debug().to_string())));
        error::invalid(format_args!("there is no column {wanted}, {purpose}. The file has {found}; {advice}"))
    };
    if let Some(key) = encoder.unfed().find(|column| column.is_key()) {
        return Err(missing(&key.name, "which is in the table's key"));
    }
    for (wanted, flag) in [(&options.write_time_from, "--write-time-from"), (&options.ttl_from, "--ttl-from")]
    {
        let is_there =
            |wanted: &&String| names.iter().any(|name| same_name(name, wanted) && reader.is_picked(name));
        if let Some(wanted) = wanted.as_ref().filter(|wanted| !is_there(wanted)) {
            return Err(missing(wanted, &format!("which {flag} names")));
        }
    }
    let unfed = list(encoder.unfed().map(|column| &column.name));
    if !unfed.is_empty() && options.columns.is_empty() && reader.dialect().is_some() {
        remarks.push(format!("the file has no values for {unfed}"));
    }
    Ok(remarks)
}
