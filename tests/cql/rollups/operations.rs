//! Rollups in backups and archives, and with the worker's own thread.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lastn::Database;
use lastn::unstable::env::{Env, Fault};
use lastn::unstable::session::{self, RawSession, Settings};
use lastn::unstable::storage::Sizes;

use super::*;
use crate::bucket::{Site, held};
use crate::harness::{HOUR, options};

#[test]
fn a_backup_carries_the_stale_groups_to_the_restored_store() {
    let db = with_rollup("");
    db.run(&insert("a", 0, 1));
    catch_up(&db);
    db.run(&insert("a", 1, 2));
    db.run("BACKUP TO '/copy'");
    let open = |directory| {
        let env = Env { disk: Arc::new(db.disk.clone()), clock: db.clock.clone() };
        let database =
            session::open_with(Path::new(directory), env, options(Sizes::TINY), Settings::default());
        let store = session::store(&database.unwrap()).clone();
        store.catch_up_rollups().unwrap();
        store
    };
    let backup = open("/copy");
    assert_eq!(totals(&RawSession::new(&backup, None, None), "a"), ["1,1"]);
    backup.engine().restore_to(Path::new("/restored")).unwrap();
    assert_eq!(totals(&RawSession::new(&open("/restored"), None, None), "a"), ["2,3"]);
}

#[test]
fn a_store_whose_rollup_has_hidden_values_verifies() {
    let db = with_rollup("AND default_time_to_live = 3600");
    db.run(&insert("a", 0, 1));
    catch_up(&db);
    db.run("COMPACT");
    let env = Env { disk: Arc::new(db.disk.clone()), clock: db.clock.clone() };
    drop(db);
    let verified = lastn::unstable::storage::verify(env, Path::new("/data")).unwrap();
    assert_eq!((verified.sstables, verified.damage.len()), (2, 0));
}

#[test]
fn a_follower_shows_what_was_published_and_a_successor_finishes_the_work() {
    let site = Site::new(Sizes::TINY);
    let (writer, _) = site.writer();
    writer.run(TABLE);
    writer.run(&format!("CREATE ROLLUP r AS {BY_HOST}"));
    writer.run(&insert("a", 0, 1));
    writer.maintain();
    let (follower, _) = site.follower();
    assert_eq!(status(&follower, "state"), "'current'");

    let published = held(&site.bucket, "publications");
    writer.clock.advance(Duration::from_secs(60));
    writer.maintain();
    assert_eq!(held(&site.bucket, "publications"), published, "an idle store published");

    writer.run(&insert("a", 1, 2));
    writer.store.engine().maintain().unwrap();
    (0..2).for_each(|_| follower.maintain());
    assert_eq!(
        (totals(&follower, "a"), status(&follower, "state")),
        (vec!["1,1".to_owned()], "'updating'".into())
    );
    drop(writer);
    site.writer().0.maintain();
    follower.maintain();
    assert_eq!(
        (totals(&follower, "a"), status(&follower, "state")),
        (vec!["2,3".to_owned()], "'current'".into())
    );
}

#[test]
fn a_full_disk_still_loses_the_rows_that_its_rollup_has_counted() {
    let db = with_rollup("AND retention = {'keep': '1h', 'by': 'ts'}");
    db.run(&insert("a", 0, 1));
    db.maintain();
    db.run("FLUSH");
    db.disk.set_fault(Fault::Full);
    db.clock.advance(2 * HOUR);
    db.maintain();
    assert_eq!((db.rows("SELECT * FROM t").len(), totals(&db, "a")), (0, vec!["1,1".to_owned()]));
}

#[test]
fn a_full_disk_loses_the_counted_rows_while_newer_ones_wait_to_be_counted() {
    for (options, removal) in
        [("AND retention = {'keep': '1h', 'by': 'ts'}", None), ("", Some("TRUNCATE t WHERE ts < now() - 1h"))]
    {
        let db = with_rollup(options);
        db.run(&insert("a", 0, 1));
        db.maintain();
        db.run("FLUSH");
        db.clock.advance(2 * HOUR);
        db.run("INSERT INTO t (host, ts, v) VALUES ('b', toTimestamp(now()), 5)");
        db.disk.set_fault(Fault::Full);
        // The log still has preallocated room, which this uses up.
        while db.attempt("INSERT INTO t (host, ts, path) VALUES ('b', toTimestamp(now()), 'x')").is_ok() {}
        removal.inspect(|cut| drop(db.run(cut)));
        assert!(db.store.catch_up_rollups().is_err());
        db.store.engine().maintain().unwrap();
        assert_eq!(
            (db.rows("SELECT host FROM t"), totals(&db, "a")),
            (vec!["'b'".to_owned()], vec!["1,1".to_owned()])
        );
        assert_eq!(totals(&db, "b").len(), 0);
        db.disk.set_fault(Fault::None);
        db.maintain();
        assert_eq!(totals(&db, "b"), ["1,5"]);
    }
}

#[test]
fn an_embedded_database_keeps_its_rollups_current_by_itself() {
    let directory = tempfile::tempdir().unwrap();
    let session = Database::open(&directory).unwrap().session();
    let keyspace = "CREATE KEYSPACE ks WITH replication = {'class': 'SimpleStrategy'}";
    for statement in [keyspace, "USE ks", TABLE, &format!("CREATE ROLLUP r AS {BY_HOST}"), &insert("a", 0, 7)]
    {
        session.execute(statement, &[]).unwrap();
    }
    let started = Instant::now();
    let row = loop {
        match session.execute("SELECT total FROM r", &[]).unwrap().next() {
            Some(row) => break row.unwrap(),
            None => assert!(started.elapsed() < Duration::from_secs(60), "the worker did not run"),
        }
        std::thread::park_timeout(Duration::from_millis(20));
    };
    assert_eq!(row.get::<i32>(0).unwrap(), 7);
    drop(session);
    assert!(Database::open(&directory).is_ok(), "the worker kept the directory locked");
}
