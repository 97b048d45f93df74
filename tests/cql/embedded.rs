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
