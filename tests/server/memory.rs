//! The buffers of connections count towards `query_memory`, and slow clients cannot keep it from others.

use std::io::{Read, Write};
use std::thread;

use lastn::unstable::env::SimDisk;
use lastn::unstable::server::Server;
use lastn::unstable::session::Settings;
use lastn::unstable::storage::EngineOptions;

use crate::fixture::*;
use crate::limits::insert_blob;

fn serve_within(query_memory_bytes: usize) -> Server {
    let settings = Settings { query_memory_bytes, query_timeout: PATIENCE, ..Settings::default() };
    serve_database(&open_with(on_disk(&SimDisk::default()), EngineOptions::default(), settings), with_metrics)
}

fn buffer_bytes(server: &Server) -> usize {
    metric(server, "lastn_buffer_bytes") as usize
}

#[test]
fn idle_connections_give_up_their_buffers() {
    let server = serve_within(256 << 20);
    let mut connections = Vec::from_iter((0..20).map(|_| connect(&server)));
    for connection in &mut connections {
        insert_blob(connection, 1, 60_000).and_then(|_| connection.run("SELECT v FROM k.t")).unwrap();
        assert!(buffer_bytes(&server) >= 60_000);
    }
    eventually(|| buffer_bytes(&server) == 0);
    connections.iter_mut().for_each(|connection| drop(connection.run("SELECT v FROM k.t").unwrap()));
}

#[test]
fn slow_senders_lose_their_frames_and_others_go_on() {
    let server = serve_within(4 << 20);
    let large = frame(1, &query(&" ".repeat(900_000)));
    let mut promiser = Socket::started(&server);
    promiser.send_bytes(&large[..100]);
    thread::scope(|scope| {
        let hog = || {
            let mut hog = Socket::started(&server);
            hog.0.write_all(&large[..800_000]).map(|()| hog).unwrap()
        };
        let hogs =
            Vec::from_iter((0..6).map(|_| scope.spawn(hog))).into_iter().map(|hog| hog.join().unwrap());
        let mut hogs = Vec::from_iter(hogs);
        eventually(|| buffer_bytes(&server) > 1 << 20);
        let mut connection = connect(&server);
        (0..3).for_each(|t| drop(insert_blob(&mut connection, t, 900_000).unwrap()));

        hogs.iter().for_each(|hog| hog.0.set_nonblocking(true).unwrap());
        let mut refused = None;
        eventually(|| {
            refused = hogs.iter().position(|hog| hog.0.peek(&mut [0]).is_ok());
            refused.is_some()
        });
        let hog = &mut hogs[refused.unwrap()];
        hog.0.set_nonblocking(false).unwrap();
        assert!(hog.refusal_of(&large[800_000..]).message.contains("4194304 bytes of query_memory"));
        hog.assert_works();
    });
    // A header alone holds no memory, so its sender may take its time.
    assert_eq!(promiser.refusal_of(&large[100..]).code, 0x2000);
}

#[test]
#[ignore = "its writes wait for memory in turn, for up to half a minute in all; .ci/run runs it"]
fn slow_large_writes_that_do_not_fit_together_all_succeed() {
    let server = serve_within(4 << 20);
    thread::scope(|scope| {
        for t in 0..8 {
            let mut connection = connect(&server);
            scope.spawn(move || {
                (0..3).for_each(|_| drop(insert_blob(&mut connection, t, 1_500_000).unwrap()))
            });
        }
    });
    assert_eq!(integers(&connect(&server).run("SELECT count(*) FROM k.t").unwrap()), [8]);
}

#[test]
fn a_client_that_leaves_a_large_answer_unread_makes_way() {
    let server = serve_within(40 << 20);
    let mut connection = connect(&server);
    (0..20).for_each(|t| drop(insert_blob(&mut connection, t, 1_000_000).unwrap()));
    let (mut hog, all) = (Socket::started(&server), "SELECT * FROM k.t");
    hog.send_bytes(&frame(1, &query(all)));
    eventually(|| buffer_bytes(&server) >= 20_000_000);
    assert_eq!(integers(&connection.run("SELECT t FROM k.t LIMIT 1").unwrap()), [19]);

    assert_eq!(connection.run(all).unwrap().rows().count(), 20);
    let mut received = Vec::new();
    let _ = hog.0.read_to_end(&mut received);
    assert!(received.len() < 20_000_000);
}
