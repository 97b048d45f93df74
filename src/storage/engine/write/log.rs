//! The engine's log: the commit log on its own disk, or the replicated log of a shard.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::storage::batch::Change;
use crate::storage::commitlog::CommitLog;
use crate::storage::{Budget, LogPosition, ReplicatedLog, VisitBatch};

#[expect(clippy::large_enum_variant, reason = "an engine has one, and a box would cost each write a load")]
pub enum Log {
    Local(CommitLog),
    Replicated(Arc<dyn ReplicatedLog>),
}

impl Log {
    pub fn local(&self) -> Option<&CommitLog> {
        if let Self::Local(log) = self { Some(log) } else { None }
    }

    pub fn replicated(&self) -> Option<&dyn ReplicatedLog> {
        if let Self::Replicated(log) = self { Some(&**log) } else { None }
    }

    /// See [`CommitLog::append`].
    #[inline]
    pub fn append(
        &self,
        (batch, changes): (&[u8], &[Change]),
        may_block: bool,
        appended: impl Fn(Range<u64>),
    ) -> Result<Option<(u64, LogPosition)>> {
        match self {
            Self::Local(log) => log.append(batch, may_block, appended),
            Self::Replicated(log) => {
                let extent = log.append(batch, &mut changes.iter().map(|change| change.token), &appended)?;
                Ok(Some((extent.start, LogPosition(extent.end))))
            }
        }
    }

    pub fn end(&self) -> LogPosition {
        match self {
            Self::Local(log) => log.end(),
            Self::Replicated(log) => LogPosition(log.end()),
        }
    }

    pub fn synced(&self) -> LogPosition {
        match self {
            Self::Local(log) => log.synced(),
            Self::Replicated(log) => LogPosition(log.synced()),
        }
    }

    pub fn sync(&self, position: LogPosition) -> Result<()> {
        match self {
            Self::Local(log) => log.sync(position),
            Self::Replicated(log) => log.sync(position.0),
        }
    }

    pub fn read(&self, range: Range<u64>, budget: Budget, visit: VisitBatch) -> Result<ControlFlow<()>> {
        match self {
            Self::Local(log) => log.read(range, budget, visit),
            Self::Replicated(log) => log.read(range, visit),
        }
    }

    /// What it takes of the local disk.
    pub fn bytes(&self) -> u64 {
        self.local().map_or(0, CommitLog::bytes)
    }

    pub fn failure(&self) -> Option<Error> {
        self.local()?.failure()
    }
}
