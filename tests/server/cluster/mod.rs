//! Clusters in this process, with Kafka and the bucket in memory. `tests/cluster` has the real ones.

mod access;
mod answers;
mod batches;
mod copies;
mod cuts;
mod faults;
#[path = "../../common/nodes.rs"]
mod nodes;
#[path = "../../common/relay.rs"]
mod relay;
mod released;
#[path = "../../common/texts.rs"]
mod texts;

use std::sync::Arc;
use std::time::Duration;

use lastn::unstable::client::{Connection, Parameters};
use lastn::unstable::env::{SimClock, UnixMicros};
use lastn::unstable::storage::EngineOptions;

use self::nodes::{MemoryBroker, Node, SHARDS, Site};
use self::texts::texts;
use crate::fixture::{connect, create_table, eventually, integers};

/// The first moment of 2026.
const START_MILLIS: i64 = 1_767_225_600_000;
/// A few of these outlast the lease of a node that has crashed.
const STEP: Duration = Duration::from_millis(100);
/// For tests that wait for a timeout. Their other statements must end within it, on a busy machine too.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);

fn site() -> Site {
    let mut options = EngineOptions::default();
    (options.sizes.block_rows, options.sizes.reserve_bytes) = (16, 0);
    Site::new(Arc::new(SimClock::at(UnixMicros(START_MILLIS * 1000))), options)
}

/// Three nodes with the table `k.t`, and a connection to each.
fn three_nodes(site: &Site) -> (Vec<Node>, Vec<Connection>) {
    let nodes = site.nodes(3);
    let mut connections = Vec::from_iter(nodes.iter().map(|node| connect(&node.server)));
    create_table(&mut connections[0]);
    (nodes, connections)
}

/// Writes a row to each of these partitions of `k.t`.
fn insert(connection: &mut Connection, partitions: std::ops::Range<i32>, t: i32) {
    partitions
        .for_each(|p| drop(connection.run(&format!("INSERT INTO k.t (p, t) VALUES ({p}, {t})")).unwrap()));
}

#[track_caller]
fn number(connection: &mut Connection, query: &str) -> i64 {
    integers(&connection.run(query).expect(query))[0]
}

fn count(connection: &mut Connection) -> i64 {
    number(connection, "SELECT count(*) FROM k.t")
}

/// Asks for each page on the next connection.
fn rows(connections: &mut [Connection], query: &str, page_size: u32) -> Vec<String> {
    let (mut rows, mut state) = (Vec::new(), None);
    for turn in 0.. {
        let parameters = Parameters {
            page_size: Some(page_size),
            paging_state: state.as_deref(),
            ..Parameters::default()
        };
        let reply = connections[turn % connections.len()].query(query, parameters);
        let reply = reply.unwrap_or_else(|failure| panic!("{query}: {failure}"));
        rows.extend(texts(&reply));
        state = reply.paging_state().map(<[u8]>::to_vec);
        if state.is_none() {
            break;
        }
    }
    rows
}
