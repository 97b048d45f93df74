//! What every part of the engine works with: the disk, the clocks, the options and the store of files.

use std::sync::{Arc, OnceLock};

use super::EngineOptions;
use super::data_directory::DirectoryLock;
use crate::env::{Env, UnixSeconds};
use crate::error::{Error, Result};
use crate::storage::compaction::CompactionContext;
use crate::storage::files::FileStore;
use crate::storage::horizon::Horizon;
use crate::storage::view::TableView;

pub struct Resources {
    pub env: Env,
    pub options: EngineOptions,
    pub store: Arc<FileStore>,
    pub horizon: Horizon,
    pub is_backup: bool,
    pub host_id: [u8; 16],
    /// Why nothing may be changed: this is a backup, a follower, or a writer that has been fenced.
    read_only_reason: OnceLock<Error>,
    /// Every part holds the resources, so the directory stays locked until the last part has closed its files.
    _lock: DirectoryLock,
}

impl Resources {
    pub fn new(
        env: Env,
        options: EngineOptions,
        store: Arc<FileStore>,
        horizon: Horizon,
        is_backup: bool,
        host_id: [u8; 16],
        lock: DirectoryLock,
    ) -> Self {
        Self {
            env,
            options,
            store,
            horizon,
            is_backup,
            host_id,
            read_only_reason: OnceLock::new(),
            _lock: lock,
        }
    }

    pub fn is_shard(&self) -> bool {
        self.options.archive.as_ref().is_some_and(|archive| archive.shard.is_some())
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.read_only_reason.get().cloned().map_or(Ok(()), Err)
    }

    /// Refuses every change from now on. The first reason that is given stands.
    pub fn make_read_only(&self, reason: Error) {
        self.read_only_reason.get_or_init(|| reason);
    }

    /// The table's data that is dead by this time may be removed for good. It is the horizon, unless a rollup has
    /// yet to count what has expired.
    pub fn removal_time(&self, view: &TableView) -> UnixSeconds {
        let horizon = self.horizon.read().horizon.seconds();
        view.released.map_or(horizon, |released| horizon.min(released.expired_through))
    }

    pub fn compaction_context(&self, view: &TableView) -> CompactionContext<'_> {
        let now = self.removal_time(view);
        CompactionContext { store: &self.store, layout: view.layout.clone(), sizes: self.options.sizes, now }
    }
}
