//! The control topic: one partition that every node reads, with the schema, the roles and the members.
//!
//! A *notice* is JSON, and takes as many records as it needs. The topic is never trimmed.
//!
//! ```text
//! record = format: u8 | notice id: [u8; 16] | is last: u8 | a piece of the notice
//! ```
//!
//! A change of schema names the revision that it was made from, and counts only if that is still the latest. So of two
//! nodes that change the schema at once, one tries again.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::broker::{Broker, Offset, Partition, RECORD_BYTES_MAX, Reader};
use super::founding::Founding;
use super::members::{Member, Members};
use crate::env::{self, Clock};
use crate::error::{self, ErrorKind, Result};
use crate::schema::{Schema, SchemaEdit};
use crate::storage;

const FORMAT: u8 = 1;
const HEADER_BYTES: usize = 18;
/// A statement on another node may have been planned with any of these.
const RECENT_SCHEMAS: usize = 256;
/// How often a node asks where the topic ends, since silence does not show that nothing has changed.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A node that may lack a change of this age serves no shard. This outlasts the election of a partition's leader.
const STALENESS_MAX: Duration = Duration::from_secs(30);

type NoticeId = [u8; 16];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Founding(Founding),
    Schema { from_revision: u64, edits: Vec<SchemaEdit> },
    Member(Member),
}

pub struct Control {
    broker: Arc<dyn Broker>,
    pub members: watch::Sender<Arc<Members>>,
    clock: Arc<dyn Clock>,
    /// The latest is last. Each has the time, by the boot clock, at which this node read it.
    schemas: Mutex<VecDeque<(Arc<Schema>, Duration)>>,
    /// The offset of the first record that has not been taken.
    taken: watch::Sender<Offset>,
    /// This node has taken all that the topic had at this time, by the boot clock.
    current_at: Mutex<Duration>,
    /// Who waits to hear whether a notice has counted.
    awaited: Mutex<HashMap<NoticeId, mpsc::Sender<bool>>>,
}

/// Reads the topic. A node has one.
pub struct Follower {
    control: Arc<Control>,
    reader: Option<Box<dyn Reader>>,
    next: Offset,
    /// Where the topic ended at some time, until this has come that far.
    goal: Option<(Duration, Offset)>,
    unfinished: HashMap<NoticeId, Vec<u8>>,
    pub founding: Option<Founding>,
}

impl Control {
    pub fn new(broker: Arc<dyn Broker>, clock: Arc<dyn Clock>) -> (Arc<Self>, Follower) {
        let (members, taken, awaited) = Default::default();
        let schemas = Mutex::new([Default::default()].into());
        let current_at = Mutex::new(clock.since_boot());
        let control = Arc::new(Self { broker, members, clock, schemas, taken, current_at, awaited });
        let (reader, next, goal, unfinished, founding) = Default::default();
        (control.clone(), Follower { control, reader, next, goal, unfinished, founding })
    }

    /// Whether this node has every change of schema and roles but the very latest.
    pub fn is_followed(&self) -> bool {
        self.clock.since_boot() < *self.current_at.lock() + STALENESS_MAX
    }

    pub fn schema(&self) -> Arc<Schema> {
        self.schemas.lock().back().map(|(schema, _)| schema.clone()).unwrap_or_default()
    }

    pub fn recent_schema(&self, revision: u64) -> Option<Arc<Schema>> {
        self.schemas
            .lock()
            .iter()
            .map(|(schema, _)| schema)
            .rfind(|schema| schema.revision == revision)
            .cloned()
    }

    /// For how long this node has had a later schema than one.
    pub fn outdated_for(&self, revision: u64) -> Duration {
        let schemas = self.schemas.lock();
        let next = schemas.iter().rev().take_while(|(schema, _)| schema.revision > revision).last();
        next.map_or(Duration::ZERO, |(_, read_at)| self.clock.since_boot().saturating_sub(*read_at))
    }

    /// Returns whether this node has, in time, taken all that the topic has now.
    pub fn is_current(&self, timeout: Duration) -> bool {
        let (Ok(end), mut taken) = (self.broker.end(Partition::Control), self.taken.subscribe()) else {
            return false;
        };
        env::block_on(taken.wait_for(|taken| *taken >= end), timeout).is_some()
    }

    /// Appends a notice, and does not wait.
    pub fn post(&self, notice: &Notice) {
        self.append(uuid::Uuid::new_v4().into_bytes(), notice);
    }

    /// Appends a notice, and returns whether it counts once this node has read it back. Returns `None` if it has not in
    /// time.
    pub fn propose(&self, notice: &Notice, timeout: Duration) -> Option<bool> {
        let (id, (report, outcome)) = (uuid::Uuid::new_v4().into_bytes(), mpsc::channel());
        self.awaited.lock().insert(id, report);
        self.append(id, notice);
        let counts = outcome.recv_timeout(timeout).ok();
        self.awaited.lock().remove(&id);
        counts
    }

