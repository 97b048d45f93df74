//! A rollup equals its query: after random writes, after a power cut at any step, and after a fill.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use lastn::unstable::env::{Fault, SimClock, SimDisk, UnixMicros};
use lastn::unstable::session::Settings;
use lastn::unstable::storage::{EngineOptions, Sizes, SyncMode};

use super::*;
use crate::harness::{options, seeds};

/// One rollup for each kind of primary key, and one whose WHERE restricts the same columns as the worker does.
const QUERIES: [&str; 5] = [
    BY_HOST,
    "SELECT coalesce(path, '-') AS p, time_bucket(1m, ts) AS minute, max(v) AS most, count(DISTINCT host) AS hosts \
     FROM t GROUP BY p, minute",
    "SELECT time_bucket(2m, ts) AS b, count(*) AS n, percentile(v, 0.5) AS median FROM t WHERE v > 2 GROUP BY b",
    "SELECT time_bucket(1m, ts) AS b, coalesce(v % 2, 2) AS parity, host, min(path) AS least FROM t \
     GROUP BY parity, b, host",
    "SELECT host, time_bucket(1m, ts) AS b, last(v) AS latest FROM t \
     WHERE host IN ('a', 'b') AND ts >= '2026-01-01 00:00:30Z' AND ts < '2026-01-01 00:04:30Z' GROUP BY host, b",
];

fn random_write(random: &mut Rng) -> String {
    let host = random.choice(["a", "b", "c"]).unwrap();
    let (ts, v) = (START_MILLIS + random.i64(-6..24) * 15_000, random.i32(0..9));
    let path = random.choice(["'/x'", "'/y'", "null"]).unwrap();
    let row = format!("WHERE host = '{host}' AND ts = {ts}");
    match random.u32(..40) {
        0 => format!("DELETE FROM t WHERE host = '{host}'"),
        1 => format!("DELETE FROM t WHERE host = '{host}' AND ts >= {ts} AND ts < {}", ts + 2 * MINUTE),
        2 => {
            format!("DELETE FROM t WHERE host = '{host}' AND ts {} {ts}", random.choice(["<", ">"]).unwrap())
        }
        3..8 => format!("DELETE FROM t {row}"),
        8..11 => format!("DELETE v FROM t {row}"),
        11..15 => format!("UPDATE t SET path = {path} {row}"),
        _ => format!("INSERT INTO t (host, ts, path, v) VALUES ('{host}', {ts}, {path}, {v})"),
    }
}

fn random_statement(random: &mut Rng) -> String {
    match random.u32(..60) {
        0 => "TRUNCATE t".into(),
        1..3 => format!("TRUNCATE t WHERE ts > {}", START_MILLIS + random.i64(0..24) * 15_000),
        3..7 => "FLUSH t".into(),
        7..9 => "FLUSH r0".into(),
        9 => "COMPACT".into(),
        10..25 => format!("BEGIN BATCH {} APPLY BATCH", [(); 4].map(|()| random_write(random)).join("; ")),
        _ => random_write(random),
    }
}

fn create(index: usize) -> String {
    format!("CREATE ROLLUP IF NOT EXISTS r{index} AS {}", QUERIES[index])
}

#[test]
fn a_rollup_equals_its_query_after_random_writes() {
    let mut compared = 0;
    for seed in seeds(8) {
        let (mut db, random) = (Db::tiny(), &mut Rng::with_seed(seed));
        db.run(&TABLE.replace("DESC", if seed % 2 == 0 { "DESC" } else { "ASC" }));
        db.run(&create(0));
        for round in 0..12 {
            for _ in 0..10 {
                db.run(&random_statement(random));
                if random.u32(..5) == 0 {
                    db.store.work_on_rollups();
                }
            }
            let made = 0..QUERIES.len().min(round + 2);
            made.clone().for_each(|index| drop(db.run(&create(index))));
            if random.u32(..4) == 0 {
                db = db.restart();
            }
            catch_up(&db);
            for index in made {
                compared += assert_equal(&db, &format!("r{index}"), QUERIES[index], &format!("seed {seed}"));
            }
        }
    }
    assert!(compared > 1000, "{compared}");
}

