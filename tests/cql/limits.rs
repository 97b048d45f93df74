//! Past each limit the refusal is clear, and nothing is half applied.

use std::time::Duration;

use lastn::ErrorKind::{FunctionFailure, Invalid, Timeout, Unprepared};
use lastn::unstable::session::{Bound, Request, Settings};
use lastn::unstable::storage::EngineOptions;

use crate::harness::{Cql, Db, page, request};

fn blobs() -> Db {
    let db = Db::new();
    db.run("CREATE TABLE t (p blob, c blob, v blob, PRIMARY KEY (p, c))");
    db
}

fn numbers(count: usize) -> String {
    (0..count).map(|number| number.to_string()).collect::<Vec<_>>().join(", ")
}

#[test]
fn keys_values_and_batches() {
    let db = blobs();
    let bytes = vec![7; (16 << 20) + 1];
    let write = |statement: &str, sizes: &[usize]| {
        let values: Vec<_> = sizes.iter().map(|size| Bound::Value(&bytes[..*size])).collect();
        db.session.query(statement, &request(&values)).map(drop).map_err(|error| error.to_string())
    };
    let insert = "INSERT INTO t (p, c, v) VALUES (?, ?, ?);";
    assert!(write(insert, &[65_536, 1, 1]).unwrap_err().contains("partition key has 65536 bytes"));
    assert!(write(insert, &[1, 65_536, 1]).unwrap_err().contains("clustering key has 65536 bytes"));
    assert!(write(insert, &[1, 1, bytes.len()]).unwrap_err().contains("the value for v"));
    let batch = format!("BEGIN BATCH {} APPLY BATCH", insert.repeat(5));
    assert!(write(&batch, &[1, 1, 16 << 20].repeat(5)).unwrap_err().contains("split it"));
    assert!(db.rows("SELECT p FROM t").is_empty());
    write(insert, &[65_535, 65_535, 16 << 20]).unwrap();
    db.at_every_stage(|_| {
        assert_eq!(page(db.run("SELECT * FROM t")).data.len(), 12 + 2 * 65_535 + (16 << 20))
    });
}

#[test]
fn a_page_ends_at_its_byte_limit() {
    let db = blobs();
    let value = vec![0; 3 << 20];
    for c in 0..8 {
        db.session
            .query(
                "INSERT INTO t (p, c, v) VALUES (0x01, ?, ?)",
                &request(&[Bound::Value(&[c]), Bound::Value(&value)]),
            )
            .unwrap();
    }
    let fetch = |state| {
        page(
            db.session
                .query(
                    "SELECT v FROM t",
                    &Request { page_size: Some(100), paging_state: state, ..request(&[]) },
                )
                .unwrap(),
        )
    };
    let first = fetch(None);
    assert_eq!((first.row_count, fetch(first.paging_state.as_deref()).row_count), (2, 2));
    db.refuses("SELECT v, v, v, v, v, v FROM t", Invalid, "set a page size");
    let copies: String = (0..12).map(|copy| format!(", v AS v{copy}")).collect();
    db.refuses(&format!("SELECT c FROM (SELECT c{copies} FROM t) ORDER BY c DESC"), Invalid, "add a LIMIT");
}

#[test]
fn statements_nesting_and_in_lists() {
    let db = Db::new();
    db.run("CREATE TABLE t (p int, q int, c int, v int, PRIMARY KEY ((p, q), c))");
    db.refuses(&format!("SELECT * FROM t {}", " ".repeat(16 << 20)), Invalid, "the limit is");
    db.refuses(&"(".repeat(2_000_001), Invalid, "words, values and symbols");
    for (start, deep) in [
        ("SELECT ", "("),
        ("SELECT ", "abs("),
        ("SELECT ", "- "),
        ("SELECT ", "(int)"),
        ("SELECT v", " + v"),
        ("SELECT v", ".f"),
        ("SELECT * FROM ", "(SELECT * FROM "),
        ("SELECT * FROM t WHERE ", "("),
        ("UPDATE t SET v = ", "{"),
        ("UPDATE t SET v = ", "["),
        ("CREATE TABLE u (p ", "frozen<"),
    ] {
        db.refuses(&format!("{start}{}", deep.repeat(30_000)), Invalid, "levels deep");
    }
    db.run(&format!(
        "UPDATE t SET v = {}1{} WHERE p = 1 AND q = 1 AND c = 1",
        "abs(1 + ".repeat(25),
        ")".repeat(25)
    ));
    assert_eq!(db.rows(&format!("SELECT {}v{} FROM t", "(v + ".repeat(30), ")".repeat(30))), ["806"]);
    let (some, many) = (numbers(300), numbers(400));
    assert_eq!(db.rows(&format!("SELECT v FROM t WHERE p IN ({some}) AND q IN ({some})")), ["26"]);
    db.refuses(
        &format!("SELECT v FROM t WHERE p IN ({many}) AND q IN ({many})"),
        Invalid,
        "the IN lists make 160000 keys",
    );
    db.refuses(
        &format!("DELETE FROM t WHERE p IN ({many}) AND q = 1 AND c IN ({many})"),
        Invalid,
        "the IN lists make",
    );
    db.refuses(
        &format!("SELECT v FROM t WHERE {}v = 0 ALLOW FILTERING", "v = 1 OR ".repeat(2000)),
        Invalid,
        "list values with IN",
    );
    assert_eq!(db.rows("SELECT v FROM t"), ["26"]);
}

