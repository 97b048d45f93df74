//! The threads of the [pool](super::pool), which can lower their priority for a long request.
//!
//! The system runs a thread that has woken sooner if those on the cores have a lower priority. A process may not raise
//! a priority again, so such a thread ends with its request. tokio's blocking threads cannot do that.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::Handle;

const LONGEST_IDLE: Duration = Duration::from_secs(10);
/// As for compaction. Beside a busy thread of the usual priority, a long request gets about a tenth of a core.
const NICENESS: i32 = 10;

type Job = Box<dyn FnOnce() + Send>;

thread_local!(static IS_LOWERED: Cell<bool> = const { Cell::new(false) });

/// There is a thread for each job, so whoever calls [`Threads::spawn`] limits their number.
#[derive(Default)]
pub struct Threads {
    state: Mutex<State>,
    has_job: Condvar,
    has_ended: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    live: usize,
    idle: usize,
    is_stopping: bool,
}

/// Lowers this thread's priority for the rest of its job.
pub fn lower_priority() {
    // Only on Linux does a priority belong to one thread.
    if cfg!(target_os = "linux") && !IS_LOWERED.replace(true) {
        let _ = rustix::process::nice(NICENESS);
    }
}

impl Threads {
    /// Call this within the runtime, which the job may then use too.
    pub fn spawn(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        state.jobs.push_back(Box::new(job));
        if state.jobs.len() <= state.idle {
            drop(state);
            self.has_job.notify_one();
        } else if IS_LOWERED.get() {
            // A new thread would inherit the priority.
            let threads = self.clone();
            tokio::spawn(async move { threads.add_thread() });
        } else {
            drop(state);
            self.add_thread();
        }
    }

    fn add_thread(self: &Arc<Self>) {
        let (threads, runtime) = (self.clone(), Handle::current());
        self.state.lock().live += 1;
        let work = move || {
            let _entered = runtime.enter();
            threads.work();
        };
        if let Err(cause) = thread::Builder::new().name("lastn-pool".into()).spawn(work) {
            tracing::warn!("a request waits for a busy thread, since no other could start: {cause}");
            self.state.lock().live -= 1;
        }
    }

    fn work(&self) {
        let mut state = self.state.lock();
        while !IS_LOWERED.get() {
            if let Some(job) = state.jobs.pop_front() {
                // A panic has been reported already.
                let _ = MutexGuard::unlocked(&mut state, || catch_unwind(AssertUnwindSafe(job)));
                continue;
            }
            state.idle += 1;
            let is_over = state.is_stopping || self.has_job.wait_for(&mut state, LONGEST_IDLE).timed_out();
            state.idle -= 1;
            if is_over && state.jobs.is_empty() {
                break;
            }
        }
        state.live -= 1;
        self.has_ended.notify_all();
    }

    /// Waits for the jobs that are running, and drops the others. Call this once the runtime has ended.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopping = true;
        self.has_job.notify_all();
        self.has_ended.wait_while(&mut state, |state| state.live > 0);
        let unstarted = std::mem::take(&mut state.jobs);
        drop(state);
        drop(unstarted);
    }
}
