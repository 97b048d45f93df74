//! The lazy reader equals the naive one, whatever the flushes, compactions, purges, cuts and restarts.

use std::collections::HashSet;
use std::mem::discriminant;

use lastn::unstable::storage::ReadStats;

use crate::harness::seeds;
use crate::history::History;

#[test]
fn every_read_equals_the_naive_one() {
    let (mut rows, mut fates) = (0, HashSet::new());
    for seed in seeds(400) {
        let mut history = History::new(seed);
        for step in 1..=200 {
            history = history.step();
            for _ in 0..if step % 20 == 0 { 8 } else { 0 } {
                let query = history.query();
                let expected = history.naive.answer(&query, history.store.now());
                let mut stats = ReadStats { visits: Some(Vec::new()), ..ReadStats::default() };
                let (found, count) = history.answer(&query, &mut stats);
                assert_eq!(found, expected, "LASTN_SEED={seed}, step {step}: {query:?}");
                assert_eq!(count, expected.len() as u64, "count, LASTN_SEED={seed}, step {step}: {query:?}");
                rows += found.len();
                fates.extend(stats.visits.iter().flatten().map(|(_, visit)| discriminant(visit)));
            }
        }
    }
    assert!(
        rows > 0 && (fates.len() == 7 || seeds(400).count() == 1),
        "the histories must take every shortcut"
    );
}
