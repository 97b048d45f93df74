//! Reads rows in order from any number of shards.
//!
//! Each node reads its own shards as one. Another node sends its rows in *chunks*, and then waits until it is asked for
//! more. The coordinator asks only the node whose next row could be the best, and at first for few rows. So the latest N
//! rows cost about N, however many shards there are.
//!
//! ```text
//! chunk's rows = (merge key: bytes | row: bytes) …
//! ```
//!
//! Every node vouches for its rows when the read ends, and the read fails if one cannot.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::origin::Statement;
use super::spec::ReadSpec;
use super::task::{Envelope, Task, repeatable, scatter};
use crate::cluster::{self, Call, Cluster, Incoming, Route, Shard, ShardId};
use crate::env;
use crate::error::{self, Detail, ErrorKind, Result};
use crate::query::Context;
use crate::query::context::Reach;
use crate::storage::{
    ColumnBatch, Decoder, Delay, Encoder, Engine, Found, MergeOrder, MergeStep, OwnedRow, Partitions, Read,
    ReadStats,
};

/// The name of this kind of call, beside those of tasks.
pub const ROWS: &str = "rows";
const CHUNK_BYTES: usize = 256 << 10;
/// How long a read that has no time limit waits to be asked for more.
const PAUSE_MAX: Duration = Duration::from_secs(3600);
const FIRST_CHUNK_ROWS_MAX: u64 = 1024;

type Sink<'s> = &'s mut dyn FnMut(Found) -> Result<ControlFlow<()>>;

#[derive(Serialize, Deserialize)]
struct Chunk {
    rows: Bytes,
    /// No later row has a lesser merge key.
    bound: Option<Bytes>,
    /// The last chunk has these.
    stats: Option<ReadStats>,
}

/// The shards that may have some of these partitions, in order.
pub fn shards_of(cluster: &Cluster, partitions: &Partitions) -> Vec<ShardId> {
    let mut shards: Vec<_> = match partitions {
        Partitions::Listed(keys) => keys.iter().map(|key| cluster.ring.shard_of(key.token())).collect(),
        Partitions::Tokens(tokens) => cluster.ring.shards_of(tokens).collect(),
    };
    shards.sort_unstable();
    shards.dedup();
    shards
}

/// Does `work` if one engine of this node has all the rows of a read. Returns `None` otherwise.
#[inline]
pub fn in_one_engine<T>(
    context: &Context,
    read: &Read,
    work: impl FnOnce(&Engine) -> Result<T>,
) -> Result<Option<T>> {
    let Reach::Cluster { cluster, is_serial } = context.reach else {
        return work(context.engine()).map(Some);
    };
    let (id, token) = match &read.partitions {
        Partitions::Listed([only]) => (cluster.ring.shard_of(only.token()), Some(only.token())),
        several if let [id] = shards_of(cluster, several)[..] => (id, None),
        _ => return Ok(None),
    };
    let done = cluster.with_serving(id, |shard| {
        let outcome =
            work(&shard.engine).map_err(|failure| shard.check_serving().err().unwrap_or(failure))?;
        // A barrier always has to be waited for.
        if is_serial {
            context.require_blocking()?;
        }
        shard.vouch(shard.seen_by(token, is_serial)?, read.budget).map(|()| outcome)
    });
    done.transpose()
}

/// See [`Engine::read`]. The read's filter must be that of the statement, and without one it must have none.
#[inline]
pub fn read(
    context: &Context,
    statement: Option<Statement>,
    read: &Read,
    stats: &mut ReadStats,
    sink: Sink,
) -> Result<()> {
    match in_one_engine(context, read, |engine| engine.read(read, stats, sink))? {
        Some(()) => Ok(()),
        None => read_spread(context, statement, read, stats, sink),
    }
}

/// See [`Engine::read_batches`].
pub fn read_batches(
    context: &Context,
    statement: Option<Statement>,
    read: &Read,
    stats: &mut ReadStats,
    sink: &mut dyn FnMut(ColumnBatch) -> Result<ControlFlow<()>>,
) -> Result<()> {
    match in_one_engine(context, read, |engine| engine.read_batches(read, stats, sink))? {
        Some(()) => Ok(()),
        None => read_spread(context, statement, read, stats, &mut |found| sink(found.into())),
    }
}

