//! Appends records. A record is tried until it is acknowledged, and is written once and in order however often it is sent.
//!
//! librdkafka sends a request for each partition, and a broker takes one request of a connection at a time, until it is
//! replicated. So the records of several shards go through several producers, and then share a round of replication.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rdkafka::Message;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};

use super::clients::{Clients, Reporter};
use crate::cluster::broker::{Acknowledge, Offset, Partition};
use crate::env::kafka::client_config;
use crate::error::{self, ErrorKind, Result};

const SETTINGS: [(&str, &str); 7] = [
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("message.timeout.ms", "0"),
    // A shard's log gathers its own groups.
    ("linger.ms", "0"),
    ("message.max.bytes", "1048576"),
    ("queue.buffering.max.kbytes", "2147483647"),
    // A broker that hangs is given up on after this, and the record goes to the partition's next leader.
    ("request.timeout.ms", "5000"),
];

/// With the default number of shards on three nodes, each record of a wave has a connection to itself.
const PRODUCERS: usize = 12;

pub struct Producer {
    clients: Arc<Clients>,
    all: Vec<RwLock<ThreadedProducer<Reporter>>>,
    turns: Mutex<Turns>,
}

#[derive(Default)]
struct Turns {
    next: usize,
    /// The producer that each partition has last used. Each of its records that is on its way holds a clone.
    used: BTreeMap<Partition, Arc<usize>>,
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = Box<Acknowledge>;

    fn delivery(&self, outcome: &DeliveryResult, acknowledge: Box<Acknowledge>) {
        acknowledge(match outcome {
            // Kafka may not know the offset of a record that it was sent twice.
            Ok(record) => u64::try_from(record.offset())
                .map(Offset)
                .map_err(|_| error::new(ErrorKind::Io, "Kafka has not said where it has put a record")),
            Err((cause, _)) => Err(self.failure("write to Kafka", cause.clone())),
        });
    }
}

impl Producer {
    pub fn new(clients: Arc<Clients>) -> Result<Self> {
        let all = (0..PRODUCERS).map(|_| Self::connect(&clients).map(RwLock::new)).collect::<Result<_>>()?;
        Ok(Self { all, turns: Mutex::default(), clients })
    }

    fn connect(clients: &Clients) -> Result<ThreadedProducer<Reporter>> {
        clients.create(client_config(), &SETTINGS, clients.reporter.clone())
    }

    /// A partition stays with its producer while it has records on their way, which keeps them in order.
    fn choose(&self, partition: Partition) -> Arc<usize> {
        let Turns { next, used } = &mut *self.turns.lock();
        let chosen = used.entry(partition).or_default();
        if let Some(unused) = Arc::get_mut(chosen) {
            (*unused, *next) = (*next, (*next + 1) % self.all.len());
        }
        chosen.clone()
    }

    pub fn append(&self, partition: Partition, record: &[u8], acknowledge: Acknowledge) {
        let ((topic, number), chosen) = (self.clients.place(partition), self.choose(partition));
        let producer = &self.all[*chosen];
        let acknowledge: Acknowledge = Box::new(move |offset| {
            acknowledge(offset);
            drop(chosen);
        });
        let record = BaseRecord::<(), _, _>::with_opaque_to(topic, Box::new(acknowledge))
            .partition(number)
            .payload(record);
        let Err((cause, refused)) = producer.read().send(record) else { return };
        (refused.delivery_opaque)(Err(self.clients.reporter.failure("write to Kafka", cause)));
        // A producer that has lost track of its sequence takes no more records. It has failed all that it had.
        let mut current = producer.write();
        if current.client().fatal_error().is_some()
            && let Ok(fresh) = Self::connect(&self.clients)
        {
            *current = fresh;
        }
    }
}
