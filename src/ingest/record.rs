//! One row of a file, split into cells that are still text.

use std::io::{self, BufRead};
use std::ops::Range;

/// Bounds the memory that an unclosed quote, or a file with no line ends, can take.
pub const RECORD_BYTES_MAX: usize = 64 << 20;

pub(super) const NOT_UTF8: &str =
    "the text is not UTF-8; name the file's encoding, as in --encoding windows-1252";

/// How a cell was written, which decides how literally it is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// Spaces around it mean nothing, and it is missing when empty.
    #[default]
    Bare,
    /// Exactly this text, even when empty.
    Quoted,
    /// JSON other than a string: no local habits apply to its numbers.
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    pub text: &'a str,
    pub form: Form,
}

impl Cell<'_> {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.form != Form::Quoted
    }
}

/// Reused from row to row, so that reading allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// Where the record starts, from 1.
    pub line: u64,
    /// As it stood in the file, without its last line end.
    pub raw: Vec<u8>,
    /// Why it could not be split. Its cells then mean nothing.
    pub fault: Option<String>,
    pub(super) text: String,
    pub(super) spans: Vec<(Range<usize>, Form)>,
}

/// As `str::trim`, which decodes characters even where there is plainly nothing to take off.
#[inline]
pub(super) fn trim(text: &str) -> &str {
    let ends = [text.as_bytes().first(), text.as_bytes().last()];
    if ends.iter().flatten().all(|byte| byte.is_ascii_graphic()) { text } else { text.trim() }
}

impl Record {
    pub fn cell(&self, index: usize) -> Cell<'_> {
        let (span, form) = self.spans.get(index).cloned().unwrap_or_default();
        let text = &self.text[span];
        Cell { text: if form == Form::Bare { trim(text) } else { text }, form }
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.width()).map(|index| self.cell(index))
    }

    pub fn width(&self) -> usize {
        self.spans.len()
    }

    pub(super) fn is_blank(&self) -> bool {
        self.fault.is_none() && self.cells().all(|cell| cell.is_empty())
    }

    pub(super) fn is_all_quoted(&self) -> bool {
        self.cells().all(|cell| cell.form == Form::Quoted || cell.is_empty())
    }

    pub(super) fn restart(&mut self, line: u64) {
        self.line = line;
        self.raw.clear();
        self.fault = None;
        self.text.clear();
        self.spans.clear();
    }

    pub(super) fn fail(&mut self, fault: impl Into<String>) {
        self.spans.clear();
        self.fault = Some(fault.into());
    }
}

/// Splits bytes at LF, CRLF or CR, and counts the lines.
pub(super) struct Lines<R> {
    input: R,
    pub count: u64,
    /// What ended the last line.
    pub ending: &'static [u8],
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, count: 0, ending: b"" }
    }

    /// Starts `record` afresh with the next line. False at the end of the input.
    pub fn start(&mut self, record: &mut Record) -> io::Result<bool> {
        record.restart(self.count + 1);
        self.extend(record)
    }

    /// Appends the next line, without its end, to the record's raw bytes.
    pub fn extend(&mut self, record: &mut Record) -> io::Result<bool> {
        let start = record.raw.len();
        self.ending = loop {
            if record.raw.len() > RECORD_BYTES_MAX {
                return Err(io::Error::other(format!(
                    "the row on line {} is over {} MiB; is a quote left open?",
                    record.line,
                    RECORD_BYTES_MAX >> 20
                )));
            }
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                if record.raw.len() == start {
                    return Ok(false);
                }
                break b"";
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', buffer) else {
                let taken = buffer.len();
                record.raw.extend_from_slice(buffer);
                self.input.consume(taken);
                continue;
            };
            let is_feed = buffer[end] == b'\n';
            record.raw.extend_from_slice(&buffer[..end]);
            self.input.consume(end + 1);
            if is_feed {
                break b"\n";
            }
            if self.input.fill_buf()?.first() != Some(&b'\n') {
                break b"\r";
            }
            self.input.consume(1);
            break b"\r\n";
        };
        self.count += 1;
        Ok(true)
    }
}