#[derive(Serialize, Deserialize)]
pub struct Count(pub ReadSpec);

impl Task for Count {
    const NAME: &'static str = "Count";
    type Output = u64;
}

/// See [`Engine::count`].
pub fn count(
    context: &Context,
    statement: Option<Statement>,
    read: &Read,
    stats: &mut ReadStats,
) -> Result<u64> {
    if let Some(count) = in_one_engine(context, read, |engine| engine.count(read, stats))? {
        return Ok(count);
    }
    let context = &Context { budget: read.budget, ..*context };
    let (task, mut total) = (Count(ReadSpec::of(read)), 0u64);
    let whole = read.with_skipped_rows();
    let shards = context.cluster().map(|cluster| shards_of(cluster, &read.partitions)).unwrap_or_default();
    let run = |_: &Count, context: &Context, stats: &mut ReadStats| context.engine().count(&whole, stats);
    let take = |count| {
        total += count;
        Ok(())
    };
    scatter(context, statement, shards.into_iter().map(|shard| (shard, &task)), stats, run, take)?;
    Ok(total.saturating_sub(read.offset).min(read.limit))
}

/// The rows of another node.
struct Stream {
    address: SocketAddr,
    shards: Vec<ShardId>,
    call: Option<Call>,
    /// Whether a chunk has been asked for, and has not come.
    is_asked: bool,
    rows: Bytes,
    /// A lower bound on the merge keys of the rows after those.
    bound: Bytes,
    given: u64,
    /// It has these once it has ended.
    stats: Option<ReadStats>,
}

impl Stream {
    /// The merge key of the next row, or a bound on it.
    fn head(&self) -> Option<&[u8]> {
        Decoder(&self.rows).bytes().ok().or(self.stats.is_none().then_some(&self.bound))
    }
}

struct Merge<'a, 's> {
    context: &'a Context<'a>,
    cluster: &'a Cluster,
    read: &'a Read<'a>,
    /// Begins the call to a node for these shards, and for a first chunk of this many rows.
    begin: &'a dyn Fn(SocketAddr, &[ShardId], u64) -> Call,
    streams: Vec<Stream>,
    /// Among how many nodes the rows that are left are thought to be spread.
    spread: u64,
    skip: u64,
    /// With those to skip.
    left: u64,
    row: OwnedRow,
    sink: Sink<'s>,
}

impl Merge<'_, '_> {
    fn emit(&mut self, found: Found) -> Result<()> {
        Self::count_and_emit((&mut self.skip, &mut self.left), self.sink, found)
    }

    fn count_and_emit((skip, left): (&mut u64, &mut u64), sink: Sink, found: Found) -> Result<()> {
        *left -= 1;
        match skip.checked_sub(1) {
            Some(fewer) => *skip = fewer,
            None if sink(found)?.is_break() => *left = 0,
            None => {}
        }
        Ok(())
    }

    /// Asks for as many rows as the node has given, but for no more than its share of those that are left.
    fn ask(&mut self, index: usize) {
        let (stream, share) = (&mut self.streams[index], self.left.div_ceil(self.spread));
        let first = if self.spread > 1 { share.div_ceil(4) } else { share };
        let rows = stream.given.max(first.min(FIRST_CHUNK_ROWS_MAX)).min(share);
        match &stream.call {
            None => stream.call = Some((self.begin)(stream.address, &stream.shards, rows)),
            Some(call) => call.send(cluster::encode(&rows)),
        }
        stream.is_asked = true;
    }

    fn receive(&mut self, index: usize) -> Result<()> {
        let stream = &mut self.streams[index];
        let call = stream.call.as_mut().expect("it has been asked");
        let Chunk { rows, bound, stats } =
            self.cluster.await_answer(call, stream.shards[0], self.read.budget).map_err(repeatable)?;
        (stream.rows, stream.stats, stream.is_asked) = (rows, stats, false);
        stream.bound = bound.unwrap_or(stream.bound.clone());
        Ok(())
    }

