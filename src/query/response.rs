//! The result of a statement: rows, a schema change or nothing, together with its warnings and trace.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::cluster::{AwaitedWrite, Replication};
use crate::schema::Table;
use crate::storage::{self, LogPosition, ReadStats, Reservation};
use crate::types::{self, DataType};

pub struct Response {
    pub outcome: Outcome,
    /// What the caller must wait for before it reports the outcome to the client.
    pub receipt: Option<Receipt>,
    /// How much a SELECT read.
    pub counters: Option<ReadStats>,
    pub warnings: Vec<String>,
    /// The trace is complete in `system_traces` by the time that this is returned.
    pub trace_id: Option<[u8; 16]>,
    /// Covers a large page.
    pub memory: Reservation,
    /// For an empty page of a tail. The caller should wait for this, and ask for the next page, before it answers.
    pub next_write: Option<NextWrite>,
}

/// Stands for a write that is not yet known to be durable.
pub enum Receipt {
    /// It is durable when the commit log is, up to here.
    Logged(LogPosition),
    Replicating(Replication),
}

/// What a tail that has got no rows waits for.
pub enum NextWrite {
    Logged(storage::NextWrite),
    InShards(Vec<AwaitedWrite>),
}

#[derive(Debug)]
pub enum Outcome {
    Void,
    Rows(Page),
    SetKeyspace(String),
    SchemaChange(SchemaChange),
}

/// One page of the rows of a result.
#[derive(Debug)]
pub struct Page {
    pub columns: Arc<ColumnSpecs>,
    pub row_count: u32,
    /// The values, row after row, each encoded as the protocol's `[bytes]`.
    pub data: Vec<u8>,
    /// What the client sends back to get the next page. It is `None` on the last page.
    pub paging_state: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnSpec {
    pub keyspace: String,
    pub table: String,
    pub name: String,
    pub data_type: DataType,
}

/// The columns of a result, or the markers of a statement.
#[derive(Debug, Default)]
pub struct ColumnSpecs {
    pub specs: Vec<ColumnSpec>,
    /// The protocol layer caches the encoded metadata here, for each of its versions, so that a prepared statement
    /// encodes it only once.
    pub encoded: [OnceLock<Box<[u8]>>; 3],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchemaChange {
    pub change: Change,
    pub keyspace: String,
    pub target: Target,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    Updated,
    Dropped,
}

/// The object that a schema change concerns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Keyspace,
    Table(String),
    Type(String),
}

impl From<Outcome> for Response {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            receipt: None,
            counters: None,
            warnings: Vec::new(),
            trace_id: None,
            memory: Reservation::default(),
            next_write: None,
        }
    }
}

impl Response {
    pub fn paging_state(&self) -> Option<&[u8]> {
        if let Outcome::Rows(page) = &self.outcome { page.paging_state.as_deref() } else { None }
    }
}

impl ColumnSpec {
    pub(super) fn new(table: &Table, name: String, data_type: DataType) -> Self {
        Self { keyspace: table.keyspace.clone(), table: table.name.clone(), name, data_type }
    }
}

impl ColumnSpecs {
    pub(super) fn shared(specs: Vec<ColumnSpec>) -> Arc<Self> {
        Arc::new(Self { specs, encoded: Default::default() })
    }
}

/// The values of one row in wire form, with `None` for null.
pub(super) type Values = Vec<Option<Vec<u8>>>;

impl Outcome {
    /// Builds an unpaged result, for a statement whose columns are not known at PREPARE.
    pub(super) fn rows(keyspace: &str, table: &str, columns: &[(&str, DataType)], rows: &[Values]) -> Self {
        let spec = |(name, data_type): &(&str, DataType)| ColumnSpec {
            keyspace: keyspace.into(),
            table: table.into(),
            name: name.to_string(),
            data_type: data_type.clone(),
        };
        let mut data = Vec::new();
        rows.iter().flatten().for_each(|value| types::put_value(&mut data, value.as_deref()));
        let columns = ColumnSpecs::shared(columns.iter().map(spec).collect());
        Self::Rows(Page { columns, row_count: rows.len() as u32, data, paging_state: None })
    }
}
