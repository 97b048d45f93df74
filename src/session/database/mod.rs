//! The stable API: a database in the caller's own process.

mod rows;
mod tail;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use smallvec::SmallVec;

pub use self::rows::{Row, Rows};
pub use self::tail::Tail;
use super::{Bound, Outcome, Prepared, RawSession, Request, Response, Settings, Store, TAIL_WAIT};
use crate::cluster::ClusterOptions;
use crate::env::Env;
use crate::error::{self, Result};
use crate::storage::{EngineOptions, SyncMode};
use crate::types::Value;

const PAGE_ROWS: u32 = 5000;
const PLANS_MAX: usize = 512;
/// A longer statement has its values written out, and will not come again.
const PLANNED_TEXT_BYTES_MAX: usize = 16 << 10;

/// How a [`Database`] is opened. Start from the default, and set what should differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Whether a write waits for an fsync. If not, it survives a crash of the process, and a power
    /// loss can take the last second or so. The default is true.
    ///
    /// When it is false, the log is mapped into memory on ext4 and XFS.
    pub sync_writes: bool,
    /// The memory for rows that are not yet in an SSTable.
    pub memtable_bytes: usize,
    /// The memory for blocks that were read.
    pub cache_bytes: usize,
    /// How long each page of a query may take.
    pub query_timeout: Duration,
    /// The memory that all running statements share, for groups, sorts, large pages and large values.
    pub query_memory_bytes: usize,
    /// The zone of a time that names none, such as `Europe/Lisbon`. The default is the machine's.
    pub timezone: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        let EngineOptions { memtable_bytes, cache_bytes, .. } = EngineOptions::default();
        let Settings { query_timeout, query_memory_bytes, .. } = Settings::default();
        Self {
            sync_writes: true,
            memtable_bytes,
            cache_bytes,
            query_timeout,
            query_memory_bytes,
            timezone: None,
        }
    }
}

/// A store in a directory, which one process at a time may open.
///
/// Clones share it. It closes when the last of them, and of their sessions and rows, is dropped.
///
/// ```
/// use lastn::{Database, Value};
///
/// # let directory = tempfile::tempdir().unwrap();
/// let session = Database::open(&directory)?.session();
/// session.execute("CREATE KEYSPACE app WITH replication = {'class': 'SimpleStrategy'}", &[])?;
/// session.execute("CREATE TABLE app.readings (sensor int, at timestamp, value double, PRIMARY KEY (sensor, at))", &[])?;
/// for minute in 0..100 {
///     let values = [(minute % 3).into(), Value::Timestamp(minute * 60_000), (minute as f64).into()];
///     session.execute("INSERT INTO app.readings (sensor, at, value) VALUES (?, ?, ?)", &values)?;
/// }
///
/// // The latest two of all sensors.
/// let mut latest = Vec::new();
/// for row in session.execute("SELECT sensor, value FROM app.readings ORDER BY at DESC LIMIT ?", &[2.into()])? {
///     let row = row?;
///     latest.push((row.get::<i32>(0)?, row.get_named::<f64>("value")?));
/// }
/// assert_eq!(latest, [(0, 99.0), (2, 98.0)]);
/// # Ok::<(), lastn::Error>(())
/// ```
#[derive(Clone)]
pub struct Database(Arc<Store>);

impl Database {
    /// Opens the store in this directory, or makes one there.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(directory, Options::default())
    }

    /// Like [`Database::open`], with options.
    pub fn open_with(directory: impl AsRef<Path>, options: Options) -> Result<Self> {
        let Options { sync_writes, memtable_bytes, cache_bytes, query_timeout, query_memory_bytes, timezone } =
            options;
        let timezone =
            timezone.map_or(Ok(TimeZone::system()), |name| TimeZone::get(&name)).map_err(error::config)?;
        let sync = if sync_writes { SyncMode::Group } else { SyncMode::Mapped };
        let engine = EngineOptions { sync, memtable_bytes, cache_bytes, ..EngineOptions::default() };
        open_with(
            directory.as_ref(),
            Env::real(),
            engine,
            Settings { timezone, query_timeout, query_memory_bytes, ..Settings::default() },
        )
    }

    /// A new session, with no keyspace in use and every permission.
    pub fn session(&self) -> Session {
        Session(Arc::new(Embedded { raw: RawSession::new(&self.0, None, None), plans: Mutex::default() }))
    }
}

/// Opens a database on any disk and clock.
pub fn open_with(directory: &Path, env: Env, options: EngineOptions, settings: Settings) -> Result<Database> {
    Ok(Database(Store::open(directory, env, options, settings)?.into()))
}

