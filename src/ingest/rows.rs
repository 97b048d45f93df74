//! Records to the bound values of an INSERT.

use jiff::tz::TimeZone;

use super::convert::Habits;
use super::layout::same_name;
use super::record::{Cell, Form, Record};
use super::{Misfit, excerpt};
use crate::env::UnixMicros;
use crate::types::{self, DataType};

/// A column of this name, if the file has none, takes each row's line number.
pub const LINE_COLUMN: &str = "_line";

/// The protocol's length for a value that leaves its column alone.
const UNSET: [u8; 4] = (-2i32).to_be_bytes();
const TTL_SECONDS_MAX: i64 = 630_720_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    PartitionKey,
    Clustering,
    Static,
    Regular,
}

/// A column of the table.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: String,
    pub data_type: DataType,
    pub role: Role,
}

impl Target {
    pub fn is_key(&self) -> bool {
        self.role <= Role::Clustering
    }
}

/// The file's columns that give each row's write time and TTL.
#[derive(Clone, Debug, Default)]
pub struct Stamps {
    pub write_time_from: Option<String>,
    pub ttl_from: Option<String>,
}

/// A row as `[bytes]` values: one for each target, then the write time and the TTL.
#[derive(Default)]
pub struct Encoded {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// The row has statics and no clustering key, as export writes for a partition that has only statics.
    pub is_static_only: bool,
}

impl Encoded {
    /// The values from `first` to `last`, both included.
    pub fn values(&self, first: usize, last: usize) -> &[u8] {
        &self.bytes[first.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[last]]
    }

    fn is_set(&self, index: usize) -> bool {
        self.values(index, index) != UNSET
    }

    fn push(&mut self, value: Option<&[u8]>) {
        match value {
            Some(_) => types::put_value(&mut self.bytes, value),
            None => self.bytes.extend_from_slice(&UNSET),
        }
        self.ends.push(self.bytes.len());
    }
}

/// A column of the file.
#[derive(Clone)]
struct Source {
    index: usize,
    name: String,
    habits: Habits,
}

#[derive(Clone)]
pub struct RowEncoder {
    targets: Vec<Target>,
    stamps: Stamps,
    /// The sources of each target, then of the write time and of the TTL. JSON may spell one key in several ways.
    sources: Vec<Vec<Source>>,
    line_habits: Habits,
    last_write_time: i64,
    last_partition: Vec<u8>,
    scratch: Vec<u8>,
}

impl RowEncoder {
    /// `targets` start with the primary key.
    pub fn new(targets: Vec<Target>, stamps: Stamps) -> Self {
        let sources = (0..targets.len() + 2).map(|_| Vec::new()).collect();
        Self {
            targets,
            stamps,
            sources,
            line_habits: Habits::in_zone(TimeZone::UTC),
            last_write_time: i64::MIN,
            last_partition: Vec::new(),
            scratch: Vec::new(),
        }
    }

    pub fn targets(&self) -> &[Target] {
        &self.targets
    }

    pub fn has_stamps(&self) -> bool {
        self.stamps.write_time_from.is_some() || self.stamps.ttl_from.is_some()
    }

    /// Feeds the file's cells at `index` to whatever has this name, and gives the type that they are read as.
    pub fn connect(&mut self, index: usize, name: &str, habits: &Habits) -> Option<DataType> {
        let exact = self.targets.iter().position(|target| target.name == name);
        let near = |target: &Target| target.name != LINE_COLUMN && same_name(&target.name, name);
        let target = exact.or_else(|| self.targets.iter().position(near));
        let stamp =
            |from: &Option<String>, slot| from.as_ref().filter(|from| same_name(from, name)).and(Some(slot));
        let write_time = stamp(&self.stamps.write_time_from, self.targets.len());
        let ttl = stamp(&self.stamps.ttl_from, self.targets.len() + 1);
        for slot in [target, write_time, ttl].into_iter().flatten() {
            self.sources[slot].push(Source { index, name: name.into(), habits: habits.clone() });
        }
        (target.map(|target| self.targets[target].data_type.clone()))
            .or(write_time.and(Some(DataType::Timestamp)))
            .or(ttl.and(Some(DataType::Int)))
    }

    /// The table's columns that no column of the file feeds.
    pub fn unfed(&self) -> impl Iterator<Item = &Target> {
        let unfed = self.targets.iter().zip(&self.sources).filter(|(_, sources)| sources.is_empty());
        unfed.map(|(target, _)| target).filter(|target| target.name != LINE_COLUMN)
    }

