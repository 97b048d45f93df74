//! Implements [`Topic`] with librdkafka.
//!
//! One server reads every partition, so the consumer assigns them to itself and joins no consumer group. The
//! group's name is only a place to commit offsets to, for the tools that watch lag.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::topic::topic_id_changed;
use super::{Event, OffsetRanges, StreamConfig, Topic};
use crate::env::kafka::{Secrets, consumer_config};
use crate::error::{self, Error, ErrorKind, Result};

const REQUEST_TIME: Duration = Duration::from_secs(3);

/// How librdkafka writes the id of a topic that has none.
const NO_TOPIC_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

/// Receives librdkafka's log lines, errors and commit results.
#[derive(Default)]
struct Callbacks {
    stream: String,
    secrets: Secrets,
    /// Whether the stream's own settings ask for librdkafka's debug lines.
    is_debugged: bool,
    /// The topic's id, parsed from the log. The `rdkafka` crate has no call that gives it, but librdkafka
    /// logs each id that it learns, and queues that line before any event of that topic.
    topic_id: Mutex<Option<String>>,
    /// Counts the lines that have been logged.
    lines: AtomicU64,
    /// The text of the last error. The code that a call returns says little, and only the callback gets the
    /// reason.
    last_reason: Mutex<Option<String>>,
    are_commits_failing: Mutex<bool>,
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if let Some((_, id)) =
            message.split_once(" changed id from ").and_then(|(_, ids)| ids.split_once(" to "))
        {
            *self.topic_id.lock() = Some(if id == NO_TOPIC_ID { "" } else { id }.into());
        }
        self.lines.fetch_add(1, Relaxed);
        if self.is_debugged || !matches!(level, RDKafkaLogLevel::Debug) {
            tracing::debug!(
                "stream {}: {facility}: {}",
                self.stream,
                self.secrets.redact(message).escape_debug()
            );
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.last_reason.lock() = Some(self.secrets.redact(reason).replace(char::is_control, " "));
        }
    }
}

impl ConsumerContext for Callbacks {
    fn commit_callback(&self, outcome: KafkaResult<()>, _: &TopicPartitionList) {
        let was_failing = std::mem::replace(&mut *self.are_commits_failing.lock(), outcome.is_err());
        if let (Err(cause), false) = (outcome, was_failing) {
            tracing::warn!(
                "stream {}: cannot commit offsets to Kafka, which loses nothing: {cause}",
                self.stream
            );
        }
    }
}

fn connect(config: &StreamConfig, is_reader: bool) -> Result<BaseConsumer<Callbacks>> {
    let mut settings = consumer_config();
    // With no group to join, this is only how long a commit waits for a broker, and so holds up a stop.
    settings.set("session.timeout.ms", "3000");
    settings.set("group.id", format!("lastn.{}", config.name)).extend(config.client.clone());
    if !is_reader {
        settings.remove("group.id").remove("group.instance.id");
        // With `read_committed`, a partition would seem to end at its oldest open transaction, which hides
        // lag.
        settings.set("isolation.level", "read_uncommitted");
    }
    let debug = config.client.get("debug").filter(|contexts| !contexts.is_empty());
    let callbacks = Callbacks {
        stream: config.name.clone(),
        secrets: Secrets::of(&config.client),
        is_debugged: debug.is_some(),
        ..Callbacks::default()
    };
    let created = settings
        .set("bootstrap.servers", config.brokers.join(","))
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("auto.offset.reset", "error")
        .set("debug", debug.map_or("metadata".into(), |contexts| format!("metadata,{contexts}")))
        .set_log_level(RDKafkaLogLevel::Debug)
        .create_with_context(callbacks);
    created.map_err(|cause| {
        error::config(format_args!(
            "stream {:?}: {}",
            config.name,
            Secrets::of(&config.client).explain(cause)
        ))
    })
}

/// Has librdkafka check the client's settings and load their files. With no brokers it connects to nothing.
pub fn check_client(config: &StreamConfig) -> Result<()> {
    connect(&StreamConfig { brokers: Vec::new(), ..config.clone() }, false).map(drop)
}

fn list(topic: &str, offsets: impl Iterator<Item = (i32, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition, offset)?;
    }
    Ok(list)
}

fn offsets_in(list: TopicPartitionList) -> Vec<(i32, i64)> {
    let known = list.elements().into_iter().filter_map(|element| match element.offset() {
        Offset::Offset(offset) => Some((element.partition(), offset)),
        _ => None,
    });
    known.collect()
}

/// Asks the brokers for a topic's id and offsets. It has connections of its own, because on the consumer's
/// connections a request would wait behind a fetch.
pub struct MetadataClient {
    client: BaseConsumer<Callbacks>,
    topic: String,
    /// Held during each request, so that the request's log lines reach the thread that made it.
    turn: Mutex<()>,
}

impl MetadataClient {
    pub fn new(config: &StreamConfig) -> Result<Self> {
        Ok(Self { client: connect(config, false)?, topic: config.topic.clone(), turn: Mutex::default() })
    }

