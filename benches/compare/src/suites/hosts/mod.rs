//! The hosts workload on a server with a newcomer's table, beside ClickHouse, DuckDB and QuestDB.

pub mod queries;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use scylla::response::query_result::QueryRowsResult;

use self::queries::{PEERS, QUERIES, Query};
use super::import::import;
use crate::Plan;
use crate::hosts::{Hosts, Size, for_each_metric, host_name};
use crate::peers::columnar::{self, Figures};
use crate::peers::server::{Kind, Server, rows_of};
use crate::report::{Goal, Section};
use crate::timing::{CHECK_EVERY, Round, best_round, closed_loop, pick};

pub const LONG: Size = Size { name: "long", hosts: 4000, ticks: 1440, tick_seconds: 10 };
const WIDE: Size = Size { name: "wide", hosts: 100_000, ticks: 60, tick_seconds: 600 };
const HUGE: Size = Size { name: "huge", hosts: 1_000_000, ticks: 20, tick_seconds: 600 };
/// A short run has this many times fewer hosts.
const SHORT_DIVISOR: usize = 20;
/// The server's CPU time for each row that is imported.
const LOAD_GOAL_MICROS: f64 = 4.15;

/// What lastn did on one size.
struct Ours {
    load_cpu_seconds: f64,
    load_seconds: f64,
    bytes: f64,
    queries: Vec<Round>,
}

async fn time_query(plan: &Plan, server: &Server, hosts: &Hosts, query: &Query) -> Result<Round> {
    let statement = server.prepare(&query.cql()).await?;
    let markers = statement.get_variable_col_specs().len();
    let host_of = |number| pick(number, hosts.size.hosts);
    let run = async |number| server.pages(&statement, vec![host_name(host_of(number)); markers]).await;
    let judge = |number, pages: &[QueryRowsResult]| {
        let rows = pages.iter().map(rows_of).collect::<Result<Vec<_>>>()?;
        query.judge(hosts, host_of(number), &rows.into_iter().flatten().collect::<Vec<_>>())
    };
    let row_count = |pages: &[QueryRowsResult]| pages.iter().map(QueryRowsResult::rows_num).sum::<usize>();
    let first = run(0).await?;
    judge(0, &first)?;
    let operation = async |number: u64| {
        let pages = run(number).await?;
        ensure!(row_count(&pages) == row_count(&first), "the count of rows changed");
        // A query of the whole table is judged only once, since that can take longer than the query.
        if markers > 0 && number.is_multiple_of(CHECK_EVERY) { judge(number, &pages) } else { Ok(()) }
    };
    best_round(async || closed_loop(&server.process, 1, plan.round() / 4, &operation, async || Ok(())).await)
        .await
}

pub async fn create_table(server: &Server) -> Result<()> {
    server.use_keyspace().await?;
    let create = format!(
        "CREATE TABLE hosts (host text, ts timestamp, {}, PRIMARY KEY (host, ts)) WITH CLUSTERING ORDER BY (ts DESC)",
        for_each_metric(|name| format!("{name} int"))
    );
    server.session.query_unpaged(create, ()).await?;
    Ok(())
}

async fn measure_lastn(plan: &Plan, hosts: &Hosts, csv: &Path, queries: &[&Query]) -> Result<Ours> {
    let scratch = plan.scratch()?;
    let server = Server::start(Kind::Lastn, scratch.path(), true, &["--query-timeout", "10m"]).await?;
    create_table(&server).await?;

    let (cpu_before, started) = (server.process.cpu()?, Instant::now());
    ensure!(import(&server, "bench.hosts", csv)?.succeeded, "the import failed");
    server.process.settle()?;
    let (mut load_cpu, load_time) = (server.process.cpu()? - cpu_before, started.elapsed());

    let mut rounds = Vec::new();
    for query in queries {
        rounds.push(time_query(plan, &server, hosts, query).await.context(query.measure)?);
    }

    // The queries met the table as the import left it. Its size needs the last rows flushed, and that is load too.
    let cpu_before = server.process.cpu()?;
    server.flush("hosts").await?;
    server.process.settle()?;
    load_cpu += server.process.cpu()? - cpu_before;
    Ok(Ours {
        load_cpu_seconds: load_cpu.as_secs_f64(),
        load_seconds: load_time.as_secs_f64(),
        bytes: server.bytes_of_all_tables()?,
        queries: rounds,
    })
}

