//! A rollup outlives its raw rows, and never replaces a total with what is left of them.

use std::time::Duration;

use lastn::ErrorKind;
use lastn::unstable::env::Fault;

use super::*;
use crate::harness::{DAY, HOUR};

/// The ways in which a table loses its rows after an hour.
const AGEING: [&str; 3] = [
    "AND default_time_to_live = 3600",
    "AND retention = {'keep': '1h', 'by': 'ts'}",
    "AND retention = {'keep': '1h', 'by': 'writetime'}",
];

fn raw_rows_on_disk(db: &Db) -> String {
    db.rows("SELECT sum(rows) FROM system_views.catalog WHERE keyspace_name = 'ks' AND table_name = 't'")
        .concat()
}

#[test]
fn a_late_write_does_not_replace_the_total_of_rows_that_have_gone() {
    for ageing in AGEING {
        let db = with_rollup(ageing);
        (0..3).for_each(|second| drop(db.run(&insert("a", second * 1000, 10))));
        db.run("FLUSH t");
        db.maintain();
        db.clock.advance(2 * HOUR);
        db.maintain();
        assert_eq!(
            (raw_rows_on_disk(&db), totals(&db, "a")),
            ("0".into(), vec!["3,30".to_owned()]),
            "{ageing}"
        );

        db.run(&insert("a", 5000, 1));
        db.run(&insert("a", 120 * MINUTE, 2));
        catch_up(&db);
        assert_eq!(totals(&db, "a"), ["1,2", "3,30"], "{ageing}");
        assert_eq!(status(&db, "frozen_changes"), "1", "{ageing}");

        // The log is replayed, and marks the frozen bucket again.
        let db = db.restart();
        db.run("DELETE FROM t WHERE host = 'a'");
        catch_up(&db);
        assert_eq!(totals(&db, "a"), ["3,30"], "{ageing}");
    }
}

#[test]
fn a_bucket_freezes_when_its_first_row_goes() {
    for ageing in AGEING {
        let db = Db::tiny();
        db.run(&format!("{TABLE} {ageing}"));
        db.run(&format!("CREATE ROLLUP r AS {}", BY_HOST.replace("1m", "30m")));
        for minute in [0, 20, 40] {
            db.run(&insert("a", minute * MINUTE, 10));
            db.maintain();
            db.clock.advance(HOUR / 3);
        }
        db.clock.advance(HOUR / 6);
        db.maintain();
        assert_eq!(db.rows("SELECT count(*) FROM t"), ["2"], "{ageing}");
        db.run(&insert("a", 21 * MINUTE, 1));
        db.run(&insert("a", 41 * MINUTE, 1));
        db.maintain();
        assert_eq!(totals(&db, "a"), ["2,11", "2,20"], "{ageing}");
    }
}

#[test]
fn rows_stay_until_their_stale_group_has_been_computed() {
    for ageing in AGEING {
        let db = with_rollup(ageing);
        db.maintain();
        (0..3).for_each(|second| drop(db.run(&insert("a", second * 1000, 10))));
        db.run("FLUSH t");
        let db = db.after_power_loss(|clock| clock.advance(DAY));
        db.store.engine().maintain().unwrap();
        db.run("COMPACT t");
        assert_eq!(
            (raw_rows_on_disk(&db), status(&db, "state, lag_seconds")),
            ("3".into(), "'updating',86400".into())
        );
        db.maintain();
        assert_eq!(
            (raw_rows_on_disk(&db), totals(&db, "a")),
            ("0".into(), vec!["3,30".to_owned()]),
            "{ageing}"
        );
    }
}

