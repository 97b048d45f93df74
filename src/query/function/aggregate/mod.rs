//! The aggregates, and the running state that each keeps for a group.
//!
//! `sum` has the sums and averages, `distribution` the deviation and percentiles, and `series` the aggregates that
//! depend on when each value was measured. To add an aggregate, list it in [`AGGREGATES`], give it a result type and
//! an [`Accumulator`], and describe it in `docs/summaries.md`.

mod distribution;
mod merge;
mod series;
mod sum;

use std::collections::HashSet;
use std::hash::DefaultHasher;

use cardinality_estimator::CardinalityEstimator;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use self::distribution::{Moments, Sketch, percentile};
pub use self::series::Reading;
use self::series::{Counters, Ends};
use self::sum::{CompensatedSum, ExactSum};
use super::is_empty_value;
use super::number::Number;
use crate::error::Result;
use crate::storage::{Numbers, Statistic, Totals};
use crate::types::{self, DataType, Key};

pub const AGGREGATES: [(&str, Aggregate); 14] = [
    ("approx_count_distinct", Aggregate::ApproxCountDistinct),
    ("approx_percentile", Aggregate::ApproxPercentile),
    ("avg", Aggregate::Average),
    ("count", Aggregate::Count),
    ("delta", Aggregate::Delta),
    ("first", Aggregate::First),
    ("last", Aggregate::Last),
    ("max", Aggregate::Max),
    ("mean", Aggregate::Mean),
    ("min", Aggregate::Min),
    ("percentile", Aggregate::Percentile),
    ("rate", Aggregate::Rate),
    ("stddev", Aggregate::Stddev),
    ("sum", Aggregate::Sum),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    CountRows,
    Count,
    Min,
    Max,
    Sum,
    Average,
    /// The value in the group's first row, null or not. A plain column that is selected beside aggregates gives this.
    OfFirstRow,
    Mean,
    Stddev,
    Percentile,
    ApproxPercentile,
    ApproxCountDistinct,
    First,
    Last,
    Delta,
    Rate,
}

impl Aggregate {
    pub fn is_in_cassandra(self) -> bool {
        use Aggregate::*;
        matches!(self, CountRows | Count | Min | Max | Sum | Average | OfFirstRow)
    }

    /// Whether each value comes with its place in time.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::First | Self::Last | Self::Delta | Self::Rate)
    }

    pub fn takes_fraction(self) -> bool {
        matches!(self, Self::Percentile | Self::ApproxPercentile)
    }

    /// The type of the result for values of a type, or `None` if it does not take that type.
    pub fn result_type(self, of: &DataType) -> Option<DataType> {
        use Aggregate::*;
        match self {
            CountRows | Count | ApproxCountDistinct => Some(DataType::BigInt),
            Min | Max | OfFirstRow | First | Last => Some(of.clone()),
            _ if !of.is_number() => None,
            Sum | Average => Some(of.clone()),
            Delta if matches!(of, DataType::Decimal | DataType::VarInt) => Some(of.clone()),
            Delta if of.is_integer() => Some(DataType::BigInt),
            Delta | Mean | Stddev | Percentile | ApproxPercentile | Rate => Some(DataType::Double),
        }
    }
}

/// An aggregate with its types: all that the accumulators of its groups have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Aggregator {
    pub aggregate: Aggregate,
    pub input: DataType,
    pub result: DataType,
    /// Whether a value that has come before is ignored.
    pub is_distinct: bool,
}

/// The running state of one aggregate over one group. There can be millions, so what is large is boxed.
#[derive(Serialize, Deserialize)]
pub enum Accumulator {
    Count(u64),
    /// The least or greatest value so far.
    Extreme(Option<SmallVec<[u8; 16]>>),
    /// The first row's value, once there has been a row.
    OfFirstRow(Option<Option<Vec<u8>>>),
    /// A count and a sum. The sum is wide enough that only the final result can be out of range.
    Integers(u64, i128),
    Floats(u64, CompensatedSum),
    Exact(Box<ExactSum>),
    Moments(Moments),
    Values(Vec<f64>),
    Sketch(Box<Sketch>),
    /// A HyperLogLog of 2¹⁴ registers, which has a standard error of 1.04 / 2⁷.
    Estimator(CardinalityEstimator<[u8], DefaultHasher, 14>),
    Ends(Option<Box<Ends>>),
    Counters(Box<Counters>),
    Distinct(Box<Distinct>),
}

