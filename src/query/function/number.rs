//! Arithmetic with Java's results: integers wrap, and floats saturate when they become integers.

use bigdecimal::num_traits::{Signed, ToPrimitive, Zero};
use bigdecimal::{BigDecimal, RoundingMode};
use num_bigint::BigInt;
use serde::{Deserialize, Serialize};

use super::Failure;
use super::decimal::{self, TOO_LARGE};
use crate::cql::ast::Arithmetic;
use crate::types::{self, DataType, MAX_NUMBER_BYTES, number};

pub const BY_ZERO: Failure = "division by zero";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Math {
    Negate,
    Abs,
    Exp,
    Log,
    Log10,
    Round,
}

/// A decoded value of any number type.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Number {
    Integer(i64),
    Float(f32),
    Double(f64),
    /// A varint or a decimal.
    Exact(#[serde(with = "decimal::digits_and_scale")] BigDecimal),
}

impl Number {
    pub fn read(data_type: &DataType, wire: &[u8]) -> Self {
        match data_type {
            DataType::Float => Self::Float(wire.try_into().map_or(0.0, f32::from_be_bytes)),
            DataType::Double => Self::Double(wire.try_into().map_or(0.0, f64::from_be_bytes)),
            DataType::VarInt => Self::Exact(number::varint_from_wire(wire).into()),
            DataType::Decimal => Self::Exact(number::decimal_from_wire(wire).unwrap_or_default()),
            _ => Self::Integer(types::integer(wire).unwrap_or(0)),
        }
    }

    pub fn double(&self) -> f64 {
        match self {
            Self::Integer(integer) => *integer as f64,
            Self::Float(float) => (*float).into(),
            Self::Double(double) => *double,
            Self::Exact(exact) => number::decimal_text(exact).parse().unwrap_or(f64::NAN),
        }
    }

    fn float(&self) -> f32 {
        match self {
            Self::Integer(integer) => *integer as f32,
            Self::Exact(exact) => number::decimal_text(exact).parse().unwrap_or(f32::NAN),
            _ => self.double() as f32,
        }
    }

    /// The number as an integer, which the caller then truncates to `width` bytes. As in Java, a float
    /// saturates at the range of a bigint if `width` is 8, and otherwise at that of an int.
    fn integer(&self, width: usize) -> Result<i64, Failure> {
        Ok(match self {
            Self::Integer(integer) => *integer,
            Self::Exact(exact) => (whole(exact)? & BigInt::from(u64::MAX)).to_u64().unwrap_or(0) as i64,
            _ if width == 8 => self.double() as i64,
            _ => (self.double() as i32).into(),
        })
    }

    pub fn exact(self) -> Result<BigDecimal, Failure> {
        let text = match self {
            Self::Integer(integer) => return Ok(integer.into()),
            Self::Exact(exact) => return Ok(exact),
            Self::Float(float) => number::float_text(float),
            Self::Double(double) => number::float_text(double),
        };
        number::parse_decimal(&text).ok_or("a decimal cannot be NaN or infinite")
    }

    /// Converts to any number type, and returns the wire form.
    pub fn cast(self, to: &DataType) -> Result<Vec<u8>, Failure> {
        // Arithmetic makes NaNs of either sign, and Java writes only one.
        let wire = match (to, to.fixed_width()) {
            (DataType::Float, _) if self.float().is_nan() => f32::NAN.to_be_bytes().to_vec(),
            (DataType::Double, _) if self.double().is_nan() => f64::NAN.to_be_bytes().to_vec(),
            (DataType::Float, _) => self.float().to_be_bytes().to_vec(),
            (DataType::Double, _) => self.double().to_be_bytes().to_vec(),
            (DataType::Decimal, _) => number::decimal_to_wire(&self.exact()?).map_err(|_| TOO_LARGE)?,
            (_, Some(width)) => self.integer(width)?.to_be_bytes()[8 - width..].to_vec(),
            _ => match self {
                Self::Exact(exact) => whole(&exact)?.to_signed_bytes_be(),
                _ => BigInt::from(self.integer(8)?).to_signed_bytes_be(),
            },
        };
        if wire.len() > MAX_NUMBER_BYTES { Err(TOO_LARGE) } else { Ok(wire) }
    }
}

/// Rounds toward zero.
fn whole(exact: &BigDecimal) -> Result<BigInt, Failure> {
    Ok(decimal::bounded(exact)?.with_scale(0).into_bigint_and_scale().0)
}

fn operate<T>(left: T, operator: Arithmetic, right: T) -> T
where
    T: bigdecimal::num_traits::NumOps,
{
    match operator {
        Arithmetic::Add => left + right,
        Arithmetic::Subtract => left - right,
        Arithmetic::Multiply => left * right,
        Arithmetic::Divide => left / right,
        Arithmetic::Remainder => left % right,
    }
}

