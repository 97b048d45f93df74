//! Turns CSV, JSON and Parquet into rows for `lastn import`, HTTP and Kafka streams. It also writes values as
//! text, JSON and Parquet for `lastn export`, in forms that import reads back unchanged.
//!
//! An import has three steps:
//!
//! 1. A [`Reader`] splits the file into [`Record`]s, whose cells are not yet converted.
//! 2. A [`Profiler`] looks at many records to learn how each column writes its numbers and dates (its
//!    [`ParseOptions`]) and, for a new table, which type it needs.
//! 3. A [`RowEncoder`] converts each record into the bound values of an `INSERT`, and a [`RowChecker`] refuses
//!    those that would lose data.
//!
//! In this module a *cell* is one field of a record, as in a spreadsheet. *Wire* bytes are a value as the
//! native protocol encodes it.
//!
//! Nothing is guessed. A value with two readings, such as the date `01/02/2026`, is refused unless other
//! values in the file or a flag from the user settle which is meant.

mod body;
mod cast;
mod check;
mod convert;
mod decode;
mod delimited;
mod encoded;
mod event;
mod format;
mod input_column;
mod json;
mod keys;
mod names;
mod number;
mod output;
mod parquet;
mod profiler;
mod reader;
mod record;
mod repeats;
mod rows;
mod target;
mod writer;

use std::fmt::{self, Display};

pub use body::{BodyOptions, insert_records};
pub use check::{RowChecker, unknown_columns};
pub use convert::{EpochUnit, ParseOptions};
pub use decode::{check_trial_inflation, inflate};
pub use delimited::{Dialect, needs_apostrophe};
pub use encoded::EncodedRow;
pub use event::EventEncoder;
pub use format::{ExpectedColumns, Format, FormatOptions, parse_character};
pub use keys::temporary_file_failure;
pub use names::{nearest, same_name};
pub use number::DecimalMark;
pub use output::{write_json, write_text};
pub use parquet::{ParquetSchema, ParquetWriter, starts_as_parquet};
pub use profiler::{Profiler, looks_like_data};
pub use reader::Reader;
pub use record::{Cell, Form, Position, Record};
pub use repeats::{RepeatedKeys, Repeats, fingerprint};
pub use rows::{RowEncoder, TTL_SECONDS_MAX};
pub use target::{CellTime, LINE_COLUMN, Role, Target, TimeColumns};
pub use writer::{RecordFormat, RecordWriter};

pub use crate::types::time::DateOrder;
use crate::types::time::TimeError;

/// Why a cell cannot be converted. The message is the end of a sentence that starts with the cell's text, as
/// in `"abc" is not a number`.
#[derive(Debug, PartialEq, Eq)]
pub enum ValueError {
    /// The text is not a value of the type.
    Wrong(String),
    /// The text has two readings. The message names the flag that picks one.
    Ambiguous(String),
}

impl ValueError {
    #[cold]
    fn wrong(reason: impl Display) -> Self {
        Self::Wrong(reason.to_string())
    }

    /// Adds the name of the column and the text of the cell.
    fn in_cell(&self, column: &str, text: &str) -> RecordError {
        RecordError { column: Some(column.into()), reason: format!("{} {self}", excerpt(text)) }
    }
}

impl From<TimeError> for ValueError {
    fn from(error: TimeError) -> Self {
        match error {
            TimeError::Wrong(reason) => Self::Wrong(reason),
            TimeError::Ambiguous(reason) => Self::Ambiguous(reason),
        }
    }
}

/// Why a record cannot become a row.
struct RecordError {
    column: Option<String>,
    reason: String,
}

impl RecordError {
    /// The whole message, starting with the line or record number.
    fn at(&self, position: Position) -> String {
        format!("{position}{} {self}", if self.column.is_some() { ',' } else { ':' })
    }
}

impl Display for RecordError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.column {
            Some(column) => write!(f, "column {}: {}", column.escape_debug(), self.reason),
            None => f.write_str(&self.reason),
        }
    }
}

impl Display for ValueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Wrong(reason) | Self::Ambiguous(reason)) = self;
        f.write_str(reason)
    }
}

/// Makes text from a file safe to show in a message: it is quoted and shortened, and its control characters
/// are escaped.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
