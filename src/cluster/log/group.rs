//! A *group*: all that a shard's owner has appended while its previous group was on its way.
//!
//! ```text
//! group = position: varint | schema revision: varint | time: signed | horizon: signed | entry …
//! entry = kind: u8 | bytes
//! ```
//!
//! A *position* counts the bytes of all entries from the beginning of the log. A group without entries is a heartbeat.

use std::ops::Range;

use bytes::Bytes;

use crate::env::UnixMicros;
use crate::storage::{Decoded, Decoder, Encoder, Malformed};

pub enum Entry<'a> {
    Batch(&'a [u8]),
    /// Changes nothing. Its confirmation shows that its sender was still the owner.
    Barrier,
    /// A batch for several shards, which this shard's owner must see to its end.
    Intent(&'a [u8]),
    /// All shards have their part of the intent at this position.
    Finished(u64),
}

impl<'a> Entry<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let position;
        let (kind, bytes) = match *self {
            Self::Batch(batch) => (0, batch),
            Self::Barrier => (1, &[][..]),
            Self::Intent(batch) => (2, batch),
            Self::Finished(intent) => {
                position = intent.to_le_bytes();
                (3, &position[..])
            }
        };
        out.push(kind);
        out.put_bytes(bytes);
    }

    fn decode(input: &mut Decoder<'a>) -> Decoded<Self> {
        Ok(match (input.byte()?, input.bytes()?) {
            (0, batch) => Self::Batch(batch),
            (1, []) => Self::Barrier,
            (2, batch) => Self::Intent(batch),
            (3, position) => Self::Finished(u64::from_le_bytes(Decoder(position).array()?)),
            _ => return Err(Malformed),
        })
    }
}

#[derive(Clone)]
pub struct Group {
    pub position: u64,
    /// The entries were made with this schema or an earlier one.
    pub revision: u64,
    /// The sender's clock and its horizon, which the next owner goes on from.
    pub time: UnixMicros,
    pub horizon: UnixMicros,
    pub entries: Bytes,
}

impl Group {
    pub fn encode(&self) -> Bytes {
        let mut out = Vec::with_capacity(40 + self.entries.len());
        out.put_varint(self.position);
        out.put_varint(self.revision);
        out.put_signed(self.time.0);
        out.put_signed(self.horizon.0);
        out.extend_from_slice(&self.entries);
        out.into()
    }

    pub fn decode(encoded: &Bytes) -> Decoded<Self> {
        let mut input = Decoder(encoded);
        let (position, revision) = (input.number::<i64>()? as u64, input.varint()?);
        let (time, horizon) = (UnixMicros(input.signed()?), UnixMicros(input.signed()?));
        let group = Self { position, revision, time, horizon, entries: encoded.slice_ref(input.0) };
        let is_whole = group.entries().last().map_or(position, |(extent, _)| extent.end) == group.end();
        if is_whole { Ok(group) } else { Err(Malformed) }
    }

    pub fn end(&self) -> u64 {
        self.position + self.entries.len() as u64
    }

    /// Each entry, with its extent.
    pub fn entries(&self) -> impl Iterator<Item = (Range<u64>, Entry<'_>)> {
        let mut input = Decoder(&self.entries);
        std::iter::from_fn(move || {
            let start = self.end() - input.0.len() as u64;
            Entry::decode(&mut input).ok().map(|entry| (start..self.end() - input.0.len() as u64, entry))
        })
    }
}
