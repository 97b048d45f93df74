//! The rules by which nodes share a *shard*: a range of tokens with one replicated log, and one *owner* at a time.
//!
//! The log decides who the owner is, so the nodes need no consensus of their own. A node appends a *claim*, and the
//! claim's offset becomes its *epoch*. [`Replay`] says which records of the log count, and [`Owner`] says when a node may
//! answer a write or a read.
//!
//! Neither does any I/O or reads a clock, so `tests/shards` can run them through any order of events. The server does not
//! use them yet.

mod owner;
mod record;
mod replay;

pub use owner::{Event, Owner};
pub use record::{Body, Offset, Record};
pub use replay::Replay;
