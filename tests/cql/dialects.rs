//! Schemas and statements that were written for Cassandra 2, Cassandra 3 or ScyllaDB.

use lastn::ErrorKind::{Config, Invalid, Timeout};
use lastn::unstable::session::Bound;
use lastn::unstable::types::Duration;

use crate::harness::{Cql, DAY, Db, request};

const FOR_2_1: &str = r#"CREATE TABLE readings (
    sensor text, at timeuuid, value double, PRIMARY KEY (sensor, at)
) WITH COMPACT STORAGE
    AND CLUSTERING ORDER BY (at DESC)
    AND bloom_filter_fp_chance = 0.01
    AND caching = '{"keys":"ALL", "rows_per_partition":"NONE"}'
    AND comment = ''
    AND compaction = {'class': 'org.apache.cassandra.db.compaction.DateTieredCompactionStrategy',
        'base_time_seconds': '3600', 'max_sstable_age_days': '0.5', 'timestamp_resolution': 'MICROSECONDS'}
    AND compression = {'sstable_compression': 'SnappyCompressor', 'chunk_length_kb': 64}
    AND dclocal_read_repair_chance = 0.1
    AND default_time_to_live = 0
    AND gc_grace_seconds = 864000
    AND max_index_interval = 2048
    AND memtable_flush_period_in_ms = 0
    AND min_index_interval = 128
    AND populate_io_cache_on_flush = 'false'
    AND read_repair_chance = 0.0
    AND speculative_retry = '99.0PERCENTILE'"#;

/// The statement that DESCRIBE gives, having checked that it makes the same table again.
fn described(db: &Db, table: &str) -> String {
    let describe = || {
        let mut rows = db.database.session().execute(&format!("DESCRIBE TABLE ks.{table}"), &[]).unwrap();
        rows.next().unwrap().unwrap().get_named::<String>("create_statement").unwrap()
    };
    let statement = describe();
    db.run(&format!("DROP TABLE {table}"));
    db.run(&statement);
    assert_eq!(describe(), statement);
    statement
}

#[test]
fn a_table_for_cassandra_2_1_is_created_filled_read_and_described() {
    let db = Db::tiny();
    db.run(FOR_2_1);
    for day in 0..3 {
        db.run(&format!("INSERT INTO readings (sensor, at, value) VALUES ('a', now(), {day})"));
        db.clock.advance(DAY);
    }
    let db = db.restart();
    db.at_every_stage(|_| {
        let latest =
            db.rows("SELECT dateOf(at), unixTimestampOf(at), value FROM readings WHERE sensor = 'a' LIMIT 1");
        assert_eq!(latest, ["'2026-01-03 00:00:00.000Z',1767398400000,2.0"]);
    });
    // Date tiers run as windows of a day.
    assert_eq!(db.rows("SELECT count(*) FROM system_views.catalog"), ["3"]);
    db.run("UPDATE readings SET value = null WHERE sensor = 'a' AND at = maxTimeuuid(0)");
    assert_eq!(db.rows("SELECT count(*) FROM readings"), ["3"]);
    let statement = described(&db, "readings");
    for shown in [
        ") WITH COMPACT STORAGE",
        "DateTieredCompactionStrategy",
        "'chunk_length_in_kb': '64', 'class': 'org.apache.cassandra.io.compress.SnappyCompressor'",
        "dclocal_read_repair_chance = 0.1",
        "populate_io_cache_on_flush = false",
    ] {
        assert!(statement.contains(shown), "{shown} is not in {statement}");
    }
}

#[test]
fn options_that_mean_nothing_here_are_shown_back() {
    let db = Db::tiny();
    db.run("ALTER KEYSPACE ks WITH tablets = {'enabled': false}");
    for (given, shown) in [
        ("tombstone_gc = {'mode': 'repair', 'propagation_delay_in_seconds': 3600}", "'mode': 'repair'"),
        (
            "compaction = {'class': 'IncrementalCompactionStrategy', 'space_amplification_goal': 1.5}",
            "Incremental",
        ),
        ("compression = {'sstable_compression': 'ZstdWithDictsCompressor'}", "ZstdWithDicts"),
        ("compression = {'sstable_compression': ''}", "compression = {'enabled': 'false'}"),
        ("caching = {'enabled': 'false'} AND cdc = {'enabled': false}", "caching = {'enabled': 'false'"),
        ("caching = 'ROWS_ONLY'", "{'keys': 'NONE', 'rows_per_partition': 'ALL'}"),
        ("index_interval = 256 AND replicate_on_write = true", "index_interval = 256"),
        ("paxos_grace_seconds = 5 AND tablets = {'min_tablet_count': 4}", "paxos_grace_seconds = 5"),
    ] {
        db.run(&format!("CREATE TABLE t (p int PRIMARY KEY) WITH {given}"));
        assert!(described(&db, "t").contains(shown), "{given}");
        db.run("DROP TABLE t");
    }
}

