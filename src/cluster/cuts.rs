//! Keeps a cut from being made late. A cut leaves no tombstones, so it would then remove newer rows.
//!
//! A user whose `TRUNCATE` has timed out runs it again, and then writes new rows, while the first may still be on its
//! way. So a node first has every shard *allow* its cut. A cut that a shard makes also stands for those that it has
//! allowed before, if it removes all that they would. That leaves a statement which has waited in a paused node, and is
//! allowed only afterwards. A node therefore begins no cut just after a pause.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::error::{self, ErrorKind, Result};
use crate::schema::TableId;
use crate::storage::Cut;

/// A shard forgets a cut after so many others.
const ALLOWED_CUTS_MAX: usize = 256;
/// A node keeps its shards through a shorter pause, and no other cut can end without those.
const PAUSE_MIN: Duration = Duration::from_secs(5);
/// By this time after a pause, the node has begun all statements that had waited for it.
const BACKLOG_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub struct CutTicket {
    pub id: u128,
    pub table: TableId,
    pub cuts: Vec<Cut>,
}

impl CutTicket {
    fn covers(&self, other: &Self) -> bool {
        self.table == other.table && (self.cuts == other.cuts || self.cuts == [Cut::EVERYTHING])
    }
}

/// The latest is first. Each says whether it has been made.
#[derive(Default)]
pub struct AllowedCuts(VecDeque<(CutTicket, bool)>);

impl AllowedCuts {
    fn place(&self, ticket: &CutTicket) -> Option<usize> {
        self.0.iter().position(|(other, _)| other.id == ticket.id)
    }

    pub fn allow(&mut self, ticket: &CutTicket) {
        if self.place(ticket).is_none() {
            self.0.truncate(ALLOWED_CUTS_MAX);
            self.0.push_front((ticket.clone(), false));
        }
    }

    /// Returns false if the cut is not allowed.
    pub fn make_once(&mut self, ticket: &CutTicket, make: impl FnOnce() -> Result<()>) -> Result<bool> {
        let Some(place) = self.place(ticket) else { return Ok(false) };
        if !self.0[place].1 {
            make()?;
            self.0.range_mut(place..).for_each(|(earlier, is_made)| *is_made |= ticket.covers(earlier));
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
            Some(resumed_at) if cut_began < resumed_at + BACKLOG_TIME => Err(error::new(
                ErrorKind::Overloaded,
                "this node has just been paused, so the cut may be out of date; run it again if it is still wanted",
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_is_made_once_and_stands_for_the_earlier_ones_that_it_covers() {
        let ticket = |id, table, cuts: &[Cut]| CutTicket { id, table: TableId(table), cuts: cuts.into() };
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
            tickets.iter().for_each(|ticket| allowed.allow(ticket));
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
    fn only_a_long_gap_between_ticks_is_a_pause() {
        let start = Instant::now();
        let (at, mut pauses) = (|seconds| start + Duration::from_secs(seconds), PauseDetector::new(start));
        assert_eq!([4, 8, 13, 14].map(|it| pauses.tick(at(it))), [None, None, Some(at(13)), Some(at(13))]);
    }
}
