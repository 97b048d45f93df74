//! Queries that users of Cassandra and ScyllaDB reported as slow or impossible.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::harness::{Cql, Db, HOURLY};

const COLUMNS: &str = "(p int, t int, level text, v int, PRIMARY KEY (p, t))";

fn up() -> Db {
    let db = Db::new();
    db.run(&format!("CREATE TABLE x {COLUMNS}"));
    db
}

fn down() -> Db {
    let db = Db::new();
    db.run(&format!("CREATE TABLE x {COLUMNS} WITH CLUSTERING ORDER BY (t DESC) AND {HOURLY}"));
    db
}

fn load(db: &Db, times: RangeInclusive<i32>) {
    db.load("INSERT INTO x (p, t, level) VALUES (1, ?, 'I')", times.map(|t| [t]));
}

fn four() -> Db {
    let db = down();
    db.load("INSERT INTO x (p, t) VALUES (?, ?)", [[1, 1], [2, 2], [1, 3], [2, 4]]);
    db
}

#[track_caller]
fn answers(db: &Db, is_flushed: bool, query: &str, rows: &[&str], blocks_max: u64) {
    assert_eq!(db.rows(query), rows);
    let cost = db.cost(query);
    assert!(!is_flushed || cost.blocks_read <= blocks_max, "{query}: {cost:?}");
}

#[test]
fn the_last_row_of_a_long_ascending_partition() {
    let db = up();
    load(&db, 1..=500_000);
    db.at_every_stage(|flushed| {
        answers(&db, flushed, "SELECT t FROM x WHERE p = 1 ORDER BY t DESC LIMIT 1", &["500000"], 1)
    });
}

#[test]
fn in_with_order_by_pages() {
    let db = four();
    db.at_every_stage(|_| {
        assert_eq!(
            db.pages("SELECT t FROM x WHERE p IN (1, 2) ORDER BY t DESC LIMIT 3", 2, || {}),
            [&["4", "3"][..], &["2"]]
        );
    });
}

#[test]
fn order_by_across_all_partitions() {
    let db = four();
    db.at_every_stage(|_| assert_eq!(db.rows("SELECT p, t FROM x ORDER BY t DESC LIMIT 2"), ["2,4", "1,3"]));
}

#[test]
fn in_with_order_by_reads_a_block_of_each_partition() {
    let db = down();
    db.load("INSERT INTO x (p, t) VALUES (?, ?)", (0..1_000_000).map(|t| [t % 10, t]));
    let newest: Vec<_> = (999_980..1_000_000).rev().map(|t| t.to_string()).collect();
    let newest: Vec<_> = newest.iter().map(String::as_str).collect();
    let query = "SELECT t FROM x WHERE p IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9) ORDER BY t DESC LIMIT 20";
    db.at_every_stage(|flushed| answers(&db, flushed, query, &newest, 12));
}

#[test]
fn an_index_passes_over_nearly_all_blocks() {
    let db = up();
    db.run("CREATE INDEX ON x (level)");
    // Values on both sides of the rare ones, so that no block's bounds rule them out.
    db.load("INSERT INTO x (p, t, level) VALUES (1, ?, 'D')", (1..=500_000).map(|half| [2 * half - 1]));
    db.load("INSERT INTO x (p, t, level) VALUES (1, ?, 'I')", (1..=500_000).map(|half| [2 * half]));
    db.load("UPDATE x SET level = 'E' WHERE p = 1 AND t = ?", [[5], [9]]);
    db.run("UPDATE x SET level = 'F' WHERE p = 1 AND t = 600000");
    let one_percent = 1_000_000 / 256 / 100;
    db.at_every_stage(|flushed| {
        answers(
            &db,
            flushed,
            "SELECT t FROM x WHERE p = 1 AND level = 'E' ORDER BY t DESC LIMIT 2",
            &["9", "5"],
            one_percent,
        );
        answers(
            &db,
            flushed,
            "SELECT t FROM x WHERE level = 'F' ORDER BY t DESC LIMIT 100",
            &["600000"],
            one_percent,
        );
    });
}