    /// Emits the other nodes' rows that come before a merge key, or all of them.
    fn emit_before(&mut self, key: Option<&[u8]>) -> Result<()> {
        while self.left > 0 {
            let heads =
                self.streams.iter().enumerate().filter_map(|(index, stream)| Some((stream.head()?, index)));
            let Some((_, index)) = heads.min().filter(|(head, _)| key.is_none_or(|key| *head < key)) else {
                break;
            };
            if self.streams[index].rows.is_empty() {
                if !self.streams[index].is_asked {
                    self.ask(index);
                }
                self.receive(index)?;
                continue;
            }
            self.context.charge(2)?;
            let stream = &mut self.streams[index];
            let (rows, undecodable) =
                (stream.rows.clone(), |_| error::new(ErrorKind::Internal, "a row cannot be decoded"));
            let mut input = Decoder(&rows);
            let (key, row) = (input.bytes().map_err(undecodable)?, input.bytes().map_err(undecodable)?);
            (stream.rows, stream.given) = (rows.slice_ref(input.0), stream.given + 1);
            if *stream.bound < *key {
                stream.bound = rows.slice_ref(key);
            }
            let found = self.row.decode(self.read.table, row).map_err(undecodable)?;
            Self::count_and_emit((&mut self.skip, &mut self.left), self.sink, found)?;
        }
        Ok(())
    }

    /// Asks the nodes to end their reads. One that is busy with a chunk ends after that.
    fn stop(&self) {
        let open = self
            .streams
            .iter()
            .filter(|stream| stream.stats.is_none())
            .filter_map(|stream| stream.call.as_ref());
        open.for_each(|call| call.send(cluster::encode(&0u64)));
    }

    fn finish(mut self, stats: &mut ReadStats) -> Result<()> {
        // A node that was never asked has had no part in the answer.
        self.streams.retain(|stream| stream.call.is_some());
        for index in 0..self.streams.len() {
            while self.streams[index].stats.is_none() {
                self.receive(index)?;
            }
        }
        self.streams
            .into_iter()
            .for_each(|stream| stats.absorb_from(stream.address, stream.stats.unwrap_or_default()));
        Ok(())
    }
}

#[inline(never)]
fn read_spread(
    context: &Context,
    statement: Option<Statement>,
    read: &Read,
    stats: &mut ReadStats,
    sink: Sink,
) -> Result<()> {
    let Reach::Cluster { cluster, is_serial } = context.reach else {
        unreachable!("one engine has all other rows")
    };
    context.require_blocking()?;
    let whole = read.with_skipped_rows();
    let (order, mut here, mut there) = (MergeOrder::new(&whole)?, Vec::new(), BTreeMap::<_, Stream>::new());
    for id in shards_of(cluster, &read.partitions).into_iter().filter(|_| read.limit > 0) {
        let Some(bound) = order.bound(&cluster.ring.tokens(id)) else { continue };
        match cluster.route(id)? {
            Route::Here(shard) => here.push(shard),
            Route::There(address) => {
                let (shards, call, is_asked, rows, given, stats) = Default::default();
                let bound = Bytes::copy_from_slice(&bound);
                there
                    .entry(address)
                    .or_insert(Stream { address, shards, call, is_asked, rows, bound, given, stats })
                    .shards
                    .push(id);
            }
        }
    }
    let (blank, with_budget) = (stats.blank(), Context { budget: read.budget, ..*context });
    let begin = |address, shards: &[ShardId], rows: u64| {
        let task = cluster::encode(&(ReadSpec::of(&whole), rows));
        let envelope =
            Envelope { shards: shards.into(), task, ..Envelope::new(&with_budget, ROWS, statement, &blank) };
        cluster.call_with_query(address, context.schema.revision, cluster::encode(&envelope))
    };
    let nodes = there.len() + usize::from(!here.is_empty());
    let mut merge = Merge {
        context,
        cluster,
        read,
        begin: &begin,
        streams: there.into_values().collect(),
        spread: if order.is_searched() { nodes as u64 } else { 1 },
        skip: read.offset,
        left: whole.limit,
        row: OwnedRow::default(),
        sink,
    };
    // The nodes that could have the first row all start at once.
    for index in 0..merge.streams.len() {
        if merge.streams[index].bound.is_empty() {
            merge.ask(index);
        }
    }
    let mut own = blank.clone();
    read_here(cluster, &here, &whole, &mut own, &mut |step| {
        let (MergeStep::Row(key, _) | MergeStep::Bound(key)) = step;
        merge.emit_before(Some(key))?;
        if let (MergeStep::Row(_, found), 1..) = (step, merge.left) {
            merge.emit(found)?;
        }
        Ok(if merge.left == 0 { Break(()) } else { Continue(()) })
    })?;
    merge.emit_before(None)?;
    merge.stop();
    vouch(&here, read, is_serial)?;
    cluster
        .address()
        .filter(|_| !here.is_empty())
        .into_iter()
        .zip([own])
        .for_each(|(node, own)| stats.absorb_from(node, own));
    merge.finish(stats)
}

