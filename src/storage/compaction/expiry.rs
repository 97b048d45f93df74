//! Decides what to do with a whole SSTable as its data dies: to unlink it, to rewrite it, or to wait.
//!
//! Unlinking follows the [purge rule](super::purge), applied to summaries alone. Everything in the file must
//! be old enough to purge, and no other source with overlapping keys may have live data as old as the file's
//! newest write. Expired cells need that check as much as tombstones do:
//!
//! ```text
//! SSTable 1   row a: v = 7 at time 10, with no TTL
//! SSTable 2   row a: v = 8 at time 20, expired
//! ```
//!
//! A read finds no value here. If SSTable 2 were unlinked, it would find `v = 7`. So SSTable 2 stays until
//! the two are merged.

use std::cell::{Cell, OnceCell};

use super::purge::{may_hide, may_overlap};
use super::{misdated, retention};
use crate::env::UnixSeconds;
use crate::storage::row::Slice;
use crate::storage::sstable::{Sample, Sstable, SstableId};
use crate::storage::view::TableView;

/// If a merge had to keep dead data, that data causes no further rewrite for this long.
const RETRY_SECONDS: u32 = 86_400;

/// A source with live data that the checked SSTable may hide, and that therefore keeps it on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PurgeBlocker {
    Sstable(SstableId),
    Memtable,
}

/// Judges the SSTables of a table at one moment, from their metadata alone.
pub struct Expiry<'a> {
    view: &'a TableView,
    now: UnixSeconds,
    /// The SSTables that have live data, by their oldest write. Only those can keep a dead one on disk.
    live: OnceCell<Vec<&'a Sstable>>,
    comparisons: Cell<u64>,
}

impl<'a> Expiry<'a> {
    pub fn new(view: &'a TableView, now: UnixSeconds) -> Self {
        Self { view, now, live: OnceCell::new(), comparisons: Cell::new(0) }
    }

    pub fn of(&self, sstable: &'a Sstable) -> ExpiryCheck<'_, 'a> {
        let purgeable_at =
            sstable.meta.lifetime().purgeable_at(self.view.layout.table.options.gc_grace_seconds);
        ExpiryCheck { expiry: self, view: self.view, sstable, now: self.now, purgeable_at }
    }

    /// How many pairs of SSTables have been compared.
    pub fn comparisons(&self) -> u64 {
        self.comparisons.get()
    }

    /// Finds an SSTable with live data that `dead` may hide. The likeliest is the last that began before `dead` ended.
    fn hidden_by(&self, dead: &Sstable) -> Option<SstableId> {
        let live = self.live.get_or_init(|| {
            let sstables = self.view.version.sstables.iter().map(|it| &**it);
            let mut live: Vec<_> = sstables.filter(|it| it.meta.lifetime().has_live(self.now)).collect();
            live.sort_by_cached_key(|it| it.meta.lifetime().oldest_write);
            live
        });
        let newest = dead.meta.lifetime().newest_write;
        let older = live[..live.partition_point(|it| it.meta.lifetime().oldest_write <= newest)].iter().rev();
        let mut others = older.inspect(|_| self.comparisons.update(|count| count + 1));
        others.find(|other| other.id() != dead.id() && may_overlap(dead, other)).map(|other| other.id())
    }
}

/// Judges one of those SSTables.
pub struct ExpiryCheck<'e, 'a> {
    expiry: &'e Expiry<'a>,
    view: &'a TableView,
    sstable: &'a Sstable,
    now: UnixSeconds,
    /// When the last of the SSTable's cells and tombstones is old enough to purge.
    purgeable_at: UnixSeconds,
}

impl ExpiryCheck<'_, '_> {
    /// Whether the SSTable can be removed without being read, because all of it is cut or all of it may be
    /// purged.
    pub fn can_unlink(&self) -> bool {
        let cuts = &self.view.version.cuts;
        (!cuts.active.is_empty() && cuts.cover(&self.sstable.meta))
            || (self.purgeable_at <= self.now && self.blocker().is_none())
    }

    /// Finds a source with live data that this SSTable may hide.
    fn blocker(&self) -> Option<PurgeBlocker> {
        let (meta, now) = (&self.sstable.meta, self.now);
        let in_memtable = self.view.memtables.iter().any(|memtable| {
            let rows = memtable.summary();
            may_hide(meta.lifetime().newest_write, &memtable.lifetime(), now)
                && (memtable.has_headers()
                    || meta.key_ranges().any(|range| range.overlaps(&rows.first, &rows.last)))
        });
        let sstable = self.expiry.hidden_by(self.sstable).map(PurgeBlocker::Sstable);
        sstable.or(in_memtable.then_some(PurgeBlocker::Memtable))
    }

