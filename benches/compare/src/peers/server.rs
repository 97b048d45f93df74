//! lastn or Cassandra as a process of its own on loopback, driven by the `scylla` crate.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::stream::{self, StreamExt, TryStreamExt};
use lastn::Value;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::response::PagingState;
use scylla::response::query_result::QueryRowsResult;
use scylla::serialize::row::SerializeRow;
use scylla::statement::Consistency;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::{CqlTimestamp, CqlValue};
use tokio::sync::Mutex;

use super::library::catalog_query;
use crate::in_repository;
use crate::process::{Process, bytes_in, memory_mib, output_of};
use crate::workload::{KEYSPACE, Row, Workload, sortable};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind<'a> {
    Lastn,
    /// Another build of the `lastn` command.
    Baseline(&'a Path),
    Cassandra,
}

pub struct Server {
    pub session: Session,
    pub process: Process,
    pub address: SocketAddr,
    /// From the start of the process to the answer to a query.
    pub start_time: Duration,
    /// The `lastn` command that goes with this server.
    pub binary: PathBuf,
    directory: PathBuf,
    /// Only Cassandra has one.
    flusher: Option<Arc<Mutex<Flusher>>>,
}

/// Flusher.java, running.
struct Flusher(Process);

impl Flusher {
    fn start(jmx_port: &str) -> Result<Self> {
        let mut java = Command::new("java");
        java.args(["-Xmx64M", "-XX:TieredStopAtLevel=1"]).arg(in_repository("benches/compare/Flusher.java"));
        let mut flusher =
            Self(Process(java.arg(jmx_port).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?));
        flusher.wait()?;
        Ok(flusher)
    }

    fn flush(&mut self, table: &str) -> Result<()> {
        writeln!(self.0.0.stdin.as_mut().context("the flusher has no input")?, "{table}")?;
        self.wait()
    }

    fn wait(&mut self) -> Result<()> {
        let output = self.0.0.stdout.as_mut().context("the flusher has no output")?;
        ensure!(BufReader::new(output).read_line(&mut String::new())? > 0, "the flusher has ended");
        Ok(())
    }
}

/// The `lastn` command, which is built beside this program.
pub fn lastn_binary() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("lastn"))
}

/// The command with the features `kafka` and `s3`. It is built in a directory of its own, since the other suites measure
/// the command without them. `CLUSTER_LASTN` names one that exists.
pub fn binary_with_kafka() -> Result<PathBuf> {
    if let Some(binary) = std::env::var_os("CLUSTER_LASTN") {
        return Ok(binary.into());
    }
    let (target, mut build) = (lastn_binary()?.with_file_name("with-kafka"), Command::new("cargo"));
    build.args(["build", "--release", "--features", "kafka,s3", "--bin", "lastn", "--target-dir"]);
    output_of(build.arg(&target).current_dir(in_repository("")))?;
    Ok(target.join("release/lastn"))
}

pub fn free_ports<const N: usize>() -> Result<[u16; N]> {
    let (listeners, mut ports) = ([(); N].map(|()| TcpListener::bind("127.0.0.1:0")), [0; N]);
    for (port, listener) in ports.iter_mut().zip(listeners) {
        *port = listener?.local_addr()?.port();
    }
    Ok(ports)
}

impl Server {
    /// With `fsync`, a write is answered only after one. lastn gets the `flags`, and 1,024 open files.
    pub async fn start(kind: Kind<'_>, directory: &Path, fsync: bool, flags: &[&str]) -> Result<Self> {
        let flags = if kind == Kind::Cassandra { &[] } else { flags };
        Self::start_at(kind, directory, fsync, flags, ([127, 0, 0, 1].into(), free_ports()?)).await
    }

