//! A database to test on, with results as text.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lastn::unstable::env::{Clock, Env, SimClock, SimDisk, UnixMicros};
use lastn::unstable::session::{self, Bound, Outcome, Page, RawSession, Request, Response, Settings, Store};
use lastn::unstable::storage::{EngineOptions, ReadStats, Sizes, SyncMode};
use lastn::unstable::types;
use lastn::{Database, Error, ErrorKind, Result};

/// 2026-01-01.
pub const START_MILLIS: i64 = 1_767_225_600_000;
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);
pub const HOURLY: &str =
    "compaction = {'class': 'TimeWindowCompactionStrategy', 'compaction_window_unit': 'HOURS'}";

/// Its session uses the keyspace `ks`.
pub struct Db {
    pub database: Database,
    pub store: Arc<Store>,
    pub session: RawSession,
    pub clock: Arc<SimClock>,
    pub disk: SimDisk,
    options: EngineOptions,
}

/// A session that has logged in, or not.
pub trait Cql {
    fn raw(&self) -> &RawSession;

    fn attempt(&self, statement: &str) -> Result<Response> {
        self.raw().query(statement, &request(&[]))
    }

    #[track_caller]
    fn run(&self, statement: &str) -> Response {
        match self.attempt(statement) {
            Ok(response) => response,
            Err(error) => panic!("{statement}: {error}"),
        }
    }

    /// Each row's values, with commas between them.
    #[track_caller]
    fn rows(&self, query: &str) -> Vec<String> {
        texts(&page(self.run(query)))
    }

    #[track_caller]
    fn cost(&self, query: &str) -> ReadStats {
        self.run(query).counters.expect("a SELECT has counters")
    }

    #[track_caller]
    fn error(&self, statement: &str) -> Error {
        match self.attempt(statement) {
            Ok(_) => panic!("{statement:.200} was accepted"),
            Err(error) => error,
        }
    }

    #[track_caller]
    fn refuses(&self, statement: &str, kind: ErrorKind, words: &str) {
        let error = self.error(statement);
        assert!(error.kind() == kind && error.to_string().contains(words), "{statement:.200}: {error:?}");
    }

    /// One page, and how to get the next.
    fn page_of(
        &self,
        query: &str,
        size: u32,
        after: Option<&[u8]>,
    ) -> Result<(Vec<String>, Option<Vec<u8>>)> {
        let request = Request { page_size: Some(size), paging_state: after, ..request(&[]) };
        let page = page(self.raw().query(query, &request)?);
        Ok((texts(&page), page.paging_state))
    }

    /// Runs `between` after every page but the last.
    fn pages(&self, query: &str, size: u32, mut between: impl FnMut()) -> Vec<Vec<String>> {
        let (mut pages, mut state) = (Vec::new(), None);
        loop {
            let (rows, next) = self
                .page_of(query, size, state.as_deref())
                .unwrap_or_else(|error| panic!("{query}: {error}"));
            assert!(rows.len() <= size as usize, "{query}");
            pages.push(rows);
            state = next;
            if state.is_none() {
                return pages;
            }
            between();
        }
    }

    /// The activities of a statement's trace.
    fn trace(&self, statement: &str) -> Vec<String> {
        let id = self
            .raw()
            .query(statement, &Request { tracing: true, ..request(&[]) })
            .unwrap()
            .trace_id
            .unwrap();
        let events = self.rows(&format!(
            "SELECT activity FROM system_traces.events WHERE session_id = {}",
            uuid::Uuid::from_bytes(id)
        ));
        events.iter().map(|quoted| quoted.trim_matches('\'').to_owned()).collect()
    }
}

impl Cql for RawSession {
    fn raw(&self) -> &RawSession {
        self
    }
}

impl Cql for Db {
    fn raw(&self) -> &RawSession {
        &self.session
    }
}

impl Db {
    pub fn new() -> Self {
        Self::with(EngineOptions::default().sizes, Settings::default())
    }

    /// With many blocks and files from a few rows.
    pub fn tiny() -> Self {
        Self::with(Sizes::TINY, Settings::default())
    }

    pub fn with(sizes: Sizes, settings: Settings) -> Self {
        let clock = Arc::new(SimClock::at(UnixMicros(START_MILLIS * 1000)));
        Self::open(SimDisk::default(), clock, options(sizes), settings).unwrap()
    }

