//! The stable API: a statement's result.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Continuation;
use crate::error::{Result, invalid};
use crate::query::{ColumnSpec, Outcome, Page, Response};
use crate::types::{self, FromValue, Value};

/// The rows of a statement, which are none for most writes. Taking a row can read the next page, and so
/// can fail.
pub struct Rows {
    page: Option<Arc<Page>>,
    /// Where the next row starts in the page's data.
    offset: usize,
    more: Option<Box<Continuation>>,
}

impl Rows {
    pub(super) fn new(response: Response, continuation: impl FnOnce() -> Continuation) -> Self {
        let page = if let Outcome::Rows(page) = response.outcome { Some(Arc::new(page)) } else { None };
        let more =
            page.as_ref().is_some_and(|page| page.paging_state.is_some()).then(|| continuation().into());
        Self { page, offset: 0, more }
    }

    /// The names of the columns.
    pub fn columns(&self) -> impl ExactSizeIterator<Item = &str> {
        self.page.as_ref().map_or(&[][..], |page| &page.columns.specs).iter().map(|spec| spec.name.as_str())
    }
}

impl Iterator for Rows {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        while self.offset == self.page.as_ref()?.data.len() {
            let more = self.more.take()?;
            match more.fetch(self.page.as_ref()?.paging_state.as_ref()?) {
                Ok(response) => *self = Self::new(response, || *more),
                Err(error) => return Some(Err(error)),
            }
        }
        let (page, start) = (self.page.as_ref()?, self.offset);
        let values = types::fields(&page.data[start..]).take(page.columns.specs.len());
        self.offset += values.map(|value| 4 + value.map_or(0, <[u8]>::len)).sum::<usize>();
        Some(Ok(Row { page: page.clone(), bytes: start..self.offset }))
    }
}

/// One row of [`Rows`].
#[derive(Clone)]
pub struct Row {
    page: Arc<Page>,
    bytes: Range<usize>,
}

impl Row {
    /// The value in the column at this index, as a [`Value`] or a Rust type. To allow null, ask for an `Option`.
    pub fn get<T: FromValue>(&self, index: usize) -> Result<T> {
        let Some((spec, wire)) = self.fields().nth(index) else {
            return Err(invalid(format_args!(
                "there is no column {index}; the row has {}",
                self.fields().count()
            )));
        };
        spec.data_type
            .to_value(wire)
            .into_rust()
            .map_err(|cause| invalid(format_args!("{}: {cause}", spec.name)))
    }

    /// Like [`Row::get`], by the column's name.
    pub fn get_named<T: FromValue>(&self, name: &str) -> Result<T> {
        let index = self.page.columns.specs.iter().position(|spec| spec.name == name);
        self.get(index.ok_or_else(|| invalid(format_args!("the row has no column {name}")))?)
    }

    /// All the values.
    pub fn values(&self) -> Vec<Value> {
        // The fields do not know their count, so `collect` would grow the vector.
        let mut values = Vec::with_capacity(self.page.columns.specs.len());
        values.extend(self.fields().map(|(spec, wire)| spec.data_type.to_value(wire)));
        values
    }

    fn fields(&self) -> impl Iterator<Item = (&ColumnSpec, Option<&[u8]>)> {
        self.page.columns.specs.iter().zip(types::fields(&self.page.data[self.bytes.clone()]))
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.fields().map(|(spec, wire)| (&spec.name, spec.data_type.to_value(wire))))
            .finish()
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("columns", &self.columns().collect::<Vec<_>>()).finish_non_exhaustive()
    }
}
