//! The finished traces of recent requests. They are kept only in memory, and `system_traces` shows them.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::env::UnixMicros;

/// The oldest traces are dropped when the log passes this count, or `TRACE_BYTES_MAX`.
const TRACES_MAX: usize = 10_000;
const TRACE_BYTES_MAX: usize = 16 << 20;

/// The trace of one request, which Cassandra calls a session. It is one row of `system_traces.sessions`.
pub struct TraceSession {
    pub id: [u8; 16],
    pub request: &'static str,
    pub parameters: Vec<(&'static str, String)>,
    pub client: Option<IpAddr>,
    pub server: Option<SocketAddr>,
    /// Only this role and superusers may see the trace.
    pub role: Option<String>,
    pub started_at: UnixMicros,
    pub duration: Duration,
    pub events: Vec<TraceEvent>,
}

/// One row of `system_traces.events`.
pub struct TraceEvent {
    pub id: [u8; 16],
    pub elapsed: Duration,
    pub activity: String,
}

impl TraceSession {
    /// An estimate of the memory that the trace takes.
    fn bytes(&self) -> usize {
        let activities = self.events.iter().map(|event| &event.activity);
        let texts = activities.chain(self.parameters.iter().map(|entry| &entry.1));
        texts.map(|text| text.len() + 64).sum()
    }
}

/// The traces from the oldest to the newest, and their total size in bytes.
#[derive(Default)]
pub struct TraceLog(Mutex<(VecDeque<Arc<TraceSession>>, usize)>);

impl TraceLog {
    pub fn push(&self, trace: TraceSession) {
        let (traces, bytes) = &mut *self.0.lock();
        *bytes += trace.bytes();
        traces.push_back(trace.into());
        while traces.len() > TRACES_MAX || *bytes > TRACE_BYTES_MAX {
            *bytes -= traces.pop_front().map_or(0, |oldest| oldest.bytes());
        }
    }

    pub fn matching(&self, wanted: impl Fn(&TraceSession) -> bool) -> Vec<Arc<TraceSession>> {
        self.0.lock().0.iter().filter(|trace| wanted(trace)).cloned().collect()
    }
}
