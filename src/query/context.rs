//! The state that a statement runs against: the node, the schema, the caller, the time and the work budget.

use std::any::Any;
use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::StreamStatus;
use super::activity::{Activity, Caller};
use super::trace_log::TraceLog;
use crate::cluster::{Cluster, Shard};
use crate::env::{UnixMicros, UnixSeconds};
use crate::error::{self, ErrorKind, Result};
use crate::schema::{Permission, Resource, Schema};
use crate::storage::{Budget, Engine, QueryMemory, WriteTime};

/// The settings of the layers above the engine.
#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster_name: String,
    pub data_center: String,
    /// The time zone for timestamps that are written without one.
    pub timezone: jiff::tz::TimeZone,
    /// The time limit for each page of a query, and for a write that waits for memory.
    pub query_timeout: Duration,
    /// What all running requests may hold together: their groups, sorts, results and buffers.
    pub query_memory_bytes: usize,
    /// Statements that take longer are logged.
    pub slow_query: Duration,
    /// The name and value of each setting that the server was started with, for `system_views.settings`.
    pub shown: Vec<(String, Option<String>)>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_name: "lastn".into(),
            data_center: "datacenter1".into(),
            timezone: jiff::tz::TimeZone::system(),
            query_timeout: Duration::from_secs(10),
            query_memory_bytes: 256 << 20,
            slow_query: Duration::from_millis(500),
            shown: Vec::new(),
        }
    }
}

type SentPlan = Arc<dyn Any + Send + Sync>;

/// The state that all sessions of one store share.
pub struct Node {
    /// In a cluster this is the home engine, which has the schema and the clocks, and no rows.
    pub engine: Arc<Engine>,
    pub cluster: Option<Arc<Cluster>>,
    pub settings: Settings,
    pub streams: Mutex<Vec<Arc<Mutex<StreamStatus>>>>,
    pub activity: Activity,
    pub(super) traces: TraceLog,
    pub memory: Arc<QueryMemory>,
    /// The plans of statements that other nodes have sent, by the revision of the schema and the statement.
    pub(super) sent_plans: Mutex<HashMap<(u64, Bytes), SentPlan>>,
}

impl Node {
    pub fn new(engine: Arc<Engine>, cluster: Option<Arc<Cluster>>, settings: Settings) -> Self {
        let memory = QueryMemory::new(settings.query_memory_bytes);
        Self {
            engine,
            cluster,
            sent_plans: Mutex::default(),
            settings,
            memory,
            streams: Mutex::default(),
            activity: Activity::default(),
            traces: TraceLog::default(),
        }
    }

    /// The reach of a statement that may touch any row.
    #[inline]
    pub fn reach(&self, is_serial: bool) -> Reach<'_> {
        self.cluster.as_ref().map_or(Reach::Store, |cluster| Reach::Cluster { cluster, is_serial })
    }

    /// How many copies a write has when it is acknowledged.
    pub(super) fn copies(&self) -> u32 {
        self.cluster.as_ref().map_or(1, |cluster| cluster.copies)
    }

    /// See [`Engine::alter_schema`]. In a cluster, `change` runs again if another node's change comes first.
    pub fn alter_schema<T>(&self, change: impl FnMut(&mut Schema) -> Result<T>) -> Result<T> {
        match &self.cluster {
            None => self.engine.alter_schema(change),
            Some(cluster) => cluster.alter_schema(change),
        }
    }
}

