//! A shard's log, as its owner writes it to one Kafka partition.
//!
//! The log decides who the owner is. A node appends a *claim*, and the claim's offset becomes its *epoch*. [`replay`]
//! says which [records](record) count, and [`owner`] says when a node may answer. The owner has one [`group`] of entries
//! on its way at a time, and gathers the next meanwhile. The [`index`] says where to [fetch] from.
//!
//! The engine applies a batch before it is confirmed, so conditions and counters see the writes in flight. In return, a
//! read [waits](ShardLog::seen_by) until what it may have seen is confirmed. If the fate of a record is unknown, or the
//! owner is deposed, the log is *closed* for good and the engine is thrown away with it.

mod fetch;
mod group;
mod index;
mod intents;
mod owner;
mod record;
mod replay;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use crossbeam_utils::sync::Unparker;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

pub use self::fetch::Inherit;
use self::group::{Entry, Group};
pub use self::index::Published;
use self::index::{Index, Mark};
pub use self::intents::HOLD;
use self::intents::Intents;
use self::owner::{Event, Owner};
use self::record::Record;
use super::broker::{Acknowledge, Broker, Offset, Partition};
use super::errors::{in_doubt, no_owner};
use super::ring::ShardId;
use crate::env::{self, Clock, UnixMicros, UnixSeconds};
use crate::error::{self, Error, ErrorKind, Result};
use crate::storage::{Checkpoint, ReplicatedLog, VisitBatch};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// A read of one partition waits only for writes to tokens that are equal modulo this.
const STRIPES: usize = 1024;
/// A tail that is no further behind than this needs no fetch.
const RECENT_BYTES_MAX: u64 = 512 << 10;

/// What the logs of a node's shards share.
pub struct Host {
    pub broker: Arc<dyn Broker>,
    pub clock: Arc<dyn Clock>,
    pub generation: u64,
    /// How long a request waits for Kafka, or for a shard to get an owner.
    pub patience: Duration,
    pub record_bytes_max: usize,
    /// Wakes the thread that sends the logs.
    pub sender: Unparker,
}

/// Nothing is sent on it. Its receiver learns when the last has been dropped.
pub type WaveTicket = mpsc::Sender<Infallible>;

/// A claim that the log has acknowledged, and when it had by the boot clock.
#[derive(Clone, Copy)]
pub struct Claim {
    pub epoch: Offset,
    pub at: Duration,
}

pub struct ShardLog {
    pub id: ShardId,
    pub epoch: Offset,
    claimed_at: Duration,
    host: Arc<Host>,
    /// These follow `state`, so that a read needs no lock.
    end: AtomicU64,
    confirmed: AtomicU64,
    lease_end_micros: AtomicU64,
    /// For each stripe of tokens, where its last batch ends.
    written_through: Box<[AtomicU64]>,
    published_through: AtomicU64,
    revision: AtomicU64,
    state: Mutex<State>,
    closing: Notify,
}

struct State {
    owner: Owner,
    /// The entries of the next group. They end at the log's end.
    gathered: Vec<u8>,
    gathered_entries: usize,
    in_flight: Option<Group>,
    wave: Option<WaveTicket>,
    heartbeat_due: Duration,
    /// The time and the horizon of the last group that counts.
    clocks: Option<(UnixMicros, UnixMicros)>,
    last_tailed: Option<UnixSeconds>,
    index: Index,
    /// The latest confirmed groups, and those that were last fetched for a tail.
    recent: VecDeque<Group>,
    fetched: Vec<Group>,
    intents: Intents,
    /// Each waits for a position, perhaps only until some time.
    waiters: Vec<(u64, Option<Instant>, Waker)>,
    is_releasing: bool,
    /// Why the log is closed.
    closed: Option<String>,
}

/// Appends a claim to a shard's partition.
pub fn claim(broker: &dyn Broker, shard: ShardId, acknowledge: Acknowledge) {
    broker.append(Partition::Log(shard), Record::Claim.encode(), acknowledge);
}

