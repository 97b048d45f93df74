//! What is known before a file is opened: the user's options for its format, and the table's columns.

use super::names::same_name;
use super::target::{LINE_COLUMN, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// CSV, TSV and the like.
    Delimited,
    /// The text that Postgres' `COPY` writes: tabs, no quotes, and backslash escapes.
    Postgres,
    Json,
    Parquet,
}

/// What the user says of a file's format. Whatever is `None` is detected from the start of the file.
#[derive(Clone, Debug, Default)]
pub struct FormatOptions {
    pub format: Option<Format>,
    pub encoding: Option<String>,
    pub delimiter: Option<u8>,
    /// `Some(None)` says that the file uses no quotes.
    pub quote: Option<Option<u8>>,
    pub escape: Option<u8>,
    pub header_line: Option<u64>,
    /// The names from `--columns`. If the header has them all, they select the columns to import. Otherwise
    /// they name the cells of each row, in order.
    pub columns: Vec<String>,
    /// The path of keys that leads to the array of records in a JSON document. An empty path says that each
    /// object is itself a record.
    pub records: Option<Vec<String>>,
    /// Whether to keep the `'` that export puts before text that looks like a formula.
    pub keeps_apostrophes: bool,
    /// Whether JSON gets no preview, from which its dates and numbers could be understood.
    pub skips_json_preview: bool,
}

impl FormatOptions {
    /// Takes a path such as `data.items`, or `.` for the empty one.
    pub fn set_records(&mut self, path: &str) {
        self.records = Some(path.split('.').filter(|key| !key.is_empty()).map(String::from).collect());
    }
}

pub fn parse_character(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if byte != b'\n' && byte != b'\r' => Ok(byte),
        _ => Err("expected one ASCII character, or the word tab"),
    }
}

/// The columns that the file is expected to have. Readers use them to tell a header from a title line, and a
/// JSON record from an object that only wraps the records.
#[derive(Clone, Debug, Default)]
pub struct ExpectedColumns {
    /// All of the table's columns, if it exists. Otherwise those that the user has named.
    pub columns: Vec<String>,
    /// The columns of the primary key that the file must have.
    pub key: Vec<String>,
    pub is_new_table: bool,
}

impl ExpectedColumns {
    /// Those of a table that exists.
    pub fn of(columns: &[Target]) -> Self {
        let key = columns.iter().filter(|column| column.is_key() && column.name != LINE_COLUMN);
        let name = |column: &Target| column.name.clone();
        Self {
            columns: columns.iter().map(name).collect(),
            key: key.map(name).collect(),
            is_new_table: false,
        }
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| same_name(column, name))
    }
}