    pub fn open(
        disk: SimDisk,
        clock: Arc<SimClock>,
        options: EngineOptions,
        settings: Settings,
    ) -> Result<Self> {
        let env = Env { disk: Arc::new(disk.clone()), clock: clock.clone() };
        let settings = Settings { timezone: jiff::tz::TimeZone::UTC, ..settings };
        let database = session::open_with(Path::new("/data"), env, options.clone(), settings)?;
        let store = session::store(&database).clone();
        let db = Self { session: RawSession::new(&store, None, None), database, store, clock, disk, options };
        db.attempt("CREATE KEYSPACE IF NOT EXISTS ks WITH replication = {'class': 'SimpleStrategy'}")?;
        db.run("USE ks");
        Ok(db)
    }

    pub fn restart(self) -> Self {
        self.restart_after(|clock| clock.advance(Duration::from_secs(1)))
    }

    pub fn restart_after(self, meanwhile: impl FnOnce(&SimClock)) -> Self {
        let Self { database, store, session, clock, disk, options } = self;
        drop((database, store, session));
        meanwhile(&clock);
        Self::open(disk, clock, options, Settings::default()).unwrap()
    }

    /// Starts again with only what was synced.
    pub fn after_power_loss(self, meanwhile: impl FnOnce(&SimClock)) -> Self {
        let disk = self.disk.after_power_loss(0);
        Self { disk, ..self }.restart_after(meanwhile)
    }

    pub fn connect(&self) -> RawSession {
        let session = RawSession::new(&self.store, None, None);
        session.run("USE ks");
        session
    }

    pub fn now_millis(&self) -> i64 {
        self.clock.now().0 / 1000
    }

    /// Does the background work that is due.
    pub fn maintain(&self) {
        self.store.catch_up_rollups().unwrap();
        self.store.engine().maintain().unwrap();
    }

    /// Runs a statement whose markers are all `int`s, once for each set of values.
    pub fn load<const N: usize>(&self, statement: &str, rows: impl IntoIterator<Item = [i32; N]>) {
        let id = self.session.prepare(statement).unwrap().metadata.id;
        for row in rows {
            let bytes = row.map(i32::to_be_bytes);
            self.session.execute(&id, &request(&bytes.each_ref().map(|bytes| Bound::Value(bytes)))).unwrap();
        }
    }

    /// Checks before a flush, after it and after a compaction. The check is told whether SSTables hold the rows.
    pub fn at_every_stage(&self, check: impl Fn(bool)) {
        check(false);
        self.run("FLUSH");
        check(true);
        self.run("COMPACT");
        check(true);
    }
}

pub fn options(sizes: Sizes) -> EngineOptions {
    let sync = SyncMode::Periodic;
    EngineOptions { background: false, sync, sizes, memtable_bytes: 1 << 30, ..EngineOptions::default() }
}

pub fn request<'a>(values: &'a [Bound<'a>]) -> Request<'a> {
    Request { values, may_block: true, ..Request::default() }
}

#[track_caller]
pub fn page(response: Response) -> Page {
    match response.outcome {
        Outcome::Rows(page) => page,
        other => panic!("no rows, but {other:?}"),
    }
}

pub fn texts(page: &Page) -> Vec<String> {
    let mut values = types::fields(&page.data);
    let row = |_| {
        let typed = page.columns.specs.iter().zip(&mut values);
        typed
            .map(|(spec, value)| value.map_or("null".into(), |it| spec.data_type.to_literal(it)))
            .collect::<Vec<_>>()
            .join(",")
    };
    (0..page.row_count).map(row).collect()
}

/// The seeds of a random test: `LASTN_TEST_SEEDS=100..5000` asks for others.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let asked = std::env::var("LASTN_TEST_SEEDS").ok().map(|range| {
        let (from, to) = range.split_once("..").expect("a range such as 0..1000");
        from.parse().unwrap()..to.parse().unwrap()
    });
    asked.unwrap_or(0..usual)
}

/// The statements in the `sql` blocks of a page of the manual.
pub fn examples(page: &str) -> Vec<String> {
    let blocks = page.split("```sql").skip(1);
    let script: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    lastn::unstable::cql::split(&script)
        .statements
        .into_iter()
        .map(|(_, statement)| statement.into())
        .collect()
}
