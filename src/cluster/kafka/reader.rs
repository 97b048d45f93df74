//! Reads one partition from an offset. The consumers are kept for the next read, since each has to connect first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, TopicPartitionList};

use super::clients::{Clients, Reporter};
use crate::cluster::broker::{Offset, Partition, Reader};
use crate::env::{self, kafka::consumer_config};
use crate::error::Result;

const IDLE_READERS_MAX: usize = 4;

pub struct Readers {
    clients: Arc<Clients>,
    idle: Mutex<Vec<BaseConsumer<Reporter>>>,
}

pub struct PartitionReader {
    readers: Arc<Readers>,
    partition: Partition,
    consumer: Option<BaseConsumer<Reporter>>,
    has_failed: bool,
}

impl Readers {
    pub fn new(clients: Arc<Clients>) -> Arc<Self> {
        Arc::new(Self { clients, idle: Mutex::default() })
    }

    pub fn read(self: &Arc<Self>, partition: Partition, from: Offset) -> Result<PartitionReader> {
        let idle = if partition == Partition::Control { None } else { self.idle.lock().pop() };
        let (consumer, mut list) =
            (idle.map_or_else(|| self.connect(partition), Ok)?, TopicPartitionList::new());
        let (topic, number) = self.clients.place(partition);
        list.add_partition_offset(topic, number, rdkafka::Offset::Offset(from.0 as i64))
            .and_then(|()| consumer.assign(&list))
            .map_err(|cause| self.clients.reporter.failure("read from Kafka", cause))?;
        Ok(PartitionReader { readers: self.clone(), partition, consumer: Some(consumer), has_failed: false })
    }

    fn connect(&self, partition: Partition) -> Result<BaseConsumer<Reporter>> {
        let settings = [
            // librdkafka wants a group, although this consumer joins none and commits nothing.
            ("group.id", &*format!("lastn.{}.readers", self.clients.name)),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "error"),
            ("queued.max.messages.kbytes", "8192"),
            ("fetch.error.backoff.ms", "50"),
            // The next read of a shard waits until the last one's fetch has been answered.
            ("fetch.wait.max.ms", if partition == Partition::Control { "500" } else { "5" }),
        ];
        self.clients.create(consumer_config(), &settings, self.clients.reporter.clone())
    }
}

impl Reader for PartitionReader {
    fn next(&mut self, wait: Duration) -> Result<Option<(Offset, Bytes)>> {
        let (consumer, began) = (self.consumer.as_ref().expect("it is there until the drop"), Instant::now());
        while let Some(left) = wait.checked_sub(began.elapsed()) {
            match consumer.poll(left) {
                Some(Ok(record)) => {
                    let payload = Bytes::copy_from_slice(record.payload().unwrap_or_default());
                    return Ok(Some((Offset(record.offset() as u64), payload)));
                }
                Some(Err(cause)) if !is_passing(&cause) => {
                    let (clients, _) = (&self.readers.clients, std::mem::replace(&mut self.has_failed, true));
                    let (topic, number) = clients.place(self.partition);
                    return Err(clients
                        .reporter
                        .failure(&format!("read partition {number} of {topic}"), cause));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

/// Whether librdkafka recovers from this error by itself.
fn is_passing(cause: &KafkaError) -> bool {
    use Code::*;
    matches!(
        cause.rdkafka_error_code(),
        Some(
            AllBrokersDown | BrokerTransportFailure | Resolve | OperationTimedOut | GroupAuthorizationFailed
        )
    )
}

impl Drop for PartitionReader {
    fn drop(&mut self) {
        let Some(consumer) = self.consumer.take() else { return };
        let is_of_use =
            !self.has_failed && self.partition != Partition::Control && consumer.unassign().is_ok();
        let mut idle = self.readers.idle.lock();
        if is_of_use && idle.len() < IDLE_READERS_MAX {
            idle.push(consumer);
        } else {
            // Closing a consumer takes a while.
            let _ = env::spawn("lastn-close", move || drop(consumer));
        }
    }
}
