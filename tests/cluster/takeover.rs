//! A million events through crashes and outages, then a takeover, followers, fencing and a cold read.

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fs, thread};

use lastn::unstable::client::Parameters;
use lastn::unstable::types;

use crate::kafka::{Kafka, Sender};
use crate::node::{KEYSPACE, Node, stream};
use crate::s3::{Door, S3, URL};
use crate::site::{Site, eventually, unix_millis, until_equal};
use crate::texts::texts;

const EVENTS: i64 = 1_000_000;
/// Sent after each change of writer.
const MORE: i64 = 20_000;
const PARTITIONS: i64 = 4;
const SENSORS: i64 = 200;
const HOUR_MILLIS: i64 = 3_600_000;
const FOLLOWER_LAG_MAX: Duration = Duration::from_secs(15);
const STREAMS: [&str; 2] = ["events", "latest"];

const TABLES: [&str; 2] = [
    r#"CREATE TABLE app.events (sensor int, at timestamp, "_partition" int, "_offset" bigint, n bigint,
           value double, note text, PRIMARY KEY (sensor, at, "_partition", "_offset"))
       WITH CLUSTERING ORDER BY (at DESC, "_partition" DESC, "_offset" DESC) AND default_time_to_live = 864000
       AND compaction = {'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'HOURS'}"#,
    "CREATE TABLE app.latest (sensor int PRIMARY KEY, n bigint)",
];

/// The events, by number. They span three hours of yesterday, in pairs that share a sensor and a millisecond.
#[derive(Clone, Copy)]
struct History {
    start_millis: i64,
}

impl History {
    fn sensor(n: i64) -> i64 {
        (n / 8 * PARTITIONS + n % PARTITIONS) % SENSORS
    }

    /// Always the second of its pair.
    fn is_bad(n: i64) -> bool {
        n % 1000 == 999
    }

    fn millis(self, n: i64) -> i64 {
        self.start_millis + n / 8 * 80
    }

