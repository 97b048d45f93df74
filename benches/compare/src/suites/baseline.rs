//! This build of the server beside another, to tell whether a change has made anything slower.
//!
//! A machine's speed drifts by more than most changes do. So both servers get the same tables, and then take many short
//! turns at each query. The queries are those of the other suites, which check the answers.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use scylla::serialize::row::SerializeRow;
use scylla::value::CqlTimestamp;

use super::import::import;
use super::orders::{Orders, PAGES};
use super::shapes::Loaded;
use super::wire::UNFLUSHED;
use super::{analytic, hosts};
use crate::Plan;
use crate::hosts::host_name;
use crate::peers::server::{Kind, Server, to_driver};
use crate::report::{Goal, Section};
use crate::shapes::SHAPES;
use crate::timing::{Round, closed_loop, pick};
use crate::workload::{Answers, FLEET, Fleet, Flights, MANY, Reading, TTL, Workload};

const TURN: Duration = Duration::from_millis(40);
const TURNS: usize = 40;
const MOST_SLOWDOWN: f64 = 1.05;

/// This build, and then the baseline.
type Pair<'a> = [&'a Server; 2];

/// Which server has each turn. Each goes first as often as the other.
fn turns(count: usize) -> impl Iterator<Item = usize> {
    (0..count).flat_map(|turn| [turn % 2, 1 - turn % 2])
}

fn report(section: &mut Section, measure: &str, unit: &str, [ours, theirs]: [f64; 2]) {
    eprintln!("  {measure}: {:.3}", ours / theirs);
    section.compare(measure, unit, ours, ("the baseline", theirs), Goal::Within(MOST_SLOWDOWN));
}

/// Times a statement on both servers. `values` gives those of the operation with a number.
async fn time<V: SerializeRow>(
    section: &mut Section,
    servers: Pair<'_>,
    (measure, text): (&str, &str),
    values: impl Fn(u64) -> V,
) -> Result<()> {
    // A baseline from before a query was possible has nothing to compare.
    let Ok(theirs) = servers[1].prepare(text).await else { return Ok(()) };
    let (statements, next) = ([servers[0].prepare(text).await?, theirs], [Cell::new(0), Cell::new(0)]);
    let operation = async |side: usize| {
        let values = values(next[side].replace(next[side].get() + 1));
        let result = servers[side].session.execute_unpaged(&statements[side], values).await?;
        anyhow::Ok(result.into_rows_result().map_or(0, |rows| rows.rows_num()))
    };
    ensure!(operation(0).await? == operation(1).await?, "the builds give different counts of rows");
    let turn = async |side: usize, in_flight, length| {
        let run = async |_| operation(side).await.map(drop);
        closed_loop(&servers[side].process, in_flight, length, run, async || Ok(())).await
    };
    // This warms the caches, and shows how many operations fit in a part of a turn.
    let slowest = turn(0, 1, 10 * TURN).await?.p50_micros.max(turn(1, 1, 10 * TURN).await?.p50_micros);
    let in_flight = (TURN.as_micros() as f64 / 4.0 / slowest).clamp(1.0, 64.0) as usize;
    let mut rounds = [Vec::new(), Vec::new()];
    for side in turns(TURNS) {
        rounds[side].push(turn(side, in_flight, TURN).await?);
    }
    report(section, measure, "µs CPU", rounds.map(|rounds| Round::mean(&rounds).cpu_micros));
    Ok(())
}

