//! Every way to group a table gives what the plainest does: hashing the rows of a subquery, one at a time.

use std::time::Duration;

use fastrand::Rng;
use lastn::unstable::session::Settings;
use lastn::unstable::storage::Sizes;

use crate::harness::{Cql, Db, seeds};

const KEYS: [&str; 10] = [
    "time_bucket(1m, ts)",
    "time_bucket(7s, ts)",
    "time_bucket(2h, ts, 'Europe/Berlin')",
    "time_bucket(1mo, ts)",
    "time_bucket(1mo, seen)",
    "p",
    "s",
    "v % 3",
    "big",
    "d",
];
/// The sums of `d` are exact, since its values are quarters.
const AGGREGATES: [&str; 14] = [
    "count(*)",
    "count(v)",
    "count(s)",
    "sum(v)",
    "avg(v)",
    "mean(d)",
    "min(d)",
    "max(big)",
    "sum(big)",
    "max(ts)",
    "count(*) FILTER (WHERE v > 5)",
    "sum(v) FILTER (WHERE s = 'a')",
    "count(DISTINCT s)",
    "last(v, ts)",
];

/// Rows that mostly come in order of time, across 1970 and several files, with a few exceptions.
fn history(random: &mut Rng) -> (Db, i64) {
    let sizes =
        Sizes { block_rows: *random.choice(&[3, 16, 100]).unwrap(), block_bytes: 5000, ..Sizes::TINY };
    let db = Db::with(sizes, Settings::default());
    db.run(&format!(
        "CREATE TABLE t (p int, ts timestamp, v int, big bigint, d double, s text, seen timestamp, PRIMARY KEY (p, ts)) \
         WITH CLUSTERING ORDER BY (ts {})",
        if random.bool() { "ASC" } else { "DESC" }
    ));
    let (step, partitions) =
        (*random.choice(&[1000, 20_000, 40_000_000]).unwrap(), *random.choice(&[1, 4, 30]).unwrap());
    let (oddities, mut time) = (*random.choice(&[0, 0, 3]).unwrap(), -50 * step);
    // Vectors code times in their common step.
    let grain = *random.choice(&[1, 1, 250, step / 2]).unwrap();
    for _ in 0..250 {
        time += random.i64(1..step / grain) * grain * if random.u8(..50) == 0 { 30 } else { 1 };
        let (p, back) = (random.i32(0..partitions), time - random.i64(0..50 * step));
        let mut or_null = |value: String| if random.u8(..10) == 0 { "null".into() } else { value };
        let (v, big) =
            (or_null((time % 11).to_string()), or_null((time % 5 * 1_000_000_000_000).to_string()));
        let (d, s) = (
            or_null(format!("{:.2}", (time % 9) as f64 / 4.0)),
            or_null(["'a'", "'b'"][time as usize % 2].into()),
        );
        let seen = or_null((1_000_000_000_000 + time % 7 * 1_000_000_000).to_string());
        let ttl = if random.u8(..100) < oddities { 10 } else { 0 };
        db.run(&format!(
            "INSERT INTO t (p, ts, v, big, d, s, seen) VALUES ({p}, {time}, {v}, {big}, {d}, {s}, {seen}) \
             USING TTL {ttl}"
        ));
        if random.u8(..100) < oddities {
            db.run(&match random.u8(..3) {
                0 => format!("UPDATE t SET v = 99 WHERE p = {p} AND ts = {back}"),
                1 => format!("DELETE FROM t WHERE p = {p} AND ts >= {back} AND ts < {}", back + 5 * step),
                // Within one partition, Cassandra's order puts the group of an empty time first, and not last.
                _ => format!("INSERT INTO t (p, ts, v) VALUES ({p} + 1, blobAsTimestamp(0x), 1)"),
            });
        }
        if random.u8(..60) == 0 {
            db.run("FLUSH");
        }
    }
    db.clock.advance(Duration::from_secs(20));
    (db, time)
}

