//! The data, and the right answers to queries on it.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use lastn::Value;

use crate::timing::{CHECK_EVERY, pick};

pub const HOUR_MILLIS: i64 = 3_600_000;
pub const KEYSPACE: &str = "CREATE KEYSPACE IF NOT EXISTS bench WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}";

/// Histories end when this hour began.
pub static END_MILLIS: LazyLock<i64> =
    LazyLock::new(|| jiff::Timestamp::now().as_millisecond() / HOUR_MILLIS * HOUR_MILLIS);

/// The values of a table's columns: the partition key first, and a timestamp second.
pub type Row = Vec<Value>;

/// A table in the keyspace `bench`, loaded one window at a time with a flush after each.
pub trait Workload {
    fn name(&self) -> &str;
    /// The names and types of the columns, in the order of a [`Row`].
    fn columns(&self) -> Vec<(String, &'static str)>;
    /// What follows the columns in CREATE TABLE.
    fn key_and_options(&self) -> String;
    fn windows(&self) -> usize;
    /// Rows, each with its write time in microseconds.
    fn window(&self, index: usize) -> Vec<(Row, i64)>;

    fn column_list(&self) -> String {
        self.columns().into_iter().map(|column| column.0).collect::<Vec<_>>().join(", ")
    }

    fn create(&self) -> String {
        let columns: String = self.columns().iter().map(|(name, kind)| format!("{name} {kind}, ")).collect();
        format!("CREATE TABLE bench.{} ({columns}{}", self.name(), self.key_and_options())
    }

    fn insert(&self) -> String {
        let markers = vec!["?"; self.columns().len()].join(", ");
        format!("INSERT INTO bench.{} ({}) VALUES ({markers})", self.name(), self.column_list())
    }

    /// Every column of the rows of one partition.
    fn select(&self, rest: &str) -> String {
        format!(
            "SELECT {} FROM bench.{} WHERE {} = ? {rest}",
            self.column_list(),
            self.name(),
            self.columns()[0].0
        )
    }
}

pub fn time_windows(size: u32, unit: &str) -> String {
    format!(
        "compaction = {{'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': '{unit}', \
         'compaction_window_size': {size}}}"
    )
}

/// Sensors that report in turn, in windows of an hour.
#[derive(Clone, Copy)]
pub struct Fleet {
    pub name: &'static str,
    pub sensors: i32,
    pub hours: usize,
    /// How many of them come after [`END_MILLIS`].
    pub hours_ahead: usize,
    pub reports_an_hour: i64,
    pub ttl_seconds: u32,
    /// One row in a hundred arrives a day late, and is stamped on arrival.
    pub late_rows: bool,
    pub same_timestamps: bool,
}

pub const FLEET: Fleet = Fleet {
    name: "fleet",
    sensors: 1000,
    hours: 50,
    hours_ahead: 0,
    reports_an_hour: 20,
    ttl_seconds: 0,
    late_rows: false,
    same_timestamps: false,
};

/// Variants of the fleet, each with its name in the report.
pub type Variant = (&'static str, Fleet);
pub const TTL: Variant = ("with a TTL", Fleet { name: "expiring", ttl_seconds: 30 * 24 * 3600, ..FLEET });
pub const MANY: Variant =
    ("100,000 sensors", Fleet { name: "many", sensors: 100_000, hours: 20, reports_an_hour: 1, ..FLEET });
pub const SINGLE: Variant =
    ("one partition of 10 million", Fleet { name: "single", sensors: 1, reports_an_hour: 200_000, ..FLEET });
pub const LATE: Variant = ("1% of rows a day late", Fleet { name: "late", late_rows: true, ..FLEET });
pub const TIED: Variant = ("shared timestamps", Fleet { name: "tied", same_timestamps: true, ..FLEET });

pub struct Reading {
    pub sensor: i32,
    pub ts: i64,
    pub status: i32,
    pub value: f64,
    pub note: String,
}

impl Reading {
    pub fn row(self) -> Row {
        vec![
            self.sensor.into(),
            Value::Timestamp(self.ts),
            self.status.into(),
            self.value.into(),
            self.note.into(),
        ]
    }
}

impl Fleet {
    /// The same history, and one more hour of it.
    pub fn with_next_hour(self) -> Self {
        Self { hours: self.hours + 1, hours_ahead: self.hours_ahead + 1, ..self }
    }

    pub fn rows_an_hour(&self) -> u64 {
        self.sensors as u64 * self.reports_an_hour as u64
    }

    pub fn rows(&self) -> u64 {
        self.rows_an_hour() * self.hours as u64
    }

    /// Readings are numbered in the order of their time, and go on past the last hour.
    pub fn reading(&self, number: u64) -> Reading {
        let mut random = fastrand::Rng::with_seed(number.wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let sensor = number % self.sensors as u64;
        let turn = if self.same_timestamps { number - sensor } else { number };
        let start = *END_MILLIS - (self.hours - self.hours_ahead) as i64 * HOUR_MILLIS;
        Reading {
            sensor: sensor as i32,
            ts: start + turn as i64 * HOUR_MILLIS / self.rows_an_hour() as i64,
            status: match random.u32(..1000) {
                0 => 500,
                1..20 => 404,
                _ => 200,
            },
            value: f64::from(random.u32(..10_000)) / 100.0,
            note: format!("GET /api/v1/items/{}", random.u32(..1000)),
        }
    }

    /// The reading as it arrives, and its write time in microseconds.
    fn arrival(&self, number: u64) -> (Reading, i64) {
        let reading = self.reading(number);
        let delay = if self.late_rows && pick(number, 100) == 0 { 24 * HOUR_MILLIS - 1 } else { 0 };
        let written = reading.ts * 1000;
        (Reading { ts: reading.ts - delay, ..reading }, written)
    }

    pub fn write_csv(&self, path: &Path, timestamp: impl Fn(i64) -> String) -> Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        writeln!(file, "sensor,ts,status,value,note")?;
        for Reading { sensor, ts, status, value, note } in
            (0..self.rows()).map(|number| self.arrival(number).0)
        {
            writeln!(file, "{sensor},{},{status},{value},{note}", timestamp(ts))?;
        }
        Ok(file.flush()?)
    }
}

impl Workload for Fleet {
    fn name(&self) -> &str {
        self.name
    }

    fn columns(&self) -> Vec<(String, &'static str)> {
        let columns = [
            ("sensor", "int"),
            ("ts", "timestamp"),
            ("status", "int"),
            ("value", "double"),
            ("note", "text"),
        ];
        columns.map(|(name, kind)| (name.into(), kind)).into()
    }

    fn key_and_options(&self) -> String {
        format!(
            "PRIMARY KEY (sensor, ts)) WITH CLUSTERING ORDER BY (ts DESC) AND default_time_to_live = {} AND {}",
            self.ttl_seconds,
            time_windows(1, "HOURS")
        )
    }

    fn windows(&self) -> usize {
        self.hours
    }

    fn window(&self, hour: usize) -> Vec<(Row, i64)> {
        let first = hour as u64 * self.rows_an_hour();
        let arrivals = (first..first + self.rows_an_hour()).map(|number| self.arrival(number));
        arrivals.map(|(reading, written)| (reading.row(), written)).collect()
    }
}

/// The flights that left New York in 2013, by airport, in windows of a week.
pub struct Flights {
    columns: Vec<(String, &'static str)>,
    weeks: Vec<Vec<(Row, i64)>>,
}

impl Flights {
    const KEY: [&str; 4] = ["origin", "time_hour", "carrier", "flight"];

    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path)?;
        let mut lines = text.lines().map(|line| line.split(',').collect::<Vec<_>>());
        let header = lines.next().context("the flights have no header")?;
        let mut order: Vec<usize> = (0..header.len()).collect();
        order.sort_by_key(|index| Self::KEY.iter().take_while(|key| **key != header[*index]).count());
        let kind = |name| match name {
            "time_hour" => "timestamp",
            "origin" | "carrier" | "tailnum" | "dest" => "text",
            _ => "int",
        };
        let mut weeks = BTreeMap::<_, Vec<_>>::new();
        for fields in lines {
            let value = |index: &usize| {
                anyhow::Ok(match (fields[*index], kind(header[*index])) {
                    ("NA", _) => Value::Null,
                    (text, "timestamp") => {
                        Value::Timestamp(text.parse::<jiff::Timestamp>()?.as_millisecond())
                    }
                    (text, "int") => Value::Int(text.parse()?),
                    (text, _) => text.into(),
                })
            };
            let row = order.iter().map(value).collect::<Result<Row>>()?;
            let millis = time_of(&row);
            weeks.entry(millis / (7 * 24 * HOUR_MILLIS)).or_default().push((row, millis * 1000));
        }
        let columns = order.iter().map(|index| (header[*index].into(), kind(header[*index]))).collect();
        Ok(Self { columns, weeks: weeks.into_values().collect() })
    }
}

impl Workload for Flights {
    fn name(&self) -> &str {
        "flights"
    }

