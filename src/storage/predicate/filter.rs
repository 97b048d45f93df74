//! A filter as the query layer states it, before it is compiled into a [`Predicate`](super::Predicate).

use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::Arc;

use super::pattern::Pattern;
use crate::schema::Column;

/// A value's wire bytes.
pub type Operand<'a> = Cow<'a, [u8]>;

#[derive(Clone, Debug)]
pub enum Filter<'a> {
    All(Vec<Filter<'a>>),
    Any(Vec<Filter<'a>>),
    /// A test on a key, static or regular column. Null fails every test.
    Test(&'a Column, Test<'a>),
    /// A test that only the caller can make, on a whole row: see [`Read::external`](crate::storage::Read::external).
    /// It has a number that the caller chooses, and needs these columns.
    External(usize, Vec<&'a Column>),
}

#[derive(Clone, Debug)]
pub enum Test<'a> {
    Compare(Comparison, Operand<'a>),
    In(Vec<Operand<'a>>),
    NotIn(Vec<Operand<'a>>),
    /// An element of a list or set, or a value of a map.
    Contains(Operand<'a>),
    ContainsKey(Operand<'a>),
    Matches {
        pattern: Arc<Pattern>,
        is_negated: bool,
    },
    /// `map[key] = value`
    Entry {
        key: Operand<'a>,
        value: Operand<'a>,
    },
    Narrowing(Arc<dyn NarrowingTest>),
}

/// A test of one value that may get stricter during a read, but never looser. The read gives every row that passes it at
/// the end. Of the others, it may give any that passed it earlier.
pub trait NarrowingTest: Debug + Send + Sync {
    fn accepts(&self, value: &[u8]) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}