#[test]
fn options_whose_promise_would_be_broken_are_refused() {
    let db = Db::tiny();
    for (option, words) in [
        ("cdc = {'enabled': true}", "TAIL"),
        ("per_partition_rate_limit = {'max_writes_per_second': 1}", "does not limit"),
        ("scylla_encryption_options = {'key_provider': 'KmsKeyProviderFactory'}", "does not encrypt"),
        ("tombstone_gc = {'mode': 'sometimes'}", "one of"),
    ] {
        db.refuses(&format!("CREATE TABLE t (p int PRIMARY KEY) WITH {option}"), Config, words);
    }
    db.run("CREATE TABLE t (p int PRIMARY KEY, v text)");
    let sasi = "CREATE CUSTOM INDEX ON t (v) USING 'org.apache.cassandra.index.sasi.SASIIndex' WITH OPTIONS";
    let stemming = "{'analyzer_class': 'org.apache.cassandra.index.sasi.analyzer.StandardAnalyzer'}";
    db.refuses(&format!("{sasi} = {stemming}"), Invalid, "has_word");
}

#[test]
fn with_tombstone_gc_disabled_a_deletion_outlasts_its_grace() {
    for (mode, rows) in [("disabled", 0), ("timeout", 1)] {
        let db = Db::tiny();
        db.run(&format!("CREATE TABLE t (p int PRIMARY KEY) WITH gc_grace_seconds = 1 AND tombstone_gc = {{'mode': '{mode}'}}"));
        db.run("DELETE FROM t USING TIMESTAMP 20 WHERE p = 1");
        db.clock.advance(DAY);
        db.run("FLUSH");
        db.run("COMPACT");
        db.run("INSERT INTO t (p) VALUES (1) USING TIMESTAMP 10");
        assert_eq!(db.rows("SELECT * FROM t").len(), rows, "{mode}");
    }
}

#[test]
fn using_timeout_applies_to_every_kind_of_statement() {
    let db = Db::new();
    db.run("CREATE TABLE t (p int, c int, v int, PRIMARY KEY (p, c))");
    for statement in [
        "TRUNCATE t USING TIMEOUT {}",
        "INSERT INTO t (p, c) VALUES (1, 1) USING TTL 500 AND TIMEOUT {}",
        "UPDATE t USING TIMEOUT {} SET v = 1 WHERE p = 1 AND c = 2",
        "DELETE FROM t USING TIMEOUT {} AND TIMESTAMP 5 WHERE p = 2",
        "BEGIN BATCH USING TIMEOUT {} INSERT INTO t (p, c) VALUES (1, 3) APPLY BATCH",
        "SELECT * FROM t WHERE v = 1 LIMIT 5 ALLOW FILTERING BYPASS CACHE USING TIMEOUT {}",
        "SELECT * FROM t WHERE p = 1 ORDER BY c BYPASS CACHE USING TIMEOUT {}",
    ] {
        let before = db.rows("SELECT * FROM t");
        db.refuses(&statement.replace("{}", "0ms"), Timeout, "USING TIMEOUT");
        db.refuses(&statement.replace("{}", "1d"), Invalid, "no days");
        assert_eq!(db.rows("SELECT * FROM t"), before);
        db.run(&statement.replace("{}", "5s"));
    }
    db.load("INSERT INTO t (p, c, v) VALUES (3, ?, 0)", (0..20_000).map(|c| [c]));
    let scan = |nanoseconds| {
        let timeout = Duration { months: 0, days: 0, nanoseconds }.to_wire();
        let text = "SELECT count(*) FROM t WHERE c % 7 = v USING TIMEOUT ?";
        db.session.query(text, &request(&[Bound::Value(&timeout)])).map(drop).map_err(|error| error.kind())
    };
    assert_eq!((scan(1), scan(3_600_000_000_000)), (Err(Timeout), Ok(())));
}

#[test]
fn an_index_that_ignores_case_does_so_in_every_test_of_equality() {
    let db = Db::tiny();
    db.run("CREATE TABLE t (p int PRIMARY KEY, v text)");
    db.run("CREATE INDEX ON t (v) USING 'sai' WITH OPTIONS = {'case_sensitive': false}");
    for row in ["1, 'Abc'", "2, 'other'", "3, null"] {
        db.run(&format!("INSERT INTO t (p, v) VALUES ({row})"));
    }
    db.at_every_stage(|_| {
        let found = |condition| db.rows(&format!("SELECT p FROM t WHERE {condition} ALLOW FILTERING"));
        for condition in ["v = 'abc'", "v IN ('x', 'ABC')", "NOT v != 'abc'"] {
            assert_eq!(found(condition), ["1"], "{condition}");
        }
        for condition in ["v != 'abc'", "v NOT IN ('x', 'ABC')", "NOT v = 'abc'"] {
            assert_eq!(found(condition), ["2"], "{condition}");
        }
    });
}

#[test]
fn a_keyspace_shows_its_tablets() {
    let db = Db::tiny();
    db.run("ALTER KEYSPACE ks WITH tablets = {'enabled': false}");
    assert!(
        db.restart().rows("DESCRIBE ONLY KEYSPACE ks")[0].contains("AND tablets = {''enabled'': ''false''}")
    );
}
