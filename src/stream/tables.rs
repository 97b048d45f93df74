//! The two tables in which streams keep their state: `offsets`, and `dead_letters` for the events that were
//! refused.
//!
//! They are ordinary tables, so backups, the archive and permissions need no special case for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Event, StreamConfig};
use crate::env::UnixMicros;
use crate::error::{self, Result};
use crate::query::Inserts;
use crate::query::{STREAM_OFFSETS_TABLE, STREAMS_KEYSPACE};
use crate::schema::{Schema, Table};
use crate::session::{self, Database};
use crate::storage::WriteTime;

const KEYSPACE: &str = STREAMS_KEYSPACE;
const REASON_BYTES_MAX: usize = 1000;
/// A dead letter keeps at most this much of the record's key, and as much of its value.
const KEPT_BYTES_MAX: usize = 4 << 20;

/// The first `key_len` columns are the primary key, and the first of those is the table's partition key.
struct TableDefinition {
    name: &'static str,
    key_len: usize,
    columns: &'static [(&'static str, &'static str)],
}

const OFFSETS: TableDefinition = TableDefinition {
    name: STREAM_OFFSETS_TABLE,
    key_len: 3,
    columns: &[
        ("stream", "text"),
        ("topic", "text"),
        ("partition", "int"),
        ("next_offset", "bigint"),
        ("last_writetime", "bigint"),
        ("topic_id", "text"),
        ("gap", "text"),
    ],
};

const DEAD_LETTERS: TableDefinition = TableDefinition {
    name: "dead_letters",
    key_len: 4,
    columns: &[
        ("stream", "text"),
        ("topic", "text"),
        ("partition", "int"),
        ("offset", "bigint"),
        ("at", "timestamp"),
        ("reason", "text"),
        ("key", "blob"),
        ("event", "text"),
        ("event_bytes", "blob"),
    ],
};

impl TableDefinition {
    fn key(&self) -> Vec<&str> {
        self.columns[..self.key_len].iter().map(|(name, _)| *name).collect()
    }

    fn statement(&self) -> String {
        let columns: String = self.columns.iter().map(|(name, of)| format!("{name} {of}, ")).collect();
        let (name, key) = (self.name, self.key().join(", "));
        format!("CREATE TABLE IF NOT EXISTS {KEYSPACE}.{name} ({columns}PRIMARY KEY ({key}))")
    }

    /// Finds the table, and fails if it lacks the key or the columns of this definition.
    fn find(&self, schema: &Schema) -> Result<Arc<Table>> {
        let table = find_table(schema, KEYSPACE, self.name)?;
        let has = |(name, of): &(&str, &str)| {
            table
                .column(name)
                .is_some_and(|column| !column.is_static() && column.data_type.to_string() == *of)
        };
        let key = table.columns[..table.key_len()].iter().map(|column| &*column.name);
        if table.partition_key_len == 1 && key.eq(self.key()) && self.columns.iter().all(has) {
            return Ok(table);
        }
        Err(error::invalid(format_args!("{KEYSPACE}.{} must be as in: {}", self.name, self.statement())))
    }
}

pub fn find_table(schema: &Schema, keyspace: &str, name: &str) -> Result<Arc<Table>> {
    let table = schema.keyspaces.get(keyspace).and_then(|keyspace| keyspace.tables.get(name));
    table
        .cloned()
        .ok_or_else(|| error::invalid(format_args!("there is no table {keyspace}.{name}; create it")))
}

/// How far one partition has been written.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub next_offset: i64,
    /// The write time that was given to the partition's last event. The next event gets a greater one.
    pub last_write_micros: i64,
}

/// A partition's row in the table of offsets.
pub struct OffsetRow {
    pub progress: Progress,
    /// The id of the topic that the offset belongs to. It is empty if that is not known.
    pub topic_id: String,
    /// Why the partition has stopped.
    pub gap: Option<String>,
}

