//! Aggregates of metrics that all hosts report at the same times, which are taken from totals by time.

use std::collections::BTreeMap;

use lastn::unstable::session::Settings;
use lastn::unstable::storage::Sizes;

use crate::harness::{Cql, Db, seeds};

/// A value, which may be null, under its host and its time.
type Rows = BTreeMap<(i32, i64), Option<i32>>;

fn table_with_rows(random: &mut fastrand::Rng) -> (Db, Rows) {
    let sizes = Sizes { block_rows: 8, page_blocks: 6, key_range_rows: 64, ..Sizes::default() };
    let (db, mut rows) = (Db::with(sizes, Settings::default()), Rows::new());
    let order = ["ASC", "DESC"][random.usize(..2)];
    db.run(&format!(
        "CREATE TABLE t (host int, ts timestamp, v int, PRIMARY KEY (host, ts)) WITH CLUSTERING ORDER BY (ts {order})"
    ));
    for tick in -8..12 {
        for host in (0..12).filter(|host| (tick + host) % 11 != 0) {
            let (ts, v) = (i64::from(tick) * 500, (random.u8(..8) > 0).then(|| random.i32(-500..500)));
            db.run(&format!("INSERT INTO t (host, ts, v) VALUES ({host}, {ts}, {})", shown(v)));
            rows.insert((host, ts), v);
        }
        if random.u8(..6) == 0 {
            db.run("FLUSH");
        }
    }
    (db, rows)
}

fn shown(value: Option<i32>) -> String {
    value.map_or("null".into(), |value| value.to_string())
}

#[test]
fn totals_by_time_equal_those_of_the_rows() {
    for seed in seeds(12) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (db, rows) = table_with_rows(random);
        for _ in 0..20 {
            let (from, to, width) = (random.i64(-6000..2000), random.i64(0..8000), random.i64(1..4) * 1000);
            let (key, bucket_of): (_, &dyn Fn(i64) -> i64) = match random.u8(..3) {
                0 => (String::new(), &|_| 0),
                1 => ("GROUP BY ts ORDER BY ts".into(), &|ts| ts),
                _ => (format!("GROUP BY time_bucket({width}ms, ts)"), &|ts| ts.div_euclid(width)),
            };
            let mut groups = BTreeMap::<_, Vec<_>>::from_iter(key.is_empty().then_some((0, Vec::new())));
            for ((_, ts), v) in rows.iter().filter(|((_, ts), _)| (from..=to).contains(ts)) {
                groups.entry(bucket_of(*ts)).or_default().push(*v);
            }
            let line = |all: &Vec<Option<i32>>| {
                let values = || all.iter().flatten().copied();
                let (count, sum) = (values().count(), values().sum::<i32>());
                format!("{},{count},{sum},{},{}", all.len(), shown(values().min()), shown(values().max()))
            };
            let query = format!(
                "SELECT count(*), count(v), sum(v), min(v), max(v) FROM t WHERE ts >= {from} AND ts <= {to} {key} \
                 ALLOW FILTERING"
            );
            let (mut found, mut expected) = (db.rows(&query), Vec::from_iter(groups.values().map(line)));
            [&mut found, &mut expected].into_iter().for_each(|lines| lines.sort());
            assert_eq!(found, expected, "seed {seed}: {query}");
        }
    }
}

#[test]
fn aggregates_that_keep_reading_the_memtable_bring_its_flush() {
    let db = Db::new();
    db.run("CREATE TABLE t (host int, n int, v int, PRIMARY KEY (host, n))");
    db.load("INSERT INTO t (host, n, v) VALUES (?, ?, 1)", (0..1000).map(|row| [row % 10, row]));
    let rows_in_memory_after = |query: &str, times: usize| {
        (0..times).for_each(|_| drop(db.run(query)));
        db.maintain();
        db.cost(query).memtable_rows_read
    };
    assert!(rows_in_memory_after("SELECT v FROM t", 70) >= 1000);
    assert!(rows_in_memory_after("SELECT sum(v) FROM t", 20) >= 1000);
    assert_eq!(rows_in_memory_after("SELECT sum(v) FROM t", 50), 0);
}

#[test]
fn a_group_shows_its_key_as_its_own_rows_have_it() {
    let db = Db::new();
    db.run("CREATE TABLE t (host int PRIMARY KEY, d decimal)");
    (0..40).for_each(|host| {
        drop(db.run(&format!("INSERT INTO t (host, d) VALUES ({host}, 1.{:01$})", 0, 1 + host % 2)))
    });
    assert_eq!(db.rows("SELECT host, d FROM t GROUP BY host, d"), db.rows("SELECT host, d FROM t"));
}