/// Which rows a statement, or a part of one, reads and writes.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    /// Those of the node's own engine.
    Store,
    /// Those of one shard that this node owns. Whoever has chosen it [vouches](Shard::vouch) for what is read.
    Shard(&'a Shard),
    /// Those of all shards. A serial read trusts no clock.
    Cluster { cluster: &'a Arc<Cluster>, is_serial: bool },
}

impl<'a> Reach<'a> {
    /// For a whole cluster, this has only the schema and the clocks.
    #[inline]
    pub(super) fn engine(self, node: &'a Node) -> &'a Engine {
        if let Self::Shard(shard) = self { &shard.engine } else { &node.engine }
    }
}

/// Everything that one run of a statement depends on, other than its bound values.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub node: &'a Node,
    pub reach: Reach<'a>,
    pub schema: &'a Schema,
    pub caller: &'a Caller,
    /// The time of the statement. It is read once, so all its parts agree on what has expired.
    pub now: UnixMicros,
    /// The time that the request asked to have expiry judged by, in place of `now`.
    pub stated_now: Option<UnixSeconds>,
    pub budget: Budget<'a>,
    /// The work that expressions have done since the budget was last checked.
    pub steps: &'a Cell<u64>,
}

impl<'a> Context<'a> {
    /// See [`Reach::engine`]. Rows are read and written through [`shards`](super::shards).
    #[inline]
    pub(super) fn engine(&self) -> &'a Engine {
        self.reach.engine(self.node)
    }

    /// The cluster, unless the rows in reach are all in one engine.
    #[inline]
    pub(super) fn cluster(&self) -> Option<&'a Arc<Cluster>> {
        if let Reach::Cluster { cluster, .. } = self.reach { Some(cluster) } else { None }
    }

    /// Does work that has no effect if a shard has no owner, and then again until it has one.
    #[inline]
    pub fn waiting_for_owners<T>(&self, work: &mut dyn FnMut() -> Result<T>) -> Result<T> {
        match self.cluster() {
            None => work(),
            Some(cluster) => cluster.waiting_for_owners(self.budget, work),
        }
    }

    /// For work that takes as long as its table is large.
    pub(super) fn without_deadline(&self) -> Self {
        Self { budget: Budget { deadline: None, ..self.budget }, ..*self }
    }

    /// The time from which the TTLs of a write count, and by which a read judges what has expired.
    #[inline]
    pub(super) fn expiry_time(&self) -> UnixSeconds {
        self.stated_now.unwrap_or(self.now.seconds())
    }

    /// A write time that is later than every one given out before.
    #[inline]
    pub(super) fn next_write_time(&self) -> WriteTime {
        self.node.engine.next_write_time(self.now)
    }

    /// Charges work that is about to be done to the budget, and fails if the budget has run out.
    #[inline]
    pub(super) fn charge(&self, steps: u64) -> Result<()> {
        self.budget.charge(self.steps, steps)
    }

    /// Refuses a caller whose role was dropped or may no longer log in. The id is compared too, because a new
    /// role may have taken the name.
    #[inline]
    pub fn check_caller(&self) -> Result<()> {
        let Some(name) = self.caller.role.get() else { return Ok(()) };
        match self.schema.roles.0.get(name) {
            Some(role) if role.login && self.caller.role_id.get() == Some(&role.id) => Ok(()),
            _ => Err(unauthorized(format_args!("role {name} was dropped, or may no longer log in"))),
        }
    }

    /// Fails with `would_block` unless this thread may block. The server then runs the request again on a
    /// thread that may. Call this before work that waits or takes long, and before anything has been changed.
    pub(super) fn require_blocking(&self) -> Result<()> {
        if self.budget.may_block { Ok(()) } else { Err(error::would_block()) }
    }

    pub(super) fn is_superuser(&self) -> bool {
        self.caller.role.get().is_none_or(|role| self.schema.roles.is_superuser(role))
    }

    /// The clients that the caller may see and whose statements it may stop: those of its role, or all for a superuser.
    pub(super) fn visible_clients(&self) -> Vec<Arc<Caller>> {
        let mut clients = self.node.activity.clients();
        if !self.is_superuser() {
            clients.retain(|client| client.role_id.get() == self.caller.role_id.get());
        }
        clients
    }

    pub(super) fn may(&self, permission: Permission, resource: &Resource) -> bool {
        self.caller.role.get().is_none_or(|role| self.schema.roles.allows(role, permission, resource))
    }

    pub(super) fn require(&self, permission: Permission, resource: &Resource) -> Result<()> {
        if self.may(permission, resource) {
            return Ok(());
        }
        let role = self.caller.role.get().map_or("", String::as_str);
        Err(unauthorized(format_args!(
            "role {role} lacks {} on {resource}; ask for a GRANT",
            permission.name()
        )))
    }

    pub(super) fn require_superuser(&self, action: &str) -> Result<()> {
        if self.is_superuser() {
            Ok(())
        } else {
            Err(unauthorized(format_args!("only a superuser may {action}")))
        }
    }
}

pub(super) fn unauthorized(message: impl std::fmt::Display) -> error::Error {
    error::new(ErrorKind::Unauthorized, message)
}
