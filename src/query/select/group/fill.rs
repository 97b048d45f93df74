//! FILL: adds a group row for each bucket that has none.
//!
//! The bucket is the last key, so the groups come *series* by series: those that agree on the other keys follow each
//! other, in order of time. What goes into a gap then depends only on the groups at its two ends, and no more are held.
//!
//! A page may end within a gap, after the group beyond it has been read. So the bookmark carries both groups:
//! `stage | bucket | earlier group | later group | the grouping's bookmark`, each as the protocol's `[bytes]`.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::RangeInclusive;

use super::EmitGroup;
use super::aggregation::Aggregation;
use super::windows::last_of;
use crate::error::{Result, invalid};
use crate::query::expression::{Record, Term};
use crate::query::function::{self, Number};
use crate::query::restriction::{Restrictions, TimeRange};
use crate::query::select::paging;
use crate::query::select::source::decode;
use crate::types::time::Buckets;
use crate::types::{self, DataType, Key};

/// After a FILL, a group row has the keys and then one value for each of `columns`.
#[derive(Debug)]
pub struct Fill {
    pub columns: Vec<FilledColumn>,
    /// Whether buckets are added even if there is no group at all. That takes a query that needs no other key's value.
    pub fills_empty_result: bool,
}

#[derive(Debug)]
pub struct FilledColumn {
    /// Its value in a group that has rows.
    pub term: Term,
    pub data_type: DataType,
    pub filling: Filling,
}

#[derive(Debug, PartialEq)]
pub enum Filling {
    Constant(Option<Vec<u8>>),
    Previous,
    Linear,
}

/// A group that has rows.
#[derive(Clone)]
struct Group {
    /// Its row after the FILL, in wire form.
    row: Vec<u8>,
    series: Key,
    start: Option<i64>,
}

/// What is emitted between one group and the next, in this order: the buckets up to the end of the first group's
/// series, those before the second group, and that group itself.
const TRAILING: u8 = 0;
const LEADING: u8 = 1;
const GROUP: u8 = 2;

struct Filler<'a, 'e> {
    fill: &'a Fill,
    aggregation: &'a Aggregation<'a>,
    buckets: &'a Buckets,
    /// The position of the bucket among the keys.
    bucket: usize,
    bounds: TimeRange,
    previous: Option<Group>,
    emit: EmitGroup<'e>,
}

type Produce<'a> = &'a mut dyn FnMut(Option<&[u8]>, EmitGroup) -> Result<()>;

impl Fill {
    pub fn types(&self) -> impl Iterator<Item = &DataType> {
        self.columns.iter().map(|column| &column.data_type)
    }

    /// Has `produce` make the groups after a bookmark, and emits them with the gaps filled.
    pub fn run(
        &self,
        aggregation: &Aggregation,
        restrictions: &Restrictions,
        after: Option<&[u8]>,
        produce: Produce,
        emit: EmitGroup,
    ) -> Result<()> {
        let bucket = aggregation.grouping.keys.len() - 1;
        let key = aggregation.buckets[bucket].as_ref().expect("the last key is a bucket");
        let bounds = match key.time {
            Term::Column(column) => restrictions.time_range(*column, aggregation.table, aggregation.scope)?,
            _ => TimeRange::default(),
        };
        let mut filler =
            Filler { fill: self, aggregation, buckets: &key.buckets, bucket, bounds, previous: None, emit };
        let mut source = None;
        if let Some(after) = after {
            let fields: Vec<_> = types::fields(after).collect();
            let [Some(&[stage]), Some(start), previous, next, rest] = fields[..] else {
                return Err(paging::foreign_state_error());
            };
            filler.previous = previous.map(|row| filler.group(row.to_vec())).transpose()?;
            let next = next.map(|row| filler.group(row.to_vec())).transpose()?;
            let resume = (stage, types::integer(start).ok_or_else(paging::foreign_state_error)?);
            if filler.step(next, Some(resume), &|| rest.map(<[u8]>::to_vec))?.is_break() || rest.is_none() {
                return Ok(());
            }
            source = rest;
        }
        let mut flow = Continue(());
        produce(source, &mut |row, bookmark| {
            let next = filler.evaluate(row)?;
            flow = filler.step(Some(next), None, &|| Some(bookmark()))?;
            Ok(Some(flow))
        })?;
        if flow.is_break() { Ok(()) } else { filler.step(None, None, &|| None).map(drop) }
    }
}

impl Filler<'_, '_> {
    fn evaluate(&self, row: &[u8]) -> Result<Group> {
        let (values, mut filled) = (decode(row), Vec::new());
        values[..=self.bucket].iter().for_each(|key| types::put_value(&mut filled, key.bytes()));
        let record = Record::Computed(&values);
        for column in &self.fill.columns {
            let value =
                column.term.evaluate(&self.aggregation.scope.on(&record))?.nullable("a selected value")?;
            types::put_value(&mut filled, value.as_deref());
        }
        self.group(filled)
    }

    fn group(&self, row: Vec<u8>) -> Result<Group> {
        let (keys, values, mut series) = (&self.aggregation.grouping.keys, decode(&row), Key::new());
        if values.len() != keys.len() + self.fill.columns.len() {
            return Err(paging::foreign_state_error());
        }
        keys[..self.bucket]
            .iter()
            .zip(&values)
            .for_each(|(key, value)| key.write(value.bytes(), &mut series));
        let start =
            values[self.bucket].bytes().map(|start| function::millis(&keys[self.bucket].data_type, start));
        drop(values);
        Ok(Group { row, series, start })
    }

