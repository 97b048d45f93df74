//! Expiry, time windows and cuts, over simulated months.

use lastn::unstable::schema::{Retention, RetentionClock, Table, TimeWindows};
use lastn::unstable::storage::*;

use crate::harness::*;

const HOUR: u32 = 3600;
const ROWS_PER_FLUSH: i64 = 500;

fn windowed(length_seconds: u32) -> Table {
    let mut table = series(1);
    table.options.compaction.windows =
        Some(TimeWindows { length_seconds: length_seconds.into(), ticks_per_second: 1_000_000 });
    table
}

fn store_for(table: &Table) -> Store {
    Store::new(options(EngineOptions::default().sizes), table)
}

fn millis(store: &Store) -> i64 {
    i64::from(store.now().0) * 1000
}

fn disk_bytes(store: &Store) -> u64 {
    store.files(".sst").iter().map(|(_, bytes)| bytes).sum()
}

#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    LateOnArrival,
    LateByWriteTime,
    NullsAndCollections,
    OneLastingRowADay,
}

/// Ninety days of hourly flushes under a 7-day TTL. Returns the store, having checked each hour that
/// the disk holds at most nine days' rows and nine times the bytes of a settled day.
fn ninety_days(twist: Twist) -> Store {
    let (table, mut random) = (windowed(DAY), fastrand::Rng::with_seed(5));
    let (store, mut day_bytes) = (store_for(&table), u64::MAX / 9);
    for hour in 0..90 * 24 {
        let fill = |batch: &mut Batch| {
            for index in 0..ROWS_PER_FLUSH {
                let is_lasting = twist == Twist::OneLastingRowADay && hour % 24 == 12 && index == 0;
                let (mut t, mut stamp) =
                    (millis(&store) + index * 7000, store.stamp(if is_lasting { 0 } else { 7 * DAY }));
                if matches!(twist, Twist::LateOnArrival | Twist::LateByWriteTime) && index % 100 == 50 {
                    let lateness_millis = random.i64(1..3 * i64::from(DAY)) * 1000 + 1;
                    t -= lateness_millis;
                    stamp.written.0 -=
                        if twist == Twist::LateByWriteTime { lateness_millis * 1000 } else { 0 };
                }
                let mut row = point(&table, t, random.i64(..), stamp);
                if twist == Twist::NullsAndCollections {
                    let null = Stamp::deleted(stamp.written, stamp.ttl_seconds, store.now());
                    row.put(
                        table.columns[3].id,
                        Stamp { written: WriteTime(stamp.written.0 - 1), ..null },
                        &[],
                    );
                    collection::put_keyed(
                        &mut row,
                        &table.columns[3],
                        stamp,
                        &random.i32(..).to_be_bytes(),
                        &[],
                    );
                    row.put(table.columns[4].id, null, &[]);
                }
                batch.put_row(table.id, &partition(index as i32 % 10), &row);
            }
        };
        store.write(fill).unwrap();
        store.engine.flush(table.id).unwrap();
        store.advance(HOUR);
        store.engine.maintain().unwrap();
        let rows: u64 = store.engine.catalog(table.id).iter().map(|sstable| sstable.rows).sum();
        assert!(rows as i64 <= 9 * 24 * ROWS_PER_FLUSH, "{rows} rows in hour {hour}");
        assert!(
            disk_bytes(&store) <= 9 * day_bytes,
            "{} bytes in hour {hour}, at {day_bytes} a day",
            disk_bytes(&store)
        );
        if hour + 1 == 6 * 24 {
            day_bytes = disk_bytes(&store) / 6;
        }
    }
    store
}

