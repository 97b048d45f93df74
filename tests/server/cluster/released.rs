//! The bucket and the topics of a cluster whose nodes have all crashed, as a release has stored them. Every later release
//! must take them over. So never write them again: a new format gets a new folder.

use std::fs;
use std::path::Path;

use lastn::unstable::client::ConnectOptions;
use lastn::unstable::cluster::Ring;
use lastn::unstable::env::Disk;

use super::*;
use crate::fixture::patient;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/cluster/released/1");

#[test]
fn a_released_cluster_goes_on_with_its_publications_logs_and_unfinished_batch() {
    let mut site = site();
    let read = |name| fs::read(Path::new(FOLDER).join(name)).unwrap();
    for (path, bytes) in postcard::from_bytes::<Vec<(String, Vec<u8>)>>(&read("bucket")).unwrap() {
        site.bucket.create(Path::new(&path)).unwrap().write_at(0, &bytes).unwrap();
    }
    site.broker = MemoryBroker::load(Ring::new(SHARDS).unwrap(), &read("topics"));
    let nodes = [site.try_node().unwrap()];
    site.settle(&nodes, STEP);
    let mut connection = connect(&nodes[0].server);
    eventually(|| count(&mut connection) == 29 + 30 + 40);
    assert_eq!(number(&mut connection, "SELECT sum(n) FROM k.c"), 2 * 435);
    assert_eq!(number(&mut connection, "SELECT count(*) FROM k.all WHERE v = 7"), 2);
    nodes[0].store().catch_up_rollups().unwrap();
    assert_eq!(number(&mut connection, "SELECT sum(n) FROM k.hourly"), 60);
    nodes[0].store().set_requires_login(true).unwrap();
    let login = Some(("reader".into(), "secret".into()));
    let mut reader = Connection::open(nodes[0].address(), &ConnectOptions { login, ..patient() }).unwrap();
    assert_eq!(number(&mut reader, "SELECT count(*) FROM k.all"), 60);
}

#[test]
#[ignore = "makes the folder"]
fn write() {
    fs::create_dir(FOLDER).unwrap();
    let mut site = site();
    site.settings.query_timeout = Duration::from_secs(2);
    let (mut nodes, mut connections) = three_nodes(&site);
    let connection = &mut connections[0];
    copies::SETUP.lines().for_each(|statement| drop(connection.run(statement).unwrap()));
    connection
        .query("SELECT * FROM k.t TAIL 0", Parameters { page_size: Some(1), ..Parameters::default() })
        .unwrap();
    for t in 1..=2 {
        nodes
            .iter()
            .flat_map(|node| node.participant().cluster.open_shards())
            .for_each(|it| it.engine.publish().unwrap());
        insert(connection, 0..30, t);
        let row = format!("INSERT INTO k.all (p, ts, v) VALUES (#, '2025-12-0{t}', #)");
        copies::run_all(connection, &[&row, "UPDATE k.c SET n = n + # WHERE p = #"]);
    }
    connection.run("DELETE FROM k.t WHERE p = 0 AND t = 1").unwrap();
    drop(nodes.pop());
    batches::fail_batch(connection, 0);
    drop(nodes);
    let object =
        |(path, _): (std::path::PathBuf, u64)| (path.display().to_string(), site.bucket.read(&path).unwrap());
    let objects = Vec::from_iter(site.bucket.files().into_iter().map(object));
    fs::write(Path::new(FOLDER).join("bucket"), postcard::to_stdvec(&objects).unwrap()).unwrap();
    fs::write(Path::new(FOLDER).join("topics"), site.broker.save()).unwrap();
}
