//! The connection that the tools use. It blocks, and works with Cassandra as well.

mod connection;
mod transport;
mod trust;
mod wire;

pub use connection::{ConnectOptions, Connection, NO_ANSWER};
pub use transport::Interrupter;

pub use crate::protocol::{
    Answer, BatchItem, Command, Compression, Consistency, Parameters, Refusal, Reply, Statement, ValueBuffer,
    Values, Version,
};
pub use crate::session::{BatchKind, Bound, Outcome, StatementRef};