impl ShardLog {
    /// The log is of no use until it has [adopted](ReplicatedLog::adopt) a publication and been replayed.
    pub fn new(host: Arc<Host>, id: ShardId, Claim { epoch, at }: Claim) -> Self {
        let state = State {
            owner: Owner::new(Default::default(), epoch, at),
            gathered: Vec::new(),
            gathered_entries: 0,
            in_flight: None,
            wave: None,
            heartbeat_due: Duration::ZERO,
            clocks: None,
            last_tailed: None,
            index: Index::new(Vec::new()),
            recent: VecDeque::new(),
            fetched: Vec::new(),
            intents: Intents::default(),
            waiters: Vec::new(),
            is_releasing: false,
            closed: None,
        };
        let [end, confirmed, lease_end_micros, published_through, revision] = Default::default();
        let written_through = (0..STRIPES).map(|_| AtomicU64::default()).collect();
        Self {
            id,
            epoch,
            claimed_at: at,
            host,
            end,
            confirmed,
            lease_end_micros,
            written_through,
            published_through,
            revision,
            state: state.into(),
            closing: Notify::new(),
        }
    }

    /// Call this before the engine gets a new schema.
    pub fn note_revision(&self, revision: u64) {
        self.revision.fetch_max(revision, SeqCst);
    }

    #[inline]
    fn now(&self) -> Duration {
        self.host.clock.since_boot()
    }

    #[inline]
    pub fn has_lease(&self) -> bool {
        (self.now().as_micros() as u64) < self.lease_end_micros.load(SeqCst)
    }

    /// Without a lease, the owner may have been deposed, or Kafka does not answer.
    #[inline]
    pub fn check_lease(&self) -> Result<()> {
        match self.has_lease() {
            true => Ok(()),
            false => Err(no_owner(format_args!("{} is moving, or its owner cannot reach Kafka", self.id))),
        }
    }

    /// The position that must be confirmed before a read may be answered, which has just read a token or all of them.
    #[inline]
    pub fn seen_by(&self, token: Option<i64>) -> u64 {
        token.map_or(&self.end, |token| &self.written_through[token as usize % STRIPES]).load(SeqCst)
    }

    fn add(&self, entry: Entry, appended: impl FnOnce(&mut State, Range<u64>)) -> Result<Range<u64>> {
        let state = &mut *self.state.lock();
        // Under the lock, so that nothing is added after a release has begun.
        self.check_lease()?;
        let before = state.gathered.len();
        entry.encode(&mut state.gathered);
        state.gathered_entries += 1;
        let start = self.end.load(SeqCst);
        let extent = start..start + (state.gathered.len() - before) as u64;
        self.end.store(extent.end, SeqCst);
        appended(state, extent.clone());
        if before == 0 && state.in_flight.is_none() {
            self.host.sender.unpark();
        }
        Ok(extent)
    }

    /// Returns a position whose confirmation shows that the engine, with the writes in flight, was the latest. That needs
    /// no clock.
    pub fn barrier(&self) -> Result<u64> {
        Ok(self.add(Entry::Barrier, |_, _| {})?.end)
    }

    /// Returns the intent's extent.
    pub fn add_intent(&self, batch: &Bytes) -> Result<Range<u64>> {
        self.add(Entry::Intent(batch), |state, extent| state.intents.add(extent.start, batch.clone()))
    }

    /// If this is lost, the next owner writes the batch again, which does no harm.
    pub fn finish_intent(&self, position: u64) -> Result<()> {
        self.add(Entry::Finished(position), |state, _| state.intents.finish(position, self.now())).map(drop)
    }

    /// The unfinished intents, each with its position.
    pub fn intents(&self) -> Vec<(u64, Bytes)> {
        self.state.lock().intents.before(u64::MAX).collect()
    }

    pub fn has_intents_before(&self, position: u64) -> bool {
        self.state.lock().intents.before(position).next().is_some()
    }

