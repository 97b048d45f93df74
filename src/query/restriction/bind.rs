//! Evaluates planned restrictions with a request's bound values, to give the keys, slices and filter for the
//! engine.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::{Clause, Operands, Restriction, Restrictions, Test, is_lower_bound};
use crate::error::Result;
use crate::query::expression::{Datum, Scope, Term};
use crate::query::function::PatternKind;
use crate::schema::{Analyzer, Column, Table};
use crate::storage::{
    self, Comparison, Filter, Operand, PartitionKey, Slice, clustering_key, write_clustering,
};
use crate::types::{self, Key};

/// The size limit of a partition key, and also of a clustering key.
const KEY_BYTES_MAX: usize = u16::MAX as usize;
/// The most keys that the IN lists of one statement may multiply to.
const PRODUCT_MAX: usize = 100_000;
/// The most bytes that those keys may have together.
const PRODUCT_BYTES_MAX: usize = 64 << 20;

pub type PartitionKeys = SmallVec<[PartitionKey; 1]>;
type Values<'a> = SmallVec<[Operand<'a>; 4]>;

impl Operands {
    pub fn evaluate<'a>(&'a self, scope: &Scope<'a>) -> Result<Vec<Datum<'a>>> {
        match self {
            Self::Each(terms) => terms.iter().map(|term| term.evaluate(scope)).collect(),
            Self::List(term) => {
                let list = term.evaluate(scope)?.required("the list after IN")?;
                Ok(types::elements(&list).map(|element| element.map(<[u8]>::to_vec).into()).collect())
            }
        }
    }
}

impl Restriction {
    #[inline]
    fn operand<'a>(&self, term: &'a Term, table: &Table, scope: &Scope<'a>) -> Result<Operand<'a>> {
        term.evaluate(scope)?.required(&table.columns[self.columns.start].name)
    }

    /// Appends the operand as one value for each column, which means taking a tuple apart.
    #[inline]
    fn push_values<'a>(&self, operand: Operand<'a>, table: &Table, into: &mut Values<'a>) -> Result<()> {
        if !self.is_tuple {
            into.push(operand);
            return Ok(());
        }
        let mut fields = types::fields(&operand);
        for column in &table.columns[self.columns.clone()] {
            into.push(Datum::from(fields.next().flatten().map(<[u8]>::to_vec)).required(&column.name)?);
        }
        Ok(())
    }

    /// The values of an IN list, in order and without repeats.
    fn listed<'a>(
        &self,
        operands: &'a Operands,
        table: &Table,
        scope: &Scope<'a>,
    ) -> Result<Vec<Values<'a>>> {
        self.sorted(operands.evaluate(scope)?, table)
    }

    fn sorted<'a>(
        &self,
        operands: impl IntoIterator<Item = Datum<'a>>,
        table: &Table,
    ) -> Result<Vec<Values<'a>>> {
        let columns = &table.columns[self.columns.clone()];
        let mut all = Vec::new();
        for operand in operands {
            let mut values = Values::new();
            self.push_values(operand.required(&columns[0].name)?, table, &mut values)?;
            all.push(values);
        }
        sort_by_value(&mut all, columns);
        Ok(all)
    }
}