fn read_here(
    cluster: &Cluster,
    shards: &[Arc<Shard>],
    read: &Read,
    stats: &mut ReadStats,
    sink: crate::storage::MergeSink,
) -> Result<()> {
    let engines = Vec::from_iter(shards.iter().map(|shard| (&shard.engine, cluster.ring.tokens(shard.id()))));
    Engine::read_shards(&engines, read, stats, sink)
        .map_err(|failure| shards.iter().try_for_each(|shard| shard.check_serving()).err().unwrap_or(failure))
}

fn vouch(shards: &[Arc<Shard>], read: &Read, is_serial: bool) -> Result<()> {
    let token = read.partitions.only_token();
    let seen = shards.iter().map(|shard| shard.seen_by(token, is_serial)).collect::<Result<Vec<_>>>()?;
    shards.iter().zip(seen).try_for_each(|(shard, seen)| shard.vouch(seen, read.budget))
}

/// The other node's side of a read. Returns the last chunk.
pub fn serve_rows(
    cluster: &Cluster,
    envelope: &Envelope,
    (read, mut wanted): (&Read, u64),
    mut stats: ReadStats,
    call: &mut Incoming,
) -> Result<Bytes> {
    let shards = envelope.shards.iter().map(|id| cluster.serving(*id)).collect::<Result<Vec<_>>>()?;
    let (mut rows, mut row, mut left, mut is_first) = (Vec::new(), Vec::new(), read.limit, true);
    let mut has_sent = false;
    let outcome = read_here(cluster, &shards, read, &mut stats, &mut |step| {
        let bound = match (step, std::mem::take(&mut is_first)) {
            // The coordinator has asked because it has come to that bound.
            (MergeStep::Bound(_), true) => return Ok(Continue(())),
            (MergeStep::Bound(bound), false) => Some(Bytes::copy_from_slice(bound)),
            (MergeStep::Row(key, found), _) => {
                row.clear();
                OwnedRow::encode(found, &mut row);
                rows.put_bytes(key);
                rows.put_bytes(&row);
                (left, wanted) = (left - 1, wanted.saturating_sub(1));
                if left == 0 || (wanted > 0 && rows.len() < CHUNK_BYTES) {
                    return Ok(Continue(()));
                }
                None
            }
        };
        call.send(cluster::encode_outcome(Ok(Chunk {
            rows: std::mem::take(&mut rows).into(),
            bound,
            stats: None,
        })));
        read.budget.step_aside(Delay::Wait)?;
        has_sent = true;
        // A coordinator that hangs must not keep this thread and its memtables for ever.
        let patience =
            read.budget.deadline.map_or(PAUSE_MAX, |it| it.saturating_duration_since(Instant::now()));
        let late = || {
            error::new(
                ErrorKind::Timeout,
                "the query ran past its time limit; narrow it, or raise query_timeout",
            )
        };
        let asked = env::block_on(call.receive(), patience).ok_or_else(late)?;
        wanted = asked.map_or(Ok(0), |asked| cluster::decode(&asked))?;
        Ok(if wanted == 0 { Break(()) } else { Continue(()) })
    });
    // This node would wait for memory and begin again, and so send its rows twice. The coordinator must begin again.
    if has_sent && outcome.as_ref().is_err_and(|it| matches!(error::detail(it), Detail::NeedsMemory(_))) {
        return Err(cluster::no_owner("others hold the memory that query_memory allows on a shard's owner"));
    }
    outcome?;
    vouch(&shards, read, envelope.is_serial)?;
    Ok(cluster::encode_outcome(Ok(Chunk { rows: rows.into(), bound: None, stats: Some(stats) })))
}
