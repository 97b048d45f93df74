//! `lastn import` of a CSV file into a running server, which shares the machine with it.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::Plan;
use crate::peers::server::{Kind, Server, lastn_binary, rows_of, to_driver};
use crate::process::output_of;
use crate::report::{Goal, Section};
use crate::workload::{Answers, FLEET, Flights, Workload};

/// Into a new server.
async fn rows_a_second(plan: &Plan, workload: &dyn Workload, file: &Path) -> Result<f64> {
    let scratch = plan.scratch()?;
    let server = Server::start(Kind::Lastn, scratch.path(), true, &[]).await?;
    server.create(workload).await?;
    let table = format!("bench.{}", workload.name());
    let mut import = Command::new(lastn_binary()?);
    import.args(["import", "--connect", &server.address.to_string(), "--null", "NA", &table]).arg(file);
    let started = Instant::now();
    output_of(&mut import)?;
    let seconds = started.elapsed().as_secs_f64();

    let rows: usize = (0..workload.windows()).map(|index| workload.window(index).len()).sum();
    server.check_count(&format!("SELECT count(*) FROM {table}"), rows as u64).await?;
    let latest_10 = server.prepare(&workload.select("LIMIT 10")).await?;
    for (key, expected) in &Answers::latest_10_of_last_window(workload).0 {
        let result = server.session.execute_unpaged(&latest_10, (to_driver(key),)).await?;
        ensure!(rows_of(&result.into_rows_result()?)? == *expected, "{table} has wrong rows for {key:?}");
    }
    Ok(rows as f64 / seconds)
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let scratch = plan.scratch()?;
    let fleet_csv = scratch.path().join("fleet.csv");
    FLEET.write_csv(&fleet_csv, |millis| {
        jiff::Timestamp::from_millisecond(millis).unwrap_or_default().to_string()
    })?;
    let flights = Flights::read(&plan.flights)?;

    let mut section = Section::default();
    for (workload, file) in [(&FLEET as &dyn Workload, &fleet_csv), (&flights, &plan.flights)] {
        let mut rate = 0f64;
        for _ in 0..if plan.short { 1 } else { 3 } {
            rate = rate.max(rows_a_second(plan, workload, file).await?);
        }
        let measure =
            format!("import of {}, {} columns, fsync first", workload.name(), workload.columns().len());
        section.compare(&measure, "rows a second", rate, ("the goal", 150_000.0), Goal::TimesMore(1.0));
    }
    Ok(section)
}