pub fn arithmetic(
    left: Number,
    operator: Arithmetic,
    right: Number,
    result: &DataType,
) -> Result<Vec<u8>, Failure> {
    let divides = matches!(operator, Arithmetic::Divide | Arithmetic::Remainder);
    let number = match (result, left, right) {
        (DataType::Float, left, right) => Number::Float(operate(left.float(), operator, right.float())),
        (DataType::Double, left, right) => Number::Double(operate(left.double(), operator, right.double())),
        (_, _, Number::Integer(0)) if divides => return Err(BY_ZERO),
        (_, Number::Integer(left), Number::Integer(right)) => {
            Number::Integer(operate(i128::from(left), operator, right.into()) as i64)
        }
        (_, left, right) => {
            let widen = |number: Number| match number {
                Number::Float(float) => Number::Double(float.into()).exact(),
                other => other.exact(),
            };
            let (left, right) = (widen(left)?, widen(right)?);
            if divides && right.is_zero() {
                return Err(BY_ZERO);
            }
            Number::Exact(match result {
                DataType::VarInt => operate(whole(&left)?, operator, whole(&right)?).into(),
                _ => decimal::arithmetic(&left, operator, &right)?,
            })
        }
    };
    number.cast(result)
}

pub fn math(math: Math, number: Number, result: &DataType) -> Result<Vec<u8>, Failure> {
    let double = number.double();
    let number = match (math, number) {
        (Math::Negate, Number::Integer(integer)) => Number::Integer(integer.wrapping_neg()),
        (Math::Abs, Number::Integer(integer)) => Number::Integer(integer.wrapping_abs()),
        (Math::Round, Number::Integer(integer)) => Number::Integer(integer),
        (_, Number::Exact(exact)) => Number::Exact(match math {
            Math::Negate => -exact,
            Math::Abs => Signed::abs(&exact),
            Math::Round => decimal::bounded(&exact)?.with_scale_round(0, RoundingMode::HalfUp),
            Math::Exp => decimal::exp(&exact)?,
            Math::Log => decimal::log(&exact, false)?,
            Math::Log10 => decimal::log(&exact, true)?,
        }),
        (Math::Negate, _) => Number::Double(-double),
        (Math::Abs, _) => Number::Double(double.abs()),
        (Math::Exp, _) => Number::Double(double.exp()),
        (Math::Log, _) => Number::Double(double.ln()),
        (Math::Log10, _) => Number::Double(double.log10()),
        (Math::Round, _) => {
            let half_up = double.floor() + f64::from(double - double.floor() >= 0.5);
            Number::Integer(Number::Double(half_up).integer(result.fixed_width().unwrap_or(8))?)
        }
    };
    number.cast(result)
}

/// Rounds to a number of decimal places, which may be negative. A half goes away from zero.
pub fn round(number: Number, places: i64, result: &DataType) -> Result<Vec<u8>, Failure> {
    const PLACES_MAX: i64 = 400;
    let places = places.clamp(-PLACES_MAX, PLACES_MAX);
    match number {
        Number::Float(_) | Number::Double(_) => {
            let (double, power) = (number.double(), 10f64.powi(places.abs() as i32));
            let rounded =
                if places < 0 { (double / power).round() * power } else { (double * power).round() / power };
            // The power overflows only if there are no digits to drop, or none to keep.
            let fallback = if places < 0 && double.is_finite() { 0.0 } else { double };
            Number::Double(if rounded.is_finite() { rounded } else { fallback }).cast(result)
        }
        _ => {
            let exact = number.exact()?;
            let places = places.min(decimal::bounded(&exact)?.fractional_digit_count());
            let rounded = exact.with_scale_round(places, RoundingMode::HalfUp);
            let rounded = if places < 0 { rounded.with_scale(0) } else { rounded };
            let wire = Number::Exact(rounded.clone()).cast(result)?;
            if Number::read(result, &wire).exact()? == rounded { Ok(wire) } else { Err(TOO_LARGE) }
        }
    }
}

impl Number {
    /// The number that lies this share of the way to another, in wire form. An integer is rounded.
    pub fn toward(self, other: Self, share: f64, data_type: &DataType) -> Result<Vec<u8>, Failure> {
        match (&self, &other) {
            // Only the step is a double, so that a large integer keeps its last digits.
            (Self::Integer(from), Self::Integer(to)) => {
                let step = (i128::from(*to) - i128::from(*from)) as f64 * share;
                let is_negative = (*from as f64) + step < 0.0;
                let step = if is_negative { (step - 0.5).ceil() } else { (step + 0.5).floor() };
                Self::Integer((i128::from(*from) + step as i128) as i64)
            }
            _ => {
                let double = self.double() + (other.double() - self.double()) * share;
                Self::Double(if data_type.is_integer() { double.round() } else { double })
            }
        }
        .cast(data_type)
    }
}
