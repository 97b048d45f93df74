//! Buckets, aggregates, expressions and text search: their answers, their errors, and what they read and hold.
//!
//! `tests/command/summaries.py` checks many more answers against DuckDB.

use lastn::ErrorKind;
use lastn::unstable::session::{Bound, Request, Settings};
use lastn::unstable::storage::{EngineOptions, ReadStats};

use crate::harness::{Cql, Db, HOUR, HOURLY, START_MILLIS, page, request, texts};
use crate::memory::try_to_hold_all;

const LOGS: &str = "CREATE TABLE logs (host int, ts timestamp, status int, ms double, message text, PRIMARY KEY (host, ts)) \
                    WITH CLUSTERING ORDER BY (ts DESC)";

/// Two hosts, with rows in the minutes 0, 1 and 4 of 1970.
fn few_logs() -> Db {
    let db = Db::tiny();
    db.run(LOGS);
    for row in [
        "1, 0, 200, 10, 'GET /a'",
        "1, 30000, 500, 30, 'Timeout: disk_full'",
        "1, 60000, 200, 5, 'timeouts: 100%'",
        "1, 240000, 404, 35, 'ΟΔΟΣ größer'",
        "2, 30000, null, null, null",
    ] {
        db.run(&format!("INSERT INTO logs (host, ts, status, ms, message) VALUES ({row})"));
    }
    db
}

#[track_caller]
fn answers(db: &Db, query: &str, expected: &[&str]) {
    assert_eq!(db.rows(query), expected, "{query}");
    assert_eq!(db.pages(query, 1, || {}).concat(), expected, "in pages: {query}");
}

#[test]
fn aggregates_ignore_nulls_and_follow_time() {
    let db = few_logs();
    db.at_every_stage(|_| {
        let all = "mean(status), percentile(ms, 0.5), round(stddev(ms), 2), count(DISTINCT status), approx_count_distinct(host)";
        answers(&db, &format!("SELECT {all} FROM logs"), &["326.0,20.0,14.72,3,2"]);
        answers(&db, &format!("SELECT {all} FROM logs WHERE host = 3"), &["null,null,null,0,0"]);
        // The counter rises by 20, starts again and reaches 5, and rises by 30.
        answers(&db, "SELECT first(ms), last(ms), delta(status), rate(ms) * 240 FROM logs", &["10.0,35.0,204,55.0"]);
        answers(&db, "SELECT count(*) FILTER (WHERE status >= 400), sum(DISTINCT status) FROM logs", &["2,1104"]);
        answers(&db, "SELECT status, count(*) AS n FROM logs GROUP BY 1 ORDER BY n DESC, status", &["200,2", "404,1", "500,1", "null,1"]);
        answers(&db, "SELECT host FROM logs GROUP BY host HAVING max(ms) IS NULL", &["2"]);
    });
}

#[test]
fn fill_adds_the_missing_buckets_in_either_direction() {
    let db = few_logs();
    let by_minute =
        |rest: &str| format!("SELECT max(ms) FROM logs {rest}").replace("minute", "time_bucket(1m, ts)");
    answers(
        &db,
        &by_minute("GROUP BY minute FILL(linear) ORDER BY minute"),
        &["30.0", "5.0", "15.0", "25.0", "35.0"],
    );
    answers(
        &db,
        &by_minute("GROUP BY minute FILL(previous) ORDER BY minute DESC LIMIT 3"),
        &["35.0", "5.0", "5.0"],
    );
    let bounded = "WHERE host = 1 AND ts >= 120000 AND ts < 360000 GROUP BY minute FILL(-1)";
    answers(&db, &by_minute(bounded), &["-1.0", "35.0", "-1.0", "-1.0"]);
    answers(&db, &by_minute(&bounded.replace("host = 1", "host = 3")), &["-1.0"; 4]);
    answers(&db, &by_minute("GROUP BY minute FILL(0) HAVING count(*) = 0"), &["0.0", "0.0"]);
}

