//! The exact ten nearest of 100,000 vectors, through the server, beside DuckDB in its own process.

use std::fs;

use anyhow::{Context, Result, ensure};
use lastn::unstable::client::{ConnectOptions, Connection, Parameters, ValueBuffer};
use lastn::unstable::types::integer;
use serde_json::json;

use super::import::import;
use crate::Plan;
use crate::peers::run_python;
use crate::peers::server::{Kind, Server};
use crate::report::{Goal, Section};
use crate::timing::in_process;

const VECTORS: usize = 100_000;
const DIMENSION: usize = 384;
const TARGETS: usize = 8;

pub async fn measure(plan: &Plan) -> Result<Section> {
    let scratch = plan.scratch()?;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut vector = || Vec::from_iter((0..DIMENSION).map(|_| rng.f32() - 0.5));
    let targets = Vec::from_iter((0..TARGETS).map(|_| vector()));
    let (floats, parquet) = (scratch.path().join("floats"), scratch.path().join("vectors.parquet"));
    fs::write(&floats, Vec::from_iter((0..VECTORS).flat_map(|_| vector()).flat_map(f32::to_le_bytes)))?;
    let seconds = plan.round().as_secs_f64() * 1.5;
    let job = json!({"floats": floats, "parquet": parquet, "targets": targets, "seconds": seconds});
    let theirs = run_python(plan, "vectors.py", &job)?;

    let server = Server::start(Kind::Lastn, scratch.path(), true, &[]).await?;
    let mut connection = Connection::open(server.address, &ConnectOptions::default())?;
    connection
        .run("CREATE KEYSPACE v WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}")?;
    connection
        .run(&format!("CREATE TABLE v.items (id int PRIMARY KEY, embedding vector<float, {DIMENSION}>)"))?;
    ensure!(import(&server, "v.items", &parquet)?.succeeded, "the import failed");
    connection.run("FLUSH")?;
    server.process.settle()?;

    let mut section = Section::default();
    section.peers.push(format!("DuckDB {}", theirs["version"].as_str().unwrap_or_default()));
    for similarity in ["cosine", "dot_product", "euclidean"] {
        connection.run("DROP INDEX IF EXISTS v.near")?;
        connection.run(&format!(
            "CREATE INDEX near ON v.items (embedding) USING 'sai' WITH OPTIONS = {{'similarity_function': '{similarity}'}}"
        ))?;
        let statement = connection.prepare("SELECT id FROM v.items ORDER BY embedding ANN OF ? LIMIT 10")?;
        let micros = in_process(plan.round(), |number| {
            let index = number as usize % TARGETS;
            let target =
                ValueBuffer::of(&[&Vec::from_iter(targets[index].iter().flat_map(|it| it.to_be_bytes()))]);
            let reply = connection.execute(&statement, Parameters::with(target.values()))?;
            let ids = Vec::from_iter(reply.rows().map(|row| row[0].and_then(integer)));
            ensure!(
                json!(ids) == theirs[similarity]["answers"][index],
                "lastn and DuckDB differ by {similarity}"
            );
            Ok(())
        })?;
        let their_millis =
            theirs[similarity]["seconds"].as_f64().context("vectors.py printed too little")? * 1e3;
        let measure = format!("the 10 nearest by `{similarity}`");
        section.compare(&measure, "ms", micros / 1e3, ("DuckDB", their_millis), Goal::Within(1.0));
    }
    Ok(section)
}
