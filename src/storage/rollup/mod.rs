//! Tracks which groups of a rollup are *stale*, that is, may differ from what its query gives.
//!
//! The write path [marks] groups, and the query layer's worker takes the marks and computes those groups again.
//! These rules keep every stale group covered:
//!
//! - A write marks after it is in the memtable. So a worker that takes the mark also sees the write.
//! - Work that has been taken counts as stale until its rows have been logged. A write that comes meanwhile leaves a
//!   new mark, which the end of that work does not clear.
//! - A flush records the stale buckets in the manifest, in the edit that lets the log go. Later writes mark again
//!   when the log is replayed.
//! - The [`Watermarks`] move to a time only when all work that was marked before that time is done. A group that
//!   fails is not done, so its raw rows stay. On a full disk, rows older than every stale group are let go too.

mod marks;
mod shared;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::marks::{COARSE_RANGES_MAX, Marks};
pub use self::marks::{Groups, LISTED_PARTITIONS_MAX};
pub use self::shared::SharedWork;
use super::batch::{Body, Change};
use super::codec::Decoder;
use super::manifest::{RollupProgress, TimeRange, Watermarks};
use super::row::{PartitionKey, Row, Slice, WriteTime};
use crate::env::UnixSeconds;
use crate::schema::{Column, Rollup};
use crate::types::time::Buckets;

/// Further failures widen the last one.
const FAILURES_MAX: usize = 1024;

pub struct RollupTracker {
    /// Held by whoever does the tasks, or must keep them from being done. It is taken before any lock of the engine,
    /// and those of several rollups in the order of their ids.
    pub working: Mutex<()>,
    /// For a [shared] rollup, held in place of `working` by the node that leads its rounds.
    pub leading: Mutex<()>,
    /// How far back from its newest bucket the next step through a range should reach.
    pub step_millis: Mutex<i64>,
    /// The first clustering column of the source.
    time_column: Column,
    /// `None` if this machine does not know the zone. Each write then marks all buckets.
    buckets: Option<Buckets>,
    is_per_partition: bool,
    /// No other lock is taken while this is held.
    state: Mutex<State>,
}

struct State {
    marks: Marks,
    /// The bucket of the last row that was marked. Most rows fall into it too.
    last_bucket: Option<TimeRange>,
    /// The work that has been taken and is not done. It is done from the end, where the buckets are.
    tasks: Vec<RollupTask>,
    watermarks: Watermarks,
    /// What the watermarks become when `tasks` is next empty.
    next_watermarks: Watermarks,
    failures: Vec<GroupFailure>,
    error: Option<String>,
    frozen_changes: u64,
    /// Whether the groups span shards, so that the watermarks may move only when [all of them](shared) are done.
    is_shared: bool,
    /// Names the round to which the tasks of such a rollup were last lent.
    round: Option<u64>,
}

#[derive(Clone)]
pub struct RollupTask {
    pub groups: Groups,
    /// Whether it may span any number of buckets, and so must be done in steps.
    pub is_range: bool,
}

/// Groups whose query fails, as when a sum overflows. They wait for their next write, or for a restart.
pub struct GroupFailure {
    pub groups: Groups,
    pub error: String,
}

#[derive(Serialize, Deserialize)]
pub struct RollupStatus {
    pub is_stale: bool,
    /// Whether a range that reaches back to the start of time is stale in all partitions.
    pub is_filling: bool,
    pub watermarks: Watermarks,
    pub error: Option<String>,
    /// How often a write met a frozen bucket, since the store was opened.
    pub frozen_changes: u64,
}

/// The bucket that holds a time.
pub fn bucket_of(buckets: &Buckets, millis: i64) -> TimeRange {
    let bucket = buckets.around(millis);
    // The last bucket is cut short at the greatest time, and has to hold that time too.
    TimeRange { first: bucket.start, last: if bucket.end == i64::MAX { i64::MAX } else { bucket.end - 1 } }
}

impl RollupTracker {
    pub(super) fn new(
        rollup: &Rollup,
        time_column: Column,
        progress: &RollupProgress,
        is_shard: bool,
    ) -> Self {
        let state = State::new(progress, is_shard && !rollup.is_per_partition);
        let (buckets, is_per_partition) = (rollup.buckets().ok(), rollup.is_per_partition);
        let (working, step_millis, state) = (Mutex::default(), Mutex::default(), Mutex::new(state));
        Self {
            working,
            leading: Mutex::default(),
            step_millis,
            time_column,
            buckets,
            is_per_partition,
            state,
        }
    }

