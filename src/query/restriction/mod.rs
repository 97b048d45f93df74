//! Sorts the relations of a WHERE clause by how the engine can use them.
//!
//! With `PRIMARY KEY (sensor, day, at)`:
//!
//! ```text
//! WHERE sensor IN (1, 2) AND day = ? AND at > ? AND value < 5
//!       partitions           prefix      range      filter
//! ```
//!
//! The partitions say where to read. The prefix and the range together give the clustering slices. Whatever
//! is left is the filter, which is tested on each row. This is decided once, when the statement is planned,
//! and `bind` fills in the values on every run.

mod bind;
mod extended;
mod filtering;
mod relation;
mod time_range;

use std::ops::Range;

pub use self::bind::{
    PartitionKeys, check_clustering, check_not_empty, check_product, inequality, partition_key,
};
pub use self::relation::operands;
pub use self::time_range::{TimeRange, time_limits};
use super::expression::{Compiler, Term};
use super::function::PatternKind;
use crate::cql::ast::Condition;
use crate::error::Result;
use crate::schema::Table;
use crate::storage::Comparison;

/// One relation, on one column or on a tuple of them.
#[derive(Clone, Debug)]
pub struct Restriction {
    /// The positions of its columns in `table.columns`. It is empty for a computed test.
    pub columns: Range<usize>,
    /// Whether its values are tuples. This is true of `(a) > (1)` too, although that has only one column.
    pub is_tuple: bool,
    pub test: Test,
}

/// What a restriction requires of its columns. `Entry` is `map[key] = value`.
#[derive(Clone, Debug)]
pub enum Test {
    Compare(Comparison, Term),
    In(Operands),
    NotIn(Operands),
    Contains(Term),
    ContainsKey(Term),
    Entry(Term, Term),
    /// A text search. `pattern` has the arguments after the text.
    Matches {
        kind: PatternKind,
        pattern: Vec<Term>,
        is_negated: bool,
    },
    /// Any other condition, which is evaluated on each row that the rest of the filter lets through.
    Computed(Term),
}

/// The values after IN or NOT IN.
#[derive(Clone, Debug)]
pub enum Operands {
    /// A term for each value, as in `IN (1, ?)`.
    Each(Vec<Term>),
    /// One term whose value is the whole list, as in `IN ?`.
    List(Term),
}

/// A restriction, or an AND (`All`) or OR (`Any`) of clauses.
#[derive(Clone, Debug)]
pub enum Clause {
    One(Restriction),
    All(Vec<Clause>),
    Any(Vec<Clause>),
}

#[derive(Clone, Debug, Default)]
pub struct Restrictions {
    /// The partitions to read. Each alternative has = or IN on every column of the partition key, and only an
    /// OR gives more than one. No alternatives means all partitions.
    pub partitions: Vec<Vec<Restriction>>,
    /// The bounds on `token(…)`.
    pub tokens: Vec<(Comparison, Term)>,
    /// The = and IN restrictions on the leading clustering columns, in the key's order.
    pub prefix: Vec<Restriction>,
    /// The clauses that bound the first clustering column after the prefix.
    pub range: Vec<Clause>,
    /// The remaining clauses, which are tested on each row.
    pub filter: Vec<Clause>,
    /// Whether the WHERE clause uses OR, NOT or another of lastn's additions to CQL.
    pub is_extended: bool,
}

impl Restriction {
    pub fn equal(column: usize, value: Term) -> Self {
        Self { columns: column..column + 1, is_tuple: false, test: Test::Compare(Comparison::Equal, value) }
    }

    pub fn is_equality(&self) -> bool {
        matches!(self.test, Test::Compare(Comparison::Equal, _))
    }

    /// Whether this is = or IN, and so lists the values that pass.
    fn is_eq_or_in(&self) -> bool {
        self.is_equality() || matches!(self.test, Test::In(_))
    }

