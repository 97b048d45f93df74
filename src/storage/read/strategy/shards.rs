//! Reads the shards of one node as if they were one engine. Each has a range of tokens to itself.
//!
//! Every row comes with a *merge key*, by which the coordinator of the query merges the rows of all nodes.
//!
//! | order | the shards are |
//! |---|---|
//! | by partition | read one after the other, and the merge key is the partition's token or its place in the list |
//! | by clustering key | searched together: the one whose frontier has the best entry takes the next step |
//! | any that keeps the best N rows | each asked for their best N |
//!
//! So the latest rows of a node open only the blocks that one frontier over all its SSTables would.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Continue};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use super::by_clustering::sort_order;
use super::top_n::TopN;
use crate::error::Result;
use crate::storage::read::found::{Bookmark, Found};
use crate::storage::read::output::{Output, Sink};
use crate::storage::read::reader::{PartitionState, Reader};
use crate::storage::read::search::{Search, partition_tie, rank_tie, token_tie};
use crate::storage::read::{self, Order, Outcome, Partitions, Read, ReadStats};
use crate::storage::row::PartitionKey;
use crate::storage::view::TableView;
use crate::types::Key;

/// A search that finds no row gives a bound after so many steps, and then ever more seldom. Other nodes' rows may fill
/// the limit meanwhile.
const STEPS_TO_BOUND: RangeInclusive<u32> = 32..=4096;

/// One shard's part in a read.
pub struct ShardRead {
    pub view: Arc<TableView>,
    pub tokens: RangeInclusive<i64>,
    pub stats: ReadStats,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy)]
pub enum MergeStep<'a> {
    /// A row, with its merge key.
    Row(&'a [u8], Found<'a>),
    /// No later row has a lesser merge key, and it may take long to find the next.
    Bound(&'a [u8]),
}

pub type MergeSink<'s> = &'s mut dyn FnMut(MergeStep) -> Result<ControlFlow<()>>;

/// Makes the merge keys of one read.
pub struct MergeOrder<'a> {
    read: &'a Read<'a>,
    ranks: HashMap<&'a PartitionKey, usize>,
    after: Option<Bookmark>,
}

impl<'a> MergeOrder<'a> {
    pub fn new(read: &'a Read<'a>) -> Result<Self> {
        let listed = if let Partitions::Listed(keys) = read.partitions { keys } else { &[] };
        Ok(Self {
            read,
            ranks: listed.iter().zip(0..).collect(),
            after: read.after.map(Bookmark::decode).transpose()?,
        })
    }

    /// Whether a row costs a search of its own, so that one which is not needed should not be asked for.
    pub fn is_searched(&self) -> bool {
        let has_static_rows = self.read.static_rows
            && !self.ranks.is_empty()
            && self.read.table.columns.iter().any(|column| column.is_static());
        matches!(self.read.order, Order::Clustering { .. })
            && self.read.per_partition_limit.is_none()
            && !has_static_rows
    }

    /// A lower bound on the merge keys of a shard's rows, or `None` if earlier pages have had them all.
    pub fn bound(&self, tokens: &RangeInclusive<i64>) -> Option<Key> {
        match (self.read.order, &self.read.partitions, &self.after) {
            (Order::Partition { .. }, Partitions::Tokens(_), Some(after))
                if *tokens.end() < after.partition.token() =>
            {
                None
            }
            (Order::Partition { .. }, Partitions::Tokens(_), _) => {
                Some(Key::from_slice(&token_tie(*tokens.start())))
            }
            _ => Some(Key::new()),
        }
    }

    fn tie(&self, partition: &PartitionKey) -> Key {
        self.ranks.get(partition).map_or_else(|| partition_tie(partition), |rank| rank_tie(*rank))
    }

    fn key(&self, found: &Found) -> Key {
        match self.read.order {
            Order::Partition { .. } => self.tie(found.partition),
            // A partition with only statics has a null clustering key, which sorts before all others.
            Order::Clustering { reversed, columns } => sort_order(self.read, reversed, columns)
                .row_key(found.key().unwrap_or(&[0]), &self.tie(found.partition)),
            Order::Value(_) => found.sort_key.into(),
        }
    }

    /// The place of the bookmark's partition in the list.
    fn resumed_rank(&self) -> Result<Option<usize>> {
        let rank = |after: &Bookmark| self.ranks.get(&after.partition).copied().ok_or_else(Bookmark::foreign);
        self.after.as_ref().map(rank).transpose()
    }
}

/// Gives the sink up to `read.limit` rows. The read must have no offset.
pub fn run(shards: &mut [ShardRead], read: &Read, sink: MergeSink) -> Result<()> {
    debug_assert_eq!(read.offset, 0);
    let order = MergeOrder::new(read)?;
    match read.order {
        Order::Partition { .. } => one_after_the_other(shards, &order, sink),
        Order::Clustering { reversed, columns } if order.is_searched() => {
            search_together(shards, &order, (reversed, columns), sink)
        }
        _ => best_of_each(shards, &order, sink),
    }
}

