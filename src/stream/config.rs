//! How a stream is set up.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{self, Result};
use crate::ingest::{DateOrder, DecimalMark, EpochUnit, Stamps};
use crate::query::StreamStatus;

/// Kafka's limit for a topic.
const NAME_BYTES_MAX: usize = 249;
/// The client's settings that the stream's promises rest on.
const OWN_SETTINGS: [&str; 7] = [
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "metadata.broker.list",
];

/// Not `Debug`, because it may hold a password.
#[derive(Clone, Default)]
pub struct StreamConfig {
    /// The offsets are kept under this name.
    pub name: String,
    pub brokers: Vec<String>,
    pub topic: String,
    pub keyspace: String,
    pub table: String,
    pub stamps: Stamps,
    pub epoch_unit: Option<EpochUnit>,
    pub date_order: Option<DateOrder>,
    pub decimal_mark: Option<DecimalMark>,
    /// For librdkafka.
    pub client: BTreeMap<String, String>,
}

impl StreamConfig {
    /// Its status before it has started.
    pub fn status(&self) -> StreamStatus {
        let Self { name, topic, keyspace, table, .. } = self.clone();
        StreamStatus { name, topic, keyspace, table, ..StreamStatus::default() }
    }

    fn problem(&self) -> Option<String> {
        // Such names need no escapes in a metric's label, in CQL or in the log.
        let is_plain = |name: &str| {
            (1..=NAME_BYTES_MAX).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let is_own = |key: &&String| OWN_SETTINGS.contains(&key.trim_start_matches("topic."));
        if ![&self.name, &self.topic, &self.keyspace, &self.table].into_iter().all(|name| is_plain(name)) {
            Some(format!(
                "a name, topic or table takes up to {NAME_BYTES_MAX} letters, digits, dots, _ and -"
            ))
        } else if self.brokers.is_empty() || self.brokers.iter().any(|broker| broker.trim().is_empty()) {
            Some("name its brokers, as in brokers = [\"localhost:9092\"]".into())
        } else {
            self.client.keys().find(is_own).map(|key| format!("lastn sets {key} itself; remove it"))
        }
    }
}

/// Finds what is wrong without a database or a broker.
pub fn check(configs: &[StreamConfig]) -> Result<()> {
    let mut names = BTreeSet::new();
    for config in configs {
        let is_new = names.insert(&config.name);
        let twice = || (!is_new).then(|| "two streams have this name; give one another with name = …".into());
        if let Some(problem) = config.problem().or_else(twice) {
            return Err(error::config(format_args!("stream {:?}: {problem}", config.name)));
        }
        #[cfg(feature = "kafka")]
        super::kafka::check_client(config)?;
    }
    if !configs.is_empty() && !cfg!(feature = "kafka") {
        return Err(error::config(
            "this build of lastn cannot read Kafka; build it with `cargo build --release --features kafka`",
        ));
    }
    Ok(())
}
