//! Starts threads, and lets one wait for a future without a runtime.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use crate::error::{self, ErrorKind, Result};

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|cause| error::new(ErrorKind::Io, format_args!("cannot start a thread: {cause}")))
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Returns `None` if the future is not ready in time. It must not use the timers or sockets of a runtime.
pub fn block_on<T>(future: impl Future<Output = T>, timeout: Duration) -> Option<T> {
    let (waker, started) = (Waker::from(Arc::new(Unpark(thread::current()))), Instant::now());
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return Some(outcome),
            Poll::Pending => {
                thread::park_timeout(timeout.checked_sub(started.elapsed()).filter(|it| !it.is_zero())?)
            }
        }
    }
}
