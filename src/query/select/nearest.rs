//! `ORDER BY column ANN OF vector`: the rows whose vectors are nearest to a given one.
//!
//! The answer is exact. The engine gives the rows that pass the WHERE clause, in any order, and each vector is scored where
//! it lies in its block. Only a row that is among the best so far is projected. Rows with no vector or no score are left
//! out, and ties go by token and primary key.
//!
//! If the query has no filter of its own, it gets a [`Threshold`] as one. The engine tests that a block at a time, and so
//! merges only the few rows that could still be among the nearest.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::Select;
use super::best_rows::{BestRows, Sorted};
use super::sent::SelectTask;
use super::source::RowLimits;
use crate::cql::ast;
use crate::error;
use crate::error::Result;
use crate::query::expression::{Compiler, Record, Scope, Term};
use crate::query::function::{Scorer, Similarity};
use crate::query::lookup::column_index;
use crate::query::shards::{self, ReadSpec, Task};
use crate::schema::ColumnKind;
use crate::storage::Engine;
use crate::storage::{AggregateInput, Filter, Found, NarrowingTest, Read, ReadStats, Test};
use crate::types::{DataType, Key};

/// Scoring this much of a vector is about one step of a budget.
const BYTES_PER_STEP: usize = 1024;

#[derive(Debug)]
pub struct Nearest {
    pub column: usize,
    target: Term,
    similarity: Similarity,
}

impl Nearest {
    fn threshold(&self, scope: &Scope) -> Result<Arc<Threshold>> {
        let target = self.target.evaluate(scope)?.required("the vector after ANN OF")?;
        self.similarity.check(&target)?;
        let scorer = Scorer::new(self.similarity, &target);
        ensure!(scorer.is_finite(), "the vector after ANN OF takes no NaN and no infinity");
        Ok(Arc::new(Threshold { scorer, vector_bytes: target.len(), worst_rank: u32::MAX.into() }))
    }

    /// The column's index, if it has one, says which similarity is meant.
    pub fn plan(compiler: &mut Compiler, query: &ast::Select, is_stored: bool) -> Result<Option<Self>> {
        let (Some((name, target)), table) = (&query.nearest, compiler.table) else { return Ok(None) };
        let position = column_index(table, name)?;
        let column = &table.columns[position];
        ensure!(
            column.data_type.float_dimension().is_some(),
            "ANN OF takes a vector of floats, and {name} is {}",
            column.data_type
        );
        ensure!(
            is_stored,
            "ANN OF reads a table; to order a subquery, use ORDER BY similarity_cosine(…) DESC"
        );
        ensure!(
            query.limit.is_some(),
            "ANN OF needs a LIMIT, which says how many of the nearest rows are wanted"
        );
        ensure!(
            !query.distinct && query.per_partition_limit.is_none(),
            "ANN OF takes no DISTINCT and no PER PARTITION LIMIT"
        );
        compiler.planner.is_extension = true;
        let indexes = table.indexes.iter().filter(|index| index.column == column.id);
        let mut similarities =
            indexes.filter_map(|index| Similarity::named(index.option("similarity_function")?));
        let target = compiler.value(target, &column.data_type, name)?;
        Ok(Some(Self {
            column: position,
            target,
            similarity: similarities.next().unwrap_or(Similarity::Cosine),
        }))
    }
}

/// The nearest rows of one shard.
#[derive(Serialize, Deserialize)]
pub struct NearestRows {
    read: ReadSpec,
    keep: u64,
}

impl Task for NearestRows {
    const NAME: &'static str = "NearestRows";

    /// Each projected row with its sort key, and whether the shard has no others.
    type Output = (Vec<(Key, Vec<u8>)>, bool);
}

impl SelectTask for NearestRows {
    fn run(&self, select: &Select, scope: &Scope, stats: &mut ReadStats) -> Result<Self::Output> {
        let (nearest, engine) = (select.nearest.as_ref().ok_or_else(error::bug)?, scope.context.engine());
        let best = select.with_sent_read(scope, &self.read, |read| {
            select.search(engine, (read, nearest, &nearest.threshold(scope)?), scope, self.keep, stats)
        })?;
        best.finish(scope.context).map(|sorted| (sorted.rows, sorted.is_complete))
    }
}

