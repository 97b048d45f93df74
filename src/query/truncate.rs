//! `TRUNCATE … WHERE`, which removes everything before or after a point. Such a removal is called a *cut*.
//!
//! A cut cannot be undone, so most of this file guards against a bound that is not what the user meant:
//!
//! - A bound in the future is refused, since it would empty the table.
//! - A bound on a far larger or smaller scale than the keys is refused, since it is probably in the wrong
//!   unit.
//! - Rows dated in early 1970 are spared, since they are probably fresh rows that were written in the wrong
//!   unit.
//!
//! ```text
//! greatest key   1767225600       seconds
//! WHERE ts <     1767139200000    milliseconds: this would remove every row, so it is refused
//! ```

use std::ops::ControlFlow;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::expression::{Compiler, Scope, Term, comparison};
use super::lookup::column_index;
use super::planner::Planner;
use super::restriction::inequality;
use super::rollup::{self, Removal};
use super::shards::{self, IsReachedBy};
use super::{Context, Outcome, Response, function};
use crate::cql::ast::{self, Expr, LiteralKind};
use crate::env::UnixMicros;
use crate::error::Result;
use crate::schema::{Permission, RetentionClock, Table};
use crate::storage::{
    Comparison, Cut, NOTABLE_CLOCK_ERROR, Order, Partitions, Read, ReadStats, Slice, WriteTime, misdated,
};
use crate::types::{self, DataType, time};

/// A bound that differs from the keys by more than this factor is taken to be in the wrong unit. Units of
/// time differ by a factor of a thousand, while the keys of one table seldom differ by a hundred.
const WRONG_UNIT_FACTOR: f64 = 100.0;
/// The years 2001 to 2106. An integer of unknown unit is taken for a time if it falls in this range when it
/// is read as milliseconds, microseconds or nanoseconds.
const PLAUSIBLE_SECONDS: std::ops::Range<i128> = 1_000_000_000..1 << 32;

pub struct Truncate {
    table: Arc<Table>,
    by: CutBy,
    comparison: Comparison,
    bound: Term,
    is_dry_run: bool,
}

/// What the bound is compared with.
#[derive(PartialEq)]
enum CutBy {
    /// The first clustering column.
    Clustering,
    /// The write time, given as a timestamp.
    WriteTimeAsTimestamp,
    /// The write time, given as an integer in the unit of the table's write times.
    WriteTimeAsInteger,
}

impl Truncate {
    pub fn plan(planner: &mut Planner, table: Arc<Table>, cut: &ast::Cut) -> Result<Self> {
        use Comparison::{Greater, GreaterOrEqual, Less, LessOrEqual};
        let Some(comparison @ (Less | LessOrEqual | Greater | GreaterOrEqual)) = comparison(cut.operator)
        else {
            refuse!("TRUNCATE … WHERE removes what lies before or after a point, so it takes <, <=, > or >=");
        };
        ensure!(
            cut.column.is_some() || matches!(comparison, Less | LessOrEqual),
            "writetime() takes < or <=, since to remove a newer write would bring back what it replaced"
        );
        check_durations(&cut.value)?;
        let is_number = match &cut.value {
            Expr::Literal(literal) => literal.kind == LiteralKind::Integer,
            Expr::Hint(hint, _) => *hint == ast::Type::Native(DataType::BigInt),
            _ => false,
        };
        let (by, data_type, name) = match &cut.column {
            None if is_number => (CutBy::WriteTimeAsInteger, &DataType::BigInt, "writetime()"),
            None => (CutBy::WriteTimeAsTimestamp, &DataType::Timestamp, "writetime()"),
            Some(name) => {
                let is_first =
                    column_index(&table, name)? == table.partition_key_len && table.clustering_len > 0;
                ensure!(
                    is_first,
                    "TRUNCATE … WHERE takes the first clustering column or writetime(), and {name} is neither"
                );
                (CutBy::Clustering, &table.clustering()[0].data_type, name.as_str())
            }
        };
        let bound = Compiler::new(planner, &table).value(&cut.value, data_type, &name)?;
        if cut.is_dry_run {
            planner.permissions.push((Permission::Select, table.resource()));
        }
        Ok(Self { table, by, comparison, bound, is_dry_run: cut.is_dry_run })
    }

