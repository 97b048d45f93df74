//! Converts records into the bound values of an `INSERT`.
//!
//! The caller first connects each column of the file to the table by name. The encoder then fills an
//! [`EncodedRow`] from each record, or says why the record cannot be a row.
//!
//! A *position column* is a column of the table that takes the record's position when the input has no column
//! of that name: `_line` for a file, and `_partition` and `_offset` for a stream.

use std::fmt::Write;

use jiff::tz::TimeZone;

use super::convert::ParseOptions;
use super::input_column::{InputColumn, find_value};
use super::names::same_name;
use super::record::{Cell, Form, Record};
use super::target::{CellTime, LINE_COLUMN, Role, Target, TimeColumns};
use super::{EncodedRow, RecordError, ValueError};
use crate::types::{self, DataType};

// These are the server's limits. Rows are checked against them here too, so that a bad file is refused before
// any of it is written.
pub const TTL_SECONDS_MAX: i64 = 630_720_000;
const KEY_BYTES_MAX: usize = u16::MAX as usize;
const ROW_BYTES_MAX: usize = 60 << 20;
const VALUE_BYTES_MAX: usize = 16 << 20;

#[derive(Clone)]
pub struct RowEncoder {
    targets: Vec<Target>,
    stamps: TimeColumns,
    /// For each value of an encoded row, the file's columns that can give it. There may be several, because
    /// JSON objects can spell one key in different ways.
    inputs: Vec<Vec<InputColumn>>,
    /// The names that make a column a position column.
    position_columns: &'static [&'static str],
    position_parse_options: ParseOptions,
    /// A buffer in which a position is written as text, so that it converts to any type as a cell does.
    position_text: String,
    partition_columns: usize,
    key_columns: usize,
    /// The partition key of the row that `encode` gave last.
    last_partition: Vec<u8>,
}

impl RowEncoder {
    /// `targets` must start with the columns of the primary key, in order.
    pub fn new(targets: Vec<Target>, stamps: TimeColumns) -> Self {
        Self::with_position_columns(&[LINE_COLUMN], targets, stamps)
    }

    pub(super) fn with_position_columns(
        position_columns: &'static [&str],
        targets: Vec<Target>,
        stamps: TimeColumns,
    ) -> Self {
        Self {
            inputs: vec![Vec::new(); targets.len() + 2],
            partition_columns: targets.iter().filter(|target| target.role == Role::PartitionKey).count(),
            key_columns: targets.iter().filter(|target| target.is_key()).count(),
            targets,
            stamps,
            position_columns,
            position_parse_options: ParseOptions::in_zone(TimeZone::UTC),
            position_text: String::new(),
            last_partition: Vec::new(),
        }
    }

    pub fn targets(&self) -> &[Target] {
        &self.targets
    }

    /// Connects the file's column at `index` to everything that takes this name: a column of the table, the
    /// write time, the TTL or a cell's time. Returns the type that its cells are read as, or `None` if
    /// nothing takes it.
    pub fn connect(
        &mut self,
        index: usize,
        name: &str,
        parse_options: &ParseOptions,
        stated_type: Option<&DataType>,
    ) -> Option<DataType> {
        let (count, target) = (self.targets.len(), self.find(name));
        let stamp =
            |from: &Option<String>, slot| from.as_ref().filter(|from| same_name(from, name)).and(Some(slot));
        let write_time = stamp(&self.stamps.write_time_from, count);
        let ttl = stamp(&self.stamps.ttl_from, count + 1);
        let cell_time =
            CellTime::parse(name).filter(|_| target.or(write_time).is_none()).and_then(|(kind, of)| {
                let has_times = |target: &Target| !target.is_key() && target.data_type != DataType::Counter;
                Some((kind, self.find(of).filter(|&column| has_times(&self.targets[column]))?))
            });
        if cell_time.is_some() {
            self.inputs.resize(CellTime::Written.index(count, count), Vec::new());
        }
        let cell_slot = cell_time.map(|(kind, column)| kind.index(column, count));
        for slot in [target, write_time, ttl, cell_slot].into_iter().flatten() {
            let (parse_options, stated_type) = (parse_options.clone(), stated_type.cloned());
            let is_verbatim = self.targets.get(slot).is_some_and(|target| {
                use DataType::*;
                matches!(target.data_type, Int | BigInt | Double | Timestamp)
                    && stated_type.as_ref() == Some(&target.data_type)
            });
            self.inputs[slot].push(InputColumn {
                index,
                name: name.into(),
                parse_options,
                stated_type,
                is_verbatim,
            });
        }
        (target.map(|target| self.targets[target].data_type.clone()))
            .or(write_time.and(Some(DataType::Timestamp)))
            .or(ttl.and(Some(DataType::Int)))
            .or(cell_time.map(|(kind, _)| kind.data_type(false)))
    }

