//! `tools/cluster`, whose three brokers keep two copies of a write at least.

use std::fs;
use std::net::TcpStream;
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use lastn::unstable::client::{Connection, Consistency, Parameters};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rustix::process::{Pid, Signal, kill_process};

use crate::node::binary;
use crate::site::{Site, eventually};
use crate::texts::texts;

/// The tool takes the next 20 too.
const PORT: u16 = 19_042;

/// Dropping it stops the cluster.
struct Tool<'a>(&'a Site);

impl Tool<'_> {
    fn run(&self, action: &str) -> String {
        let mut tool = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/cluster"));
        tool.args([action, "--port", &PORT.to_string(), "--dir"])
            .arg(self.0.path(""))
            .arg("--lastn")
            .arg(binary());
        String::from_utf8(tool.stderr(self.0.log("tool")).output().unwrap().stdout).unwrap()
    }

    fn signal(&self, server: &str, signal: Signal) {
        self.0.say(format_args!("sending {signal:?} to {server}"));
        let pid = fs::read_to_string(self.0.path(&format!("{server}.pid"))).unwrap();
        kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), signal).unwrap();
    }
}

impl Drop for Tool<'_> {
    fn drop(&mut self) {
        self.run("down");
    }
}

fn leader_of_control_topic() -> String {
    let client: BaseConsumer =
        ClientConfig::new().set("bootstrap.servers", format!("127.0.0.1:{}", PORT + 3)).create().unwrap();
    let metadata = eventually(|| client.fetch_metadata(Some("lastn.local.control"), Duration::from_secs(5)));
    format!("kafka-{}", metadata.topics()[0].partitions()[0].leader())
}

#[test]
#[ignore = "needs Kafka; see tests/cluster/run"]
fn it_starts_a_cluster_whose_writes_at_quorum_outlive_a_broker_and_a_node() {
    let site = Site::new();
    let tool = Tool(&site);
    assert!(tool.run("up").contains(&format!("shell --connect 127.0.0.1:{PORT}")));
    site.say("it is up");
    let mut connection = Connection::open(format!("127.0.0.3:{PORT}"), &Default::default()).unwrap();
    connection
        .run("CREATE KEYSPACE app WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 3}")
        .unwrap();
    connection.run("CREATE TABLE app.t (k int PRIMARY KEY)").unwrap();
    let quorum =
        Parameters { consistency: Consistency::from_name("QUORUM").unwrap(), ..Parameters::default() };
    let insert = |connection: &mut Connection, keys: Range<i32>| {
        keys.for_each(|k| {
            drop(eventually(|| connection.query(&format!("INSERT INTO app.t (k) VALUES ({k})"), quorum)))
        })
    };
    insert(&mut connection, 0..100);

    // A machine that loses its power resets no connection. The nodes must find the topic's next leader well before
    // they count their schema as stale.
    let (broker, began) = (leader_of_control_topic(), Instant::now());
    tool.signal(&broker, Signal::STOP);
    eventually(|| connection.run("CREATE TABLE IF NOT EXISTS app.later (k int PRIMARY KEY)"));
    insert(&mut connection, 100..200);
    let pause = began.elapsed();
    site.say(format_args!("the schema and all shards have taken writes after {pause:.1?}"));
    assert!(pause < Duration::from_secs(30));

    tool.signal(&broker, Signal::KILL);
    tool.signal("node-1", Signal::KILL);
    insert(&mut connection, 200..300);
    assert_eq!(texts(&eventually(|| connection.run("SELECT count(*) FROM app.t"))), ["300"]);
    site.say("it has all rows");
    drop(tool);
    assert!((PORT..PORT + 20).all(|port| TcpStream::connect(("127.0.0.1", port)).is_err()));
}
