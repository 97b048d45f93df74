//! The syntax tree of a CQL statement.
//!
//! The tree records what was written, and has not been checked against any schema. Names are unquoted, and in
//! lower case unless they were quoted.

use serde::{Deserialize, Serialize};

mod access;
mod data;
mod definition;
mod expression;

pub use self::access::*;
pub use self::data::*;
pub use self::definition::*;
pub use self::expression::*;

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Select(Box<Select>),
    /// A SELECT, and how many of the latest rows come before the writes that follow.
    Tail(Box<Select>, Expr),
    Write(Box<Write>),
    Batch(Batch),
    Use(String),
    Truncate {
        table: Name,
        cut: Option<Cut>,
        timeout: Option<Expr>,
    },
    /// Flushes one table, or every table if none is named.
    Flush(Option<Name>),
    Compact(Option<Name>),
    /// Makes a backup in this directory on the server.
    Backup(String),
    AcceptClock,
    /// Stops the running statement with this id.
    KillQuery(Expr),
    Explain(Box<Select>),
    Define(Definition),
    Describe {
        target: DescribeTarget,
        internals: bool,
    },
    Access(Access),
    /// A `DROP … IF EXISTS` of something that lastn never has, such as a materialized view.
    Nothing,
}

impl Statement {
    /// Removes the duration after USING TIMEOUT, which concerns the whole statement.
    pub fn take_timeout(&mut self) -> Option<Expr> {
        match self {
            Self::Select(select) | Self::Explain(select) => select.timeout.take(),
            Self::Write(write) => write.using.timeout.take().or(match &mut write.action {
                Action::InsertSelect { query, .. } => query.timeout.take(),
                _ => None,
            }),
            Self::Batch(batch) => batch.using.timeout.take(),
            Self::Truncate { timeout, .. } => timeout.take(),
            _ => None,
        }
    }
}

/// The name of a table, type, index or function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub keyspace: Option<String>,
    pub name: String,
}
