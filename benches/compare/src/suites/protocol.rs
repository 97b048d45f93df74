//! What the segments and checksums of version 5 cost the server. The `scylla` crate has only version 4, so lastn's own
//! client drives both.

use std::time::Instant;

use anyhow::{Result, ensure};
use lastn::unstable::client::{
    Command, Compression, ConnectOptions, Connection, Parameters, StatementRef, ValueBuffer, Version,
};

use crate::Plan;
use crate::peers::server::{Kind, Server};
use crate::report::{Goal, Section};
use crate::timing::{TURN, in_turns, pick};

const SENSORS: usize = 100;
const ROWS: u64 = 500_000;
const INSERT: &str = "INSERT INTO p.{} (sensor, ts, value, note) VALUES (?, ?, 1.5, 'GET /items/17')";

/// A statement, how many are in flight, the compression, and the rows of each answer.
type Case = (&'static str, &'static str, usize, Option<Compression>, usize);

const CASES: [Case; 6] = [
    ("insert, 64 in flight", INSERT, 64, None, 0),
    ("latest 10, one at a time", "SELECT * FROM p.readings WHERE sensor = ? LIMIT 10", 1, None, 10),
    ("latest 10, 64 in flight", "SELECT * FROM p.readings WHERE sensor = ? LIMIT 10", 64, None, 10),
    ("latest 100, 64 in flight", "SELECT * FROM p.readings WHERE sensor = ? LIMIT 100", 64, None, 100),
    (
        "latest 100 with LZ4",
        "SELECT * FROM p.readings WHERE sensor = ? LIMIT 100",
        64,
        Some(Compression::Lz4),
        100,
    ),
    ("a page of 5,000 rows", "SELECT * FROM p.readings WHERE sensor = ? LIMIT 5000", 1, None, 5000),
];

/// Runs the statement while `goes_on` says so for the count so far, and returns that count.
fn drive(connection: &mut Connection, case: Case, table: &str, goes_on: impl Fn(u64) -> bool) -> Result<u64> {
    let (_, text, in_flight, _, rows) = case;
    let (statement, mut sent) = (connection.prepare(&text.replace("{}", table))?, 0);
    while goes_on(sent) {
        for _ in 0..in_flight {
            let sensor = if rows == 0 { sent as usize % SENSORS } else { pick(sent, SENSORS) } as i32;
            let key: [&[u8]; 2] = [&sensor.to_be_bytes(), &sent.to_be_bytes()];
            let values = ValueBuffer::of(&key[..statement.variables.specs.len()]);
            // Drivers ask to skip the metadata, which only version 5 can safely grant.
            let parameters = Parameters {
                skip_metadata: true,
                result_metadata_id: &statement.result_metadata_id,
                ..Parameters::with(values.values())
            };
            connection.send(&Command::Run(StatementRef::Id(&statement.id), parameters))?;
            sent += 1;
        }
        while connection.in_flight() > 0 {
            let reply = connection.receive()?.1.into_reply()?;
            ensure!(reply.page().map_or(0, |page| page.row_count as usize) == rows, "an answer lacks rows");
        }
    }
    Ok(sent)
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let scratch = plan.scratch()?;
    let server = Server::start(Kind::Lastn, scratch.path(), false, &[]).await?;
    let mut setup = Connection::open(server.address, &ConnectOptions::default())?;
    setup.run("CREATE KEYSPACE p WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}")?;
    for table in ["readings", "written"] {
        setup.run(&format!(
            "CREATE TABLE p.{table} (sensor int, ts timestamp, value double, note text, PRIMARY KEY (sensor, ts)) \
             WITH CLUSTERING ORDER BY (ts DESC)"
        ))?;
    }
    drive(&mut setup, CASES[0], "readings", |sent| sent < ROWS)?;
    setup.run("FLUSH")?;
    server.process.settle()?;
    let mut section = Section::default();
    for case @ (measure, _, _, compression, _) in CASES {
        let cpu_micros = |version| {
            let options = ConnectOptions { version: Some(version), compression, ..ConnectOptions::default() };
            let mut connection = Connection::open(server.address, &options)?;
            connection.run("TRUNCATE p.written")?;
            let (before, started) = (server.process.precise_cpu()?, Instant::now());
            let count = drive(&mut connection, case, "written", |_| started.elapsed() < TURN)?;
            Ok(server.process.precise_cpu()?.saturating_sub(before).as_secs_f64() * 1e6 / count as f64)
        };
        let turns = if plan.short { 2 } else { 8 };
        let [new, old] = in_turns(turns, [&mut || cpu_micros(Version::V5), &mut || cpu_micros(Version::V4)])?;
        section.compare(measure, "µs", new, ("version 4", old), Goal::Within(1.1));
    }
    Ok(section)
}
