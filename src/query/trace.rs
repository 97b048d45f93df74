//! Recording the trace of one request. A finished trace goes to the `trace_log`, which `system_traces` shows.

use std::time::{Duration, Instant};

use super::Context;
use super::trace_log::{TraceEvent, TraceSession};
use crate::storage::ReadStats;
use crate::types::timeuuid;

/// The trace of a request that is still running.
pub struct Trace {
    session: TraceSession,
    started: Instant,
}

impl Trace {
    pub fn begin(context: &Context, request: &'static str, parameters: Vec<(&'static str, String)>) -> Self {
        let session = TraceSession {
            id: timeuuid::unique(context.now.0),
            request,
            parameters,
            client: context.caller.address.map(|address| address.ip()),
            server: context.caller.server,
            role: context.caller.role.get().cloned(),
            started_at: context.now,
            duration: Duration::ZERO,
            events: Vec::new(),
        };
        Self { session, started: Instant::now() }
    }

    pub fn add(&mut self, activity: String) {
        let elapsed = self.started.elapsed();
        let id = timeuuid::unique(self.session.started_at.0 + elapsed.as_micros() as i64);
        self.session.events.push(TraceEvent { id, elapsed, activity });
    }

    /// Finishes the trace and returns its id. Drivers read a trace as soon as they get the reply, so this
    /// must be called before the reply is sent.
    pub fn publish(mut self, context: &Context) -> [u8; 16] {
        self.session.duration = self.started.elapsed();
        let id = self.session.id;
        context.node.traces.push(self.session);
        id
    }
}

/// The line of a trace that lists a read's counters. Scripts parse it, so keep its names, and add new ones at
/// the end.
pub fn read_summary(stats: &ReadStats) -> String {
    format!(
        "Read summary: sstables_total={} sstables_checked={} sstables_read={} sstables_skipped={} blocks_read={} \
         rows_scanned={} rows_returned={} tombstones_read={} index_pages_read={} index_entries_read={} \
         memtable_rows_read={} deletion_lookups={} bytes_decoded={} directory_entries_read={}",
        stats.sstables_total,
        stats.sstables_checked,
        stats.sstables_read,
        stats.sstables_skipped(),
        stats.blocks_read,
        stats.rows_scanned,
        stats.rows_returned,
        stats.tombstones_read,
        stats.index_pages_read,
        stats.index_entries_read,
        stats.memtable_rows_read,
        stats.deletion_lookups,
        stats.bytes_decoded,
        stats.directory_entries_read,
    )
}