/// Reads and writes the rows of one stream in the two tables.
pub struct StreamTables {
    database: Database,
    stream: String,
    topic: String,
    /// The id to store with each partition's progress. It is `None` until the brokers have been asked.
    pub topic_id: Option<String>,
    offsets: Arc<Table>,
    dead_letters: Arc<Table>,
    /// The greatest write time of any progress that was read or written. The next write uses a greater one,
    /// so it wins even if the clock has stepped back.
    progress_write_time: WriteTime,
}

impl StreamTables {
    /// Creates the tables if they are missing.
    pub fn open(database: &Database, config: &StreamConfig) -> Result<Self> {
        let keyspace = format!(
            "CREATE KEYSPACE IF NOT EXISTS {KEYSPACE} WITH replication = {{'class': 'SimpleStrategy'}}"
        );
        // An `offsets` table from an older version lacks these columns.
        let upgrade = format!("ALTER TABLE {KEYSPACE}.offsets ADD IF NOT EXISTS (topic_id text, gap text)");
        for statement in [keyspace, OFFSETS.statement(), upgrade, DEAD_LETTERS.statement()] {
            database.session().execute(&statement, &[])?;
        }
        let schema = session::store(database).engine().schema();
        Ok(Self {
            database: database.clone(),
            stream: config.name.clone(),
            topic: config.topic.clone(),
            topic_id: None,
            offsets: OFFSETS.find(&schema)?,
            dead_letters: DEAD_LETTERS.find(&schema)?,
            progress_write_time: WriteTime::MIN,
        })
    }

    /// Switches to the tables of a new schema. Fails if `offsets` was dropped, even if it has been created
    /// again.
    pub fn adopt_schema(&mut self, schema: &Schema) -> Result<()> {
        let offsets = OFFSETS.find(schema)?;
        if offsets.id != self.offsets.id {
            return Err(error::invalid(format_args!("{KEYSPACE}.offsets was dropped")));
        }
        (self.offsets, self.dead_letters) = (offsets, DEAD_LETTERS.find(schema)?);
        Ok(())
    }

    /// Reads the row of each partition, and deletes the gaps that a user has accepted.
    ///
    /// A stream writes all the cells of a row with one write time. So if `next_offset` is newer than another
    /// cell, a user has set it, and the other cell is out of date:
    ///
    /// ```text
    /// next_offset written at 10, gap written at 10    the partition is stopped
    /// next_offset written at 12, gap written at 10    a user has moved it on, so the gap is deleted
    /// ```
    pub fn read(&mut self) -> Result<BTreeMap<i32, OffsetRow>> {
        let (session, rows) = (self.database.session(), self.condition());
        let query = format!(
            "SELECT partition, next_offset, writetime(next_offset), last_writetime, writetime(last_writetime), gap, \
             writetime(gap), topic_id FROM {KEYSPACE}.offsets WHERE {rows}"
        );
        let mut stored = BTreeMap::new();
        for row in session.execute(&query, &[])? {
            let row = row?;
            let Some(next_offset) = row.get(1)? else { continue };
            let (partition, written): (i32, i64) = (row.get(0)?, row.get(2)?);
            self.progress_write_time = self.progress_write_time.max(WriteTime(written));
            // Events that are read again must not get later write times than they had, or they would undo deletions.
            let is_moved = row.get::<Option<i64>>(4)? < Some(written);
            let last_write_micros = if is_moved { 0 } else { row.get(3)? };
            let mut gap = row.get(5)?;
            if let Some(seen) = row.get::<Option<i64>>(6)?.filter(|seen| *seen < written) {
                let accepted = format!(
                    "DELETE gap FROM {KEYSPACE}.offsets USING TIMESTAMP {seen} WHERE {rows} AND partition = {partition}"
                );
                session.execute(&accepted, &[])?;
                gap = None;
            }
            let topic_id = row.get::<Option<String>>(7)?.unwrap_or_default();
            stored.insert(
                partition,
                OffsetRow { progress: Progress { next_offset, last_write_micros }, topic_id, gap },
            );
        }
        Ok(stored)
    }

