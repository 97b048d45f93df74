//! Pipelining, events, and when an answer may leave.

use std::collections::HashMap;
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lastn::ErrorKind;
use lastn::unstable::client::*;
use lastn::unstable::env::{BootId, Clock, Env, Fault, SimDisk, SystemClock, UnixMicros};
use lastn::unstable::session::{Change, SchemaChange, Target};

use crate::fixture::*;

#[test]
fn pipelined_answers_match_their_requests() {
    // Far more requests than may be in flight: the rest must wait, not fail.
    let server = serve(|config| config.limits.requests_in_flight = 8);
    let mut connection = connect(&server);
    let insert = connection.prepare("INSERT INTO k.t (p, t) VALUES (?, ?)").unwrap();
    let select = connection.prepare("SELECT t FROM k.t WHERE p = ? LIMIT ?").unwrap();
    for (statement, flushed) in [(&insert, false), (&select, false), (&select, true)] {
        if flushed {
            connection.run("FLUSH k.t").unwrap();
        }
        let mut sent = HashMap::new();
        for number in 1..=2000i32 {
            let values = ValueBuffer::of(&[&number.to_be_bytes()[..]; 2]);
            let command = Command::Run(StatementRef::Id(&statement.id), Parameters::with(values.values()));
            sent.insert(connection.send(&command).unwrap(), i64::from(number));
        }
        while connection.in_flight() > 0 {
            let (stream, answer) = connection.receive().unwrap();
            let expected = sent.remove(&stream).filter(|_| statement.id == select.id);
            assert_eq!(integers(&answer.into_reply().unwrap()), expected.as_slice());
        }
    }
}

#[test]
fn a_client_that_has_sent_its_last_still_gets_its_answers() {
    let server = serve(|_| {});
    let mut socket = Socket::started(&server);
    socket.send_bytes(&frame(1, &query("INSERT INTO k.t (p, t) VALUES (1, 1)")));
    socket.send_bytes(&frame(2, &query("FLUSH k.t")));
    socket.0.shutdown(Shutdown::Write).unwrap();
    for _ in 0..2 {
        socket.receive().1.into_reply().unwrap();
    }
    socket.assert_closed();
}

#[test]
fn schema_changes_reach_those_who_registered() {
    let server = serve(|_| {});
    let (mut watcher, mut bystander) = (connect(&server), Socket::started(&server));
    watcher.call(&Command::Register(vec!["STATUS_CHANGE", "SCHEMA_CHANGE"])).unwrap();
    let mut author = connect(&server);
    for (text, change, target) in [
        ("CREATE TYPE k.u (a int)", Change::Created, Target::Type("u".into())),
        ("ALTER TABLE k.t ADD w int", Change::Updated, Target::Table("t".into())),
        ("DROP TYPE k.u", Change::Dropped, Target::Type("u".into())),
    ] {
        author.run(text).unwrap();
        assert_eq!(watcher.next_event().unwrap(), SchemaChange { change, keyspace: "k".into(), target });
    }
    bystander.assert_works();
}

/// Killing a process cannot show this, since the page cache survives.
#[test]
fn an_acknowledged_write_survives_a_power_cut() {
    for seed in 0..10 {
        let disk = SimDisk::default();
        let server = serve_database(&open(on_disk(&disk)), |_| {});
        let mut connection = connect(&server);
        let (mut acknowledged, mut refused) = (Vec::new(), 0);
        for round in 0..20 {
            if round == 1 {
                disk.set_fault(Fault::PowerLossAt(disk.steps() + seed));
            }
            let mut insert = |t: i64| {
                (connection.send(&query(&format!("INSERT INTO k.t (p, t) VALUES (1, {t})"))).unwrap(), t)
            };
            let sent: HashMap<_, _> = (0..5).map(|index| insert(round * 5 + index)).collect();
            while connection.in_flight() > 0 {
                match connection.receive().unwrap() {
                    (stream, Answer::Result(_)) => acknowledged.push(sent[&stream]),
                    _ => refused += 1,
                }
            }
        }
        assert!(refused > 0 && !acknowledged.is_empty());
        let restarted = serve_database(&open(on_disk(&disk.after_power_loss(seed))), |_| {});
        let found = integers(&connect(&restarted).run("SELECT t FROM k.t").unwrap());
        assert!(acknowledged.iter().all(|t| found.contains(t)), "seed {seed}");
    }
}

/// Once armed, panics on the server's own threads.
#[derive(Default)]
struct BrokenClock(AtomicBool);

impl Clock for BrokenClock {
    fn now(&self) -> UnixMicros {
        let in_request = matches!(std::thread::current().name(), Some("lastn-server" | "lastn-pool"));
        assert!(!(in_request && self.0.load(Ordering::SeqCst)), "a panic that the test asked for");
        SystemClock.now()
    }

    fn since_boot(&self) -> Duration {
        SystemClock.since_boot()
    }

    fn boot_id(&self) -> BootId {
        SystemClock.boot_id()
    }
}

#[test]
fn a_panic_fails_only_its_request() {
    let clock = Arc::new(BrokenClock::default());
    let server = serve_database(&open(Env { clock: clock.clone(), ..on_disk(&SimDisk::default()) }), |_| {});
    let mut connection = connect(&server);
    clock.0.store(true, Ordering::SeqCst);
    // The second is long enough to run on the pool.
    for padding in [0, 100_000] {
        let insert = format!("INSERT INTO k.t (p, t) VALUES (1, 1){}", " ".repeat(padding));
        assert_eq!(connection.run(&insert).unwrap_err().kind(), ErrorKind::Internal);
    }
    clock.0.store(false, Ordering::SeqCst);
    connection.run("INSERT INTO k.t (p, t) VALUES (1, 2)").unwrap();
    assert_eq!(integers(&connection.run("SELECT t FROM k.t").unwrap()), [2]);
}

#[test]
fn an_interrupted_call_fails_at_once() {
    let server = serve(|_| {});
    let mut connection = connect(&server);
    let interrupter = connection.interrupter();
    let waiter = std::thread::spawn(move || connection.next_event());
    interrupter.interrupt();
    assert_eq!(waiter.join().unwrap().unwrap_err().kind(), ErrorKind::Io);
}
