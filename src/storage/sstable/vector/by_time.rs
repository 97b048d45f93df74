//! The totals of a page's column for each time that the page has.
//!
//! Metrics are mostly taken from all hosts at the same times. A page then has thousands of rows but only a few times,
//! and the totals of any range or bucket of time are those of a few entries. Like vectors, these are not stored. They
//! are made from the vectors, and kept in the cache.

use std::sync::Arc;

use super::{Codes, Coding, RowGroups, Statistic, Vector};
use crate::schema::Column;
use crate::storage::files::CacheKey;
use crate::storage::number_type::NumberType;
use crate::storage::sstable::Sstable;
use crate::storage::sstable::root::PageEntry;
use crate::storage::sstable::totals::Totals;

/// The rows that have one time.
pub struct TotalsAt {
    pub time: i64,
    pub rows: u64,
    pub totals: Totals,
}

impl Vector {
    /// Whether it has times or `bigint`s, which are few and mostly shared by several rows.
    pub fn has_few_times(&self) -> bool {
        let (Coding::Offset(NumberType::I64, scale), Codes::U8(codes), Some((_, [least, greatest])), []) =
            (&self.coding, &self.codes, self.totals.extremes, &self.present[..])
        else {
            return false;
        };
        greatest.abs_diff(least) / scale.step < codes.len() as u64 / 2
    }
}

impl Sstable {
    /// The totals of a column's `values` for each of the `times`, earliest first. Those must be the page's vector of the
    /// first clustering column, and be [few](Vector::has_few_times).
    pub fn totals_by_time(
        &self,
        entry: &PageEntry,
        (leading, times): (&Column, &Vector),
        (column, values): (&Column, &Vector),
    ) -> Arc<Vec<TotalsAt>> {
        // A page is several bytes long, so no other part is cached under this offset.
        let cache_key = CacheKey { offset: entry.extent.offset + 1, ..self.vector_cache_key(entry, column) };
        let cache = &self.file.store().cache;
        if let Some(cached) = cache.get(cache_key) {
            return cached;
        }
        let (Coding::Offset(_, scale), Codes::U8(codes)) = (&times.coding, &times.codes) else {
            unreachable!("few times have narrow codes")
        };
        let mut groups = RowGroups::new(0..codes.len(), None, codes.len());
        groups.split(leading, times, None);
        let [sums, extremes] = [Statistic::Sum, Statistic::Extremes].map(|it| groups.totals(values, it));
        let sizes = groups.sizes().into_iter().enumerate().filter(|(_, size)| size.rows > 0);
        let all = Arc::new(Vec::from_iter(sizes.map(|(group, size)| TotalsAt {
            time: scale.ordinal(codes[size.sample as usize].into()),
            rows: size.rows.into(),
            totals: Totals { extremes: extremes.of(group, size.rows).extremes, ..sums.of(group, size.rows) },
        })));
        debug_assert!(all.is_sorted_by_key(|it| it.time));
        cache.insert(cache_key, all.clone(), all.capacity() * size_of::<TotalsAt>());
        all
    }
}