    /// Keeps the shard's objects for a backup, for one [`HOLD`].
    pub fn hold(&self, backup: u128, begins_to_collect_intents: bool) {
        self.state.lock().intents.hold(backup, begins_to_collect_intents, self.now());
    }

    /// Ends the collection. It is `None` if this owner has not begun one, or the hold has ended.
    pub fn take_collected_intents(&self, backup: u128) -> Option<Vec<Bytes>> {
        self.state.lock().intents.take_collected(backup, self.now())
    }

    /// When somebody last tailed the shard, according to the publication that this owner took over.
    pub fn last_tailed(&self) -> Option<UnixSeconds> {
        self.state.lock().last_tailed
    }

    /// Sends the next group, a heartbeat or the release, if one is due. Only one thread may call this. It must do so
    /// several times a second, and whenever it is [woken](Host::sender). `clocks` gives a group's time and horizon.
    /// Returns the number of entries, if it has sent anything.
    pub fn send(self: &Arc<Self>, clocks: impl FnOnce() -> (UnixMicros, UnixMicros)) -> Option<usize> {
        let (mut state, now) = (self.state.lock(), self.now());
        if state.closed.is_some() || state.in_flight.is_some() || !state.owner.may_write(now) {
            return None;
        }
        let count = std::mem::take(&mut state.gathered_entries);
        if state.is_releasing && state.gathered.is_empty() {
            state.owner.release(now);
        } else if !state.gathered.is_empty() || state.heartbeat_due <= now {
            let entries = Bytes::from(std::mem::take(&mut state.gathered));
            let (position, revision) =
                (self.end.load(SeqCst) - entries.len() as u64, self.revision.load(SeqCst));
            let (time, horizon) = clocks();
            let group = Group { position, revision, time, horizon, entries };
            state.owner.write(group.encode(), self.host.record_bytes_max, now);
            (state.in_flight, state.heartbeat_due) = (Some(group), next_heartbeat(now));
        }
        let records = Vec::from_iter(std::iter::from_fn(|| state.owner.next_to_send()));
        drop(state);
        for record in &records {
            let log = self.clone();
            let acknowledge = Box::new(move |offset| log.acknowledge(offset));
            self.host.broker.append(Partition::Log(self.id), record.encode(), acknowledge);
        }
        (!records.is_empty()).then_some(count)
    }

    /// Keeps a ticket while a group is on its way. Those who wait for that group are woken only by [`Self::end_wave`].
    pub fn join_wave(&self, ticket: &WaveTicket) {
        let state = &mut *self.state.lock();
        state.wave = (state.in_flight.is_some() && state.closed.is_none()).then(|| ticket.clone());
    }

    pub fn end_wave(&self) {
        let mut state = self.state.lock();
        state.wave = None;
        wake(state, |position, _| position <= self.synced());
    }

    fn acknowledge(&self, offset: Result<Offset>) {
        let mut state = self.state.lock();
        match offset {
            _ if state.closed.is_some() => {}
            Ok(offset) => state.owner.acknowledge(offset),
            Err(failure) => {
                state.closed = Some(format!("Kafka has refused a record of {}: {failure}", self.id))
            }
        }
        self.take_events(state);
    }

    /// Acts on what the owner has learnt after its replay.
    fn take_events(&self, mut state: MutexGuard<State>) {
        while let Some(event) = state.owner.next_event() {
            match event {
                Event::Confirmed(replay) => {
                    let group = state.in_flight.take().expect("only a group that was sent is confirmed");
                    self.confirmed.store(group.end(), SeqCst);
                    state.keep(group, replay);
                }
                Event::Released => state.closed = Some(format!("{} has been handed over", self.id)),
                Event::Deposed | Event::Inherited(_) => {
                    state.closed = Some(format!("another node has claimed {}", self.id))
                }
            }
        }
        let is_serving = state.closed.is_none() && !state.is_releasing;
        let lease_end = if is_serving { state.owner.lease_end() } else { Duration::ZERO };
        self.lease_end_micros.store(lease_end.as_micros() as u64, SeqCst);
        self.host.sender.unpark();
        let (confirmed, is_closed) = (self.synced(), state.closed.is_some());
        let (is_in_wave, is_sending) = (state.wave.is_some(), state.in_flight.is_some());
        state.wave.take_if(|_| is_closed || !is_sending);
        wake(state, |position, _| is_closed || (position <= confirmed && !is_in_wave));
        if is_closed {
            self.closing.notify_waiters();
        }
    }

