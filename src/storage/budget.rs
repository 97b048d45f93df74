//! What a request may use: how long it may take, whether it may wait, and its share of memory and of the processor.
//!
//! The server first runs a request on its connection's thread, with a budget that may not block. If the request
//! would wait or run long there, it fails before it has changed anything, and runs again on a pool.

use std::cell::{Cell, RefCell};
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::memory::{QueryMemory, Reservation};
use crate::error::{self, Detail, ErrorKind, Result};

/// Keeps a request that runs long or waits from holding up the short ones.
pub trait Pace: Debug {
    /// A request calls this after each millisecond or so of work. It may sleep, or refuse the request.
    fn give_way(&self) -> Result<()>;
    /// A request calls this before a long wait, or before long work that it cannot give up halfway. Once it has
    /// succeeded for [`Delay::Work`], neither method fails.
    fn step_aside(&self, delay: Delay) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Delay {
    /// The request's own work, or a wait for the memory to do it.
    Work,
    /// A wait for a flush, for Kafka or for another node. The request may have had an effect, so it is never refused.
    Wait,
}

/// One request's access to what all share.
pub struct Allowance<'a> {
    memory: &'a Arc<QueryMemory>,
    pace: Option<&'a dyn Pace>,
    /// Only for the messages of errors.
    timeout: Duration,
    /// Memory for which the request has waited, and which it has not used yet.
    grant: RefCell<Reservation>,
    /// The size of its largest reservation so far, and how the user can make that smaller.
    largest: Cell<(usize, &'static str)>,
}

impl<'a> Allowance<'a> {
    #[inline]
    pub fn new(memory: &'a Arc<QueryMemory>, pace: Option<&'a dyn Pace>, timeout: Duration) -> Self {
        Self { memory, pace, timeout, grant: RefCell::default(), largest: Cell::default() }
    }
}

#[derive(Clone, Copy)]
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
    /// Without one, the request's memory is not counted, and it never gives way.
    pub allowance: Option<&'a Allowance<'a>>,
}

