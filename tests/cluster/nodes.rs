//! Clusters of real processes: faults under load, Kafka's security and settings, streams, and conversion.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use crate::common::free_port;
use crate::kafka::{Kafka, PASSWORD, USER};
use crate::load::Load;
use crate::node::{self, KEYSPACE, Node, stream};
use crate::s3::{S3, URL};
use crate::site::{Site, eventually, unix_millis, until_equal};
use crate::texts::texts;

/// What all nodes of a cluster start with. The driver expects them on one port, so each has an address of its own.
struct Starter<'a> {
    site: &'a Site,
    settings: String,
    port: u16,
}

impl<'a> Starter<'a> {
    fn new(site: &'a Site, kafka_port: u16, more: &str) -> Self {
        let settings =
            format!("cluster = 'test'\nkafka = '127.0.0.1:{kafka_port}'\npublish_interval = '10s'\n{more}");
        Self { site, settings, port: free_port() }
    }

    /// It starts with an empty disk.
    fn node(&self, number: u8) -> Node {
        let (name, address) = (format!("node-{number}"), format!("127.0.0.{number}:{}", self.port));
        let _ = fs::remove_dir_all(self.site.path(&name));
        Node::start_with(self.site, &name, &self.settings, &["--listen", &address])
    }

    /// They start at the same moment.
    fn three_nodes(&self) -> [Node; 3] {
        let mut nodes = thread::scope(|scope| {
            [1, 2, 3].map(|it| scope.spawn(move || self.node(it))).map(|it| it.join().unwrap())
        });
        await_owners(&mut nodes[0], 3);
        nodes
    }

    fn refusal(&self, flags: &[&str]) -> String {
        let output = node::command(self.site, "refused", &self.settings)
            .args(["--listen", "127.0.0.1:0"])
            .args(flags)
            .output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    }
}

fn await_owners(node: &mut Node, owners: usize) {
    let query =
        "SELECT count(DISTINCT owner), count(*) FILTER (WHERE state != 'serving') FROM system_views.shards";
    until_equal(|| node.rows(query).concat(), format!("{owners},0"));
}

#[test]
#[ignore = "needs Kafka; see tests/cluster/run"]
fn nothing_acknowledged_is_lost_through_crashes_pauses_and_outages() {
    let site = Site::new();
    let (mut kafka, s3) = (Kafka::start(&site), S3::start(&site));
    let starter = Starter::new(&site, kafka.port, &format!("archive = '{URL}'\n{}", s3.door().settings()));
    let [mut first, mut second, mut third] = starter.three_nodes();
    first.rows(KEYSPACE);
    let address = first.served.address;
    let mut load = Load::start(&mut first, address);
    assert_eq!(load.known_nodes(), 3);
    let report = |fault: &str, outage: Duration| {
        site.say(format_args!("{fault}: a writer waited for at most {:.2} s", outage.as_secs_f64()));
        outage
    };

    let outage = load.outage(|| second.served.kill());
    assert!(report("a node is killed", outage) < Duration::from_secs(15));
    let mut started = None;
    report("a node joins with an empty disk", load.outage(|| started = Some(starter.node(2))));
    second = started.take().unwrap();
    await_owners(&mut first, 3);

    let outage = load.outage(|| assert!(third.served.terminate().success()));
    assert!(report("a node stops", outage) < Duration::from_secs(1));
    third = starter.node(3);
    await_owners(&mut first, 3);

    first.rows("CREATE TABLE app.kept (k int PRIMARY KEY)");
    let mut late = second.served.connect();
    let refusal = thread::scope(|scope| {
        let mut truncating = None;
        let meanwhile = || {
            truncating = Some(scope.spawn(move || late.run("TRUNCATE app.kept")));
            await_owners(&mut first, 2);
            first.rows("INSERT INTO app.kept (k) VALUES (1)");
        };
        report(
            "a node is paused until it has lost its shards",
            load.outage(|| second.served.while_paused(meanwhile)),
        );
        truncating.unwrap().join().unwrap().unwrap_err()
    });
    await_owners(&mut first, 3);
    assert_eq!(first.rows("SELECT k FROM app.kept"), ["1"], "{refusal}");
    site.say(format_args!("a TRUNCATE that had waited in it is refused: {refusal}"));
    let pause = || first.served.while_paused(|| thread::sleep(Duration::from_secs(3)));
    report("a node is paused for longer than its lease", load.outage(pause));

    report("the broker is killed and started again", load.outage(|| kafka.restart()));
    await_owners(&mut first, 3);
    s3.set_cut(true);
    report("the bucket is out of reach", load.outage(|| thread::sleep(Duration::from_secs(5))));
    s3.set_cut(false);

    load.stop();
    drop((first, second, third));
    let mut survivor = starter.node(4);
    await_owners(&mut survivor, 1);
    site.say(format_args!("a new node alone has {}", load.verify(&mut survivor)));
}

