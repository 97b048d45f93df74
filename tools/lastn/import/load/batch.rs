//! Sends writes to the server in batches, several at a time, and counts the rows that it has acknowledged.
//!
//! The caller appends a statement's bound values to `values`, and then calls `add`. After the last statement
//! of a row it calls `end_row`.

use std::mem;

use lastn::Result;
use lastn::unstable::client::{BatchItem, BatchKind, Command, Statement, StatementRef, Values};
use lastn::unstable::ingest::Position;

use crate::connect::{Client, with_message};

/// The server moves a request of over 64 KiB to its thread pool, so batches of this size run on all its
/// cores.
const BATCH_BYTES: usize = 96 << 10;
/// Cassandra refuses a batch of over 50 KiB. It counts some dozens of bytes for each cell, however small the value is.
const CASSANDRA_BATCH_BYTES: usize = 4 << 10;
/// Batches of counters go one at a time, so each must be worth an fsync.
const COUNTER_BATCH_BYTES: usize = 256 << 10;
const BATCH_STATEMENTS_MAX: usize = u16::MAX as usize - 1;
/// This much may be unacknowledged, which keeps the server busy for the time of one fsync.
const IN_FLIGHT_BYTES: usize = 1 << 20;

/// The protocol's lengths for a null, and for a value that leaves its column alone.
pub const NULL: &[u8] = &(-1i32).to_be_bytes();
pub const UNSET: &[u8] = &(-2i32).to_be_bytes();

/// Names a statement that `Batches::prepare` has prepared.
#[derive(Clone, Copy)]
pub struct StatementIndex(usize);

#[derive(Clone, Copy, Default)]
struct BatchSummary {
    rows: u64,
    bytes: usize,
    last_row: Position,
}

pub struct Batches<'a> {
    pub client: &'a mut Client,
    kind: BatchKind,
    batch_bytes: usize,
    statements: Vec<Statement>,
    /// The values of the batch that is being filled, each as `[bytes]`.
    pub values: Vec<u8>,
    /// The statements of the batch that is being filled, each with the offset at which its values end.
    items: Vec<(StatementIndex, usize)>,
    filling: BatchSummary,
    /// The batches that have been sent, indexed by their stream id.
    in_flight: Vec<BatchSummary>,
    in_flight_bytes: usize,
    /// A statement that is added to every batch of counters. It binds the batch's count of rows, and then
    /// this key.
    pub progress: Option<(StatementIndex, Vec<u8>)>,
    /// How many rows the server has acknowledged.
    pub written: u64,
}

impl<'a> Batches<'a> {
    pub fn new(client: &'a mut Client, kind: BatchKind) -> Self {
        let batch_bytes = match (client.is_lastn(), kind) {
            (false, _) => CASSANDRA_BATCH_BYTES,
            (true, BatchKind::Counter) => COUNTER_BATCH_BYTES,
            (true, _) => BATCH_BYTES,
        };
        let (statements, values, items, filling, in_flight) = Default::default();
        Self {
            client,
            kind,
            batch_bytes,
            statements,
            values,
            items,
            filling,
            in_flight,
            in_flight_bytes: 0,
            progress: None,
            written: 0,
        }
    }

    pub fn prepare(&mut self, text: &str) -> Result<StatementIndex> {
        self.statements.push(self.client.prepare(text)?);
        Ok(StatementIndex(self.statements.len() - 1))
    }

    /// Adds a statement that binds the `values` appended since the last one.
    pub fn add(&mut self, statement: StatementIndex) -> Result<()> {
        self.items.push((statement, self.values.len()));
        // Only a collection with very many write times fills a batch in the middle of a row. The batch is
        // awaited, so that the rest of the collection cannot overtake it.
        if self.items.len() == BATCH_STATEMENTS_MAX { self.flush() } else { Ok(()) }
    }

    /// A batch ends only between rows, so that a row is written whole or not at all.
    pub fn end_row(&mut self, position: Position) -> Result<()> {
        (self.filling.rows, self.filling.last_row) = (self.filling.rows + 1, position);
        if self.values.len() >= self.batch_bytes { self.send() } else { Ok(()) }
    }

    /// Returns once every row has been acknowledged.
    pub fn flush(&mut self) -> Result<()> {
        self.send()?;
        self.await_in_flight(0)
    }

    fn send(&mut self) -> Result<()> {
        let summary = BatchSummary { bytes: self.values.len(), ..mem::take(&mut self.filling) };
        if self.items.is_empty() {
            self.written += summary.rows;
            return Ok(());
        }
        if let Some((statement, key)) = &self.progress {
            lastn::unstable::types::put_value(&mut self.values, Some(&summary.rows.to_be_bytes()));
            self.values.extend_from_slice(key);
            self.items.push((*statement, self.values.len()));
        }
        // The count of rows tells which rows are written only if batches are applied in order.
        self.await_in_flight(if self.progress.is_some() { 0 } else { IN_FLIGHT_BYTES })?;
        let mut start = 0;
        let items = self.items.drain(..).map(|(StatementIndex(index), end)| {
            let (statement, values) =
                (&self.statements[index], &self.values[mem::replace(&mut start, end)..end]);
            let values = Values::encoded(statement.variables.specs.len() as u16, values);
            BatchItem { source: StatementRef::Id(&statement.id), values }
        });
        let batch = Command::Batch(self.kind, items.collect(), self.client.parameters());
        let sent = self.client.send(&batch);
        self.values.clear();
        let stream = sent? as usize;
        self.in_flight.resize(self.in_flight.len().max(stream + 1), BatchSummary::default());
        (self.in_flight[stream], self.in_flight_bytes) = (summary, self.in_flight_bytes + summary.bytes);
        Ok(())
    }

    /// Waits until at most so many bytes are in flight.
    pub fn await_in_flight(&mut self, bytes: usize) -> Result<()> {
        while self.in_flight_bytes > bytes {
            let (stream, answer) = self.client.receive().inspect_err(|_| self.in_flight_bytes = 0)?;
            let summary = self.in_flight[stream as usize];
            self.in_flight_bytes -= summary.bytes;
            let last_row = summary.last_row;
            answer
                .into_reply()
                .map_err(|error| with_message(&error, format_args!("at or before {last_row}: {error}")))?;
            self.written += summary.rows;
        }
        Ok(())
    }
}
