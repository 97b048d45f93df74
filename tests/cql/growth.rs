//! Work that must grow no faster than its job. It is measured in the bytes that a thread allocates or writes to disk,
//! since whatever copies, sorts or encodes a whole structure does that.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::ControlFlow::Break;

use lastn::unstable::storage::{Found, Partitions, Read, ReadStats, Slice};

use crate::harness::{Cql, DAY, Db, HOUR, HOURLY, seeds};

thread_local!(static ALLOCATED_BYTES: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: Every call goes on to the system's allocator unchanged.
#[allow(unsafe_code, reason = "an allocator can be replaced in no other way")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size() as u64);
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + new_size as u64);
        unsafe { System.realloc(old, layout, new_size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        unsafe { System.dealloc(old, layout) }
    }
}

fn cost(db: &Db, work: impl FnOnce()) -> u64 {
    let so_far = || ALLOCATED_BYTES.get() + db.disk.bytes_written();
    let before = so_far();
    work();
    so_far() - before
}

#[track_caller]
fn assert_grows_at_most(times: f64, size: i32, cost_at: impl Fn(i32) -> u64) {
    let (small, large) = (cost_at(size), cost_at(10 * size));
    assert!(small > 0 && large as f64 <= times * small as f64, "{small} became {large}");
}

#[test]
fn appending_to_a_collection_is_linear() {
    for (column, addition) in [("s", "{?}"), ("l", "[?]"), ("m", "{?: 1}"), ("shared", "{?}")] {
        assert_grows_at_most(13.0, 1000, |count| {
            let db = Db::new();
            db.run(
                "CREATE TABLE t (p int, c int, v int, s set<int>, l list<int>, m map<int, int>, shared set<int> static, \
                 PRIMARY KEY (p, c))",
            );
            let append =
                format!("UPDATE t SET {column} = {column} + {addition}, v = ? WHERE p = 0 AND c = 0");
            let cost = cost(&db, || db.load(&append, (0..count).map(|number| [number; 2])));
            let query = format!("SELECT collection_count({column}), v FROM t");
            db.at_every_stage(|_| assert_eq!(db.rows(&query), [format!("{count},{}", count - 1)]));
            cost
        });
    }
}

/// One table is read after every write, which leaves none deferred, and is flushed before it is asked.
#[test]
fn deferred_writes_to_large_rows_give_the_same_answers() {
    for seed in seeds(12) {
        let (random, [eager, lazy]) = (&mut fastrand::Rng::with_seed(seed), [Db::new(), Db::new()]);
        let both = |statement: &str| [&eager, &lazy].into_iter().for_each(|db| drop(db.run(statement)));
        both(
            "CREATE TABLE t (p int, c int, v int, w int, s set<int>, shared set<int> static, PRIMARY KEY (p, c))",
        );
        for time in 0..400 {
            let (row, time) = (format!("WHERE p = {} AND c = 0", random.u8(..2)), time + random.i64(0..20));
            let count = if random.u8(..20) == 0 { 400 } else { 2 };
            let elements = Vec::from_iter((0..count).map(|_| random.u16(..2000).to_string())).join(", ");
            let (set, ttl) = (["s", "shared"][random.usize(..2)], [0, 0, 0, 30][random.usize(..4)]);
            let change = match random.u8(..100) {
                0 => format!("{set} = {{{elements}}}"),
                1..20 => format!("{set} = {set} - {{{elements}}}"),
                20..35 => format!("w = {}", ["null", "1", "2"][random.usize(..3)]),
                35..45 => format!("v = {}", random.u8(..4)),
                _ => format!("{set} = {set} + {{{elements}}}"),
            };
            // A statement that names a row must change more than its partition's statics.
            let change = if change.starts_with("shared") { change + ", v = 3" } else { change };
            both(&match random.u8(..150) {
                0 => format!("DELETE FROM t USING TIMESTAMP {time} {row}"),
                _ => format!("UPDATE t USING TIMESTAMP {time} AND TTL {ttl} SET {change} {row}"),
            });
            eager.run("SELECT c FROM t");
            if random.u8(..40) == 0 {
                [&eager, &lazy].into_iter().for_each(|db| db.clock.advance(HOUR / 300));
                let query = [
                    "SELECT * FROM t WHERE v = 2 ORDER BY c LIMIT 5 ALLOW FILTERING",
                    "SELECT * FROM t WHERE w = 1 AND v > 0 ORDER BY c DESC LIMIT 5 ALLOW FILTERING",
                    "SELECT p, v FROM t ORDER BY v DESC LIMIT 1",
                    "SELECT * FROM t PER PARTITION LIMIT 1",
                    "SELECT count(*) FROM t",
                ][random.usize(..5)];
                eager.run("FLUSH");
                assert_eq!(lazy.rows(query), eager.rows(query), "seed {seed}: {query}");
            }
        }
        lazy.run("FLUSH");
        assert_eq!(lazy.rows("SELECT * FROM t"), eager.rows("SELECT * FROM t"), "seed {seed}");
    }
}

