use std::sync::Arc;

use fastrand::Rng;

use super::*;
use crate::cql::BatchKind;
use crate::error::{self, ErrorKind, Result};
use crate::query::{Bound, ColumnSpec, ColumnSpecs, Outcome, Page, Response, StatementRef};
use crate::types::{DataType, UserType};

const MAX_BYTES: usize = 1 << 20;

fn links() -> impl Iterator<Item = Link> {
    let compressions = [None, Some(Compression::Lz4), Some(Compression::Snappy)];
    [Version::V3, Version::V4, Version::V5]
        .into_iter()
        .flat_map(move |version| compressions.map(|compression| Link { version, compression }))
        .filter(|link| !link.has_segments() || link.compression != Some(Compression::Snappy))
}

fn for_each_command(link: Link, mut visit: impl FnMut(Command)) {
    let keyspace = link.has_segments().then_some("ks");
    let long = "SELECT ".repeat(100);
    let plain: ValueBuffer = [Bound::Value(b"x"), Bound::Null, Bound::Unset].into_iter().collect();
    let mut named = ValueBuffer::default();
    named.push_named("a", Bound::Value(b""));
    let full = Parameters {
        consistency: Consistency::from_name("quorum").unwrap(),
        values: named.values(),
        skip_metadata: true,
        page_size: Some(7),
        paging_state: Some(b"state"),
        serial_consistency: Consistency::from_name("serial"),
        timestamp: Some(-5),
        keyspace,
        now_seconds: keyspace.map(|_| 99),
        result_metadata_id: &[],
        tracing: true,
    };
    let items = [StatementRef::Text("INSERT"), StatementRef::Id(b"id")]
        .map(|source| BatchItem { source, values: plain.values() });
    [
        Command::Options,
        Command::Startup(vec![("CQL_VERSION", "3.0.0")]),
        Command::LogIn(b"\0a\0b"),
        Command::Register(vec!["SCHEMA_CHANGE"]),
        Command::Prepare(&long, keyspace),
        Command::Run(StatementRef::Text(&long), full),
        Command::Run(
            StatementRef::Id(b"id"),
            Parameters {
                result_metadata_id: keyspace.unwrap_or("").as_bytes(),
                ..Parameters::with(plain.values())
            },
        ),
        Command::Batch(
            BatchKind::Counter,
            items.into(),
            Parameters { timestamp: Some(1), ..Parameters::default() },
        ),
    ]
    .into_iter()
    .for_each(&mut visit);
}

fn rows() -> Response {
    let fields =
        vec![("d".into(), DataType::Duration), ("t".into(), DataType::Tuple([DataType::Date].into()))];
    let definition = Arc::new(UserType { keyspace: "k".into(), name: "u".into(), fields });
    let nested = DataType::map(DataType::Text, DataType::User { definition, frozen: true }, false);
    let nested = DataType::Tuple([DataType::vector(nested.clone().freeze(), 2), nested.freeze()].into());
    let specs = [DataType::TinyInt, nested].map(|data_type| ColumnSpec {
        keyspace: "k".into(),
        table: "t".into(),
        name: "c".into(),
        data_type,
    });
    let page = Page {
        columns: Arc::new(ColumnSpecs { specs: specs.into(), ..ColumnSpecs::default() }),
        row_count: 100,
        data: crate::types::pack_fields([Some([1]), None]).repeat(100),
        paging_state: Some(b"next".into()),
    };
    Response {
        warnings: vec!["careful".into()],
        trace_id: Some([7; 16]),
        outcome: Outcome::Rows(page),
        receipt: None,
        counters: None,
        memory: Default::default(),
        next_write: None,
    }
}

/// Decodes a frame from either side, and describes it.
fn describe(link: Link, frame: &[u8]) -> Result<String> {
    let header = Header::peek(frame)?.ok_or_else(|| error::protocol("no header"))?;
    let body = link.plain_body(&header, &frame[HEADER_BYTES..], MAX_BYTES)?;
    if header.from_server {
        return Answer::decode(&header, &body).map(|answer| format!("{answer:?}"));
    }
    let command = Command::decode(&header, &body)?;
    if let Command::Run(_, Parameters { values, .. }) = command {
        assert_eq!(values.iter(link.version).count(), usize::from(values.count));
    }
    Ok(format!("{command:?}"))
}

#[test]
fn commands_come_back_as_sent() {
    for link in links() {
        for_each_command(link, |command| {
            let mut frame = Vec::new();
            command.encode(link, 300, &mut frame);
            let header = Header::peek(&frame).unwrap().unwrap();
            assert_eq!((header.stream, header.frame_bytes()), (300, frame.len()));
            assert_eq!(describe(link, &frame).unwrap(), format!("{command:?}"));
        });
    }
}

#[test]
fn rows_come_back_as_sent() {
    let sent = rows();
    let Outcome::Rows(page) = &sent.outcome else { unreachable!() };
    for link in links() {
        let mut frame = Vec::new();
        link.write_result(&mut frame, 1, &sent, &Parameters::default());
        assert_eq!(frame.len() < page.data.len(), link.compression.is_some() && !link.has_segments());
        let header = Header::peek(&frame).unwrap().unwrap();
        let body = link.plain_body(&header, &frame[HEADER_BYTES..], MAX_BYTES).unwrap();
        let reply = Answer::decode(&header, &body).unwrap().into_reply().unwrap();
        assert_eq!(reply.page().unwrap().columns.specs, page.columns.specs);
        assert_eq!(reply.rows().collect::<Vec<_>>(), vec![[Some(&[1][..]), None]; 100]);
        assert_eq!((reply.paging_state(), reply.trace_id), (Some(&b"next"[..]), sent.trace_id));
        assert_eq!(reply.warnings.is_empty(), link.version == Version::V3);
    }
}

