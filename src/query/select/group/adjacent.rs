//! Groups rows by a prefix of the primary key, as Cassandra does.
//!
//! The rows of such a group are adjacent. So only one group is held at a time, and it is finished when the key changes.
//!
//! A group's bookmark is `0: u8 | groups in partition: u64 | key length: u64 | partition key | the source's bookmark`.

use std::ops::ControlFlow::{self, Break, Continue};

use super::EmitGroup;
use super::aggregation::{Aggregation, GroupInput};
use super::table::GroupTable;
use crate::error::Result;
use crate::query::expression::Record;
use crate::query::select::explain::SeveralReads;
use crate::query::select::source::RowLimits;
use crate::query::select::{RowSource, Select, paging};
use crate::query::shards;
use crate::storage::{ColumnBatch, Partitions, Read, ReadStats};
use crate::types::Key;

/// Once a partition has given its PER PARTITION LIMIT and this many more rows, a new read starts after it.
const MOST_ROWS_PASSED_OVER: u64 = 256;

struct AdjacentGroups<'a, 'e> {
    aggregation: &'a Aggregation<'a>,
    /// It has the open group, if there is one.
    open: GroupTable,
    /// The key of the latest row's partition.
    partition: Key,
    /// How many groups of that partition have been emitted.
    groups_in_partition: u64,
    per_partition: u64,
    /// How many of its rows have come since the last group that it may give.
    rows_passed_over: u64,
    /// The bookmark from which the source resumes after the last row that was added.
    bookmark: Vec<u8>,
    /// These two are only buffers.
    key: Vec<u8>,
    row: Vec<u8>,
    emit: EmitGroup<'e>,
}

impl AdjacentGroups<'_, '_> {
    /// Finishes the open group unless `row` belongs to it. Continues with whether the row's group is wanted.
    fn enter(&mut self, row: &Record) -> Result<ControlFlow<(), bool>> {
        let (aggregation, mut key) = (self.aggregation, std::mem::take(&mut self.key));
        key.clear();
        let partition_keys = aggregation.table.partition_key_len;
        aggregation.write_keys(0..partition_keys, row, &mut key)?;
        let partition_length = key.len();
        aggregation.write_keys(partition_keys..aggregation.grouping.keys.len(), row, &mut key)?;
        if self.open.len() > 0 && *self.open.keys().sort_key(0) != *key && self.finish()?.is_break() {
            return Ok(Break(()));
        }
        if *self.partition != key[..partition_length] {
            (self.partition, self.groups_in_partition, self.rows_passed_over) =
                (key[..partition_length].into(), 0, 0);
        }
        let is_wanted = self.groups_in_partition < self.per_partition;
        if is_wanted && self.open.len() == 0 {
            self.open.find_or_begin(aggregation, (row, None), None)?;
        }
        self.key = key;
        Ok(Continue(is_wanted))
    }

    /// Breaks with the bookmark from which to read on, or with `None` to stop.
    fn add_batch(&mut self, batch: ColumnBatch) -> Result<ControlFlow<Option<Vec<u8>>>> {
        let Aggregation { table, grouping, .. } = *self.aggregation;
        let (clustering_keys, mut rest) = (table.partition_key_len..grouping.keys.len(), Some(batch));
        while let Some(batch) = rest {
            let Continue(is_wanted) = self.enter(&Record::Stored(batch.first(), table))? else {
                return Ok(Break(None));
            };
            if !is_wanted {
                self.rows_passed_over += batch.row_count();
                let is_long = self.rows_passed_over > MOST_ROWS_PASSED_OVER;
                return Ok(if is_long {
                    Break(Some(batch.first().bookmark_after_partition()))
                } else {
                    Continue(())
                });
            }
            let (open, run) = (&self.open.keys().sort_key(0)[self.partition.len()..], &mut self.key);
            let (front, later) = batch.split_while(|found| {
                run.clear();
                self.aggregation.write_keys(clustering_keys.clone(), &Record::Stored(found, table), run)?;
                Ok(**run == *open)
            })?;
            self.open.add(self.aggregation, 0, GroupInput::Batch(&front))?;
            (self.bookmark, rest) = (front.last().bookmark(), later);
        }
        Ok(Continue(()))
    }

    fn finish(&mut self) -> Result<ControlFlow<()>> {
        self.open.write_row(self.aggregation, 0, &mut self.row)?;
        self.open.clear();
        let groups = self.groups_in_partition.saturating_add(1);
        let flow = (self.emit)(&self.row, &|| {
            let place = paging::with_count(
                self.partition.len() as u64,
                &[&self.partition[..], &self.bookmark].concat(),
            );
            [vec![0], paging::with_count(groups, &place)].concat()
        })?;
        if flow.is_some() {
            self.groups_in_partition = groups;
        }
        Ok(flow.unwrap_or(Continue(())))
    }
}

impl Select {
    /// Emits the groups of the partitions from `first_token` on.
    pub(super) fn adjacent_groups(
        &self,
        aggregation: &Aggregation,
        first_token: i64,
        limits: RowLimits,
        stats: &mut ReadStats,
        emit: EmitGroup,
    ) -> Result<()> {
        let mut groups = AdjacentGroups {
            aggregation,
            open: GroupTable::new(aggregation, false),
            partition: Key::new(),
            groups_in_partition: 0,
            per_partition: limits.per_partition.unwrap_or(u64::MAX),
            rows_passed_over: 0,
            bookmark: Vec::new(),
            key: Vec::new(),
            row: Vec::new(),
            emit,
        };
        let (scope, mut rows) = (aggregation.scope, RowLimits::all(self.distinct));
        if let Some(after) = limits.after {
            let (given, rest) =
                paging::split_count(after.strip_prefix(&[0]).ok_or_else(paging::foreign_state_error)?)?;
            let (length, rest) = paging::split_count(rest)?;
            let (partition, bookmark) =
                rest.split_at_checked(length as usize).ok_or_else(paging::foreign_state_error)?;
            (groups.groups_in_partition, groups.partition, rows.after) =
                (given, partition.into(), Some(bookmark));
        }
        if let RowSource::Stored { .. } = self.source {
            self.with_read(scope, rows, &mut |read| {
                let partitions = match &read.partitions {
                    Partitions::Tokens(tokens) => {
                        Partitions::Tokens(first_token.max(*tokens.start())..=*tokens.end())
                    }
                    listed => listed.clone(),
                };
                let (mut reads, mut restart) = (SeveralReads::new(stats), None::<Vec<u8>>);
                loop {
                    let after = restart.take();
                    let read = Read {
                        partitions: partitions.clone(),
                        after: after.as_deref().or(read.after),
                        ..read.clone()
                    };
                    let mut add =
                        |batch: ColumnBatch| Ok(groups.add_batch(batch)?.map_break(|from| restart = from));
                    reads.run(|stats| {
                        shards::read_batches(
                            scope.context,
                            Some(&self.statement(scope)),
                            &read,
                            stats,
                            &mut add,
                        )
                    })?;
                    if restart.is_none() {
                        reads.finish();
                        return Ok(());
                    }
                }
            })?;
        } else {
            self.rows(scope, rows, stats, &mut |row, bookmark| {
                let flow = groups.enter(&row)?;
                if flow == Continue(true) {
                    groups.open.add(aggregation, 0, GroupInput::Row(row))?;
                    groups.bookmark = bookmark();
                }
                Ok(flow.map_continue(drop))
            })?;
        }
        if groups.open.len() > 0 { groups.finish().map(drop) } else { Ok(()) }
    }
}
