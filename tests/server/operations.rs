//! Settings, monitoring and stopping.

use std::fs;

use lastn::unstable::client::*;
use lastn::unstable::env::{Fault, SimDisk};
use lastn::unstable::server;

use crate::common::{Served, lastn};
use crate::fixture::*;

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let file = "\u{feff}listen = '127.0.0.1:0'\r\ncluster_name = 'file'\r\ndata_center = 'file'\r\nthreads = 1\r\n\
                admin_password = 'from the file'\r\nrequire_login = true\r\ndata_dir = 'store'\r\nlog_level = 'error'\r\n";
    fs::write(directory.path().join("lastn.toml"), file).unwrap();
    let mut command = lastn();
    command.current_dir(&directory).args(["serve", "--config", "lastn.toml", "--cluster-name", "flag"]);
    let served =
        Served::spawn(command.env("LASTN_CLUSTER_NAME", "variable").env("LASTN_DATA_CENTER", "variable"));

    let options = ConnectOptions { login: Some(("admin".into(), "from the file".into())), ..patient() };
    let mut connection = Connection::open(served.address, &options).unwrap();
    let reply = connection.run("SELECT cluster_name, data_center FROM system.local").unwrap();
    assert!(reply.rows().eq([[Some(&b"flag"[..]), Some(b"variable")]]));
    assert!(Connection::open(served.address, &patient()).is_err());
    assert!(directory.path().join("store").is_dir());
}

#[test]
fn a_wrong_setting_is_named_and_nothing_starts() {
    let directory = tempfile::tempdir().unwrap();
    for (file, complaint) in [
        ("cache_sise = '1GiB'", "the nearest is cache_size"),
        ("cache_size = 'big'", "256MiB"),
        ("query_timeout = 10", "10s"),
        ("sync = 'never'", "never"),
        ("tls_cert = 'cert.pem'", "--tls-key"),
        ("\nadmin_password = secret", "line 2"),
    ] {
        fs::write(directory.path().join("lastn.toml"), file).unwrap();
        let mut command = lastn();
        command.current_dir(&directory).args(["serve", "--listen", "127.0.0.1:0", "--config", "lastn.toml"]);
        let output = command.output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && message.contains(complaint) && !message.contains("secret"),
            "{message}"
        );
        assert!(!directory.path().join("lastn-data").exists());
    }
}

#[test]
fn the_sample_file_works_and_shows_every_setting() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tools/deploy/lastn.toml");
    let help = String::from_utf8(lastn().args(["serve", "--help"]).output().unwrap().stdout).unwrap();
    let text = fs::read_to_string(sample).unwrap();
    let names =
        help.split("[env: LASTN_").skip(1).map(|rest| rest.split(['=', ']']).next().unwrap().to_lowercase());
    assert!(
        names.filter(|name| name != "config").inspect(|name| assert!(text.contains(name), "{name}")).count()
            > 10
    );

    let directory = tempfile::tempdir().unwrap();
    let mut served = Served::start(&directory, &["--config", sample, "--metrics-listen", "127.0.0.1:0"]);
    let line = served.read_line();
    assert!(get(line.split('/').nth(2).unwrap().parse().unwrap(), "/health").ends_with("ok\n"));
}

#[test]
fn sigterm_answers_what_was_run_and_exits_cleanly() {
    let directory = tempfile::tempdir().unwrap();
    let served = Served::start(&directory, &[]);
    let mut connection = served.connect();
    create_table(&mut connection);
    for t in 0..1000 {
        connection.send(&query(&format!("INSERT INTO k.t (p, t) VALUES (1, {t})"))).unwrap();
    }
    connection.receive().unwrap();
    assert!(served.terminate().success());
    let answered = 1 + std::iter::from_fn(|| connection.receive().ok()?.1.into_reply().ok()).count() as i64;

    let served = Served::start(&directory, &[]);
    assert_eq!(integers(&served.connect().run("SELECT count(*) FROM k.t").unwrap()), [answered]);
}

#[test]
fn metrics_count_requests_and_health_follows_the_disk() {
    let disk = SimDisk::default();
    let server = serve_database(&open(on_disk(&disk)), with_metrics);
    let mut connection = connect(&server);
    for text in
        ["INSERT INTO k.t (p, t) VALUES (1, 1)", "FLUSH k.t", "SELECT * FROM k.t", "SELECT * FROM k.t"]
    {
        connection.run(text).unwrap();
    }
    connection.run("nonsense").unwrap_err();
    for (name, value) in [
        ("lastn_request_seconds_count{kind=\"write\"}", 1.0),
        ("lastn_request_seconds_bucket{kind=\"read\",le=\"+Inf\"}", 2.0),
        ("lastn_read_sstables_bucket{le=\"0\"}", 0.0),
        ("lastn_read_sstables_bucket{le=\"1\"}", 2.0),
        ("lastn_errors_total{cause=\"request\"}", 1.0),
        ("lastn_sstables", 1.0),
        ("lastn_connections", 1.0),
    ] {
        assert_eq!(metric(&server, name), value, "{name}");
    }

    let address = server::metrics_address(&server).unwrap();
    assert!(get(address, "/health").starts_with("HTTP/1.1 200"));
    assert!(get(address, "/other").starts_with("HTTP/1.1 404"));
    disk.set_fault(Fault::Full);
    connection.run("INSERT INTO k.t (p, t) VALUES (1, 1)").unwrap_err();
    assert!(get(address, "/health").starts_with("HTTP/1.1 503"));
    disk.set_fault(Fault::None);
    eventually(|| get(address, "/health").starts_with("HTTP/1.1 200"));
    connection.run("INSERT INTO k.t (p, t) VALUES (1, 1)").unwrap();
    disk.set_fault(Fault::PowerLossAt(disk.steps()));
    connection.run("INSERT INTO k.t (p, t) VALUES (1, 2)").unwrap_err();
    assert!(get(address, "/health").starts_with("HTTP/1.1 503"));
}
