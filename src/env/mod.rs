//! The engine's interfaces to the outside world: the file system, the clocks and the object store.
//!
//! As with LevelDB's `Env`, the storage layer reaches these through traits. Tests pass in a `SimDisk` that
//! can lose power and a `SimClock` that moves when told to, so crashes and expiry are tested without real
//! ones.

mod bucket;
mod clock;
mod crypto;
mod directory_bucket;
mod disk;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(target_os = "linux")]
mod mapping;
mod real_disk;
mod s3;
mod scratch_disk;
mod sim_disk;
mod threads;

use std::sync::Arc;

pub use bucket::Bucket;
pub use clock::{BootId, Clock, SimClock, SystemClock, UnixMicros, UnixSeconds};
pub(crate) use crypto::{crypto_provider, random_bytes};
pub use directory_bucket::DirectoryBucket;
pub use disk::{Disk, DiskFile, Mapping};
pub use real_disk::RealDisk;
pub use s3::{S3Access, S3Credentials};
pub use scratch_disk::ScratchDisk;
pub use sim_disk::{Fault, SimDisk};
pub use threads::{block_on, spawn};

/// The file system and the clocks that a store runs on.
#[derive(Clone)]
pub struct Env {
    pub disk: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
}

impl Env {
    pub fn real() -> Self {
        Self { disk: Arc::new(RealDisk), clock: Arc::new(SystemClock) }
    }
}
