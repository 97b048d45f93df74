//! From one lastn to another, which speaks as Cassandra does. `migration.py` uses the real one.

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use crate::Bench;

#[test]
fn every_cell_keeps_its_value_write_time_and_expiry() {
    let (from, to) = (Bench::new(), Bench::new());
    from.cql(include_str!("every_type.cql"));
    to.cql("DROP KEYSPACE ks");
    let source = from.server.address.to_string();
    let migrate = |flags: &[&str]| to.run(&[&["migrate", "ks", "--from", &source], flags].concat());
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
        .says("1 row more");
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
