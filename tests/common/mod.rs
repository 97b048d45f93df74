//! Starts the real binary, for the tests that need a process of its own.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

use lastn::unstable::client::{ConnectOptions, Connection};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// The `lastn` command, with none of the caller's own `LASTN_*` settings.
pub fn lastn() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lastn"));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LASTN_")) {
        command.env_remove(name);
    }
    command
}

/// A port below those that connections are given, so that none takes it while its server restarts.
pub fn free_port() -> u16 {
    static TRIED: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 100) as u16 * 100;
    let ports = std::iter::repeat_with(|| first + TRIED.fetch_add(1, Ordering::Relaxed));
    ports.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("no port is free")
}

/// A running `lastn serve`. Dropping it kills it.
pub struct Served {
    pub address: SocketAddr,
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Served {
    /// Serves `data_dir` on a free loopback port, and returns once it is ready.
    pub fn start(data_dir: impl AsRef<Path>, flags: &[&str]) -> Self {
        let mut command = lastn();
        command.args(["serve", "--listen", "127.0.0.1:0", "--log-level", "error", "--data-dir"]);
        Self::spawn(command.arg(data_dir.as_ref()).args(flags))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let mut served = Self { address: ([0; 4], 0).into(), process, output };
        let line = served.read_line();
        let address = line.rsplit(' ').next().and_then(|address| address.parse().ok());
        served.address = address.unwrap_or_else(|| panic!("the server did not start: {line:?}"));
        served
    }

    /// The next line of its standard output.
    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.address, &ConnectOptions::default()).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Stops the process with SIGSTOP while `meanwhile` runs.
    pub fn while_paused(&self, meanwhile: impl FnOnce()) {
        let pid = Pid::from_child(&self.process);
        kill_process(pid, Signal::STOP).unwrap();
        // Its threads may run on for a moment after the signal has been sent.
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        meanwhile();
        kill_process(pid, Signal::CONT).unwrap();
    }

    /// Sends SIGKILL and waits.
    pub fn kill(self) {}

    /// Sends SIGTERM and waits.
    pub fn terminate(mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        self.process.wait().unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
