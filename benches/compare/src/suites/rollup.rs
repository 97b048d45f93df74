//! What a rollup by host and minute costs an import of the hosts workload, and how soon after it the rollup is exact.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lastn::Value;

use super::hosts::{LONG, create_table, prepare};
use super::import::import;
use crate::Plan;
use crate::hosts::{Hosts, host_name};
use crate::peers::server::{Kind, Server, rows_of};
use crate::report::{Goal, Section};
use crate::workload::Row;

const ROLLUP: &str = "CREATE ROLLUP by_minute AS SELECT host, time_bucket(1m, ts) AS minute, count(*) AS n, \
                      sum(m0) AS total, max(m1) AS most FROM hosts GROUP BY host, minute";
const MINUTE_MILLIS: i64 = 60_000;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(600);

struct Run {
    import_seconds: f64,
    /// The server's CPU time, until it is idle again.
    cpu_seconds: f64,
    /// From the end of the import until the rollup is current. It is zero without a rollup.
    lag_seconds: f64,
}

async fn wait_until_current(server: &Server) -> Result<()> {
    let started = Instant::now();
    loop {
        let result =
            server.session.query_unpaged("SELECT state, error FROM system_views.rollups", ()).await?;
        let (state, error) = result.into_rows_result()?.single_row::<(String, Option<String>)>()?;
        if state == "current" {
            return Ok(());
        }
        ensure!(error.is_none() && started.elapsed() < LONGEST_WAIT, "the rollup is {state}: {error:?}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// The rollup's rows of one host, newest first.
fn expected_rows(hosts: &Hosts, host: usize) -> Vec<Row> {
    let mut minutes = BTreeMap::<i64, (i64, i32, i32)>::new();
    for tick in 0..hosts.size.ticks {
        let metrics = hosts.metrics[tick * hosts.size.hosts + host];
        let (n, total, most) = minutes.entry(hosts.millis(tick) / MINUTE_MILLIS * MINUTE_MILLIS).or_default();
        *n += 1;
        *total += i32::from(metrics[0]);
        *most = i32::from(metrics[1]).max(*most);
    }
    let rows = minutes.into_iter().rev().map(|(minute, (n, total, most))| {
        vec![Value::Timestamp(minute), Value::BigInt(n), Value::Int(total), Value::Int(most)]
    });
    rows.collect()
}

async fn check(server: &Server, hosts: &Hosts) -> Result<()> {
    let statement = server.prepare("SELECT minute, n, total, most FROM by_minute WHERE host = ?").await?;
    for host in 0..hosts.size.hosts {
        let pages = server.pages(&statement, vec![host_name(host)]).await?;
        let rows = pages.iter().map(rows_of).collect::<Result<Vec<_>>>()?.concat();
        ensure!(rows == expected_rows(hosts, host), "the rollup is wrong for {}", host_name(host));
    }
    Ok(())
}

async fn run(plan: &Plan, hosts: &Hosts, csv: &Path, has_rollup: bool) -> Result<Run> {
    let scratch = plan.scratch()?;
    let server = Server::start(Kind::Lastn, scratch.path(), true, &[]).await?;
    create_table(&server).await?;
    if has_rollup {
        server.session.query_unpaged(ROLLUP, ()).await?;
        wait_until_current(&server).await?;
    }
    let (cpu_before, started) = (server.process.cpu()?, Instant::now());
    ensure!(import(&server, "bench.hosts", csv)?.succeeded, "the import failed");
    let (import_seconds, imported) = (started.elapsed().as_secs_f64(), Instant::now());
    let mut lag_seconds = 0.0;
    if has_rollup {
        wait_until_current(&server).await?;
        lag_seconds = imported.elapsed().as_secs_f64();
    }
    server.process.settle()?;
    let cpu_seconds = (server.process.cpu()? - cpu_before).as_secs_f64();
    if has_rollup {
        check(&server, hosts).await?;
    }
    Ok(Run { import_seconds, cpu_seconds, lag_seconds })
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let scratch = plan.scratch()?;
    let csv = scratch.path().join("hosts.csv");
    let hosts = prepare(plan, LONG, &csv)?;
    let (mut without, mut with) = (Vec::new(), Vec::new());
    for _ in 0..if plan.short { 1 } else { 3 } {
        without.push(run(plan, &hosts, &csv, false).await?);
        with.push(run(plan, &hosts, &csv, true).await?);
    }
    let least = |runs: &[Run], figure: fn(&Run) -> f64| runs.iter().map(figure).fold(f64::INFINITY, f64::min);
    let mut section = Section::default();
    let [ours, base] = [&with, &without].map(|runs| least(runs, |run| run.import_seconds));
    section.compare("import with a rollup", "s", ours, ("without it", base), Goal::Within(1.2));
    let [ours, base] = [&with, &without].map(|runs| least(runs, |run| run.cpu_seconds));
    section.compare("the server's CPU time with a rollup", "s", ours, ("without it", base), Goal::Less);
    let lag = with.iter().map(|run| run.lag_seconds).fold(0.0, f64::max);
    section.compare(
        "from the last write until the rollup is exact",
        "s",
        lag,
        ("the goal", 5.0),
        Goal::Within(1.0),
    );
    Ok(section)
}