#[test]
fn a_rollup_equals_its_query_after_writes_that_race_with_its_worker() {
    let db = Db::tiny();
    db.run(TABLE);
    db.run(&create(0));
    std::thread::scope(|scope| {
        let writers = [0, 1].map(|seed| {
            let (session, mut random) = (db.connect(), Rng::with_seed(seed));
            scope.spawn(move || (0..300).for_each(|_| drop(session.run(&random_statement(&mut random)))))
        });
        (1..QUERIES.len()).for_each(|index| drop(db.run(&create(index))));
        while !writers.iter().all(|writer| writer.is_finished()) {
            db.store.work_on_rollups();
        }
    });
    db.run(&insert("a", MINUTE, 5));
    catch_up(&db);
    for (index, query) in QUERIES.iter().enumerate() {
        assert!(assert_equal(&db, &format!("r{index}"), query, "") > 0);
    }
}

fn open(disk: SimDisk, clock: &Arc<SimClock>) -> Db {
    clock.advance(Duration::from_secs(1));
    let options = EngineOptions { sync: SyncMode::Group, ..options(Sizes::TINY) };
    Db::open(disk, clock.clone(), options, Settings::default()).unwrap()
}

/// Writes amid flushes, cuts and rounds of the worker. Returns `None` once the disk fails.
fn run_history(db: &Db, random: &mut Rng) -> Option<()> {
    let cut = format!("TRUNCATE t WHERE ts > {}", START_MILLIS + 3 * MINUTE);
    for event in ["FLUSH t", &create(1), "FLUSH r0", &cut, "FLUSH t", "TRUNCATE t", "FLUSH t"] {
        for _ in 0..2 {
            let batch =
                format!("BEGIN BATCH {} APPLY BATCH", [(); 3].map(|()| random_write(random)).join("; "));
            db.store.wait(db.attempt(&batch).ok()?.receipt?).ok()?;
            if random.bool() {
                db.store.work_on_rollups();
            }
        }
        db.attempt(event).ok()?;
    }
    Some(())
}

#[test]
fn a_rollup_equals_its_query_after_a_power_cut_at_any_step() {
    for seed in seeds(2) {
        let mut compared = 0;
        for step in 0.. {
            let clock = Arc::new(SimClock::at(UnixMicros(START_MILLIS * 1000)));
            let db = open(SimDisk::default(), &clock);
            db.run(TABLE);
            db.run(&create(0));
            db.disk.set_fault(Fault::PowerLossAt(db.disk.steps() + step));
            let has_ended = run_history(&db, &mut Rng::with_seed(seed)).is_some();
            let db = open(db.disk.after_power_loss(step), &clock);
            db.run(&create(1));
            catch_up(&db);
            for index in [0, 1] {
                let context = format!("seed {seed}, step {step}");
                compared += assert_equal(&db, &format!("r{index}"), QUERIES[index], &context);
            }
            if has_ended {
                assert!(step > 50 && compared > 4 * step as usize, "{step} steps, {compared} rows");
                break;
            }
        }
    }
}

#[test]
fn a_fill_goes_from_the_newest_rows_back_and_resumes_after_a_power_cut() {
    let db = Db::new();
    db.run(TABLE);
    // Each row is twice as old as the one before, so that the fill takes many steps.
    let ages = (0..40).map(|power| MINUTE << power);
    ages.for_each(|age| drop(db.run(&insert("a", -age, 1))));
    db.run(&format!("CREATE ROLLUP r AS {BY_HOST}"));
    assert_eq!(status(&db, "state"), "'filling'");
    assert!(db.store.work_on_rollups());
    let filled = db.rows("SELECT minute FROM r");
    assert!((1..20).contains(&filled.len()));
    assert_eq!(filled, db.rows(&format!("SELECT ts FROM t LIMIT {}", filled.len())));

    db.run(&insert("b", 0, 7));
    assert!(db.store.work_on_rollups());
    assert_eq!((totals(&db, "b"), status(&db, "state")), (vec!["1,7".to_owned()], "'filling'".into()));
    let done = totals(&db, "a").len();
    db.run("FLUSH t");
    let db = db.after_power_loss(|_| {});
    db.store.work_on_rollups();
    assert!(totals(&db, "a").len() > done, "it started again");
    catch_up(&db);
    assert_eq!(assert_equal(&db, "r", BY_HOST, "filled"), 41);
    assert_eq!(status(&db, "state, lag_seconds"), "'current',0");
}

