//! Integers, in whichever of four ways is smallest: as they are or as deltas, one by one or in runs.
//!
//! `flags: u8 | first: signed, if deltas | packed`, or with runs `… | count: varint | packed values |
//! packed lengths`. Packed is `least: signed | width: u8 | step: varint, if width > 0 | bits`, where
//! a value is `least + step * bits`. The count is the caller's to store. All arithmetic wraps.

use crate::storage::codec::{Decoded, Decoder, Encoder, ensure};

const DELTAS: u8 = 1;
const RUNS: u8 = 2;

pub fn encode(values: &[i64], out: &mut Vec<u8>) {
    let plain = Plan::for_values(values);
    if plain.bits > 0 {
        let deltas: Vec<i64> = values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
        let plan = Plan::for_values(&deltas);
        if plan.bits + 64 < plain.bits {
            out.push(DELTAS | plan.flags);
            out.put_signed(values[0]);
            return plan.write(&deltas, out);
        }
    }
    out.push(plain.flags);
    plain.write(values, out);
}

pub fn decode(count: usize, input: &mut Decoder) -> Decoded<Vec<i64>> {
    ensure(count <= super::MAX_VALUES)?;
    let flags = input.byte()?;
    let mut values = Vec::with_capacity(count);
    if flags & DELTAS != 0 {
        ensure(count > 0)?;
        values.push(input.signed()?);
    }
    if flags & RUNS != 0 {
        let runs: usize = input.number()?;
        ensure(runs <= count)?;
        let mut both = Vec::with_capacity(2 * runs);
        unpack(runs, input, &mut both)?;
        unpack(runs, input, &mut both)?;
        for (value, len) in both.iter().zip(&both[runs..]) {
            ensure(*len as usize <= count - values.len())?;
            values.resize(values.len() + *len as usize, *value);
        }
        ensure(values.len() == count)?;
    } else {
        unpack(count - values.len(), input, &mut values)?;
    }
    if flags & DELTAS != 0 {
        let mut total = 0i64;
        for value in &mut values {
            total = total.wrapping_add(*value);
            *value = total;
        }
    }
    Ok(values)
}

struct Plan {
    frame: Frame,
    flags: u8,
    bits: usize,
}

impl Plan {
    fn for_values(values: &[i64]) -> Self {
        let frame = Frame::around(values);
        let runs = 1 + values.windows(2).filter(|pair| pair[0] != pair[1]).count();
        let (one_by_one, in_runs) = (values.len() * frame.width, runs * (frame.width + 8) + 32);
        Self { frame, flags: if in_runs < one_by_one { RUNS } else { 0 }, bits: one_by_one.min(in_runs) }
    }

    fn write(&self, values: &[i64], out: &mut Vec<u8>) {
        if self.flags & RUNS == 0 {
            return self.frame.pack(values, out);
        }
        let (values, lengths): (Vec<i64>, Vec<i64>) =
            values.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as i64)).unzip();
        out.put_varint(values.len() as u64);
        self.frame.pack(&values, out);
        Frame::around(&lengths).pack(&lengths, out);
    }
}

struct Frame {
    least: i64,
    step: u64,
    width: usize,
}

impl Frame {
    fn around(values: &[i64]) -> Self {
        let least = values.iter().copied().min().unwrap_or(0);
        let span = values.iter().copied().max().unwrap_or(0).abs_diff(least);
        let mut step = span;
        for run in values.chunk_by(|a, b| a == b) {
            if step <= 1 {
                break;
            }
            let mut rest = run[0].abs_diff(least) % step;
            while rest != 0 {
                (step, rest) = (rest, step % rest);
            }
        }
        let step = step.max(1);
        Self { least, step, width: (u64::BITS - (span / step).leading_zeros()) as usize }
    }

    fn pack(&self, values: &[i64], out: &mut Vec<u8>) {
        out.put_signed(self.least);
        out.push(self.width as u8);
        if self.width == 0 {
            return;
        }
        out.put_varint(self.step);
        let (mut pending, mut bits) = (0u128, 0);
        for value in values {
            let offset = value.abs_diff(self.least);
            pending |= u128::from(if self.step == 1 { offset } else { offset / self.step }) << bits;
            bits += self.width;
            if bits >= 64 {
                out.extend_from_slice(&(pending as u64).to_le_bytes());
                (pending, bits) = (pending >> 64, bits - 64);
            }
        }
        out.extend_from_slice(&pending.to_le_bytes()[..bits.div_ceil(8)]);
    }
}

fn unpack(count: usize, input: &mut Decoder, values: &mut Vec<i64>) -> Decoded<()> {
    let (least, width) = (input.signed()?, usize::from(input.byte()?));
    if width == 0 {
        values.resize(values.len() + count, least);
        return Ok(());
    }
    ensure(width <= 64)?;
    let step = input.varint()?;
    // The padding lets every value be read with one load.
    let padded = [input.take((count * width).div_ceil(8))?, &[0; 16]].concat();
    let mask = u64::MAX >> (64 - width);
    values.extend((0..count).map(|index| {
        let bit = index * width;
        let word = padded[bit / 8..].first_chunk().map_or(0, |bytes| u128::from_le_bytes(*bytes));
        least.wrapping_add(((word >> (bit % 8)) as u64 & mask).wrapping_mul(step) as i64)
    }));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(values: &[i64]) -> usize {
        let mut bytes = Vec::new();
        encode(values, &mut bytes);
        let mut input = Decoder(&bytes);
        assert_eq!(decode(values.len(), &mut input).as_deref(), Ok(values));
        assert!(input.is_empty());
        bytes.len()
    }

    #[test]
    fn any_integers_come_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let (shift, step, mut value) = (random.u32(..64), random.i64(1..1000), random.i64(..));
            let (repeat, walk) = (random.f64(), random.bool());
            let values: Vec<i64> = (0..random.usize(..300))
                .map(|_| {
                    if random.f64() > repeat {
                        let jump = (random.i64(..) >> shift).wrapping_mul(step);
                        value = if walk { value.wrapping_add(jump) } else { jump };
                    }
                    value
                })
                .collect();
            round_trip(&values);
        }
        round_trip(&[i64::MIN, i64::MAX, 0, -1]);
    }

    #[test]
    fn regular_times_and_rare_changes_take_few_bytes() {
        let times: Vec<i64> = (0..256).map(|i| 1_700_000_000_000 - i * 180_000).collect();
        assert!(round_trip(&times) < 16);
        let statuses: Vec<i64> = (0..256).map(|i| if i % 100 == 7 { 500 } else { 200 }).collect();
        assert!(round_trip(&statuses) < 24);
    }
}
