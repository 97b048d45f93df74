//! Opens a file in any supported format, and gives its column names and records.
//!
//! The input may be a pipe, which cannot be read twice. So the reader copies a prefix of it, detects the
//! format and parses a preview from the copy, and then reads the whole input from its start.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use jiff::tz::TimeZone;

use super::convert::ParseOptions;
use super::decode::{Prefix, check_supported_format, decode, peek, unreadable};
use super::delimited::{DelimitedReader, Dialect};
use super::format::{ExpectedColumns, Format, FormatOptions};
use super::json::{JsonKeys, JsonLayout, JsonObjects, starts_as_json};
use super::names::same_name;
use super::parquet::{ParquetReader, starts_as_parquet};
use super::profiler::Profiler;
use super::record::Record;
use crate::error::{self, Result};
use crate::types::DataType;

/// The format, the header and the preview come from this much of a file.
const PREFIX_BYTES: usize = 2 << 20;
const PREVIEW_RECORDS: usize = 20_000;
/// A Parquet file declares its types, so a short preview is enough. It serves only to check columns of text.
const PARQUET_PREVIEW_RECORDS: usize = 512;

enum FormatReader<'a> {
    Delimited(Box<DelimitedReader<Box<dyn BufRead + 'a>>>),
    Json(JsonObjects<Box<dyn BufRead + 'a>>, JsonKeys),
    Parquet(ParquetReader),
}

impl FormatReader<'_> {
    fn read(&mut self, record: &mut Record) -> Result<bool> {
        match self {
            Self::Delimited(reader) => reader.read(record).map_err(unreadable),
            Self::Json(objects, keys) => {
                let is_found = objects.read(record).map_err(unreadable)?;
                if is_found {
                    keys.split(record);
                }
                Ok(is_found)
            }
            Self::Parquet(reader) => reader.read(record),
        }
    }

    fn preview(&mut self, records: usize) -> Vec<Record> {
        let next = || {
            let mut record = Record::default();
            matches!(self.read(&mut record), Ok(true)).then_some(record)
        };
        std::iter::from_fn(next).take(records).collect()
    }
}

pub struct Reader<'a> {
    format_reader: FormatReader<'a>,
    /// The columns that the user has selected. If it is empty, all are imported.
    picked: Vec<String>,
    /// Whether the user named an encoding. Its decoder turns invalid bytes into U+FFFD without an error.
    is_transcoded: bool,
    preview: Vec<Record>,
    remarks: Vec<String>,
}

impl<'a> Reader<'a> {
    /// Opens an input that need not be seekable. `is_idle` returns true when more bytes are slow to come, and
    /// the format of such a live feed is then detected from the lines so far. A Parquet timestamp that has no
    /// time zone is read in `zone`.
    pub fn open(
        input: impl Read + 'a,
        is_idle: &dyn Fn() -> bool,
        format_options: &FormatOptions,
        expected: &ExpectedColumns,
        zone: &TimeZone,
    ) -> Result<Self> {
        let (prefix, mut input) =
            peek(decode(input, format_options.encoding.as_deref())?, PREFIX_BYTES, is_idle)?;
        check_supported_format(&prefix.bytes)?;
        if starts_as_parquet(&prefix.bytes) {
            // Parquet keeps its schema in a footer, so the whole input must be in a file first.
            let mut file = tempfile::tempfile().map_err(unreadable)?;
            io::copy(&mut input, &mut file).map_err(unreadable)?;
            return Self::open_parquet(file, format_options, expected, zone);
        }
        let input: Box<dyn BufRead> = Box::new(BufReader::with_capacity(64 << 10, input));
        let first_lines: Box<dyn BufRead> = Box::new(whole_lines(&prefix));
        let guess = if starts_as_json(&prefix.bytes) { Format::Json } else { Format::Delimited };
        let (format_reader, preview, remarks) = match format_options.format.unwrap_or(guess) {
            Format::Parquet => return Err(error::invalid("the file is not in Parquet's format")),
            Format::Json => {
                let layout = JsonLayout::find(&prefix.bytes, format_options.records.as_deref(), expected)?;
                let remarks = layout.remark().into_iter().collect();
                let keys = JsonKeys::new([&expected.columns[..], &format_options.columns].concat());
                let mut first = FormatReader::Json(JsonObjects::new(first_lines, layout.clone()), keys);
                let preview =
                    first.preview(if format_options.skips_json_preview { 0 } else { PREVIEW_RECORDS });
                let FormatReader::Json(_, keys) = first else { unreachable!("reading keeps the format") };
                (
                    FormatReader::Json(JsonObjects::new(input, layout).for_columns(&expected.columns), keys),
                    preview,
                    remarks,
                )
            }
            Format::Delimited | Format::Postgres => {
                let reader = DelimitedReader::open(input, &prefix.bytes, format_options, expected)?;
                let first = DelimitedReader::open(first_lines, &prefix.bytes, format_options, expected);
                let preview =
                    first.map(|first| FormatReader::Delimited(first.into()).preview(PREVIEW_RECORDS));
                let remarks = reader.remark().into_iter().collect();
                (FormatReader::Delimited(reader.into()), preview.unwrap_or_default(), remarks)
            }
        };
        let is_transcoded = format_options.encoding.is_some();
        Ok(Self { format_reader, picked: format_options.columns.clone(), is_transcoded, preview, remarks })
    }