#[test]
#[ignore = "needs Kafka; see tests/cluster/run"]
fn a_converted_store_goes_on_with_its_stream_on_three_nodes_and_takes_each_event_once() {
    const PARTITIONS: i64 = 6;
    let site = Site::new();
    let kafka = Kafka::start(&site);
    kafka.create_topic("events", PARTITIONS as i32);
    let (sender, section, mut sent) =
        (kafka.sender("events", &[]), stream("events", "events", kafka.port), 0);
    let mut send = |count: i64| {
        for n in sent..sent + count {
            let event =
                if n % 1000 == 999 { "not JSON".into() } else { format!(r#"{{"k": {}, "n": {n}}}"#, n % 97) };
            sender.send((n % PARTITIONS) as i32, unix_millis(), &event);
        }
        sender.flush();
        sent += count;
        sent
    };
    let mut single = Node::start(&site, "single", &section);
    single.rows(KEYSPACE);
    single.rows(r#"CREATE TABLE app.events (k int, "_partition" int, "_offset" bigint, n bigint, PRIMARY KEY (k, "_partition", "_offset"))"#);
    single.await_consumed("events", send(10_000));
    assert!(single.served.terminate().success());

    let bucket = site.path("bucket");
    let mut convert = Command::new(node::binary());
    assert!(
        convert
            .arg("convert")
            .arg(site.path("single"))
            .arg("--archive")
            .arg(&bucket)
            .status()
            .unwrap()
            .success()
    );
    let starter = Starter::new(&site, kafka.port, &format!("archive = '{}'\n{section}", bucket.display()));
    let mut nodes = starter.three_nodes();
    // An event that was read again would bring its row back.
    nodes[0].rows("DELETE FROM app.events WHERE k = 0");
    let deleted = (0..10_000).filter(|n| n % 97 == 0 && n % 1000 != 999).count() as i64;
    nodes[0].await_consumed("events", send(30_000));
    nodes
        .iter_mut()
        .for_each(|node| assert_ne!(node.status("events", "events"), "0", "a node has read nothing"));

    let [mut first, second, third] = nodes;
    send(60_000);
    second.served.kill();
    send(10_000);
    await_owners(&mut first, 2);
    send(30_000);
    assert!(third.served.terminate().success());
    let events = send(10_000);
    first.await_consumed("events", events);
    let good = events - events / 1000 - deleted;
    let counts = eventually(|| first.connection.run("SELECT count(*), count(DISTINCT n) FROM app.events"));
    assert_eq!(texts(&counts), [format!("{good},{good}")]);
    assert_eq!(first.rows("SELECT count(*) FROM lastn_streams.dead_letters"), [(events / 1000).to_string()]);
}

#[test]
#[ignore = "needs Kafka; see tests/cluster/run"]
fn a_node_logs_in_to_kafka_over_tls_and_refuses_topics_that_could_lose_writes() {
    let site = Site::new();
    let kafka = Kafka::start(&site);
    let secure = |password: &str| {
        let settings = format!(
            "archive = '{}'\nshards = 2\n[kafka_client]\nsecurity.protocol = 'SASL_SSL'\nssl.ca.location = '{}'\n\
             sasl.mechanism = 'SCRAM-SHA-256'\nsasl.username = '{USER}'\nsasl.password = '{password}'",
            site.path("bucket").display(),
            site.path("kafka.pem").display()
        );
        Starter::new(&site, kafka.secure_port, &settings)
    };
    let refusal = secure("a-wrong-password").refusal(&[]);
    assert!(refusal.contains("uthentication") && !refusal.contains("a-wrong-password"), "{refusal}");

    let starter = secure(PASSWORD);
    let safe = [("retention.ms", "-1"), ("flush.messages", "1")];
    for (name, partitions, settings, complaint) in [
        ("a", 2, &safe[1..], "retention.ms = 604800000"),
        ("b", 2, &safe[..1], "flush.messages"),
        (
            "c",
            2,
            &[safe[0], safe[1], ("unclean.leader.election.enable", "true")],
            "unclean.leader.election.enable",
        ),
        ("d", 3, &safe, "has 3 partitions"),
    ] {
        kafka.create_topic_with(&format!("lastn.{name}.log"), partitions, settings);
        let refusal = starter.refusal(&["--cluster", name]);
        assert!(refusal.contains(complaint), "{refusal}");
    }

    let mut node = starter.node(1);
    for statement in [KEYSPACE, "CREATE TABLE app.t (k int PRIMARY KEY, v blob)"] {
        node.rows(statement);
    }
    // It takes three of Kafka's records.
    node.rows(&format!("INSERT INTO app.t (k, v) VALUES (1, 0x{})", "ab".repeat(2_500_000)));
    drop(node);
    assert_eq!(starter.node(1).rows("SELECT count(v) FROM app.t"), ["1"]);

    kafka.delete_topic("lastn.test.control");
    let refusal = starter.refusal(&["--take-over"]);
    assert!(refusal.contains("delete lastn.test.log too"), "{refusal}");

    // Topics that were made now would have one replica for good.
    let brokers = format!("127.0.0.1:{},127.0.0.1:{}", kafka.port, free_port());
    let settings =
        format!("cluster = 'early'\nkafka = '{brokers}'\narchive = '{}'", site.path("other").display());
    let _waiting =
        site.spawn("early", node::command(&site, "early", &settings).args(["--listen", "127.0.0.1:0"]));
    eventually(|| {
        let log = fs::read_to_string(site.path("early.log")).unwrap();
        if log.contains("waiting for Kafka: --kafka names 2 brokers, but Kafka has 1") {
            Ok(())
        } else {
            Err(log)
        }
    });
}
