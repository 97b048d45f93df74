//! Names and describes each metric, and has `prometheus-client` write them out.
//!
//! The library puts `lastn_` before each name, and `_total` after the name of a counter.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::{BUCKETS, CAUSES, Histogram, KINDS, Metrics, Shard};
use crate::cluster::{ClusterMetrics, ShardStatus};
use crate::query::StreamStatus;
use crate::storage::{EngineMetrics, MemoryUse};

impl Metrics {
    pub fn render(
        &self,
        connections: usize,
        (engine, memory): (&EngineMetrics, MemoryUse),
        cluster: Option<&ClusterMetrics>,
        streams: &[StreamStatus],
    ) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("lastn");
        self.register_requests(&mut registry);
        registry.register("connections", "Open connections", ConstGauge::new(connections as u64));
        let refused = ConstCounter::new(self.refused_connections.load(Relaxed));
        registry.register("connections_refused", "Connections past the limit", refused);
        register_engine(&mut registry, engine);
        for (name, help, value) in [
            ("query_bytes", "The part of query_memory that queries hold", memory.query_bytes),
            ("buffer_bytes", "The part of query_memory that connections hold", memory.buffer_bytes),
            ("queries_waiting", "Queries that wait for query_memory", memory.waiting_queries),
        ] {
            registry.register(name, help, ConstGauge::new(value as u64));
        }
        cluster.inspect(|cluster| register_cluster(&mut registry, cluster));
        if !streams.is_empty() {
            register_streams(&mut registry, streams);
        }
        let mut page = String::new();
        prometheus_text::encode(&mut page, &registry)?;
        Ok(page)
    }

    fn register_requests(&self, registry: &mut Registry) {
        let latencies = KINDS
            .iter()
            .enumerate()
            .map(|(index, kind)| (*kind, self.histogram(1e6, |shard| &shard.latency_micros[index])));
        let help = "From a request's start to its answer, the log's sync included";
        registry.register("request_seconds", help, ByKind(latencies.collect()));
        let help = "SSTables from which a SELECT needed a block";
        registry.register("read_sstables", help, self.histogram(1.0, |shard| &shard.sstables_read));
        let help = "Deletions and expired data that a SELECT met";
        registry.register("read_tombstones", help, self.histogram(1.0, |shard| &shard.tombstones_read));
        let help = "Rows that a SELECT examined";
        registry.register("read_rows_scanned", help, self.histogram(1.0, |shard| &shard.rows_scanned));

        let errors = Family::<_, Counter>::default();
        for (index, cause) in CAUSES.into_iter().enumerate() {
            errors.get_or_create(&[("cause", cause)]).inc_by(self.total(|shard| &shard.errors[index]));
        }
        registry.register("errors", "Requests answered with an error", errors);
        let pooled = ConstCounter::new(self.total(|shard| &shard.deferred));
        registry.register("pooled_requests", "Requests that moved to the pool", pooled);
    }

    fn total(&self, counter: impl Fn(&Shard) -> &AtomicU64) -> u64 {
        self.shards.iter().map(|shard| counter(shard).load(Relaxed)).sum()
    }

    /// Adds up one histogram of all shards. Recorded values are divided by `per_unit`.
    fn histogram(&self, per_unit: f64, of: impl Fn(&Shard) -> &Histogram) -> SummedHistogram {
        let bound = |bucket: usize| match bucket + 1 {
            BUCKETS => f64::INFINITY,
            _ => f64::from(1u32 << bucket >> 1) / per_unit,
        };
        SummedHistogram {
            sum: self.total(|shard| &of(shard).sum) as f64 / per_unit,
            buckets: std::array::from_fn(|bucket| {
                (bound(bucket), self.total(|shard| &of(shard).counts[bucket]))
            }),
        }
    }
}

