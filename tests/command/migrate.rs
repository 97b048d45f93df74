//! From one lastn to another, which speaks as Cassandra does. `migration.py` uses the real one.

use std::io::Write;
use std::net::TcpListener;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use lastn::unstable::client::{ConnectOptions, Connection};

use crate::common::{self, Served};
use crate::{Bench, Ran};

#[test]
fn every_cell_keeps_its_value_write_time_and_expiry() {
    let (from, to) = (Bench::new(), Bench::new());
    from.cql(include_str!("every_type.cql"));
    to.cql("DROP KEYSPACE ks");
    let source = from.server.address.to_string();
    let migrate = |flags: &[&str]| migrate(&from, &to, flags);
    let dump = "SELECT * FROM every_type; SELECT * FROM counts;
        SELECT writetime(shared), writetime(words), writetime(l), writetime(m), writetime(home) FROM every_type;
        SELECT (ttl(words) + 500) / 1000, ttl(small) FROM every_type;";

    // A second run must not add to counters or lists again, and a third must replace collections.
    for run in 0..3 {
        if run == 2 {
            from.cql(
                "UPDATE every_type SET l = ['b', 'new'], m = {9: 'nine'}, home = {name: 'moved'}, shared_list = [7]
                 WHERE k = 1 AND c = 'plain'",
            );
        }
        migrate(&[])
            .ok()
            .prints("ks.every_type: 5 rows copied, 5 rows verified")
            .says("1 row with only a key");
        assert_eq!(to.cql(dump), from.cql(dump));
        assert!(!to.path("lastn-migrate-ks.json").exists());
    }
    to.cql(
        "UPDATE every_type USING TIMESTAMP 3001 SET words = '' WHERE k = 1 AND c = '';
         UPDATE every_type USING TIMESTAMP 4000 AND TTL 300000 SET words = 'NA' WHERE k = 2 AND c = 'NULL';
         DELETE FROM every_type WHERE k = 4;
         UPDATE counts SET hits = hits + 1 WHERE k = 1 AND c = 1;
         UPDATE counts SET hits = hits + 1 WHERE k = 9 AND c = 9;",
    );
    migrate(&["--verify-only"])
        .fails()
        .says("k = 1 AND c = '' differs in the write time of words")
        .says("differs in the expiry of words")
        .says("k = 4 AND c = 'only a key' is missing")
        .says("differs in the value of hits")
        .says("k = 9 AND c = 9 is here, and not in Cassandra");
    from.run(&["migrate", "ks", "--from", &source]).fails().says("--connect");
}

#[test]
fn a_killed_migration_goes_on_where_it_was() {
    let (from, to) = (Bench::new(), Bench::new());
    from.cql("CREATE TABLE t (k int, c int, n counter, PRIMARY KEY (k, c))");
    let rows: String = (0..3000).map(|n| format!("{},{n},1\n", n % 3)).collect();
    from.pipe(rows, &["import", "ks.t", "-", "--columns", "k,c,n"]).ok();
    let arguments = [
        "migrate",
        "ks",
        "--from",
        &from.server.address.to_string(),
        "--state",
        "state",
        "--page-size",
        "10",
    ];

    let mut first = to.command(&arguments).stdout(Stdio::null()).spawn().unwrap();
    while !to.path("state").exists() || to.read("state").contains("\"copied\":0") {
        assert_eq!(first.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(1));
    }
    first.kill().and_then(|()| first.wait()).unwrap();
    to.run(&arguments).ok().says("going on after").prints("3,000 rows copied, 3,000 rows verified");
    assert_eq!(to.cql("SELECT sum(n) AS n FROM t"), "n\n3000\n");
}

fn migrate(from: &Bench, to: &Bench, flags: &[&str]) -> Ran {
    to.run(&[&["migrate", "ks", "--from", &from.server.address.to_string()], flags].concat())
}

