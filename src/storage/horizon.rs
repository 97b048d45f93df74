//! The *horizon*: the time that decides which data may be removed for good.
//!
//! A wall clock that is wrong must not destroy data. It may hide an expired row, since the row is back once
//! the clock is right, but only the horizon may remove one. The horizon follows the wall clock, at no more
//! than ten times the pace of the boot clock, which nobody can set.
//!
//! The *steady time* advances with the boot clock. Its difference from the wall clock is a *jump*. While a
//! jump lasts, a *slew* builds up at nine seconds for each second. Once the slew equals the jump, the jump is
//! *believed* and becomes part of the steady time. The horizon is the steady time plus the slew, but never
//! more than the wall clock:
//!
//! ```text
//!                               wall clock   steady time   horizon
//! the clock is set 1 h ahead    13:00        12:00         12:00
//! a minute later                13:01        12:01         12:10
//! it is set right again         12:01        12:01         12:01
//! ```
//!
//! So a clock that is a year ahead for one minute removes rows at most nine minutes early. A week with the
//! power off looks like a jump too, and is made up within a day.
//!
//! This module also gives out write times, which must not go back when the wall clock does.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::codec::{Decoded, Decoder, Encoder};
use super::files::Format;
use crate::env::{BootId, Env, UnixMicros};
use crate::error::{self, Result};

const FILE_NAME: &str = "horizon";
const FORMAT: Format = Format { magic: b"lastnHOR", version: 1 };

/// How many seconds the slew grows by in each second of the boot clock.
const MAX_GAIN: i64 = 9;
/// When a jump is first seen, it is taken to be no older than this, however long ago the clocks were last
/// read.
const NEW_JUMP_MICROS: i64 = 1_000_000;
/// How often the state is saved. A power loss sets the horizon back by at most this much.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
/// When the operator accepts a clock that went back by no more than this, new write times still stay above
/// the earlier ones, so that no write loses to an older one. After a larger jump they follow the clock, since
/// wrong dates for so long would be worse.
const MAX_KEPT_LEAD: Duration = Duration::from_secs(86_400);
/// A difference between clocks that is smaller than this is not reported to the operator.
pub const NOTABLE_CLOCK_ERROR: Duration = Duration::from_secs(60);

pub struct Horizon {
    env: Env,
    path: PathBuf,
    state: Mutex<ClockState>,
    /// The steady time minus the boot clock. It is kept outside `state`, so that `now` takes no lock.
    steady_at_boot_micros: AtomicI64,
    /// The greatest steady time so far, or a write time that was counted up from it. Write times do not fall
    /// below this.
    latest_believed_micros: AtomicI64,
    /// The last write time that was given out.
    last_write_micros: CachePadded<AtomicI64>,
    /// When the file was last written, by the boot clock. The lock is held during the write.
    saved_at: Mutex<Option<Duration>>,
}

/// The clocks, as they stood at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClockReading {
    pub wall: UnixMicros,
    pub horizon: UnixMicros,
    /// What the wall clock would show if it had never jumped since it was last believed.
    pub steady: UnixMicros,
}

/// What the horizon is computed from. It is saved, so that a restart does not believe a wrong clock.
#[derive(Clone, Copy)]
struct ClockState {
    boot: BootId,
    /// The boot clock at the last reading.
    since_boot_micros: i64,
    steady_micros: i64,
    greatest_steady_micros: i64,
    /// The wall clock minus the steady time: the part of a jump that is not believed yet.
    jump_micros: i64,
    /// How much of the jump's size has been made up so far. It is never negative.
    slew_micros: i64,
    /// Whether the current jump has been logged. This is not saved.
    has_warned: bool,
}

impl ClockReading {
    /// How far the horizon is behind the wall clock.
    pub fn lag(&self) -> Duration {
        micros_after(self.wall, self.horizon)
    }

    /// How far the wall clock has been set back.
    pub fn wall_behind(&self) -> Duration {
        micros_after(self.steady, self.wall)
    }
}

#[inline]
fn is_far_ahead(micros: i64, other_micros: i64) -> bool {
    micros > other_micros.saturating_add(NOTABLE_CLOCK_ERROR.as_micros() as i64)
}

fn micros_after(later: UnixMicros, earlier: UnixMicros) -> Duration {
    Duration::from_micros(later.0.saturating_sub(earlier.0).max(0) as u64)
}

impl ClockState {
    /// A state whose steady time is `time`, with no jump.
    fn starting_at(env: &Env, time: UnixMicros) -> Self {
        Self {
            boot: env.clock.boot_id(),
            since_boot_micros: env.clock.since_boot().as_micros() as i64,
            steady_micros: time.0,
            greatest_steady_micros: time.0,
            jump_micros: 0,
            slew_micros: 0,
            has_warned: false,
        }
    }

