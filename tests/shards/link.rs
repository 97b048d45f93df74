//! The clock, the log and the bucket, as one machine has them during one claim.
//!
//! A call that waits for an answer may take a while, and the rest of the world then goes on inside that call.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use lastn::unstable::cluster::{Acknowledge, Assignee, Broker, Offset, Partition, Reader, Ring, ShardId};
use lastn::unstable::env::{BootId, Bucket, Clock, DirectoryBucket, DiskFile, UnixMicros};
use lastn::unstable::error;
use lastn::{ErrorKind, Result};
use parking_lot::Mutex;

use crate::harness::START;
use crate::world::{Sabotage, Sender, World};

/// A record of an epoch that nobody has.
const VOID_RECORD: &[u8] = &[2, 0xFF, 0xFF, 0x7F, 0];

pub struct Link {
    pub world: Arc<World>,
    pub sender: Sender,
    /// Whether the node has replayed the log up to its claim.
    pub is_open: AtomicBool,
    bucket: DirectoryBucket,
    produced: Mutex<Produced>,
}

/// The records that have not been acknowledged, each with its outcome if that is known.
#[derive(Default)]
struct Produced {
    first_number: usize,
    records: VecDeque<(Acknowledge, Option<Option<Offset>>)>,
}

impl Link {
    pub fn new(world: Arc<World>, sender: Sender) -> Arc<Self> {
        let bucket = DirectoryBucket::new(Arc::new(world.bucket.clone()), Path::new("/bucket"));
        Arc::new(Self { world, sender, is_open: false.into(), bucket, produced: Mutex::default() })
    }

    /// Takes a record's offset, or the news that its fate is unknown. Records are acknowledged in order.
    pub fn resolve(&self, number: usize, outcome: Option<Offset>) {
        let mut produced = self.produced.lock();
        let place = number.checked_sub(produced.first_number);
        place.map(|place| produced.records[place].1.get_or_insert(outcome));
        while let Some((acknowledge, Some(outcome))) = produced.records.pop_front_if(|it| it.1.is_some()) {
            produced.first_number += 1;
            acknowledge(outcome.ok_or_else(|| error::new(ErrorKind::Io, "the record's fate is unknown")));
        }
    }

    /// The callbacks hold the shard's log, which holds this.
    pub fn forget_records(&self) {
        drop(std::mem::take(&mut *self.produced.lock()));
    }

    /// Either the request or its answer may be lost.
    fn request<T>(&self, request: impl FnOnce(&DirectoryBucket) -> io::Result<T>) -> io::Result<T> {
        let outcome = self.world.travel(self.sender).then(|| request(&self.bucket));
        outcome
            .filter(|_| self.world.travel(self.sender))
            .unwrap_or(Err(io::ErrorKind::ConnectionReset.into()))
    }
}

impl Clock for Link {
    fn now(&self) -> UnixMicros {
        UnixMicros(START.micros().0 + self.since_boot().as_micros() as i64)
    }

    fn since_boot(&self) -> Duration {
        self.world.clock(self.sender.machine)
    }

    fn boot_id(&self) -> BootId {
        BootId(self.sender.machine as u128 + 1)
    }
}

impl Broker for Link {
    fn prepare(&self, _: Ring, _: bool) -> Result<Option<u32>> {
        unreachable!("the simulation founds no cluster")
    }

    fn append(&self, _: Partition, record: Bytes, acknowledge: Acknowledge) {
        let mut produced = self.produced.lock();
        self.world.produce(self.sender, produced.first_number + produced.records.len(), record);
        produced.records.push_back((acknowledge, None));
    }

    fn end(&self, _: Partition) -> Result<Offset> {
        unreachable!("a shard reads only up to its own records")
    }

    fn read(&self, _: Partition, from: Offset) -> Result<Box<dyn Reader>> {
        if !self.world.travel(self.sender) {
            return Err(error::new(ErrorKind::Io, "the log cannot be reached"));
        }
        let is_blind = self.world.sabotage == Some(Sabotage::HiddenClaims) && self.is_open.load(SeqCst);
        Ok(Box::new(Cursor { world: self.world.clone(), next: from, is_blind }))
    }

    fn trim(&self, _: ShardId, before: Offset) {
        self.world.trim_soon(before);
    }

    fn join(&self, _: Arc<dyn Assignee>) -> Result<Box<dyn Send + Sync>> {
        unreachable!("the simulation has no group")
    }
}

struct Cursor {
    world: Arc<World>,
    next: Offset,
    is_blind: bool,
}

impl Reader for Cursor {
    fn next(&mut self, _: Duration) -> Result<Option<(Offset, Bytes)>> {
        let (offset, trimmed) = (self.next, || error::new(ErrorKind::Io, "the record has been trimmed"));
        let record = self.world.record(offset).ok_or_else(trimmed)?;
        self.next.0 += 1;
        Ok(Some((offset, if self.is_blind { VOID_RECORD.into() } else { record })))
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bucket.fmt(f)
    }
}

impl Bucket for Link {
    fn url(&self) -> &str {
        self.bucket.url()
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.request(|bucket| bucket.list(folder))
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.request(|bucket| bucket.read(name))
    }

    /// A read of rows makes this request, and the world must not run the same engine inside that.
    fn read_range(&self, name: &str, range: Range<u64>, timeout: Duration) -> io::Result<Vec<u8>> {
        self.bucket.read_range(name, range, timeout)
    }

    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.request(|bucket| bucket.create(name, bytes))
    }

    fn upload(&self, name: &str, file: &dyn DiskFile) -> io::Result<()> {
        self.request(|bucket| bucket.upload(name, file))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.request(|bucket| bucket.remove(name))
    }
}
