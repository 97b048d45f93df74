//! What every part needs: a directory with logs, processes that end with the test, ports, and patience.

use std::fmt::{Debug, Display};
use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A test's directory. If the test fails, the end of each log in it is printed.
pub struct Site {
    directory: tempfile::TempDir,
    started: Instant,
}

impl Site {
    pub fn new() -> Self {
        println!();
        Self { directory: tempfile::tempdir().unwrap(), started: Instant::now() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    pub fn log(&self, name: &str) -> File {
        File::options().create(true).append(true).open(self.path(&format!("{name}.log"))).unwrap()
    }

    /// Starts a command with its output in a log.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Process {
        let child =
            command.current_dir(&self.directory).stdout(self.log(name)).stderr(self.log(name)).spawn();
        Process(child.unwrap_or_else(|cause| panic!("cannot start {name}: {cause}")))
    }

    pub fn say(&self, news: impl Display) {
        println!("{:5.0} s  {news}", self.started.elapsed().as_secs_f64());
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let files = fs::read_dir(&self.directory).into_iter().flatten().flatten().map(|entry| entry.path());
        for log in files.filter(|file| thread::panicking() && file.extension().is_some_and(|it| it == "log"))
        {
            let text = fs::read_to_string(&log).unwrap_or_default();
            println!("-- the end of {}", log.display());
            text.lines()
                .skip(text.lines().count().saturating_sub(30))
                .for_each(|line| println!("{line:.400}"));
        }
    }
}

/// Dropping it kills it.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Where the script has put a download.
pub fn fetched(variable: &str) -> PathBuf {
    Path::new(&std::env::var_os(variable).expect("run this through tests/cluster/run")).into()
}

#[track_caller]
pub fn await_port(process: &mut Process, port: u16) {
    eventually(|| {
        assert_eq!(process.0.try_wait().unwrap(), None, "the server has ended");
        TcpStream::connect(("127.0.0.1", port))
    });
}

/// Tries until it succeeds.
#[track_caller]
pub fn eventually<T, E: Debug>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(outcome) => return outcome,
            Err(last) => assert!(started.elapsed() < PATIENCE, "it never came to pass: {last:?}"),
        }
        thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn until_equal<T: PartialEq<U> + Debug, U: Debug>(mut look: impl FnMut() -> T, expected: U) {
    eventually(|| match look() {
        seen if seen == expected => Ok(()),
        seen => Err(format!("{seen:?} is not {expected:?}")),
    });
}

pub fn unix_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