/// Passes the vectors that are no farther than the farthest of the best rows so far.
#[derive(Debug)]
struct Threshold {
    scorer: Scorer,
    vector_bytes: usize,
    /// The start of that row's sort key.
    worst_rank: AtomicU32,
}

impl Threshold {
    /// A number that is lower for a nearer vector.
    fn rank(&self, vector: &[u8]) -> Option<u32> {
        let score = self.scorer.score(vector);
        // These bits sort as the floats do, in reverse.
        let bits = score.to_bits();
        score.is_finite().then_some(if score.is_sign_negative() { bits } else { bits ^ (u32::MAX >> 1) })
    }
}

impl NarrowingTest for Threshold {
    fn accepts(&self, vector: &[u8]) -> bool {
        self.rank(vector).is_some_and(|rank| rank <= self.worst_rank.load(Relaxed))
    }
}

impl Select {
    /// Returns the `keep` nearest rows, already projected.
    pub(super) fn nearest_rows(
        &self,
        nearest: &Nearest,
        scope: &Scope,
        keep: u64,
        stats: &mut ReadStats,
    ) -> Result<Sorted> {
        let (context, threshold, mut best) = (scope.context, nearest.threshold(scope)?, BestRows::new(keep));
        self.with_read(scope, RowLimits::all(false), &mut |read| {
            let search =
                |engine: &Engine| self.search(engine, (read, nearest, &threshold), scope, keep, stats);
            if let Some(all) = shards::in_one_engine(context, read, search)? {
                best = all;
            } else if let Some(cluster) = context.cluster() {
                let task = NearestRows { read: ReadSpec::of(read), keep };
                let tasks =
                    shards::shards_of(cluster, &read.partitions).into_iter().map(|shard| (shard, &task));
                self.scatter(scope, tasks, stats, |(rows, is_complete)| {
                    best.is_incomplete |= !is_complete;
                    rows.into_iter().try_for_each(|(key, row)| best.add(key, row, context))
                })?;
            }
            Ok(())
        })?;
        best.finish(context)
    }

    fn search(
        &self,
        engine: &Engine,
        (read, nearest, threshold): (&Read, &Nearest, &Arc<Threshold>),
        scope: &Scope,
        keep: u64,
        stats: &mut ReadStats,
    ) -> Result<BestRows> {
        let (context, column) = (scope.context, &self.table.columns[nearest.column]);
        let best = RefCell::new(BestRows::new(keep));
        let offer = |found: Found| {
            let rank = found.single(column).and_then(|vector| threshold.rank(vector));
            let Some(rank) = rank.filter(|rank| *rank <= threshold.worst_rank.load(Relaxed)) else {
                return Ok(());
            };
            let mut key = Key::from_slice(&rank.to_be_bytes());
            break_ties(found, &mut key);
            if !best.borrow().wants(&key) {
                return Ok(());
            }
            let mut row = Vec::new();
            self.project(scope, Record::Stored(found, &self.table), &mut row)?;
            best.borrow_mut().add(key, row, context)?;
            if let Some(rank) = best.borrow().worst_kept().and_then(<[u8]>::first_chunk) {
                threshold.worst_rank.store(u32::from_be_bytes(*rank), Relaxed);
            }
            Ok(())
        };
        let add = |(): &mut (), input: AggregateInput| {
            let AggregateInput::Rows(batch) = input else { unreachable!("no totals were asked for") };
            context.charge(batch.row_count() * (1 + threshold.vector_bytes / BYTES_PER_STEP) as u64)?;
            batch.try_for_each(offer)
        };
        let start = || {
            best.replace(BestRows::new(keep));
            threshold.worst_rank.store(u32::MAX, Relaxed);
        };
        let near_enough = (column.kind == ColumnKind::Regular)
            .then(|| Filter::Test(column, Test::Narrowing(threshold.clone())));
        let read = Read { filter: read.filter.or(near_enough.as_ref()), ..read.clone() };
        engine.fold(&read, None, stats, start, add).map(|()| best.into_inner())
    }
}

fn break_ties(found: Found, key: &mut Key) {
    DataType::BigInt.write_key(&found.partition().token().to_be_bytes(), key);
    DataType::Blob.write_key(found.partition().bytes(), key);
    key.extend_from_slice(found.key().unwrap_or_default());
}
