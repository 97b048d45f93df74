//! `lastn export`: a table or a query's rows as a file that import reads back.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use lastn::Result;
use lastn::unstable::cql;
use lastn::unstable::error;
use lastn::unstable::ingest::Dialect;

use crate::catalog::TableName;
use crate::connect::{Client, Destination};
use crate::display::{self, RecordFormat, RecordWriter, Screen, count};
use crate::import::{FileFormat, parse_character};

#[derive(clap::Args)]
pub struct Args {
    /// A table, or a SELECT statement
    #[arg(value_name = "KS.TABLE|QUERY")]
    source: String,
    /// The file, gzipped if it ends in .gz [default: standard output]
    file: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    destination: Destination,
}

#[derive(clap::Args, Default)]
#[group(id = "export_options")]
pub struct Options {
    /// The format [default: by the file's extension, or else csv]
    #[arg(long)]
    pub format: Option<FileFormat>,
    /// What CSV has for null [default: nothing, and "" for empty text]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub null: Option<String>,
    /// The character between cells
    #[arg(long, value_name = "CHAR", value_parser = parse_character)]
    pub delimiter: Option<u8>,
    /// Leave out the line of column names
    #[arg(long)]
    pub no_header: bool,
    /// Put ' before text that starts with = + - or @, so that a spreadsheet does not run it as a formula
    #[arg(long)]
    pub spreadsheet: bool,
}

impl Options {
    fn record_format(&self, file: Option<&Path>) -> RecordFormat {
        let name = file.map(|path| path.to_string_lossy().to_lowercase()).unwrap_or_default();
        let by_name = match name.trim_end_matches(".gz").rsplit_once('.') {
            Some((_, "json" | "jsonl" | "ndjson")) => FileFormat::Json,
            Some((_, "tsv" | "tab")) => FileFormat::Tsv,
            _ => FileFormat::Csv,
        };
        let delimiter = match self.format.unwrap_or(by_name) {
            FileFormat::Json => return RecordFormat::JsonLines,
            FileFormat::Csv => b',',
            FileFormat::Tsv => b'\t',
        };
        RecordFormat::Delimited {
            dialect: Dialect {
                delimiter: self.delimiter.unwrap_or(delimiter),
                quote: Some(b'"'),
                escape: None,
            },
            null: self.null.clone().unwrap_or_default(),
            for_spreadsheet: self.spreadsheet,
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let is_query =
        cql::tokens(&args.source).find(|token| !token.is_blank()).is_some_and(|token| token.is("SELECT"));
    let table = (!is_query).then(|| TableName::parse(&args.source, None)).transpose()?;
    let mut client = args.destination.open()?;
    let query = match table {
        Some(table) => table.columns(&mut client, "").map(|_| format!("SELECT * FROM {table}"))?,
        None => args.source,
    };
    export(&mut client, &query, args.file.as_deref().filter(|path| *path != Path::new("-")), &args.options)
}

pub fn export(client: &mut Client, query: &str, file: Option<&Path>, options: &Options) -> Result<()> {
    let mut writer = RecordWriter::new(options.record_format(file));
    let mut screen = Screen::new();
    let bar = if file.is_none() && screen.is_terminal {
        indicatif::ProgressBar::hidden()
    } else {
        display::progress(None)
    };
    let (mut rows, mut wants_header) = (0, !options.no_header);
    let mut write_lines = |write: &mut dyn FnMut(&str) -> Result<()>| {
        client.each_page(query, |reply| {
            let columns = reply.page().map_or(&[][..], |page| &page.columns.specs);
            if std::mem::take(&mut wants_header) {
                writer.header(columns).map_or(Ok(()), &mut *write)?;
            }
            for values in reply.rows() {
                write(writer.row(columns, &values))?;
                rows += 1;
            }
            bar.set_message(count(rows, "row"));
            Ok(())
        })
    };
    match file {
        Some(path) => write_file(path, write_lines)?,
        None => write_lines(&mut |line| screen.data_line(line)).and_then(|()| screen.flush())?,
    }
    bar.finish_and_clear();
    if writer.formulas > 0 {
        let cells = count(writer.formulas, "text value");
        display::note(format_args!(
            "a spreadsheet would take {cells} for formulas; export --spreadsheet prevents that"
        ));
    }
    display::say(format_args!("{} exported", count(rows, "row")));
    Ok(())
}

/// A regular file is replaced only once all of the new one is written.
fn write_file(
    path: &Path,
    fill: impl FnOnce(&mut dyn FnMut(&str) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let failed = |cause| error::io("write", path, cause);
    let write = |file: &File| {
        let fill_into = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(64 << 10, out);
            fill(&mut |line| writeln!(out, "{line}").map_err(failed))?;
            out.flush().map_err(failed)
        };
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            let mut zipped = GzEncoder::new(file, flate2::Compression::default());
            fill_into(&mut zipped).and_then(|()| zipped.try_finish().map_err(failed))
        } else {
            fill_into(&mut &*file)
        }
    };
    let permissions = match path.symlink_metadata() {
        Ok(existing) if !existing.is_file() => return write(&File::create(path).map_err(failed)?),
        Ok(existing) => existing.permissions(),
        Err(_) => Permissions::from_mode(0o666),
    };
    let directory = path.parent().unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().permissions(permissions).tempfile_in(directory);
    // The temporary file's name would only confuse.
    let draft = draft.map_err(|cause| failed(io::Error::from(cause.kind())))?;
    write(draft.as_file())?;
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist(path).map(drop).map_err(|refused| failed(refused.error))
}