fn sort_by_value(all: &mut Vec<Values>, columns: &[Column]) {
    let compare = |a: &Values, b: &Values| {
        let mut orders =
            columns.iter().zip(a.iter().zip(b)).map(|(column, (a, b))| column.data_type.compare(a, b));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    all.sort_by(compare);
    all.dedup_by(|a, b| compare(a, b).is_eq());
}

/// Visits every combination of the values that = and IN list, in the order of the values. If there are only
/// equalities, as is usual, no list of combinations is built.
#[inline]
fn combinations<'a>(
    restrictions: &'a [Restriction],
    table: &Table,
    scope: &Scope<'a>,
    visit: &mut dyn FnMut(&[Operand<'a>]) -> Result<()>,
) -> Result<()> {
    let mut values = Values::new();
    for (at, restriction) in restrictions.iter().enumerate() {
        let Test::Compare(_, term) = &restriction.test else {
            return product(values, &restrictions[at..], table, scope)?
                .iter()
                .try_for_each(|values| visit(values));
        };
        restriction.push_values(restriction.operand(term, table, scope)?, table, &mut values)?;
    }
    visit(&values)
}

/// Extends `start` with every combination of the restrictions' values.
fn product<'a>(
    start: Values<'a>,
    restrictions: &'a [Restriction],
    table: &Table,
    scope: &Scope<'a>,
) -> Result<Vec<Values<'a>>> {
    let mut all = vec![start];
    for restriction in restrictions {
        let choices = match &restriction.test {
            Test::In(operands) => restriction.listed(operands, table, scope)?,
            _ => {
                let mut only = Values::new();
                combinations(std::slice::from_ref(restriction), table, scope, &mut |values| {
                    only = values.into();
                    Ok(())
                })?;
                vec![only]
            }
        };
        let bytes = |all: &[Values]| all.iter().flatten().map(|value| value.len()).sum::<usize>();
        check_product(all.len() * choices.len())?;
        ensure!(
            bytes(&all) * choices.len() + bytes(&choices) * all.len() <= PRODUCT_BYTES_MAX,
            "the IN lists make over {PRODUCT_BYTES_MAX} bytes of keys; split the statement"
        );
        let extended =
            all.iter().flat_map(|head| choices.iter().map(|tail| head.iter().chain(tail).cloned().collect()));
        all = extended.collect();
    }
    Ok(all)
}

pub fn check_product(keys: usize) -> Result<()> {
    ensure!(
        keys <= PRODUCT_MAX,
        "the IN lists make {keys} keys, and the limit is {PRODUCT_MAX}; split the statement"
    );
    Ok(())
}

/// Builds a partition key, and refuses one that is too long. Each part of a composite key takes three more
/// bytes.
#[inline]
pub fn partition_key(values: &[impl AsRef<[u8]>]) -> Result<PartitionKey> {
    let framing = if values.len() > 1 { 3 } else { 0 };
    let bytes: usize = values.iter().map(|value| value.as_ref().len() + framing).sum();
    ensure!(bytes <= KEY_BYTES_MAX, "the partition key has {bytes} bytes, and the limit is {KEY_BYTES_MAX}");
    Ok(PartitionKey::from_values(values))
}

#[inline]
pub fn check_clustering(values: &[impl AsRef<[u8]>]) -> Result<()> {
    let bytes: usize = values.iter().map(|value| value.as_ref().len()).sum();
    ensure!(bytes <= KEY_BYTES_MAX, "the clustering key has {bytes} bytes, and the limit is {KEY_BYTES_MAX}");
    Ok(())
}

impl Restrictions {
    /// The keys of the listed partitions, in the order of their values. An empty key is refused.
    #[inline]
    pub fn partition_keys(&self, table: &Table, scope: &Scope) -> Result<PartitionKeys> {
        let keys = self.listed_keys(table, scope)?;
        check_not_empty(&keys)?;
        Ok(keys)
    }

    /// Like `partition_keys`, but allows an empty key. Cassandra refuses such a key only if the query could
    /// match a row, so a SELECT checks for it later.
    #[inline]
    pub fn listed_keys(&self, table: &Table, scope: &Scope) -> Result<PartitionKeys> {
        let mut keys = PartitionKeys::new();
        let mut add = |values: &[Operand]| partition_key(values).map(|key| keys.push(key));
        if let [only] = &self.partitions[..] {
            combinations(only, table, scope, &mut add)?;
        } else {
            let mut all = Vec::new();
            for alternative in &self.partitions {
                all.extend(product(Values::new(), alternative, table, scope)?);
                check_product(all.len())?;
            }
            sort_by_value(&mut all, table.partition_key());
            all.iter().try_for_each(|values| add(values))?;
        }
        if !self.tokens.is_empty() {
            self.keep_within_tokens(&mut keys, scope)?;
        }
        Ok(keys)
    }

