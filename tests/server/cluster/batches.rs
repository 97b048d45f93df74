//! Logged batches that span shards, of which some take no writes.

use lastn::unstable::env::Fault;
use lastn::{Error, ErrorKind};

use super::*;

/// Writes 40 partitions, each with a value of so many bytes. That must fail.
pub fn fail_batch(connection: &mut Connection, bytes: usize) -> Error {
    let value = "ab".repeat(bytes);
    let rows =
        String::from_iter((0..40).map(|p| format!("INSERT INTO k.t (p, t, v) VALUES ({p}, 0, 0x{value}) ")));
    connection.run(&format!("BEGIN BATCH {rows} APPLY BATCH")).unwrap_err()
}

fn intents(node: &Node) -> usize {
    node.participant().cluster.open_shards().map(|shard| shard.log.intents().len()).sum()
}

/// One node is left, after another has crashed in the middle of a batch.
fn after_crash_in_batch(patience: Duration) -> (Node, Connection) {
    let mut site = site();
    site.settings.query_timeout = patience;
    let (mut nodes, mut connections) = three_nodes(&site);
    // This node's shards have no owner until the clock moves, so the batch stops halfway.
    drop(nodes.pop());
    assert_eq!(fail_batch(&mut connections[1], 0).kind(), ErrorKind::Timeout);
    drop(nodes.pop());
    site.settle(&nodes, STEP);
    (nodes.remove(0), connections.remove(0))
}

#[test]
fn a_batch_is_finished_although_the_node_that_began_it_has_crashed() {
    let (_node, mut connection) = after_crash_in_batch(SHORT_TIMEOUT);
    eventually(|| count(&mut connection) == 40);
}

#[test]
fn a_batch_that_is_unfinished_does_not_come_back_after_a_truncate() {
    let (node, mut connection) = after_crash_in_batch(Duration::from_secs(2));
    connection.run("TRUNCATE k.t").unwrap();
    assert_eq!((intents(&node), count(&mut connection)), (0, 0));
}

#[test]
fn a_batch_that_one_owner_refuses_is_logged_once_and_written_once() {
    let mut site = site();
    site.settings.query_timeout = SHORT_TIMEOUT;
    let mut nodes = site.nodes(1);
    site.options.memtable_bytes = 1 << 20;
    nodes.push(site.try_node().unwrap());
    site.settle(&nodes, Duration::ZERO);
    let mut connection = connect(&nodes[0].server);
    create_table(&mut connection);
    nodes[1].disk.set_fault(Fault::Full);
    let value = "ab".repeat(20_000);
    (100..1000)
        .find_map(|p| connection.run(&format!("INSERT INTO k.t (p, t, v) VALUES ({p}, 0, 0x{value})")).err())
        .unwrap();
    let (query, page) =
        ("SELECT p FROM k.t TAIL 0", Parameters { page_size: Some(1000), ..Parameters::default() });
    let before = connection.query(query, page).unwrap();

    assert_eq!((fail_batch(&mut connection, 0).kind(), intents(&nodes[0])), (ErrorKind::Timeout, 1));
    nodes[1].disk.set_fault(Fault::None);
    eventually(|| {
        site.clock.advance(STEP);
        intents(&nodes[0]) == 0
    });
    let since = connection.query(query, Parameters { paging_state: before.paging_state(), ..page }).unwrap();
    assert_eq!(since.rows().count(), 40);
}

#[test]
fn a_node_refuses_batches_while_too_many_are_overdue() {
    let mut site = site();
    site.settings.query_timeout = SHORT_TIMEOUT;
    let mut nodes = site.nodes(2);
    let mut connection = connect(&nodes[0].server);
    create_table(&mut connection);
    drop(nodes.pop());
    // Each has 6 MB.
    let refusal =
        (0..5).map(|_| fail_batch(&mut connection, 150_000)).find(|it| it.kind() != ErrorKind::Timeout);
    assert!(refusal.unwrap().to_string().contains("too many logged batches"));
    site.settle(&nodes, STEP);
    eventually(|| connection.run("BEGIN BATCH DELETE FROM k.t WHERE p IN (1, 2, 3, 4) APPLY BATCH").is_ok());
    eventually(|| intents(&nodes[0]) == 0);
    assert_eq!(count(&mut connection), 36);
}

#[test]
fn no_batch_fails_while_shards_are_handed_over() {
    let site = site();
    let (nodes, mut connections) = three_nodes(&site);
    let mut batches = 0;
    std::thread::scope(|scope| {
        let moving = scope.spawn(|| {
            for _ in 0..6 {
                site.broker.rotate_group();
                site.settle(&nodes, Duration::ZERO);
            }
        });
        while !moving.is_finished() {
            let rows = String::from_iter(
                (0..20).map(|p| format!("INSERT INTO k.t (p, t) VALUES ({p}, {batches}) ")),
            );
            connections[0].run(&format!("BEGIN BATCH {rows} APPLY BATCH")).unwrap();
            batches += 1;
        }
    });
    assert_eq!(count(&mut connections[1]), 20 * batches);
}
