//! `lastn import` of a file into a running server, which shares the machine with it.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::peers::server::{Kind, Server, rows_of, to_driver};
use crate::process::{Process, memory_mib, output_of};
use crate::report::{Goal, Section};
use crate::workload::{Answers, FLEET, Flights, Workload};
use crate::{Plan, in_repository};

#[derive(Clone, Copy)]
pub struct Run {
    pub succeeded: bool,
    pub seconds: f64,
    /// The most that the command held, without the server.
    memory_mib: f64,
}

pub fn import(server: &Server, table: &str, file: &Path) -> Result<Run> {
    let mut command = Command::new(&server.binary);
    command.args(["import", "--connect", &server.address.to_string(), "--null", "NA", table]).arg(file);
    let (started, mut peak) = (Instant::now(), 0f64);
    let mut import = Process(command.stderr(Stdio::null()).spawn()?);
    loop {
        peak = peak.max(memory_mib(import.0.id(), "VmHWM").unwrap_or(0.0));
        if let Some(status) = import.0.try_wait()? {
            return Ok(Run {
                succeeded: status.success(),
                seconds: started.elapsed().as_secs_f64(),
                memory_mib: peak,
            });
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn rows(workload: &dyn Workload) -> usize {
    (0..workload.windows()).map(|index| workload.window(index).len()).sum()
}

/// Imports a file with so many copies of the workload into a new server, and exports the table if asked to.
async fn run(
    plan: &Plan,
    workload: &dyn Workload,
    copies: usize,
    file: &Path,
    export: Option<&Path>,
) -> Result<Run> {
    let scratch = plan.scratch()?;
    let server = Server::start(Kind::Lastn, scratch.path(), true, &[]).await?;
    server.create(workload).await?;
    let table = format!("bench.{}", workload.name());
    let run = import(&server, &table, file)?;
    ensure!(run.succeeded, "the import of {} failed", file.display());

    server.check_count(&format!("SELECT count(*) FROM {table}"), (copies * rows(workload)) as u64).await?;
    let latest_10 = server.prepare(&workload.select("LIMIT 10")).await?;
    for (key, expected) in &Answers::latest_10_of_last_window(workload).0 {
        let result = server.session.execute_unpaged(&latest_10, (to_driver(key),)).await?;
        ensure!(rows_of(&result.into_rows_result()?)? == *expected, "{table} has wrong rows for {key:?}");
    }
    if let Some(path) = export {
        let address = server.address.to_string();
        output_of(Command::new(&server.binary).args(["export", "--connect", &address, &table]).arg(path))?;
    }
    Ok(run)
}

/// The best runs with this CSV file and with its Parquet export. The two take turns.
async fn best_runs(plan: &Plan, workload: &dyn Workload, copies: usize, csv: &Path) -> Result<[Run; 2]> {
    let scratch = plan.scratch()?;
    let parquet = scratch.path().join("export.parquet");
    let mut best = [
        run(plan, workload, copies, csv, Some(&parquet)).await?,
        run(plan, workload, copies, &parquet, None).await?,
    ];
    for _ in 1..if plan.short { 1 } else { 3 } {
        for (best, file) in best.iter_mut().zip([csv, &parquet]) {
            let next = run(plan, workload, copies, file, None).await?;
            (best.seconds, best.memory_mib) =
                (best.seconds.min(next.seconds), best.memory_mib.max(next.memory_mib));
        }
    }
    Ok(best)
}

/// Writes the flights ten times, each copy but the last moved to an earlier year.
fn write_ten_years(flights: &Path, path: &Path) -> Result<()> {
    let text = fs::read_to_string(flights)?;
    let (header, lines) = text.split_once('\n').context("the flights have no header")?;
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "{header}")?;
    for years_back in (0..10).rev() {
        for line in lines.lines() {
            let (start, time) = line.rsplit_once(',').context("a flight has no time")?;
            writeln!(file, "{start},{}{}", time[..4].parse::<i32>()? - years_back, &time[4..])?;
        }
    }
    Ok(file.flush()?)
}

async fn seconds_to_refuse(plan: &Plan, file: &Path) -> Result<f64> {
    let scratch = plan.scratch()?;
    let server = Server::start(Kind::Lastn, scratch.path(), true, &[]).await?;
    server.create(&FLEET).await?;
    server.session.query_unpaged("CREATE TABLE bench.t (k int PRIMARY KEY, v text)", ()).await?;
    let run = import(&server, "bench.t", file)?;
    ensure!(!run.succeeded, "{} was not refused", file.display());
    Ok(run.seconds)
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let scratch = plan.scratch()?;
    let (fleet_csv, ten_years) = (scratch.path().join("fleet.csv"), scratch.path().join("ten-years.csv"));
    FLEET.write_csv(&fleet_csv, |millis| {
        jiff::Timestamp::from_millisecond(millis).unwrap_or_default().to_string()
    })?;
    write_ten_years(&plan.flights, &ten_years)?;
    let flights = Flights::read(&plan.flights)?;

    let mut section = Section::default();
    let of_fleet = best_runs(plan, &FLEET, 1, &fleet_csv).await?;
    let of_flights = best_runs(plan, &flights, 1, &plan.flights).await?;
    for (workload, runs, goal) in
        [(&FLEET as &dyn Workload, of_fleet, 369_000.0), (&flights, of_flights, 212_000.0)]
    {
        let [csv, parquet] = runs.map(|run| rows(workload) as f64 / run.seconds);
        let measure =
            |format| format!("import of {}, {} columns, {format}", workload.name(), workload.columns().len());
        section.compare(&measure("CSV"), "rows a second", csv, ("the goal", goal), Goal::TimesMore(1.0));
        section.compare(&measure("Parquet"), "rows a second", parquet, ("CSV", csv), Goal::TimesMore(1.0));
    }
    let of_ten_years = best_runs(plan, &flights, 10, &ten_years).await?;
    for ((format, once), ten_times) in ["CSV", "Parquet"].into_iter().zip(of_flights).zip(of_ten_years) {
        let measure = format!("ten times the flights, {format}");
        section.compare(&measure, "s", ten_times.seconds, ("the flights", once.seconds), Goal::Within(10.0));
        let (measure, limit) = (measure + ": the command's memory", ("the limit", 256.0));
        section.compare(&measure, "MiB", ten_times.memory_mib, limit, Goal::Within(1.0));
    }
    let inflating = in_repository("tests/command/files/inflating-page.parquet");
    section.state(
        "refusing 7 KB of Parquet that inflate to 200 MiB",
        "s",
        seconds_to_refuse(plan, &inflating).await?,
    );
    Ok(section)
}
