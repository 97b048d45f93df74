//! The lazy reader equals the naive one, whatever the flushes, compactions, purges, cuts and restarts.

use std::collections::{BTreeSet, HashSet};
use std::mem::{Discriminant, discriminant};

use lastn::unstable::storage::{ReadStats, Sizes, Visit};

use crate::harness::{Store, options, seeds, series};
use crate::history::History;
use crate::naive::{Query, Sort};

/// What the reads of some histories came to.
#[derive(Default)]
struct Coverage {
    rows: usize,
    batched_rows: u64,
    totalled_rows: u64,
    directory_entries: u64,
    fates: HashSet<Discriminant<Visit>>,
}

impl Coverage {
    fn compare_with_naive(&mut self, seed: u64, mut history: History, adjust: impl Fn(Query) -> Query) {
        for step in 1..=200 {
            history = history.step();
            for _ in 0..if step % 20 == 0 { 8 } else { 0 } {
                let query = adjust(history.query());
                self.compare_one(&mut history, &query, format_args!("LASTN_SEED={seed}, step {step}"));
            }
        }
        self.totalled_rows += history.totalled_rows.get();
    }

    fn compare_one(&mut self, history: &mut History, query: &Query, place: std::fmt::Arguments) {
        let expected = history.naive.answer(query, history.store.now());
        let mut stats = ReadStats { visits: Some(Vec::new()), ..ReadStats::default() };
        let (found, count, batched_rows) = history.answer(query, &mut stats);
        assert_eq!(found, expected, "{place}: {query:?}");
        assert_eq!(count, expected.len() as u64, "count, {place}: {query:?}");
        self.rows += found.len();
        self.batched_rows += batched_rows;
        self.directory_entries += stats.directory_entries_read;
        self.fates.extend(stats.visits.iter().flatten().map(|(_, visit)| discriminant(visit)));
    }
}

#[test]
fn every_read_equals_the_naive_one() {
    let mut coverage = Coverage::default();
    seeds(400).for_each(|seed| coverage.compare_with_naive(seed, History::new(seed), |query| query));
    assert!(
        coverage.rows > 0 && (coverage.fates.len() == 7 || seeds(400).count() == 1),
        "the histories must take every shortcut"
    );
}

#[test]
fn scans_in_batches_equal_the_naive_one() {
    let mut coverage = Coverage::default();
    let as_scan = |query| Query { sort: Sort::Partition { reversed: false }, limit: 1000, ..query };
    seeds(150).for_each(|seed| coverage.compare_with_naive(seed, History::new(seed).mostly_plain(), as_scan));
    let batched_rows = coverage.batched_rows;
    assert!(batched_rows > 5000 || seeds(150).count() == 1, "only {batched_rows} rows came in batches");
}

#[test]
fn counts_and_totals_of_whole_pages_equal_the_naive_ones() {
    let mut coverage = Coverage::default();
    let as_aggregate = |query| Query {
        sort: Sort::Partition { reversed: false },
        listed: None,
        per_partition_limit: None,
        offset: 0,
        limit: 1000,
        ..query
    };
    for seed in seeds(120) {
        let history = History::new(seed).with_many_sstables();
        coverage.compare_with_naive(
            seed,
            if seed % 2 == 0 { history.mostly_plain() } else { history },
            as_aggregate,
        );
    }
    let rows = coverage.totalled_rows;
    assert!(rows > 15_000 || seeds(120).count() == 1, "only {rows} rows came as totals");
}

#[test]
fn reads_through_the_directory_equal_the_naive_one() {
    let of_listed_partitions = |query: Query| Query { listed: query.listed.or(Some(vec![1])), ..query };
    let first_of_each = |query: Query| Query {
        listed: None,
        filter: None,
        per_partition_limit: query.per_partition_limit.or(Some(1)),
        ..query
    };
    let last_points = |query: Query| Query {
        listed: None,
        filter: None,
        per_partition_limit: Some(1),
        sort: Sort::Partition { reversed: false },
        ..query
    };
    for adjust in [of_listed_partitions, first_of_each, last_points] {
        let mut coverage = Coverage::default();
        for seed in seeds(80) {
            coverage.compare_with_naive(seed, History::new(seed).with_many_sstables(), adjust);
        }
        let entries = coverage.directory_entries;
        assert!(entries > 2000 || seeds(80).count() == 1, "only {entries} entries were read");
    }
}

#[test]
fn reads_of_tiny_partitions_in_clustering_order_equal_the_naive_one() {
    let in_clustering_order = |query: Query| {
        let sort = Sort::Clustering { reversed: query.limit.is_multiple_of(3), columns: 2 };
        Query {
            sort,
            listed: None,
            filter: None,
            per_partition_limit: None,
            limit: query.limit.min(30),
            ..query
        }
    };
    let mut coverage = Coverage::default();
    for seed in seeds(60) {
        coverage.compare_with_naive(seed, History::new(seed).with_tiny_partitions(), in_clustering_order);
    }
    assert!(coverage.rows > 5000 || seeds(60).count() == 1, "only {} rows were read", coverage.rows);
}

/// Only many writes with no flush fill the leaves of a memtable's tree of arrivals, and join them under a branch.
#[test]
fn reads_across_the_partitions_of_a_large_memtable_equal_the_naive_one() {
    let mut coverage = Coverage::default();
    for seed in seeds(6) {
        let mut history = (0..40).fold(History::new(seed), |history, _| history.step());
        for burst in 0..12 {
            (0..120).for_each(|_| history.write());
            let has_other_order = |query: &Query| !matches!(query.sort, Sort::Partition { .. });
            let queries: Vec<_> =
                std::iter::repeat_with(|| history.query()).filter(has_other_order).take(6).collect();
            for query in queries {
                let place = format_args!("LASTN_SEED={seed}, burst {burst}");
                coverage.compare_one(&mut history, &Query { listed: None, ..query }, place);
            }
        }
    }
    assert!(coverage.rows > 200 || seeds(6).count() == 1, "only {} rows were read", coverage.rows);
}

#[test]
fn a_long_partition_in_memory_takes_rows_anywhere() {
    let (table, mut rng) = (series(1), fastrand::Rng::with_seed(1));
    let store = Store::new(options(Sizes::TINY), &table);
    let mut times = BTreeSet::new();
    for reach in (1..=200).map(|step| 1000 * step) {
        let near_an_end = |rng: &mut fastrand::Rng| (reach - rng.i64(0..reach / 4)) * (rng.i64(0..2) * 2 - 1);
        let batch: Vec<_> =
            (0..50).map(|at| if at < 10 { rng.i64(-reach..reach) } else { near_an_end(&mut rng) }).collect();
        store.put(&table, 1, batch.iter().copied(), 0).unwrap();
        times.extend(batch);
    }
    assert_eq!(store.points(&table).unwrap(), times.into_iter().map(|t| (1, t, t)).collect::<Vec<_>>());
}
