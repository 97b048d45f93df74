//! How fast a client must send a request or read an answer, while the memory for it is needed by others.

use std::time::Duration;

use crate::error::{self, Error, ErrorKind};

/// A connection looks at its client's pace this often. One that was idle for a whole tick gives up its buffers.
pub const TICK: Duration = Duration::from_millis(500);
/// A client that holds less than this may be as slow as `stall_timeout` allows.
pub const NOTABLE_BYTES: usize = 16 << 10;

/// A connection reads or writes no more than this before it lets the others of its thread in.
pub const TRANSFER_BYTES_MAX: usize = 256 << 10;

/// What a client must move in each tick. At that pace, a few megabytes are through in four seconds.
pub fn bytes_due(held_bytes: usize) -> usize {
    (held_bytes / 8).clamp(2 * NOTABLE_BYTES, 2 << 20)
}

pub fn too_slow(limit_bytes: usize) -> Error {
    error::new(
        ErrorKind::Overloaded,
        format_args!(
            "the request arrived too slowly while the {limit_bytes} bytes of query_memory were needed by others; send \
             it again, or raise that setting"
        ),
    )
}
