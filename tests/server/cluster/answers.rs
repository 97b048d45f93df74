//! Any node answers as a single node would, and at about the same cost.

use lastn::unstable::client::Consistency;
use lastn::unstable::env::SimDisk;
use lastn::unstable::server::Server;
use lastn::unstable::session;
use lastn::unstable::storage::{Allowance, Budget, Reservation};
use lastn::{Database, ErrorKind};

use super::*;
use crate::fixture::{KEYSPACE, open_with};

const LOGS: &str = "CREATE TABLE k.logs (host text, ts timestamp, path text, status int, ms int, message text, \
    embedding vector<float, 2>, rack text STATIC, PRIMARY KEY (host, ts)) WITH CLUSTERING ORDER BY (ts DESC)";

const QUERIES: &str = "\
    SELECT * FROM logs
    SELECT * FROM logs ORDER BY ts DESC LIMIT 25
    SELECT * FROM logs ORDER BY ts ASC LIMIT 25 OFFSET 40
    SELECT * FROM logs WHERE status >= 500 ORDER BY ts DESC LIMIT 30
    SELECT * FROM logs WHERE host IN ('h1', 'h7', 'h12', 'none') ORDER BY ts DESC LIMIT 12
    SELECT * FROM logs WHERE host IN ('h9', 'h2', 'h3') PER PARTITION LIMIT 2
    SELECT * FROM logs PER PARTITION LIMIT 1
    SELECT * FROM logs LIMIT 10 OFFSET 500
    SELECT host, ts, ttl(ms), writetime(ms) > 0 FROM logs WHERE token(host) > 0 LIMIT 50
    SELECT DISTINCT host, rack FROM logs
    SELECT JSON host, ts, ms FROM logs ORDER BY ms DESC, host DESC, ts DESC LIMIT 20
    SELECT host, ts FROM logs WHERE (ms, host) < (250, 'h3') ORDER BY ms DESC, host DESC, ts DESC LIMIT 20
    SELECT host, ts, ms * status AS weight FROM logs ORDER BY weight DESC, host, ts LIMIT 9
    SELECT host, ts FROM logs WHERE has_word(message, 'full') AND path NOT LIKE '/p1%' ORDER BY ts DESC LIMIT 15
    SELECT host, ts FROM logs WHERE regexp_like(message, 'd.sk') AND (ms > 900 OR status = 404) ORDER BY ts DESC LIMIT 15
    SELECT host, ts FROM logs WHERE ms + status < 300 AND ts > now() - 1d ORDER BY ts DESC LIMIT 15
    SELECT host, ts FROM logs ORDER BY embedding ANN OF [0.3, 0.9] LIMIT 7
    SELECT count(*) FROM logs
    SELECT count(*) FROM logs WHERE status = 404 ALLOW FILTERING
    SELECT count(*), sum(ms), avg(ms), min(path), max(ts), count(message) FROM logs
    SELECT count(*), max(ms) FROM logs WHERE status = 7 ALLOW FILTERING
    SELECT host, count(*) FROM logs
    SELECT round(mean(ms), 6), round(stddev(ms), 6), percentile(ms, 0.9), count(DISTINCT path), sum(DISTINCT ms) FROM logs
    SELECT approx_percentile(ms, 0.5), approx_count_distinct(path) FROM logs
    SELECT first(ms), last(ms), delta(ms), round(rate(ms), 6) FROM logs
    SELECT host, path, count(*), max(ms) FROM logs GROUP BY host
    SELECT host, ts, count(*) FROM logs GROUP BY host, ts LIMIT 70
    SELECT host, status, count(*) FROM logs GROUP BY host, status ORDER BY host, status
    SELECT path, count(*) FILTER (WHERE status >= 500) AS n FROM logs GROUP BY path HAVING n > 1 ORDER BY n DESC, path LIMIT 5
    SELECT time_bucket(1m, ts) AS b, count(*), percentile(ms, 0.5) FROM logs GROUP BY b ORDER BY b DESC LIMIT 12
    SELECT time_bucket(5m, ts) AS b, status, sum(ms) FROM logs GROUP BY b, status ORDER BY b, status
    SELECT time_bucket(10s, ts) AS b, max(ms) FROM logs WHERE status = 500 GROUP BY b FILL(previous) ORDER BY b DESC LIMIT 40
    SELECT max(n), count(*) FROM (SELECT host, count(*) AS n FROM logs GROUP BY host)
    SELECT status, count(*) FROM (SELECT * FROM logs ORDER BY ts DESC LIMIT 100) GROUP BY status ORDER BY status
    SELECT * FROM by_host
    SELECT * FROM by_path
    SELECT * FROM by_time
    SELECT * FROM errors
    SELECT * FROM hits";

