//! The connection that the tools use.