    fn event(self, n: i64) -> String {
        let (sensor, at, value) = (Self::sensor(n), self.millis(n), n as f64 / 4.0);
        let number = if Self::is_bad(n) { format!("\"x{n}\"") } else { n.to_string() };
        format!(r#"{{"sensor": {sensor}, "at": {at}, "n": {number}, "value": {value}, "note": "event {n}"}}"#)
    }

    fn send(self, sender: &Sender, events: Range<i64>, per_second: f64) {
        let started = Instant::now();
        for (sent, n) in events.enumerate() {
            if sent % 500 == 0 {
                thread::sleep(
                    Duration::from_secs_f64(sent as f64 / per_second).saturating_sub(started.elapsed()),
                );
            }
            sender.send((n % PARTITIONS) as i32, self.millis(n), &self.event(n));
        }
        sender.flush();
    }

    /// Waits until the node has this many events, and compares every cell.
    fn verify(self, node: &mut Node, events: i64) {
        STREAMS.iter().for_each(|stream| node.await_consumed(stream, events));
        let mut seen = vec![false; events as usize];
        let query =
            r#"SELECT n, sensor, at, "_partition", "_offset", writetime(n), value, note FROM app.events"#;
        node.scan(query, |row| {
            let numbers: [i64; 6] = std::array::from_fn(|at| types::integer(row[at].unwrap()).unwrap());
            let (n, millis) = (numbers[0], self.millis(numbers[0]));
            let offset = n / PARTITIONS;
            assert_eq!(
                numbers,
                [n, Self::sensor(n), millis, n % PARTITIONS, offset, millis * 1000 + offset % 2]
            );
            assert_eq!(
                row[6..],
                [Some(&(n as f64 / 4.0).to_be_bytes()[..]), Some(format!("event {n}").as_bytes())]
            );
            assert!(!std::mem::replace(&mut seen[n as usize], true), "event {n} came twice");
        });
        assert_eq!((0..events).find(|&n| seen[n as usize] == Self::is_bad(n)), None, "an event is missing");

        let good = || (0..events).rev().filter(|n| !Self::is_bad(*n));
        let last = |sensor| format!("{sensor},{}", good().find(|n| Self::sensor(*n) == sensor).unwrap());
        let mut expected: Vec<_> = (0..SENSORS).map(last).collect();
        let mut latest = node.rows("SELECT sensor, n FROM app.latest");
        [&mut expected, &mut latest].into_iter().for_each(|rows| rows.sort());
        assert_eq!(latest, expected);
        let newest = good().filter(|n| Self::sensor(*n) == 7).take(10).map(|n| n.to_string());
        assert_eq!(node.rows("SELECT n FROM app.events WHERE sensor = 7 LIMIT 10"), Vec::from_iter(newest));

        let letter = |n| format!("3,{},'{}'", n / PARTITIONS, self.event(n));
        let expected: Vec<_> = (0..events).filter(|n| Self::is_bad(*n)).map(letter).collect();
        for stream in STREAMS {
            let from = format!("lastn_streams.dead_letters WHERE stream = '{stream}'");
            assert_eq!(node.rows(&format!("SELECT partition, offset, event FROM {from}")), expected);
        }
    }
}

/// Small memtables, so that kills also land in flushes and merges. Every row is old enough to leave the disk.
fn writer_settings(kafka: &Kafka, door: &Door) -> String {
    let streams = STREAMS.map(|name| stream(name, "events", kafka.port)).concat();
    format!(
        "archive = '{URL}'\narchive_local_age = '2h'\nmemtable_size = '32MiB'\n{}{streams}",
        door.settings()
    )
}

#[test]
#[ignore = "needs Kafka and SeaweedFS; see tests/cluster/run"]
fn a_million_events_end_as_exactly_the_expected_rows() {
    let site = Site::new();
    let (s3, mut kafka) = thread::scope(|scope| {
        let s3 = scope.spawn(|| S3::start(&site));
        let kafka = Kafka::start(&site);
        (s3.join().unwrap(), kafka)
    });
    kafka.create_topic("events", PARTITIONS as i32);
    let history = History { start_millis: (unix_millis() / HOUR_MILLIS - 24) * HOUR_MILLIS };
    let (sender, door) = (kafka.sender("events", &[]), s3.door());
    let settings = writer_settings(&kafka, &door);
    let mut writer = Node::start(&site, "writer", &settings);
    for statement in [KEYSPACE].iter().chain(&TABLES) {
        writer.rows(statement);
    }
    site.say("Kafka, SeaweedFS and the writer are up");

    let mut writer = thread::scope(|scope| {
        let sending = scope.spawn(|| history.send(&sender, 0..EVENTS, 15_000.0));
        let mut torment = Torment { site: &site, settings: &settings, writer: Some(writer), kills: 0 };
        torment.kill_until(EVENTS / 5);
        s3.set_cut(true);
        site.say("the bucket is cut off");
        torment.kill_until(2 * EVENTS / 5);
        s3.set_cut(false);
        site.say("the bucket is back");
        torment.kill_until(EVENTS / 2);
        // This writer lives through the outage.
        let before = torment.writer().consumed("events");
        kafka.restart();
        eventually(|| {
            Some(torment.writer().consumed("events")).filter(|now| *now > before + 50_000).ok_or(before)
        });
        site.say("the broker was killed, and the stream has gone on");
        torment.kill_until(EVENTS);
        sending.join().unwrap();
        site.say(format_args!("the writer was killed {} times", torment.kills));
        torment.writer.unwrap()
    });
    history.verify(&mut writer, EVENTS);
    until_equal(|| writer.status("events", "lag, error"), "0,null");
    until_equal(|| kafka.committed("lastn.events", "events", PARTITIONS as i32), EVENTS);
    site.say("the writer has exactly the expected rows");

    // A follower with the writer's streams in its settings must not run them.
    let follower_settings =
        format!("follow = '{URL}'\n{}{}", s3.door().settings(), stream("events", "events", kafka.port));
    let mut followers = ["first", "second"].map(|name| Node::start(&site, name, &follower_settings));
    STREAMS.iter().for_each(|stream| followers[0].await_consumed(stream, EVENTS));

    // Kafka is told of these, and the bucket is not.
    s3.set_cut(true);
    history.send(&sender, EVENTS..EVENTS + MORE, f64::INFINITY);
    until_equal(|| kafka.committed("lastn.events", "events", PARTITIONS as i32), EVENTS + MORE);
    drop(writer);
    fs::remove_dir_all(site.path("writer")).unwrap();
    s3.set_cut(false);
    let mut writer = Node::take_over(&site, "writer", &settings);
    history.verify(&mut writer, EVENTS + MORE);
    assert_eq!(writer.status("events", "events + dead_letters"), MORE.to_string());
    site.say("so it has after its disk was deleted, having read only what was not published");

    let door = s3.door();
    let successor_settings = writer_settings(&kafka, &door);
    let mut successor = Node::take_over(&site, "successor", &successor_settings);
    let insert = "UPDATE app.latest SET n = 0 WHERE sensor = -1";
    let refusal = eventually(|| writer.connection.run(insert).err().ok_or("the old writer takes writes"));
    assert!(refusal.to_string().contains("another writer has taken over"), "{refusal}");
    history.send(&sender, EVENTS + MORE..EVENTS + 2 * MORE, f64::INFINITY);
    successor.await_consumed("events", EVENTS + 2 * MORE);
    let written = Instant::now();
    followers.iter_mut().for_each(|follower| follower.await_consumed("events", EVENTS + 2 * MORE));
    assert!(written.elapsed() < FOLLOWER_LAG_MAX, "the followers were {:?} behind", written.elapsed());
    site.say(format_args!("the followers were {:.1?} behind a third writer", written.elapsed()));
    eventually(|| Some(writer.status("events", "error")).filter(|it| it.contains("taken over")).ok_or(()));
    assert_eq!(writer.consumed("events"), EVENTS + MORE);
    drop(writer);
    site.say("the old writer is fenced");

    history.verify(&mut successor, EVENTS + 2 * MORE);
    for mut follower in followers {
        history.verify(&mut follower, EVENTS + 2 * MORE);
        let refusal = follower.connection.run(insert).unwrap_err();
        assert!(refusal.to_string().contains("only reads"), "{refusal}");
        assert!(follower.rows("SELECT * FROM system_views.streams").is_empty());
    }
    site.say("two followers give the same answers, and refuse writes");

    let requests = read_cold(&site, successor, &successor_settings, &door, history);
    site.say(format_args!("a cold latest-10 in an archived window took {requests:?} requests"));
}

/// Kills the writer at random moments.
struct Torment<'a> {
    site: &'a Site,
    settings: &'a str,
    writer: Option<Node>,
    kills: usize,
}

