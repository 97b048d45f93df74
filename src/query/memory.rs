//! The memory that all running queries share for their groups and sorts: the setting `query_memory`.
//!
//! A query holds a [`Reservation`], and enlarges it as its state grows. If the budget has no room, the query is refused.
//!
//! A query that has grouped or sorted more rows than fit its page *parks* the rest here, so that the next page need not
//! read the table again. Parked state is only a cache: it makes way for running queries, and a page that does not find it
//! works from its paging state.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::env::UnixMicros;
use crate::error::{self, ErrorKind, Result};

/// Reservations grow in steps of this size, so that a growing query seldom touches the shared count.
const STEP_BYTES: usize = 16 << 10;
const PARKED_MAX: usize = 1024;
/// Parked rows are not served for longer than this, since they do not show later writes.
const PARKED_FOR: Duration = Duration::from_secs(60);

pub struct QueryMemory {
    limit_bytes: usize,
    used_bytes: Arc<AtomicUsize>,
    /// Oldest first.
    parked: Mutex<VecDeque<Parked>>,
}

/// Identifies a query, its bound values and the place at which its next page starts.
pub type Ticket = [u8; 16];

struct Parked {
    ticket: Ticket,
    until: UnixMicros,
    /// It holds its own reservation.
    state: Box<dyn Any + Send>,
}

/// Bytes of the budget, which are given back when this is dropped.
pub struct Reservation {
    bytes: usize,
    used_bytes: Arc<AtomicUsize>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.used_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl QueryMemory {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, used_bytes: Arc::default(), parked: Mutex::default() }
    }

    pub fn reservation(&self) -> Reservation {
        Reservation { bytes: 0, used_bytes: self.used_bytes.clone() }
    }

    /// Makes a reservation cover at least this many bytes. `advice` tells the user how to need fewer.
    #[inline]
    pub fn reserve(&self, reservation: &mut Reservation, bytes: usize, advice: &str) -> Result<()> {
        if bytes <= reservation.bytes { Ok(()) } else { self.grow(reservation, bytes, advice) }
    }

    fn grow(&self, reservation: &mut Reservation, bytes: usize, advice: &str) -> Result<()> {
        let limit = self.limit_bytes;
        ensure!(
            bytes <= limit,
            "the query needs more than the {limit} bytes that query_memory allows; {advice}, or raise that setting"
        );
        let more = bytes.next_multiple_of(STEP_BYTES).min(limit) - reservation.bytes;
        let add = |used: usize| used.checked_add(more).filter(|sum| *sum <= limit);
        while self.used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_err() {
            let oldest = self.parked.lock().pop_front();
            if oldest.is_none() {
                let problem = format_args!(
                    "running queries hold all the {limit} bytes that query_memory allows; try again, {advice}, or raise \
                     that setting"
                );
                return Err(error::new(ErrorKind::Overloaded, problem));
            }
        }
        reservation.bytes += more;
        Ok(())
    }

    pub fn park(&self, ticket: Ticket, now: UnixMicros, state: impl Any + Send) {
        let until = UnixMicros(now.0.saturating_add(PARKED_FOR.as_micros() as i64));
        // What leaves is dropped after the lock, since freeing a large state takes a while.
        let mut leaving = Vec::new();
        let mut parked = self.parked.lock();
        leaving.extend(parked.iter().position(|it| it.ticket == ticket).and_then(|at| parked.remove(at)));
        while parked.front().is_some_and(|oldest| oldest.until < now) || parked.len() >= PARKED_MAX {
            leaving.extend(parked.pop_front());
        }
        parked.push_back(Parked { ticket, until, state: Box::new(state) });
    }

    pub fn unpark<T: Any>(&self, ticket: Ticket, now: UnixMicros) -> Option<T> {
        let found = {
            let mut parked = self.parked.lock();
            parked.iter().position(|it| it.ticket == ticket).and_then(|at| parked.remove(at))
        };
        found.filter(|it| now <= it.until)?.state.downcast().ok().map(|state| *state)
    }
}
