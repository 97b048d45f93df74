//! How fast a stream is. The broker, the producer and lastn share the machine, and lastn has its default settings.
//! The suite `kafka` of benches/compare reads the line of figures that this prints.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::kafka::{Kafka, Sender};
use crate::node::{KEYSPACE, Node, stream};
use crate::site::{PATIENCE, Site, unix_millis, until_equal};

const PARTITIONS: i64 = 4;
const SENSORS: i64 = 1000;
const EVENTS_PER_SECOND: i64 = 150_000;
const SECONDS: i64 = 40;
/// One event in this many is looked for. It shares no factor with the partitions or the sensors.
const SAMPLE_EVERY: i64 = 1499;
const LARGE_EVENTS: i64 = 500_000;
const LARGE_BYTES: usize = 3000;

fn start(site: &Site, name: &str, topic: &str, kafka: &Kafka) -> Node {
    let mut node = Node::start(site, name, &stream("events", topic, kafka.port));
    node.rows(KEYSPACE);
    node.rows(
        r#"CREATE TABLE app.events (sensor int, at timestamp, "_offset" bigint, temperature double, humidity int,
               status text, note text, PRIMARY KEY (sensor, at, "_offset"))
           WITH CLUSTERING ORDER BY (at DESC, "_offset" DESC) AND default_time_to_live = 864000
           AND compaction = {'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'HOURS'}"#,
    );
    node
}

fn send(sender: &Sender, n: i64, at: i64, note: &str, event: &mut String) {
    let (sensor, tenths, humidity) = (n % SENSORS, fastrand::u32(..400), fastrand::u8(..100));
    let (whole, tenth, status) = (tenths / 10, tenths % 10, if n % 97 == 0 { "warning" } else { "ok" });
    event.clear();
    let _ = write!(
        event,
        r#"{{"sensor":{sensor},"at":{at},"temperature":{whole}.{tenth},"humidity":{humidity},"status":"{status}","note":"{note}"}}"#
    );
    sender.send((n % PARTITIONS) as i32, at, event);
}

/// Random letters and digits, which do not compress.
fn noise(bytes: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect()
}

#[test]
#[ignore = "a benchmark; see tests/cluster/run"]
fn ingest() {
    let site = Site::new();
    let kafka = Kafka::start(&site);
    let noise = noise(16 << 20);
    let events = EVENTS_PER_SECOND * SECONDS;

    kafka.create_topic("small", PARTITIONS as i32);
    let [median, p99, longest] = sustain(&site, &kafka, noise.clone());
    let backlog_rate = events as f64 / catch_up(&site, &kafka, "small", events);

    kafka.create_topic("large", PARTITIONS as i32);
    let (sender, mut event, mut bytes) = (kafka.sender("large", &[("linger.ms", "20")]), String::new(), 0);
    for n in 0..LARGE_EVENTS {
        let note = &noise[fastrand::usize(..noise.len() - LARGE_BYTES)..][..LARGE_BYTES - 92];
        send(&sender, n, unix_millis(), note, &mut event);
        bytes += event.len();
    }
    sender.flush();
    // Or the broker's writes would be counted against lastn and the disk.
    rustix::fs::sync();
    let megabytes = bytes as f64 / 1e6;
    let rate = megabytes / catch_up(&site, &kafka, "large", LARGE_EVENTS);
    let disk_rate = megabytes / write_plainly(&site, &noise, bytes);
    let broker = std::env::var("CLUSTER_KAFKA").unwrap();
    let figures = serde_json::json!({
        "broker": format!("Kafka {}", broker.rsplit('-').next().unwrap()),
        "median_millis": median,
        "p99_millis": p99,
        "longest_millis": longest,
        "backlog_rate": backlog_rate,
        "large_rate": rate,
        "disk_rate": disk_rate,
    });
    println!("\nfigures: {figures}");
}

/// An event's delay counts from when it was due to be sent, so a producer that falls behind hides nothing.
/// Returns the median, the 99th percentile and the longest, in milliseconds.
fn sustain(site: &Site, kafka: &Kafka, noise: String) -> [u128; 3] {
    let mut node = start(site, "sustained", "small", kafka);
    let sender = kafka.sender("small", &[("linger.ms", "20")]);
    until_equal(|| node.status("events", "lag, error"), "0,null");
    let (samples, sampled) = mpsc::channel();
    let (events, started) = (EVENTS_PER_SECOND * SECONDS, Instant::now());
    let sending = move || {
        let (mut event, start_millis) = (String::new(), unix_millis());
        for n in 0..events {
            let due = Duration::from_micros((n * 1_000_000 / EVENTS_PER_SECOND) as u64);
            // Each event waits for the last of its group, so that none is sent early.
            if n % 500 == 0 {
                let group = Duration::from_micros(500 * 1_000_000 / EVENTS_PER_SECOND as u64);
                thread::sleep((due + group).saturating_sub(started.elapsed()));
            }
            let at = start_millis + due.as_millis() as i64;
            send(&sender, n, at, &noise[n as usize..][..16], &mut event);
            if n % SAMPLE_EVERY == 0 {
                samples.send((n, at, started + due)).unwrap();
            }
        }
        sender.flush();
    };
    let sending = thread::spawn(sending);
    let mut delays = Vec::new();
    for (n, at, due) in sampled {
        let (sensor, offset) = (n % SENSORS, n / PARTITIONS);
        let query = format!(
            r#"SELECT status FROM app.events WHERE sensor = {sensor} AND at = {at} AND "_offset" = {offset}"#
        );
        while node.rows(&query).is_empty() {
            assert!(due.elapsed() < PATIENCE, "event {n} never came");
            thread::sleep(Duration::from_millis(5));
        }
        delays.push(due.elapsed());
    }
    node.await_consumed("events", events);
    sending.join().unwrap();
    assert_eq!(node.status("events", "events"), events.to_string());
    drop(node);
    fs::remove_dir_all(site.path("sustained")).unwrap();
    delays.sort();
    [50, 99, 100].map(|percent| delays[(delays.len() - 1) * percent / 100].as_millis())
}

/// The seconds that a new server takes from its stream's start until the whole topic is in SSTables.
fn catch_up(site: &Site, kafka: &Kafka, topic: &str, events: i64) -> f64 {
    let mut node = start(site, "backlog", topic, kafka);
    let asked = Instant::now();
    while node.status("events", "lag") == "null" {
        assert!(asked.elapsed() < PATIENCE, "the stream never started");
        thread::sleep(Duration::from_millis(1));
    }
    let started = Instant::now();
    node.await_consumed("events", events);
    node.rows("FLUSH");
    let seconds = started.elapsed().as_secs_f64();
    assert_eq!(node.status("events", "events"), events.to_string());
    drop(node);
    fs::remove_dir_all(site.path("backlog")).unwrap();
    seconds
}

/// The seconds to write this much to one file, and sync it.
fn write_plainly(site: &Site, noise: &str, bytes: usize) -> f64 {
    rustix::fs::sync();
    let (started, mut file) = (Instant::now(), File::create(site.path("plain")).unwrap());
    for start in (0..bytes).step_by(noise.len()) {
        file.write_all(&noise.as_bytes()[..noise.len().min(bytes - start)]).unwrap();
    }
    file.sync_all().unwrap();
    started.elapsed().as_secs_f64()
}
