//! A wall clock that is wrong for a while. It may hide rows, but what it removes is bounded by how long it is wrong.

use std::collections::BTreeSet;
use std::time::Duration;

use lastn::unstable::env::Clock;
use lastn::unstable::session::Request;

use crate::harness::{Cql, DAY, Db, HOUR, HOURLY, request, seeds};

const YEAR_SECONDS: i64 = 365 * 86_400;
const SECOND: Duration = Duration::from_secs(1);
const TABLES: [&str; 3] = ["ttl", "by_key", "by_write"];

/// A table for each way in which rows age. Each keeps them for a day.
fn aging_tables() -> Db {
    let db = Db::new();
    let options = [
        "default_time_to_live = 86400",
        "retention = {'keep': '1d', 'by': 'ts'}",
        "retention = {'keep': '1d', 'by': 'writetime'}",
    ];
    for (table, option) in TABLES.into_iter().zip(options) {
        db.run(&format!(
            "CREATE TABLE {table} (p int, ts timestamp, v int, PRIMARY KEY (p, ts)) WITH {HOURLY} AND {option}"
        ));
    }
    db
}

fn insert(db: &Db, v: usize) {
    for table in TABLES {
        db.run(&format!("INSERT INTO {table} (p, ts, v) VALUES ({v}, currentTimestamp(), {v})"));
    }
}

fn counts(db: &Db) -> [usize; 3] {
    TABLES.map(|table| db.rows(&format!("SELECT v FROM {table}")).len())
}

fn sstables(db: &Db) -> usize {
    db.rows("SELECT sstable FROM system_views.catalog").len()
}

/// Lets time pass with the server running.
fn run_for(db: &Db, steps: u32, step: Duration) {
    for _ in 0..steps {
        db.clock.advance(step);
        db.maintain();
    }
}

fn lag_seconds(db: &Db) -> u64 {
    db.rows("SELECT horizon_lag_seconds FROM system_views.clock")[0].parse().unwrap()
}

#[test]
fn a_clock_that_is_a_year_ahead_for_seconds_removes_nothing() {
    for restarts in [false, true] {
        let mut db = aging_tables();
        insert(&db, 1);
        db.run("FLUSH");
        insert(&db, 2);
        db.clock.jump(YEAR_SECONDS);
        for _ in 0..4 {
            db = if restarts { db.restart() } else { db };
            run_for(&db, 1, SECOND);
            db.run("COMPACT");
            insert(&db, 3);
        }
        assert!(lag_seconds(&db) > YEAR_SECONDS as u64 - 100);
        assert!(db.rows("SELECT held_by FROM system_views.retention")[0].contains("--catch-up"));
        db.run("TRUNCATE by_key WHERE ts < currentTimestamp() - 1d");
        db.refuses("TRUNCATE by_key WHERE ts < '2026-06-01'", lastn::ErrorKind::Invalid, "--catch-up");

        db.clock.jump(-YEAR_SECONDS);
        insert(&db, 4);
        run_for(&db, 1, SECOND);
        assert_eq!(lag_seconds(&db), 0);
        for table in TABLES {
            assert_eq!(db.rows(&format!("SELECT v FROM {table} WHERE p IN (1, 2, 4)")), ["1", "2", "4"]);
            let written: i64 =
                db.rows(&format!("SELECT writetime(v) FROM {table} WHERE p = 4"))[0].parse().unwrap();
            assert_eq!(written / 1_000_000, db.now_millis() / 1000 - 1, "{table}");
        }
    }
}

#[test]
fn a_wrong_clock_at_a_start_after_a_long_rest_or_a_kill_removes_nothing() {
    let db = aging_tables();
    insert(&db, 1);
    let db = db.restart_after(|clock| {
        clock.advance(20 * HOUR);
        clock.jump(YEAR_SECONDS);
    });
    run_for(&db, 4, SECOND);
    let db = db.after_power_loss(|clock| clock.reboot(SECOND));
    run_for(&db, 4, SECOND);
    db.clock.jump(-YEAR_SECONDS);
    assert_eq!(counts(&db), [1; 3]);
}

#[test]
fn rows_written_while_the_clock_is_a_year_behind_live_their_whole_time() {
    for restarts in [false, true] {
        let mut db = aging_tables();
        db.clock.jump(-YEAR_SECONDS);
        db = if restarts { db.restart() } else { db };
        insert(&db, 1);
        run_for(&db, 4, SECOND);
        // A driver on the same machine dates its writes by the same clock.
        let dated = Request { timestamp: Some(db.clock.now().0), ..request(&[]) };
        for table in TABLES {
            let insert = format!("INSERT INTO {table} (p, ts, v) VALUES (2, currentTimestamp(), 2)");
            db.session.query(&insert, &dated).unwrap();
        }
        assert_eq!(
            db.rows("SELECT clock_behind_seconds FROM system_views.clock"),
            [YEAR_SECONDS.to_string()]
        );
        db.clock.jump(YEAR_SECONDS);
        run_for(&db, 23, HOUR);
        assert_eq!(counts(&db), [2; 3]);
        run_for(&db, 2, HOUR);
        assert_eq!((counts(&db), sstables(&db)), ([0; 3], 0));
    }
}

#[test]
fn a_deletion_is_not_purged_by_a_wrong_clock() {
    let db = Db::new();
    db.run("CREATE TABLE t (p int PRIMARY KEY)");
    db.run("DELETE FROM t WHERE p = 1");
    db.clock.jump(YEAR_SECONDS);
    db.run("COMPACT");
    run_for(&db, 4, SECOND);
    db.clock.jump(-YEAR_SECONDS);
    db.run("INSERT INTO t (p) VALUES (1) USING TIMESTAMP 5");
    assert!(db.rows("SELECT p FROM t").is_empty());
}

