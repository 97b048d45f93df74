//! The queries of the hosts suite, and how their answers are judged. A new query is one more entry of [`QUERIES`].

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use anyhow::{Result, ensure};
use lastn::Value;

use crate::hosts::{Hosts, Metrics, for_each_metric, host_name};
use crate::peers::columnar::Peer::{self, ClickHouse, DuckDb, QuestDb};
use crate::workload::{END_MILLIS, HOUR_MILLIS, Row};

pub const PEERS: &[Peer] = &[ClickHouse, DuckDb, QuestDb];

const MINUTE_MILLIS: i64 = 60_000;

/// In the texts, `?` stands for a host that is picked at random, and `{in the hour}` for a test that `ts` is in
/// [`asked_hour`].
pub struct Query {
    pub measure: &'static str,
    cql: &'static str,
    /// Ways to write it, each with the peers that try it. A peer's fastest stands.
    sql: &'static [(&'static [Peer], &'static str)],
    /// The right rows, from the generated ones. It is given the host that was picked.
    answer: fn(&Hosts, usize) -> Vec<Row>,
    matching: Matching,
    /// The best peer is to take this many times as long as lastn.
    pub target: f64,
    /// Whether it is also run on the huge size, where its cost for each host is set against the long size's.
    pub is_flat_per_host: bool,
}

enum Matching {
    InOrder,
    InAnyOrder,
    /// The right rows all tie, so any this many of them will do.
    Any(usize),
}

