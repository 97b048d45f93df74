//! Encodes a column of fixed-width values, given as their ordinals.
//!
//! ```text
//! numbers = ordinals: integers                             for all types but floats
//!           or decimals: u8 | scaled values: integers      for floats that are exact decimals
//!           or 0xFF | ordinals: integers                   for other floats
//! ```
//!
//! Most measurements have few decimals. The bits of 20.1 and 20.2 have little in common, but with one decimal
//! they are stored as 201 and 202. That is done only if every value comes back bit for bit.

use super::{ReadIntegers, integers};
use crate::storage::codec::{Decoded, Decoder, Malformed};
use crate::storage::number_type::{NumberType, flip_32, flip_64};

const POWERS_OF_TEN: [f64; 10] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
const NOT_SCALED: u8 = 0xFF;

impl NumberType {
    /// Encodes values by their ordinals. `series` has the number of values in each partition.
    pub fn encode(self, ordinals: &[i64], series: &[usize], out: &mut Vec<u8>) {
        if !self.is_float() {
            return integers::encode_series(ordinals, series, out);
        }
        let scaled = POWERS_OF_TEN.iter().enumerate().find_map(|(decimals, power)| {
            let scale = |ordinal: &i64| {
                let scaled = self.float(*ordinal) * power;
                let scaled = (scaled + 0.5f64.copysign(scaled)) as i64;
                (self.unscale(scaled, *power) == *ordinal).then_some(scaled)
            };
            Some((decimals as u8, ordinals.iter().map(scale).collect::<Option<Vec<_>>>()?))
        });
        out.push(scaled.as_ref().map_or(NOT_SCALED, |(decimals, _)| *decimals));
        integers::encode_series(scaled.as_ref().map_or(ordinals, |(_, scaled)| scaled), series, out);
    }

    /// Returns the wire bytes of the values, end to end.
    pub fn decode(self, count: usize, input: &mut Decoder, integers: impl ReadIntegers) -> Decoded<Vec<u8>> {
        let decimals = if self.is_float() { input.byte()? } else { NOT_SCALED };
        let mut values = integers(count, input)?;
        if decimals != NOT_SCALED {
            let power = *POWERS_OF_TEN.get(usize::from(decimals)).ok_or(Malformed)?;
            values.iter_mut().for_each(|value| *value = self.unscale(*value, power));
        }
        Ok(self.wire(&values))
    }

    /// The ordinal of the float `scaled / power`.
    #[inline]
    fn unscale(self, scaled: i64, power: f64) -> i64 {
        let value = scaled as f64 / power;
        match self {
            Self::F32 => flip_32((value as f32).to_bits() as i32).into(),
            _ => flip_64(value.to_bits() as i64),
        }
    }
}
