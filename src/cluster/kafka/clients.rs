//! Makes the Kafka clients of a node, and reports their errors without the user's secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use crate::cluster::broker::Partition;
use crate::env::kafka::Secrets;
use crate::error::{self, Error, ErrorKind, Result};

/// This leaves room for the rest of a topic's name.
const NAME_BYTES_MAX: usize = 200;

/// The settings that a user may give are those of connecting and logging in. The others decide what is safe.
const SETTABLE: [&str; 11] = [
    "security.",
    "ssl.",
    "enable.ssl.",
    "sasl.",
    "enable.sasl.",
    "socket.",
    "broker.address.",
    "client.id",
    "client.rack",
    "compression.",
    "debug",
];

pub struct Clients {
    pub name: String,
    brokers: String,
    settings: BTreeMap<String, String>,
    log_topic: String,
    control_topic: String,
    pub reporter: Reporter,
}

type Reason = (Option<Code>, String);

/// Receives librdkafka's log lines and errors.
#[derive(Clone)]
pub struct Reporter {
    secrets: Arc<Secrets>,
    /// The code that a call returns says little, and only the callback gets the reason.
    last_reason: Arc<Mutex<Option<Reason>>>,
}

impl ClientContext for Reporter {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("Kafka: {facility}: {}", self.secrets.redact(message).escape_debug());
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            *self.last_reason.lock() =
                Some((code, self.secrets.redact(reason).replace(char::is_control, " ")));
        }
    }
}

impl ConsumerContext for Reporter {}

pub fn code_of(cause: &KafkaError) -> Option<Code> {
    if let KafkaError::AdminOp(code) = cause { Some(*code) } else { cause.rdkafka_error_code() }
}

impl Reporter {
    /// Keeps a failure that is over from being blamed for the next.
    pub fn forget_reason(&self) {
        *self.last_reason.lock() = None;
    }

    pub fn failure(&self, action: &str, cause: KafkaError) -> Error {
        let code = code_of(&cause);
        let is_silence = matches!(
            code,
            Some(Code::BrokerTransportFailure | Code::OperationTimedOut | Code::AllBrokersDown)
        );
        let (code, reason) = match self.last_reason.lock().clone().filter(|_| is_silence) {
            Some(reported) => reported,
            None => (code, code.map_or_else(|| self.secrets.explain(cause), |code| code.to_string())),
        };
        // Waiting does not mend these.
        let is_refusal = matches!(
            code,
            Some(
                Code::Authentication
                    | Code::SSL
                    | Code::TopicAuthorizationFailed
                    | Code::ClusterAuthorizationFailed
                    | Code::PolicyViolation
            )
        );
        error::new(
            if is_refusal { ErrorKind::Config } else { ErrorKind::Io },
            format_args!("cannot {action}: {reason}"),
        )
    }
}

impl Clients {
    pub fn new(name: &str, brokers: &str, settings: &BTreeMap<String, String>) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=NAME_BYTES_MAX).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(error::config(format_args!(
                "a cluster's name takes up to {NAME_BYTES_MAX} letters, digits, _ and -"
            )));
        }
        if brokers.split(',').any(|broker| broker.trim().is_empty()) {
            return Err(error::config("name Kafka's brokers, as in --kafka a:9092,b:9092"));
        }
        if let Some(key) = settings.keys().find(|key| !SETTABLE.iter().any(|start| key.starts_with(start))) {
            return Err(error::config(format_args!(
                "kafka_client takes the settings of connections, TLS, SASL and compression, and {key:?} is none of those"
            )));
        }
        Ok(Self {
            name: name.into(),
            brokers: brokers.into(),
            settings: settings.clone(),
            log_topic: format!("lastn.{name}.log"),
            control_topic: format!("lastn.{name}.control"),
            reporter: Reporter { secrets: Secrets::of(settings).into(), last_reason: Arc::default() },
        })
    }

    pub fn named_brokers(&self) -> usize {
        BTreeSet::from_iter(self.brokers.split(',').map(str::trim)).len()
    }

    /// The topic and the number of a partition.
    pub fn place(&self, partition: Partition) -> (&str, i32) {
        match partition {
            Partition::Control => (&self.control_topic, 0),
            Partition::Log(shard) => (&self.log_topic, shard.0.into()),
        }
    }

    pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        mut config: ClientConfig,
        own: &[(&str, &str)],
        context: C,
    ) -> Result<T> {
        // A topic that a broker makes by itself has the broker's retention.
        config.set("bootstrap.servers", &self.brokers).set("allow.auto.create.topics", "false");
        // A broker that loses its power resets no connection. By default each client would go on using it for five
        // minutes, and wait a minute for each answer.
        config.set("socket.timeout.ms", "10000");
        // The cache's age follows the refresh unless it is set, so it would otherwise drop from 15 minutes to 9 seconds.
        config.set("topic.metadata.refresh.interval.ms", "3000").set("metadata.max.age.ms", "900000");
        config
            .set("socket.nagle.disable", "true")
            .set("reconnect.backoff.max.ms", "500")
            .extend(own.iter().map(|(key, it)| (key.to_string(), it.to_string())));
        config.extend(self.settings.clone());
        let created = config.create_with_context(context);
        created.map_err(|cause| {
            error::config(format_args!("kafka_client: {}", self.reporter.secrets.explain(cause)))
        })
    }
}
