//! The end of a read: applies the offset and the limit, and passes the other rows to the caller.

use std::ops::ControlFlow;

use super::batch::ColumnBatch;
use super::fold::{AggregateInput, Totalling};
use super::found::Found;
use crate::error::Result;

/// Receives a read's rows. A callback that returns `Break` ends the read.
pub enum Sink<'s> {
    Rows(&'s mut dyn FnMut(Found) -> Result<ControlFlow<()>>),
    Batches(&'s mut dyn FnMut(ColumnBatch) -> Result<ControlFlow<()>>),
    /// For an aggregate. With a [`Totalling`], it may be given totals in place of rows.
    Fold(Option<&'s Totalling<'s>>, &'s mut dyn FnMut(AggregateInput) -> Result<()>),
    /// Only the number of rows matters. A count runs as a read whose offset skips every row, so it shares the
    /// shortcuts of an offset.
    Count,
}

/// A sink with an offset and a limit. The search stops when this [is full](Self::is_full).
pub struct Output<'s> {
    /// The rows that are yet to be dropped for the offset.
    pub skip: u64,
    /// The rows that the sink may still be given after those.
    pub left: u64,
    pub returned: u64,
    pub sink: Sink<'s>,
    /// Whether rows may leave in any order.
    pub is_unordered: bool,
}

impl<'s> Output<'s> {
    pub fn unlimited(sink: Sink<'s>) -> Self {
        Self { skip: 0, left: u64::MAX, returned: 0, sink, is_unordered: false }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.skip == 0 && self.left == 0
    }

    pub fn is_count(&self) -> bool {
        matches!(self.sink, Sink::Count)
    }

    /// The most rows that the next batch may have.
    #[inline]
    pub fn batch_rows(&self) -> u64 {
        match self.sink {
            _ if self.skip > 0 => self.skip,
            Sink::Batches(_) | Sink::Fold(..) => self.left,
            _ => 1,
        }
    }

    /// Takes rows of the result. There must be no more of them than [`Self::batch_rows`].
    #[inline]
    pub fn push<'f>(&mut self, rows: impl Into<ColumnBatch<'f>>) -> Result<()> {
        let batch = rows.into();
        let count = batch.row_count();
        let flow = match &mut self.sink {
            Sink::Rows(sink) if self.skip == 0 => sink(batch.first())?,
            Sink::Batches(sink) if self.skip == 0 => sink(batch)?,
            Sink::Fold(_, sink) if self.skip == 0 => {
                ControlFlow::Continue(sink(AggregateInput::Rows(batch))?)
            }
            _ => {
                self.skip -= count;
                return Ok(());
            }
        };
        self.returned += count;
        self.left = if flow.is_break() { 0 } else { self.left - count };
        Ok(())
    }
}