#[test]
fn conditions_have_the_logic_of_sql() {
    let db = few_logs();
    db.run("CREATE INDEX ON logs (message)");
    db.at_every_stage(|_| {
        for (condition, count) in [
            ("NOT status = 200", 2),
            ("NOT (status = 200 OR ms > 30)", 1),
            ("status IS NULL", 1),
            ("NOT status IS NULL AND 404 > status", 2),
            ("status NOT BETWEEN 201 AND 499", 3),
            ("NOT status + 0 IN (200, null)", 0),
            ("coalesce(status, 0) < ms * 20 OR host = 2", 3),
            ("CASE status WHEN 200 THEN true WHEN 404 THEN null ELSE false END", 2),
            ("(status, ts) > (200, 0)", 3),
            ("(ms, status) <= (status, 0)", 4),
            ("has_word(message, 'TIMEOUT')", 1),
            ("has_word(message, 'full, disk')", 1),
            ("has_word(message, 'οδος GRÖßER')", 1),
            ("NOT has_word(message, 'timeout')", 3),
            ("message LIKE 'time%'", 1),
            ("message ILIKE '%IMEO_T%'", 2),
            ("message LIKE '%0!%' ESCAPE '!'", 1),
            ("message NOT LIKE '%'", 0),
            ("regexp_like(message, '(disk|GET)[ _]')", 2),
            ("regexp_like(lower(message), '^timeouts?:')", 2),
            ("length(message) = 11", 1),
            ("ts > now() - 1h OR ts > now()-100y", 5),
        ] {
            answers(&db, &format!("SELECT count(*) FROM logs WHERE {condition}"), &[&count.to_string()]);
            answers(
                &db,
                &format!("SELECT count(*) FILTER (WHERE {condition}) FROM logs"),
                &[&count.to_string()],
            );
        }
    });
}

#[test]
fn no_new_word_is_reserved() {
    let db = Db::new();
    let words =
        "case, when, then, else, end, filter, fill, having, like, ilike, escape, distinct, first, last";
    db.run(&format!("CREATE TABLE t (p int PRIMARY KEY, {} int)", words.replace(',', " int,")));
    db.run(&format!("INSERT INTO t (p, {words}) VALUES (0{})", ", 1".repeat(14)));
    answers(&db, &format!("SELECT {words} FROM t"), &[&["1"; 14].join(",")]);
    answers(
        &db,
        "SELECT count(distinct), max(case + like), last(last, first) FROM t WHERE like = 1 GROUP BY fill HAVING min(having) = 1",
        &["1,2,1"],
    );
}

#[test]
fn markers_stand_for_widths_zones_fractions_and_patterns() {
    let db = few_logs();
    let query = "SELECT time_bucket(?, ts, ?) AS b, percentile(ms, ?) FROM logs WHERE message ILIKE ? GROUP BY b HAVING count(*) > ?";
    let id = db.session.prepare(query).unwrap().metadata.id;
    let (one_day, half, one) = ([0, 2, 0], 0.5f64.to_be_bytes(), 1i64.to_be_bytes());
    let run = |zone: &str| {
        let values = [&one_day[..], zone.as_bytes(), &half, b"time%", &one].map(Bound::Value);
        db.session.execute(&id, &request(&values)).map(|response| texts(&page(response)))
    };
    assert_eq!(run("America/New_York").unwrap(), ["'1969-12-31 05:00:00.000Z',17.5"]);
    assert!(run("Mars/Olympus").unwrap_err().to_string().contains("no time zone"));
}

