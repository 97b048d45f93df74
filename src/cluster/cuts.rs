//! Keeps a cut from being made late. A cut leaves no tombstones, so it would then remove newer rows.
//!
//! A user whose `TRUNCATE` has timed out runs it again, and then writes new rows, while the first may still be on its
//! way. So a node first has every shard *allow* its cut. A cut that a shard makes also stands for the earlier ones
//! that it has allowed, if it removes all that they would. A shard that is asked only afterwards refuses a cut that began
//! well before one that it has made. A shard that moves forgets its cuts, so all are asked once more just before the cut
//! is made. Those that have stayed speak for the others, and if none has, the cut is refused.
//!
//! A cut begins when its node reads the request, and a node cannot tell for how long that has been on its way. It can tell
//! that it has been paused, though, and begins no cut just after that.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::env::UnixMicros;
use crate::error::{self, Error, ErrorKind, Result};
use crate::schema::TableId;
use crate::storage::Cut;

/// A shard forgets a cut after so many others.
const ALLOWED_CUTS_MAX: usize = 256;
/// Cuts that begin within this time of each other count as simultaneous. Drivers wait for longer before they give up.
const SIMULTANEOUS_MICROS: i64 = 1_000_000;
/// A node keeps its shards through a shorter pause, and no other cut can end without those.
const PAUSE_MIN: Duration = Duration::from_secs(5);
/// By this time after a pause, the node has begun all statements that had waited for it.
const BACKLOG_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub struct CutTicket {
    pub id: u128,
    pub began: UnixMicros,
    pub table: TableId,
    pub cuts: Vec<Cut>,
}

impl CutTicket {
    fn covers(&self, other: &Self) -> bool {
        let includes = |narrow| self.cuts.iter().any(|wide| wide.includes(narrow));
        self.table == other.table && (self.cuts == [Cut::EVERYTHING] || other.cuts.iter().all(includes))
    }

    pub(super) fn began_well_before(&self, time: UnixMicros) -> bool {
        time.0.saturating_sub(self.began.0) >= SIMULTANEOUS_MICROS
    }
}

/// The latest is first. Each says whether it has been made.
#[derive(Default)]
pub struct AllowedCuts(VecDeque<(CutTicket, bool)>);

impl AllowedCuts {
    fn place(&self, ticket: &CutTicket) -> Option<usize> {
        self.0.iter().position(|(other, _)| other.id == ticket.id)
    }

    /// Fails if a later cut has done this one's work.
    pub fn check(&self, ticket: &CutTicket, now: UnixMicros) -> Result<()> {
        // A time after `now` comes from a wrong clock, which must not keep cuts out once it has been corrected.
        let mut made = self.0.iter().filter(|(other, is_made)| *is_made && other.began.0 <= now.0);
        if made.any(|(other, _)| ticket.began_well_before(other.began) && other.covers(ticket)) {
            return Err(cut_out_of_date(
                "a later cut of the table has been made, or the nodes' clocks differ",
            ));
        }
        Ok(())
    }

    pub fn allow(&mut self, ticket: &CutTicket, now: UnixMicros) -> Result<()> {
        self.check(ticket, now)?;
        if self.place(ticket).is_none() {
            self.0.truncate(ALLOWED_CUTS_MAX);
            self.0.push_front((ticket.clone(), false));
        }
        Ok(())
    }

    /// Returns false if the cut is not allowed.
    pub fn make_once(&mut self, ticket: &CutTicket, make: impl FnOnce() -> Result<()>) -> Result<bool> {
        let Some(place) = self.place(ticket) else { return Ok(false) };
        if !self.0[place].1 {
            make()?;
            // The cuts that this one stands for are never made, so it also stands for what they would.
            let covered = self.0.range(place..).filter(|(other, _)| ticket.covers(other));
            let latest = covered.map(|(other, _)| other.began).fold(ticket.began, Ord::max);
            for (at, (other, is_made)) in self.0.iter_mut().enumerate() {
                let is_earlier = at >= place || other.began_well_before(latest);
                *is_made |= is_earlier && ticket.covers(other);
            }
        }
        Ok(true)
    }
}

/// Notices that the process has stood still.
pub struct PauseDetector {
    last_tick: Instant,
    resumed_at: Option<Instant>,
}

impl PauseDetector {
    pub fn new(now: Instant) -> Self {
        Self { last_tick: now, resumed_at: None }
    }

