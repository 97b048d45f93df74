//! What all of lastn's Kafka clients share: their default settings, and keeping secrets out of messages.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

/// The user's own settings override these.
const DEFAULTS: [(&str, &str); 4] = [
    ("client.id", "lastn"),
    ("enable.metrics.push", "false"),
    ("reconnect.backoff.max.ms", "1000"),
    ("socket.keepalive.enable", "true"),
];

pub fn client_config() -> ClientConfig {
    DEFAULTS.map(|(key, value)| (key.to_owned(), value.to_owned())).into_iter().collect()
}

pub fn consumer_config() -> ClientConfig {
    let mut config = client_config();
    // By default a full queue stops fetches for a second, in which a fast reader runs dry.
    config.set("check.crcs", "true").set("fetch.queue.backoff.ms", "10");
    config
}

/// A client setting holds a secret if its name has one of these.
const SECRET_NAMES: [&str; 5] = ["password", "passphrase", "secret", "key.pem", ".config"];
/// Shorter words of a secret are not redacted, because they would match much harmless text.
const SECRET_WORD_BYTES_MIN: usize = 4;

/// The words of a client's secret settings, which must be removed from librdkafka's messages. It quotes parts
/// of a value that it cannot use.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(settings: &BTreeMap<String, String>) -> Self {
        let secrets = settings.iter().filter(|(key, _)| SECRET_NAMES.iter().any(|name| key.contains(name)));
        let words = secrets.flat_map(|(_, value)| value.split([' ', '\n', '"']));
        let values =
            words.flat_map(|word| word.split_once('=').map(|(_, value)| value).into_iter().chain([word]));
        let mut words: Vec<_> = values.filter(|word| word.len() >= SECRET_WORD_BYTES_MIN).collect();
        // Longer words are redacted first. Cutting a short word out of a longer one would leave the rest of
        // that one readable.
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        Self(words.into_iter().map(String::from).collect())
    }

    pub fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, word| text.replace(word, "…"))
    }

    /// Why a client could not be made.
    pub fn explain(&self, cause: KafkaError) -> String {
        // That error's own text has the value, which may be a password.
        self.redact(&if let KafkaError::ClientConfig(_, cause, ..) = cause {
            cause
        } else {
            cause.to_string()
        })
    }
}