    /// Keeps the listed keys that lie within the token bounds. If the upper bound is below the lower one, the
    /// range wraps around the ring. In a scan, such a range is empty instead.
    fn keep_within_tokens(&self, keys: &mut PartitionKeys, scope: &Scope) -> Result<()> {
        let mut bounds = self.token_bounds(scope)?;
        bounds.sort_by_key(|(comparison, _)| is_lower_bound(*comparison));
        let wraps = matches!(bounds[..], [(_, upper), (_, lower)] if upper < lower);
        keys.retain(|key| {
            let mut passes = bounds.iter().map(|&(comparison, token)| match key.token().cmp(&token) {
                Ordering::Equal => !matches!(comparison, Comparison::Less | Comparison::Greater),
                order => is_lower_bound(comparison) == Some(order.is_gt()),
            });
            if wraps { passes.any(|it| it) } else { passes.all(|it| it) }
        });
        Ok(())
    }

    fn token_bounds(&self, scope: &Scope) -> Result<Vec<(Comparison, i64)>> {
        let bound = |(comparison, term): &(Comparison, Term)| {
            Ok((
                *comparison,
                types::integer(&term.evaluate(scope)?.required("the token")?).unwrap_or(i64::MIN),
            ))
        };
        self.tokens.iter().map(bound).collect()
    }

    /// The range of tokens to scan, or `None` if no token passes.
    pub fn token_range(&self, scope: &Scope) -> Result<Option<RangeInclusive<i64>>> {
        let (mut first, mut last) = (Some(i64::MIN), i64::MAX);
        for (comparison, token) in self.token_bounds(scope)? {
            let side = is_lower_bound(comparison);
            if side != Some(false) {
                first = token.checked_add((comparison == Comparison::Greater).into());
            }
            // The ring ends where it starts, so the least token as an upper bound is no bound.
            if side != Some(true) && token != i64::MIN {
                last = token - i64::from(comparison == Comparison::Less);
            }
        }
        Ok(first.map(|first| first..=last).filter(|range| !range.is_empty()))
    }

    /// Visits the values of each clustering prefix.
    #[inline]
    pub fn prefixes<'a>(
        &'a self,
        table: &Table,
        scope: &Scope<'a>,
        visit: &mut dyn FnMut(&[Operand<'a>]) -> Result<()>,
    ) -> Result<()> {
        combinations(&self.prefix, table, scope, &mut |values| {
            check_clustering(values)?;
            visit(values)
        })
    }

    /// The clustering slices to read, in order, or `None` if no slice is restricted.
    pub fn slices(&self, table: &Table, scope: &Scope) -> Result<Option<Vec<Slice>>> {
        if self.prefix.is_empty() && self.range.is_empty() {
            return Ok(None);
        }
        // The range is the same after every prefix, so it is computed once.
        let ranges = intersect(&self.range, table, scope)?;
        if self.prefix.is_empty() {
            return Ok(Some(ranges));
        }
        let mut slices = Vec::new();
        self.prefixes(table, scope, &mut |values| {
            let prefix = clustering_key(table.clustering(), values);
            let join = |rest: &Key| prefix.iter().chain(rest).copied().collect();
            slices.extend(
                ranges.iter().map(|range| Slice { start: join(&range.start), end: join(&range.end) }),
            );
            check_product(slices.len())
        })?;
        Slice::normalize(&mut slices);
        Ok(Some(slices))
    }

    /// The filter for the engine. The conditions of its external tests are appended to `computed`, by whose indexes they
    /// are numbered.
    pub fn filter<'a>(
        &'a self,
        table: &'a Table,
        scope: &Scope<'a>,
        computed: &mut Vec<&'a Term>,
    ) -> Result<Option<Filter<'a>>> {
        match &self.filter[..] {
            [] => Ok(None),
            [only] => filter(only, table, scope, computed).map(Some),
            all => all
                .iter()
                .map(|clause| filter(clause, table, scope, computed))
                .collect::<Result<_>>()
                .map(|all| Some(Filter::All(all))),
        }
    }
}

