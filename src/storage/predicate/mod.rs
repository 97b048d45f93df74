//! A filter that can be tested on a row, on a block's columns and on a summary.
//!
//! The cells of a row may come from different sources. So a node that fails the filter by itself may still hold
//! part of a row that passes:
//!
//! ```text
//! WHERE a = 1 AND b = 2
//!
//!                row x    row y
//! SSTable one    a = 1    a = 7
//! SSTable two    b = 2    b = 2
//! ```
//!
//! Row x matches, although neither SSTable has a row that does. Two rules make it safe to prune all the same:
//!
//! - A condition that an overlapping source might satisfy is *assumed*: it counts as true. For SSTable one, `b = 2`
//!   is assumed, so row x comes up from there.
//! - One condition of each `AND` is the *driver*, and is never assumed. Here that is `a = 1`. A matching row has a
//!   cell with `a = 1`, and whichever node holds that cell will bring the row up. So SSTable two, which has no such
//!   cell, may be pruned.
//!
//! A row that comes up is merged with the pruned sources, and is then tested with nothing assumed.
//!
//! An *external* test, such as `a IS NULL` or `a > b`, is made by the caller on that merged row. Until then it counts
//! as true.

mod condition;
mod filter;
mod pattern;

pub use filter::{Comparison, Filter, NarrowingTest, Operand, Test};
pub use pattern::Pattern;

use std::ops::Range;

use self::condition::Condition;
use super::row::{PartitionKey, Row};
use super::sstable::vector::Vector;
use super::sstable::{OpenBlock, Probe};
use super::summary::Summary;
use crate::error::Result;
use crate::schema::{Column, ColumnId, ColumnKind, Table};

/// A compiled [`Filter`]: a tree of `AND` and `OR` over numbered conditions.
pub struct Predicate<'a> {
    root: Node,
    conditions: Vec<Condition<'a>>,
    /// The conditions that may be assumed: those on regular columns, except the drivers.
    assumable: ConditionSet,
    /// The columns that the external tests need, or `None` if there is no such test.
    external_columns: Option<Vec<&'a Column>>,
}

enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    Condition(usize),
    External(usize),
}

/// A set of a predicate's conditions, with one bit for each. All from number 63 on share the last bit, which can
/// only cause more to be assumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConditionSet(u64);

impl ConditionSet {
    pub const ALL: Self = Self(u64::MAX);

    fn only(condition: usize) -> Self {
        Self(1 << condition.min(63))
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Node {
    /// Evaluates the tree for up to 64 rows at once. `rows` has a bit for each row to test, and the result has one
    /// for each that passes.
    fn select<E>(&self, rows: u64, condition: &mut impl FnMut(usize) -> Result<u64, E>) -> Result<u64, E> {
        match self {
            Self::Condition(index) => Ok(condition(*index)? & rows),
            Self::External(_) => Ok(rows),
            Self::All(nodes) => nodes
                .iter()
                .try_fold(rows, |left, node| if left == 0 { Ok(0) } else { node.select(left, condition) }),
            Self::Any(nodes) => nodes.iter().try_fold(0, |found, node| {
                Ok(if found == rows { found } else { found | node.select(rows, condition)? })
            }),
        }
    }

    /// Evaluates the tree for any number of rows, and clears the flags of those that fail. `condition` does so for
    /// one condition.
    fn keep_passing(
        &self,
        selected: &mut [bool],
        condition: &mut impl FnMut(usize, &mut [bool]) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Condition(index) => condition(*index, selected),
            Self::External(_) => Ok(()),
            Self::All(nodes) => nodes.iter().try_for_each(|node| node.keep_passing(selected, condition)),
            Self::Any(nodes) => {
                let mut undecided = selected.to_vec();
                selected.fill(false);
                for node in nodes {
                    if !undecided.contains(&true) {
                        break;
                    }
                    let mut passing = undecided.clone();
                    node.keep_passing(&mut passing, condition)?;
                    for ((flag, is_undecided), passes) in selected.iter_mut().zip(&mut undecided).zip(passing)
                    {
                        (*flag, *is_undecided) = (*flag | passes, *is_undecided & !passes);
                    }
                }
                Ok(())
            }
        }
    }

    /// Evaluates the tree for one row, external tests included.
    fn decide(
        &self,
        condition: &mut impl FnMut(usize) -> Result<bool>,
        external: &impl Fn(usize) -> Result<bool>,
    ) -> Result<bool> {
        let (nodes, decisive) = match self {
            Self::Condition(index) => return condition(*index),
            Self::External(number) => return external(*number),
            Self::All(nodes) => (nodes, false),
            Self::Any(nodes) => (nodes, true),
        };
        for node in nodes {
            if node.decide(condition, external)? == decisive {
                return Ok(decisive);
            }
        }
        Ok(!decisive)
    }

    #[inline]
    fn holds(&self, mut condition: impl FnMut(usize) -> bool) -> bool {
        match self {
            Self::Condition(index) => condition(*index),
            _ => self.select::<()>(1, &mut |index| Ok(condition(index).into())) == Ok(1),
        }
    }
}

impl<'a> Predicate<'a> {
    pub fn new(filter: &Filter<'a>) -> Self {
        let (mut conditions, mut external_columns) = (Vec::new(), None);
        let root = compile(filter, &mut conditions, &mut external_columns);
        let assumable = conditions.iter().enumerate().filter(|(_, condition)| condition.is_assumable);
        let assumable =
            assumable.fold(ConditionSet(0), |set, (index, _)| set.union(ConditionSet::only(index)));
        Self { root, conditions, assumable, external_columns }
    }

