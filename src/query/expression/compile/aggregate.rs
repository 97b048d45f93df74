//! Compiles the call of an aggregate.

use super::Compiler;
use crate::cql::ast::Expr;
use crate::error::Result;
use crate::query::expression::label::brief;
use crate::query::expression::{AggregateCall, Term};
use crate::query::function::{Aggregate, Aggregator, Function};
use crate::types::DataType;

fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp | DataType::TimeUuid | DataType::Date)
}

impl Compiler<'_, '_> {
    /// `arguments` are the compiled arguments of `expr`, which calls `function`.
    pub(super) fn aggregate(
        &mut self,
        expr: &Expr,
        (function, aggregate): (Function, Aggregate),
        arguments: Vec<Term>,
    ) -> Result<Term> {
        let name = &function.name;
        ensure!(self.selecting, "{name} can only be selected");
        ensure!(
            !arguments.iter().any(Term::has_aggregate),
            "one aggregate cannot take another; use a subquery"
        );
        let (given, mut arguments) = (expr.children(), arguments.into_iter());
        // A parameter that takes any type is declared as a blob, but distinct values and times are told by their own.
        let mut type_of = |at: usize| match function.parameters.get(at) {
            Some(DataType::Blob) => self.natural_type(given[at]).unwrap_or(DataType::Blob),
            other => other.cloned().unwrap_or(DataType::Blob),
        };
        let (input, second_type) = (type_of(0), type_of(1));
        let aggregator = Aggregator { aggregate, input, result: function.result.clone(), is_distinct: false };
        let mut call = AggregateCall::new(aggregator, arguments.next().unwrap_or(Term::Constant(None)));
        if aggregate.takes_fraction() {
            ensure!(given[1].is_constant(), "the fraction of {name} cannot depend on a column");
            call.fraction = arguments.next();
            if let Some(Term::Constant(wire)) = &call.fraction {
                AggregateCall::read_fraction(wire.as_deref().unwrap_or_default())?;
            }
        } else if aggregate.is_timed() {
            self.set_position(&mut call, name, arguments.next().map(|time| (time, second_type)))?;
        }
        Ok(Term::Aggregate(call.into()))
    }

    /// Says how the rows of a timed aggregate are ordered. It may have been given its `time`.
    fn set_position(
        &self,
        call: &mut AggregateCall,
        name: &str,
        time: Option<(Term, DataType)>,
    ) -> Result<()> {
        let table = self.table;
        let column = |at: usize| (Term::Column(at), table.columns[at].data_type.clone());
        let mut clustering = table.partition_key_len..table.key_len();
        if call.aggregator.aggregate != Aggregate::Rate {
            ensure!(
                time.is_some() || !clustering.is_empty(),
                "these rows have no clustering key to order them; say what does, as in {name}(value, ts)"
            );
            call.position = time.map_or_else(|| clustering.map(column).collect(), |time| vec![time]);
            return Ok(());
        }
        let own = clustering.find(|at| is_time(&table.columns[*at].data_type));
        let Some(time) = time.or(own.map(column)) else {
            refuse!("no clustering column is a time; give rate one, as in rate(value, ts)");
        };
        ensure!(
            is_time(&time.1) || time.1 == DataType::BigInt,
            "the time of rate is a timestamp, timeuuid, date or bigint of milliseconds, and not {}",
            time.1
        );
        // Rows are in order of time only while they agree on the key columns before it.
        let (series_end, later) = match time.0 {
            Term::Column(at) if (table.partition_key_len..table.key_len()).contains(&at) => (at, at + 1),
            _ => (table.partition_key_len, table.key_len()),
        };
        call.series = (0..series_end).map(column).collect();
        call.position = [time].into_iter().chain((later..table.key_len()).map(column)).collect();
        Ok(())
    }

    /// Compiles an aggregate that has DISTINCT or FILTER.
    pub(super) fn narrowed(
        &mut self,
        call: &Expr,
        is_distinct: bool,
        filter: Option<&Expr>,
    ) -> Result<(Term, DataType)> {
        self.planner.is_extension = true;
        let (Term::Aggregate(mut narrowed), data_type) = self.compile(call, None, &"[selection]")? else {
            refuse!("DISTINCT and FILTER go with aggregates, and {} is none", brief(call));
        };
        let aggregate = narrowed.aggregator.aggregate;
        ensure!(
            !is_distinct || !(aggregate.is_timed() || aggregate == Aggregate::CountRows),
            "{} does not take DISTINCT",
            brief(call)
        );
        narrowed.aggregator.is_distinct = is_distinct;
        narrowed.filter = filter.map(|filter| self.condition(filter)).transpose()?;
        ensure!(
            !narrowed.filter.iter().any(Term::has_aggregate),
            "FILTER tests rows, so it cannot take an aggregate"
        );
        Ok((Term::Aggregate(narrowed), data_type))
    }
}
