//! Counts and totals the rows of a whole SSTable from its stored totals, or those under an index page from its
//! [column vectors](crate::storage::sstable::vector).
//!
//! That is exact if the rows are all live and all have [exclusive keys](super::exclusive), since none of them then
//! needs a merge. The read may want only a part of a page: some of its partitions, or ranges of its times.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::Reader;
use super::sources::SourceId;
use crate::error::Result;
use crate::schema::Column;
use crate::storage::predicate::Predicate;
use crate::storage::read::fold::KeyValue;
use crate::storage::read::output::{Output, Sink};
use crate::storage::read::{AggregateInput, Partitions, TotalledRows, Totalling, Visit};
use crate::storage::row::{Slice, partition_point, write_clustering};
use crate::storage::sstable::IndexNode;
use crate::storage::sstable::encoding::NumberType;
use crate::storage::sstable::page::Page;
use crate::storage::sstable::root::PageEntry;
use crate::storage::sstable::totals::Totals;
use crate::storage::sstable::vector::{RowGroups, TotalsAt, Vector, count_selected};
use crate::storage::summary::Summary;
use crate::types::Key;

/// With more slices than this, a page that lies partly outside them is opened. Each takes a pass over the page.
const MOST_SLICES: usize = 16;
/// A pass with flags takes many rows in each instruction. Splitting rows into groups costs about this many passes.
const PASSES_WORTH_A_SPLIT: u64 = 12;

/// The rows of a page that are in the result: those in `rows` whose flag is set, or all of them without flags.
struct PageRows<'p> {
    rows: Range<usize>,
    selected: Option<Vec<bool>>,
    /// The page, and the pieces that `rows` has. It is loaded only if the read needs to know its partitions.
    pieces: Option<(&'p Page, Range<usize>)>,
}

