//! The interface to a log that is kept on other machines. It takes the place of the commit log in a shard's engine.
//!
//! The engine treats both alike. It applies a batch as soon as it is appended, and writes no SSTable before the log is
//! *synced* up to all that is in it. So a publication never has a write that the log may yet lose.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::env::UnixSeconds;
use crate::error::Result;

/// Says where in the log a publication stands.
#[derive(Clone, PartialEq)]
pub struct Checkpoint {
    /// The publication has exactly the batches before this.
    pub position: u64,
    /// What the log needs to go on from there.
    pub state: Arc<[u8]>,
}

/// Takes the extent and the bytes of a batch.
pub type VisitBatch<'a> = &'a mut dyn FnMut(Range<u64>, &[u8]) -> Result<ControlFlow<()>>;

/// A position counts bytes from the beginning of the log, and is the same for every owner of the shard.
pub trait ReplicatedLog: Send + Sync {
    /// Starts from the latest publication, and returns the checkpoint with which to take that over. Fails if it comes
    /// from a later owner.
    fn adopt(&self, published: Option<&Checkpoint>) -> Result<Checkpoint>;

    /// Appends a batch that writes to these tokens, and returns its extent. It never waits. `appended` gets the extent
    /// before any later batch is appended, and before this one can be synced.
    fn append(
        &self,
        batch: &[u8],
        tokens: &mut dyn Iterator<Item = i64>,
        appended: &dyn Fn(Range<u64>),
    ) -> Result<Range<u64>>;

    fn end(&self) -> u64;

    fn synced(&self) -> u64;

    /// Blocks until the log is synced up to a position, but not for long.
    fn sync(&self, position: u64) -> Result<()>;

    fn poll_synced(&self, position: u64, context: &Context) -> Poll<Result<()>>;

    /// Visits the batches in a range that is synced.
    fn read(&self, range: Range<u64>, visit: VisitBatch) -> Result<ControlFlow<()>>;

    /// The checkpoint for a position that is synced. Tails need the log from `kept_from` on.
    fn checkpoint(&self, position: u64, kept_from: u64, last_tailed: Option<UnixSeconds>) -> Checkpoint;

    /// Lets the log before a checkpoint go, now that it is in the bucket.
    fn published(&self, checkpoint: &Checkpoint);

    /// How far the bucket has the log's batches.
    fn published_through(&self) -> u64;

    /// Whether a backup is reading the publications, so that no object may be removed.
    fn is_held(&self) -> bool;
}
