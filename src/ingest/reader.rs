//! From a stream of bytes, perhaps gzipped, to column names and records.

use std::collections::VecDeque;
use std::io::{self, BufReader, Cursor, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::delimited::Dialect;
use super::json::JsonKeys;
use super::layout::{Sample, same_name};
use super::record::{Form, Lines, Record};
use crate::error::{self, Error, ErrorKind, Result};

const HEAD_BYTES: u64 = 256 << 10;
const PREVIEW_RECORDS: usize = 20_000;
const PREVIEW_BYTES: usize = 2 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Delimited,
    JsonLines,
}

/// What the user says of a file's shape. The rest is found from its first rows.
#[derive(Clone, Debug)]
pub struct Shape {
    pub format: Option<Format>,
    pub encoding: Option<String>,
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub header_line: Option<u64>,
    /// Picks these columns if the header has them all. Otherwise it names the cells, in order.
    pub columns: Vec<String>,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            format: None,
            encoding: None,
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            header_line: None,
            columns: Vec::new(),
        }
    }
}

enum Splitter {
    Delimited {
        dialect: Dialect,
        /// The cells that a row must have: up to the last that has a name.
        width: usize,
        header_is_quoted: bool,
    },
    Json(JsonKeys),
}

pub struct Reader<'a> {
    lines: Lines<BufReader<Box<dyn Read + 'a>>>,
    splitter: Splitter,
    names: Vec<String>,
    picked: Vec<String>,
    header: Option<Record>,
    skipped_above_header: usize,
    is_transcoded: bool,
    preview: VecDeque<Record>,
}

impl<'a> Reader<'a> {
    /// `expected` holds the table's column names, if there is a table, to know the header by.
    pub fn open(input: impl Read + 'a, shape: &Shape, expected: &[String]) -> Result<Self> {
        let (head, input) = peek(decode(input, shape.encoding.as_deref())?, HEAD_BYTES)?;
        let mut reader = Self {
            lines: Lines::new(BufReader::with_capacity(64 << 10, input)),
            splitter: Splitter::Json(JsonKeys::default()),
            names: Vec::new(),
            picked: shape.columns.clone(),
            header: None,
            skipped_above_header: 0,
            is_transcoded: shape.encoding.is_some(),
            preview: VecDeque::new(),
        };
        let guess = if starts_as_json(&head) { Format::JsonLines } else { Format::Delimited };
        if shape.format.unwrap_or(guess) == Format::Delimited {
            reader.read_header(&head, shape, expected)?;
        }
        let mut bytes = 0;
        while reader.preview.len() < PREVIEW_RECORDS && bytes < PREVIEW_BYTES {
            let mut record = Record::default();
            if !reader.split_next(&mut record).map_err(unreadable)? {
                break;
            }
            bytes += record.raw.len();
            reader.preview.push_back(record);
        }
        Ok(reader)
    }

