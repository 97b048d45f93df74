//! Clients of a cluster, on the `scylla` driver, and the checks of what they were told.

use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::errors::{DbError, ExecutionError, RequestAttemptError};
use scylla::policies::retry::FallthroughRetryPolicy;
use scylla::statement::Consistency;
use scylla::value::{CqlValue, Row};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::node::Node;
use crate::site::until_equal;

/// Enough that every shard has some.
const WRITERS: usize = 64;
const REGISTERS: i32 = 16;
const CONTENDERS: i64 = 8;
const PAUSE: Duration = Duration::from_millis(30);

const TABLES: [&str; 3] = [
    "CREATE TABLE app.rows (writer int, n bigint, PRIMARY KEY (writer, n))",
    "CREATE TABLE app.registers (key int PRIMARY KEY, value bigint)",
    "CREATE TABLE app.counters (key int PRIMARY KEY, n counter)",
];

pub struct Load {
    runtime: Runtime,
    tasks: JoinSet<()>,
    shared: Arc<Shared>,
}

struct Shared {
    session: Session,
    started: Instant,
    is_stopping: AtomicBool,
    /// For each writer, when each of its rows was acknowledged.
    acknowledged: [Mutex<Vec<Instant>>; WRITERS],
    history: Mutex<Vec<Value>>,
    /// How many increments have been acknowledged, and how many are in doubt.
    increments: [AtomicI64; 2],
}

/// Unavailable promises that nothing was written.
fn had_no_effect(failure: &ExecutionError) -> bool {
    matches!(
        failure,
        ExecutionError::LastAttemptError(RequestAttemptError::DbError(DbError::Unavailable { .. }, _))
    )
}

impl Shared {
    async fn goes_on(&self) -> bool {
        tokio::time::sleep(PAUSE).await;
        !self.is_stopping.load(SeqCst)
    }

    async fn write_rows(self: Arc<Self>, writer: usize) {
        let insert = self.session.prepare("INSERT INTO app.rows (writer, n) VALUES (?, ?)").await.unwrap();
        while self.goes_on().await {
            let n = self.acknowledged[writer].lock().len() as i64;
            if self.session.execute_unpaged(&insert, (writer as i32, n)).await.is_ok() {
                self.acknowledged[writer].lock().push(Instant::now());
            }
        }
    }

    async fn count(self: Arc<Self>) {
        let add = self.session.prepare("UPDATE app.counters SET n = n + 1 WHERE key = ?").await.unwrap();
        while self.goes_on().await {
            let outcome = self.session.execute_unpaged(&add, (fastrand::i32(0..REGISTERS),)).await;
            if !outcome.as_ref().is_err_and(had_no_effect) {
                self.increments[usize::from(outcome.is_err())].fetch_add(1, SeqCst);
            }
        }
    }

    /// Reads a register, and then tries to replace what it has read with a value that nobody else writes.
    async fn contend(self: Arc<Self>, own: i64) {
        let read = self.session.prepare("SELECT value FROM app.registers WHERE key = ?").await.unwrap();
        let swap = self
            .session
            .prepare("UPDATE app.registers SET value = ? WHERE key = ? IF value = ?")
            .await
            .unwrap();
        let (now, mut new) = (|| self.started.elapsed().as_nanos() as i64, own);
        while self.goes_on().await {
            let (key, sent) = (fastrand::i32(0..REGISTERS), now());
            let Ok(answer) = self.session.execute_unpaged(&read, (key,)).await else { continue };
            let (expected,) = answer.into_rows_result().unwrap().single_row::<(i64,)>().unwrap();
            self.history.lock().push(json!({"Key": key, "Found": expected, "Sent": sent, "Answered": now()}));
            new += CONTENDERS;
            let sent = now();
            let found = match self.session.execute_unpaged(&swap, (new, key, expected)).await {
                Err(failure) if had_no_effect(&failure) => continue,
                Err(_) => None,
                Ok(answer) => {
                    match answer.into_rows_result().unwrap().single_row::<Row>().unwrap().columns[..] {
                        [Some(CqlValue::Boolean(true)), ..] => Some(expected),
                        [_, Some(CqlValue::BigInt(found))] if found != expected => Some(found),
                        ref other => panic!("a condition was answered with {other:?}"),
                    }
                }
            };
            self.history.lock().push(
                json!({"Key": key, "Expected": expected, "New": new, "Found": found, "Sent": sent, "Answered": now()}),
            );
        }
    }
}

