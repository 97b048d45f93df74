//! Applies LIMIT and OFFSET, evaluates the selectors, and collects the resulting rows into a page.

use std::ops::ControlFlow::{self, Break, Continue};

use super::source::{LazyBookmark, RowLimits, RowSink};
use super::{Order, PAGE_BYTES_MAX, RESULT_BYTES_MAX, RowSource, Select, paging};
use crate::error::Result;
use crate::query::expression::{Datum, Record, Scope, Term};
use crate::storage::{Budget, ReadStats, Reservation};
use crate::types;

/// A smaller page is no more than a connection may hold unsent anyway.
const UNCOUNTED_PAGE_BYTES: usize = 256 << 10;

/// Collects rows until the page is full.
pub struct PageSink<'a> {
    pub data: Vec<u8>,
    pub rows: u32,
    /// The position of the next page. It is set if this page filled before the LIMIT was reached.
    pub resume: Option<Vec<u8>>,
    pub memory: Reservation,
    page_size: Option<u32>,
    budget: &'a Budget<'a>,
}

impl<'a> PageSink<'a> {
    pub fn new(page_size: Option<u32>, budget: &'a Budget<'a>) -> Self {
        // This is room for a typical latest-N result, so that the buffer seldom has to grow.
        Self {
            data: Vec::with_capacity(1000),
            rows: 0,
            resume: None,
            memory: Reservation::default(),
            budget,
            page_size: page_size.filter(|size| *size > 0),
        }
    }

    fn reserve(&mut self) -> Result<()> {
        let bytes = self.data.len();
        ensure!(
            bytes <= RESULT_BYTES_MAX,
            "the result is over {RESULT_BYTES_MAX} bytes; set a page size, or add a LIMIT"
        );
        // The page is copied when it grows and when it is sent. Like a large value's copies, that never refuses it.
        let copy_bytes = bytes.min(self.budget.memory_limit_bytes() / 4);
        self.budget.reserve(&mut self.memory, bytes + copy_bytes, "use smaller pages, add a LIMIT")
    }

    pub fn rows_max(&self) -> u64 {
        self.page_size.map_or(u64::MAX, u64::from)
    }
}

impl RowSink for PageSink<'_> {
    fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.data
    }

    fn finish_row(&mut self, position: LazyBookmark, is_last: bool) -> Result<ControlFlow<()>> {
        self.rows += 1;
        if self.data.len() > UNCOUNTED_PAGE_BYTES {
            self.reserve()?;
        }
        if !is_last
            && self.page_size.is_some_and(|size| self.rows >= size || self.data.len() >= PAGE_BYTES_MAX)
        {
            self.resume = Some(position());
            return Ok(Break(()));
        }
        Ok(Continue(()))
    }
}

/// Evaluates a LIMIT or OFFSET. Returns `None` if it is absent or unset.
#[inline]
pub fn count(term: &Option<Term>, scope: &Scope, clause: &str, least: i64) -> Result<Option<u64>> {
    let Some(term) = term else { return Ok(None) };
    match term.evaluate(scope)? {
        Datum::Unset => Ok(None),
        given => match types::integer(&given.required(clause)?).filter(|count| *count >= least) {
            Some(count) => Ok(Some(count as u64)),
            None => refuse!("{clause} must be {least} or more"),
        },
    }
}

impl Select {
    /// Passes the rows after `position` to the sink, which will take `rows_max` of them at most.
    pub(super) fn run(
        &self,
        scope: &Scope,
        position: Option<&[u8]>,
        rows_max: u64,
        stats: &mut ReadStats,
        sink: &mut dyn RowSink,
    ) -> Result<()> {
        let limit = count(&self.limit, scope, "LIMIT", 1)?.unwrap_or(u64::MAX);
        let offset = count(&self.offset, scope, "OFFSET", 0)?.unwrap_or(0);
        let per_partition = count(&self.per_partition_limit, scope, "PER PARTITION LIMIT", 1)?;
        // A merge in clustering order takes the first rows of each partition. A PER PARTITION LIMIT of at
        // least LIMIT plus OFFSET can then have no effect, so it is dropped.
        let is_merge = self.grouping.is_none()
            && matches!(self.source, RowSource::Stored { order: Order::Clustering { .. }, .. });
        let per_partition = per_partition.filter(|cap| !is_merge || *cap < limit.saturating_add(offset));
        let resumed = position.map(paging::split_count).transpose()?;
        let mut given = resumed.map_or(0, |(given, _)| given);
        if given >= limit {
            return Ok(());
        }
        let limits = RowLimits {
            after: resumed.map(|(_, bookmark)| bookmark),
            offset: if resumed.is_some() { 0 } else { offset },
            limit: rows_max.min(limit - given),
            total: limit - given,
            per_partition: if self.distinct { Some(1) } else { per_partition },
        };
        let emit = &mut |record: Record, bookmark: LazyBookmark| {
            self.project(scope, record, sink.buffer())?;
            given += 1;
            let flow = sink.finish_row(&|| paging::with_count(given, &bookmark()), given == limit)?;
            Ok(if given == limit { Break(()) } else { flow })
        };
        match &self.grouping {
            None => self.rows(scope, limits, stats, emit),
            Some(grouping) => self.groups(grouping, scope, limits, stats, emit),
        }
    }

    #[inline]
    pub(super) fn project(&self, scope: &Scope, record: Record, out: &mut Vec<u8>) -> Result<()> {
        if let Record::Projected(row) = record {
            out.extend_from_slice(row);
            return Ok(());
        }
        let scope = scope.on(&record);
        let Some(names) = &self.json_names else {
            for (term, _) in &self.selectors {
                match term {
                    Term::Column(index) => record.write_value(*index, out),
                    _ => {
                        types::put_value(out, term.evaluate(&scope)?.nullable("a selected value")?.as_deref())
                    }
                }
                ensure!(out.len() <= 2 * RESULT_BYTES_MAX, "a row of the result is too large; select less");
            }
            return Ok(());
        };
        let mut json = String::new();
        for (name, (term, data_type)) in names.iter().zip(&self.selectors) {
            json.extend([if json.is_empty() { "{" } else { ", " }, name, ": "]);
            data_type.write_json_or_null(
                term.evaluate(&scope)?.nullable("a selected value")?.as_deref(),
                &mut json,
            );
            ensure!(json.len() <= RESULT_BYTES_MAX, "a row of the result is too large; select less");
        }
        json.push('}');
        types::put_value(out, Some(json.as_bytes()));
        Ok(())
    }
}