/// The slices that pass all the clauses, in order and disjoint.
fn intersect(clauses: &[Clause], table: &Table, scope: &Scope) -> Result<Vec<Slice>> {
    let Some((first, rest)) = clauses.split_first() else { return Ok(vec![Slice::all()]) };
    let mut common = slices(first, table, scope)?;
    for clause in rest {
        let other = slices(clause, table, scope)?;
        debug_assert!(other.is_sorted_by(|a, b| a.end <= b.start), "the search needs ordered slices");
        let overlaps = common.iter().flat_map(|slice| {
            let from = other.partition_point(|other| other.end <= slice.start);
            other[from..]
                .iter()
                .take_while(|other| other.start < slice.end)
                .map(|other| other.intersection(slice))
        });
        common = overlaps.collect();
    }
    Ok(common)
}

/// The slices that pass one clause, in order and disjoint. Their keys start at the clause's first column, so
/// the caller puts the prefix before them.
fn slices(clause: &Clause, table: &Table, scope: &Scope) -> Result<Vec<Slice>> {
    let mut union = Vec::new();
    match clause {
        Clause::All(clauses) => return intersect(clauses, table, scope),
        Clause::Any(clauses) => {
            for clause in clauses {
                union.extend(slices(clause, table, scope)?);
            }
        }
        Clause::One(one) => {
            let columns = &table.columns[one.columns.clone()];
            let row = |values: &Values| Slice::prefixed(&clustering_key(columns, values));
            match &one.test {
                Test::Compare(comparison, term) => {
                    let mut values = Values::new();
                    one.push_values(one.operand(term, table, scope)?, table, &mut values)?;
                    match is_lower_bound(*comparison) {
                        Some(_) => union.extend(inequality(columns, *comparison, &values)),
                        None => union.push(row(&values)),
                    }
                }
                Test::In(operands) | Test::NotIn(operands) => {
                    union.extend(one.listed(operands, table, scope)?.iter().map(row));
                }
                _ => unreachable!("other tests are always filters"),
            }
        }
    }
    Slice::normalize(&mut union);
    Ok(if clause.as_one().is_some_and(Restriction::is_negation) { complement(union) } else { union })
}

fn complement(slices: Vec<Slice>) -> Vec<Slice> {
    let mut rest = Slice::all();
    let mut gaps = Vec::new();
    for slice in slices {
        gaps.push(Slice { start: std::mem::replace(&mut rest.start, slice.end), end: slice.start });
    }
    gaps.push(rest);
    Slice::normalize(&mut gaps);
    gaps
}

/// The slices that pass an inequality on a column or a tuple. Tuples compare by value, whether each column is
/// stored ascending or descending, so the rows that pass need not be adjacent. Each column therefore gives
/// one slice. For `(a, b) > (1, 2)`:
///
/// ```text
/// a > 1
/// a = 1 AND b > 2
/// ```
pub fn inequality(
    columns: &[Column],
    comparison: Comparison,
    values: &[Operand],
) -> impl Iterator<Item = Slice> {
    let is_inclusive = matches!(comparison, Comparison::LessOrEqual | Comparison::GreaterOrEqual);
    let mut key = Key::new();
    columns.iter().zip(values).enumerate().map(move |(at, (column, value))| {
        let Slice { start, end } = Slice::prefixed(&key);
        write_clustering(column, value, &mut key);
        let equal = Slice::prefixed(&key);
        let with_equal = is_inclusive && at + 1 == columns.len();
        if is_lower_bound(comparison) == Some(!column.is_descending()) {
            Slice { start: if with_equal { equal.start } else { equal.end }, end }
        } else {
            Slice { start, end: if with_equal { equal.end } else { equal.start } }
        }
    })
}