impl Load {
    pub fn start(node: &mut Node, address: SocketAddr) -> Self {
        TABLES.iter().for_each(|table| drop(node.rows(table)));
        (0..REGISTERS).for_each(|key| {
            drop(node.rows(&format!("INSERT INTO app.registers (key, value) VALUES ({key}, 0)")))
        });
        // The driver must not send a request again, or the history would lack that try.
        let profile = ExecutionProfile::builder().retry_policy(Arc::new(FallthroughRetryPolicy));
        let profile =
            profile.consistency(Consistency::Quorum).request_timeout(Some(Duration::from_secs(3))).build();
        let builder = SessionBuilder::new()
            .known_node_addr(address)
            .default_execution_profile_handle(profile.into_handle());
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let shared = Arc::new(Shared {
            session: runtime.block_on(builder.build()).unwrap(),
            started: Instant::now(),
            is_stopping: false.into(),
            acknowledged: std::array::from_fn(|_| Mutex::default()),
            history: Mutex::default(),
            increments: Default::default(),
        });
        let (mut tasks, entered) = (JoinSet::new(), runtime.enter());
        (0..WRITERS).for_each(|writer| drop(tasks.spawn(shared.clone().write_rows(writer))));
        (0..CONTENDERS).for_each(|own| drop(tasks.spawn(shared.clone().contend(own))));
        tasks.spawn(shared.clone().count());
        drop(entered);
        let load = Self { runtime, tasks, shared };
        load.await_all_writers();
        load
    }

    pub fn known_nodes(&self) -> usize {
        self.shared.session.get_cluster_state().get_nodes_info().len()
    }

    fn await_all_writers(&self) {
        let now = Instant::now();
        let has_written =
            |times: &&Mutex<Vec<Instant>>| times.lock().iter().rev().nth(30).is_some_and(|time| *time > now);
        until_equal(|| self.shared.acknowledged.iter().filter(has_written).count(), WRITERS);
    }

    /// The longest time for which any writer had no write acknowledged, from a fault until all write again.
    pub fn outage(&self, fault: impl FnOnce()) -> Duration {
        let began = Instant::now();
        fault();
        self.await_all_writers();
        let longest = |times: &Mutex<Vec<Instant>>| {
            times
                .lock()
                .windows(2)
                .filter(|pair| pair[1] > began)
                .map(|pair| pair[1] - pair[0].max(began))
                .max()
        };
        self.shared.acknowledged.iter().filter_map(longest).max().unwrap()
    }

    pub fn stop(&mut self) {
        self.shared.is_stopping.store(true, SeqCst);
        self.runtime.block_on(std::mem::take(&mut self.tasks).join_all());
    }

    /// Checks that a node has all that was acknowledged. Returns a report.
    pub fn verify(&self, node: &mut Node) -> String {
        let Shared { acknowledged, history, increments, started, .. } = &*self.shared;
        for (writer, times) in acknowledged.iter().enumerate() {
            let count = times.lock().len();
            let query = format!("SELECT count(*) FROM app.rows WHERE writer = {writer} AND n < {count}");
            assert_eq!(node.rows(&query), [count.to_string()], "writer {writer}");
        }
        let [counted, in_doubt] = increments.each_ref().map(|count| count.load(SeqCst));
        let total: i64 = node.rows("SELECT sum(n) FROM app.counters")[0].parse().unwrap();
        assert!(
            (counted..=counted + in_doubt).contains(&total),
            "{total} after {counted} and {in_doubt} in doubt"
        );

        let (mut history, end) = (history.lock().clone(), started.elapsed().as_nanos() as i64);
        for key in 0..REGISTERS {
            let found: i64 =
                node.rows(&format!("SELECT value FROM app.registers WHERE key = {key}"))[0].parse().unwrap();
            history.push(json!({"Key": key, "Found": found, "Sent": end, "Answered": end + 1}));
        }
        assert_eq!(porcupine(&history), format!("{REGISTERS} registers are linearizable"));
        let stale = json!({"Key": 0, "Found": 0, "Sent": end + 2, "Answered": end + 3});
        let answered =
            Vec::from_iter(history.iter().filter(|it| it["Key"] == 0).take(50).cloned().chain([stale]));
        assert_eq!(porcupine(&answered), "register 0: Illegal");
        format!(
            "{} rows, {counted} increments, and {} operations on registers of which {} got no answer",
            acknowledged.iter().map(|times| times.lock().len()).sum::<usize>(),
            history.len(),
            history.iter().filter(|operation| operation["Found"].is_null()).count()
        )
    }
}

fn porcupine(history: &[Value]) -> String {
    let mut go = Command::new("go");
    go.args(["run", "."]).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/linearizable"));
    let mut checker = go.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let lines = String::from_iter(history.iter().map(|operation| format!("{operation}\n")));
    checker.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    String::from_utf8(checker.wait_with_output().unwrap().stdout).unwrap().trim().into()
}