    /// Wakes those who have waited for as long as they would.
    pub fn expire_waiters(&self) {
        let now = Instant::now();
        wake(self.state.lock(), |_, deadline| deadline.is_some_and(|deadline| deadline <= now));
    }

    /// Stops answering. The log closes once all that it has is confirmed, and its next owner need not wait.
    pub fn release(&self) {
        let mut state = self.state.lock();
        state.is_releasing = true;
        self.take_events(state);
    }

    pub fn close(&self, why: &str) {
        let mut state = self.state.lock();
        state.closed.get_or_insert_with(|| why.into());
        self.take_events(state);
    }

    /// Why the log is closed, if it is.
    pub fn closed(&self) -> Option<String> {
        self.state.lock().closed.clone()
    }

    /// It needs no runtime.
    pub async fn until_closed(&self) {
        let closing = self.closing.notified();
        if self.closed().is_none() {
            closing.await;
        }
    }

    /// Is ready once a position is confirmed, the log is closed, or the deadline has passed.
    pub fn poll_confirmed(
        &self,
        position: u64,
        deadline: Option<Instant>,
        context: &Context,
    ) -> Poll<Result<()>> {
        if position <= self.synced() {
            return Poll::Ready(Ok(()));
        }
        let mut state = self.state.lock();
        Poll::Ready(match &state.closed {
            _ if position <= self.synced() => Ok(()),
            Some(why) => Err(in_doubt(why)),
            None if deadline.is_some_and(|deadline| deadline <= Instant::now()) => Err(self.silence()),
            None => {
                state.waiters.push((position, deadline, context.waker().clone()));
                return Poll::Pending;
            }
        })
    }

    fn silence(&self) -> Error {
        in_doubt(format_args!("Kafka has not confirmed the log of {} in {:?}", self.id, self.host.patience))
    }

    pub fn patience(&self) -> Duration {
        self.host.patience
    }

    /// When a wait that begins now should end.
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.host.patience
    }

    fn damaged(&self, problem: &str) -> Error {
        error::new(ErrorKind::Corrupt, format_args!("the log of {} is damaged: {problem}", self.id))
    }

    fn published_state(&self, state: &State, marks: Vec<Mark>, position: u64) -> Checkpoint {
        let (generation, intents) = (self.host.generation, state.intents.before(position).collect());
        let State { clocks, last_tailed, .. } = *state;
        Published { generation, epoch: self.epoch, clocks, marks, intents, last_tailed }.encode(position)
    }
}

/// The heartbeats of a node's shards fall due together, and so share a wave.
fn next_heartbeat(now: Duration) -> Duration {
    let interval = HEARTBEAT_INTERVAL.as_micros();
    Duration::from_micros(((now.as_micros() + interval / 2).next_multiple_of(interval)) as u64)
}

fn wake(mut state: MutexGuard<State>, is_done: impl Fn(u64, Option<Instant>) -> bool) {
    let done =
        Vec::from_iter(state.waiters.extract_if(.., |(position, deadline, _)| is_done(*position, *deadline)));
    drop(state);
    done.into_iter().for_each(|(.., waker)| waker.wake());
}

