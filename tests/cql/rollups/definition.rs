//! Creating, describing, changing and dropping rollups, and who may do that.

use crate::harness::examples;
use lastn::ErrorKind::{AlreadyExists, Invalid, Unauthorized};

use super::*;
use crate::harness::page;

fn statements(db: &Db, describe: &str) -> Vec<String> {
    let values = lastn::unstable::types::fields(&page(db.run(describe)).data)
        .flatten()
        .map(<[u8]>::to_vec)
        .collect::<Vec<_>>();
    values.chunks(4).map(|row| String::from_utf8(row[3].clone()).unwrap()).collect()
}

#[test]
fn the_examples_of_the_manual_run() {
    let (db, statements) = (Db::new(), examples(include_str!("../../../docs/rollups.md")));
    for statement in &statements {
        db.run(statement);
        catch_up(&db);
    }
    assert!(statements.len() > 5);
}

#[test]
fn the_key_follows_the_grouping_and_the_latest_rows_cost_little() {
    let db = Db::tiny();
    db.run(TABLE);
    (0..300).for_each(|minute| drop(db.run(&insert("a", minute * MINUTE, minute as i32))));
    for (keys, filter, columns) in [
        ("host,", "WHERE host = 'a'", "host partition_key,b clustering,m regular"),
        ("path, host,", "WHERE host = 'a'", "host partition_key,b clustering,path clustering,m regular"),
        ("path,", "WHERE path = ''", "path partition_key,b clustering,m regular"),
        ("", "", "all_rows partition_key,b clustering,m regular"),
    ] {
        db.run(&format!(
            "CREATE ROLLUP r AS SELECT {keys} time_bucket(1m, ts) AS b, max(v) AS m FROM t GROUP BY {keys} b"
        ));
        catch_up(&db);
        db.run("FLUSH r");
        let kind = |name: &str| {
            let listed =
                "SELECT kind FROM system_schema.columns WHERE keyspace_name = 'ks' AND table_name = 'r'";
            db.rows(&format!("{listed} AND column_name = '{name}'")).concat().replace('\'', "")
        };
        let shown = page(db.run("SELECT * FROM r")).columns;
        let shown: Vec<_> =
            shown.specs.iter().map(|spec| format!("{} {}", spec.name, kind(&spec.name))).collect();
        assert_eq!(shown.join(","), columns);
        let latest = format!("SELECT m FROM r {filter} LIMIT 3");
        assert_eq!(db.rows(&latest), ["299", "298", "297"]);
        assert!(db.cost(&latest).blocks_read <= 2, "{keys}");
        db.run("DROP ROLLUP r");
    }
}

#[test]
fn what_cannot_be_kept_exact_is_refused() {
    let db = with_rollup("");
    db.run("ALTER TABLE t ADD owner text STATIC");
    db.run("CREATE TABLE plain (p int, c int, ts timestamp, PRIMARY KEY (p, c))");
    let query =
        |selected: &str, rest: &str| format!("SELECT time_bucket(1m, ts) AS b, {selected} FROM t {rest}");
    for (query, words) in [
        (query("count(*)", "WHERE ts > now() - 1h GROUP BY b"), "now() differs"),
        (query("max(currentTimestamp()) AS m", "GROUP BY b"), "currenttimestamp() differs"),
        (query("max(ttl(v)) AS m", "GROUP BY b"), "ttl() differs"),
        (query("count(*)", "WHERE v > ? GROUP BY b"), "no markers"),
        (query("count(*)", "GROUP BY b LIMIT 5"), "no LIMIT"),
        (query("count(*)", "GROUP BY b FILL(0)"), "no FILL"),
        (query("count(*)", "GROUP BY b HAVING count(*) > 1"), "no HAVING"),
        (query("count(*)", "GROUP BY b ORDER BY b"), "no ORDER BY"),
        (query("max(owner) AS m", "GROUP BY b"), "static column owner"),
        (query("max(v)", "GROUP BY b"), "give it a name with AS"),
        (query("max(v) AS m, min(v) AS m", "GROUP BY b"), "m is defined twice"),
        (query("max(w) AS m", "GROUP BY b"), "no column w"),
        (query("count(*)", "GROUP BY b, host"), "must select all that it groups by"),
        ("SELECT host, count(*) FROM t GROUP BY host".into(), "as in time_bucket(1m, ts)"),
        ("SELECT time_bucket(0s, ts) AS b FROM t GROUP BY b".into(), "more than zero"),
        ("SELECT * FROM t".into(), "not *"),
        (
            "SELECT time_bucket(1m, ts) AS b FROM plain GROUP BY b".into(),
            "first clustering column is a timestamp",
        ),
        ("SELECT time_bucket(1m, ts) AS b FROM (SELECT ts FROM t) GROUP BY b".into(), "not a subquery"),
        ("SELECT time_bucket(1h, minute) AS b FROM r GROUP BY b".into(), "a rollup itself"),
        (BY_HOST.replace("FROM t", "FROM other.t"), "in the keyspace of the table"),
        (format!("{BY_HOST} WITH default_time_to_live = 9"), "age by their bucket"),
    ] {
        db.refuses(&format!("CREATE ROLLUP x AS {query}"), Invalid, words);
    }
    db.refuses(&format!("CREATE ROLLUP t AS {BY_HOST}"), AlreadyExists, "exists");
    db.run(&format!("CREATE ROLLUP IF NOT EXISTS r AS {BY_HOST}"));
    assert_eq!(db.rows("SELECT table_name FROM system_views.rollups"), ["'r'"]);
}

