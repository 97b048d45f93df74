//! A seeded simulation of the nodes of one shard, with its log and its bucket.
//!
//! [`world`] has the log, the bucket, the clients and the faults. [`node`] is a small store around the real
//! [`Owner`], and [`history`] judges what the clients saw.

mod history;
mod node;
mod world;

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use lastn::unstable::cluster::{Event, Offset, Owner, Replay};
use world::{Sabotage, World};

#[test]
fn no_acknowledged_write_is_lost_and_each_partition_is_linearizable() {
    let count = env::var("LASTN_SEEDS").map_or(500, |count| count.parse().unwrap());
    let only = env::var("LASTN_SEED").ok().map(|seed| seed.parse().unwrap());
    let mut seen = BTreeMap::<_, u64>::new();
    for seed in only.map_or(0..count, |seed| seed..seed + 1) {
        let (history, counts) = World::run(seed, None);
        history.check().unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        counts.into_iter().for_each(|(what, count)| *seen.entry(what).or_default() += count);
    }
    println!("{seen:#?}");
    for what in world::WORTH_SEEING.into_iter().filter(|_| only.is_none()) {
        assert!(seen.get(what).is_some_and(|times| *times >= count / 20), "too few histories had: {what}");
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
fn a_log_that_is_trimmed_before_its_publication_loses_writes() {
    assert!(is_caught(Sabotage::EarlyTrim, "cannot be recovered"));
}

#[test]
fn a_record_that_overtakes_another_is_replayed_once() {
    let (mut owner, now) = (Owner::claim(Replay::default(), 10), Duration::ZERO);
    owner.next_to_send(now);
    owner.acknowledge(Offset(0), now);
    let sequences = ["a", "b"].map(|write| owner.write(write.into(), now));
    let [a, b] = [(); 2].map(|()| owner.next_to_send(now).unwrap());
    // The log has a, b and a again, and acknowledges that second copy.
    [3, 2].into_iter().for_each(|offset| owner.acknowledge(Offset(offset), now));
    owner.fetched(Offset(1), a);
    owner.fetched(Offset(2), b);
    let events = Vec::from_iter(std::iter::from_fn(|| owner.next_event()));
    assert_eq!(sequences, [Some(0), Some(1)]);
    assert_eq!(
        events,
        [Event::Apply("a".into()), Event::Confirmed(0), Event::Apply("b".into()), Event::Confirmed(1)]
    );
    assert_eq!(owner.replay().next_offset(), Offset(4));
}
