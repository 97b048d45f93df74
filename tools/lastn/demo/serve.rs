//! `lastn demo --serve` serves the demo's store with the console, and feeds it an invented access log.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use jiff::tz::TimeZone;
use lastn::unstable::env::Env;
use lastn::unstable::server::{self, Config};
use lastn::unstable::session::{self, Settings};
use lastn::unstable::{error, storage};
use lastn::{ErrorKind, Result, Session, Value};

use crate::display::{Screen, Style};
use crate::signals::SignalListener;

const TABLE: &str = "CREATE TABLE demo.requests (
  host text, ts timestamp, path text, status int, millis int, PRIMARY KEY (host, ts)
) WITH CLUSTERING ORDER BY (ts DESC) AND retention = {'keep': '1d', 'by': 'ts'}
  AND comment = 'An invented access log, written as you watch'";
const INSERT: &str = "INSERT INTO demo.requests (host, ts, path, status, millis) VALUES (?, ?, ?, ?, ?)";
const PATHS: [&str; 6] = ["/", "/search", "/flights", "/flights/BOS", "/check-in", "/api/status"];
const INTERVAL_MILLIS: i64 = 250;
const HISTORY_MILLIS: i64 = 3_600_000;

/// Fails before the flights are loaded if a port is taken.
pub fn config(listen: SocketAddr, http_listen: SocketAddr) -> Result<Config> {
    if [listen, http_listen].iter().any(|address| !address.ip().is_loopback()) {
        return Err(error::config("the demo asks for no log-in, so it listens only on loopback"));
    }
    let config = Config { http_listen: Some(http_listen), ..Config::new(listen) };
    config.check().map(|()| config)
}

pub fn run(directory: &Path, config: Config, screen: &mut Screen) -> Result<()> {
    let settings = Settings { timezone: TimeZone::UTC, ..Settings::default() };
    // An invented feed is not worth a wait for the disk.
    let options = storage::EngineOptions { sync: storage::SyncMode::Periodic, ..Default::default() };
    let database = session::open_with(directory, Env::real(), options, settings)?;
    let (session, now_millis) = (database.session(), || jiff::Timestamp::now().as_millisecond());
    session.execute(TABLE, &[])?;
    let started = now_millis();
    (started - HISTORY_MILLIS..started)
        .step_by(INTERVAL_MILLIS as usize)
        .try_for_each(|at| add_request(&session, at))?;

    let mut stop_signal =
        SignalListener::interrupt_or_terminate().map_err(|cause| error::new(ErrorKind::Io, cause))?;
    let server = server::start(&database, config)?;
    let console = server::http_address(&server).expect("the configuration has the address");
    screen.line(format_args!(
        "\nThe console is at {}",
        screen.paint(Style::Bold, format_args!("http://{console}/"))
    ))?;
    screen.line(format_args!(
        "Follow the live feed with: lastn tail demo.requests --connect {}",
        server.address()
    ))?;
    screen.line("Ctrl-C stops.")?;
    screen.flush()?;
    let (running, stopped) = mpsc::channel::<()>();
    thread::spawn(move || {
        stop_signal.wait();
        drop(running);
    });
    while stopped.recv_timeout(Duration::from_millis(INTERVAL_MILLIS as u64))
        == Err(RecvTimeoutError::Timeout)
    {
        add_request(&session, now_millis())?;
    }
    Ok(())
}

/// Requests grow slow, and some fail, about every ten minutes.
fn add_request(session: &Session, at_millis: i64) -> Result<()> {
    let load = (at_millis as f64 / 190_000.0).sin().powi(8);
    let status = match fastrand::f64() {
        chance if chance < 0.01 + 0.15 * load => 503,
        chance if chance > 0.96 => 404,
        _ => 200,
    };
    let millis = ((8.0 + 60.0 * load) * (1.0 - (1.0 - fastrand::f64()).ln())) as i32;
    let (host, path) = (format!("web-{}", fastrand::u8(1..=3)), PATHS[fastrand::usize(..PATHS.len())]);
    session
        .execute(
            INSERT,
            &[host.into(), Value::Timestamp(at_millis), path.into(), status.into(), millis.into()],
        )
        .map(drop)
}