    pub fn run(&self, scope: &Scope, arrived: UnixMicros) -> Result<Response> {
        let (table, scope) = (&*self.table, &Scope { context: &scope.context.without_deadline(), ..*scope });
        // A bound such as `currentTimestamp() - 30d` must not follow a wall clock that has jumped ahead. A
        // cut of old rows therefore evaluates it at the horizon, which does not follow such a jump at once.
        let at_horizon = Context { now: shards::clocks(scope.context)?.horizon, ..*scope.context };
        let context = if self.removes_older() { &at_horizon } else { scope.context };
        let bound = self.bound.evaluate(&Scope { context, ..*scope })?;
        let bound = bound.required("the point of a cut")?;
        let (cut, bound_time) = match self.by {
            CutBy::Clustering => self.cut_by_key(&bound),
            _ => self.cut_by_write_time(&bound),
        };
        let age_limit = bound_time.filter(|_| self.removes_older());
        if let Some(BoundTime { millis, .. }) = age_limit.filter(|_| self.has_known_unit())
            && millis > i128::from(at_horizon.now.0 / 1000)
        {
            return Err(beyond_horizon(scope.context, &at_horizon, millis));
        }
        if self.by == CutBy::Clustering {
            self.check_unit(&at_horizon, &bound, &cut)?;
        }
        let sparing = age_limit.filter(|limit| limit.millis > misdated::END_MILLIS.into());
        let spared = sparing.and_then(|limit| Some((misdated::rows(table, limit.by)?, limit.by)));
        let cuts = spared.as_ref().map_or_else(|| vec![cut.clone()], |(spared, _)| cut.without(spared));
        let mut response = Response::from(if self.is_dry_run {
            let rows = cuts.iter().map(|cut| self.count(&at_horizon, cut)).sum::<Result<u64>>()?;
            let columns = [("rows", DataType::BigInt)];
            Outcome::rows(&table.keyspace, &table.name, &columns, &[vec![Some(rows.to_be_bytes().into())]])
        } else {
            let removal = sparing.map_or(Removal::Deletion, |limit| self.removal(&cut, &bound, limit));
            rollup::truncate(scope.context, arrived, table.id, &cuts, removal).map(|()| Outcome::Void)?
        });
        if let Some((spared, by)) = spared
            && shards::in_all_shards(scope.context, &IsReachedBy(table.id, spared))?.contains(&true)
        {
            response.warnings.push(format!("The cut spares {}", misdated::explanation(table, by)));
        }
        Ok(response)
    }

    /// What a cut of old rows means for the table's rollups.
    fn removal(&self, cut: &Cut, bound: &[u8], limit: BoundTime) -> Removal {
        match cut {
            Cut::Written(times) => Removal::WrittenBefore(WriteTime(times.end().0.saturating_add(1))),
            Cut::Rows(_) => {
                // A timeuuid that is not the least of its millisecond has others of that millisecond before it.
                let is_within = self.table.clustering()[0].data_type == DataType::TimeUuid
                    && bound != types::timeuuid::least(limit.millis as i64);
                let is_cut_too = is_within || self.comparison == Comparison::LessOrEqual;
                Removal::OlderThan {
                    millis: (limit.millis + i128::from(is_cut_too)).min(i64::MAX.into()) as i64,
                }
            }
        }
    }

