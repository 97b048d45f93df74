//! The token that orders partitions, as Cassandra's `Murmur3Partitioner` computes it.

const C1: u64 = 0x87c3_7b91_1142_53d5;
const C2: u64 = 0x4cf5_ad43_2745_937f;

/// The first half of MurmurHash3 x64_128 with seed 0. Only the empty key has the token `i64::MIN`.
pub fn token(partition_key: &[u8]) -> i64 {
    if partition_key.is_empty() {
        return i64::MIN;
    }
    let (mut h1, mut h2) = (0u64, 0u64);
    let (blocks, tail) = partition_key.as_chunks::<16>();
    for block in blocks {
        let block = u128::from_le_bytes(*block);
        h1 = (h1 ^ mix_low(block as u64)).rotate_left(27).wrapping_add(h2);
        h1 = h1.wrapping_mul(5).wrapping_add(0x52dc_e729);
        h2 = (h2 ^ mix_high((block >> 64) as u64)).rotate_left(31).wrapping_add(h1);
        h2 = h2.wrapping_mul(5).wrapping_add(0x3849_5ab5);
    }

    // Unlike the reference hash, Cassandra's sign-extends the bytes of the tail.
    let mut halves = [0u64; 2];
    for (index, byte) in tail.iter().enumerate() {
        halves[index / 8] ^= (*byte as i8 as u64) << (index % 8 * 8);
    }
    h1 ^= mix_low(halves[0]) ^ partition_key.len() as u64;
    h2 ^= mix_high(halves[1]) ^ partition_key.len() as u64;

    h1 = h1.wrapping_add(h2);
    h2 = h2.wrapping_add(h1);
    match avalanche(h1).wrapping_add(avalanche(h2)) as i64 {
        i64::MIN => i64::MAX,
        token => token,
    }
}

fn mix_low(word: u64) -> u64 {
    word.wrapping_mul(C1).rotate_left(31).wrapping_mul(C2)
}

fn mix_high(word: u64) -> u64 {
    word.wrapping_mul(C2).rotate_left(33).wrapping_mul(C1)
}

fn avalanche(mut word: u64) -> u64 {
    word = (word ^ word >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
    word = (word ^ word >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    word ^ word >> 33
}
