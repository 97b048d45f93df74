//! The memory that all running requests share: the setting `query_memory`.
//!
//! A request holds a [`Reservation`] for each thing that can grow large: its groups, its sort, its page of results, the
//! copies of its values. It enlarges that before it allocates. If others hold the memory, it gives up all that it has,
//! waits its turn for a *grant* of several times what it wanted, and starts again. Requests therefore seldom wait while
//! they hold memory, and the work that is done twice is a small part of the whole.
//!
//! A request that needs little does not queue behind those that need much, and may overdraw the budget by an eighth.
//!
//! Connections count their buffers here too, through a [`BufferCharge`]. Those never wait for queries. Instead the server
//! reads fewer large requests at once when buffers are [over their share](QueryMemory::are_buffers_over_share).
//!
//! A query that has grouped or sorted more rows than fit its page *parks* the rest here, so that the next page need not
//! read the table again. Parked state is only a cache: it makes way for running queries, and a page that does not find it
//! works from its paging state.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::env::UnixMicros;
use crate::error::Result;

/// Reservations grow in steps of this size, so that a growing query seldom takes the lock.
const STEP_BYTES: usize = 16 << 10;
/// A reservation covers this much without taking any, so that short reads never wait. Only a few threads run requests,
/// so it adds up to little.
const FREE_BYTES_MAX: usize = 512 << 10;
/// A reservation is *small* if it is within this fraction of the budget.
const SMALL_FRACTION: usize = 64;
/// A grant is this many times what the request wanted when it had to give up.
const GRANT_GROWTH: usize = 4;
/// After this long at the head of the queue, a request takes what there is, if that is what it wanted when it gave up.
const PATIENCE: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Those behind the head of the queue look only for their cancellation and their deadline.
const QUEUE_POLL_INTERVAL: Duration = Duration::from_millis(100);
const PARKED_MAX: usize = 1024;
/// Parked rows are not served for longer than this, since they do not show later writes.
const PARKED_FOR: Duration = Duration::from_secs(60);

pub struct QueryMemory {
    limit_bytes: usize,
    free_bytes: usize,
    state: Mutex<State>,
    /// Only the head of the queue waits for this.
    released: Condvar,
    queue_moved: Condvar,
    buffer_bytes: AtomicUsize,
}

#[derive(Default)]
struct State {
    reserved_bytes: usize,
    /// The numbers of the requests that wait, in the order of their turns.
    queue: VecDeque<u64>,
    last_number: u64,
    /// Oldest first. Dropping one takes this lock.
    parked: VecDeque<Parked>,
}

/// Identifies a query, its bound values and the place at which its next page starts.
pub type Ticket = [u8; 16];

struct Parked {
    ticket: Ticket,
    until: UnixMicros,
    /// It holds its own reservation.
    state: Box<dyn Any + Send>,
    /// What that reservation covered for free.
    _free_part: Reservation,
}

/// Bytes of the budget, which are given back when this is dropped.
#[derive(Default)]
pub struct Reservation {
    bytes: usize,
    /// It is weak because the budget owns the reservations of parked state.
    memory: Option<Weak<QueryMemory>>,
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        if let Some(memory) = self.memory.as_ref().and_then(Weak::upgrade) {
            memory.state.lock().reserved_bytes -= self.bytes;
            memory.released.notify_all();
        }
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn add(&mut self, memory: &Arc<QueryMemory>, bytes: usize) {
        self.bytes += bytes;
        self.memory.get_or_insert_with(|| Arc::downgrade(memory));
    }
}

/// The bytes that a connection holds in its buffers. They leave the count when this is dropped.
pub struct BufferCharge {
    bytes: usize,
    memory: Arc<QueryMemory>,
}