#[test]
fn a_week_of_ttl_keeps_nine_days_and_writes_each_byte_under_four_times() {
    let metrics = ninety_days(Twist::None).engine.metrics();
    let written = (metrics.flushed_bytes + metrics.compacted_bytes) as f64 / metrics.flushed_bytes as f64;
    assert!(written < 4.0, "{written}");
    assert!(metrics.sstables <= 8, "a closed window is one SSTable: {}", metrics.sstables);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_late_rows_hold_nothing_back() {
    for twist in [Twist::LateOnArrival, Twist::LateByWriteTime] {
        let rows = ninety_days(twist).points(&series(1)).unwrap().len() as i64;
        assert!((7 * 24 - 2..7 * 24).contains(&(rows / ROWS_PER_FLUSH)), "{rows}");
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_nulls_and_collections_expire_with_their_rows() {
    let store = ninety_days(Twist::NullsAndCollections);
    store.advance(7 * DAY);
    store.engine.maintain().unwrap();
    assert_eq!(disk_bytes(&store), 0);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn slow_rows_that_never_expire_survive_and_pin_nothing() {
    let store = ninety_days(Twist::OneLastingRowADay);
    store.advance(8 * DAY);
    store.engine.maintain().unwrap();
    assert_eq!(store.points(&series(1)).unwrap().len(), 90);
    assert_eq!(store.engine.catalog(series(1).id).iter().map(|sstable| sstable.rows).sum::<u64>(), 90);
}

#[test]
fn a_dead_sstable_is_unlinked_without_being_read() {
    let (table, store) = (windowed(HOUR), store_for(&windowed(HOUR)));
    store.put(&table, 1, 0..5000, 60).unwrap();
    store.engine.flush(table.id).unwrap();
    store.put(&table, 1, 100..200, 0).unwrap();
    store.advance(59);
    store.engine.maintain().unwrap();
    assert_eq!(store.files(".sst").len(), 1);
    store.advance(1);
    let read_before = store.disk.bytes_read();
    store.engine.maintain().unwrap();
    assert_eq!((disk_bytes(&store), store.disk.bytes_read()), (0, read_before));
}

#[test]
fn an_idle_memtable_expires_too() {
    let (table, store) = (series(1), store_for(&series(1)));
    store.put(&table, 1, 0..5000, 60).unwrap();
    store.advance(60);
    store.engine.maintain().unwrap();
    assert_eq!((store.files(".sst"), store.files(".log")), (vec![], vec![]));
    assert_eq!(store.engine.metrics().memtable_bytes, 0);
}

#[test]
fn an_expired_cell_stays_while_it_hides_a_live_one_and_the_report_says_so() {
    let (table, store) = (windowed(HOUR), store_for(&windowed(HOUR)));
    store.put(&table, 1, 0..300, 0).unwrap();
    store.engine.flush(table.id).unwrap();
    store.advance(HOUR);
    store.put(&table, 1, 290..1000, 60).unwrap();
    store.engine.flush(table.id).unwrap();
    store.advance(60);
    store.engine.maintain().unwrap();
    assert_eq!(store.points(&table).unwrap().len(), 290);
    let report = store.engine.retention(table.id);
    assert_eq!(report.iter().map(|file| file.sstable.rows).collect::<Vec<_>>(), [300, 10]);
    assert!(report[0].held_by.as_ref().unwrap().contains("no TTL"));
    assert!(report[1].held_by.as_ref().unwrap().contains(&format!("SSTable {}", report[0].sstable.id.0)));
    store.engine.compact(table.id).unwrap();
    assert_eq!(store.engine.catalog(table.id).iter().map(|sstable| sstable.rows).collect::<Vec<_>>(), [290]);
}

#[test]
fn a_flush_is_split_by_window_and_a_future_write_closes_none() {
    let (table, store) = (windowed(DAY), store_for(&windowed(DAY)));
    let at_day =
        |day: i64| Stamp::live(WriteTime((millis(&store) + day * 86_400_000) * 1000), 0, store.now());
    let write = |day, t| {
        store
            .write(|batch| batch.put_row(table.id, &partition(1), &point(&table, t, t, at_day(day))))
            .unwrap()
    };
    [-2, -1, 0, 100_000].into_iter().for_each(|day| write(day, day));
    for flush in 1..=3 {
        write(0, flush);
        store.engine.flush(table.id).unwrap();
        store.engine.maintain().unwrap();
        assert_eq!(store.files(".sst").len() as i64, 3 + flush, "an open window waits for four runs");
    }
    store.advance(DAY);
    store.engine.maintain().unwrap();
    assert_eq!(
        store.engine.catalog(table.id).iter().map(|sstable| sstable.rows).collect::<Vec<_>>(),
        [1, 1, 1, 4]
    );
}

#[test]
fn a_cut_costs_the_same_for_any_size_and_unlinks_what_it_covers() {
    let cost = |windows: i64| {
        let mut table = windowed(HOUR);
        table.options.compaction.enabled = false;
        let store = store_for(&table);
        for window in 0..windows {
            store.put(&table, 1, window * 100..(window + 1) * 100, 0).unwrap();
            store.engine.flush(table.id).unwrap();
        }
        store.put(&table, 1, [1_000_000], 0).unwrap();
        let (steps, bytes_read, oldest_kept) =
            (store.disk.steps(), store.disk.bytes_read(), windows * 100 - 150);
        let start = Slice::after(&clustering_key(table.clustering(), &[oldest_kept.to_be_bytes()]));
        store.engine.truncate(table.id, &[Cut::Rows(Slice { start, ..Slice::all() })]).unwrap();
        let unlinks = windows as u64 - 2;
        let cost = (store.disk.steps() - steps - unlinks, store.disk.bytes_read() - bytes_read);
        assert_eq!((store.files(".sst").len(), store.points(&table).unwrap().len()), (2, 151));
        cost
    };
    assert_eq!(cost(3), (3, 0), "a write, a sync and the record that vouches for them");
    assert_eq!(cost(60), (3, 0));
}

#[test]
fn retention_by_write_time_reaches_old_and_new_rows() {
    let (mut table, store) = (windowed(DAY), store_for(&windowed(DAY)));
    for day in 0..40 {
        if day == 20 {
            table.options.retention =
                Some(Retention { keep_seconds: u64::from(10 * DAY), by: RetentionClock::WriteTime });
            store.define(&table).unwrap();
        }
        store.put(&table, 1, day * 1000..day * 1000 + 300, 0).unwrap();
        store.engine.flush(table.id).unwrap();
        store.advance(DAY - 1);
        store.engine.maintain().unwrap();
        store.advance(1);
        let days = if day < 20 { day as usize + 1 } else { 10 };
        assert_eq!(
            (store.points(&table).unwrap().len(), store.files(".sst").len()),
            (days * 300, days),
            "day {day}"
        );
    }
    let oldest = &store.engine.retention(table.id)[0];
    assert_eq!((oldest.due_at, &oldest.held_by), (Some(store.now().plus(1)), &None));
}