pub const QUERIES: &[Query] = &[
    Query {
        measure: "latest 10 of a host",
        cql: "SELECT * FROM hosts WHERE host = ? LIMIT 10",
        sql: &[(PEERS, "SELECT * FROM hosts WHERE host = ? ORDER BY ts DESC LIMIT 10")],
        answer: |hosts, host| {
            (0..hosts.size.ticks).rev().take(10).map(|tick| hosts.row(host, tick)).collect()
        },
        matching: Matching::InOrder,
        target: 10.0,
        is_flat_per_host: false,
    },
    Query {
        measure: "latest 100 of the table",
        cql: "SELECT * FROM hosts ORDER BY ts DESC LIMIT 100",
        sql: &[(PEERS, "SELECT * FROM hosts ORDER BY ts DESC LIMIT 100")],
        answer: |hosts, _| hosts.last_points(),
        matching: Matching::Any(100),
        target: 2.0,
        is_flat_per_host: false,
    },
    Query {
        measure: "last point",
        cql: "SELECT * FROM hosts PER PARTITION LIMIT 1",
        sql: &[
            (&[ClickHouse, DuckDb], "SELECT host, max(ts), {last metrics} FROM hosts GROUP BY host"),
            (
                &[ClickHouse, DuckDb],
                "SELECT * FROM hosts WHERE (host, ts) IN (SELECT host, max(ts) FROM hosts GROUP BY host)",
            ),
            (&[QuestDb], "SELECT * FROM hosts LATEST ON ts PARTITION BY host"),
        ],
        answer: |hosts, _| hosts.last_points(),
        matching: Matching::InAnyOrder,
        target: 2.0,
        is_flat_per_host: true,
    },
    Query {
        measure: "`count(*)` where `m0 > 90 AND m1 < 10`",
        cql: "SELECT count(*) FROM hosts WHERE m0 > 90 AND m1 < 10 ALLOW FILTERING",
        sql: &[(PEERS, "SELECT count(*) FROM hosts WHERE m0 > 90 AND m1 < 10")],
        answer: |hosts, _| {
            let count = hosts.metrics.iter().filter(|metrics| metrics[0] > 90 && metrics[1] < 10).count();
            vec![vec![Value::BigInt(count as i64)]]
        },
        matching: Matching::InOrder,
        target: 0.5,
        is_flat_per_host: false,
    },
    Query {
        measure: "`sum(m0)` and `max(m1)` of all",
        cql: "SELECT sum(CAST(m0 AS bigint)), max(m1) FROM hosts",
        sql: &[(PEERS, "SELECT sum(m0), max(m1) FROM hosts")],
        answer: |hosts, _| {
            let column = |index: usize| hosts.metrics.iter().map(move |metrics| i64::from(metrics[index]));
            vec![vec![Value::BigInt(column(0).sum()), column(1).max().map_or(Value::Null, Value::BigInt)]]
        },
        matching: Matching::InOrder,
        target: 5.0,
        is_flat_per_host: false,
    },
    // These are the latest five minutes that have rows. On the wide size they lie ten minutes apart.
    Query {
        measure: "`max(m0)` of the last five minutes",
        cql: "SELECT time_bucket(1m, ts) AS b, max(m0) FROM hosts GROUP BY b ORDER BY b DESC LIMIT 5",
        sql: &[
            (
                PEERS,
                "SELECT date_trunc('minute', ts) AS b, max(m0) FROM hosts GROUP BY b ORDER BY b DESC LIMIT 5",
            ),
            (
                &[ClickHouse, DuckDb],
                "SELECT date_trunc('minute', ts) AS b, max(m0) FROM hosts WHERE ts >= (SELECT min(b) FROM \
                 (SELECT DISTINCT date_trunc('minute', ts) AS b FROM hosts ORDER BY b DESC LIMIT 5)) \
                 GROUP BY b ORDER BY b DESC",
            ),
            (
                &[ClickHouse],
                "SELECT toStartOfMinute(ts) AS b, max(m0) FROM hosts GROUP BY b ORDER BY b DESC LIMIT 5 \
                 SETTINGS optimize_aggregation_in_order = 1",
            ),
            (&[QuestDb], "SELECT ts, max(m0) FROM hosts SAMPLE BY 1m ORDER BY ts DESC LIMIT 5"),
        ],
        answer: |hosts, _| {
            let row = |(minute, ticks): (i64, Range<usize>)| {
                let greatest = hosts.reports(ticks).iter().map(|metrics| i32::from(metrics[0])).max();
                vec![Value::Timestamp(minute), greatest.map_or(Value::Null, Value::Int)]
            };
            buckets(hosts, MINUTE_MILLIS).into_iter().rev().take(5).map(row).collect()
        },
        matching: Matching::InOrder,
        target: 2.0,
        is_flat_per_host: false,
    },
    // CQL's `avg` of integers is an integer, so lastn is asked for `mean`, which is the peers' `avg`.
    Query {
        measure: "`avg(m0)` and `count(*)` by minute, over an hour",
        cql: "SELECT time_bucket(1m, ts) AS b, mean(m0), count(*) FROM hosts WHERE {in the hour} \
              GROUP BY b ORDER BY b",
        sql: &[
            (
                PEERS,
                "SELECT date_trunc('minute', ts) AS b, avg(m0), count(*) FROM hosts WHERE {in the hour} \
                 GROUP BY b ORDER BY b",
            ),
            (&[QuestDb], "SELECT ts, avg(m0), count(*) FROM hosts WHERE {in the hour} SAMPLE BY 1m"),
        ],
        answer: |hosts, _| {
            let row = |(minute, ticks): (i64, Range<usize>)| {
                let reports = hosts.reports(ticks);
                vec![Value::Timestamp(minute), mean_m0(reports.iter()), Value::BigInt(reports.len() as i64)]
            };
            let minutes = buckets(hosts, MINUTE_MILLIS).into_iter();
            minutes.filter(|(minute, _)| asked_hour().contains(minute)).map(row).collect()
        },
        matching: Matching::InOrder,
        target: 1.0,
        is_flat_per_host: false,
    },
    Query {
        measure: "`avg(m0)` by host and hour",
        cql: "SELECT host, time_bucket(1h, ts) AS b, mean(m0) FROM hosts GROUP BY host, b",
        sql: &[
            (PEERS, "SELECT host, date_trunc('hour', ts) AS b, avg(m0) FROM hosts GROUP BY host, b"),
            (
                &[ClickHouse],
                "SELECT host, toStartOfHour(ts) AS b, avg(m0) FROM hosts GROUP BY host, b \
                 SETTINGS optimize_aggregation_in_order = 1",
            ),
            (&[QuestDb], "SELECT host, ts, avg(m0) FROM hosts SAMPLE BY 1h"),
        ],
        answer: |hosts, _| {
            let mut rows = Vec::new();
            for (hour, ticks) in buckets(hosts, HOUR_MILLIS) {
                let reports = hosts.reports(ticks);
                rows.extend((0..hosts.size.hosts).map(|host| {
                    let mean = mean_m0(reports[host..].iter().step_by(hosts.size.hosts));
                    vec![Value::Text(host_name(host)), Value::Timestamp(hour), mean]
                }));
            }
            rows
        },
        matching: Matching::InAnyOrder,
        target: 1.0,
        is_flat_per_host: false,
    },
];

