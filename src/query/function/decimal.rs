//! Decimal arithmetic. A result's scale is visible to clients, so each operation sets it as Cassandra does.

use std::num::NonZeroU64;

use bigdecimal::num_traits::{One, Signed, Zero};
use bigdecimal::{BigDecimal, RoundingMode};
use num_bigint::BigInt;

use super::Failure;
use crate::cql::ast::Arithmetic;

pub const TOO_LARGE: Failure = "the number has too many digits";

/// The limit on a decimal's exponent. Aligning two numbers writes out all the zeros between them.
const SCALE_MAX: i64 = 20_000;
/// A sum, difference, product or remainder is rounded to this many digits.
const DIGITS_MAX: u64 = 10_000;
/// The least precision, in digits, of a quotient, exponential or logarithm.
const DIGITS_MIN: u64 = 32;
/// The greatest precision of an exponential or logarithm. Their series take time that grows with the cube of
/// this.
const SERIES_DIGITS_MAX: u64 = 200;

/// Refuses a number whose exponent is too large to work with.
pub fn bounded(number: &BigDecimal) -> Result<&BigDecimal, Failure> {
    if number.fractional_digit_count().abs() > SCALE_MAX { Err(TOO_LARGE) } else { Ok(number) }
}

fn power_of_ten(exponent: i64) -> BigInt {
    BigInt::from(10).pow(exponent.max(0) as u32)
}

/// The unscaled forms of two numbers at their common scale, and that scale.
fn aligned(left: &BigDecimal, right: &BigDecimal) -> Result<(BigInt, BigInt, i64), Failure> {
    let ((left, left_scale), (right, right_scale)) =
        (bounded(left)?.as_bigint_and_scale(), bounded(right)?.as_bigint_and_scale());
    let scale = left_scale.max(right_scale);
    Ok((&*left * power_of_ten(scale - left_scale), &*right * power_of_ten(scale - right_scale), scale))
}

fn rounded(number: BigDecimal, digits: u64, mode: RoundingMode) -> BigDecimal {
    match NonZeroU64::new(digits) {
        Some(digits) if number.digits() > digits.get() => number.with_precision_round(digits, mode),
        _ => number,
    }
}

/// Divides, and rounds the quotient to `scale` digits after the point. The divisor must not be zero.
pub fn divide(
    left: &BigDecimal,
    right: &BigDecimal,
    scale: i64,
    mode: RoundingMode,
) -> Result<BigDecimal, Failure> {
    debug_assert!(!right.is_zero(), "callers refuse a division by zero");
    let (left, right, _) = aligned(left, right)?;
    let (dividend, divisor) = (left * power_of_ten(scale + 1), right * power_of_ten(-scale - 1));
    // To round correctly, the quotient gets one extra digit, and then a sticky digit that says whether any
    // more follow.
    let sign = dividend.signum() * divisor.signum();
    let sticky = if (&dividend % &divisor).is_zero() { BigInt::zero() } else { sign };
    Ok(BigDecimal::new(dividend / divisor * 10 + sticky, scale + 2).with_scale_round(scale, mode))
}

pub fn arithmetic(
    left: &BigDecimal,
    operator: Arithmetic,
    right: &BigDecimal,
) -> Result<BigDecimal, Failure> {
    let (left_scale, right_scale) = (left.fractional_digit_count(), right.fractional_digit_count());
    let (a, b, scale) = aligned(left, right)?;
    let exact = match operator {
        Arithmetic::Add => BigDecimal::new(a + b, scale),
        Arithmetic::Subtract => BigDecimal::new(a - b, scale),
        Arithmetic::Multiply => {
            let product = &*left.as_bigint_and_scale().0 * &*right.as_bigint_and_scale().0;
            BigDecimal::new(product, left_scale + right_scale)
        }
        Arithmetic::Divide => {
            let magnitude = (left.digits() as i64 - left_scale) - (right.digits() as i64 - right_scale);
            let scale = (DIGITS_MIN as i64 - magnitude).max(scale).clamp(DIGITS_MIN as i64, 1000);
            return Ok(divide(left, right, scale, RoundingMode::HalfUp)?.normalized());
        }
        Arithmetic::Remainder => {
            // Java's remainder is `left - q * right`, where the whole quotient `q` drops trailing zeros until
            // its scale is the difference of the operands' scales. The result takes the scale of that
            // expression.
            let quotient = BigDecimal::from(&a / &b).normalized();
            let least = if quotient.is_zero() { i64::MIN } else { quotient.fractional_digit_count() };
            let shown = (least.max(left_scale - right_scale) + right_scale).max(left_scale);
            BigDecimal::new(a % b, scale).with_scale(shown)
        }
    };
    Ok(rounded(exact, DIGITS_MAX, RoundingMode::HalfUp))
}

