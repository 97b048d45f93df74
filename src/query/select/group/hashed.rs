//! Groups rows by any keys, in a hash table, one [window](super::windows) at a time.
//!
//! The rows of a window come in any order, so the engine can total whole pages of them. Its groups are then sorted and
//! emitted. Those that do not fit the page are parked for the next.
//!
//! A group's bookmark is `1: u8 | token or time: i64 | sort key`, or starts with 2 if its time is null. A page that
//! finds nothing parked groups again from that token or time, and leaves out the groups up to that key.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow::Continue;
use std::ops::RangeInclusive;

use super::aggregation::Aggregation;
use super::bucket::BoundBucketKey;
use super::collect::{Collector, Overflow};
use super::table::GroupTable;
use super::windows::{WindowCursor, last_of};
use super::{EmitGroup, Strategy, Windows};
use crate::error::Result;
use crate::query::expression::Record;
use crate::query::function;
use crate::query::restriction::{TimeRange, time_limits};
use crate::query::select::explain::SeveralReads;
use crate::query::select::source::{LazyBookmark, RowLimits};
use crate::query::select::{RowSource, Select, paging};
use crate::storage::{Partitions, Read, ReadStats, Slice};
use crate::types;

/// A window of tokens aims at no more groups than this, so that they stay in the processor's cache.
const WINDOW_GROUPS: u64 = 8192;
/// A window of time may go over all the pages of an SSTable, so in a long result it aims at up to this many.
const TIME_WINDOW_GROUPS: u64 = 1 << 17;

pub fn made_bookmark(bookmark: &[u8]) -> bool {
    matches!(bookmark.first(), Some(1 | 2))
}

/// All that a page hands on to the next.
struct Progress {
    table: GroupTable,
    /// The groups of the last window that are yet to be emitted.
    sorted: std::vec::IntoIter<u32>,
    cursor: WindowCursor,
    /// The last window that was grouped, until the cursor has moved past it.
    window: Option<RangeInclusive<i64>>,
    /// Whether it is unknown where the next row lies in time.
    needs_seek: bool,
    /// Whether the rows that lie in no window are done: all of them with `Windows::Whole`, and those with an empty time.
    has_done_the_rest: bool,
    /// The groups up to this key were on earlier pages.
    after: Option<Vec<u8>>,
    groups_found: u64,
}

/// One page's work on a hashed grouping.
struct Run<'a> {
    select: &'a Select,
    aggregation: &'a Aggregation<'a>,
    windows: Windows,
    /// How many more groups the query can take, on this page and on all.
    wanted: (u64, u64),
    /// How many groups HAVING has rejected.
    rejected: u64,
    overflow: Cell<Option<Overflow>>,
}

impl Select {
    /// Emits the groups in order. If they could be read as adjacent groups too, and a window proves too large, this
    /// stops and returns the token from which that must be done.
    pub(super) fn hashed_groups(
        &self,
        aggregation: &Aggregation,
        windows: Windows,
        limits: RowLimits,
        stats: &mut ReadStats,
        emit: EmitGroup,
    ) -> Result<Option<i64>> {
        let (scope, wanted) = (aggregation.scope, (limits.limit, limits.total));
        let mut run =
            Run { select: self, aggregation, windows, wanted, rejected: 0, overflow: Cell::new(None) };
        let mut progress = match paging::unpark(self, scope, limits.after)? {
            Some(parked) => parked,
            None => run.start(limits.after)?,
        };
        let (mut reads, mut row, bookmark) = (SeveralReads::new(stats), Vec::new(), RefCell::new(None));
        let handover = 'windows: loop {
            while let Some(group) = progress.sorted.next() {
                progress.table.write_row(aggregation, group, &mut row)?;
                let make_bookmark = || {
                    bookmark
                        .borrow_mut()
                        .insert(run.bookmark(&progress.table.keys().key(group), &row))
                        .clone()
                };
                match emit(&row, &make_bookmark)? {
                    None => run.rejected += 1,
                    Some(Continue(())) => {
                        run.wanted = (run.wanted.0.saturating_sub(1), run.wanted.1.saturating_sub(1))
                    }
                    Some(_) => {
                        if let Some(bookmark) = bookmark.take() {
                            paging::park(self, scope, &bookmark, progress);
                        }
                        reads.note_limit(self, scope)?;
                        break 'windows None;
                    }
                }
            }
            match run.group_next_window(&mut progress, &mut reads)? {
                Step::Grouped => {}
                Step::Finished => break None,
                Step::Handover(token) => break Some(token),
            }
        };
        reads.finish();
        Ok(handover)
    }
}

