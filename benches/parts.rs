//! The hot parts. `cargo bench -- WORD` runs those whose name has the word.
//!
//! Block decode and merge cost what their scans take beyond the scan of cached blocks.

use std::hint::black_box;
use std::time::{Duration, Instant};

use lastn::unstable::protocol::{Command, HEADER_BYTES, Header, Link, Parameters, ValueBuffer};
use lastn::unstable::session::{self, Bound, Outcome, RawSession, Request, Response, StatementRef};
use lastn::unstable::{cql, types};
use lastn::{Database, Options};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LATEST_10: &str = "SELECT * FROM k.t WHERE sensor = 1 LIMIT 10";
const INSERT: &str = "INSERT INTO k.t (sensor, ts, status, value, note) VALUES (?, ?, ?, ?, ?)";
const STORED_ROWS: u64 = 80_000;

/// Prints the best of five rounds. A call of what `prepare` returns does `units` of work.
fn time<T, F: FnMut() -> T>(name: &str, (units, unit): (u64, &str), prepare: impl FnOnce() -> F) {
    let mut words = std::env::args().skip(1).filter(|word| !word.starts_with('-'));
    if words.next().is_some_and(|word| !name.contains(&word)) {
        return;
    }
    let mut work = prepare();
    let round = |_| {
        let (started, mut calls) = (Instant::now(), 0);
        // The clock is read ever more seldom, so that it costs nothing beside even the shortest work.
        while started.elapsed() < Duration::from_millis(200) {
            let more = calls / 4 + 1;
            (0..more).for_each(|_| drop(black_box(work())));
            calls += more;
        }
        started.elapsed().as_secs_f64() * 1e9 / (calls * units) as f64
    };
    println!("{name:<40} {:>9.1} ns a {unit}", (0..5).map(round).fold(f64::INFINITY, f64::min));
}

/// A table of readings in a temporary store.
struct Table {
    session: RawSession,
    insert: [u8; 16],
    _directory: tempfile::TempDir,
}

impl Table {
    fn new(cache_bytes: usize) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut options = Options::default();
        (options.sync_writes, options.cache_bytes) = (false, cache_bytes);
        let session = session::RawSession::new(
            session::store(&Database::open_with(&directory, options).unwrap()),
            None,
            None,
        );
        for text in [
            "CREATE KEYSPACE k WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}",
            "CREATE TABLE k.t (sensor int, ts timestamp, status int, value double, note text, \
             PRIMARY KEY (sensor, ts)) WITH CLUSTERING ORDER BY (ts DESC) \
             AND compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': 'false'}",
        ] {
            session.query(text, &request(&[])).unwrap();
        }
        Self { insert: session.prepare(INSERT).unwrap().metadata.id, session, _directory: directory }
    }

    /// One partition, whose rows are dealt in turn to so many SSTables.
    fn stored(cache_bytes: usize, sstables: u64) -> Self {
        let table = Self::new(cache_bytes);
        for first in 0..sstables {
            (first..STORED_ROWS).step_by(sstables as usize).for_each(|number| table.insert(1, number));
            table.session.query("FLUSH k.t", &request(&[])).unwrap();
        }
        table
    }

    fn insert(&self, sensor: i32, number: u64) {
        let (value, note) =
            (number as f64 % 9973.0 / 100.0, ["GET /items", "POST /orders", "GET /"][number as usize % 3]);
        let values: [&[u8]; 5] = [
            &sensor.to_be_bytes(),
            &number.to_be_bytes(),
            &200i32.to_be_bytes(),
            &value.to_be_bytes(),
            note.as_bytes(),
        ];
        self.session.execute(&self.insert, &request(&values.map(Bound::Value))).unwrap();
    }

    fn reader(self, text: &str, rows: u64) -> impl FnMut() -> Response + use<> {
        let id = self.session.prepare(text).unwrap().metadata.id;
        move || {
            // Borrowed whole, so that the directory lasts as long as the closure.
            let table = &self;
            let response = table.session.execute(&id, &request(&[])).unwrap();
            assert!(matches!(&response.outcome, Outcome::Rows(page) if u64::from(page.row_count) == rows));
            response
        }
    }
}

fn request<'a>(values: &'a [Bound<'a>]) -> Request<'a> {
    Request { values, may_block: true, ..Request::default() }
}

fn main() {
    const LARGE_CACHE: usize = 256 << 20;
    time("log append and memtable insert", (1, "row"), || {
        let (table, mut number) = (Table::new(LARGE_CACHE), 0);
        move || {
            number += 1;
            table.insert((number % 1000) as i32, number);
        }
    });
    for (name, cache_bytes, sstables) in [
        ("scan of cached blocks", LARGE_CACHE, 1),
        ("scan with block decode", 64 << 10, 1),
        ("scan with a merge of 8 SSTables", LARGE_CACHE, 8),
    ] {
        time(name, (STORED_ROWS, "row"), || {
            Table::stored(cache_bytes, sstables).reader("SELECT * FROM k.t", STORED_ROWS)
        });
    }
    time("latest 10", (1, "query"), || Table::stored(LARGE_CACHE, 1).reader(LATEST_10, 10));
    time("parse a SELECT", (1, "statement"), || || cql::parse(black_box(LATEST_10)).unwrap());
    time("parse an INSERT", (1, "statement"), || || cql::parse(black_box(INSERT)).unwrap());
    time("decode an EXECUTE frame", (1, "frame"), || {
        let (mut frame, values) = (Vec::new(), ValueBuffer::of(&[&[7; 8][..]; 5]));
        Command::Run(StatementRef::Id(&[1; 16]), Parameters::with(values.values())).encode(
            Link::default(),
            1,
            &mut frame,
        );
        move || {
            let header = Header::peek(black_box(&frame)).unwrap().unwrap();
            drop(black_box(Command::decode(&header, &frame[HEADER_BYTES..]).unwrap()));
        }
    });
    time("encode a frame of 10 rows", (1, "frame"), || {
        let (response, mut out) = (Table::stored(LARGE_CACHE, 1).reader(LATEST_10, 10)(), Vec::new());
        move || {
            out.clear();
            Link::default().write_result(black_box(&mut out), 1, &response, &Default::default());
        }
    });
    time("key form of a timestamp", (1, "key"), || {
        || black_box(&types::DataType::Timestamp).key(black_box(&[1; 8]))
    });
    time("token of a UUID", (1, "key"), || || types::token(black_box(&[1; 16])));
}
