//! The archive: a copy of the store in a bucket, from which followers read and a new writer can take over.
//!
//! The writer uploads its SSTables and then creates a [publication], a numbered object that lists them.
//! Followers read the latest publication. A new writer reads it too, and then creates the next one. A bucket
//! refuses to create an object twice, so the old writer's next publication fails. From then on that writer is
//! *fenced*, and changes nothing.
//!
//! The [publisher] is the writer's side of this protocol. [placement] decides which SSTables also keep a
//! local copy.

pub mod placement;
pub mod publication;
pub mod publisher;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::env::Bucket;

#[derive(Clone, Debug)]
pub struct ArchiveOptions {
    pub bucket: Arc<dyn Bucket>,
    pub role: ArchiveRole,
    /// Which of a cluster's shards the store is.
    pub shard: Option<u16>,
    /// Whether an empty data directory may replace the writer of an archive that exists.
    pub may_take_over: bool,
    pub publish_interval: Duration,
    /// An SSTable's local copy is evicted once its newest write is this old.
    pub local_age: Option<Duration>,
    /// When the local copies exceed this size, those with the oldest writes are evicted.
    pub local_bytes: Option<u64>,
    /// The disk space for caching what is read from the bucket.
    pub cache_bytes: u64,
    /// Where that cache is kept, if not in the data directory.
    pub cache_directory: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveRole {
    Writer,
    Follower,
}

impl ArchiveOptions {
    pub fn new(bucket: Arc<dyn Bucket>, role: ArchiveRole) -> Self {
        Self {
            bucket,
            role,
            shard: None,
            may_take_over: false,
            publish_interval: Duration::from_secs(5),
            local_age: None,
            local_bytes: None,
            cache_bytes: 1 << 30,
            cache_directory: None,
        }
    }
}
