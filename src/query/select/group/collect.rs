//! Adds the rows of a read to a table of groups.
//!
//! In a cluster, each shard groups its own rows, and sends the states of their aggregates. Shards are ranges of tokens, so
//! merging those in order is like adding the rows in order. Where that would change a result:
//!
//! | the aggregates | are computed |
//! |---|---|
//! | of one group that depend on the order, such as a sum of floats | by passing the states from shard to shard |
//! | of many groups whose states do not merge, such as `sum(DISTINCT …)` | by the coordinator, from the rows |

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow::Continue;

use serde::{Deserialize, Serialize};

use super::Strategy;
use super::aggregation::{Aggregation, GroupInput};
use super::table::{GroupTable, PartialGroup, Refusal};
use crate::cluster::{Cluster, ShardId};
use crate::error::{self, Error, Result, SentError, invalid};
use crate::query::expression::{Record, Scope};
use crate::query::function::Aggregator;
use crate::query::select::Select;
use crate::query::select::sent::SelectTask;
use crate::query::shards::{self, ReadSpec, Task};
use crate::storage::{AggregateInput, ColumnBatch, Engine, Order, PartitionKey, Partitions, Read, ReadStats};

/// Why a table could not take all the rows, if a narrower read would help.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Overflow {
    Groups,
    Memory,
}

pub struct Collector<'a> {
    select: &'a Select,
    aggregation: &'a Aggregation<'a>,
    /// The groups up to this key are left out.
    after: Option<&'a [u8]>,
    most_groups: u64,
    is_one_group: bool,
    pub overflow: Cell<Option<Overflow>>,
}

impl<'a> Collector<'a> {
    pub fn new(
        select: &'a Select,
        aggregation: &'a Aggregation<'a>,
        after: Option<&'a [u8]>,
        most_groups: u64,
    ) -> Self {
        let is_one_group = aggregation.grouping.strategy == Strategy::All;
        Self { select, aggregation, after, most_groups, is_one_group, overflow: Cell::new(None) }
    }

    /// Empties the table. Without GROUP BY, there is a group even if there are no rows.
    pub fn begin(&self, table: &mut GroupTable) -> Result<()> {
        table.clear();
        if self.is_one_group {
            table.find_or_begin(self.aggregation, (&Record::Computed(&[]), None), None)?;
        }
        Ok(())
    }

    fn any_aggregate(&self, has: impl Fn(&Aggregator) -> bool) -> bool {
        self.aggregation.grouping.aggregates.iter().any(|call| has(&call.aggregator))
    }

    fn needs_order(&self) -> bool {
        self.any_aggregate(if self.is_one_group {
            Aggregator::needs_cassandras_order
        } else {
            Aggregator::needs_order
        })
    }

    #[inline(always)]
    pub fn add_row(
        &self,
        table: &mut GroupTable,
        row: Record,
        partition: Option<&PartitionKey>,
    ) -> Result<()> {
        self.add(table, (&row, partition), GroupInput::Row(row))
    }

    #[inline(always)]
    fn add(
        &self,
        table: &mut GroupTable,
        row: (&Record, Option<&PartitionKey>),
        input: GroupInput,
    ) -> Result<()> {
        let group = if self.is_one_group {
            Ok(Some(0))
        } else {
            table.find_or_begin(self.aggregation, row, self.after)
        };
        let added =
            group.and_then(|group| group.map_or(Ok(()), |group| table.add(self.aggregation, group, input)));
        self.check(added, table)
    }

    #[inline(always)]
    fn check(&self, added: Result<(), Refusal>, table: &GroupTable) -> Result<()> {
        match added {
            Ok(()) if table.len() as u64 <= self.most_groups => Ok(()),
            Ok(()) => Err(self.overflowed(Some(Overflow::Groups), invalid("the window has too many groups"))),
            Err(refusal) => Err(self.overflowed(
                matches!(refusal, Refusal::Memory(_)).then_some(Overflow::Memory),
                refusal.into(),
            )),
        }
    }

    #[cold]
    fn overflowed(&self, overflow: Option<Overflow>, failure: Error) -> Error {
        self.overflow.set(overflow);
        failure
    }

    #[inline]
    fn add_batch(&self, table: &mut GroupTable, batch: ColumnBatch) -> Result<()> {
        if self.is_one_group {
            return Ok(table.add(self.aggregation, 0, GroupInput::Batch(&batch))?);
        }
        self.aggregation.scope.context.charge(batch.row_count())?;
        batch.try_for_each(|found| {
            self.add_row(table, Record::Stored(found, self.aggregation.table), Some(found.partition()))
        })
    }

    /// Adds the rows of a read to a table that has just [begun](Self::begin).
    pub fn add_stored(&self, table: &mut GroupTable, read: &Read, stats: &mut ReadStats) -> Result<()> {
        let context = self.aggregation.scope.context;
        let added = shards::in_one_engine(context, read, |engine| {
            self.add_from(engine, table, (read, self.needs_order()), stats)
        })?;
        context
            .cluster()
            .filter(|_| added.is_none())
            .map_or(Ok(()), |it| self.add_from_shards(it, table, read, stats))
    }