fn register_engine(registry: &mut Registry, engine: &EngineMetrics) {
    let mut gauges = vec![
        ("sstables", engine.sstables, "Live SSTables"),
        ("sstable_bytes", engine.sstable_bytes, "Disk space in SSTables"),
        ("log_bytes", engine.log_bytes, "Disk space in the commit log"),
        ("memtable_bytes", engine.memtable_bytes, "Memory in memtables"),
        ("cache_bytes", engine.cache_bytes, "Memory in the block cache"),
        ("compaction_backlog", engine.compaction_backlog, "Tables for which a compaction is due"),
        ("horizon_lag_seconds", engine.horizon_lag.as_secs(), "How far removal lags the clock"),
        ("clock_behind_seconds", engine.clock_behind.as_secs(), "How far the clock has been set back"),
        ("unhealthy", engine.failure.is_some().into(), "1 while the health check fails"),
    ];
    let mut counters = vec![
        ("cache_misses", engine.cache_misses, "Blocks and index pages read from disk"),
        ("flushed_bytes", engine.flushed_bytes, "Bytes written by flushes"),
        ("compacted_bytes", engine.compacted_bytes, "Bytes written by compactions"),
    ];
    if let Some(archive) = &engine.archive {
        gauges.extend([
            (
                "archive_lag_seconds",
                archive.lag.as_secs(),
                "Time since the bucket was last known to be current",
            ),
            ("archive_only_bytes", archive.remote_bytes, "Bytes of SSTables that have no local copy"),
            ("archive_cache_bytes", archive.cache_bytes, "Disk space in the cache of the archive"),
        ]);
        counters.push(("archive_reads", archive.reads, "Reads of SSTables from the bucket"));
    }
    gauges.into_iter().for_each(|(name, value, help)| registry.register(name, help, ConstGauge::new(value)));
    counters
        .into_iter()
        .for_each(|(name, value, help)| registry.register(name, help, ConstCounter::new(value)));
}

fn register_cluster(registry: &mut Registry, cluster: &ClusterMetrics) {
    registry.register("cluster_nodes", "Nodes that own a shard", ConstGauge::new(cluster.nodes as u64));
    registry.register(
        "unowned_shards",
        "Shards that no node has",
        ConstGauge::new(cluster.unowned_shards as u64),
    );
    let mut register = |name, help, value: fn(&ShardStatus) -> u64| {
        let family = Family::<_, Gauge>::default();
        for shard in &cluster.own_shards {
            family.get_or_create(&[("shard", shard.id.0)]).set(value(shard) as i64);
        }
        registry.register(name, help, family);
    };
    register("shard_serving", "For each shard of this node, 1 while it takes requests", |it| {
        it.is_serving.into()
    });
    register("shard_unconfirmed_bytes", "Writes that Kafka has not confirmed", |it| it.unconfirmed_bytes);
    register("shard_unpublished_bytes", "Writes that the bucket lacks", |it| it.unpublished_bytes);
    register("shard_publication_age_seconds", "Time since the last publication", |it| {
        it.since_publication.as_secs()
    });
}

fn register_streams(registry: &mut Registry, streams: &[StreamStatus]) {
    let [events, dead_letters] = <[Family<_, Counter>; 2]>::default();
    let (failing, lag) = (Family::<_, Gauge>::default(), Family::<_, Gauge>::default());
    for stream in streams {
        let name = ("stream", stream.name.clone());
        let labels = [name.clone()];
        events.get_or_create(&labels).inc_by(stream.events);
        dead_letters.get_or_create(&labels).inc_by(stream.dead_letters);
        failing.get_or_create(&labels).set(stream.error().is_some().into());
        for (partition, offsets) in stream.lags() {
            lag.get_or_create(&[name.clone(), ("partition", partition.to_string())]).set(offsets);
        }
    }
    registry.register("stream_events", "Events written as rows", events);
    registry.register("stream_dead_letters", "Events that were refused", dead_letters);
    registry.register("stream_failing", "1 while a stream has an error", failing);
    registry.register("stream_lag", "Offsets that Kafka has and the table has not", lag);
}

#[derive(Debug)]
struct SummedHistogram {
    sum: f64,
    /// The upper bound of each bucket, and the number of values in that bucket alone.
    buckets: [(f64, u64); BUCKETS],
}

impl EncodeMetric for SummedHistogram {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let count = self.buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.sum, count, &self.buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

/// A histogram for each kind of request.
#[derive(Debug)]
struct ByKind(Vec<(&'static str, SummedHistogram)>);

impl EncodeMetric for ByKind {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(kind, histogram)| histogram.encode(encoder.encode_family(&[("kind", *kind)])?))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
