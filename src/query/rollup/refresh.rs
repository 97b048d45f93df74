//! Computes some groups of a rollup again, and narrows a failure down to the groups that cause it.
//!
//! Many groups are computed by one query. If that fails in a way that it would fail again, as when a sum overflows or
//! the groups outgrow their memory, the work is divided: first by time, then by partition, and last by the values of
//! the other keys. A group that fails by itself keeps its stored row, and is reported.

use std::ops::{ControlFlow, RangeInclusive};

use jiff::tz::TimeZone;

use super::diff::{Diff, Target};
use super::group_query::{GroupQuery, GroupRow, Part, marker};
use super::shape::Shape;
use super::shared::RoundId;
use super::times;
use crate::cql::ast::{self, Condition, Expr, Operator};
use crate::error::{Error, ErrorKind, Result};
use crate::query::Context;
use crate::query::shards;
use crate::schema::Table;
use crate::storage::{
    GroupFailure, Groups, LISTED_PARTITIONS_MAX, PartitionKey, Partitions, Read, ReadStats, TimeRange,
    Watermarks, bucket_of,
};
use crate::types;
use crate::types::time::timestamp_text;

/// The most queries that may fail in the search for one bucket's failing groups. Each reads the whole bucket.
const FAILED_QUERIES_MAX: usize = 64;

/// The values of a group's keys.
type Keys = Vec<Option<Vec<u8>>>;

pub struct Refresher<'a> {
    /// Its time is that of the watermarks.
    context: &'a Context<'a>,
    watermarks: Watermarks,
    zone: TimeZone,
    query: GroupQuery,
    pub target: Target,
    pub failures: Vec<GroupFailure>,
    pub has_met_frozen: bool,
}

impl<'a> Refresher<'a> {
    pub fn new(
        context: &'a Context<'a>,
        table: &Table,
        watermarks: Watermarks,
        round: Option<RoundId>,
    ) -> Result<Self> {
        let Some(rollup) = &table.rollup else { refuse!("{} is no rollup", table.name) };
        let zone = rollup.zone_or(&context.node.settings.timezone);
        let shape = Shape::new(context.schema, &table.keyspace, &rollup.query, &zone)?;
        let query = GroupQuery::new(context.schema, &shape.source, &zone, &shape.query, 0)?;
        let target = Target::new(context, table, shape, round)?;
        Ok(Self { context, watermarks, zone, query, target, failures: Vec::new(), has_met_frozen: false })
    }

    /// Logs the rows of these groups. An error means that the work has to be done again later.
    pub fn refresh(&mut self, groups: &Groups) -> Result<()> {
        match &groups.partitions {
            Some(keys) => self.refresh_each(groups.times, keys.iter().cloned())?,
            None => self.refresh_part(groups.times, &Part::ALL)?,
        }
        self.target.commit(self.context)
    }

    fn refresh_each(&mut self, times: TimeRange, mut keys: impl Iterator<Item = PartitionKey>) -> Result<()> {
        keys.try_for_each(|key| self.refresh_part(times, &Part::Partition(key)))
    }

    fn refresh_part(&mut self, times: TimeRange, part: &Part) -> Result<()> {
        let middle = bucket_of(&self.target.buckets, times.first.midpoint(times.last));
        let second_half = [middle.first, middle.last.saturating_add(1)];
        let second_half = second_half.into_iter().find(|start| times.first < *start && *start <= times.last);
        let second_half = second_half.filter(|_| !middle.covers(times));
        let tokens = match part {
            Part::Tokens(tokens) if self.target.shape.rollup.is_per_partition => Some(tokens),
            _ => None,
        };
        let Err(error) = self.compute(times, part, second_half.is_some() || tokens.is_some()) else {
            return Ok(());
        };
        self.recover_from(&error)?;
        if let Some(start) = second_half {
            self.refresh_part(TimeRange { first: start, ..times }, part)?;
            return self.refresh_part(TimeRange { last: start - 1, ..times }, part);
        }
        if let Some(tokens) = tokens {
            return self.refresh_by_partition(times, tokens);
        }
        let is_one_group = self.target.shape.has_one_group_per_bucket();
        if let Err(error) = if is_one_group { Err(error) } else { self.refresh_by_keys(times, part) } {
            self.recover_from(&error)?;
            let partitions = if let Part::Partition(key) = part { Some(vec![key.clone()]) } else { None };
            let error =
                format!("the bucket at {} fails: {error}", timestamp_text(times.first, &TimeZone::UTC));
            self.failures.push(GroupFailure { groups: Groups { times, partitions }, error });
        }
        Ok(())
    }

    fn compute(&mut self, times: TimeRange, part: &Part, is_divisible: bool) -> Result<()> {
        let source = self.target.shape.source.clone();
        let mut diff =
            Diff::new(self.context, &mut self.target, self.watermarks, (times, part), is_divisible)?;
        self.has_met_frozen |= diff.has_frozen();
        self.query.run(self.context, &source, (times, part), &[], &mut |group| diff.put(&group))?;
        diff.finish()
    }

    /// Returns the error, unless it lies in the rows that were read. The next diff must see what the failed one has
    /// written, so that is logged first.
    fn recover_from(&mut self, error: &Error) -> Result<()> {
        if is_lasting(self.context, error) { self.target.commit(self.context) } else { Err(error.clone()) }
    }