#[test]
fn a_week_without_power_is_made_up_within_a_day_or_at_once() {
    for is_accepted in [false, true] {
        let db = aging_tables();
        insert(&db, 1);
        let db = db.restart_after(|clock| clock.reboot(7 * DAY));
        run_for(&db, 1, SECOND);
        assert_eq!(sstables(&db), 3);
        if is_accepted {
            db.run("ACCEPT CLOCK");
        } else {
            run_for(&db, 19, HOUR);
        }
        assert_eq!((sstables(&db), lag_seconds(&db)), (0, 0));
        assert_eq!(lag_seconds(&db.after_power_loss(|_| ())), 0);
    }
}

#[test]
fn a_store_that_was_made_under_a_wrong_clock_takes_the_right_one_when_told() {
    let db = aging_tables();
    db.clock.jump(-YEAR_SECONDS);
    db.run("ACCEPT CLOCK");
    insert(&db, 1);
    assert_eq!(db.rows("SELECT toUnixTimestamp(ts) FROM ttl"), [db.now_millis().to_string()]);
}

#[test]
fn space_returns_for_a_program_that_opens_the_store_for_a_second_each_day() {
    for reboots in [false, true] {
        let mut db = aging_tables();
        for day in 0..30 {
            insert(&db, day);
            run_for(&db, 1, SECOND);
            // The time with the power off is believed on the second day on which it is seen.
            assert!(counts(&db).iter().all(|rows| *rows <= 2 + usize::from(reboots)), "day {day}");
            assert!(sstables(&db) <= 3 * (1 + usize::from(reboots)), "day {day}: {}", sstables(&db));
            db = db.restart_after(|clock| {
                if reboots {
                    clock.reboot(16 * HOUR);
                }
                clock.advance(if reboots { 9 * HOUR } else { 25 * HOUR });
            });
        }
    }
}

/// The bound in docs/retention.md: a row leaves early by at most nine times as long as the clock was wrong.
#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_no_row_leaves_early_by_more_than_the_bound_and_all_leave_at_last() {
    for seed in seeds(60) {
        let (mut random, mut db) = (fastrand::Rng::with_seed(seed), aging_tables());
        let (mut elapsed, mut wrong_for, mut born) = (Duration::ZERO, Duration::ZERO, Vec::new());
        for _ in 0..25 {
            let error_seconds = match random.u8(..4) {
                0 | 1 => 0,
                _ => [-1, 1][random.usize(..2)] * random.i64(1..1 << random.clone().u32(1..30)),
            };
            db.clock.jump(error_seconds);
            for _ in 0..random.u8(1..5) {
                let most_seconds = if error_seconds == 0 { 20_000 } else { 200 };
                let step = Duration::from_secs(random.u64(1..most_seconds));
                match random.u8(..6) {
                    0 => db = db.restart_after(|clock| clock.advance(step)),
                    1 => db = db.after_power_loss(|clock| clock.advance(step)),
                    _ => run_for(&db, 1, step),
                }
                elapsed += step;
                wrong_for += if error_seconds == 0 { Duration::ZERO } else { step + SECOND };
                insert(&db, born.len());
                born.push(elapsed);
                db.run(["FLUSH", "COMPACT"][random.usize(..2)]);
                db.maintain();
            }
            db.clock.jump(-error_seconds);

            // Expired rows are only hidden, but the test cannot tell them from those that are gone.
            let must_stay = |born: &Duration| elapsed + 9 * wrong_for + SECOND < *born + DAY;
            for table in TABLES {
                let found: BTreeSet<_> = db.rows(&format!("SELECT v FROM {table}")).into_iter().collect();
                for (v, _) in born.iter().enumerate().filter(|(_, born)| must_stay(born)) {
                    assert!(found.contains(&v.to_string()), "seed {seed}: row {v} of {table} is gone");
                }
            }
        }
        // The latest date that a wrong clock gave to a row is 17 years ahead.
        run_for(&db, 2, 18 * 366 * DAY);
        assert_eq!((counts(&db), sstables(&db)), ([0; 3], 0), "seed {seed}");
    }
}

#[test]
fn a_write_beats_earlier_ones_after_a_fast_clock_is_corrected() {
    for (seconds, is_accepted, restarts) in [(90, false, false), (90, true, false), (3 * 86_400, false, true)]
    {
        let mut db = Db::new();
        db.run("CREATE TABLE t (p int PRIMARY KEY, v int)");
        db.clock.jump(-seconds);
        for v in (0..8).rev() {
            db.run(&format!("UPDATE t SET v = {v} WHERE p = 1"));
            assert_eq!(db.rows("SELECT v FROM t"), [v.to_string()], "{seconds} s");
            run_for(&db, 1, Duration::from_secs(seconds as u64 / 20));
            is_accepted.then(|| db.run("ACCEPT CLOCK"));
            db = if restarts { db.restart() } else { db };
        }
    }
}

#[test]
fn a_cut_of_later_rows_does_not_go_by_a_horizon_that_lags() {
    let db = aging_tables().restart_after(|clock| clock.reboot(7 * DAY));
    insert(&db, 1);
    db.run("TRUNCATE by_key WHERE ts > currentTimestamp() + 1d");
    assert_eq!(counts(&db), [1; 3]);
}
