//! Queries across partitions, on the library and on ClickHouse, both in process.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use lastn::Value;

use crate::Plan;
use crate::peers::library::Library;
use crate::peers::{Embedded, clickhouse};
use crate::report::{Goal, Section};
use crate::timing::in_process;
use crate::workload::{FLEET, Reading, Row, check, time_of};

const VALUE: usize = 3;

struct Query {
    measure: &'static str,
    cql: &'static str,
    sql: &'static str,
    /// What both must agree on: each row's value, sorted. Ties and unordered results make the rest vary.
    values: Vec<f64>,
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

fn queries() -> [Query; 4] {
    let newest = || (0..FLEET.rows()).rev().map(|number| FLEET.reading(number));
    let value = |reading: Reading| reading.value;
    [
        Query {
            measure: "latest 100 of the table",
            cql: "ORDER BY ts DESC LIMIT 100",
            sql: "SELECT * FROM fleet ORDER BY ts DESC LIMIT 100",
            values: sorted(newest().take(100).map(value)),
        },
        Query {
            measure: "latest 100 with `status >= 500`",
            cql: "WHERE status >= 500 ORDER BY ts DESC LIMIT 100 ALLOW FILTERING",
            sql: "SELECT * FROM fleet WHERE status >= 500 ORDER BY ts DESC LIMIT 100",
            values: sorted(newest().filter(|reading| reading.status >= 500).take(100).map(value)),
        },
        Query {
            measure: "latest row of each partition",
            cql: "PER PARTITION LIMIT 1",
            sql: "SELECT sensor, max(ts), argMax(status, ts), argMax(value, ts), argMax(note, ts) FROM fleet GROUP BY sensor",
            values: sorted(newest().take(FLEET.sensors as usize).map(value)),
        },
        Query {
            measure: "top 10 by `value`",
            cql: "ORDER BY value DESC LIMIT 10",
            sql: "SELECT * FROM fleet ORDER BY value DESC LIMIT 10",
            values: sorted(newest().map(value)).split_off(FLEET.rows() as usize - 10),
        },
    ]
}

pub fn measure(plan: &Plan) -> Result<Section> {
    let queries = queries();
    let theirs = clickhouse::measure(plan, &FLEET, &queries.each_ref().map(|query| query.sql))?;
    let mut library = Library::create(plan)?;
    library.load(&FLEET)?;

    let mut section = Section::default();
    section.peers.push(format!("ClickHouse {}", theirs.version));
    for (query, (their_micros, their_rows)) in queries.iter().zip(theirs.queries) {
        let their_values =
            sorted(their_rows.iter().filter_map(|row| row.split('\t').nth(VALUE)?.parse().ok()));
        ensure!(their_values == query.values, "ClickHouse's answer is wrong: {}", query.measure);

        let run = library.select(query.cql);
        let first = run()?;
        let values = sorted(first.iter().filter_map(|row| Value::into_rust(row[VALUE].clone()).ok()));
        ensure!(values == query.values, "lastn's answer is wrong: {}", query.measure);
        ensure!(first.iter().all(|row| FLEET.has(row)), "lastn has a row wrong: {}", query.measure);
        let by_time = |row: &Row| Reverse(time_of(row));
        ensure!(!query.cql.contains("ts DESC") || first.is_sorted_by_key(by_time), "lastn's order is wrong");
        let micros = in_process(plan.round(), |number| {
            run().and_then(|rows| check(number, &first, rows.len(), || Ok(rows)))
        })?;
        section.compare(query.measure, "µs", micros, ("ClickHouse", their_micros), Goal::TimesLess(10.0));
    }
    let [ours, plain, tuned] = [library.bytes_on_disk()? as f64, theirs.plain_bytes, theirs.tuned_bytes]
        .map(|bytes| bytes / FLEET.rows() as f64);
    section.compare("a row on disk", "bytes", ours, ("ClickHouse", plain), Goal::TimesLess(1.0));
    section.compare("a row on disk, against tuned codecs", "bytes", ours, ("ClickHouse", tuned), Goal::Less);
    Ok(section)
}
