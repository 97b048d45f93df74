//! How the streams are doing. A role sees only those into tables that it may read.

use std::collections::BTreeMap;

use super::Rows;
use crate::query::Context;
use crate::schema::{Permission, Resource};
use crate::types;

/// Offsets and errors are by partition of the topic. The counts are since the server started.
#[derive(Clone, Debug, Default)]
pub struct StreamStatus {
    pub name: String,
    pub topic: String,
    pub keyspace: String,
    pub table: String,
    pub events: u64,
    pub dead_letters: u64,
    /// Of the first event that is not in the table.
    pub next_offsets: BTreeMap<i32, i64>,
    /// After the last event that the brokers were seen to have.
    pub end_offsets: BTreeMap<i32, i64>,
    /// Why the stream stopped, until it runs again.
    pub failure: Option<String>,
    /// Why the brokers cannot be asked.
    pub outage: Option<String>,
    /// Why a partition is not read.
    pub gaps: BTreeMap<i32, String>,
}

impl StreamStatus {
    /// The end is seen once a second, so the table can be ahead of it.
    pub fn lags(&self) -> impl Iterator<Item = (i32, i64)> {
        self.end_offsets.iter().filter_map(|(partition, end)| {
            Some((*partition, end.saturating_sub(*self.next_offsets.get(partition)?).max(0)))
        })
    }

    pub fn error(&self) -> Option<&str> {
        self.failure.as_ref().or(self.outage.as_ref()).or(self.gaps.values().next()).map(String::as_str)
    }
}

pub fn rows(context: &Context, out: &mut Rows) {
    for stream in context.node.streams.lock().iter().map(|stream| stream.lock()) {
        if !context.may(Permission::Select, &Resource::Table(stream.keyspace.clone(), stream.table.clone())) {
            continue;
        }
        let total = stream.lags().map(|(_, lag)| lag).reduce(i64::saturating_add);
        let lags = stream.lags().map(|(at, lag)| (at.to_be_bytes().to_vec(), lag.to_be_bytes().to_vec()));
        out.add()
            .set("stream", &stream.name)
            .set("topic", &stream.topic)
            .set("keyspace_name", &stream.keyspace)
            .set("table_name", &stream.table)
            .set_some("lag", total.map(i64::to_be_bytes))
            .set("partition_lag", types::pack_entries(lags))
            .set("events", stream.events.to_be_bytes())
            .set("dead_letters", stream.dead_letters.to_be_bytes())
            .set_some("error", stream.error());
    }
}
