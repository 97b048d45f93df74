//! Finds the place in Kafka from which the log can be replayed to reach a position, and publishes that with the data.
//!
//! ```text
//! checkpoint = generation: varint | epoch: varint | time: signed | horizon: signed | marks | intents | [last tailed: varint]
//! marks      = count: varint | (position: varint | replay) …
//! intents    = count: varint | (position: varint | batch: bytes) …
//! ```

use std::collections::VecDeque;

use bytes::Bytes;

use super::replay::Replay;
use crate::cluster::broker::Offset;
use crate::env::{UnixMicros, UnixSeconds};
use crate::storage::{Checkpoint, Decoded, Decoder, Encoder, Malformed};

/// A tail or a next owner fetches at most about this much that it does not need.
const MARK_SPACING_BYTES: u64 = 256 << 10;

/// A place between two groups: the position there, and what the log has shown up to it.
#[derive(Clone, Default)]
pub struct Mark {
    pub position: u64,
    pub replay: Replay,
}

/// Marks in order. There is always one.
pub struct Index {
    marks: VecDeque<Mark>,
    /// The end of what is confirmed.
    latest: Mark,
}

impl Index {
    pub fn new(marks: Vec<Mark>) -> Self {
        Self { latest: marks.last().cloned().unwrap_or_default(), marks: marks.into() }
    }

    pub fn latest(&self) -> &Mark {
        &self.latest
    }

    pub fn advance(&mut self, latest: Mark) {
        self.latest = latest;
        if self.marks.back().is_none_or(|last| last.position + MARK_SPACING_BYTES <= self.latest.position) {
            self.marks.push_back(self.latest.clone());
        }
    }

    /// The last mark that is not after a position.
    pub fn before(&self, position: u64) -> Option<&Mark> {
        self.marks.get(self.marks.partition_point(|mark| mark.position <= position).checked_sub(1)?)
    }

    /// Forgets the marks that are not needed from `kept_from` on, and returns those of the others that are not after
    /// `position`.
    pub fn take_between(&mut self, kept_from: u64, position: u64) -> Vec<Mark> {
        // Heartbeats move no position, but they too should be trimmed.
        self.marks.pop_back_if(|last| last.position == self.latest.position);
        self.marks.push_back(self.latest.clone());
        let unneeded = self.marks.partition_point(|mark| mark.position <= kept_from.min(position));
        self.marks.drain(..unneeded.saturating_sub(1));
        self.marks.iter().take_while(|mark| mark.position <= position).cloned().collect()
    }
}

/// What a [`Checkpoint`] holds.
#[derive(Default)]
pub struct Published {
    /// Which of the cluster's logs the offsets belong to. It is 0 in a shard that has had no log yet.
    pub generation: u64,
    /// The claim of the owner that published it.
    pub epoch: Offset,
    /// The time and the horizon of the last group, which the next owner goes on from.
    pub clocks: Option<(UnixMicros, UnixMicros)>,
    /// The log is kept from the first, and replayed from the last.
    pub marks: Vec<Mark>,
    /// The unfinished intents before the checkpoint's position.
    pub intents: Vec<(u64, Bytes)>,
    /// The next owner keeps the log for tails, if this was not long ago.
    pub last_tailed: Option<UnixSeconds>,
}

impl Published {
    pub fn encode(&self, position: u64) -> Checkpoint {
        let mut out = Vec::new();
        out.put_varint(self.generation);
        out.put_varint(self.epoch.0);
        self.clocks
            .map_or([0; 2], |(time, horizon)| [time.0, horizon.0])
            .into_iter()
            .for_each(|it| out.put_signed(it));
        out.put_varint(self.marks.len() as u64);
        for Mark { position, replay } in &self.marks {
            out.put_varint(*position);
            replay.encode(&mut out);
        }
        out.put_varint(self.intents.len() as u64);
        for (position, batch) in &self.intents {
            out.put_varint(*position);
            out.put_bytes(batch);
        }
        self.last_tailed.inspect(|time| out.put_varint(time.0.into()));
        Checkpoint { position, state: out.into() }
    }

    pub fn decode(checkpoint: &Checkpoint) -> Decoded<Self> {
        let input = &mut Decoder(&checkpoint.state);
        let (generation, epoch) = (input.varint()?, Offset(input.varint()?));
        let clocks =
            Some((UnixMicros(input.signed()?), UnixMicros(input.signed()?))).filter(|(_, it)| it.0 != 0);
        let marks =
            input.list(|input| Ok(Mark { position: input.varint()?, replay: Replay::decode(input)? }))?;
        let intents = input.list(|input| Ok((input.varint()?, Bytes::copy_from_slice(input.bytes()?))))?;
        let last_tailed = (!input.is_empty()).then(|| input.number::<u32>().map(UnixSeconds)).transpose()?;
        let is_usable =
            generation == 0 || marks.last().is_some_and(|last| last.position <= checkpoint.position);
        if is_usable {
            Ok(Self { generation, epoch, clocks, marks, intents, last_tailed })
        } else {
            Err(Malformed)
        }
    }
}
