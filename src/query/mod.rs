//! Syntax tree and schema to plan, and its execution.

mod request;
mod response;

pub use request::{Bound, Request};
pub use response::{Change, ColumnSpec, ColumnSpecs, Outcome, Page, Response, SchemaChange, Target};
