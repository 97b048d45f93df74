//! The server under stress, and what became of the requests to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lastn::ErrorKind;
use lastn::unstable::client::{ConnectOptions, Connection};
use tempfile::TempDir;

use crate::peers::server::lastn_binary;
use crate::process::Process;

/// One life of the server.
pub struct Run(pub Process);

pub struct Site {
    pub directory: TempDir,
    pub address: SocketAddr,
    pub is_stopping: AtomicBool,
    /// How often each client met each outcome.
    outcomes: Mutex<BTreeMap<(&'static str, String), u64>>,
    /// What must never happen, and did.
    faults: Mutex<BTreeSet<String>>,
    /// The server's log is kept apart from its data, whose disk may be full.
    log: File,
}

impl Site {
    pub fn new(directory: TempDir) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let log = std::env::temp_dir().join(format!("lastn-stress-{}.log", std::process::id()));
        eprintln!("  The server logs to {}", log.display());
        let (is_stopping, outcomes, faults) = Default::default();
        Ok(Self { directory, address, is_stopping, outcomes, faults, log: File::create_new(log)? })
    }

    pub fn is_running(&self) -> bool {
        !self.is_stopping.load(Relaxed)
    }

    pub fn start(&self) -> Result<Run> {
        let mut command = Command::new(lastn_binary()?);
        command
            .args(["serve", "--listen", &self.address.to_string(), "--data-dir"])
            .arg(self.directory.path().join("store"));
        let mut process = Process(command.stdout(Stdio::null()).stderr(self.log.try_clone()?).spawn()?);
        while self.connect().is_err() {
            ensure!(process.0.try_wait()?.is_none(), "the server did not start");
            thread::sleep(Duration::from_millis(20));
        }
        Ok(Run(process))
    }

    pub fn kill_and_start(&self, run: &mut Run) -> Result<()> {
        ensure!(run.0.0.try_wait()?.is_none(), "the server ended by itself");
        run.0.0.kill()?;
        run.0.0.wait()?;
        *run = self.start()?;
        Ok(())
    }

    pub fn connect(&self) -> lastn::Result<Connection> {
        Connection::open(
            self.address,
            &ConnectOptions { timeout: Some(Duration::from_secs(60)), ..ConnectOptions::default() },
        )
    }

    /// Does the work again and again until the end, on a new connection after each failure.
    pub fn repeat(&self, name: &'static str, mut work: impl FnMut(&mut Connection) -> Result<()>) {
        let mut kept = None;
        while self.is_running() {
            let Ok(mut connection) = kept.take().map_or_else(|| self.connect(), Ok) else {
                self.pause(Duration::from_millis(100));
                continue;
            };
            let outcome = work(&mut connection).map(|()| kept = Some(connection));
            let text = outcome.as_ref().map_or_else(|failure| self.judge(name, failure), |()| "done".into());
            *self.outcomes.lock().unwrap().entry((name, text)).or_default() += 1;
            if outcome.is_err() {
                self.pause(Duration::from_millis(200));
            }
        }
    }

    /// Records a failure that no abuse excuses. Returns its text, without the numbers that differ each time.
    fn judge(&self, name: &str, failure: &anyhow::Error) -> String {
        let (text, kind) = (failure.to_string(), failure.downcast_ref().map(lastn::Error::kind));
        let names_setting =
            ["query_memory", "query_timeout", "memtable_size", "threads"].iter().any(|it| text.contains(it));
        let is_allowed = match kind {
            Some(ErrorKind::Overloaded | ErrorKind::Timeout) => names_setting && name != "short reads",
            Some(ErrorKind::Invalid) => text.contains("cancelled") || text.contains("no query"),
            Some(ErrorKind::Internal) => text.contains("No space left"),
            Some(ErrorKind::Io) | None => true,
            _ => false,
        };
        self.require(is_allowed, &format!("{name}: {text}"));
        text.chars().filter(|it| !it.is_ascii_digit()).take(70).collect()
    }

    pub fn require(&self, holds: bool, fault: &str) {
        self.faults.lock().unwrap().extend((!holds).then(|| fault.to_owned()));
    }

    /// Sleeps, but not past the end.
    pub fn pause(&self, length: Duration) {
        let end = Instant::now() + length;
        while self.is_running() && Instant::now() < end {
            thread::sleep(end.saturating_duration_since(Instant::now()).min(Duration::from_millis(500)));
        }
    }

    pub fn faults(&self) -> BTreeSet<String> {
        self.faults.lock().unwrap().clone()
    }

    pub fn print_outcomes(&self) {
        self.outcomes
            .lock()
            .unwrap()
            .iter()
            .for_each(|((name, text), count)| eprintln!("  {name}: {count} × {text}"));
    }
}
