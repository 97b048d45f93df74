//! A shard that this node owns: an engine, and the log that it writes to.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cuts::{AllowedCuts, CutTicket};
use super::errors::{is_in_doubt, no_owner};
use super::log::{Claim, Host, Inherit, ShardLog};
use super::ring::ShardId;
use crate::env::UnixMicros;
use crate::error::{self, Result};
use crate::schema::Schema;
use crate::storage::{Batch, Budget, Delay, Engine, EngineGroup, LogPosition, ReplicatedLog};

pub struct Shard {
    pub engine: Engine,
    pub log: Arc<ShardLog>,
    opened_at: UnixMicros,
    allowed_cuts: Mutex<AllowedCuts>,
    is_leaving: AtomicBool,
}

/// What a shard needs of its node.
pub trait Surroundings {
    /// Returns the latest schema, once that has at least this revision.
    fn schema(&self, revision: u64) -> Result<Arc<Schema>>;

    /// Makes the node's later write times exceed this one.
    fn follow_time(&self, time: UnixMicros);

    /// A time that exceeds all the write times that the node has given out.
    fn time(&self) -> UnixMicros;
}

/// Is ready when a shard's log has confirmed a position, or will not in time.
pub struct Confirmation {
    log: Arc<ShardLog>,
    position: u64,
    deadline: Instant,
}

impl Future for Confirmation {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        self.log.poll_confirmed(self.position, Some(self.deadline), context)
    }
}

struct Heir<'a>(&'a Shard, &'a dyn Surroundings);

impl Inherit for Heir<'_> {
    fn await_revision(&self, revision: u64) -> Result<()> {
        match self.0.engine.schema().revision < revision {
            true => self.0.adopt_schema(&*self.1.schema(revision)?),
            false => Ok(()),
        }
    }

    fn apply(&self, position: u64, batch: &[u8]) -> Result<()> {
        self.0.engine.replay(position, batch)
    }
}

impl Shard {
    /// Takes over the shard's latest publication, and replays its log from there up to the claim.
    pub fn open(
        (host, engines): (&Arc<Host>, &EngineGroup),
        id: ShardId,
        claim: Claim,
        node: &dyn Surroundings,
    ) -> Result<Self> {
        let log = Arc::new(ShardLog::new(host.clone(), id, claim));
        let engine = engines.open(id.0, log.clone())?;
        let shard = Self {
            opened_at: engine.now(),
            engine,
            log,
            allowed_cuts: Mutex::default(),
            is_leaving: AtomicBool::new(false),
        };
        // The publication may have a schema that this node has yet to read.
        shard.adopt_schema(&*node.schema(shard.engine.schema().revision)?)?;
        let (time, horizon) =
            shard.log.inherit(&Heir(&shard, node))?.unwrap_or((UnixMicros(0), UnixMicros(0)));
        node.follow_time(time);
        shard.engine.start_maintenance(horizon, shard.log.last_tailed());
        Ok(shard)
    }

    pub fn id(&self) -> ShardId {
        self.log.id
    }

    pub fn adopt_schema(&self, schema: &Schema) -> Result<()> {
        self.log.note_revision(schema.revision);
        self.engine.adopt_schema(schema)
    }

    /// Sends what is due of the log. Returns the number of entries, if it has sent anything.
    pub fn send(&self, node: &dyn Surroundings) -> Option<usize> {
        self.log.send(|| (node.time(), self.engine.clocks().horizon))
    }

    /// Fails unless the shard takes requests. An engine is read-only once a later owner has taken its publications over.
    #[inline]
    pub fn check_serving(&self) -> Result<()> {
        match self.engine.is_writable() {
            true => self.log.check_lease(),
            false => Err(no_owner(format_args!("another node has taken {} over", self.id()))),
        }
    }

    /// Logs and applies a batch. An empty one is a barrier: its confirmation vouches for what was read before it.
    #[inline]
    pub fn write(&self, batch: &Batch, budget: Budget) -> Result<Confirmation> {
        let position = match batch.is_empty() {
            true => self.log.barrier()?,
            false => match self.engine.write(batch, budget) {
                Ok(LogPosition(position)) => position,
                Err(failure) => return Err(self.check_serving().err().unwrap_or(failure)),
            },
        };
        Ok(self.confirmation(position))
    }

    pub fn takes_intents(&self) -> bool {
        !self.is_leaving.load(Ordering::SeqCst) && self.check_serving().is_ok()
    }

    /// Takes no more intents, and gives the open ones some time. The next owner would write their rows again.
    pub fn drain_intents(&self, time: Duration) {
        self.is_leaving.store(true, Ordering::SeqCst);
        self.await_intents(time);
    }

    /// Returns whether the intents that are open now are finished in time.
    fn await_intents(&self, time: Duration) -> bool {
        let (end, began) = (self.log.end(), Instant::now());
        while self.log.has_intents_before(end) && began.elapsed() < time {
            std::thread::sleep(Duration::from_millis(5));
        }
        !self.log.has_intents_before(end)
    }

    /// First waits for the logged batches that the shard has yet to finish, which would bring rows back after the cut.
    pub fn allow_cut(&self, ticket: &CutTicket) -> Result<()> {
        if !self.await_intents(self.log.patience()) {
            return Err(no_owner(format_args!("{} has yet to finish a logged batch", self.id())));
        }
        self.allowed_cuts.lock().allow(ticket, self.engine.now())
    }

    /// Fails if a later cut has overtaken this one. Returns whether the shard has been here for long enough to know.
    pub fn check_cut(&self, ticket: &CutTicket) -> Result<bool> {
        let now = self.engine.now();
        self.allowed_cuts.lock().check(ticket, now)?;
        // A clock that has been set back since must not keep cuts out.
        Ok(self.opened_at > now || !ticket.began_well_before(self.opened_at))
    }

    /// Makes a cut and publishes it, if it is allowed. Returns whether it was.
    pub fn cut_once(&self, ticket: &CutTicket, make: impl FnOnce() -> Result<()>) -> Result<bool> {
        let is_made = self.allowed_cuts.lock().make_once(ticket, make)?;
        is_made.then(|| self.engine.publish()).transpose().map(|_| is_made)
    }

    pub fn confirmation(&self, position: u64) -> Confirmation {
        Confirmation { log: self.log.clone(), position, deadline: self.log.deadline() }
    }

    /// Call this after a read of one token or of any, and pass the result to [`Self::vouch`].
    #[inline]
    pub fn seen_by(&self, token: Option<i64>, is_serial: bool) -> Result<u64> {
        if is_serial { self.log.barrier() } else { Ok(self.log.seen_by(token)) }
    }

    /// Succeeds if all that a read has seen is confirmed, and no other node had a later write.
    #[inline]
    pub fn vouch(&self, seen: u64, budget: Budget) -> Result<()> {
        if seen > self.log.synced() {
            if !budget.may_block {
                return Err(error::would_block());
            }
            budget.step_aside(Delay::Wait)?;
            self.log.sync(seen).map_err(|failure| match is_in_doubt(&failure) {
                true => no_owner(format_args!("the latest writes to {} are not confirmed", self.id())),
                false => failure,
            })?;
        }
        self.log.check_lease()
    }
}