    fn columns(&self) -> Vec<(String, &'static str)> {
        self.columns.clone()
    }

    fn key_and_options(&self) -> String {
        format!(
            "PRIMARY KEY ({})) WITH CLUSTERING ORDER BY (time_hour DESC, carrier DESC, flight DESC) AND {}",
            Self::KEY.join(", "),
            time_windows(7, "DAYS")
        )
    }

    fn windows(&self) -> usize {
        self.weeks.len()
    }

    fn window(&self, index: usize) -> Vec<(Row, i64)> {
        self.weeks[index].clone()
    }
}

pub fn time_of(row: &Row) -> i64 {
    if let Value::Timestamp(millis) = row[1] {
        millis
    } else {
        unreachable!("the second column is a timestamp")
    }
}

/// A value of one of the workloads' types, in an order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Sortable<T> {
    Number(i64),
    Text(T),
}

pub fn sortable<'a, T: From<&'a str>>(value: &'a Value) -> Sortable<T> {
    match value {
        Value::Int(number) => Sortable::Number((*number).into()),
        Value::Timestamp(number) => Sortable::Number(*number),
        Value::Double(number) => Sortable::Number((number * 100.0).round() as i64),
        Value::Text(text) => Sortable::Text(text.as_str().into()),
        _ => Sortable::Number(i64::MIN),
    }
}

