//! A Kafka in memory, for the nodes of a cluster that run in one process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use lastn::unstable::cluster::{Acknowledge, Assignee, Broker, Offset, Partition, Reader, Ring, ShardId};
use lastn::unstable::error;
use lastn::{ErrorKind, Result};
use parking_lot::{Condvar, Mutex};

/// The members in the order of their joining, each with its shards.
type Group = Vec<(Arc<dyn Assignee>, Vec<ShardId>)>;

/// The flag says whether the readers of this link get no more records.
#[derive(Clone, Default)]
pub struct MemoryBroker(Arc<Shared>, Arc<AtomicBool>);

#[derive(Default)]
struct Shared {
    topics: Mutex<Topics>,
    grown: Condvar,
    group: Mutex<Group>,
}

#[derive(Default)]
struct Topics {
    ring: Option<Ring>,
    /// A record that has been trimmed is `None`.
    partitions: BTreeMap<Partition, Vec<Option<Bytes>>>,
    /// During an outage, the records that wait for its end.
    delayed: Option<Vec<(Partition, Bytes, Acknowledge)>>,
}

impl MemoryBroker {
    pub const COPIES: u32 = 2;

    /// The same broker, for nodes that can be cut off from it by themselves.
    pub fn with_own_link(&self) -> Self {
        Self(self.0.clone(), Arc::default())
    }

    pub fn set_deaf(&self, is_deaf: bool) {
        self.1.store(is_deaf, SeqCst);
    }

    /// The records of the control topic, and then those of each shard.
    pub fn save(&self) -> Vec<u8> {
        postcard::to_stdvec(&Vec::from_iter(self.0.topics.lock().partitions.values())).unwrap()
    }

    pub fn load(ring: Ring, saved: &[u8]) -> Self {
        let all = [Partition::Control].into_iter().chain(ring.shards().map(Partition::Log));
        let partitions = all.zip(postcard::from_bytes::<Vec<_>>(saved).unwrap()).collect();
        let topics = Topics { ring: Some(ring), partitions, delayed: None }.into();
        Self(Shared { topics, ..Shared::default() }.into(), Arc::default())
    }

    pub fn go_down(&self) {
        self.0.topics.lock().delayed.get_or_insert_default();
    }

    pub fn come_back(&self) {
        let mut topics = self.0.topics.lock();
        let delayed = topics.delayed.take().unwrap_or_default().into_iter();
        let written =
            Vec::from_iter(delayed.map(|(to, record, acknowledge)| (topics.push(to, record), acknowledge)));
        drop(topics);
        self.0.grown.notify_all();
        written.into_iter().for_each(|(offset, acknowledge)| acknowledge(Ok(offset)));
    }

    /// What the shards' logs hold.
    pub fn log_bytes(&self) -> usize {
        let topics = self.0.topics.lock();
        let logs = topics.partitions.range(Partition::Log(ShardId(0))..);
        logs.flat_map(|(_, records)| records).flatten().map(Bytes::len).sum()
    }

    /// Assigns every shard to another member.
    pub fn rotate_group(&self) {
        self.rebalance(|group| group.rotate_left(1));
    }

    /// Changes the group, and gives its members the shards in turn.
    fn rebalance(&self, change: impl FnOnce(&mut Group)) {
        let (ring, mut group) = ({ self.0.topics.lock().ring.unwrap() }, self.0.group.lock());
        change(&mut group);
        let count = group.len();
        let share =
            |place: usize| Vec::from_iter(ring.shards().filter(|shard| shard.index() % count == place));
        for (place, (member, shards)) in group.iter_mut().enumerate() {
            let before = std::mem::replace(shards, share(place));
            member.revoked(&Vec::from_iter(before.into_iter().filter(|shard| !shards.contains(shard))));
        }
        group.iter().for_each(|(member, shards)| member.assigned(shards));
    }
}

impl Topics {
    fn push(&mut self, partition: Partition, record: Bytes) -> Offset {
        let records = self.partitions.entry(partition).or_default();
        records.push(Some(record));
        Offset(records.len() as u64 - 1)
    }
}

impl Broker for MemoryBroker {
    fn prepare(&self, ring: Ring, may_create: bool) -> Result<Option<u32>> {
        let known = &mut self.0.topics.lock().ring;
        *known = known.or(may_create.then_some(ring));
        Ok(known.map(|_| Self::COPIES))
    }

    fn append(&self, partition: Partition, record: Bytes, acknowledge: Acknowledge) {
        let mut topics = self.0.topics.lock();
        if let Some(delayed) = &mut topics.delayed {
            return delayed.push((partition, record, acknowledge));
        }
        let offset = topics.push(partition, record);
        drop(topics);
        self.0.grown.notify_all();
        acknowledge(Ok(offset));
    }

    fn end(&self, partition: Partition) -> Result<Offset> {
        Ok(Offset(self.0.topics.lock().partitions.get(&partition).map_or(0, Vec::len) as u64))
    }

    fn read(&self, partition: Partition, from: Offset) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Cursor(self.clone(), partition, from.0 as usize)))
    }

    fn trim(&self, shard: ShardId, before: Offset) {
        self.0.topics.lock().partitions.entry(Partition::Log(shard)).or_default()[..before.0 as usize]
            .fill(None);
    }

    fn join(&self, assignee: Arc<dyn Assignee>) -> Result<Box<dyn Send + Sync>> {
        self.rebalance(|group| group.push((assignee.clone(), Vec::new())));
        Ok(Box::new(Membership(self.clone(), assignee)))
    }
}

struct Cursor(MemoryBroker, Partition, usize);

impl Reader for Cursor {
    fn next(&mut self, wait: Duration) -> Result<Option<(Offset, Bytes)>> {
        let Self(MemoryBroker(shared, is_deaf), partition, next) = self;
        let look = |topics: &Topics| {
            topics.partitions.get(partition)?.get(*next).filter(|_| !is_deaf.load(SeqCst)).cloned()
        };
        let mut topics = shared.topics.lock();
        shared.grown.wait_while_for(&mut topics, |topics| look(topics).is_none(), wait);
        let Some(record) = look(&topics) else { return Ok(None) };
        let record = record.ok_or_else(|| error::new(ErrorKind::Io, "the record has been trimmed"))?;
        *next += 1;
        Ok(Some((Offset(*next as u64 - 1), record)))
    }
}

struct Membership(MemoryBroker, Arc<dyn Assignee>);

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.rebalance(|group| group.retain(|(member, _)| !Arc::ptr_eq(member, &self.1)));
    }
}
