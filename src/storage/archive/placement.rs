//! Decides which SSTables keep a local copy: those with the newest writes, as far as the limits on age and
//! size allow.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use crate::env::UnixMicros;
use crate::storage::sstable::Sstable;

#[derive(Default)]
pub struct Moves {
    /// The SSTables that should have no local copy. Some may have none already.
    pub evict: Vec<Arc<Sstable>>,
    /// The newest SSTable that should have a local copy and has none.
    pub restore: Option<Arc<Sstable>>,
}

pub fn moves(
    mut sstables: Vec<Arc<Sstable>>,
    local_age: Option<Duration>,
    local_bytes: Option<u64>,
    now: UnixMicros,
) -> Moves {
    let newest_write = |sstable: &Sstable| sstable.meta.lifetime().newest_write.0;
    sstables.sort_by_cached_key(|sstable| Reverse((newest_write(sstable), sstable.id())));
    let oldest = local_age.map_or(i64::MIN, |age| now.0.saturating_sub(age.as_micros() as i64));
    let room = local_bytes.unwrap_or(u64::MAX);
    let (mut moves, mut bytes) = (Moves::default(), 0);
    for sstable in sstables {
        bytes += sstable.bytes();
        if bytes > room || newest_write(&sstable) < oldest {
            moves.evict.push(sstable);
        } else if moves.restore.is_none() && !sstable.is_local() && bytes <= room / 4 * 3 {
            // A file is restored only into three quarters of the room. Without that margin, the file at the
            // limit would be evicted and fetched again with every merge.
            moves.restore = Some(sstable);
        }
    }
    moves
}