impl Budget<'_> {
    pub const UNLIMITED: Self =
        Self { may_block: true, may_fetch: true, deadline: None, cancelled: None, allowance: None };
    pub const INLINE: Self = Self { may_block: false, may_fetch: false, ..Self::UNLIMITED };
    /// A step is about a row's worth of work. This many take about a millisecond.
    pub const INLINE_STEPS: u64 = 8192;

    /// Adds `steps` to the caller's `count`, and checks the budget each time that reaches [`Self::INLINE_STEPS`].
    /// So the clock is not read for every row.
    #[inline]
    pub fn charge(&self, count: &Cell<u64>, steps: u64) -> Result<()> {
        count.set(count.get() + steps);
        if count.get() < Self::INLINE_STEPS {
            return Ok(());
        }
        count.set(0);
        self.check()
    }

    #[cold]
    pub fn check(&self) -> Result<()> {
        self.check_wanted(
            ErrorKind::Timeout,
            "the query ran",
            "narrow it, index the filtered column, use smaller pages",
        )?;
        self.allowance.and_then(|it| it.pace).map_or(Ok(()), Pace::give_way)
    }

    /// Fails if the request may not go on. Past the deadline, the error says what the request `did`, and gives `advice`.
    pub fn check_wanted(&self, kind: ErrorKind, did: &str, advice: &str) -> Result<()> {
        match self.deadline {
            _ if !self.may_block => Err(error::would_run_long()),
            _ if self.cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed)) => {
                Err(error::invalid("the query was cancelled, by KILL QUERY or because its connection closed"))
            }
            Some(deadline) if Instant::now() >= deadline => {
                let limit = self.allowance.map(|it| format!(" of {:?}", it.timeout)).unwrap_or_default();
                let message =
                    format_args!("{did} past its time limit{limit}; {advice}, or raise query_timeout");
                Err(error::new(kind, message))
            }
            _ => Ok(()),
        }
    }

    /// See [`Pace::step_aside`].
    pub fn step_aside(&self, delay: Delay) -> Result<()> {
        match self.may_block {
            true => self.allowance.and_then(|it| it.pace).map_or(Ok(()), |pace| pace.step_aside(delay)),
            false => Err(error::would_run_long()),
        }
    }

    /// All of `query_memory`.
    #[inline]
    pub fn memory_limit_bytes(&self) -> usize {
        self.allowance.map_or(usize::MAX, |it| it.memory.limit_bytes())
    }

    /// Makes a reservation cover this many bytes. `advice` tells the user how to need fewer. If others hold the memory,
    /// the error makes [`Self::waiting_for_memory`] start the request again.
    #[inline]
    pub fn reserve(&self, reservation: &mut Reservation, bytes: usize, advice: &'static str) -> Result<()> {
        match self.allowance.filter(|it| !it.memory.covers(reservation, bytes)) {
            Some(allowance) => allowance.grow(reservation, bytes, advice),
            None => Ok(()),
        }
    }

    /// Reserves for the copies of large values. Those have a limit of their own, so they are never refused for their
    /// size, and count for a quarter of the budget at most.
    #[inline]
    pub fn reserve_for_values(&self, reservation: &mut Reservation, bytes: usize) -> Result<()> {
        self.reserve(reservation, bytes.min(self.memory_limit_bytes() / 4), "use smaller values")
    }

    /// Does work that has no effect if it fails to [reserve](Self::reserve). It then waits its turn, and does it again.
    #[inline]
    pub fn waiting_for_memory<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut granted = 0;
        loop {
            let outcome = work();
            if let (1.., Some(allowance)) = (granted, self.allowance) {
                allowance.grant.take();
            }
            match (outcome.as_ref().map_err(error::detail), self.allowance) {
                (Err(&Detail::NeedsMemory(needed)), Some(allowance)) => {
                    // One reservation may have wanted little, but together they wanted more than was granted.
                    granted = self.wait_for_grant(allowance, needed.max(granted + granted / 8))?
                }
                _ => return outcome,
            }
        }
    }

    #[cold]
    fn wait_for_grant(&self, allowance: &Allowance, needed: usize) -> Result<usize> {
        allowance.check_limit(needed)?;
        self.step_aside(Delay::Work)?;
        let limit = allowance.memory.limit_bytes();
        let did = format!("others hold the {limit} bytes that query_memory allows, and the query waited");
        let check = || {
            self.check_wanted(ErrorKind::Overloaded, &did, "try again, run fewer at once, raise query_memory")
        };
        let grant = allowance.memory.wait_for_grant(needed, check)?;
        let granted = grant.bytes();
        allowance.grant.replace(grant);
        Ok(granted)
    }
}

impl Allowance<'_> {
    fn check_limit(&self, bytes: usize) -> Result<()> {
        let (_, advice) = self.largest.get();
        match self.memory.limit_bytes() {
            limit if bytes > self.memory.attainable_bytes() => Err(error::invalid(format_args!(
                "the query needs more than the {limit} bytes that query_memory allows; {advice}, or raise that setting"
            ))),
            _ => Ok(()),
        }
    }

    #[cold]
    fn grow(&self, reservation: &mut Reservation, bytes: usize, advice: &'static str) -> Result<()> {
        self.largest.update(|largest| largest.max((bytes, advice)));
        self.check_limit(bytes)?;
        if self.memory.grow(reservation, bytes, &mut self.grant.borrow_mut()) {
            return Ok(());
        }
        let limit = self.memory.limit_bytes();
        let message = format_args!(
            "running queries hold all the {limit} bytes that query_memory allows; raise that setting"
        );
        Err(error::detailed(
            ErrorKind::Overloaded,
            message,
            Detail::NeedsMemory(self.memory.beyond_free(bytes)),
        ))
    }
}
