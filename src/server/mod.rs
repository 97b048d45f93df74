//! Serves a database over the native protocol and over [`http`], on tokio.
//!
//! A connection runs the frames that have arrived on its own task, and sends their answers together. A request
//! that would wait for the disk or run long moves to a pool. The answer to a write is held until the log has
//! made the write durable, and no thread waits meanwhile.

mod call;
mod config;
mod connection;
mod events;
mod http;
mod listener;
mod metrics;
mod monitoring;
mod panics;
mod peers;
mod pool;
mod runner;
mod socket;
mod state;
mod threads;
mod turns;

use std::net::SocketAddr;
use std::sync::{Arc, Weak, mpsc};
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;

pub use config::{Config, Limits, TlsFiles};
pub use panics::log_panics;

use crate::error::{self, Error, ErrorKind, Result};
use crate::session::Database;
use listener::Listener;

/// Serves a [`Database`] to Cassandra's clients, on threads of its own. Dropping it stops it.
///
/// ```
/// # fn main() -> lastn::Result<()> {
/// # let directory = tempfile::tempdir().unwrap();
/// let database = lastn::Database::open(&directory)?;
/// let server = lastn::Server::start(&database, ([127, 0, 0, 1], 0).into())?;
/// println!("connect to {}", server.address());
/// server.stop();
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    metrics_address: Option<SocketAddr>,
    http_address: Option<SocketAddr>,
    /// The server's thread has it.
    state: Weak<state::ServerState>,
    running: Option<(oneshot::Sender<()>, JoinHandle<Result<()>>)>,
}

impl Server {
    /// Starts to listen. Clients must log in if the store requires that, and otherwise the address must be a loopback
    /// one. Port 0 picks a free port.
    pub fn start(database: &Database, address: SocketAddr) -> Result<Self> {
        start(database, Config::new(address))
    }

    /// The address that clients connect to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Answers the requests that have arrived, closes every connection, and returns.
    pub fn stop(self) {}
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}

/// Returns once the server is listening.
pub fn start(database: &Database, config: Config) -> Result<Server> {
    let failed =
        |cause| error::new(ErrorKind::Io, format_args!("cannot start the server's threads: {cause}"));
    let database = database.clone();
    let (report, started) = mpsc::channel();
    let (stop, stopped) = oneshot::channel();
    // The runtime lives and ends on its own thread, so that the caller may be inside another one.
    let serve = move || {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .thread_name("lastn-server")
            .worker_threads(config.threads)
            .enable_all()
            .build()
            .map_err(failed)?;
        let threads = runtime.block_on(async {
            let listener = Listener::bind(&database, config)?;
            let _ = report.send((listener.addresses()?, Arc::downgrade(&listener.server)));
            let threads = listener.server.pool.threads.clone();
            listener.serve(stopped).await;
            Ok::<_, Error>(threads)
        })?;
        drop(runtime);
        threads.stop();
        Ok::<_, Error>(())
    };
    let thread = thread::Builder::new().name("lastn-listener".into()).spawn(serve).map_err(failed)?;
    match started.recv() {
        Ok(((address, [metrics_address, http_address]), state)) => {
            Ok(Server { address, metrics_address, http_address, state, running: Some((stop, thread)) })
        }
        Err(_) => {
            let failure = thread.join().ok().and_then(Result::err);
            Err(failure.unwrap_or_else(|| error::new(ErrorKind::Internal, "the server ended as it started")))
        }
    }
}

/// Ends the wait of the clients that the server was told to hold.
pub fn let_clients_in(server: &Server) -> Result<()> {
    if let Some(state) = server.state.upgrade().filter(|state| state.config.holds_clients) {
        listener::settle_login(&state.store, &state.config)?;
        state.is_open.send_replace(true);
    }
    Ok(())
}

/// Where metrics and the health check are served, if they are.
pub fn metrics_address(server: &Server) -> Option<SocketAddr> {
    server.metrics_address
}

/// Where queries, ingest, tails and the console are served over HTTP, if they are.
pub fn http_address(server: &Server) -> Option<SocketAddr> {
    server.http_address
}