    /// The index of the table's column for this name. A position column must match exactly, so that a file's
    /// `line` is not taken for `_line`.
    fn find(&self, name: &str) -> Option<usize> {
        let exact = self.targets.iter().position(|target| target.name == name);
        let near = |target: &Target| !self.is_position_column(target) && same_name(&target.name, name);
        exact.or_else(|| self.targets.iter().position(near))
    }

    /// The table's columns that get no value from the file, apart from position columns.
    pub fn unfed(&self) -> impl Iterator<Item = &Target> {
        let unfed = self.targets.iter().zip(&self.inputs).filter(|(_, inputs)| inputs.is_empty());
        unfed.map(|(target, _)| target).filter(|target| !self.is_position_column(target))
    }

    /// Whether the primary key includes the line number. Rows from different files may then collide.
    pub fn is_keyed_by_line(&self) -> bool {
        let mut key = self.targets.iter().zip(&self.inputs).take(self.key_columns);
        key.any(|(target, inputs)| inputs.is_empty() && self.is_position_column(target))
    }

    fn is_position_column(&self, target: &Target) -> bool {
        self.position_columns.contains(&&*target.name)
    }

    /// Replaces `row` with the values of this record. The error gives the line, the column and the value.
    pub fn encode(&mut self, record: &Record, row: &mut EncodedRow) -> Result<(), String> {
        let encoded = self.encode_row(record, &[record.position.number as i64], row);
        encoded.map_err(|error| error.at(record.position))?;
        row.values(0, self.partition_columns - 1).clone_into(&mut self.last_partition);
        Ok(())
    }

    /// `position` has one number for each name in `position_columns`.
    pub(super) fn encode_row(
        &mut self,
        record: &Record,
        position: &[i64],
        row: &mut EncodedRow,
    ) -> Result<(), RecordError> {
        debug_assert_eq!(position.len(), self.position_columns.len());
        if let Some(fault) = &record.fault {
            return Err(RecordError { column: None, reason: fault.clone() });
        }
        row.clear();
        self.encode_targets(record, position, row)?;
        self.check_key(record, row)?;
        row.push(self.stated_write_time(record)?.map(i64::to_be_bytes).as_ref().map(|time| &time[..]));
        row.push(self.ttl(record)?.map(u32::to_be_bytes).as_ref().map(|ttl| &ttl[..]));
        self.encode_cell_times(record, row)?;
        debug_assert_eq!(row.count(), self.inputs.len());
        self.check_sizes(row)
    }

    fn encode_targets(
        &mut self,
        record: &Record,
        position: &[i64],
        row: &mut EncodedRow,
    ) -> Result<(), RecordError> {
        for (target, inputs) in self.targets.iter().zip(&self.inputs) {
            if inputs.is_empty()
                && let Some(at) = self.position_columns.iter().position(|name| *name == target.name)
            {
                self.position_text.clear();
                let _ = write!(self.position_text, "{}", position[at]);
                let cell = Cell { text: &self.position_text, form: Form::Bare };
                let converted =
                    row.push_with(|out| self.position_parse_options.convert(cell, &target.data_type, out));
                converted.map_err(|error| error.in_cell(&target.name, cell.text))?;
                continue;
            }
            let is_counter = matches!(target.data_type, DataType::Counter);
            // Each row of a partition shows its static counters, which must be added only once.
            let is_repeated = is_counter
                && target.role == Role::Static
                && row.values(0, self.partition_columns - 1) == self.last_partition;
            let is_mentioned = || inputs.iter().any(|input| record.cell(input.index).form != Form::Absent);
            match find_value(inputs, record, &target.data_type)?.filter(|_| !is_repeated) {
                Some((input, cell)) => {
                    row.push_with(|out| input.convert(record, cell, &target.data_type, out))?;
                }
                // Only a regular column is set to null. A static column is often given on one row of its
                // partition and left empty on the others, where a null would delete it.
                None if target.role == Role::Regular && !is_counter && is_mentioned() => row.push_null(),
                None => row.push(None),
            }
        }
        Ok(())
    }