    /// Whether this can be tested on a row. A restriction on a tuple can only if it comes down to tests of
    /// single columns.
    fn can_filter(&self) -> bool {
        self.is_equality() || !self.is_tuple || (self.columns.len() == 1 && self.is_lower_bound().is_none())
    }

    fn is_negation(&self) -> bool {
        matches!(self.test, Test::Compare(Comparison::NotEqual, _) | Test::NotIn(_))
    }

    /// Whether it selects ranges of its columns' values, and so can bound a slice.
    fn is_ordered(&self) -> bool {
        matches!(self.test, Test::Compare(..) | Test::In(_) | Test::NotIn(_))
    }

    /// The positions of the columns that it reads.
    pub fn read_columns(&self) -> Vec<usize> {
        let mut columns = self.columns.clone().collect();
        if let Test::Computed(term) = &self.test {
            term.collect_columns(&mut columns);
        }
        columns
    }

    fn is_containment(&self) -> bool {
        matches!(self.test, Test::Contains(_) | Test::ContainsKey(_) | Test::Entry(..))
    }

    /// For an inequality, whether it bounds from below.
    fn is_lower_bound(&self) -> Option<bool> {
        if let Test::Compare(comparison, _) = self.test { is_lower_bound(comparison) } else { None }
    }

    /// Whether the two may be joined by AND. On the same column, that takes a lower and an upper bound, or
    /// two tests of a collection's contents.
    fn can_combine_with(&self, other: &Self) -> bool {
        let apart = self.columns.end <= other.columns.start || other.columns.end <= self.columns.start;
        let opposite = self.is_lower_bound().zip(other.is_lower_bound()).is_some_and(|(a, b)| a != b);
        apart
            || (opposite && self.columns.start == other.columns.start)
            || (self.is_containment() && other.is_containment())
    }
}

/// Whether an inequality bounds from below. It is `None` for = and !=.
pub fn is_lower_bound(comparison: Comparison) -> Option<bool> {
    match comparison {
        Comparison::Greater | Comparison::GreaterOrEqual => Some(true),
        Comparison::Less | Comparison::LessOrEqual => Some(false),
        Comparison::Equal | Comparison::NotEqual => None,
    }
}

impl Clause {
    /// Whether every restriction in it passes the test.
    pub fn every(&self, test: &mut impl FnMut(&Restriction) -> bool) -> bool {
        match self {
            Self::One(restriction) => test(restriction),
            Self::All(clauses) | Self::Any(clauses) => clauses.iter().all(|clause| clause.every(test)),
        }
    }

    /// Replaces the comparisons of tuples that cannot be tested on a row as they are. Returns whether there were any.
    fn take_tuples_apart(&mut self, table: &Table) -> Result<bool> {
        match self {
            Self::All(all) | Self::Any(all) => {
                all.iter_mut().try_fold(false, |any, clause| Ok(any | clause.take_tuples_apart(table)?))
            }
            Self::One(one) if one.can_filter() => Ok(false),
            Self::One(Restriction { columns, test: Test::Compare(comparison, tuple), .. }) => {
                *self =
                    relation::row_comparison(table, &Vec::from_iter(columns.clone()), *comparison, tuple)?;
                Ok(true)
            }
            Self::One(_) => refuse!(
                "IN on a tuple of clustering columns needs = or IN on all the clustering columns before it"
            ),
        }
    }

    fn count(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::All(clauses) | Self::Any(clauses) => clauses.iter().map(Self::count).sum(),
        }
    }

    fn as_one(&self) -> Option<&Restriction> {
        if let Self::One(restriction) = self { Some(restriction) } else { None }
    }

    /// The clauses that must all hold for this one to.
    fn conjuncts(&self) -> &[Self] {
        if let Self::All(clauses) = self { clauses } else { std::slice::from_ref(self) }
    }
}

