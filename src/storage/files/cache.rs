//! Decoded parts of files, bounded in bytes. What is used once does not push out what is used often.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quick_cache::Weighter;

/// A file's number and an offset in it.
pub type Address = (u64, u64);

#[derive(Clone)]
struct Entry {
    part: Arc<dyn Any + Send + Sync>,
    bytes: usize,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Address, Entry> for ByBytes {
    fn weight(&self, _: &Address, entry: &Entry) -> u64 {
        const BOOKKEEPING_BYTES: u64 = 128;
        entry.bytes as u64 + BOOKKEEPING_BYTES
    }
}

pub struct Cache {
    entries: quick_cache::sync::Cache<Address, Entry, ByBytes>,
    misses: AtomicU64,
}

impl Cache {
    pub fn new(bytes: usize) -> Self {
        const TYPICAL_ENTRY_BYTES: usize = 16 << 10;
        let entries =
            quick_cache::sync::Cache::with_weighter(bytes / TYPICAL_ENTRY_BYTES + 1, bytes as u64, ByBytes);
        Self { entries, misses: AtomicU64::new(0) }
    }

    #[inline]
    pub fn get<T: Any + Send + Sync>(&self, address: Address) -> Option<Arc<T>> {
        self.entries.get(&address)?.part.downcast().ok()
    }

    pub fn insert(&self, address: Address, part: Arc<impl Any + Send + Sync>, bytes: usize) {
        self.misses.fetch_add(1, Ordering::Relaxed);
        self.entries.insert(address, Entry { part, bytes });
    }

    /// Notes that a cached part has grown.
    pub fn reweigh(&self, address: Address, part: Arc<impl Any + Send + Sync>, bytes: usize) {
        // It may have been evicted meanwhile, and then stays out.
        let _ = self.entries.replace(address, Entry { part, bytes }, true);
    }

    pub fn bytes(&self) -> u64 {
        self.entries.weight()
    }

    pub fn misses(&self) -> u64 {
        self.misses.load(Ordering::Relaxed)
    }
}
