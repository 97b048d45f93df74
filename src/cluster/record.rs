//! The records of a shard's log.

use bytes::Bytes;

/// The number of a record in the log. Each record has the next one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// Makes its sender the owner.
    Claim,
    /// A record from whoever made the claim at the offset `epoch`. It numbers its records from 0.
    Owned { epoch: Offset, sequence: u64, body: Body },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// A write, or the last piece of one.
    Write(Bytes),
    /// An earlier piece of a write that is too large for one record.
    Piece(Bytes),
    /// Changes nothing. Its confirmation shows that its sender was still the owner.
    Heartbeat,
    /// Promises that neither its sender nor an earlier owner answers any more reads.
    Release,
}
