//! Ingest over HTTP, how soon a write reaches a tail, what many tails cost writers, and what a stalled reader holds.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use futures::stream::{self, StreamExt, TryStreamExt};
use lastn::unstable::client::{Connection, Parameters};
use lastn::unstable::types::integer;
use scylla::client::session_builder::SessionBuilder;
use scylla::response::PagingState;
use scylla::value::CqlTimestamp;

use crate::Plan;
use crate::peers::server::{Kind, Server};
use crate::report::{Goal, Section};

const TABLE: &str = "CREATE TABLE fleet (sensor int, ts timestamp, status int, value double, note text, \
                     PRIMARY KEY (sensor, ts)) WITH CLUSTERING ORDER BY (ts DESC)";
const REQUEST_ROWS: u64 = 1000;
const SENDERS: u64 = 4;
const TAILS: i32 = 1000;
/// The writers beside the tails go through this many sensors, so one write in a hundred is sent on.
const SENSORS: i32 = 100_000;
const READINGS: i32 = 2;
const START_MILLIS: i64 = 1_767_225_600_000;
const PAGE_MIB: f64 = 4.0;

struct Site {
    server: Server,
    http: SocketAddr,
    metrics: SocketAddr,
    _scratch: tempfile::TempDir,
}

impl Site {
    async fn start(plan: &Plan) -> Result<Self> {
        let [http, metrics] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0")).map(|it| it?.local_addr());
        let (http, metrics, scratch) = (http?, metrics?, plan.scratch()?);
        let flags = ["--http-listen", &http.to_string(), "--metrics-listen", &metrics.to_string()];
        let server = Server::start(Kind::Lastn, scratch.path(), true, &flags).await?;
        server.use_keyspace().await?;
        server.session.query_unpaged(TABLE, ()).await?;
        Ok(Self { server, http, metrics, _scratch: scratch })
    }

    fn get(address: SocketAddr, path: &str) -> Result<TcpStream> {
        let mut socket = TcpStream::connect(address)?;
        socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())?;
        Ok(socket)
    }

    /// What queries and connections hold now.
    fn held_mib(&self) -> Result<f64> {
        let page = std::io::read_to_string(Self::get(self.metrics, "/metrics")?)?;
        let gauge =
            |name| page.lines().find_map(|line| line.strip_prefix(name)?.parse::<f64>().ok()).context(name);
        Ok((gauge("lastn_query_bytes ")? + gauge("lastn_buffer_bytes ")?) / f64::from(1 << 20))
    }

    /// Returns the rows a second. The requests are made before the clock starts.
    async fn ingest(&self, rows: u64) -> Result<f64> {
        let (requests, started) = (Vec::from_iter((0..rows / REQUEST_ROWS).map(request)), Instant::now());
        let next = AtomicU64::new(0);
        let send = || {
            let mut socket = BufReader::new(TcpStream::connect(self.http)?);
            while let Some(request) = requests.get(next.fetch_add(1, Relaxed) as usize) {
                while !post(&mut socket, request)? {
                    thread::sleep(Duration::from_millis(10));
                }
            }
            anyhow::Ok(())
        };
        thread::scope(|scope| {
            Vec::from_iter((0..SENDERS).map(|_| scope.spawn(send)))
                .into_iter()
                .try_for_each(|it| it.join().unwrap())
        })?;
        let rate = rows as f64 / started.elapsed().as_secs_f64();
        self.server.check_count("SELECT count(*) FROM fleet", rows).await.map(|()| rate)
    }
}

/// One reading of each of a thousand sensors.
fn request(number: u64) -> Vec<u8> {
    let ts = jiff::Timestamp::from_millisecond(START_MILLIS + 1000 * number as i64).expect("it is in range");
    let mut body = String::new();
    for sensor in 0..REQUEST_ROWS {
        let (status, value) =
            (if fastrand::u8(..50) == 0 { 404 } else { 200 }, f64::from(fastrand::u16(..10_000)) / 100.0);
        let note = fastrand::u16(..1000);
        let _ = writeln!(
            body,
            r#"{{"sensor":{sensor},"ts":"{ts}","status":{status},"value":{value},"note":"/items/{note}"}}"#
        );
    }
    format!(
        "POST /v1/ingest/bench/fleet HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .into()
}

/// Returns false if the server is behind.
fn post(socket: &mut BufReader<TcpStream>, request: &[u8]) -> Result<bool> {
    socket.get_mut().write_all(request)?;
    let head: Vec<_> =
        socket.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).context("no answer")?;
    let body = std::io::read_to_string(socket.by_ref().take(length.parse()?))?;
    ensure!(head[0].contains(" 429 ") || body.contains(&format!("\"written\":{REQUEST_ROWS}")), "{body}");
    Ok(!head[0].contains(" 429 "))
}

