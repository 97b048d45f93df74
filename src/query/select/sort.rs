//! Sorts rows in memory: those of a system table or a subquery, which may be a query's own projected rows, and
//! those of a search for the [nearest](super::nearest) vectors.
//!
//! A sort keeps only the best rows while it reads. That is a few pages more than it needs, and it parks those for the
//! next page. When they run out it reads again, and keeps several times as many. The bookmark is a count of rows.

use std::cell::Cell;
use std::ops::ControlFlow::Continue;

use super::best_rows::{BestRows, Sorted};
use super::source::{Emit, RowLimits, decode};
use super::{Select, SortKey, paging};
use crate::error::Result;
use crate::query::expression::{Record, Scope};
use crate::storage::ReadStats;
use crate::types::Key;

impl SortKey {
    /// Appends bytes that compare in the order that this key asks for.
    #[inline]
    pub(super) fn write(&self, value: Option<&[u8]>, out: &mut Key) {
        let Some(value) = value else { return out.push(if self.nulls_first { 0x00 } else { 0xFF }) };
        let start = out.len();
        self.data_type.write_key(value, out);
        if self.descending {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

impl Select {
    pub(super) fn sorted_rows(
        &self,
        scope: &Scope,
        limits: RowLimits,
        stats: &mut ReadStats,
        emit: Emit,
    ) -> Result<()> {
        let start =
            limits.after.map(paging::split_count).transpose()?.map_or(limits.offset, |(start, _)| start);
        let (mut next, mut parked) = (start, paging::unpark::<Sorted>(self, scope, limits.after)?);
        loop {
            let ahead = next.saturating_add(limits.limit).saturating_mul(4);
            let keep = next.saturating_add(ahead).min(start.saturating_add(limits.total));
            let sorted = parked.take().map_or_else(|| self.best_rows(scope, limits, keep, stats), Ok)?;
            let is_resumable = Cell::new(false);
            while let Some((_, row)) = usize::try_from(next).ok().and_then(|at| sorted.rows.get(at)) {
                scope.context.charge(1)?;
                next += 1;
                let bookmark = || {
                    is_resumable.set(true);
                    paging::with_count(next, &[])
                };
                let flow = match self.nearest {
                    Some(_) => emit(Record::Projected(row), &bookmark),
                    None => emit(Record::Computed(&decode(row)), &bookmark),
                };
                if flow?.is_break() {
                    if is_resumable.get() {
                        paging::park(self, scope, &bookmark(), sorted);
                    }
                    return Ok(());
                }
            }
            if sorted.is_complete || next - start >= limits.total {
                return Ok(());
            }
        }
    }

    /// Reads all the rows, and returns the first `keep` in order. Rows that tie stay in the order in which they came.
    fn best_rows(
        &self,
        scope: &Scope,
        limits: RowLimits,
        keep: u64,
        stats: &mut ReadStats,
    ) -> Result<Sorted> {
        if let Some(nearest) = &self.nearest {
            return self.nearest_rows(nearest, scope, keep, stats);
        }
        let (mut best, mut values) = (BestRows::new(keep), Vec::new());
        self.computed_rows(scope, RowLimits { after: None, ..limits }, stats, &mut |record, _| {
            scope.context.charge(2)?;
            let mut key = Key::new();
            for part in &self.sort {
                part.write(
                    part.term.evaluate(&scope.on(&record))?.nullable("a sort key")?.as_deref(),
                    &mut key,
                );
            }
            if best.wants(&key) {
                values.clear();
                (0..self.table.columns.len()).for_each(|index| record.write_value(index, &mut values));
                best.add(key, values.clone(), scope.context)?;
            }
            Ok(Continue(()))
        })?;
        best.finish(scope.context)
    }
}
