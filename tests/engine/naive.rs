//! The naive reader. It keeps every write, merges everything and filters last, and shares no logic
//! with the engine: it compares values, not keys.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};

use lastn::unstable::env::UnixSeconds;
use lastn::unstable::storage::{Comparison, Stamp};

use crate::harness::partition;

/// The columns are `p`, `c1`, `c2`, then the regular `a`, `b`, `d`, `m` and the static `s`, `sm`.
/// Every value is a small integer here, whatever its type in the table. `m` and `sm` are sets.
pub const COLUMNS: usize = 9;
pub const SETS: [usize; 2] = [6, 8];
pub const REGULAR: std::ops::Range<usize> = 3..7;
pub const STATIC: std::ops::Range<usize> = 7..9;
pub const MARKER: usize = COLUMNS;

/// Empty for null.
pub type Value = Vec<i32>;
pub type Answer = Vec<Value>;

#[derive(Clone, Debug)]
pub enum Write {
    /// With no row, a static. With no element, a whole column.
    Cell {
        row: Option<[i32; 2]>,
        column: usize,
        element: Option<i32>,
        value: i32,
    },
    DeleteRow([i32; 2]),
    DeleteRange(Stretch),
    DeletePartition,
}

/// Each end is a prefix, and whether it is included; in the table's order.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub start: (Vec<i32>, bool),
    pub end: (Vec<i32>, bool),
}

#[derive(Clone, Debug)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Compare(usize, Comparison, i32),
    In(usize, Vec<i32>),
    NotIn(usize, Vec<i32>),
    Contains(usize, i32),
    /// An external test.
    IsNull(usize),
    /// A text search in `b` that only this value fits, or with `true` all the others.
    Matches(i32, bool),
}

#[derive(Clone, Debug)]
pub enum Sort {
    Partition {
        reversed: bool,
    },
    Clustering {
        reversed: bool,
        columns: usize,
    },
    /// Each column, and whether it descends.
    Value(Vec<(usize, bool)>),
}

#[derive(Clone, Debug)]
pub struct Query {
    pub listed: Option<Vec<i32>>,
    pub tokens: std::ops::RangeInclusive<i64>,
    pub stretches: Vec<Stretch>,
    pub sort: Sort,
    pub filter: Option<Condition>,
    pub columns: Vec<usize>,
    pub static_rows: bool,
    pub per_partition_limit: Option<u64>,
    pub offset: u64,
    pub limit: u64,
}

#[derive(Default)]
pub struct Naive {
    pub descending: [bool; 2],
    pub writes: Vec<(i32, Write, Stamp)>,
    /// The wire bytes of a column's value, which break the last tie between two cells.
    pub wire: Option<fn(usize, i32) -> Vec<u8>>,
}

impl Condition {
    fn holds(&self, row: &Answer) -> bool {
        match self {
            Self::All(all) => all.iter().all(|condition| condition.holds(row)),
            Self::Any(any) => any.iter().any(|condition| condition.holds(row)),
            Self::Compare(column, comparison, operand) => row[*column].iter().any(|value| match comparison {
                Comparison::Equal => value == operand,
                Comparison::NotEqual => value != operand,
                Comparison::Less => value < operand,
                Comparison::LessOrEqual => value <= operand,
                Comparison::Greater => value > operand,
                Comparison::GreaterOrEqual => value >= operand,
            }),
            Self::In(column, operands) => row[*column].iter().any(|value| operands.contains(value)),
            Self::NotIn(column, operands) => row[*column].iter().any(|value| !operands.contains(value)),
            Self::Contains(column, element) => row[*column].contains(element),
            Self::IsNull(column) => row[*column].is_empty(),
            Self::Matches(wanted, is_negated) => row[4].iter().any(|value| (value == wanted) != *is_negated),
        }
    }
}

impl Naive {
    fn compare(&self, a: &[i32], b: &[i32]) -> Ordering {
        let each = a.iter().zip(b).zip(self.descending);
        each.map(|((a, b), descending)| if descending { b.cmp(a) } else { a.cmp(b) })
            .fold(Ordering::Equal, Ordering::then)
    }

    pub fn holds(&self, stretch: &Stretch, row: &[i32]) -> bool {
        let inside = |order: Ordering, included: bool| order.is_gt() || (order.is_eq() && included);
        inside(self.compare(row, &stretch.start.0), stretch.start.1)
            && inside(self.compare(&stretch.end.0, row), stretch.end.1)
    }

    fn deletes(&self, write: &Write, key: Option<[i32; 2]>) -> bool {
        match write {
            Write::DeletePartition => true,
            Write::DeleteRow(row) => key == Some(*row),
            Write::DeleteRange(stretch) => key.is_some_and(|key| self.holds(stretch, &key)),
            Write::Cell { .. } => false,
        }
    }

    /// Whether a later write to the same partition hides an earlier cell.
    pub fn replaces(&self, later: &Write, earlier: &Write) -> bool {
        let Write::Cell { row, column, element, .. } = earlier else { return false };
        let is_same_cell = matches!(later, Write::Cell { row: at, column: of, element: part, .. }
            if at == row && of == column && (part.is_none() || part == element));
        is_same_cell || self.deletes(later, *row)
    }