    /// Returns the topic's id and the offsets that each partition holds.
    pub fn describe(&self) -> Result<(String, OffsetRanges), String> {
        let (_turn, callbacks) = (self.turn.lock(), self.client.context());
        let extents = self.ask();
        // Polling runs the callbacks for queued errors and log lines. It returns `None` after a log line too,
        // so the queue is empty only when the count of lines has stopped growing.
        loop {
            let lines = callbacks.lines.load(Relaxed);
            if self.client.poll(Duration::from_millis(1)).is_none() && callbacks.lines.load(Relaxed) == lines
            {
                break;
            }
        }
        let mut reason = callbacks.last_reason.lock();
        if matches!(extents, Ok(_) | Err(KafkaError::Global(_))) {
            *reason = None;
        }
        let id = callbacks.topic_id.lock().clone().unwrap_or_default();
        extents.map(|extents| (id, extents)).map_err(|cause| {
            let code = cause.rdkafka_error_code().map_or_else(|| cause.to_string(), |code| code.to_string());
            format!("cannot read the topic {}: {}", self.topic, reason.as_ref().unwrap_or(&code))
        })
    }

    /// Fetches the offsets. If a broker was reached and refused, the error is `KafkaError::Global`.
    fn ask(&self) -> KafkaResult<OffsetRanges> {
        let metadata = self.client.fetch_metadata(Some(&self.topic), REQUEST_TIME)?;
        let topic = metadata.topics().first().ok_or(KafkaError::Global(Code::UnknownTopic))?;
        if let Some(code) = topic.error() {
            return Err(KafkaError::Global(code.into()));
        }
        let led = || topic.partitions().iter().filter(|partition| partition.leader() >= 0);
        if led().next().is_none() {
            return Err(KafkaError::Global(Code::LeaderNotAvailable));
        }
        // Given `Beginning` or `End` in place of a time, `offsets_for_times` returns those offsets.
        let at = |edge| {
            let question = list(&self.topic, led().map(|partition| (partition.id(), edge)))?;
            self.client.offsets_for_times(question, REQUEST_TIME).map(offsets_in)
        };
        let starts: BTreeMap<_, _> = at(Offset::Beginning)?.into_iter().collect();
        let mut extents: OffsetRanges =
            topic.partitions().iter().map(|partition| (partition.id(), None)).collect();
        extents.extend(
            at(Offset::End)?.into_iter().map(|(id, end)| (id, starts.get(&id).map(|start| *start..end))),
        );
        Ok(extents)
    }
}

pub struct KafkaTopic {
    client: BaseConsumer<Callbacks>,
    metadata_client: Arc<MetadataClient>,
    /// The topic's id, as the metadata client last gave it.
    topic_id: String,
    /// The count of log lines when the id was last checked.
    lines_checked: u64,
}

impl KafkaTopic {
    pub fn new(config: &StreamConfig, metadata_client: Arc<MetadataClient>) -> Result<Self> {
        Ok(Self {
            client: connect(config, true)?,
            metadata_client,
            topic_id: String::new(),
            lines_checked: 0,
        })
    }

    fn list(&self, offsets: &[(i32, i64)]) -> KafkaResult<TopicPartitionList> {
        list(
            &self.metadata_client.topic,
            offsets.iter().map(|&(partition, offset)| (partition, Offset::Offset(offset))),
        )
    }

    fn failure(&self, cause: KafkaError) -> Error {
        let reason = self.client.context().last_reason.lock().take().unwrap_or_else(|| cause.to_string());
        error::new(
            ErrorKind::Io,
            format_args!("cannot read the topic {}: {reason}", self.metadata_client.topic),
        )
    }
}

/// Whether librdkafka recovers from this error by itself without skipping events. After some other errors,
/// such as a batch that does not decompress, it continues past the events that it could not read.
fn is_harmless(error: &KafkaError) -> bool {
    use Code::*;
    matches!(
        error,
        KafkaError::MessageConsumption(
            AllBrokersDown | BrokerTransportFailure | Resolve | OperationTimedOut | GroupAuthorizationFailed
        )
    )
}

impl Topic for KafkaTopic {
    fn extents(&mut self) -> Option<OffsetRanges> {
        let extents;
        (self.topic_id, extents) = self.metadata_client.describe().ok()?;
        Some(extents)
    }

    fn id(&self) -> &str {
        &self.topic_id
    }

    fn assign(&mut self, offsets: &[(i32, i64)]) -> Result<()> {
        let assigned = self.list(offsets).and_then(|list| self.client.incremental_assign(&list));
        assigned.map_err(|cause| self.failure(cause))
    }

    fn poll<T>(&mut self, wait: Duration, take: impl FnOnce(Event) -> T) -> Result<Option<T>> {
        let (polled, callbacks) = (self.client.poll(wait), self.client.context());
        // If the topic was created again, librdkafka would continue at the same offset of the new topic.
        let lines = callbacks.lines.load(Relaxed);
        if std::mem::replace(&mut self.lines_checked, lines) != lines
            && callbacks.topic_id.lock().as_ref().is_some_and(|id| *id != self.topic_id)
        {
            return Err(topic_id_changed());
        }
        match polled {
            None => Ok(None),
            Some(Err(cause)) if is_harmless(&cause) => {
                *self.client.context().last_reason.lock() = None;
                Ok(None)
            }
            Some(Err(cause)) => Err(self.failure(cause)),
            Some(Ok(message)) => Ok(Some(take(Event {
                partition: message.partition(),
                offset: message.offset(),
                unix_millis: message.timestamp().to_millis(),
                key: message.key(),
                value: message.payload(),
            }))),
        }
    }

    fn positions(&self) -> Vec<(i32, i64)> {
        self.client.position().map(offsets_in).unwrap_or_default()
    }

    fn commit(&mut self, offsets: &[(i32, i64)]) {
        if let Err(cause) = self.list(offsets).and_then(|list| self.client.commit(&list, CommitMode::Async)) {
            self.client.context().commit_callback(Err(cause), &TopicPartitionList::new());
        }
    }
}
