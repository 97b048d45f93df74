//! Tracks a rollup whose groups span the shards of a cluster.
//!
//! Each shard marks its own writes, and publishes those marks with its data. In a *round*, one node borrows the tasks of
//! all shards, joins them in a tracker of its own, and works on them. It then hands each shard what is left. So a shard
//! forgets a mark only after its group has been written, and no shard's watermarks pass a group that another has marked.
//!
//! A shard takes rows only from the round that borrowed last. A node that was paused in its round therefore cannot
//! overwrite the rows of a later one.

use serde::{Deserialize, Serialize};

use super::marks::COARSE_RANGES_MAX;
use super::{GroupFailure, Groups, RollupStatus, RollupTask, RollupTracker, State};
use crate::schema::{Column, Rollup};
use crate::storage::manifest::{RollupProgress, TimeRange, Watermarks};

/// The tasks of a tracker, on their way between a shard and a round.
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedWork {
    ranges: Vec<TimeRange>,
    buckets: Vec<TimeRange>,
    failures: Vec<(TimeRange, String)>,
    watermarks: Watermarks,
    next_watermarks: Watermarks,
    frozen_changes: u64,
}

impl SharedWork {
    pub fn join(mut self, other: Self) -> Self {
        self.ranges = TimeRange::coarsen([self.ranges, other.ranges].concat(), COARSE_RANGES_MAX);
        self.buckets.extend(other.buckets);
        self.buckets.sort_unstable();
        self.buckets.dedup_by(|next, kept| {
            let overlaps = next.first <= kept.last;
            *kept = if overlaps { kept.hull(*next) } else { *kept };
            overlaps
        });
        self.failures.extend(other.failures);
        self.failures.sort_unstable();
        self.failures.dedup_by_key(|(times, _)| *times);
        Self {
            // A shard may have removed rows up to its own watermarks.
            watermarks: self.watermarks.greatest(other.watermarks),
            next_watermarks: self.next_watermarks.least(other.next_watermarks),
            frozen_changes: self.frozen_changes.max(other.frozen_changes),
            ..self
        }
    }
}

impl State {
    fn take_over(&mut self, work: &SharedWork) {
        let groups = |times: &TimeRange| Groups { times: *times, partitions: None };
        let ranges = work.ranges.iter().map(|times| RollupTask { groups: groups(times), is_range: true });
        let buckets = work.buckets.iter().map(|times| RollupTask { groups: groups(times), is_range: false });
        self.tasks = ranges.chain(buckets).collect();
        let failure = |(times, error): &(TimeRange, String)| GroupFailure {
            groups: groups(times),
            error: error.clone(),
        };
        self.failures = work.failures.iter().map(failure).collect();
        self.watermarks = self.watermarks.greatest(work.watermarks);
        self.frozen_changes = work.frozen_changes;
    }
}

impl RollupTracker {
    pub fn is_shared(&self) -> bool {
        self.state.lock().is_shared
    }

    /// The tracker of a round, which has the joined work of all shards.
    pub fn for_round(rollup: &Rollup, time_column: Column, work: &SharedWork) -> Self {
        let progress = RollupProgress { stale: Vec::new(), watermarks: work.watermarks };
        let mut tracker = Self::new(rollup, time_column, &progress, false);
        let state = tracker.state.get_mut();
        state.take_over(work);
        state.next_watermarks = work.next_watermarks;
        state.advance_if_idle();
        tracker
    }

    /// The tasks that are not done. They stay here until the round [settles](Self::settle) them.
    pub fn lend(&self, round: u64) -> SharedWork {
        let state = &mut *self.state.lock();
        state.round = Some(round);
        let times =
            |is_range| state.tasks.iter().filter(move |it| it.is_range == is_range).map(|it| it.groups.times);
        SharedWork {
            ranges: times(true).collect(),
            buckets: times(false).collect(),
            failures: state.failures.iter().map(|it| (it.groups.times, it.error.clone())).collect(),
            watermarks: state.watermarks,
            next_watermarks: state.next_watermarks,
            frozen_changes: state.frozen_changes,
        }
    }

    pub fn is_lent_to(&self, round: u64) -> bool {
        self.state.lock().round == Some(round)
    }

    /// Replaces the tasks by what a round has left, unless they have been lent to another since.
    pub fn settle(&self, round: u64, left: &SharedWork) {
        let state = &mut *self.state.lock();
        if state.round.take_if(|lent| *lent == round).is_some() {
            state.take_over(left);
        }
    }
}

impl RollupStatus {
    /// That of a rollup in this shard and another together.
    pub fn with_shard(self, other: Self, is_shared: bool) -> Self {
        Self {
            is_stale: self.is_stale || other.is_stale,
            is_filling: self.is_filling || other.is_filling,
            watermarks: self.watermarks.least(other.watermarks),
            error: self.error.or(other.error),
            frozen_changes: self.frozen_changes.max(other.frozen_changes)
                + if is_shared { 0 } else { self.frozen_changes.min(other.frozen_changes) },
        }
    }
}
