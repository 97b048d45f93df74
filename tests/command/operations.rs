use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use lastn::unstable::client::{ConnectOptions, Connection};
use lastn::unstable::protocol::Command;
use lastn::unstable::session::{Change, SchemaChange, Target};

use crate::common::Served;
use crate::{Bench, Ran};

/// A backup named `it's saved`, and its largest SSTable.
fn backed_up() -> (Bench, PathBuf) {
    let bench = Bench::new();
    bench.cql(include_str!("every_type.cql"));
    bench.cql("DELETE FROM every_type USING TIMESTAMP 7 WHERE k = 9");
    bench.run(&["backup", "it's saved"]).ok();
    let directories = fs::read_dir(bench.path("it's saved"))
        .unwrap()
        .filter_map(|entry| fs::read_dir(entry.unwrap().path()).ok());
    let files = directories.flatten().map(|entry| entry.unwrap().path());
    let sstables = files.filter(|path| path.extension().is_some_and(|extension| extension == "sst"));
    let largest = sstables.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    (bench, largest)
}

#[test]
fn a_backup_is_restored_to_a_new_directory_only() {
    let (bench, _) = backed_up();
    let before = bench.run(&["export", "ks.every_type"]).ok().out;
    bench.cql("TRUNCATE every_type");
    bench.run(&["backup", "it's saved"]).fails().says("not empty");
    bench.run(&["restore", "it's saved", "--data-dir", "data"]).fails().says("not empty");
    bench.run(&["restore", "nowhere", "--data-dir", "new"]).fails().says("nowhere");
    bench.run(&["restore", "it's saved", "--data-dir", "new"]).ok();
    assert_eq!(bench.run(&["export", "ks.every_type", "--data-dir", "new"]).ok().out, before);
}

#[test]
fn inspect_shows_summaries_cells_and_deletions() {
    let (bench, sstable) = backed_up();
    bench
        .run(&["inspect", sstable.to_str().unwrap()])
        .ok()
        .prints("table    ks.every_type")
        .prints("  block")
        .prints("partition k = 3 (token 9010454139840013625)\n  statics: shared = 'only statics' @5000\n")
        .prints("m[3] = 'three'")
        .prints("home.name = 'renamed'")
        .prints("@4000 until ")
        .prints("partition deleted @7");
}

#[test]
fn damage_is_found_refused_and_salvaged() {
    let (bench, sstable) = backed_up();
    let verify = ["verify", "--data-dir", "it's saved"];
    bench.run(&verify).ok().prints("no damage");
    let mut bytes = fs::read(&sstable).unwrap();
    bytes[100] ^= 1;
    fs::write(&sstable, bytes).unwrap();

    let name = sstable.file_name().unwrap().to_str().unwrap();
    bench.run(&verify).fails().prints(name).says("--salvage");
    bench.run(&["inspect", sstable.to_str().unwrap()]).fails().says(name);
    bench.run(&["restore", "it's saved", "--data-dir", "new"]).fails().says("nothing was restored");
    bench.run(&[&verify[..], &["--salvage"]].concat()).ok().says("is lost");
    bench.run(&verify).ok();
    bench.run(&["export", "ks.counts", "--data-dir", "it's saved"]).ok().says("2 rows");
}

const HOST_ID: &str = "SELECT host_id FROM system.local";

#[test]
fn the_host_id_moves_with_the_data_directory_but_not_with_a_backup() {
    let (bench, _) = backed_up();
    bench.run(&["restore", "it's saved", "--data-dir", "first"]).ok();
    let id_of = |name: &str| {
        Served::start(bench.path(name), &[]).connect().run(HOST_ID).unwrap().page().unwrap().data.clone()
    };
    let id = id_of("first");
    fs::rename(bench.path("first"), bench.path("moved")).unwrap();
    assert_eq!(id_of("moved"), id);
    assert_ne!(bench.server.connect().run(HOST_ID).unwrap().page().unwrap().data, id);
}

