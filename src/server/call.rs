//! One request on its way through the server: where it runs, and what became of it.

use super::metrics::Stopwatch;
use crate::env::UnixMicros;
use crate::protocol::Link;
use crate::session::{NextWrite, Receipt};

/// What became of a request.
pub enum Completion {
    Answered,
    /// Its answer is written, but must not be sent until the write is durable.
    AnsweredAfter(Receipt),
    /// It had no effect, and must run again in this lane.
    MovesTo(Lane),
    /// It is a tail that has no rows yet. It must run again after this write, from this paging state.
    Awaits(Box<(NextWrite, Vec<u8>)>),
}

/// Where and how a request is answered.
#[derive(Clone, Copy)]
pub struct Call {
    pub link: Link,
    pub stream: i16,
    pub lane: Lane,
    pub stopwatch: Stopwatch,
    /// When it was read. This is set only once it leaves the connection's task.
    pub arrived: Option<UnixMicros>,
    /// Whether a tail has waited as long as it may, and is to be answered even with no rows.
    pub is_due: bool,
}

/// Where a request runs. One that would wait for too much in its lane moves to the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// On the connection's own task, which must not wait for the disk or run long.
    Connection,
    /// On a thread that may wait for the disk or run long.
    Pool,
    /// The same, for a request that is known to be large or to need the processor, or whose connection has many more. A
    /// crowd of those then does not stand ahead of one that needs only a block from the disk.
    Busy,
    /// Waits for the bucket take threads of their own, so that an outage holds up no local read.
    Archive,
}