#[derive(Serialize, Deserialize)]
pub struct Distinct {
    /// The key form of each value so far.
    seen: HashSet<Key, foldhash::fast::RandomState>,
    long_key_bytes: usize,
    inner: Accumulator,
}

impl Aggregator {
    pub fn new(aggregate: Aggregate, of: &DataType) -> Self {
        let result = aggregate.result_type(of).unwrap_or(DataType::Double);
        Self { aggregate, input: of.clone(), result, is_distinct: false }
    }

    pub fn start(&self) -> Accumulator {
        let mut accumulator = Accumulator::Count(0);
        self.restart(&mut accumulator);
        accumulator
    }

    /// Replaces an accumulator with that of a group with no rows.
    #[inline(always)]
    pub fn restart(&self, accumulator: &mut Accumulator) {
        use Aggregate::*;
        *accumulator = match (self.aggregate, &self.input) {
            (CountRows | Count, _) => Accumulator::Count(0),
            (Min | Max, _) => Accumulator::Extreme(None),
            (OfFirstRow, _) => Accumulator::OfFirstRow(None),
            (Sum | Average, DataType::Decimal | DataType::VarInt) => Accumulator::Exact(Box::default()),
            (
                Sum | Average | Mean,
                DataType::Float | DataType::Double | DataType::Decimal | DataType::VarInt,
            ) => Accumulator::Floats(0, CompensatedSum::default()),
            (Sum | Average | Mean, _) => Accumulator::Integers(0, 0),
            (Stddev, _) => Accumulator::Moments(Moments::default()),
            (Percentile, _) => Accumulator::Values(Vec::new()),
            (ApproxPercentile, _) => Accumulator::Sketch(Box::default()),
            (ApproxCountDistinct, _) => Accumulator::Estimator(CardinalityEstimator::new()),
            (First | Last | Delta, _) => Accumulator::Ends(None),
            (Rate, _) => Accumulator::Counters(Box::default()),
        };
        if self.is_distinct {
            let inner = std::mem::replace(accumulator, Accumulator::Count(0));
            *accumulator =
                Accumulator::Distinct(Distinct { seen: HashSet::default(), long_key_bytes: 0, inner }.into());
        }
    }

    /// Whether the rows must be added in the table's order.
    pub fn needs_order(&self) -> bool {
        matches!(self.aggregate, Aggregate::OfFirstRow | Aggregate::Rate)
            || (self.aggregate == Aggregate::Average && self.input == DataType::Decimal)
    }

    /// Whether they must be, for the result to be Cassandra's to the last digit. The order matters where sums are
    /// rounded, and where values that compare as equal can look different, as the decimals 1.0 and 1.00 do.
    pub fn needs_cassandras_order(&self) -> bool {
        use DataType::*;
        match self.aggregate {
            Aggregate::Sum | Aggregate::Average => matches!(self.input, Float | Double | Decimal),
            Aggregate::Min | Aggregate::Max => self.input.contains(&|part| matches!(part, Decimal | VarInt)),
            _ => self.needs_order(),
        }
    }

    /// Which of a column's totals can stand in for its values, if any.
    pub fn statistic(&self) -> Option<Statistic> {
        match self.aggregate {
            _ if self.is_distinct => None,
            Aggregate::Count => Some(Statistic::Count),
            Aggregate::Min | Aggregate::Max => Some(Statistic::Extremes),
            Aggregate::Sum | Aggregate::Average | Aggregate::Mean => Some(Statistic::Sum),
            _ => None,
        }
    }

    /// Whether adding a value twice is the same as adding it once.
    pub fn ignores_repeats(&self) -> bool {
        self.is_distinct
            || matches!(self.aggregate, Aggregate::Min | Aggregate::Max | Aggregate::ApproxCountDistinct)
    }