impl ShardRead {
    fn run(&mut self, read: &Read, sink: &mut dyn FnMut(Found) -> Result<ControlFlow<()>>) -> Result<()> {
        self.outcome = Some(read::run(&self.view, read, false, &mut self.stats, Sink::Rows(sink))?);
        // A list of partitions may come back to a shard.
        self.stats.sstables_read = self.stats.sstables_read.min(self.stats.sstables_total);
        Ok(())
    }
}

fn one_after_the_other(shards: &mut [ShardRead], order: &MergeOrder, sink: MergeSink) -> Result<()> {
    let (read, mut parts) = (order.read, Vec::new());
    match &read.partitions {
        Partitions::Tokens(wanted) => {
            for (at, ShardRead { tokens, .. }) in shards.iter().enumerate() {
                let own = *wanted.start().max(tokens.start())..=*wanted.end().min(tokens.end());
                parts.extend(order.bound(tokens).map(|bound| (at, Partitions::Tokens(own), Some(bound))));
            }
        }
        Partitions::Listed(keys) => {
            let shard_of =
                |key: &PartitionKey| shards.iter().position(|shard| shard.tokens.contains(&key.token()));
            let runs = keys[order.resumed_rank()?.unwrap_or(0)..].chunk_by(|a, b| shard_of(a) == shard_of(b));
            parts.extend(runs.filter_map(|run| Some((shard_of(&run[0])?, Partitions::Listed(run), None))));
        }
    }
    let (mut left, mut flow) = (read.limit, Continue(()));
    for (at, partitions, bound) in parts {
        if left == 0
            || flow.is_break()
            || bound.map(|it| sink(MergeStep::Bound(&it))).transpose()?.is_some_and(|it| it.is_break())
        {
            break;
        }
        let is_resumed = order.after.as_ref().is_some_and(|after| match &partitions {
            Partitions::Listed(keys) => keys[0] == after.partition,
            Partitions::Tokens(_) => shards[at].tokens.contains(&after.partition.token()),
        });
        let part = Read { partitions, limit: left, after: read.after.filter(|_| is_resumed), ..read.clone() };
        shards[at].run(&part, &mut |found| {
            left -= 1;
            flow = sink(MergeStep::Row(&order.key(&found), found))?;
            Ok(flow)
        })?;
    }
    Ok(())
}

fn search_together(
    shards: &mut [ShardRead],
    order: &MergeOrder,
    (reversed, columns): (bool, usize),
    sink: MergeSink,
) -> Result<()> {
    let (read, mut searches, mut outcomes) = (order.read, Vec::new(), Vec::new());
    if let Partitions::Listed(_) = read.partitions {
        order.resumed_rank()?;
    }
    let resume = order
        .after
        .as_ref()
        .map(|after| (after.key.clone().unwrap_or_default(), order.tie(&after.partition)));
    for ShardRead { view, tokens, stats, outcome } in shards {
        let mut search = Search::new(Reader::new(view, read, stats));
        search.restart(sort_order(read, reversed, columns), resume.clone());
        match read.partitions {
            Partitions::Tokens(_) => search.add_table()?,
            Partitions::Listed(keys) => {
                for key in keys.iter().filter(|key| tokens.contains(&key.token())) {
                    search.add_partition(Rc::new(PartitionState::new(key.clone(), order.tie(key))))?;
                }
            }
        }
        searches.push(search);
        outcomes.push((outcome, 0));
    }
    // No node is taken whole, so nothing reaches this.
    let (unused, mut left) = (&mut Output::unlimited(Sink::Count), read.limit);
    let (mut fruitless, mut bound_due) = (0, *STEPS_TO_BOUND.start());
    while left > 0 {
        let bounds =
            searches.iter().enumerate().filter_map(|(at, search)| Some((&search.frontier.best()?.key, at)));
        let Some((bound, best)) = bounds.min() else { break };
        fruitless += 1;
        if fruitless > bound_due {
            (fruitless, bound_due) = (0, (2 * bound_due).min(*STEPS_TO_BOUND.end()));
            if sink(MergeStep::Bound(bound))?.is_break() {
                break;
            }
        }
        let search = &mut searches[best];
        if let Some(partition) = search.step(unused)? {
            let found = search.found(&partition);
            (outcomes[best].1, fruitless) = (outcomes[best].1 + 1, 0);
            left = if sink(MergeStep::Row(&order.key(&found), found))?.is_break() { 0 } else { left - 1 };
        }
        if left > 0 {
            search.settle()?;
        }
    }
    for (search, (outcome, returned)) in searches.into_iter().zip(outcomes) {
        *outcome = Some(Outcome::of(search, 0, returned));
    }
    Ok(())
}

/// Each shard gets the whole list of partitions, since their places in it are part of the order.
fn best_of_each(shards: &mut [ShardRead], order: &MergeOrder, sink: MergeSink) -> Result<()> {
    let (read, sink) = (order.read, &mut |found: Found| sink(MergeStep::Row(found.sort_key, found)));
    let mut output = Output { left: read.limit, ..Output::unlimited(Sink::Rows(sink)) };
    let mut top = TopN::new(None, &output, read.budget);
    for shard in shards {
        shard.run(read, &mut |found| top.offer(order.key(&found), found).map(Continue))?;
    }
    top.emit(read.table, &mut output)
}