    pub fn open_parquet(
        file: File,
        format_options: &FormatOptions,
        expected: &ExpectedColumns,
        zone: &TimeZone,
    ) -> Result<Self> {
        if format_options.format.is_some_and(|format| format != Format::Parquet) {
            return Err(error::invalid("the file is in Parquet's format; leave out --format"));
        }
        let reader = ParquetReader::open(file, expected, &format_options.columns, zone)?;
        let preview = FormatReader::Parquet(reader.restarted()).preview(PARQUET_PREVIEW_RECORDS);
        let (format_reader, picked) = (FormatReader::Parquet(reader), format_options.columns.clone());
        Ok(Self { format_reader, picked, is_transcoded: false, preview, remarks: Vec::new() })
    }

    pub fn format(&self) -> Format {
        match self.format_reader {
            FormatReader::Delimited(_) => Format::Delimited,
            FormatReader::Json(..) => Format::Json,
            FormatReader::Parquet(_) => Format::Parquet,
        }
    }

    /// The name of each cell of a record. The list grows when reading meets a new name, such as a JSON key.
    pub fn names(&self) -> &[String] {
        match &self.format_reader {
            FormatReader::Delimited(reader) => reader.names(),
            FormatReader::Json(_, keys) => keys.names(),
            FormatReader::Parquet(reader) => reader.names(),
        }
    }

    /// Whether the header left this column without a name, so that its name is made up.
    pub fn is_unnamed(&self, index: usize) -> bool {
        matches!(&self.format_reader, FormatReader::Delimited(reader) if reader.is_unnamed(index))
    }

    /// The type of a column's values, if the file states it.
    pub fn stated_type(&self, index: usize) -> Option<&DataType> {
        if let FormatReader::Parquet(reader) = &self.format_reader { reader.data_type(index) } else { None }
    }

    /// The type that the column had in the table that it was exported from, or else its stated type.
    pub fn original_type(&self, index: usize) -> Option<&DataType> {
        if let FormatReader::Parquet(reader) = &self.format_reader {
            reader.original_type(index)
        } else {
            None
        }
    }

    /// Whether the file states that this column has timestamps in a finer unit than the millisecond.
    pub fn has_submillisecond_times(&self, index: usize) -> bool {
        matches!(&self.format_reader, FormatReader::Parquet(reader) if reader.has_submillisecond_times(index))
    }

    /// Whether the user wants this column imported.
    pub fn is_picked(&self, name: &str) -> bool {
        !name.is_empty()
            && (self.picked.is_empty() || self.picked.iter().any(|picked| same_name(picked, name)))
    }

    pub fn dialect(&self) -> Option<Dialect> {
        if let FormatReader::Delimited(reader) = &self.format_reader { Some(reader.dialect()) } else { None }
    }

    /// A profiler for this input's format, which has observed nothing yet.
    pub fn profiler(&self, given: ParseOptions) -> Profiler {
        let points_may_separate_thousands = self.dialect().is_some_and(|dialect| dialect.delimiter == b';');
        Profiler::new(ParseOptions { points_may_separate_thousands, ..given }, self.dialect().is_none())
    }

    pub fn header(&self) -> Option<&Record> {
        if let FormatReader::Delimited(reader) = &self.format_reader { reader.header() } else { None }
    }

    /// Notes for the user on the parts of the file that are left out, such as lines above the header.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }

    /// A note like those of `remarks`, on parts that were found only by reading to the end.
    pub fn last_remark(&self) -> Option<String> {
        if let FormatReader::Json(objects, _) = &self.format_reader { objects.remark() } else { None }
    }

    /// The first records, which `read` will still return.
    pub fn preview(&self) -> impl Iterator<Item = &Record> {
        self.preview.iter()
    }

    /// Reads the next record that is not blank. False at the end of the input.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        let is_found = self.format_reader.read(record)?;
        if self.is_transcoded && record.text.contains(char::REPLACEMENT_CHARACTER) {
            record.fail("some bytes are not valid in the encoding that --encoding names");
        }
        Ok(is_found)
    }

    /// Gives a Parquet record raw bytes, as a line of JSON, so that it can be written to the file of rejected
    /// rows. Records of other formats have theirs already.
    pub fn fill_raw(&self, record: &mut Record) {
        if let FormatReader::Parquet(reader) = &self.format_reader {
            record.raw = reader.to_json(record).into_bytes();
        }
    }
}

/// Leaves out a last line that may be cut short, unless it is the only one.
fn whole_lines(prefix: &Prefix) -> &[u8] {
    let end = memchr::memrchr2(b'\n', b'\r', &prefix.bytes).filter(|_| !prefix.is_whole);
    &prefix.bytes[..end.map_or(prefix.bytes.len(), |end| end + 1)]
}
