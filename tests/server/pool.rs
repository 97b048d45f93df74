//! Neither long requests nor a hanging disk hold up short ones.

use std::sync::mpsc;

use lastn::unstable::env::SimDisk;
use lastn::unstable::server::Server;
use lastn::unstable::session::Settings;
use lastn::unstable::storage::{EngineOptions, SyncMode};

use crate::fixture::*;

/// A query whose work grows with `end`, and that needs no data for it.
fn empty_buckets(end: &str) -> String {
    format!(
        "SELECT time_bucket(1ms, ts) AS b FROM k.e WHERE ts > 0 AND ts < {end} GROUP BY b FILL(0) HAVING count(*) > 0"
    )
}

/// A server with one thread, and so many clients that have each sent it eight queries that do not end.
fn serve_endless_queries(clients: usize) -> (Server, Vec<Socket>) {
    let settings = Settings { query_timeout: PATIENCE, ..Settings::default() };
    let database = open_with(on_disk(&SimDisk::default()), EngineOptions::default(), settings);
    let server = serve_database(&database, |config| config.threads = 1);
    connect(&server).run("CREATE TABLE k.e (p int, ts timestamp, PRIMARY KEY (p, ts))").unwrap();
    let mut scanners = Vec::from_iter((0..clients).map(|_| Socket::started(&server)));
    let endless = frame(1, &query(&empty_buckets("'2100-01-01'"))).repeat(8);
    scanners.iter_mut().for_each(|socket| socket.send_bytes(&endless));
    (server, scanners)
}

#[test]
fn more_scans_than_the_pool_has_seats_leave_room_and_stop_with_their_clients() {
    let (server, scanners) = serve_endless_queries(5);
    let mut connection = connect(&server);
    // This query needs a seat too, and counts itself.
    let mut running = || integers(&connection.run("SELECT count(*) FROM system_views.queries").unwrap())[0];
    eventually(|| running() == 41);
    drop(scanners);
    eventually(|| running() == 1);
}

#[test]
fn a_long_request_that_finds_no_place_waits_for_one() {
    let (server, scanners) = serve_endless_queries(8);
    let mut connection = connect(&server);
    let mut running = || integers(&connection.run("SELECT count(*) FROM system_views.queries").unwrap())[0];
    eventually(|| running() == 65);
    let mut late = Socket::started(&server);
    late.send_bytes(&[frame(1, &query("FLUSH")), frame(2, &query(&empty_buckets("1000000")))].concat());
    eventually(|| running() == 65);
    drop(scanners);
    (0..2).for_each(|_| drop(late.receive().1.into_reply().unwrap()));
}

#[test]
fn a_read_is_answered_while_a_write_of_the_log_hangs() {
    for (sync, is_first_write) in
        [SyncMode::Group, SyncMode::Periodic].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let disk = SimDisk::default();
        let database = open_with(
            on_disk(&disk),
            EngineOptions { sync, ..EngineOptions::default() },
            Settings::default(),
        );
        let server = serve_database(&database, |config| config.threads = 1);
        let insert = frame(1, &query("INSERT INTO k.t (p, t) VALUES (1, 1)"));
        let (mut writer, mut other) = (Socket::started(&server), Socket::started(&server));
        if !is_first_write {
            writer.send_bytes(&insert);
            writer.receive().1.into_reply().unwrap();
        }
        let ((has_hung, hangs), (resume, resumes)) = (mpsc::channel(), mpsc::channel::<()>());
        disk.before_next_write(".log", move || _ = (has_hung.send(()), resumes.recv()));
        writer.send_bytes(&insert);
        hangs.recv().unwrap();
        writer.send_bytes(&insert);
        other.assert_works();
        writer.assert_works();
        drop(resume);
        (0..2).for_each(|_| drop(writer.receive().1.into_reply().unwrap()));
    }
}
