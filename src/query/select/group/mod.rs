//! GROUP BY and aggregates.
//!
//! Grouping turns rows into *group rows*, which have the values of the keys and then those of the aggregates. HAVING
//! and the selectors are evaluated on them. `plan` picks one of three [strategies](Strategy) to make them:
//!
//! | file | for | holds |
//! |---|---|---|
//! | `all` | aggregates without GROUP BY | the one group |
//! | `adjacent` | a prefix of the primary key, whose groups come one after the other | one group |
//! | `hashed` | any keys | a `table` of the groups, by their `keys`, in one of the `windows` of time or tokens |
//!
//! The first and the last fill their table through `collect`, which in a cluster merges the groups of all shards. All
//! three add rows to groups through `aggregation`, and `bucket` knows the keys that are time buckets. `fill` then
//! adds the missing buckets.

mod adjacent;
mod aggregation;
mod all;
mod bucket;
mod collect;
mod fill;
mod hashed;
mod keys;
mod plan;
mod table;
mod windows;

use std::ops::ControlFlow::{self, Continue};

use self::aggregation::Aggregation;
pub use self::collect::PartialGroups;
use self::fill::Fill;
pub(super) use self::plan::{Clauses, plan};
use super::source::{Emit, LazyBookmark, RowLimits, decode};
use super::{Select, SortKey};
use crate::error::Result;
use crate::query::expression::{AggregateCall, Record, Scope, Term};
use crate::storage::ReadStats;

/// A page of fewer adjacent groups than this is read row by row, which stops at exactly the right place.
const FEWEST_GROUPS_TO_HASH: u64 = 1000;

#[derive(Debug)]
pub(super) struct Grouping {
    /// The groups come in the order of these keys, unless the strategy puts the partitions' tokens first.
    keys: Vec<SortKey>,
    aggregates: Vec<AggregateCall>,
    strategy: Strategy,
    fill: Option<Fill>,
    having: Option<Term>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Strategy {
    All,
    /// With `may_hash`, hashing in windows of tokens gives the same groups in the same order, and is faster for many.
    Adjacent {
        may_hash: bool,
    },
    Hashed(Windows),
}

/// How a hashed grouping divides the table, so that each group lies within one part.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Windows {
    Whole,
    /// The keys include the partition key.
    Tokens,
    /// The first key is a bucket of this column, which is the first clustering column that WHERE does not fix.
    Time(usize),
}

/// Takes a group row in wire form. Returns `None` if HAVING rejects it, and `Break` to stop the grouping.
type EmitGroup<'a> = &'a mut dyn FnMut(&[u8], LazyBookmark) -> Result<Option<ControlFlow<()>>>;

impl Grouping {
    /// The plan in words, for a trace.
    pub fn describe(&self) -> impl Iterator<Item = &'static str> {
        let strategy = match self.strategy {
            Strategy::All | Strategy::Adjacent { .. } => "aggregated",
            Strategy::Hashed(Windows::Whole) => "grouped in memory",
            Strategy::Hashed(Windows::Tokens) => "grouped partition by partition",
            Strategy::Hashed(Windows::Time(_)) => "grouped bucket by bucket",
        };
        [strategy].into_iter().chain(self.fill.as_ref().map(|_| "filled"))
    }

    /// Whether no group is complete until every row has been read.
    pub fn takes_all_rows(&self) -> bool {
        matches!(self.strategy, Strategy::All | Strategy::Hashed(Windows::Whole))
    }

    /// What decides the form of its bookmarks, for the signature of a paging state.
    pub fn shape(&self) -> String {
        let keys = self.keys.iter().map(|key| (&key.data_type, key.descending));
        let filled = self.fill.iter().flat_map(Fill::types).map(|data_type| (data_type, false));
        format!("{:?} {} {:?}", self.strategy, self.fill.is_some(), keys.chain(filled).collect::<Vec<_>>())
    }
}

impl Select {
    /// Passes the group rows to `emit`, in order.
    pub(super) fn groups(
        &self,
        grouping: &Grouping,
        scope: &Scope,
        limits: RowLimits,
        stats: &mut ReadStats,
        emit: Emit,
    ) -> Result<()> {
        let aggregation = Aggregation::new(&self.table, grouping, scope)?;
        let mut to_skip = limits.offset;
        let columns = (0..grouping.keys.len() + grouping.aggregates.len()).map(Term::Column);
        let is_projected = grouping.having.is_none()
            && grouping.fill.is_none()
            && self.json_names.is_none()
            && self.selectors.len() == columns.len()
            && self.selectors.iter().zip(columns).all(|((term, _), column)| *term == column);
        let finish: EmitGroup = &mut |row, bookmark| {
            scope.context.charge(2)?;
            let values;
            let record = match is_projected {
                true => Record::Projected(row),
                false => {
                    values = decode(row);
                    Record::Computed(&values)
                }
            };
            if let Some(having) = &grouping.having
                && !having.is_true(&scope.on(&record))?
            {
                return Ok(None);
            }
            if to_skip > 0 {
                to_skip -= 1;
                return Ok(Some(Continue(())));
            }
            emit(record, bookmark).map(Some)
        };
        let with_offset = |count: u64| count.saturating_add(limits.offset);
        let limits = RowLimits {
            offset: 0,
            limit: with_offset(limits.limit),
            total: with_offset(limits.total),
            ..limits
        };
        let mut produce = |after: Option<&[u8]>, emit: EmitGroup| {
            let limits = RowLimits { after, ..limits };
            let is_hashed = after.map_or(limits.limit >= FEWEST_GROUPS_TO_HASH, hashed::made_bookmark);
            match grouping.strategy {
                Strategy::All if after.is_some() => Ok(()),
                Strategy::All => self.aggregate_all(&aggregation, stats, emit),
                Strategy::Hashed(windows) => {
                    self.hashed_groups(&aggregation, windows, limits, stats, emit).map(drop)
                }
                Strategy::Adjacent { may_hash: true } if is_hashed => {
                    match self.hashed_groups(&aggregation, Windows::Tokens, limits, stats, emit)? {
                        Some(token) => self.adjacent_groups(
                            &aggregation,
                            token,
                            RowLimits { after: None, ..limits },
                            stats,
                            emit,
                        ),
                        None => Ok(()),
                    }
                }
                Strategy::Adjacent { .. } => {
                    self.adjacent_groups(&aggregation, i64::MIN, limits, stats, emit)
                }
            }
        };
        match &grouping.fill {
            Some(fill) => fill.run(&aggregation, &self.restrictions, limits.after, &mut produce, finish),
            None => produce(limits.after, finish),
        }
    }
}