#[test]
fn buckets_of_dates_timeuuids_and_zones_are_exact() {
    for (time, bucket, value) in [
        ("date", "time_bucket(1w, at)", "to_date((timestamp){})"),
        ("timeuuid", "time_bucket(1mo, at)", "max_timeuuid({})"),
        ("timestamp", "time_bucket(1d, at, 'Europe/Berlin')", "{}"),
    ] {
        for order in ["ASC", "DESC"] {
            let (db, mut random) = (Db::tiny(), Rng::with_seed(1));
            db.run(&format!(
                "CREATE TABLE t (a int, b text, at {time}, c int, PRIMARY KEY ((a, b), at, c)) \
                 WITH CLUSTERING ORDER BY (at {order})"
            ));
            let query = format!("SELECT b, a, {bucket} AS start, count(*) AS n FROM t GROUP BY b, start, a");
            db.run(&format!("CREATE ROLLUP r AS {query}"));
            for round in 0..40 {
                let at =
                    value.replace("{}", &(START_MILLIS + random.i64(200..400) * 8 * 3_600_000).to_string());
                db.run(&match round % 8 {
                    7 => format!(
                        "DELETE FROM t WHERE a = 1 AND b = 'x' AND at {} {at}",
                        ["<", ">="][round / 8 % 2]
                    ),
                    _ => format!("INSERT INTO t (a, b, at, c) VALUES ({}, 'x', {at}, {round})", round % 2),
                });
                catch_up(&db);
                assert!(assert_equal(&db, "r", &query, &format!("{time} {order}, round {round}")) > 0);
            }
        }
    }
}

#[test]
fn the_first_and_the_last_time_have_buckets() {
    let db = with_rollup("");
    for ts in [i64::MIN, -1, i64::MAX] {
        db.run(&format!("INSERT INTO t (host, ts, v) VALUES ('a', {ts}, 1)"));
    }
    db.run(&format!("CREATE ROLLUP filled AS {BY_HOST}"));
    catch_up(&db);
    assert_eq!(["r", "filled"].map(|rollup| assert_equal(&db, rollup, BY_HOST, "")), [3, 3]);
}

#[test]
fn null_keys_are_kept_as_empty_and_null_aggregates_make_no_tombstones() {
    let db = Db::tiny();
    db.run(TABLE);
    db.run("CREATE ROLLUP r AS SELECT path, time_bucket(1m, ts) AS b, count(*), max(v) AS m FROM t GROUP BY path, b");
    db.run("CREATE ROLLUP by_v AS SELECT v, time_bucket(1m, ts) AS b, count(*) FROM t GROUP BY v, b");
    for (ts, path) in ["null", "''", "'/x'"].iter().enumerate() {
        db.run(&format!("INSERT INTO t (host, ts, path) VALUES ('a', {ts}, {path})"));
        catch_up(&db);
    }
    db.at_every_stage(|_| {
        assert_eq!(db.rows("SELECT path, count, m FROM r"), ["'',2,null", "'/x',1,null"]);
        assert_eq!(db.pages("SELECT count FROM r", 1, || {}).concat(), ["2", "1"]);
        assert_eq!(db.rows("SELECT count FROM r WHERE path = ''"), ["2"]);
        assert_eq!(db.rows("SELECT count FROM by_v"), ["3"]);
    });
    let written = db.rows("SELECT writetime(count) FROM r");
    db.run("INSERT INTO t (host, ts, path) VALUES ('a', 2, '/x')");
    catch_up(&db);
    assert_eq!(db.rows("SELECT writetime(count) FROM r"), written, "an unchanged row was written again");
    db.run("INSERT INTO t (host, ts, path) VALUES ('a', 3, '/x')");
    catch_up(&db);
    db.run("FLUSH r");
    let catalog =
        "SELECT sum(tombstones) FROM system_views.catalog WHERE keyspace_name = 'ks' AND table_name = 'r'";
    assert_eq!(db.rows(catalog), ["0"]);
}

