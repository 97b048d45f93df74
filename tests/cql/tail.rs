//! `SELECT … TAIL n` gives the latest rows, and then each durable write once, in the order of the log.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use lastn::ErrorKind::{Invalid, Syntax, Unauthorized};
use lastn::Result;
use lastn::unstable::env::Fault;
use lastn::unstable::session::{RawSession, Request, Settings};
use lastn::unstable::storage::{EngineOptions, ReadStats, Sizes};

use crate::harness::*;

const TABLE: &str = "CREATE TABLE t (p int, c int, serial int, status int, note int, PRIMARY KEY (p, c))";

struct Follower {
    query: String,
    position: Option<Vec<u8>>,
    last_cost: ReadStats,
}

impl Follower {
    fn new(query: &str) -> Self {
        Self { query: query.into(), position: None, last_cost: ReadStats::default() }
    }

    /// One page. With `syncs`, an empty one makes durable what it would wait for.
    fn try_page(&mut self, db: &Db, session: &RawSession, rows: u32, syncs: bool) -> Result<Vec<String>> {
        let request =
            Request { page_size: Some(rows), paging_state: self.position.as_deref(), ..request(&[]) };
        let response = session.query(&self.query, &request)?;
        if let Some(next_write) = response.next_write.as_ref().filter(|_| syncs) {
            db.store.wait_for_write(next_write, Duration::ZERO)?;
        }
        self.last_cost = response.counters.clone().unwrap();
        let page = page(response);
        self.position = Some(page.paging_state.clone().expect("the pages never end"));
        Ok(texts(&page))
    }

    /// All that there is so far.
    fn drain(&mut self, db: &Db) -> Vec<String> {
        let (mut all, mut empty_pages) = (Vec::new(), 0);
        while empty_pages < 3 {
            let rows = self.try_page(db, &db.session, 100, true).unwrap();
            empty_pages = if rows.is_empty() { empty_pages + 1 } else { 0 };
            all.extend(rows);
        }
        all
    }
}

fn with_table() -> Db {
    let db = Db::tiny();
    db.run(TABLE);
    db
}

fn log_bytes(db: &Db) -> u64 {
    db.store.engine().metrics().log_bytes
}

#[derive(Clone, Copy)]
struct Write {
    key: [i32; 2],
    serial: i32,
    status: i32,
    /// It is `None` if the write leaves the note as it is.
    note: Option<i32>,
}

