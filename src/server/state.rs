//! What all connections of a server share: the store, the pool of threads, and the list of connections.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

use super::Config;
use super::call::{Call, Completion};
use super::metrics::Metrics;
use super::pool::Pool;
use crate::error::{self, ErrorKind, Result};
use crate::protocol::{Event, EventKind};
use crate::session::{RawSession, Store};
use crate::storage::BufferCharge;

/// Each check of a password takes 19 MiB and a core.
const LOGINS_AT_ONCE: usize = 2;

pub struct ServerState {
    pub store: Arc<Store>,
    pub config: Config,
    /// Metrics are kept only if they are served.
    pub metrics: Option<Metrics>,
    pub pool: Pool,
    logins: Arc<Semaphore>,
    is_stopping: AtomicBool,
    /// Whether clients are served. Other nodes always are.
    pub is_open: watch::Sender<bool>,
    /// While buffers are over their share of memory, only the connection that has this reads a large frame at full speed.
    pub overdraft: Arc<Semaphore>,
    connections: Mutex<HashMap<usize, UnboundedSender<Notice>>>,
    /// Those of them that have asked for events. Thousands of others are not woken for each.
    listeners: Mutex<HashMap<(EventKind, usize), UnboundedSender<Notice>>>,
}

/// Starts a request on the pool. It is told whether its connection has a backlog.
pub type Start = Box<dyn FnOnce(bool) + Send + Sync>;

/// What reaches a connection other than through its socket.
pub enum Notice {
    /// A request has run on the pool, and this is its answer.
    Finished(Call, Completion, Vec<u8>, BufferCharge),
    /// A tail has left the pool, to wait for a write.
    Waiting,
    /// Its wait is over, and this starts it again.
    Woken(Start),
    Event(Arc<Event>),
    /// The server is stopping, so the connection is to answer what has arrived and then close.
    Drain,
}

/// Keeps a connection on the list until it is dropped, however the connection's task ends.
pub struct Registration {
    pub server: Arc<ServerState>,
    id: usize,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.server.connections.lock().remove(&self.id);
        let listeners = &mut *self.server.listeners.lock();
        EventKind::ALL.into_iter().for_each(|kind| drop(listeners.remove(&(kind, self.id))));
    }
}

impl ServerState {
    pub fn new(store: Arc<Store>, config: Config) -> Self {
        Self {
            store,
            metrics: config.metrics_listen.map(|_| Metrics::new(config.threads)),
            pool: Pool::new(config.threads),
            logins: Semaphore::new(LOGINS_AT_ONCE).into(),
            is_stopping: AtomicBool::new(false),
            is_open: watch::Sender::new(!config.holds_clients),
            overdraft: Semaphore::new(1).into(),
            connections: Mutex::default(),
            listeners: Mutex::default(),
            config,
        }
    }

    /// The store is asked each time, because a follower can learn from its writer that a log-in is now required.
    pub fn asks_for_password(&self) -> bool {
        self.config.require_login || self.config.private_password.is_some() || self.store.requires_login()
    }

    /// Checks a password on a thread that may block. From then on, the session has the role's permissions.
    pub async fn log_in(
        self: &Arc<Self>,
        session: Arc<RawSession>,
        client: SocketAddr,
        role: String,
        password: String,
    ) -> Result<()> {
        let (turn, server) = (self.logins.clone().acquire_owned().await, self.clone());
        let check = move || {
            // The turn lasts as long as the check, even if the client leaves.
            let _turn = turn;
            match &server.config.private_password {
                None => session.log_in(&role, &password),
                Some(private) if *private == password => Ok(()),
                Some(_) => Err(error::new(ErrorKind::BadCredentials, "this server belongs to one command")),
            }
        };
        let checked = tokio::task::spawn_blocking(check).await.map_err(|_| error::bug())?;
        // Not even the role's name is logged: people type passwords there by mistake.
        checked.inspect_err(|_| tracing::warn!(%client, "a log-in failed"))
    }

    /// Whether the buffers of connections keep others from the memory that they need.
    pub fn is_short_of_memory(&self) -> bool {
        let memory = self.store.memory();
        memory.are_buffers_over_share() && {
            let used = memory.in_use();
            used.waiting_queries > 0
                || self.overdraft.available_permits() == 0
                || used.buffer_bytes > memory.limit_bytes() / 4 * 3
        }
    }

    pub fn register(self: &Arc<Self>, id: usize, notices: UnboundedSender<Notice>) -> Registration {
        self.connections.lock().insert(id, notices);
        Registration { server: self.clone(), id }
    }

    pub fn listen_for(&self, kind: EventKind, id: usize) {
        let notices = self.connections.lock().get(&id).cloned();
        self.listeners.lock().extend(notices.map(|notices| ((kind, id), notices)));
    }

    pub fn tell(&self, event: Event) {
        let (event, listeners) = (Arc::new(event), self.listeners.lock());
        let concerned = listeners.iter().filter(|((kind, _), _)| *kind == event.kind());
        // A connection that is ending has no use for a notice.
        concerned.for_each(|(_, notices)| drop(notices.send(Notice::Event(event.clone()))));
    }

    pub async fn until_open(&self) {
        if !*self.is_open.borrow() {
            drop(Box::pin(self.is_open.subscribe().wait_for(|is_open| *is_open)).await);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    pub fn drain_connections(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.connections.lock().values().for_each(|it| drop(it.send(Notice::Drain)));
    }

    pub fn connection_count(&self) -> usize {
        self.connections.lock().len()
    }
}