fn clause(compiler: &mut Compiler, condition: &Condition) -> Result<Clause> {
    let mut each = |all: &[Condition]| all.iter().map(|one| clause(compiler, one)).collect::<Result<_>>();
    match condition {
        Condition::All(all) => each(all).map(Clause::All),
        Condition::Any(any) => each(any).map(Clause::Any),
        Condition::Relation(relation) => relation::clause(compiler, relation),
        Condition::Other(expr) => extended::clause(compiler, expr, false),
    }
}

/// The limit on the size of a WHERE clause. Planning compares every pair of relations, and a read may test
/// each on every row.
const RELATIONS_MAX: usize = 2000;

impl Restrictions {
    pub fn plan(compiler: &mut Compiler, conditions: &[Condition]) -> Result<Self> {
        let table = compiler.table;
        let mut plan = Self::default();
        let mut clauses = Vec::new();
        for condition in conditions {
            match relation::token(compiler, condition)? {
                Some(token) => plan.add_token(token)?,
                // Each part of an AND may bound a slice by itself. An `All` around it marks it as no plain relation.
                None => match (condition, clause(compiler, condition)?) {
                    (_, Clause::All(parts)) => {
                        clauses.extend(parts.into_iter().map(|part| Clause::All(vec![part])))
                    }
                    (Condition::Other(_), one @ Clause::One(_))
                    | (_, one @ Clause::One(Restriction { test: Test::Computed(_), .. })) => {
                        clauses.push(Clause::All(vec![one]))
                    }
                    (_, clause) => clauses.push(clause),
                },
            }
        }
        let count: usize = clauses.iter().map(Clause::count).sum();
        ensure!(
            count <= RELATIONS_MAX,
            "a WHERE clause takes {RELATIONS_MAX} relations at most; list values with IN"
        );
        let plain: Vec<_> =
            clauses.iter().filter_map(Clause::as_one).filter(|one| !one.is_negation()).collect();
        for (at, one) in plain.iter().enumerate() {
            ensure!(
                plain[..at].iter().all(|earlier| earlier.can_combine_with(one)),
                "{} is restricted twice; it takes one = or IN, or a lower and an upper bound",
                table.columns[one.columns.start].name
            );
        }
        plan.is_extended = plain.len() < clauses.len();
        plan.take_partitions(table, &mut clauses);
        plan.take_slices(table, &mut clauses);
        for clause in &mut clauses {
            plan.is_extended |= clause.take_tuples_apart(table)?;
        }
        plan.filter = clauses;
        compiler.planner.is_extension |= plan.is_extended;
        Ok(plan)
    }

    fn add_token(&mut self, (comparison, value): (Comparison, Term)) -> Result<()> {
        let side = is_lower_bound(comparison);
        let opposite =
            |(other, _): &(Comparison, Term)| side.is_some() && is_lower_bound(*other) == side.map(|it| !it);
        ensure!(self.tokens.iter().all(opposite), "the token takes one =, or a lower and an upper bound");
        self.tokens.push((comparison, value));
        Ok(())
    }

    /// Fills `partitions`, if the clauses have = or IN on the whole partition key.
    fn take_partitions(&mut self, table: &Table, clauses: &mut Vec<Clause>) {
        let key = 0..table.partition_key_len;
        let lists_key = |one: &Restriction| one.is_eq_or_in() && key.contains(&one.columns.start);
        let whole_key = |outer: &[Clause], inner: &[Clause]| -> Option<Vec<Restriction>> {
            let restrictions =
                || inner.iter().chain(outer).filter_map(Clause::as_one).filter(|one| lists_key(one));
            key.clone()
                .map(|column| restrictions().find(|one| one.columns.start == column).cloned())
                .collect()
        };
        if let Some(whole) = whole_key(clauses, &[]).filter(|whole| !whole.is_empty()) {
            clauses.retain(|clause| !clause.as_one().is_some_and(lists_key));
            self.partitions = vec![whole];
        } else if !key.is_empty() {
            // An OR also lists the partitions if each of its branches gives a whole key. It stays in the
            // filter, because its branches may test other columns too.
            let listed = clauses.iter().find_map(|clause| match clause {
                Clause::Any(branches) => {
                    branches.iter().map(|branch| whole_key(clauses, branch.conjuncts())).collect()
                }
                _ => None,
            });
            self.partitions = listed.unwrap_or_default();
        }
    }

