//! Maps the values of fixed-width CQL types to *ordinals*: 64-bit integers that sort in the same order.
//!
//! A value's wire bytes can be recovered from its ordinal. So summaries, filters and column encodings can
//! treat integers, dates, times and floats all as `i64`.

use smallvec::SmallVec;

use crate::types::DataType;

/// How a fixed-width value is laid out on the wire. The discriminants are stored in SSTables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberType {
    I8 = 1,
    I16 = 2,
    I32 = 3,
    I64 = 4,
    U32 = 5,
    U64 = 6,
    F32 = 7,
    F64 = 8,
}

impl NumberType {
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::TinyInt => Self::I8,
            DataType::SmallInt => Self::I16,
            DataType::Int => Self::I32,
            DataType::BigInt | DataType::Counter | DataType::Timestamp => Self::I64,
            DataType::Date => Self::U32,
            DataType::Time => Self::U64,
            DataType::Float => Self::F32,
            DataType::Double => Self::F64,
            _ => return None,
        })
    }

    pub fn from_tag(tag: u8) -> Option<Self> {
        let all = [Self::I8, Self::I16, Self::I32, Self::I64, Self::U32, Self::U64, Self::F32, Self::F64];
        all.into_iter().find(|number_type| *number_type as u8 == tag)
    }

    /// The ordinal of a value. The empty value has none. Nor has NaN, because its many bit patterns compare
    /// as equal.
    #[inline]
    pub fn ordinal(self, wire: &[u8]) -> Option<i64> {
        let word = || wire.try_into().ok().map(i32::from_be_bytes);
        let long = || wire.try_into().ok().map(i64::from_be_bytes);
        Some(match self {
            Self::I8 => i8::from_be_bytes(wire.try_into().ok()?).into(),
            Self::I16 => i16::from_be_bytes(wire.try_into().ok()?).into(),
            Self::I32 => word()?.into(),
            Self::I64 => long()?,
            Self::U32 => (word()? as u32).into(),
            Self::U64 => long()? ^ i64::MIN,
            Self::F32 => flip_32(word().filter(|bits| !f32::from_bits(*bits as u32).is_nan())?).into(),
            Self::F64 => flip_64(long().filter(|bits| !f64::from_bits(*bits as u64).is_nan())?),
        })
    }

    /// The size of one value, in bytes.
    #[inline]
    pub fn width(self) -> usize {
        match self {
            Self::I8 => 1,
            Self::I16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The ordinals of values that lie end to end, or `None` if one of them is NaN.
    pub fn ordinals(self, wire: &[u8]) -> Option<Vec<i64>> {
        fn each<const WIDTH: usize>(wire: &[u8], ordinal: impl Fn([u8; WIDTH]) -> i64) -> Option<Vec<i64>> {
            Some(wire.as_chunks().0.iter().map(|value| ordinal(*value)).collect())
        }
        match self {
            Self::I32 => each(wire, |value| i32::from_be_bytes(value).into()),
            Self::I64 => each(wire, i64::from_be_bytes),
            _ => wire.chunks_exact(self.width()).map(|value| self.ordinal(value)).collect(),
        }
    }

    /// The inverse of `ordinals`: the wire bytes of the values, end to end.
    pub fn wire(self, ordinals: &[i64]) -> Vec<u8> {
        fn each<const WIDTH: usize>(ordinals: &[i64], wire: impl Fn(i64) -> [u8; WIDTH]) -> Vec<u8> {
            ordinals.iter().map(|ordinal| wire(*ordinal)).collect::<Vec<_>>().into_flattened()
        }
        match self {
            Self::I8 => each(ordinals, |ordinal| [ordinal as u8]),
            Self::I16 => each(ordinals, |ordinal| (ordinal as i16).to_be_bytes()),
            Self::I32 | Self::U32 => each(ordinals, |ordinal| (ordinal as i32).to_be_bytes()),
            Self::I64 => each(ordinals, i64::to_be_bytes),
            Self::U64 => each(ordinals, |ordinal| (ordinal ^ i64::MIN).to_be_bytes()),
            Self::F32 => each(ordinals, |ordinal| flip_32(ordinal as i32).to_be_bytes()),
            Self::F64 => each(ordinals, |ordinal| flip_64(ordinal).to_be_bytes()),
        }
    }

    /// The wire bytes of one value.
    #[inline]
    pub fn wire_of(self, ordinal: i64) -> SmallVec<[u8; 8]> {
        let bits = match self {
            Self::U64 => ordinal ^ i64::MIN,
            Self::F32 => flip_32(ordinal as i32).into(),
            Self::F64 => flip_64(ordinal),
            _ => ordinal,
        };
        SmallVec::from_buf_and_len((bits << (64 - 8 * self.width())).to_be_bytes(), self.width())
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The value of a float's ordinal.
    #[inline]
    pub fn float(self, ordinal: i64) -> f64 {
        match self {
            Self::F32 => f32::from_bits(flip_32(ordinal as i32) as u32).into(),
            _ => f64::from_bits(flip_64(ordinal) as u64),
        }
    }

    /// Tests up to 64 values, none of which may be NaN, against an inclusive range of ordinals. Bit `i` of
    /// the result is set if value `i` is in the range.
    #[inline]
    pub fn select(self, wire: &[u8], (least, greatest): (i64, i64)) -> u64 {
        /// The first loop vectorizes, and each multiplication then gathers the low bits of eight bytes.
        #[inline]
        fn each<const WIDTH: usize>(wire: &[u8], passes: impl Fn([u8; WIDTH]) -> bool) -> u64 {
            let mut flags = [0u8; 64];
            flags.iter_mut().zip(wire.as_chunks().0).for_each(|(flag, value)| *flag = passes(*value).into());
            let gather =
                |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
            flags.as_chunks().0.iter().rev().fold(0, |bits, flags| bits << 8 | gather(flags))
        }
        if least > greatest {
            return 0;
        }
        let within = |ordinal: i64| ordinal.wrapping_sub(least) as u64 <= greatest.abs_diff(least);
        // Every x86-64 compares several 32-bit numbers at once, but not 64-bit ones.
        let [low, high] = [least, greatest].map(|bound| bound.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
        let is_in_reach = least <= i32::MAX.into() && greatest >= i32::MIN.into();
        let within_32 = |ordinal: i32| is_in_reach & (low <= ordinal) & (ordinal <= high);
        match self {
            Self::I8 => each(wire, |value| within_32(i8::from_be_bytes(value).into())),
            Self::I16 => each(wire, |value| within_32(i16::from_be_bytes(value).into())),
            Self::I32 => each(wire, |value| within_32(i32::from_be_bytes(value))),
            Self::I64 => each(wire, |value| within(i64::from_be_bytes(value))),
            Self::U32 => each(wire, |value| within(u32::from_be_bytes(value).into())),
            Self::U64 => each(wire, |value| within(i64::from_be_bytes(value) ^ i64::MIN)),
            Self::F32 => each(wire, |value| within_32(flip_32(i32::from_be_bytes(value)))),
            Self::F64 => each(wire, |value| within(flip_64(i64::from_be_bytes(value)))),
        }
    }
}

/// The bits of negative floats sort backwards as integers. This reverses their order, and is its own inverse.
#[inline]
pub fn flip_64(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

#[inline]
pub fn flip_32(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}