    /// Forgets all that has happened, and goes on from this progress.
    pub(super) fn restore(&self, progress: &RollupProgress) {
        let state = &mut *self.state.lock();
        *state = State::new(progress, state.is_shared);
    }

    /// Marks the groups that changes to the source may have altered. A rollup uses no static column.
    pub(super) fn mark(&self, changes: &[Change]) {
        let state = &mut *self.state.lock();
        for change in changes {
            let partition =
                || self.is_per_partition.then(|| PartitionKey::with_token(change.token, change.partition));
            match (change.body, &self.buckets) {
                (Body::Statics(_), _) => {}
                (Body::Row(row), Some(buckets)) => {
                    let Some(millis) = self.time_of(Row::encoded_key(row)) else { continue };
                    let known = state.last_bucket.filter(|it| (it.first..=it.last).contains(&millis));
                    let bucket =
                        *state.last_bucket.insert(known.unwrap_or_else(|| bucket_of(buckets, millis)));
                    state.marks.add_bucket(bucket, partition);
                }
                (Body::Row(_), None) => state.marks.add_range(TimeRange::ALL, None),
                (Body::Deletion(deletion), _) => {
                    let slice = Slice::decode(&mut Decoder(deletion)).unwrap_or_else(|_| Slice::all());
                    state.marks.add_range(self.buckets_of(&slice), partition());
                }
            }
        }
    }

    /// Marks a slice of every partition.
    pub fn mark_slice(&self, slice: &Slice) {
        let times = self.buckets_of(slice);
        self.state.lock().marks.add_range(times, None);
    }

    #[inline]
    fn time_of(&self, key: &[u8]) -> Option<i64> {
        self.time_column.data_type.key_millis(key, self.time_column.is_descending())
    }

    fn buckets_of(&self, slice: &Slice) -> TimeRange {
        let bucket = |key: &[u8]| match self.buckets.as_ref().zip(self.time_of(key)) {
            Some((buckets, millis)) => bucket_of(buckets, millis),
            None => TimeRange::ALL,
        };
        let (start, end) = (bucket(&slice.start), bucket(&slice.end));
        let (oldest, newest) = if self.time_column.is_descending() { (end, start) } else { (start, end) };
        TimeRange { first: oldest.first, last: newest.last.max(oldest.first) }
    }

    pub(super) fn has_marked_ranges(&self) -> bool {
        self.state.lock().marks.has_ranges()
    }

    /// Follows a horizon that has gone back.
    pub(super) fn follow_horizon(&self, present: Watermarks) {
        let state = &mut *self.state.lock();
        if present.current_through < state.watermarks.current_through {
            state.watermarks = state.watermarks.set_back_to(present);
        }
        if present.current_through < state.next_watermarks.current_through {
            state.next_watermarks = state.next_watermarks.least(present);
        }
    }

    /// Turns marks into tasks. `wanted` must have been worked out before this call.
    ///
    /// New buckets go ahead of ranges, so a long fill does not delay fresh rows. New ranges wait until the earlier
    /// ones are done, so that those end however often rows are deleted. Returns whether all marks were taken. If so,
    /// the watermarks move to `wanted` once the tasks are done.
    pub(super) fn take_marks(&self, mut wanted: Watermarks) -> bool {
        if let Some(buckets) = &self.buckets {
            let open_since = buckets.around(i64::from(wanted.expired_through.0) * 1000).start / 1000;
            wanted.expired_through = UnixSeconds(open_since.max(0) as u32);
        }
        let state = &mut *self.state.lock();
        let is_idle = state.tasks.is_empty();
        if is_idle {
            if wanted.cut_before_write.is_some() && state.watermarks.cut_before_write.is_none() {
                // Every row of the rollup must first learn its oldest write.
                state.watermarks.cut_before_write = Some(WriteTime::MIN);
                state.marks.add_range(TimeRange::ALL, None);
            }
            state.next_watermarks = wanted;
            let ranges = state.marks.take_ranges().into_iter();
            state.tasks.extend(ranges.map(|groups| RollupTask { groups, is_range: true }));
        }
        if state.tasks.last().is_none_or(|task| task.is_range) {
            let buckets = state.marks.take_buckets().into_iter();
            state.tasks.extend(buckets.map(|groups| RollupTask { groups, is_range: false }));
        }
        state.advance_if_idle();
        is_idle
    }