    /// Tests a row that does not come from storage, such as a subquery's.
    pub fn accepts<'v>(
        &self,
        value_of: impl Fn(&Column) -> Option<&'v [u8]>,
        external: impl Fn(usize) -> Result<bool>,
    ) -> Result<bool> {
        let test =
            |condition: &Condition| Ok(value_of(condition.column).is_some_and(|it| condition.accepts(it)));
        self.accepts_by(test, external)
    }

    #[inline]
    pub(super) fn accepts_by(
        &self,
        mut test: impl FnMut(&Condition) -> Result<bool>,
        external: impl Fn(usize) -> Result<bool>,
    ) -> Result<bool> {
        self.root.decide(&mut |index| test(&self.conditions[index]), &external)
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &'a Column> {
        let external = self.external_columns.iter().flatten().copied();
        self.conditions.iter().map(|condition| condition.column).chain(external)
    }

    pub(super) fn has_external(&self) -> bool {
        self.external_columns.is_some()
    }

    /// Picks the drivers, from the schema alone. An order by value finds each row by its cell in the `sort_column`,
    /// so only conditions on that column can drive it.
    pub(super) fn choose_drivers(&mut self, table: &Table, sort_column: Option<&Column>) {
        let chosen = match sort_column {
            Some(column) => {
                (0..self.conditions.len()).filter(|at| self.conditions[*at].column.id == column.id).collect()
            }
            None => drivers(&self.root, &self.conditions, table).1,
        };
        for index in chosen {
            self.conditions[index].is_assumable = false;
            if index < 63 {
                self.assumable.0 &= !ConditionSet::only(index).0;
            }
        }
    }

    /// Whether a condition that may be assumed is still missing from `assumed`.
    pub(super) fn could_assume_more(&self, assumed: ConditionSet) -> bool {
        self.assumable.0 & !assumed.0 != 0
    }

    /// The conditions that some row under this summary might satisfy.
    pub(super) fn satisfiable_in(&self, summary: &Summary) -> ConditionSet {
        let satisfiable =
            self.conditions.iter().enumerate().filter(|(_, condition)| condition.may_match(summary));
        satisfiable.fold(ConditionSet(0), |set, (index, _)| set.union(ConditionSet::only(index)))
    }

    /// Whether a condition counts as true. One on a static column always does, since statics are stored apart from
    /// the rows.
    fn is_assumed(&self, index: usize, assumed: ConditionSet) -> bool {
        let condition = &self.conditions[index];
        condition.column.kind == ColumnKind::Static
            || (condition.is_assumable && assumed.0 & ConditionSet::only(index).0 != 0)
    }

    /// Whether no condition is assumed, so that [`Self::select`] decides for good on a plain row that no other
    /// source holds.
    pub(super) fn is_exact(&self, assumed: ConditionSet) -> bool {
        !self.has_external() && !(0..self.conditions.len()).any(|index| self.is_assumed(index, assumed))
    }

    /// Whether a node may hold part of a matching row, and so must be opened. `may_hold` asks the node's Bloom
    /// filter for a column whether it may hold what a probe asks for.
    pub(super) fn may_match(
        &self,
        summary: &Summary,
        assumed: ConditionSet,
        mut may_hold: impl FnMut(ColumnId, &Probe) -> Result<bool>,
    ) -> Result<bool> {
        let selected = self.root.select(1, &mut |index| {
            let condition = &self.conditions[index];
            let mut in_filter =
                || condition.probe().map_or(Ok(true), |probe| may_hold(condition.column.id, probe));
            Ok((self.is_assumed(index, assumed) || (condition.may_match(summary) && in_filter()?)).into())
        });
        selected.map(|selected| selected != 0)
    }

