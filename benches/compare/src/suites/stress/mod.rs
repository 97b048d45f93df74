//! Many [abuses] at once, on a server with its default settings that is killed every so often.
//!
//! Meanwhile one client times short reads, and the [ledger] records which writes were acknowledged.

mod abuses;
mod ledger;
mod site;

use std::fs::{self, File};
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lastn::ErrorKind;
use lastn::unstable::client::{Connection, Parameters, ValueBuffer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::ledger::Ledger;
use self::site::{Run, Site};
use crate::Plan;
use crate::process::memory_mib;
use crate::report::{Goal, Section};

const MEMORY_BOUND_MIB: f64 = 960.0;
const P99_GOAL_MILLIS: f64 = 20.0;
const READ_INTERVAL: Duration = Duration::from_millis(5);
const FULL_DISK_TIME: Duration = Duration::from_secs(10);

/// Reads the latest 10 rows of a sensor at a steady rate. Each read is timed from when it was due, so one that is slow
/// also counts against those that it has delayed.
fn short_reads(site: &Site, connection: &mut Connection, times: &mut Vec<Duration>) -> Result<()> {
    let text = "SELECT * FROM s.readings WHERE sensor = ? LIMIT 10";
    let mut statement = connection.prepare(text)?;
    let mut due = Instant::now();
    while site.is_running() {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let sensor = ValueBuffer::of(&[&fastrand::i32(0..abuses::SENSORS).to_be_bytes()]);
        let rows = loop {
            match connection.execute(&statement, Parameters::with(sensor.values())) {
                Err(failure) if failure.kind() == ErrorKind::Unprepared => {
                    statement = connection.prepare(text)?
                }
                reply => break reply?.rows().count(),
            }
        };
        site.require(rows == 10, "a short read gave other than 10 rows");
        times.push(due.elapsed());
        due += READ_INTERVAL;
    }
    Ok(())
}

/// Takes all the room that the file system has, again and again, and kills the server halfway. Removals must still work.
fn with_full_disk(site: &Site, run: &mut Run, mut restart: impl FnMut(&mut Run) -> Result<()>) -> Result<()> {
    let path = site.directory.path().join("filler");
    let filler = File::create(&path)?;
    let fill_for = |length: Duration| {
        let started = Instant::now();
        while started.elapsed() < length {
            for bytes in (12..40).rev().map(|power| 1 << power) {
                let _ = rustix::fs::fallocate(
                    &filler,
                    rustix::fs::FallocateFlags::empty(),
                    filler.metadata()?.len(),
                    bytes,
                );
            }
            thread::sleep(Duration::from_millis(50));
        }
        anyhow::Ok(())
    };
    let mut connection = site.connect()?;
    abuses::fill_scrap(&mut connection)?;
    fill_for(FULL_DISK_TIME / 2)?;
    restart(run)?;
    let mut connection = site.connect()?;
    for removal in ["TRUNCATE s.scrap WHERE n < 50", "TRUNCATE s.scrap", "DROP TABLE s.scrap"] {
        fill_for(FULL_DISK_TIME / 6)?;
        connection.run(removal)?;
    }
    Ok(fs::remove_file(path)?)
}

pub fn measure(plan: &Plan) -> Result<Section> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let (rounds, round) =
        if plan.short { (3, Duration::from_secs(40)) } else { (10, Duration::from_secs(120)) };
    let (site, ledger) = (&Site::new(plan.scratch()?)?, &Ledger::default());
    let mut run = site.start()?;
    abuses::create_tables(&mut site.connect()?)?;
    ledger::create_tables(&mut site.connect()?)?;

    let (mut times, mut peak_mib, mut kills, started) = (Vec::new(), 0f64, 0, Instant::now());
    let mut restart = |run: &mut Run| {
        let mib = memory_mib(run.0.0.id(), "VmHWM")?;
        eprintln!("  {} s: {mib:.0} MiB at the peak", started.elapsed().as_secs());
        (peak_mib, kills) = (peak_mib.max(mib), kills + 1);
        site.kill_and_start(run)
    };
    thread::scope(|scope| {
        scope.spawn(|| site.repeat("short reads", |connection| short_reads(site, connection, &mut times)));
        ledger.start_writers(scope, site);
        abuses::start(scope, site, plan);
        let mut one_round = |number: u32| {
            if plan.fill_disk && number % 3 == 1 {
                thread::sleep(round / 2);
                with_full_disk(site, &mut run, &mut restart)?;
            }
            thread::sleep((started + round * (number + 1)).saturating_duration_since(Instant::now()));
            restart(&mut run)
        };
        let outcome = (0..rounds).try_for_each(&mut one_round);
        site.is_stopping.store(true, Relaxed);
        outcome
    })?;
    site.kill_and_start(&mut run)?;
    let (acknowledged, lost) = ledger.check(&mut site.connect()?)?;
    site.print_outcomes();
    let faults = site.faults();
    ensure!(lost == 0 && faults.is_empty(), "{lost} acknowledged writes were lost; {faults:?}");

    times.sort_unstable();
    let millis = |share: f64| times[((times.len() - 1) as f64 * share) as usize].as_secs_f64() * 1e3;
    let mut section = Section::default();
    section.compare("peak memory", "MiB", peak_mib, ("the bound", MEMORY_BOUND_MIB), Goal::Within(1.0));
    section.state("short reads, median", "ms", millis(0.5));
    section.compare("short reads, p99", "ms", millis(0.99), ("the goal", P99_GOAL_MILLIS), Goal::Within(1.0));
    section.state("short reads, longest", "ms", millis(1.0));
    section.state(
        "acknowledged writes that were checked, of which none was lost",
        "writes",
        acknowledged as f64,
    );
    section.state("the run", &format!("minutes, with {kills} kills"), (round * rounds).as_secs_f64() / 60.0);
    Ok(section)
}
