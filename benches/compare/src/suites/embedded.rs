//! The library beside SQLite and RocksDB, on the fleet table.

use std::thread;
use std::time::Instant;

use anyhow::Result;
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
fn rate_on_threads(threads: u64, micros: impl Fn(u64) -> Result<f64> + Sync) -> Result<f64> {
    thread::scope(|scope| {
        let micros = &micros;
        let running: Vec<_> = (0..threads).map(|index| scope.spawn(move || micros(index))).collect();
        running.into_iter().map(|thread| Ok(1e6 / thread.join().expect("a thread panicked")?)).sum()
    })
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

    let read_rate =
        |threads| rate_on_threads(threads, |_| time_reads(plan, &mut library.another_session(), &answers));
    section.compare(
        "reads on two threads",
        "a second",
        read_rate(2)?,
        ("one thread", read_rate(1)?),
        Goal::TimesMore(1.8),
    );
    let write_rate = |threads| {
        let library = Library::create(plan)?;
        rate_on_threads(threads, |index| {
            let mut session = library.another_session();
            let started = Instant::now();
            (0..fleet.rows())
                .try_for_each(|number| session.insert(fleet.reading(number * threads + index)))?;
            Ok(started.elapsed().as_secs_f64() * 1e6 / fleet.rows() as f64)
        })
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
