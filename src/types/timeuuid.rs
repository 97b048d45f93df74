//! Version 1 UUIDs, which count ticks of 100 ns from 1582-10-15.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

const TICKS_AT_EPOCH: i64 = 0x01B2_1DD2_1381_4000;
const TICKS_PER_MILLI: i64 = 10_000;

/// The UUID with this time and these last eight bytes.
pub fn from_ticks(ticks: u64, tail: [u8; 8]) -> [u8; 16] {
    let head = ticks << 32 | (ticks >> 16) & 0xFFFF_0000 | 0x1000 | (ticks >> 48) & 0xFFF;
    (u128::from(head) << 64 | u128::from(u64::from_be_bytes(tail))).to_be_bytes()
}

/// The least timeuuid of a millisecond, as `minTimeuuid` gives it.
pub fn least(unix_millis: i64) -> [u8; 16] {
    from_ticks(first_tick(unix_millis), [0x80; 8])
}

/// The greatest timeuuid of a millisecond, as `maxTimeuuid` gives it.
pub fn greatest(unix_millis: i64) -> [u8; 16] {
    from_ticks(first_tick(unix_millis.wrapping_add(1)).wrapping_sub(1), [0x7F; 8])
}

fn first_tick(unix_millis: i64) -> u64 {
    unix_millis.wrapping_mul(TICKS_PER_MILLI).wrapping_add(TICKS_AT_EPOCH) as u64
}

/// A UUID of this time that the process has not made before. Those of one microsecond come in rising order.
pub fn unique(unix_micros: i64) -> [u8; 16] {
    // The top bit of each byte stays set, since the bytes compare as signed. That leaves 55 bits to count in.
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(fastrand::u64(..1 << 54)));
    let serial = NEXT.fetch_add(1, Ordering::Relaxed);
    let tail = std::array::from_fn(|index| 0x80 | (serial >> (49 - 7 * index)) as u8);
    from_ticks(unix_micros.wrapping_mul(10).wrapping_add(TICKS_AT_EPOCH) as u64, tail)
}

/// The time of a timeuuid, or `None` for the empty value.
pub fn unix_millis(wire: &[u8]) -> Option<i64> {
    let head = u64::from_be_bytes(*wire.first_chunk()?);
    let ticks = (head & 0xFFF) << 48 | (head & 0xFFFF_0000) << 16 | head >> 32;
    Some((ticks as i64 - TICKS_AT_EPOCH).div_euclid(TICKS_PER_MILLI))
}
