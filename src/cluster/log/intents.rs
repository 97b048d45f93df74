//! The batches for several shards that a shard's owner has promised to finish.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

/// A backup that has not renewed its hold for this long has ended.
pub const HOLD: Duration = Duration::from_secs(60);

/// Times are those of the boot clock.
#[derive(Default)]
pub struct Intents {
    /// By position.
    open: BTreeMap<u64, Bytes>,
    /// By the id of the backup. The shard's objects are kept while there is any.
    holds: BTreeMap<u128, Hold>,
}

#[derive(Default)]
struct Hold {
    until: Duration,
    /// The intents that have been finished since the backup began, until it takes them.
    collected: Option<Vec<Bytes>>,
}

impl Intents {
    pub fn add(&mut self, position: u64, batch: Bytes) {
        self.open.insert(position, batch);
    }

    pub fn finish(&mut self, position: u64, now: Duration) {
        if let Some(batch) = self.open.remove(&position) {
            let collections = self.holds(now).values_mut().flat_map(|hold| &mut hold.collected);
            collections.for_each(|all| all.push(batch.clone()));
        }
    }

    pub fn before(&self, position: u64) -> impl Iterator<Item = (u64, Bytes)> {
        self.open.range(..position).map(|(position, batch)| (*position, batch.clone()))
    }

    fn holds(&mut self, now: Duration) -> &mut BTreeMap<u128, Hold> {
        self.holds.retain(|_, hold| now < hold.until);
        &mut self.holds
    }

    pub fn is_held(&mut self, now: Duration) -> bool {
        !self.holds(now).is_empty()
    }

    /// Begins or renews a hold.
    pub fn hold(&mut self, backup: u128, begins_to_collect: bool, now: Duration) {
        let hold = self.holds(now).entry(backup).or_default();
        hold.until = now + HOLD;
        if begins_to_collect {
            hold.collected.get_or_insert_default();
        }
    }

    /// All that have been open at any time since the backup began.
    pub fn take_collected(&mut self, backup: u128, now: Duration) -> Option<Vec<Bytes>> {
        let finished = self.holds(now).get_mut(&backup)?.collected.take()?;
        Some(finished.into_iter().chain(self.open.values().cloned()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_that_has_failed_stops_collecting_although_another_goes_on() {
        let mut intents = Intents::default();
        intents.hold(1, true, Duration::ZERO);
        intents.hold(2, true, HOLD / 2);
        intents.hold(2, false, HOLD);
        [(0, "finished"), (1, "open")].into_iter().for_each(|(at, batch)| intents.add(at, batch.into()));
        intents.finish(0, HOLD);
        assert_eq!(intents.take_collected(1, HOLD), None);
        assert_eq!(intents.take_collected(2, HOLD).unwrap(), ["finished", "open"]);
        assert_eq!([HOLD, 2 * HOLD].map(|now| intents.is_held(now)), [true, false]);
    }
}
