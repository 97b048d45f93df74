//! Collects events into a batch of rows, dead letters and offsets, which is written atomically.
//!
//! A row's write time is the event's timestamp, raised if needed to one microsecond past that of the event
//! before it in its partition. So the later event wins, and a replay writes the same cells:
//!
//! ```text
//! offset 7, timestamp 5 ms    is written at 5000 µs
//! offset 8, timestamp 4 ms    is written at 5001 µs
//! ```
//!
//! In a cluster the rows spread over shards, so they are durable before the offsets are written. A failure in between
//! leads to such a replay.
//!
//! With `write_time_from`, the time that the event states is used instead.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use super::tables::{Progress, StreamTables, find_table};
use super::{Event, StreamConfig};
use crate::env::UnixMicros;
use crate::error::{self, Result};
use crate::ingest::{EventEncoder, ParseOptions, Target, excerpt};
use crate::query::Inserts;
use crate::schema::{Schema, Table};
use crate::session::{self, Database, Store};
use crate::storage::{Batch, Budget, LogPosition, WriteTime};

const EVENT_BYTES_MAX: usize = 16 << 20;
/// How far an event's timestamp may be ahead of the clock. Write times never fall within a partition, so one
/// far in the future would drag all later ones with it.
const AHEAD_MICROS_MAX: i64 = 24 * 3600 * 1_000_000;
const WARNED_KEYS_MAX: usize = 20;
/// A JSON key with more digits than this may be data, and is not shown in the log.
const NAME_DIGITS_MAX: usize = 3;

/// How many rows and dead letters one batch holds.
#[derive(Default)]
pub struct BatchCounts {
    pub rows: u64,
    pub dead_letters: u64,
}

/// Builds and writes the batches of one stream. After an error its offsets may be ahead of the stored ones,
/// so it must be dropped and opened again.
pub struct Sink {
    store: Arc<Store>,
    config: StreamConfig,
    schema: Arc<Schema>,
    table: Arc<Table>,
    encoder: EventEncoder,
    pub tables: StreamTables,
    /// The progress of each partition that is being read, including the events in the unwritten batch.
    progress: BTreeMap<i32, Progress>,
    /// The partitions whose progress must be stored with the next batch.
    changed_partitions: BTreeSet<i32>,
    inserts: Inserts,
    counts: BatchCounts,
    /// When the batch began.
    now: UnixMicros,
    warned_keys: BTreeSet<String>,
}

impl Sink {
    pub fn open(database: &Database, config: &StreamConfig) -> Result<Self> {
        let (store, tables) = (session::store(database).clone(), StreamTables::open(database, config)?);
        // This empty write fails on a server that another has taken over from, before it connects to Kafka.
        store.engine().write(&Batch::default(), Budget::UNLIMITED)?;
        let schema = store.engine().schema();
        let table = find_table(&schema, &config.keyspace, &config.table)?;
        let (progress, changed_partitions, inserts, counts, warned_keys) = Default::default();
        Ok(Self {
            encoder: encoder(&table, config, &store)?,
            now: store.engine().now(),
            config: config.clone(),
            store,
            schema,
            table,
            tables,
            progress,
            changed_partitions,
            inserts,
            counts,
            warned_keys,
        })
    }

    pub fn next_offsets(&self) -> impl Iterator<Item = (i32, i64)> {
        self.progress.iter().map(|(partition, progress)| (*partition, progress.next_offset))
    }

    pub fn is_reading(&self, partition: i32) -> bool {
        self.progress.contains_key(&partition)
    }

    /// Starts a partition. Its progress is stored even if no event follows, so that a gap can be detected
    /// later.
    pub fn begin(&mut self, partition: i32, progress: Progress) {
        debug_assert!(!self.is_reading(partition));
        self.progress.insert(partition, progress);
        self.changed_partitions.insert(partition);
    }

    /// Moves a partition past offsets that hold no event, such as the markers that end transactions.
    pub fn advance(&mut self, partition: i32, next_offset: i64) {
        if let Some(progress) =
            self.progress.get_mut(&partition).filter(|progress| progress.next_offset < next_offset)
        {
            progress.next_offset = next_offset;
            self.changed_partitions.insert(partition);
        }
    }

    pub fn batch_bytes(&self) -> usize {
        self.inserts.batch.bytes().len()
    }

    /// Adds the event's rows, or a dead letter, to the batch. An event that has been added before is ignored.
    pub fn add(&mut self, event: Event) -> Result<()> {
        if !self.store.engine().has_schema(&self.schema) {
            self.adopt_schema()?;
        }
        if self.inserts.batch.is_empty() {
            self.now = self.store.engine().now();
        }
        let known = self.progress.get(&event.partition).copied();
        let Some(mut progress) = known.filter(|progress| event.offset >= progress.next_offset) else {
            return Ok(());
        };
        let time =
            self.time_of(event).map(|own| UnixMicros(own.max(progress.last_write_micros.saturating_add(1))));
        match self.add_rows(event, time) {
            Ok(rows) => {
                progress.last_write_micros = time.map_or(progress.last_write_micros, |time| time.0);
                self.counts.rows += rows;
            }
            Err(reason) => {
                self.tables.add_dead_letter(&mut self.inserts, event, &reason, time.unwrap_or(self.now))?;
                self.counts.dead_letters += 1;
            }
        }
        self.progress
            .insert(event.partition, Progress { next_offset: event.offset.saturating_add(1), ..progress });
        self.changed_partitions.insert(event.partition);
        Ok(())
    }