impl Reader<'_> {
    /// Gives the output the stored totals of an SSTable, if the read wants all its rows. Returns whether it did.
    pub fn take_sstable(&mut self, source: SourceId, output: &mut Output) -> Result<bool> {
        let Sink::Fold(Some(totalling), take) = &mut output.sink else { return Ok(false) };
        let summary = &self.sources[source].sstable.meta.summary;
        if !totalling.keys.is_empty()
            || self.predicate.is_some()
            || totalling.totalled.iter().any(|(column, _)| column.is_key())
            || !self.wants_all_tokens(summary.first_token, summary.last_token)
            || !self.are_all_live(source, summary)
            || !Slice::any_covers(self.exclusive_keys(source), &summary.first, &summary.last)
        {
            return Ok(false);
        }
        let root = self.root(source)?;
        let stored = root.totals.as_ref().filter(|totals| self.read.now < totals.live_until);
        let totals = totalling.totalled.iter().map(|(column, _)| stored?.of(column.id));
        let Some(totals) = totals.collect() else { return Ok(false) };
        take(AggregateInput::Totals(&TotalledRows {
            rows: summary.rows,
            totals,
            ..TotalledRows::default()
        }))?;
        output.returned += summary.rows;
        self.sources.note_exclusive_rows(source);
        self.sources.note(source, Visit::Counted);
        self.step(8).map(|()| true)
    }

    /// Gives the output the count or the totals of a page's rows that are in the result. Returns false if the page
    /// must be opened instead.
    pub fn take_page(
        &mut self,
        source: SourceId,
        (index, entry): (usize, &PageEntry),
        output: &mut Output,
    ) -> Result<bool> {
        let (count_only, summary, read) = (Totalling::default(), &entry.summary, self.read);
        let totalling = match output.sink {
            Sink::Count if self.predicate.is_some() => &count_only,
            Sink::Fold(Some(totalling), _) => totalling,
            _ => return Ok(false),
        };
        if self.predicate.as_ref().is_some_and(Predicate::has_external) || !self.are_all_live(source, summary)
        {
            return Ok(false);
        }
        let is_whole = Slice::any_covers(self.exclusive_keys(source), &summary.first, &summary.last);
        if !is_whole && !self.can_take_part(source, summary) {
            return Ok(false);
        }
        let leading = read.table.clustering().first().filter(|_| !is_whole);
        let keys = totalling.keys.iter().map(|(column, _)| *column);
        let mut columns: SmallVec<[&Column; 4]> = (self.predicate.iter().flat_map(Predicate::columns))
            .chain(keys.clone().filter(|column| !column.is_partition_key()))
            .chain(totalling.totalled.iter().map(|(column, _)| *column))
            .chain(leading)
            .collect();
        columns.sort_unstable_by_key(|column| column.id);
        columns.dedup_by_key(|column| column.id);
        if !columns.iter().all(|column| Vector::is_made_for(column)) {
            return Ok(false);
        }
        let needs_page = keys.clone().any(Column::is_partition_key)
            || !self.wants_all_tokens(summary.first_token, summary.last_token);
        let page = needs_page.then(|| self.sources[source].sstable.page(entry, read.budget)).transpose()?;
        self.stats.index_pages_read += u64::from(needs_page);
        let pieces = page.as_deref().map(|page| (page, self.wanted_pieces(page)));
        let rows = pieces.as_ref().map_or(0..summary.rows as usize, |(page, pieces)| {
            page.rows_before(pieces.start)..page.rows_before(pieces.end)
        });
        if rows.is_empty() {
            return Ok(true);
        }
        let Some(vectors) = self.vectors(source, index, entry, &columns)? else { return Ok(false) };
        let vectors = vectors.iter().map(|it| Option::as_ref(it).filter(|it| read.now < it.live_until));
        let Some(vectors) = vectors.collect::<Option<SmallVec<[&Vector; 4]>>>() else { return Ok(false) };
        let vector_of = |wanted: &Column| vectors[columns.partition_point(|column| column.id < wanted.id)];
        if rows.end as u64 > summary.rows {
            return Err(self.sources[source].sstable.file.malformed(entry.extent.offset));
        }

        let blocks = vectors.first().map_or(0, |vector| vector.blocks);
        let ranges = self.leading_ranges.get().and_then(Option::as_ref).filter(|_| !is_whole);
        // The only key, or else the only restriction, may be the first clustering column.
        let time = match totalling.keys[..] {
            [] => leading,
            [(key, _)] => read.table.clustering().first().filter(|leading| leading.id == key.id),
            _ => None,
        };
        if let Some(time) = time.filter(|_| self.predicate.is_none() && !needs_page)
            && vector_of(time).has_few_times()
        {
            let (sstable, times) = (self.sources[source].sstable, (time, vector_of(time)));
            // With nothing to total, the time's own entries serve to count the rows.
            let columns = totalling.totalled.iter().map(|(column, _)| *column);
            let columns = columns.chain(totalling.totalled.is_empty().then_some(time));
            let by_time: SmallVec<[_; 4]> = columns
                .map(|column| sstable.totals_by_time(entry, times, (column, vector_of(column))))
                .collect();
            give_by_time(&by_time, ranges.map(Vec::as_slice), totalling, output)?;
            self.stats.rows_scanned += summary.rows;
            return self.finish_page(source, blocks, by_time[0].len() as u64 / 4);
        }

        let pass_steps = 1 + summary.rows / 128;
        let charge = || self.step(pass_steps);
        let select =
            |predicate: &Predicate| predicate.select_in_vectors(summary.rows as usize, &vector_of, charge);
        let mut selected = self.predicate.as_ref().map(select).transpose()?;
        if let Some((leading, ranges)) = leading.zip(ranges) {
            vector_of(leading)
                .keep_within(ranges, selected.get_or_insert_with(|| vec![true; summary.rows as usize]));
        }
        let passes = if selected.is_some() || !totalling.keys.is_empty() { columns.len() as u64 } else { 0 };
        self.stats.rows_scanned += rows.len() as u64;
        let groups = give(PageRows { rows, selected, pieces }, summary, totalling, &vector_of, output)?;
        self.finish_page(source, blocks, groups + passes * pass_steps)
    }

    fn finish_page(&mut self, source: SourceId, blocks: u64, steps: u64) -> Result<bool> {
        self.sources.note_exclusive_rows(source);
        self.sources.count_blocks(source, blocks, self.stats);
        self.step(8 + steps).map(|()| true)
    }

    /// Whether the rows of a page that lie in the read's slices are all exclusive, and can be told from the others by
    /// their first clustering column alone.
    fn can_take_part(&mut self, source: SourceId, summary: &Summary) -> bool {
        let (read, own) = (self.read, Slice::inclusive(&summary.first, &summary.last));
        let ranges = || ordinal_ranges(read.table.clustering().first()?, read.slices);
        if self.leading_ranges.get_or_init(ranges).is_none() {
            return false;
        }
        let exclusive = self.exclusive_keys(source);
        let mut wanted =
            read.slices.iter().map(|slice| slice.intersection(&own)).filter(|part| !part.is_empty());
        wanted.all(|part| exclusive.iter().any(|keys| keys.start <= part.start && part.end <= keys.end))
    }

    /// The pieces of a page whose partitions are in the read's range of tokens.
    fn wanted_pieces(&self, page: &Page) -> Range<usize> {
        let Partitions::Tokens(tokens) = &self.read.partitions else {
            unreachable!("only scans are unordered")
        };
        let start = partition_point(0..page.pieces(), |index| page.piece(index).token < *tokens.start());
        start..partition_point(start..page.pieces(), |index| page.piece(index).token <= *tokens.end())
    }

    /// Returns the page's vectors for these columns, or `None` if they are not yet worth making. Making them reads
    /// every block of the page, whereas a filter may prune most. So they are made only once reads, this one
    /// included, have wanted half that many blocks.
    fn vectors(
        &mut self,
        source: SourceId,
        index: usize,
        entry: &PageEntry,
        columns: &[&Column],
    ) -> Result<Option<Vec<Arc<Option<Vector>>>>> {
        let (sstable, budget) = (self.sources[source].sstable, self.read.budget);
        if let Some(cached) = sstable.cached_vectors(entry, columns) {
            return Ok(Some(cached));
        }
        let (page, mut wanted) = (sstable.page(entry, budget)?, 0);
        for (number, block) in page.blocks.iter().enumerate() {
            let Summary { first, last, first_token, last_token, .. } = &block.summary;
            wanted += usize::from(
                self.wants_tokens(*first_token, *last_token)
                    && Slice::find(self.read.slices, first, last).is_some()
                    && self.may_match(source, &block.summary, IndexNode::Block(index, number))?,
            );
        }
        if 2 * (page.blocks_scanned.fetch_add(wanted, Ordering::Relaxed) + wanted) < page.blocks.len() {
            return Ok(None);
        }
        self.stats.index_pages_read += 1;
        self.step(32 * page.blocks.len() as u64)?;
        page.blocks_scanned.store(0, Ordering::Relaxed);
        sstable.make_vectors(entry, &page, columns, self.layout, budget).map(Some)
    }
}

