//! What becomes of one event.

use std::time::Duration;

use lastn::unstable::ingest::{EpochUnit, TimeColumns};

use crate::harness::{Record, Rig, START_MILLIS, drain};

const LATEST: &str = "(k int PRIMARY KEY, v text)";
const START_MICROS: i64 = START_MILLIS * 1000;

#[test]
fn events_are_converted_as_import_does() {
    let rig = Rig::new(
        "(site text, at timestamp, wind_dir int, ok boolean, tags set<text>, path list<int>, \
         extra map<text, double>, owner text STATIC, PRIMARY KEY (site, at))",
    );
    let whole = r#"{"site": "a\"é", "at": "2026-01-01 10:00", "windDir": "270", "ok": "yes", "tags": ["b", "a"],
        "path": [3, 1, 3], "extra": {"x": 1.5}, "owner": "me", "unknown": {"deep": [1]}}"#;
    rig.broker.send(0, 0, whole);
    rig.broker.send(0, 0, r#"{"site": "b", "at": 1767225600123, "wind_dir": null}"#);
    rig.broker.send(0, 0, r#"{"site": "c", "owner": "you"}"#);
    rig.catch_up();
    let row = |site| {
        let columns = "toUnixTimestamp(at), wind_dir, ok, tags, path, extra, owner";
        rig.rows(&format!("SELECT {columns} FROM ks.t WHERE site = '{site}'")).concat()
    };
    assert_eq!(row("a\"é"), "1767261600000,270,true,{'a', 'b'},[3, 1, 3],{'x': 1.5},'me'");
    assert_eq!(row("b"), "1767225600123,null,null,null,null,null,null");
    assert_eq!(row("c"), "null,null,null,null,null,null,'you'");

    rig.broker.send(0, 0, r#"{"site": "a\"é", "at": 1767261600000, "tags": ["z"], "path": [9], "ok": null}"#);
    rig.catch_up();
    assert_eq!(row("a\"é"), "1767261600000,270,true,{'z'},[9],{'x': 1.5},'me'");
}

#[test]
fn partition_and_offset_keep_events_of_one_millisecond_apart() {
    let rig = Rig::new(
        r#"(k int, at timestamp, "_partition" int, "_offset" bigint, offset text, PRIMARY KEY (k, at, "_partition", "_offset"))"#,
    );
    for partition in [0, 0, 1] {
        rig.broker.send(
            partition,
            0,
            r#"{"k": 1, "at": 1767225600000, "offset": "own", "_offset": 7, "partition": 9}"#,
        );
    }
    rig.catch_up();
    let rows = rig.rows(r#"SELECT "_partition", "_offset", offset FROM ks.t"#);
    assert_eq!(rows, ["0,0,'own'", "0,1,'own'", "1,0,'own'"]);
}

#[test]
fn the_later_offset_wins_whatever_the_records_times_and_across_a_restart() {
    let rig = Rig::new(LATEST);
    let latest = |rig: &Rig| rig.rows("SELECT v, writetime(v) FROM ks.t").concat();
    rig.broker.send(0, 5, r#"{"k": 1, "v": "z"}"#);
    rig.broker.send(0, 5, r#"{"k": 1, "v": "y"}"#);
    let mut pump = rig.catch_up();
    assert_eq!(latest(&rig), format!("'y',{}", START_MICROS + 5001));

    (0..2).for_each(|_| pump.commit().unwrap());
    let rig = rig.after_power_loss(0);
    rig.broker.send(0, 2, r#"{"k": 1, "v": "x"}"#);
    rig.catch_up();
    assert_eq!(latest(&rig), format!("'x',{}", START_MICROS + 5002));
}

#[test]
fn expiry_counts_from_the_record() {
    let rig = Rig::new(&format!("{LATEST} WITH default_time_to_live = 100"));
    rig.broker.send(0, -101_000, r#"{"k": 1, "v": "gone"}"#);
    rig.broker.send(0, 0, r#"{"k": 2, "v": "here"}"#);
    rig.clock.advance(Duration::from_secs(30));
    rig.catch_up();
    assert_eq!(rig.rows("SELECT v, ttl(v) FROM ks.t"), ["'here',70"]);
}

#[test]
fn an_event_can_state_its_write_time_and_ttl() {
    let mut rig = Rig::new(LATEST);
    rig.config.stamps = TimeColumns { write_time_from: Some("sent".into()), ttl_from: Some("keep".into()) };
    rig.config.epoch_unit = Some(EpochUnit::Seconds);
    rig.broker.send(0, 0, r#"{"k": 1, "v": "new", "sent": 1767225590, "keep": 60}"#);
    rig.broker.send(0, 1, r#"{"k": 1, "v": "old", "sent": 1767225580}"#);
    rig.broker.send(0, 2, r#"{"k": 1, "v": "timeless"}"#);
    rig.catch_up();
    assert_eq!(rig.rows("SELECT v, writetime(v), ttl(v) FROM ks.t"), ["'new',1767225590000000,50"]);
    assert_eq!(rig.rows("SELECT offset FROM lastn_streams.dead_letters"), ["2"]);
}

#[test]
fn bad_events_become_dead_letters_and_the_stream_goes_on() {
    let rig = Rig::new("(k text, c text, n int, s int STATIC, PRIMARY KEY (k, c))");
    let long = "x".repeat(70_000);
    let bad: Vec<(Vec<u8>, &str)> = vec![
        (r#"{"k": "a", "c": "b", "n": "many"}"#.into(), r#"column n: "many" is not a number"#),
        (r#"{"k": "a", "n": 1, "s": 1}"#.into(), "a column of the key needs one"),
        (r#"{"k": "", "c": "b"}"#.into(), "a partition key cannot be empty"),
        (format!(r#"{{"k": "{long}", "c": "b"}}"#).into(), "the partition key has 70000 bytes"),
        (format!(r#"{{"k": "a", "c": "{long}", "s": 1}}"#).into(), "the clustering key has 70000 bytes"),
        (r#"{"k": "a", "k": "b"}"#.into(), r#"the key "k" appears twice"#),
        (r#"{"k": "a", "c": "b""#.into(), "cannot read the JSON"),
        (r#"{"k": "\ud800", "c": "b"}"#.into(), "escape"),
        ("[1]".into(), "expected an object"),
        ("".into(), "cannot read the JSON"),
        (b"\xff\xfe".into(), "not UTF-8"),
        (vec![b' '; 17 << 20], "the event has 17825792 bytes"),
    ];
    bad.iter().for_each(|(event, _)| rig.broker.send(0, 0, event));
    let good = r#"{"k": "good", "c": "b"}"#;
    rig.broker.send(0, 25 * 3_600_000, good);
    rig.broker.with(0, |it| it.records.push(Some(Record { unix_millis: None, value: Some(good.into()) })));
    rig.broker.with(0, |it| it.records.push(Some(Record { unix_millis: Some(START_MILLIS), value: None })));
    rig.broker.send(0, 7, r#"{"k": "last", "c": "b", "n": 1}"#);
    rig.catch_up();

    assert_eq!(rig.rows("SELECT k, writetime(n) FROM ks.t"), [format!("'last',{}", START_MICROS + 7000)]);
    let letters = rig.rows("SELECT offset, reason FROM lastn_streams.dead_letters WHERE stream = 's'");
    let reasons = bad.iter().map(|(_, reason)| *reason).chain(["a day ahead", "no timestamp", "no value"]);
    assert_eq!(letters.len(), reasons.clone().count());
    for (offset, (letter, reason)) in letters.iter().zip(reasons).enumerate() {
        assert!(letter.starts_with(&format!("{offset},")) && letter.contains(reason), "{letter}");
    }
    let kept = "SELECT key, event, event_bytes FROM lastn_streams.dead_letters \
                WHERE stream = 's' AND topic = 'in' AND partition = 0 AND offset IN (8, 10)";
    assert_eq!(rig.rows(kept), ["0x6b,'[1]',null", "0x6b,null,0xfffe"]);
    assert_eq!(rig.rows("SELECT events, dead_letters, error FROM system_views.streams"), ["1,15,null"]);
}

#[test]
fn events_that_use_data_as_keys_do_not_use_up_the_stream() {
    let rig = Rig::new(LATEST);
    for (k, keys) in [4000, 9000, 4000, 11_000, 1].into_iter().enumerate() {
        let others: String = (0..keys).map(|key| format!(r#""id{k}x{key}": 0, "#)).collect();
        rig.broker.send(0, 0, format!(r#"{{{others}"k": {k}}}"#));
    }
    rig.catch_up();
    assert_eq!(rig.rows("SELECT k FROM ks.t WHERE k IN (0, 1, 2, 3, 4)"), ["0", "1", "2", "4"]);
    assert_eq!(rig.rows("SELECT offset FROM lastn_streams.dead_letters"), ["3"]);
}

#[test]
fn a_running_stream_follows_its_table() {
    let rig = Rig::new(LATEST);
    rig.broker.send(0, 0, r#"{"k": 1, "v": "a", "w": 1}"#);
    let mut pump = rig.catch_up();
    rig.rows("ALTER TABLE ks.t ADD w int");
    rig.broker.send(0, 0, r#"{"k": 2, "v": "b", "w": 2}"#);
    drain(&mut pump);
    assert_eq!(rig.rows("SELECT v, w FROM ks.t WHERE k IN (1, 2)"), ["'a',null", "'b',2"]);

    rig.rows("DROP TABLE ks.t");
    rig.broker.send(0, 0, r#"{"k": 3, "v": "c"}"#);
    assert!(pump.transfer(Duration::ZERO).unwrap_err().to_string().contains("there is no table ks.t"));
    rig.rows("CREATE TABLE ks.t (k int PRIMARY KEY, n counter)");
    assert!(rig.pump(0).err().unwrap().to_string().contains("counters"));
    rig.rows("DROP TABLE ks.t");
    rig.rows(&format!("CREATE TABLE ks.t {LATEST}"));
    rig.catch_up();
    assert_eq!(rig.rows("SELECT v FROM ks.t"), ["'c'"]);
}

#[test]
fn a_stream_feeds_a_rollup_and_cannot_write_to_one() {
    let rig = Rig::new("(k int, at timestamp, PRIMARY KEY (k, at))");
    let query = "SELECT k, time_bucket(1m, at) AS minute, count(*) AS n FROM SOURCE GROUP BY k, minute";
    rig.rows(&format!("CREATE ROLLUP ks.r AS {}", query.replace("SOURCE", "t")));
    let store = lastn::unstable::session::store(&rig.database);
    store.catch_up_rollups().unwrap();
    rig.broker.send(0, 0, r#"{"k": 1, "at": "2026-01-01T00:00:01Z"}"#);
    rig.broker.send(0, 0, r#"{"k": 1, "at": "2026-01-01T00:00:02Z"}"#);
    rig.catch_up();
    store.catch_up_rollups().unwrap();
    assert_eq!(rig.rows("SELECT n FROM ks.r"), ["2"]);

    rig.rows("DROP ROLLUP ks.r");
    rig.rows("DROP TABLE ks.t");
    rig.rows("CREATE TABLE ks.raw (k int, at timestamp, PRIMARY KEY (k, at))");
    rig.rows(&format!("CREATE ROLLUP ks.t AS {}", query.replace("SOURCE", "raw")));
    assert!(rig.pump(0).err().unwrap().to_string().contains("cannot write to a rollup"));
}

#[test]
fn an_event_is_read_as_a_json_file_is() {
    let rig = Rig::new("(k int PRIMARY KEY, http_status int, ms double)");
    rig.broker.send(0, 0, r#"{"k": 1, "http": {"status": "200"}, "ms": NaN, "spans": [{"k": 9}]}"#);
    rig.broker.send(0, 0, r#"[{"k": 2}, {"k": 3}]"#);
    rig.broker.send(0, 0, r#"{"Records": [{"k": 4, "ms": 1e3}]}"#);
    rig.broker.send(0, 0, r#"[{"k": 5}, {"k": "six"}]"#);
    rig.broker.send(0, 0, r#"[{"k": 7}, {"k": 7}]"#);
    rig.catch_up();
    let rows = rig.rows("SELECT * FROM ks.t WHERE k IN (1, 2, 3, 4, 5, 7, 9)");
    assert_eq!(rows, ["1,200,NaN", "2,null,null", "3,null,null", "4,null,1000.0"]);
    assert_eq!(rig.rows("SELECT offset FROM lastn_streams.dead_letters"), ["3", "4"]);
}
