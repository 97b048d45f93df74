//! lastn against itself, on each shape with a tenth of its clutter and with all of it.

use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::frame::response::result::{ColumnType, NativeType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::{CqlTimestamp, CqlValue};
use tempfile::TempDir;

use crate::Plan;
use crate::peers::library::catalog_query;
use crate::peers::server::{Kind, Server};
use crate::report::{Goal, Section, with_commas};
use crate::shapes::{MOST_GROWTH, Query, SHAPES, Shape, Step};
use crate::timing::{CHECK_EVERY, closed_loop};
use crate::workload::END_MILLIS;

/// A short run has this many times less clutter.
const SHORT_DIVISOR: i64 = 5;
/// Queries are kept in flight up to this much work, so that the cost of waking the server hides no growth.
const WORK_IN_FLIGHT: Duration = Duration::from_millis(50);
const MOST_IN_FLIGHT: u128 = 64;
const TURNS: usize = 6;

/// A server with one size of a shape.
pub struct Loaded {
    pub server: Server,
    pub queries: Vec<Query>,
    _directory: TempDir,
}

/// The server's CPU microseconds for one query, or `None` if it timed out.
type Cost = Option<f64>;

fn bind(statement: &PreparedStatement, values: &[i64]) -> Vec<Option<CqlValue>> {
    let markers = statement.get_variable_col_specs();
    let typed = markers.iter().zip(values).map(|(marker, &value)| match marker.typ() {
        ColumnType::Native(NativeType::Timestamp) => CqlValue::Timestamp(CqlTimestamp(value)),
        _ => CqlValue::BigInt(value),
    });
    typed.map(Some).collect()
}

fn is_timeout(failure: &Error) -> bool {
    matches!(
        failure.downcast_ref(),
        Some(ExecutionError::LastAttemptError(RequestAttemptError::DbError(DbError::ReadTimeout { .. }, _)))
    )
}

impl Loaded {
    pub async fn new(plan: &Plan, kind: Kind<'_>, shape: &Shape, clutter: i64) -> Result<Self> {
        let (script, directory) = ((shape.build)(clutter, *END_MILLIS), plan.scratch()?);
        let flags = ["--memtable-size", &script.memtable_bytes.to_string()];
        let server = Server::start(kind, directory.path(), false, &flags).await?;
        server.use_keyspace().await?;
        for step in script.steps {
            match step {
                Step::Run(text) => drop(server.session.query_unpaged(text, ()).await?),
                Step::Batch(text, rows) => {
                    let statement = server.prepare(&text).await?;
                    server.batch(&statement, rows.iter().map(|row| bind(&statement, row)).collect()).await?;
                }
            }
        }
        server.process.settle()?;
        let sstables = server.number(&catalog_query("count(*)", "t")).await?;
        eprintln!("    {clutter}, in {sstables} SSTables");
        ensure!((sstables > 0) == script.has_sstables, "{sstables} SSTables make it another shape");
        Ok(Self { server, queries: script.queries, _directory: directory })
    }

    /// Checks one answer, and then times the query for `length`.
    async fn cpu_micros(&self, query: &Query, length: Duration) -> Result<f64> {
        let statement = self.server.prepare(&query.cql).await?;
        let operation = async |number: u64| {
            let result = self.server.session.execute_unpaged(&statement, ()).await?.into_rows_result()?;
            if number.is_multiple_of(CHECK_EVERY) {
                let values = result.rows::<(i64,)>()?.map(|row| Ok(row?.0)).collect::<Result<_>>()?;
                query.check(values).map_err(Error::msg)?;
            }
            anyhow::Ok(result.rows_num())
        };
        let started = Instant::now();
        let rows = operation(0).await?;
        let in_flight = (WORK_IN_FLIGHT.as_nanos() / started.elapsed().as_nanos()).clamp(1, MOST_IN_FLIGHT);
        let counted = async |number| {
            ensure!(operation(number).await? == rows, "the count of rows changed");
            Ok(())
        };
        let round = closed_loop(&self.server.process, in_flight as usize, length, counted, async || Ok(()));
        Ok(round.await?.cpu_micros)
    }
}

/// The least cost of a query on each server. They take turns, so that a slow spell of the machine falls on both.
async fn costs(plan: &Plan, sizes: &[Loaded; 2], query: usize) -> Result<[Cost; 2]> {
    let length = plan.round() / 4;
    let mut costs = [Some(f64::INFINITY); 2];
    for turn in 0..TURNS {
        for (cost, loaded) in costs.iter_mut().zip(sizes) {
            // A query that outlasts a round gains little from more turns, and would take minutes.
            let is_worth_a_turn = |micros: &f64| turn == 0 || *micros < length.as_secs_f64() * 1e6;
            let Some(least) = cost.filter(is_worth_a_turn) else { continue };
            *cost = match loaded.cpu_micros(&loaded.queries[query], length).await {
                Err(failure) if is_timeout(&failure) => None,
                outcome => Some(least.min(outcome?)),
            };
        }
    }
    Ok(costs)
}

async fn measure_shape(plan: &Plan, section: &mut Section, shape: &Shape) -> Result<()> {
    eprintln!("  {}", shape.name);
    let clutter = shape.full_clutter / if plan.short { SHORT_DIVISOR } else { 1 };
    let load = async |clutter| Loaded::new(plan, Kind::Lastn, shape, clutter).await;
    let sizes = [load(clutter / 10).await?, load(clutter).await?];
    for (index, query) in sizes[0].queries.iter().enumerate() {
        let measure = format!("{} {}: {}", with_commas(clutter.to_string()), shape.name, query.name);
        match costs(plan, &sizes, index).await? {
            [Some(tenth), Some(full)] => {
                section.compare(&measure, "µs CPU", full, ("a tenth", tenth), Goal::Within(MOST_GROWTH));
            }
            [tenth, full] => section.time_out(&measure, "µs CPU", full, ("a tenth", tenth), MOST_GROWTH),
        }
    }
    Ok(())
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let mut section = Section::default();
    for shape in SHAPES.iter().filter(|shape| plan.wants(shape.name)) {
        measure_shape(plan, &mut section, shape).await.context(shape.name)?;
    }
    Ok(section)
}
