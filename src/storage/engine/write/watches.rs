//! Tells tails which records of the log concern them, so that they neither read nor wake for the others.
//!
//! A *watch* stands for a table or for one of its partitions, and all their tails share it. It lists the latest records that
//! wrote there. A writer adds to it under the lock of its append. So the list is in order, and is complete up to wherever the
//! log is synced. It is only a shortcut: a tail that is behind the list reads all of the log up to there.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::env::UnixSeconds;
use crate::schema::TableId;
use crate::storage::batch::Change;

const RECORDS_MAX: usize = 64;
/// Further tails of partitions use the watch of their table.
const WATCHES_MAX: usize = 16_384;
const IDLE_SECONDS_MAX: u32 = 60;
/// Records that lie closer than this are listed as one range, since a read of what is between costs less than a seek.
const GAP_BYTES_MAX: u64 = 4 << 10;

/// A table, and the token of a partition or `None` for all.
pub type Watched = (TableId, Option<i64>);

#[derive(Default)]
pub struct Watches(HashMap<Watched, Arc<Watch>>);

pub struct Watch {
    state: Mutex<State>,
    written: Notify,
}

struct State {
    /// The ranges cover every record from here on that wrote to what is watched.
    since: u64,
    ranges: VecDeque<Range<u64>>,
    last_used: UnixSeconds,
}

impl Watches {
    pub fn get(&self, watched: Watched) -> Option<Arc<Watch>> {
        self.0.get(&watched).or_else(|| self.0.get(&self.admitted(watched))).cloned()
    }

    fn admitted(&self, (table, token): Watched) -> Watched {
        (table, token.filter(|_| self.0.len() < WATCHES_MAX))
    }

    /// No write may be under way, and the log must end at `end`.
    pub fn add(&mut self, watched: Watched, end: u64, now: UnixSeconds) -> Arc<Watch> {
        let state = State { since: end, ranges: VecDeque::new(), last_used: now }.into();
        self.0
            .entry(self.admitted(watched))
            .or_insert_with(|| Watch { state, written: Notify::new() }.into())
            .clone()
    }

    pub fn has_idle(&self, now: UnixSeconds) -> bool {
        self.0.values().any(|watch| is_idle(watch, now))
    }

    pub fn remove_idle(&mut self, now: UnixSeconds) {
        self.0.retain(|_, watch| !is_idle(watch, now));
    }

    /// The watches that a batch concerns. Its changes must be sorted.
    #[inline]
    pub fn of(&self, changes: &[Change]) -> SmallVec<[&Watch; 2]> {
        let mut found = SmallVec::new();
        if !self.0.is_empty() {
            for changes in changes.chunk_by(|a, b| a.table == b.table) {
                let tokens = changes.chunk_by(|a, b| a.token == b.token).map(|same| Some(same[0].token));
                let watched = tokens.chain([None]).map(|token| (changes[0].table, token));
                found.extend(watched.filter_map(|watched| self.0.get(&watched)).map(Arc::as_ref));
            }
        }
        found
    }
}

/// A watch that a tail holds must stay, or that tail would trust a list to which nobody adds.
fn is_idle(watch: &Arc<Watch>, now: UnixSeconds) -> bool {
    Arc::strong_count(watch) == 1 && watch.state.lock().last_used.plus(IDLE_SECONDS_MAX) <= now
}

impl Watch {
    pub fn add(&self, record: Range<u64>) {
        let state = &mut *self.state.lock();
        match state.ranges.back_mut() {
            Some(last) if record.start - last.end <= GAP_BYTES_MAX => last.end = record.end,
            _ => state.ranges.push_back(record),
        }
        if state.ranges.len() > RECORDS_MAX {
            state.since = state.ranges.pop_front().map_or(state.since, |oldest| oldest.end);
        }
    }

    pub fn wake(&self) {
        self.written.notify_waiters();
    }

    /// The parts of a synced range that must be read.
    pub fn parts_of(&self, range: Range<u64>, now: UnixSeconds) -> Vec<Range<u64>> {
        let state = &mut *self.state.lock();
        state.last_used = now;
        let all = std::iter::once(0..state.since).chain(state.ranges.iter().cloned());
        all.map(|it| it.start.max(range.start)..it.end.min(range.end)).filter(|it| !it.is_empty()).collect()
    }

    /// Waits until there may be something to read after a position. Returns how far the log must be synced for that.
    pub async fn logged_after(&self, position: u64) -> u64 {
        loop {
            // This is made before the look at the list, so that it misses no wake-up.
            let written = self.written.notified();
            let end = {
                let state = self.state.lock();
                state.ranges.back().map_or(state.since, |last| last.end)
            };
            if end > position {
                return end;
            }
            written.await;
        }
    }
}