#[test]
fn a_follower_tells_its_clients_of_changes_of_schema() {
    let bench = Bench::new();
    let archive = bench.path("archive").display().to_string();
    let start_writer =
        || Served::start(bench.path("writer"), &["--archive", &archive, "--publish-interval", "100ms"]);
    let writer = start_writer();
    writer.connect().run("CREATE KEYSPACE k WITH replication = {'class': 'SimpleStrategy'}").unwrap();
    assert!(writer.terminate().success());
    let (follower, writer) = (Served::start(bench.path("follower"), &["--follow", &archive]), start_writer());
    let mut listener = follower.connect();
    listener.call(&Command::Register(vec!["SCHEMA_CHANGE"])).unwrap();
    writer.connect().run("CREATE TABLE k.t (p int PRIMARY KEY)").unwrap();
    let expected =
        SchemaChange { change: Change::Created, keyspace: "k".into(), target: Target::Table("t".into()) };
    assert_eq!(listener.next_event().unwrap(), expected);
}

#[test]
fn a_low_limit_on_open_files_is_lived_within_or_refused() {
    let bench = Bench::new();
    let limited = |files: u32| {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", &format!(r#"ulimit -n {files} && exec "$0" "$@""#), env!("CARGO_BIN_EXE_lastn")]);
        command
            .args([
                "serve",
                "--listen",
                "127.0.0.1:0",
                "--threads",
                "2",
                "--log-level",
                "error",
                "--data-dir",
            ])
            .arg(bench.path("few"));
        command
    };
    Ran::of(&mut limited(40), &[]).fails().says("the limit on open files is 40").says("ulimit -n");

    let server = Served::spawn(&mut limited(64));
    let open = || Connection::open(server.address, &ConnectOptions::default()).ok();
    let mut connections = Vec::from_iter(std::iter::from_fn(open).take(100));
    assert_eq!(connections.len(), 16);
    let mut run = |statement: &str| connections[0].run(statement).unwrap().rows().count();
    run("CREATE KEYSPACE k WITH replication = {'class': 'SimpleStrategy'}");
    run(
        "CREATE TABLE k.t (p int PRIMARY KEY) WITH compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}",
    );
    for row in 0..100 {
        run(&format!("INSERT INTO k.t (p) VALUES ({row})"));
        run("FLUSH");
    }
    assert_eq!((run("SELECT * FROM k.t"), run("COMPACT"), run("SELECT * FROM k.t")), (100, 0, 100));
}

/// Only root can give a file away, so for any other user this checks that the files stay their own.
#[test]
fn what_a_salvage_writes_belongs_to_the_owner_of_the_store() {
    fn all_within(path: PathBuf) -> Vec<PathBuf> {
        let inner =
            fs::read_dir(&path).into_iter().flatten().flat_map(|entry| all_within(entry.unwrap().path()));
        inner.chain([path.clone()]).collect()
    }
    let (bench, sstable) = backed_up();
    let mut bytes = fs::read(&sstable).unwrap();
    bytes[40] ^= 1;
    fs::write(&sstable, bytes).unwrap();
    let files = || all_within(bench.path("it's saved"));
    let owner =
        if rustix::process::geteuid().is_root() { 65534 } else { rustix::process::geteuid().as_raw() };
    files().iter().for_each(|path| std::os::unix::fs::chown(path, Some(owner), None).unwrap());
    let count_before = files().len();
    bench.run(&["verify", "--data-dir", "it's saved", "--salvage"]).ok();
    assert!(files().len() > count_before);
    files().iter().for_each(|path| assert_eq!(fs::metadata(path).unwrap().uid(), owner, "{path:?}"));
}

#[test]
#[ignore = "needs openssl, and python3 with cassandra-driver"]
fn the_recipe_for_a_certificate_serves_the_shell_and_a_driver() {
    let mut bench = Bench::new();
    let page = include_str!("../../docs/server.md");
    let recipe = &page[page.find("openssl req").unwrap()..];
    let recipe = &recipe[..recipe.find("lastn serve").unwrap()];
    for recipe in
        ["openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=db -keyout key.pem -out cert.pem", recipe]
    {
        Ran::of(std::process::Command::new("sh").args(["-ec", recipe]).current_dir(&bench.directory), &[])
            .ok();
        let mut serve = bench.command(&[
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--log-level",
            "error",
            "--tls-cert",
            "cert.pem",
        ]);
        bench.server =
            Served::spawn(serve.args(["--tls-key", "key.pem", "--data-dir", &recipe.len().to_string()]));
        bench.run(&["shell", "--tls-ca", "cert.pem", "-e", HOST_ID]).ok();
    }
    let client = &page[page.find("import ssl").unwrap()..];
    let client =
        client[..client.find("```").unwrap()].replace("9042", &bench.server.address.port().to_string());
    Ran::of(std::process::Command::new("python3").current_dir(&bench.directory), client.as_bytes()).ok();
}
