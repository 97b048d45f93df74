//! Conditions and counters under contention, while the table is flushed and compacted.

use std::thread;

use lastn::unstable::session::RawSession;

use crate::harness::{Cql, Db};

const THREADS: usize = 4;
const ROUNDS: usize = 150;

fn contend(db: &Db, work: impl Fn(&RawSession, usize) + Sync) {
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                let session = db.connect();
                (0..ROUNDS).for_each(|round| work(&session, round));
            });
        }
        (0..10).for_each(|round| drop(db.run(if round % 3 == 0 { "COMPACT t" } else { "FLUSH t" })));
    });
}

#[test]
fn counters_come_out_exact() {
    let db = Db::tiny();
    db.run("CREATE TABLE t (p int, c int, n counter, total counter STATIC, PRIMARY KEY (p, c))");
    contend(&db, |session, round| {
        let (first, second) = (round % 2, 1 - round % 2);
        session.run(&format!(
            "BEGIN COUNTER BATCH UPDATE t SET n = n + 3, total = total + 1 WHERE p = {first} AND c IN (1, 2); \
             UPDATE t SET n = n + 3, total = total + 1 WHERE p = {second} AND c IN (1, 2); \
             UPDATE t SET n = n - 1 WHERE p IN (0, 1) AND c = 1 APPLY BATCH"
        ));
    });
    let batches = THREADS * ROUNDS;
    // A static counter rises once for each row that is named.
    let row = |c, each| format!("{c},{},{}", each * batches, 2 * batches);
    assert_eq!(
        db.restart().rows("SELECT c, n, total FROM t WHERE p IN (0, 1)"),
        [row(1, 2), row(2, 3), row(1, 2), row(2, 3)]
    );
}

#[test]
fn compare_and_set_loses_no_update() {
    let db = Db::tiny();
    db.run("CREATE TABLE t (p int PRIMARY KEY, v int)");
    // A write time in the future, which the conditions must still get above.
    db.run("INSERT INTO t (p, v) VALUES (1, 0) USING TIMESTAMP 9000000000000000");
    contend(&db, |session, _| {
        let mut seen = 0;
        while let Some((_, current)) =
            session.rows(&format!("UPDATE t SET v = {seen} + 1 WHERE p = 1 IF v = {seen}"))[0].split_once(',')
        {
            seen = current.parse().unwrap();
        }
    });
    assert_eq!(db.rows("SELECT v FROM t"), [(THREADS * ROUNDS).to_string()]);
}

#[test]
fn one_insert_wins_and_no_append_is_lost() {
    let db = Db::tiny();
    db.run("CREATE TABLE t (p int PRIMARY KEY, winners list<int>)");
    contend(&db, |session, round| {
        if session.rows(&format!("INSERT INTO t (p) VALUES ({round}) IF NOT EXISTS")) == ["true"] {
            session.run(&format!("UPDATE t SET winners = winners + [{round}] WHERE p = -1"));
        }
    });
    let expected = format!("{ROUNDS},{}", (0..ROUNDS).sum::<usize>());
    assert_eq!(
        db.rows("SELECT collection_count(winners), collection_sum(winners) FROM t WHERE p = -1"),
        [expected]
    );
}
