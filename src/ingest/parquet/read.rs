//! Reads a Parquet file's rows as records. It decodes a small batch of rows at a time, from one row group
//! after another.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use jiff::tz::TimeZone;
use parquet::column::reader::get_column_reader;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::Length;
use parquet::file::serialized_reader::SerializedPageReader;

use super::arrow::{self, PandasMetadata, RangeIndex};
use super::assemble::{self, Assembler, Field, NO_VALUE, Parts};
use super::leaf::{LeafCursor, LeafType, PhysicalValue};
use super::pages::{CheckedFile, CheckedPages, catch_panic, damaged, read_footer};
use super::scales::{self, ScaleReader};
use super::{TYPES_KEY, WRITER};
use crate::error::{self, Error, Result};
use crate::ingest::decode::{check_inflation, unreadable};
use crate::ingest::record::{Form, Position, Record};
use crate::ingest::{ExpectedColumns, excerpt, same_name, write_json};
use crate::types::{DataType, write_json_string};

/// How many rows are decoded at once.
const BATCH_ROWS: usize = 512;

pub(in crate::ingest) struct ParquetReader {
    checked_file: Arc<CheckedFile>,
    metadata: Arc<ParquetMetaData>,
    /// The field that gives each cell of a record.
    fields: Vec<Field>,
    /// A pandas index that is described in the metadata and not stored. It gives the values of the last
    /// field.
    index: Option<RangeIndex>,
    names: Vec<String>,
    /// The CQL type of each column by name, if export wrote the file.
    original_types: HashMap<String, DataType>,
    zone: TimeZone,
    cursors: Vec<LeafCursor>,
    scales: HashMap<usize, ScaleReader>,
    next_group: usize,
    /// How many rows of the current row group are not yet decoded.
    rows_in_group: usize,
    /// How many rows are decoded and not yet read.
    rows_in_batch: usize,
    rows_read: u64,
}

impl ParquetReader {
    pub fn open(file: File, expected: &ExpectedColumns, picked: &[String], zone: &TimeZone) -> Result<Self> {
        let read = read_footer(&file, |metadata| {
            let schema = metadata.file_metadata().schema_descr();
            let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
            let units = pairs
                .find(|pair| pair.key == "ARROW:schema")
                .and_then(|pair| arrow::duration_units(pair.value.as_ref()?));
            let units = units.filter(|units| units.len() == schema.num_columns()).unwrap_or_default();
            Ok((assemble::fields(schema, &units)?, metadata))
        });
        let (outer_fields, metadata) = read.map_err(read_error)?;
        let (file_metadata, bytes) = (metadata.file_metadata(), file.len());
        let leaves = file_metadata.schema_descr().num_columns() as u64;
        check_inflation(bytes, file_metadata.num_rows().unsigned_abs().saturating_mul(leaves))
            .map_err(unreadable)?;
        let rows =
            metadata.row_groups().iter().try_fold(0i64, |sum, group| sum.checked_add(group.num_rows()));
        if rows != Some(file_metadata.num_rows()) || leaves == 0 {
            return Err(read_error(damaged("its row groups do not add up")));
        }
        let mut fields = Vec::new();
        let is_whole = |name: &str| {
            let is_picked = picked.iter().any(|picked| same_name(picked, name));
            is_picked
                || expected.has_column(name)
                || (expected.is_new_table && !is_path_to_key(name, expected))
        };
        for field in outer_fields {
            flatten(field, &is_whole, &mut fields);
        }
        let pairs = file_metadata.key_value_metadata().into_iter().flatten();
        let pairs: HashMap<_, _> =
            pairs.filter_map(|pair| Some((&*pair.key, pair.value.as_deref()?))).collect();
        let pandas = PandasMetadata::parse(pairs.get("pandas").copied());
        let has_field = |name: &str| fields.iter().any(|field| same_name(&field.name, name));
        let is_wanted = |name: &&str| {
            (picked.is_empty() || picked.iter().any(|picked| same_name(picked, name)))
                && (expected.is_new_table || expected.has_column(name))
        };
        if let Some(name) = pandas.periods().filter(is_wanted).find(|name| has_field(name)) {
            return Err(error::invalid(format_args!(
                "the column {} has pandas' periods, which the file holds as bare counts; convert them with \
                 to_timestamp() or astype(str) before saving, or pick the other columns with --columns",
                excerpt(name)
            )));
        }
        let index = pandas.named_range(file_metadata.num_rows()).filter(|(name, _)| !has_field(name));
        fields.extend(index.map(|(name, _)| Field {
            name: name.into(),
            data_type: DataType::BigInt,
            definition: 0,
            leaves: 0..1,
            parts: Parts::Leaf(LeafType::Signed { bytes: 8 }),
        }));
        // Our metadata is trusted only if export wrote this very file. Another program may have copied it
        // while it reordered the rows.
        let is_ours = file_metadata.created_by().is_some_and(|writer| writer.starts_with(WRITER));
        let scales = |leaf| Some((leaf, ScaleReader::new(pairs.get(&*scales::metadata_key(leaf))?)?));
        Ok(Self {
            checked_file: CheckedFile::new(file.into(), bytes).into(),
            names: fields.iter().map(|field| field.name.clone()).collect(),
            original_types: (pairs.get(TYPES_KEY).filter(|_| is_ours))
                .and_then(|json| serde_json::from_str(json).ok())
                .unwrap_or_default(),
            scales: (0..leaves as usize).filter(|_| is_ours).filter_map(scales).collect(),
            metadata: metadata.into(),
            fields,
            index: index.map(|(_, range)| range),
            zone: zone.clone(),
            cursors: Vec::new(),
            next_group: 0,
            rows_in_group: 0,
            rows_in_batch: 0,
            rows_read: 0,
        })
    }