/// The last hour but one, in milliseconds. Every size has rows on both sides of it.
fn asked_hour() -> Range<i64> {
    *END_MILLIS - 2 * HOUR_MILLIS..*END_MILLIS - HOUR_MILLIS
}

/// Writes out `{in the hour}`, with times in the form that the engine reads as UTC.
fn with_hour(text: &str, time_format: &str) -> String {
    let literal = |millis| {
        let time = jiff::Timestamp::from_millisecond(millis).expect("the hour is a recent one");
        time.strftime(time_format).to_string()
    };
    let Range { start, end } = asked_hour();
    text.replace("{in the hour}", &format!("ts >= '{}' AND ts < '{}'", literal(start), literal(end)))
}

/// The start of each bucket that has rows, with the ticks that fall in it.
fn buckets(hosts: &Hosts, width_millis: i64) -> BTreeMap<i64, Range<usize>> {
    let mut buckets = BTreeMap::new();
    for tick in 0..hosts.size.ticks {
        let start = hosts.millis(tick) / width_millis * width_millis;
        buckets.entry(start).or_insert(tick..tick).end = tick + 1;
    }
    buckets
}

fn mean_m0<'a>(reports: impl ExactSizeIterator<Item = &'a Metrics>) -> Value {
    let count = reports.len() as f64;
    Value::Double(reports.map(|metrics| f64::from(metrics[0])).sum::<f64>() / count)
}

/// A value in a form that every engine agrees on, whatever type it gave a number.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Cell<'a> {
    Millionths(i128),
    Time(i64),
    Text(&'a str),
    Other,
}

fn cells(rows: &[Row]) -> Vec<Vec<Cell<'_>>> {
    fn cell(value: &Value) -> Cell<'_> {
        let number = |number: f64| Cell::Millionths((number * 1e6).round() as i128);
        match value {
            Value::Int(value) => number((*value).into()),
            Value::BigInt(value) => number(*value as f64),
            Value::Double(value) => number(*value),
            Value::Timestamp(millis) => Cell::Time(*millis),
            Value::Text(text) => Cell::Text(text),
            _ => Cell::Other,
        }
    }
    rows.iter().map(|row| row.iter().map(cell).collect()).collect()
}

impl Query {
    pub fn cql(&self) -> String {
        with_hour(self.cql, "%Y-%m-%dT%H:%M:%SZ")
    }

    pub fn sql_for(&self, peer: Peer) -> Vec<String> {
        let last_metrics = for_each_metric(|name| format!("argMax({name}, ts)"));
        let forms = self.sql.iter().filter(|(peers, _)| peers.contains(&peer));
        // ClickHouse reads a time in the zone of the column, and the others have no zone but UTC.
        forms
            .map(|(_, text)| with_hour(&text.replace("{last metrics}", &last_metrics), "%Y-%m-%dT%H:%M:%S"))
            .collect()
    }

    /// Every engine is held to the generated rows, so all return the same, and lastn is checked when it runs alone.
    pub fn judge(&self, hosts: &Hosts, host: usize, found: &[Row]) -> Result<()> {
        let right = (self.answer)(hosts, host);
        let (found, right) = (cells(found), cells(&right));
        let count = match self.matching {
            Matching::InOrder => {
                ensure!(found == right, "got {found:?}\nwhere this is right: {right:?}");
                return Ok(());
            }
            Matching::InAnyOrder => right.len(),
            Matching::Any(count) => count,
        };
        ensure!(found.len() == count, "got {} rows where {count} are right", found.len());
        let mut unseen: HashSet<_> = right.iter().collect();
        for row in &found {
            ensure!(unseen.remove(row), "this row is wrong or repeated: {row:?}");
        }
        Ok(())
    }
}
