//! The file system and the clock, real and simulated.

mod clock;

pub use clock::{Clock, SimClock, SystemClock, UnixMicros, UnixSeconds};
