//! The settings with which an engine is opened.

use crate::storage::{ArchiveOptions, Sizes};

/// When a write is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncMode {
    /// After an fsync, which the writes that arrive together share.
    Group,
    /// Once the operating system has the bytes. An fsync follows within a second or so.
    Periodic,
    /// Like `Periodic`, but the log is written through a memory mapping. That suits a caller who waits for each
    /// write, because such a write cannot share a system call with others.
    Mapped,
}

#[derive(Clone, Debug)]
pub struct EngineOptions {
    pub sync: SyncMode,
    /// The budget of all memtables together. Flushing starts at half of it, and writers wait when it is used up.
    pub memtable_bytes: usize,
    /// The budget of the cache of SSTable roots, index pages and decoded blocks.
    pub cache_bytes: usize,
    /// The most of the commit log that is kept for tails that have fallen behind.
    pub tail_log_bytes: u64,
    /// Whether threads flush and compact. Without them, [`Engine::maintain`](super::Engine::maintain) does.
    pub background: bool,
    /// Whether a tool opens the store, to look at it or to do one job. The engine then applies no retention and
    /// unlinks no expired file unless it is asked to.
    pub is_tool: bool,
    pub archive: Option<ArchiveOptions>,
    pub sizes: Sizes,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            sync: SyncMode::Group,
            memtable_bytes: 256 << 20,
            cache_bytes: 256 << 20,
            tail_log_bytes: 1 << 30,
            background: true,
            is_tool: false,
            archive: None,
            sizes: Sizes::default(),
        }
    }
}