    /// Fails with a message that gives the line, the column and the value.
    pub fn encode(&mut self, record: &Record, now: UnixMicros, row: &mut Encoded) -> Result<(), String> {
        if let Some(fault) = &record.fault {
            return Err(format!("line {}: {fault}", record.line));
        }
        row.bytes.clear();
        row.ends.clear();
        let partition_columns =
            self.targets.iter().take_while(|target| target.role == Role::PartitionKey).count();
        for (target, sources) in self.targets.iter().zip(&self.sources) {
            let line;
            let found = if sources.is_empty() && target.name == LINE_COLUMN {
                line = record.line.to_string();
                Some((LINE_COLUMN, &self.line_habits, Cell { text: &line, form: Form::Bare }))
            } else {
                pick(sources, record, &target.data_type)?
                    .map(|(source, cell)| (&*source.name, &source.habits, cell))
            };
            // Each row of a partition shows its static counters, which must be added only once.
            let is_repeated = target.role == Role::Static
                && target.data_type == DataType::Counter
                && row.values(0, partition_columns - 1) == self.last_partition;
            let Some((name, habits, cell)) = found.filter(|_| !is_repeated) else {
                row.push(None);
                continue;
            };
            self.scratch.clear();
            let converted = habits.convert(cell, &target.data_type, &mut self.scratch);
            converted.map_err(|misfit| misfit.at(record.line, name, cell.text))?;
            row.push(Some(&self.scratch));
        }
        self.check_key(record, row)?;
        row.push(Some(&self.write_time(record, now)?.to_be_bytes()));
        row.push(self.ttl(record)?.as_ref().map(|ttl| &ttl[..]));
        row.values(0, partition_columns - 1).clone_into(&mut self.last_partition);
        Ok(())
    }

    fn check_key(&self, record: &Record, row: &mut Encoded) -> Result<(), String> {
        row.is_static_only = false;
        let mut keys = self.targets.iter().enumerate().take_while(|(_, target)| target.is_key());
        let Some((index, missing)) = keys.find(|&(index, _)| !row.is_set(index)) else { return Ok(()) };
        let has =
            |role| self.targets.iter().enumerate().any(|(at, target)| target.role == role && row.is_set(at));
        row.is_static_only = missing.role == Role::Clustering
            && has(Role::Static)
            && !has(Role::Clustering)
            && !has(Role::Regular);
        if row.is_static_only {
            return Ok(());
        }
        let text = self.sources[index].first().map_or("", |source| record.cell(source.index).text);
        Err(Misfit::wrong("is no value, and a column of the key needs one").at(
            record.line,
            &missing.name,
            text,
        ))
    }

    fn write_time(&mut self, record: &Record, now: UnixMicros) -> Result<i64, String> {
        let Some(from) = &self.stamps.write_time_from else {
            // Strictly rising, so that of two rows with one key the later wins, however they reach the server.
            self.last_write_time = now.0.max(self.last_write_time + 1);
            return Ok(self.last_write_time);
        };
        let Some((source, cell)) = pick(&self.sources[self.targets.len()], record, &DataType::Timestamp)?
        else {
            return Err(format!(
                "line {}, column {from}: there is no value to take the write time from",
                record.line
            ));
        };
        let micros = source.habits.instant(cell).and_then(|nanos| {
            i64::try_from(nanos.div_euclid(1000))
                .map_err(|_| Misfit::wrong("is out of range for a write time"))
        });
        micros.map_err(|misfit| misfit.at(record.line, &source.name, cell.text))
    }

    fn ttl(&self, record: &Record) -> Result<Option<[u8; 4]>, String> {
        let Some((source, cell)) = pick(&self.sources[self.targets.len() + 1], record, &DataType::Int)?
        else {
            return Ok(None);
        };
        let mut wire = Vec::new();
        let converted = source.habits.convert(cell, &DataType::BigInt, &mut wire).ok();
        let seconds =
            converted.and(types::integer(&wire)).filter(|seconds| (0..=TTL_SECONDS_MAX).contains(seconds));
        seconds.map(|seconds| Some((seconds as i32).to_be_bytes())).ok_or_else(|| {
            let misfit = Misfit::wrong(format_args!("is not a TTL, which is 0 to {TTL_SECONDS_MAX} seconds"));
            misfit.at(record.line, &source.name, cell.text)
        })
    }
}

/// The one cell among the sources that has a value.
fn pick<'a>(
    sources: &'a [Source],
    record: &'a Record,
    data_type: &DataType,
) -> Result<Option<(&'a Source, Cell<'a>)>, String> {
    let cells = sources.iter().map(|source| (source, record.cell(source.index)));
    let mut filled = cells.filter(|(source, cell)| !source.habits.is_missing(*cell, data_type));
    match (filled.next(), filled.next()) {
        (Some((first, _)), Some((second, _))) => Err(format!(
            "line {}: {} and {} name the same column; rename one",
            record.line,
            excerpt(&first.name),
            excerpt(&second.name)
        )),
        (found, _) => Ok(found),
    }
}
