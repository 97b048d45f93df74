//! Creates a cluster's topics, checks their settings, and trims the log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use super::clients::{Clients, Reporter, code_of};
use crate::cluster::broker::{Offset, Partition, RECORD_BYTES_MAX};
use crate::cluster::ring::{Ring, ShardId};
use crate::env::{self, kafka::client_config};
use crate::error::{self, ErrorKind, Result};

const REQUEST_TIME: Duration = Duration::from_secs(10);
/// How long a new topic may take to be known to all brokers.
const SETTLING_TIME: Duration = Duration::from_secs(5);
const REPLICAS_MAX: usize = 3;
/// A record's own header and that of Kafka's batch take less than this.
const OVERHEAD_BYTES: usize = 1000;

/// Each setting that must have one value, and what any other would do.
const REQUIRED: [(&str, &str, &str); 4] = [
    ("retention.ms", "-1", "delete writes that the bucket does not have yet"),
    ("retention.bytes", "-1", "delete writes that the bucket does not have yet"),
    ("cleanup.policy", "delete", "refuse lastn's records, or drop some"),
    (
        "unclean.leader.election.enable",
        "false",
        "let a broker that lacks acknowledged writes become the leader",
    ),
];

pub struct Topics {
    clients: Arc<Clients>,
    admin: AdminClient<Reporter>,
    /// Unlike the other, this client can be polled, which brings out why a connection has failed.
    metadata: BaseConsumer<Reporter>,
}

impl Topics {
    pub fn new(clients: Arc<Clients>) -> Result<Self> {
        let admin = clients.create(client_config(), &[], clients.reporter.clone())?;
        Ok(Self { admin, metadata: clients.create(client_config(), &[], clients.reporter.clone())?, clients })
    }

    fn options() -> AdminOptions {
        AdminOptions::new().request_timeout(Some(REQUEST_TIME)).operation_timeout(Some(REQUEST_TIME))
    }

    fn explained<T>(&self, action: &str, outcome: KafkaResult<T>) -> Result<T> {
        let reporter = &self.clients.reporter;
        (0..100).for_each(|_| drop(self.metadata.poll(Duration::ZERO)));
        outcome.inspect(|_| reporter.forget_reason()).map_err(|cause| reporter.failure(action, cause))
    }

    fn wait<T>(request: impl Future<Output = KafkaResult<T>>) -> KafkaResult<T> {
        env::block_on(request, 2 * REQUEST_TIME).unwrap_or(Err(KafkaError::AdminOp(Code::OperationTimedOut)))
    }

