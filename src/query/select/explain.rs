//! Answers EXPLAIN, and writes the trace events of a SELECT: its plan, and what became of each SSTable.
//!
//! The *SSTable map* is the event that gives the fate of every SSTable in order, such as
//! `7 limit, 1 read, 1 slice`.

use std::collections::BTreeMap;
use std::ops::ControlFlow::Break;

use super::source::RowLimits;
use super::{Order, RowSource, Select};
use crate::error::Result;
use crate::query::expression::Scope;
use crate::query::{Outcome, Trace, read_summary};
use crate::storage::{ReadStats, SstableId, Visit};
use crate::types::DataType;

/// The most SSTables that get an event of their own. The map and the summary cover the others too.
const NAMED_MAX: usize = 200;

/// Adds up the counters of several reads of one table. In a trace, an SSTable counts once, however many of the reads
/// opened it.
pub struct SeveralReads<'a> {
    stats: &'a mut ReadStats,
    /// For each SSTable, its position in the map, and the furthest that any of the reads went with it.
    visits: BTreeMap<SstableId, (usize, Visit)>,
}

impl<'a> SeveralReads<'a> {
    pub fn new(stats: &'a mut ReadStats) -> Self {
        let mut reads = Self { stats, visits: BTreeMap::new() };
        reads.take_visits();
        reads
    }

    pub fn run<T>(&mut self, read: impl FnOnce(&mut ReadStats) -> T) -> T {
        let outcome = read(self.stats);
        self.take_visits();
        outcome
    }

    fn take_visits(&mut self) {
        for (place, (id, visit)) in self.stats.visits.iter_mut().flat_map(|all| all.drain(..)).enumerate() {
            let (_, known) = self.visits.entry(id).or_insert((place, Visit::OutsideSlice));
            *known = match (*known, visit) {
                (Visit::Read { blocks: earlier }, Visit::Read { blocks }) => {
                    Visit::Read { blocks: earlier + blocks }
                }
                _ => visit.max(*known),
            };
        }
    }

    /// For reads of successive ranges that stopped at the limit. An SSTable that lay outside all of them may still be within
    /// the query's own slices, and was then spared by the limit.
    pub fn note_limit(&mut self, select: &Select, scope: &Scope) -> Result<()> {
        if self.stats.visits.is_none() || !matches!(select.source, RowSource::Stored { .. }) {
            return Ok(());
        }
        let mut whole = ReadStats { visits: Some(Vec::new()), ..ReadStats::default() };
        select.rows(scope, RowLimits { limit: 0, ..RowLimits::all(false) }, &mut whole, &mut |_, _| {
            Ok(Break(()))
        })?;
        for (id, visit) in whole.visits.into_iter().flatten() {
            if let Some((_, known @ Visit::OutsideSlice)) = self.visits.get_mut(&id) {
                *known = visit;
            }
        }
        Ok(())
    }

    pub fn finish(self) {
        let stats = self.stats;
        if let Some(all) = &mut stats.visits {
            let mut visits: Vec<_> = self.visits.into_iter().collect();
            visits.sort_by_key(|(_, (place, _))| *place);
            *all = visits.into_iter().map(|(id, (_, visit))| (id, visit)).collect();
            stats.sstables_total = all.len() as u64;
            stats.sstables_read =
                all.iter().filter(|(_, visit)| matches!(visit, Visit::Read { .. })).count() as u64;
        }
        stats.sstables_read = stats.sstables_read.min(stats.sstables_total);
    }
}

impl Select {
    pub fn explain(&self) -> Outcome {
        let columns = [("plan", DataType::Text), ("stops_early", DataType::Boolean)];
        let row = vec![Some(describe(self).into()), Some(vec![self.stops_early().into()])];
        Outcome::rows(&self.table.keyspace, &self.table.name, &columns, &[row])
    }

    /// Whether it can give its first rows without reading all that pass its WHERE clause.
    fn stops_early(&self) -> bool {
        let takes_all = !self.sort.is_empty()
            || self.nearest.is_some()
            || self.grouping.as_ref().is_some_and(|it| it.takes_all_rows());
        match &self.source {
            RowSource::Stored { .. } => !takes_all || self.has_shortcuts(),
            RowSource::System => false,
            RowSource::Subquery(inner) => inner.stops_early() && (!takes_all || inner.limit.is_some()),
        }
    }
}

