//! The progress of a Kafka stream. The `stream` layer updates it, and `system_views.streams` and the metrics
//! show it.

use std::collections::BTreeMap;

/// Where streams keep how far they have read.
pub const STREAMS_KEYSPACE: &str = "lastn_streams";
pub const STREAM_OFFSETS_TABLE: &str = "offsets";

/// The progress of one stream. The maps are keyed by the topic's partition, and the counts are since the
/// server started.
#[derive(Clone, Debug, Default)]
pub struct StreamStatus {
    pub name: String,
    pub topic: String,
    pub keyspace: String,
    pub table: String,
    pub events: u64,
    pub dead_letters: u64,
    /// The offset of the first event that is not yet in the table.
    pub next_offsets: BTreeMap<i32, i64>,
    /// The offset after the last event that the brokers were seen to have.
    pub end_offsets: BTreeMap<i32, i64>,
    /// Why the stream stopped, until it runs again.
    pub failure: Option<String>,
    /// Why the brokers cannot be reached.
    pub outage: Option<String>,
    /// Why a partition is not read.
    pub gaps: BTreeMap<i32, String>,
}

impl StreamStatus {
    /// How many events each partition is behind. The end offsets are fetched only once a second, so the table
    /// can be ahead of them, which counts as no lag.
    pub fn lags(&self) -> impl Iterator<Item = (i32, i64)> {
        self.end_offsets.iter().filter_map(|(partition, end)| {
            Some((*partition, end.saturating_sub(*self.next_offsets.get(partition)?).max(0)))
        })
    }

    pub fn error(&self) -> Option<&str> {
        self.failure.as_ref().or(self.outage.as_ref()).or(self.gaps.values().next()).map(String::as_str)
    }
}