#[test]
fn a_group_that_fails_is_reported_and_holds_up_no_other() {
    for key in ["host", "path"] {
        let mut db = Db::tiny();
        db.run(TABLE);
        let query =
            format!("SELECT {key}, time_bucket(1m, ts) AS b, sum(v) AS total FROM t GROUP BY {key}, b");
        let write = |db: &Db, name: usize, millis: i64, v: i32| {
            db.run(&format!("INSERT INTO t (host, path, ts, v) VALUES ('{name}', '{name}', {millis}, {v})"));
        };
        (0..27).for_each(|row| write(&db, row % 9, row as i64 / 9 * MINUTE, 1));
        write(&db, 4, MINUTE + 1, i32::MAX);
        db.run(&format!("CREATE ROLLUP r AS {query}"));
        // A restart takes a second, and the lag grows while a group fails.
        for lag in 0..2 {
            catch_up(&db);
            assert_eq!(db.rows("SELECT count(*), sum(total) FROM r"), ["26,26"]);
            let shown = status(&db, "state, lag_seconds, error");
            assert!(
                shown.starts_with(&format!("'failing',{lag},'the bucket at 1970-01-01 00:01"))
                    && shown.contains("sum"),
                "{shown}"
            );
            assert!(!db.store.work_on_rollups());
            db.run("FLUSH");
            db = db.restart();
        }
        write(&db, 5, MINUTE + 1, 10);
        catch_up(&db);
        assert_eq!(db.rows("SELECT count(*), sum(total) FROM r"), ["26,36"]);
        write(&db, 4, MINUTE + 1, 10);
        catch_up(&db);
        assert_eq!(
            (assert_equal(&db, "r", &query, key), status(&db, "state, error")),
            (27, "'current',null".into())
        );
    }
}

#[test]
fn a_bucket_whose_groups_outgrow_query_memory_is_computed_in_parts() {
    let db = Db::with(Sizes::default(), Settings { query_memory_bytes: 64 << 10, ..Settings::default() });
    db.run("CREATE TABLE t (p int, ts timestamp, v int, PRIMARY KEY (p, ts))");
    db.load("INSERT INTO t (p, ts, v) VALUES (?, 0, ?)", (0..2500).map(|p| [p, p]));
    db.run("CREATE ROLLUP r AS SELECT p, time_bucket(1m, ts) AS b, sum(v) AS total FROM t GROUP BY p, b");
    db.run(
        "CREATE ROLLUP wide AS SELECT p + 1 AS q, time_bucket(1m, ts) AS b, count(*) FROM t GROUP BY q, b",
    );
    catch_up(&db);
    assert_eq!(db.rows("SELECT count(*), sum(total) FROM r"), ["2500,3123750"]);
    let wide =
        db.rows("SELECT error FROM system_views.rollups WHERE keyspace_name = 'ks' AND table_name = 'wide'");
    assert!(wide[0].contains("query_memory"), "{wide:?}");
}

#[test]
fn a_null_key_that_is_no_text_is_null_to_every_query() {
    for keys in ["v", "host, v"] {
        let db = Db::tiny();
        db.run(TABLE);
        let query =
            format!("SELECT {keys}, time_bucket(1m, ts) AS b, count(*) AS n FROM t GROUP BY {keys}, b");
        db.run(&format!("CREATE ROLLUP r AS {query}"));
        for (ts, v) in ["200", "500", "null", "null"].iter().enumerate() {
            db.run(&format!("INSERT INTO t (host, ts, v) VALUES ('a', {ts}, {v})"));
        }
        catch_up(&db);
        assert_eq!(assert_equal(&db, "r", &query, keys), 3);
        for test in
            ["v < 400", "v != 200", "v NOT IN (1)", "NOT v > 400", "v IS NULL", "v IS NOT NULL", "v > 0"]
        {
            let [summed, counted] = [("sum(n)", "r"), ("count(*)", "t")].map(|(what, table)| {
                db.rows(&format!("SELECT {what}, min(v) FROM {table} WHERE {test} ALLOW FILTERING"))
            });
            assert_eq!(summed, counted, "{test}");
        }
    }
}

#[test]
fn rows_that_go_with_a_dropped_column_leave_the_rollup() {
    for has_crashed in [false, true] {
        let db = with_rollup("");
        db.run("UPDATE t SET path = '/' WHERE host = 'a' AND ts = 0");
        catch_up(&db);
        db.run("FLUSH");
        db.run("ALTER TABLE t DROP path");
        let db = if has_crashed { db.after_power_loss(|_| {}) } else { db };
        catch_up(&db);
        assert_eq!(assert_equal(&db, "r", BY_HOST, "dropped"), 0);
    }
}
