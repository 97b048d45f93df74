//! The thread that keeps rollups current.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::env;
use crate::error::Result;
use crate::query::{self, Node};

/// The pause after a round that leaves no work. All the writes that a group gets within it share one computation.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(60);

/// Dropping it waits for the round under way, and ends the thread.
pub struct RollupWorker {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl RollupWorker {
    pub fn start(node: Arc<Node>) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let work = move || {
            loop {
                let pause = match catch_unwind(AssertUnwindSafe(|| query::work_on_rollups(&node))) {
                    Ok(true) => Duration::ZERO,
                    Ok(false) => PAUSE,
                    Err(_) => PAUSE_AFTER_PANIC,
                };
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        };
        Ok(Self { stop, thread: Some(env::spawn("lastn-rollup", work)?) })
    }
}

impl Drop for RollupWorker {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        self.thread.take().map(JoinHandle::join);
    }
}
