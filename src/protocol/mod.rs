//! Encodes and decodes versions 3, 4 and 5 of Cassandra's native protocol, for the server and for the client.
//!
//! It works on byte slices and knows no sockets or sessions. Any bytes give either a message or an error.

mod event;
mod failure;
mod frame;
mod metadata;
mod notation;
mod reply;
mod request;
mod segment;
#[cfg(test)]
mod tests;
mod values;

pub use event::{Event, EventKind, NodeChange};
pub use failure::Refusal;
pub use frame::{Compression, HEADER_BYTES, Header, Link, MAX_STREAM, Version};
pub use reply::{Answer, Reply, Statement};
pub use request::{BatchItem, Command, Parameters};
pub use segment::{SegmentWriter, read_segment, segment_bytes};
pub use values::{ValueBuffer, Values};

pub use crate::query::Consistency;