pub fn oldest_first(a: &Row, b: &Row) -> Ordering {
    a[1..].iter().map(sortable::<&str>).cmp(b[1..].iter().map(sortable))
}

pub fn newest_first(a: &Row, b: &Row) -> Ordering {
    oldest_first(b, a)
}

/// The right answer for each partition, worked out from the rows themselves.
pub struct Answers(pub Vec<(Value, Vec<Row>)>);

impl Answers {
    pub fn latest_10(workload: &dyn Workload) -> Self {
        Self::first_10(workload, |_| true, newest_first)
    }

    /// The same answers without a pass over the history, if each partition has ten rows in every window.
    pub fn latest_10_of_last_window(workload: &dyn Workload) -> Self {
        Self::among(workload, workload.windows() - 1, |_| true, newest_first)
    }

    pub fn first_10(
        workload: &dyn Workload,
        passes: fn(&Row) -> bool,
        order: fn(&Row, &Row) -> Ordering,
    ) -> Self {
        Self::among(workload, 0, passes, order)
    }

    fn among(
        workload: &dyn Workload,
        first_window: usize,
        passes: fn(&Row) -> bool,
        order: fn(&Row, &Row) -> Ordering,
    ) -> Self {
        let mut partitions = BTreeMap::<Sortable<String>, (Value, Vec<Row>)>::new();
        for (row, _) in (first_window..workload.windows()).flat_map(|index| workload.window(index)) {
            let (_, rows) =
                partitions.entry(sortable(&row[0])).or_insert_with(|| (row[0].clone(), Vec::new()));
            if passes(&row) {
                rows.insert(rows.partition_point(|other| order(other, &row).is_lt()), row);
                rows.truncate(10);
            }
        }
        Self(partitions.into_values().collect())
    }

    /// The partition that an operation reads, and its answer.
    pub fn pick(&self, number: u64) -> (&Value, &[Row]) {
        let (key, rows) = &self.0[pick(number, self.0.len())];
        (key, rows)
    }
}

/// Checks the count of rows of every answer, and the values of a sample.
pub fn check(
    number: u64,
    expected: &[Row],
    count: usize,
    rows: impl FnOnce() -> Result<Vec<Row>>,
) -> Result<()> {
    ensure!(count == expected.len(), "got {count} rows where {} are right", expected.len());
    if number.is_multiple_of(CHECK_EVERY) {
        let rows = rows()?;
        ensure!(rows == expected, "got {rows:?}\nwhere this is right: {expected:?}");
    }
    Ok(())
}