impl Torment<'_> {
    fn writer(&mut self) -> &mut Node {
        self.writer.as_mut().unwrap()
    }

    /// Some lives are shorter than the log's sync, and some longer than the time between publications.
    fn kill_until(&mut self, events: i64) {
        eventually(|| {
            let longest = if self.kills % 4 == 3 { 9000 } else { 3000 };
            thread::sleep(Duration::from_millis(fastrand::u64(..longest)));
            (self.writer, self.kills) = (None, self.kills + 1);
            self.writer = Some(Node::start(self.site, "writer", self.settings));
            let consumed = self.writer().consumed("events");
            if consumed >= events { Ok(()) } else { Err(consumed) }
        });
    }
}

/// Each query meets a server that has just started, with nothing in its caches. Gives the requests of each.
fn read_cold(site: &Site, mut node: Node, settings: &str, door: &Door, history: History) -> [usize; 3] {
    node.rows("COMPACT");
    let catalog = "system_views.catalog WHERE keyspace_name = 'app' AND table_name = 'events'";
    eventually(|| match node.rows(&format!("SELECT location FROM {catalog}")) {
        places if !places.is_empty() && places.iter().all(|place| place == "'archive'") => Ok(()),
        places => Err(places),
    });
    assert!(node.served.terminate().success());
    // With no stream and no merge due, only the query reads from the bucket.
    let settings = settings.split("[[stream]]").next().unwrap();
    [(7, 100_000), (100, 500_000), (199, 900_000)].map(|(sensor, before)| {
        fs::remove_dir_all(site.path("successor/archive/chunks")).unwrap();
        let mut node = Node::start(site, "successor", settings);
        let query = format!(
            "SELECT * FROM app.events WHERE sensor = {sensor} AND at < {} LIMIT 10",
            history.millis(before)
        );
        let reads_before = door.ranged_reads();
        let reply =
            node.connection.query(&query, Parameters { tracing: true, ..Parameters::default() }).unwrap();
        let reads = door.ranged_reads() - reads_before;
        let expected = (0..before).rev().filter(|n| History::sensor(*n) == sensor && !History::is_bad(*n));
        assert_eq!(texts(&reply).len(), 10);
        for (row, n) in texts(&reply).iter().zip(expected) {
            assert!(row.contains(&format!("'event {n}'")), "{row} is not event {n}");
        }
        let id = uuid::Uuid::from_bytes(reply.trace_id.unwrap());
        let trace = node.rows(&format!("SELECT activity FROM system_traces.events WHERE session_id = {id}"));
        let counted =
            trace.iter().find_map(|it| it.strip_prefix("'Archive: ")?.split(' ').next()?.parse().ok());
        assert_eq!(counted, Some(reads), "{trace:#?}");
        assert!((1..=3).contains(&reads), "{trace:#?}");
        reads
    })
}