    fn time_of(&self, event: Event) -> Result<i64, &'static str> {
        match event.unix_millis.map(|millis| millis.saturating_mul(1000)) {
            None => Err("the record has no timestamp"),
            Some(micros) if micros > self.now.0 + AHEAD_MICROS_MAX => {
                Err("the record's timestamp is over a day ahead of the server's clock")
            }
            Some(micros) => Ok(micros),
        }
    }

    /// Adds the event's rows and returns their number. They have different keys, so they can share a write
    /// time.
    fn add_rows(&mut self, event: Event, time: Result<UnixMicros, &str>) -> Result<u64, String> {
        let bytes = event.value.ok_or("the record has no value")?;
        if bytes.len() > EVENT_BYTES_MAX {
            return Err(format!("the event has {} bytes, and the limit is {EVENT_BYTES_MAX}", bytes.len()));
        }
        let rows = self.encoder.encode(bytes, event.partition, event.offset, |key| {
            if self.warned_keys.len() < WARNED_KEYS_MAX && self.warned_keys.insert(excerpt(key)) {
                warn_of_key(&self.config.name, key, event);
            }
        })?;
        // The encoder has checked every row against the limits of `Inserts::add`, so this loop does not fail
        // with only some of the rows added.
        let mut count = 0;
        for row in rows {
            let time = row.write_micros.map_or(time, |micros| Ok(UnixMicros(micros)))?;
            let ttl_seconds = row.ttl_seconds.unwrap_or(self.table.options.default_ttl_seconds);
            let value = |index| row.values.value(index);
            let added = self.inserts.add(&self.table, value, WriteTime(time.0), ttl_seconds, time.seconds());
            added.map_err(|cause| cause.to_string())?;
            count += 1;
        }
        Ok(count)
    }

    fn adopt_schema(&mut self) -> Result<()> {
        self.schema = self.store.engine().schema();
        self.tables.adopt_schema(&self.schema)?;
        let table = find_table(&self.schema, &self.config.keyspace, &self.config.table)?;
        if table != self.table {
            self.encoder = encoder(&table, &self.config, &self.store)?;
            self.table = table;
        }
        Ok(())
    }

    /// Writes the batch, if it holds anything. Its rows can be read on return, but are durable only once the
    /// log is synced to the returned position.
    pub fn write(&mut self) -> Result<Option<(LogPosition, BatchCounts)>> {
        if self.changed_partitions.is_empty() {
            return Ok(None);
        }
        let engine = self.store.engine();
        if self.store.cluster().is_some() && !self.inserts.batch.is_empty() {
            self.store.write(&self.inserts.batch)?;
            self.inserts.batch.clear();
        }
        for partition in mem::take(&mut self.changed_partitions) {
            self.tables.add_progress(
                &mut self.inserts,
                partition,
                self.progress[&partition],
                None,
                engine.now(),
            )?;
        }
        let log_position = self.store.write(&self.inserts.batch)?;
        self.inserts.batch.clear();
        Ok(Some((log_position, mem::take(&mut self.counts))))
    }
}

/// Warns of a JSON key that no column takes. A key may itself be data, such as an address or a card number,
/// so the log shows it only if it looks like a name.
fn warn_of_key(stream: &str, key: &str, Event { partition, offset, .. }: Event) {
    let is_name = key.chars().all(|it| it.is_alphanumeric() || it == '_')
        && key.chars().filter(|it| it.is_numeric()).count() <= NAME_DIGITS_MAX;
    let key = if is_name { format!("the key {}", excerpt(key)) } else { "a key".into() };
    tracing::warn!(
        "stream {stream}: {key} at offset {offset} of partition {partition} is left out, as no column takes it"
    );
}

fn encoder(table: &Table, config: &StreamConfig, store: &Store) -> Result<EventEncoder> {
    if table.has_counters() {
        return Err(error::invalid("a stream cannot write to a table of counters"));
    }
    if table.rollup.is_some() {
        return Err(error::invalid("a stream cannot write to a rollup; name the table that it summarizes"));
    }
    let &StreamConfig { epoch_unit, date_order, decimal_mark, .. } = config;
    let zone = store.settings().timezone.clone();
    let parse_options = ParseOptions { epoch_unit, date_order, decimal_mark, ..ParseOptions::in_zone(zone) };
    Ok(EventEncoder::new(
        table.columns.iter().map(Target::of).collect(),
        config.stamps.clone(),
        parse_options,
    ))
}