    /// Returns a second reader of the same file, for the preview. This reader must not have read a row yet.
    pub fn restarted(&self) -> Self {
        Self {
            checked_file: CheckedFile::new(self.checked_file.file.clone(), self.checked_file.len()).into(),
            metadata: self.metadata.clone(),
            fields: self.fields.clone(),
            names: Vec::new(),
            original_types: HashMap::new(),
            zone: self.zone.clone(),
            scales: HashMap::new(),
            cursors: Vec::new(),
            ..*self
        }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn data_type(&self, index: usize) -> Option<&DataType> {
        self.fields.get(index).map(|field| &field.data_type)
    }

    pub fn has_submillisecond_times(&self, index: usize) -> bool {
        let parts = self.fields.get(index).map(|field| &field.parts);
        matches!(parts, Some(Parts::Leaf(LeafType::Timestamp { unit_nanos: ..1_000_000, .. })))
    }

    pub fn original_type(&self, index: usize) -> Option<&DataType> {
        self.original_types.get(self.names.get(index)?).or(self.data_type(index))
    }

    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        if self.rows_in_batch == 0 && !catch_panic(|| self.decode_batch()).map_err(read_error)? {
            return Ok(false);
        }
        (self.rows_in_batch, self.rows_read) = (self.rows_in_batch - 1, self.rows_read + 1);
        record.restart(Position { number: self.rows_read, is_line: false });
        let mut assembler =
            Assembler { cursors: &mut self.cursors, scales: &mut self.scales, zone: &self.zone, fault: None };
        let mut fault = None;
        for field in &self.fields[..self.fields.len() - usize::from(self.index.is_some())] {
            if let Err(reason) = add_cell(field, &mut assembler, record) {
                fault.get_or_insert_with(|| format!("in the column {}, {reason}", field.name.escape_debug()));
                record.push_text("", Form::Json);
            }
        }
        if let Some(index) = self.index {
            record.spans.push((record.wire.len()..record.wire.len() + 8, Form::Wire));
            record.wire.extend(index.value(self.rows_read - 1).to_be_bytes());
        }
        // `Record::fail` would clear the cells, which are needed to write the row to the file of rejects.
        record.fault = fault;
        Ok(true)
    }

