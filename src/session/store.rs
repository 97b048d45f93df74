//! What all sessions share: the engine, the settings and the cache of prepared statements.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Settings;
use super::prepared::Statements;
use super::rollup_worker::RollupWorker;
use crate::env::Env;
use crate::error::Result;
use crate::query::{self, Node, StreamStatus};
use crate::storage::{Engine, EngineOptions, QueryMemory};

pub struct Store {
    // This is dropped first, so that the store is closed by the time that its last user has dropped it.
    _rollup_worker: Option<RollupWorker>,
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
        let engine = Engine::open(env, directory, options)?;
        let node = Arc::new(Node::new(engine, settings));
        let worker = (has_threads && node.engine.is_writable()).then(|| RollupWorker::start(node.clone()));
        Ok(Self { _rollup_worker: worker.transpose()?, node, statements: Statements::default() })
    }

    /// Does one round of the work on rollups on the caller's thread, and returns whether more is left.
    pub fn work_on_rollups(&self) -> bool {
        query::work_on_rollups(&self.node)
    }

    /// Returns when all rollups reflect the writes that came before the call.
    pub fn catch_up_rollups(&self) -> Result<()> {
        query::catch_up_rollups(&self.node)
    }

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
        self.engine().alter_schema(|schema| {
            schema.requires_login = is_required;
            Ok(())
        })
    }

    /// Creates the superuser, unless a role of that name exists.
    pub fn ensure_superuser(&self, name: &str, password: &str) -> Result<()> {
        query::ensure_superuser(&self.node, name, password)
    }
}