/// Fixed-point arithmetic for series, in which the integer `n` stands for `n / one`.
struct FixedPoint {
    one: BigInt,
    scale: i64,
    digits: u64,
}

impl FixedPoint {
    fn for_result_of(number: &BigDecimal) -> Self {
        let digits = number.digits().clamp(DIGITS_MIN, SERIES_DIGITS_MAX);
        // A logarithm near zero loses as many digits as its argument has.
        let scale = 2 * digits as i64 + 30;
        Self { one: power_of_ten(scale), scale, digits }
    }

    fn read(&self, number: &BigDecimal) -> BigInt {
        number.with_scale(self.scale).into_bigint_and_scale().0
    }

    /// The natural logarithm of an `x` from 1 to 10, as twice the series of `atanh((x - 1) / (x + 1))`.
    fn ln(&self, x: BigInt) -> BigInt {
        let mut power = (&x - &self.one) * &self.one / (&x + &self.one);
        let square = &power * &power / &self.one;
        let (mut sum, mut odd) = (BigInt::zero(), 1);
        while !power.is_zero() {
            sum += &power / odd;
            (power, odd) = (power * &square / &self.one, odd + 2);
        }
        sum * 2
    }

    fn ln_ten(&self) -> BigInt {
        self.ln(&self.one * 10)
    }

    fn finish(&self, value: BigInt, exponent: i64) -> BigDecimal {
        rounded(BigDecimal::new(value, self.scale - exponent), self.digits, RoundingMode::HalfEven)
    }
}

pub fn exp(number: &BigDecimal) -> Result<BigDecimal, Failure> {
    if number.is_zero() {
        return Ok(BigDecimal::one());
    }
    let fixed = FixedPoint::for_result_of(number);
    let (x, ln_ten) = (fixed.read(bounded(number)?), fixed.ln_ten());
    let exponent = i32::try_from(&x / &ln_ten).map_err(|_| TOO_LARGE)?;
    let rest = x % ln_ten;
    let (mut sum, mut term, mut index) = (BigInt::zero(), fixed.one.clone(), 0);
    while !term.is_zero() {
        sum += &term;
        index += 1;
        term = term * &rest / &fixed.one / index;
    }
    Ok(fixed.finish(sum, exponent.into()))
}

pub fn log(number: &BigDecimal, base_ten: bool) -> Result<BigDecimal, Failure> {
    if !number.is_positive() {
        return Err("only a positive number has a logarithm");
    }
    let fixed = FixedPoint::for_result_of(number);
    let (digits, scale) = bounded(number)?.as_bigint_and_scale();
    let exponent = number.digits() as i64 - 1 - scale;
    let mantissa = fixed.read(&BigDecimal::new(digits.into_owned(), scale + exponent));
    if mantissa == fixed.one && (base_ten || exponent == 0) {
        return Ok(exponent.into());
    }
    let ln_ten = fixed.ln_ten();
    let natural = fixed.ln(mantissa) + &ln_ten * exponent;
    Ok(fixed.finish(if base_ten { natural * &fixed.one / ln_ten } else { natural }, 0))
}

/// The serde form of a decimal, which keeps its scale.
pub mod digits_and_scale {
    use bigdecimal::BigDecimal;
    use num_bigint::BigInt;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(decimal: &BigDecimal, out: S) -> Result<S::Ok, S::Error> {
        let (digits, scale) = decimal.as_bigint_and_scale();
        (digits.to_signed_bytes_be(), scale).serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<BigDecimal, D::Error> {
        let (digits, scale) = <(Vec<u8>, i64)>::deserialize(input)?;
        Ok(BigDecimal::new(BigInt::from_signed_bytes_be(&digits), scale))
    }
}
