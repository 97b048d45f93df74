//! Lets asynchronous tasks wait for the commit log without blocking a thread.
//!
//! A task registers its position with `poll`. A background thread calls `serve` in a loop, which writes or syncs the
//! log, and wakes the tasks that this has covered.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::{CommitLog, LogPosition};
use crate::error::Result;

/// How far a record must have come.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Written,
    Synced,
}

impl Stage {
    fn is_reached(self, log: &CommitLog, log_position: LogPosition) -> bool {
        if self == Self::Synced { log.is_synced(log_position) } else { log.is_written(log_position) }
    }
}

pub struct Waiters {
    stage: Stage,
    waiting: Mutex<Vec<(LogPosition, Waker)>>,
    wanted: Condvar,
}

impl Waiters {
    pub fn new(stage: Stage) -> Self {
        Self { stage, waiting: Mutex::default(), wanted: Condvar::new() }
    }

    /// Is ready once the log has reached the stage up to `log_position`, or has failed.
    pub fn poll(&self, log: &CommitLog, log_position: LogPosition, context: &Context) -> Poll<Result<()>> {
        // The check is made under the lock, so a round that ends after it will find this waker.
        let mut waiting = self.waiting.lock();
        if self.stage.is_reached(log, log_position) {
            return Poll::Ready(Ok(()));
        }
        log.check()?;
        waiting.push((log_position, context.waker().clone()));
        self.wanted.notify_one();
        Poll::Pending
    }

    /// Brings the whole log to the stage once: as soon as a task waits, or else after `period`. The tasks that arrive
    /// during one round share the next.
    pub fn serve(&self, log: &CommitLog, period: Duration, is_stopping: impl Fn() -> bool) {
        let mut waiting = self.waiting.lock();
        let is_idle =
            waiting.is_empty() && !is_stopping() && self.wanted.wait_for(&mut waiting, period).timed_out();
        drop(waiting);
        if is_idle && self.stage == Stage::Synced {
            log.probe();
            // This fails on a full disk, and is then tried again in the next idle period.
            let _ = log.seal();
        }
        let end = log.end();
        let has_failed =
            if self.stage == Stage::Synced { log.sync(end) } else { log.write_out(end) }.is_err();
        let is_done = |(log_position, _): &mut (LogPosition, Waker)| {
            has_failed || self.stage.is_reached(log, *log_position)
        };
        let done: Vec<_> = self.waiting.lock().extract_if(.., is_done).collect();
        done.into_iter().for_each(|(_, waker)| waker.wake());
        if !is_idle {
            log.keep_room_ahead();
        }
    }

    /// Wakes the serving thread, so that it notices that the engine is stopping.
    pub fn interrupt(&self) {
        let _waiting = self.waiting.lock();
        self.wanted.notify_all();
    }
}