    fn read_header(&mut self, head: &[u8], shape: &Shape, expected: &[String]) -> Result<()> {
        let given = &shape.columns;
        let dialect = Dialect { delimiter: b',', quote: shape.quote, escape: shape.escape };
        let sample = match shape.delimiter {
            Some(delimiter) => Sample::new(head, Dialect { delimiter, ..dialect }),
            None => Sample::sniff(head, dialect, if given.is_empty() { expected } else { given }),
        };
        let header_line = match shape.header_line {
            Some(line) => Some(line),
            None if given.is_empty() => {
                let line = sample.best_match(expected).map(|(_, line)| line).or(sample.first_full_line());
                Some(line.ok_or_else(|| error::invalid("the file is empty"))?)
            }
            None => sample.best_match(given).filter(|&(count, _)| count == given.len()).map(|(_, line)| line),
        };
        if let Some(line) = header_line {
            let mut header = Record::default();
            loop {
                if !sample.dialect.read(&mut self.lines, &mut header).map_err(unreadable)? {
                    return Err(error::invalid(format_args!(
                        "the file ends before its header, on line {line}"
                    )));
                }
                if header.line >= line {
                    break;
                }
                self.skipped_above_header += usize::from(!header.is_blank());
            }
            if let Some(fault) = &header.fault {
                return Err(error::invalid(format_args!("line {line}: {fault}")));
            }
            if header.raw.contains(&0) {
                return Err(error::invalid(format_args!(
                    "line {line} holds NUL bytes; if the file is UTF-16, pass --encoding utf-16le or utf-16be"
                )));
            }
            self.names = header.cells().map(|cell| cell.text.trim().to_owned()).collect();
            self.header = Some(header);
        }
        if !given.iter().all(|name| self.names.iter().any(|found| same_name(found, name))) {
            self.names = given.clone();
        }
        self.splitter = Splitter::Delimited {
            dialect: sample.dialect,
            width: self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1),
            header_is_quoted: self.header.as_ref().is_some_and(Record::is_all_quoted),
        };
        Ok(())
    }

    /// A name for each cell, empty for one that has none. In JSON Lines they grow as new keys are met.
    pub fn names(&self) -> &[String] {
        match &self.splitter {
            Splitter::Delimited { .. } => &self.names,
            Splitter::Json(keys) => keys.names(),
        }
    }

    /// Whether the user wants this column imported.
    pub fn is_picked(&self, name: &str) -> bool {
        !name.is_empty()
            && (self.picked.is_empty() || self.picked.iter().any(|picked| same_name(picked, name)))
    }

    /// None for JSON Lines.
    pub fn dialect(&self) -> Option<Dialect> {
        match self.splitter {
            Splitter::Delimited { dialect, .. } => Some(dialect),
            Splitter::Json(_) => None,
        }
    }

    pub fn header(&self) -> Option<&Record> {
        self.header.as_ref()
    }

    /// Lines with text in them, such as a title.
    pub fn skipped_above_header(&self) -> usize {
        self.skipped_above_header
    }

    /// The first records, which `read` will still return.
    pub fn preview(&self) -> impl Iterator<Item = &Record> {
        self.preview.iter()
    }

    /// Reads the next record that is not blank. False at the end of the input.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        match self.preview.pop_front() {
            Some(next) => {
                *record = next;
                Ok(true)
            }
            None => self.split_next(record).map_err(unreadable),
        }
    }

    fn split_next(&mut self, record: &mut Record) -> io::Result<bool> {
        loop {
            match &mut self.splitter {
                Splitter::Json(keys) => {
                    if !self.lines.start(record)? {
                        return Ok(false);
                    }
                    if record.raw.trim_ascii().is_empty() {
                        continue;
                    }
                    keys.split(record);
                }
                &mut Splitter::Delimited { dialect, width, header_is_quoted } => {
                    if !dialect.read(&mut self.lines, record)? {
                        return Ok(false);
                    }
                    // Where every cell has quotes they mark nothing, so `""` is an empty cell like any other.
                    if header_is_quoted && record.is_all_quoted() {
                        for (span, form) in &mut record.spans {
                            if record.text[span.clone()].trim().len() == span.len() {
                                *form = Form::Bare;
                            }
                        }
                    }
                    if record.is_blank() {
                        continue;
                    }
                    check_width(record, width, dialect);
                }
            }
            if self.is_transcoded && record.text.contains(char::REPLACEMENT_CHARACTER) {
                record.fail("some bytes are not valid in the encoding that --encoding names");
            }
            return Ok(true);
        }
    }
}

fn check_width(record: &mut Record, width: usize, dialect: Dialect) {
    let found = record.width();
    if record.fault.is_some() {
    } else if found < width {
        record.fail(format!("the row has {found} of the {width} cells that are expected"));
    } else if record.cells().skip(width).any(|cell| !cell.text.is_empty()) {
        let delimiter = char::from(dialect.delimiter);
        record.fail(format!(
            "the row has {found} cells, but there are names for {width}; a value with {delimiter:?} in it needs quotes"
        ));
    }
}

fn starts_as_json(head: &[u8]) -> bool {
    let is_aside = |line: &&[u8]| ["//", "#", "```"].iter().any(|mark| line.starts_with(mark.as_bytes()));
    let asides: usize =
        head.split_inclusive(|&byte| byte == b'\n').take_while(is_aside).map(<[u8]>::len).sum();
    let head = head[asides..].trim_ascii_start();
    let object = head.strip_prefix(b"[").map_or(head, <[u8]>::trim_ascii_start);
    object.strip_prefix(b"{").is_some_and(|rest| matches!(rest.trim_ascii_start().first(), Some(b'"' | b'}')))
}

fn decode<'a>(input: impl Read + 'a, label: Option<&str>) -> Result<Box<dyn Read + 'a>> {
    let unknown =
        |label| error::config(format_args!("{label:?} is not an encoding; one example is windows-1252"));
    let encoding = label.map(|label| Encoding::for_label(label.as_bytes()).ok_or_else(|| unknown(label)));
    let (magic, mut input) = peek(input, GZIP_MAGIC.len() as u64)?;
    if magic == GZIP_MAGIC {
        input = Box::new(MultiGzDecoder::new(input));
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(Box::new(decoder.encoding(encoding.transpose()?).utf8_passthru(true).strip_bom(true).build(input)))
}

/// The first bytes of a stream, and the whole stream.
fn peek<'a>(mut input: impl Read + 'a, bytes: u64) -> Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut head = Vec::new();
    input.by_ref().take(bytes).read_to_end(&mut head).map_err(unreadable)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

fn unreadable(cause: io::Error) -> Error {
    error::new(ErrorKind::Io, format_args!("cannot read the file: {cause}"))
}
