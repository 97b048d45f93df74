//! Clients that ask for too much, or stop halfway.

use std::time::Duration;

use lastn::ErrorKind;
use lastn::unstable::client::*;

use crate::fixture::*;

pub fn insert_blob(connection: &mut Connection, t: i32, length: usize) -> lastn::Result<Reply> {
    let values = ValueBuffer::of(&[&t.to_be_bytes(), &vec![0; length]]);
    connection.query("INSERT INTO k.t (p, t, v) VALUES (1, ?, ?)", Parameters::with(values.values()))
}

#[test]
fn a_frame_past_the_limit_is_refused_as_sent_or_decompressed() {
    let server = serve(|config| config.limits.frame_bytes = 200_000);
    for compression in [None, Some(Compression::Lz4), Some(Compression::Snappy)] {
        let mut connection =
            Connection::open(server.address(), &ConnectOptions { compression, ..patient() }).unwrap();
        let refusal = insert_blob(&mut connection, 1, 2_000_000).unwrap_err();
        assert!(refusal.kind() == ErrorKind::Invalid && refusal.to_string().contains("200000"), "{refusal}");
        insert_blob(&mut connection, 2, 199_000).unwrap();
        assert_eq!(integers(&connection.run("SELECT t FROM k.t").unwrap()), [2]);
    }
    // The header alone is enough.
    let refusal = Socket::started(&server).refusal_of(&[4, 0, 0, 1, 7, 0xFF, 0xFF, 0xFF, 0xFF]);
    assert_eq!(refusal.code, 0x2200);
}

#[test]
fn connections_past_the_limit_are_told_so() {
    let server = serve(|config| config.limits.connections = 2);
    let (first, mut second) = (connect(&server), Socket::started(&server));
    let refusal = Socket::open(server.address()).receive().1.into_error();
    assert!(refusal.kind() == ErrorKind::Overloaded && refusal.to_string().contains("2 connections"));
    second.assert_works();
    drop(first);
    eventually(|| Connection::open(server.address(), &patient()).is_ok());
}

#[test]
fn a_client_that_reads_no_answers_stops_only_itself() {
    let server = serve(with_metrics);
    let mut connection = connect(&server);
    insert_blob(&mut connection, 1, 1_000_000).unwrap();
    let mut stalled = Socket::started(&server);
    stalled.send_bytes(&frame(1, &query("SELECT v FROM k.t WHERE p = 1")).repeat(200));
    eventually(|| metric(&server, "lastn_read_sstables_count") > 0.0);

    for t in 2..200 {
        insert_blob(&mut connection, t, 0).and_then(|_| connection.run("USE k")).unwrap();
    }
    // Only what the socket's buffers and the connection's share of the pool can hold has been run.
    assert!(metric(&server, "lastn_read_sstables_count") < 50.0);
    for _ in 0..200 {
        stalled.receive().1.into_reply().unwrap();
    }
}

#[test]
fn stalled_clients_are_dropped_and_idle_ones_kept() {
    let server = serve(|config| {
        config.limits.stall = Duration::from_millis(700);
        with_metrics(config);
    });
    let mut idle = Socket::started(&server);
    insert_blob(&mut connect(&server), 1, 1_000_000).unwrap();
    let silent = Socket::open(server.address());
    let (mut mid_frame, mut not_reading) = (Socket::started(&server), Socket::started(&server));
    mid_frame.send_bytes(&frame(1, &query("SELECT * FROM k.t"))[..12]);
    not_reading.send_bytes(&frame(1, &query("SELECT v FROM k.t WHERE p = 1")).repeat(200));

    silent.assert_closed();
    mid_frame.assert_closed();
    eventually(|| metric(&server, "lastn_connections") == 1.0);
    idle.assert_works();
}

#[test]
fn a_statement_without_end_stops_when_its_client_leaves() {
    let server = serve(|_| {});
    let mut socket = Socket::started(&server);
    connect(&server).run("CREATE TABLE k.e (p int, ts timestamp, PRIMARY KEY (p, ts))").unwrap();
    let endless = "INSERT INTO k.e (p, ts) SELECT 1, time_bucket(1ms, ts) AS b FROM k.e \
                   WHERE ts > 0 AND ts < '2100-01-01' GROUP BY b FILL(0) HAVING count(*) > 0";
    socket.send_bytes(&frame(1, &query(endless)));
    socket.0.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(socket.refusal_of(&[]).message.contains("cancelled"));
}
