//! The steps of a stream. They read no timer: the caller says when each is due.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::ledger::Mark;
use super::sink::Sink;
use super::{StreamConfig, Topic};
use crate::error::Result;
use crate::query::StreamStatus;
use crate::session::{self, Database};
use crate::storage::Ticket;

/// Large enough that a partition's rows share their look-up in the memtable, and small enough to stay in cache.
const BATCH_BYTES: usize = 512 << 10;

/// After an error, open another: it goes on from what is stored.
pub struct Pump<T> {
    database: Database,
    topic: T,
    sink: Sink,
    status: Arc<Mutex<StreamStatus>>,
    written: Option<Ticket>,
    /// Offsets to commit next, and the write that stored them.
    checkpoint: Option<(Ticket, Vec<(i32, i64)>)>,
}

impl<T: Topic> Pump<T> {
    /// Connects only once the table is there.
    pub fn open(
        database: &Database,
        config: &StreamConfig,
        status: Arc<Mutex<StreamStatus>>,
        connect: impl FnOnce() -> Result<T>,
    ) -> Result<Self> {
        let sink = Sink::open(database, config)?;
        Ok(Self {
            database: database.clone(),
            topic: connect()?,
            sink,
            status,
            written: None,
            checkpoint: None,
        })
    }

    /// Whether there may be a partition for [`admit`](Self::admit) to start.
    pub fn has_unread_partitions(&self) -> bool {
        let status = self.status.lock();
        self.written.is_none() || status.end_offsets.keys().any(|partition| !self.sink.is_reading(*partition))
    }

    /// Starts the partitions that are not being read, each at its stored offset if Kafka still has that.
    pub fn admit(&mut self) -> Result<()> {
        let Some(extents) = self.topic.extents() else { return Ok(()) };
        let stored = self.sink.ledger.marks()?;
        // A new stream starts all partitions at once, so that any other is known to be newer than it.
        if stored.is_empty() && extents.values().any(Option::is_none) {
            return Ok(());
        }
        let (mut starts, mut gaps) = (Vec::new(), BTreeMap::new());
        for (&partition, extent) in &extents {
            let Some(extent) = extent.as_ref().filter(|_| !self.sink.is_reading(partition)) else { continue };
            let first =
                Mark { next_offset: if stored.is_empty() { extent.start } else { 0 }, ..Mark::default() };
            let mark = stored.get(&partition).copied().unwrap_or(first);
            match self.gap(partition, mark.next_offset, extent) {
                Some(gap) => drop(gaps.insert(partition, gap)),
                None => {
                    self.sink.begin(partition, mark);
                    starts.push((partition, mark.next_offset));
                }
            }
            self.status.lock().next_offsets.insert(partition, mark.next_offset);
        }
        let mut status = self.status.lock();
        for (_, gap) in gaps.iter().filter(|(partition, _)| !status.gaps.contains_key(partition)) {
            tracing::error!("stream {}: {gap}", status.name);
        }
        status.gaps = gaps;
        status.end_offsets.extend(extents.into_iter().filter_map(|(at, extent)| Some((at, extent?.end))));
        drop(status);
        self.write()?;
        if starts.is_empty() { Ok(()) } else { self.topic.assign(&starts) }
    }

    fn gap(&self, partition: i32, next: i64, Range { start, end }: &Range<i64>) -> Option<String> {
        let problem = if next < *start {
            format!("Kafka no longer has offsets {next} to {}", start - 1)
        } else if next > *end {
            format!(
                "it was read to offset {next}, but Kafka's copy ends at {end}, as after a topic is made anew"
            )
        } else {
            return None;
        };
        let remedy = self.sink.ledger.skip_statement(partition, *start, next > *end);
        Some(format!(
            "partition {partition} has stopped: {problem}. To go on from its first event, run: {remedy}"
        ))
    }

    /// Writes one batch of the events that are at hand, and waits this long for the first. Gives their number.
    pub fn transfer(&mut self, mut wait: Duration) -> Result<usize> {
        let mut events = 0;
        while self.sink.batch_bytes() < BATCH_BYTES {
            match self.topic.poll(wait, |event| self.sink.add(event)) {
                Ok(Some(added)) => added?,
                Ok(None) => break,
                // Or a bad place in the topic would hold back the events before it too.
                Err(failure) => return self.write().and(Err(failure)),
            }
            (events, wait) = (events + 1, Duration::ZERO);
        }
        self.write().map(|()| events)
    }

    /// Commits the offsets as they were at the last call. By now the log has mostly synced them on its own, so
    /// the stream seldom waits.
    pub fn commit(&mut self) -> Result<()> {
        if let Some((ticket, offsets)) = self.checkpoint.take() {
            session::store(&self.database).engine().wait(ticket)?;
            self.topic.commit(&offsets);
        }
        self.topic.positions().into_iter().for_each(|(partition, next)| self.sink.advance(partition, next));
        self.write()?;
        self.checkpoint = self.written.map(|ticket| (ticket, self.sink.next_offsets().collect()));
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        if let Some((ticket, tally)) = self.sink.write()? {
            self.written = Some(ticket);
            let mut status = self.status.lock();
            status.events += tally.rows;
            status.dead_letters += tally.dead_letters;
            status.next_offsets.extend(self.sink.next_offsets());
        }
        Ok(())
    }
}
