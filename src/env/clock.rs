//! Wall-clock time.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnixMicros(pub i64);

/// The time of expiry and deletion. It lasts until 2106.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnixSeconds(pub u32);

impl UnixMicros {
    pub fn seconds(self) -> UnixSeconds {
        UnixSeconds((self.0 / 1_000_000).clamp(0, i64::from(u32::MAX - 1)) as u32)
    }
}

impl UnixSeconds {
    pub const NEVER: Self = Self(u32::MAX);

    pub fn plus(self, seconds: u32) -> Self {
        Self(self.0.saturating_add(seconds))
    }
}

pub trait Clock: Send + Sync {
    fn now(&self) -> UnixMicros;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> UnixMicros {
        UnixMicros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64)
    }
}

/// A clock that moves only when told to.
pub struct SimClock(AtomicI64);

impl SimClock {
    pub fn at(start: UnixMicros) -> Self {
        Self(AtomicI64::new(start.0))
    }

    pub fn advance(&self, by: Duration) {
        self.0.fetch_add(by.as_micros() as i64, Ordering::SeqCst);
    }
}

impl Clock for SimClock {
    fn now(&self) -> UnixMicros {
        UnixMicros(self.0.load(Ordering::SeqCst))
    }
}