#[test]
fn mistakes_get_clear_errors_even_in_an_empty_table() {
    let db = Db::new();
    db.run(LOGS);
    for (query, words) in [
        ("time_bucket(1d, ts, 'Berlin') FROM logs", "no time zone \"Berlin\""),
        ("time_bucket(0s, ts) FROM logs", "more than zero"),
        ("time_bucket(1mo1d, ts) FROM logs", "not in both"),
        ("time_bucket(ts, 1m) FROM logs", "time_bucket"),
        ("percentile(ms, 99) FROM logs", "from 0 to 1"),
        ("mean(message) FROM logs", "takes numbers"),
        ("median(ms) FROM logs", "percentile(x, 0.5)"),
        ("time_bucket(ts, 1m) FROM logs", "as in time_bucket(5m, ts)"),
        ("last(ms) FROM (SELECT ms FROM logs)", "last(value, ts)"),
        ("ms FROM logs GROUP BY status", "ms differs within a group"),
        ("count(*) FROM logs GROUP BY status FILL(0)", "exactly one time_bucket"),
        ("count(*) FROM logs GROUP BY time_bucket(1m, ts) FILL('x')", "fits the type of no"),
        ("* FROM logs WHERE count(*) > 1", "use HAVING"),
        ("* FROM logs WHERE message = timeout", "single quotes"),
        ("* FROM logs WHERE regexp_like(message, 'a(b')", "character 2: unclosed group"),
        ("* FROM logs WHERE regexp_like(message, '(a)\\1')", "backreferences"),
        ("* FROM logs WHERE regexp_like(message, '((a{99}){99}){99}')", "compiles to over"),
        ("* FROM logs WHERE message LIKE 'a!' ESCAPE '!'", "cannot end with"),
        ("* FROM logs WHERE has_word(message, '%')", "needs a word"),
        ("* FROM logs WHERE status = 200", "ALLOW FILTERING"),
        ("host, count(*) FROM logs WHERE status = 200 GROUP BY host", "ALLOW FILTERING"),
    ] {
        db.refuses(&format!("SELECT {query}"), ErrorKind::Invalid, words);
    }
}

#[test]
fn patterns_that_make_a_backtracking_search_hang_are_answered() {
    let db = Db::new();
    db.run(LOGS);
    db.run(&format!("INSERT INTO logs (host, ts, message) VALUES (1, 1, '{}!')", "a".repeat(100_000)));
    for test in [
        "regexp_like(message, '^(a+)+$')",
        "regexp_like(message, '(a|aa)*b')",
        &format!("message LIKE '{}b'", "%a".repeat(40)),
    ] {
        answers(&db, &format!("SELECT count(*) FROM logs WHERE {test}"), &["0"]);
    }
}

/// Ten hosts that each log a line every 20 seconds, with a flush each hour. One line in ten has the word "timeout".
fn hours_of_logs(hours: i64) -> Db {
    let db = Db::new();
    db.run(&format!("{LOGS} AND {HOURLY}"));
    let insert = db
        .session
        .prepare("INSERT INTO logs (host, ts, status, ms, message) VALUES (?, ?, 200, 1, ?)")
        .unwrap()
        .metadata
        .id;
    for hour in -hours..0 {
        for line in 0..1800 {
            let (host, ts) = (line as i32 % 10, START_MILLIS + hour * 3_600_000 + line * 2000);
            let message =
                format!("request {line} {}", if line / 10 % 10 == 0 { "timeout" } else { "served" });
            let values = [&host.to_be_bytes()[..], &ts.to_be_bytes(), message.as_bytes()];
            db.session.execute(&insert, &request(&values.map(Bound::Value))).unwrap();
        }
        db.run("FLUSH");
        db.clock.advance(HOUR);
    }
    db
}

