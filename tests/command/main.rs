//! The `lastn` command, used as a person would.

mod chart;
#[path = "../common/mod.rs"]
mod common;
mod docs;
mod export;
mod export_round_trip;
mod import;
mod import_formats;
mod import_pipes;
mod import_safety;
mod migrate;
mod operations;
mod reading;
mod retention;
mod safety;
mod shell;
mod terminal;
mod times;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use common::Served;
use tempfile::TempDir;

/// A server with the keyspace `ks`, and a directory to work in.
struct Bench {
    server: Served,
    directory: TempDir,
}

struct Ran {
    succeeded: bool,
    status: Option<i32>,
    out: String,
    err: String,
}

/// The path of a file that `files/make.py` made.
fn sample(name: &str) -> String {
    format!("{}/tests/command/files/{name}", env!("CARGO_MANIFEST_DIR"))
}

impl Bench {
    fn new() -> Self {
        Self::in_zone("UTC")
    }

    /// The zone is the server's. The commands' own is always UTC.
    fn in_zone(zone: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let server =
            Served::start(directory.path().join("data"), &["--sync", "periodic", "--timezone", zone]);
        let bench = Self { server, directory };
        let keyspace =
            "CREATE KEYSPACE ks WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}";
        bench.run(&["shell", "-e", keyspace]).ok();
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = common::lastn();
        command.args(arguments).current_dir(&self.directory).env("TZ", "UTC");
        command
            .env("LASTN_CONNECT", self.server.address.to_string())
            .env("LASTN_HISTORY", self.path("history"));
        command
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        self.pipe("", arguments)
    }

    fn pipe(&self, input: impl AsRef<[u8]>, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments), input.as_ref())
    }

    /// Gives the results as CSV.
    #[track_caller]
    fn cql(&self, script: &str) -> String {
        self.pipe(script, &["shell", "-k", "ks", "--format", "csv"]).ok().out
    }
}

impl Ran {
    fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that fails early reads nothing.
        let _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            succeeded: output.status.success(),
            status: output.status.code(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    #[track_caller]
    fn ok(self) -> Self {
        assert!(self.succeeded, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn fails(self) -> Self {
        assert!(!self.succeeded, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn exits_with(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Self {
        assert!(self.err.contains(words), "{words:?} is not in:\n{}", self.err);
        self
    }

    #[track_caller]
    fn prints(self, words: &str) -> Self {
        assert!(self.out.contains(words), "{words:?} is not in:\n{}", self.out);
        self
    }
}
