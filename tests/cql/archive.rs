//! The archive, followers and takeovers, when nothing fails.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use lastn::ErrorKind;
use lastn::unstable::env::{Disk, Env, SimDisk};
use lastn::unstable::session::{self, Request, Settings};
use lastn::unstable::storage::{self, ArchiveOptions, ArchiveRole, EngineOptions, Sizes};

use crate::bucket::{Site, held};
use crate::harness::*;

const GRACE: Duration = Duration::from_secs(601);
const ALL: &str = "SELECT * FROM t";

fn usual_site() -> Site {
    Site::new(EngineOptions::default().sizes)
}

/// Each hour, 20 rows for each sensor. `ts` counts minutes.
fn fill(writer: &Db, hours: std::ops::Range<i32>, sensors: i32) {
    writer.run(&format!(
        "CREATE TABLE IF NOT EXISTS t (sensor int, ts int, value int, PRIMARY KEY (sensor, ts)) \
         WITH CLUSTERING ORDER BY (ts DESC) AND {HOURLY}"
    ));
    let mut random = fastrand::Rng::with_seed(hours.start as u64);
    for hour in hours {
        let rows = (0..20 * sensors).map(|row| [row % sensors, hour * 60 + row / sensors, random.i32(..)]);
        writer.load("INSERT INTO t (sensor, ts, value) VALUES (?, ?, ?)", rows);
        writer.clock.advance(HOUR);
        writer.maintain();
    }
}

fn locations(db: &Db) -> (usize, usize) {
    let all = db.rows("SELECT location FROM system_views.catalog");
    let local = all.iter().filter(|location| *location == "'local'").count();
    (local, all.iter().filter(|location| *location == "'archive'").count())
}

#[test]
fn hot_queries_ask_nothing_of_the_bucket_and_cold_ones_little() {
    let site = Site { local_age: Some(2 * HOUR + HOUR / 2), ..usual_site() };
    let (writer, link) = site.writer();
    fill(&writer, 0..4, 4000);
    assert_eq!(locations(&writer), (2, 2));
    assert_eq!(held(&writer.disk, "sstables").0, 2);
    assert!(held(&site.bucket, "sstables").1 > 4 * (256 << 10), "each file has several chunks");

    let writer = writer.restart();
    let before = link.requests.load(SeqCst);
    assert_eq!(writer.rows("SELECT * FROM t WHERE sensor = 7 LIMIT 10").len(), 10);
    assert_eq!(writer.rows("SELECT * FROM t ORDER BY ts DESC LIMIT 100").len(), 100);
    assert_eq!(writer.rows("SELECT count(*) FROM t"), ["320000"]);
    assert_eq!(link.requests.load(SeqCst), before);

    let mut writer = writer;
    for sensor in 0..20 {
        let cold = format!("SELECT ts FROM t WHERE sensor = {sensor} AND ts < 60 LIMIT 10");
        let (follower, follower_link) = site.follower();
        for (db, link, most) in [(&writer, &link, 2), (&follower, &follower_link, 3)] {
            let before = link.requests.load(SeqCst);
            let trace = db.trace(&cold);
            let requests = link.requests.load(SeqCst) - before;
            assert!((1..=most).contains(&requests), "{requests}");
            assert!(
                trace.iter().any(|event| event.starts_with(&format!("Archive: {requests} request"))),
                "{trace:?}"
            );
            assert_eq!(db.rows(&cold), (10..20).rev().map(|ts| ts.to_string()).collect::<Vec<_>>());
            assert_eq!(db.cost(&cold).bucket_requests, 0);
        }
        writer = writer.restart();
    }
}

