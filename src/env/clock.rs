//! The wall clock, which can be set, and the boot clock, which cannot.
//!
//! Write times and TTLs go by the wall clock. Pauses go by the boot clock, which also limits how fast a jump
//! of the wall clock may remove data (`storage/horizon.rs`).

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnixMicros(pub i64);

/// Seconds since 1970, in which the times of expiry and deletion are kept. The range ends in 2106.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UnixSeconds(pub u32);

/// Identifies one boot of a machine. It is zero on systems that have no such id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BootId(pub u128);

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

    pub fn micros(self) -> UnixMicros {
        UnixMicros(i64::from(self.0) * 1_000_000)
    }
}

pub trait Clock: Send + Sync {
    fn now(&self) -> UnixMicros;
    /// The boot clock. It counts while the machine sleeps, and across restarts of the process.
    fn since_boot(&self) -> Duration;
    fn boot_id(&self) -> BootId;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> UnixMicros {
        UnixMicros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64)
    }

    fn since_boot(&self) -> Duration {
        #[cfg(target_os = "linux")]
        let clock = ClockId::Boottime;
        #[cfg(not(target_os = "linux"))]
        let clock = ClockId::Monotonic;
        clock_gettime(clock).try_into().unwrap_or_default()
    }

    fn boot_id(&self) -> BootId {
        let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        BootId(uuid::Uuid::try_parse(text.trim()).unwrap_or_default().as_u128())
    }
}

/// Simulated clocks for tests, which move only when told to.
pub struct SimClock(Mutex<SimTime>);

struct SimTime {
    wall: UnixMicros,
    since_boot: Duration,
    boot: BootId,
}

impl SimClock {
    /// Makes the clocks of a machine that has been up since 1970. Two that are made for different times thus
    /// look like one machine at two moments, with no jump between them.
    pub fn at(start: UnixMicros) -> Self {
        let since_boot = Duration::from_micros(start.0.max(0) as u64);
        Self(Mutex::new(SimTime { wall: start, since_boot, boot: BootId(1) }))
    }

    /// Lets time pass, on both clocks.
    pub fn advance(&self, by: Duration) {
        let mut time = self.0.lock();
        time.wall.0 += by.as_micros() as i64;
        time.since_boot += by;
    }

    /// Sets the wall clock forwards or back, while no time passes.
    pub fn jump(&self, seconds: i64) {
        self.0.lock().wall.0 += seconds * 1_000_000;
    }

    /// Turns the power off for a while, and on again.
    pub fn reboot(&self, off_for: Duration) {
        self.advance(off_for);
        let mut time = self.0.lock();
        time.since_boot = Duration::ZERO;
        time.boot.0 += 1;
    }
}

impl Clock for SimClock {
    fn now(&self) -> UnixMicros {
        self.0.lock().wall
    }

    fn since_boot(&self) -> Duration {
        self.0.lock().since_boot
    }

    fn boot_id(&self) -> BootId {
        self.0.lock().boot
    }
}
