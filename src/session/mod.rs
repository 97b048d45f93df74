//! Sessions, through which every statement runs.
//!
//! A [`RawSession`] takes and gives values as wire bytes, and the server has one for each connection. [`Database`] and
//! [`Session`] wrap it with Rust types for programs that embed lastn.

mod database;
mod prepared;
mod raw;
mod rollup_worker;
mod store;

pub use database::{Database, Options, Row, Rows, Session, Tail, open_in_cluster, open_with, store};
pub use prepared::Prepared;
pub use raw::{BatchEntry, RawSession};
pub use store::Store;

pub use crate::cql::BatchKind;
pub use crate::query::{
    Bound, Change, ColumnSpec, ColumnSpecs, Driver, NextWrite, Outcome, Page, Receipt, Request, Response,
    SchemaChange, Settings, StatementRef, TAIL_WAIT, Target,
};