#[test]
fn a_power_cut_amid_the_removal_leaves_no_fragment() {
    for ageing in AGEING {
        for step in 0.. {
            let db = with_rollup(ageing);
            db.run(&insert("a", 0, 10));
            db.run("FLUSH t");
            db.maintain();
            db.store.wait(db.run(&insert("a", 1000, 10)).receipt.unwrap()).unwrap();
            db.run("FLUSH r");
            db.clock.advance(2 * HOUR);
            db.disk.set_fault(Fault::PowerLossAt(db.disk.steps() + step));
            let has_ended = db.store.catch_up_rollups().and_then(|()| db.store.engine().maintain()).is_ok();
            let db = db.after_power_loss(|_| {});
            db.maintain();
            db.run(&insert("a", 2000, 1));
            db.maintain();
            assert_eq!(totals(&db, "a"), ["2,20"], "{ageing}, step {step}");
            if has_ended {
                assert!(step > 5);
                break;
            }
        }
    }
}

#[test]
fn an_expired_row_freezes_only_its_own_bucket_and_partition() {
    let db = with_rollup("");
    for (host, minute, ttl) in [("a", 0, 0), ("a", 1, 5), ("b", 1, 0), ("a", 99_999, 5)] {
        db.run(&format!("{} USING TTL {ttl}", insert(host, minute * MINUTE, 10)));
    }
    db.maintain();
    db.clock.advance(Duration::from_secs(60));
    db.maintain();
    for (host, minute) in [("a", 0), ("a", 1), ("b", 1), ("a", 2)] {
        db.run(&insert(host, minute * MINUTE + 1, 1));
    }
    db.maintain();
    assert_eq!(totals(&db, "a"), ["1,10", "1,1", "1,10", "2,11"]);
    assert_eq!(totals(&db, "b"), ["2,11"]);
}

#[test]
fn a_cut_of_old_rows_keeps_their_totals_and_a_plain_truncate_removes_them() {
    for subject in ["ts", "writetime()"] {
        let db = with_rollup("");
        for seconds in [0, 30, 60, 90, 120] {
            db.run(&insert("a", seconds * 1000, 10));
            db.clock.advance(Duration::from_secs(30));
        }
        // The worker has not run, so the cut has to count the rows first.
        db.run(&format!("TRUNCATE t WHERE {subject} < '2026-01-01 00:01:10Z'"));
        let db = db.after_power_loss(|_| {});
        (0..3).for_each(|minute| drop(db.run(&insert("a", minute * MINUTE + 1, 1))));
        catch_up(&db);
        assert_eq!(totals(&db, "a"), ["2,11", "2,20", "2,20"], "{subject}");

        db.run("TRUNCATE t");
        assert_eq!(totals(&db, "a"), [""; 0]);
        db.run(&insert("a", 0, 5));
        catch_up(&db);
        assert_eq!(totals(&db, "a"), ["1,5"], "{subject}");
    }
}

#[test]
fn after_a_wrong_clock_the_buckets_that_lost_rows_stay_frozen_and_new_ones_are_counted() {
    for ageing in AGEING {
        let db = with_rollup(ageing);
        (0..2).for_each(|second| drop(db.run(&insert("a", second * 1000, 10))));
        db.run("FLUSH t");
        db.clock.jump(365 * 86_400);
        for _ in 0..4 {
            db.maintain();
            db.clock.advance(HOUR / 4);
        }
        assert_eq!(raw_rows_on_disk(&db), "0", "{ageing}");
        db.clock.jump(-365 * 86_400);
        db.maintain();
        db.clock.advance(Duration::from_secs(60));
        for millis in [2000, 61 * MINUTE, 61 * MINUTE + 1] {
            db.run(&insert("a", millis, 1));
            db.maintain();
        }
        assert_eq!(totals(&db, "a"), ["2,2", "2,20"], "{ageing}");
    }
}

#[test]
fn accepting_the_clock_counts_the_rows_and_then_removes_them_at_once() {
    let db = with_rollup(AGEING[1]);
    db.run(&insert("a", 0, 10));
    db.clock.jump(86_400);
    db.run("ACCEPT CLOCK");
    assert_eq!((db.rows("SELECT * FROM t").len(), totals(&db, "a")), (0, vec!["1,10".to_owned()]));
}

