//! The query layer: it turns a syntax tree into a plan, and runs that plan against the storage engine.
//!
//! Start at [`Plan`]. `Plan::new` checks a statement against the schema once, and `Plan::run` runs it with
//! the values and the time of one request. The modules are listed here from the top down. Each uses only
//! those in its own row or below.
//!
//! | modules | job |
//! |---|---|
//! | `plan` | the entry point, which passes each kind of statement to its module |
//! | `peer` | the same, for the parts of statements that other nodes send |
//! | `write`, `admin`, `truncate`, `describe`, `roles` | plan and run one kind of statement each |
//! | `rollup` | checks the queries of rollups, and keeps their tables current |
//! | `select` | plans and runs SELECT |
//! | `restriction` | sorts a WHERE clause into partitions, clustering slices and a filter |
//! | `expression`, `function` | check the types of expressions, and evaluate them |
//! | `planner` | collects the bind markers and permissions of the statement being planned |
//! | `system` | the system tables |
//! | `define` | CREATE, ALTER and DROP |
//! | `shards` | reads and writes rows, in this node's engine or in the shards of a cluster |
//! | `lookup`, `typing` | resolve names and types against the schema |
//! | `request`, `response`, `statement`, `consistency`, `trace` | what a client sends and receives |
//! | `context`, `activity`, `trace_log`, `stream_status` | the state that statements share |
//!
//! To add a scalar function, see `function/scalar.rs`.

/// Returns an `Invalid` error.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::error::invalid(format_args!($($message)*))) };
}

/// Returns an `Invalid` error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => refuse!($($message)*),
        }
    };
}

mod activity;
mod admin;
mod consistency;
mod context;
mod define;
mod describe;
mod expression;
mod function;
mod lookup;
mod peer;
mod plan;
mod planner;
mod request;
mod response;
mod restriction;
mod roles;
mod rollup;
mod select;
mod shards;
mod statement;
mod stream_status;
mod system;
mod timeout;
mod trace;
mod trace_log;
mod truncate;
mod typing;
mod write;

pub use activity::{Caller, Driver, shown_statement};
pub use consistency::{Consistency, Levels, ONE_REPLICA};
pub use context::{Context, Node, Settings};
pub use peer::answer_peer;
pub use plan::Plan;
pub use planner::find_table;
pub use request::{Bound, Request};
pub use response::{
    Change, ColumnSpec, ColumnSpecs, NextWrite, Outcome, Page, Receipt, Response, SchemaChange, Target,
};
pub use roles::{check_password, ensure_superuser};
pub use rollup::{catch_up_rollups, work_on_rollups};
pub use select::{TAIL_WAIT, visit_words};
pub use statement::{StatementMetadata, StatementRef};
pub use stream_status::{STREAM_OFFSETS_TABLE, STREAMS_KEYSPACE, StreamStatus};
pub use trace::{Trace, read_summary};
pub use write::{BulkInsert, Inserts};