    /// Emits all that lies after the previous group, up to and including the `next` one, or to the end if there is none.
    /// `resume` is the stage and the bucket at which an earlier page ended.
    fn step(
        &mut self,
        next: Option<Group>,
        resume: Option<(u8, i64)>,
        source: &dyn Fn() -> Option<Vec<u8>>,
    ) -> Result<ControlFlow<()>> {
        let (descending, previous) =
            (self.aggregation.grouping.keys[self.bucket].descending, self.previous.take());
        let bookmark = |stage: u8, start: i64| {
            let rows = [&previous, &next].map(|group| group.as_ref().map(|group| group.row.clone()));
            types::pack_fields(
                [Some(vec![stage]), Some(start.to_be_bytes().to_vec())]
                    .into_iter()
                    .chain(rows)
                    .chain([source()]),
            )
        };
        // A group whose time is null belongs to no series.
        let is_timeless = next.as_ref().is_some_and(|next| next.start.is_none());
        let gaps = match (previous.as_ref(), next.as_ref()) {
            _ if is_timeless => [None, None],
            (Some(previous), Some(next)) if previous.series == next.series => {
                [None, Some([Some(previous), Some(next)])]
            }
            (None, None) => [None, self.fill.fills_empty_result.then_some([None, None])],
            (previous, next) => [previous.map(|it| [Some(it), None]), next.map(|it| [None, Some(it)])],
        };
        for (stage, ends) in [TRAILING, LEADING].into_iter().zip(gaps) {
            let Some([first, second]) = ends.filter(|_| resume.is_none_or(|(resumed, _)| resumed <= stage))
            else {
                continue;
            };
            let (earlier, later) = if descending { (second, first) } else { (first, second) };
            let Some(mut times) = self.gap(earlier, later) else { continue };
            let mut emitted = resume.filter(|(resumed, _)| *resumed == stage).map(|(_, start)| start);
            while let Some(left) =
                emitted.map_or(Some(times.clone()), |start| self.beyond(start, &times, descending))
            {
                let start = self.buckets.around(if descending { *left.end() } else { *left.start() }).start;
                let row = self.added_row(start, earlier, later)?;
                if (self.emit)(&row, &|| bookmark(stage, start))? == Some(Break(())) {
                    return Ok(Break(()));
                }
                (times, emitted) = (left, Some(start));
            }
        }
        if let Some(next) = next.as_ref().filter(|_| resume.is_none_or(|(resumed, _)| resumed < GROUP))
            && (self.emit)(&next.row, &|| bookmark(GROUP, 0))? == Some(Break(()))
        {
            return Ok(Break(()));
        }
        self.previous = if is_timeless { previous } else { next };
        Ok(Continue(()))
    }

    /// The times between two groups. Where one is missing, the gap goes to the bound in WHERE, and without one is empty.
    fn gap(&self, earlier: Option<&Group>, later: Option<&Group>) -> Option<RangeInclusive<i64>> {
        let first =
            earlier.map_or(self.bounds.first, |it| last_of(self.buckets, it.start?).checked_add(1))?;
        let last = later.map_or(self.bounds.last, |it| it.start?.checked_sub(1))?;
        (first <= last).then_some(first..=last)
    }

    /// What is left of `times` after the bucket that starts at `start`.
    fn beyond(
        &self,
        start: i64,
        times: &RangeInclusive<i64>,
        descending: bool,
    ) -> Option<RangeInclusive<i64>> {
        let left = match descending {
            true => *times.start()..=start.checked_sub(1)?,
            false => last_of(self.buckets, start).checked_add(1)?..=*times.end(),
        };
        (!left.is_empty()).then_some(left)
    }

    fn added_row(&self, start: i64, earlier: Option<&Group>, later: Option<&Group>) -> Result<Vec<u8>> {
        let [before, after] = [earlier, later].map(|group| group.map(|group| decode(&group.row)));
        let mut row = Vec::new();
        for key in 0..self.bucket {
            types::put_value(
                &mut row,
                before.as_ref().or(after.as_ref()).and_then(|values| values[key].bytes()),
            );
        }
        let bucket_type = &self.aggregation.grouping.keys[self.bucket].data_type;
        types::put_value(&mut row, Some(&function::from_millis(bucket_type, start)));
        for (column, at) in self.fill.columns.iter().zip(self.bucket + 1..) {
            let [before, after] =
                [&before, &after].map(|values| values.as_ref().and_then(|values| values[at].bytes()));
            match (
                &column.filling,
                before.zip(earlier.and_then(|it| it.start)),
                after.zip(later.and_then(|it| it.start)),
            ) {
                (Filling::Constant(value), ..) => types::put_value(&mut row, value.as_deref()),
                (Filling::Previous, ..) => types::put_value(&mut row, before),
                (Filling::Linear, Some((before, from)), Some((after, to))) => {
                    let share = start.abs_diff(from) as f64 / to.abs_diff(from) as f64;
                    let [before, after] = [before, after].map(|value| Number::read(&column.data_type, value));
                    types::put_value(
                        &mut row,
                        Some(&before.toward(after, share, &column.data_type).map_err(invalid)?),
                    );
                }
                (Filling::Linear, ..) => types::put_value(&mut row, None),
            }
        }
        Ok(row)
    }
}
