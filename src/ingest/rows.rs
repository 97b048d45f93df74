//! Records to the bound values of an INSERT.

use std::fmt::Write;

use jiff::tz::TimeZone;

use super::convert::Habits;
use super::layout::same_name;
use super::record::{Cell, Form, Record};
use super::{Misfit, Refusal, excerpt};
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

    /// A target's wire bytes, unless the record leaves it alone.
    #[inline]
    pub fn value(&self, index: usize) -> Option<&[u8]> {
        Some(self.values(index, index)).filter(|value| *value != UNSET).map(|value| &value[4..])
    }

    fn is_set(&self, index: usize) -> bool {
        self.value(index).is_some()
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
    /// The columns that take a record's place, if nothing else feeds them.
    place_columns: &'static [&'static str],
    place_habits: Habits,
    place_text: String,
    last_write_time: i64,
    last_partition: Vec<u8>,
    scratch: Vec<u8>,
}

impl RowEncoder {
    /// `targets` start with the primary key.
    pub fn new(targets: Vec<Target>, stamps: Stamps) -> Self {
        Self::numbering(&[LINE_COLUMN], targets, stamps)
    }

    pub(super) fn numbering(place_columns: &'static [&str], targets: Vec<Target>, stamps: Stamps) -> Self {
        let sources = (0..targets.len() + 2).map(|_| Vec::new()).collect();
        Self {
            targets,
            stamps,
            sources,
            place_columns,
            place_habits: Habits::in_zone(TimeZone::UTC),
            place_text: String::new(),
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
        let near = |target: &Target| !self.takes_place(target) && same_name(&target.name, name);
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
        unfed.map(|(target, _)| target).filter(|target| !self.takes_place(target))
    }

    fn takes_place(&self, target: &Target) -> bool {
        self.place_columns.contains(&&*target.name)
    }

    /// Fails with a message that gives the line, the column and the value.
    pub fn encode(&mut self, record: &Record, now: UnixMicros, row: &mut Encoded) -> Result<(), String> {
        let encoded = self.encode_targets(record, &[record.line as i64], row).and_then(|()| {
            let write_time = self.stated_write_time(record)?.unwrap_or_else(|| {
                // Strictly rising, so that of two rows with one key the later wins, however they reach the server.
                self.last_write_time = now.0.max(self.last_write_time + 1);
                self.last_write_time
            });
            row.push(Some(&write_time.to_be_bytes()));
            row.push(self.ttl(record)?.map(u32::to_be_bytes).as_ref().map(|ttl| &ttl[..]));
            Ok(())
        });
        encoded.map_err(|refusal| refusal.on_line(record.line))?;
        row.values(0, self.partition_columns() - 1).clone_into(&mut self.last_partition);
        Ok(())
    }

    fn partition_columns(&self) -> usize {
        self.targets.iter().take_while(|target| target.role == Role::PartitionKey).count()
    }

    /// `place` has a number for each of the place columns.
    pub(super) fn encode_targets(
        &mut self,
        record: &Record,
        place: &[i64],
        row: &mut Encoded,
    ) -> Result<(), Refusal> {
        if let Some(fault) = &record.fault {
            return Err(Refusal { column: None, reason: fault.clone() });
        }
        row.bytes.clear();
        row.ends.clear();
        for (target, sources) in self.targets.iter().zip(&self.sources) {
            let found = if sources.is_empty()
                && let Some(at) = self.place_columns.iter().position(|name| *name == target.name)
            {
                self.place_text.clear();
                let _ = write!(self.place_text, "{}", place[at]);
                Some((&*target.name, &self.place_habits, Cell { text: &self.place_text, form: Form::Bare }))
            } else {
                pick(sources, record, &target.data_type)?
                    .map(|(source, cell)| (&*source.name, &source.habits, cell))
            };
            // Each row of a partition shows its static counters, which must be added only once.
            let is_repeated = target.role == Role::Static
                && target.data_type == DataType::Counter
                && row.values(0, self.partition_columns() - 1) == self.last_partition;
            let Some((name, habits, cell)) = found.filter(|_| !is_repeated) else {
                row.push(None);
                continue;
            };
            self.scratch.clear();
            let converted = habits.convert(cell, &target.data_type, &mut self.scratch);
            converted.map_err(|misfit| misfit.of(name, cell.text))?;
            row.push(Some(&self.scratch));
        }
        self.check_key(record, row)
    }

    fn check_key(&self, record: &Record, row: &mut Encoded) -> Result<(), Refusal> {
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
        Err(Misfit::wrong("is no value, and a column of the key needs one").of(&missing.name, text))
    }

    pub(super) fn stated_write_time(&self, record: &Record) -> Result<Option<i64>, Refusal> {
        let Some(from) = &self.stamps.write_time_from else { return Ok(None) };
        let Some((source, cell)) = pick(&self.sources[self.targets.len()], record, &DataType::Timestamp)?
        else {
            let reason = "there is no value to take the write time from".into();
            return Err(Refusal { column: Some(from.clone()), reason });
        };
        let micros = source.habits.instant(cell).and_then(|nanos| {
            i64::try_from(nanos.div_euclid(1000))
                .map_err(|_| Misfit::wrong("is out of range for a write time"))
        });
        micros.map(Some).map_err(|misfit| misfit.of(&source.name, cell.text))
    }

    pub(super) fn ttl(&self, record: &Record) -> Result<Option<u32>, Refusal> {
        let Some((source, cell)) = pick(&self.sources[self.targets.len() + 1], record, &DataType::Int)?
        else {
            return Ok(None);
        };
        let mut wire = Vec::new();
        let converted = source.habits.convert(cell, &DataType::BigInt, &mut wire).ok();
        let seconds =
            converted.and(types::integer(&wire)).filter(|seconds| (0..=TTL_SECONDS_MAX).contains(seconds));
        seconds.map(|seconds| Some(seconds as u32)).ok_or_else(|| {
            let misfit = Misfit::wrong(format_args!("is not a TTL, which is 0 to {TTL_SECONDS_MAX} seconds"));
            misfit.of(&source.name, cell.text)
        })
    }
}

/// The one cell among the sources that has a value.
fn pick<'a>(
    sources: &'a [Source],
    record: &'a Record,
    data_type: &DataType,
) -> Result<Option<(&'a Source, Cell<'a>)>, Refusal> {
    let cells = sources.iter().map(|source| (source, record.cell(source.index)));
    let mut filled = cells.filter(|(source, cell)| !source.habits.is_missing(*cell, data_type));
    match (filled.next(), filled.next()) {
        (Some((first, _)), Some((second, _))) => {
            let (first, second) = (excerpt(&first.name), excerpt(&second.name));
            Err(Refusal {
                column: None,
                reason: format!("{first} and {second} name the same column; rename one"),
            })
        }
        (found, _) => Ok(found),
    }
}
