//! `tools/cluster`, whose three brokers keep two copies of a write at least.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use lastn::unstable::client::{Connection, Consistency, Parameters};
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
}

impl Drop for Tool<'_> {
    fn drop(&mut self) {
        self.run("down");
    }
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
    for (round, victim) in ["kafka-2", "node-1", ""].into_iter().enumerate() {
        for k in round * 100..(round + 1) * 100 {
            eventually(|| connection.query(&format!("INSERT INTO app.t (k) VALUES ({k})"), quorum));
        }
        if let Ok(pid) = fs::read_to_string(site.path(&format!("{victim}.pid"))) {
            site.say(format_args!("killing {victim}"));
            kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
        }
    }
    assert_eq!(texts(&eventually(|| connection.run("SELECT count(*) FROM app.t"))), ["300"]);
    site.say("it has all rows");
    drop(tool);
    assert!((PORT..PORT + 20).all(|port| TcpStream::connect(("127.0.0.1", port)).is_err()));
}
