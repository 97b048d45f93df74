//! Turns records into encoded rows, and refuses any that would not reach the table whole.
//!
//! A row is refused if a value does not fit its column, if it has a value for a column that the table lacks,
//! or if it would overwrite another row of the same input.

use super::keys::KeyTracker;
use super::names::nearest;
use super::{EncodedRow, Profiler, Reader, Record, RowEncoder, excerpt};
use crate::error::Result;
use crate::types::DataType;

pub struct RowChecker {
    encoder: RowEncoder,
    profiler: Profiler,
    ignores_unknown_columns: bool,
    /// How many of the input's columns have been offered to the encoder.
    connected: usize,
    /// The input's columns that match no column of the table.
    unknown: Vec<usize>,
    /// It is `None` if repeated keys need not be found.
    keys: Option<KeyTracker>,
}

impl RowChecker {
    pub fn new(encoder: RowEncoder, profiler: Profiler, ignores_unknown_columns: bool) -> Self {
        let has_counters = encoder.targets().iter().any(|column| column.data_type == DataType::Counter);
        let keys = (!has_counters).then(|| KeyTracker::new(encoder.targets()));
        Self { encoder, profiler, ignores_unknown_columns, connected: 0, unknown: Vec::new(), keys }
    }

    pub fn allow_repeats(&mut self) {
        self.keys = None;
    }

    /// Refuses a repeated key when it comes, and not at the end, which a pipe may never reach.
    pub fn refuse_repeats_at_once(&mut self) {
        self.keys.iter_mut().for_each(KeyTracker::remember_recent);
    }

    /// Whether the table's key takes each row's line number. That depends on whether the input has a `_line`
    /// column of its own, so its columns are matched first.
    pub fn is_keyed_by_line(&mut self, reader: &Reader) -> bool {
        self.connect_new_columns(reader);
        self.encoder.is_keyed_by_line()
    }

    /// Encodes the record that the reader gave last. The inner error says why the row is bad. `left_out` is told once of each
    /// unknown column that is ignored.
    pub fn check(
        &mut self,
        reader: &Reader,
        record: &Record,
        row: &mut EncodedRow,
        mut left_out: impl FnMut(&str),
    ) -> Result<Result<(), String>> {
        self.connect_new_columns(reader);
        while let Some(&index) = self.unknown.iter().find(|&&index| !record.cell(index).is_empty()) {
            let name = &*reader.names()[index];
            if !self.ignores_unknown_columns {
                return Ok(Err(format!("{}: {}", record.position, unknown_columns(&[name], &self.encoder))));
            }
            left_out(name);
            self.unknown.retain(|&other| other != index);
        }
        if let Err(reason) = self.encoder.encode(record, row) {
            return Ok(Err(reason));
        }
        let Some(keys) = &mut self.keys else { return Ok(Ok(())) };
        let repeated = keys.add(self.encoder.targets(), row, record.position)?;
        Ok(repeated.map_or(Ok(()), |earlier| Err(keys.refusal(earlier, record.position.number))))
    }

    /// Matches the input's new columns with the table's. JSON may bring a new one on any line.
    fn connect_new_columns(&mut self, reader: &Reader) {
        for (index, name) in reader.names().iter().enumerate().skip(self.connected) {
            let (parse_options, stated_type) =
                (self.profiler.parse_options(index), reader.stated_type(index));
            if reader.is_picked(name)
                && self.encoder.connect(index, name, &parse_options, stated_type).is_none()
            {
                self.unknown.push(index);
            }
        }
        self.connected = reader.names().len();
    }

    /// After the last row: how many rows have the key of an earlier one, and the refusal of the first.
    pub fn find_repeats(&mut self) -> Result<Option<(u64, String)>> {
        let Some(mut keys) = self.keys.take() else { return Ok(None) };
        Ok(keys
            .finish()?
            .map(|repeats| (repeats.rows, keys.refusal(repeats.first_lines.0, repeats.first_lines.1))))
    }
}

/// Names the first few of the input's columns that the table lacks, each with the column that was likely meant.
pub fn unknown_columns(names: &[&str], encoder: &RowEncoder) -> String {
    let described = names.iter().take(10).map(|name| {
        let likely = nearest(name, encoder.targets().iter().map(|column| &*column.name));
        excerpt(name) + &likely.map(|likely| format!(" (did you mean {likely}?)")).unwrap_or_default()
    });
    let more = if names.len() > 10 { format!(" and {} more", names.len() - 10) } else { String::new() };
    format!(
        "the table has no column for {}{more}; add one, or pass --ignore-unknown-columns to leave the values out",
        Vec::from_iter(described).join(", ")
    )
}
