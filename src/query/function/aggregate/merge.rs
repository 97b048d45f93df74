//! Merges the states of an aggregate over different partitions, as those of different shards are.

use super::{Accumulator, Aggregate, Aggregator};
use crate::error::{self, Result};

impl Aggregator {
    /// An average of decimals is rounded at every step. DISTINCT keeps only what tells values apart, which is enough to
    /// count them.
    pub fn can_merge(&self) -> bool {
        !self.averages_decimals() && (!self.is_distinct || self.aggregate == Aggregate::Count)
    }

    /// Adds the state of rows that come after those of `own`.
    pub fn merge(&self, own: &mut Accumulator, later: Accumulator) -> Result<()> {
        use Accumulator::*;
        match (&mut *own, later) {
            (Count(count), Count(more)) => *count += more,
            (Extreme(_), Extreme(best)) => self.add(own, best.as_deref())?,
            (OfFirstRow(first), OfFirstRow(later)) => *first = first.take().or(later),
            (Integers(count, sum), Integers(more, part)) => (*count, *sum) = (*count + more, *sum + part),
            (Floats(count, sum), Floats(more, part)) => {
                *count += more;
                sum.merge(part);
            }
            (Exact(sum), Exact(part)) => sum.merge(*part)?,
            (Moments(moments), Moments(part)) => moments.merge(part),
            (Values(values), Values(more)) => values.extend(more),
            (Sketch(sketch), Sketch(part)) => sketch.merge(&part),
            (Estimator(estimator), Estimator(part)) => estimator.merge(&part),
            (Ends(Some(ends)), Ends(Some(part))) => ends.merge(&self.input, *part),
            (Ends(ends), Ends(part)) => *ends = ends.take().or(part),
            (Counters(counters), Counters(part)) => counters.merge(*part),
            (Distinct(distinct), Distinct(part)) => {
                for key in part.seen {
                    let long_bytes = if key.spilled() { key.capacity() } else { 0 };
                    distinct.long_key_bytes += if distinct.seen.insert(key) { long_bytes } else { 0 };
                }
                distinct.inner = Count(distinct.seen.len() as u64);
            }
            _ => return Err(error::bug()),
        }
        Ok(())
    }
}
