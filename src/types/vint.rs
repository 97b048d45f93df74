//! Cassandra's unsigned integers of variable length, as durations and vectors have them.
//!
//! The number of leading one bits in the first byte is the number of bytes that follow.

/// Takes one from the start of `wire`.
pub fn take(wire: &mut &[u8]) -> Option<u64> {
    let (first, rest) = wire.split_first()?;
    let (more, rest) = rest.split_at_checked(first.leading_ones() as usize)?;
    *wire = rest;
    let high = u64::from(*first) & (0xFF >> more.len());
    Some(more.iter().fold(high, |sum, byte| sum << 8 | u64::from(*byte)))
}

pub fn put(wire: &mut Vec<u8>, number: u64) {
    let more = ((63 - (number | 1).leading_zeros() as usize) / 7).min(8);
    let start = wire.len();
    wire.extend_from_slice(&u128::from(number).to_be_bytes()[15 - more..]);
    wire[start] |= !(0xFFu16 >> more) as u8;
}
