//! The stores in `tests/fixtures`, one for each released format. Every later release must open them, and give the
//! same answers. So never write one again: a new format gets a new one.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lastn::unstable::env::{Disk, Env, SimDisk};
use lastn::unstable::storage::{self, ArchiveRole, EngineOptions, Sizes};
use lastn::unstable::stream::{Event, OffsetRanges, Pump, StreamConfig, Topic};
use lastn::{ErrorKind, Result};

use crate::bucket::Site;
use crate::harness::{Cql, Db, HOUR};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// Several blocks and pages from a few hundred rows, of which the first hour's leave the disk.
fn site() -> Site {
    let sizes = Sizes { block_rows: 48, page_blocks: 2, ..EngineOptions::default().sizes };
    Site { local_age: Some(HOUR + HOUR / 2), ..Site::new(sizes) }
}

pub struct Fixture {
    pub site: Site,
    pub disk: SimDisk,
    answers: String,
}

impl Fixture {
    /// A simulated copy, with the clock where it stood when the answers were taken.
    pub fn named(name: &str) -> Self {
        let (directory, site, disk) = (Path::new(FIXTURES).join(name), site(), SimDisk::default());
        copy_in(&directory.join("data"), &disk, Path::new("/data"));
        copy_in(&directory.join("bucket"), &site.bucket, Path::new("/bucket"));
        site.clock.advance(2 * HOUR);
        Self { site, disk, answers: fs::read_to_string(directory.join("answers.txt")).unwrap() }
    }

    fn all() -> Vec<Self> {
        let names = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().file_name());
        let all: Vec<_> = names.map(|name| Self::named(name.to_str().unwrap())).collect();
        assert!(!all.is_empty());
        all
    }

    /// The last query reads what is only in the commit log.
    #[track_caller]
    pub fn check_answers(&self, db: &Db, has_log: bool) {
        let (published, _) = self.answers.rsplit_once("SELECT").unwrap();
        let expected = if has_log { &self.answers } else { published };
        assert_eq!(answer(db, expected), expected);
    }

    fn check(&self, db: &Db, has_log: bool) {
        self.check_answers(db, has_log);
        let reader = db.connect();
        reader.log_in("reader", "fixture").unwrap();
        assert_eq!(reader.rows("SELECT count(*) FROM typed"), ["2"]);
        reader.refuses("SELECT * FROM series", ErrorKind::Unauthorized, "GRANT");
    }
}

fn copy_in(from: &Path, disk: &SimDisk, to: &Path) {
    if from.is_dir() {
        let names = fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name());
        names.for_each(|name| copy_in(&from.join(&name), disk, &to.join(&name)));
    } else {
        disk.create(to).unwrap().write_at(0, &fs::read(from).unwrap()).unwrap();
    }
}

/// The queries among these lines, each with its rows below it.
fn answer(db: &Db, lines: &str) -> String {
    let mut answers = String::new();
    for query in lines.lines().filter(|line| line.starts_with("SELECT")) {
        writeln!(answers, "{query}").unwrap();
        db.rows(query).iter().for_each(|row| writeln!(answers, "> {row}").unwrap());
    }
    answers
}

#[test]
fn a_data_directory_opens_whole() {
    for fixture in Fixture::all() {
        let Fixture { site, disk, .. } = &fixture;
        let env = Env { disk: Arc::new(disk.clone()), clock: site.clock.clone() };
        let verified = storage::verify(env, Path::new("/data")).unwrap();
        assert!(verified.damage.is_empty() && verified.sstables > 0 && verified.archived > 0);
        let writer = site.start(ArchiveRole::Writer, disk, &site.link()).unwrap();
        fixture.check(&writer, true);
        writer.run("COMPACT");
        fixture.check(&writer, true);
    }
}

#[test]
fn an_archive_serves_a_follower_and_a_new_writer() {
    for fixture in Fixture::all() {
        fixture.check(&fixture.site.follower().0, false);
        fixture.check(&fixture.site.writer().0, false);
    }
}

/// Two events, of which the second is a dead letter.
struct TwoEvents(i64);

impl Topic for TwoEvents {
    fn extents(&mut self) -> Option<OffsetRanges> {
        Some([(3, Some(0..2))].into())
    }

    fn assign(&mut self, _: &[(i32, i64)]) -> Result<()> {
        Ok(())
    }

    fn poll<T>(&mut self, _: Duration, take: impl FnOnce(Event) -> T) -> Result<Option<T>> {
        let (offset, unix_millis) = (self.0, Some(crate::harness::START_MILLIS));
        self.0 += 1;
        let value = [&br#"{"sensor": 7}"#[..], b"no JSON"].get(offset as usize).copied();
        Ok(value.map(|_| take(Event { partition: 3, offset, unix_millis, key: Some(b"k"), value })))
    }

    fn positions(&self) -> Vec<(i32, i64)> {
        Vec::new()
    }

    fn commit(&mut self, _: &[(i32, i64)]) {}
}

fn read_stream(db: &Db) {
    let [name, topic, keyspace, table] = ["events", "topic", "ks", "streamed"].map(String::from);
    let config = StreamConfig { name, topic, keyspace, table, ..StreamConfig::default() };
    let mut pump = Pump::open(&db.database, &config, Arc::default(), || Ok(TwoEvents(0))).unwrap();
    pump.admit().unwrap();
    assert_eq!(pump.transfer(Duration::ZERO).unwrap(), 2);
}

#[test]
#[ignore = "makes a fixture in FIXTURE, a directory that has only written.cql and the queries of answers.txt"]
fn write() {
    let directory = Path::new(FIXTURES).join(std::env::var("FIXTURE").unwrap());
    assert!(!directory.join("data").exists(), "a fixture is never written again");
    let (site, mut times) = (site(), 1);
    let (writer, _) = site.writer();
    let engine = writer.store.engine();
    for line in fs::read_to_string(directory.join("written.cql")).unwrap().lines() {
        match line.split_once(' ') {
            Some(("--", _)) => {}
            Some(("?", count)) => times = count.parse().unwrap(),
            Some(("@", "stream")) => read_stream(&writer),
            Some(("@", "publish")) => engine.drain().unwrap(),
            Some(("@", "hour")) => {
                site.clock.advance(HOUR);
                writer.maintain();
            }
            _ => (0..std::mem::replace(&mut times, 1)).for_each(|number| {
                let receipt = writer.run(&line.replace('#', &number.to_string())).receipt;
                receipt.into_iter().for_each(|receipt| writer.store.wait(receipt).unwrap());
            }),
        }
    }
    let answers = directory.join("answers.txt");
    fs::write(&answers, answer(&writer, &fs::read_to_string(&answers).unwrap())).unwrap();
    for disk in [&writer.disk, &site.bucket] {
        for (path, _) in disk.files() {
            let copy = directory.join(path.strip_prefix("/").unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::write(copy, disk.read(&path).unwrap()).unwrap();
        }
    }
}

#[test]
fn a_store_of_format_1_that_has_passwords_requires_a_log_in() {
    let Fixture { site, disk, .. } = Fixture::named("format-1");
    assert!(site.start(ArchiveRole::Writer, &disk, &site.link()).unwrap().restart().store.requires_login());
}
