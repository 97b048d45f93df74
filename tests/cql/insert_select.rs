//! `INSERT … SELECT`.

use std::time::Duration;

use lastn::ErrorKind::{Invalid, Unauthorized};
use lastn::unstable::session::{BatchEntry, BatchKind, Bound, Request, Settings, StatementRef};
use lastn::unstable::storage::Sizes;

use crate::harness::{Cql, Db, request};

/// `source` has these many rows in one partition, with `v` equal to `c`.
fn with_rows(rows: i32, settings: Settings) -> Db {
    let db = Db::with(Sizes::default(), settings);
    for table in ["source", "target"] {
        db.run(&format!("CREATE TABLE {table} (p int, c int, v int, tags set<text>, PRIMARY KEY (p, c))"));
    }
    db.load("INSERT INTO source (p, c, v) VALUES (1, ?, ?)", (0..rows).map(|c| [c, c]));
    db
}

#[test]
fn it_writes_the_rows_of_any_query_with_markers_and_times() {
    let db = with_rows(10, Settings::default());
    db.run("UPDATE source SET tags = {'b', 'a'}, v = null WHERE p = 1 AND c = 9");
    db.run("INSERT INTO target (p, c, v, tags) VALUES (1, 9, 1, {'old'}) USING TIMESTAMP 1");
    let statement = "INSERT INTO target (tags, c, p, v) SELECT tags, c, p, v FROM source WHERE c > ? \
                     USING TTL ? AND TIMESTAMP 77";
    let (id, values) = (db.session.prepare(statement).unwrap().metadata.id, [7, 60].map(i32::to_be_bytes));
    let response = db.session.execute(&id, &request(&values.each_ref().map(|it| Bound::Value(it)))).unwrap();
    assert!(response.receipt.is_some());
    let written = db.rows("SELECT c, v, tags, ttl(v), writetime(v) FROM target");
    assert_eq!(written, ["8,8,null,60,77", "9,null,{'a', 'b'},null,null"]);

    db.run("INSERT INTO target (p, c, v) SELECT c % 2 + 10, max(c), sum(v) FROM source GROUP BY c % 2 + 10");
    assert_eq!(db.rows("SELECT p, c, v FROM target WHERE p IN (10, 11)"), ["10,8,20", "11,9,16"]);
    db.run("INSERT INTO target (p, c) SELECT p, c FROM source WHERE p = 5");
    assert_eq!(db.rows("SELECT count(*) FROM target"), ["4"]);
    db.run("INSERT INTO target (p, c, v) SELECT 7, c, null FROM source WHERE c = 1");
    db.run("INSERT INTO target SELECT c, 8 AS p, v FROM source WHERE c = 2");
    db.run("INSERT INTO target SELECT * FROM source WHERE c = 3");
    assert_eq!(
        db.rows("SELECT p, c, v FROM target WHERE p IN (1, 7, 8) AND c < 4"),
        ["1,3,3", "7,1,null", "8,2,2"]
    );
}

#[test]
fn it_never_reads_the_rows_that_it_writes_and_has_no_time_limit() {
    let db = with_rows(11_000, Settings { query_timeout: Duration::ZERO, ..Settings::default() });
    let files = db.disk.files().len();
    // Each row lands ahead of the read, and most on a row that has yet to be read.
    db.run("INSERT INTO source (p, c, v) SELECT p, c + 6000, v FROM (SELECT * FROM source)");
    assert!(
        db.disk.files().len() <= files + 1 && db.disk.files().iter().all(|file| !file.0.ends_with("spool"))
    );
    let db = db.restart();
    assert_eq!(
        db.rows("SELECT count(*), min(c - v), max(c - v) FROM source WHERE p = 1 AND c >= 6000"),
        ["11000,6000,6000"]
    );
}

#[test]
fn a_failure_says_how_many_rows_were_written() {
    let db = with_rows(5100, Settings::default());
    db.run("DELETE v FROM source WHERE p = 1 AND c = 5050");
    db.refuses("INSERT INTO source (p, c) SELECT v, c FROM source", Invalid, "no row was written");
    db.refuses(
        "INSERT INTO target (p, c) SELECT p, v FROM source",
        Invalid,
        "the first 5000 rows were written",
    );
    let db = db.restart();
    assert_eq!(
        ["source", "target"].map(|it| db.rows(&format!("SELECT count(*) FROM {it}")).concat()),
        ["5100", "5000"]
    );
}

#[test]
fn it_is_checked_before_it_writes() {
    let db = with_rows(1, Settings::default());
    db.run("CREATE TABLE counts (p int PRIMARY KEY, n counter)");
    let copy = "INSERT INTO target (p, c) SELECT p, c FROM source";
    for (statement, words) in [
        ("INSERT INTO target (p, c) SELECT * FROM source", "2 columns, and the SELECT gives 4"),
        (
            "INSERT INTO target (p, c, v) SELECT p, c, tags FROM source",
            "v is int, but the SELECT gives it set<text>",
        ),
        ("INSERT INTO target (p, v) SELECT p, v FROM source", "clustering column"),
        ("INSERT INTO target (p, p) SELECT p, c FROM source", "names p twice"),
        ("INSERT INTO counts (p, n) SELECT p, count(*) FROM source", "counters takes no INSERT"),
        (&format!("{copy} IF NOT EXISTS"), "takes no IF"),
        (&format!("BEGIN BATCH {copy} APPLY BATCH"), "cannot be part of a batch"),
    ] {
        db.refuses(statement, Invalid, words);
    }
    let entries = [BatchEntry { source: StatementRef::Text(copy), values: &[] }];
    let refusal = db.session.batch(BatchKind::Logged, &entries, &request(&[])).err().unwrap();
    assert!(refusal.to_string().contains("cannot be part of a batch"));
    let inline = db.session.query(copy, &Request::default()).err().unwrap();
    assert!(lastn::unstable::error::is_would_block(&inline));

    db.run("CREATE ROLE app WITH PASSWORD = 'open sesame' AND LOGIN = true");
    let app = db.connect();
    app.log_in("app", "open sesame").unwrap();
    for (permission, table) in [("MODIFY", "target"), ("SELECT", "source")] {
        app.refuses(copy, Unauthorized, &format!("lacks {permission}"));
        db.run(&format!("GRANT {permission} ON {table} TO app"));
    }
    assert_eq!(db.rows("SELECT count(*) FROM target"), ["0"]);
    app.run(copy);
    assert_eq!(db.rows("SELECT count(*) FROM target"), ["1"]);
}