/// Gives the output the count or the totals of the rows. Returns the number of groups that they made.
fn give<'v>(
    PageRows { rows, mut selected, pieces }: PageRows,
    summary: &Summary,
    totalling: &Totalling,
    vector_of: &impl Fn(&Column) -> &'v Vector,
    output: &mut Output,
) -> Result<u64> {
    let count = selected.as_ref().map_or(rows.len() as u64, |flags| count_selected(&flags[rows.clone()]));
    let Sink::Fold(_, take) = &mut output.sink else {
        output.skip = output.skip.saturating_sub(count);
        return Ok(0);
    };
    output.returned += count;
    if count == 0 {
        return Ok(0);
    }
    if let [] | [(_, Some(_))] = totalling.keys[..] {
        if (rows.len() as u64) < summary.rows {
            let flags = selected.get_or_insert_with(|| vec![true; summary.rows as usize]);
            flags[..rows.start].fill(false);
            flags[rows.end..].fill(false);
        }
        if let Some(groups) =
            give_by_flags(selected.as_deref(), (count, summary.rows), totalling, vector_of, take)?
        {
            return Ok(groups);
        }
    }

    let mut groups = RowGroups::new(rows.clone(), selected.as_deref(), count as usize);
    let pieces = pieces.filter(|_| totalling.keys.iter().any(|(column, _)| column.is_partition_key()));
    let partitions = pieces.map(|(page, pieces)| (page, page.number_partitions(pieces, rows.len())));
    if let Some((_, (numbers, firsts))) = &partitions {
        groups.split_by_numbers(numbers, rows.start, firsts.len());
    }
    let keys = totalling.keys.iter().filter(|(column, _)| !column.is_partition_key());
    keys.clone().for_each(|(column, buckets)| groups.split(column, vector_of(column), *buckets));
    let totalled = totalling.totalled.iter();
    let totals: SmallVec<[_; 4]> =
        totalled.map(|(column, statistic)| groups.totals(vector_of(column), *statistic)).collect();

    let keys: SmallVec<[_; 2]> = keys.map(|(column, _)| vector_of(column)).collect();
    let (mut group, mut known_partition, mut given) = (TotalledRows::blank(totalling), None, 0);
    for (number, size) in groups.sizes().iter().enumerate().filter(|(_, size)| size.rows > 0) {
        let sample = size.sample as usize;
        if let Some((page, (numbers, firsts))) = &partitions
            && let partition = numbers[sample - rows.start]
            && known_partition.replace(partition) != Some(partition)
        {
            group.partition = page.piece(firsts[partition as usize]).partition_key();
        }
        group.rows = size.rows.into();
        group.totals.iter_mut().zip(&totals).for_each(|(own, all)| *own = all.of(number, size.rows));
        for ((_, value), vector) in group.values.iter_mut().zip(&keys) {
            *value = vector.value(sample, KeyValue::Number, KeyValue::Borrowed);
        }
        take(AggregateInput::Totals(&group))?;
        given += 1;
    }
    Ok(given)
}

