//! The records of a shard's partition, which say who sent them.
//!
//! ```text
//! record = 1: u8                                                   a claim
//!        | kind: u8 | epoch: varint | sequence: varint | bytes     2: a group, 3: a piece of one, 4: a release
//! ```
//!
//! A later format will take other kinds.

use bytes::Bytes;

use crate::cluster::broker::Offset;
use crate::storage::{Decoded, Decoder, Encoder, Malformed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// Makes its sender the owner.
    Claim,
    /// A record from whoever made the claim at the offset `epoch`. It numbers its records from 0.
    Owned { epoch: Offset, sequence: u64, body: Body },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// A [group](super::group) of writes, or the last piece of one.
    Group(Bytes),
    /// An earlier piece of a group that is too large for one record.
    Piece(Bytes),
    /// Promises that neither its sender nor an earlier owner answers any more reads.
    Release,
}

const CLAIM: u8 = 1;
const GROUP: u8 = 2;
const PIECE: u8 = 3;
const RELEASE: u8 = 4;

impl Record {
    pub fn encode(&self) -> Bytes {
        let Self::Owned { epoch, sequence, body } = self else { return Bytes::from_static(&[CLAIM]) };
        let (kind, bytes) = match body {
            Body::Group(bytes) => (GROUP, &bytes[..]),
            Body::Piece(bytes) => (PIECE, &bytes[..]),
            Body::Release => (RELEASE, &[][..]),
        };
        let mut out = Vec::with_capacity(24 + bytes.len());
        out.push(kind);
        out.put_varint(epoch.0);
        out.put_varint(*sequence);
        out.extend_from_slice(bytes);
        out.into()
    }

    pub fn decode(encoded: &Bytes) -> Decoded<Self> {
        let mut input = Decoder(encoded);
        let kind = input.byte()?;
        if kind == CLAIM && input.is_empty() {
            return Ok(Self::Claim);
        }
        let (epoch, sequence) = (Offset(input.varint()?), input.varint()?);
        let body = match kind {
            GROUP => Body::Group(encoded.slice_ref(input.0)),
            PIECE => Body::Piece(encoded.slice_ref(input.0)),
            RELEASE => Body::Release,
            _ => return Err(Malformed),
        };
        Ok(Self::Owned { epoch, sequence, body })
    }
}
