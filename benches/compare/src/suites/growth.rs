//! lastn against itself, with a longer history and with many SSTables.

use anyhow::{Result, ensure};

use super::MEMORY_BUDGET_MIB;
use super::embedded::time_reads;
use crate::Plan;
use crate::peers::library::Library;
use crate::peers::server::{Kind, Server};
use crate::process::memory_mib;
use crate::report::{Goal, Section};
use crate::timing::in_process;
use crate::workload::{Answers, FLEET, Fleet, Workload, check};

/// The microseconds of an insert, of the latest 10 of a partition, and of the latest 100 of the table.
fn costs(plan: &Plan, times_the_history: usize) -> Result<[f64; 3]> {
    let fleet = Fleet { hours: FLEET.hours * times_the_history, ..FLEET };
    let mut library = Library::create(plan)?;
    let insert = library.load(&fleet)?.as_secs_f64() * 1e6 / fleet.rows() as f64;

    let latest_10 = time_reads(plan, &mut library, &Answers::latest_10_of_last_window(&fleet))?;
    let expected: Vec<_> =
        (0..fleet.rows()).rev().take(100).map(|number| fleet.reading(number).row()).collect();
    let run = library.select("ORDER BY ts DESC LIMIT 100");
    let latest_100 = in_process(plan.round(), |number| {
        run().and_then(|rows| check(number, &expected, rows.len(), || Ok(rows)))
    })?;
    Ok([insert, latest_10, latest_100])
}

/// Milliseconds from the start of the server, under a limit of 1,024 open files, to its first answer.
async fn start_with_sstables(plan: &Plan, count: usize) -> Result<f64> {
    let fleet = Fleet { sensors: 10, hours: count, ..FLEET };
    let scratch = plan.scratch()?;
    let server = Server::start(Kind::Lastn, scratch.path(), false, &[]).await?;
    server.create(&fleet).await?;
    let keep_apart = "ALTER TABLE bench.fleet WITH compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': 'false'}";
    server.session.query_unpaged(keep_apart, ()).await?;
    for index in 0..count {
        server.write_window(&fleet, index).await?;
        server.flush(fleet.name()).await?;
    }
    drop(server);

    let server = Server::start(Kind::Lastn, scratch.path(), false, &["--query-timeout", "10m"]).await?;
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
    Ok(server.start_time.as_secs_f64() * 1e3)
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let mut section = Section::default();
    // Starts this process's peak of memory anew.
    std::fs::write("/proc/self/clear_refs", "5")?;
    let base = costs(plan, 1)?;
    for times in [10, 100].into_iter().take(if plan.short { 1 } else { 2 }) {
        let measures = ["insert", "latest 10 of a partition", "latest 100 of the table"];
        for ((measure, cost), base) in measures.into_iter().zip(costs(plan, times)?).zip(base) {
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
    let millis = start_with_sstables(plan, count).await?;
    section.compare(
        &format!("start with {count} SSTables"),
        "ms",
        millis,
        ("the goal", 1000.0),
        Goal::Within(1.0),
    );
    Ok(section)
}