    /// Whether a memtable's encoded row may be part of a matching row. Any source may have its other cells, so
    /// every condition that can be assumed is.
    #[inline]
    pub(super) fn may_accept_encoded(&self, encoded: &[u8]) -> bool {
        self.root.holds(|index| {
            let condition @ Condition { column, .. } = &self.conditions[index];
            self.is_assumed(index, ConditionSet::ALL)
                || column.is_partition_key()
                || column.data_type.is_multi_cell()
                || Row::encoded_value(encoded, column)
                    .map_or(true, |value| value.is_some_and(|value| condition.accepts(value)))
        })
    }

    /// Tests rows by their column vectors, with nothing assumed, so no other source may have them. It calls
    /// `charge` before each condition, to stay within the read's budget.
    pub(super) fn select_in_vectors<'v>(
        &self,
        rows: usize,
        vector_of: &impl Fn(&Column) -> &'v Vector,
        mut charge: impl FnMut() -> Result<()>,
    ) -> Result<Vec<bool>> {
        let mut selected = vec![true; rows];
        self.root.keep_passing(&mut selected, &mut |index, selected| {
            let condition = &self.conditions[index];
            charge().map(|()| condition.keep_passing(vector_of(condition.column), selected))
        })?;
        Ok(selected)
    }

    /// Which of up to 64 `rows` of a block may be part of a matching row, as one bit for each, lowest first. It calls
    /// `charge` before each condition.
    pub(super) fn select(
        &self,
        table: &Table,
        partition: &PartitionKey,
        block: &OpenBlock,
        rows: Range<usize>,
        assumed: ConditionSet,
        charge: impl Fn() -> Result<()>,
    ) -> Result<u64> {
        debug_assert!((1..=64).contains(&rows.len()));
        self.root.select(u64::MAX >> (64 - rows.len()), &mut |index| {
            let condition = &self.conditions[index];
            charge()?;
            Ok(match condition.column.kind {
                _ if self.is_assumed(index, assumed) => u64::MAX,
                ColumnKind::PartitionKey { position } => {
                    let value = partition.value(position, table.partition_key_len);
                    if value.is_some_and(|value| condition.accepts(value)) { u64::MAX } else { 0 }
                }
                _ => block
                    .column(condition.column.id)?
                    .map_or(0, |column| condition.select(column, rows.clone())),
            })
        })
    }
}

fn compile<'a>(
    filter: &Filter<'a>,
    conditions: &mut Vec<Condition<'a>>,
    external_columns: &mut Option<Vec<&'a Column>>,
) -> Node {
    match filter {
        Filter::Any(filters) => {
            Node::Any(filters.iter().map(|filter| compile(filter, conditions, external_columns)).collect())
        }
        Filter::External(number, columns) => {
            external_columns.get_or_insert_default().extend(columns);
            Node::External(*number)
        }
        Filter::Test(column, test) => {
            conditions.push(Condition::new(column, test));
            Node::Condition(conditions.len() - 1)
        }
        Filter::All(filters) => {
            let mut nodes = Vec::with_capacity(filters.len());
            for filter in filters {
                let node = compile(filter, conditions, external_columns);
                // Two bounds on a column become one condition, so that they can drive together.
                if let (Node::Condition(_), Some((new, earlier))) = (&node, conditions.split_last_mut())
                    && nodes
                        .iter()
                        .any(|node| matches!(node, Node::Condition(index) if earlier[*index].absorb(new)))
                {
                    conditions.pop();
                } else {
                    nodes.push(node);
                }
            }
            if nodes.len() == 1 { nodes.remove(0) } else { Node::All(nodes) }
        }
    }
}

/// Returns how well a subtree is likely to prune, and the conditions that would drive it. An `AND` needs the
/// drivers of one operand, and an `OR` those of all.
fn drivers(node: &Node, conditions: &[Condition], table: &Table) -> (u8, Vec<usize>) {
    match node {
        Node::Condition(index) => (conditions[*index].strength(table), vec![*index]),
        Node::External(_) => (0, Vec::new()),
        Node::All(nodes) => {
            let choices = nodes.iter().rev().map(|node| drivers(node, conditions, table));
            choices.max_by_key(|(strength, _)| *strength).unwrap_or_default()
        }
        Node::Any(nodes) => {
            let (strengths, all): (Vec<_>, Vec<_>) =
                nodes.iter().map(|node| drivers(node, conditions, table)).unzip();
            (strengths.into_iter().min().unwrap_or(0), all.concat())
        }
    }
}
