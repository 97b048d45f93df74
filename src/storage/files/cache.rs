//! The block cache: decoded parts of files, within a budget of bytes.
//!
//! Index pages, blocks and most other parts are in a hash table. Its eviction resists scans: what is used
//! once does not push out what is used often.
//!
//! The roots of SSTables are in [slots](super::slot) instead. A root costs far more to load again than a
//! block does, so roots may take up to three quarters of the budget, and the hash table gets what they leave.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use quick_cache::Weighter;

use crate::schema::ColumnId;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CacheKey {
    /// The file's serial number.
    pub file: u64,
    pub offset: u64,
    /// This is set for a column vector, which is derived from one column of the index page at `offset`.
    pub column: Option<ColumnId>,
}

#[derive(Clone)]
struct CachedPart {
    part: Arc<dyn Any + Send + Sync>,
    bytes: usize,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<CacheKey, CachedPart> for ByBytes {
    fn weight(&self, _: &CacheKey, entry: &CachedPart) -> u64 {
        const BOOKKEEPING_BYTES: u64 = 128;
        entry.bytes as u64 + BOOKKEEPING_BYTES
    }
}

/// The two ways in which a slot is evicted. Each has its own "used" bit in a slot, since with one bit either
/// could clear it before the other has seen it.
#[derive(Clone, Copy)]
pub(super) enum Evictor {
    /// The CLOCK algorithm, which makes room for another slot.
    Clock = 1,
    /// A periodic sweep, which gives the room of idle slots back to the hash table.
    Sweep = 2,
}

/// What the cache needs of a full slot, whatever type of part it holds.
pub(super) trait Evictable: Send + Sync {
    /// Returns whether the slot was used since this evictor last asked, and clears its bit.
    fn take_used_bit(&self, evictor: Evictor) -> bool;
    fn evict(&self);
}

/// The full slots, which are evicted by the CLOCK algorithm.
#[derive(Default)]
struct Slots {
    /// Each slot and its size in bytes, by the serial number of its file.
    full: BTreeMap<u64, (Arc<dyn Evictable>, u64)>,
    bytes: u64,
    /// The serial number from which the clock's hand goes on.
    hand: u64,
}

impl Slots {
    fn evict(&mut self, serial: u64) {
        if let Some((slot, bytes)) = self.full.remove(&serial) {
            slot.evict();
            self.bytes -= bytes;
        }
    }

    fn shrink_to(&mut self, bytes: u64) {
        // Readers may use the slots again as fast as the hand passes them, so it spares used slots for one
        // turn at most.
        let mut spares_left = self.full.len();
        while self.bytes > bytes
            && let Some((&serial, (slot, _))) =
                self.full.range(self.hand..).next().or(self.full.first_key_value())
        {
            self.hand = serial + 1;
            if slot.take_used_bit(Evictor::Clock) && spares_left > 0 {
                spares_left -= 1;
            } else {
                self.evict(serial);
            }
        }
    }
}

pub struct Cache {
    budget_bytes: u64,
    slots: Mutex<Slots>,
    /// The total size of all that was ever inserted in the hash table. It times the sweeps.
    inserted_bytes: AtomicU64,
    entries: quick_cache::sync::Cache<CacheKey, CachedPart, ByBytes>,
    misses: AtomicU64,
    /// How often `admits_optional_part` was called while the cache was full.
    optional_requests: AtomicU64,
}

impl Cache {
    pub fn new(bytes: usize) -> Self {
        const TYPICAL_ENTRY_BYTES: usize = 16 << 10;
        let entries =
            quick_cache::sync::Cache::with_weighter(bytes / TYPICAL_ENTRY_BYTES + 1, bytes as u64, ByBytes);
        Self {
            budget_bytes: bytes as u64,
            slots: Mutex::default(),
            inserted_bytes: AtomicU64::new(0),
            entries,
            misses: AtomicU64::new(0),
            optional_requests: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn get<T: Any + Send + Sync>(&self, cache_key: CacheKey) -> Option<Arc<T>> {
        self.entries.get(&cache_key)?.part.downcast().ok()
    }

    pub fn insert(&self, cache_key: CacheKey, part: Arc<impl Any + Send + Sync>, bytes: usize) {
        self.misses.fetch_add(1, Ordering::Relaxed);
        self.entries.insert(cache_key, CachedPart { part, bytes });
        // Each time that a whole budget's worth has been inserted, evict the roots that no read has used
        // since the last time.
        let before = self.inserted_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        if before.checked_rem(self.budget_bytes).is_some_and(|part| part + bytes as u64 >= self.budget_bytes)
        {
            self.change_slots(|slots| {
                let idle = slots.full.iter().filter(|(_, (slot, _))| !slot.take_used_bit(Evictor::Sweep));
                Vec::from_iter(idle.map(|(serial, _)| *serial))
                    .into_iter()
                    .for_each(|serial| slots.evict(serial));
            });
        }
    }

    /// Whether to load and cache a whole part, of which a read needs only a little. A cache that is nearly
    /// full admits one in 64, so that the parts which are wanted often still get in.
    pub fn admits_optional_part(&self) -> bool {
        const ONE_IN: u64 = 64;
        let admits = self.entries.weight() < self.entries.capacity() / 4 * 3
            || self.optional_requests.fetch_add(1, Ordering::Relaxed).is_multiple_of(ONE_IN);
        self.misses.fetch_add((!admits).into(), Ordering::Relaxed);
        admits
    }

    /// Makes room for a slot, and calls `fill` under the lock. A slot that alone exceeds the share of all
    /// slots stays until the next is admitted.
    pub(super) fn admit(&self, serial: u64, slot: Arc<dyn Evictable>, bytes: usize, fill: impl FnOnce()) {
        let (bytes, share) = (bytes as u64, self.budget_bytes / 4 * 3);
        self.change_slots(|slots| {
            slots.evict(serial);
            slots.shrink_to(share.saturating_sub(bytes));
            fill();
            slots.full.insert(serial, (slot, bytes));
            slots.bytes += bytes;
        });
    }

    pub(super) fn release(&self, serial: u64) {
        self.change_slots(|slots| slots.evict(serial));
    }

    /// Changes the slots, and then gives the hash table the rest of the budget.
    fn change_slots(&self, change: impl FnOnce(&mut Slots)) {
        let mut slots = self.slots.lock();
        let before = slots.bytes;
        change(&mut slots);
        if slots.bytes != before {
            self.entries
                .set_capacity(self.budget_bytes.saturating_sub(slots.bytes).max(self.budget_bytes / 4));
        }
    }

    /// Updates the size of a cached part that has grown.
    pub fn reweigh(&self, cache_key: CacheKey, part: Arc<impl Any + Send + Sync>, bytes: usize) {
        // If the part was evicted meanwhile, this does not bring it back.
        let _ = self.entries.replace(cache_key, CachedPart { part, bytes }, true);
    }

    pub fn bytes(&self) -> u64 {
        let slots = self.slots.lock();
        slots.bytes + self.entries.weight()
    }

    pub fn misses(&self) -> u64 {
        self.misses.load(Ordering::Relaxed)
    }
}
