//! Inserts the records in the body of an HTTP request. They are read and checked as those of a file are, and its options have
//! the names of `lastn import`'s flags.

use std::str::FromStr;

use jiff::tz::TimeZone;

use super::{
    EncodedRow, ExpectedColumns, Form, Format, FormatOptions, LINE_COLUMN, ParseOptions, Reader, Record,
    RowChecker, RowEncoder, Target, TimeColumns, excerpt, parse_character, same_name, starts_as_parquet,
};
use crate::error::{self, ErrorKind, Result, invalid};
use crate::query::{Bound, BulkInsert};
use crate::types;

pub struct BodyOptions {
    format: FormatOptions,
    parse: ParseOptions,
    stamps: TimeColumns,
    later_wins: bool,
    ignores_unknown_columns: bool,
}

impl BodyOptions {
    pub fn parse(parameters: &[(String, String)], zone: &TimeZone) -> Result<Self> {
        let format = FormatOptions::default();
        let (parse, stamps) = (ParseOptions::in_zone(zone.clone()), TimeColumns::default());
        let mut options = Self { format, parse, stamps, later_wins: false, ignores_unknown_columns: false };
        for (name, value) in parameters {
            let set = options.set(&name.replace('_', "-"), value);
            set.map_err(|problem| invalid(format_args!("the parameter {}: {problem}", excerpt(name))))?;
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        let switch = || {
            if value.is_empty() {
                Ok(true)
            } else {
                bool::from_str(value).map_err(|_| "expected true or false")
            }
        };
        match name {
            "later-wins" => self.later_wins = switch()?,
            "ignore-unknown-columns" => self.ignores_unknown_columns = switch()?,
            "no-spreadsheet" => self.format.keeps_apostrophes = switch()?,
            "ttl-from" => self.stamps.ttl_from = Some(value.into()),
            "null" => self.parse.null = Some(value.into()),
            "date-order" => self.parse.date_order = Some(value.parse()?),
            "epoch-unit" => self.parse.epoch_unit = Some(value.parse()?),
            "decimal-mark" => self.parse.decimal_mark = Some(value.parse()?),
            "timezone" => {
                self.parse.zone =
                    types::time::parse_zone(value).ok_or("expected a zone such as Europe/Paris")?
            }
            "encoding" => self.format.encoding = Some(value.into()),
            "delimiter" => self.format.delimiter = Some(parse_character(value)?),
            "header-line" => {
                self.format.header_line =
                    Some(value.parse().ok().filter(|line| *line > 0).ok_or("expected 1 or more")?)
            }
            "columns" => self.format.columns = value.split(',').map(|name| name.trim().into()).collect(),
            "records" => self.format.set_records(value),
            _ => {
                return Err("there are later-wins, ignore-unknown-columns, ttl-from, null, date-order, \
                     epoch-unit, decimal-mark, timezone, encoding, delimiter, header-line, columns, records and no-spreadsheet");
            }
        }
        Ok(())
    }
}

pub struct Inserted {
    pub rows: u64,
    /// What was left out, such as lines above a header.
    pub remarks: Vec<String>,
}

/// Adds every record of a body that is not compressed.
pub fn insert_records(body: &[u8], options: &BodyOptions, insert: &mut BulkInsert) -> Result<Inserted> {
    if starts_as_parquet(body) {
        return Err(invalid("the body is in Parquet's format; load that with `lastn import`"));
    }
    if body.trim_ascii().is_empty() {
        return Ok(Inserted { rows: 0, remarks: Vec::new() });
    }
    let quick = FormatOptions { skips_json_preview: true, ..options.format.clone() };
    let inserted = read(body, options, &quick, insert).transpose().or_else(|| {
        insert.clear();
        read(body, options, &options.format, insert).transpose()
    });
    // The body is in memory, so any failure to read it is a fault of its own.
    let as_invalid =
        |failure: error::Error| if failure.kind() == ErrorKind::Io { invalid(failure) } else { failure };
    inserted.expect("a read with a preview does not give up").map_err(as_invalid)
}

/// A preview costs as much as the read itself, and most JSON needs none. Without one, this returns `None` at the first record
/// that its neighbours might explain: one that is refused, or that has a number in quotes.
fn read(
    body: &[u8],
    options: &BodyOptions,
    format: &FormatOptions,
    insert: &mut BulkInsert,
) -> Result<Option<Inserted>> {
    let columns: Vec<_> = insert.table.columns.iter().map(Target::of).collect();
    let mut reader =
        Reader::open(body, &|| false, format, &ExpectedColumns::of(&columns), &options.parse.zone)?;
    let lacks_preview = format.skips_json_preview && reader.format() == Format::Json;
    let mut profiler = reader.profiler(options.parse.clone());
    reader.preview().for_each(|record| profiler.observe(record));
    let encoder = RowEncoder::new(columns.clone(), options.stamps.clone());
    let mut checker = RowChecker::new(encoder, profiler, options.ignores_unknown_columns);
    if options.later_wins {
        checker.allow_repeats();
    }
    let (mut record, mut row, mut rows) = (Record::default(), EncodedRow::default(), 0);
    // Whether each of the input's columns feeds a number.
    let mut is_number = Vec::new();
    while reader.read(&mut record)? {
        let feeds_number =
            |name: &String| columns.iter().any(|it| it.data_type.is_number() && same_name(&it.name, name));
        is_number.extend(reader.names()[is_number.len()..].iter().map(feeds_number));
        let checked = checker.check(&reader, &record, &mut row, |_| {})?;
        let has_quoted_number =
            || (0..is_number.len()).any(|at| is_number[at] && record.cell(at).form == Form::Quoted);
        if lacks_preview && (checked.is_err() || has_quoted_number()) {
            return Ok(None);
        }
        checked.map_err(invalid)?;
        if rows == 0 && checker.is_keyed_by_line(&reader) {
            return Err(invalid(format_args!(
                "the key has {LINE_COLUMN}, which each request would count from 1 again; give it in every record"
            )));
        }
        if row.count() > columns.len() + 2 {
            return Err(invalid("the body has the times of single cells; load it with `lastn import`"));
        }
        if options.later_wins {
            insert.advance_write_time();
        }
        let value = |index| {
            if row.is_null(index) { Bound::Null } else { row.value(index).map_or(Bound::Unset, Bound::Value) }
        };
        insert.add(
            value,
            row.value(columns.len() + 1).and_then(types::integer).map(|seconds| seconds as u32),
        )?;
        rows += 1;
    }
    if let Some((_, refusal)) = checker.find_repeats()? {
        return Err(invalid(refusal));
    }
    Ok(Some(Inserted {
        rows,
        remarks: reader.remarks().iter().cloned().chain(reader.last_remark()).collect(),
    }))
}
