//! Damaged files give the right answer or an error that names them.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lastn::unstable::env::{Disk, Env, SimClock, SimDisk, UnixMicros};
use lastn::unstable::schema::{Index, IndexTarget, Table};
use lastn::unstable::storage::*;
use lastn::{ErrorKind, Result};

use crate::harness::*;

type Points = Vec<(i32, i64, i64)>;

fn indexed() -> Table {
    let (column, options) = (series(1).columns[2].id, Default::default());
    Table {
        indexes: vec![Index { name: "v".into(), column, target: IndexTarget::Whole, class: None, options }],
        ..series(1)
    }
}

/// A closed store with two SSTables, their value filters, and writes in three log segments.
fn closed_store() -> (SimDisk, Points) {
    let table = indexed();
    let store = Store::new(options(Sizes { log_segment_bytes: 400, ..Sizes::TINY }), &table);
    for t in 0..20 {
        let (key, stamp) = (partition(t as i32 % 2), store.stamp(t as u32 % 3 * DAY));
        let mut row = point(&table, t, t, stamp);
        collection::put_keyed(&mut row, &table.columns[3], stamp, &7i32.to_be_bytes(), &[]);
        row.put(table.columns[4].id, stamp, &b"a note that repeats, a note that repeats"[..t as usize * 2]);
        store.write(|batch| batch.put_row(table.id, &key, &row)).unwrap();
        if t == 6 || t == 13 {
            let deleted = Stamp::deleted(stamp.written, 0, store.now());
            store
                .write(|batch| batch.delete_range(table.id, &key, &Slice::prefixed(row.key()), deleted))
                .unwrap();
            store.engine.flush(table.id).unwrap();
        }
    }
    (store.disk.clone(), store.points(&table).unwrap())
}

fn copy_of(disk: &SimDisk) -> SimDisk {
    let copy = SimDisk::default();
    for (path, _) in disk.files() {
        copy.create(&path).unwrap().write_at(0, &disk.read(&path).unwrap()).unwrap();
    }
    copy
}

fn env(disk: &SimDisk) -> Env {
    Env {
        disk: Arc::new(disk.clone()),
        clock: Arc::new(SimClock::at(UnixMicros(i64::from(START.0) * 1_000_000))),
    }
}

/// Every point, after reads in each order and through the index.
fn read_all(disk: &SimDisk) -> Result<Points> {
    let (store, table, slices) =
        (Store::open(disk.clone(), START, options(Sizes::TINY))?, indexed(), [Slice::all()]);
    let filter = Filter::Test(
        &table.columns[2],
        Test::In([4i64, 9].map(|v| Cow::Owned(v.to_be_bytes().into())).into()),
    );
    let read = Read::new(&table, Partitions::ALL, &slices, START);
    let by_note = [SortColumn { column: &table.columns[4], descending: true }];
    let orders = [Order::Clustering { reversed: true, columns: 1 }, Order::Value(&by_note)];
    for read in orders
        .map(|order| Read { order, ..read.clone() })
        .into_iter()
        .chain([Read { per_partition_limit: Some(2), ..read.clone() }])
        .chain([Read { filter: Some(&filter), ..read.clone() }])
    {
        store.engine.read(&read, &mut ReadStats::default(), &mut |_| Ok(ControlFlow::Continue(())))?;
    }
    store.points(&table)
}

/// Each file that has a format, with its length less the zeros that a log ends in.
fn used_files(disk: &SimDisk) -> Vec<(PathBuf, usize)> {
    let used = |path: &Path| disk.read(path).unwrap().iter().rposition(|byte| *byte != 0).unwrap() + 1;
    let paths = disk.files().into_iter().map(|(path, _)| path);
    let formatted = paths.filter(|path| !path.ends_with("reserve") && !path.ends_with("host_id"));
    formatted.map(|path| (path.clone(), used(&path))).collect()
}

fn names(failure: &lastn::Error, path: &Path) -> bool {
    failure.kind() == ErrorKind::Corrupt && failure.to_string().contains(path.to_str().unwrap())
}

