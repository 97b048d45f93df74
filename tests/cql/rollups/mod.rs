//! Rollups. The judge is always the rollup's own query, run on the raw rows.

mod definition;
mod exactness;
mod freezing;
mod operations;

use crate::harness::{Cql, Db, START_MILLIS};

const TABLE: &str = "CREATE TABLE t (host text, ts timestamp, path text, v int, PRIMARY KEY (host, ts)) \
                     WITH CLUSTERING ORDER BY (ts DESC)";
const BY_HOST: &str =
    "SELECT host, time_bucket(1m, ts) AS minute, count(*) AS n, sum(v) AS total FROM t GROUP BY host, minute";
const MINUTE: i64 = 60_000;

/// A table `t`, with these further options, and its rollup `r` by host and minute.
fn with_rollup(options: &str) -> Db {
    let db = Db::tiny();
    db.run(&format!("{TABLE} {options}"));
    db.run(&format!("CREATE ROLLUP r AS {BY_HOST}"));
    db
}

/// The INSERT of a row at so many milliseconds after the start.
fn insert(host: &str, millis: i64, v: i32) -> String {
    format!("INSERT INTO t (host, ts, v) VALUES ('{host}', {}, {v})", START_MILLIS + millis)
}

fn catch_up(db: &Db) {
    db.store.catch_up_rollups().unwrap();
}

/// The count and the sum of each of a host's buckets in `r`, newest first.
fn totals(db: &impl Cql, host: &str) -> Vec<String> {
    db.rows(&format!("SELECT n, total FROM ks.r WHERE host = '{host}'"))
}

fn status(db: &Db, columns: &str) -> String {
    db.rows(&format!(
        "SELECT {columns} FROM system_views.rollups WHERE keyspace_name = 'ks' AND table_name = 'r'"
    ))
    .concat()
}

/// Checks that a rollup has the rows of a query, and returns how many those are.
#[track_caller]
fn assert_equal(db: &Db, rollup: &str, query: &str, context: &str) -> usize {
    let expected = crate::harness::page(db.run(query));
    let names: Vec<_> = expected.columns.specs.iter().map(|spec| &*spec.name).collect();
    let mut stored = db.rows(&format!("SELECT {} FROM {rollup}", names.join(", ")));
    let mut expected = crate::harness::texts(&expected);
    stored.sort();
    expected.sort();
    assert_eq!(stored, expected, "{rollup}: {context}");
    stored.len()
}