    /// The ports are for clients and for Cassandra's gossip. Cassandra gets the `flags` too.
    pub async fn start_at(
        kind: Kind<'_>,
        directory: &Path,
        fsync: bool,
        flags: &[&str],
        (ip, ports): (IpAddr, [u16; 2]),
    ) -> Result<Self> {
        let (address, [jmx_port]) = (SocketAddr::new(ip, ports[0]), free_ports()?);
        let [port, storage_port, jmx_port] = [ports[0], ports[1], jmx_port].map(|port| port.to_string());
        let binary = if let Kind::Baseline(binary) = kind { binary.into() } else { lastn_binary()? };
        let mut command;
        match kind {
            Kind::Lastn | Kind::Baseline(_) => {
                command = Command::new("sh");
                command.args(["-c", r#"ulimit -n 1024 && exec "$0" "$@""#]).arg(&binary);
                command.args(["serve", "--listen", &address.to_string()]).args(flags);
                command.args(["--sync", if fsync { "group" } else { "periodic" }]);
            }
            Kind::Cassandra => {
                output_of(Command::new(in_repository("tools/cassandra")).arg("--fetch"))?;
                command = Command::new(in_repository("tools/cassandra"));
                command.args(["--profile", "benchmark", "--port", &port, "--storage-port", &storage_port]);
                command
                    .args(["--jmx-port", &jmx_port, "--sync", if fsync { "batch" } else { "periodic" }])
                    .args(flags);
            }
        }
        let (log, data) = (directory.join("output"), directory.join("store"));
        command.arg("--data-dir").arg(&data).stdout(Stdio::null()).stderr(File::create(&log)?);

        let started = Instant::now();
        let mut process = Process(command.spawn()?);
        while TcpStream::connect(address).is_err() {
            if process.0.try_wait()?.is_some() || started.elapsed() > Duration::from_secs(300) {
                bail!("{kind:?} did not start: {}", fs::read_to_string(log)?);
            }
            std::thread::sleep(started.elapsed() / 50);
        }
        lastn::unstable::client::Connection::open(address, &Default::default())?
            .run("SELECT key FROM system.local")?;
        let start_time = started.elapsed();

        let profile = ExecutionProfile::builder().consistency(Consistency::One).request_timeout(None).build();
        let builder = SessionBuilder::new()
            .known_node_addr(address)
            .default_execution_profile_handle(profile.into_handle());
        let flusher = (kind == Kind::Cassandra).then(|| Flusher::start(&jmx_port)).transpose()?;
        let flusher = flusher.map(|flusher| Arc::new(flusher.into()));
        Ok(Self {
            session: builder.build().await?,
            process,
            address,
            start_time,
            binary,
            directory: data,
            flusher,
        })
    }

    pub async fn version(&self) -> Result<String> {
        let result = self.session.query_unpaged("SELECT release_version FROM system.local", ()).await?;
        Ok(result.into_rows_result()?.single_row::<(String,)>()?.0)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        memory_mib(self.process.0.id(), "VmHWM")
    }

    /// Runs a query for one `bigint`.
    pub async fn number(&self, query: &str) -> Result<i64> {
        Ok(self.session.query_unpaged(query, ()).await?.into_rows_result()?.single_row::<(i64,)>()?.0)
    }

    /// Runs a query for one count, and checks it.
    pub async fn check_count(&self, query: &str, expected: u64) -> Result<()> {
        let found = self.number(query).await?;
        ensure!(found as u64 == expected, "{query} gave {found}, not {expected}");
        Ok(())
    }

    /// Results come without their metadata, as drivers ask by default.
    pub async fn prepare(&self, text: &str) -> Result<PreparedStatement> {
        let mut statement = self.session.prepare(text).await.with_context(|| text.to_owned())?;
        statement.set_use_cached_result_metadata(true);
        Ok(statement)
    }

    /// All the pages of an answer, each as large as the server makes it.
    pub async fn pages(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow,
    ) -> Result<Vec<QueryRowsResult>> {
        let mut statement = statement.clone();
        statement.set_page_size(i32::MAX);
        let (mut pages, mut next) = (Vec::new(), ControlFlow::Continue(PagingState::start()));
        while let ControlFlow::Continue(state) = next {
            let (page, response) = self.session.execute_single_page(&statement, &values, state).await?;
            pages.push(page.into_rows_result()?);
            next = response.into_paging_control_flow();
        }
        Ok(pages)
    }

    /// Creates the keyspace `bench`, and lets statements leave it unnamed.
    pub async fn use_keyspace(&self) -> Result<()> {
        self.session.query_unpaged(KEYSPACE, ()).await?;
        Ok(self.session.use_keyspace("bench", false).await?)
    }

    /// Runs a statement once for each set of values, in one unlogged batch.
    pub async fn batch(
        &self,
        statement: &PreparedStatement,
        values: Vec<Vec<Option<CqlValue>>>,
    ) -> Result<()> {
        let batch =
            Batch::new_with_statements(BatchType::Unlogged, vec![statement.clone().into(); values.len()]);
        self.session.batch(&batch, values).await?;
        Ok(())
    }

    pub async fn create(&self, workload: &dyn Workload) -> Result<()> {
        self.session.query_unpaged(KEYSPACE, ()).await?;
        self.session.query_unpaged(workload.create(), ()).await?;
        Ok(())
    }

    /// Runs a statement for each row, in batches. Its first marker is the partition key, and its last the write time.
    pub async fn write(&self, text: &str, mut rows: Vec<(Row, i64)>) -> Result<()> {
        let statement = self.prepare(text).await?;
        rows.sort_by(|a, b| sortable::<&str>(&a.0[0]).cmp(&sortable(&b.0[0])));
        let send = async |chunk: &[(Row, i64)]| {
            let values = |(row, written): &(Row, i64)| {
                row.iter().map(to_driver).chain([Some(CqlValue::BigInt(*written))]).collect()
            };
            self.batch(&statement, chunk.iter().map(values).collect()).await
        };
        stream::iter(rows.chunks(40)).map(Ok).try_for_each_concurrent(16, send).await
    }

    pub async fn write_window(&self, workload: &dyn Workload, index: usize) -> Result<()> {
        self.write(&format!("{} USING TIMESTAMP ?", workload.insert()), workload.window(index)).await
    }

    /// Creates and fills the tables, and waits for the compactions that this brings.
    pub async fn load(&self, workloads: &[&dyn Workload]) -> Result<()> {
        for workload in workloads {
            self.create(*workload).await?;
            for index in 0..workload.windows() {
                self.write_window(*workload, index).await?;
                self.flush(workload.name()).await?;
            }
        }
        self.process.settle()
    }

    pub async fn flush(&self, table: &str) -> Result<()> {
        if let Some(flusher) = self.flusher.clone() {
            let table = table.to_owned();
            return tokio::task::spawn_blocking(move || flusher.blocking_lock().flush(&table)).await?;
        }
        self.session.query_unpaged(format!("FLUSH bench.{table}"), ()).await?;
        Ok(())
    }

    /// lastn's SSTables and partition directories.
    pub fn bytes_of_all_tables(&self) -> Result<f64> {
        Ok(bytes_in(&self.directory.join("sstables"), |_| true)? as f64)
    }

    /// All the files of a table's SSTables.
    pub async fn bytes_on_disk(&self, table: &str) -> Result<f64> {
        if self.flusher.is_none() {
            return Ok(self.number(&catalog_query("sum(bytes)", table)).await? as f64);
        }
        let mut tables = fs::read_dir(self.directory.join("data/bench"))?.flatten();
        let found =
            tables.find(|entry| entry.file_name().to_string_lossy().starts_with(&format!("{table}-")));
        Ok(bytes_in(&found.context("the table has no directory")?.path(), |_| true)? as f64)
    }
}

pub fn to_driver(value: &Value) -> Option<CqlValue> {
    match value {
        Value::Int(number) => Some(CqlValue::Int(*number)),
        Value::BigInt(number) => Some(CqlValue::BigInt(*number)),
        Value::Double(number) => Some(CqlValue::Double(*number)),
        Value::Text(text) => Some(CqlValue::Text(text.clone())),
        Value::Timestamp(millis) => Some(CqlValue::Timestamp(CqlTimestamp(*millis))),
        _ => None,
    }
}

pub fn rows_of(result: &QueryRowsResult) -> Result<Vec<Row>> {
    let from_driver = |value| match value {
        Some(CqlValue::Int(number)) => Value::Int(number),
        Some(CqlValue::BigInt(number)) => Value::BigInt(number),
        Some(CqlValue::Double(number)) => Value::Double(number),
        Some(CqlValue::Text(text)) => Value::Text(text),
        Some(CqlValue::Timestamp(millis)) => Value::Timestamp(millis.0),
        _ => Value::Null,
    };
    result
        .rows::<scylla::value::Row>()?
        .map(|row| Ok(row?.columns.into_iter().map(from_driver).collect()))
        .collect()
}