    /// The `WHERE` condition for this stream's rows. `StreamConfig` allows only names that need no escaping.
    fn condition(&self) -> String {
        format!("stream = '{}' AND topic = '{}'", self.stream, self.topic)
    }

    /// The statement by which a user moves a partition that is not being read.
    pub fn skip_statement(&self, partition: i32, offset: i64) -> String {
        format!(
            "UPDATE {KEYSPACE}.offsets SET next_offset = {offset} WHERE {} AND partition = {partition}",
            self.condition()
        )
    }

    /// The statement by which a user has a stopped stream start afresh.
    pub fn restart_statement(&self) -> String {
        format!("DELETE FROM {KEYSPACE}.offsets WHERE {}", self.condition())
    }

    /// Stores the progress of these partitions and their gaps, all or none, and returns once they are durable.
    pub fn store<'a>(
        &mut self,
        rows: impl Iterator<Item = (i32, Progress, Option<&'a str>)>,
        now: UnixMicros,
    ) -> Result<()> {
        let (store, mut inserts) = (session::store(&self.database).clone(), Inserts::default());
        for (partition, progress, problem) in rows {
            self.add_progress(&mut inserts, partition, progress, problem, now)?;
        }
        if inserts.batch.is_empty() {
            return Ok(());
        }
        store.engine().wait(store.write(&inserts.batch)?)
    }

    /// Adds a partition's row of `offsets` to the batch. The row never expires, whatever the table's default
    /// TTL.
    pub fn add_progress(
        &mut self,
        out: &mut Inserts,
        partition: i32,
        progress: Progress,
        gap: Option<&str>,
        now: UnixMicros,
    ) -> Result<()> {
        self.progress_write_time = WriteTime(now.0.max(self.progress_write_time.0.saturating_add(1)));
        let partition = partition.to_be_bytes();
        let [next_offset, last_write] =
            [progress.next_offset, progress.last_write_micros].map(i64::to_be_bytes);
        let value = |index: usize| match &*self.offsets.columns[index].name {
            "stream" => Some(self.stream.as_bytes()),
            "topic" => Some(self.topic.as_bytes()),
            "partition" => Some(&partition[..]),
            "next_offset" => Some(&next_offset[..]),
            "last_writetime" => Some(&last_write[..]),
            "topic_id" => self.topic_id.as_deref().map(str::as_bytes),
            "gap" => gap.map(str::as_bytes),
            _ => None,
        };
        out.add(&self.offsets, value, self.progress_write_time, 0, now.seconds())
    }

    pub fn add_dead_letter(
        &self,
        out: &mut Inserts,
        event: Event,
        reason: &str,
        at: UnixMicros,
    ) -> Result<()> {
        let [key, bytes] =
            [event.key, event.value].map(|it| it.map(|it| &it[..it.len().min(KEPT_BYTES_MAX)]));
        let text = bytes.filter(|bytes| str::from_utf8(bytes).is_ok());
        let (partition, offset) = (event.partition.to_be_bytes(), event.offset.to_be_bytes());
        let millis = event.unix_millis.map(i64::to_be_bytes);
        let table = &*self.dead_letters;
        let value = |index: usize| match &*table.columns[index].name {
            "stream" => Some(self.stream.as_bytes()),
            "topic" => Some(self.topic.as_bytes()),
            "partition" => Some(&partition[..]),
            "offset" => Some(&offset[..]),
            "at" => millis.as_ref().map(|millis| &millis[..]),
            "reason" => Some(&reason.as_bytes()[..reason.floor_char_boundary(REASON_BYTES_MAX)]),
            "key" => key,
            "event" => text,
            "event_bytes" => bytes.filter(|_| text.is_none()),
            _ => None,
        };
        out.add(table, value, WriteTime(at.0), table.options.default_ttl_seconds, at.seconds())
    }
}