#[test]
fn a_tail_equals_the_log_of_matching_writes() {
    type Case = (&'static str, fn(&Write) -> bool);
    let cases: [Case; 6] = [
        ("", |_| true),
        ("WHERE p = 1", |write| write.key[0] == 1),
        ("WHERE p IN (0, 2) AND c >= 10", |write| write.key[0] != 1 && write.key[1] >= 10),
        ("WHERE status >= 3", |write| write.status >= 3),
        ("WHERE p = 2 AND (status = 0 OR c < 5)", |write| {
            write.key[0] == 2 && (write.status == 0 || write.key[1] < 5)
        }),
        ("WHERE (serial + c) % 2 = 0", |write| (write.serial + write.key[1]) % 2 == 0),
    ];
    for seed in seeds(30) {
        let (mut random, mut db) = (fastrand::Rng::with_seed(seed), with_table());
        db.run("CREATE TABLE last (k int PRIMARY KEY, serial int, padding text)");
        let mut followers = cases.map(|(condition, _)| {
            let mut follower =
                Follower::new(&format!("SELECT p, c, serial, status, note FROM t {condition} TAIL 0"));
            assert_eq!(follower.try_page(&db, &db.session, 1, false).unwrap().len(), 0);
            (follower, 0)
        });
        let (mut log, mut serial) = (Vec::<Write>::new(), 0);
        // Checks that the rows are the next matching writes after `seen`, and moves that on.
        let check = |db: &Db, log: &[Write], case: usize, seen: &mut usize, rows: Vec<String>| {
            for row in rows {
                *seen += log[*seen..]
                    .iter()
                    .position(cases[case].1)
                    .unwrap_or_else(|| panic!("seed {seed}: extra {row}"));
                let Write { key: [p, c], serial, status, note } = log[*seen];
                let stored = || db.rows(&format!("SELECT note FROM t WHERE p = {p} AND c = {c}")).pop();
                let note = note.map(|note| note.to_string()).or_else(stored).unwrap_or("null".into());
                assert_eq!(row, format!("{p},{c},{serial},{status},{note}"), "seed {seed}, case {case}");
                *seen += 1;
            }
        };
        for step in 0..250 {
            let key = |random: &mut fastrand::Rng| [random.i32(0..3), random.i32(0..20)];
            match random.u8(0..40) {
                0..18 => {
                    let mut batch = String::new();
                    for _ in 0..if random.bool() { 1 } else { random.u8(0..6) } {
                        serial += 1;
                        let (key @ [p, c], status) = (key(&mut random), random.i32(0..5));
                        let note = random.bool().then_some(-serial);
                        batch += &match note {
                            Some(note) => format!(
                                "INSERT INTO t (p, c, serial, status, note) VALUES ({p}, {c}, {serial}, {status}, {note});"
                            ),
                            None => format!(
                                "UPDATE t SET serial = {serial}, status = {status} WHERE p = {p} AND c = {c};"
                            ),
                        };
                        log.push(Write { key, serial, status, note });
                    }
                    // The padding sets records apart, so that a watch lists them one by one and at last overflows.
                    let padding = "x".repeat(if seed % 2 == 0 { 5000 } else { 0 });
                    db.run(&format!(
                        "BEGIN BATCH {batch} INSERT INTO last (k, serial, padding) VALUES (0, {serial}, '{padding}') APPLY BATCH"
                    ));
                }
                18..21 => {
                    let [p, c] = key(&mut random);
                    let what =
                        ["FROM t WHERE c =", "note FROM t WHERE c =", "FROM t WHERE c <"][random.usize(..3)];
                    db.run(&format!("DELETE {what} {c} AND p = {p}"));
                }
                21 | 22 => drop(db.run(["FLUSH", "FLUSH t", "COMPACT"][random.usize(..3)])),
                23 => {
                    db.clock.advance(Duration::from_secs(61));
                    db.maintain();
                }
                24 => drop(db.run(&format!("ALTER TABLE t ADD extra{step} text"))),
                25 => db = db.restart(),
                26 => {
                    db.disk = db.disk.after_power_loss(random.u64(..));
                    db = db.restart();
                    let last =
                        db.rows("SELECT serial FROM last").pop().map_or(0, |serial| serial.parse().unwrap());
                    log.retain(|write| write.serial <= last);
                    serial = last;
                    assert!(
                        followers.iter().all(|(_, seen)| *seen <= log.len()),
                        "seed {seed}: a lost write was shown"
                    );
                }
                _ => {
                    // The last follower sleeps through nearly all of the history.
                    let case = random.usize(..cases.len() - usize::from(step < 240));
                    let (follower, seen) = &mut followers[case];
                    let rows = follower.try_page(&db, &db.session, random.u32(1..8), random.bool()).unwrap();
                    check(&db, &log, case, seen, rows);
                }
            }
        }
        for (case, (follower, seen)) in followers.iter_mut().enumerate() {
            check(&db, &log, case, seen, follower.drain(&db));
            assert!(!log[*seen..].iter().any(cases[case].1), "seed {seed}, case {case}: a write was missed");
        }
    }
}

#[test]
fn it_starts_with_the_latest_rows_oldest_first_and_reads_only_those() {
    for order in ["ASC", "DESC"] {
        let db = Db::new();
        db.run(&format!("{TABLE} WITH CLUSTERING ORDER BY (c {order})"));
        db.load(
            "INSERT INTO t (p, c, status) VALUES (?, ?, ?)",
            (0..9000).map(|row| [row % 3, row, row % 5]),
        );
        db.run("FLUSH");
        for (condition, latest) in [
            ("", ["8997", "8998", "8999"]),
            ("WHERE p = 0", ["8991", "8994", "8997"]),
            ("WHERE p IN (1, 0) AND c < 100 AND status = 0", ["75", "85", "90"]),
        ] {
            let mut follower = Follower::new(&format!("SELECT c FROM t {condition} TAIL 3"));
            assert_eq!(follower.try_page(&db, &db.session, 1, false).unwrap(), latest);
            assert!(follower.last_cost.rows_scanned < 30, "{:?}", follower.last_cost);
            assert_eq!(follower.drain(&db).len(), 0);
        }
    }
}

#[test]
fn a_write_during_the_first_page_comes_once() {
    let (db, is_done) = (with_table(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            db.load(
                "INSERT INTO t (p, c) VALUES (0, ?)",
                (0..).take_while(|_| !is_done.load(Ordering::Relaxed)).map(|c| [c]),
            )
        });
        let all = Vec::from_iter((0..40).map(|_| {
            let mut follower = Follower::new("SELECT c FROM t TAIL 50");
            let pages =
                (0..3).flat_map(|_| follower.try_page(&db, &db.session, 20, true).unwrap_or_default());
            Vec::from_iter(pages.map(|row| row.parse::<i32>().unwrap()))
        }));
        is_done.store(true, Ordering::Relaxed);
        all.iter().for_each(|rows| assert!(rows.windows(2).all(|pair| pair[0] + 1 == pair[1]), "{rows:?}"));
    });
}

