//! The archive under outages, power loss, damage and racing writers.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use lastn::ErrorKind;
use lastn::unstable::env::{Fault, SimDisk};
use lastn::unstable::storage::{ArchiveRole, Sizes};
use parking_lot::Mutex;

use crate::bucket::{Site, held};
use crate::harness::*;

const GRACE: Duration = Duration::from_secs(601);

fn create_tables(writer: &Db) {
    for table in ["a", "b"] {
        writer.run(&format!("CREATE TABLE {table} (p int, n int, v int, PRIMARY KEY (p, n)) WITH {HOURLY}"));
    }
    writer.run("CREATE INDEX ON a (v)");
}

/// Writes the number to both tables at once, and returns when that is durable.
fn write(writer: &Db, n: usize) -> lastn::Result<()> {
    let insert = |table| format!("INSERT INTO {table} (p, n, v) VALUES ({}, {n}, {n})", n % 3);
    let response = writer.attempt(&format!("BEGIN BATCH {} {} APPLY BATCH", insert("a"), insert("b")))?;
    writer.store.wait(response.receipt.unwrap())
}

/// How many numbers a store has. They must be the first ones, in both tables and in the index.
#[track_caller]
fn written(db: &Db) -> usize {
    let [a, b] = ["a", "b"].map(|table| db.rows(&format!("SELECT v FROM {table} ORDER BY n LIMIT 100000")));
    assert_eq!(a, (0..a.len()).map(|n| n.to_string()).collect::<Vec<_>>());
    assert_eq!(a, b);
    assert_eq!(db.rows("SELECT n FROM a WHERE v = 0").len(), a.len().min(1));
    a.len()
}

/// Lets the writer remove all that it would, and checks that the bucket then holds just what is needed.
#[track_caller]
fn settle(site: &Site, writer: &Db) {
    for _ in 0..8 {
        writer.maintain();
        site.clock.advance(GRACE);
    }
    writer.maintain();
    assert_eq!(written(&site.follower().0), written(writer));
}

#[test]
fn no_failure_loses_a_published_row_or_splits_a_batch() {
    for seed in seeds(40) {
        let mut random = fastrand::Rng::with_seed(seed);
        let site = Site { local_bytes: Some(random.u64(..8000)), ..Site::new(Sizes::TINY) };
        let (mut writer, mut link) = site.writer();
        create_tables(&writer);
        writer.maintain();
        let (follower, _) = site.follower();
        let (mut acknowledged, mut published, mut followed) = (0, 0, 0);
        for _ in 0..25 {
            let request = link.requests.load(SeqCst) + random.u64(..12);
            let fault = random.u8(..6);
            match fault {
                0 => *link.failing.lock() = request..request + random.u64(1..20),
                1 => writer.disk.set_fault(Fault::PowerLossAt(writer.disk.steps() + random.u64(..90))),
                2 => writer.disk.set_fault(Fault::ErrorAt(writer.disk.steps() + random.u64(..90))),
                _ => {}
            }
            let batches = acknowledged..acknowledged + random.usize(..8);
            acknowledged += batches.take_while(|n| write(&writer, *n).is_ok()).count();
            site.clock.advance(Duration::from_secs(random.u64(..900)));
            if writer.store.engine().maintain().is_ok() {
                published = acknowledged;
            }
            link.mend();

            if (1..=3).contains(&fault) {
                let is_lost = random.u8(..4) == 0;
                let disk =
                    if is_lost { SimDisk::default() } else { writer.disk.after_power_loss(random.u64(..)) };
                writer.disk.set_fault(Fault::PowerLossAt(0));
                link = site.link();
                writer =
                    site.start(ArchiveRole::Writer, &disk, &link).unwrap_or_else(|e| panic!("{seed}: {e}"));
                let kept = written(&writer);
                assert!(kept >= if is_lost { published } else { acknowledged }, "seed {seed}");
                acknowledged = kept;
            }
            follower.maintain();
            let seen = written(&follower);
            assert!((published.max(followed)..=written(&writer)).contains(&seen), "seed {seed}");
            followed = seen;
        }

        // A start finds what failed uploads left behind.
        let writer = writer.restart();
        settle(&site, &writer);
        let bytes = writer.rows("SELECT sum(bytes) FROM system_views.catalog");
        assert_eq!([held(&site.bucket, "sstables").1.to_string()], *bytes, "seed {seed}");
    }
}

#[test]
fn a_writer_that_pauses_anywhere_cannot_harm_its_successor() {
    let mut takeovers = 0;
    for pause in 0.. {
        let site = Site { local_bytes: Some(0), ..Site::new(Sizes::TINY) };
        let (old, link) = site.writer();
        create_tables(&old);
        (0..5).for_each(|n| write(&old, n).unwrap());
        old.maintain();

        let successor = Arc::new(Mutex::new(None));
        let take_over = {
            let (site, successor) = (site.clone(), successor.clone());
            move || {
                let (new, _) = site.writer();
                let kept = written(&new);
                (kept..kept + 3).for_each(|n| write(&new, n).unwrap());
                // The publications that the old writer knew are removed, so their numbers are free again.
                settle(&site, &new);
                *successor.lock() = Some((new, kept + 3));
            }
        };
        *link.interrupt.lock() = Some((link.requests.load(SeqCst) + pause, Box::new(take_over)));
        let disk = old.disk.clone();
        drop(old);
        let carry_on = || {
            let old = site.start(ArchiveRole::Writer, &disk, &link)?;
            (5..8).try_for_each(|n| {
                site.clock.advance(GRACE);
                write(&old, n).and_then(|()| old.store.engine().maintain())
            })?;
            old.store.engine().drain()
        };
        let outcome = carry_on();
        let Some((new, count)) = successor.lock().take() else {
            outcome.unwrap();
            break;
        };
        takeovers += 1;
        let old = site.start(ArchiveRole::Writer, &disk, &link).unwrap();
        assert!(write(&old, 8).is_err() && old.store.engine().maintain().is_err(), "pause {pause}");
        let new = new.restart();
        settle(&site, &new);
        assert_eq!(written(&new), count, "pause {pause}");
    }
    assert!(takeovers > 15, "{takeovers}");
}

