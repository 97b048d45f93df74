//! What all sessions share: the engine, the settings and the cache of prepared statements.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::Settings;
use super::prepared::Statements;
use super::rollup_worker::RollupWorker;
use crate::cluster::{Cluster, ClusterOptions, Incoming, Participant};
use crate::env::Env;
use crate::error::Result;
use crate::query::{self, Node, StreamStatus};
use crate::query::{NextWrite, Receipt};
use crate::storage::{Batch, Budget, LogPosition, Pace};
use crate::storage::{Engine, EngineOptions, QueryMemory};
use crate::{env, error};

pub struct Store {
    // This is dropped first, so that the store is closed by the time that its last user has dropped it.
    _rollup_worker: Option<RollupWorker>,
    participant: Option<Participant>,
    pub(super) node: Arc<Node>,
    pub(super) statements: Statements,
}

impl Store {
    pub(super) fn open(
        directory: &Path,
        env: Env,
        options: EngineOptions,
        settings: Settings,
    ) -> Result<Self> {
        let has_threads = options.background;
        let node = Node::new(Engine::open(env, directory, options)?.into(), None, settings);
        Self::start(node, None, has_threads)
    }

    pub(super) fn open_in_cluster(
        directory: &Path,
        env: Env,
        options: EngineOptions,
        settings: Settings,
        cluster: &ClusterOptions,
    ) -> Result<Self> {
        let has_threads = options.background;
        let (participant, home) =
            Participant::connect(env, directory, options, cluster, settings.query_timeout)?;
        Self::start(
            Node::new(home, Some(participant.cluster.clone()), settings),
            Some(participant),
            has_threads,
        )
    }

    fn start(node: Node, participant: Option<Participant>, has_threads: bool) -> Result<Self> {
        let node = Arc::new(node);
        let worker = (has_threads && node.engine.is_writable()).then(|| RollupWorker::start(node.clone()));
        Ok(Self { _rollup_worker: worker.transpose()?, participant, node, statements: Statements::default() })
    }

    /// The node's part in its cluster, if it is in one.
    pub fn participant(&self) -> Option<&Participant> {
        self.participant.as_ref()
    }

    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.node.cluster.as_ref()
    }

    /// Runs the part of a statement that another node has sent, and answers it.
    pub fn answer_peer(&self, revision: u64, message: &Bytes, call: Incoming, pace: &dyn Pace) {
        query::answer_peer(&self.node, revision, message, call, pace);
    }

    /// Writes a batch. In a cluster it is not atomic, and is durable on return. Otherwise it is once the commit log has
    /// come to the position that this returns.
    pub fn write(&self, batch: &Batch) -> Result<LogPosition> {
        let Some(cluster) = self.cluster() else { return self.engine().write(batch, Budget::UNLIMITED) };
        let replication =
            cluster.write(batch, false, Budget::UNLIMITED, |bytes| self.memory().charge_buffers(bytes))?;
        self.wait(Receipt::Replicating(replication)).map(|()| LogPosition(0))
    }

    /// Blocks until a write is durable.
    #[inline]
    pub fn wait(&self, receipt: Receipt) -> Result<()> {
        self.node.wait(receipt)
    }

    /// Like [`Self::wait`], but does not block its thread.
    pub async fn durable(&self, receipt: Receipt) -> Result<()> {
        match receipt {
            Receipt::Logged(position) => self.engine().durable(position).await,
            Receipt::Replicating(replication) => replication.await,
        }
    }

    /// Returns when a tail may have more to give.
    pub async fn next_write(&self, next: &NextWrite) -> Result<()> {
        match (next, self.cluster()) {
            (NextWrite::Logged(next), _) => self.engine().next_write(next).await,
            (NextWrite::InShards(awaited), cluster) => {
                cluster.ok_or_else(error::bug)?.next_write(awaited).await;
                Ok(())
            }
        }
    }

    /// Like [`Self::next_write`], but blocks, and for no longer than `timeout`.
    pub fn wait_for_write(&self, next: &NextWrite, timeout: Duration) -> Result<()> {
        env::block_on(self.next_write(next), timeout).unwrap_or(Ok(()))
    }

    /// Whether a write would have to wait for a flush, or for the bucket of a cluster.
    pub fn is_behind(&self) -> bool {
        self.cluster().map_or_else(|| self.engine().is_behind(), |cluster| cluster.is_behind())
    }

    /// Does one round of the work on rollups on the caller's thread, and returns whether more is left.
    pub fn work_on_rollups(&self) -> bool {
        query::work_on_rollups(&self.node)
    }

    /// Returns when all rollups reflect the writes that came before the call.
    pub fn catch_up_rollups(&self) -> Result<()> {
        query::catch_up_rollups(&self.node)
    }

    /// In a cluster this is the home engine, which has the schema and the clocks, and no rows.
    pub fn engine(&self) -> &Engine {
        &self.node.engine
    }

    pub fn memory(&self) -> &Arc<QueryMemory> {
        &self.node.memory
    }

    pub fn settings(&self) -> &Settings {
        &self.node.settings
    }

    pub fn streams(&self) -> &Mutex<Vec<Arc<Mutex<StreamStatus>>>> {
        &self.node.streams
    }

    /// Whether any role can log in.
    pub fn has_login(&self) -> bool {
        self.engine().schema().roles.has_login()
    }

    pub fn requires_login(&self) -> bool {
        self.engine().requires_login()
    }

    pub fn set_requires_login(&self, is_required: bool) -> Result<()> {
        self.node.alter_schema(|schema| {
            schema.requires_login = is_required;
            Ok(())
        })
    }

    /// Creates the superuser, unless a role of that name exists.
    pub fn ensure_superuser(&self, name: &str, password: &str) -> Result<()> {
        query::ensure_superuser(&self.node, name, password)
    }
}