    fn refresh_by_partition(&mut self, times: TimeRange, tokens: &RangeInclusive<i64>) -> Result<()> {
        let mut keys = Vec::new();
        for table in [&*self.target.shape.source, &self.target.table] {
            let Some(slice) = times::slice(table, times) else { continue };
            let (partitions, slices) = (Partitions::Tokens(tokens.clone()), std::slice::from_ref(&slice));
            let read = Read {
                per_partition_limit: Some(1),
                limit: if tokens.start() == tokens.end() { u64::MAX } else { LISTED_PARTITIONS_MAX as u64 },
                ..Read::new(table, partitions, slices, self.context.now.seconds())
            };
            shards::read(self.context, None, &read, &mut ReadStats::default(), &mut |found| {
                keys.push(found.partition().clone());
                Ok(ControlFlow::Continue(()))
            })?;
        }
        keys.sort_unstable();
        keys.dedup();
        let (start, end) = (*tokens.start(), *tokens.end());
        if keys.len() < LISTED_PARTITIONS_MAX || start == end {
            return self.refresh_each(times, keys.into_iter());
        }
        let middle = start.midpoint(end).min(end - 1);
        self.refresh_part(times, &Part::Tokens(start..=middle))?;
        self.refresh_part(times, &Part::Tokens(middle + 1..=end))
    }

    /// Lists the groups of one bucket, and computes ever smaller sets of them. It writes those that can be computed,
    /// and then returns the error of one that cannot.
    fn refresh_by_keys(&mut self, times: TimeRange, part: &Part) -> Result<()> {
        let (context, rows, shape) = (self.context, (times, part), &self.target.shape);
        let (source, whole) = (shape.source.clone(), shape.query.clone());
        let run = |query: &ast::Select, values: &[Vec<u8>], take: &mut dyn FnMut(GroupRow) -> Result<()>| {
            GroupQuery::new(context.schema, &source, &self.zone, query, values.len())?
                .run(context, &source, rows, values, take)
        };
        let (mut groups, selectors) = (Vec::<Keys>::new(), whole.selectors[..whole.group_by.len()].to_vec());
        run(&ast::Select { selectors, ..whole.clone() }, &[], &mut |keys| {
            groups.push(keys.iter().map(|value| value.map(<[u8]>::to_vec)).collect());
            Ok(())
        })?;
        groups.sort_unstable();

        let mut diff = Diff::new(context, &mut self.target, self.watermarks, rows, false)?;
        let (mut sets, mut failed_queries, mut outcome) = (vec![(&groups[..], Vec::new())], 0, Ok(()));
        while let Some((set, divided_by)) = sets.pop() {
            let (query, values) = restricted(&whole, set, &divided_by);
            diff.restart();
            let Err(error) = run(&query, &values, &mut |group| diff.put(&group)) else { continue };
            if !is_lasting(context, &error) {
                return Err(error);
            }
            failed_queries += 1;
            match halves(set).filter(|_| failed_queries < FAILED_QUERIES_MAX) {
                Some((key, halves)) => {
                    sets.extend(halves.map(|half| (half, [&divided_by[..], &[key]].concat())))
                }
                None => outcome = outcome.and(Err(error)),
            }
        }
        groups.iter().for_each(|keys| diff.keep(&keys.iter().map(Option::as_deref).collect()));
        diff.finish().and(outcome)
    }
}

/// Whether the same work would fail again. A write is refused with the same kind of error if the rollup has been
/// dropped or the store has become read-only.
fn is_lasting(context: &Context, error: &Error) -> bool {
    let engine = context.engine();
    matches!(error.kind(), ErrorKind::Invalid | ErrorKind::FunctionFailure | ErrorKind::Corrupt)
        && engine.is_writable()
        && std::ptr::eq(&*engine.schema(), context.schema)
}

/// Divides sorted groups where the first key that varies changes its value. Returns that key's position too.
fn halves(groups: &[Keys]) -> Option<(usize, [&[Keys]; 2])> {
    let (first, last) = (groups.first()?, groups.last()?);
    let key = first.iter().zip(last).position(|(first, last)| first != last)?;
    let pivot = &groups[(groups.len() - 1) / 2][key];
    let is_left = |group: &Keys| if *pivot == last[key] { group[key] < *pivot } else { group[key] <= *pivot };
    Some((key, groups.split_at(groups.partition_point(is_left)).into()))
}

/// The query of the rows whose keys at these positions have the values of some group, and its markers' values.
fn restricted(whole: &ast::Select, groups: &[Keys], positions: &[usize]) -> (ast::Select, Vec<Vec<u8>>) {
    let (mut query, mut values) = (whole.clone(), Vec::new());
    for (at, key) in whole.group_by.iter().enumerate().filter(|(at, _)| positions.contains(at)) {
        let mut listed: Vec<_> = groups.iter().filter_map(|group| group[at].as_ref()).collect();
        listed.dedup();
        let mut tests = vec![Expr::Compare(key.clone().into(), Operator::In, marker(values.len()).into())];
        tests
            .extend(groups.iter().any(|group| group[at].is_none()).then(|| Expr::IsNull(key.clone().into())));
        query.conditions.push(Condition::Other(Expr::Or(tests)));
        values.push(types::pack_elements(listed));
    }
    (query, values)
}