#[test]
fn the_latest_buckets_and_lines_cost_no_more_with_ten_times_the_history() {
    let [short, long] = [3, 30].map(hours_of_logs);
    // A row from far in the future must not make a window span the history.
    for db in [&short, &long] {
        db.run("INSERT INTO logs (host, ts, ms) VALUES (1, '2100-01-01', 1)");
    }
    let work = |it: &ReadStats| [it.sstables_checked, it.index_pages_read, it.blocks_read, it.rows_scanned];
    for (query, rows) in [
        (
            "SELECT time_bucket(1m, ts) AS b, count(*), max(ms) FROM logs GROUP BY b ORDER BY b DESC LIMIT 60",
            60,
        ),
        (
            "SELECT time_bucket(1m, ts, 'Asia/Kolkata') AS b, percentile(ms, 0.99) FROM logs GROUP BY b LIMIT 60",
            60,
        ),
        (
            "SELECT time_bucket(1s, ts) AS b, count(*) FROM logs WHERE ts < now() GROUP BY b ORDER BY b DESC LIMIT 60",
            60,
        ),
        (
            "SELECT time_bucket(1m, ts) AS b, host, sum(ms) FROM logs GROUP BY host, b ORDER BY b DESC LIMIT 60",
            60,
        ),
        (
            "SELECT time_bucket(1m, ts) AS b, mean(ms) FROM logs WHERE host = 2 GROUP BY b FILL(0) ORDER BY b DESC LIMIT 60",
            60,
        ),
        (
            "SELECT count(*) FROM logs WHERE host IN (2, 3) GROUP BY host, time_bucket(1m, ts) PER PARTITION LIMIT 5",
            10,
        ),
        ("SELECT * FROM logs WHERE has_word(message, 'timeout') ORDER BY ts DESC LIMIT 100", 100),
        ("SELECT * FROM logs WHERE message ILIKE '%TIME%' ORDER BY ts DESC LIMIT 100", 100),
    ] {
        let [few, many] = [&short, &long].map(|db| db.cost(query));
        assert_eq!((few.rows_returned, many.rows_returned), (rows, rows), "{query}");
        assert!(
            work(&many).into_iter().zip(work(&few)).all(|(many, few)| many <= few),
            "{query}\n{few:?}\n{many:?}"
        );
        assert!(many.sstables_skipped() >= 26, "{query}: {many:?}");
    }
    let totals = long.cost("SELECT sum(status), max(ms), mean(ms) FROM logs");
    assert_eq!((totals.blocks_read, totals.index_pages_read), (0, 0), "SSTables store their totals");
}

#[test]
fn an_index_finds_one_line_in_a_million_in_under_a_hundredth_of_the_blocks() {
    let db = Db::new();
    db.run("CREATE TABLE t (p int, n int, message text, PRIMARY KEY (p, n))");
    db.run("CREATE INDEX ON t (message)");
    let insert = "INSERT INTO t (p, n, message) VALUES (0, ?, ?)";
    let insert = db.session.prepare(insert).unwrap().metadata.id;
    for line in 0..1_000_000i32 {
        let message =
            if line == 123_456 { "id 7 Quorum lost".into() } else { format!("id {} ok", line % 100_003) };
        db.session
            .execute(&insert, &request(&[&line.to_be_bytes()[..], message.as_bytes()].map(Bound::Value)))
            .unwrap();
    }
    db.run("FLUSH");
    db.maintain();
    let blocks = 1_000_000 / EngineOptions::default().sizes.block_rows as u64;
    for test in [
        "has_word(message, 'quorum')",
        "message LIKE '%uoru%'",
        "message ILIKE '%QUORUM%'",
        "regexp_like(message, 'Quorum (won|lost)')",
    ] {
        let cost = db.cost(&format!("SELECT * FROM t WHERE {test} ORDER BY n DESC LIMIT 100"));
        assert!(cost.rows_returned == 1 && cost.blocks_read * 100 < blocks, "{test}: {cost:?}");
    }
}

#[test]
fn groups_stay_within_query_memory() {
    let settings = Settings { query_memory_bytes: 256 << 10, ..Settings::default() };
    let db = Db::with(EngineOptions::default().sizes, settings);
    db.run("CREATE TABLE t (p int, ts timestamp, v int, PRIMARY KEY (p, ts))");
    db.load(
        "INSERT INTO t (p, ts, v) VALUES (?, CAST((int) ? AS bigint), ?)",
        (0..50_000).map(|row| [row / 10, row, row]),
    );
    db.run("FLUSH");
    for query in [
        "count(*) FROM t GROUP BY v",
        "count(DISTINCT v) FROM t",
        "percentile(v, 0.5) FROM t",
        "* FROM (SELECT v FROM t) ORDER BY v",
    ] {
        db.refuses(&format!("SELECT {query}"), ErrorKind::Invalid, "query_memory");
    }
    // Groups that lie within partitions or buckets need no more than a few at a time, however many there are.
    for keys in ["p, v", "p, ts", "time_bucket(1ms, ts)", "time_bucket(10ms, ts), v"] {
        answers(&db, &format!("SELECT count(*) FROM (SELECT count(*) FROM t GROUP BY {keys})"), &["50000"]);
    }
    let estimates = db.rows("SELECT approx_count_distinct(v), approx_percentile(v, 0.9) FROM t").remove(0);
    for (estimate, (exact, error)) in estimates.split(',').zip([(50_000.0, 0.03), (44_999.0, 0.01)]) {
        assert!((estimate.parse::<f64>().unwrap() / exact - 1.0).abs() <= error, "{estimates}");
    }
}

