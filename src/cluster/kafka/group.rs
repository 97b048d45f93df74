//! Lets a consumer group spread the shards over the nodes. Its members subscribe to the log's topic, and read nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::clients::{Clients, Reporter};
use crate::cluster::broker::{Assignee, Partition};
use crate::cluster::ring::ShardId;
use crate::env::{self, kafka::consumer_config};
use crate::error::Result;

const POLL_WAIT: Duration = Duration::from_millis(20);

/// Dropping it leaves the group.
pub struct Membership {
    is_leaving: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct Rebalances(Reporter, Arc<dyn Assignee>);

impl ClientContext for Rebalances {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.0.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ConsumerContext for Rebalances {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let shards = Vec::from_iter(partitions.elements().iter().map(|it| ShardId(it.partition() as u16)));
        let outcome = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.1.assigned(&shards);
            partitions
                .set_all_offsets(Offset::End)
                .and_then(|()| consumer.incremental_assign(partitions))
                .and_then(|()| consumer.pause(partitions))
        } else {
            if consumer.assignment_lost() {
                self.1.lost()
            } else {
                self.1.revoked(&shards)
            }
            consumer.incremental_unassign(partitions)
        };
        if let Err(cause) = outcome {
            tracing::debug!("{}", self.0.failure("follow the group of nodes", cause));
        }
    }
}

impl Membership {
    pub fn join(clients: &Clients, assignee: Arc<dyn Assignee>) -> Result<Self> {
        let settings = [
            ("group.id", &*format!("lastn.{}.nodes", clients.name)),
            // With the newer protocol, a broker notices a node's death only after 45 s.
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "cooperative-sticky"),
            // This is the least that a broker allows by default.
            ("session.timeout.ms", "6000"),
            // The other nodes learn of a node that has left by the answer to a heartbeat.
            ("heartbeat.interval.ms", "100"),
            ("max.poll.interval.ms", "60000"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
        ];
        let context = Rebalances(clients.reporter.clone(), assignee);
        let consumer: BaseConsumer<_> = clients.create(consumer_config(), &settings, context)?;
        let (topic, _) = clients.place(Partition::Log(ShardId(0)));
        consumer
            .subscribe(&[topic])
            .map_err(|cause| clients.reporter.failure("join the group of nodes", cause))?;
        let is_leaving = Arc::<AtomicBool>::default();
        let (stops, mut last_failure) = (is_leaving.clone(), None);
        let poll = move || {
            while !stops.load(Ordering::SeqCst) {
                if let Some(Err(cause)) = consumer.poll(POLL_WAIT)
                    && last_failure.replace(cause.clone()).as_ref() != Some(&cause)
                {
                    tracing::warn!(
                        "{}",
                        consumer.context().0.failure("reach the group of nodes in Kafka", cause)
                    );
                }
            }
        };
        Ok(Self { is_leaving, thread: Some(env::spawn("lastn-group", poll)?) })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.is_leaving.store(true, Ordering::SeqCst);
        self.thread.take().map(JoinHandle::join);
    }
}
