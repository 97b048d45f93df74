//! A `lastn serve`, with a connection to it.

use std::ffi::OsString;
use std::process::Command;

use lastn::unstable::client::{Connection, Parameters};

use crate::common::Served;
use crate::site::{Site, until_equal};
use crate::texts::texts;

pub const KEYSPACE: &str = "CREATE KEYSPACE app WITH replication = {'class': 'SimpleStrategy'}";

/// A section of the settings. Its name, and that of its table in `app`, is `name`.
pub fn stream(name: &str, topic: &str, port: u16) -> String {
    format!(
        "[[stream]]\nname = '{name}'\nbrokers = ['127.0.0.1:{port}']\ntopic = '{topic}'\ntable = 'app.{name}'\n"
    )
}

pub fn binary() -> OsString {
    std::env::var_os("CLUSTER_LASTN").unwrap_or(env!("CARGO_BIN_EXE_lastn").into())
}

pub fn command(site: &Site, name: &str, settings: &str) -> Command {
    let mut command = Command::new(binary());
    command.env_clear().args(["serve", "--data-dir"]).arg(site.path(name));
    command.arg("--config").arg(site.write(&format!("{name}.toml"), settings));
    command
}

/// Dropping it kills it.
pub struct Node {
    pub connection: Connection,
    pub served: Served,
}

impl Node {
    /// Its data directory and its log have this name.
    pub fn start(site: &Site, name: &str, settings: &str) -> Self {
        Self::start_with(site, name, settings, &["--listen", "127.0.0.1:0"])
    }

    pub fn take_over(site: &Site, name: &str, settings: &str) -> Self {
        Self::start_with(site, name, settings, &["--listen", "127.0.0.1:0", "--take-over"])
    }

    pub fn start_with(site: &Site, name: &str, settings: &str, flags: &[&str]) -> Self {
        let served = Served::spawn(command(site, name, settings).args(flags).stderr(site.log(name)));
        Self { connection: served.connect(), served }
    }

    /// Each row's values, with commas between them.
    #[track_caller]
    pub fn rows(&mut self, statement: &str) -> Vec<String> {
        texts(&self.connection.run(statement).expect(statement))
    }

    /// Visits each row's wire values, a page at a time.
    pub fn scan(&mut self, query: &str, mut visit: impl FnMut(&[Option<&[u8]>])) {
        let mut state = None;
        loop {
            let parameters =
                Parameters { page_size: Some(5000), paging_state: state.as_deref(), ..Parameters::default() };
            let reply = self.connection.query(query, parameters).expect(query);
            reply.rows().for_each(|row| visit(&row));
            state = reply.paging_state().map(<[u8]>::to_vec);
            if state.is_none() {
                return;
            }
        }
    }

    #[track_caller]
    pub fn status(&mut self, stream: &str, columns: &str) -> String {
        self.rows(&format!("SELECT {columns} FROM system_views.streams WHERE stream = '{stream}'")).concat()
    }

    /// The sum of the stream's stored offsets.
    pub fn consumed(&mut self, stream: &str) -> i64 {
        let query = format!("SELECT sum(next_offset) FROM lastn_streams.offsets WHERE stream = '{stream}'");
        // The table is made as the first stream starts.
        self.connection.run(&query).map_or(0, |reply| texts(&reply)[0].parse().unwrap())
    }

    #[track_caller]
    pub fn await_consumed(&mut self, stream: &str, offsets: i64) {
        until_equal(|| self.consumed(stream), offsets);
    }
}
