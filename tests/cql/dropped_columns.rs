//! `ALTER TABLE … DROP … USING TIMESTAMP`, after which the column is added again.

use lastn::ErrorKind::Invalid;

use crate::harness::{Cql, Db, seeds};

/// The judge is a table that never lost its columns, and never got the writes that were dropped.
#[test]
fn the_cells_written_after_the_time_come_back() {
    for seed in seeds(30) {
        let (mut db, mut rng) = (Db::tiny(), fastrand::Rng::with_seed(seed));
        for table in ["t", "judge"] {
            db.run(&format!("CREATE TABLE {table} (p int, c int, s int STATIC, v int, e set<int>, w int, PRIMARY KEY (p, c))"));
        }
        let stir = |db: Db, rng: &mut fastrand::Rng| match rng.u8(..6) {
            0 => db.restart(),
            choice => {
                ["FLUSH", "COMPACT"].iter().take(usize::from(choice) / 2).for_each(|it| drop(db.run(it)));
                db.maintain();
                db
            }
        };
        for step in 0..60 {
            let (p, c, time) = (rng.u8(..4), rng.u8(..4), rng.u8(90..112));
            let (change, is_dropped) = match rng.u8(..4) {
                0 => (format!("s = {step} WHERE p = {p}"), time <= 100),
                1 => (format!("v = {step} WHERE p = {p} AND c = {c}"), time <= 100),
                2 => (format!("e = e + {{{}}} WHERE p = {p} AND c = {c}", step % 3), time <= 100),
                _ => (format!("w = {step} WHERE p = {p} AND c = {c}"), false),
            };
            for table in ["t", "judge"].into_iter().take(if is_dropped { 1 } else { 2 }) {
                db.run(&format!("UPDATE {table} USING TIMESTAMP {time} SET {change}"));
            }
            if step % 10 == 9 {
                db = stir(db, &mut rng);
            }
        }
        db.run("ALTER TABLE t DROP (s, v, e) USING TIMESTAMP 100");
        for _ in 0..2 {
            db = stir(db, &mut rng);
            let alive = db.rows("SELECT p, c, w FROM judge WHERE w >= 0 ALLOW FILTERING");
            assert_eq!(db.rows("SELECT * FROM t"), alive, "seed {seed}");
            assert_eq!(db.rows("SELECT count(*) FROM t"), [alive.len().to_string()], "seed {seed}");
        }
        db.run("ALTER TABLE t ADD (s int STATIC, v int, e set<int>)");
        db = db.after_power_loss(|_| {});
        for _ in 0..2 {
            for query in ["* FROM {}", "count(*), sum(v) FROM {}", "* FROM {} WHERE v > 30 ALLOW FILTERING"] {
                let [found, expected] =
                    ["t", "judge"].map(|table| db.rows(&format!("SELECT {}", query.replace("{}", table))));
                assert_eq!(found, expected, "seed {seed}: {query}");
            }
            db = stir(db, &mut rng);
        }
    }
}

#[test]
fn a_refused_statement_loses_nothing_and_a_plain_drop_keeps_nothing() {
    let db = Db::tiny();
    db.run("CREATE TABLE t (p int PRIMARY KEY, v int)");
    db.load("INSERT INTO t (p, v) VALUES (?, 7) USING TIMESTAMP 200", (0..2500).map(|p| [p]));
    db.load("INSERT INTO t (p, v) VALUES (?, 1) USING TIMESTAMP 50", (2500..5000).map(|p| [p]));
    db.refuses("ALTER TABLE t DROP (v, p) USING TIMESTAMP 100", Invalid, "primary key");
    assert_eq!(db.rows("SELECT count(v) FROM t"), ["5000"]);
    db.run("ALTER TABLE t DROP v USING TIMESTAMP 100");
    db.refuses("ALTER TABLE t ADD v text", Invalid, "dropped column");
    db.run("ALTER TABLE t ADD v int");
    assert_eq!(db.rows("SELECT count(v), min(v) FROM t"), ["2500,7"]);
    db.run("ALTER TABLE t DROP v");
    db.run("ALTER TABLE t ADD v int");
    assert_eq!(db.rows("SELECT count(v) FROM t"), ["0"]);
}
