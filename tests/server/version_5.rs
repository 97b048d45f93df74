//! What version 5 of the protocol adds: segments, ids of result metadata, and a keyspace and a time for each request.

use std::io::Read;

use lastn::ErrorKind;
use lastn::unstable::client::{ConnectOptions, Connection};
use lastn::unstable::env::SimDisk;
use lastn::unstable::protocol::*;
use lastn::unstable::server::Server;
use lastn::unstable::session::{BatchKind, StatementRef};

use crate::fixture::*;

const LINK: Link = Link { version: Version::V5, compression: None };

fn startup() -> Vec<u8> {
    let mut frame = Vec::new();
    Command::Startup(vec![("CQL_VERSION", "3.0.0")]).encode(LINK, 0, &mut frame);
    frame
}

fn started(server: &Server) -> Socket {
    let mut socket = Socket::open(server.address());
    socket.send_bytes(&startup());
    assert!(matches!(socket.receive().1, Answer::Ready));
    socket
}

fn segment(text: &str) -> Vec<u8> {
    let (mut frame, mut segment) = (Vec::new(), Vec::new());
    query(text).encode(LINK, 1, &mut frame);
    assert_eq!(SegmentWriter::new(None).write(&frame, &mut segment), frame.len());
    segment
}

/// Reads a segment that holds one answer.
fn receive(socket: &mut Socket) -> Reply {
    let (mut bytes, mut frame) = (vec![0; 6], Vec::new());
    socket.0.read_exact(&mut bytes).unwrap();
    bytes.resize(segment_bytes(&bytes, None).unwrap(), 0);
    socket.0.read_exact(&mut bytes[6..]).unwrap();
    read_segment(&bytes, None, |payload| frame = payload.to_vec()).unwrap();
    Answer::decode(&Header::peek(&frame).unwrap().unwrap(), &frame[HEADER_BYTES..])
        .unwrap()
        .into_reply()
        .unwrap()
}

#[test]
fn a_corrupt_segment_closes_only_its_connection_and_writes_nothing() {
    let server = serve(|_| {});
    let mut bystander = connect(&server);
    assert_eq!(bystander.version(), Version::V5);
    let insert = segment("INSERT INTO k.t (p, t) VALUES (1, 1)");
    for at in 0..insert.len() {
        let (mut socket, mut damaged) = (started(&server), insert.clone());
        damaged[at] ^= 0x10;
        socket.send_bytes(&damaged);
        socket.assert_closed();
    }
    assert_eq!(integers(&bystander.run("SELECT count(*) FROM k.t").unwrap()), [0]);
}

#[test]
fn a_segment_may_follow_startup_at_once_or_come_a_byte_at_a_time() {
    let server = serve(|_| {});
    let (mut socket, count) = (Socket::open(server.address()), segment("SELECT count(*) FROM k.t"));
    socket.send_bytes(&[startup(), count.clone()].concat());
    assert!(matches!(socket.receive().1, Answer::Ready));
    assert_eq!(integers(&receive(&mut socket)), [0]);
    count.iter().for_each(|byte| socket.send_bytes(&[*byte]));
    assert_eq!(integers(&receive(&mut socket)), [0]);
}

#[test]
fn small_and_large_requests_in_flight_together_each_get_their_answer() {
    let server = serve(|_| {});
    for compression in [None, Some(Compression::Lz4)] {
        let mut connection =
            Connection::open(server.address(), &ConnectOptions { compression, ..patient() }).unwrap();
        let blobs = [0, 131_000, 5, 131_072, 400_000, 70_000].map(|length| vec![length as u8; length]);
        for (t, blob) in (0i32..).zip(&blobs) {
            let values = ValueBuffer::of(&[&t.to_be_bytes(), blob]);
            let insert = StatementRef::Text("INSERT INTO k.t (p, t, v) VALUES (1, ?, ?)");
            connection.send(&Command::Run(insert, Parameters::with(values.values()))).unwrap();
        }
        blobs.iter().for_each(|_| drop(connection.receive().unwrap().1.into_reply().unwrap()));
        let select =
            |t| connection.send(&query(&format!("SELECT v FROM k.t WHERE p = 1 AND t = {t}"))).unwrap();
        let streams = Vec::from_iter((0..blobs.len()).map(select));
        for _ in &blobs {
            let (stream, answer) = connection.receive().unwrap();
            let blob = &blobs[streams.iter().position(|sent| *sent == stream).unwrap()];
            assert!(answer.into_reply().unwrap().rows().eq([[Some(&blob[..])]]));
        }
    }
}

