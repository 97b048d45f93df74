//! Implements [`Broker`] with librdkafka.
//!
//! A cluster called `NAME` has the topics `lastn.NAME.log` and `lastn.NAME.control`, and the group `lastn.NAME.nodes`.

mod clients;
mod group;
mod producer;
mod reader;
mod topics;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use self::clients::Clients;
use self::producer::Producer;
use self::reader::Readers;
use self::topics::Topics;
use super::broker::{Acknowledge, Assignee, Broker, Offset, Partition, Reader};
use super::ring::{Ring, ShardId};
use crate::error::Result;

pub struct Kafka {
    clients: Arc<Clients>,
    producer: Producer,
    readers: Arc<Readers>,
    topics: Topics,
}

impl Kafka {
    pub fn new(name: &str, brokers: &str, settings: &BTreeMap<String, String>) -> Result<Self> {
        let clients = Arc::new(Clients::new(name, brokers, settings)?);
        let (topics, producer) = (Topics::new(clients.clone())?, Producer::new(clients.clone())?);
        Ok(Self { producer, readers: Readers::new(clients.clone()), topics, clients })
    }
}

impl Broker for Kafka {
    fn prepare(&self, ring: Ring, may_create: bool) -> Result<Option<u32>> {
        self.topics.prepare(ring, may_create)
    }

    fn append(&self, partition: Partition, record: Bytes, acknowledge: Acknowledge) {
        self.producer.append(partition, &record, acknowledge);
    }

    fn end(&self, partition: Partition) -> Result<Offset> {
        self.topics.end(partition)
    }

    fn read(&self, partition: Partition, from: Offset) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.readers.read(partition, from)?))
    }

    fn trim(&self, shard: ShardId, before: Offset) {
        self.topics.trim(shard, before);
    }

    fn join(&self, assignee: Arc<dyn Assignee>) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(group::Membership::join(&self.clients, assignee)?))
    }
}
