//! Decides how much of the commit log is kept for tails, after its writes have been flushed.
//!
//! A store that nobody tails keeps none. A file in the log's folder says when somebody last did, so that a tail can resume after
//! a restart too.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::env::{Disk, UnixSeconds};

const MARKER_FILE: &str = "tailed";
/// How long a write is kept, and how long the log is kept at all after the last page of any tail.
const KEPT_SECONDS: u32 = 3600;
const SAMPLE_SECONDS: u32 = 60;

pub struct History {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    limit_bytes: u64,
    state: Mutex<State>,
}

struct State {
    /// The manifest's floor, before which recovery needs no log.
    floor: u64,
    last_tailed: Option<UnixSeconds>,
    /// The time that the file has, if it has one.
    stored: Option<UnixSeconds>,
    /// Where the log ended at times within the last hour, oldest first.
    samples: VecDeque<(UnixSeconds, u64)>,
    /// The log before this is over an hour old.
    old_before: u64,
}

impl History {
    pub fn load(
        disk: Arc<dyn Disk>,
        directory: &Path,
        limit_bytes: u64,
        floor: u64,
        now: UnixSeconds,
    ) -> Self {
        let marker = disk.read(&directory.join(MARKER_FILE)).ok();
        let stored =
            marker.as_ref().and_then(|text| str::from_utf8(text).ok()?.parse().ok()).map(UnixSeconds);
        // A crash or a full disk can leave the file empty.
        let last_tailed = marker.map(|_| stored.unwrap_or(now).min(now));
        let state = State { floor, last_tailed, stored, samples: VecDeque::new(), old_before: 0 }.into();
        Self { disk, directory: directory.into(), limit_bytes, state }
    }

    pub fn note_tail(&self, now: UnixSeconds) {
        let state = &mut *self.state.lock();
        state.last_tailed = Some(now);
        if state.stored.is_none() {
            self.store(state, now);
        }
    }

    /// If this fails, as on a full disk, tails still work until a restart.
    fn store(&self, state: &mut State, time: UnixSeconds) {
        let file = self.disk.create(&self.directory.join(MARKER_FILE));
        let written = file.and_then(|file| file.write_at(0, time.0.to_string().as_bytes()));
        state.stored = written.and_then(|()| self.disk.sync_directory(&self.directory)).ok().map(|()| time);
    }

    pub fn last_tailed(&self) -> Option<UnixSeconds> {
        self.state.lock().last_tailed
    }

    pub fn floor(&self) -> u64 {
        self.state.lock().floor
    }

    pub fn raise_floor(&self, floor: u64) {
        let state = &mut *self.state.lock();
        state.floor = state.floor.max(floor);
    }

    /// The position before which neither recovery nor a tail is owed the log. It ends at `end` now.
    pub fn needed_from(&self, end: u64, now: UnixSeconds) -> u64 {
        let state = &mut *self.state.lock();
        let is_old = |time: UnixSeconds| time.plus(KEPT_SECONDS) <= now;
        if state.last_tailed.take_if(|time| is_old(*time)).is_some() {
            state.stored = None;
            // If this fails, the next start finds the file too old, and tries again.
            let _ = self.disk.remove(&self.directory.join(MARKER_FILE));
        }
        let Some(last_tailed) = state.last_tailed else { return state.floor };
        if state.stored.is_none_or(|stored| stored.0.abs_diff(last_tailed.0) >= SAMPLE_SECONDS) {
            self.store(state, last_tailed);
        }
        while let Some((_, position)) = state.samples.pop_front_if(|(time, _)| is_old(*time)) {
            state.old_before = position;
        }
        if state.samples.back().is_none_or(|(time, _)| time.plus(SAMPLE_SECONDS) <= now) {
            state.samples.push_back((now, end));
        }
        state.floor.min(state.old_before.max(end.saturating_sub(self.limit_bytes)))
    }
}