#[test]
fn a_write_beside_a_reader_costs_the_same_in_a_larger_partition() {
    let insert = "INSERT INTO t (p, c) VALUES (0, ?)";
    for write in [insert, "DELETE FROM t WHERE p = 0 AND c > ? AND c <= ?"] {
        assert_grows_at_most(1.5, 10_000, |count| {
            let db = Db::new();
            db.run("CREATE TABLE t (p int, c int, PRIMARY KEY (p, c))");
            db.load(insert, [[-1]]);
            let write = |numbers: std::ops::Range<i32>| match write == insert {
                true => db.load(write, numbers.map(|number| [number])),
                false => db.load(write, numbers.map(|number| [2 * number, 2 * number + 1])),
            };
            write(0..count);
            let (engine, slices) = (db.store.engine(), [Slice::all()]);
            let table = engine.schema().tables().next().unwrap().clone();
            let read = Read::new(&table, Partitions::ALL, &slices, engine.now().seconds());
            let mut total = 0;
            for number in count..count + 200 {
                let mut beside = |_: Found| {
                    total += cost(&db, || write(number..number + 1));
                    Ok(Break(()))
                };
                engine.read(&read, &mut ReadStats::default(), &mut beside).unwrap();
            }
            total
        });
    }
}

#[test]
fn creating_tables_and_keyspaces_is_linear() {
    for in_own_keyspaces in [false, true] {
        assert_grows_at_most(14.0, 150, |count| {
            let db = Db::new();
            db.store.ensure_superuser("owner", "password").unwrap();
            db.session.log_in("owner", "password").unwrap();
            let create = |number| {
                if in_own_keyspaces {
                    db.run(&format!(
                        "CREATE KEYSPACE k{number} WITH replication = {{'class': 'SimpleStrategy'}}"
                    ));
                    db.run(&format!("USE k{number}"));
                }
                db.run(&format!("CREATE TABLE t{number} (p int PRIMARY KEY, v text)"));
                db.run("SELECT schema_version FROM system.local");
            };
            let cost = cost(&db, || (0..count).for_each(create));
            let schema = db.store.engine().schema();
            assert!(
                schema.tables().count() == count as usize && schema == db.restart().store.engine().schema()
            );
            cost
        });
    }
}

#[test]
fn the_retention_view_compares_each_sstable_with_few_others() {
    assert_grows_at_most(11.0, 20, |hours| {
        let db = Db::new();
        db.run(&format!(
            "CREATE TABLE t (p int, c int, v int, PRIMARY KEY (p, c)) WITH {HOURLY} AND gc_grace_seconds = 0"
        ));
        for hour in 0..hours {
            // Each hour has a file that lasts, and one that expires but hides a row of it.
            for ttl in [0, 60] {
                db.run(&format!("INSERT INTO t (p, c, v) VALUES (0, {hour}, 1) USING TTL {ttl}"));
                db.run("FLUSH");
            }
            db.clock.advance(HOUR);
        }
        db.clock.advance(DAY);
        let engine = db.store.engine();
        let report = engine.retention(engine.schema().tables().next().unwrap().id);
        let compared = report.iter().filter(|it| it.expired_bytes > 0 && it.comparisons > 0);
        assert_eq!(compared.count(), hours as usize);
        report.iter().map(|it| it.comparisons).sum()
    });
}