#[test]
fn local_copies_and_the_cache_keep_to_their_budgets() {
    let site = Site { local_bytes: Some(64 << 10), cache_bytes: 100 << 10, ..usual_site() };
    let ((writer, _), plain) = (site.writer(), Db::new());
    [&writer, &plain].into_iter().for_each(|db| fill(db, 0..20, 200));
    assert!((32 << 10..=64 << 10).contains(&held(&writer.disk, "sstables").1));
    assert_eq!(writer.rows(ALL), plain.rows(ALL));
    assert!((1..=100 << 10).contains(&held(&writer.disk, "chunks").1));
    assert_eq!(writer.cost("SELECT * FROM t WHERE sensor = 1 LIMIT 10").bucket_requests, 0);
}

#[test]
fn only_the_archive_lane_waits_for_the_bucket() {
    let site = Site { local_bytes: Some(0), ..usual_site() };
    let (writer, link) = site.writer();
    fill(&writer, 0..1, 3);
    let before = link.requests.load(SeqCst);
    let refusal = writer.session.query(ALL, &Request { local_only: true, ..request(&[]) }).err().unwrap();
    assert!(lastn::unstable::error::is_would_block(&refusal));
    assert_eq!(link.requests.load(SeqCst), before);
}

#[test]
fn a_follower_sees_schema_roles_and_rows_and_changes_nothing() {
    let site = usual_site();
    let (writer, _) = site.writer();
    fill(&writer, 0..2, 3);
    let (follower, _) = site.follower();
    assert_eq!(follower.rows(ALL), writer.rows(ALL));

    for change in [
        "ALTER TABLE t ADD note text",
        "CREATE INDEX ON t (value)",
        "CREATE ROLE reader",
        "INSERT INTO t (sensor, ts, note) VALUES (1, 500, 'new')",
        "UPDATE t SET note = 'x' WHERE sensor = 1 AND ts = 499 IF EXISTS",
        "DELETE FROM t WHERE sensor = 2",
        "TRUNCATE t WHERE ts < 10",
        "COMPACT t",
        "FLUSH t",
        "TRUNCATE t",
    ] {
        follower.refuses(change, ErrorKind::Invalid, "follows /bucket, and only reads");
        writer.run(change);
        writer.maintain();
        follower.maintain();
        for query in [ALL, "DESCRIBE KEYSPACE ks", "LIST ROLES"] {
            assert_eq!(follower.rows(query), writer.rows(query), "{change}");
        }
    }
    assert_eq!(held(&follower.disk, "footers").0 + held(&follower.disk, "log").0, 0);
}

#[test]
fn an_idle_writer_publishes_nothing_and_a_follower_keeps_what_it_has_read() {
    let site = usual_site();
    let (writer, _) = site.writer();
    fill(&writer, 0..1, 3);
    let (follower, _) = site.follower();
    assert!(follower.cost(ALL).bucket_requests > 0);
    let publications = held(&site.bucket, "publications").0;
    writer.maintain();
    assert_eq!(held(&site.bucket, "publications").0, publications);

    // More changes than one chain of publications holds.
    for number in 0..150 {
        writer.run(&format!("ALTER TABLE t WITH comment = '{number}'"));
        writer.clock.advance(Duration::from_secs(30));
        writer.maintain();
        if number % 70 == 0 {
            follower.maintain();
            assert_eq!(follower.rows("DESCRIBE TABLE t"), writer.rows("DESCRIBE TABLE t"));
            assert_eq!(follower.cost(ALL).bucket_requests, 0);
        }
    }
    assert!(held(&site.bucket, "publications").0 < 90);
}

#[test]
fn expiry_removes_objects_once_followers_have_had_time() {
    let site = Site { local_bytes: Some(0), ..usual_site() };
    let (writer, _) = site.writer();
    fill(&writer, 0..3, 3);
    writer
        .run(&format!("CREATE TABLE brief (k int PRIMARY KEY) WITH default_time_to_live = 60 AND {HOURLY}"));
    writer.run("INSERT INTO brief (k) VALUES (1)");
    writer.maintain();
    let ((follower, _), rows) = (site.follower(), writer.rows(ALL));
    assert_eq!(held(&site.bucket, "sstables").0, 4);

    writer.run("TRUNCATE t WHERE ts < 120");
    writer.clock.advance(Duration::from_secs(61));
    writer.maintain();
    assert_eq!(follower.rows(ALL), rows);
    writer.clock.advance(GRACE);
    writer.maintain();
    assert_eq!((held(&site.bucket, "sstables").0, held(&writer.disk, "footers").0), (1, 1));
    follower.maintain();
    assert_eq!(follower.rows(ALL), writer.rows(ALL));
}

