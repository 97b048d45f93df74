//! Reads rows from a table's memtables and SSTables, and stops as soon as the limit is reached.
//!
//! A *source* is an SSTable or a memtable. An SSTable is a tree: the file, its index pages, their blocks, and each
//! partition's *piece* of a block. Every *node* of the tree has a [summary](super::summary), which bounds the keys,
//! times and values of the rows under it without reading them.
//!
//! # How a read stops early
//!
//! A read is a merge like that of any LSM store, except that its heap, the *frontier*, also holds nodes that have
//! not been opened. A *cursor*, which steps through the rows of an opened piece or of a memtable, sorts by the key
//! of its next row. A node sorts by its *bound*, the best key that any row under it can have. The search always
//! takes the best entry: it replaces a node by its children or by a cursor, and merges a row with the other
//! versions of that row.
//!
//! ```text
//! SELECT * FROM readings WHERE sensor = 1 LIMIT 2      -- the table is sorted by time, newest first
//! SSTable A has the times from 30 to 21, and B those from 20 to 11.
//!
//! frontier, best first                    step
//! node A (30), node B (20)                open A, then one of its pages, then one block
//! cursor on 30, rest of A, node B (20)    return row 30
//! cursor on 29, rest of A, node B (20)    return row 29: the limit is reached, and B was never opened
//! ```
//!
//! A row leaves only when it sorts before the bound of every unopened node. So no such node holds an earlier row,
//! or another version of this one.
//!
//! # Why passing over a node never changes the answer
//!
//! When a node's turn comes, its summary may show that it cannot *produce* a row of the result: everything in it is
//! dead, or no value in it passes the filter. The node is then *pruned*, that is, passed over without being opened.
//! But it may still *override* a row that another source produces:
//!
//! ```text
//! SELECT * FROM readings WHERE sensor = 1 AND temp > 30
//!
//!                  row at time 1    row at time 2
//! older SSTable    temp = 35        temp = 40        opened, and produces both rows
//! newer SSTable    temp = 20                         pruned, since its greatest temp is 20
//! ```
//!
//! Only the second row belongs in the result. So the read remembers each source in which it has pruned something.
//! Each row that comes up is looked up in those sources, if their bounds hold its key, and the filter is applied to
//! the merged row. Here the first row merges to `temp = 20` and fails. The record is always made in time, because a
//! node's turn comes before that of any row within its bounds. An order by value has no such guarantee, and so it
//! merges each candidate from all sources.
//!
//! That keeps wrong rows out. [`predicate`](super::predicate) explains why no right row is lost when its cells are
//! spread over several sources. Partition and range deletions are stored apart from the rows, and are looked up
//! whatever has been pruned.
//!
//! # Where things are
//!
//! Each line of this table depends only on the lines below it.
//!
//! | module | job |
//! |---|---|
//! | [`strategy`] | starts the search for each kind of order, and ends it at the limit |
//! | [`search`] | the frontier and its loop: *which* node or row comes next |
//! | [`reader`] | access to the sources: *what* a node or row holds, and whether it may be pruned |
//! | [`output`] | applies the offset and the limit, and passes rows to the caller |
//! | [`request`], [`found`], [`batch`], [`fold`], [`stats`], [`selection`] | the request, the rows, totals and counters that answer it, and a bit set of rows |
//!
//! [`written`] is apart from these. It makes rows of the writes in the commit log, for tails.
//!
//! To follow a simple read, start at [`run`]. Go on to `read_one` in `strategy/by_partition.rs`, `Search::next` in
//! `search/mod.rs`, and `Search::open` in `search/descend.rs`. The rules above are in `reader/prune.rs` and
//! `reader/overrides.rs`.

mod batch;
mod fold;
mod found;
mod output;
mod reader;
mod request;
mod search;
mod selection;
mod stats;
mod strategy;
mod written;