const CHANGES: [&str; 5] = [
    "CREATE ROLLUP by_host AS SELECT host, time_bucket(5m, ts) AS b, count(*) AS n, max(ms) AS worst FROM logs GROUP BY host, b
     CREATE ROLLUP by_path AS SELECT path, time_bucket(5m, ts) AS b, percentile(ms, 0.5) AS median FROM logs GROUP BY path, b
     CREATE ROLLUP by_time AS SELECT time_bucket(1m, ts) AS b, count(DISTINCT host) AS hosts FROM logs GROUP BY b
     CREATE TABLE errors (status int, ts timestamp, host text, PRIMARY KEY (status, ts, host))
     CREATE TABLE hits (path text PRIMARY KEY, n counter)
     INSERT INTO errors (status, ts, host) SELECT status, ts, host FROM logs WHERE status >= 404",
    "FLUSH
     CREATE INDEX ON logs (message)
     DELETE FROM logs WHERE host IN ('h3', 'h4', 'h5')
     BEGIN COUNTER BATCH UPDATE hits SET n = n + 2 WHERE path = 'a' UPDATE hits SET n = n - 1 WHERE path = 'b' APPLY BATCH
     UPDATE hits SET n = n + 5 WHERE path IN ('a', 'c', 'd', 'e')
     INSERT INTO logs (host, ts, ms) VALUES ('new', '2025-12-31 23:30:00Z', 1) IF NOT EXISTS
     INSERT INTO logs (host, ts, ms) VALUES ('new', '2025-12-31 23:30:00Z', 2) IF NOT EXISTS
     UPDATE logs SET rack = 'r' WHERE host = 'only static'",
    "TRUNCATE logs WHERE ts < '2025-12-31 23:20:00Z' DRY RUN
     TRUNCATE logs WHERE ts < '2025-12-31 23:20:00Z'
     INSERT INTO logs (host, ts, path, ms) VALUES ('late', '2025-12-31 23:05:00Z', '/p1', 1)",
    "COMPACT
     TRUNCATE logs WHERE ts > '2025-12-31 23:50:00Z'
     TRUNCATE errors",
    "TRUNCATE logs",
];

struct Single {
    connection: Connection,
    _server: Server,
    database: Database,
}

/// A single node with the same clock and sizes.
fn single(site: &Site) -> Single {
    let options = EngineOptions { archive: None, ..site.options.clone() };
    let database = open_with(site.env(&SimDisk::default()), options, site.settings.clone());
    let server = Server::start(&database, ([127, 0, 0, 1], 0).into()).unwrap();
    let mut connection = connect(&server);
    create_table(&mut connection);
    Single { connection, _server: server, database }
}

/// Batches over 20 hosts, whose rows lie in the hour before the start. Some share a time.
fn logs() -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut row = || {
        let (host, ts) = (rng.u8(..20), START_MILLIS - rng.i64(1..1800) * 2000);
        let (path, status, ms) = (rng.u8(..12), rng.choice([200, 200, 404, 500]).unwrap(), rng.u32(..1000));
        let message = rng.choice(["'disk full'", "'all well'", "'dusk'", "null"]).unwrap();
        format!(
            "INSERT INTO logs (host, ts, path, status, ms, message, embedding, rack) \
             VALUES ('h{host}', {ts}, '/p{path}', {status}, {ms}, {message}, [{}, {}], 'r{host}') ",
            rng.f32(),
            rng.f32()
        )
    };
    (0..40)
        .map(|_| format!("BEGIN BATCH {} APPLY BATCH", String::from_iter((0..20).map(|_| row()))))
        .collect()
}

