//! Nodes that join, leave and crash, and outages of Kafka and of the bucket.

use lastn::ErrorKind;
use lastn::unstable::env::Fault;

use super::*;

fn owners(connection: &mut Connection) -> i64 {
    number(connection, "SELECT count(DISTINCT owner) FROM system_views.shards WHERE state = 'serving'")
}

#[test]
fn shards_move_as_nodes_join_leave_and_crash_and_nothing_is_lost() {
    let site = site();
    let mut nodes = site.nodes(1);
    let mut connection = connect(&nodes[0].server);
    create_table(&mut connection);
    for t in 0..3 {
        insert(&mut connection, 0..50, t);
        nodes.push(site.try_node().unwrap());
        // The clock stands still, so no node can have waited for a lease to end.
        site.settle(&nodes, Duration::ZERO);
        assert_eq!(
            (owners(&mut connection), count(&mut connection)),
            (i64::from(t) + 2, i64::from(t) * 50 + 50)
        );
    }
    insert(&mut connection, 0..50, 3);
    nodes.pop().unwrap().participant().leave();
    site.settle(&nodes, Duration::ZERO);
    insert(&mut connection, 0..50, 4);
    connection.run("DELETE FROM k.t WHERE p IN (1, 2, 3, 4, 5)").unwrap();
    drop(nodes.pop());
    site.settle(&nodes, STEP);
    assert_eq!((owners(&mut connection), count(&mut connection)), (2, 225));

    insert(&mut connection, 0..50, 5);
    drop(nodes);
    let nodes = [site.try_node().unwrap()];
    site.settle(&nodes, STEP);
    assert_eq!(count(&mut connect(&nodes[0].server)), 275);
}

#[test]
fn the_log_is_trimmed_once_the_bucket_has_its_writes() {
    let site = site();
    let (_nodes, mut connections) = three_nodes(&site);
    for p in 0..40 {
        connections[0]
            .run(&format!("INSERT INTO k.t (p, t, v) VALUES ({p}, 0, 0x{})", "ab".repeat(20_000)))
            .unwrap();
    }
    assert!(site.broker.log_bytes() > 800_000);
    site.clock.advance(Duration::from_secs(301));
    eventually(|| site.broker.log_bytes() < 10_000);
    assert_eq!(number(&mut connections[1], "SELECT sum(unpublished_bytes) FROM system_views.shards"), 0);
}

#[test]
fn without_kafka_writes_time_out_and_no_query_gives_part_of_an_answer() {
    let mut site = site();
    site.settings.query_timeout = SHORT_TIMEOUT;
    let (nodes, mut connections) = three_nodes(&site);
    insert(&mut connections[0], 0..20, 0);
    site.broker.go_down();
    let mut refusal = |statement: &str| connections[0].run(statement).unwrap_err().kind();
    assert_eq!(refusal("INSERT INTO k.t (p, t) VALUES (1, 1)"), ErrorKind::Timeout);
    // It would have to show that write, or not, for good.
    assert!(matches!(refusal("SELECT count(*) FROM k.t"), ErrorKind::Unavailable | ErrorKind::Timeout));
    site.clock.advance(Duration::from_secs(3));
    for statement in ["INSERT INTO k.t (p, t) VALUES (2, 1) IF NOT EXISTS", "SELECT * FROM k.t WHERE p = 3"] {
        assert!(matches!(refusal(statement), ErrorKind::Unavailable | ErrorKind::Timeout), "{statement}");
    }
    site.broker.come_back();
    site.settle(&nodes, STEP);
    assert_eq!(count(&mut connections[1]), 21);
}

#[test]
fn without_the_bucket_writes_go_on_until_memory_is_full_and_then_wait() {
    let mut site = site();
    (site.options.memtable_bytes, site.settings.query_timeout) = (2 << 20, SHORT_TIMEOUT);
    let nodes = site.nodes(1);
    let mut connection = connect(&nodes[0].server);
    create_table(&mut connection);
    site.bucket.set_fault(Fault::Full);
    let mut write =
        |p| connection.run(&format!("INSERT INTO k.t (p, t, v) VALUES ({p}, 0, 0x{})", "ab".repeat(10_000)));
    let (written, refusal) =
        (0..5000).find_map(|p| Some((p, write(p).err()?))).expect("the writes never waited");
    assert!(written >= 200 && refusal.to_string().contains("memtable_size"), "after {written}: {refusal}");

    site.bucket.set_fault(Fault::None);
    eventually(|| {
        site.clock.advance(Duration::from_secs(1));
        write(written).is_ok()
    });
    drop(nodes);
    let nodes = [site.try_node().unwrap()];
    site.settle(&nodes, STEP);
    assert_eq!(count(&mut connect(&nodes[0].server)), written + 1);
}

