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
    [Version::V3, Version::V4]
        .into_iter()
        .flat_map(move |version| compressions.map(|compression| Link { version, compression }))
}

fn for_each_command(mut visit: impl FnMut(Command)) {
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
        tracing: true,
    };
    let items = [StatementRef::Text("INSERT"), StatementRef::Id(b"id")]
        .map(|source| BatchItem { source, values: plain.values() });
    [
        Command::Options,
        Command::Startup(vec![("CQL_VERSION", "3.0.0")]),
        Command::LogIn(b"\0a\0b"),
        Command::Register(vec!["SCHEMA_CHANGE"]),
        Command::Prepare(&long),
        Command::Run(StatementRef::Text(&long), full),
        Command::Run(StatementRef::Id(b"id"), Parameters::with(plain.values())),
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
        log_position: None,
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
        for_each_command(|command| {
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
        link.write_result(&mut frame, 1, &sent);
        assert_eq!(frame.len() < page.data.len(), link.compression.is_some());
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
    for link in links().filter(|link| link.compression.is_some()) {
        let mut frame = Vec::new();
        Command::Prepare(&" ".repeat(MAX_BYTES)).encode(link, 0, &mut frame);
        assert_eq!(describe(link, &frame).unwrap_err().kind(), ErrorKind::Invalid);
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
            corpus.push((link, frame));
        };
        for_each_command(|command| add(&|out| command.encode(link, 1, out)));
        add(&|out| link.write_result(out, 1, &rows()));
        add(&|out| link.write_supported(out, 1));
        add(&|out| link.write_error(out, 1, &error::new(ErrorKind::Unprepared, "again")));
    }
    let seconds = std::env::var("FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let started = std::time::Instant::now();
    let mut accepted = 0;
    for seed in (0..).take_while(|seed| *seed < 50_000 || started.elapsed().as_secs() < seconds) {
        let mut rng = Rng::with_seed(seed);
        let (link, mut frame) = rng.choice(&corpus).unwrap().clone();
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
        let decoded = std::panic::catch_unwind(|| describe(link, &frame).is_ok());
        accepted += u64::from(decoded.unwrap_or_else(|_| panic!("seed {seed}")));
    }
    assert!(accepted > 1000, "the mutations are too coarse to reach far into the decoder");
}