    fn append(&self, id: NoticeId, notice: &Notice) {
        let json = serde_json::to_vec(notice).expect("a notice has a JSON form");
        let last = (json.len() - 1) / RECORD_BYTES_MAX;
        for (number, piece) in json.chunks(RECORD_BYTES_MAX).enumerate() {
            let record = [&[FORMAT], &id[..], &[u8::from(number == last)], piece].concat();
            // Whoever cares sees that the notice does not come back.
            self.broker.append(Partition::Control, record.into(), Box::new(drop));
        }
    }
}

impl Follower {
    /// Reads all that the topic has now.
    pub fn catch_up(&mut self, timeout: Duration) -> Result<()> {
        let (end, mut last_heard) = (self.control.broker.end(Partition::Control)?, Instant::now());
        while self.next < end {
            if self.step(timeout / 10, &|_| {})? {
                last_heard = Instant::now();
            } else if last_heard.elapsed() >= timeout {
                return Err(error::new(
                    ErrorKind::Io,
                    "Kafka has not sent the cluster's control topic in time",
                ));
            }
        }
        Ok(())
    }

    /// Keeps [`Control::is_followed`] true, if it is called after each step.
    pub fn check_progress(&mut self) -> Result<()> {
        let Control { broker, clock, current_at, .. } = &*self.control;
        let now = clock.since_boot();
        if self.goal.is_none() && *current_at.lock() + CHECK_INTERVAL <= now {
            self.goal = Some((now, broker.end(Partition::Control)?));
        }
        self.goal.take_if(|(_, end)| *end <= self.next).inspect(|(at, _)| *current_at.lock() = *at);
        Ok(())
    }

    /// Takes the next record, and returns whether one came in time. `install` gets each new schema before whoever
    /// proposed it is told.
    pub fn step(&mut self, wait: Duration, install: &dyn Fn(&Schema)) -> Result<bool> {
        let mut reader =
            self.reader.take().map_or_else(|| self.control.broker.read(Partition::Control, self.next), Ok)?;
        let record = reader.next(wait)?;
        if let Some((offset, record)) = &record {
            // No node may pass over a notice that the others have taken.
            if *offset != self.next || self.take(record, install).is_none() {
                return Err(error::new(
                    ErrorKind::Corrupt,
                    format_args!(
                        "the control topic's record at offset {} is lost, or not from this release of lastn",
                        self.next.0
                    ),
                ));
            }
            self.next.0 += 1;
            self.control.taken.send_replace(self.next);
        }
        self.reader = Some(reader);
        Ok(record.is_some())
    }

    fn take(&mut self, record: &Bytes, install: &dyn Fn(&Schema)) -> Option<()> {
        let (&[FORMAT, ref id @ .., is_last], piece) = record.split_first_chunk::<HEADER_BYTES>()? else {
            return None;
        };
        let mut json = self.unfinished.remove(id).unwrap_or_default();
        json.extend_from_slice(piece);
        if is_last == 0 {
            self.unfinished.insert(*id, json);
            return Some(());
        }
        let notice = match storage::from_json(&json) {
            Ok(notice) => notice,
            // Kafka has refused one of its pieces, so it counts on no node.
            Err(_) if storage::from_json::<serde::de::IgnoredAny>(&json).is_err() => return Some(()),
            Err(_) => return None,
        };
        let counts = self.apply(notice, install);
        self.control.awaited.lock().get(id).inspect(|report| _ = report.send(counts));
        Some(())
    }

    fn apply(&mut self, notice: Notice, install: &dyn Fn(&Schema)) -> bool {
        let schema = match notice {
            Notice::Founding(founding) if self.founding.is_none() => {
                self.founding.insert(founding).schema.clone()
            }
            Notice::Schema { from_revision, edits } if from_revision == self.control.schema().revision => {
                let mut schema = Schema::clone(&self.control.schema());
                edits.into_iter().for_each(|edit| schema.apply(edit));
                schema
            }
            Notice::Member(member) => {
                self.control.members.send_modify(|members| Arc::make_mut(members).apply(member));
                return true;
            }
            Notice::Founding(_) | Notice::Schema { .. } => return false,
        };
        let mut schemas = self.control.schemas.lock();
        schemas.push_back((schema.clone().into(), self.control.clock.since_boot()));
        let surplus = schemas.len().saturating_sub(RECENT_SCHEMAS);
        schemas.drain(..surplus);
        drop(schemas);
        install(&schema);
        true
    }
}
