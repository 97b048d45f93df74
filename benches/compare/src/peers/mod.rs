//! The stores that are measured.

pub mod clickhouse;
pub mod library;
pub mod rocks;
pub mod server;
pub mod sqlite;

use anyhow::Result;

use crate::workload::{Reading, Row};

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
