//! The thread that sends the logs of a node's shards to Kafka, and tells the other nodes which shards those are.
//!
//! A record costs Kafka as much as hundreds of rows do, and the records that arrive together share their replication. So
//! all shards send together, in *waves*. A wave of many writes is also answered together, so that a connection sends all
//! its answers at once. The thread then waits as long again, but only briefly, for the clients to send their next writes.
//! A lone writer never waits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crossbeam_utils::sync::Parker;

use super::Cluster;
use super::control::Notice;
use super::members::Member;
use super::ring::ShardId;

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
        // Without records the leases end, so a node whose roles may be out of date serves nothing.
        if !cluster.control.is_followed() || send_wave(cluster) == 0 {
            parker.park_timeout(TICK);
        }
        if ticked.elapsed() >= TICK {
            cluster.open_shards().for_each(|shard| shard.log.expire_waiters());
            announce(cluster, &mut announced);
            cluster.pauses.lock().tick(Instant::now());
            ticked = Instant::now();
        }
    }
}

/// Returns when the next wave should go, with the number of shards that have sent.
fn send_wave(cluster: &Cluster) -> usize {
    let (began, mut wave) = (Instant::now(), Vec::from_iter(cluster.open_shards()));
    let mut sent = 0;
    wave.retain(|shard| shard.send(cluster).inspect(|entries| sent += entries).is_some());
    if sent < MANY_ENTRIES {
        return wave.len();
    }
    let (ticket, all_dropped) = mpsc::channel();
    wave.iter().for_each(|shard| shard.log.join_wave(&ticket));
    drop(ticket);
    let _ = all_dropped.recv_timeout(WAVE_TIME_MAX);
    wave.iter().for_each(|shard| shard.log.end_wave());
    std::thread::sleep(began.elapsed().min(LINGER_MAX));
    wave.len()
}

/// Tells the other nodes which shards this one has, if that has changed or they have not heard it.
fn announce(cluster: &Cluster, announced: &mut Option<(Vec<(ShardId, u64)>, Instant)>) {
    let Some((own, _)) = cluster.joined.get() else { return };
    let shards = Vec::from_iter(cluster.open_shards().map(|shard| (shard.id(), shard.log.epoch.0)));
    let members = cluster.members();
    let is_unheard = || {
        cluster
            .open_shards()
            .any(|shard| shard.log.has_lease() && members.owner(shard.id()) != Some(own.address))
    };
    if announced
        .as_ref()
        .is_none_or(|(last, at)| *last != shards || (at.elapsed() >= ANNOUNCE_AGAIN && is_unheard()))
    {
        cluster.control.post(&Notice::Member(Member { shards: shards.clone(), ..own.clone() }));
        *announced = Some((shards, Instant::now()));
    }
}