#[test]
fn the_keyspace_gets_the_one_replica_that_it_has() {
    let (from, to) = (Bench::new(), Bench::new());
    let three =
        "ALTER KEYSPACE ks WITH replication = {'class': 'NetworkTopologyStrategy', 'east': 3, 'west': 2}";
    from.cql(&format!("CREATE TABLE t (k int PRIMARY KEY); {three}"));
    for before in ["DROP KEYSPACE ks", three] {
        to.cql(before);
        migrate(&from, &to, &[]).ok();
        let described = to.run(&["shell", "-e", "DESCRIBE KEYSPACE ks"]).ok();
        described.prints("{'class': 'SimpleStrategy', 'replication_factor': '1'}");
        to.cql("CONSISTENCY ALL\nDELETE FROM t WHERE k = 1 IF EXISTS;");
    }
}

#[test]
fn a_row_deleted_at_the_source_fails_the_run_until_it_is_deleted_here() {
    let (from, to) = (Bench::new(), Bench::new());
    from.cql("CREATE TABLE t (k int, c int, v int, PRIMARY KEY (k, c))");
    let insert = |c: i32, time: i32| {
        from.cql(&format!("INSERT INTO t (k, c, v) VALUES (1, {c}, 0) USING TIMESTAMP {time}"));
    };
    (1..=3).for_each(|c| insert(c, 10));
    migrate(&from, &to, &[]).ok();
    from.cql("DELETE FROM t USING TIMESTAMP 20 WHERE k = 1 AND c = 2");
    // With --verify-only, this row makes both sides hold equally many.
    insert(4, 20);
    for flags in [&["--verify-only"][..], &["--no-verify"], &["--page-size", "1"]] {
        migrate(&from, &to, flags).fails().says("k = 1 AND c = 2 is here, and not in").says("--delete");
    }
    assert_eq!(to.cql("SELECT c FROM t"), "c\n1\n2\n3\n4\n");
    migrate(&from, &to, &["--delete"]).ok().prints("1 row deleted");
    assert_eq!(to.cql("SELECT c FROM t"), "c\n1\n3\n4\n");

    // The tombstone here must not hide what the source writes next, however early its write time.
    insert(2, 30);
    migrate(&from, &to, &[]).ok().prints("4 rows verified");
}

#[test]
fn every_kind_of_deletion_is_found_and_brought_over() {
    let (from, to) = (Bench::new(), Bench::new());
    from.cql(include_str!("every_type.cql"));
    migrate(&from, &to, &[]).ok();
    let dump =
        "SELECT * FROM every_type; SELECT * FROM counts; SELECT writetime(l), writetime(m) FROM every_type;";
    for (deletions, named) in [
        (
            "DELETE l[1], l[5], m[2], s[0], home.\"Floor\", words FROM every_type WHERE k = 1 AND c = 'plain';
             DELETE shared FROM every_type WHERE k = 3;
             DELETE misses FROM counts WHERE k = 1 AND c = 2;",
            ["c = 'plain' has a value in home", "k = 3 has a value in shared", "c = 2 has a value in misses"],
        ),
        (
            "DELETE FROM every_type WHERE k IN (1, 4); TRUNCATE counts;",
            ["k = 1 AND c = '' is here", "c = 'only a key' is here", "k = 1 has a value in total"],
        ),
    ] {
        from.cql(deletions);
        named.into_iter().fold(migrate(&from, &to, &["--no-verify"]).fails(), Ran::says);
        migrate(&from, &to, &["--delete"]).ok();
        assert_eq!(to.cql(dump), from.cql(dump));
    }
}