#[test]
fn every_kind_of_query_gets_the_answer_of_a_single_node() {
    let site = site();
    let ((nodes, mut connections), mut one) = (three_nodes(&site), single(&site));
    connections.iter_mut().chain([&mut one.connection]).for_each(|it| drop(it.run("USE k").unwrap()));
    let first =
        [LOGS.to_owned()].into_iter().chain(logs()).collect::<Vec<_>>().join("\n") + "\n" + CHANGES[0];
    let mut differences = Vec::new();
    for (round, changes) in [&*first].into_iter().chain(CHANGES[1..].iter().copied()).enumerate() {
        for change in changes.lines() {
            site.clock.advance(Duration::from_millis(1));
            connections.rotate_left(1);
            let [expected, found] =
                [&mut one.connection, &mut connections[0]].map(|it| texts(&it.run(change).expect(change)));
            assert_eq!(found, expected, "{change}");
        }
        session::store(&one.database).catch_up_rollups().unwrap();
        nodes.iter().for_each(|node| node.store().catch_up_rollups().unwrap());
        for (query, page_size) in QUERIES.lines().flat_map(|query| [(query, 5000), (query, 37)]) {
            connections.rotate_left(1);
            let expected = rows(std::slice::from_mut(&mut one.connection), query, 5000);
            assert!(round != 1 || !expected.is_empty(), "{query} finds nothing");
            let found = rows(&mut connections, query, page_size);
            let first = (0..found.len().max(expected.len())).find(|at| found.get(*at) != expected.get(*at));
            differences.extend(first.map(|at| {
                format!(
                    "round {round}, pages of {page_size}: {query}: row {at} is {:?}, not {:?}",
                    found.get(at),
                    expected.get(at)
                )
            }));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn retention_removes_old_rows_from_every_shard_and_a_rollup_keeps_their_totals() {
    let site = site();
    let (_nodes, mut connections) = three_nodes(&site);
    let mut run = |statement: &str| drop(connections[0].run(statement).expect(statement));
    run("CREATE TABLE k.r (p int, ts timestamp, PRIMARY KEY (p, ts))");
    run("CREATE ROLLUP k.hourly AS SELECT time_bucket(1h, ts) AS hour, count(*) AS n FROM k.r GROUP BY hour");
    for (p, ts) in (0..30).flat_map(|p| [(p, "2025-12-01"), (p, "2025-12-31")]) {
        run(&format!("INSERT INTO k.r (p, ts) VALUES ({p}, '{ts}')"));
    }
    run("ALTER TABLE k.r WITH retention = {'keep': '7d', 'by': 'ts'}");
    eventually(|| {
        site.clock.advance(STEP);
        number(&mut connections[1], "SELECT count(*) FROM k.r") == 30
    });
    eventually(|| number(&mut connections[2], "SELECT sum(n) FROM k.hourly") == 60);
}

fn trace(connection: &mut Connection, query: &str) -> Vec<String> {
    let reply = connection.query(query, Parameters { tracing: true, ..Parameters::default() }).unwrap();
    let id = uuid::Uuid::from_bytes(reply.trace_id.unwrap());
    texts(
        &connection
            .run(&format!("SELECT activity FROM system_traces.events WHERE session_id = {id}"))
            .unwrap(),
    )
}

fn blocks_read(trace: &[String]) -> u64 {
    let (_, rest) =
        trace.iter().find_map(|event| event.split_once("blocks_read=")).expect("it has a summary");
    rest.split(' ').next().unwrap().parse().unwrap()
}

#[test]
fn the_latest_rows_cost_at_most_one_more_block_for_each_shard_however_long_the_history() {
    let site = site();
    let ((nodes, mut connections), mut one) = (three_nodes(&site), single(&site));
    for flush in 0..6 {
        for connection in [&mut connections[0], &mut one.connection] {
            for first in (flush * 2000..(flush + 1) * 2000).step_by(500) {
                let row = |t| format!("INSERT INTO k.t (p, t) VALUES ({}, {t}) ", t % 10);
                let rows = String::from_iter((first..first + 500).map(row));
                connection.run(&format!("BEGIN UNLOGGED BATCH {rows} APPLY BATCH")).unwrap();
            }
            connection.run("FLUSH k.t").unwrap();
        }
        let query = "SELECT * FROM k.t ORDER BY t DESC LIMIT 100";
        let alone = blocks_read(&trace(&mut one.connection, query));
        for connection in &mut connections {
            let events = trace(connection, query);
            assert!(
                blocks_read(&events) <= alone + u64::from(SHARDS),
                "a single node reads {alone}: {events:#?}"
            );
            for node in &nodes {
                assert!(
                    events.iter().any(|event| event.contains(&format!("Node {}: ", node.address()))),
                    "{events:#?}"
                );
            }
        }
    }
}

#[test]
fn drivers_are_told_one_owner_for_each_range_of_tokens() {
    let (nodes, mut connections) = three_nodes(&site());
    let shards = rows(&mut connections, "SELECT last_token, owner, state FROM system_views.shards", 100);
    assert_eq!(shards.len(), usize::from(SHARDS));
    for (node, connection) in nodes.iter().zip(&mut connections) {
        let own =
            shards.iter().filter_map(|row| row.strip_suffix(&format!(",'{}','serving'", node.address())));
        let mut own = Vec::from_iter(own.map(|token| format!("'{token}'")));
        own.sort();
        let tokens = format!("{{{}}}", own.join(", "));
        assert_eq!(texts(&connection.run("SELECT tokens FROM system.local").unwrap()), [&*tokens]);
        for other in nodes.iter().filter(|other| other.address() != node.address()) {
            let peers = texts(
                &connect(&other.server).run("SELECT native_port, tokens FROM system.peers_v2").unwrap(),
            );
            assert_eq!(peers.len(), 2);
            assert!(peers.contains(&format!("{},{tokens}", node.address().port())), "{peers:?}");
        }
    }
}

#[test]
fn levels_are_judged_against_the_copies_that_kafka_has() {
    let (_nodes, mut connections) = three_nodes(&site());
    assert_eq!(MemoryBroker::COPIES, 2);
    connections[0]
        .run(&KEYSPACE.replace("CREATE KEYSPACE IF NOT EXISTS", "ALTER KEYSPACE").replace("1}", "3}"))
        .unwrap();
    for (t, (level, is_met)) in
        [("ONE", true), ("TWO", true), ("QUORUM", true), ("THREE", false), ("ALL", false)]
            .into_iter()
            .enumerate()
    {
        let parameters =
            Parameters { consistency: Consistency::from_name(level).unwrap(), ..Parameters::default() };
        let written = connections[1]
            .query(&format!("INSERT INTO k.t (p, t) VALUES (1, {t}) IF NOT EXISTS"), parameters);
        assert_eq!(
            written.map(drop).map_err(|it| it.kind()),
            if is_met { Ok(()) } else { Err(ErrorKind::Unavailable) }
        );
    }
    assert_eq!(count(&mut connections[2]), 3);
}

#[test]
fn conditions_counters_and_changes_of_schema_from_all_nodes_at_once_lose_nothing() {
    let (_nodes, mut connections) = three_nodes(&site());
    connections[0].run("CREATE TABLE k.c (p int PRIMARY KEY, n counter)").unwrap();
    let contend = |(own, connection): (usize, &mut Connection)| {
        let mut won = 0;
        for turn in 0..60 {
            connection.run(&format!("UPDATE k.c SET n = n + 1 WHERE p = {}", turn % 3)).unwrap();
            let reply =
                connection.run(&format!("INSERT INTO k.t (p, t) VALUES ({turn}, 0) IF NOT EXISTS")).unwrap();
            won += usize::from(texts(&reply) == ["true"]);
            if turn % 20 == 0 {
                connection.run(&format!("ALTER TABLE k.t ADD c{own}_{turn} int")).unwrap();
            }
        }
        won
    };
    let won: usize = std::thread::scope(|scope| {
        let threads =
            Vec::from_iter(connections.iter_mut().enumerate().map(|it| scope.spawn(move || contend(it))));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(won, 60);
    for connection in &mut connections {
        assert_eq!(number(connection, "SELECT sum(n) FROM k.c"), 180);
        assert_eq!(connection.run("SELECT * FROM k.t").unwrap().page().unwrap().columns.specs.len(), 12);
    }
}

#[test]
fn a_tail_gives_each_write_once_on_any_node_while_shards_move() {
    let site = site();
    let (mut nodes, mut connections) = three_nodes(&site);
    (0..10).for_each(|p| insert(&mut connections[0], p..p + 1, p));
    let mut state = None;
    let mut page = |connection: &mut Connection| {
        let parameters =
            Parameters { page_size: Some(7), paging_state: state.as_deref(), ..Parameters::default() };
        let reply = connection.query("SELECT p FROM k.t WHERE t < 100 TAIL 3", parameters).unwrap();
        state = reply.paging_state().map(<[u8]>::to_vec);
        integers(&reply)
    };
    assert_eq!(page(&mut connections[1]), [7, 8, 9]);
    for (first, is_crash) in [(100, false), (200, true)] {
        insert(&mut connections[0], first..first + 20, 0);
        insert(&mut connections[0], first..first + 20, 100);
        let node = nodes.pop().unwrap();
        (!is_crash).then(|| node.participant().leave());
        drop((node, connections.pop()));
        site.settle(&nodes, STEP);
        insert(&mut connections[0], first + 20..first + 40, 0);
        let mut seen = Vec::new();
        while seen.len() < 40 {
            seen.extend(page(&mut connections[seen.len() % nodes.len()]));
        }
        seen.sort_unstable();
        assert_eq!(seen, Vec::from_iter((first..first + 40).map(i64::from)));
    }
}

#[test]
fn an_owner_that_runs_out_of_memory_halfway_gives_no_row_twice() {
    let site = site();
    let (nodes, mut connections) = three_nodes(&site);
    (0..4).for_each(|t| insert(&mut connections[0], 0..30, t + 1));
    connections[0].run("FLUSH").unwrap();
    for p in 0..30 {
        connections[0]
            .run(&format!("INSERT INTO k.t (p, t, v) VALUES ({p}, 0, 0x{})", "ab".repeat(700_000)))
            .unwrap();
    }
    connections[0].run("FLUSH").unwrap();
    let query = "SELECT p, t, v IS NULL FROM k.t ORDER BY t DESC LIMIT 150";
    let memory = nodes[1].store().memory();
    let (allowance, mut taken) = (Allowance::new(memory, None, Duration::ZERO), Reservation::default());
    Budget { allowance: Some(&allowance), ..Budget::UNLIMITED }
        .reserve(&mut taken, memory.limit_bytes(), "")
        .unwrap();
    let found = std::thread::scope(|scope| {
        let reading = scope.spawn(|| rows(&mut connections[..1], query, 5000));
        eventually(|| {
            memory.in_use().waiting_queries > 0
                || nodes[1].disk.bytes_read() > 5_000_000
                || reading.is_finished()
        });
        drop(taken);
        reading.join().unwrap()
    });
    assert_eq!(found, rows(&mut connections, query, 5000));
    assert_eq!(found.len(), 150);
}
