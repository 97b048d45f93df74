//! The file system and the clock, real and simulated.

mod clock;
mod disk;
mod real_disk;
mod sim_disk;

use std::sync::Arc;

pub use clock::{Clock, SimClock, SystemClock, UnixMicros, UnixSeconds};
pub use disk::{Disk, DiskFile};
pub use real_disk::RealDisk;
pub use sim_disk::{Fault, SimDisk};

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