#[test]
fn a_resumed_run_checks_the_rows_that_were_copied_before() {
    let (from, to) = (Bench::new(), Bench::new());
    from.cql("CREATE TABLE a (k int PRIMARY KEY, v int); CREATE TABLE b (k int PRIMARY KEY)");
    from.cql("INSERT INTO a (k, v) VALUES (7, 7)");
    to.cql("CREATE TABLE b (other text PRIMARY KEY)");
    migrate(&from, &to, &[]).fails().says("drop it first");
    from.cql("DELETE FROM a WHERE k = 7");
    to.cql("DROP TABLE b");
    migrate(&from, &to, &[]).fails().says("k = 7 is here");

    to.cql("DROP TABLE b; CREATE TABLE b (other text PRIMARY KEY)");
    migrate(&from, &to, &[]).fails().says("drop it first");
    from.cql("INSERT INTO a (k, v) VALUES (8, 8)");
    to.cql("DROP TABLE b");
    migrate(&from, &to, &["--delete", "--no-verify"]).fails().says("k = 8 is missing");
}

#[test]
fn the_password_of_the_source_is_never_an_argument() {
    let to = Bench::new();
    let mut serve = common::lastn();
    serve
        .args(["serve", "--listen", "127.0.0.1:0", "--log-level", "error", "--data-dir"])
        .arg(to.path("source"));
    let source = Served::spawn(serve.env("LASTN_ADMIN_PASSWORD", "hunter2"));
    let login = Some(("admin".into(), "hunter2".into()));
    let mut connection =
        Connection::open(source.address, &ConnectOptions { login, ..Default::default() }).unwrap();
    connection.run("CREATE KEYSPACE ks WITH replication = {'class': 'SimpleStrategy'}").unwrap();
    let arguments = ["migrate", "ks", "--from", &source.address.to_string(), "--from-user", "admin"];

    for flag in [&["--from-password", "hunter2"][..], &["--from-password=hunter2"], &["--from-password"]] {
        let refused = to.run(&[&arguments, flag].concat()).fails().says("LASTN_FROM_PASSWORD");
        assert!(!refused.says("--from-password-file").err.contains("hunter2"));
    }
    to.write("password", "hunter2\n");
    to.run(&[&arguments[..], &["--from-password-file", "password"]].concat()).ok();
    Ran::of(to.command(&arguments).env("LASTN_FROM_PASSWORD", "hunter2"), b"").ok();
    // The password for the server here is not offered to the source.
    Ran::of(to.command(&arguments).env("LASTN_PASSWORD", "hunter2"), b"").fails().says("needs a password");
}

#[test]
fn a_table_that_cannot_be_copied_does_not_hold_up_the_others() {
    let (from, to) = (Bench::new(), Bench::new());
    from.cql(
        "CREATE TABLE a (k int PRIMARY KEY); CREATE TABLE b (k int PRIMARY KEY, v vector<float, 2>);
         CREATE TABLE c (k int, n int, v text, PRIMARY KEY (k, n)) WITH COMPACT STORAGE;
         INSERT INTO b (k, v) VALUES (1, [1, 2]); INSERT INTO c (k, n, v) VALUES (1, 2, 'x');",
    );
    to.cql("CREATE TABLE a (other text PRIMARY KEY)");
    let ran =
        migrate(&from, &to, &[]).fails().says("1 table NOT MIGRATED").says("ks.a: the table exists here");
    ran.prints("ks.b: 1 row copied, 1 row verified").prints("ks.c: 1 row copied, 1 row verified");
    let dump = "SELECT * FROM b; SELECT * FROM c;";
    assert_eq!(to.cql(dump), from.cql(dump));
}

#[test]
fn a_source_that_stops_answering_ends_the_run() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let holder = thread::spawn(move || {
        let (mut socket, _) = silent.accept().unwrap();
        // This is READY in version 5.
        socket.write_all(&[0x85, 0, 0, 0, 2, 0, 0, 0, 0]).unwrap();
        std::io::copy(&mut socket, &mut std::io::sink())
    });
    Bench::new()
        .run(&["migrate", "ks", "--from", &address, "--timeout", "1"])
        .fails()
        .says("lost the connection");
    assert!(holder.join().unwrap().unwrap() > 0);
}
