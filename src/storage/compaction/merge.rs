//! Merges SSTables into a new run.
//!
//! This is a k-way merge over a heap of scanners. It holds one index page, one block and one partition header
//! of each input in memory. For each row it does the following:
//!
//! 1. It removes from each input's version of the row what the table's cuts have deleted.
//! 2. It merges the versions, so that the newest of each cell wins.
//! 3. It drops the cells that the partition's range tombstones hide.
//! 4. It [purges](super::purge) the tombstones and expired cells that may go.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use super::context::CompactionContext;
use super::purge::Purger;
use super::run_writer::RunWriter;
use super::split::SplitPlanner;
use super::window::Window;
use crate::error::{Error, Result};
use crate::storage::manifest::Mask;
use crate::storage::row::{PartitionHeader, PartitionKey, Row, Slice, compare_keys};
use crate::storage::sstable::{Entry, Origin, Scanner, Sstable};
use crate::storage::view::TableView;

/// A merge takes a new view of the table after this many partition headers and rows.
const ENTRIES_PER_VIEW: u32 = 256;

/// A merge that is to be done.
pub struct Merge {
    pub inputs: Vec<Arc<Sstable>>,
    /// Whether the output is split into separate files for each time window.
    pub splits_windows: bool,
    /// Whether the inputs are all the SSTables of a closed window. The output is then marked as *settled*, so
    /// that a few late rows do not cause the policy to merge the whole window again.
    pub settles: bool,
}

impl Merge {
    /// A merge that writes one SSTable again, in the current format and without what may be purged.
    pub fn rewrite(sstable: &Arc<Sstable>) -> Self {
        Self { inputs: vec![sstable.clone()], splits_windows: false, settles: sstable.meta.origin.settled }
    }

    /// The number of the run that the output stays in, if this merge only rewrites one SSTable.
    ///
    /// A rewritten SSTable still shares no row with the others of its run. If it left the run, each file
    /// would in time become a run of its own, and the policy would merge them all again.
    fn kept_run(&self) -> Option<u64> {
        match &self.inputs[..] {
            [only] if !self.splits_windows => Some(only.meta.origin.run),
            _ => None,
        }
    }
}

struct MergeInput<'a> {
    scanner: Scanner<'a>,
    /// What the table's cuts leave of this input.
    mask: Mask<'a>,
}

impl MergeInput<'_> {
    /// The partition and clustering key of the current entry. A partition header has no clustering key, and
    /// so sorts before its partition's rows.
    #[inline]
    fn position(&self) -> Option<(&PartitionKey, Option<&[u8]>)> {
        let (partition, entry) = self.scanner.current()?;
        Some((partition, if let Entry::Row(row) = entry { Some(row.key()) } else { None }))
    }
}

/// The order is reversed, because `BinaryHeap` gives its greatest element first.
impl Ord for MergeInput<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (other.position(), self.position()) {
            (Some((a, Some(x))), Some((b, Some(y)))) => a.cmp(b).then_with(|| compare_keys(x, y)),
            (a, b) => a.cmp(&b),
        }
    }
}

impl PartialOrd for MergeInput<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for MergeInput<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for MergeInput<'_> {}