#[test]
fn a_new_writer_takes_over_and_fences_the_old_one() {
    let site = usual_site();
    let (old, old_link) = site.writer();
    fill(&old, 0..3, 3);
    let ((follower, _), published) = (site.follower(), old.rows(ALL));
    old.run("INSERT INTO t (sensor, ts) VALUES (9, 9)");

    let (new, _) = site.writer();
    assert_eq!((new.rows(ALL), locations(&new)), (published, (0, 3)));
    assert!(old.store.engine().maintain().is_err());
    old.refuses(
        "INSERT INTO t (sensor, ts) VALUES (9, 10)",
        ErrorKind::Invalid,
        "another writer has taken over",
    );
    assert!(old.store.engine().metrics().failure.is_some());

    fill(&new, 3..5, 3);
    assert_eq!(locations(&new), (5, 0));
    follower.maintain();
    assert_eq!(follower.rows(ALL), new.restart().rows(ALL));

    // What it never published can still be read, and it needs no bucket to know that it is fenced.
    old_link.cut();
    let old = old.restart();
    assert_eq!(old.rows("SELECT ts FROM t WHERE sensor = 9"), ["9"]);
    old.refuses("TRUNCATE t", ErrorKind::Invalid, "another writer has taken over");
}

#[test]
fn an_archive_that_vanishes_is_an_outage() {
    let site = usual_site();
    let (writer, _) = site.writer();
    fill(&writer, 0..2, 3);
    let (follower, _) = site.follower();
    let rename = |from: &str, to: &str| {
        for (path, _) in site.bucket.files() {
            site.bucket.rename(&path, &Path::new(to).join(path.strip_prefix(from).unwrap())).unwrap();
        }
    };
    rename("/bucket", "/away");
    let writer = writer.restart();
    writer.run("INSERT INTO t (sensor, ts) VALUES (9, 9)");
    assert!([&writer, &follower].iter().all(|db| db.store.engine().maintain().is_err()));
    rename("/away", "/bucket");
    writer.maintain();
    follower.maintain();
    assert_eq!(follower.rows(ALL), writer.rows(ALL));
}

#[test]
fn an_old_copy_of_the_writers_disk_does_not_replace_the_archive() {
    let site = usual_site();
    let (writer, link) = site.writer();
    fill(&writer, 0..1, 3);
    let copy = writer.disk.after_power_loss(0);
    fill(&writer, 1..2, 3);
    let stale = site.start(ArchiveRole::Writer, &copy, &link).unwrap();
    stale.refuses("TRUNCATE t", ErrorKind::Invalid, "another writer has taken over");
    assert_eq!(site.follower().0.rows(ALL), writer.rows(ALL));
}

