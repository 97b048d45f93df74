//! The library beside SQLite and RocksDB, on the fleet table.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use lastn::Value;

use crate::Plan;
use crate::peers::Embedded;
use crate::peers::library::Library;
use crate::peers::rocks::Rocks;
use crate::peers::sqlite::Sqlite;
use crate::report::{Goal, Section};
use crate::timing::in_process;
use crate::workload::{Answers, FLEET, Fleet, check};

struct Figures {
    insert_micros: f64,
    read_micros: f64,
    bytes_a_row: f64,
}

/// The inserts pay for the flush at their end, and for the background work that it brings.
fn measure_store(
    plan: &Plan,
    fleet: &Fleet,
    store: &mut impl Embedded,
    answers: &Answers,
) -> Result<Figures> {
    let readings: Vec<_> = (0..fleet.rows()).map(|number| fleet.reading(number)).collect();
    let started = Instant::now();
    readings.into_iter().try_for_each(|reading| store.insert(reading))?;
    store.flush()?;
    Ok(Figures {
        insert_micros: started.elapsed().as_secs_f64() * 1e6 / fleet.rows() as f64,
        read_micros: time_reads(plan, store, answers)?,
        bytes_a_row: store.bytes_on_disk()? as f64 / fleet.rows() as f64,
    })
}

pub fn time_reads(plan: &Plan, store: &mut impl Embedded, answers: &Answers) -> Result<f64> {
    in_process(plan.round(), |number| {
        let (key, expected) = answers.pick(number);
        let rows = store.latest_10(Value::into_rust(key.clone())?)?;
        check(number, expected, rows.len(), || Ok(rows))
    })
}

/// The operations a second of so many threads, each of which gives its microseconds an operation.
fn rate_on_threads(threads: u64, micros: impl Fn() -> Result<f64> + Sync) -> Result<f64> {
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(&micros)).collect();
        running.into_iter().map(|thread| Ok(1e6 / thread.join().expect("a thread panicked")?)).sum()
    })
}

/// Into a new store, until the last thread is done. Each thread has sensors of its own.
fn inserts_a_second(plan: &Plan, fleet: &Fleet, threads: usize) -> Result<f64> {
    let library = Library::create(plan)?;
    let share = |first| (first..fleet.rows()).step_by(threads).map(|number| fleet.reading(number)).collect();
    let shares: Vec<Vec<_>> = (0..threads as u64).map(share).collect();
    let started = Instant::now();
    thread::scope(|scope| {
        let start = |share: Vec<_>| {
            let mut session = library.another_session();
            scope.spawn(move || share.into_iter().try_for_each(|reading| session.insert(reading)))
        };
        let running: Vec<_> = shares.into_iter().map(start).collect();
        running.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })?;
    let rate = fleet.rows() as f64 / started.elapsed().as_secs_f64();
    ensure!(library.count()? == fleet.rows(), "rows are missing");
    Ok(rate)
}

pub fn measure(plan: &Plan) -> Result<Section> {
    let fleet = Fleet { hours: if plan.short { 10 } else { FLEET.hours }, ..FLEET };
    let answers = Answers::latest_10(&fleet);
    let sqlite = measure_store(plan, &fleet, &mut Sqlite::create(plan.scratch()?.path())?, &answers)?;
    let scratch = plan.scratch()?;
    let mut rocks = Rocks::create(scratch.path())?;
    let mut section = Section::default();
    section.peers = vec![format!("SQLite {}", rusqlite::version()), format!("RocksDB {}", rocks.version()?)];
    let rocks = measure_store(plan, &fleet, &mut rocks, &answers)?;
    let mut library = Library::create(plan)?;
    let ours = measure_store(plan, &fleet, &mut library, &answers)?;

    for (peer, theirs, insert_goal) in
        [("SQLite", sqlite, Goal::Less), ("RocksDB", rocks, Goal::TimesLess(2.0))]
    {
        section.compare(
            "embedded latest 10",
            "µs",
            ours.read_micros,
            (peer, theirs.read_micros),
            Goal::TimesLess(1.0),
        );
        section.compare(
            "embedded insert",
            "µs",
            ours.insert_micros,
            (peer, theirs.insert_micros),
            insert_goal,
        );
        section.compare("a row on disk", "bytes", ours.bytes_a_row, (peer, theirs.bytes_a_row), Goal::Less);
    }

    let unmapped = measure_store(plan, &fleet, &mut Library::create_unmapped(plan)?, &answers)?;
    let unmapped = ("lastn, log not mapped", unmapped.insert_micros);
    section.compare("embedded insert", "µs", ours.insert_micros, unmapped, Goal::Less);

    let read_rate =
        |threads| rate_on_threads(threads, || time_reads(plan, &mut library.another_session(), &answers));
    section.compare(
        "reads on two threads",
        "a second",
        read_rate(2)?,
        ("one thread", read_rate(1)?),
        Goal::TimesMore(1.8),
    );
    let write_rate = |threads| {
        let rounds = (0..3).map(|_| inserts_a_second(plan, &fleet, threads));
        rounds.collect::<Result<Vec<_>>>().map(|rates| rates.into_iter().fold(0.0, f64::max))
    };
    section.compare(
        "inserts on two threads",
        "a second",
        write_rate(2)?,
        ("one thread", write_rate(1)?),
        Goal::TimesMore(1.5),
    );
    Ok(section)
}