/// A query with `{}` in place of what it reads, and whether its order is fully determined.
fn query(random: &mut Rng, latest: i64) -> (String, bool) {
    let mut keys: Vec<_> = (0..random.usize(1..4)).map(|_| *random.choice(&KEYS).unwrap()).collect();
    keys.sort_by_key(|key| *key != "p");
    keys =
        keys.iter().enumerate().filter(|(at, key)| !keys[..*at].contains(key)).map(|(_, key)| *key).collect();
    let aggregates: Vec<_> = (0..random.usize(1..4)).map(|_| *random.choice(&AGGREGATES).unwrap()).collect();
    let (from, to) = (random.i64(-latest.abs()..=latest.abs()), random.i64(0..=latest.abs()));
    let condition = match random.u8(..8) {
        0 => format!("WHERE ts >= {from} AND ts < {to}"),
        1 => format!("WHERE ts <= {to} AND v > 2"),
        2 => "WHERE p = 0".into(),
        3 => "WHERE s IS NULL OR v < 3".into(),
        _ => String::new(),
    };
    let buckets: Vec<_> = keys.iter().filter(|key| key.starts_with("time_bucket")).collect();
    // Filling years with short buckets would take long.
    let can_fill = buckets.len() == 1 && (latest.abs() < 10_000_000 || buckets[0].contains("1mo"));
    let fill = if can_fill {
        *random.choice(&["", "FILL(previous)", "FILL(linear)", "FILL(null)"]).unwrap()
    } else {
        ""
    };
    let having = if random.u8(..5) == 0 { "HAVING count(*) > 1" } else { "" };
    let mut order: Vec<_> =
        (1..=keys.len()).map(|key| format!("{key} {}", if random.bool() { "ASC" } else { "DESC" })).collect();
    random.shuffle(&mut order);
    let ending = match random.u8(..6) {
        0 | 1 => String::new(),
        2 => format!("ORDER BY {}", order.join(", ")),
        3 => format!("ORDER BY {} DESC, {} LIMIT 20", keys.len() + 1, order.join(", ")),
        _ => format!("ORDER BY {} LIMIT {} OFFSET {}", order.join(", "), random.u8(1..40), random.u8(..3)),
    };
    let (keys, aggregates) = (keys.join(", "), aggregates.join(", "));
    (
        format!(
            "SELECT {keys}, {aggregates} FROM {{}} {condition} GROUP BY {keys} {fill} {having} {ending} ALLOW FILTERING"
        ),
        !ending.is_empty(),
    )
}

#[test]
fn every_strategy_gives_the_groups_of_the_plainest() {
    let (mut groups, mut plans) = (0, std::collections::BTreeSet::new());
    for seed in seeds(30) {
        let random = &mut Rng::with_seed(seed);
        let (db, latest) = history(random);
        for round in 0..30 {
            if round == 10 || round == 20 {
                db.run(if round == 10 { "FLUSH" } else { "COMPACT" });
            }
            let (text, is_ordered) = query(random, latest);
            let (direct, mut expected) =
                (text.replace("{}", "t"), db.rows(&text.replace("{}", "(SELECT * FROM t)")));
            let whole = db.rows(&direct);
            // Parked groups are gone after a minute, and a page must then work from its paging state.
            let pause = Duration::from_secs(if random.bool() { 61 } else { 0 });
            let paged =
                db.pages(&direct, (whole.len() as u32 / 7).max(1), || db.clock.advance(pause)).concat();
            assert_eq!(paged, whole, "seed {seed}, paged: {direct}");
            let mut found = whole;
            if !is_ordered {
                found.sort();
                expected.sort();
            }
            assert_eq!(found, expected, "seed {seed}: {direct}");
            groups += found.len();
            let plan = db.trace(&direct).into_iter().find(|event| event.starts_with("Plan:")).unwrap();
            plans.extend(
                ["aggregated", "in memory", "by partition", "by bucket"]
                    .into_iter()
                    .filter(|it| plan.contains(it)),
            );
        }
    }
    assert!((groups > 10_000 && plans.len() == 4) || seeds(30).count() == 1, "{groups} groups, {plans:?}");
}

#[test]
fn long_pages_of_adjacent_groups_equal_short_ones() {
    let db = Db::new();
    db.run("CREATE TABLE t (p int, c int, n int, v int, PRIMARY KEY (p, c, n)) WITH CLUSTERING ORDER BY (c DESC, n ASC)");
    // One partition has more groups than a window may, so the read goes on row by row from there.
    let small = (0..9000).map(|row| [row / 6, row % 3, row % 2, row]);
    db.load(
        "INSERT INTO t (p, c, n, v) VALUES (?, ?, ?, ?)",
        small.chain((0..70_000).map(|row| [-1, row, 0, row])),
    );
    db.run("FLUSH");
    let query = "SELECT p, c, sum(v), count(*) FROM t GROUP BY p, c";
    let short = db.pages(query, 999, || {}).concat();
    assert_eq!(short.len(), 4500 + 70_000);
    for pause in [0, 61] {
        let long = db.pages(query, 1300, || db.clock.advance(Duration::from_secs(pause))).concat();
        assert!(long == short, "with a pause of {pause} s");
    }
}
