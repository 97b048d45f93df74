//! Measures lastn beside its peers, and writes the figures into docs/performance.md.

mod chart;
mod hosts;
mod peers;
mod process;
mod report;
mod shapes;
mod suites;
mod timing;
mod workload;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Suite {
    /// Reads, inserts, latency, size and start-up, beside Cassandra
    Wire,
    /// The library, beside SQLite and RocksDB
    Embedded,
    /// Queries that Cassandra refuses, beside ClickHouse
    Analytic,
    /// Metrics of many hosts in a table with no options, beside ClickHouse, DuckDB and QuestDB
    Hosts,
    /// What ten times the clutter costs, in tables as users fill them
    Shapes,
    /// How cost grows with the history and with the count of SSTables
    Growth,
    /// Filtered pages of a wide order table
    Orders,
    /// `lastn import`
    Import,
    /// What a rollup costs an import of the hosts workload
    Rollup,
    /// Ingest from a Kafka broker; it builds lastn once more, and is not part of a short run
    Kafka,
    /// Three nodes and three Kafka brokers, beside three nodes of Cassandra; it too is not part of a short run
    Cluster,
    /// Bytes for each row and SSTable, by which to size a large store
    Sizing,
    /// Ingest over HTTP, and tails
    Live,
    /// The server's CPU time on version 5 of the protocol, beside version 4
    Protocol,
    /// The nearest vectors, beside DuckDB
    Vectors,
    /// Many abuses at once for 20 minutes, with kills; it runs only when asked for
    Stress,
    /// This build of the server beside the one that --baseline names; it runs only when asked for
    Baseline,
}

/// Measures lastn beside its peers. Start it through benches/compare/run, on an idle machine.
#[derive(Parser)]
pub struct Plan {
    /// What to measure [default: everything]
    suites: Vec<Suite>,
    /// Shorter timings, smaller tables, and no variants of the fleet workload but TTL
    #[arg(long)]
    pub short: bool,
    /// Replaces these suites' tables in docs/performance.md, and its chart
    #[arg(long, conflicts_with_all = ["no_peers", "only", "baseline"])]
    write: bool,
    /// Runs lastn alone in the wire, hosts and cluster suites, as when profiling
    #[arg(long)]
    pub no_peers: bool,
    /// Runs only those sizes of the hosts suite, shapes, tables of the baseline suite and abuses of the stress suite whose names contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Another build of the `lastn` command, for the baseline suite
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Where the stores are made, which decides the disk that is measured [default: the system's temporary directory]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// Lets the stress suite fill the file system of --scratch to its last byte, now and then
    #[arg(long, requires = "scratch")]
    pub fill_disk: bool,
    #[arg(long, hide = true)]
    pub python: PathBuf,
    #[arg(long, hide = true)]
    pub flights: PathBuf,
    #[arg(long, hide = true)]
    pub questdb: PathBuf,
}

impl Plan {
    /// How long one round of a timed operation lasts.
    pub fn round(&self) -> Duration {
        Duration::from_secs(if self.short { 1 } else { 4 })
    }

    /// Whether to run the size or shape with this name.
    pub fn wants(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|text| name.contains(text))
    }

    pub fn scratch(&self) -> Result<tempfile::TempDir> {
        Ok(tempfile::tempdir_in(self.scratch.clone().unwrap_or_else(std::env::temp_dir))?)
    }
}

/// A path within lastn's source tree.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let plan = Plan::parse();
    let mut failed = Vec::new();
    let is_usual = |suite: &&Suite| {
        !(matches!(suite, Suite::Baseline | Suite::Stress)
            || (plan.short && matches!(suite, Suite::Kafka | Suite::Cluster)))
    };
    let all = Suite::value_variants().iter().filter(is_usual);
    for suite in if plan.suites.is_empty() { all.copied().collect() } else { plan.suites.clone() } {
        let name = format!("{suite:?}").to_lowercase();
        eprintln!("Measuring the {name} suite");
        let section = match suite {
            Suite::Wire => suites::wire::measure(&plan).await,
            Suite::Embedded => suites::embedded::measure(&plan),
            Suite::Analytic => suites::analytic::measure(&plan),
            Suite::Hosts => suites::hosts::measure(&plan).await,
            Suite::Shapes => suites::shapes::measure(&plan).await,
            Suite::Growth => suites::growth::measure(&plan).await,
            Suite::Orders => suites::orders::measure(&plan).await,
            Suite::Sizing => suites::sizing::measure(&plan),
            Suite::Baseline => suites::baseline::measure(&plan).await,
            Suite::Stress => suites::stress::measure(&plan),
            Suite::Kafka => suites::kafka::measure(),
            Suite::Cluster => suites::cluster::measure(&plan).await,
            Suite::Import => suites::import::measure(&plan).await,
            Suite::Protocol => suites::protocol::measure(&plan).await,
            Suite::Vectors => suites::vectors::measure(&plan).await,
            Suite::Live => suites::live::measure(&plan).await,
            Suite::Rollup => suites::rollup::measure(&plan).await,
        };
        let Ok(section) = section.inspect_err(|failure| eprintln!("The {name} suite failed: {failure:#}"))
        else {
            failed.push(name);
            continue;
        };
        let text = section.render(&plan)?;
        println!("## {name}\n\n{text}");
        if plan.write {
            report::publish(&name, &text)?;
        }
    }
    ensure!(failed.is_empty(), "these suites failed: {}", failed.join(", "));
    Ok(())
}
