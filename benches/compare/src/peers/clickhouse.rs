//! ClickHouse, through the `chdb` package and clickhouse.py.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::process::output_of;
use crate::workload::Fleet;
use crate::{Plan, in_repository};

/// Each figure is the best of the layouts'.
pub struct Figures {
    pub version: String,
    /// With the default codec, and with one chosen for each column.
    pub plain_bytes: f64,
    pub tuned_bytes: f64,
    /// Each query's microseconds, and its rows as tab-separated text.
    pub queries: Vec<(f64, Vec<String>)>,
}

pub fn measure(plan: &Plan, fleet: &Fleet, queries: &[&str]) -> Result<Figures> {
    let scratch = plan.scratch()?;
    let [csv, directory, job] = ["fleet.csv", "store", "job.json"].map(|name| scratch.path().join(name));
    fleet.write_csv(&csv, |millis| millis.to_string())?;
    let seconds = plan.round().as_secs_f64() / 2.0;
    fs::write(
        &job,
        json!({"csv": csv, "directory": directory, "seconds": seconds, "queries": queries}).to_string(),
    )?;
    let mut python = Command::new(&plan.python);
    let output =
        output_of(python.arg(in_repository("benches/compare/clickhouse.py")).stdin(File::open(job)?))?;
    parse(&serde_json::from_str(&output)?, queries.len()).context("clickhouse.py printed too little")
}

fn parse(output: &Value, queries: usize) -> Option<Figures> {
    let layouts = output["layouts"].as_array()?;
    let best_run = |index: usize| {
        let runs = layouts.iter().map(|layout| &layout["queries"][index]);
        let timed = runs.filter_map(|run| Some((run["seconds"].as_f64()? * 1e6, &run["rows"])));
        let (micros, rows) = timed.min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some((micros, serde_json::from_value(rows.clone()).ok()?))
    };
    let least_bytes = |tuned: bool| {
        let alike = layouts.iter().filter(|layout| layout["tuned"] == tuned);
        alike.filter_map(|layout| layout["bytes"].as_f64()).reduce(f64::min)
    };
    Some(Figures {
        version: output["version"].as_str()?.into(),
        plain_bytes: least_bytes(false)?,
        tuned_bytes: least_bytes(true)?,
        queries: (0..queries).map(best_run).collect::<Option<_>>()?,
    })
}