/// Opens a node of a cluster. It has no shards until it joins.
pub fn open_in_cluster(
    directory: &Path,
    env: Env,
    options: EngineOptions,
    settings: Settings,
    cluster: &ClusterOptions,
) -> Result<Database> {
    Ok(Database(Store::open_in_cluster(directory, env, options, settings, cluster)?.into()))
}

pub fn store(database: &Database) -> &Arc<Store> {
    &database.0
}

/// Runs statements, and remembers the keyspace of `USE`. Threads may share one, but run faster with
/// one each.
pub struct Session(Arc<Embedded>);

/// Aligned so that the locks of two sessions never share a cache line.
#[repr(align(128))]
struct Embedded {
    raw: RawSession,
    plans: Mutex<HashMap<Box<str>, Arc<Prepared>>>,
}

/// Where the next page of a query comes from.
struct Continuation {
    session: Arc<Embedded>,
    prepared: Arc<Prepared>,
    values: Vec<Value>,
}

impl Session {
    /// Runs one statement, with a value for each marker. A write returns once it is logged. A query
    /// reads its rows a page at a time, as they are taken. The rows of a `TAIL` never end, and taking one waits for it.
    ///
    /// The plan is kept, so to run a statement often, bind its values and keep its text the same.
    pub fn execute(&self, statement: &str, values: &[Value]) -> Result<Rows> {
        let prepared = self.0.plan(statement)?;
        let response = self.0.run(&prepared, values, None)?;
        if let Outcome::SetKeyspace(_) = response.outcome {
            self.0.plans.lock().clear();
        }
        Ok(Rows::new(response, || Continuation { session: self.0.clone(), prepared, values: values.into() }))
    }
}

impl Embedded {
    #[inline]
    fn plan(&self, statement: &str) -> Result<Arc<Prepared>> {
        let known = self.plans.lock().get(statement).filter(|known| self.raw.is_current(known)).cloned();
        known.map_or_else(|| Ok(self.keep(self.raw.plan_waiting(statement)?)), Ok)
    }

    fn keep(&self, prepared: Prepared) -> Arc<Prepared> {
        let (prepared, mut plans) = (Arc::new(prepared), self.plans.lock());
        // The plans of an earlier schema would keep it alive.
        if plans.len() >= PLANS_MAX || plans.values().next().is_some_and(|any| !self.raw.is_current(any)) {
            plans.clear();
        }
        if prepared.text.len() <= PLANNED_TEXT_BYTES_MAX {
            plans.insert((*prepared.text).into(), prepared.clone());
        }
        prepared
    }

    fn run(&self, prepared: &Prepared, values: &[Value], paging_state: Option<&[u8]>) -> Result<Response> {
        let (store, variables) = (&self.raw.store, &prepared.metadata.variables.specs);
        prepared.check_value_count(values.len())?;
        let mut bytes = Vec::with_capacity(32 * values.len());
        let mut ends: SmallVec<[usize; 16]> = SmallVec::new();
        for (value, variable) in values.iter().zip(variables) {
            if !matches!(value, Value::Null | Value::Unset) {
                let written = variable.data_type.write_value(value, &store.settings().timezone, &mut bytes);
                written.map_err(|cause| {
                    error::invalid(format_args!("bad value for {}: {cause}", variable.name))
                })?;
            }
            ends.push(bytes.len());
        }
        let mut start = 0;
        let bound = values.iter().zip(ends).map(|(value, end)| match value {
            Value::Null => Bound::Null,
            Value::Unset => Bound::Unset,
            _ => Bound::Value(&bytes[std::mem::replace(&mut start, end)..end]),
        });
        let values: SmallVec<[Bound; 16]> = bound.collect();
        let request = Request {
            values: &values,
            page_size: Some(PAGE_ROWS),
            paging_state,
            may_block: true,
            ..Request::default()
        };
        let (mut response, mut started) = (self.raw.run_prepared(prepared, &request)?, None);
        while let Some(next_write) = &response.next_write
            && let Some(left) = TAIL_WAIT.checked_sub(started.get_or_insert_with(Instant::now).elapsed())
        {
            store.wait_for_write(next_write, left)?;
            response = self
                .raw
                .run_prepared(prepared, &Request { paging_state: response.paging_state(), ..request })?;
        }
        response.receipt.take().map_or(Ok(()), |receipt| store.wait(receipt))?;
        Ok(response)
    }
}

impl Continuation {
    /// Keeps the first page's plan, so every page has the same columns.
    pub fn fetch(&self, paging_state: &[u8]) -> Result<Response> {
        self.session.run(&self.prepared, &self.values, Some(paging_state))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database").finish_non_exhaustive()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