impl State {
    /// Notes a group that counts. `replay` is what the log has shown up to its end.
    fn keep(&mut self, group: Group, replay: replay::Replay) {
        let end = group.end();
        self.index.advance(Mark { position: end, replay });
        self.clocks = Some((group.time, group.horizon));
        self.recent.extend(Some(group).filter(|group| !group.entries.is_empty()));
        while self.recent.pop_front_if(|oldest| oldest.position + RECENT_BYTES_MAX < end).is_some() {}
    }
}

impl ReplicatedLog for ShardLog {
    fn adopt(&self, published: Option<&Checkpoint>) -> Result<Checkpoint> {
        let position = published.map_or(0, |checkpoint| checkpoint.position);
        let decoded = published.map(Published::decode).transpose();
        let decoded = decoded.map_err(|_| self.damaged("its checkpoint cannot be decoded"))?;
        let Published { generation, epoch, clocks, mut marks, intents, last_tailed } =
            decoded.unwrap_or_default();
        if (generation, epoch) >= (self.host.generation, self.epoch) {
            return Err(no_owner(format_args!(
                "the bucket has a later claim to {} than Kafka has given this node",
                self.id
            )));
        }
        if generation < self.host.generation {
            marks = vec![Mark { position, ..Mark::default() }];
        }
        let state = &mut *self.state.lock();
        state.index = Index::new(marks.clone());
        if state.index.latest().replay.next_offset() > self.epoch {
            return Err(self.damaged("the bucket has records that Kafka lacks"));
        }
        state.owner = Owner::new(state.index.latest().replay.clone(), self.epoch, self.claimed_at);
        (state.clocks, state.last_tailed, state.intents) = (clocks, last_tailed, Intents::default());
        intents.into_iter().for_each(|(position, batch)| state.intents.add(position, batch));
        [&self.end, &self.confirmed, &self.published_through]
            .iter()
            .for_each(|it| it.store(position, SeqCst));
        Ok(self.published_state(state, marks, position))
    }

    fn append(
        &self,
        batch: &[u8],
        tokens: &mut dyn Iterator<Item = i64>,
        appended: &dyn Fn(Range<u64>),
    ) -> Result<Range<u64>> {
        self.add(Entry::Batch(batch), |_, extent| {
            tokens.for_each(|token| self.written_through[token as usize % STRIPES].store(extent.end, SeqCst));
            appended(extent);
        })
    }

    fn end(&self) -> u64 {
        self.end.load(SeqCst)
    }

    #[inline]
    fn synced(&self) -> u64 {
        self.confirmed.load(SeqCst)
    }

    fn sync(&self, position: u64) -> Result<()> {
        let deadline = Some(self.deadline());
        let confirmed = std::future::poll_fn(|context| self.poll_confirmed(position, deadline, context));
        env::block_on(confirmed, self.host.patience).unwrap_or_else(|| Err(self.silence()))
    }

    fn poll_synced(&self, position: u64, context: &Context) -> Poll<Result<()>> {
        self.poll_confirmed(position, Some(self.deadline()), context)
    }

    fn read(&self, range: Range<u64>, visit: VisitBatch) -> Result<ControlFlow<()>> {
        self.read_batches(range, visit)
    }

    fn checkpoint(&self, position: u64, kept_from: u64, last_tailed: Option<UnixSeconds>) -> Checkpoint {
        let state = &mut *self.state.lock();
        state.fetched.clear();
        state.last_tailed = last_tailed;
        let marks = state.index.take_between(kept_from, position);
        self.published_state(state, marks, position)
    }

    fn published(&self, checkpoint: &Checkpoint) {
        self.published_through.store(checkpoint.position, SeqCst);
        if let Some(first) = Published::decode(checkpoint).ok().and_then(|it| it.marks.into_iter().next()) {
            self.host.broker.trim(self.id, first.replay.next_offset());
        }
    }

    fn published_through(&self) -> u64 {
        self.published_through.load(SeqCst)
    }

    fn is_held(&self) -> bool {
        self.state.lock().intents.is_held(self.now())
    }
}