    fn encode_cell_times(&self, record: &Record, row: &mut EncodedRow) -> Result<(), RecordError> {
        let slots = self.inputs[self.targets.len() + 2..].iter().zip(CellTime::ALL.into_iter().cycle());
        for (inputs, kind) in slots {
            let Some((input, cell)) = find_value(inputs, record, &DataType::BigInt)? else {
                row.push(None);
                continue;
            };
            let has_elements =
                input.wire(record, cell).map_or(cell.text.starts_with('{'), |it| !it.0.is_scalar());
            row.push_with(|out| input.convert(record, cell, &kind.data_type(has_elements), out))?;
        }
        Ok(())
    }

    /// Fails if a column of the primary key has no value. A row with only static values may lack its
    /// clustering key, because that is how export writes a partition with no rows.
    fn check_key(&self, record: &Record, row: &EncodedRow) -> Result<(), RecordError> {
        let Some(index) = (0..self.key_columns).find(|&index| row.value(index).is_none()) else {
            return Ok(());
        };
        let missing = &self.targets[index];
        let has = |role| {
            self.targets.iter().enumerate().any(|(at, target)| target.role == role && row.value(at).is_some())
        };
        if missing.role == Role::Clustering
            && has(Role::Static)
            && !has(Role::Clustering)
            && !has(Role::Regular)
        {
            return Ok(());
        }
        let text = self.inputs[index].first().map_or("", |input| record.cell(input.index).text);
        Err(ValueError::wrong("is no value, and a column of the key needs one").in_cell(&missing.name, text))
    }

    fn check_sizes(&self, row: &EncodedRow) -> Result<(), RecordError> {
        let refuse = |reason| Err(RecordError { column: None, reason });
        let length = |index| row.value(index).map_or(0, <[u8]>::len);
        if self.partition_columns == 1 && length(0) == 0 {
            return refuse("a partition key cannot be empty".into());
        }
        if row.bytes().len() <= KEY_BYTES_MAX {
            return Ok(());
        }
        // A composite partition key stores two bytes of length and an end byte with each component.
        let framing = if self.partition_columns > 1 { 3 * self.partition_columns } else { 0 };
        let sizes = [
            (
                "the partition key",
                (0..self.partition_columns).map(length).sum::<usize>() + framing,
                KEY_BYTES_MAX,
            ),
            (
                "the clustering key",
                (self.partition_columns..self.key_columns).map(length).sum(),
                KEY_BYTES_MAX,
            ),
            ("a value", (0..self.targets.len()).map(length).max().unwrap_or(0), VALUE_BYTES_MAX),
            ("the row", row.bytes().len(), ROW_BYTES_MAX),
        ];
        match sizes.into_iter().find(|(_, bytes, limit)| bytes > limit) {
            Some((what, bytes, limit)) => {
                refuse(format!("{what} has {bytes} bytes, and the limit is {limit}"))
            }
            None => Ok(()),
        }
    }

    fn stated_write_time(&self, record: &Record) -> Result<Option<i64>, RecordError> {
        let Some(from) = &self.stamps.write_time_from else { return Ok(None) };
        let Some((input, cell)) = find_value(&self.inputs[self.targets.len()], record, &DataType::Timestamp)?
        else {
            let reason = "there is no value to take the write time from".into();
            return Err(RecordError { column: Some(from.clone()), reason });
        };
        let nanos = match input.wire(record, cell) {
            Some((DataType::Timestamp, wire)) => {
                Ok(i128::from(types::integer(wire).unwrap_or(0)) * 1_000_000)
            }
            Some(_) => {
                input.parse_options.instant(Cell { text: &input.text(record, cell), form: Form::Json })
            }
            None => input.parse_options.instant(cell),
        };
        let micros = nanos.and_then(|nanos| {
            (i64::try_from(nanos.div_euclid(1000)).ok().filter(|&micros| micros != i64::MIN))
                .ok_or_else(|| ValueError::wrong("is out of range for a write time"))
        });
        micros.map(Some).map_err(|error| error.in_cell(&input.name, &input.text(record, cell)))
    }

    fn ttl(&self, record: &Record) -> Result<Option<u32>, RecordError> {
        let Some((input, cell)) = find_value(&self.inputs[self.targets.len() + 1], record, &DataType::Int)?
        else {
            return Ok(None);
        };
        let mut wire = Vec::new();
        let converted = input.convert(record, cell, &DataType::BigInt, &mut wire).ok();
        let seconds =
            converted.and(types::integer(&wire)).filter(|seconds| (0..=TTL_SECONDS_MAX).contains(seconds));
        seconds.map(|seconds| Some(seconds as u32)).ok_or_else(|| {
            let error =
                ValueError::wrong(format_args!("is not a TTL, which is 0 to {TTL_SECONDS_MAX} seconds"));
            error.in_cell(&input.name, &input.text(record, cell))
        })
    }
}