    /// When TTLs, grace periods or retention will have made the whole SSTable removable, if ever.
    pub fn due_at(&self) -> Option<UnixSeconds> {
        let by_age = retention::due_at(&self.view.layout.table, &self.sstable.meta);
        let by_age = by_age.filter(|_| !self.has_misdated_rows()).unwrap_or(UnixSeconds::NEVER);
        Some(self.purgeable_at.min(by_age)).filter(|due| *due != UnixSeconds::NEVER)
    }

    fn has_misdated_rows(&self) -> bool {
        let spared = retention::spared(&self.view.layout.table);
        spared.is_some_and(|spared| self.view.version.cuts.leave_any(&self.sstable.meta, &spared))
    }

    /// The share of the SSTable's samples that are cut or old enough to purge. Those that were old enough at
    /// `since` already are not counted.
    fn dead_share(&self, since: Option<UnixSeconds>) -> f64 {
        let (meta, all) = (&self.sstable.meta, [Slice::all()]);
        let mask = self.view.version.cuts.mask(meta, &all);
        let is_dead = |sample: &&Sample| {
            let purgeable_at = sample.purgeable_at.min(self.purgeable_at);
            (Some(purgeable_at) > since && purgeable_at <= self.now) || mask.hides_sample(sample)
        };
        meta.samples.iter().filter(is_dead).count() as f64 / meta.samples.len().max(1) as f64
    }

    fn is_overdue(&self) -> bool {
        self.due_at().is_some_and(|due| due <= self.now)
    }

    /// Estimates from the samples how many of the SSTable's bytes are dead.
    pub fn dead_bytes(&self) -> u64 {
        let is_all_dead = !self.sstable.meta.lifetime().has_live(self.now) || self.is_overdue();
        (self.sstable.bytes() as f64 * if is_all_dead { 1.0 } else { self.dead_share(None) }) as u64
    }

    /// Whether at least half of the SSTable is dead, and the rest will not follow soon.
    pub fn wants_rewrite(&self) -> bool {
        let origin = self.sstable.meta.origin;
        let last_purge =
            Some(origin.created).filter(|created| origin.purged && self.now < created.plus(RETRY_SECONDS));
        self.dead_share(last_purge) >= 0.5 && !self.is_due_soon()
    }

    /// Whether the whole SSTable is due within half of its age. A measure that is relative to the age serves
    /// TTLs of seconds and of years alike.
    fn is_due_soon(&self) -> bool {
        let age_seconds = self.now.0.saturating_sub(self.sstable.meta.origin.created.0);
        self.due_at().is_some_and(|due| self.now < due && due <= self.now.plus(age_seconds / 2))
    }

    /// Tells the operator why the SSTable, or its dead part, is still on disk. It is `None` if nothing is in
    /// the way of its removal.
    pub fn explanation(&self) -> Option<String> {
        let (lifetime, options) = (self.sstable.meta.lifetime(), &self.view.layout.table.options);
        let is_all_dead = !lifetime.has_live(self.now);
        if let Some(retention) = options.retention.filter(|_| !is_all_dead && self.has_misdated_rows()) {
            return Some(misdated::explanation(&self.view.layout.table, retention.by));
        }
        let is_past_retention = self.is_overdue() && self.now < self.purgeable_at;
        if self.dead_bytes() == 0 {
            return self
                .due_at()
                .is_none()
                .then(|| "rows with no TTL, in a table with no retention for them".into());
        }
        if !options.compaction.enabled {
            return Some("compaction is disabled for the table".into());
        }
        // To look for a blocker takes a search, and it matters only once half of the SSTable is dead.
        Some(match (is_all_dead || self.dead_share(None) >= 0.5).then(|| self.blocker()).flatten() {
            _ if is_past_retention || self.can_unlink() || self.wants_rewrite() => return None,
            _ if is_all_dead && self.now < self.purgeable_at => match lifetime.last_deletion {
                Some(_) => {
                    format!("deletions, which stay for gc_grace_seconds = {}", options.gc_grace_seconds)
                }
                None => "nulls, which stay for the TTL that they were written under".into(),
            },
            Some(PurgeBlocker::Sstable(SstableId(other)))
                if self.dead_share(None) >= 0.5 && !self.is_due_soon() =>
            {
                format!("it hides older rows in SSTable {other}; COMPACT frees both")
            }
            Some(PurgeBlocker::Memtable) if is_all_dead => {
                "it hides older rows that are not flushed yet; COMPACT frees both".into()
            }
            _ if self.is_due_soon() => {
                "rows that are still live; the whole file goes with the last of them".into()
            }
            _ => "rows that are still live; the file is rewritten when half of it is dead, or by COMPACT"
                .into(),
        })
    }
}