#[test]
fn numbers_and_types() {
    let db = Db::new();
    db.run("CREATE TABLE t (p int PRIMARY KEY, d decimal, n varint)");
    assert_eq!(
        db.error(&format!("INSERT INTO t (p, n) VALUES (1, {})", "9".repeat(1 << 20))).kind(),
        Invalid
    );
    db.run(&format!("INSERT INTO t (p, d, n) VALUES (1, 1e2000000000, {})", "9".repeat(30_000)));
    for selector in ["d + 1", "cast(d AS varint)", "exp(d)", "round(d)", "n * n"] {
        db.refuses(&format!("SELECT {selector} FROM t"), FunctionFailure, "too many digits");
    }
    db.run("CREATE TYPE t0 (a int)");
    let doubled = |n: usize| format!("CREATE TYPE t{n} (a frozen<t{0}>, b frozen<t{0}>)", n - 1);
    (1..12).for_each(|n| drop(db.run(&doubled(n))));
    db.refuses(&doubled(12), Invalid, "parts at most");
}

#[test]
fn a_forged_or_foreign_paging_state_is_an_error() {
    let db = blobs();
    db.run("CREATE TABLE other (p blob, c blob, v blob, PRIMARY KEY (p, c))");
    db.load("INSERT INTO t (p, c) VALUES (0x01, intAsBlob(?))", (0..5).map(|c| [c]));
    let state = db.page_of("SELECT c FROM t", 2, None).unwrap().1.unwrap();
    let refused =
        |query, state: &[u8]| db.page_of(query, 2, Some(state)).is_err_and(|error| error.kind() == Invalid);
    assert!(!refused("SELECT c FROM t", &state));
    for at in 0..state.len() {
        let mut forged = state.clone();
        forged[at] ^= 1;
        assert!(refused("SELECT c FROM t", &forged) && refused("SELECT c FROM t", &state[..at]), "byte {at}");
    }
    for query in [
        "SELECT c FROM other",
        "SELECT c FROM t ORDER BY c DESC",
        "SELECT c FROM t GROUP BY p",
        "SELECT c FROM (SELECT c FROM t)",
    ] {
        assert!(refused(query, &state), "{query}");
    }
}

#[test]
fn the_oldest_prepared_statements_and_traces_go_first() {
    let db = blobs();
    let padding = " ".repeat(1_000_000);
    let ids: Vec<_> = (1..=12)
        .map(|limit| {
            db.session.prepare(&format!("SELECT * FROM t LIMIT {limit}{padding}")).unwrap().metadata.id
        })
        .collect();
    assert_eq!(db.session.execute(&ids[0], &request(&[])).err().unwrap().kind(), Unprepared);
    assert!(db.session.execute(&ids[11], &request(&[])).is_ok());
    assert!(
        db.session
            .prepare(&format!("SELECT * FROM t{padding}{padding}"))
            .is_err_and(|error| error.kind() == Invalid)
    );

    let id = db.session.prepare("SELECT * FROM t").unwrap().metadata.id;
    (0..10_010).for_each(|_| drop(db.session.execute(&id, &Request { tracing: true, ..request(&[]) })));
    assert_eq!(db.rows("SELECT count(*) FROM system_traces.sessions"), ["10000"]);
}

#[test]
fn a_long_scan_ends_at_its_timeout_and_leaves_the_connections_thread() {
    let db = Db::with(
        EngineOptions::default().sizes,
        Settings { query_timeout: Duration::ZERO, ..Settings::default() },
    );
    db.run("CREATE TABLE t (p int, c int, PRIMARY KEY (p, c))");
    db.load("INSERT INTO t (p, c) VALUES (1, ?)", (0..50_000).map(|c| [c]));
    assert_eq!(db.error("SELECT sum(c) FROM t").kind(), Timeout);
    let inline = |statement| db.session.query(statement, &Request::default()).err();
    for slow in ["SELECT sum(c) FROM t", "FLUSH t", "DROP TABLE t", "TRUNCATE t", "CREATE ROLE r"] {
        assert!(inline(slow).is_some_and(|error| lastn::unstable::error::is_would_block(&error)), "{slow}");
    }
    assert!(inline("SELECT c FROM t WHERE p = 1 LIMIT 10").is_none());
}

#[test]
fn expressions_are_bounded_in_size_and_in_time() {
    let nested =
        |call: &str, levels, inner: &str| format!("{}{inner}{}", call.repeat(levels), ")".repeat(levels));
    let doubling = format!("SELECT {} FROM system.local", nested("to_json(", 40, "key"));
    Db::new().refuses(&doubling, Invalid, "an expression makes a value of over");

    let db = Db::with(
        EngineOptions::default().sizes,
        Settings { query_timeout: Duration::ZERO, ..Settings::default() },
    );
    let slow = "SELECT log((decimal)1.5) FROM system.local";
    db.refuses(slow, Timeout, "time limit");
    let inline = db.session.query(slow, &Request::default()).err().unwrap();
    assert!(lastn::unstable::error::is_would_block(&inline));
}

#[test]
fn the_keys_of_a_counter_batch_count_together() {
    let db = Db::new();
    db.run("CREATE TABLE t (a int, b int, n counter, PRIMARY KEY ((a, b)))");
    let update = format!("UPDATE t SET n = n + 1 WHERE a IN ({0}) AND b IN ({0});", numbers(300));
    db.refuses(&format!("BEGIN COUNTER BATCH {} APPLY BATCH", update.repeat(500)), Invalid, "100000");
    assert!(db.rows("SELECT n FROM t").is_empty());
}
