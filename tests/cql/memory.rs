//! All that a request holds counts towards `query_memory`, and requests wait their turn for it.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use lastn::ErrorKind;
use lastn::unstable::session::{Bound, Settings};
use lastn::unstable::storage::{Allowance, Budget, Reservation, Sizes};

use crate::harness::{Cql, Db, request};

const LIMIT_BYTES: usize = 8 << 20;
const SORT: &str = "SELECT c FROM t ORDER BY v LIMIT 1 OFFSET 7000";

fn filled(query_timeout: Duration) -> Db {
    let db = Db::with(
        Sizes::default(),
        Settings { query_memory_bytes: LIMIT_BYTES, query_timeout, ..Settings::default() },
    );
    db.run("CREATE TABLE t (p int, c int, v int, big text, PRIMARY KEY (p, c))");
    db.load("INSERT INTO t (p, c, v) VALUES (0, ?, ?)", (0..20_000).map(|row| [row, -row]));
    db.session
        .query("INSERT INTO t (p, c, big) VALUES (1, 0, ?)", &request(&[Bound::Value(&vec![b'x'; 1 << 20])]))
        .unwrap();
    db.run("FLUSH");
    db
}

/// What another query would hold that needs nearly all of the budget.
fn hold_all(db: &Db) -> Reservation {
    try_to_hold_all(db).unwrap()
}

pub fn try_to_hold_all(db: &Db) -> lastn::Result<Reservation> {
    let (allowance, mut held) =
        (Allowance::new(db.store.memory(), None, Duration::ZERO), Reservation::default());
    let budget = Budget { allowance: Some(&allowance), ..Budget::UNLIMITED };
    budget.reserve(&mut held, budget.memory_limit_bytes(), "").map(|()| held)
}

#[test]
fn whatever_is_large_waits_and_whatever_is_small_goes_on() {
    let db = filled(Duration::from_secs(600));
    let long_list = Vec::from_iter((0..10_000).map(|number| number.to_string())).join(",");
    for statement in [
        SORT.to_owned(),
        "SELECT v, count(*) FROM t GROUP BY v".into(),
        "SELECT c FROM (SELECT c, v FROM t) ORDER BY v + 1".into(),
        "SELECT p, c, v, p AS a, c AS b, v AS d FROM t WHERE p = 0".into(),
        "SELECT length(big) FROM t WHERE p = 1".into(),
        format!("SELECT v FROM t WHERE p = 0 AND c IN ({long_list}) LIMIT 1"),
        format!(
            "UPDATE t SET big = '{}' WHERE p = 2 AND c IN (1, 2, 3, 4, 5, 6, 7, 8, 9)",
            "x".repeat(100_000)
        ),
    ] {
        let (held, session) = (hold_all(&db), db.connect());
        thread::scope(|scope| {
            let waiting = scope.spawn(|| session.attempt(&statement).map(drop));
            while db.store.memory().in_use().waiting_queries == 0 {
                assert!(!waiting.is_finished(), "{statement:.80} did not wait");
                thread::yield_now();
            }
            assert_eq!(db.rows("SELECT sum(v) FROM t WHERE p = 0 AND c < 3 GROUP BY p"), ["-3"]);
            drop(held);
            waiting.join().unwrap().unwrap_or_else(|failure| panic!("{statement:.80}: {failure}"));
        });
        assert_eq!(db.store.memory().in_use().query_bytes, 0, "{statement:.80}");
    }
}

#[test]
fn sorts_that_do_not_fit_together_take_turns() {
    let db = filled(Duration::from_secs(600));
    thread::scope(|scope| {
        let sorts = Vec::from_iter((0..12).map(|_| scope.spawn(|| db.connect().rows(SORT))));
        while !sorts.iter().all(|sort| sort.is_finished()) {
            assert!(db.store.memory().in_use().query_bytes <= LIMIT_BYTES);
            thread::yield_now();
        }
        sorts.into_iter().for_each(|sort| assert_eq!(sort.join().unwrap(), ["12999"]));
    });
}

#[test]
fn copies_that_fill_the_memory_together_all_end() {
    let db = filled(Duration::from_secs(600));
    db.run("CREATE TABLE copy (p int, c int, big text, PRIMARY KEY (p, c))");
    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| {
                db.connect().run("INSERT INTO copy (p, c, big) SELECT p, c, big FROM t WHERE p = 1")
            });
        }
    });
    assert_eq!(db.rows("SELECT length(big) FROM copy"), ["1048576"]);
}

#[test]
fn a_query_that_could_never_fit_beside_the_buffers_is_refused_at_once() {
    let db = filled(Duration::from_secs(600));
    let _buffers = db.store.memory().charge_buffers(LIMIT_BYTES / 4);
    db.refuses("SELECT * FROM t ORDER BY v LIMIT 20000", ErrorKind::Invalid, "query_memory");
}

#[test]
fn a_request_that_needs_little_does_not_wait_for_those_that_need_much() {
    let db = Db::with(Sizes::default(), Settings::default());
    db.run("CREATE TABLE t (p int PRIMARY KEY, big text)");
    db.run(&format!("INSERT INTO t (p, big) VALUES (0, '{}')", "x".repeat(500_000)));
    let _held = hold_all(&db);
    assert_eq!(db.rows("SELECT length(big) FROM t"), ["500000"]);
}

#[test]
fn a_refusal_names_the_limit_and_the_setting() {
    let db = filled(Duration::from_millis(300));
    let limit = format!("{LIMIT_BYTES} bytes that query_memory");
    let held = hold_all(&db);
    for words in [&limit, "of 300ms", "query_timeout"] {
        db.refuses("SELECT length(big) FROM t WHERE p = 1", ErrorKind::Overloaded, words);
    }
    drop(held);
    let db = filled(Duration::from_secs(600));
    db.refuses("SELECT * FROM t ORDER BY v LIMIT 20000", ErrorKind::Invalid, &limit);
}

#[test]
fn prepared_statements_keep_no_old_schemas_alive_and_are_forgotten_when_too_many() {
    let db = Db::new();
    db.run("CREATE TABLE t (p int PRIMARY KEY)");
    let schemas = Vec::from_iter((0..20).map(|number| {
        db.run(&format!("ALTER TABLE t ADD c{number} int"));
        db.session.prepare(&format!("SELECT c{number} FROM t")).unwrap();
        Arc::downgrade(&db.store.engine().schema())
    }));
    assert_eq!(schemas.iter().filter_map(Weak::upgrade).count(), 1);

    let list = vec!["1"; 5000].join(",");
    let prepare = |number| {
        Arc::downgrade(
            &db.session.prepare(&format!("SELECT p FROM t WHERE p IN ({list}) LIMIT {number}")).unwrap(),
        )
    };
    let kept = Vec::from_iter((1..40).map(prepare)).iter().filter_map(Weak::upgrade).count();
    assert!((10..25).contains(&kept), "{kept}");
}