async fn fleets(plan: &Plan, section: &mut Section, servers: Pair<'_>) -> Result<()> {
    const INSERTED: Fleet = Fleet { name: "inserted", ..FLEET };
    let flights = Flights::read(&plan.flights)?;
    for server in servers {
        server.load(&[&FLEET, &TTL.1, &MANY.1, &flights]).await?;
        server.create(&INSERTED).await?;
        server.create(&UNFLUSHED).await?;
        for hour in 0..UNFLUSHED.hours {
            server.write_window(&UNFLUSHED, hour).await?;
        }
    }
    let errors = "AND status >= 400 LIMIT 10 ALLOW FILTERING";
    let reads: [(&dyn Workload, &[&str]); 5] = [
        (&FLEET, &["LIMIT 10", "ORDER BY ts ASC LIMIT 10", errors]),
        (&TTL.1, &["LIMIT 10"]),
        (&MANY.1, &["LIMIT 10"]),
        (&flights, &["LIMIT 10"]),
        (&UNFLUSHED, &["LIMIT 10", errors]),
    ];
    for (workload, clauses) in reads {
        let keys = Answers::latest_10_of_last_window(workload);
        for clause in clauses {
            let query = (&*format!("{}: `{clause}`", workload.name()), &*workload.select(clause));
            time(section, servers, query, |number| (to_driver(keys.pick(number).0),)).await?;
        }
    }
    for query in &analytic::QUERIES {
        let text = format!("SELECT * FROM bench.fleet {}", query.cql);
        time(section, servers, (query.measure, &text), |_| ()).await?;
    }
    let reading = |number| {
        let Reading { sensor, ts, status, value, note } = INSERTED.reading(number);
        (sensor, CqlTimestamp(ts), status, value, note)
    };
    time(section, servers, ("insert", &INSERTED.insert()), reading).await
}

async fn orders(section: &mut Section, servers: Pair<'_>) -> Result<()> {
    let orders = Orders { count: 500_000 };
    for server in servers {
        orders.load(server).await?;
    }
    for (measure, width, anywhere) in PAGES {
        let values = |number| {
            let (tenant, _, created) = orders.page_start(number, anywhere);
            (tenant as i32, created)
        };
        time(section, servers, (measure, &orders.page_query(width)), values).await?;
    }
    Ok(())
}

/// Imports the table in parts, at which the servers take turns, and then queries it.
async fn hosts(plan: &Plan, section: &mut Section, servers: Pair<'_>) -> Result<()> {
    const PARTS: usize = 24;
    let scratch = plan.scratch()?;
    let (whole, part) = (scratch.path().join("hosts.csv"), scratch.path().join("part.csv"));
    let size = hosts::prepare(plan, hosts::LONG, &whole)?.size;
    let text = std::fs::read_to_string(whole)?;
    let lines: Vec<_> = text.lines().collect();
    let (mut seconds, mut sides) = ([0.0; 2], turns(PARTS));
    for server in servers {
        hosts::create_table(server).await?;
    }
    for rows in lines[1..].chunks(lines.len() / PARTS) {
        std::fs::write(&part, [&lines[..1], rows].concat().join("\n"))?;
        for side in sides.by_ref().take(2) {
            let run = import(servers[side], "bench.hosts", &part)?;
            ensure!(run.succeeded, "the import failed");
            servers[side].flush("hosts").await?;
            seconds[side] += run.seconds;
        }
    }
    servers.iter().try_for_each(|server| server.process.settle())?;
    report(section, "import, by the clock", "s", seconds);
    let cpu = [servers[0].process.cpu()?, servers[1].process.cpu()?];
    report(section, "import, with its flushes and merges", "s CPU", cpu.map(|it| it.as_secs_f64()));
    for query in hosts::queries::QUERIES {
        let text = query.cql();
        let host = |number| vec![host_name(pick(number, size.hosts)); text.matches('?').count()];
        time(section, servers, (&format!("hosts: {}", query.measure), &text), host).await?;
    }
    Ok(())
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let baseline = Kind::Baseline(plan.baseline.as_deref().context("name the other build with --baseline")?);
    let mut section = Section::default();
    for tables in ["fleets", "orders", "hosts"].into_iter().filter(|name| plan.wants(name)) {
        let directories = [plan.scratch()?, plan.scratch()?];
        let ours = Server::start(Kind::Lastn, directories[0].path(), false, &[]).await?;
        let servers = [&ours, &Server::start(baseline, directories[1].path(), false, &[]).await?];
        match tables {
            "fleets" => fleets(plan, &mut section, servers).await?,
            "orders" => orders(&mut section, servers).await?,
            _ => hosts(plan, &mut section, servers).await?,
        }
    }
    for shape in SHAPES.iter().filter(|shape| plan.wants(shape.name)) {
        let ours = Loaded::new(plan, Kind::Lastn, shape, shape.full_clutter).await?;
        let theirs = Loaded::new(plan, baseline, shape, shape.full_clutter).await?;
        for query in &ours.queries {
            let measure = format!("{}: {}", shape.name, query.name);
            time(&mut section, [&ours.server, &theirs.server], (&measure, &query.cql), |_| ()).await?;
        }
    }
    Ok(section)
}