    /// Brings the state up to a new reading of the clocks.
    fn advance(&mut self, boot: BootId, since_boot: Duration, wall: UnixMicros) {
        let since_boot_micros = since_boot.as_micros() as i64;
        let is_same_boot = boot == self.boot && since_boot_micros >= self.since_boot_micros;
        // After a reboot only the time since the boot counts, because nothing measures how long the power was
        // off.
        let elapsed = since_boot_micros - if is_same_boot { self.since_boot_micros } else { 0 };
        let mut steady = self.steady_micros.saturating_add(elapsed);
        if !is_same_boot {
            // The data directory may have come from another machine, and this one may have been up since
            // before it was saved.
            steady = steady.min(wall.0.max(self.steady_micros));
        }
        let jump = wall.0.saturating_sub(steady);
        let (sign, size) = (jump.signum(), jump.saturating_abs());
        let (known_size, slew) = match sign == self.jump_micros.signum() {
            true => (self.jump_micros.saturating_abs(), self.slew_micros),
            false => (0, 0),
        };
        // Only the part of the jump that was there at the last reading is known to have lasted for all of
        // `elapsed`.
        let slew = (slew.saturating_add(elapsed.saturating_mul(MAX_GAIN)))
            .min(known_size.saturating_add(elapsed.min(NEW_JUMP_MICROS) * MAX_GAIN));
        let believed = [size, known_size].into_iter().find(|part| *part <= slew).unwrap_or(0);
        (self.boot, self.since_boot_micros) = (boot, since_boot_micros);
        self.steady_micros = steady.saturating_add(sign * believed);
        self.greatest_steady_micros = self.greatest_steady_micros.max(steady).max(self.steady_micros);
        self.jump_micros = sign * (size - believed);
        self.slew_micros = if believed == size { 0 } else { slew - believed };
    }

    fn reading(&self, wall: UnixMicros) -> ClockReading {
        // A wall clock that was set back may be right, so the horizon never passes it.
        let horizon = wall.min(UnixMicros(self.steady_micros.saturating_add(self.slew_micros)));
        ClockReading { wall, horizon, steady: UnixMicros(self.steady_micros) }
    }

    /// Encodes the body of the file `horizon`, which `Format::seal` puts between a header and a checksum. All
    /// times are in microseconds.
    ///
    /// ```text
    /// boot id: u128 | since boot: signed | steady: signed | greatest steady: signed | jump: signed | slew: signed
    /// ```
    fn encode(&self) -> Vec<u8> {
        let mut body = self.boot.0.to_le_bytes().to_vec();
        for field in [
            self.since_boot_micros,
            self.steady_micros,
            self.greatest_steady_micros,
            self.jump_micros,
            self.slew_micros,
        ] {
            body.put_signed(field);
        }
        body
    }

    fn decode(body: &[u8]) -> Decoded<Self> {
        let mut input = Decoder(body);
        Ok(Self {
            boot: BootId(u128::from_le_bytes(input.array()?)),
            since_boot_micros: input.signed()?.max(0),
            steady_micros: input.signed()?,
            greatest_steady_micros: input.signed()?,
            jump_micros: input.signed()?,
            slew_micros: input.signed()?.max(0),
            has_warned: false,
        })
    }
}

impl Horizon {
    /// Reads the horizon of a data directory. If the file is missing or damaged, the horizon starts from
    /// `last_seen`, a time that the store is known to have reached. That can only delay removal.
    pub fn load(env: &Env, directory: &Path, last_seen: Option<UnixMicros>) -> Result<Self> {
        let path = directory.join(FILE_NAME);
        let bytes = env.disk.read(&path).unwrap_or_default();
        // This fails if the file is from a newer release.
        FORMAT.is_header_of(&path, &bytes)?;
        let stored = FORMAT.unseal(&path, &bytes).ok().and_then(|body| ClockState::decode(body).ok());
        let wall = env.clock.now();
        let state =
            stored.unwrap_or_else(|| ClockState::starting_at(env, last_seen.unwrap_or(wall).min(wall)));
        let horizon = Self {
            env: env.clone(),
            path,
            state: Mutex::new(state),
            steady_at_boot_micros: AtomicI64::new(0),
            latest_believed_micros: AtomicI64::new(i64::MIN),
            last_write_micros: AtomicI64::new(i64::MIN).into(),
            saved_at: Mutex::default(),
        };
        horizon.advance(&mut horizon.state.lock(), env.clock.boot_id());
        // If the clock is behind the latest believed time, the previous process counted its write times up
        // from that time, and may have gone a little past what it saved. So start with a margin.
        let latest = horizon.latest_believed_micros.load(Ordering::Relaxed);
        if let lead @ 1.. = latest.saturating_sub(horizon.now().0) {
            let last_write = latest.saturating_add(lead.min(NOTABLE_CLOCK_ERROR.as_micros() as i64));
            horizon.last_write_micros.store(last_write, Ordering::Relaxed);
            horizon.latest_believed_micros.store(last_write, Ordering::Relaxed);
        }
        Ok(horizon)
    }

    /// The current time for a statement: the wall clock, or the steady time if that is later. A row that was
    /// dated by a clock that is set back could expire as soon as the clock is right again.
    #[inline]
    pub fn now(&self) -> UnixMicros {
        let since_boot = self.env.clock.since_boot().as_micros() as i64;
        let steady = self.steady_at_boot_micros.load(Ordering::Relaxed).saturating_add(since_boot);
        self.env.clock.now().max(UnixMicros(steady))
    }

