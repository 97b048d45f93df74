//! The value of the public API, and its conversions from and to Rust's types.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use crate::error::{Result, invalid};

/// A CQL value, bound to a marker or read from a row.
///
/// A bound value is converted to the marker's type: an integer goes into any numeric type
/// that holds it, and into a timestamp; text goes into any scalar type that it spells, such as a UUID or a date.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value. Writing it deletes the cell.
    Null,
    /// As a bound value, leaves the column as it is.
    Unset,
    /// Zero bytes in a type other than text or blob, which CQL allows and tells from null.
    Empty,
    /// A `boolean`.
    Boolean(bool),
    /// A `tinyint`.
    TinyInt(i8),
    /// A `smallint`.
    SmallInt(i16),
    /// An `int`.
    Int(i32),
    /// A `bigint` or `counter`.
    BigInt(i64),
    /// A `varint`, in decimal digits.
    VarInt(String),
    /// A `decimal`, such as `1.50` or `2E+9`.
    Decimal(String),
    /// A `float`.
    Float(f32),
    /// A `double`.
    Double(f64),
    /// A `text`, `varchar` or `ascii`.
    Text(String),
    /// A `blob`.
    Blob(Vec<u8>),
    /// A `timestamp`, in milliseconds since 1970.
    Timestamp(i64),
    /// A `date`, in days since 1970.
    Date(i32),
    /// A `time`, in nanoseconds since midnight.
    Time(i64),
    /// A `duration`. All three parts have the same sign.
    Duration {
        /// Calendar months.
        months: i32,
        /// Calendar days.
        days: i32,
        /// The part of fixed length.
        nanoseconds: i64,
    },
    /// A `uuid` or `timeuuid`.
    Uuid([u8; 16]),
    /// An `inet`.
    Inet(IpAddr),
    /// A `list` or a `vector`.
    List(Vec<Value>),
    /// A `set`. One that is read is in order.
    Set(Vec<Value>),
    /// A `map`. One that is read is in the order of its keys.
    Map(Vec<(Value, Value)>),
    /// A `tuple`.
    Tuple(Vec<Value>),
    /// A user type's fields, by name.
    User(Vec<(String, Value)>),
}

macro_rules! from_rust {
    ($($rust:ty => $variant:ident),*) => {$(
        impl From<$rust> for Value {
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
from_rust!(bool => Boolean, i8 => TinyInt, i16 => SmallInt, i32 => Int, i64 => BigInt, u32 => BigInt);
from_rust!(f32 => Float, f64 => Double, String => Text, &str => Text, Vec<u8> => Blob, &[u8] => Blob);
from_rust!(IpAddr => Inet);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// A list or vector of floats.
impl From<&[f32]> for Value {
    fn from(floats: &[f32]) -> Self {
        Self::List(floats.iter().copied().map(Self::Float).collect())
    }
}

/// Rounds toward 1970, to the millisecond.
impl From<SystemTime> for Value {
    fn from(time: SystemTime) -> Self {
        let millis = |span: Duration| span.as_millis().try_into().unwrap_or(i64::MAX);
        let since = time.duration_since(SystemTime::UNIX_EPOCH);
        Self::Timestamp(since.map_or_else(|before| -millis(before.duration()), millis))
    }
}

impl Value {
    pub(super) fn integer(&self) -> Option<i64> {
        match *self {
            Self::TinyInt(number) => Some(number.into()),
            Self::SmallInt(number) => Some(number.into()),
            Self::Int(number) => Some(number.into()),
            Self::BigInt(number) | Self::Timestamp(number) => Some(number),
            _ => None,
        }
    }
}

/// A Rust type that a [`Value`] converts to. `Option` of such a type takes null too.
pub trait FromValue: Sized {
    /// Gives the value back if this type cannot hold it.
    fn from_value(value: Value) -> Result<Self, Value>;
}

impl Value {
    /// Converts to a Rust type. A timestamp is a `SystemTime`, or an `i64` of milliseconds.
    pub fn into_rust<T: FromValue>(self) -> Result<T> {
        T::from_value(self).map_err(|value| {
            invalid(format_args!("cannot convert {value:?} to {}", std::any::type_name::<T>()))
        })
    }
}

macro_rules! to_rust {
    ($($rust:ty { $($pattern:pat => $result:expr),* })*) => {$(
        impl FromValue for $rust {
            fn from_value(value: Value) -> Result<Self, Value> {
                match value {
                    $($pattern => Ok($result),)*
                    other => Err(other),
                }
            }
        }
    )*};
}
to_rust! {
    bool { Value::Boolean(truth) => truth }
    f32 { Value::Float(number) => number }
    f64 { Value::Double(number) => number, Value::Float(number) => number.into() }
    String { Value::Text(text) | Value::Decimal(text) | Value::VarInt(text) => text }
    Vec<u8> { Value::Blob(bytes) => bytes }
    IpAddr { Value::Inet(address) => address }
}

macro_rules! to_integer {
    ($($rust:ty),*) => {$(
        impl FromValue for $rust {
            fn from_value(value: Value) -> Result<Self, Value> {
                value.integer().and_then(|number| number.try_into().ok()).ok_or(value)
            }
        }
    )*};
}
to_integer!(i8, i16, i32, i64, u32, u64, usize);

impl FromValue for SystemTime {
    fn from_value(value: Value) -> Result<Self, Value> {
        let Value::Timestamp(millis) = value else { return Err(value) };
        let shift = if millis < 0 { Self::checked_sub } else { Self::checked_add };
        shift(&Self::UNIX_EPOCH, Duration::from_millis(millis.unsigned_abs())).ok_or(value)
    }
}

impl FromValue for Value {
    fn from_value(value: Value) -> Result<Self, Value> {
        Ok(value)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Result<Self, Value> {
        match value {
            Value::Null => Ok(None),
            value => T::from_value(value).map(Some),
        }
    }
}

/// From a list or set. Null is the empty one, which CQL does not tell from it.
impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Result<Self, Value> {
        match value {
            Value::Null => Ok(Vec::new()),
            Value::List(items) | Value::Set(items) => items.into_iter().map(T::from_value).collect(),
            other => Err(other),
        }
    }
}
