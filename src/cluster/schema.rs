//! Changes the schema of a cluster, and keeps that of each engine in step with the control topic.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::Cluster;
use super::control::Notice;
use super::errors::given_up;
use super::errors::{in_doubt, no_owner};
use super::request::Ask;
use super::shard::Surroundings;
use crate::env::{self, UnixMicros};
use crate::error::{self, Result};
use crate::schema::Schema;

/// How long a change waits for the other nodes to have it. One that is later takes it before it answers them again.
const AGREEMENT_WAIT: Duration = Duration::from_secs(1);

impl Cluster {
    /// Like `Engine::alter_schema`, but `change` runs again if another node's change comes first.
    pub fn alter_schema<T>(&self, mut change: impl FnMut(&mut Schema) -> Result<T>) -> Result<T> {
        let late = || in_doubt("Kafka has not confirmed a change of schema in time");
        let altering = self.altering.try_lock_for(2 * self.patience()).ok_or_else(late)?;
        // A change that finds nothing to do posts nothing, so nothing else would show that this schema is out of date.
        if !self.control.is_current(self.patience()) {
            return Err(given_up(schema_is_late()));
        }
        let (outcome, revision) = loop {
            let before = self.home.schema();
            let mut schema = Schema::clone(&before);
            let outcome = change(&mut schema)?;
            if schema == *before {
                return Ok(outcome);
            }
            schema.revision += 1;
            let notice =
                Notice::Schema { from_revision: before.revision, edits: schema.edits_since(&before) };
            if self.control.propose(&notice, self.patience()).ok_or_else(late)? {
                break (outcome, schema.revision);
            }
            self.schema(schema.revision)?;
        };
        drop(altering);
        let members = self.members();
        let others = members.all().filter(|member| self.address().is_some_and(|own| own != member.address));
        let mut calls =
            Vec::from_iter(others.map(|member| self.call(member.address, revision, Ask::Nothing)));
        env::block_on(join_all(calls.iter_mut().map(|call| call.receive())), AGREEMENT_WAIT);
        Ok(outcome)
    }

    /// The schema that another node has planned a statement with.
    pub fn recent_schema(&self, revision: u64) -> Result<Arc<Schema>> {
        let outdated = || {
            error::new(
                error::ErrorKind::Overloaded,
                "the schema has changed too often; run the statement again",
            )
        };
        self.control.recent_schema(revision).ok_or_else(outdated)
    }

    /// Gives the schema to the shards first, so that a statement which is planned with it finds its tables there.
    pub(super) fn install_schema(&self, schema: &Schema) {
        let _installing = self.installing.lock();
        for shard in self.open_shards() {
            if let Err(failure) = shard.adopt_schema(schema) {
                shard.log.close(&format!("{} cannot take a new schema: {failure}", shard.id()));
            }
        }
        if let Err(failure) = self.home.adopt_schema(schema) {
            tracing::error!("this node cannot take a new schema: {failure}");
        }
    }

    /// Needs no runtime, and never ends by itself.
    pub(super) async fn has_revision(&self, revision: u64) {
        if self.home.schema().revision < revision {
            let _ = self.home.watch_schema().wait_for(|schema| schema.revision >= revision).await;
        }
    }
}

pub(super) fn schema_is_late() -> error::Error {
    no_owner("a node has not got the latest schema from Kafka")
}

impl Surroundings for Cluster {
    fn schema(&self, revision: u64) -> Result<Arc<Schema>> {
        env::block_on(self.has_revision(revision), self.patience()).ok_or_else(schema_is_late)?;
        Ok(self.home.schema())
    }

    fn time(&self) -> UnixMicros {
        UnixMicros(self.home.next_write_time(self.home.now()).0)
    }

    fn follow_time(&self, time: UnixMicros) {
        self.home.follow_write_time(time);
    }
}