    /// Gives a write time to a statement that began at `now`. It is greater than all earlier ones, or a later
    /// write would lose to an earlier one. The exception is a clock that jumped ahead and came back before it
    /// was believed: the write times from that jump are disregarded.
    #[inline]
    pub fn next_write_time(&self, now: UnixMicros) -> UnixMicros {
        let mut next = 0;
        let _ = self.last_write_micros.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |last| {
            let floor = if is_far_ahead(last, now.0) { self.believed_part_of(last) } else { last };
            next = now.0.max(floor.saturating_add(1));
            Some(next)
        });
        UnixMicros(next)
    }

    /// The time that the next write time must exceed, when the last one, `write_micros`, is far ahead of the
    /// statement's time.
    #[cold]
    fn believed_part_of(&self, write_micros: i64) -> i64 {
        // The statement may merely have begun long ago, so compare with the clock as it is now.
        if !is_far_ahead(write_micros, self.now().0) {
            return write_micros;
        }
        let believed = self.latest_believed_micros.load(Ordering::Relaxed);
        if is_far_ahead(write_micros, believed) {
            return believed;
        }
        self.latest_believed_micros.fetch_max(write_micros, Ordering::Relaxed);
        write_micros
    }

    /// Reads the clocks, and advances the horizon as far as it may go.
    pub fn read(&self) -> ClockReading {
        let state = &mut *self.state.lock();
        self.advance(state, state.boot)
    }

    fn advance(&self, state: &mut ClockState, boot: BootId) -> ClockReading {
        let wall = self.env.clock.now();
        state.advance(boot, self.env.clock.since_boot(), wall);
        let steady_at_boot = state.steady_micros.saturating_sub(state.since_boot_micros);
        self.steady_at_boot_micros.store(steady_at_boot, Ordering::Relaxed);
        let latest = self.latest_believed_micros.fetch_max(state.greatest_steady_micros, Ordering::Relaxed);
        state.greatest_steady_micros = state.greatest_steady_micros.max(latest);
        state.reading(wall)
    }

    /// Goes on from the horizon that an earlier owner of the shard had reached, if that is later.
    pub fn resume_from(&self, reached: UnixMicros) {
        let mut state = self.state.lock();
        let boot = state.boot;
        let ClockReading { wall, horizon, .. } = self.advance(&mut state, boot);
        if horizon < reached.min(wall) {
            *state = ClockState::starting_at(&self.env, reached.min(wall));
            self.advance(&mut state, boot);
        }
    }

    /// Makes later write times exceed one that another node has given out, unless that node's clock was far ahead.
    pub fn follow_write_time(&self, time: UnixMicros) {
        if !is_far_ahead(time.0, self.now().0) {
            self.last_write_micros.fetch_max(time.0, Ordering::Relaxed);
        }
    }

    /// Believes the wall clock at once, whichever way it has jumped. The operator asks for this with
    /// `--catch-up`.
    pub fn accept_wall_clock(&self) -> Result<()> {
        let mut state = self.state.lock();
        let boot = state.boot;
        let wall = self.advance(&mut state, boot).wall;
        if micros_after(UnixMicros(state.greatest_steady_micros), wall) > MAX_KEPT_LEAD {
            self.latest_believed_micros.store(wall.0, Ordering::Relaxed);
        }
        *state = ClockState::starting_at(&self.env, wall);
        self.advance(&mut state, boot);
        drop(state);
        self.save()
    }

    /// Logs a warning about a new jump, and saves the state when that is due. Each round of maintenance calls
    /// this.
    pub fn maintain(&self) {
        let reading = self.read();
        let (behind, lag) = (reading.wall_behind(), reading.lag());
        let is_notable = behind.max(lag) >= NOTABLE_CLOCK_ERROR;
        let has_warned = std::mem::replace(&mut self.state.lock().has_warned, is_notable);
        let advice = "If the clock is right, run `lastn retention --catch-up`";
        if !has_warned && behind >= NOTABLE_CLOCK_ERROR {
            let seconds = behind.as_secs();
            tracing::warn!(
                "the clock went back by {seconds} s, and writes are not dated by it yet. {advice}"
            );
        } else if !has_warned && is_notable {
            let seconds = lag.as_secs();
            tracing::warn!(
                "the clock is {seconds} s ahead of the removal horizon, so removal waits. {advice}"
            );
        }
        let is_due = |saved_at: Duration| self.env.clock.since_boot() >= saved_at + SAVE_INTERVAL;
        if self.saved_at.lock().is_none_or(is_due) {
            // A failure is ignored. An older file only delays removal, and a full disk must not stop
            // maintenance.
            let _ = self.save();
        }
    }

    pub fn save(&self) -> Result<()> {
        let mut saved_at = self.saved_at.lock();
        *saved_at = Some(self.env.clock.since_boot());
        self.read();
        let bytes = FORMAT.seal(&self.state.lock().encode());
        self.env.disk.replace(&self.path, &bytes).map_err(|cause| error::io("write", &self.path, cause))
    }
}