#[test]
fn an_outage_stops_only_cold_reads_and_publishing() {
    let site = Site { local_age: Some(HOUR), ..Site::new(Sizes::TINY) };
    let (writer, link) = site.writer();
    create_tables(&writer);
    write(&writer, 0).unwrap();
    site.clock.advance(2 * HOUR);
    writer.maintain();
    let (follower, follower_link) = site.follower();

    link.cut();
    follower_link.cut();
    let writer = writer.restart();
    write(&writer, 1).unwrap();
    site.clock.advance(2 * HOUR);
    writer.run("FLUSH");
    assert!(writer.store.engine().maintain().is_err() && follower.store.engine().maintain().is_err());
    assert_eq!(writer.rows("SELECT n FROM b ORDER BY n DESC LIMIT 1"), ["1"]);
    writer.refuses("SELECT n FROM b", ErrorKind::Io, "/bucket/shards/0/sstables/");
    let metrics = [&writer, &follower].map(|db| db.store.engine().metrics());
    assert!(metrics[0].failure.is_none() && metrics[1].failure.is_some());
    assert_eq!(metrics[0].archive.as_ref().unwrap().lag, 2 * HOUR);
    assert!(site.start(ArchiveRole::Writer, &SimDisk::default(), &link).is_err());

    link.mend();
    follower_link.mend();
    writer.maintain();
    follower.maintain();
    assert_eq!((written(&writer), written(&follower)), (2, 2));
    assert!(follower.store.engine().metrics().failure.is_none());
}

#[test]
fn damage_in_the_bucket_is_named_and_damage_in_the_cache_heals() {
    let site = Site::new(Sizes::TINY);
    let (writer, _) = site.writer();
    create_tables(&writer);
    (0..9).for_each(|n| write(&writer, n).unwrap());
    writer.maintain();

    let (follower, _) = site.follower();
    follower.run("SELECT * FROM b WHERE p = 0 LIMIT 1");
    let kept = follower.disk.files();
    assert!(kept.len() >= 2);
    kept.iter().for_each(|(path, _)| follower.disk.tamper(path, |bytes| bytes.fill(7)));
    assert_eq!(written(&follower), 9);
    assert_eq!(written(&follower.restart()), 9);

    let (mut refusals, mut random) = (0, fastrand::Rng::with_seed(1));
    for (path, bytes) in site.bucket.files() {
        for at in (0..20).map(|_| random.usize(..bytes as usize)) {
            site.bucket.tamper(&path, |bytes| bytes[at] ^= 1);
            let follower = site.start(ArchiveRole::Follower, &SimDisk::default(), &site.link());
            let queries = ["SELECT * FROM a", "SELECT * FROM b", "SELECT * FROM a WHERE v = 4"];
            let answer = |db: &Db| queries.iter().map(|query| db.page_of(query, 100, None)).collect();
            match follower.and_then(|follower| -> lastn::Result<Vec<_>> { answer(&follower) }) {
                Ok(answers) => assert_eq!(answers, answer(&writer).unwrap()),
                Err(refusal) => {
                    assert!(refusal.to_string().contains(path.to_str().unwrap()), "{path:?}: {refusal}");
                    refusals += 1;
                }
            }
            site.bucket.tamper(&path, |bytes| bytes[at] ^= 1);
        }
    }
    assert!(refusals > 50, "{refusals}");
}

#[test]
fn an_empty_directory_takes_over_only_when_told_to() {
    let site = Site { may_take_over: false, ..Site::new(Sizes::TINY) };
    let (writer, _) = site.writer();
    writer.run("CREATE TABLE t (p int PRIMARY KEY)");
    let disk = SimDisk::default();
    let refusal = site.start(ArchiveRole::Writer, &disk, &site.link()).err().unwrap().to_string();
    assert!(refusal.contains("--take-over") && refusal.contains("will be lost"), "{refusal}");
    writer.run("INSERT INTO t (p) VALUES (1)");
    writer.maintain();

    let successor =
        Site { may_take_over: true, ..site.clone() }.start(ArchiveRole::Writer, &disk, &site.link());
    assert_eq!(successor.unwrap().rows("SELECT p FROM t"), ["1"]);
}

#[test]
fn a_bucket_that_stops_honouring_if_none_match_is_noticed_at_the_next_start() {
    let site = Site::new(Sizes::TINY);
    let (writer, link) = site.writer();
    writer.maintain();
    let disk = writer.disk.clone();
    drop(writer);
    link.ignores_if_none_match.store(true, SeqCst);
    for disk in [&disk, &SimDisk::default()] {
        let refusal = site.start(ArchiveRole::Writer, disk, &link).err().unwrap();
        assert!(refusal.to_string().contains("ignores If-None-Match"), "{refusal}");
    }

    // A writer that starts in an outage finds out before it publishes.
    link.cut();
    let writer = site.start(ArchiveRole::Writer, &disk, &link).unwrap();
    link.mend();
    assert!(writer.store.engine().maintain().unwrap_err().to_string().contains("ignores If-None-Match"));
}
