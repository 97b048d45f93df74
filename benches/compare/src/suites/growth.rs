//! lastn against itself, with a longer history and with many SSTables.

use anyhow::{Result, ensure};

use super::MEMORY_BUDGET_MIB;
use super::embedded::time_reads;
use crate::Plan;
use crate::peers::library::Library;
use crate::peers::server::{Kind, Server};
use crate::process::memory_mib;
use crate::report::{Goal, Section};
use crate::timing::{TURN, in_process, in_turns};
use crate::workload::{Answers, FLEET, Fleet, Row, Workload, check};

/// A loaded store, and its right answers.
struct History {
    library: Library,
    insert_micros: f64,
    latest_10: Answers,
    latest_100: Vec<Row>,
}

impl History {
    fn load(plan: &Plan, times_the_fleet: usize) -> Result<Self> {
        let fleet = Fleet { hours: FLEET.hours * times_the_fleet, ..FLEET };
        let mut library = Library::create(plan)?;
        Ok(Self {
            insert_micros: library.load(&fleet)?.as_secs_f64() * 1e6 / fleet.rows() as f64,
            latest_10: Answers::latest_10_of_last_window(&fleet),
            latest_100: (0..fleet.rows()).rev().take(100).map(|number| fleet.reading(number).row()).collect(),
            library,
        })
    }

    fn time_latest_10(&self) -> Result<f64> {
        time_reads(TURN, &mut self.library.another_session(), &self.latest_10)
    }

    fn time_latest_100(&self) -> Result<f64> {
        let run = self.library.select("ORDER BY ts DESC LIMIT 100");
        in_process(TURN, |number| {
            run().and_then(|rows| check(number, &self.latest_100, rows.len(), || Ok(rows)))
        })
    }
}

/// Milliseconds from the start of the server, under a limit of 1,024 open files, to its first answer; and the
/// bytes for each SSTable that it then holds beyond what an empty one does.
async fn start_with_sstables(plan: &Plan, count: usize) -> Result<[f64; 2]> {
    let fleet = Fleet { sensors: 10, hours: count, ..FLEET };
    let scratch = plan.scratch()?;
    let server = Server::start(Kind::Lastn, scratch.path(), false, &[]).await?;
    let empty_mib = memory_mib(server.process.0.id(), "VmRSS")?;
    server.create(&fleet).await?;
    let keep_apart = "ALTER TABLE bench.fleet WITH compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': 'false'}";
    server.session.query_unpaged(keep_apart, ()).await?;
    for index in 0..count {
        server.write_window(&fleet, index).await?;
        server.flush(fleet.name()).await?;
    }
    drop(server);

    let server = Server::start(Kind::Lastn, scratch.path(), false, &["--query-timeout", "10m"]).await?;
    let added_mib = memory_mib(server.process.0.id(), "VmRSS")? - empty_mib;
    for (query, expected) in [
        (
            "SELECT count(*) FROM system_views.catalog WHERE keyspace_name = 'bench' AND table_name = 'fleet'",
            count as u64,
        ),
        // This opens every file.
        ("SELECT count(note) FROM bench.fleet", fleet.rows()),
    ] {
        let (found,) =
            server.session.query_unpaged(query, ()).await?.into_rows_result()?.single_row::<(i64,)>()?;
        ensure!(found as u64 == expected, "{query} gave {found}, not {expected}");
    }
    Ok([server.start_time.as_secs_f64() * 1e3, added_mib * f64::from(1 << 20) / count as f64])
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let mut section = Section::default();
    // Starts this process's peak of memory anew.
    std::fs::write("/proc/self/clear_refs", "5")?;
    let base = History::load(plan, 1)?;
    for times in [10, 100].into_iter().take(if plan.short { 1 } else { 2 }) {
        let long = History::load(plan, times)?;
        let time =
            |micros: fn(&History) -> Result<f64>| in_turns(5, [&mut || micros(&long), &mut || micros(&base)]);
        for (measure, [cost, base]) in [
            ("insert", [long.insert_micros, base.insert_micros]),
            ("latest 10 of a partition", time(History::time_latest_10)?),
            ("latest 100 of the table", time(History::time_latest_100)?),
        ] {
            section.compare(
                &format!("{measure}, {times} million rows"),
                "µs",
                cost,
                ("one million rows", base),
                Goal::Within(1.3),
            );
        }
    }
    let budget = ("the configured budget", MEMORY_BUDGET_MIB);
    section.compare(
        "peak memory of all that",
        "MiB",
        memory_mib("self", "VmHWM")?,
        budget,
        Goal::Within(1.25),
    );
    let count = if plan.short { 2_000 } else { 10_000 };
    let [millis, summary_bytes] = start_with_sstables(plan, count).await?;
    section.compare(
        &format!("start with {count} SSTables"),
        "ms",
        millis,
        ("the goal", 1000.0),
        Goal::Within(1.0),
    );
    section.state("memory for each of their summaries", "bytes", summary_bytes);
    Ok(section)
}
