//! Reads the commit log back at start-up, and tells a torn tail from damage.
//!
//! Replay ends at the first record that cannot be read. After a power loss that is normal, since unsynced
//! records reach the disk in any order or not at all. It is damage only if a later record states that the log
//! had been synced past that point:
//!
//! ```text
//! unreadable at 100, and the record at 200 says "synced to 100"   a torn tail: both are dropped
//! unreadable at 100, and the record at 200 says "synced to 200"   damage: a durable write is lost
//! ```

use std::path::Path;

use super::{FORMAT, segment_path};
use crate::env::Disk;
use crate::error::{self, Error, Result};
use crate::storage::files::HEADER_BYTES;
use crate::storage::files::records::Record;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDamage {
    /// Applies no record after the damage.
    Stop,
    /// Also applies every intact record after the damage.
    Salvage,
}

pub struct Replayed {
    /// The start of each segment, in order.
    pub segments: Vec<u64>,
    /// Where the intact records end.
    pub reached: u64,
    /// A position past every byte of every segment.
    pub end: u64,
    pub damage: Option<Error>,
}

/// Calls `apply` with the position, the payload and the file of each record from `floor` on.
pub fn replay(
    disk: &dyn Disk,
    directory: &Path,
    salt: u32,
    floor: u64,
    on_damage: OnDamage,
    mut apply: impl FnMut(u64, &[u8], &Path) -> Result<()>,
) -> Result<Replayed> {
    let names = disk.list(directory).map_err(|cause| error::io("list", directory, cause))?;
    let start_in = |name: &String| u64::from_str_radix(name.strip_suffix(".log")?, 16).ok();
    let mut starts: Vec<u64> = names.iter().filter_map(start_in).filter(|start| *start < 1 << 62).collect();
    starts.sort_unstable();

    let mut replayed = Replayed { segments: starts.clone(), reached: floor, end: floor, damage: None };
    // The records are intact and without a gap up to `reached`. After the first gap `is_broken` is set, and
    // `reached` stays where it is.
    let (mut reached, mut is_broken) = (floor, false);
    let mut reached_in = segment_path(directory, floor);
    for (index, start) in starts.iter().copied().enumerate() {
        let path = segment_path(directory, start);
        let next_start = starts.get(index + 1).copied();
        if next_start.is_some_and(|next| next <= floor) {
            continue;
        }
        // If the process was killed, these bytes may be only in the page cache. They must be durable before a
        // flush relies on them.
        let bytes = disk.open(&path).and_then(|file| file.sync()).and_then(|()| disk.read(&path));
        let bytes = bytes.map_err(|cause| error::io("read", &path, cause))?;
        replayed.end = replayed.end.max(start + bytes.len() as u64 + 1);

        is_broken |= start > reached;
        let mut offset = 0;
        if !is_broken {
            reached_in.clone_from(&path);
            offset = ((reached - start) as usize).min(bytes.len());
            if FORMAT.is_header_of(&path, &bytes)? {
                offset = offset.max(HEADER_BYTES);
                while let Some(record) = Record::parse(salt, &bytes[offset..]) {
                    apply(start + offset as u64, record.payload, &path)?;
                    offset += record.bytes();
                }
                reached = reached.max(start + offset as u64);
            }
            is_broken = next_start != Some(reached);
        }
        let later = || Record::scavenge(salt, &bytes[offset..]);
        if is_broken && replayed.damage.is_none() && later().any(|record| record.synced > reached) {
            let expected = segment_path(directory, reached);
            let or_missing = format!(", or {} is missing", expected.display());
            let or_missing = if start > reached { or_missing.as_str() } else { "" };
            let problem =
                format_args!("writes that were synced cannot be read from {reached:#x} on{or_missing}");
            replayed.damage = Some(error::corrupt(&reached_in, problem));
        }
        if replayed.damage.is_some() && on_damage == OnDamage::Salvage {
            for record in later() {
                let position = start + (record.payload.as_ptr().addr() - bytes.as_ptr().addr()) as u64;
                apply(position - (record.bytes() - record.payload.len()) as u64, record.payload, &path)?;
            }
        }
    }
    Ok(Replayed { reached, ..replayed })
}
