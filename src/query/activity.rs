//! Who is connected and what they are running, for `system_views.clients`, `system_views.queries` and `KILL QUERY`.
//!
//! Only a statement that may block is listed. Any other ends within about a millisecond, or starts again on a thread
//! that may. So short requests pay nothing for this.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use crate::cql;
use crate::env::UnixMicros;

/// The most of a statement that a view, a trace or the log shows.
const SHOWN_BYTES_MAX: usize = 1000;

/// The client of a session, and the role that it logged in as.
#[derive(Debug, Default)]
pub struct Caller {
    /// It is `None` within the process.
    pub address: Option<SocketAddr>,
    /// The address at which clients reach the server.
    pub server: Option<SocketAddr>,
    pub connected_at: Option<UnixMicros>,
    pub driver: OnceLock<Driver>,
    /// The role, once the client has logged in. A caller without a role passes every permission check, so a
    /// server that requires log-in must refuse its requests before they get here.
    pub role: OnceLock<String>,
    pub role_id: OnceLock<u64>,
    pub(super) statements: Mutex<Statements>,
}

/// What a client says of itself when it connects.
#[derive(Debug)]
pub struct Driver {
    pub name: Option<String>,
    pub version: Option<String>,
    /// It is `None` for HTTP.
    pub protocol_version: Option<u8>,
}

#[derive(Debug, Default)]
pub(super) struct Statements {
    pub running: Vec<Arc<RunningQuery>>,
    /// Once the client has left, its statements are cancelled from their start.
    has_left: bool,
}

#[derive(Debug)]
pub struct RunningQuery {
    pub id: u64,
    pub started: Instant,
    /// The start of the statement. It may hold a password, so only [`shown_statement`] may show it.
    pub(super) text: String,
    pub is_cancelled: AtomicBool,
}

/// Keeps a statement in its caller's list until it is dropped.
pub struct Listed<'a> {
    caller: &'a Caller,
    pub query: Arc<RunningQuery>,
}

#[derive(Default)]
pub struct Activity {
    /// The callers that have an address. Their key is where they lie in memory.
    clients: Mutex<BTreeMap<usize, Arc<Caller>>>,
    last_query_id: AtomicU64,
}

impl Activity {
    pub fn add_client(&self, caller: &Arc<Caller>) {
        self.clients.lock().insert(Arc::as_ptr(caller).addr(), caller.clone());
    }

    pub fn remove_client(&self, caller: &Arc<Caller>) {
        self.clients.lock().remove(&Arc::as_ptr(caller).addr());
    }

    pub(super) fn clients(&self) -> Vec<Arc<Caller>> {
        self.clients.lock().values().cloned().collect()
    }

    pub fn begin<'a>(&self, caller: &'a Caller, text: &str, started: Instant) -> Listed<'a> {
        let (id, text) = (self.last_query_id.fetch_add(1, Ordering::Relaxed) + 1, start_of(text).to_owned());
        let mut statements = caller.statements.lock();
        let query = Arc::new(RunningQuery { id, started, text, is_cancelled: statements.has_left.into() });
        statements.running.push(query.clone());
        Listed { caller, query }
    }
}

impl Caller {
    pub fn new(address: Option<SocketAddr>, server: Option<SocketAddr>, now: UnixMicros) -> Self {
        Self { address, server, connected_at: Some(now), ..Self::default() }
    }

    /// Cancels the listed statements, now and from now on.
    pub fn leave(&self) {
        let mut statements = self.statements.lock();
        statements.has_left = true;
        statements.running.iter().for_each(|query| query.cancel());
    }
}

impl RunningQuery {
    pub(super) fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.caller.statements.lock().running.retain(|query| query.id != self.query.id);
    }
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(SHOWN_BYTES_MAX)]
}

/// The start of a statement, unless it may hold a password.
pub fn shown_statement(text: &str) -> &str {
    Some(start_of(text))
        .filter(|it| !cql::has_password(it))
        .unwrap_or("(a statement that may hold a password)")
}
