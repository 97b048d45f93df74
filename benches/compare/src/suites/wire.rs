//! lastn and Cassandra, one after the other, through the same driver.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Result, ensure};
use lastn::Value;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlTimestamp;

use super::add_peak_memory;
use crate::Plan;
use crate::peers::server::{Kind, Server, rows_of, to_driver};
use crate::process::memory_mib;
use crate::report::{Goal, Section};
use crate::timing::{CHECK_EVERY, Round, bare_round_trip, best_round, closed_loop, open_loop};
use crate::workload::*;

/// It gets one more window after the last flush.
const FRESH: Fleet = Fleet { name: "fresh", ..FLEET };
/// It gets no flush, and fits the memtable of either server.
pub const UNFLUSHED: Fleet = Fleet { name: "unflushed", sensors: 200, ..FLEET };
const INSERTED: Fleet = Fleet { name: "inserted", ..FLEET };
const VARIANTS: [Variant; 4] = [MANY, SINGLE, LATE, TIED];

struct Query {
    measure: String,
    text: String,
    answers: Answers,
    goal: Goal,
}

impl Query {
    fn latest_10(variant: &str, workload: &dyn Workload, goal: Goal) -> Self {
        let measure = format!("latest 10, {variant}");
        Self { measure, text: workload.select("LIMIT 10"), answers: Answers::latest_10(workload), goal }
    }

    fn latest_10_errors(variant: &str, fleet: &Fleet, goal: Goal) -> Self {
        Self {
            measure: format!("latest 10 with `status >= 400`{variant}"),
            text: fleet.select("AND status >= 400 LIMIT 10 ALLOW FILTERING"),
            answers: Answers::first_10(fleet, |row| matches!(row[2], Value::Int(400..)), newest_first),
            goal,
        }
    }

    async fn run(&self, server: &Server, statement: &PreparedStatement, number: u64) -> Result<()> {
        let (key, expected) = self.answers.pick(number);
        let result =
            server.session.execute_unpaged(statement, (to_driver(key),)).await?.into_rows_result()?;
        check(number, expected, result.rows_num(), || rows_of(&result))
    }

    async fn time(&self, plan: &Plan, server: &Server, in_flight: usize) -> Result<Round> {
        eprintln!("  {}, {in_flight} in flight", self.measure);
        let statement = server.prepare(&self.text).await?;
        let run = async |number| self.run(server, &statement, number).await;
        best_round(async || {
            closed_loop(&server.process, in_flight, plan.round(), &run, async || Ok(())).await
        })
        .await
    }
}

/// Writes one new reading after another.
struct Inserter<'a> {
    server: &'a Server,
    statement: PreparedStatement,
    next: &'a Cell<u64>,
}

impl<'a> Inserter<'a> {
    async fn new(server: &'a Server, next: &'a Cell<u64>) -> Result<Self> {
        Ok(Self {
            server,
            statement: server.prepare(&format!("{} USING TIMESTAMP ?", INSERTED.insert())).await?,
            next,
        })
    }

    async fn insert(&self) -> Result<()> {
        let Reading { sensor, ts, status, value, note } =
            INSERTED.reading(self.next.replace(self.next.get() + 1));
        self.server
            .session
            .execute_unpaged(&self.statement, (sensor, CqlTimestamp(ts), status, value, note, ts * 1000))
            .await?;
        Ok(())
    }

    /// After a warm-up, the mean of enough rounds for their flushes to bring a compaction. They pay for both.
    async fn time(&self, plan: &Plan, in_flight: usize) -> Result<Round> {
        const ROUNDS: usize = 4;
        eprintln!("  inserts, {in_flight} in flight");
        let Self { server, .. } = self;
        let finish = async || server.flush(INSERTED.name).await.and_then(|()| server.process.settle());
        let insert = async |_| self.insert().await;
        let round = async || closed_loop(&server.process, in_flight, plan.round(), &insert, &finish).await;
        if !plan.short {
            best_round(&round).await?;
        }
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(round().await?);
        }
        self.check().await?;
        Ok(Round::mean(&rounds))
    }

    /// Reads back all that some of the sensors have sent.
    async fn check(&self) -> Result<()> {
        let statement = self.server.prepare(&INSERTED.select("ORDER BY ts ASC")).await?;
        for sensor in (0..INSERTED.sensors).step_by(CHECK_EVERY as usize) {
            let result = self.server.session.execute_unpaged(&statement, (sensor,)).await?;
            let sent = (sensor as u64..self.next.get()).step_by(INSERTED.sensors as usize);
            let sent = sent.map(|number| INSERTED.reading(number).row());
            ensure!(
                sent.eq(rows_of(&result.into_rows_result()?)?),
                "sensor {sensor} has other rows than it sent"
            );
        }
        Ok(())
    }
}