pub fn report(select: &Select, stats: &ReadStats, trace: &mut Trace) {
    trace.add(format!("Plan: {}", describe(select)));
    let visits = stats.visits.as_deref().unwrap_or_default();
    let mut skipped: BTreeMap<_, usize> = BTreeMap::new();
    let mut named = 0;
    for (id, visit) in visits {
        match visit {
            Visit::Read { blocks } if named < NAMED_MAX => {
                named += 1;
                trace.add(format!("Read SSTable {}: {}", id.0, counted(*blocks as usize, "block")));
            }
            Visit::Read { .. } => {}
            reason => *skipped.entry(reason).or_default() += 1,
        }
    }
    for (reason, count) in skipped {
        trace.add(format!("Skipped {}: {}", counted(count, "SSTable"), visit_words(reason).1));
    }
    if !visits.is_empty() {
        let runs = visits.chunk_by(|a, b| visit_words(&a.1) == visit_words(&b.1));
        let runs: Vec<_> = runs.map(|run| format!("{} {}", run.len(), visit_words(&run[0].1).0)).collect();
        trace.add(format!("SSTable map: {}", runs.join(", ")));
    }
    if stats.bucket_requests > 0 {
        trace.add(format!("Archive: {}", counted(stats.bucket_requests as usize, "request")));
    }
    for (node, part) in &stats.nodes {
        trace.add(format!(
            "Node {node}: {} from {}, {} scanned",
            counted(part.blocks_read as usize, "block"),
            counted(part.sstables_read as usize, "SSTable"),
            counted(part.rows_scanned as usize, "row"),
        ));
    }
    trace.add(read_summary(stats));
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The word for a visit in the SSTable map, and its phrase in a `Skipped` event.
pub fn visit_words(visit: &Visit) -> (&'static str, &'static str) {
    match visit {
        Visit::OutsideSlice => ("slice", "outside the slice"),
        Visit::BloomFilter => ("bloom", "Bloom filter"),
        Visit::LimitReached => ("limit", "limit reached"),
        Visit::Expired => ("expired", "expired"),
        Visit::Filter => ("filter", "filter"),
        Visit::Counted => ("counted", "counted from summaries"),
        Visit::Read { .. } => ("read", "read"),
    }
}

/// The steps of a plan in words, for the `Plan:` event.
fn describe(select: &Select) -> String {
    let (table, restrictions) = (&select.table, &select.restrictions);
    let name = format!("{}.{}", table.keyspace, table.name);
    let mut steps = vec![match &select.source {
        RowSource::Subquery(inner) => format!("over ({})", describe(inner)),
        RowSource::System => format!("system table {name}"),
        _ if restrictions.is_one_partition() => format!("one partition of {name}"),
        _ if !restrictions.partitions.is_empty() => format!("listed partitions of {name}"),
        _ if !restrictions.tokens.is_empty() => format!("a token range of {name}"),
        _ => format!("all partitions of {name}"),
    }];
    let shortcuts = select.has_shortcuts();
    if let (RowSource::Stored { order, .. }, false) = (&select.source, shortcuts || select.nearest.is_some())
    {
        let by = |column: usize, descending| {
            format!("{} {}", table.columns[column].name, if descending { "DESC" } else { "ASC" })
        };
        let first = table.partition_key_len;
        let clustering = |reversed| by(first, table.columns[first].is_descending() != reversed);
        steps.extend(match *order {
            Order::Partition { .. } if table.clustering_len == 0 => None,
            Order::Partition { reversed } if restrictions.is_one_partition() => {
                Some(format!("by {}", clustering(reversed)))
            }
            Order::Partition { reversed } => Some(format!("each by {}", clustering(reversed))),
            Order::Clustering { reversed, .. } => Some(format!("merged by {}", clustering(reversed))),
            Order::Value(ref columns) => {
                let columns: Vec<_> =
                    columns.iter().map(|&(column, descending)| by(column, descending)).collect();
                Some(format!("best first by {}", columns.join(", ")))
            }
        });
    }
    let mut filtered = Vec::new();
    for clause in &restrictions.filter {
        clause.every(&mut |one| {
            filtered.extend(one.read_columns());
            true
        });
    }
    let names = (0..table.columns.len()).filter(|column| filtered.contains(column));
    let filter = format!(
        "filtered on {}",
        names.map(|column| &*table.columns[column].name).collect::<Vec<_>>().join(" and ")
    );
    let grouping =
        select.grouping.iter().flat_map(|grouping| grouping.describe()).collect::<Vec<_>>().join(", ");
    let others = [
        (!restrictions.prefix.is_empty() || !restrictions.range.is_empty(), "sliced"),
        (!filtered.is_empty(), &filter),
        (select.distinct || select.per_partition_limit.is_some(), "limited in each partition"),
        (!select.sort.is_empty(), "sorted in memory"),
        (select.nearest.is_some(), "scoring each vector and keeping the nearest"),
        (shortcuts, "aggregated from summaries and end rows"),
        (select.grouping.is_some() && !shortcuts, &grouping),
        (select.offset.is_some(), "from an offset"),
        (select.limit.is_some(), "stopping at the limit"),
    ];
    steps.extend(others.iter().filter(|(applies, _)| *applies).map(|(_, step)| step.to_string()));
    steps.join(", ")
}
