//! Decides when a query must say ALLOW FILTERING.
//!
//! The engine could answer every such query. The rules here, with their special cases, are Cassandra's, so
//! that a standard query that works here works there too. A query that Cassandra would refuse anyway is not
//! checked at all.

use super::{Clause, Restriction, Restrictions, Test};
use crate::error::Result;
use crate::schema::{Index, IndexTarget, Table};
use crate::storage::Comparison;
use crate::types::DataType;

/// Whether Cassandra could answer the restriction from this index.
fn supports(index: &Index, table: &Table, restriction: &Restriction) -> bool {
    let Some(column) = table.columns[restriction.columns.clone()].iter().find(|it| it.id == index.column)
    else {
        return false;
    };
    match (&restriction.test, index.target) {
        _ if matches!(column.data_type, DataType::Vector { .. }) || index.analyzer().delimiter.is_some() => {
            false
        }
        (Test::Matches { .. }, _) => index.analyzer().ignores_case,
        (Test::Compare(Comparison::Equal, _), IndexTarget::Whole)
        | (Test::Contains(_), IndexTarget::Values)
        | (Test::ContainsKey(_), IndexTarget::Keys)
        | (Test::Entry(..), IndexTarget::Entries) => true,
        (_, IndexTarget::Whole) if index.class.is_some() && restriction.is_lower_bound().is_some() => {
            use DataType::*;
            match column.data_type {
                Text | Ascii | Boolean | Blob => false,
                Uuid => column.is_descending(),
                ref other => other.is_scalar(),
            }
        }
        _ => false,
    }
}

impl Restrictions {
    /// For a query that uses none of lastn's additions. `is_ordered` says whether it has ORDER BY.
    pub fn check_filtering(&self, table: &Table, allow_filtering: bool, is_ordered: bool) -> Result<()> {
        let indexed = |one: &Restriction| table.indexes.iter().any(|index| supports(index, table, one));
        let on_clustering =
            |one: &Restriction| (table.partition_key_len..table.key_len()).contains(&one.columns.start);
        let slices: Vec<_> = self.prefix.iter().chain(self.range.iter().filter_map(Clause::as_one)).collect();
        let mut filtered: Vec<_> = self.filter.iter().filter_map(Clause::as_one).collect();
        let has_index =
            self.partitions.iter().flatten().chain(slices.iter().chain(&filtered).copied()).any(indexed);
        let is_scan = self.partitions.is_empty();
        // Cassandra cannot order the rows that it finds by an index.
        if is_ordered && has_index && !filtered.is_empty() {
            return Ok(());
        }

        let lists_keys = |one: &&Restriction| {
            one.columns.start < table.partition_key_len && matches!(one.test, Test::In(_))
        };
        let has_key_list = match is_scan {
            true => self.tokens.is_empty() && filtered.iter().any(lists_keys),
            false => !self.is_one_partition(),
        };
        ensure!(
            !has_index || filtered.is_empty() || !has_key_list,
            "IN on the partition key goes with an index only in a query that has ORDER BY"
        );
        // Once an index serves a clustering column, Cassandra treats the restrictions on that column and on
        // later ones as filters.
        let served_from = slices.iter().filter(|one| indexed(one)).map(|one| one.columns.start).min();
        let cannot_filter = |one: &&Restriction| {
            served_from.is_some_and(|first| one.columns.start >= first) && !one.can_filter()
        };
        ensure!(
            !(is_scan || filtered.iter().any(|one| on_clustering(one))) || !slices.iter().any(cannot_filter),
            "beside an index on a clustering column, a tuple takes only =; compare its columns one by one"
        );
        if allow_filtering {
            return Ok(());
        }

        // In a scan, a clustering slice counts as a filter too. Cassandra makes an exception for a query that
        // has a token range and whose other filters are all outside the key.
        let beside_index = !self.tokens.is_empty()
            && filtered.iter().any(|one| one.columns.start >= table.key_len())
            && filtered.iter().all(|one| one.columns.start >= table.key_len())
            && !slices.iter().any(|one| indexed(one));
        if (is_scan && !beside_index) || filtered.iter().any(|one| on_clustering(one)) {
            filtered.extend(slices);
        }
        let unserved = filtered.iter().find(|one| !indexed(one)).map(|one| one.columns.start);
        if let Some(column) = unserved.map(|index| &table.columns[index]) {
            let remedy = match column.is_key() {
                true => "restrict the key columns before it with = or IN",
                false if table.indexes.iter().any(|index| index.column == column.id) => {
                    "use a test that its index serves, such as ="
                }
                false => "create an index on it",
            };
            refuse!(
                "the condition on {} may pass over many rows; add ALLOW FILTERING, or {remedy}",
                column.name
            );
        }
        // A query may combine several storage-attached indexes, but can use only one plain index.
        let attached = |one: &&Restriction| {
            let of_column = |column: usize| {
                let serves = |index: &&Index| {
                    index.class.is_some() && !index.is_sasi() && index.column == table.columns[column].id
                };
                table.indexes.iter().filter(serves).any(|index| supports(index, table, one))
            };
            one.columns.clone().all(of_column)
        };
        let is_range_of_sasi = |low: &Restriction, high: &Restriction| {
            let id = table.columns[low.columns.start].id;
            low.columns == high.columns
                && table.indexes.iter().any(|index| index.column == id && index.is_sasi())
        };
        let alone = matches!(filtered[..], [only] if only.columns.len() == 1)
            || matches!(filtered[..], [low, high] if is_range_of_sasi(low, high));
        ensure!(
            alone || filtered.iter().all(attached),
            "a plain index serves one condition at a time; add ALLOW FILTERING, or create the indexes USING 'sai'"
        );
        Ok(())
    }
}