#[test]
fn two_filters_that_meet_only_in_the_oldest_row() {
    let db = down();
    db.load("INSERT INTO x (p, t, level) VALUES (1, ?, 'E')", (1..=1000).step_by(2).map(|t| [t]));
    db.load("INSERT INTO x (p, t, v) VALUES (1, ?, 7)", (2..=1000).step_by(2).chain([1]).map(|t| [t]));
    db.at_every_stage(|_| {
        assert_eq!(
            db.rows("SELECT t FROM x WHERE p = 1 AND level = 'E' AND v = 7 LIMIT 20 ALLOW FILTERING"),
            ["1"]
        );
    });
}

#[test]
fn the_latest_row_of_each_partition_is_a_seek() {
    let db = down();
    db.load("INSERT INTO x (p, t) VALUES (?, ?)", (0..90_000).map(|n| [n % 90, n / 90 + 1]));
    db.at_every_stage(|_| {
        assert_eq!(db.rows("SELECT t FROM x PER PARTITION LIMIT 1"), ["1000"; 90]);
        assert!(db.cost("SELECT t FROM x PER PARTITION LIMIT 1").rows_scanned <= 100);
    });
}

#[test]
fn the_ends_and_the_middle_of_a_million_rows() {
    let db = down();
    load(&db, 1..=1_000_000);
    db.at_every_stage(|flushed| {
        answers(&db, flushed, "SELECT min(t), max(t) FROM x WHERE p = 1", &["1,1000000"], 2);
        answers(&db, flushed, "SELECT t FROM x WHERE p = 1 LIMIT 2 OFFSET 500000", &["500000", "499999"], 4);
    });
}

#[test]
fn offset() {
    let db = down();
    load(&db, 1..=100);
    db.at_every_stage(|_| {
        assert_eq!(db.rows("SELECT t FROM x WHERE p = 1 LIMIT 3 OFFSET 10"), ["90", "89", "88"])
    });
}

#[test]
fn expired_rows_are_not_walked() {
    let db = down();
    load(&db, 0..=0);
    db.load("INSERT INTO x (p, t) VALUES (1, ?) USING TTL 5", (1..=200_000).map(|t| [t]));
    db.clock.advance(Duration::from_secs(6));
    db.at_every_stage(|flushed| answers(&db, flushed, "SELECT t FROM x WHERE p = 1 LIMIT 10", &["0"], 1));
}

#[test]
fn a_queue_heals_by_itself() {
    const HEAD: &str = "SELECT t FROM x WHERE p = 1 LIMIT 1";
    let db = up();
    load(&db, 1..=200_001);
    db.run("FLUSH");
    db.load("DELETE FROM x WHERE p = 1 AND t = ?", (1..=200_000).map(|t| [t]));
    assert_eq!(db.rows(HEAD), ["200001"]);
    db.clock.advance(Duration::from_secs(60));
    db.maintain();
    answers(&db, true, HEAD, &["200001"], 1);
    db.at_every_stage(|flushed| answers(&db, flushed, HEAD, &["200001"], 1));
}

#[test]
fn a_range_deletion_is_passed_over() {
    let db = up();
    load(&db, 1..=200_001);
    db.run("DELETE FROM x WHERE p = 1 AND t <= 200000");
    db.at_every_stage(|flushed| answers(&db, flushed, "SELECT t FROM x WHERE p = 1 LIMIT 1", &["200001"], 2));
}

#[test]
fn the_newest_key_may_be_in_the_oldest_file() {
    let db = down();
    load(&db, 1_000_000..=1_000_000);
    db.run("FLUSH");
    load(&db, 1..=100_000);
    db.at_every_stage(|_| {
        assert_eq!(db.rows("SELECT t FROM x WHERE p = 1 LIMIT 1"), ["1000000"]);
        assert_eq!(db.cost("SELECT t FROM x WHERE p = 1 LIMIT 1").sstables_read, 1);
    });
}

#[test]
fn truncate_where() {
    let db = four();
    db.run("TRUNCATE x WHERE t < 3");
    db.at_every_stage(|_| assert_eq!(db.rows("SELECT t FROM x ORDER BY t ASC"), ["3", "4"]));
}