impl CompactionContext<'_> {
    /// Writes the merged run, which the caller must put in the manifest in place of the inputs.
    ///
    /// `current_view` gives the table as it is now. If it gives `None`, the merge is abandoned and returns
    /// `None`. No view is held for long, since it would pin memtables and files that the table no longer
    /// needs.
    ///
    /// If `damage` is given, the parts of the inputs that cannot be read are left out and listed there.
    pub fn merge(
        &self,
        merge: &Merge,
        current_view: impl Fn() -> Option<Arc<TableView>>,
        mut damage: Option<&mut Vec<Error>>,
    ) -> Result<Option<Vec<Sstable>>> {
        let Some(view) = current_view() else { return Ok(None) };
        let (layout, cuts, all) = (&*self.layout, view.version.cuts.clone(), [Slice::all()]);
        let windows = layout.table.options.compaction.windows.filter(|_| merge.splits_windows);
        let mut planner = SplitPlanner::default();
        let mut inputs = BinaryHeap::new();
        for sstable in &merge.inputs {
            let meta = &sstable.meta;
            planner.windows.entry(Window::of_sstable(meta, windows)).or_default();
            for sample in &meta.samples {
                let key_sample = planner.windows.entry(Window::of(sample.written, windows)).or_default();
                key_sample.partitions = key_sample.partitions.max(meta.partitions);
                key_sample.keys.extend(
                    sample.key.clone().map(|key| (key, meta.summary.rows / meta.samples.len() as u64)),
                );
            }
            let mut scanner = Scanner::new(sstable, layout)?;
            scanner.damage = damage.is_some().then(Vec::new);
            scanner.defers_lone_rows = damage.is_none();
            inputs.push(Box::new(MergeInput { scanner, mask: cuts.mask(meta, &all) }));
        }
        let mut advance = |mut input: PeekMut<Box<MergeInput>>| -> Result<()> {
            input.scanner.advance()?;
            damage.iter_mut().zip(&mut input.scanner.damage).for_each(|(all, found)| all.append(found));
            if input.position().is_none() {
                PeekMut::pop(input);
            }
            Ok(())
        };
        // A new scanner has no position yet, and so is at the top of the heap. This advances each of them
        // once.
        for _ in 0..inputs.len() {
            inputs.peek_mut().map(&mut advance).transpose()?;
        }

        let origin = Origin {
            run: merge.kept_run().unwrap_or_else(|| self.store.take_number()),
            created: self.now,
            purged: true,
            settled: merge.settles,
            cuts_seen: cuts.made,
        };
        let mut writer = RunWriter::new(self, origin, windows, planner);
        let (mut purger, mut entries) = (Purger::new(view, &merge.inputs, self.now), 0u32);
        let mut may_continue = |purger: &mut Purger| {
            entries = entries.wrapping_add(1);
            entries % ENTRIES_PER_VIEW != 0 || current_view().map(|view| purger.set_view(view)).is_some()
        };
        let (mut row, mut other_version) = (Row::default(), Row::default());
        while let Some((partition, _)) = inputs.peek().and_then(|input| input.position()) {
            let (partition, mut header) = (partition.clone(), PartitionHeader::default());
            while let Some(input) =
                inputs.peek_mut().filter(|input| input.position() == Some((&partition, None)))
            {
                if let Some((_, Entry::Header(part))) = input.scanner.current() {
                    header.merge(&input.mask.trim_header(part));
                }
                advance(input)?;
            }
            if !may_continue(&mut purger) {
                return Ok(None);
            }
            self.drop_deleted_statics(&mut header);
            writer.add_header(&partition, &purger.purge_header(&partition, &header)?)?;
            while let Some((_, Some(key))) =
                inputs.peek().and_then(|input| input.position()).filter(|(at, _)| **at == partition)
            {
                if !may_continue(&mut purger) {
                    return Ok(None);
                }
                row.clear();
                row.set_key(key);
                while let Some(mut input) =
                    inputs.peek_mut().filter(|input| input.position() == Some((&partition, Some(row.key()))))
                {
                    input.scanner.load_row()?;
                    if let (Some((_, Entry::Row(part))), true) =
                        (input.scanner.current(), input.mask.has_key(row.key()))
                    {
                        let is_first = !row.has_cells();
                        let copy = if is_first { &mut row } else { &mut other_version };
                        copy.copy_from(part);
                        input.mask.trim(copy);
                        if !is_first {
                            row.merge(&other_version);
                        }
                    }
                    advance(input)?;
                }
                self.drop_deleted_cells(&header, &mut row);
                purger.purge_row(&partition, &mut row)?;
                writer.add_row(&partition, &row)?;
            }
        }
        writer.finish().map(Some)
    }
}
