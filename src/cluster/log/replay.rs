//! Decides which records of a shard's log count. Every node that reads the log comes to the same answer.
//!
//! A record counts if its epoch is the latest claim before it, and its sequence follows the last that counted:
//!
//! ```text
//! offset   record
//! 7        claim
//! 8        epoch 7, sequence 0     counts
//! 9        claim
//! 10       epoch 7, sequence 1     void, although its sender may believe that it is the owner
//! 11       epoch 9, sequence 1     void, since sequence 0 was lost
//! ```
//!
//! So what counts of an owner's records is always a prefix of what it sent, and each write may depend on those before it.

use bytes::Bytes;

use super::record::{Body, Record};
use crate::cluster::broker::Offset;
use crate::storage::{Decoded, Decoder, Encoder};

/// What the log has shown up to some offset. It is published with the shard's data, so that the log before it can go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replay {
    next: Offset,
    epoch: Option<Offset>,
    next_sequence: u64,
    is_released: bool,
    /// The pieces of a group whose last piece has not come.
    pieces: Vec<Bytes>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Void,
    /// A claim. It has the epoch that it ends, unless there is none or that was released.
    Claim {
        deposed: Option<Offset>,
    },
    /// A record that counts, with the group that it completes.
    Counts(Option<Bytes>),
}

impl Replay {
    /// The offset of the first record that has not been read.
    pub fn next_offset(&self) -> Offset {
        self.next
    }

    /// `next offset: varint | epoch + 1, or 0: varint | next sequence: varint | is released: u8`, between two groups.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        debug_assert!(self.pieces.is_empty());
        let numbers = [self.next.0, self.epoch.map_or(0, |epoch| epoch.0 + 1), self.next_sequence];
        numbers.into_iter().for_each(|number| out.put_varint(number));
        out.push(self.is_released.into());
    }

    pub(super) fn decode(input: &mut Decoder) -> Decoded<Self> {
        let (next, epoch) = (Offset(input.varint()?), input.varint()?.checked_sub(1).map(Offset));
        Ok(Self {
            next,
            epoch,
            next_sequence: input.varint()?,
            is_released: input.byte()? == 1,
            pieces: Vec::new(),
        })
    }

    pub(super) fn read(&mut self, record: Record) -> Effect {
        let offset = self.next;
        self.next.0 += 1;
        let Record::Owned { epoch, sequence, body } = record else {
            let deposed = self.epoch.filter(|_| !self.is_released);
            *self = Self { next: self.next, epoch: Some(offset), ..Self::default() };
            return Effect::Claim { deposed };
        };
        if (Some(epoch), sequence) != (self.epoch, self.next_sequence) {
            return Effect::Void;
        }
        self.next_sequence += 1;
        match body {
            Body::Group(whole) if self.pieces.is_empty() => return Effect::Counts(Some(whole)),
            Body::Group(last) => {
                self.pieces.push(last);
                return Effect::Counts(Some(std::mem::take(&mut self.pieces).concat().into()));
            }
            Body::Piece(piece) => self.pieces.push(piece),
            Body::Release => self.is_released = true,
        }
        Effect::Counts(None)
    }
}
