//! Three nodes with three Kafka brokers and an S3 server, beside three nodes of Cassandra and beside a single node.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlTimestamp;

use crate::peers::server::{Kind, Server, binary_with_kafka, free_ports, rows_of, to_driver};
use crate::process::{cpu_of, hurry_compilers, output_of};
use crate::report::{Goal, Section};
use crate::timing::{Round, closed_loop};
use crate::workload::*;
use crate::{Plan, in_repository};

const INSERTED: Fleet = Fleet { name: "inserted", ..FLEET };
const IN_FLIGHT: [usize; 2] = [256, 1024];
const ROUNDS: usize = 3;
const WARM_UP_ROUNDS_MAX: usize = 25;
/// The share of the CPU time below which the JIT compilers count as done.
const WARM_SHARE: f64 = 0.04;
const TURN: Duration = Duration::from_millis(100);
const TURNS: usize = 300;
const SHARDS: f64 = 32.0;
/// `tools/cluster` takes the next 20 too.
const FIRST_PORT: &str = "19142";

/// Kafka and the S3 server. Dropping it stops them.
struct Services<'a>(&'a Path);

impl Services<'_> {
    fn tool(&self, action: &str) -> Command {
        let mut tool = Command::new(in_repository("tools/cluster"));
        tool.args([action, "--nodes", "0", "--port", FIRST_PORT, "--dir"]).arg(self.0);
        tool
    }

    fn processes(&self) -> Result<Vec<u32>> {
        let read = |name| Ok(fs::read_to_string(self.0.join(format!("{name}.pid")))?.trim().parse()?);
        ["kafka-1", "kafka-2", "kafka-3", "s3"].into_iter().map(read).collect()
    }
}

impl Drop for Services<'_> {
    fn drop(&mut self) {
        let _ = self.tool("down").output();
    }
}

/// The driver is that of the last, which has known all from its start.
struct Nodes {
    all: Vec<Server>,
    /// All whose CPU time counts.
    processes: Vec<u32>,
    inserted: Cell<u64>,
}