/// What is measured on each server.
struct Figures {
    version: String,
    start_millis: f64,
    idle_mib: f64,
    peak_mib: f64,
    /// Of the fleet and of the flights.
    bytes_a_row: [f64; 2],
    reads: Vec<Round>,
    one_at_a_time: Round,
    busy_p99_micros: f64,
    inserts: Round,
    /// With 256 in flight.
    periodic_inserts: Round,
    fsynced_inserts: Round,
    small_cache: Option<Round>,
}

async fn measure_server(
    plan: &Plan,
    kind: Kind<'_>,
    flights: &Flights,
    queries: &[Query],
) -> Result<Figures> {
    eprintln!("{kind:?}");
    let scratch = plan.scratch()?;
    let server = Server::start(kind, scratch.path(), false, &[]).await?;
    server.process.settle()?;
    let (start_millis, idle_mib) =
        (server.start_time.as_secs_f64() * 1e3, memory_mib(server.process.0.id(), "VmRSS")?);

    let mut tables: Vec<&dyn Workload> = vec![&FLEET, &TTL.1, flights];
    if !plan.short {
        tables.push(&FRESH);
        tables.extend(VARIANTS.iter().map(|variant| &variant.1 as &dyn Workload));
    }
    server.load(&tables).await?;
    if !plan.short {
        server.write_window(&FRESH, FRESH.hours).await?;
        server.create(&UNFLUSHED).await?;
        for hour in 0..UNFLUSHED.hours {
            server.write_window(&UNFLUSHED, hour).await?;
        }
    }
    let fleet_bytes = server.bytes_on_disk(FLEET.name).await?;
    let flight_count: usize = (0..flights.windows()).map(|index| flights.window(index).len()).sum();
    let bytes_a_row =
        [fleet_bytes / FLEET.rows() as f64, server.bytes_on_disk("flights").await? / flight_count as f64];

    let mut reads = Vec::new();
    for query in queries {
        reads.push(query.time(plan, &server, 64).await?);
    }
    // The first few were measured while the JIT compiler was coldest.
    for (query, best) in queries.iter().zip(&mut reads).take(if plan.short { 1 } else { 4 }) {
        let again = query.time(plan, &server, 64).await?;
        *best = if again.cpu_micros < best.cpu_micros { again } else { *best };
    }
    let latest = &queries[0];
    let one_at_a_time = latest.time(plan, &server, 1).await?;

    server.create(&INSERTED).await?;
    let next = Cell::new(0);
    let inserter = Inserter::new(&server, &next).await?;
    let (inserts, periodic_inserts) = (inserter.time(plan, 64).await?, inserter.time(plan, 256).await?);
    let busy_p99_micros = p99_while_writing(plan, &inserter, latest).await?;
    let (version, peak_mib) = (server.version().await?, server.peak_mib()?);
    server.flush(INSERTED.name).await?;
    drop(server);

    let server = Server::start(kind, scratch.path(), true, &[]).await?;
    let fsynced_inserts = Inserter::new(&server, &next).await?.time(plan, 256).await?;
    drop(server);

    let mut small_cache = None;
    if kind == Kind::Lastn {
        let size = ((fleet_bytes / 10.0) as u64).to_string();
        let server = Server::start(kind, scratch.path(), false, &["--cache-size", &size]).await?;
        small_cache = Some(latest.time(plan, &server, 64).await?);
    }
    Ok(Figures {
        version,
        start_millis,
        idle_mib,
        peak_mib,
        bytes_a_row,
        reads,
        one_at_a_time,
        busy_p99_micros,
        inserts,
        periodic_inserts,
        fsynced_inserts,
        small_cache,
    })
}

/// 10,000 reads and 5,000 inserts a second, with five flushes: enough to start a compaction.
async fn p99_while_writing(plan: &Plan, inserter: &Inserter<'_>, query: &Query) -> Result<f64> {
    eprintln!("  reads while writing");
    let (server, length) = (inserter.server, 6 * plan.round());
    let statement = server.prepare(&query.text).await?;
    let flushes = async {
        let mut ticks = tokio::time::interval_at((Instant::now() + length / 6).into(), length / 6);
        for _ in 0..5 {
            ticks.tick().await;
            server.flush(INSERTED.name).await?;
        }
        Ok(())
    };
    let reads = open_loop(10_000, length, async |number| query.run(server, &statement, number).await);
    let ([_, p99], ..) =
        tokio::try_join!(reads, open_loop(5_000, length, async |_| inserter.insert().await), flushes)?;
    Ok(p99)
}

