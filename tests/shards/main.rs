//! A seeded simulation of the nodes of one shard, with its log and its bucket.
//!
//! [`world`] has the time, the clients and the faults, and [`link`] the log and the bucket as a machine sees them.
//! [`node`] runs the real shard, with its engine and its publications. [`history`] judges what the clients saw.

#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../engine/harness.rs"]
mod harness;
mod history;
mod link;
mod node;
mod world;

use std::collections::BTreeMap;
use std::thread;

use world::{Sabotage, World};

#[test]
fn no_acknowledged_write_is_lost_and_each_partition_is_linearizable() {
    let (seeds, lanes) = (harness::seeds(300), thread::available_parallelism().map_or(1, usize::from));
    let seen = parking_lot::Mutex::new(BTreeMap::<_, u64>::new());
    let run = |seed| {
        let (history, counts) = World::run(seed, None);
        history.check().unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        counts.into_iter().for_each(|(what, count)| *seen.lock().entry(what).or_default() += count);
    };
    thread::scope(|scope| {
        for own in (0..lanes).map(|lane| seeds.clone().skip(lane).step_by(lanes)) {
            scope.spawn(|| own.for_each(run));
        }
    });
    let seen = seen.into_inner();
    println!("{seen:#?}");
    for what in world::WORTH_SEEING {
        let times = seen.get(what).copied().unwrap_or(0);
        assert!(times >= (seeds.end - seeds.start) / 20, "too few histories had: {what}");
    }
}

fn is_caught(sabotage: Sabotage, complaint: &str) -> bool {
    (0..2000).any(|seed| World::run(seed, Some(sabotage)).0.check().is_err_and(|it| it.contains(complaint)))
}

#[test]
fn without_fencing_acknowledged_writes_are_lost() {
    assert!(is_caught(Sabotage::HiddenClaims, "is lost"));
}

#[test]
fn without_the_lease_or_the_wait_for_it_reads_are_stale() {
    assert!(is_caught(Sabotage::EndlessLease, "had ended before"));
    assert!(is_caught(Sabotage::NoWait, "had ended before"));
}

#[test]
fn a_read_that_does_not_wait_for_confirmation_sees_writes_that_do_not_last() {
    assert!(is_caught(Sabotage::HastyReads, "did not last"));
}

#[test]
fn a_log_that_is_trimmed_before_its_publication_loses_writes() {
    assert!(is_caught(Sabotage::EarlyTrim, "cannot be recovered"));
}