#[test]
fn no_shard_moves_while_the_bucket_is_out_of_reach() {
    let site = site();
    let (mut nodes, mut connections) = three_nodes(&site);
    insert(&mut connections[0], 0..30, 0);
    site.bucket.set_fault(Fault::PowerLossAt(0));
    site.broker.rotate_group();
    insert(&mut connections[0], 0..30, 1);
    assert_eq!(count(&mut connections[1]), 60);
    site.bucket.set_fault(Fault::None);
    site.settle(&nodes, STEP);
    nodes.pop().unwrap().participant().leave();
    site.settle(&nodes, STEP);
    assert_eq!(count(&mut connections[1]), 60);
}

#[test]
fn topics_and_a_bucket_that_do_not_belong_together_are_refused() {
    let (mut site, other) = (site(), site());
    let nodes = site.nodes(1);
    let mut connection = connect(&nodes[0].server);
    create_table(&mut connection);
    insert(&mut connection, 0..30, 0);
    nodes[0].participant().leave();
    drop((nodes, other.nodes(1)));

    for (broker, complaint) in
        [(other.broker, "is not its bucket"), (MemoryBroker::default(), "pass --take-over")]
    {
        site.broker = broker;
        let refusal = site.try_node().err().unwrap().to_string();
        assert!(refusal.contains(complaint), "{refusal}");
    }
    site.options.archive.as_mut().unwrap().may_take_over = true;
    let nodes = site.nodes(2);
    let mut connection = connect(&nodes[1].server);
    insert(&mut connection, 0..30, 1);
    assert_eq!(count(&mut connection), 60);
}

#[test]
fn cuts_of_one_table_from_all_nodes_at_once_all_succeed() {
    let (_nodes, mut connections) = three_nodes(&site());
    insert(&mut connections[0], 0..30, 0);
    std::thread::scope(|scope| {
        for connection in &mut connections {
            scope.spawn(|| (0..5).for_each(|_| drop(connection.run("TRUNCATE k.t").unwrap())));
        }
    });
    assert_eq!(count(&mut connections[0]), 0);
}

#[test]
fn a_node_is_healthy_with_no_shards_only_while_other_nodes_have_one_each() {
    let nodes = site().nodes(usize::from(SHARDS) + 1);
    let spare = nodes.last().unwrap();
    assert_eq!((spare.participant().cluster.open_shards().count(), spare.failure()), (0, None));
    nodes.iter().rev().for_each(|node| node.participant().leave());
    eventually(|| nodes[0].failure().is_some());
}

#[test]
fn a_paused_tail_goes_on_after_its_shards_have_moved_and_been_published() {
    let site = site();
    let mut nodes = site.nodes(1);
    let mut first = connect(&nodes[0].server);
    create_table(&mut first);
    let (query, page) =
        ("SELECT p FROM k.t TAIL 0", Parameters { page_size: Some(1000), ..Parameters::default() });
    let paused = first.query(query, page).unwrap();
    insert(&mut first, 0..30, 0);
    nodes[0].participant().leave();
    nodes = site.nodes(1);
    let mut second = connect(&nodes[0].server);
    insert(&mut second, 0..30, 1);
    nodes[0].participant().cluster.open_shards().for_each(|shard| shard.engine.publish().unwrap());
    let rest = second.query(query, Parameters { paging_state: paused.paging_state(), ..page }).unwrap();
    assert_eq!(rest.rows().count(), 60);
}

#[test]
fn a_new_owner_with_a_slow_clock_gives_out_later_write_times() {
    let mut site = site();
    let fast = site.nodes(1);
    let mut connection = connect(&fast[0].server);
    create_table(&mut connection);
    connection.run("CREATE TABLE k.c (p int PRIMARY KEY, n counter)").unwrap();
    connection.run("DELETE FROM k.c WHERE p = 1").unwrap();
    fast[0].participant().leave();
    site.clock = Arc::new(SimClock::at(UnixMicros((START_MILLIS - 5000) * 1000)));
    let slow = site.nodes(1);
    let mut connection = connect(&slow[0].server);
    connection.run("UPDATE k.c SET n = n + 1 WHERE p = 1").unwrap();
    assert_eq!(number(&mut connection, "SELECT sum(n) FROM k.c"), 1);
}