    /// A row's or the statics' live values by column, with the marker last.
    fn merge(&self, writes: &[(&Write, Stamp)], key: Option<[i32; 2]>, now: UnixSeconds) -> Vec<Value> {
        let deletions = writes.iter().filter(|(write, _)| self.deletes(write, key));
        let deleted = deletions.map(|(_, stamp)| stamp.written).max();
        let mut winners = BTreeMap::new();
        for (write, stamp) in writes {
            if let Write::Cell { row, column, element, value } = write
                && *row == key
            {
                let bytes = if stamp.tombstone || *column == MARKER {
                    Vec::new()
                } else {
                    self.wire.unwrap()(*column, *value)
                };
                let mortal = stamp.tombstone || stamp.ttl_seconds > 0;
                let rank = (
                    stamp.written,
                    mortal,
                    stamp.tombstone,
                    stamp.deadline,
                    Reverse(stamp.ttl_seconds),
                    bytes,
                    *value,
                );
                let winner = winners.entry((*column, *element)).or_insert(rank.clone());
                *winner = rank.max(winner.clone());
            }
        }
        let mut values = vec![Vec::new(); COLUMNS + 1];
        for ((column, element), (written, _, tombstone, expiry, _, _, value)) in &winners {
            let cleared = element.and(winners.get(&(*column, None))).map(|whole| whole.0);
            if !tombstone && now < *expiry && Some(*written) > deleted.max(cleared) {
                values[*column].push(*value);
            }
        }
        values
    }

    /// A partition's live rows in the table's order, and the row that its statics would make.
    fn rows(&self, p: i32, now: UnixSeconds) -> (Vec<Answer>, Option<Answer>) {
        let writes: Vec<_> = self
            .writes
            .iter()
            .filter(|write| write.0 == p)
            .map(|(_, write, stamp)| (write, *stamp))
            .collect();
        let key_of = |write: &Write| if let Write::Cell { row, .. } = write { *row } else { None };
        let mut keys: Vec<_> = writes
            .iter()
            .filter_map(|(write, _)| key_of(write))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        keys.sort_by(|a, b| self.compare(a, b));
        let mut statics = self.merge(&writes, None, now);
        let has_statics = statics.iter().any(|value| !value.is_empty());
        statics[0] = vec![p];
        statics.pop();
        let row = |key: [i32; 2]| {
            let cells = Some(self.merge(&writes, Some(key), now))
                .filter(|cells| cells.iter().any(|value| !value.is_empty()))?;
            Some([&[vec![p], vec![key[0]], vec![key[1]]], &cells[REGULAR], &statics[STATIC]].concat())
        };
        (keys.into_iter().filter_map(row).collect(), has_statics.then_some(statics))
    }

    pub fn answer(&self, query: &Query, now: UnixSeconds) -> Vec<Answer> {
        let mut in_range: Vec<_> =
            self.writes.iter().map(|write| write.0).collect::<BTreeSet<_>>().into_iter().collect();
        in_range.retain(|p| query.tokens.contains(&partition(*p).token()));
        in_range.sort_by_key(|p| partition(*p).token());
        let partitions = query.listed.clone().unwrap_or(in_range);
        let reversed = matches!(
            query.sort,
            Sort::Partition { reversed: true } | Sort::Clustering { reversed: true, .. }
        );
        let has_static_rows =
            query.static_rows && (query.listed.is_some() || !matches!(query.sort, Sort::Clustering { .. }));
        let key_of = |row: &Answer| [&row[1][..], &row[2]].concat();

        let mut all = Vec::new();
        for p in &partitions {
            let (mut rows, static_row) = self.rows(*p, now);
            if rows.is_empty() {
                rows.extend(static_row.filter(|_| has_static_rows));
            } else {
                rows.retain(|row| query.stretches.iter().any(|stretch| self.holds(stretch, &key_of(row))));
            }
            rows.retain(|row| query.filter.as_ref().is_none_or(|filter| filter.holds(row)));
            if reversed {
                rows.reverse();
            }
            all.extend(rows.into_iter().take(query.per_partition_limit.unwrap_or(u64::MAX) as usize));
        }
        // The sorts are stable, so ties stay in the order above.
        match query.sort {
            Sort::Partition { .. } => {}
            Sort::Clustering { columns, .. } => all.sort_by(|a, b| {
                let (a, b, columns) =
                    (key_of(a), key_of(b), if query.listed.is_some() { columns } else { 2 });
                let order = a.len().cmp(&b.len()).then(self.compare(&a[..columns.min(a.len())], &b));
                if reversed { order.reverse() } else { order }
            }),
            Sort::Value(ref columns) => all.sort_by_key(|row| {
                let key = |&(column, descending): &(usize, bool)| {
                    let value = row[column].first().map(|value| if descending { -value } else { *value });
                    (value.is_none(), value)
                };
                (columns.iter().map(key).collect::<Vec<_>>(), partition(row[0][0]).token())
            }),
        }
        let project = |row: Answer| query.columns.iter().map(|column| row[*column].clone()).collect();
        all.into_iter().skip(query.offset as usize).take(query.limit as usize).map(project).collect()
    }
}