/// Gives the output the totals of each bucket, from those of the times that lie in the `ranges`. `by_time` has the same
/// times for each totalled column.
fn give_by_time(
    by_time: &[Arc<Vec<TotalsAt>>],
    ranges: Option<&[(i64, i64)]>,
    totalling: &Totalling,
    output: &mut Output,
) -> Result<()> {
    let Sink::Fold(_, take) = &mut output.sink else { unreachable!("only a filtered count takes pages") };
    let (times, mut group) = (&by_time[0], TotalledRows::blank(totalling));
    let is_wanted =
        |at: &usize| ranges.is_none_or(|all| all.iter().any(|it| (it.0..=it.1).contains(&times[*at].time)));
    let mut wanted = (0..times.len()).filter(is_wanted).peekable();
    while let Some(first) = wanted.next() {
        let time = times[first].time;
        let end = totalling.keys.first().map(|(_, buckets)| buckets.map_or(time, |it| it.around(time).end));
        let is_in_group = |at: &usize| end.is_none_or(|end| times[*at].time < end);
        group.rows = 0;
        group.totals.fill(Totals::default());
        for at in std::iter::successors(Some(first), |_| wanted.next_if(is_in_group)) {
            group.rows += times[at].rows;
            group.totals.iter_mut().zip(by_time).for_each(|(own, all)| own.add(&all[at].totals));
        }
        group.values.iter_mut().for_each(|it| it.1 = Some(KeyValue::Number(time.to_be_bytes().into())));
        output.returned += group.rows;
        take(AggregateInput::Totals(&group))?;
    }
    Ok(())
}

/// Totals one group at a time, each in passes over the whole page, if there is no key or only a few buckets of time.
/// Returns the number of groups, or `None` if they are too many for that to pay.
fn give_by_flags<'v>(
    selected: Option<&[bool]>,
    (count, page_rows): (u64, u64),
    totalling: &Totalling,
    vector_of: &impl Fn(&Column) -> &'v Vector,
    take: &mut dyn FnMut(AggregateInput) -> Result<()>,
) -> Result<Option<u64>> {
    let mut group = TotalledRows::blank(totalling);
    let mut give = |selected: Option<&[bool]>, rows: u64, time: Option<i64>| {
        for (own, (column, statistic)) in group.totals.iter_mut().zip(&totalling.totalled) {
            *own = vector_of(column).totals(selected, *statistic);
        }
        group.rows = rows;
        group
            .values
            .iter_mut()
            .for_each(|it| it.1 = time.map(|time| KeyValue::Number(time.to_be_bytes().into())));
        take(AggregateInput::Totals(&group))
    };
    let [(column, Some(buckets))] = totalling.keys[..] else {
        return give(selected, count, None).map(|()| Some(1));
    };
    let (times, most) = (vector_of(column), (PASSES_WORTH_A_SPLIT * count).div_ceil(page_rows));
    let Some(ranges) = times.few_buckets(buckets, selected, most as usize) else { return Ok(None) };
    if let [(first, _)] = ranges[..] {
        return give(selected, count, Some(first)).map(|()| Some(1));
    }
    for range in &ranges {
        let mut flags = selected.map_or_else(|| vec![true; page_rows as usize], <[bool]>::to_vec);
        times.keep_within(&[*range], &mut flags);
        if let rows @ 1.. = count_selected(&flags) {
            give(Some(&flags), rows, Some(range.0))?;
        }
    }
    Ok(Some(ranges.len() as u64))
}

/// The values of a table's first clustering column that the slices select, as inclusive ranges. Returns `None` unless
/// the column has 64-bit integers or timestamps, and each slice has all the rows with such a value or none.
fn ordinal_ranges(column: &Column, slices: &[Slice]) -> Option<Vec<(i64, i64)>> {
    if NumberType::of(&column.data_type) != Some(NumberType::I64) || slices.len() > MOST_SLICES {
        return None;
    }
    // Inverting its bits reverses an integer's order, so places rise with the keys in either direction.
    let value_at = |place: i128| if column.is_descending() { !(place as i64) } else { place as i64 };
    let key_at = |place: i128| {
        let mut key = Key::new();
        write_clustering(column, &value_at(place).to_be_bytes(), &mut key);
        key
    };
    let first_place_from = |position: &Key| {
        let (mut low, mut high) = (i128::from(i64::MIN), i128::from(i64::MAX) + 1);
        while low < high {
            let middle = low + (high - low) / 2;
            (low, high) = if key_at(middle) < *position { (middle + 1, high) } else { (low, middle) };
        }
        (low == i64::MIN.into() || Slice::after(&key_at(low - 1)) <= *position).then_some(low)
    };
    let mut ranges = Vec::new();
    for slice in slices {
        let (start, end) = (first_place_from(&slice.start)?, first_place_from(&slice.end)?);
        if start < end {
            let (first, last) = (value_at(start), value_at(end - 1));
            ranges.push((first.min(last), first.max(last)));
        }
    }
    Some(ranges)
}