    /// Adds a value to an aggregate that is not [timed](Aggregate::is_timed).
    #[inline]
    pub fn add(&self, accumulator: &mut Accumulator, value: Option<&[u8]>) -> Result<()> {
        let (accumulator, value) = match (accumulator, value) {
            (Accumulator::OfFirstRow(first), _) => {
                first.get_or_insert_with(|| value.map(<[u8]>::to_vec));
                return Ok(());
            }
            (_, None) => return Ok(()),
            (accumulator, Some(value)) => (accumulator, value),
        };
        let number = || Number::read(&self.input, value);
        match accumulator {
            Accumulator::Count(count) => *count += 1,
            Accumulator::Extreme(best) => {
                let order = best.as_ref().map(|best| self.input.compare(value, best));
                if order
                    .is_none_or(|it| if self.aggregate == Aggregate::Min { it.is_lt() } else { it.is_gt() })
                {
                    *best = Some(SmallVec::from_slice(value));
                }
            }
            Accumulator::Estimator(estimator) => estimator.insert(&self.input.key(value)),
            Accumulator::Distinct(distinct) => {
                let key = self.input.key(value);
                let long_bytes = if key.spilled() { key.capacity() } else { 0 };
                if distinct.seen.insert(key) {
                    distinct.long_key_bytes += long_bytes;
                    self.add(&mut distinct.inner, Some(value))?;
                }
            }
            _ if is_empty_value(&self.input, value) => {}
            Accumulator::Integers(count, sum) => {
                (*count, *sum) = (*count + 1, *sum + i128::from(types::integer(value).unwrap_or(0)));
            }
            Accumulator::Floats(count, sum) => {
                *count += 1;
                sum.add(number().double());
            }
            Accumulator::Exact(sum) => sum.add(self.averages_decimals(), number())?,
            Accumulator::Moments(moments) => moments.add(number().double()),
            Accumulator::Values(values) => values.push(number().double()),
            Accumulator::Sketch(sketch) => sketch.add(number().double()),
            Accumulator::OfFirstRow(_) | Accumulator::Ends(_) | Accumulator::Counters(_) => {
                unreachable!("a timed aggregate is given its values with their times")
            }
        }
        Ok(())
    }

    /// Adds a value to `first`, `last` or `delta`. `position` sorts as the rows' times do.
    pub fn add_at(&self, accumulator: &mut Accumulator, value: &[u8], position: &[u8]) {
        match accumulator {
            _ if self.aggregate == Aggregate::Delta && is_empty_value(&self.input, value) => {}
            Accumulator::Ends(Some(ends)) => ends.add(&self.input, value, position),
            Accumulator::Ends(none) => *none = Some(Ends::new(value, position).into()),
            _ => unreachable!("only these three aggregates have positions"),
        }
    }

    /// Adds a reading of one counter to `rate`.
    pub fn add_reading(&self, accumulator: &mut Accumulator, value: &[u8], reading: Reading) -> Result<()> {
        match accumulator {
            _ if is_empty_value(&self.input, value) => Ok(()),
            Accumulator::Counters(counters) => counters.add(reading, Number::read(&self.input, value)),
            _ => unreachable!("only rate has counters"),
        }
    }

    /// Adds `rows` values at once. For a sum or an average they may be integers of a narrower type than its own.
    pub fn add_numbers(&self, accumulator: &mut Accumulator, numbers: Numbers, rows: u64) -> Result<()> {
        match accumulator {
            Accumulator::Count(count) => *count += rows,
            Accumulator::Extreme(_) => {
                self.add(accumulator, Some(&numbers.extreme(self.aggregate == Aggregate::Max)))?
            }
            Accumulator::Integers(count, sum) if let Some(more) = numbers.integer_sum() => {
                (*count, *sum) = (*count + rows, *sum + more);
            }
            _ => numbers.values().try_for_each(|value| self.add(accumulator, Some(value)))?,
        }
        Ok(())
    }

    /// As [`Self::add_numbers`], for values of which only the [statistic](Self::statistic) is known.
    #[inline]
    pub fn add_totals(&self, accumulator: &mut Accumulator, totals: &Totals) -> Result<()> {
        match accumulator {
            Accumulator::Count(count) => *count += totals.count,
            Accumulator::Integers(count, sum) => (*count, *sum) = (*count + totals.count, *sum + totals.sum),
            Accumulator::Floats(count, sum) => {
                *count += totals.count;
                sum.add(totals.float_sum);
            }
            _ => self.add(accumulator, totals.extreme(self.aggregate == Aggregate::Max).as_deref())?,
        }
        Ok(())
    }

    fn averages_decimals(&self) -> bool {
        self.aggregate == Aggregate::Average && self.input == DataType::Decimal
    }

    /// Appends the result as the protocol's `[bytes]`. Only a percentile uses the `fraction`.
    #[inline(always)]
    pub fn finish(&self, accumulator: &mut Accumulator, fraction: f64, out: &mut Vec<u8>) -> Result<()> {
        let wire = match *accumulator {
            Accumulator::Count(count) => count.to_be_bytes(),
            Accumulator::Integers(count @ 1.., sum) if self.aggregate == Aggregate::Mean => {
                (sum::to_double(sum) / count as f64).to_be_bytes()
            }
            _ => return self.finish_other(accumulator, fraction, out),
        };
        types::put_value(out, Some(&wire));
        Ok(())
    }

