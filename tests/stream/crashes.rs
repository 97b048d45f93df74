//! Power loss, disk errors and replays change no cell.

use std::time::Duration;

use lastn::Result;
use lastn::unstable::env::Fault;
use lastn::unstable::session;

use crate::harness::{Broker, Rig};

/// Each event is a row, and overwrites its key's statics. Keys stay in one partition, as Kafka keeps them.
const LAYOUT: &str = r#"(k int, "_partition" int, "_offset" bigint, n int, latest list<int> STATIC,
    PRIMARY KEY (k, "_partition", "_offset")) WITH default_time_to_live = 86400"#;
const EVENTS: i32 = 60;

fn fill(broker: &Broker) {
    let mut random = fastrand::Rng::with_seed(1);
    for n in 0..EVENTS {
        let k = random.i32(0..6);
        let event = format!(r#"{{"k": {k}, "n": {n}, "latest": [{n}, {k}]}}"#);
        broker.send(k % 3, random.i64(-3..3) * 1000, if n % 7 == 0 { &event[1..] } else { &event });
    }
}

fn filled() -> Rig {
    let rig = Rig::new(LAYOUT);
    fill(&rig.broker);
    rig
}

fn contents(rig: &Rig) -> [Vec<String>; 2] {
    let rows = r#"SELECT k, "_offset", n, writetime(n), ttl(n), latest, writetime(latest) FROM ks.t"#;
    let letters = "SELECT partition, offset, reason, writetime(reason) FROM lastn_streams.dead_letters \
                   WHERE stream = 's'";
    [rig.rows(rows), rig.rows(letters)]
}

/// Flushes the rows' table alone now and then, so that it gets ahead of the offsets' table.
fn ingest(rig: &Rig, seed: u64) -> Result<()> {
    let (mut pump, engine) = (rig.pump(seed)?, session::store(&rig.database).engine());
    for round in 1.. {
        let events = pump.transfer(Duration::ZERO)?;
        if round % 3 == 0 {
            pump.commit()?;
        }
        if round % 7 == 0 {
            engine.flush(engine.schema().keyspaces["ks"].tables["t"].id)?;
        }
        if events == 0 {
            break;
        }
    }
    pump.commit().and_then(|()| pump.commit())
}

/// The offsets say exactly which events are stored, and Kafka has been told no more than that.
fn assert_consistent(rig: &Rig, step: u64) {
    let schema = session::store(&rig.database).engine().schema();
    if schema.keyspaces.get("lastn_streams").is_none_or(|keyspace| keyspace.tables.len() < 2) {
        assert_eq!((rig.rows("SELECT * FROM ks.t"), rig.broker.committed()), (vec![], vec![]));
        return;
    }
    for partition in 0..3 {
        let numbers = |query: &str| rig.rows(query).into_iter().map(|it| it.parse::<i64>().unwrap());
        let ours = format!("WHERE stream = 's' AND topic = 'in' AND partition = {partition}");
        let next = numbers(&format!("SELECT next_offset FROM lastn_streams.offsets {ours}")).sum();
        let rows = format!(r#"SELECT "_offset" FROM ks.t WHERE "_partition" = {partition} ALLOW FILTERING"#);
        let mut held: Vec<_> = numbers(&rows).collect();
        held.extend(numbers(&format!("SELECT offset FROM lastn_streams.dead_letters {ours}")));
        held.sort();
        assert_eq!(held, Vec::from_iter(0..next), "step {step}");
        assert!(rig.broker.0.borrow().committed.get(&partition).is_none_or(|it| *it <= next), "step {step}");
    }
}

fn reference() -> Rig {
    let rig = filled();
    ingest(&rig, u64::MAX).unwrap();
    assert_eq!(contents(&rig).map(|rows| rows.len()), [51, 9]);
    assert_eq!(rig.broker.committed().iter().map(|(_, next)| next).sum::<i64>(), i64::from(EVENTS));
    rig
}

#[test]
fn a_power_loss_at_any_step_loses_and_repeats_nothing() {
    let later = Duration::from_secs(1000);
    let reference = reference();
    reference.clock.advance(later);
    let expected = contents(&reference);
    for step in 0.. {
        let rig = filled();
        rig.disk.set_fault(Fault::PowerLossAt(rig.disk.steps() + step));
        if ingest(&rig, 0).is_ok() {
            assert!(step > 30, "only {step} steps");
            break;
        }
        for seed in 4 * step..4 * step + 4 {
            let rig = rig.after_power_loss(seed);
            assert_consistent(&rig, step);
        }
        let rig = rig.after_power_loss(step);
        rig.clock.advance(later);
        ingest(&rig, step).unwrap();
        assert_eq!(contents(&rig), expected, "step {step}");
    }
}

#[test]
fn a_stream_goes_on_after_a_full_disk() {
    let rig = filled();
    rig.pump(0).unwrap().transfer(Duration::ZERO).unwrap();
    rig.disk.set_fault(Fault::Full);
    assert!(ingest(&rig, 1).is_err());
    assert_consistent(&rig, 0);
    rig.disk.set_fault(Fault::None);
    ingest(&rig, 2).unwrap();
    assert_eq!(contents(&rig), contents(&reference()));
}

#[test]
fn a_replay_changes_nothing_and_undoes_no_deletion() {
    let rig = reference();
    rig.clock.advance(Duration::from_secs(1000));
    rig.rows("DELETE FROM ks.t WHERE k = 2");
    let before = contents(&rig);
    rig.rows("TRUNCATE lastn_streams.offsets");
    ingest(&rig, 5).unwrap();
    assert_eq!(rig.rows("SELECT events, dead_letters FROM system_views.streams"), ["102,18"]);
    assert_eq!(contents(&rig), before);
}
