//! What an operator can see and stop, and what a server is told at its start.

use std::fs;

use lastn::ErrorKind;
use lastn::unstable::client::*;

use crate::common::{Served, lastn};
use crate::fixture::*;

const INIT: &str = "\u{feff}-- The schema\r\n\
    CREATE KEYSPACE IF NOT EXISTS k WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1};\r\n\
    USE k; CREATE TABLE IF NOT EXISTS t (p text, ts timestamp, PRIMARY KEY (p, ts));\r\n\
    CREATE ROLE IF NOT EXISTS ann WITH PASSWORD = 'ann secret' AND LOGIN = true;\r\n\
    CREATE ROLE IF NOT EXISTS bob WITH PASSWORD = 'bob secret' AND LOGIN = true;\r\n\
    GRANT SELECT ON k.t TO ann";
const ENDLESS: &str = "SELECT count(*) FROM k.t WHERE p = 'private' AND ts > 0 AND ts < '2100-01-01' \
                       GROUP BY time_bucket(1ms, ts) FILL(0) HAVING count(*) > 0";

fn start(directory: &tempfile::TempDir, flags: &[&str]) -> Served {
    fs::write(directory.path().join("init.cql"), INIT).unwrap();
    let mut command = lastn();
    command.current_dir(directory).env("LASTN_ADMIN_PASSWORD", "admin secret");
    Served::spawn(command.args(["serve", "--listen", "127.0.0.1:0", "--init", "init.cql"]).args(flags))
}

fn log_in(served: &Served, role: &str) -> Connection {
    let options = ConnectOptions { login: Some((role.into(), format!("{role} secret"))), ..patient() };
    Connection::open(served.address, &options).unwrap()
}

fn texts(connection: &mut Connection, query: &str) -> Vec<String> {
    let reply = connection.run(query).unwrap();
    reply.rows().flatten().map(|value| String::from_utf8_lossy(value.unwrap_or_default()).into()).collect()
}

#[test]
fn a_running_query_is_seen_and_stopped_only_by_its_role_or_a_superuser() {
    let directory = tempfile::tempdir().unwrap();
    let served = start(&directory, &["--query-timeout", "10m"]);
    let [mut admin, mut ann, mut bob] = ["admin", "ann", "bob"].map(|role| log_in(&served, role));
    let listed = "SELECT statement FROM system_views.queries WHERE statement LIKE 'SELECT count%'";
    for by_admin in [false, true] {
        let mut runner = log_in(&served, "ann");
        let running = std::thread::spawn(move || runner.run(ENDLESS).map(drop));
        eventually(|| texts(&mut ann, listed) == [ENDLESS]);
        let shown = texts(&mut admin, listed).concat();
        assert!(shown.contains("WHERE p = ? AND") && !shown.contains("private"), "{shown}");
        assert!(texts(&mut bob, listed).is_empty());

        let kill =
            format!("KILL QUERY {}", integers(&ann.run(&listed.replacen("statement", "id", 1)).unwrap())[0]);
        assert_eq!(bob.run(&kill).unwrap_err().kind(), ErrorKind::Invalid);
        if by_admin { admin.run(&kill) } else { ann.run(&kill) }.unwrap();
        assert!(running.join().unwrap().unwrap_err().to_string().contains("cancelled"));
        assert!(texts(&mut admin, listed).is_empty());
    }
    assert_eq!(bob.run(&format!("EXPLAIN {ENDLESS}")).unwrap_err().kind(), ErrorKind::Unauthorized);

    let clients = "SELECT username FROM system_views.clients ORDER BY username LIMIT 9";
    eventually(|| texts(&mut admin, clients) == ["admin", "ann", "bob"]);
    assert_eq!(texts(&mut bob, clients), ["bob"]);
}

#[test]
fn a_superuser_sees_the_settings_but_no_secret() {
    let directory = tempfile::tempdir().unwrap();
    let served =
        start(&directory, &["--cache-size", "64MiB", "--s3-endpoint", "http://me:secret@127.0.0.1:1"]);
    let all = "SELECT name, value FROM system_views.settings";
    let shown = texts(&mut log_in(&served, "admin"), all).join(" ");
    assert!(shown.contains("cache_size 64MiB") && shown.contains("query_timeout 10s"), "{shown}");
    assert!(shown.contains("127.0.0.1:1") && !shown.contains("secret"), "{shown}");
    assert_eq!(texts(&mut log_in(&served, "bob"), "SELECT name FROM system_views.settings"), ["timezone"]);
}

#[test]
fn drivers_are_told_the_advertised_address() {
    let server = serve(|config| config.advertise = Some(([127, 0, 0, 9], 1234).into()));
    let reply = connect(&server).run("SELECT rpc_address, rpc_port FROM system.local").unwrap();
    assert!(reply.rows().eq([[Some(&[127, 0, 0, 9][..]), Some(&1234i32.to_be_bytes()[..])]]));
}

#[test]
fn an_init_file_runs_at_every_start_and_a_failure_names_its_line() {
    let directory = tempfile::tempdir().unwrap();
    (0..2).for_each(|_| start(&directory, &[]).kill());
    for (file, complaint) in [
        ("USE k;\n\nCREATE TABLE t (p int PRIMARY KEY);", "bad.cql, line 3: "),
        ("ALTER ROLE ann WITH PASSWORD = secret;", "bad.cql, line 1: "),
    ] {
        fs::write(directory.path().join("bad.cql"), file).unwrap();
        let mut command = lastn();
        command.current_dir(&directory).args(["serve", "--listen", "127.0.0.1:0", "--init", "bad.cql"]);
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && output.stdout.is_empty());
        assert!(said.contains(complaint) && !said.contains("secret"), "{said}");
    }
}