fn measure_peers(plan: &Plan, hosts: &Hosts, csv: &Path) -> Result<Vec<Figures>> {
    let mut all = Vec::new();
    for &peer in PEERS {
        eprintln!("    {}", peer.name());
        let texts: Vec<_> = QUERIES.iter().map(|query| query.sql_for(peer)).collect();
        let mut figures = columnar::measure(plan, peer, hosts.size, csv, &texts)?;
        for (query, timed) in QUERIES.iter().zip(&mut figures.queries) {
            eprintln!("      {}: {:.0} µs", query.measure, timed.micros);
            for (number, rows) in timed.answers.drain(..) {
                let verdict = query.judge(hosts, pick(number, hosts.size.hosts), &rows);
                verdict.with_context(|| format!("{}: {}", peer.name(), query.measure))?;
            }
        }
        all.push(figures);
    }
    Ok(all)
}

/// The peer with the least figure, if any ran.
fn best(peers: &[Figures], figure: impl Fn(&Figures) -> f64) -> Option<(&'static str, f64)> {
    peers.iter().map(|figures| (figures.peer.name(), figure(figures))).min_by(|a, b| a.1.total_cmp(&b.1))
}

fn report(section: &mut Section, size: Size, ours: &Ours, peers: &[Figures]) {
    let named = |measure: &str| format!("{measure}, {}", size.name);
    for (index, (query, round)) in QUERIES.iter().zip(&ours.queries).enumerate() {
        let (measure, theirs) = (named(query.measure), best(peers, |peer| peer.queries[index].micros));
        section.compare_or_state(&measure, "µs", round.cpu_micros, theirs, Goal::TimesLess(query.target));
        section.add_round(&measure, "lastn", *round);
    }
    let rows = (size.hosts * size.ticks) as f64;
    let theirs = best(peers, |peer| peer.bytes / rows);
    section.compare_or_state(
        &named("a row on disk"),
        "bytes",
        ours.bytes / rows,
        theirs,
        Goal::TimesLess(1.0),
    );

    let micros_a_row = |seconds: f64| seconds * 1e6 / rows;
    let (load, goal) = (micros_a_row(ours.load_cpu_seconds), ("the goal", LOAD_GOAL_MICROS));
    section.compare(&named("loading a row"), "µs CPU", load, goal, Goal::Within(1.0));
    let (load, theirs) =
        (micros_a_row(ours.load_seconds), best(peers, |peer| micros_a_row(peer.load_seconds)));
    section.compare_or_state(&named("loading a row, by the clock"), "µs", load, theirs, Goal::Less);
    section.peers = peers.iter().map(|peer| format!("{} {}", peer.peer.name(), peer.version)).collect();
}

/// Generates the size, and writes it to `csv`.
pub fn prepare(plan: &Plan, size: Size, csv: &Path) -> Result<Hosts> {
    eprintln!("  {}", size.name);
    let hosts =
        Hosts::generate(Size { hosts: size.hosts / if plan.short { SHORT_DIVISOR } else { 1 }, ..size });
    hosts.write_csv(csv)?;
    Ok(hosts)
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let scratch = plan.scratch()?;
    let csv = scratch.path().join("hosts.csv");
    let mut section = Section::default();
    let micros_a_host = |round: &Round, hosts: &Hosts| round.cpu_micros / hosts.size.hosts as f64;
    let mut on_long = Vec::new();
    for size in [LONG, WIDE].into_iter().filter(|size| plan.wants(size.name)) {
        let hosts = prepare(plan, size, &csv)?;
        let ours = measure_lastn(plan, &hosts, &csv, &QUERIES.iter().collect::<Vec<_>>()).await?;
        let peers = if plan.no_peers { Vec::new() } else { measure_peers(plan, &hosts, &csv)? };
        report(&mut section, hosts.size, &ours, &peers);
        if size.name == LONG.name {
            let flat = QUERIES.iter().zip(&ours.queries).filter(|(query, _)| query.is_flat_per_host);
            on_long = flat.map(|(_, round)| micros_a_host(round, &hosts)).collect();
        }
    }
    if plan.wants(HUGE.name) {
        let hosts = prepare(plan, HUGE, &csv)?;
        let queries: Vec<_> = QUERIES.iter().filter(|query| query.is_flat_per_host).collect();
        let ours = measure_lastn(plan, &hosts, &csv, &queries).await?;
        for (index, (query, round)) in queries.iter().zip(&ours.queries).enumerate() {
            let measure = format!("{}, {}", query.measure, HUGE.name);
            let (cost, base) =
                (micros_a_host(round, &hosts), on_long.get(index).map(|cost| (LONG.name, *cost)));
            section.compare_or_state(&measure, "µs CPU a host", cost, base, Goal::Within(1.5));
            section.add_round(&measure, "lastn", *round);
        }
    }
    Ok(section)
}
