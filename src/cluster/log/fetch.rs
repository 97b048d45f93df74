//! Reads records back from Kafka: for a new owner, for one that finds other records before its own, and for tails.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;

use super::ShardLog;
use super::group::{Entry, Group};
use super::owner::Event;
use super::record::Record;
use super::replay::Effect;
use crate::cluster::broker::{Offset, Partition};
use crate::cluster::errors::no_owner;
use crate::env::UnixMicros;
use crate::error::Result;
use crate::storage::{ReplicatedLog, VisitBatch, fell_behind};

/// A tail that has fallen behind fetches about this much at a time.
const FETCHED_BYTES: u64 = 1 << 20;

/// Takes what the earlier owners of a shard have written.
pub trait Inherit {
    /// Returns when the engine has this schema or a later one.
    fn await_revision(&self, revision: u64) -> Result<()>;

    fn apply(&self, position: u64, batch: &[u8]) -> Result<()>;
}

impl ShardLog {
    /// Visits the records in a range, all of which are known to be durable.
    fn fetch(
        &self,
        offsets: Range<Offset>,
        mut visit: impl FnMut(Offset, Record) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut reader = self.host.broker.read(Partition::Log(self.id), offsets.start)?;
        for expected in (offsets.start.0..offsets.end.0).map(Offset) {
            let silence = || no_owner(format_args!("Kafka has not sent the log of {} in time", self.id));
            let (offset, bytes) = reader.next(self.host.patience)?.ok_or_else(silence)?;
            if offset != expected {
                return Err(self.damaged(&format!("it lacks the record at offset {}", expected.0)));
            }
            let foreign = format!("the record at offset {} is not from this release of lastn", offset.0);
            if visit(offset, Record::decode(&bytes).map_err(|_| self.damaged(&foreign))?)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn decode_group(&self, bytes: &Bytes, position: u64) -> Result<Group> {
        let group = Group::decode(bytes).ok().filter(|group| group.position == position);
        group.ok_or_else(|| self.damaged(&format!("it does not go on from position {position}")))
    }

    /// Gives the heir all that lies between the publication and this node's claim. Returns the time and the horizon that
    /// the last owner had reached.
    pub fn inherit(&self, heir: &dyn Inherit) -> Result<Option<(UnixMicros, UnixMicros)>> {
        let gap = self.state.lock().owner.gap();
        let take = |offset, record| {
            let mut state = self.state.lock();
            state.owner.fetched(offset, record);
            if let Some(Event::Inherited(bytes)) = state.owner.next_event() {
                let (group, replay) =
                    (self.decode_group(&bytes, state.index.latest().position)?, state.owner.replay());
                let replay = replay.clone();
                state.keep(group.clone(), replay);
                drop(state);
                self.inherit_group(&group, heir)?;
            }
            Ok(ControlFlow::Continue(()))
        };
        gap.map(|gap| self.fetch(gap, take)).transpose()?;
        let state = self.state.lock();
        match state.index.latest().position == self.end() {
            true => Ok(state.clocks),
            false => Err(self.damaged("it ends before the shard's publication")),
        }
    }

    fn inherit_group(&self, group: &Group, heir: &dyn Inherit) -> Result<()> {
        heir.await_revision(group.revision)?;
        for (extent, entry) in group.entries().filter(|(extent, _)| extent.start >= self.published_through())
        {
            match entry {
                Entry::Batch(batch) => heir.apply(extent.start, batch)?,
                Entry::Barrier => {}
                Entry::Intent(batch) => {
                    self.state.lock().intents.add(extent.start, group.entries.slice_ref(batch))
                }
                Entry::Finished(intent) => self.state.lock().intents.finish(intent, self.now()),
            }
            [&self.end, &self.confirmed].iter().for_each(|it| it.store(extent.end, SeqCst));
        }
        Ok(())
    }

    /// Fetches the records that lie before one of this owner's, if there are any. A claim among them closes the log.
    pub fn close_gap(&self) -> Result<()> {
        let gap = self.state.lock().owner.gap();
        let take = |offset, record| {
            let mut state = self.state.lock();
            state.owner.fetched(offset, record);
            self.take_events(state);
            Ok(if self.closed().is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        gap.map_or(Ok(()), |gap| self.fetch(gap, take))
    }

    pub(super) fn read_batches(&self, range: Range<u64>, visit: VisitBatch) -> Result<ControlFlow<()>> {
        let mut position = range.start;
        while position < range.end {
            for group in self.groups_from(position..range.end)? {
                for (extent, entry) in group.entries() {
                    if let Entry::Batch(batch) = entry
                        && range.contains(&extent.start)
                        && visit(extent, batch)?.is_break()
                    {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                position = group.end();
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Some groups that follow each other, of which the first holds the start of a confirmed range.
    fn groups_from(&self, range: Range<u64>) -> Result<Vec<Group>> {
        let is_wanted = |group: &&Group| range.start < group.end() && group.position < range.end;
        let has_start =
            |groups: &Vec<Group>| groups.first().is_some_and(|first| first.position <= range.start);
        let state = self.state.lock();
        let known = [
            state.recent.iter().filter(is_wanted).cloned().collect(),
            state.fetched.iter().filter(is_wanted).cloned().collect(),
        ];
        if let Some(groups) = known.into_iter().find(has_start) {
            return Ok(groups);
        }
        let (mark, end) =
            (state.index.before(range.start).cloned(), state.index.latest().replay.next_offset());
        drop(state);
        let (mut mark, mut groups) = (mark.ok_or_else(fell_behind)?, Vec::new());
        self.fetch(mark.replay.next_offset()..end, |_, record| {
            if let Effect::Counts(Some(bytes)) = mark.replay.read(record) {
                let group = self.decode_group(&bytes, mark.position)?;
                mark.position = group.end();
                groups.extend(
                    Some(group).filter(|group| group.end() > range.start && !group.entries.is_empty()),
                );
            }
            Ok(if mark.position > range.start + FETCHED_BYTES {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        if !has_start(&groups) {
            return Err(self.damaged(&format!("it lacks position {}", range.start)));
        }
        self.state.lock().fetched = Vec::from_iter(
            groups.iter().filter(|_| mark.position <= range.start + 2 * FETCHED_BYTES).cloned(),
        );
        Ok(groups.iter().filter(is_wanted).cloned().collect())
    }
}
