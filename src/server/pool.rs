//! Shares the threads that may block, so that short requests always find one and get the processor.
//!
//! A request starts with one of a few *seats*. Once it has worked for some milliseconds, or is about to wait, it trades
//! that for a place among the long requests, and keeps its thread. Long requests take [turns](super::turns) on the cores,
//! at a lower priority.
//!
//! If all places are taken, the request is *turned away*: it fails before it has changed anything, waits for a place
//! without a thread, and starts again.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::call::Lane;
use super::threads::{Threads, lower_priority};
use super::turns::Turns;
use crate::error::{self, Error, ErrorKind, Result};
use crate::storage::{Delay, Pace};

/// A request that has used this much of the processor is long. It is also the length of a turn.
const SLICE: Duration = Duration::from_millis(3);
/// If there is no place for one more long request, it keeps its seat for this long before it is turned away.
const LONGEST_SEATED: Duration = Duration::from_millis(20);
const PLACES_PER_SEAT: usize = 4;

pub struct Pool {
    pub threads: Arc<Threads>,
    seat_count: usize,
    seats: Arc<Semaphore>,
    /// As many seats again, for the requests that wait for the bucket.
    archive_seats: Arc<Semaphore>,
    /// Half as many, for [`Lane::Busy`].
    busy_seats: Arc<Semaphore>,
    long_work: Arc<Semaphore>,
    waits: Arc<Semaphore>,
    turns: Turns,
}

impl Pool {
    pub fn new(cores: usize) -> Self {
        let seat_count = (4 * cores).max(16);
        let [seats, archive_seats] = [(); 2].map(|()| Semaphore::new(seat_count).into());
        let [long_work, waits] = [(); 2].map(|()| Semaphore::new(PLACES_PER_SEAT * seat_count).into());
        let (busy_seats, turns) = (Semaphore::new(seat_count / 2).into(), Turns::new(cores));
        Self {
            threads: Arc::default(),
            seat_count,
            seats,
            archive_seats,
            busy_seats,
            long_work,
            waits,
            turns,
        }
    }

    pub fn seat_count(&self) -> usize {
        self.seat_count
    }

    pub fn seats(&self, lane: Lane) -> Arc<Semaphore> {
        Arc::clone(match lane {
            Lane::Connection | Lane::Pool => &self.seats,
            Lane::Busy => &self.busy_seats,
            Lane::Archive => &self.archive_seats,
        })
    }

    /// Waits in turn for a place among the long requests.
    pub async fn wait_for_place(&self, timeout: Duration) -> Result<Admission> {
        match tokio::time::timeout(timeout, self.long_work.clone().acquire_owned()).await {
            Ok(Ok(place)) => Ok(Admission::Place(place)),
            _ => Err(self.has_no_place()),
        }
    }

    fn has_no_place(&self) -> Error {
        let limit = PLACES_PER_SEAT * self.seat_count;
        let message = format_args!(
            "the server has had its limit of {limit} long requests for all of query_timeout; try again, or raise threads"
        );
        error::new(ErrorKind::Overloaded, message)
    }

    /// Call this on the thread that runs the request.
    pub fn pace(&self, admission: Admission) -> PooledRequest<'_> {
        let (seat, place) = match admission {
            Admission::Seat(seat) => (Some(seat), None),
            Admission::Place(place) => (None, Some(place)),
            Admission::Peer => (None, None),
        };
        let (wait_place, slice_start, has_turn, is_turned_away) = Default::default();
        let (seat, work_place) = (seat.into(), place.into());
        PooledRequest { pool: self, seat, work_place, wait_place, slice_start, has_turn, is_turned_away }
    }
}

/// What a request needs to get a thread.
pub enum Admission {
    Seat(OwnedSemaphorePermit),
    Place(OwnedSemaphorePermit),
    /// It is a part of a request that has been admitted on another node. If it waited for a seat, two nodes could wait
    /// for each other.
    Peer,
}

pub struct PooledRequest<'a> {
    pool: &'a Pool,
    seat: RefCell<Option<OwnedSemaphorePermit>>,
    work_place: RefCell<Option<OwnedSemaphorePermit>>,
    wait_place: RefCell<Option<OwnedSemaphorePermit>>,
    /// By the thread's own clock, which stands still while it waits.
    slice_start: Cell<Option<Duration>>,
    has_turn: Cell<bool>,
    is_turned_away: Cell<bool>,
}

impl PooledRequest<'_> {
    fn end_turn(&self) {
        if self.has_turn.take() {
            self.pool.turns.end();
        }
    }

    /// Returns false if there is no place for it.
    fn leave_seat(&self, delay: Delay) -> bool {
        let (mut place, places) = match delay {
            Delay::Work => (self.work_place.borrow_mut(), &self.pool.long_work),
            Delay::Wait => (self.wait_place.borrow_mut(), &self.pool.waits),
        };
        *place = place.take().or_else(|| places.clone().try_acquire_owned().ok());
        self.seat.borrow_mut().take_if(|_| place.is_some());
        place.is_some()
    }

    fn turn_away(&self) -> Result<()> {
        self.is_turned_away.set(true);
        Err(self.pool.has_no_place())
    }

    pub fn is_turned_away(&self) -> bool {
        self.is_turned_away.get()
    }
}

impl std::fmt::Debug for PooledRequest<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("PooledRequest").finish_non_exhaustive()
    }
}

impl Pace for PooledRequest<'_> {
    fn give_way(&self) -> Result<()> {
        let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let start = self.slice_start.get().unwrap_or(now);
        self.slice_start.set(Some(start));
        let worked = now.saturating_sub(start);
        if worked < SLICE {
            // The system may leave a thread that has woken waiting for several milliseconds more.
            if self.has_turn.get() && self.pool.turns.are_all_taken() {
                std::thread::yield_now();
            }
            return Ok(());
        }
        if !self.leave_seat(Delay::Work) {
            return if worked < LONGEST_SEATED { Ok(()) } else { self.turn_away() };
        }
        lower_priority();
        self.pool.turns.take_next();
        self.has_turn.set(true);
        self.slice_start.set(Some(now));
        Ok(())
    }

    fn step_aside(&self, delay: Delay) -> Result<()> {
        self.end_turn();
        // If too many requests wait already, this one keeps its seat, which holds back the next.
        if self.leave_seat(delay) || delay == Delay::Wait { Ok(()) } else { self.turn_away() }
    }
}

impl Drop for PooledRequest<'_> {
    fn drop(&mut self) {
        self.end_turn();
    }
}
