//! Formats rows as CSV or JSON Lines, in the form that import reads back.

use super::delimited::{Dialect, needs_apostrophe};
use super::output::{write_json, write_text};
use crate::query::ColumnSpec;
use crate::types::{self, DataType};

#[derive(Clone, Debug)]
pub enum RecordFormat {
    Delimited {
        dialect: Dialect,
        null: String,
        /// Put an apostrophe before text that a spreadsheet would run as a formula.
        for_spreadsheet: bool,
    },
    JsonLines,
}

impl RecordFormat {
    pub fn csv(for_spreadsheet: bool) -> Self {
        let dialect = Dialect { delimiter: b',', quote: Some(b'"'), escape: None };
        Self::Delimited { dialect, null: String::new(), for_spreadsheet }
    }
}

/// Formats one row at a time into a buffer that it reuses. The lines have no line break at their end.
pub struct RecordWriter {
    format: RecordFormat,
    line: String,
    cell: String,
}

impl RecordWriter {
    pub fn new(format: RecordFormat) -> Self {
        Self { format, line: String::new(), cell: String::new() }
    }

    /// The line of column names. JSON Lines has no such line.
    pub fn header(&mut self, columns: &[ColumnSpec]) -> Option<&str> {
        let names = columns.iter().map(|column| (&DataType::Text, Some(column.name.as_bytes())));
        matches!(self.format, RecordFormat::Delimited { .. }).then(|| self.delimited(names))
    }

    pub fn row(&mut self, columns: &[ColumnSpec], values: &[Option<&[u8]>]) -> &str {
        if matches!(self.format, RecordFormat::Delimited { .. }) {
            return self
                .delimited(columns.iter().map(|column| &column.data_type).zip(values.iter().copied()));
        }
        self.line.clear();
        for (column, value) in columns.iter().zip(values) {
            self.line.push(if self.line.is_empty() { '{' } else { ',' });
            types::write_json_string(&column.name, &mut self.line);
            self.line.push(':');
            write_json(&column.data_type, *value, &mut self.line);
        }
        self.line.push('}');
        &self.line
    }

    fn delimited<'a>(
        &mut self,
        values: impl ExactSizeIterator<Item = (&'a DataType, Option<&'a [u8]>)>,
    ) -> &str {
        self.line.clear();
        let RecordFormat::Delimited { dialect, null, for_spreadsheet } = &self.format else { return "" };
        let is_alone = values.len() == 1;
        for (index, (data_type, value)) in values.enumerate() {
            if index > 0 {
                self.line.push(char::from(dialect.delimiter));
            }
            let Some(wire) = value else {
                self.line.push_str(null);
                continue;
            };
            self.cell.clear();
            write_text(data_type, wire, &mut self.cell);
            let is_text = matches!(data_type, DataType::Text | DataType::Ascii);
            if *for_spreadsheet && is_text && needs_apostrophe(&self.cell) {
                self.cell.insert(0, '\'');
            }
            // Import guesses the delimiter, and a file of one column never shows the real one. So a cell is
            // quoted if it contains a character that could be taken for it.
            let likely = self.cell.bytes().find(|byte| is_alone && b",;|\t".contains(byte));
            Dialect { delimiter: likely.unwrap_or(dialect.delimiter), ..*dialect }.write(
                &self.cell,
                null,
                &mut self.line,
            );
        }
        &self.line
    }
}