/// The times from just before each write is sent until a tail of the table has it, in milliseconds and sorted.
fn delays(address: SocketAddr, writes: usize) -> Result<Vec<f64>> {
    let (mut writer, mut reader) =
        (Connection::open(address, &Default::default())?, Connection::open(address, &Default::default())?);
    let mut page = |state: Option<&[u8]>| {
        let parameters = Parameters { page_size: Some(5000), paging_state: state, ..Parameters::default() };
        reader.query("SELECT ts FROM bench.fleet TAIL 0", parameters)
    };
    let (mut reply, started, mut delays) = (page(None)?, Instant::now(), Vec::new());
    thread::scope(|scope| {
        let writing = scope.spawn(|| {
            (0..writes).try_for_each(|_| {
                thread::sleep(Duration::from_millis(1));
                let micros = started.elapsed().as_micros();
                writer
                    .run(&format!("INSERT INTO bench.fleet (sensor, ts, status) VALUES (0, {micros}, 200)"))
                    .map(drop)
            })
        });
        while delays.len() < writes && started.elapsed() < Duration::from_secs(300) {
            reply = page(reply.paging_state())?;
            let now = started.elapsed().as_micros() as i64;
            delays.extend(
                reply.rows().filter_map(|row| integer(row[0]?)).map(|sent| (now - sent) as f64 / 1e3),
            );
        }
        anyhow::Ok(writing.join().unwrap()?)
    })?;
    ensure!(delays.len() == writes, "the tail gave {} of {writes} rows", delays.len());
    delays.sort_by(f64::total_cmp);
    Ok(delays)
}

/// Follows this many sensors until the writers are done, and counts each tail's rows.
async fn follow(
    address: SocketAddr,
    tails: i32,
    has_begun: mpsc::Sender<()>,
    is_done: &AtomicBool,
) -> Result<()> {
    let session = SessionBuilder::new().known_node_addr(address).build().await?;
    let tail = session.prepare("SELECT * FROM bench.fleet WHERE sensor = ? TAIL 0").await?;
    let page = async |sensor: i32, state| {
        let (rows, next) = session.execute_single_page(&tail, (sensor,), state).await?;
        let ControlFlow::Continue(state) = next.into_paging_control_flow() else { bail!("a tail ended") };
        Ok((rows.into_rows_result()?.rows_num() as i32, state))
    };
    let sensors = (0..tails).map(|number| number * (SENSORS / TAILS));
    let starts = try_join_all(sensors.clone().map(|sensor| page(sensor, PagingState::start()))).await?;
    drop(has_begun);
    let follow_one = async |(sensor, (_, mut state))| {
        let (mut total, mut is_last) = (0, false);
        // A tail goes on waiting after its rows have come, until the writers are done.
        while !is_last {
            let (was_done, rows);
            (was_done, (rows, state)) = (is_done.load(Relaxed), page(sensor, state).await?);
            total += rows;
            is_last = is_done.load(Relaxed) && (total >= READINGS || (was_done && rows == 0));
        }
        ensure!(total == READINGS, "a tail gave {total} rows");
        Ok(())
    };
    try_join_all(sensors.zip(starts).map(follow_one)).await.map(drop)
}

/// The seconds that the writers take for one round of inserts, beside this many tails of another client.
async fn write_round(server: &Server, tails: i32, first_millis: i64) -> Result<f64> {
    let insert = server
        .prepare("INSERT INTO fleet (sensor, ts, status, value, note) VALUES (?, ?, 200, 1.5, '/')")
        .await?;
    let (address, is_done, (has_begun, begins)) =
        (server.address, Arc::new(AtomicBool::new(false)), mpsc::channel());
    let (runtime, flag) =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()?, is_done.clone());
    let following = thread::spawn(move || runtime.block_on(follow(address, tails, has_begun, &flag)));
    let _ = begins.recv();
    let started = Instant::now();
    let send = async |row: i32| {
        let values = (row % SENSORS, CqlTimestamp(first_millis + i64::from(row / SENSORS)));
        server.session.execute_unpaged(&insert, values).await.map(drop)
    };
    let written = stream::iter(0..READINGS * SENSORS).map(Ok).try_for_each_concurrent(256, send).await;
    let seconds = started.elapsed().as_secs_f64();
    is_done.store(true, Relaxed);
    written?;
    following.join().unwrap().map(|()| seconds)
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let (mut section, scale) = (Section::default(), if plan.short { 1 } else { 5 });
    let site = Site::start(plan).await?;
    let rate = site.ingest(scale * 1_000_000).await?;
    section.compare(
        "ingest of JSON over HTTP",
        "rows a second",
        rate,
        ("the goal", 200_000.0),
        Goal::TimesMore(1.0),
    );

    let site = Site::start(plan).await?;
    let delays = delays(site.server.address, scale as usize * 1000)?;
    section.state("from a write to its tail, median", "ms", delays[delays.len() / 2]);
    section.compare(
        "the same, p99",
        "ms",
        delays[delays.len() * 99 / 100],
        ("the goal", 10.0),
        Goal::Within(1.0),
    );

    site.server.session.query_unpaged("TRUNCATE fleet", ()).await?;
    let mut stalled = Site::get(site.http, "/v1/tail?query=SELECT+*+FROM+bench.fleet+TAIL+0")?;
    stalled.read_exact(&mut [0])?;
    site.ingest(1_000_000).await?;
    section.compare(
        "held for a reader that stalls for a million rows",
        "MiB",
        site.held_mib()?,
        ("a page", PAGE_MIB),
        Goal::Within(1.0),
    );

    // The server without tails has no watches either.
    let (sites, mut seconds) =
        ([Site::start(plan).await?, Site::start(plan).await?], [Vec::new(), Vec::new()]);
    for round in 0..2 * scale as i64 + 1 {
        for ((site, seconds), tails) in sites.iter().zip(&mut seconds).zip([0, TAILS]) {
            seconds.push(write_round(&site.server, tails, START_MILLIS + 10 * round).await?);
            site.server.process.settle()?;
        }
    }
    let [without, with] = seconds.map(|rounds| rounds.iter().sum::<f64>() / rounds.len() as f64);
    section.compare(
        "200,000 inserts beside 1,000 tails",
        "s",
        with,
        ("with none", without),
        Goal::Within(1.1),
    );
    Ok(section)
}