    /// Unless the rows are taken in order, the engine may total whole pages of them, and may make the table begin again.
    fn add_from(
        &self,
        engine: &Engine,
        table: &mut GroupTable,
        (read, in_order): (&Read, bool),
        stats: &mut ReadStats,
    ) -> Result<()> {
        if in_order {
            return engine.read_batches(read, stats, &mut |batch| self.add_batch(table, batch).map(Continue));
        }
        let table = RefCell::new(table);
        let add = |_: &mut Result<()>, input: AggregateInput| match input {
            AggregateInput::Rows(batch) => self.add_batch(&mut table.borrow_mut(), batch),
            AggregateInput::Totals(rows) => {
                let row = (&Record::Totalled(rows, self.aggregation.table), Some(&rows.partition));
                self.add(&mut table.borrow_mut(), row, GroupInput::Totals(rows))
            }
        };
        engine.fold(
            read,
            self.aggregation.totalling().as_ref(),
            stats,
            || self.begin(&mut table.borrow_mut()),
            add,
        )?
    }

    fn add_from_shards(
        &self,
        cluster: &Cluster,
        table: &mut GroupTable,
        read: &Read,
        stats: &mut ReadStats,
    ) -> Result<()> {
        let (select, scope, can_merge) =
            (self.select, self.aggregation.scope, !self.any_aggregate(|it| !it.can_merge()));
        let (in_order, by_partition) = (self.needs_order(), table.keys().is_by_partition());
        if !(can_merge || self.is_one_group) || (in_order && !matches!(read.order, Order::Partition { .. })) {
            let add = &mut |batch: ColumnBatch| self.add_batch(table, batch).map(Continue);
            return shards::read_batches(scope.context, Some(&select.statement(scope)), read, stats, add);
        }
        let task = |read: ReadSpec| {
            let (after, most_groups) = (self.after.map(Vec::from), self.most_groups);
            PartialGroups { read, by_partition, after, most_groups, so_far: None }
        };
        let mut tasks = Vec::from_iter(
            parts(cluster, read, in_order).into_iter().map(|(shard, read)| (shard, task(read))),
        );
        let take = |table: &mut GroupTable, groups: Result<Vec<PartialGroup>, (Overflow, SentError)>| {
            let groups = groups
                .map_err(|(overflow, failure)| self.overflowed(Some(overflow), failure.into_error()))?;
            scope.context.charge(groups.len() as u64)?;
            groups.into_iter().try_for_each(|group| self.check(table.merge(self.aggregation, group), table))
        };
        if !self.is_one_group || (can_merge && !in_order) {
            return select.scatter(scope, tasks.iter().map(|(shard, task)| (*shard, task)), stats, |it| {
                take(table, it)
            });
        }
        for (shard, task) in &mut tasks {
            task.so_far = Some(crate::cluster::encode(&table.take_groups(self.aggregation)));
            select.scatter(scope, [(*shard, &*task)], stats, |groups| take(table, groups))?;
            task.so_far = None;
        }
        Ok(())
    }
}

/// The part of a read in each shard. If the order matters, a list of partitions may come back to a shard.
fn parts(cluster: &Cluster, read: &Read, in_order: bool) -> Vec<(ShardId, ReadSpec)> {
    let Partitions::Listed(keys) = read.partitions else {
        return shards::shards_of(cluster, &read.partitions)
            .into_iter()
            .map(|it| (it, ReadSpec::of(read)))
            .collect();
    };
    let (mut keys, shard_of) = (keys.to_vec(), |key: &PartitionKey| cluster.ring.shard_of(key.token()));
    if !in_order {
        keys.sort_by_key(shard_of);
    }
    let part = |keys| ReadSpec::of(&Read { partitions: Partitions::Listed(keys), ..read.clone() });
    keys.chunk_by(|a, b| shard_of(a) == shard_of(b)).map(|keys| (shard_of(&keys[0]), part(keys))).collect()
}

/// The groups of one shard's rows.
#[derive(Serialize, Deserialize)]
pub struct PartialGroups {
    read: ReadSpec,
    by_partition: bool,
    after: Option<Vec<u8>>,
    most_groups: u64,
    /// The encoded groups of the shards before this one, which its rows are to be added to in order.
    so_far: Option<bytes::Bytes>,
}

impl Task for PartialGroups {
    const NAME: &'static str = "PartialGroups";
    type Output = Result<Vec<PartialGroup>, (Overflow, SentError)>;
}

impl SelectTask for PartialGroups {
    fn run(&self, select: &Select, scope: &Scope, stats: &mut ReadStats) -> Result<Self::Output> {
        let aggregation =
            &Aggregation::new(&select.table, select.grouping.as_ref().ok_or_else(error::bug)?, scope)?;
        let collector = Collector::new(select, aggregation, self.after.as_deref(), self.most_groups);
        let mut table = GroupTable::new(aggregation, self.by_partition);
        match &self.so_far {
            None => collector.begin(&mut table)?,
            Some(encoded) => {
                let groups: Vec<PartialGroup> = crate::cluster::decode(encoded)?;
                groups.into_iter().try_for_each(|group| table.merge(aggregation, group))?;
            }
        }
        let in_order = self.so_far.is_some() || collector.needs_order();
        let added = select.with_sent_read(scope, &self.read, |read| {
            collector.add_from(scope.context.engine(), &mut table, (read, in_order), stats)
        });
        match (added, collector.overflow.get()) {
            (Ok(()), _) => Ok(Ok(table.take_groups(aggregation))),
            (Err(failure), Some(overflow)) => Ok(Err((overflow, SentError::new(failure)))),
            (Err(failure), None) => Err(failure),
        }
    }
}