#[test]
fn a_directory_and_its_role_must_fit() {
    let site = Site { local_bytes: Some(0), ..usual_site() };
    let refusal = |outcome: lastn::Result<Db>| outcome.err().unwrap().to_string();
    assert!(
        refusal(site.start(ArchiveRole::Follower, &SimDisk::default(), &site.link()))
            .contains("nothing is published")
    );

    // A store that had no archive gets one.
    let plain = Db::new();
    fill(&plain, 0..2, 3);
    let (disk, rows) = (plain.disk.clone(), plain.rows(ALL));
    drop(plain);
    site.start(ArchiveRole::Writer, &disk, &site.link()).unwrap().maintain();
    assert_eq!(site.follower().0.rows(ALL), rows);

    assert!(
        refusal(site.start(ArchiveRole::Follower, &disk, &site.link())).contains("a directory of its own")
    );
    let alone = Db::open(disk.clone(), site.clock.clone(), options(site.sizes), Settings::default());
    assert!(refusal(alone).contains("keeps some of its SSTables in /bucket"));
    let elsewhere = usual_site();
    assert!(
        refusal(elsewhere.start(ArchiveRole::Writer, &disk, &elsewhere.link()))
            .contains("the store's archive?")
    );

    let env = Env { disk: Arc::new(disk.clone()), clock: site.clock.clone() };
    let verified = storage::verify(env.clone(), Path::new("/data")).unwrap();
    assert_eq!((verified.archived, verified.damage.len()), (2, 0));
    assert!(storage::salvage(env, Path::new("/data")).unwrap().is_empty());
    assert_eq!(site.start(ArchiveRole::Writer, &disk, &site.link()).unwrap().rows(ALL), rows);
}

#[test]
fn a_backup_holds_the_archived_files_too() {
    let site = Site { local_age: Some(HOUR + HOUR / 2), ..Site::new(Sizes::TINY) };
    let (writer, _) = site.writer();
    fill(&writer, 0..3, 3);
    assert!(locations(&writer).1 > 0);
    writer.run("BACKUP TO '/copy'");
    let env = Env { disk: Arc::new(writer.disk.clone()), clock: site.clock.clone() };
    let copy = session::open_with(Path::new("/copy"), env, options(site.sizes), Settings::default()).unwrap();
    assert_eq!(
        session::RawSession::new(session::store(&copy), None, None).rows("SELECT * FROM ks.t"),
        writer.rows(ALL)
    );
}

#[test]
fn a_counter_update_holds_no_lock_while_it_waits_for_the_bucket() {
    let site = Site { local_bytes: Some(0), ..usual_site() };
    let (writer, link) = site.writer();
    writer.run("CREATE TABLE n (p int PRIMARY KEY, hits counter)");
    let add = |hits: i32| format!("UPDATE n SET hits = hits + {hits} WHERE p = 0");
    writer.run(&add(1));
    writer.maintain();
    let writer = writer.restart();
    // The first update's read waits for the second to end. A lock would block both for ever.
    let (other, second) = (writer.connect(), add(10));
    *link.interrupt.lock() = Some((
        link.requests.load(SeqCst),
        Box::new(move || thread::spawn(move || drop(other.run(&second))).join().unwrap()),
    ));
    writer.run(&add(100));
    assert!(link.interrupt.lock().is_none());
    assert_eq!(writer.rows("SELECT hits FROM n"), ["111"]);
}

#[test]
fn verify_reads_what_only_the_archive_has() {
    let site = Site { local_bytes: Some(0), ..usual_site() };
    let (writer, _) = site.writer();
    fill(&writer, 0..2, 3);
    let env = Env { disk: Arc::new(writer.disk.after_power_loss(0)), clock: site.clock.clone() };
    let verify = |link| {
        let options = ArchiveOptions {
            cache_directory: Some("/cache".into()),
            ..ArchiveOptions::new(link, ArchiveRole::Follower)
        };
        storage::verify_with_archive(env.clone(), Path::new("/data"), Some(options))
    };
    let verified = verify(site.link()).unwrap();
    assert_eq!((verified.rows, verified.archived, verified.damage.len()), (120, 0, 0));

    let unreachable = site.link();
    unreachable.cut();
    assert!(verify(unreachable).unwrap_err().to_string().contains("--local-only"));

    let (object, _) = site
        .bucket
        .files()
        .into_iter()
        .find(|(path, _)| path.extension().is_some_and(|it| it == "sst"))
        .unwrap();
    site.bucket.tamper(&object, |bytes| bytes[40] ^= 1);
    let damage = verify(site.link()).unwrap().damage;
    assert!(damage.len() == 1 && damage[0].to_string().contains(object.to_str().unwrap()), "{damage:?}");
}