#[test]
fn metadata_is_skipped_only_while_its_id_holds_even_across_a_restart() {
    let disk = SimDisk::default();
    let server = serve_database(&open(on_disk(&disk)), |_| {});
    let (text, skipping) = ("SELECT * FROM k.t", Parameters { skip_metadata: true, ..Parameters::default() });
    let columns = |reply: &Reply| reply.page().unwrap().columns.specs.len();
    let mut statement = connect(&server).prepare(text).unwrap();
    assert_eq!(columns(&connect(&server).execute(&statement, skipping).unwrap()), 0);
    assert_eq!(columns(&connect(&server).execute(&statement, Parameters::default()).unwrap()), 3);

    connect(&server).run("ALTER TABLE k.t ADD a int").unwrap();
    let server = serve_database(&open(on_disk(&disk.after_power_loss(0))), |_| {});
    let current = connect(&server).prepare(text).unwrap();
    let reply = connect(&server).execute(&statement, skipping).unwrap();
    assert_eq!((columns(&reply), reply.new_metadata_id.as_ref()), (4, Some(&current.result_metadata_id)));
    statement.result_metadata_id = current.result_metadata_id;
    assert_eq!(columns(&connect(&server).execute(&statement, skipping).unwrap()), 0);

    // The columns of a conditional write depend on its outcome, so they are never skipped and never get an id.
    let mut connection = connect(&server);
    let conditional = connection.prepare("INSERT INTO k.t (p, t) VALUES (1, 1) IF NOT EXISTS").unwrap();
    for expected in [1, 5] {
        let reply = connection.execute(&conditional, skipping).unwrap();
        assert_eq!((columns(&reply), reply.new_metadata_id), (expected, None));
    }
}

#[test]
fn a_request_may_name_its_own_keyspace() {
    let server = serve(|_| {});
    let (mut connection, in_k) =
        (connect(&server), Parameters { keyspace: Some("k"), ..Parameters::default() });
    connection.run("USE system").unwrap();
    let source = StatementRef::Text("INSERT INTO t (p, t) VALUES (1, 7)");
    connection.batch(BatchKind::Logged, vec![BatchItem { source, values: Values::NONE }], in_k).unwrap();
    assert_eq!(integers(&connection.query("SELECT t FROM t", in_k).unwrap()), [7]);
    let Answer::Prepared(statement) =
        connection.call(&Command::Prepare("SELECT t FROM t", Some("k"))).unwrap()
    else {
        panic!("it was not prepared")
    };
    assert_eq!(integers(&connection.execute(&statement, Parameters::default()).unwrap()), [7]);
    assert_eq!(connection.run("SELECT t FROM t").unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_request_may_state_the_time_by_which_ttls_count() {
    const LATER: u32 = 2_100_000_000;
    let server = serve(|_| {});
    let mut connection = connect(&server);
    let mut at = |seconds: Option<u32>, text: &str| {
        integers(
            &connection.query(text, Parameters { now_seconds: seconds, ..Parameters::default() }).unwrap(),
        )
    };
    at(Some(LATER), "INSERT INTO k.t (p, t, v) VALUES (1, 1, 0x01) USING TTL 100");
    assert_eq!(at(Some(LATER + 30), "SELECT ttl(v) FROM k.t"), [70]);
    assert_eq!(at(Some(LATER + 100), "SELECT count(*) FROM k.t"), [0]);
    // Neither the row's life nor the write times of later statements are affected.
    at(None, "INSERT INTO k.t (p, t, v) VALUES (1, 2, 0x02)");
    let times = at(None, "SELECT writetime(v) FROM k.t");
    assert!(times.len() == 2 && times.iter().all(|micros| micros / 1_000_000 < i64::from(LATER) - 86_400));
}
