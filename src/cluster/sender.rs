//! The thread that sends the logs of a node's shards to Kafka, and tells the other nodes which shards those are.
//!
//! A record costs Kafka as much as hundreds of rows do, and the records that arrive together share their replication. So
//! all shards send together, in *waves*. After a wave of many writes, the thread waits as long again, but only
//! briefly, for their clients to send the next ones. A lone writer never waits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_utils::sync::Parker;

use super::Cluster;
use super::control::Notice;
use super::members::Member;

const TICK: Duration = Duration::from_millis(50);
/// A notice of the node's shards that has not come back in this time is sent again.
const ANNOUNCE_AGAIN: Duration = Duration::from_secs(5);
/// A slow broker holds up the shards of the others for at most this long.
const WAVE_TIME_MAX: Duration = Duration::from_millis(100);
const LINGER_MAX: Duration = Duration::from_millis(10);
/// A wave of fewer entries is not lingered after.
const MANY_ENTRIES: usize = 16;

pub fn send_logs(cluster: &Cluster, parker: &Parker, is_stopping: &AtomicBool) {
    let (mut ticked, mut announced) = (Instant::now(), None);
    while !is_stopping.load(Ordering::SeqCst) {
        if send_wave(cluster, parker) == 0 {
            parker.park_timeout(TICK);
        }
        if ticked.elapsed() >= TICK {
            cluster.open_shards().for_each(|shard| shard.log.expire_waiters());
            announce(cluster, &mut announced);
            ticked = Instant::now();
        }
    }
}

/// Returns when the next wave should go, with the number of shards that have sent.
fn send_wave(cluster: &Cluster, parker: &Parker) -> usize {
    let (began, mut wave) = (Instant::now(), Vec::from_iter(cluster.open_shards()));
    let mut sent = 0;
    wave.retain(|shard| shard.send(cluster).inspect(|entries| sent += entries).is_some());
    if sent < MANY_ENTRIES {
        return wave.len();
    }
    while wave.iter().any(|shard| shard.log.is_sending()) && began.elapsed() < WAVE_TIME_MAX {
        parker.park_deadline(began + WAVE_TIME_MAX);
    }
    std::thread::sleep(began.elapsed().min(LINGER_MAX));
    wave.len()
}

/// Tells the other nodes which shards this one has, if that has changed or they have not heard it.
fn announce(cluster: &Cluster, announced: &mut Option<(Member, Instant)>) {
    let Some((own, _)) = cluster.joined.get() else { return };
    let shards = cluster.open_shards().map(|shard| (shard.id(), shard.log.epoch.0)).collect();
    let (member, members) = (Member { shards, ..own.clone() }, cluster.members());
    let is_unheard = || {
        cluster
            .open_shards()
            .any(|shard| shard.log.has_lease() && members.owner(shard.id()) != Some(own.address))
    };
    if announced
        .as_ref()
        .is_none_or(|(last, at)| *last != member || (at.elapsed() >= ANNOUNCE_AGAIN && is_unheard()))
    {
        cluster.control.post(&Notice::Member(member.clone()));
        *announced = Some((member, Instant::now()));
    }
}
