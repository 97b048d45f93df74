//! The rules of the additions: what they accept, refuse and promise.

use std::time::Duration;

use lastn::ErrorKind::{Invalid, Syntax};
use lastn::unstable::session::Bound;

use crate::harness::{Cql, Db, page, request, texts};

fn readings() -> Db {
    let db = Db::tiny();
    db.run("CREATE TABLE t (sensor int, ts int, status int, value int, note text, tags set<int>, PRIMARY KEY (sensor, ts))");
    let rows = (1..=12).map(|ts| [ts % 3, ts, if ts % 4 == 0 { 500 } else { 200 }, ts * 7 % 12]);
    db.load("INSERT INTO t (sensor, ts, status, value) VALUES (?, ?, ?, ?)", rows);
    db
}

#[test]
fn only_a_filter_that_cassandra_could_run_needs_allow_filtering_or_an_index() {
    let db = readings();
    for free in [
        "WHERE ts < 9 ORDER BY ts DESC LIMIT 2",
        "WHERE ts BETWEEN 2 AND 9 ORDER BY ts ASC",
        "WHERE ts < 2 OR ts > 9 ORDER BY ts ASC",
        "WHERE value > 5 ORDER BY value DESC LIMIT 2",
        "WHERE sensor = 1 OR sensor = 2 ORDER BY ts DESC",
        "WHERE (sensor = 1 AND ts > 4) OR (sensor = 2 AND ts > 8)",
        "WHERE sensor = 1 AND (ts < 2 OR ts > 9)",
        "WHERE sensor = 1 AND ts != 4",
        "WHERE status = 500 ORDER BY ts DESC LIMIT 2",
        "WHERE status = 500 OR value = 1",
        "WHERE ts > 3 AND status = 500 ORDER BY ts DESC",
        "WHERE sensor = 1 AND status != 200",
        "WHERE sensor = 1 OR status = 500",
        "WHERE sensor != 1",
        "WHERE ts != 1",
    ] {
        let query = format!("SELECT * FROM t {free}");
        assert!(!db.rows(&query).is_empty(), "{free}");
        assert_eq!(db.rows(&query), db.rows(&format!("{query} ALLOW FILTERING")));
    }
    for filter in ["status = 500", "sensor = 1 AND status >= 200", "ts > 3", "status = 500 AND value = 4"] {
        db.refuses(&format!("SELECT * FROM t WHERE {filter}"), Invalid, "add ALLOW FILTERING");
        assert!(!db.rows(&format!("SELECT * FROM t WHERE {filter} ALLOW FILTERING")).is_empty(), "{filter}");
    }
    db.run("CREATE INDEX ON t (status) USING 'sai'");
    let both = "SELECT * FROM t WHERE status = 500 AND value = 4";
    db.refuses(both, Invalid, "the condition on value");
    assert_eq!(db.rows("SELECT ts FROM t WHERE status IN (404, 500) ORDER BY ts DESC LIMIT 2"), ["12", "8"]);
    db.run("CREATE INDEX ON t (value) USING 'sai'");
    assert_eq!(db.rows(both), db.rows(&format!("{both} ALLOW FILTERING")));
}

#[test]
fn a_query_that_cannot_be_cheap_says_what_to_add() {
    let db = readings();
    db.refuses("SELECT * FROM t ORDER BY value DESC", Invalid, "add a LIMIT");
    db.refuses("SELECT * FROM t ORDER BY tags DESC LIMIT 1", Invalid, "has no order");
    db.refuses("SELECT avg(value) FROM t ORDER BY ts DESC LIMIT 5", Invalid, "FROM (SELECT");
    db.refuses("SELECT status, value FROM t GROUP BY status", Invalid, "add it to GROUP BY");
    db.refuses("SELECT * FROM t ORDER BY value LIMIT 10 OFFSET 2000000", Invalid, "lower LIMIT or OFFSET");
    db.refuses("SELECT * FROM t LIMIT 1 OFFSET -1", Invalid, "OFFSET must be 0 or more");
    db.refuses("SELECT * FROM t OFFSET 1 LIMIT 1", Syntax, "found 'LIMIT'");
    db.refuses("SELECT ts FROM (SELECT value FROM t)", Invalid, "the subquery has no column ts");
    db.refuses("SELECT ttl(value) FROM (SELECT value FROM t)", Invalid, "inside the subquery");
    db.refuses("DELETE FROM t WHERE sensor = 1 OR sensor = 2", Invalid, "are for SELECT");
    db.refuses("DELETE FROM t WHERE sensor = 1 AND ts != 2", Invalid, "are for SELECT");
}

#[test]
fn ties_under_in_go_by_partition_value_in_both_directions() {
    let db = readings();
    db.load("INSERT INTO t (sensor, ts) VALUES (?, ?)", [[9, 1], [7, 1], [8, 1], [7, 2], [9, 2]]);
    let rows = |direction| {
        db.pages(
            &format!("SELECT sensor, ts FROM t WHERE sensor IN (9, 8, 7) ORDER BY ts {direction}"),
            2,
            || {},
        )
        .concat()
    };
    assert_eq!(rows("ASC"), ["7,1", "8,1", "9,1", "7,2", "9,2"]);
    assert_eq!(rows("DESC"), ["7,2", "9,2", "7,1", "8,1", "9,1"]);
}