    /// A read of all partitions. A cut has no timeout, so the reads that check it have none either.
    fn read<'a>(&'a self, context: &Context<'a>, slices: &'a [Slice]) -> Read<'a> {
        Read {
            budget: context.budget,
            ..Read::new(&self.table, Partitions::ALL, slices, context.now.seconds())
        }
    }

    /// Counts the rows that a cut would remove entirely.
    fn count(&self, context: &Context, cut: &Cut) -> Result<u64> {
        let (stats, mut rows) = (&mut ReadStats::default(), 0);
        match cut {
            Cut::Rows(slice) if slice.is_empty() => {}
            Cut::Rows(slice) => {
                rows = shards::count(context, None, &self.read(context, std::slice::from_ref(slice)), stats)?
            }
            Cut::Written(times) => {
                shards::read(context, None, &self.read(context, &[Slice::all()]), stats, &mut |found| {
                    rows += u64::from(
                        found.write_times().is_some_and(|own| own.iter().all(|it| times.contains(it))),
                    );
                    Ok(ControlFlow::Continue(()))
                })?
            }
        }
        Ok(rows)
    }

    fn removes_older(&self) -> bool {
        matches!(self.comparison, Comparison::Less | Comparison::LessOrEqual)
    }

    /// How the schema says that the bound counts time, or `None` if it does not say.
    fn declared_unit(&self) -> Option<RetentionClock> {
        if self.by != CutBy::Clustering {
            return Some(RetentionClock::WriteTime);
        }
        match self.table.clustering()[0].data_type {
            DataType::Timestamp | DataType::Date | DataType::TimeUuid => Some(RetentionClock::ClusteringTime),
            _ => self.table.options.retention.map(|it| it.by).filter(|by| *by != RetentionClock::WriteTime),
        }
    }

    fn has_known_unit(&self) -> bool {
        self.declared_unit().is_some()
    }

    fn cut_by_write_time(&self, bound: &[u8]) -> (Cut, Option<BoundTime>) {
        let number = i128::from(types::integer(bound).unwrap_or(i64::MIN));
        let ticks_per_second = i128::from(self.table.options.compaction.write_ticks_per_second());
        let (millis, ticks) = match self.by {
            CutBy::WriteTimeAsTimestamp => (number, number * ticks_per_second / 1000),
            _ => (number * 1000 / ticks_per_second, number),
        };
        let last = ticks - i128::from(self.comparison == Comparison::Less);
        let last = WriteTime(last.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
        (Cut::Written(WriteTime::MIN..=last), Some(BoundTime { by: RetentionClock::WriteTime, millis }))
    }

    fn cut_by_key(&self, bound: &[u8]) -> (Cut, Option<BoundTime>) {
        let column = &self.table.clustering()[..1];
        let slice = inequality(column, self.comparison, &[bound.into()]).next();
        (Cut::Rows(slice.expect("one column gives one slice")), self.key_as_time(bound))
    }

    /// Reads a value of the first clustering column as a time. If the schema declares no unit, the unit is
    /// guessed.
    fn key_as_time(&self, key: &[u8]) -> Option<BoundTime> {
        let data_type = &self.table.clustering()[0].data_type;
        let in_unit = |ticks_per_second: u64| {
            let millis = (number(data_type, key)? * 1000.0 / ticks_per_second as f64) as i128;
            Some(BoundTime { by: RetentionClock::ClusteringInteger { ticks_per_second }, millis })
        };
        match self.declared_unit() {
            Some(RetentionClock::ClusteringInteger { ticks_per_second }) => in_unit(ticks_per_second),
            Some(by) => Some(BoundTime { by, millis: function::millis(data_type, key).into() }),
            None => [1000, 1_000_000, 1_000_000_000]
                .into_iter()
                .filter_map(in_unit)
                .find(|bound_time| PLAUSIBLE_SECONDS.contains(&(bound_time.millis / 1000))),
        }
    }

    /// Refuses a bound that is on another scale than the keys, because it would remove rows that the user did
    /// not mean.
    fn check_unit(&self, context: &Context, bound: &[u8], cut: &Cut) -> Result<()> {
        let column = &self.table.clustering()[0];
        let size = |key: &[u8]| number(&column.data_type, key);
        let Some(bound_size) = size(bound) else { return Ok(()) };
        let Some(key) = self.greatest_key(context)? else { return Ok(()) };
        let Some(key_size) = size(&key) else { return Ok(()) };
        let is_far_above = |high: f64, low: f64| high > low && high.abs() > low.abs() * WRONG_UNIT_FACTOR;
        let is_misdated = |key: &[u8]| {
            self.has_known_unit()
                && self.key_as_time(key).is_some_and(|it| it.millis.abs() <= misdated::END_MILLIS.into())
        };
        let is_wrong = match self.removes_older() {
            true => is_far_above(bound_size, key_size) && !is_misdated(bound),
            false if self.has_known_unit() => {
                is_misdated(bound) && key_size > bound_size && !is_misdated(&key)
            }
            // Either the bound or the greatest keys are in the wrong unit. Most rows are assumed to be right,
            // so the cut is refused only if it would remove most of them.
            false => is_far_above(key_size, bound_size) && self.removes_most(context, cut)?,
        };
        let shown = |value| column.data_type.to_text(value, &TimeZone::UTC);
        ensure!(
            !is_wrong,
            "the cut at {} is far from the greatest {}, which is {}; check the unit. To remove every row, use TRUNCATE \
             without WHERE",
            shown(bound),
            column.name,
            if context.may(Permission::Select, &self.table.resource()) {
                shown(&key)
            } else {
                "hidden from this role".into()
            }
        );
        Ok(())
    }

    fn removes_most(&self, context: &Context, cut: &Cut) -> Result<bool> {
        let Cut::Rows(slice) = cut else { return Ok(false) };
        let (removed, kept_slices) = (self.count(context, cut)?, slice.remove_from(&[Slice::all()]));
        let kept = Read { limit: removed, ..self.read(context, &kept_slices) };
        Ok(shards::count(context, None, &kept, &mut ReadStats::default())? < removed)
    }

    /// The greatest value of the first clustering column in any partition.
    fn greatest_key(&self, context: &Context) -> Result<Option<Vec<u8>>> {
        let (column, all) = (&self.table.clustering()[0], [Slice::all()]);
        let order = Order::Clustering { reversed: !column.is_descending(), columns: 1 };
        let read = Read { order, limit: 1, ..self.read(context, &all) };
        let mut key = None;
        shards::read(context, None, &read, &mut ReadStats::default(), &mut |found| {
            key = found.value(column, &mut Vec::new()).map(<[u8]>::to_vec);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(key)
    }
}

/// Refuses the unit `m` in a bound. In CQL `3m` is three minutes, and someone who means months would lose
/// nearly everything.
fn check_durations(bound: &Expr) -> Result<()> {
    if let Expr::Literal(ast::Literal { kind: LiteralKind::Duration, text }) = bound
        && types::Duration::with_m_as("mo", text)
            .is_some_and(|months| months.parse::<types::Duration>().is_ok())
    {
        refuse!(
            "{text} is ambiguous in a cut; write months as mo, and minutes as seconds, as in 3mo or 180s"
        );
    }
    bound.children().into_iter().try_for_each(check_durations)
}

/// A bound as milliseconds since 1970, and the clock by which it was read.
#[derive(Clone, Copy)]
struct BoundTime {
    by: RetentionClock,
    millis: i128,
}

/// The numeric value of a key that is a number or a time.
fn number(data_type: &DataType, key: &[u8]) -> Option<f64> {
    match data_type {
        DataType::Timestamp | DataType::Date | DataType::TimeUuid => {
            Some(function::millis(data_type, key) as f64)
        }
        _ if data_type.is_number() => data_type.to_text(key, &TimeZone::UTC).parse().ok(),
        _ => None,
    }
}

fn beyond_horizon(context: &Context, at_horizon: &Context, millis: i128) -> crate::Error {
    let shown = |millis: i128| time::timestamp_text(millis.min(i64::MAX.into()) as i64, &TimeZone::UTC);
    let is_lagging = context.now.0 - at_horizon.now.0 >= NOTABLE_CLOCK_ERROR.as_micros() as i64;
    crate::error::invalid(match is_lagging && millis <= i128::from(context.now.0 / 1000) {
        true => format!(
            "the cut at {} is past the horizon, which is at {} since the clock jumped; if the clock is right, run \
             `lastn retention --catch-up` first",
            shown(millis),
            shown((at_horizon.now.0 / 1000).into())
        ),
        false => format!(
            "the cut at {} is in the future; to remove every row, use TRUNCATE without WHERE",
            shown(millis)
        ),
    })
}