enum Step {
    Grouped,
    Finished,
    Handover(i64),
}

impl Run<'_> {
    fn bucket_key(&self) -> Option<(usize, &BoundBucketKey<'_>)> {
        let Windows::Time(column) = self.windows else { return None };
        Some((column, self.aggregation.buckets[0].as_ref().expect("the first key is a bucket")))
    }

    fn new_table(&self) -> GroupTable {
        GroupTable::new(self.aggregation, self.windows == Windows::Tokens)
    }

    fn start(&self, bookmark: Option<&[u8]>) -> Result<Progress> {
        let Aggregation { table, grouping, scope, .. } = *self.aggregation;
        let (cursor, needs_seek) = match self.bucket_key() {
            Some((column, _)) => {
                let TimeRange { first, last } = self.select.restrictions.time_range(column, table, scope)?;
                let (limits, descending) =
                    (time_limits(&table.columns[column].data_type), grouping.keys[0].descending);
                let left = first.unwrap_or(i64::MIN).max(*limits.start())
                    ..=last.unwrap_or(i64::MAX).min(*limits.end());
                let buckets = if grouping.keys.len() == 1 { self.wanted.0.min(WINDOW_GROUPS) } else { 1 };
                (
                    WindowCursor::of_time(left, descending, buckets),
                    if descending { last } else { first }.is_none(),
                )
            }
            None => {
                let tokens = self.select.restrictions.token_range(scope)?;
                let mut cursor = WindowCursor::of_tokens(tokens.clone().unwrap_or(0..=0));
                if tokens.is_none() || self.windows == Windows::Whole {
                    cursor.finish();
                }
                (cursor, false)
            }
        };
        let mut progress = Progress {
            table: self.new_table(),
            sorted: Vec::new().into_iter(),
            cursor,
            window: None,
            needs_seek,
            has_done_the_rest: self.windows == Windows::Tokens,
            after: None,
            groups_found: 0,
        };
        if let Some(bookmark) = bookmark {
            let Some((tag @ (1 | 2), rest)) = bookmark.split_first() else {
                return Err(paging::foreign_state_error());
            };
            let (place, key) = paging::split_count(rest)?;
            match self.bucket_key() {
                _ if *tag == 2 => progress.cursor.finish(),
                Some((_, bucket)) if progress.cursor.descending => {
                    progress.cursor.skip_to(last_of(&bucket.buckets, place as i64))
                }
                _ => progress.cursor.skip_to(place as i64),
            }
            (progress.after, progress.needs_seek) = (Some(key.to_vec()), false);
        }
        Ok(progress)
    }

    fn bookmark(&self, key: &[u8], row: &[u8]) -> Vec<u8> {
        let place = match self.windows {
            Windows::Whole => None,
            Windows::Tokens => key.first_chunk().map(|token| i64::from_be_bytes(*token) ^ i64::MIN),
            Windows::Time(_) => {
                let start = types::fields(row).next().flatten().filter(|start| !start.is_empty());
                start.map(|start| function::millis(&self.aggregation.grouping.keys[0].data_type, start))
            }
        };
        [vec![if place.is_some() { 1 } else { 2 }], paging::with_count(place.unwrap_or(0) as u64, key)]
            .concat()
    }

    /// How many groups the next window should have. A long result gets ever larger windows, but one that is left after
    /// any page has wasted no more than it used.
    fn groups_to_aim_at(&self, progress: &Progress) -> u64 {
        let most = if self.windows == Windows::Tokens { WINDOW_GROUPS } else { TIME_WINDOW_GROUPS };
        // Each window of time passes over the same pages, so one that makes up for gaps aims well past the limit.
        let margin = if self.windows != Windows::Tokens && progress.groups_found > 0 { 2 } else { 1 };
        let [on_page, in_all] = <[u64; 2]>::from(self.wanted).map(|groups| groups.saturating_mul(margin));
        on_page.min(WINDOW_GROUPS).max(progress.groups_found).min(in_all.max(self.rejected)).clamp(1, most)
    }

    fn group_next_window(&self, progress: &mut Progress, reads: &mut SeveralReads) -> Result<Step> {
        let (bucket_key, aim) = (self.bucket_key(), self.groups_to_aim_at(progress));
        if let Some(window) = progress.window.take() {
            let found = progress.table.len() as u64;
            progress.cursor.advance(&window, found, aim, bucket_key.is_some());
            progress.needs_seek = found == 0 && bucket_key.is_some();
            progress.after = None;
        }
        if progress.needs_seek && !progress.cursor.left.is_empty() {
            match self.seek(&progress.cursor, reads)? {
                Some(time) => progress.cursor.skip_to(time),
                None => progress.cursor.finish(),
            }
        }
        let mut has_run_out_of_memory = false;
        while !progress.cursor.left.is_empty() {
            let window = progress.cursor.window(bucket_key.map(|(_, bucket)| &bucket.buckets));
            // A page that resumes within a partition must finish it here.
            let can_hand_over = matches!(self.aggregation.grouping.strategy, Strategy::Adjacent { .. })
                && progress.after.is_none();
            let most_groups = match bucket_key {
                Some(_) if progress.cursor.can_narrow() => 4 * aim + 16,
                None if can_hand_over => 8 * WINDOW_GROUPS,
                _ => u64::MAX,
            };
            let Err(failure) = self.group(progress, Some(&window), most_groups, reads) else {
                progress.window = Some(window);
                return Ok(Step::Grouped);
            };
            match self.overflow.take() {
                Some(_) if can_hand_over => return Ok(Step::Handover(*window.start())),
                Some(Overflow::Groups) => progress.cursor.narrow(),
                Some(Overflow::Memory) if progress.cursor.can_narrow() && !has_run_out_of_memory => {
                    progress.cursor.narrow_for_good();
                    (progress.table, has_run_out_of_memory) = (self.new_table(), true);
                }
                _ => return Err(failure),
            }
        }
        if std::mem::replace(&mut progress.has_done_the_rest, true) {
            return Ok(Step::Finished);
        }
        self.group(progress, None, u64::MAX, reads).map(|()| Step::Grouped)
    }

    /// Calls `then` with the query's read, narrowed to a window, or to the rows that lie in none.
    fn with_read(
        &self,
        window: Option<&RangeInclusive<i64>>,
        then: &mut dyn FnMut(&Read) -> Result<()>,
    ) -> Result<()> {
        let Aggregation { table, scope, .. } = *self.aggregation;
        self.select.with_read(scope, RowLimits::all(false), &mut |read| match (self.windows, window) {
            (Windows::Tokens, Some(tokens)) => {
                then(&Read { partitions: Partitions::Tokens(tokens.clone()), ..read.clone() })
            }
            (Windows::Time(column), _) => {
                let wanted = self.select.restrictions.time_slice(column, window, table, scope)?;
                let mut slices = read.slices.iter().map(|slice| slice.intersection(&wanted)).collect();
                Slice::normalize(&mut slices);
                if slices.is_empty() { Ok(()) } else { then(&Read { slices: &slices, ..read.clone() }) }
            }
            _ => then(read),
        })
    }

    /// The time of the first row that is left.
    fn seek(&self, cursor: &WindowCursor, reads: &mut SeveralReads) -> Result<Option<i64>> {
        let (Some((column, bucket)), mut time) = (self.bucket_key(), None) else { return Ok(None) };
        let reversed = self.aggregation.table.columns[column].is_descending() != cursor.descending;
        self.with_read(Some(&cursor.left), &mut |read| {
            let scope = self.aggregation.scope;
            let value = reads.run(|stats| self.select.first_value(scope, read, (column, reversed), stats))?;
            // The window starts with that row's whole bucket, in case a row is written to it meanwhile.
            time = value.map(|value| function::millis(bucket.time_type, &value)).map(|time| {
                match cursor.descending {
                    true => last_of(&bucket.buckets, time),
                    false => bucket.buckets.around(time).start,
                }
            });
            Ok(())
        })?;
        Ok(time)
    }

    /// Replaces the table's groups by those of a window, and sorts them. Fails if there are more than `most_groups`.
    fn group(
        &self,
        progress: &mut Progress,
        window: Option<&RangeInclusive<i64>>,
        most_groups: u64,
        reads: &mut SeveralReads,
    ) -> Result<()> {
        let (scope, table) = (self.aggregation.scope, &mut progress.table);
        let collector = Collector::new(self.select, self.aggregation, progress.after.as_deref(), most_groups);
        collector.begin(table)?;
        let collected = match self.select.source {
            RowSource::Stored { .. } => self
                .with_read(window, &mut |read| reads.run(|stats| collector.add_stored(table, read, stats))),
            _ => reads.run(|stats| {
                let add =
                    &mut |row: Record, _: LazyBookmark| collector.add_row(table, row, None).map(Continue);
                self.select.rows(scope, RowLimits::all(false), stats, add)
            }),
        };
        self.overflow.set(collector.overflow.get());
        collected?;
        scope.context.charge(table.len() as u64)?;
        progress.groups_found += table.len() as u64;
        progress.sorted = table.keys().sorted().into_iter();
        Ok(())
    }
}
