//! Work stops within one batch of being cancelled, wherever it is.

use std::cell::Cell;
use std::fmt;
use std::ops::ControlFlow::Continue;
use std::sync::atomic::{AtomicBool, Ordering};

use lastn::Result;
use lastn::unstable::session::{Bound, RawSession, Request};
use lastn::unstable::storage::{Budget, Delay, Pace, Partitions, Read, ReadStats, Slice};
use lastn::unstable::types::pack_elements;

use crate::harness::{Cql, Db, request};

/// Counts the batches of a statement, and cancels it after one of them.
struct Watcher<'a> {
    session: &'a RawSession,
    batches: Cell<u64>,
    cancels_after: u64,
}

impl fmt::Debug for Watcher<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.batches.fmt(f)
    }
}

impl Pace for Watcher<'_> {
    fn give_way(&self) -> Result<()> {
        self.batches.update(|count| count + 1);
        if self.batches.get() == self.cancels_after {
            self.session.cancel();
        }
        Ok(())
    }

    fn step_aside(&self, _: Delay) -> Result<()> {
        Ok(())
    }
}

/// The statement must take at least this many batches, and stop at the end of the one in which it is cancelled.
#[track_caller]
fn assert_stops(db: &Db, least_batches: u64, statement: &str, only_prepares: bool) {
    let run = |cancels_after| {
        let session = &RawSession::new(&db.store, Some(([127, 0, 0, 1], 1).into()), None);
        session.run("USE ks");
        let watcher = Watcher { session, batches: Cell::new(0), cancels_after };
        let request = Request { pace: Some(&watcher), ..request(&[]) };
        let outcome = match only_prepares {
            true => session.prepare_for(statement, &request).map(drop),
            false => session.query(statement, &request).map(drop),
        };
        (outcome.map_err(|failure| failure.to_string()), watcher.batches.get())
    };
    let (outcome, batches) = run(u64::MAX);
    assert!(outcome.is_ok() && batches >= least_batches, "{statement:.80}: {batches} batches, {outcome:?}");
    for cancels_after in [1, batches / 2, batches - 1] {
        let (outcome, batches) = run(cancels_after);
        assert!(
            outcome.is_err_and(|it| it.contains("cancelled")) && batches == cancels_after,
            "{statement:.80}"
        );
    }
}

fn forty_thousand_rows() -> Db {
    let db = Db::new();
    db.run("CREATE TABLE t (p int, c int, v int, PRIMARY KEY (p, c))");
    db.load(
        "INSERT INTO t (p, c, v) VALUES (?, ?, ?)",
        (0..40_000).map(|row| [row % 7, row, row * 7919 % 10_007]),
    );
    db
}

#[test]
fn a_read_gives_at_most_a_batch_of_rows_once_it_is_cancelled() {
    let db = forty_thousand_rows();
    let (engine, slices) = (db.store.engine(), [Slice::all()]);
    let table = engine.schema().tables().next().unwrap().clone();
    db.at_every_stage(|_| {
        let (cancelled, mut rows) = (AtomicBool::new(false), 0);
        let budget = Budget { cancelled: Some(&cancelled), ..Budget::UNLIMITED };
        let read = Read { budget, ..Read::new(&table, Partitions::ALL, &slices, engine.now().seconds()) };
        let outcome = engine.read(&read, &mut ReadStats::default(), &mut |_| {
            rows += 1;
            cancelled.store(rows >= 100, Ordering::Relaxed);
            Ok(Continue(()))
        });
        assert!(outcome.is_err() && rows <= 100 + Budget::INLINE_STEPS, "{rows}");
    });
}

#[test]
fn sorts_groups_and_copies_stop() {
    let db = forty_thousand_rows();
    db.run("CREATE TABLE copy (p int, c int, v int, PRIMARY KEY (p, c))");
    db.run("FLUSH");
    for statement in [
        "SELECT * FROM t ORDER BY v LIMIT 30000",
        "SELECT c FROM (SELECT c, v FROM t) ORDER BY v % 13, c LIMIT 1",
        "SELECT v, percentile(c, 0.5) FROM t GROUP BY v",
        "SELECT count(*) FROM t WHERE v % 2 = c % 3",
        "INSERT INTO copy SELECT * FROM t",
    ] {
        assert_stops(&db, 4, statement, false);
    }
}

#[test]
fn planning_stops() {
    let db = forty_thousand_rows();
    let list = Vec::from_iter((0..40_000).map(|number| number.to_string())).join(", ");
    // The tokens take about 10 batches, and the parser and the planner at least as many each.
    assert_stops(&db, 28, &format!("SELECT * FROM t WHERE p IN ({list})"), true);
}

#[test]
fn conditions_on_a_few_large_values_stop() {
    let db = Db::new();
    db.run("CREATE TABLE t (p int PRIMARY KEY, s set<int>, f frozen<set<int>>, line text)");
    let (elements, line) = (pack_elements((0..70_000i32).map(i32::to_be_bytes)), "word ".repeat(220_000));
    let values = [&elements[..], &elements, line.as_bytes()].map(Bound::Value);
    db.session.query("INSERT INTO t (p, s, f, line) VALUES (0, ?, ?, ?)", &request(&values)).unwrap();
    db.at_every_stage(|_| {
        for condition in ["s CONTAINS 6999#", "f CONTAINS 6999#", "line NOT LIKE '%#%'"] {
            let all = Vec::from_iter((0..10).map(|digit| condition.replace('#', &digit.to_string())));
            assert_stops(
                &db,
                10,
                &format!("SELECT p FROM t WHERE {} ALLOW FILTERING", all.join(" AND ")),
                false,
            );
        }
    });
}