fn queries(plan: &Plan, flights: &Flights) -> Vec<Query> {
    let goal = Goal::TimesLess(15.0);
    let mut queries = vec![
        Query::latest_10("fleet", &FLEET, goal),
        Query::latest_10(TTL.0, &TTL.1, goal),
        Query {
            measure: "oldest 10".into(),
            text: FLEET.select("ORDER BY ts ASC LIMIT 10"),
            answers: Answers::first_10(&FLEET, |_| true, oldest_first),
            goal,
        },
        Query::latest_10_errors("", &FLEET, goal),
        Query::latest_10("flights", flights, Goal::Less),
    ];
    if !plan.short {
        queries.push(Query::latest_10("in the memtable", &FRESH.with_next_hour(), Goal::Less));
        queries.push(Query::latest_10_errors(", in the memtable", &UNFLUSHED, Goal::TimesLess(10.0)));
        for (variant, fleet) in &VARIANTS {
            let goal = if fleet.name == MANY.1.name { Goal::TimesLess(8.0) } else { Goal::Less };
            queries.push(Query::latest_10(variant, fleet, goal));
        }
    }
    queries
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let flights = Flights::read(&plan.flights)?;
    let queries = queries(plan, &flights);
    let round_trip = bare_round_trip(plan.round())?;
    let ours = measure_server(plan, Kind::Lastn, &flights, &queries).await?;
    let theirs = if plan.no_peers {
        None
    } else {
        Some(measure_server(plan, Kind::Cassandra, &flights, &queries).await?)
    };

    let mut section = Section::default();
    section.peers.extend(theirs.iter().map(|figures| format!("Cassandra {}", figures.version)));
    let both = |section: &mut Section, measure: &str, unit, goal, figure: &dyn Fn(&Figures) -> f64| {
        let theirs = theirs.as_ref().map(|theirs| ("Cassandra", figure(theirs)));
        section.compare_or_state(measure, unit, figure(&ours), theirs, goal);
    };
    let mut timed = |measure: &str, goal, round: &dyn Fn(&Figures) -> Round| {
        both(&mut section, measure, "µs CPU", goal, &|figures| round(figures).cpu_micros);
        section.add_round(measure, "lastn", round(&ours));
        theirs.iter().for_each(|theirs| section.add_round(measure, "Cassandra", round(theirs)));
    };
    for (index, query) in queries.iter().enumerate() {
        timed(&query.measure, query.goal, &|figures| figures.reads[index]);
    }
    timed("latest 10, lastn's cache a tenth of the table", Goal::TimesLess(8.0), &|figures| {
        figures.small_cache.unwrap_or(figures.reads[0])
    });
    timed("latest 10, one at a time", Goal::Less, &|figures| figures.one_at_a_time);
    timed("insert, periodic sync", Goal::TimesLess(10.0), &|figures| figures.inserts);
    timed("insert, fsync first, 256 in flight", Goal::Less, &|figures| figures.fsynced_inserts);

    let periodic = ("lastn, periodic sync", ours.periodic_inserts.per_second);
    section.compare(
        "inserts, fsync first, 256 in flight",
        "a second",
        ours.fsynced_inserts.per_second,
        periodic,
        Goal::TimesMore(0.5),
    );
    section.compare(
        "p50, one at a time",
        "µs",
        ours.one_at_a_time.p50_micros,
        ("a bare round trip", round_trip),
        Goal::Within(2.0),
    );
    both(&mut section, "p99 of reads while writing", "µs", Goal::TimesLess(5.0), &|figures| {
        figures.busy_p99_micros
    });
    both(&mut section, "a row on disk, fleet", "bytes", Goal::TimesLess(2.0), &|figures| {
        figures.bytes_a_row[0]
    });
    both(&mut section, "a row on disk, flights", "bytes", Goal::Less, &|figures| figures.bytes_a_row[1]);
    both(&mut section, "start to first answer", "ms", Goal::TimesLess(100.0), &|figures| {
        figures.start_millis
    });
    both(&mut section, "idle memory", "MiB", Goal::TimesLess(100.0), &|figures| figures.idle_mib);
    add_peak_memory(&mut section, "peak memory", ours.peak_mib);
    Ok(section)
}