#[test]
fn later_pages_of_groups_and_sorts_read_nothing_until_their_memory_is_needed() {
    let settings = Settings { query_memory_bytes: 1 << 20, ..Settings::default() };
    let db = Db::with(EngineOptions::default().sizes, settings);
    db.run("CREATE TABLE t (p int PRIMARY KEY, v int)");
    db.load("INSERT INTO t (p, v) VALUES (?, ?)", (0..4000).map(|row| [row, row]));
    let second_page = |query: &str, meanwhile: &dyn Fn()| {
        let state = db.page_of(query, 10, None).unwrap().1;
        meanwhile();
        let request = Request { page_size: Some(10), paging_state: state.as_deref(), ..request(&[]) };
        let response = db.session.query(query, &request).unwrap();
        (response.counters.clone().unwrap().rows_scanned, texts(&page(response))[0].clone())
    };
    for query in ["SELECT v FROM t GROUP BY v", "SELECT v FROM t ORDER BY v + 1 LIMIT 1000"] {
        assert_eq!(second_page(query, &|| {}), (0, "10".into()), "{query}");
        let needs_all_memory = || {
            let _first = try_to_hold_all(&db).unwrap();
            assert!(try_to_hold_all(&db).is_err());
        };
        assert_eq!(second_page(query, &needs_all_memory), (4000, "10".into()), "{query}");
    }
}

#[test]
fn rate_takes_rows_that_share_a_time_in_the_order_of_their_keys() {
    for order in ["ts ASC, n ASC", "ts ASC, n DESC", "ts DESC, n ASC", "ts DESC, n DESC"] {
        let db = Db::new();
        db.run(&format!("CREATE TABLE t (p int, ts timestamp, n int, v int, PRIMARY KEY (p, ts, n)) WITH CLUSTERING ORDER BY ({order})"));
        for row in
            ["1, 0, 0, 10", "1, 0, 1, 20", "1, 1000, 0, 30", "1, 1000, 1, 5", "2, 0, 0, 0", "2, 2000, 0, 200"]
        {
            db.run(&format!("INSERT INTO t (p, ts, n, v) VALUES ({row})"));
        }
        answers(&db, "SELECT rate(v) FILTER (WHERE p = 1), rate(v) FROM t", &["25.0,125.0"]);
    }
}

#[test]
fn explain_says_whether_a_query_can_stop_early_and_reads_nothing() {
    let db = few_logs();
    for (query, stops_early) in [
        ("* FROM logs WHERE status = ? ORDER BY ts DESC LIMIT 10", true),
        ("max(ms) FROM logs GROUP BY time_bucket(1m, ts) LIMIT 5", true),
        ("max(ms) FROM logs GROUP BY status LIMIT 5", false),
        ("max(ms) AS m FROM logs GROUP BY host ORDER BY m LIMIT 5", false),
        ("mean(ms) FROM logs", false),
        ("mean(ms) FROM (SELECT ms FROM logs ORDER BY ts DESC LIMIT 10)", true),
    ] {
        let response = db.run(&format!("EXPLAIN SELECT {query}"));
        assert!(response.counters.is_none());
        let row = texts(&page(response)).concat();
        assert!(
            row.contains("all partitions of ks.logs") && row.ends_with(&format!(",{stops_early}")),
            "{query}: {row}"
        );
    }
}
