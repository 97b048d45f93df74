//! What a caller sends with a statement.

/// A value bound to a marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound<'a> {
    Value(&'a [u8]),
    Null,
    /// Leaves the column, TTL, timestamp or limit as if the statement did not name it.
    Unset,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub values: &'a [Bound<'a>],
    /// Empty, or the marker name of each value.
    pub names: &'a [&'a str],
    /// `None` asks for the whole result in one page.
    pub page_size: Option<u32>,
    pub paging_state: Option<&'a [u8]>,
    /// The write time, unless the statement has its own.
    pub timestamp: Option<i64>,
    pub tracing: bool,
    /// When false, a call that would wait or run long has no effect and fails with `would_block`.
    pub may_block: bool,
}
