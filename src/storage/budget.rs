//! How long a request may take.

use std::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// If false, a request that would wait for the disk or a lock, or that runs long, fails with
    /// [`would_block`](crate::error::would_block) before it has changed anything.
    pub may_block: bool,
    /// The same for a request that would wait for the bucket.
    pub may_fetch: bool,
    /// Past this, a read fails with `Timeout` and a write that waits for memory with `Overloaded`.
    pub deadline: Option<Instant>,
}

impl Budget {
    pub const UNLIMITED: Self = Self { may_block: true, may_fetch: true, deadline: None };
    pub const INLINE: Self = Self { may_block: false, may_fetch: false, deadline: None };
}
