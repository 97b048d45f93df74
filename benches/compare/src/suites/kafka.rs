//! Ingest from Kafka. The measuring is in tests/cluster/bench.rs, beside the tests that share its broker.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::in_repository;
use crate::peers::server::binary_with_kafka;
use crate::process::output_of;
use crate::report::{Goal, Section};

pub fn measure() -> Result<Section> {
    let output =
        output_of(Command::new(in_repository("tests/cluster/run")).arg("bench").arg(binary_with_kafka()?))?;
    let figures = output.lines().find_map(|line| line.strip_prefix("figures: "));
    let figures: Value = serde_json::from_str(figures.context("the benchmark printed no figures")?)?;
    let figure = |name: &str| figures[name].as_f64().with_context(|| format!("there is no figure {name}"));

    let mut section = Section::default();
    section.peers.extend(figures["broker"].as_str().map(String::from));
    section.state("delay at 150,000 events a second, median", "ms", figure("median_millis")?);
    section.state("the same, p99", "ms", figure("p99_millis")?);
    section.compare(
        "the same, longest",
        "ms",
        figure("longest_millis")?,
        ("the goal", 1000.0),
        Goal::Within(1.0),
    );
    let goal = ("the goal", 150_000.0);
    section.compare(
        "those events as a backlog",
        "a second",
        figure("backlog_rate")?,
        goal,
        Goal::TimesMore(1.0),
    );
    section.state("a backlog of 3 KB events that do not compress", "MB/s", figure("large_rate")?);
    section.state("the disk alone, one file and an fsync", "MB/s", figure("disk_rate")?);
    Ok(section)
}