    /// Decodes the next rows into the cursors. Returns false after the last row.
    fn decode_batch(&mut self) -> Result<bool, ParquetError> {
        while self.rows_in_group == 0 {
            let Some(group) = self.metadata.row_groups().get(self.next_group) else { return Ok(false) };
            (self.next_group, self.rows_in_group) = (self.next_group + 1, group.num_rows().try_into()?);
            self.cursors.clear();
            for chunk in group.columns() {
                let reader =
                    SerializedPageReader::new(self.checked_file.clone(), chunk, self.rows_in_group, None)?;
                let is_repeated = chunk.column_descr().max_rep_level() > 0;
                let pages = CheckedPages {
                    reader,
                    checked_file: self.checked_file.clone(),
                    is_repeated,
                    has_peeked: false,
                };
                self.cursors
                    .push(LeafCursor::new(get_column_reader(chunk.column_descr_ptr(), Box::new(pages))));
            }
            if self.cursors.len() != self.metadata.file_metadata().schema_descr().num_columns() {
                return Err(damaged("a row group lacks a column"));
            }
        }
        let rows = self.rows_in_group.min(BATCH_ROWS);
        for cursor in &mut self.cursors {
            // A dictionary can make one long value stand for any number of rows.
            self.checked_file.charge(cursor.fill(rows)? as u64)?;
        }
        (self.rows_in_group, self.rows_in_batch) = (self.rows_in_group - rows, rows);
        Ok(true)
    }

    /// Formats a record from this reader as a line of JSON.
    pub fn to_json(&self, record: &Record) -> String {
        let mut json = String::new();
        for (index, (field, cell)) in self.fields.iter().zip(record.cells()).enumerate() {
            json.push(if index == 0 { '{' } else { ',' });
            write_json_string(&field.name, &mut json);
            json.push(':');
            match cell.form {
                Form::Quoted => write_json_string(cell.text, &mut json),
                form => {
                    write_json(&field.data_type, (form == Form::Wire).then(|| record.wire(index)), &mut json)
                }
            }
        }
        json + "}"
    }
}

/// Adds the field's next value to the record. Strings become cells of text, so that they are converted by the
/// same rules as those of CSV and JSON.
#[inline]
fn add_cell(field: &Field, assembler: &mut Assembler, record: &mut Record) -> Result<(), String> {
    if assembler.skip_null(field) {
        record.push_text("", Form::Json);
        return Ok(());
    }
    let start = record.wire.len();
    if let Parts::Leaf(leaf_type) = field.parts
        && !matches!(leaf_type, LeafType::Decimal { .. })
    {
        let value = assembler.cursors[field.leaves.start].take().ok_or(NO_VALUE)?;
        if let (LeafType::Text, PhysicalValue::Bytes(bytes)) = (leaf_type, value) {
            record.push_text(str::from_utf8(bytes).map_err(|_| "the text is not UTF-8")?, Form::Quoted);
            return Ok(());
        }
        if let Some(text) = leaf_type.timestamp_text(value, assembler.zone) {
            record.push_text(&text, Form::Quoted);
            return Ok(());
        }
        leaf_type.put(value, assembler.zone, &mut record.wire)?;
    } else {
        assembler.put(field, &mut record.wire);
        assembler.fault.take().map_or(Ok(()), Err)?;
    }
    record.spans.push((start..record.wire.len(), Form::Wire));
    Ok(())
}

/// A struct that no column takes whole gives a cell for each of its fields, named by its path, as in JSON.
fn flatten(field: Field, is_whole: &impl Fn(&str) -> bool, out: &mut Vec<Field>) {
    match field.parts {
        Parts::Struct(fields) if !is_whole(&field.name) => fields.into_iter().for_each(|own| {
            flatten(Field { name: format!("{}_{}", field.name, own.name), ..own }, is_whole, out);
        }),
        _ => out.push(field),
    }
}

/// Whether a key column is a field of the struct with this name, as `user_id` is of `user`.
fn is_path_to_key(name: &str, expected: &ExpectedColumns) -> bool {
    let prefixes = |key: &String| key.match_indices(['_', '.']).any(|(at, _)| same_name(&key[..at], name));
    expected.key.iter().any(prefixes)
}

fn read_error(cause: ParquetError) -> Error {
    match cause {
        ParquetError::External(cause) => error::invalid(format_args!("cannot read the file: {cause}")),
        ParquetError::NYI(what) => {
            error::invalid(format_args!("the file uses a part of Parquet that is not read: {what}"))
        }
        ParquetError::General(problem) => {
            error::invalid(format_args!("the Parquet file is damaged or cut short: {problem}"))
        }
        other => error::invalid(format_args!("the Parquet file is damaged or cut short: {other}")),
    }
}
