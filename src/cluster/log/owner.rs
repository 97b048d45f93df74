//! One node's time as the owner of a shard, from its claim until it is deposed. It does no I/O and reads no clock.
//!
//! **Writes.** The log acknowledges each record with its offset. That is not enough, since another node's claim may lie
//! before it. A record is *confirmed* once the owner has replayed the log up to it, and it counts. Usually it directly
//! follows the last one, and then nothing needs to be fetched.
//!
//! **Reads.** A confirmed record shows that nobody had claimed the shard when it was sent. A successor waits for longer
//! than a [`LEASE`] before it takes a write. So for a lease from that moment, the owner's data is the latest.
//!
//! Times are those of the node's own monotonic clock, which must go on while the node is paused.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;

use super::record::{Body, Record};
use super::replay::{Effect, Replay};
use crate::cluster::broker::Offset;

const LEASE: Duration = Duration::from_millis(2000);
/// This outlasts a lease if the rates of two clocks differ by less than a tenth.
const SUCCESSOR_WAIT: Duration = Duration::from_millis(2200);

/// Events come in the order of the log.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// A group of an earlier owner.
    Inherited(Bytes),
    /// The oldest group of this owner that was not confirmed yet, with what the log has shown up to its end.
    Confirmed(Replay),
    Released,
    /// No more groups will be confirmed.
    Deposed,
}

#[derive(Debug)]
pub struct Owner {
    replay: Replay,
    phase: Phase,
    epoch: Offset,
    claimed_at: Duration,
    next_sequence: u64,
    /// Each record passes through these three, in order. The last holds those that have not been replayed.
    unsent: VecDeque<Record>,
    unacknowledged: VecDeque<Record>,
    acknowledged: VecDeque<(Offset, Record)>,
    /// When each record that is not confirmed was made, which is no later than when it was sent.
    made_at: VecDeque<Duration>,
    lease_end: Duration,
    events: VecDeque<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The log has not been replayed up to the claim.
    Claiming,
    /// No earlier owner has a lease from this time on.
    Owning {
        from: Duration,
    },
    Releasing,
    Deposed,
}

impl Owner {
    /// Starts with data that stands as of `replay`. The log has acknowledged the claim at `epoch`, by `claimed_at`.
    pub fn new(replay: Replay, epoch: Offset, claimed_at: Duration) -> Self {
        debug_assert!(replay.next_offset() <= epoch);
        let mut owner = Self {
            replay,
            phase: Phase::Claiming,
            epoch,
            claimed_at,
            next_sequence: 0,
            unsent: VecDeque::new(),
            unacknowledged: VecDeque::new(),
            acknowledged: [(epoch, Record::Claim)].into(),
            made_at: VecDeque::new(),
            lease_end: Duration::ZERO,
            events: VecDeque::new(),
        };
        owner.replay_own();
        owner
    }

    pub fn replay(&self) -> &Replay {
        &self.replay
    }

    pub fn may_write(&self, now: Duration) -> bool {
        matches!(self.phase, Phase::Owning { from } if from <= now)
    }

    /// The data is the latest before this time. Compare it after a read, since the node may pause at any moment.
    pub fn lease_end(&self) -> Duration {
        if matches!(self.phase, Phase::Owning { .. }) { self.lease_end } else { Duration::ZERO }
    }

    /// Adds a group, in pieces if it has over `record_bytes_max`.
    pub fn write(&mut self, mut group: Bytes, record_bytes_max: usize, now: Duration) {
        debug_assert!(self.may_write(now));
        while group.len() > record_bytes_max {
            self.add(Body::Piece(group.split_to(record_bytes_max)), now);
        }
        self.add(Body::Group(group), now);
    }

    /// Stops answering, so that a successor need not wait. An owner that is itself still waiting cannot promise that.
    pub fn release(&mut self, now: Duration) {
        debug_assert!(self.may_write(now));
        self.phase = Phase::Releasing;
        self.add(Body::Release, now);
    }