#[test]
fn decompression_is_bounded() {
    for link in links().filter(|link| link.compression.is_some() && !link.has_segments()) {
        let mut frame = Vec::new();
        Command::Prepare(&" ".repeat(MAX_BYTES), None).encode(link, 0, &mut frame);
        assert_eq!(describe(link, &frame).unwrap_err().kind(), ErrorKind::Invalid);
    }
}

fn to_segments(link: Link, mut frames: &[u8]) -> Vec<u8> {
    let (mut writer, mut out) = (SegmentWriter::new(link.compression), Vec::new());
    while !frames.is_empty() {
        frames = &frames[writer.write(frames, &mut out)..];
    }
    out
}

/// The payloads of the whole segments.
fn from_segments(link: Link, mut input: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut payloads = Vec::new();
    while let Some(size) = read_segment(input, link.compression, |payload| payloads.push(payload.to_vec()))? {
        assert_eq!(segment_bytes(input, link.compression)?, size);
        input = &input[size..];
    }
    Ok(payloads)
}

#[test]
fn a_segment_has_whole_frames_or_a_part_of_one() {
    for link in links().filter(|link| link.has_segments()) {
        let mut frames = Vec::new();
        // With the header and the two integers of a PREPARE, a frame is 17 bytes longer than its text.
        for length in [100, 131_054, 131_055, 70_000, 70_000, 0, 300_000, 5] {
            Command::Prepare(&"x".repeat(length), None).encode(link, 1, &mut frames);
        }
        let segments = to_segments(link, &frames);
        assert_eq!(segments.len() < frames.len() / 10, link.compression.is_some());
        let payloads = from_segments(link, &segments).unwrap();
        let lengths = Vec::from_iter(payloads.iter().map(Vec::len));
        assert_eq!(lengths, [117, 131_071, 131_071, 1, 70_017, 70_034, 131_071, 131_071, 37_875, 22]);
        assert_eq!(payloads.concat(), frames);
    }
}

#[test]
fn no_flipped_bit_gets_through_a_segment() {
    for link in links().filter(|link| link.has_segments()) {
        let mut frame = Vec::new();
        link.write_result(&mut frame, 1, &rows(), &Parameters::default());
        let segment = to_segments(link, &frame);
        for bit in 0..8 * segment.len() {
            let mut damaged = segment.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(from_segments(link, &damaged).unwrap_err().kind(), ErrorKind::Protocol);
        }
    }
}

/// Set `FUZZ_SECONDS` to go on for longer.
#[test]
fn mutated_frames_never_panic() {
    let mut corpus = Vec::new();
    for link in links() {
        let mut add = |write: &dyn Fn(&mut Vec<u8>)| {
            let mut frame = Vec::new();
            write(&mut frame);
            corpus.push((link, frame.clone(), false));
            corpus.extend(link.has_segments().then(|| (link, to_segments(link, &frame), true)));
        };
        for_each_command(link, |command| add(&|out| command.encode(link, 1, out)));
        add(&|out| {
            link.write_result(
                out,
                1,
                &rows(),
                &Parameters { result_metadata_id: b"other", ..Parameters::default() },
            )
        });
        add(&|out| link.write_supported(out, 1));
        add(&|out| link.write_error(out, 1, &error::new(ErrorKind::Unprepared, "again")));
    }
    let seconds = std::env::var("FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let started = std::time::Instant::now();
    let mut accepted = 0;
    for seed in (0..).take_while(|seed| *seed < 50_000 || started.elapsed().as_secs() < seconds) {
        let mut rng = Rng::with_seed(seed);
        let (link, mut frame, is_segment) = rng.choice(&corpus).unwrap().clone();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..=frame.len());
            let other = &rng.choice(&corpus).unwrap().1;
            let (removed, inserted) = match rng.u8(..4) {
                0 => (1, vec![rng.u8(..)]),
                1 => {
                    (4, rng.choice([0, -1, -2, -3, 0xFFFF, i32::MAX, i32::MIN]).unwrap().to_be_bytes().into())
                }
                2 => (rng.usize(..40), vec![]),
                _ => (0, other.iter().copied().skip(rng.usize(..other.len())).take(20).collect()),
            };
            frame.splice(at..frame.len().min(at + removed), inserted);
        }
        let decoded = std::panic::catch_unwind(|| match is_segment {
            true => from_segments(link, &with_valid_checksums(link, &frame))
                .is_ok_and(|it| describe(link, &it.concat()).is_ok()),
            false => describe(link, &frame).is_ok(),
        });
        accepted += u64::from(decoded.unwrap_or_else(|_| panic!("seed {seed}")));
    }
    assert!(accepted > 1000, "the mutations are too coarse to reach far into the decoder");
}

/// Lets a mutation of a segment reach what lies behind its checksums.
fn with_valid_checksums(link: Link, segment: &[u8]) -> Vec<u8> {
    let (size, mut segment) = (segment::header_bytes(link.compression.is_some()), segment.to_vec());
    segment.resize(segment.len().max(size + 3), 0);
    let crc = segment::header_crc(&segment[..size]);
    segment[size..size + 3].copy_from_slice(&crc);
    segment.resize(segment_bytes(&segment, link.compression).unwrap() - 4, 0);
    segment.extend(segment::payload_crc(&segment[size + 3..]));
    segment
}