pub use batch::ColumnBatch;
pub use fold::{AggregateInput, TotalledRows, Totalling};
pub use found::{Found, OwnedRow};
pub use output::Sink;
pub use request::{Columns, Order, Partitions, Read, SortColumn};
pub use stats::{ReadStats, Visit};
pub use strategy::shards::{MergeOrder, MergeSink, MergeStep, ShardRead, run as run_shards};
pub use written::WrittenRows;

use self::found::Bookmark;
use self::output::Output;
use self::reader::Reader;
use self::search::Search;
use self::strategy::{by_clustering, by_partition, by_value};
use super::Budget;
use super::row::{PartitionKey, Row, Slice};
use super::sstable::SstableId;
use super::view::TableView;
use crate::env::UnixSeconds;
use crate::error::Result;

/// What a read reports to the engine, apart from its rows.
pub struct Outcome {
    /// For [`Sink::Count`], the number of rows in the result.
    pub count: u64,
    /// If the read met many tombstones, the SSTables whose compaction would spare later reads that work.
    pub tombstone_heavy: Option<Vec<SstableId>>,
    pub has_met_damaged_directory: bool,
    /// Whether a concurrent write landed among keys that an unordered read had taken without a merge. The read may
    /// then have given a row twice, and must be done again in order.
    pub is_overtaken: bool,
}

impl Outcome {
    #[inline]
    fn of(search: Search, count: u64, returned: u64) -> Self {
        let reader = search.finish();
        let (has_met_damaged_directory, is_overtaken) =
            (reader.has_met_damaged_directory(), reader.is_overtaken());
        Self { count, tombstone_heavy: reader.finish(returned), has_met_damaged_directory, is_overtaken }
    }
}

/// Merges into `row` what the memtables and some SSTables store of it, tombstones and expired cells included. `row`
/// must have its key set, and `sstables` are indexes into the version.
pub fn read_stored_row(
    view: &TableView,
    sstables: impl Iterator<Item = usize>,
    partition: &PartitionKey,
    now: UnixSeconds,
    budget: Budget,
    row: &mut Row,
) -> Result<()> {
    let (slices, mut stats) = ([Slice::all()], ReadStats::default());
    let read = Read { budget, ..Read::new(&view.layout.table, Partitions::ALL, &slices, now) };
    Reader::new(view, &read, &mut stats).merge_stored(sstables, partition, true, row)
}

/// Runs a read and gives its rows to `sink`. With `any_order`, a read of a token range may give its rows as it
/// finds them, which lets it take whole blocks and pages.
pub fn run(
    view: &TableView,
    read: &Read,
    any_order: bool,
    stats: &mut ReadStats,
    sink: Sink,
) -> Result<Outcome> {
    let after = read.after.map(Bookmark::decode).transpose()?;
    let is_count = matches!(sink, Sink::Count);
    let (skip, left) =
        if is_count { (read.offset.saturating_add(read.limit), 0) } else { (read.offset, read.limit) };
    let mut search = Search::new(Reader::new(view, read, stats));
    let is_unordered = any_order
        && matches!(read.partitions, Partitions::Tokens(_))
        && (is_count || (skip, left) == (0, u64::MAX))
        && after.is_none()
        && read.per_partition_limit.is_none()
        && !search.reader.wants_static_rows();
    let mut output = Output { skip, left, returned: 0, sink, is_unordered };
    match read.order {
        _ if read.limit == 0 => {}
        Order::Partition { reversed } => by_partition::read(&mut search, reversed, after, &mut output)?,
        // The number of rows does not depend on their order, so a count takes the cheapest one.
        Order::Value(_) if is_count && after.is_none() => {
            by_partition::read(&mut search, false, None, &mut output)?
        }
        Order::Clustering { reversed, columns } => {
            by_clustering::read(&mut search, reversed, columns, after, &mut output)?
        }
        Order::Value(columns) => by_value::read(&mut search, columns, after, &mut output)?,
    }
    let count = (skip - output.skip).saturating_sub(read.offset);
    Ok(Outcome::of(search, count, output.returned))
}
