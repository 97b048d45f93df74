//! The stores that are measured.

pub mod clickhouse;
pub mod columnar;
pub mod library;
pub mod rocks;
pub mod server;
pub mod sqlite;

use std::io::{Seek, Write};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::process::output_of;
use crate::workload::{Reading, Row};
use crate::{Plan, in_repository};

/// Gives a job to one of the Python scripts, and returns what it printed.
pub fn run_python(plan: &Plan, script: &str, job: &Value) -> Result<Value> {
    let mut input = tempfile::tempfile()?;
    input.write_all(job.to_string().as_bytes())?;
    input.rewind()?;
    let mut python = Command::new(&plan.python);
    // `-B` keeps compiled modules out of the source tree.
    python.arg("-B").arg(in_repository("benches/compare").join(script)).stdin(input);
    Ok(serde_json::from_str(&output_of(&mut python)?)?)
}

/// The fleet table in a store within this process. A write reaches the operating system, with no fsync, before
/// it returns.
pub trait Embedded {
    fn insert(&mut self, reading: Reading) -> Result<()>;
    /// Writes out what is only in memory or in a log, and waits for the background work that follows.
    fn flush(&mut self) -> Result<()>;
    /// Every value of each row is decoded.
    fn latest_10(&mut self, sensor: i32) -> Result<Vec<Row>>;
    fn bytes_on_disk(&mut self) -> Result<u64>;
}
