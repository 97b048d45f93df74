//! Frames that are wrong, and the orders in which right ones may come.

use lastn::unstable::client::{ConnectOptions, Connection};
use lastn::unstable::protocol::*;
use lastn::unstable::session::{BatchKind, StatementRef};

use crate::fixture::*;

const PROTOCOL_ERROR: i32 = 0x000A;

#[test]
fn other_versions_get_the_refusal_that_drivers_downgrade_on() {
    let server = serve(|_| {});
    for version in [0x42, 0x41, 6, 2, 1] {
        let mut socket = Socket::open(server.address());
        socket.send_bytes(&[version, 0, 0, 7, 5, 0, 0, 0]);
        let (header, answer) = socket.receive();
        assert_eq!((header.version, header.stream), (Version::V4, 0));
        assert_eq!(
            answer.into_error().to_string(),
            format!(
                "Invalid or unsupported protocol version ({version}); \
                 the lowest supported version is 3 and the greatest is 5"
            )
        );
        socket.assert_closed();
    }
}

#[test]
fn a_bad_frame_is_refused_and_the_connection_goes_on() {
    let server = serve(|_| {});
    let mut socket = Socket::started(&server);
    let good = frame(1, &query("INSERT INTO k.t (p, t) VALUES (-1, 1)"));
    let changed = |at: usize, byte: u8| {
        let mut frame = good.clone();
        frame[at] = byte;
        frame
    };
    for (bad, complaint) in [
        (changed(0, 0x84), "marked as a response"),
        (changed(0, 3), "started with version 4"),
        (changed(1, 1), "chose no compression"),
        (changed(2, 0xFF), "negative"),
        (changed(4, 0x7F), "opcode"),
        (changed(9, 0x7F), "ends too early"),
        (changed(14, 0xFF), "UTF-8"),
        (changed(good.len() - 2, 99), "consistency"),
        (changed(good.len() - 1, 1), "ends too early"),
        (frame(1, &Command::Startup(vec![("CQL_VERSION", "3.0.0")])), "already"),
        (frame(1, &Command::Register(vec!["WEATHER"])), "WEATHER"),
    ] {
        let refusal = socket.refusal_of(&bad);
        assert!(refusal.code == PROTOCOL_ERROR && refusal.message.contains(complaint), "{refusal:?}");
        socket.assert_works();
    }
}

#[test]
fn startup_comes_first_and_must_make_sense() {
    let server = serve(|_| {});
    let mut socket = Socket::open(server.address());
    let zstd = vec![("CQL_VERSION", "3.0.0"), ("COMPRESSION", "zstd")];
    for command in [query("SELECT * FROM k.t"), Command::Startup(vec![]), Command::Startup(zstd)] {
        assert_eq!(socket.refusal_of(&frame(0, &command)).code, PROTOCOL_ERROR);
    }
    socket.send_bytes(&frame(0, &Command::Options));
    let Answer::Supported(options) = socket.receive().1 else { panic!() };
    assert!(options.contains(&("COMPRESSION".into(), vec!["lz4".into(), "snappy".into()])));
    socket.send_bytes(&frame(0, &Command::Startup(vec![("CQL_VERSION", "4.0.0"), ("UNKNOWN", "")])));
    assert!(matches!(socket.receive().1, Answer::Ready));
    socket.assert_works();
}

#[test]
fn errors_carry_cassandras_codes() {
    let server = serve(|_| {});
    let mut socket = Socket::started(&server);
    for (text, code) in [
        ("SELEC 1", 0x2000),
        ("SELECT * FROM k.absent", 0x2200),
        ("CREATE KEYSPACE c WITH replication = {'class': 'Absent'}", 0x2300),
        ("CREATE TABLE k.t (p int PRIMARY KEY)", 0x2400),
    ] {
        assert_eq!(socket.refusal_of(&frame(1, &query(text))).code, code, "{text}");
    }
    let refusal =
        socket.refusal_of(&frame(1, &Command::Run(StatementRef::Id(&[7; 16]), Parameters::default())));
    assert_eq!((refusal.code, refusal.unprepared_id), (0x2500, Some(vec![7; 16])));
}

#[test]
fn a_frame_may_arrive_a_byte_at_a_time() {
    let server = serve(|_| {});
    let mut socket = Socket::started(&server);
    frame(5, &query("SELECT count(*) FROM k.t")).iter().for_each(|byte| socket.send_bytes(&[*byte]));
    assert_eq!(integers(&socket.receive().1.into_reply().unwrap()), [0]);
}

#[test]
fn every_version_and_compression_carries_small_and_large_values() {
    let server = serve(|_| {});
    for version in [Version::V3, Version::V4, Version::V5] {
        for compression in [None, Some(Compression::Lz4), Some(Compression::Snappy)] {
            let options = ConnectOptions { version: Some(version), compression, ..patient() };
            if (version, compression) == (Version::V5, Some(Compression::Snappy)) {
                assert!(
                    Connection::open(server.address(), &options)
                        .err()
                        .unwrap()
                        .to_string()
                        .contains("use lz4")
                );
                continue;
            }
            let mut connection = Connection::open(server.address(), &options).unwrap();
            let insert = connection.prepare("INSERT INTO k.t (p, t, v) VALUES (1, 1, ?)").unwrap();
            for length in [3, 3000, 300_000] {
                let blob: Vec<u8> = (0..length).map(|index: u32| (index * 7 / 5) as u8).collect();
                connection.execute(&insert, Parameters::with(ValueBuffer::of(&[&blob]).values())).unwrap();
                let reply = connection.run("SELECT v FROM k.t WHERE p = 1").unwrap();
                assert!(reply.rows().eq([[Some(&blob[..])]]));
            }
        }
    }
}

#[test]
fn mutated_requests_get_one_answer_each_and_no_server_error() {
    let server = serve(|_| {});
    let insert = connect(&server).prepare("INSERT INTO k.t (p, t, v) VALUES (1, ?, ?)").unwrap();
    let buffer = ValueBuffer::of(&[&[0, 0, 0, 1], b"value"]);
    let (source, values) = (StatementRef::Id(&insert.id), buffer.values());
    let paged =
        Parameters { page_size: Some(2), paging_state: Some(b"forged paging state"), ..Default::default() };
    let corpus = [
        Command::Run(source, Parameters { timestamp: Some(5), ..Parameters::with(values) }),
        Command::Run(StatementRef::Text("SELECT t, v FROM k.t WHERE p = 1 AND t > 0 LIMIT 5"), paged),
        Command::Batch(BatchKind::Logged, vec![BatchItem { source, values }; 2], Parameters::default()),
        Command::Prepare("UPDATE k.t SET v = :v WHERE p = 1 AND t IN (1, 2)", None),
    ];
    let mut socket = Socket::started(&server);
    let mut rng = fastrand::Rng::with_seed(1);
    for stream in 0..3000 {
        let mut bytes = frame(stream, rng.choice(&corpus).unwrap());
        let at = rng.usize(HEADER_BYTES..bytes.len());
        bytes[at] = *rng.choice(b"\0\x01\x7F\xFE\xFF(' 9").unwrap();
        socket.send_bytes(&bytes);
        let (header, answer) = socket.receive();
        assert_eq!(header.stream, stream);
        assert!(!matches!(answer, Answer::Refused(Refusal { code: 0, .. })), "{answer:?} to {bytes:?}");
    }
}
