//! The stable API, on a real directory.

use lastn::{Database, ErrorKind, Options, Value};

#[test]
fn values_go_in_rows_come_out_in_pages_and_all_of_it_outlives_the_process() {
    let directory = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    options.sync_writes = false;
    let session = Database::open_with(&directory, options).unwrap().session();
    for statement in [
        "CREATE KEYSPACE app WITH replication = {'class': 'SimpleStrategy'}",
        "USE app",
        "CREATE TABLE t (p int, c bigint, note text, tags set<text>, PRIMARY KEY (p, c))",
    ] {
        assert_eq!(session.execute(statement, &[]).unwrap().count(), 0);
    }
    let insert =
        |values: &[Value]| session.execute("INSERT INTO t (p, c, note, tags) VALUES (1, ?, ?, ?)", values);
    (0..12_000).for_each(|c| drop(insert(&[c.into(), "kept".into(), Value::Null]).unwrap()));
    insert(&[0.into(), Value::Unset, Value::Set(vec!["b".into(), "a".into()])]).unwrap();
    assert!(
        insert(&["one".into(), Value::Null, Value::Null])
            .unwrap_err()
            .to_string()
            .contains("bad value for c")
    );
    assert!(insert(&[]).unwrap_err().to_string().contains("3 markers, but 0 values"));
    assert!(Database::open(&directory).is_err(), "a session keeps the directory locked");
    drop(session);

    let session = Database::open(&directory).unwrap().session();
    let all =
        |session: &lastn::Session| session.execute("SELECT * FROM app.t WHERE p = ?", &[1.into()]).unwrap();
    assert!(all(&session).map(|row| row.unwrap().get::<i64>(1).unwrap()).eq(0..12_000));
    let first = all(&session).next().unwrap().unwrap();
    assert_eq!(first.values()[..3], [Value::Int(1), Value::BigInt(0), "kept".into()]);
    assert_eq!(first.get_named::<Vec<String>>("tags").unwrap(), ["a", "b"]);
    assert!(first.get::<bool>(2).unwrap_err().to_string().starts_with("note: "));
    assert!(first.get::<i32>(4).is_err() && first.get_named::<i32>("missing").is_err());
    session.execute("ALTER TABLE app.t DROP note", &[]).unwrap();
    assert!(all(&session).columns().eq(["p", "c", "tags"]));
}

#[test]
fn the_timezone_option_reads_times_that_name_no_zone() {
    let directory = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    options.timezone = Some("Nowhere/Land".into());
    assert_eq!(Database::open_with(&directory, options.clone()).unwrap_err().kind(), ErrorKind::Config);
    options.timezone = Some("Asia/Tokyo".into());
    let session = Database::open_with(&directory, options).unwrap().session();
    let mut rows = session.execute("SELECT (timestamp)'1970-01-01 09:00' FROM system.local", &[]).unwrap();
    assert_eq!(rows.next().unwrap().unwrap().values(), [Value::Timestamp(0)]);
}

/// A copy of an open store is what a crash of the process leaves.
#[test]
fn unsynced_writes_of_many_threads_are_in_order_and_in_the_log() {
    const THREADS: i32 = 4;
    const ROWS: i32 = 20_000;
    let [directory, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut options = Options::default();
    options.sync_writes = false;
    let database = Database::open_with(&directory, options).unwrap();
    let run = |statement| drop(database.session().execute(statement, &[]).unwrap());
    run("CREATE KEYSPACE app WITH replication = {'class': 'SimpleStrategy'}");
    run("CREATE TABLE app.t (p int, c int, note text, PRIMARY KEY (p, c))");
    // Some rows are longer than what the log maps at once, and together they fill a segment.
    let note = |c: i32| "x".repeat(if c % 5000 == 2500 { 12 << 20 } else { c as usize % 100 });
    std::thread::scope(|scope| {
        for thread in 0..THREADS {
            let session = database.session();
            scope.spawn(move || {
                for c in (thread..ROWS).step_by(THREADS as usize) {
                    let values = [(c % 7).into(), c.into(), note(c).into()];
                    session.execute("INSERT INTO app.t (p, c, note) VALUES (?, ?, ?)", &values).unwrap();
                }
            });
        }
    });
    let copied =
        std::process::Command::new("cp").arg("-R").arg(directory.path().join(".")).arg(copy.path()).status();
    assert!(copied.unwrap().success());
    assert_eq!(copy.path().join("log").read_dir().unwrap().count(), 2);
    for database in [database, Database::open(&copy).unwrap()] {
        let rows = database.session().execute("SELECT c, note FROM app.t ORDER BY c DESC LIMIT 99999", &[]);
        let found = rows.unwrap().map(|row| row.unwrap().values());
        assert!(found.eq((0..ROWS).rev().map(|c| vec![Value::Int(c), note(c).into()])));
    }
}