impl BufferCharge {
    #[inline]
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.memory.buffer_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
            self.bytes = bytes;
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for BufferCharge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// What is in use at one moment.
pub struct MemoryUse {
    pub query_bytes: usize,
    pub buffer_bytes: usize,
    pub waiting_queries: usize,
}

impl QueryMemory {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes,
            free_bytes: FREE_BYTES_MAX.min(limit_bytes / 16),
            state: Mutex::default(),
            released: Condvar::new(),
            queue_moved: Condvar::new(),
            buffer_bytes: AtomicUsize::new(0),
        })
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// The most that one request can hope for. Connections do not give up the buffers that are within their share.
    pub(super) fn attainable_bytes(&self) -> usize {
        self.limit_bytes - self.buffer_bytes.load(Ordering::Relaxed).min(self.limit_bytes / 4)
    }

    pub fn in_use(&self) -> MemoryUse {
        let (state, buffer_bytes) = (self.state.lock(), self.buffer_bytes.load(Ordering::Relaxed));
        MemoryUse { query_bytes: state.reserved_bytes, buffer_bytes, waiting_queries: state.queue.len() }
    }

    pub fn charge_buffers(self: &Arc<Self>, bytes: usize) -> BufferCharge {
        let mut charge = BufferCharge { bytes: 0, memory: self.clone() };
        charge.set(bytes);
        charge
    }

    /// Whether the buffers of connections take over a quarter of the budget.
    #[inline]
    pub fn are_buffers_over_share(&self) -> bool {
        self.buffer_bytes.load(Ordering::Relaxed) > self.limit_bytes / 4
    }

    #[inline]
    pub(super) fn covers(&self, reservation: &Reservation, bytes: usize) -> bool {
        bytes <= reservation.bytes + self.free_bytes
    }

    pub(super) fn beyond_free(&self, bytes: usize) -> usize {
        bytes - self.free_bytes
    }

    fn room(&self, state: &State) -> usize {
        self.limit_bytes.saturating_sub(state.reserved_bytes + self.buffer_bytes.load(Ordering::Relaxed))
    }

    /// Makes a reservation cover `bytes`, out of the grant as far as that goes. Returns false if that would mean a wait.
    /// Only a request that has had its turn may pass those that wait.
    pub(super) fn grow(
        self: &Arc<Self>,
        reservation: &mut Reservation,
        bytes: usize,
        grant: &mut Reservation,
    ) -> bool {
        let wanted = self.beyond_free(bytes).next_multiple_of(STEP_BYTES.min(self.free_bytes.max(1)))
            - reservation.bytes;
        let granted = wanted.min(grant.bytes);
        grant.bytes -= granted;
        reservation.add(self, granted);
        let is_small = bytes <= self.limit_bytes / SMALL_FRACTION;
        wanted == granted
            || self.try_take(reservation, wanted - granted, grant.memory.is_some())
            || (is_small && self.try_overdraw(reservation, wanted - granted))
    }

    fn try_overdraw(self: &Arc<Self>, reservation: &mut Reservation, bytes: usize) -> bool {
        let mut state = self.state.lock();
        let fits = state.reserved_bytes + bytes <= self.attainable_bytes() + self.limit_bytes / 8;
        if fits {
            state.reserved_bytes += bytes;
            reservation.add(self, bytes);
        }
        fits
    }

    fn try_take(self: &Arc<Self>, reservation: &mut Reservation, bytes: usize, may_pass: bool) -> bool {
        loop {
            let mut state = self.state.lock();
            if !may_pass && !state.queue.is_empty() {
                return false;
            }
            if bytes <= self.room(&state) {
                state.reserved_bytes += bytes;
                reservation.add(self, bytes);
                return true;
            }
            let Some(oldest) = state.parked.pop_front() else { return false };
            drop(state);
            drop(oldest);
        }
    }

    /// Waits in turn for a grant of at least `needed` bytes, for as long as `check` succeeds.
    pub(super) fn wait_for_grant(
        self: &Arc<Self>,
        needed: usize,
        check: impl Fn() -> Result<()>,
    ) -> Result<Reservation> {
        let (wanted, mut state) =
            (needed.saturating_mul(GRANT_GROWTH).min(self.limit_bytes), self.state.lock());
        state.last_number += 1;
        let (number, mut first_since) = (state.last_number, None);
        state.queue.push_back(number);
        let granted = loop {
            if let Err(failure) = check() {
                break Err(failure);
            }
            if state.queue.front() == Some(&number) {
                let (room, waited) =
                    (self.room(&state), first_since.get_or_insert_with(Instant::now).elapsed());
                if room < wanted
                    && let Some(oldest) = state.parked.pop_front()
                {
                    MutexGuard::unlocked(&mut state, || drop(oldest));
                    continue;
                }
                if room >= wanted || (room >= needed && (state.reserved_bytes == 0 || waited >= PATIENCE)) {
                    break Ok(room.min(wanted));
                }
                // The buffers may hold the frames of the requests that wait here, and then never shrink.
                if state.reserved_bytes == 0 && waited >= PATIENCE {
                    break Ok(needed);
                }
            }
            // Buffers and cancellations wake nobody, so this looks again by itself.
            match first_since {
                Some(_) => self.released.wait_for(&mut state, POLL_INTERVAL),
                None => self.queue_moved.wait_for(&mut state, QUEUE_POLL_INTERVAL),
            };
        };
        if state.queue.front() == Some(&number) {
            self.queue_moved.notify_all();
        }
        state.queue.retain(|other| *other != number);
        let (bytes, mut grant) = (granted?, Reservation::default());
        state.reserved_bytes += bytes;
        grant.add(self, bytes);
        Ok(grant)
    }

    pub fn park(self: &Arc<Self>, ticket: Ticket, now: UnixMicros, state: impl Any + Send) {
        let mut free_part = Reservation::default();
        if !self.try_take(&mut free_part, self.free_bytes, false) {
            return;
        }
        let until = UnixMicros(now.0.saturating_add(PARKED_FOR.as_micros() as i64));
        // What leaves is dropped after the lock.
        let mut leaving = Vec::new();
        let parked = &mut self.state.lock().parked;
        leaving.extend(parked.iter().position(|it| it.ticket == ticket).and_then(|at| parked.remove(at)));
        while parked.front().is_some_and(|oldest| oldest.until < now) || parked.len() >= PARKED_MAX {
            leaving.extend(parked.pop_front());
        }
        parked.push_back(Parked { ticket, until, state: Box::new(state), _free_part: free_part });
    }

    pub fn unpark<T: Any>(&self, ticket: Ticket, now: UnixMicros) -> Option<T> {
        let found = {
            let parked = &mut self.state.lock().parked;
            parked.iter().position(|it| it.ticket == ticket).and_then(|at| parked.remove(at))
        };
        found.filter(|it| now <= it.until)?.state.downcast().ok().map(|state| *state)
    }
}
