//! `ORDER BY … ANN OF` is exact, under any filter, and costs what its filter lets through.

use lastn::ErrorKind::Invalid;
use lastn::Value;

use crate::harness::{Cql, Db, HOUR, HOURLY, examples, seeds};

const SIMILARITIES: [&str; 3] = ["cosine", "dot_product", "euclidean"];

fn floats(rng: &mut fastrand::Rng, dimension: usize) -> Vec<f32> {
    (0..dimension).map(|_| (rng.f32() - 0.5) * 4.0).collect()
}

/// The judge sorts all the rows of a plain scan by their scores.
#[test]
fn the_nearest_rows_are_those_of_a_scan_and_a_sort() {
    for seed in seeds(24) {
        let (db, mut rng) = (Db::tiny(), fastrand::Rng::with_seed(seed));
        let (similarity, dimension) = (SIMILARITIES[seed as usize % 3], [2, 17, 140, 300][seed as usize % 4]);
        db.run(&format!(
            "CREATE TABLE t (p int, c int, n int, v vector<float, {dimension}>, PRIMARY KEY (p, c))"
        ));
        db.run(&format!(
            "CREATE INDEX ON t (v) USING 'sai' WITH OPTIONS = {{'similarity_function': '{similarity}'}}"
        ));
        // Rows share vectors, so that they tie.
        let pool = Vec::from_iter((0..25).map(|_| format!("{:?}", floats(&mut rng, dimension))));
        for step in 1..=200 {
            let (p, c, vector) = (rng.u8(..12), rng.u8(..8), rng.choice(&pool).unwrap());
            db.run(&match rng.u8(..20) {
                0 => "FLUSH".into(),
                1 => format!("DELETE FROM t WHERE p = {p} AND c > {c}"),
                2 => format!("DELETE v FROM t WHERE p = {p} AND c = {c}"),
                3..6 => format!("UPDATE t SET n = {} WHERE p = {p} AND c = {c}", step % 5),
                6..9 => format!("UPDATE t USING TTL 100 SET v = {vector} WHERE p = {p} AND c = {c}"),
                _ => format!("INSERT INTO t (p, c, n, v) VALUES ({p}, {c}, {}, {vector})", step % 5),
            });
            if step % 40 != 0 {
                continue;
            }
            db.clock.advance(HOUR / 60);
            rng.bool().then(|| db.maintain());
            for filter in [
                "",
                "",
                "",
                "WHERE n < 2",
                "WHERE c > 4",
                "WHERE p IN (3, 1, 7)",
                "WHERE p = 2",
                "WHERE n + c = 5",
            ] {
                let (limit, offset) = (1 + rng.usize(..30) / rng.usize(1..8), rng.usize(..3));
                let select = format!(
                    "SELECT similarity_{similarity}(v, {vector}), token(p), c, writetime(v) FROM t {filter}"
                );
                let mut all = db.rows(&format!("{select} ALLOW FILTERING"));
                all.retain(|row| !row.starts_with("null"));
                let rank = |row: &String| {
                    let numbers = Vec::from_iter(row.split(',').map(|number| number.parse::<f64>().unwrap()));
                    (-numbers[0], numbers[1], numbers[2])
                };
                all.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap());
                let query = format!("{select} ORDER BY v ANN OF {vector} LIMIT {limit} OFFSET {offset}");
                let found = db.pages(&query, rng.u32(1..12), || {}).concat();
                assert_eq!(
                    found,
                    Vec::from_iter(all.into_iter().skip(offset).take(limit)),
                    "seed {seed}, {filter}"
                );
            }
        }
    }
}

#[test]
fn the_scores_of_long_vectors_are_those_of_their_definitions() {
    let (db, mut rng) = (Db::tiny(), fastrand::Rng::with_seed(1));
    let [a, b] = [(); 2].map(|()| floats(&mut rng, 389));
    db.run("CREATE TABLE t (p int PRIMARY KEY, v vector<float, 389>)");
    let session = db.database.session();
    session.execute("INSERT INTO ks.t (p, v) VALUES (1, ?)", &[Value::from(&a[..])]).unwrap();
    let sum = |term: fn(f64, f64) -> f64| {
        a.iter().zip(&b).map(|(a, b)| term((*a).into(), (*b).into())).sum::<f64>()
    };
    let (product, distance) = (sum(|a, b| a * b), sum(|a, b| (a - b).powi(2)));
    let cosine = product / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt();
    let scores = [(1.0 + cosine) / 2.0, (1.0 + product) / 2.0, 1.0 / (1.0 + distance)];
    db.at_every_stage(|_| {
        let mut rows = session.execute("SELECT v FROM ks.t", &[]).unwrap();
        assert_eq!(rows.next().unwrap().unwrap().get::<Vec<f32>>(0).unwrap(), a);
        for (similarity, expected) in SIMILARITIES.into_iter().zip(scores) {
            let found: f64 =
                db.rows(&format!("SELECT similarity_{similarity}(v, {b:?}) FROM t"))[0].parse().unwrap();
            assert!((found / expected - 1.0).abs() < 1e-4, "{similarity}: {found}, {expected}");
        }
    });
}

#[test]
fn the_nearest_of_the_last_hour_cost_that_hour() {
    let cost = |hours: i32| {
        let db = Db::new();
        db.run(&format!(
            "CREATE TABLE t (p int, ts timestamp, v vector<float, 2>, PRIMARY KEY (p, ts)) WITH {HOURLY}"
        ));
        for _ in 0..hours {
            db.clock.advance(HOUR);
            db.load("INSERT INTO t (p, ts, v) VALUES (?, toTimestamp(now()), [1, 2])", (0..500).map(|p| [p]));
            db.run("FLUSH");
        }
        let cost = db.cost("SELECT p FROM t WHERE ts > now() - 1h ORDER BY v ANN OF [1, 1] LIMIT 3");
        (cost.rows_returned, cost.rows_scanned, cost.blocks_read)
    };
    assert_eq!(cost(30), cost(3));
    assert_eq!(cost(3).0, 3);
}

#[test]
fn a_vector_with_no_score_is_left_out_and_cannot_be_searched_for() {
    let db = Db::tiny();
    db.run("CREATE TABLE t (p int PRIMARY KEY, v vector<float, 2>)");
    for (p, vector) in ["[0, 0]", "[NaN, 1]", "[-1, -1]", "null"].into_iter().enumerate() {
        db.run(&format!("INSERT INTO t (p, v) VALUES ({p}, {vector})"));
    }
    assert_eq!(db.rows("SELECT p FROM t ORDER BY v ANN OF [1, 1] LIMIT 9"), ["2"]);
    db.refuses("SELECT p FROM t ORDER BY v ANN OF [0, 0] LIMIT 9", Invalid, "no direction");
    db.refuses("SELECT p FROM t ORDER BY v ANN OF [1, Infinity] LIMIT 9", Invalid, "infinity");
}

#[test]
fn the_examples_of_the_manual_run() {
    let (db, statements) = (Db::tiny(), examples(include_str!("../../docs/vectors.md")));
    for statement in &statements {
        db.run(statement);
    }
    assert_eq!(db.rows(&statements[2]).len(), 1);
}
