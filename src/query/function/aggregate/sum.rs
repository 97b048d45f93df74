//! Sums and averages, with Cassandra's results.

use bigdecimal::{BigDecimal, RoundingMode};
use serde::{Deserialize, Serialize};

use crate::cql::ast::Arithmetic;
use crate::error::{Result, invalid};
use crate::query::function::number::Number;
use crate::query::function::{Failure, decimal};
use crate::types::DataType;

/// The sum of varints or decimals. For an average of decimals, it is the average so far.
#[derive(Default, Serialize, Deserialize)]
pub struct ExactSum {
    count: u64,
    #[serde(with = "decimal::digits_and_scale")]
    sum: BigDecimal,
}

impl ExactSum {
    pub fn add(&mut self, averages_decimals: bool, number: Number) -> Result<()> {
        self.count += 1;
        let added = || -> Result<_, Failure> {
            let mut exact = number.exact()?;
            // Cassandra rounds the running average to the scale of its inputs at every step.
            if averages_decimals {
                let gap = decimal::arithmetic(&exact, Arithmetic::Subtract, &self.sum)?;
                exact = decimal::divide(
                    &gap,
                    &self.count.into(),
                    gap.fractional_digit_count(),
                    RoundingMode::HalfEven,
                )?;
            }
            decimal::arithmetic(&self.sum, Arithmetic::Add, &exact)
        };
        self.sum = added().map_err(invalid)?;
        Ok(())
    }

    /// Adds another sum. An average of decimals is no sum.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.count += other.count;
        self.sum = decimal::arithmetic(&self.sum, Arithmetic::Add, &other.sum).map_err(invalid)?;
        Ok(())
    }

    pub fn result(&self, is_average: bool, data_type: &DataType) -> Result<Vec<u8>> {
        let exact = match data_type {
            DataType::VarInt if is_average => {
                (self.sum.clone().into_bigint_and_scale().0 / self.count.max(1)).into()
            }
            _ => self.sum.clone(),
        };
        Number::Exact(exact).cast(data_type).map_err(invalid)
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.sum.as_bigint_and_scale().0.bits() as usize / 8
    }
}

/// Arithmetic on 128 bits is slow, and nearly every sum fits 64.
#[inline]
pub fn quotient(sum: i128, count: u64) -> i128 {
    i64::try_from(sum).map_or_else(|_| sum / i128::from(count), |sum| (sum / count as i64).into())
}

#[inline]
pub fn to_double(sum: i128) -> f64 {
    // Were it inlined, the compiler would use the slow conversion for both.
    #[cold]
    #[inline(never)]
    fn of_wide(sum: i128) -> f64 {
        sum as f64
    }
    i64::try_from(sum).map_or_else(|_| of_wide(sum), |sum| sum as f64)
}

/// Refuses a sum that does not fit its type. Cassandra lets it wrap around, which gives a wrong answer that
/// looks right.
pub fn checked(total: i128, data_type: &DataType) -> Result<i64> {
    let (bits, wider) = match data_type {
        DataType::TinyInt => (8, "bigint"),
        DataType::SmallInt => (16, "bigint"),
        DataType::Int => (32, "bigint"),
        _ => (64, "varint"),
    };
    ensure!(
        (-1 << (bits - 1)..1 << (bits - 1)).contains(&total),
        "the sum, {total}, does not fit {data_type}; cast its values first, as in sum(cast(… AS {wider}))"
    );
    Ok(total as i64)
}

/// A sum of floats that corrects for rounding errors, by Kahan's algorithm.
#[derive(Default, Serialize, Deserialize)]
pub struct CompensatedSum {
    sum: f64,
    excess: f64,
    /// The same sum, scaled down so that it overflows only on infinite input. It is used when `sum` is not
    /// finite, because the correction turns an infinity into NaN.
    shrunk: f64,
}

impl CompensatedSum {
    const SHRINK: f64 = (1u64 << 60) as f64;

    pub fn add(&mut self, value: f64) {
        let corrected = value - self.excess;
        let sum = self.sum + corrected;
        (self.excess, self.sum) = (sum - self.sum - corrected, sum);
        self.shrunk += value / Self::SHRINK;
    }

    pub fn merge(&mut self, other: Self) {
        let shrunk = self.shrunk + other.shrunk;
        self.add(other.sum);
        self.add(-other.excess);
        self.shrunk = shrunk;
    }

    pub fn divided_by(&self, divisor: f64) -> f64 {
        // Kahan's algorithm subtracts the excess. Cassandra adds it, and so does this, so that the last digit
        // agrees.
        let total = self.sum + self.excess;
        if total.is_finite() { total / divisor } else { self.shrunk / divisor * Self::SHRINK }
    }
}
