//! `Database` and `Session`.
#![allow(unused_variables)]

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use crate::cql::BatchKind;
use crate::error::{self, ErrorKind, Result};
pub use crate::query::{
    Bound, Change, ColumnSpec, ColumnSpecs, Outcome, Page, Request, Response, SchemaChange, Target,
};

/// The settings of the layers above the engine.
#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster_name: String,
    pub data_center: String,
    /// The zone of a time that names none.
    pub timezone: jiff::tz::TimeZone,
    pub query_timeout: Duration,
    /// Queries that take longer are logged.
    pub slow_query: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_name: "lastn".into(),
            data_center: "datacenter1".into(),
            timezone: jiff::tz::TimeZone::system(),
            query_timeout: Duration::from_secs(10),
            slow_query: Duration::from_millis(500),
        }
    }
}

#[derive(Clone)]
pub struct Database(Arc<Store>);

impl Database {
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        pending()
    }
}

pub fn store(database: &Database) -> &Arc<Store> {
    &database.0
}

/// What all sessions share.
pub struct Store;

impl Store {
    /// A session that may do anything, until it logs in.
    pub fn connect(self: &Arc<Self>, client: Option<IpAddr>, server: Option<SocketAddr>) -> RawSession {
        RawSession
    }

    /// Whether any role can log in.
    pub fn has_login(&self) -> bool {
        false
    }

    /// Creates the superuser, unless a role of that name exists.
    pub fn ensure_superuser(&self, name: &str, password: &str) -> Result<()> {
        pending()
    }
}

pub struct Prepared {
    pub id: [u8; 16],
    pub variables: Arc<ColumnSpecs>,
    /// The marker of each partition key column, or none unless all have one.
    pub partition_key_indexes: Vec<u16>,
    /// `None` unless the statement always returns the same columns.
    pub result: Option<Arc<ColumnSpecs>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    Text(&'a str),
    Id(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub struct BatchEntry<'a> {
    pub source: Source<'a>,
    pub values: &'a [Bound<'a>],
}

/// A session whose values are wire bytes.
pub struct RawSession;

impl RawSession {
    pub fn log_in(&self, role: &str, password: &str) -> Result<()> {
        pending()
    }

    pub fn prepare(&self, text: &str) -> Result<Arc<Prepared>> {
        pending()
    }

    pub fn query(&self, text: &str, request: &Request) -> Result<Response> {
        pending()
    }

    pub fn execute(&self, id: &[u8], request: &Request) -> Result<Response> {
        pending()
    }

    pub fn batch(&self, kind: BatchKind, entries: &[BatchEntry], request: &Request) -> Result<Response> {
        pending()
    }
}

fn pending<T>() -> Result<T> {
    Err(error::new(ErrorKind::Internal, "the query layer is not written yet"))
}
