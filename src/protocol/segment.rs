//! The *segments* in which version 5 carries its frames, from the server's answer to STARTUP on.
//!
//! ```text
//! segment = header | CRC-24 of the header: 3 bytes | payload | CRC-32 of the payload: 4 bytes
//! header  = length: 17 bits | with LZ4, plain length: 17 bits | self-contained: 1 bit | padding to 3 or 5 bytes
//! ```
//!
//! All of it is little-endian. A plain length of zero means that the payload is not compressed. A self-contained segment
//! holds whole frames, and a frame that is too long for one is spread over segments that are not. A reader need not tell them
//! apart, since the payloads, end to end, are the frames.

use super::{Compression, Header};
use crate::error::{self, Result};

const LENGTH_BITS: u32 = 17;
const PAYLOAD_BYTES_MAX: usize = (1 << LENGTH_BITS) - 1;
const HEADER_CRC_BYTES: usize = 3;
const PAYLOAD_CRC_BYTES: usize = 4;

pub(super) fn header_bytes(is_compressed: bool) -> usize {
    if is_compressed { 5 } else { 3 }
}

pub(super) fn header_crc(header: &[u8]) -> [u8; HEADER_CRC_BYTES] {
    static TABLE: [u32; 256] = {
        let (mut table, mut step) = ([0; 256], 0);
        while step < 256 * 8 {
            let (byte, is_first) = (step / 8, step % 8 == 0);
            let shifted = if is_first { (byte as u32) << 17 } else { table[byte] << 1 };
            table[byte] = if shifted >> 24 == 0 { shifted } else { shifted ^ 0x197_4F0B };
            step += 1;
        }
        table
    };
    let crc =
        header.iter().fold(0x87_5060u32, |crc, byte| crc << 8 ^ TABLE[usize::from((crc >> 16) as u8 ^ byte)]);
    let [low, middle, high, _] = crc.to_le_bytes();
    [low, middle, high]
}

pub(super) fn payload_crc(payload: &[u8]) -> [u8; PAYLOAD_CRC_BYTES] {
    /// The CRC-32 of the bytes `FA 2D 55 CA`, which count as if they came before each payload.
    const SEED: u32 = 0x4477_7ED3;
    let mut hasher = crc32fast::Hasher::new_with_initial(SEED);
    hasher.update(payload);
    hasher.finalize().to_le_bytes()
}

/// The stored and the plain length of the payload of the segment that `input` starts with, once its header has come.
fn lengths(input: &[u8], is_compressed: bool) -> Result<Option<(usize, usize)>> {
    let size = header_bytes(is_compressed);
    let Some((header, crc)) = input.get(..size + HEADER_CRC_BYTES).map(|it| it.split_at(size)) else {
        return Ok(None);
    };
    if header_crc(header) != crc {
        return Err(error::protocol("a segment's header fails its checksum"));
    }
    let bits = header.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
    let length = |shift: u32| (bits >> shift) as usize & PAYLOAD_BYTES_MAX;
    Ok(Some((length(0), if is_compressed { length(LENGTH_BITS) } else { 0 })))
}

/// The size of the segment that `input` starts with. Until its header has come, this is the size of that.
pub fn segment_bytes(input: &[u8], compression: Option<Compression>) -> Result<usize> {
    let payload = lengths(input, compression.is_some())?.map_or(0, |(stored, _)| stored + PAYLOAD_CRC_BYTES);
    Ok(header_bytes(compression.is_some()) + HEADER_CRC_BYTES + payload)
}

/// If `input` starts with a whole segment, gives its plain payload to `take` and returns the segment's size. After an
/// error, nothing that follows on the connection can be trusted.
pub fn read_segment(
    input: &[u8],
    compression: Option<Compression>,
    take: impl FnOnce(&[u8]),
) -> Result<Option<usize>> {
    let Some((stored, plain)) = lengths(input, compression.is_some())? else { return Ok(None) };
    let start = header_bytes(compression.is_some()) + HEADER_CRC_BYTES;
    let Some(rest) = input.get(start..start + stored + PAYLOAD_CRC_BYTES) else { return Ok(None) };
    let (payload, crc) = rest.split_at(stored);
    if payload_crc(payload) != crc {
        return Err(error::protocol("a segment's payload fails its checksum"));
    }
    if plain == 0 {
        take(payload);
    } else {
        let inflated =
            lz4_flex::block::decompress(payload, plain).ok().filter(|inflated| inflated.len() == plain);
        take(&inflated.ok_or_else(|| error::protocol("a segment's payload is not valid lz4"))?);
    }
    Ok(Some(start + rest.len()))
}

/// Puts the frames of one connection into segments.
pub struct SegmentWriter {
    is_compressed: bool,
    /// What is left of a frame that is being spread over segments.
    rest_of_frame: usize,
}

impl SegmentWriter {
    pub fn new(compression: Option<Compression>) -> Self {
        Self { is_compressed: compression.is_some(), rest_of_frame: 0 }
    }

    /// Appends one segment to `out`, and returns how many bytes of `frames` it took. Those must be whole frames, after what
    /// the last call left of one.
    pub fn write(&mut self, frames: &[u8], out: &mut Vec<u8>) -> usize {
        let frame_at =
            |at: usize| Header::peek(&frames[at..]).ok().flatten().map(|header| header.frame_bytes());
        let mut taken =
            if self.rest_of_frame == 0 && frames.len() <= PAYLOAD_BYTES_MAX { frames.len() } else { 0 };
        while self.rest_of_frame == 0
            && let Some(next) = frame_at(taken)
        {
            match taken + next {
                end @ ..=PAYLOAD_BYTES_MAX => taken = end,
                _ if taken == 0 => self.rest_of_frame = next,
                _ => break,
            }
        }
        let is_self_contained = self.rest_of_frame == 0;
        if !is_self_contained {
            taken = self.rest_of_frame.min(PAYLOAD_BYTES_MAX);
            self.rest_of_frame -= taken;
        }
        let plain = &frames[..taken];
        let is_worth_trying = self.is_compressed && taken >= Compression::MIN_BYTES;
        let packed =
            is_worth_trying.then(|| lz4_flex::block::compress(plain)).filter(|packed| packed.len() < taken);
        let payload = packed.as_deref().unwrap_or(plain);
        let plain_length = if packed.is_some() { taken as u64 } else { 0 };
        let flag =
            u64::from(is_self_contained) << if self.is_compressed { 2 * LENGTH_BITS } else { LENGTH_BITS };
        let header = (payload.len() as u64 | plain_length << LENGTH_BITS | flag).to_le_bytes();
        let header = &header[..header_bytes(self.is_compressed)];
        [header, &header_crc(header), payload, &payload_crc(payload)]
            .iter()
            .for_each(|part| out.extend_from_slice(part));
        taken
    }
}
