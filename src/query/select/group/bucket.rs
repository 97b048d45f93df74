//! Recognizes the keys that are time buckets, and finds each row's bucket without evaluating a function.

use std::cell::Cell;

use jiff::tz::TimeZone;

use crate::error::Result;
use crate::query::expression::{Record, Scope, Term};
use crate::query::function::{self, floor_buckets};
use crate::query::select::SortKey;
use crate::types::time::Buckets;
use crate::types::{DataType, Duration};

/// A key whose value is the start of the bucket that holds a time: `time_bucket`, `floor`, `to_date`, or a time itself.
pub struct BucketKey<'a> {
    pub time: &'a Term,
    pub time_type: &'a DataType,
    width: Width<'a>,
}

enum Width<'a> {
    /// The width and the zone of a `time_bucket`, which may be markers.
    Given(&'a Term, Option<&'a Term>),
    Known(Buckets),
}

/// A [`BucketKey`] with the values of one run.
pub struct BoundBucketKey<'a> {
    pub time: &'a Term,
    pub time_type: &'a DataType,
    pub buckets: Buckets,
    /// The start and the end of the last two buckets. Most rows lie in one of them, since an SSTable spans little time.
    recent: Cell<[(i64, i64); 2]>,
}

impl<'a> BucketKey<'a> {
    pub fn of(key: &'a SortKey) -> Option<Self> {
        let unit = |data_type: &DataType| {
            let width = match data_type {
                DataType::Date => Duration { months: 0, days: 1, nanoseconds: 0 },
                DataType::Timestamp => Duration { months: 0, days: 0, nanoseconds: 1_000_000 },
                _ => return None,
            };
            Buckets::new(width, TimeZone::UTC).ok().map(Width::Known)
        };
        let Term::Call(function, arguments) = &key.term else {
            return Some(Self { time: &key.term, time_type: &key.data_type, width: unit(&key.data_type)? });
        };
        let (at, width) = match &arguments[..] {
            [width, _, zone @ ..]
                if function.is("time_bucket")
                    && !width.has_column()
                    && !zone.iter().any(Term::has_column) =>
            {
                (1, Width::Given(width, zone.first()))
            }
            [_, Term::Constant(Some(step))] if function.is("floor") => {
                (0, Width::Known(floor_buckets(&function.result, step)?))
            }
            [_] if function.is("to_date") => (0, unit(&DataType::Date)?),
            _ => return None,
        };
        Some(Self { time: &arguments[at], time_type: &function.parameters[at], width })
    }

    /// Whether the query wrote it as a bucket, and not as a plain time.
    pub fn is_explicit(&self, key: &SortKey) -> bool {
        *self.time != key.term
    }

    pub fn column(&self) -> Option<usize> {
        if let Term::Column(column) = self.time { Some(*column) } else { None }
    }

    pub fn bind(self, scope: &Scope) -> Result<BoundBucketKey<'a>> {
        let buckets = match self.width {
            Width::Known(buckets) => buckets,
            Width::Given(width, zone) => {
                let width = width.evaluate(scope)?.required("the width of a bucket")?;
                let zone =
                    zone.map(|zone| zone.evaluate(scope)?.required("the zone of a bucket")).transpose()?;
                function::buckets(self.time_type, &width, zone.as_deref())?
            }
        };
        Ok(BoundBucketKey { time: self.time, time_type: self.time_type, buckets, recent: Cell::default() })
    }
}

impl BoundBucketKey<'_> {
    /// The start of the row's bucket. Returns `None` if the key must be evaluated instead: for a null or empty time,
    /// and for one before 1970, which `floor` refuses.
    #[inline(always)]
    pub fn start(&self, key: &SortKey, row: &Record, scope: &Scope) -> Result<Option<i64>> {
        let millis = self.time.with_value(row, scope, "a time", |time| {
            time.filter(|time| !time.is_empty()).map(|time| function::millis(self.time_type, time))
        })?;
        let (Some(millis), recent) = (millis, self.recent.get()) else { return Ok(None) };
        if let Some((start, _)) = recent.into_iter().find(|(start, end)| (start..end).contains(&&millis)) {
            return Ok(Some(start));
        }
        if millis < 0 && matches!(&key.term, Term::Call(function, _) if function.is("floor")) {
            return Ok(None);
        }
        let bucket = self.buckets.around(millis);
        self.recent.set([(bucket.start, bucket.end), recent[0]]);
        Ok(Some(bucket.start))
    }
}