    fn finish_other(&self, accumulator: &mut Accumulator, fraction: f64, out: &mut Vec<u8>) -> Result<()> {
        let divisor = |count: u64| if self.aggregate == Aggregate::Sum { 1 } else { count.max(1) };
        let mut put = |value: Option<&[u8]>| {
            types::put_value(out, value);
            Ok(())
        };
        let double = match accumulator {
            Accumulator::Count(_) => unreachable!("a count is finished by the caller"),
            Accumulator::Estimator(estimator) => {
                return put(Some(&(estimator.estimate() as u64).to_be_bytes()));
            }
            Accumulator::Extreme(best) => return put(best.as_deref()),
            Accumulator::OfFirstRow(first) => return put(first.as_ref().and_then(Option::as_deref)),
            Accumulator::Distinct(distinct) => return self.finish(&mut distinct.inner, fraction, out),
            Accumulator::Ends(ends) => {
                return put(ends
                    .as_ref()
                    .map(|it| it.result(self.aggregate, &self.input, &self.result))
                    .transpose()?
                    .as_deref());
            }
            Accumulator::Exact(sum) => {
                return put(Some(&sum.result(self.aggregate == Aggregate::Average, &self.result)?));
            }
            Accumulator::Integers(0, _) | Accumulator::Floats(0, _) if self.aggregate == Aggregate::Mean => {
                None
            }
            Accumulator::Integers(count, sum) => {
                let wire = sum::checked(sum::quotient(*sum, divisor(*count)), &self.result)?.to_be_bytes();
                return put(Some(&wire[8 - self.result.fixed_width().unwrap_or(8)..]));
            }
            Accumulator::Floats(count, sum) => Some(sum.divided_by(divisor(*count) as f64)),
            Accumulator::Moments(moments) => moments.sample_deviation(),
            Accumulator::Values(values) => percentile(values, fraction),
            Accumulator::Sketch(sketch) => sketch.percentile(fraction),
            Accumulator::Counters(counters) => counters.rate(),
        };
        // Arithmetic makes NaNs of either sign, and Java writes only one.
        match (double.map(|it| if it.is_nan() { f64::NAN } else { it }), &self.result) {
            (None, _) => put(None),
            (Some(double), DataType::Float) => put(Some(&(double as f32).to_be_bytes())),
            (Some(double), _) => put(Some(&double.to_be_bytes())),
        }
    }
}

impl Accumulator {
    /// Counts rows without looking at their values.
    #[inline]
    pub fn add_rows(&mut self, rows: u64) {
        let Self::Count(count) = self else { unreachable!("only a count ignores the values") };
        *count += rows;
    }

    /// Whether no further row can change the result.
    pub fn is_settled(&self) -> bool {
        matches!(self, Self::OfFirstRow(Some(_)))
    }

    /// The memory that it has beyond its own size, or may have for a moment when it next grows.
    #[inline(always)]
    pub fn heap_bytes(&self) -> usize {
        if matches!(self, Self::Count(_) | Self::Integers(..) | Self::Floats(..)) {
            0
        } else {
            self.boxed_bytes()
        }
    }

    fn boxed_bytes(&self) -> usize {
        match self {
            Self::Count(_) | Self::Integers(..) | Self::Floats(..) | Self::Moments(_) => 0,
            Self::Extreme(best) => best.as_ref().filter(|it| it.spilled()).map_or(0, SmallVec::len),
            Self::OfFirstRow(first) => first.iter().flatten().map(Vec::len).sum(),
            Self::Exact(sum) => sum.heap_bytes(),
            Self::Values(values) => 2 * size_of_val(&values[..]),
            Self::Sketch(sketch) => sketch.heap_bytes(),
            Self::Estimator(estimator) => estimator.size_of(),
            Self::Ends(ends) => ends.as_ref().map_or(0, |ends| ends.heap_bytes()),
            Self::Counters(counters) => counters.heap_bytes(),
            Self::Distinct(distinct) => {
                let set = hash_table_bytes(distinct.seen.len(), size_of::<Key>());
                size_of::<Distinct>() + set + distinct.long_key_bytes + distinct.inner.heap_bytes()
            }
        }
    }
}

/// The most that a hash table with this many entries takes, even while it moves to one of twice the size.
fn hash_table_bytes(entries: usize, entry_bytes: usize) -> usize {
    ((entries + 1) * 8).div_ceil(7).next_power_of_two() * (entry_bytes + 1) * 3 / 2
}
