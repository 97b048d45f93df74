//! Writes that are not idempotent, with the power cut at every step of the disk.

use std::sync::Arc;
use std::time::Duration;

use lastn::unstable::env::{Fault, SimClock, SimDisk, UnixMicros};
use lastn::unstable::session::Settings;
use lastn::unstable::storage::{EngineOptions, Sizes, SyncMode};

use crate::harness::{Cql, Db, START_MILLIS, options};

const ROUNDS: usize = 8;

fn open(disk: SimDisk, clock: &Arc<SimClock>) -> Db {
    clock.advance(Duration::from_secs(1));
    let options = EngineOptions { sync: SyncMode::Group, ..options(Sizes::TINY) };
    Db::open(disk, clock.clone(), options, Settings::default()).unwrap()
}

/// Runs the statement for each round, amid flushes and merges, until something fails. Gives the rounds acknowledged.
fn run(db: &Db, statement: impl Fn(usize) -> String) -> usize {
    for round in 0..ROUNDS {
        let write = db.attempt(&statement(round));
        if write.and_then(|response| db.store.wait(response.receipt.unwrap())).is_err() {
            return round;
        }
        if round % 2 == 1 && db.attempt(if round == 5 { "COMPACT a" } else { "FLUSH a" }).is_err() {
            return round + 1;
        }
    }
    ROUNDS
}

/// Only `a` is flushed, so the log is replayed over SSTables that already hold some of it.
fn check(column: &str, batch: &str, change: impl Fn(usize) -> String, value: impl Fn(usize) -> String) {
    let statement = |round| {
        let [a, b] =
            ["a", "b"].map(|table| format!("UPDATE {table} SET v = v + {} WHERE p = 1", change(round)));
        format!("BEGIN {batch} {a}; {b} APPLY BATCH")
    };
    for step in 0.. {
        let clock = Arc::new(SimClock::at(UnixMicros(START_MILLIS * 1000)));
        let db = open(SimDisk::default(), &clock);
        for table in ["a", "b"] {
            db.run(&format!("CREATE TABLE {table} (p int PRIMARY KEY, v {column})"));
        }
        db.disk.set_fault(Fault::PowerLossAt(db.disk.steps() + step));
        let acknowledged = run(&db, statement);
        for seed in 0..4 {
            let db = open(db.disk.after_power_loss(4 * step + seed), &clock);
            let [a, b] = ["a", "b"].map(|table| db.rows(&format!("SELECT v FROM {table}")).concat());
            let after = |rounds| if rounds == 0 { String::new() } else { value(rounds) };
            assert!(
                a == b && [acknowledged, acknowledged + 1].map(after).contains(&a),
                "step {step}: {a} and {b}"
            );
        }
        if acknowledged == ROUNDS {
            return assert!(step > 2 * ROUNDS as u64);
        }
    }
}

#[test]
fn a_counter_rises_once_for_each_update() {
    check("counter", "COUNTER BATCH", |_| "1".into(), |rounds| rounds.to_string());
}

#[test]
fn a_list_gets_each_append_once() {
    check(
        "list<int>",
        "BATCH",
        |round| format!("[{round}]"),
        |rounds| format!("{:?}", Vec::from_iter(0..rounds)),
    );
}