impl Nodes {
    async fn start(
        kind: Kind<'_>,
        directory: &Path,
        flags: &[&str],
        mut processes: Vec<u32>,
    ) -> Result<Self> {
        let (mut all, ports) = (Vec::new(), free_ports()?);
        for number in 1..=3 {
            let (own, name) = (directory.join(format!("server-{number}")), number.to_string());
            fs::create_dir(&own)?;
            let flags = if kind == Kind::Cassandra { &["--node", &name] } else { flags };
            // Neither Kafka nor Cassandra waits for an fsync. For lastn, this setting is the only one that a node takes.
            let server = Server::start_at(
                kind,
                &own,
                kind != Kind::Cassandra,
                flags,
                ([127, 0, 0, number].into(), ports),
            );
            all.push(server.await?);
        }
        processes.extend(all.iter().map(|server| server.process.0.id()));
        let nodes = Self { all, processes, inserted: Cell::new(0) };
        let shared = "SELECT count(*) FILTER (WHERE state = 'serving') * count(DISTINCT owner) FROM system_views.shards";
        let (query, ready) =
            if kind == Kind::Cassandra { ("SELECT count(*) FROM system.peers", 2) } else { (shared, 96) };
        for _ in 0..600 {
            if nodes.last().number(query).await? == ready {
                nodes.last().session.refresh_metadata().await?;
                nodes.last().session.query_unpaged(KEYSPACE.replace("1}", "3}"), ()).await?;
                return Ok(nodes);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        anyhow::bail!("the nodes have not found each other")
    }

    fn last(&self) -> &Server {
        &self.all[2]
    }

    /// Returns the round, with the CPU time of all processes, and what of that the nodes have taken.
    async fn insert(&self, in_flight: usize, length: Duration) -> Result<(Round, f64)> {
        let server = self.last();
        let mut statement = server.prepare(&format!("{} USING TIMESTAMP ?", INSERTED.insert())).await?;
        statement.set_consistency(Consistency::Quorum);
        let insert = async |_| {
            let Reading { sensor, ts, status, value, note } =
                INSERTED.reading(self.inserted.replace(self.inserted.get() + 1));
            let values = (sensor, CqlTimestamp(ts), status, value, note, ts * 1000);
            Ok(server.session.execute_unpaged(&statement, values).await.map(drop)?)
        };
        let finish = async || {
            for node in &self.all {
                node.flush(INSERTED.name).await?;
            }
            self.all.iter().try_for_each(|node| node.process.settle())
        };
        let counted = [&self.processes[..], &self.processes[self.processes.len() - 3..]];
        let (first, before) = (self.inserted.get(), [cpu_of(counted[0])?, cpu_of(counted[1])?]);
        let round = closed_loop(&server.process, in_flight, length, &insert, &finish).await?;
        let micros = |at: usize| {
            anyhow::Ok(
                (cpu_of(counted[at])? - before[at]).as_secs_f64() * 1e6
                    / (self.inserted.get() - first) as f64,
            )
        };
        let round = Round { cpu_micros: micros(0)?, ..round };
        eprintln!(
            "  inserts, {in_flight} in flight: {:.1} µs, {:.0} a second",
            round.cpu_micros, round.per_second
        );
        Ok((round, micros(1)?))
    }

    /// After a warm-up that lasts until the JIT compilers are nearly done, long rounds with each number in flight.
    /// The machine's speed drifts, so the round of median cost stands.
    async fn time_inserts(&self, plan: &Plan) -> Result<Vec<(Round, f64)>> {
        self.last().create(&INSERTED).await?;
        for _ in 0..WARM_UP_ROUNDS_MAX {
            let (all, compiling) = (cpu_of(&self.processes)?, hurry_compilers(&self.processes)?);
            self.insert(IN_FLIGHT[0], 3 * plan.round()).await?;
            let compiling = hurry_compilers(&self.processes)?.saturating_sub(compiling);
            let share = compiling.div_duration_f64(cpu_of(&self.processes)? - all);
            eprintln!("  the JIT compilers took {:.0}% of that", 100.0 * share);
            if share < WARM_SHARE {
                break;
            }
        }
        let mut rounds = IN_FLIGHT.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (in_flight, rounds) in IN_FLIGHT.into_iter().zip(&mut rounds) {
                rounds.push(self.insert(in_flight, 5 * plan.round()).await?);
            }
        }
        rounds.iter_mut().for_each(|all| all.sort_by(|a, b| a.0.cpu_micros.total_cmp(&b.0.cpu_micros)));
        let sent = self.inserted.get().div_ceil(INSERTED.sensors as u64);
        let mut count = self.last().prepare("SELECT count(*) FROM bench.inserted WHERE sensor = 0").await?;
        count.set_consistency(Consistency::Quorum);
        let (found,) = self
            .last()
            .session
            .execute_unpaged(&count, ())
            .await?
            .into_rows_result()?
            .single_row::<(i64,)>()?;
        ensure!(found as u64 == sent, "a sensor has {found} of its {sent} rows");
        Ok(rounds.map(|all| all[ROUNDS / 2]).into())
    }
}

/// One short turn at the latest 10 rows of a partition. Returns the owner's CPU time in microseconds, and the reads.
async fn read(
    (client, owner): (&Server, &Server),
    statement: &PreparedStatement,
    answers: &Answers,
) -> Result<[f64; 2]> {
    let count = Cell::new(0.0);
    let run = async |number| {
        let (key, expected) = answers.pick(number);
        let result =
            client.session.execute_unpaged(statement, (to_driver(key),)).await?.into_rows_result()?;
        count.set(count.get() + 1.0);
        check(number, expected, result.rows_num(), || rows_of(&result))
    };
    let before = owner.process.precise_cpu()?;
    closed_loop(&owner.process, 64, TURN, &run, async || Ok(())).await?;
    Ok([owner.process.precise_cpu()?.saturating_sub(before).as_secs_f64() * 1e6, count.get()])
}

fn blocks_of_latest_100(server: &Server) -> Result<f64> {
    use lastn::unstable::client::{Connection, Parameters};
    let mut connection = Connection::open(server.address, &Default::default())?;
    let traced = Parameters { tracing: true, ..Parameters::default() };
    let reply = connection.query("SELECT * FROM bench.fleet ORDER BY ts DESC LIMIT 100", traced)?;
    let id = scylla::value::CqlTimeuuid::from_bytes(reply.trace_id.context("there is no trace")?);
    let events =
        connection.run(&format!("SELECT activity FROM system_traces.events WHERE session_id = {id}"))?;
    let text = String::from_iter(events.rows().filter_map(|row| str::from_utf8(row[0]?).ok()));
    let (_, rest) = text.split_once("blocks_read=").context("the trace has no summary")?;
    Ok(rest.split(' ').next().unwrap_or_default().parse()?)
}

async fn compare_reads(nodes: &Nodes, single: &Server, section: &mut Section) -> Result<()> {
    for server in [single, nodes.last()] {
        server.load(&[&FLEET]).await?;
    }
    // Both get the same partitions, which are those of one owner, and so as many requests on one connection.
    let (mut answers, owner) = (Answers::latest_10_of_last_window(&FLEET), &nodes.all[0]);
    let state = nodes.last().session.get_cluster_state();
    answers.0.retain(|(key, _)| {
        let replicas = state.get_endpoints("bench", FLEET.name, &(to_driver(key),)).unwrap_or_default();
        matches!(&replicas[..], [(only, _)] if only.address.ip() == owner.address.ip())
    });
    ensure!(!answers.0.is_empty(), "the driver knows no partition of the first node");
    // The machine's speed drifts by more than the two differ, so they take many short turns.
    let (sides, text, mut totals) =
        ([(nodes.last(), owner), (single, single)], FLEET.select("LIMIT 10"), [[0.0; 2]; 2]);
    let statements = [nodes.last().prepare(&text).await?, single.prepare(&text).await?];
    for turn in 0..TURNS {
        let [micros, reads] = read(sides[turn % 2], &statements[turn % 2], &answers).await?;
        totals[turn % 2] = [totals[turn % 2][0] + micros, totals[turn % 2][1] + reads];
    }
    let [ours, alone] = totals.map(|[micros, reads]| micros / reads);
    section.compare(
        "latest 10 at the owner, 64 in flight",
        "µs",
        ours,
        ("a single node", alone),
        Goal::Within(1.2),
    );
    let alone = blocks_of_latest_100(single)?;
    section.state("latest 100 of a table, on a single node", "blocks", alone);
    let most = ("that, and one for each shard", alone + SHARDS);
    section.compare(
        "the same on three nodes",
        "blocks",
        blocks_of_latest_100(owner)?,
        most,
        Goal::Within(1.0),
    );
    Ok(())
}

async fn measure_lastn(plan: &Plan, section: &mut Section) -> Result<Vec<(Round, f64)>> {
    let (scratch, binary) = (plan.scratch()?, binary_with_kafka()?);
    let services = Services(scratch.path());
    output_of(services.tool("up").arg("--lastn").arg(&binary))?;
    let config = scratch.path().join("node.toml").display().to_string();
    // By default no round would last until a publication, and none would pay for one.
    let flags = ["--config", &config, "--publish-interval", "15s"];
    let nodes = Nodes::start(Kind::Baseline(&binary), scratch.path(), &flags, services.processes()?).await?;
    let inserts = nodes.time_inserts(plan).await?;
    let stored = nodes.last().bytes_on_disk(INSERTED.name).await? / nodes.inserted.get() as f64;
    section.state("an inserted row in SSTables", "bytes", stored);

    let single = Server::start(Kind::Baseline(&binary), scratch.path(), true, &[]).await?;
    compare_reads(&nodes, &single, section).await?;
    let before = cpu_of(&nodes.processes)?;
    tokio::time::sleep(2 * plan.round()).await;
    let idle = (cpu_of(&nodes.processes)? - before).div_duration_f64(2 * plan.round());
    section.state("all processes, with no requests", "% of a core", 100.0 * idle);
    Ok(inserts)
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let mut section = Section::default();
    let (ours, mut theirs) = (measure_lastn(plan, &mut section).await?, Vec::new());
    if !plan.no_peers {
        let scratch = plan.scratch()?;
        let nodes = Nodes::start(Kind::Cassandra, scratch.path(), &[], Vec::new()).await?;
        section.peers.push(format!("Cassandra {}", nodes.last().version().await?));
        theirs = nodes.time_inserts(plan).await?;
    }
    for (at, (in_flight, (round, in_nodes))) in IN_FLIGHT.into_iter().zip(ours).enumerate() {
        let (measure, theirs) =
            (format!("insert at QUORUM, {in_flight} in flight"), theirs.get(at).map(|it| it.0));
        let against = theirs.map(|round| ("Cassandra", round.cpu_micros));
        section.compare_or_state(&measure, "µs", round.cpu_micros, against, Goal::TimesLess(3.0));
        section.state("of that, in the nodes", "µs", in_nodes);
        section.add_round(&measure, "lastn", round);
        theirs.into_iter().for_each(|round| section.add_round(&measure, "Cassandra", round));
    }
    Ok(section)
}