#[test]
fn null_fails_negations_and_sorts_last() {
    let db = readings();
    db.run("UPDATE t SET note = 'a' WHERE sensor = 1 AND ts = 1");
    db.run("UPDATE t SET note = 'b' WHERE sensor = 2 AND ts = 2");
    assert_eq!(db.rows("SELECT ts FROM t WHERE note != 'a' ALLOW FILTERING"), ["2"]);
    assert_eq!(db.rows("SELECT ts FROM t WHERE note NOT IN ('b', 'c') ALLOW FILTERING"), ["1"]);
    assert_eq!(db.rows("SELECT note FROM t ORDER BY note ASC LIMIT 3"), ["'a'", "'b'", "null"]);
    assert_eq!(db.rows("SELECT note FROM t ORDER BY note DESC LIMIT 3"), ["'b'", "'a'", "null"]);
}

#[test]
fn every_addition_takes_markers() {
    let db = readings();
    let query = "SELECT count(*), max(ts) FROM (SELECT ts, status FROM t WHERE ts < ? AND (value != ? OR sensor NOT IN ?) \
                 ORDER BY ts DESC LIMIT ? OFFSET ? ALLOW FILTERING) WHERE status BETWEEN ? AND :high";
    let prepared = db.session.prepare(query).unwrap();
    let names: Vec<_> = prepared.metadata.variables.specs.iter().map(|spec| spec.name.as_str()).collect();
    assert_eq!(names, ["ts", "value", "in(sensor)", "[limit]", "[offset]", "status", "high"]);
    // The third is an empty list.
    let values = [12, 5, 0, 8, 1, 400, 599].map(i32::to_be_bytes);
    let response =
        db.session.execute(&prepared.metadata.id, &request(&values.each_ref().map(|it| Bound::Value(it))));
    assert_eq!(texts(&page(response.unwrap())), ["2,8"]);
}

#[test]
fn subqueries_nest_and_groups_can_be_ranked() {
    let db = readings();
    let latest = "(SELECT sensor, value * 2 AS twice FROM t ORDER BY ts DESC LIMIT 6)";
    assert_eq!(
        db.rows(&format!(
            "SELECT max(total) FROM (SELECT sum(twice) AS total FROM {latest} GROUP BY sensor)"
        )),
        ["26"]
    );
    assert_eq!(
        db.rows("SELECT sensor, sum(value) AS total FROM t GROUP BY sensor ORDER BY total DESC LIMIT 2"),
        ["2,26", "1,22"]
    );
    assert_eq!(db.rows(&format!("SELECT JSON twice FROM {latest} LIMIT 1 OFFSET 1")), [r#"'{"twice": 10}'"#]);
}

#[test]
fn order_by_means_an_alias_before_a_column() {
    let db = readings();
    for from in ["t", "(SELECT * FROM t)"] {
        let ranking = format!(
            "SELECT sensor, sum(value) AS value FROM {from} GROUP BY sensor ORDER BY value DESC LIMIT 3"
        );
        assert_eq!(db.rows(&ranking), ["2,26", "1,22", "0,18"]);
        assert_eq!(db.rows(&format!("SELECT value AS x FROM {from} ORDER BY x DESC LIMIT 2")), ["11", "10"]);
        assert_eq!(
            db.rows(&format!("SELECT 0 - value AS value FROM {from} ORDER BY value DESC LIMIT 2")),
            ["0", "-1"]
        );
    }
}

#[test]
fn an_or_keeps_a_partition_of_statics_that_one_branch_finds() {
    let db = Db::tiny();
    db.run("CREATE TABLE t (p int, c int, s int STATIC, v int, PRIMARY KEY (p, c))");
    db.run("INSERT INTO t (p, s) VALUES (1, 9)");
    db.run("INSERT INTO t (p, c, s, v) VALUES (2, 1, 8, 3)");
    db.run("INSERT INTO t (p, c, s, v) VALUES (4, 1, 7, 0)");
    db.at_every_stage(|_| {
        assert_eq!(db.rows("SELECT p, c FROM t WHERE s = 9 OR v = 3 ALLOW FILTERING"), ["1,null", "2,1"])
    });
}

#[test]
fn pages_keep_their_place_and_their_time_across_writes_and_a_restart() {
    for query in
        ["SELECT ts FROM t ORDER BY ts DESC", "SELECT ts FROM (SELECT ts FROM t ORDER BY ts DESC LIMIT 99)"]
    {
        let db = readings();
        db.run("INSERT INTO t (sensor, ts) VALUES (5, 0) USING TTL 10");
        let (first, state) = db.page_of(query, 10, None).unwrap();
        assert_eq!(first[9], "3");
        db.run("INSERT INTO t (sensor, ts) VALUES (1, 99)");
        db.run("COMPACT t");
        db.clock.advance(Duration::from_secs(60));
        let db = db.restart();
        assert_eq!(db.page_of(query, 10, state.as_deref()).unwrap().0, ["2", "1", "0"]);
        assert_eq!(db.rows(query).last().unwrap(), "1");
    }
}

#[test]
fn the_additions_reserve_no_word() {
    let db = Db::tiny();
    db.run("CREATE TABLE flush (offset int, between int, compact int, backup int, writetime int, PRIMARY KEY (offset, between))");
    db.run("INSERT INTO flush (offset, between, compact) VALUES (1, 2, 3)");
    db.run("FLUSH flush");
    assert_eq!(
        db.rows(
            "SELECT offset, compact FROM flush WHERE offset = 1 AND between BETWEEN 1 AND 2 LIMIT 1 OFFSET 0"
        ),
        ["1,3"]
    );
}
