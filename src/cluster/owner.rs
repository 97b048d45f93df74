//! One node's time as the owner of a shard, from its claim until it is deposed.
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

use super::record::{Body, Offset, Record};
use super::replay::{Effect, Replay};

const LEASE: Duration = Duration::from_millis(2000);
/// This outlasts a lease if the rates of two clocks differ by less than a tenth.
const SUCCESSOR_WAIT: Duration = Duration::from_millis(2200);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// What the node must do next. Events come in the order of the log.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// Apply a write, of this owner or an earlier one.
    Apply(Bytes),
    /// Answer whatever waited for the record with this sequence.
    Confirmed(u64),
    /// Answer every request that still waits with a timeout. No more records will be confirmed.
    Deposed,
}

#[derive(Debug)]
pub struct Owner {
    replay: Replay,
    phase: Phase,
    /// The epoch of this node's claim, once the log has acknowledged it, and the time of that.
    claim: Option<(Offset, Duration)>,
    /// An earlier epoch of this node, which has outlasted all leases before it and has stopped answering.
    former_epoch: Option<Offset>,
    record_bytes_max: usize,
    next_sequence: u64,
    /// Each record passes through these three, in order. The last holds those that have not been replayed.
    unsent: VecDeque<Record>,
    unacknowledged: VecDeque<Record>,
    acknowledged: VecDeque<(Offset, Record)>,
    /// When each record that is not confirmed was made, which is no later than when it was sent.
    made_at: VecDeque<Duration>,
    lease_end: Duration,
    heartbeat_due: Duration,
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
    /// Claims a shard whose data stands as of `replay`. A write of over `record_bytes_max` is sent in pieces.
    pub fn claim(replay: Replay, record_bytes_max: usize) -> Self {
        Self {
            replay,
            phase: Phase::Claiming,
            claim: None,
            former_epoch: None,
            record_bytes_max,
            next_sequence: 0,
            unsent: [Record::Claim].into(),
            unacknowledged: VecDeque::new(),
            acknowledged: VecDeque::new(),
            made_at: VecDeque::new(),
            lease_end: Duration::ZERO,
            heartbeat_due: Duration::ZERO,
            events: VecDeque::new(),
        }
    }

    /// Starts again after a record whose fate is unknown. That record either lies before the new claim, or is void.
    /// Answer every request that waits with a timeout, and ignore the log's answers to the earlier records.
    pub fn claim_again(self, now: Duration) -> Self {
        assert!(self.events.is_empty(), "the data lacks writes that were replayed");
        let former_epoch = self.claim.filter(|_| self.may_write(now)).map(|(epoch, _)| epoch);
        Self { former_epoch, ..Self::claim(self.replay, self.record_bytes_max) }
    }

    /// What to publish with the data, once all events have been taken.
    pub fn replay(&self) -> &Replay {
        &self.replay
    }

    pub fn may_write(&self, now: Duration) -> bool {
        matches!(self.phase, Phase::Owning { from } if from <= now)
    }

    /// Whether the data is the latest. Ask this after the read has taken its snapshot, since the node may pause at any
    /// moment.
    pub fn may_read(&self, now: Duration) -> bool {
        self.may_write(now) && now < self.lease_end
    }

    /// Adds a write, and returns the sequence whose confirmation makes it durable.
    pub fn write(&mut self, mut write: Bytes, now: Duration) -> Option<u64> {
        self.may_write(now).then(|| {
            while write.len() > self.record_bytes_max {
                self.add(Body::Piece(write.split_to(self.record_bytes_max)), now);
            }
            self.add(Body::Write(write), now)
        })
    }

    /// Returns a sequence whose confirmation shows that the data, with the writes in flight, was the latest. That needs no
    /// clock. A SERIAL read waits for it, and so does a condition that has failed.
    pub fn barrier(&mut self, now: Duration) -> Option<u64> {
        self.may_write(now).then(|| self.add(Body::Heartbeat, now))
    }

    /// Stops answering, so that a successor need not wait. An owner that is itself still waiting cannot promise that.
    pub fn release(&mut self, now: Duration) -> Option<u64> {
        self.may_write(now).then(|| {
            self.phase = Phase::Releasing;
            self.add(Body::Release, now)
        })
    }

    fn add(&mut self, body: Body, now: Duration) -> u64 {
        let (epoch, _) = self.claim.expect("an owner's claim has been acknowledged");
        let sequence = self.next_sequence;
        self.next_sequence += 1;
        self.unsent.push_back(Record::Owned { epoch, sequence, body });
        self.made_at.push_back(now);
        self.heartbeat_due = now + HEARTBEAT_INTERVAL;
        sequence
    }

    /// The next record to append to the log. Call this several times a second, since it also gives the heartbeats that
    /// keep the lease.
    pub fn next_to_send(&mut self, now: Duration) -> Option<Record> {
        if matches!(self.phase, Phase::Owning { .. }) && self.heartbeat_due <= now {
            self.add(Body::Heartbeat, now);
        }
        self.unsent.pop_front().inspect(|record| self.unacknowledged.push_back(record.clone()))
    }

    /// Takes the offset of the oldest record that had no acknowledgement.
    pub fn acknowledge(&mut self, offset: Offset, now: Duration) {
        let record = self.unacknowledged.pop_front().expect("only a record that was sent is acknowledged");
        self.claim.get_or_insert((offset, now));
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
        let (epoch, claimed_at) = self.claim.expect("the claim is the first record to be acknowledged");
        let offset = self.replay.next_offset();
        let own_sequence = match record {
            Record::Owned { epoch: its, sequence, .. } if its == epoch => Some(sequence),
            _ => None,
        };
        let first_unconfirmed = self.next_sequence - self.made_at.len() as u64;
        match self.replay.read(record) {
            Effect::Claim { .. } if offset < epoch => {}
            Effect::Claim { deposed } if offset == epoch => {
                let may_be_leased = deposed.is_some() && deposed != self.former_epoch;
                let wait = if may_be_leased { SUCCESSOR_WAIT } else { Duration::ZERO };
                self.phase = Phase::Owning { from: claimed_at + wait };
            }
            Effect::Counts(write) => {
                self.events.extend(write.map(Event::Apply));
                if let Some(sequence) = own_sequence {
                    self.lease_end = self.made_at.pop_front().expect("it was sent") + LEASE;
                    self.events.push_back(Event::Confirmed(sequence));
                }
            }
            // This is another node's record, or a second copy of one of ours.
            Effect::Void if own_sequence.is_none_or(|sequence| sequence < first_unconfirmed) => {}
            Effect::Void | Effect::Claim { .. } => {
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
