//! The bound values and options that a client sends with a statement.

use super::Levels;
use crate::env::{UnixMicros, UnixSeconds};
use crate::storage::Pace;

/// A value bound to a marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound<'a> {
    Value(&'a [u8]),
    Null,
    /// Leaves the column, TTL, timestamp or limit as if the statement did not name it.
    Unset,
}

impl<'a> Bound<'a> {
    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Value(bytes) = self { Some(bytes) } else { None }
    }
}

impl<'a> From<Option<&'a [u8]>> for Bound<'a> {
    fn from(value: Option<&'a [u8]>) -> Self {
        value.map_or(Self::Null, Self::Value)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub values: &'a [Bound<'a>],
    /// The marker name of each value. It is empty if the values are given by position.
    pub names: &'a [&'a str],
    /// `None` asks for the whole result in one page.
    pub page_size: Option<u32>,
    pub paging_state: Option<&'a [u8]>,
    /// The write time, unless the statement has its own.
    pub timestamp: Option<i64>,
    /// The keyspace of names that have none, in place of the session's.
    pub keyspace: Option<&'a str>,
    /// The time by which TTLs are counted, in place of the server's.
    pub now: Option<UnixSeconds>,
    /// When the server read the request, if it may have waited for a thread since.
    pub arrived: Option<UnixMicros>,
    /// The consistency levels. The embedded API leaves this `None`, since it promises no number of copies.
    pub levels: Option<Levels>,
    /// The client will decode rows by the column metadata from PREPARE, and cannot say which it has.
    pub skip_metadata: bool,
    pub tracing: bool,
    /// When false, a call that would wait or run long has no effect and fails with `would_block`.
    pub may_block: bool,
    /// When true, a call that would wait for the archive's bucket also fails with `would_block`.
    pub local_only: bool,
    /// How a call that waits or runs long gives way to the others of its server.
    pub pace: Option<&'a dyn Pace>,
}
