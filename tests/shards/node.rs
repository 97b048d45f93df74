//! One claim of the shard by one machine. It uses a real [`Shard`] as the server does, to keep a list in each partition.

use std::ops::ControlFlow;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crossbeam_utils::sync::Parker;
use lastn::Result;
use lastn::unstable::cluster::{Claim, Confirmation, Host, Shard, ShardId, Surroundings};
use lastn::unstable::env::{Clock, Env, SimDisk, UnixMicros};
use lastn::unstable::schema::{Schema, Table};
use lastn::unstable::storage::*;
use lastn::unstable::types::integer;
use parking_lot::Mutex;

use crate::harness::{self, START, partition, point};
use crate::history::{Answer, Request};
use crate::link::Link;
use crate::world::Sabotage;

/// A group of one write fits in a record, and larger ones go in pieces.
const RECORD_BYTES_MAX: usize = 100;

static TABLE: LazyLock<Table> = LazyLock::new(|| harness::series(1));
static SCHEMA: LazyLock<Arc<Schema>> =
    LazyLock::new(|| harness::Store::new(harness::options(Sizes::default()), &TABLE).engine.schema());

struct OneSchema;

impl Surroundings for OneSchema {
    fn schema(&self, _: u64) -> Result<Arc<Schema>> {
        Ok(SCHEMA.clone())
    }

    fn follow_time(&self, _: UnixMicros) {}

    fn time(&self) -> UnixMicros {
        START.micros()
    }
}

pub struct Node {
    pub shard: Shard,
    pub link: Arc<Link>,
    waiting: Mutex<Vec<Waiting>>,
    _engines: EngineGroup,
}

/// A request whose answer stands once the log has confirmed a position.
struct Waiting {
    number: usize,
    position: Position,
    answer: Answer,
}

enum Position {
    Seen(u64),
    Written(Confirmation),
}

impl Node {
    pub fn open(link: Arc<Link>, claim: Claim) -> Result<Self> {
        let archive = Some(ArchiveOptions::new(link.clone(), ArchiveRole::Writer));
        let sizes = Sizes { reserve_bytes: 0, ..Sizes::default() };
        let options = EngineOptions { archive, cache_bytes: 64 << 10, ..harness::options(sizes) };
        let env = Env { disk: Arc::new(SimDisk::default()), clock: link.clone() };
        let engines = EngineGroup::new(&env, Path::new("/shards"), &options, 1)?;
        let host = Arc::new(Host {
            broker: link.clone(),
            clock: link.clone(),
            generation: 1,
            // Nothing may wait, since the whole world has one thread.
            patience: Duration::ZERO,
            record_bytes_max: RECORD_BYTES_MAX,
            sender: Parker::new().unparker().clone(),
        });
        let shard = Shard::open((&host, &engines), ShardId(0), claim, &OneSchema)?;
        Ok(Self { shard, link, waiting: Mutex::default(), _engines: engines })
    }

    pub fn send(&self) {
        self.shard.send(&OneSchema);
    }

    pub fn list(&self, number: usize) -> Result<Vec<usize>> {
        let (keys, slices, mut list) = ([partition(number as i32)], [Slice::all()], Vec::new());
        let read = Read::new(&TABLE, Partitions::Listed(&keys), &slices, START);
        self.shard.engine.read(&read, &mut ReadStats::default(), &mut |found| {
            list.extend(found.single(&TABLE.columns[2]).and_then(integer).map(|it| it as usize));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(list)
    }

    /// Returns `None` if the answer must wait for the log.
    pub fn ask(&self, number: usize, partition: usize, request: Request) -> Option<Answer> {
        match (self.link.world.sabotage, request) {
            (Some(Sabotage::EndlessLease), Request::Read) => {
                return self.list(partition).ok().map(Answer::Found);
            }
            (Some(Sabotage::HastyReads), Request::Read) if self.shard.check_serving().is_ok() => {
                return self.list(partition).ok().map(Answer::Found);
            }
            _ => {}
        }
        let Ok(waiting) = self.begin(number, partition, request) else { return Some(Answer::Refused) };
        self.waiting.lock().push(waiting);
        None
    }

    fn begin(&self, number: usize, partition_number: usize, request: Request) -> Result<Waiting> {
        self.shard.check_serving()?;
        let (list, key, mut batch) =
            (self.list(partition_number)?, partition(partition_number as i32), Batch::default());
        let Request::Append(length) = request else {
            let seen = self.shard.seen_by(Some(key.token()), matches!(request, Request::SerialRead))?;
            return Ok(Waiting { number, position: Position::Seen(seen), answer: Answer::Found(list) });
        };
        if length.is_none_or(|length| length == list.len()) {
            // The table has its greatest key first. Two writes to one place in the list would both be seen.
            let place = -((list.len() << 16 | number) as i64);
            let stamp = Stamp::live(WriteTime(self.link.now().0), 0, START);
            batch.put_row(TABLE.id, &key, &point(&TABLE, place, number as i64, stamp));
        }
        let position = Position::Written(self.shard.write(&batch, Budget::UNLIMITED)?);
        Ok(Waiting {
            number,
            position,
            answer: if batch.is_empty() { Answer::Found(list) } else { Answer::Applied },
        })
    }

    /// The answers that are due, each with the number of its request.
    pub fn settle(&self) -> Vec<(usize, Answer)> {
        let is_due = |waiting: &mut Waiting| match &mut waiting.position {
            Position::Seen(seen) => self.shard.vouch(*seen, Budget::INLINE).is_ok(),
            Position::Written(confirmation) => {
                matches!(
                    Pin::new(confirmation).poll(&mut Context::from_waker(Waker::noop())),
                    Poll::Ready(Ok(()))
                )
            }
        };
        self.waiting.lock().extract_if(.., is_due).map(|waiting| (waiting.number, waiting.answer)).collect()
    }
}