    /// Lets the rows before this time be cut, as far as no group of theirs is stale.
    pub(super) fn release_before(&self, millis: i64) {
        let state = &mut *self.state.lock();
        let counted_before = state.stale().map(|times| times.first).fold(millis, i64::min);
        state.watermarks.cut_before_millis = state.watermarks.cut_before_millis.max(counted_before);
    }

    /// The most urgent task.
    pub fn next_task(&self) -> Option<RollupTask> {
        self.state.lock().tasks.last().cloned()
    }

    pub fn watermarks(&self) -> Watermarks {
        self.state.lock().watermarks
    }

    /// Records that the most urgent task has been logged from the time `first` on, but for the failures.
    pub fn finish_from(&self, first: i64, failures: Vec<GroupFailure>, frozen_changes: u64) {
        let state = &mut *self.state.lock();
        let Some(RollupTask { groups: mut done, is_range }) = state.tasks.pop() else { return };
        if first > done.times.first {
            let groups = Groups { times: TimeRange { last: first - 1, ..done.times }, ..done.clone() };
            state.tasks.push(RollupTask { groups, is_range });
            done.times.first = first;
        }
        state.failures.retain(|failure| !done.covers(&failure.groups));
        for failure in failures {
            match state.failures.get_mut(FAILURES_MAX - 1) {
                Some(last) => {
                    last.groups =
                        Groups { times: last.groups.times.hull(failure.groups.times), partitions: None }
                }
                None => state.failures.push(failure),
            }
        }
        state.frozen_changes += frozen_changes;
        state.advance_if_idle();
    }

    /// Records why the worker cannot go on, or that it can. Returns whether that is news.
    pub fn set_error(&self, error: Option<String>) -> bool {
        let known = &mut self.state.lock().error;
        std::mem::replace(known, error) != *known
    }

    /// Forgets the cuts and the failures, after the source and the rollup have both been emptied.
    pub(super) fn reset(&self) {
        let state = &mut *self.state.lock();
        state.watermarks = state.watermarks.without_cuts();
        state.next_watermarks = state.watermarks;
        state.failures.clear();
    }

    pub(super) fn progress(&self) -> RollupProgress {
        let state = self.state.lock();
        let (stale, watermarks) = (state.stale().collect(), state.watermarks);
        drop(state);
        RollupProgress { stale: TimeRange::coarsen(stale, COARSE_RANGES_MAX), watermarks }
    }

    pub fn status(&self) -> RollupStatus {
        let state = self.state.lock();
        let is_fill = |groups: &Groups| groups.partitions.is_none() && groups.times.first == i64::MIN;
        RollupStatus {
            is_stale: !state.marks.is_empty() || !state.tasks.is_empty() || !state.failures.is_empty(),
            is_filling: state.marks.has_fill() || state.tasks.iter().any(|task| is_fill(&task.groups)),
            watermarks: state.watermarks,
            error: state.error.clone().or(state.failures.first().map(|failure| failure.error.clone())),
            frozen_changes: state.frozen_changes,
        }
    }
}

impl State {
    fn new(progress: &RollupProgress, is_shared: bool) -> Self {
        let mut marks = Marks::default();
        progress.stale.iter().for_each(|times| marks.add_range(*times, None));
        Self {
            marks,
            last_bucket: None,
            tasks: Vec::new(),
            watermarks: progress.watermarks,
            next_watermarks: progress.watermarks,
            failures: Vec::new(),
            error: None,
            frozen_changes: 0,
            is_shared,
            round: None,
        }
    }

    fn stale(&self) -> impl Iterator<Item = TimeRange> {
        let taken = self.tasks.iter().map(|task| &task.groups);
        let unfinished = taken.chain(self.failures.iter().map(|failure| &failure.groups));
        self.marks.times().chain(unfinished.map(|groups| groups.times))
    }

    fn advance_if_idle(&mut self) {
        if self.tasks.is_empty() && self.failures.is_empty() && !self.is_shared {
            self.watermarks = self.watermarks.greatest(self.next_watermarks);
        }
    }
}