#[test]
fn a_flipped_or_missing_byte_gives_the_right_answer_or_names_the_file() {
    let (whole, expected) = closed_store();
    assert_eq!(used_files(&whole).len(), 9);
    let mut failures = 0;
    for (path, len) in used_files(&whole) {
        for (offset, is_flip) in (0..len).flat_map(|offset| [(offset, true), (offset, false)]) {
            let disk = copy_of(&whole);
            disk.tamper(&path, |bytes| {
                if is_flip {
                    bytes[offset] ^= 1 << (offset % 8)
                } else {
                    bytes.remove(offset);
                }
            });
            let case = format!("{} at {offset}, flipped: {is_flip}", path.display());
            let found = verify(env(&disk), Path::new(DIRECTORY))
                .map_or_else(|failure| vec![failure], |verified| verified.damage);
            match read_all(&disk) {
                Ok(points) => assert_eq!(points, expected, "{case}"),
                Err(failure) => {
                    assert!(names(&failure, &path), "{case}: {failure}");
                    assert!(
                        found.iter().any(|failure| names(failure, &path)),
                        "{case}: verify found {found:?}"
                    );
                    failures += 1;
                }
            }
            assert!(!found.is_empty() || !path.starts_with("/data/sstables"), "{case}: verify found nothing");
        }
    }
    assert!(failures > 5000, "{failures}");
}

#[test]
fn a_missing_file_is_named() {
    let (whole, expected) = closed_store();
    let files = used_files(&whole);
    let newest_segment = files.iter().rfind(|(path, _)| path.starts_with("/data/log")).unwrap();
    for (path, _) in files.iter().filter(|file| *file != newest_segment) {
        let disk = copy_of(&whole);
        disk.remove(path).unwrap();
        if path.ends_with("horizon") {
            assert_eq!(read_all(&disk).unwrap(), expected, "the horizon holds no data, and starts again");
            continue;
        }
        let failure = read_all(&disk).unwrap_err();
        assert!(names(&failure, path), "{}: {failure}", path.display());
    }
}

#[test]
fn the_files_that_hold_no_data_are_made_again() {
    let (whole, expected) = closed_store();
    for path in ["/data/reserve", "/data/host_id"].map(Path::new) {
        let (missing, garbled) = (copy_of(&whole), copy_of(&whole));
        missing.remove(path).unwrap();
        garbled.tamper(path, |bytes| *bytes = vec![0xff; 3]);
        for disk in [missing, garbled] {
            assert_eq!(read_all(&disk).unwrap(), expected);
            assert!(disk.read(path).unwrap().len() > 3, "{path:?}");
        }
    }
}

#[test]
fn a_log_that_is_cut_anywhere_keeps_the_writes_before_the_cut() {
    let (table, store) = (series(1), Store::new(options(Sizes::TINY), &series(1)));
    (0..8).for_each(|t| store.put(&table, 1, [t], 0).unwrap());
    let (segment, mut kept) = (store.files(".log").remove(0).0, 0);
    for len in 0..800 {
        let disk = copy_of(&store.disk);
        disk.tamper(&segment, |bytes| bytes.truncate(len));
        let points = Store::open(disk, START, options(Sizes::TINY)).unwrap().points(&table).unwrap();
        assert!(points.len() >= kept && points.iter().map(|point| point.1).eq(0..points.len() as i64));
        kept = points.len();
    }
    assert_eq!(kept, 8);
}

#[test]
fn salvage_keeps_all_that_can_be_read() {
    let (whole, expected) = closed_store();
    for (path, len) in used_files(&whole) {
        for offset in (20..len).step_by(23) {
            let disk = copy_of(&whole);
            disk.tamper(&path, |bytes| bytes[offset] ^= 0x40);
            let case = format!("{} at {offset}", path.display());
            let lost = salvage(env(&disk), Path::new(DIRECTORY))
                .unwrap_or_else(|failure| panic!("{case}: {failure}"));
            assert_eq!(verify(env(&disk), Path::new(DIRECTORY)).unwrap().damage.len(), 0, "{case}");
            let points = read_all(&disk).unwrap_or_else(|failure| panic!("{case}: {failure}"));
            let missing = expected.iter().filter(|point| !points.contains(point)).count();
            // An SSTable has six rows, and a log record one.
            let most = match path.extension().and_then(|extension| extension.to_str()) {
                Some("sst") => 6,
                Some("log") => 1,
                _ => 0,
            };
            assert!(
                missing <= most && (missing == 0 || lost.iter().any(|failure| names(failure, &path))),
                "{case}: {missing}"
            );
        }
    }
}

#[test]
fn a_file_from_a_newer_release_is_refused_untouched() {
    let (whole, _) = closed_store();
    for (path, _) in used_files(&whole) {
        let disk = copy_of(&whole);
        disk.tamper(&path, |bytes| bytes[8] += 1);
        assert!(
            read_all(&disk).err().is_none_or(|failure| !failure.to_string().contains("newer")),
            "{path:?}"
        );
        let disk = copy_of(&whole);
        disk.tamper(&path, |bytes| {
            bytes[8] += 1;
            let checksum = crc32fast::hash(&bytes[..12]);
            bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
        });
        let before = disk.read(&path).unwrap();
        let failure = read_all(&disk).unwrap_err();
        assert!(names(&failure, &path) && failure.to_string().contains("use a newer lastn"), "{failure}");
        assert_eq!(disk.read(&path).unwrap(), before);
    }
}