    /// Tries again while the brokers disagree about a topic that has just been made, or has a new leader.
    fn settled<T>(mut ask: impl FnMut() -> KafkaResult<T>) -> KafkaResult<T> {
        use Code::*;
        let began = Instant::now();
        loop {
            let outcome = ask();
            let code = outcome.as_ref().err().and_then(code_of);
            let is_early = matches!(
                code,
                Some(
                    UnknownTopicOrPartition
                        | UnknownPartition
                        | LeaderNotAvailable
                        | NotLeaderForPartition
                        | DestroyBroker
                )
            );
            if !is_early || began.elapsed() >= SETTLING_TIME {
                return outcome;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// How many partitions a topic has, and the fewest replicas of any.
    fn shape(&self, topic: &str) -> KafkaResult<(usize, usize)> {
        let metadata = self.metadata.fetch_metadata(Some(topic), REQUEST_TIME)?;
        let found =
            metadata.topics().first().ok_or(KafkaError::MetadataFetch(Code::UnknownTopicOrPartition))?;
        let replicas = found.partitions().iter().map(|partition| partition.replicas().len()).min();
        match found.error() {
            Some(code) => Err(KafkaError::MetadataFetch(code.into())),
            None => Ok((found.partitions().len(), replicas.unwrap_or(0))),
        }
    }

    /// A topic that `is_expected` is given time to become known to the broker that answers.
    fn exists(&self, topic: &str, is_expected: bool) -> Result<bool> {
        match if is_expected { Self::settled(|| self.shape(topic)) } else { self.shape(topic) } {
            Err(KafkaError::MetadataFetch(Code::UnknownTopicOrPartition)) => Ok(false),
            Err(KafkaError::MetadataFetch(Code::LeaderNotAvailable)) => Ok(true),
            shape => self.explained(&format!("look up the topic {topic} in Kafka"), shape).map(|_| true),
        }
    }

    pub fn prepare(&self, ring: Ring, may_create: bool) -> Result<Option<u32>> {
        let first = Partition::Log(ShardId(0));
        let [(log, _), (control, _)] = [first, Partition::Control].map(|it| self.clients.place(it));
        // The log's topic is made first, and is written only once the other is there.
        let is_written = self.exists(log, false)? && self.end(first)? > Offset(0);
        let deleted = |gone, other| {
            Err(error::config(format_args!(
                "the topic {gone} has been deleted. To go on without the writes that were not published, delete {other} \
                 too, and pass --take-over"
            )))
        };
        match self.exists(control, is_written || !may_create)? {
            true if self.exists(log, true)? => {}
            true => return deleted(log, control),
            false if is_written => return deleted(control, log),
            false if !may_create => return Ok(None),
            false => {
                let replicas = self.count_replicas(control)?;
                self.create(log, ring.count(), replicas)?;
                self.create(control, 1, replicas)?;
            }
        }
        self.end(Partition::Control)?;
        Ok(Some(self.check(log, ring.count())?.min(self.check(control, 1)?)))
    }

    /// How many replicas new topics should have. That is never changed, so it must not count the brokers too early.
    fn count_replicas(&self, topic: &str) -> Result<usize> {
        let metadata = self.metadata.fetch_metadata(Some(topic), REQUEST_TIME);
        let (ready, named) =
            (self.explained("list Kafka's brokers", metadata)?.brokers().len(), self.clients.named_brokers());
        if ready < named.min(REPLICAS_MAX) {
            return Err(error::new(
                ErrorKind::Io,
                format_args!(
                    "--kafka names {named} brokers, but Kafka has {ready}; start the others, or name only those that it has"
                ),
            ));
        }
        if ready < REPLICAS_MAX {
            tracing::warn!(
                "Kafka has {ready} of the {REPLICAS_MAX} brokers that the cluster's topics need to outlast the loss of one"
            );
        }
        Ok(ready.min(REPLICAS_MAX))
    }

    fn create(&self, topic: &str, partitions: u16, replicas: usize) -> Result<()> {
        let (action, bytes_max) =
            (format!("create the topic {topic}"), (RECORD_BYTES_MAX + 50 * OVERHEAD_BYTES).to_string());
        let new = NewTopic::new(topic, partitions.into(), TopicReplication::Fixed(replicas as i32));
        let new = REQUIRED
            .iter()
            .fold(new, |new, (key, value, _)| new.set(key, value))
            .set("max.message.bytes", &bytes_max);
        // Only whole segments are deleted, so small ones free the brokers' disks sooner.
        let new = new
            .set("segment.bytes", "67108864")
            .set("min.insync.replicas", if replicas > 1 { "2" } else { "1" });
        let new = if replicas > 1 { new } else { new.set("flush.messages", "1") };
        let created = Self::wait(self.admin.create_topics([&new], &Self::options())).and_then(|mut all| {
            match all.pop() {
                Some(Err((_, code))) if code != Code::TopicAlreadyExists => Err(KafkaError::AdminOp(code)),
                _ => Ok(()),
            }
        });
        self.explained(&action, created)
    }

    /// Refuses a topic that could lose a write. Returns how many copies an acknowledged record has.
    fn check(&self, topic: &str, wanted_partitions: u16) -> Result<u32> {
        let action = format!("read the settings of the topic {topic}");
        let (partitions, replicas) = self.explained(&action, Self::settled(|| self.shape(topic)))?;
        let settings = self.explained(&action, Self::settled(|| self.settings(topic)))?;
        let value =
            |key: &str| settings.get(key).and_then(|entry| entry.value.as_deref()).unwrap_or("unknown");
        let number = |key: &str| value(key).parse::<usize>().unwrap_or(0);
        let refuse = |key: &str, wanted: &str, harm: &str| {
            let found = value(key).escape_debug();
            Err(error::config(format_args!(
                "the topic {topic} has {key} = {found}, which would {harm}; set it to {wanted}"
            )))
        };
        if partitions != usize::from(wanted_partitions) {
            return Err(error::config(format_args!(
                "the topic {topic} has {partitions} partitions, and the cluster needs {wanted_partitions}; check --archive and \
                 --shards"
            )));
        }
        if let Some((key, wanted, harm)) = REQUIRED.iter().find(|(key, wanted, _)| value(key) != *wanted) {
            return refuse(key, wanted, harm);
        }
        if number("max.message.bytes") < RECORD_BYTES_MAX + OVERHEAD_BYTES {
            return refuse("max.message.bytes", "1048588", "refuse large writes");
        }
        let copies = number("min.insync.replicas").min(replicas);
        if copies < 2 && number("flush.messages") != 1 {
            let harm =
                "lose acknowledged writes in a power cut, since min.insync.replicas allows a single copy";
            return refuse("flush.messages", "1, or require two copies", harm);
        }
        Ok(copies.max(1) as u32)
    }

    fn settings(&self, topic: &str) -> KafkaResult<ConfigResource> {
        let described =
            Self::wait(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &Self::options()))?
                .pop();
        match described.unwrap_or(Err(Code::UnknownTopicOrPartition)).map_err(KafkaError::AdminOp)? {
            // A broker that does not know the topic yet lists no settings.
            settings if settings.entries.is_empty() => {
                Err(KafkaError::AdminOp(Code::UnknownTopicOrPartition))
            }
            settings => Ok(settings),
        }
    }

    /// librdkafka follows a new leader here only because [`Self::prepare`] has asked this client about the topic.
    pub fn end(&self, partition: Partition) -> Result<Offset> {
        let (topic, number) = self.clients.place(partition);
        let ends = Self::settled(|| self.metadata.fetch_watermarks(topic, number, REQUEST_TIME));
        self.explained(&format!("read the topic {topic}"), ends).map(|(_, end)| Offset(end as u64))
    }

    pub fn trim(&self, shard: ShardId, before: Offset) {
        let ((topic, number), mut list) =
            (self.clients.place(Partition::Log(shard)), TopicPartitionList::new());
        let added = list.add_partition_offset(topic, number, rdkafka::Offset::Offset(before.0 as i64));
        let trimmed = added.and_then(|()| Self::wait(self.admin.delete_records(&list, &Self::options())));
        let trimmed = trimmed.and_then(|list| list.elements().iter().try_for_each(|element| element.error()));
        if let Err(failure) =
            self.explained(&format!("trim the log of {shard}, so it grows for now"), trimmed)
        {
            tracing::warn!("{failure}");
        }
    }
}