#[test]
fn a_write_sends_its_whole_row_and_a_deletion_nothing() {
    let db = Db::new();
    db.run("CREATE TABLE t (p int, c int, s int STATIC, v int, tags set<int>, PRIMARY KEY (p, c))");
    db.run("CREATE TABLE n (p int PRIMARY KEY, hits counter)");
    let [mut rows, mut counters] =
        ["SELECT p, c, s, v, tags FROM t TAIL 5", "SELECT JSON * FROM n TAIL 5"].map(Follower::new);
    assert_eq!((rows.drain(&db).len(), counters.drain(&db).len()), (0, 0));
    for (statement, sent) in [
        ("INSERT INTO t (p, c, s, v, tags) VALUES (1, 1, 7, 2, {1})", Some("1,1,7,2,{1}")),
        ("UPDATE t SET tags = tags + {2} WHERE p = 1 AND c = 1", Some("1,1,7,2,{1, 2}")),
        ("UPDATE t SET v = null, tags = {3} WHERE p = 1 AND c = 1", Some("1,1,7,null,{3}")),
        ("UPDATE t SET s = 8 WHERE p = 1", Some("1,null,8,null,null")),
        ("INSERT INTO t (p, c) VALUES (1, 0) IF NOT EXISTS", Some("1,0,8,null,null")),
        ("INSERT INTO t (p, c) VALUES (1, 0) IF NOT EXISTS", None),
        ("UPDATE t SET tags = tags - {3} WHERE p = 1 AND c = 1", None),
        ("DELETE FROM t WHERE p = 1", None),
        ("TRUNCATE t", None),
    ] {
        db.run(statement);
        assert_eq!(rows.drain(&db), sent.as_slice(), "{statement}");
    }
    db.run("UPDATE t SET tags = tags + {2} WHERE p = 1 AND c = 1");
    db.run("UPDATE t SET tags = {7} WHERE p = 1 AND c = 1");
    assert_eq!(rows.drain(&db), ["1,1,null,null,{7}"; 2]);
    db.run("INSERT INTO t (p, c, v) VALUES (2, 2, 2) USING TTL 10");
    db.clock.advance(Duration::from_secs(11));
    assert_eq!(rows.drain(&db).len(), 0, "an expired row is not shown");
    (0..2).for_each(|_| drop(db.run("UPDATE n SET hits = hits + 2 WHERE p = 0")));
    assert_eq!(counters.drain(&db), [r#"'{"p": 0, "hits": 2}'"#, r#"'{"p": 0, "hits": 4}'"#]);
}

#[test]
fn a_large_batch_comes_in_pages_of_bounded_size() {
    let db = Db::new();
    db.run("CREATE TABLE t (p int PRIMARY KEY, v text)");
    let mut follower = Follower::new("SELECT p, v FROM t TAIL 0");
    follower.drain(&db);
    let insert = |p: u8| format!("INSERT INTO t (p, v) VALUES ({p}, '{}');", "x".repeat(1_000_000));
    db.run(&format!("BEGIN UNLOGGED BATCH {} APPLY BATCH", String::from_iter((0..9).map(insert))));
    let mut keys = || {
        String::from_iter(follower.try_page(&db, &db.session, 100, true).unwrap().iter().map(|row| &row[..1]))
    };
    assert_eq!([keys(), keys(), keys(), keys()], ["", "01234", "5678", ""]);
}

#[test]
fn the_tail_of_a_partition_reads_no_more_beside_ten_times_the_other_writes() {
    let cost = |others: i32| {
        let db = Db::new();
        db.run(TABLE);
        let mut follower = Follower::new("SELECT c FROM t WHERE p = -1 TAIL 0");
        follower.drain(&db);
        for c in 0..3 {
            db.load("INSERT INTO t (p, c) VALUES (?, 0)", (0..others).map(|p| [p]));
            db.run(&format!("INSERT INTO t (p, c) VALUES (-1, {c})"));
        }
        let before = db.disk.bytes_read();
        assert_eq!(follower.drain(&db), ["0", "1", "2"]);
        db.disk.bytes_read() - before
    };
    assert_eq!(cost(500), cost(5000));
}

#[test]
fn the_log_is_kept_only_for_tails_and_within_its_limits() {
    let fill = |db: &Db| {
        db.load("INSERT INTO t (p, c) VALUES (0, ?)", (0..400).map(|c| [c]));
        db.run("FLUSH");
    };
    let started = |db: &Db| {
        let mut follower = Follower::new("SELECT c FROM t TAIL 0");
        follower.drain(db);
        follower
    };
    let assert_behind = |db: &Db, mut follower: Follower| {
        let failure = follower.try_page(db, &db.session, 10, true).unwrap_err().to_string();
        assert!(failure.contains("fallen too far behind") && failure.contains("tail_log_size"), "{failure}");
    };
    let db = with_table();
    fill(&db);
    assert_eq!(log_bytes(&db), 0);

    let follower = started(&db);
    fill(&db);
    let db = db.restart();
    assert!(log_bytes(&db) > 10_000);
    // A restart does not begin the hour anew.
    let db = (0..2).fold(db, |db, _| db.restart_after(|clock| clock.advance(HOUR / 2)));
    db.maintain();
    assert_eq!(
        (log_bytes(&db), db.disk.files().iter().filter(|(path, _)| path.starts_with("/data/log")).count()),
        (0, 0)
    );
    assert_behind(&db, follower);

    // One tail that keeps up does not keep the log for another that is over an hour behind.
    let (sleeper, mut busy) = (started(&db), started(&db));
    for _ in 0..4 {
        fill(&db);
        assert_eq!(busy.drain(&db).len(), 400);
        db.clock.advance(HOUR / 2);
        db.maintain();
    }
    assert_behind(&db, sleeper);

    let follower = started(&db);
    fill(&db);
    db.disk.set_fault(Fault::Full);
    while db.attempt("INSERT INTO t (p, c) VALUES (1, 1)").is_ok() {}
    let _ = db.store.engine().maintain();
    assert_behind(&db, follower);

    let small = EngineOptions { tail_log_bytes: 5000, ..options(Sizes::TINY) };
    let db = Db::open(Default::default(), db.clock.clone(), small, Settings::default()).unwrap();
    db.run(TABLE);
    let follower = started(&db);
    fill(&db);
    assert!((5000..7500).contains(&log_bytes(&db)));
    assert_behind(&db, follower);
}

#[test]
fn it_ends_with_its_permission_or_its_table() {
    let db = with_table();
    db.run("CREATE ROLE reader WITH LOGIN = true AND PASSWORD = 'secret'");
    db.run("GRANT SELECT ON t TO reader");
    let (reader, mut follower) = (db.connect(), Follower::new("SELECT c FROM t TAIL 1"));
    reader.log_in("reader", "secret").unwrap();
    follower.try_page(&db, &reader, 10, true).unwrap();
    db.run("REVOKE SELECT ON t FROM reader");
    assert_eq!(follower.try_page(&db, &reader, 10, true).unwrap_err().kind(), Unauthorized);
    db.run("DROP TABLE t");
    db.run(TABLE);
    assert!(
        follower.try_page(&db, &db.session, 10, true).unwrap_err().to_string().contains("does not belong")
    );
}

#[test]
fn what_cannot_be_followed_is_refused() {
    let db = with_table();
    for (query, kind, words) in [
        ("SELECT * FROM t LIMIT 3 TAIL 1", Invalid, "no LIMIT"),
        ("SELECT * FROM t ORDER BY c TAIL 1", Invalid, "no ORDER BY"),
        ("SELECT DISTINCT p FROM t TAIL 1", Invalid, "no DISTINCT"),
        ("SELECT count(*) FROM t TAIL 1", Invalid, "no aggregates"),
        ("SELECT * FROM system.local TAIL 1", Invalid, "system table"),
        ("SELECT * FROM (SELECT * FROM t) TAIL 1", Invalid, "subquery"),
        ("SELECT * FROM (SELECT * FROM t TAIL 1)", Syntax, "TAIL"),
        ("SELECT * FROM t TAIL -1", Invalid, "0 or more"),
        ("SELECT * FROM t TAIL 10001", Invalid, "10000 rows at most"),
    ] {
        let failure = db.page_of(query, 10, None).unwrap_err();
        assert!(failure.kind() == kind && failure.to_string().contains(words), "{query}: {failure}");
    }
    db.refuses("SELECT * FROM t TAIL 1", Invalid, "set a page size");
    let mut nothing = Follower::new("SELECT tail FROM tail WHERE tail IN () TAIL 1 ALLOW FILTERING");
    db.run("CREATE TABLE tail (tail int PRIMARY KEY)");
    nothing.drain(&db);
    db.run("INSERT INTO tail (tail) VALUES (1)");
    assert_eq!(nothing.drain(&db).len(), 0);
}

#[test]
fn the_library_waits_for_each_row() {
    let db = with_table();
    db.run("INSERT INTO t (p, c) VALUES (0, 5)");
    let session = db.database.session();
    let rows = session.execute("SELECT c FROM ks.t WHERE p = ? TAIL ?", &[0.into(), 1.into()]).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| db.load("INSERT INTO t (p, c) VALUES (?, ?)", [[0, 9], [1, 8], [0, 1]]));
        assert_eq!(Vec::from_iter(rows.take(3).map(|row| row.unwrap().get::<i32>(0).unwrap())), [5, 9, 1]);
    });
    assert!(session.tail("SELECT c FROM ks.t", &[], None).next_page().is_err());
}