/// The checksummed stretches of a file: an SSTable's parts, or a log's payloads with their headers.
fn checksummed(path: &Path, bytes: &[u8], salt: u32) -> Vec<(usize, usize)> {
    let word = |at: usize| bytes.get(at..at + 4).map(|word| u32::from_le_bytes(word.try_into().unwrap()));
    let (mut stretches, is_parts) = (Vec::new(), path.starts_with("/data/sstables"));
    let mut start = if path.ends_with("manifest") { 24 } else { 16 };
    while let Some(end) = match is_parts {
        true => (start + 1..bytes.len()).find(|end| word(*end) == Some(crc32fast::hash(&bytes[start..*end]))),
        false => word(start + 16)
            .filter(|crc| *crc == header_crc(salt, &bytes[start..start + 16]))
            .map(|_| start + 20 + word(start).unwrap() as usize),
    } {
        stretches.push((if is_parts { start } else { start + 20 }, end));
        start = if is_parts { end + 4 } else { end };
    }
    stretches.into_iter().filter(|(start, end)| start < end).collect()
}

fn header_crc(salt: u32, fields: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    hasher.update(fields);
    hasher.finalize()
}

/// Damages bytes and then mends their checksum, so that the decoders meet them. `LASTN_FUZZ_SECONDS`
/// makes it run for that long.
#[test]
fn no_bytes_make_a_reader_panic() {
    let (whole, _) = closed_store();
    let salt =
        u32::from_le_bytes(whole.read(Path::new("/data/manifest")).unwrap()[16..20].try_into().unwrap());
    let stretches_of = |(path, _): (PathBuf, usize)| {
        let stretches = checksummed(&path, &whole.read(&path).unwrap(), salt);
        stretches.into_iter().map(move |stretch| (path.clone(), stretch))
    };
    let stretches: Vec<_> = used_files(&whole).into_iter().flat_map(stretches_of).collect();
    let seconds = std::env::var("LASTN_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (deadline, quick, mut refused) = (Instant::now() + Duration::from_secs(seconds), seeds(6000), 0);
    for seed in (quick.start..).take_while(|seed| *seed < quick.end || Instant::now() < deadline) {
        let (mut random, disk) = (fastrand::Rng::with_seed(seed), copy_of(&whole));
        let (path, (start, end)) = stretches[random.usize(..stretches.len())].clone();
        disk.tamper(&path, |bytes| {
            for _ in 0..random.u8(1..4) {
                let at = random.usize(start..end);
                let byte = [0, 1, 0x7F, 0x80, 0xFF, random.u8(..), bytes[at].wrapping_add(1), bytes[at] ^ 1]
                    [random.usize(..8)];
                bytes[at..end.min(at + [1, 1, 1, 2, 9][random.usize(..5)])].fill(byte);
            }
            let crc = crc32fast::hash(&bytes[start..end]).to_le_bytes();
            if path.starts_with("/data/sstables") {
                bytes[end..end + 4].copy_from_slice(&crc);
            } else {
                bytes[start - 8..start - 4].copy_from_slice(&crc);
                let crc = header_crc(salt, &bytes[start - 20..start - 4]);
                bytes[start - 4..start].copy_from_slice(&crc.to_le_bytes());
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            let _ = verify(env(&disk), Path::new(DIRECTORY));
            let read = read_all(&disk);
            let store = Store::open(disk.clone(), START.plus(DAY), options(Sizes::TINY))?;
            store.engine.maintain().and_then(|()| store.engine.compact(indexed().id)).and(read)
        }));
        refused +=
            u64::from(outcome.unwrap_or_else(|_| panic!("LASTN_SEED={seed}: {}", path.display())).is_err());
    }
    assert!(refused > 0 || quick.count() == 1);
}

/// Found by the fuzzer above: the id sized an allocation when the recovered rows were flushed.
#[test]
fn a_logged_row_with_an_impossible_column_is_refused() {
    let table = series(1);
    let store = Store::new(options(Sizes::TINY), &table);
    let mut row = point(&table, 1, 1, store.stamp(0));
    row.put(lastn::unstable::schema::ColumnId(u32::MAX >> 2), store.stamp(0), b"x");
    store.write(|batch| batch.put_row(table.id, &partition(1), &row)).unwrap_err();
    store.put(&table, 1, [2], 0).unwrap();
    let refusal = Store::open(store.disk.after_power_loss(0), START, options(Sizes::TINY)).err().unwrap();
    assert!(refusal.to_string().contains(".log"), "{refusal}");
}
