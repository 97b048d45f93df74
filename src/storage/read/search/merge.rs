//! Turns the cursors that stand on one key into a row of the result.
//!
//! In general the versions of the row are merged with each other and with the pruned sources, dead cells are
//! dropped, and the filter is applied. Most rows have just one version and nothing that overrides it. They are read
//! in place from their block, with no copy.

use smallvec::SmallVec;

use super::Search;
use super::frontier::{Entry, Item};
use crate::error::Result;
use crate::storage::read::found::{Found, RowRef};
use crate::storage::read::reader::{PartitionState, Reader, SourceId};
use crate::storage::row::Row;

impl<'a> Search<'a> {
    /// Moves the current cursors past the last row, and returns them to the frontier. Usually there is one cursor,
    /// and its next row still sorts before everything else. That one stays current, which saves the work of the
    /// heap, and this returns true.
    #[inline]
    pub fn advance_current(&mut self) -> Result<bool> {
        if let [cursor] = &mut self.current[..] {
            cursor.advance();
            let partition = cursor.partition.clone();
            let Some(clustering) = cursor.seek(&mut self.reader)? else {
                self.current.clear();
                return Ok(false);
            };
            let is_ahead = |best: &Entry| self.order.is_before(clustering, &partition.tie, &best.key);
            if self.frontier.best().is_none_or(is_ahead) {
                return Ok(true);
            }
            let key = self.order.row_key(clustering, &partition.tie);
            if let Some(cursor) = self.current.pop() {
                self.frontier.push(key, Item::Cursor(cursor));
            }
        }
        self.settle().map(|()| false)
    }

    /// The row that [`Self::next`] found.
    #[inline]
    pub fn found<'f>(&'f self, partition: &'f PartitionState) -> Found<'f> {
        let plain = self
            .current
            .first()
            .filter(|_| self.is_unmerged)
            .and_then(|cursor| cursor.plain_row(&self.reader.wanted));
        self.reader.found(partition, Some(plain.map_or(RowRef::Merged(&self.row), RowRef::Plain)))
    }

    /// Selects up to `most_rows` rows that can go into one batch, starting with the row that was found. The result
    /// has a bit for each row of the block from that one on.
    #[inline]
    pub fn batch(&mut self, most_rows: u64) -> Result<u64> {
        let ([cursor], true) = (&mut self.current[..], self.is_unmerged && most_rows > 1) else {
            return Ok(1);
        };
        let (partition, best) = (cursor.partition.clone(), self.frontier.best());
        let is_ahead =
            |key: &[u8]| best.is_none_or(|best| self.order.is_before(key, &partition.tie, &best.key));
        let mut selected = cursor.batch(&mut self.reader, is_ahead)?;
        while u64::from(selected.count_ones()) > most_rows {
            selected ^= 1 << selected.ilog2();
        }
        Ok(selected)
    }

    /// Moves the cursor to the last row of a batch that was handed over.
    #[inline]
    pub fn skip_batch(&mut self, selected: u64) -> Result<()> {
        if selected > 1 { self.current[0].skip_batch(&mut self.reader, selected) } else { Ok(()) }
    }

    /// Whether the current row has one version, which is plain and live, and which nothing cuts, deletes or
    /// overrides.
    #[inline]
    pub fn row_needs_no_merge(&mut self, partition: &PartitionState) -> Result<bool> {
        let (reader, [cursor]) = (&mut self.reader, &mut self.current[..]) else { return Ok(false) };
        let is_plain = cursor.is_plain(&reader.wanted)?;
        let (true, Some(source), Some(row)) = (is_plain, cursor.source(), cursor.plain_row(&[])) else {
            return Ok(false);
        };
        let stamp = row.stamp();
        Ok(stamp.is_live(reader.read.now)
            && !reader.sources[source].mask.hides_write(stamp.written)
            && reader.is_alone(source, &partition.key, row.key(), stamp.written, &mut self.other_version)?
            && (!reader.has_deletions()
                || reader.deletion_over(partition, row.key(), stamp.written)? < Some(stamp.written)))
    }

    /// Whether the current row, which needs no merge, passes the filter.
    #[inline]
    pub fn accept_unmerged(&mut self, partition: &PartitionState) -> Result<bool> {
        self.reader.stats.rows_scanned += 1;
        self.reader.load_statics(partition)?;
        let is_tested = |source: SourceId| self.reader.sources[source].is_filter_exact;
        Ok(self.current[0].source().is_some_and(is_tested) || self.reader.accepts(self.found(partition))?)
    }

    /// Merges the versions of the current row into `self.row`, and returns whether the row is in the result.
    #[inline]
    pub fn merge_current(&mut self, partition: &PartitionState) -> Result<bool> {
        let Self { reader, row, current, other_version, .. } = self;
        let sources: SmallVec<[SourceId; 2]> = current.iter().filter_map(|cursor| cursor.source()).collect();
        let mut merge = |reader: &mut Reader<'a>, all_columns, row: &mut Row| {
            current[0].read(reader, reader.columns(all_columns), row)?;
            for cursor in &current[1..] {
                cursor.read(reader, reader.columns(all_columns), other_version)?;
                row.merge(other_version);
            }
            reader.merge_pruned(&partition.key, (&sources, current.len() > sources.len()), all_columns, row)
        };
        merge(reader, false, row)?;
        reader.load_statics(partition)?;
        let is_found = reader.finish_row(partition, row, |reader, row| merge(reader, true, row))?;
        if !row.has_cells() {
            sources.iter().for_each(|source| reader.sources.note_tombstones(*source));
        }
        Ok(is_found)
    }
}
