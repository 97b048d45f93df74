//! The consumer loop of one stream, as three steps: `admit` starts partitions, `transfer` writes a batch of
//! events, and `commit` reports the offsets to Kafka.
//!
//! The steps use no timer. The caller decides when each is due, so tests can run them in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::gap::{Gap, Start, TopicState};
use super::sink::Sink;
use super::topic::topic_id_changed;
use super::{OffsetRanges, StreamConfig, Topic};
use crate::error::Result;
use crate::query::StreamStatus;
use crate::session::{self, Database};
use crate::storage::LogPosition;

/// A batch is large enough that rows with the same partition key share one look-up in the memtable, and small
/// enough to stay in the CPU's cache.
const BATCH_BYTES: usize = 512 << 10;

/// Moves events from a topic into a table. After an error, drop it and open another, which resumes from the
/// stored offsets.
pub struct Pump<T> {
    database: Database,
    name: String,
    topic: T,
    sink: Sink,
    status: Arc<Mutex<StreamStatus>>,
    /// The log position of the last batch that was written.
    last_write: Option<LogPosition>,
    /// The offsets for the next commit, and the log position that must be durable before they are committed.
    checkpoint: Option<(LogPosition, Vec<(i32, i64)>)>,
}

impl<T: Topic> Pump<T> {
    /// Calls `connect` only after the stream's table has been found.
    pub fn open(
        database: &Database,
        config: &StreamConfig,
        status: Arc<Mutex<StreamStatus>>,
        connect: impl FnOnce() -> Result<T>,
    ) -> Result<Self> {
        let sink = Sink::open(database, config)?;
        Ok(Self {
            database: database.clone(),
            name: config.name.clone(),
            topic: connect()?,
            sink,
            status,
            last_write: None,
            checkpoint: None,
        })
    }

    /// Whether this node is to read a partition. In a cluster, the nodes that have the stream share them.
    fn is_own(&self, partition: i32) -> bool {
        let cluster = session::store(&self.database).cluster();
        cluster.is_none_or(|it| {
            it.members().reader_of(&self.name, partition).is_some_and(|node| Some(node) == it.address())
        })
    }

    /// Whether it reads a partition that has passed to another node. It must then be dropped and opened again.
    pub fn has_lost_partitions(&self) -> bool {
        self.sink.next_offsets().any(|(partition, _)| !self.is_own(partition))
    }

    /// Whether there may be a partition for [`admit`](Self::admit) to start.
    pub fn has_unread_partitions(&self) -> bool {
        let status = self.status.lock();
        self.last_write.is_none()
            || !status.gaps.is_empty()
            || status
                .end_offsets
                .keys()
                .any(|partition| !self.sink.is_reading(*partition) && self.is_own(*partition))
    }

    /// Starts the partitions that are not being read, each at its stored offset unless a gap lies there.
    pub fn admit(&mut self) -> Result<()> {
        let Some(extents) = self.topic.extents() else { return Ok(()) };
        let topic_id = self.topic.id();
        if self.sink.tables.topic_id.get_or_insert_with(|| topic_id.into()) != topic_id {
            return Err(topic_id_changed());
        }
        let now = session::store(&self.database).engine().now();
        let stored = self.sink.tables.read()?;
        // A new stream waits until it can start all partitions at once. A partition with no stored offset is
        // then known to have been added later.
        if stored.is_empty() && extents.values().any(Option::is_none) {
            return Ok(());
        }
        let state = TopicState { stored: &stored, extents: &extents, topic_id };
        let mut unread: BTreeSet<i32> = extents.keys().chain(stored.keys()).copied().collect();
        unread.retain(|partition| !self.sink.is_reading(*partition));
        // That holds in a cluster too, where the first node stores the starts of all. Its time is from before its read, so
        // it loses to any node that has come further since.
        let others = Vec::from_iter(unread.extract_if(.., |partition| !self.is_own(*partition)));
        if stored.is_empty() && !others.is_empty() {
            let start = |partition: &i32| {
                if let Start::At(at) = state.start(*partition) { Some((*partition, at, None)) } else { None }
            };
            self.sink.tables.store(others.iter().chain(&unread).filter_map(start), now)?;
        }
        let (mut starts, mut gaps) = (Vec::new(), BTreeMap::new());
        for partition in unread {
            match state.start(partition) {
                Start::At(progress) => {
                    self.sink.begin(partition, progress);
                    starts.push((partition, progress.next_offset));
                }
                Start::Stopped(gap) => drop(gaps.insert(partition, gap)),
                Start::Later => {}
            }
        }
        let new_gaps = gaps.iter().filter(|(_, gap)| !gap.is_stored);
        self.sink
            .tables
            .store(new_gaps.map(|(partition, gap)| (*partition, gap.progress, Some(&*gap.problem))), now)?;
        self.update_status(&gaps, &extents);
        self.write()?;
        if starts.is_empty() { Ok(()) } else { self.topic.assign(&starts) }
    }

    /// Publishes the gaps and offsets in the stream's status, and logs each gap that is new.
    fn update_status(&self, gaps: &BTreeMap<i32, Gap>, extents: &OffsetRanges) {
        let mut status = self.status.lock();
        let shown = mem::take(&mut status.gaps);
        status.next_offsets.retain(|partition, _| self.is_own(*partition));
        for (&partition, gap) in gaps {
            let message = gap.message(partition, &self.sink.tables);
            if shown.get(&partition) != Some(&message) {
                tracing::error!("stream {}: {message}", status.name);
            }
            status.gaps.insert(partition, message);
            status.next_offsets.insert(partition, gap.lag_offset());
        }
        status.next_offsets.extend(self.sink.next_offsets());
        status.end_offsets.retain(|partition, _| extents.contains_key(partition));
        status
            .end_offsets
            .extend(extents.iter().filter_map(|(at, extent)| Some((*at, extent.as_ref()?.end))));
    }

    /// Waits up to `wait` for an event, and writes one batch of those that have arrived. Returns how many
    /// events it took.
    pub fn transfer(&mut self, mut wait: Duration) -> Result<usize> {
        let mut events = 0;
        while self.sink.batch_bytes() < BATCH_BYTES {
            match self.topic.poll(wait, |event| self.sink.add(event)) {
                Ok(Some(added)) => added?,
                Ok(None) => break,
                // The batch is written first. Otherwise an unreadable record would hold back the events
                // before it on every retry.
                Err(failure) => return self.write().and(Err(failure)),
            }
            (events, wait) = (events + 1, Duration::ZERO);
        }
        self.write().map(|()| events)
    }

    /// Commits to Kafka the offsets that the previous call noted, once they are durable, and notes the
    /// current ones. The log has usually synced them in the meantime, so the stream seldom waits.
    pub fn commit(&mut self) -> Result<()> {
        if let Some((log_position, offsets)) = self.checkpoint.take() {
            session::store(&self.database).engine().wait(log_position)?;
            self.topic.commit(&offsets);
        }
        self.topic.positions().into_iter().for_each(|(partition, next)| self.sink.advance(partition, next));
        self.write()?;
        self.checkpoint =
            self.last_write.map(|log_position| (log_position, self.sink.next_offsets().collect()));
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        if let Some((log_position, counts)) = self.sink.write()? {
            self.last_write = Some(log_position);
            let mut status = self.status.lock();
            status.events += counts.rows;
            status.dead_letters += counts.dead_letters;
            status.next_offsets.extend(self.sink.next_offsets());
        }
        Ok(())
    }
}
