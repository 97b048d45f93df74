//! Queries across partitions, on the library and on ClickHouse, both in process.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use lastn::Value;

use crate::Plan;
use crate::peers::library::Library;
use crate::peers::{Embedded, clickhouse};
use crate::report::{Goal, Section};
use crate::timing::in_process;
use crate::workload::{FLEET, Fleet, LATE, MANY, Row, TIED, TTL, Workload, check, time_of};

pub struct Query {
    pub measure: &'static str,
    pub cql: &'static str,
    sql: &'static str,
    /// One right answer, from all the rows.
    answer: for<'a> fn(Vec<&'a Row>) -> Vec<&'a Row>,
    /// What all right answers agree on, in order. Among rows that tie, any will do.
    rank: fn(&Row) -> i64,
    is_ordered: bool,
}

pub const QUERIES: [Query; 4] = [
    Query {
        measure: "latest 100 of the table",
        cql: "ORDER BY ts DESC LIMIT 100",
        sql: "SELECT * FROM fleet ORDER BY ts DESC LIMIT 100",
        answer: |rows| greatest(rows, 100, time_of),
        rank: time_of,
        is_ordered: true,
    },
    Query {
        measure: "latest 100 with `status >= 500`",
        cql: "WHERE status >= 500 ORDER BY ts DESC LIMIT 100 ALLOW FILTERING",
        sql: "SELECT * FROM fleet WHERE status >= 500 ORDER BY ts DESC LIMIT 100",
        answer: |rows| greatest(rows.into_iter().filter(|row| is_error(row)).collect(), 100, time_of),
        rank: |row| if is_error(row) { time_of(row) } else { 0 },
        is_ordered: true,
    },
    Query {
        measure: "latest row of each partition",
        cql: "PER PARTITION LIMIT 1",
        sql: "SELECT sensor, max(ts), argMax(status, ts), argMax(value, ts), argMax(note, ts) FROM fleet GROUP BY sensor",
        answer: |rows| {
            let oldest_first = greatest(rows, usize::MAX, time_of).into_iter().rev();
            oldest_first.map(|row| (key(row).0, row)).collect::<BTreeMap<_, _>>().into_values().collect()
        },
        rank: |row| i64::from(key(row).0) << 44 | time_of(row),
        is_ordered: false,
    },
    Query {
        measure: "top 10 by `value`",
        cql: "ORDER BY value DESC LIMIT 10",
        sql: "SELECT * FROM fleet ORDER BY value DESC LIMIT 10",
        answer: |rows| greatest(rows, 10, hundredths),
        rank: hundredths,
        is_ordered: true,
    },
];

fn greatest(mut rows: Vec<&Row>, count: usize, rank: fn(&Row) -> i64) -> Vec<&Row> {
    rows.sort_by_cached_key(|row| Reverse(rank(row)));
    rows.truncate(count);
    rows
}

fn key(row: &Row) -> (i32, i64) {
    (if let Value::Int(sensor) = row[0] { sensor } else { -1 }, time_of(row))
}

fn is_error(row: &Row) -> bool {
    matches!(row[2], Value::Int(500..))
}

fn hundredths(row: &Row) -> i64 {
    if let Value::Double(value) = row[3] { (value * 100.0).round() as i64 } else { -1 }
}

impl Query {
    /// Checks an answer against the rows that were written.
    fn judge(&self, written: &HashMap<(i32, i64), Row>) -> impl Fn(&[Row]) -> Result<()> {
        let ranks = |rows: Vec<&Row>| {
            let mut ranks: Vec<_> = rows.into_iter().map(self.rank).collect();
            if !self.is_ordered {
                ranks.sort_unstable();
            }
            ranks
        };
        let expected = ranks((self.answer)(written.values().collect()));
        move |rows| {
            ensure!(rows.iter().all(|row| written.get(&key(row)) == Some(row)), "a row was never written");
            ensure!(rows.iter().map(key).collect::<HashSet<_>>().len() == rows.len(), "a row is repeated");
            ensure!(ranks(rows.iter().collect()) == expected, "these are not the right rows");
            Ok(())
        }
    }
}

/// Times the queries on one table. Only the plain fleet, whose `variant` is `None`, has targets.
fn compare(
    plan: &Plan,
    section: &mut Section,
    variant: Option<&str>,
    fleet: Fleet,
    flushed: usize,
) -> Result<()> {
    eprintln!("  {}", variant.unwrap_or("fleet"));
    let theirs = clickhouse::measure(plan, &fleet, &QUERIES.map(|query| query.sql))?;
    let mut library = Library::create_for(plan, &fleet)?;
    let mut written = HashMap::new();
    for index in 0..fleet.windows() {
        let window = fleet.window(index);
        library.write(&window)?;
        written.extend(window.into_iter().map(|(row, _)| (key(&row), row)));
        if index < flushed {
            library.flush()?;
        }
    }
    for (query, (their_micros, their_answers)) in QUERIES.iter().zip(theirs.queries) {
        let measure = variant.map_or(query.measure.into(), |variant| format!("{}, {variant}", query.measure));
        let judge = query.judge(&written);
        their_answers.iter().try_for_each(|rows| judge(rows)).context(format!("ClickHouse: {measure}"))?;
        let run = library.select(query.cql);
        let first = run()?;
        judge(&first).context(format!("lastn: {measure}"))?;
        let micros = in_process(plan.round() / 2, |number| {
            run().and_then(|rows| check(number, &first, rows.len(), || Ok(rows)))
        })?;
        let goal = if variant.is_none() { Goal::TimesLess(10.0) } else { Goal::Less };
        section.compare(&measure, "µs", micros, ("ClickHouse", their_micros), goal);
    }
    if variant.is_none() {
        section.peers.push(format!("ClickHouse {}", theirs.version));
        let [ours, plain, tuned] = [library.bytes_on_disk()? as f64, theirs.plain_bytes, theirs.tuned_bytes]
            .map(|bytes| bytes / fleet.rows() as f64);
        section.compare("a row on disk", "bytes", ours, ("ClickHouse", plain), Goal::TimesLess(1.0));
        section.compare(
            "a row on disk, against tuned codecs",
            "bytes",
            ours,
            ("ClickHouse", tuned),
            Goal::Less,
        );
    }
    Ok(())
}

pub fn measure(plan: &Plan) -> Result<Section> {
    let mut section = Section::default();
    compare(plan, &mut section, None, FLEET, FLEET.hours)?;
    if !plan.short {
        compare(plan, &mut section, Some("in the memtable"), FLEET.with_next_hour(), FLEET.hours)?;
        for (variant, fleet) in [TTL, MANY, LATE, TIED] {
            compare(plan, &mut section, Some(variant), Fleet { name: FLEET.name, ..fleet }, fleet.hours)?;
        }
    }
    Ok(section)
}