    /// Call this several times a second. Returns when the last pause has ended.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        if now - std::mem::replace(&mut self.last_tick, now) >= PAUSE_MIN {
            self.resumed_at = Some(now);
        }
        self.resumed_at
    }
}

impl Cluster {
    /// Call this once all shards have allowed a cut.
    pub fn check_unpaused(&self, cut_began: Instant) -> Result<()> {
        match self.pauses.lock().tick(Instant::now()) {
            Some(resumed_at) if cut_began < resumed_at + BACKLOG_TIME => {
                Err(cut_out_of_date("this node has just been paused"))
            }
            _ => Ok(()),
        }
    }
}

pub fn cut_out_of_date(why: &str) -> Error {
    error::new(
        ErrorKind::Overloaded,
        format_args!("{why}, so the cut may be out of date; run it again if it is still wanted"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket(id: u128, table: u32, cuts: &[Cut]) -> CutTicket {
        CutTicket { id, began: UnixMicros(0), table: TableId(table), cuts: cuts.into() }
    }

    #[test]
    fn a_cut_is_made_once_and_stands_for_the_earlier_ones_that_it_covers() {
        let (all, mut allowed) = ([Cut::EVERYTHING], AllowedCuts::default());
        let tickets = [
            ticket(0, 1, &all),
            ticket(1, 2, &all),
            ticket(2, 1, &[]),
            ticket(3, 1, &all),
            ticket(4, 1, &all),
        ];
        let mut made = Vec::new();
        for at in [2, 3, 3, 0, 1, 4] {
            tickets.iter().for_each(|ticket| allowed.allow(ticket, UnixMicros(0)).unwrap());
            let make = || {
                made.push(at);
                Ok(())
            };
            assert!(allowed.make_once(&tickets[at], make).unwrap());
        }
        assert_eq!(made, [2, 3, 1, 4]);
        assert!(!allowed.make_once(&ticket(5, 1, &all), || unreachable!()).unwrap());
    }

    #[test]
    fn a_cut_that_arrives_after_a_later_one_has_been_made_is_refused() {
        let (at, mut allowed) = (|millis: i64| UnixMicros(millis * 1000), AllowedCuts::default());
        let begun =
            |id, table, millis| CutTicket { began: at(millis), ..ticket(id, table, &[Cut::EVERYTHING]) };
        let repeated = begun(0, 1, 5000);
        allowed.allow(&repeated, at(5000)).unwrap();
        allowed.allow(&begun(1, 1, 0), at(5000)).unwrap();
        assert!(allowed.make_once(&repeated, || Ok(())).unwrap());
        // It was allowed after its repeat, which stands for it all the same.
        assert!(allowed.make_once(&begun(1, 1, 0), || unreachable!()).unwrap());

        let refusal = allowed.allow(&begun(2, 1, 0), at(9000)).unwrap_err();
        assert!(refusal.to_string().starts_with("a later cut of the table has been made"), "{refusal}");
        assert!(!allowed.make_once(&begun(2, 1, 0), || unreachable!()).unwrap());
        // These are of another table, simultaneous, later, and after the clock has been set back.
        for (id, table, began, now) in
            [(3, 2, 0, 9000), (4, 1, 4500, 9000), (5, 1, 9000, 9000), (6, 1, 100, 100)]
        {
            allowed.allow(&begun(id, table, began), at(now)).unwrap();
        }
    }

    #[test]
    fn a_cut_stands_for_all_that_a_cut_which_it_stands_for_would() {
        let mut allowed = AllowedCuts::default();
        let [first, second, third] = [0, 2, 5].map(|seconds| CutTicket {
            began: UnixMicros(seconds * 1_000_000),
            ..ticket(seconds as u128, 1, &[Cut::EVERYTHING])
        });
        [&third, &first, &second].into_iter().for_each(|it| allowed.allow(it, third.began).unwrap());
        assert!(allowed.make_once(&first, || Ok(())).unwrap());
        assert!(allowed.make_once(&third, || unreachable!()).unwrap());
        assert!(allowed.make_once(&second, || unreachable!()).unwrap());
    }

    #[test]
    fn only_a_long_gap_between_ticks_is_a_pause() {
        let start = Instant::now();
        let (at, mut pauses) = (|seconds| start + Duration::from_secs(seconds), PauseDetector::new(start));
        assert_eq!([4, 8, 13, 14].map(|it| pauses.tick(at(it))), [None, None, Some(at(13)), Some(at(13))]);
    }
}