#[test]
fn nothing_may_write_to_a_rollup_or_break_its_query() {
    let db = with_rollup("");
    for (statement, words) in [
        ("INSERT INTO r (host, minute, n) VALUES ('a', 0, 1)", "r is a rollup"),
        ("INSERT INTO r (host, minute) SELECT host, ts FROM t", "r is a rollup"),
        ("BEGIN BATCH DELETE FROM r WHERE host = 'a' APPLY BATCH", "r is a rollup"),
        ("TRUNCATE r", "r is a rollup"),
        ("ALTER TABLE r ADD x int", "r is a rollup"),
        ("ALTER TABLE r WITH retention = {'keep': '1d', 'by': 'writetime'}", "age by their bucket"),
        ("DROP TABLE r", "use DROP ROLLUP"),
        ("DROP ROLLUP t", "use DROP TABLE"),
        ("DROP TABLE t", "the rollup r reads t"),
        ("ALTER TABLE t DROP v", "needs its column v"),
        ("ALTER TABLE t RENAME ts TO at", "needs its column ts"),
        ("ALTER TABLE t ADD minute int", "the rollup r reads t"),
        ("ALTER TABLE t WITH default_time_to_live = 30", "freeze before it is complete"),
    ] {
        db.refuses(statement, Invalid, words);
    }
    db.run("ALTER TABLE t DROP path");
    db.run("ALTER TABLE t ADD n int");
    db.run(&insert("a", 0, 3));
    catch_up(&db);
    assert_eq!(totals(&db, "a"), ["1,3"]);
    for statement in
        ["DROP ROLLUP r", "DROP ROLLUP IF EXISTS r", "ALTER TABLE t DROP v", "DROP TABLE t", TABLE]
    {
        db.run(statement);
    }
    db.run(&format!("CREATE ROLLUP r AS {BY_HOST}"));
    db.run(&insert("a", 0, 3));
    db.run("DROP KEYSPACE ks");
    catch_up(&db);
    assert_eq!(db.rows("SELECT * FROM system_views.rollups"), [""; 0]);
}

#[test]
fn describe_gives_statements_that_make_the_same_schema() {
    let db = Db::tiny();
    db.run("CREATE TABLE rollup (rollup text, ts timestamp, PRIMARY KEY (rollup, ts))");
    db.run(
        "CREATE ROLLUP \"ByDay\" AS SELECT rollup, time_bucket(1d, ts, 'Europe/Berlin') AS day, count(*) -- all;\n \
         FROM ks.rollup WHERE rollup != 'it''s  so' GROUP BY rollup, day WITH comment = 'daily'",
    );
    db.run(
        "ALTER TABLE \"ByDay\" WITH retention = {'keep': '400d', 'by': 'day'} AND gc_grace_seconds = 864000",
    );
    let (described, copy) = (statements(&db, "DESCRIBE SCHEMA"), Db::tiny());
    assert!(
        described[2].starts_with("CREATE ROLLUP ks.\"ByDay\" AS\n    SELECT rollup, time_bucket(1d, ts,")
    );
    assert!(["'it''s  so'", "'400d'", "'daily'"].iter().all(|part| described[2].contains(part)));
    described[1..].iter().for_each(|statement| drop(copy.run(statement)));
    assert_eq!(statements(&copy.restart(), "DESCRIBE KEYSPACE ks"), described);
    for form in ["ROLLUP", "TABLE", ""] {
        assert_eq!(statements(&db, &format!("DESCRIBE {form} \"ByDay\"")), described[2..]);
    }
    assert_eq!(statements(&db, "DESCRIBE rollup"), described[1..2]);
}

#[test]
fn a_rollup_shows_nothing_to_a_role_that_may_not_read_its_source() {
    let db = with_rollup("");
    db.run("CREATE ROLE app WITH PASSWORD = 'open sesame' AND LOGIN = true");
    let (app, create) = (db.connect(), format!("CREATE ROLLUP own AS {BY_HOST}"));
    app.log_in("app", "open sesame").unwrap();
    for (permission, resource) in [("CREATE", "KEYSPACE ks"), ("SELECT", "t"), ("ALTER", "t")] {
        app.refuses(&create, Unauthorized, &format!("lacks {permission}"));
        db.run(&format!("GRANT {permission} ON {resource} TO app"));
    }
    app.run(&create);
    app.run("SELECT * FROM own");
    app.refuses("SELECT * FROM r", Unauthorized, "lacks SELECT");
    app.refuses("DROP ROLLUP r", Unauthorized, "lacks DROP");
    assert_eq!(app.rows("SELECT table_name FROM system_views.rollups"), ["'own'"]);
    db.run("REVOKE SELECT ON t FROM app");
    app.refuses("SELECT * FROM own", Unauthorized, "lacks SELECT");
    assert_eq!(app.rows("SELECT table_name FROM system_views.rollups"), [""; 0]);
    app.run("DROP ROLLUP own");
}
