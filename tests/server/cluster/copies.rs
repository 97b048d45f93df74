//! A store becomes a cluster, and a cluster becomes a backup, with nothing left out.

use std::path::Path;

use lastn::Server;
use lastn::unstable::cluster::{Ring, convert};
use lastn::unstable::env::SimDisk;
use lastn::unstable::session;
use lastn::unstable::storage::Engine;

use super::*;
use crate::fixture::open_with;

pub const SETUP: &str = "\
    CREATE TYPE k.point (x int, y int)
    CREATE TABLE k.all (p int, ts timestamp, tags set<text>, at frozen<point>, s int STATIC, v int, PRIMARY KEY (p, ts))
    CREATE TABLE k.c (p int PRIMARY KEY, n counter)
    CREATE INDEX ON k.all (v)
    CREATE ROLLUP k.hourly AS SELECT time_bucket(1h, ts) AS hour, count(*) AS n FROM k.all GROUP BY hour
    CREATE ROLE reader WITH LOGIN = true AND PASSWORD = 'secret'
    GRANT SELECT ON k.all TO reader";

const CONTENTS: [&str; 7] = [
    "SELECT p, ts, tags, at, s, v, writetime(v), ttl(v) FROM k.all",
    "SELECT p, ts FROM k.all WHERE v = 7",
    "SELECT * FROM k.c",
    "SELECT * FROM k.t",
    "SELECT * FROM k.hourly",
    "LIST ALL PERMISSIONS",
    "DESCRIBE KEYSPACE k",
];

/// `#` stands for each of 30 partitions.
pub fn run_all(connection: &mut Connection, statements: &[&str]) {
    for (p, statement) in statements.iter().flat_map(|statement| (0..30).map(move |p| (p, statement))) {
        connection.run(&statement.replace('#', &p.to_string())).expect(statement);
    }
}

fn contents(connection: &mut Connection) -> Vec<Vec<String>> {
    CONTENTS.map(|query| rows(std::slice::from_mut(connection), query, 100)).into()
}

fn converted(source: &Site, store: &Engine) -> (Site, Vec<Node>) {
    let site = Site::new(source.clock.clone(), source.options.clone());
    let convert = || {
        convert(&site.env(&SimDisk::default()), store, Ring::new(SHARDS)?, &site.options, Path::new("/tmp"))
    };
    convert().unwrap();
    assert!(convert().unwrap_err().to_string().contains("is not empty"));
    let nodes = site.nodes(3);
    (site, nodes)
}

#[test]
fn a_store_becomes_a_cluster_and_its_backup_becomes_a_store_and_another_cluster() {
    let first = site();
    let alone = EngineOptions { archive: None, ..first.options.clone() };
    let database = open_with(first.env(&SimDisk::default()), alone.clone(), first.settings.clone());
    let server = Server::start(&database, ([127, 0, 0, 1], 0).into()).unwrap();
    let mut connection = connect(&server);
    create_table(&mut connection);
    SETUP.lines().for_each(|statement| drop(connection.run(statement).expect(statement)));
    run_all(
        &mut connection,
        &[
            "INSERT INTO k.all (p, ts, v) VALUES (#, '2025-12-01', #)",
            "INSERT INTO k.all (p, ts, tags, at, s, v) VALUES (#, '2025-12-30', {'a', 'b'}, {x: #}, #, #) USING TTL 100000",
            "UPDATE k.c SET n = n + # WHERE p = #",
        ],
    );
    connection.run("TRUNCATE k.all WHERE ts < '2025-12-15'").unwrap();
    run_all(
        &mut connection,
        &["DELETE tags['a'] FROM k.all WHERE p = # AND ts = '2025-12-30'", "DELETE FROM k.t WHERE p = #"],
    );
    session::store(&database).catch_up_rollups().unwrap();

    let (site, nodes) = converted(&first, session::store(&database).engine());
    let mut joined = connect(&nodes[2].server);
    assert_eq!(contents(&mut joined), contents(&mut connection));
    // Deletions, counters and frozen buckets go on as they would have.
    for connection in [&mut connection, &mut joined] {
        run_all(
            connection,
            &[
                "INSERT INTO k.t (p, t) VALUES (#, 0) USING TIMESTAMP 1",
                "UPDATE k.c SET n = n + 1 WHERE p = #",
                "INSERT INTO k.all (p, ts, v) VALUES (#, '2025-12-31', 7) USING TIMESTAMP 1767225600000000",
            ],
        );
    }
    session::store(&database).catch_up_rollups().unwrap();
    nodes.iter().for_each(|node| node.store().catch_up_rollups().unwrap());
    let expected = contents(&mut connection);
    assert_eq!(contents(&mut joined), expected);

    joined.run("BACKUP TO '/backup'").unwrap();
    let tool = EngineOptions { background: false, is_tool: true, ..alone.clone() };
    let backup = Engine::open(site.env(&nodes[2].disk), Path::new("/backup"), tool).unwrap();
    let (_site, others) = converted(&site, &backup);
    assert_eq!(contents(&mut connect(&others[0].server)), expected);
    backup.restore_to(Path::new("/restored")).unwrap();
    let restored =
        session::open_with(Path::new("/restored"), site.env(&nodes[2].disk), alone, site.settings.clone());
    let server = Server::start(&restored.unwrap(), ([127, 0, 0, 1], 0).into()).unwrap();
    assert_eq!(contents(&mut connect(&server)), expected);
}
