//! A wide-column store that speaks Cassandra's protocol, where a query for the latest N rows costs N.

mod client;
mod cql;
mod env;
mod error;
mod ingest;
mod protocol;
mod query;
mod schema;
mod server;
mod session;
mod storage;
mod stream;
mod types;

pub use error::{Error, ErrorKind, Result};
pub use server::Server;
pub use session::{Database, Options, Row, Rows, Session};
pub use types::{FromValue, Value};

/// Internals for this package's own tools, tests and benchmarks. Any release may change them.
#[doc(hidden)]
#[allow(unused_imports)]
pub mod unstable {
    macro_rules! expose {
        ($($layer:ident),*) => { $(pub mod $layer { pub use crate::$layer::*; })* };
    }
    expose!(
        client, cql, env, error, ingest, protocol, query, schema, server, session, storage, stream, types
    );
}