#[test]
fn a_rollup_has_its_own_retention() {
    let db = with_rollup(AGEING[1]);
    db.run("ALTER TABLE r WITH retention = {'keep': '2d', 'by': 'minute'}");
    let mut kept = Vec::new();
    for day in 0..4 {
        db.run(&insert("a", day * 1440 * MINUTE, day as i32));
        db.clock.advance(DAY - HOUR);
        db.maintain();
        kept.push(totals(&db, "a").join(" "));
        db.clock.advance(HOUR);
    }
    assert_eq!(kept, ["1,0", "1,1 1,0", "1,2 1,1", "1,3 1,2"]);
    assert_eq!(db.rows("SELECT count(*) FROM t"), ["0"]);
}

#[test]
fn a_short_ttl_does_not_freeze_the_bucket_that_is_being_written() {
    let db = Db::tiny();
    db.run(TABLE);
    db.run(&format!("CREATE ROLLUP r AS {}", BY_HOST.replace("1m", "1d")));
    db.run(&format!("{} USING TTL 2", insert("a", 0, 1)));
    for hour in 1..4 {
        db.run("FLUSH t");
        db.clock.advance(HOUR);
        db.maintain();
        db.run("COMPACT t");
        db.run(&insert("a", hour * 60 * MINUTE, 10));
    }
    db.clock.advance(DAY);
    db.maintain();
    db.run("COMPACT t");
    assert_eq!(
        (totals(&db, "a"), db.rows("SELECT count(*) FROM t")),
        (vec!["4,31".into()], vec!["3".into()])
    );
    assert_eq!(status(&db, "state, lag_seconds"), "'current',0");
}

#[test]
fn a_cut_that_would_freeze_the_bucket_of_the_present_is_refused() {
    let db = with_rollup("");
    db.run(&insert("a", 0, 1));
    db.clock.advance(Duration::from_secs(90));
    for subject in ["ts", "writetime()"] {
        let cut = |time: &str| format!("TRUNCATE t WHERE {subject} < '2026-01-01 {time}Z'");
        db.refuses(&cut("00:01:10"), ErrorKind::Invalid, "what is before '2026-01-01 00:01:00");
        db.run(&cut("00:01:00"));
    }
    db.run(&insert("a", MINUTE, 2));
    catch_up(&db);
    assert_eq!(totals(&db, "a"), ["1,2", "1,1"]);
}

#[test]
fn the_rows_of_a_group_that_fails_stay_until_it_can_be_computed() {
    for ageing in AGEING {
        let db = with_rollup(ageing);
        (0..2).for_each(|millis| drop(db.run(&insert("a", millis, i32::MAX))));
        db.run("FLUSH t");
        db.clock.advance(DAY);
        db.maintain();
        db.refuses("TRUNCATE t WHERE ts < '2026-01-01 12:00Z'", ErrorKind::Invalid, "has yet to count");
        let db = db.restart();
        db.maintain();
        let shown = (raw_rows_on_disk(&db), status(&db, "state, lag_seconds"));
        assert_eq!(shown, ("2".into(), "'failing',86401".into()), "{ageing}");
        db.run(&format!("DELETE FROM t WHERE host = 'a' AND ts = {START_MILLIS}"));
        db.maintain();
        assert_eq!(totals(&db, "a"), [format!("1,{}", i32::MAX)], "{ageing}");
        assert_eq!(status(&db, "state"), "'current'", "{ageing}");
    }
}

#[test]
fn a_longer_retention_fills_the_rollup_again() {
    let db = with_rollup("");
    db.run("ALTER TABLE r WITH retention = {'keep': '4h', 'by': 'minute'}");
    (0..2).for_each(|day| drop(db.run(&insert("a", -day * 1440 * MINUTE, 1))));
    db.maintain();
    db.run("FLUSH");
    assert_eq!(totals(&db, "a").len(), 1);
    db.run("ALTER TABLE r WITH retention = {'keep': '400d', 'by': 'minute'}");
    db.maintain();
    assert_eq!(totals(&db, "a").len(), 2);
}