    fn add(&mut self, body: Body, now: Duration) {
        self.unsent.push_back(Record::Owned { epoch: self.epoch, sequence: self.next_sequence, body });
        self.next_sequence += 1;
        self.made_at.push_back(now);
    }

    /// The next record to append to the log.
    pub fn next_to_send(&mut self) -> Option<Record> {
        self.unsent.pop_front().inspect(|record| self.unacknowledged.push_back(record.clone()))
    }

    /// Takes the offset of the oldest record that had no acknowledgement.
    pub fn acknowledge(&mut self, offset: Offset) {
        let record = self.unacknowledged.pop_front().expect("only a record that was sent is acknowledged");
        self.acknowledged.push_back((offset, record));
        self.replay_own();
    }

    /// The records that must be fetched before any more can be confirmed.
    pub fn gap(&self) -> Option<Range<Offset>> {
        let (own, _) = self.acknowledged.front().filter(|_| self.phase != Phase::Deposed)?;
        Some(self.replay.next_offset()..*own)
    }

    /// Takes a record of the log. It ignores any but the first of the gap.
    pub fn fetched(&mut self, offset: Offset, record: Record) {
        if self.gap().is_some_and(|gap| gap.start == offset) {
            self.replay_next(record);
            self.replay_own();
        }
    }

    fn replay_own(&mut self) {
        while self.gap().is_some_and(|gap| gap.is_empty())
            && let Some((offset, record)) = self.acknowledged.pop_front()
        {
            // If it overtook an earlier record, it has been fetched with the gap before that one.
            if offset == self.replay.next_offset() {
                self.replay_next(record);
            }
        }
    }

    fn replay_next(&mut self, record: Record) {
        let offset = self.replay.next_offset();
        let (own_sequence, is_release) = match &record {
            Record::Owned { epoch, sequence, body } if *epoch == self.epoch => {
                (Some(*sequence), *body == Body::Release)
            }
            _ => (None, false),
        };
        let first_unconfirmed = self.next_sequence - self.made_at.len() as u64;
        match self.replay.read(record) {
            Effect::Claim { .. } if offset < self.epoch => {}
            Effect::Claim { deposed } if offset == self.epoch => {
                let wait = if deposed.is_some() { SUCCESSOR_WAIT } else { Duration::ZERO };
                self.phase = Phase::Owning { from: self.claimed_at + wait };
            }
            Effect::Counts(group) if own_sequence.is_none() => {
                self.events.extend(group.map(Event::Inherited))
            }
            Effect::Counts(group) if let Some(made_at) = self.made_at.pop_front() => {
                self.lease_end = made_at + LEASE;
                self.events.extend(group.map(|_| Event::Confirmed(self.replay.clone())));
                self.events.extend(is_release.then_some(Event::Released));
            }
            // This is another node's record, or a second copy of one of ours.
            Effect::Void if own_sequence.is_none_or(|sequence| sequence < first_unconfirmed) => {}
            Effect::Void | Effect::Claim { .. } | Effect::Counts(_) => {
                self.phase = Phase::Deposed;
                self.unsent.clear();
                self.events.push_back(Event::Deposed);
            }
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_overtakes_another_is_replayed_once() {
        let mut owner = Owner::new(Replay::default(), Offset(0), Duration::ZERO);
        ["a", "b"].into_iter().for_each(|group| owner.write(group.into(), 10, Duration::ZERO));
        let [a, b] = [(); 2].map(|()| owner.next_to_send().unwrap());
        // The log has a, b and a again, and acknowledges that second copy.
        [3, 2].into_iter().for_each(|offset| owner.acknowledge(Offset(offset)));
        owner.fetched(Offset(1), a);
        owner.fetched(Offset(2), b);
        let events = Vec::from_iter(std::iter::from_fn(|| owner.next_event()));
        assert!(matches!(events[..], [Event::Confirmed(_), Event::Confirmed(_)]), "{events:?}");
        assert_eq!(owner.replay().next_offset(), Offset(4));
    }
}
