//! The batches for several shards that a shard's owner has promised to finish.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;

/// A backup that has not renewed its hold for this long has ended.
pub const HOLD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Intents {
    /// By position, each with the time from which somebody should try to finish it.
    open: BTreeMap<u64, (Bytes, Instant)>,
    /// Until when the shard's objects are kept for backups.
    held_until: Option<Instant>,
    /// For each backup that has yet to take them, the intents that have been finished since it began.
    collected: BTreeMap<u128, Vec<Bytes>>,
}

impl Intents {
    pub fn add(&mut self, position: u64, batch: Bytes, due_in: Duration) {
        self.open.insert(position, (batch, Instant::now() + due_in));
    }

    pub fn finish(&mut self, position: u64) {
        self.forget_ended_backups();
        if let Some((batch, _)) = self.open.remove(&position) {
            self.collected.values_mut().for_each(|all| all.push(batch.clone()));
        }
    }

    /// The intents before a position.
    pub fn before(&self, position: u64) -> Vec<(u64, Bytes)> {
        self.open.range(..position).map(|(position, (batch, _))| (*position, batch.clone())).collect()
    }

    /// Returns those before a position that are due, and puts their next try off.
    pub fn take_due(&mut self, position: u64, next_in: Duration) -> Vec<(u64, Bytes)> {
        let now = Instant::now();
        let due = self.open.range_mut(..position).filter(|(_, (_, due))| *due <= now);
        due.map(|(position, (batch, due))| {
            *due = now + next_in;
            (*position, batch.clone())
        })
        .collect()
    }

    pub fn is_held(&self) -> bool {
        self.held_until.is_some_and(|end| Instant::now() < end)
    }

    fn forget_ended_backups(&mut self) {
        if !self.collected.is_empty() && !self.is_held() {
            self.collected.clear();
        }
    }

    /// Begins or renews a hold.
    pub fn hold(&mut self, backup: Option<u128>) {
        self.forget_ended_backups();
        self.held_until = Some(Instant::now() + HOLD);
        backup.map(|id| self.collected.entry(id).or_default());
    }

    /// All that have been open at any time since the backup began.
    pub fn take_collected(&mut self, backup: u128) -> Option<Vec<Bytes>> {
        self.forget_ended_backups();
        let finished = self.collected.remove(&backup)?.into_iter();
        Some(finished.chain(self.open.values().map(|(batch, _)| batch.clone())).collect())
    }
}