fn filter<'a>(
    clause: &'a Clause,
    table: &'a Table,
    scope: &Scope<'a>,
    computed: &mut Vec<&'a Term>,
) -> Result<Filter<'a>> {
    let mut each = |clauses: &'a [Clause]| {
        clauses.iter().map(|clause| filter(clause, table, scope, computed)).collect::<Result<_>>()
    };
    let one = match clause {
        Clause::All(clauses) => return each(clauses).map(Filter::All),
        Clause::Any(clauses) => return each(clauses).map(Filter::Any),
        Clause::One(one) => one,
    };
    let columns = &table.columns[one.columns.clone()];
    let operand = |term| one.operand(term, table, scope);
    let listed =
        |operands| Result::<_>::Ok(one.listed(operands, table, scope)?.into_iter().flatten().collect());
    let test = match &one.test {
        Test::Compare(comparison, term) if one.is_tuple => {
            let mut values = Values::new();
            one.push_values(operand(term)?, table, &mut values)?;
            let test = |(column, value): (_, Cow<'a, _>)| {
                Filter::Test(column, storage::Test::Compare(*comparison, value))
            };
            return Ok(Filter::All(columns.iter().zip(values).map(test).collect()));
        }
        Test::Compare(comparison, term) => storage::Test::Compare(*comparison, operand(term)?),
        Test::In(operands) if !one.is_tuple => {
            // A null or unset value in the list matches nothing.
            let given =
                operands.evaluate(scope)?.into_iter().filter(|operand| matches!(operand, Datum::Value(_)));
            storage::Test::In(one.sorted(given, table)?.into_iter().flatten().collect())
        }
        Test::In(operands) => listed(operands).map(storage::Test::In)?,
        Test::NotIn(operands) => listed(operands).map(storage::Test::NotIn)?,
        Test::Contains(term) => storage::Test::Contains(operand(term)?),
        Test::ContainsKey(term) => storage::Test::ContainsKey(operand(term)?),
        Test::Entry(key, value) => storage::Test::Entry { key: operand(key)?, value: operand(value)? },
        Test::Matches { kind, pattern, is_negated } => {
            let arguments = pattern.iter().map(|term| term.evaluate(scope)?.required("a pattern"));
            let arguments = arguments.collect::<Result<Vec<_>>>()?;
            let pattern = kind.compile(&Vec::from_iter(arguments.iter().map(|it| &**it)))?;
            storage::Test::Matches { pattern, is_negated: *is_negated }
        }
        Test::Computed(term) => {
            computed.push(term);
            let columns = one.read_columns().into_iter().map(|column| &table.columns[column]);
            return Ok(Filter::External(computed.len() - 1, columns.collect()));
        }
    };
    match table.analyzer(&columns[0]) {
        Some(analyzer) => analyzed(&columns[0], test, analyzer),
        None => Ok(Filter::Test(&columns[0], test)),
    }
}

/// Makes `!=`, IN and NOT IN compare text as `=` does on this column.
fn analyzed<'a>(column: &'a Column, test: storage::Test<'a>, analyzer: Analyzer) -> Result<Filter<'a>> {
    const VALUES_MAX: usize = 256;
    let (values, is_negated) = match test {
        storage::Test::Compare(Comparison::NotEqual, value) => (vec![value], true),
        storage::Test::NotIn(values) if !values.is_empty() => (values, true),
        storage::Test::In(values) if !values.is_empty() => (values, false),
        other => return Ok(Filter::Test(column, other)),
    };
    ensure!(
        values.len() <= VALUES_MAX,
        "the index of {} ignores case, so IN takes {VALUES_MAX} values at most",
        column.name
    );
    let tests = values.iter().map(|value| {
        let pattern = PatternKind::Analyzed(analyzer).compile(&[value])?;
        Ok(Filter::Test(column, storage::Test::Matches { pattern, is_negated }))
    });
    tests.collect::<Result<_>>().map(if is_negated { Filter::All } else { Filter::Any })
}

#[inline]
pub fn check_not_empty(keys: &[PartitionKey]) -> Result<()> {
    ensure!(keys.iter().all(|key| !key.bytes().is_empty()), "a partition key cannot be empty");
    Ok(())
}
