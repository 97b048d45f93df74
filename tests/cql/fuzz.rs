//! Mutates the statements of the conformance scripts, and runs them. Any answer will do but a panic, an
//! internal error or a long wait. `LASTN_TEST_SEEDS=0..100000` runs it for longer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;
use lastn::ErrorKind;
use lastn::unstable::cql::{KEYWORDS, split, tokens};
use lastn::unstable::session::{Bound, Request};

use crate::harness::{Cql, Db, request, seeds};

#[rustfmt::skip]
const EDGES: &[&str] = &[
    "?", "null", "0", "-1", "2147483648", "9223372036854775807", "-9223372036854775808", "1e400", "-NaN", "''",
    "0x", "{}", "[]", "()", "'", "\"", "$$", "/*", "é", "\0", "..", "P", "2000000000mo", "(", ")", ",", "-", "%",
    "blobAsInt(0x)", "blobAsTimestamp(0x8000000000000000)", "blobAsDate(0xffffffff)", "OR", "!=",
];

/// What lastn adds to CQL, which the conformance scripts hardly have.
const SUMMARIES: &str = "\
CREATE TABLE logs (host text, ts timestamp, status int, ms double, message text, PRIMARY KEY (host, ts))
CREATE INDEX ON logs (message)
INSERT INTO logs (host, ts, status, ms, message) VALUES ('a', '2026-03-29 00:59:00Z', 200, 1.5, 'GET /a')
INSERT INTO logs (host, ts, status, message) VALUES ('a', '2026-03-29 01:03:00Z', 500, 'disk full') USING TTL 99
INSERT INTO logs (host, ts, ms) VALUES ('b', '2026-03-29 01:03:00Z', -1e300)
CREATE ROLLUP r AS SELECT host, time_bucket(1m, ts) AS b, sum(status) AS n FROM logs WHERE ms > 0 GROUP BY host, b
FLUSH
SELECT time_bucket(1m, ts, 'Europe/Berlin') AS b, mean(ms) FROM logs GROUP BY b FILL(linear) ORDER BY b DESC LIMIT 9
SELECT host, time_bucket(1mo, ts) AS b, count(*) FILTER (WHERE status >= 500) FROM logs GROUP BY 1, 2 FILL(0) LIMIT 9
SELECT status / 100 AS c, percentile(ms, 0.5), approx_percentile(ms, 1) FROM logs GROUP BY c HAVING count(*) > 0
SELECT count(DISTINCT status), approx_count_distinct(host), stddev(ms), first(ms), delta(ms), rate(ms, ts) FROM logs
SELECT CASE WHEN ms IS NULL THEN 'x' ELSE upper(message) END, coalesce(ms, 0), round(ms, 2), length(host) FROM logs
SELECT * FROM logs WHERE message ILIKE '%a_' ESCAPE '!' OR NOT has_word(message, 'disk') ORDER BY ts DESC LIMIT 5
SELECT * FROM logs WHERE regexp_like(message, 'f(u|o)l+') AND (ms, host) < (2.0, 'b') ORDER BY ms DESC, host LIMIT 5
SELECT n, last(b, b) FROM (SELECT * FROM r LIMIT 5) GROUP BY n ORDER BY 2 DESC
INSERT INTO logs (host, ts, ms) SELECT 'c', ts, max(ms) FROM logs GROUP BY ts
";

/// The statements of each script, which are its lines that start with a letter.
fn scripts() -> Vec<Vec<String>> {
    let directory =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance/scripts")).unwrap();
    let mut paths: Vec<_> = directory.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let statements = |text: String| {
        text.lines().filter(|line| line.starts_with(char::is_alphabetic)).map(String::from).collect()
    };
    let texts = paths.iter().map(|path| std::fs::read_to_string(path).unwrap());
    texts.chain([SUMMARIES.into()]).map(statements).collect()
}

fn mutate(statement: &str, script: &[String], random: &mut Rng) -> String {
    let mut parts: Vec<_> = tokens(statement).collect();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..parts.len());
        let donor: Vec<_> = tokens(&script[random.usize(..script.len())]).collect();
        let from = random.usize(..donor.len());
        match random.u32(..10) {
            0 if parts.len() > 1 => drop(parts.remove(at)),
            1 => drop(parts.splice(at..at, donor[from..].iter().take(random.usize(1..8)).copied())),
            2 => drop(parts.splice(at.., donor[from..].iter().copied())),
            3 => parts[at].text = KEYWORDS[random.usize(..KEYWORDS.len())],
            4 | 5 => parts[at].text = EDGES[random.usize(..EDGES.len())],
            // A token of the same kind mostly still parses, and so gets further.
            _ => {
                parts[at] = *donor[from..]
                    .iter()
                    .chain(&donor)
                    .find(|it| it.kind == parts[at].kind)
                    .unwrap_or(&parts[at])
            }
        }
    }
    parts.iter().map(|token| token.text).collect()
}

fn try_out(db: &Db, text: &str, random: &mut Rng) {
    split(text);
    let Ok(prepared) = db.session.prepare(text) else { return };
    let bytes: Vec<Vec<u8>> = (0..prepared.metadata.variables.specs.len())
        .map(|_| {
            (0..random.choice([0, 1, 4, 4, 8, 12, 16]).unwrap())
                .map(|_| random.choice([0, 0, 0, 1, 4, 0x80, 0xFF]).unwrap())
                .collect()
        })
        .collect();
    let values: Vec<_> = bytes
        .iter()
        .map(|bytes| {
            random.choice([Bound::Value(bytes), Bound::Value(bytes), Bound::Null, Bound::Unset]).unwrap()
        })
        .collect();
    let request =
        Request { page_size: Some(random.u32(..4)), tracing: random.u32(..8) == 0, ..request(&values) };
    if let Err(error) = db.session.execute(&prepared.metadata.id, &request) {
        assert!(!matches!(error.kind(), ErrorKind::Internal | ErrorKind::Corrupt | ErrorKind::Io), "{error}");
    }
}

#[test]
fn mutated_statements_get_an_answer() {
    let scripts = scripts();
    for seed in seeds(scripts.len() as u64) {
        let (script, random) = (&scripts[seed as usize % scripts.len()], &mut Rng::with_seed(seed));
        let db = Db::tiny();
        for statement in script {
            _ = db.attempt(statement);
            for _ in 0..8 {
                let (text, started) = (mutate(statement, script, random), Instant::now());
                assert!(
                    catch_unwind(AssertUnwindSafe(|| try_out(&db, &text, random))).is_ok(),
                    "seed {seed}: {text}"
                );
                assert!(started.elapsed() < Duration::from_secs(20), "seed {seed} hangs: {text}");
            }
        }
        db.run("COMPACT");
    }
}