    /// Moves the clauses that select clustering slices into `prefix` and `range`.
    fn take_slices(&mut self, table: &Table, clauses: &mut Vec<Clause>) {
        let mut next = table.partition_key_len;
        while next < table.key_len() {
            let lists_next = |clause: &Clause| {
                clause.as_one().is_some_and(|one| one.is_eq_or_in() && one.columns.start == next)
            };
            let Some(Clause::One(restriction)) =
                clauses.iter().position(lists_next).map(|at| clauses.remove(at))
            else {
                let bounds_next = |clause: &mut Clause| {
                    clause.every(&mut |one| one.columns.start == next && one.is_ordered())
                };
                self.range = clauses.extract_if(.., bounds_next).collect();
                return;
            };
            next = restriction.columns.end;
            self.prefix.push(restriction);
        }
    }

    /// Whether any restriction outside the partition list names a column that passes the test.
    pub fn restricts(&self, test: impl Fn(usize) -> bool) -> bool {
        let misses = &mut |one: &Restriction| match one.test {
            Test::Computed(_) => !one.read_columns().into_iter().any(&test),
            _ => !one.columns.clone().any(&test),
        };
        !(self.prefix.iter().all(&mut *misses)
            && self.range.iter().chain(&self.filter).all(|clause| clause.every(misses)))
    }

    /// Whether a row could pass if it had values only in the columns for which `has_value` is true.
    pub fn can_pass_on(&self, has_value: &impl Fn(usize) -> bool) -> bool {
        fn can_pass(clause: &Clause, has_value: &impl Fn(usize) -> bool) -> bool {
            match clause {
                Clause::One(one) => one.read_columns().into_iter().all(has_value),
                Clause::All(all) => all.iter().all(|clause| can_pass(clause, has_value)),
                Clause::Any(any) => any.iter().any(|clause| can_pass(clause, has_value)),
            }
        }
        self.prefix.is_empty()
            && self.range.iter().chain(&self.filter).all(|clause| can_pass(clause, has_value))
    }

    pub fn restricts_clustering(&self, table: &Table) -> bool {
        self.restricts(|column| (table.partition_key_len..table.key_len()).contains(&column))
    }

    /// Whether the column has one value in every row that passes.
    pub fn fixes(&self, column: usize) -> bool {
        let only_key = if let [only] = &self.partitions[..] { &only[..] } else { &[] };
        let mut all =
            only_key.iter().chain(&self.prefix).chain(self.filter.iter().filter_map(Clause::as_one));
        all.any(|one| one.is_equality() && one.columns.contains(&column))
    }

    pub fn is_one_partition(&self) -> bool {
        matches!(&self.partitions[..], [only] if only.iter().all(Restriction::is_equality))
    }

    /// Whether the prefix covers the whole clustering key, and so names individual rows.
    pub fn lists_rows(&self, table: &Table) -> bool {
        self.prefix_end(table) == table.key_len()
    }

    /// The position of the first column after those that the prefix covers.
    fn prefix_end(&self, table: &Table) -> usize {
        self.prefix.last().map_or(table.partition_key_len, |last| last.columns.end)
    }

    /// The marker of each partition key column, if all have one, for clients that route by token.
    pub fn partition_markers(&self) -> Vec<u16> {
        let marker = |one: &Restriction| match one.test {
            Test::Compare(_, Term::Marker(index)) => Some(index as u16),
            _ => None,
        };
        let [only] = &self.partitions[..] else { return Vec::new() };
        only.iter().map(marker).collect::<Option<_>>().unwrap_or_default()
    }
}
