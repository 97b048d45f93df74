//! How long a request may take, and whether it may wait.
//!
//! The server first runs a request on its connection's thread, with a budget that may not block. If the request
//! would wait or run long there, it fails before it has changed anything, and runs again on a pool.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::error::{self, ErrorKind, Result};

#[derive(Clone, Copy, Debug)]
pub struct Budget<'a> {
    /// If false, a request that would wait for the disk or a lock, or that runs long, fails with
    /// `would_block` before it has changed anything.
    pub may_block: bool,
    /// If false, a request that would wait for the bucket fails in the same way.
    pub may_fetch: bool,
    /// After this time, a read fails with `Timeout`, and a write that waits for memory fails with `Overloaded`.
    pub deadline: Option<Instant>,
    /// Once this is set, nobody wants the result any more.
    pub cancelled: Option<&'a AtomicBool>,
}

impl Budget<'_> {
    pub const UNLIMITED: Self = Self { may_block: true, may_fetch: true, deadline: None, cancelled: None };
    pub const INLINE: Self = Self { may_block: false, may_fetch: false, deadline: None, cancelled: None };
    /// A step is about a row's worth of work. This many take about a millisecond.
    pub const INLINE_STEPS: u64 = 8192;

    /// Adds `steps` to the caller's `count`, and checks the budget each time that reaches [`Self::INLINE_STEPS`].
    /// So the clock is not read for every row.
    #[inline]
    pub fn charge(&self, count: &mut u64, steps: u64) -> Result<()> {
        *count += steps;
        if *count < Self::INLINE_STEPS {
            return Ok(());
        }
        *count = 0;
        self.check()
    }

    #[cold]
    pub fn check(&self) -> Result<()> {
        match self.deadline {
            _ if !self.may_block => Err(error::would_block()),
            _ if self.cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed)) => {
                Err(error::invalid("the query was cancelled, by KILL QUERY or because its connection closed"))
            }
            Some(deadline) if Instant::now() >= deadline => Err(error::new(
                ErrorKind::Timeout,
                "the query ran past its time limit, query_timeout: narrow it, index the filtered column or use smaller pages",
            )),
            _ => Ok(()),
        }
    }
}
