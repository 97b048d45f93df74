//! *Cuts*: the table-wide deletions that `TRUNCATE … WHERE` and retention make.
//!
//! A cut is one entry in the manifest, whatever the size of the table. Reads and merges apply it to each
//! SSTable through a `Mask`.
//!
//! Unlike a tombstone, a cut removes what *arrived* before it, whatever the write times. Cuts are numbered,
//! and each SSTable records how many had been made when it was written. Only later cuts apply to it:
//!
//! ```text
//! SSTable 1, 0 cuts seen   row with ts = 5   removed
//! cut 1: ts < 10
//! SSTable 2, 1 cut seen    row with ts = 6   stays, since it is a later backfill
//! ```
//!
//! Reads never apply a cut to a memtable. One that has rows to cut is flushed first, or on a full disk replaced by a copy
//! without them.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::storage::codec::{Decoded, Decoder, Encoder, Malformed};
use crate::storage::row::{PartitionHeader, Row, Slice, WriteTime};
use crate::storage::sstable::{Sample, SstableMeta};
use crate::storage::summary::{Lifetime, Summary};

/// A table-wide deletion of data that arrived before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cut {
    /// Removes the rows in a range of clustering keys, in every partition. Static cells stay.
    Rows(Slice),
    /// Removes every cell and tombstone whose write time is in the range.
    Written(RangeInclusive<WriteTime>),
}

impl Cut {
    pub const EVERYTHING: Self = Self::Written(WriteTime::MIN..=WriteTime::MAX);

    /// The cuts that remove what this one does, except for what `spared` selects. A spared range of write
    /// times must start at the least time.
    pub fn without(&self, spared: &Self) -> Vec<Self> {
        match (self, spared) {
            (Self::Rows(slice), Self::Rows(spared)) => {
                spared.remove_from(std::slice::from_ref(slice)).into_iter().map(Self::Rows).collect()
            }
            (Self::Written(times), Self::Written(spared)) => {
                let first = WriteTime(spared.end().0.saturating_add(1)).max(*times.start());
                Vec::from_iter((first <= *times.end()).then(|| Self::Written(first..=*times.end())))
            }
            _ => vec![self.clone()],
        }
    }

    /// Whether the cut may remove anything from a source. `lifetime` covers the source's partition headers as
    /// well as its `rows`.
    pub(in crate::storage) fn touches(&self, rows: &Summary, lifetime: &Lifetime) -> bool {
        match self {
            Self::Rows(slice) => rows.rows > 0 && slice.overlaps(&rows.first, &rows.last),
            Self::Written(times) => !lifetime.is_empty() && overlaps(times, lifetime),
        }
    }

    /// Whether this cut selects everything that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Rows(wide), Self::Rows(narrow)) => wide.intersection(narrow) == *narrow,
            (Self::Written(wide), Self::Written(narrow)) => {
                wide.contains(narrow.start()) && wide.contains(narrow.end())
            }
            _ => false,
        }
    }

    /// `0: u8 | slice`, or `2: u8 | first write time: signed | last write time: signed`
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Rows(slice) => {
                out.push(0);
                slice.encode(out);
            }
            Self::Written(times) => {
                out.push(2);
                out.put_signed(times.start().0);
                out.put_signed(times.end().0);
            }
        }
    }

    pub(super) fn decode(input: &mut Decoder) -> Decoded<Self> {
        match input.byte()? {
            0 => Slice::decode(input).map(Self::Rows),
            // Format 1 of the manifest stored only the last write time.
            1 => Ok(Self::Written(WriteTime::MIN..=WriteTime(input.signed()?))),
            2 => Ok(Self::Written(WriteTime(input.signed()?)..=WriteTime(input.signed()?))),
            _ => Err(Malformed),
        }
    }
}

#[inline]
fn overlaps(times: &RangeInclusive<WriteTime>, lifetime: &Lifetime) -> bool {
    lifetime.oldest_write <= *times.end() && *times.start() <= lifetime.newest_write
}

/// The cuts of one table.
#[derive(Clone, Default)]
pub struct Cuts {
    /// How many cuts were ever made. They are numbered from one.
    pub made: u64,
    /// The cuts that still apply to some SSTable, with their numbers.
    pub active: Vec<(u64, Cut)>,
}

/// What the cuts leave of one SSTable.
pub struct Mask<'a> {
    /// The ranges of clustering keys that are left.
    pub slices: Cow<'a, [Slice]>,
    /// The ranges of write times that are cut.
    written: Vec<RangeInclusive<WriteTime>>,
}

impl Cuts {
    /// Works out what the cuts leave of an SSTable, within the key ranges `slices`.
    pub fn mask<'a>(&self, meta: &SstableMeta, slices: &'a [Slice]) -> Mask<'a> {
        Mask::new(self.over(meta), slices)
    }

    /// The cuts that apply to an SSTable.
    pub fn over<'a>(&'a self, meta: &'a SstableMeta) -> impl Iterator<Item = &'a Cut> {
        self.active.iter().filter(|numbered| Self::applies(numbered, meta)).map(|(_, cut)| cut)
    }

    /// Whether a cut was made after an SSTable was written, and may remove something from it.
    pub fn applies((number, cut): &(u64, Cut), meta: &SstableMeta) -> bool {
        *number > meta.origin.cuts_seen && cut.touches(&meta.summary, &meta.lifetime())
    }

    /// Whether these cuts may leave something in an SSTable that the further `cut` would remove.
    pub fn leave_any(&self, meta: &SstableMeta, cut: &Cut) -> bool {
        let lifetime = meta.lifetime();
        cut.touches(&meta.summary, &lifetime)
            && match cut {
                Cut::Rows(slice) => !self.mask(meta, std::slice::from_ref(slice)).hides_rows(&meta.summary),
                Cut::Written(times) => !self.mask(meta, &[]).hides_times(
                    lifetime.oldest_write.max(*times.start()),
                    lifetime.newest_write.min(*times.end()),
                ),
            }
    }

    /// Whether the cuts leave nothing of an SSTable.
    pub fn cover(&self, meta: &SstableMeta) -> bool {
        let all = [Slice::all()];
        let mask = self.mask(meta, &all);
        let hides_headers =
            [meta.deletions, meta.statics].iter().all(|headers| headers.is_empty() || mask.hides(headers));
        hides_headers && (meta.summary.rows == 0 || mask.hides_rows(&meta.summary))
    }
}

impl<'a> Mask<'a> {
    #[inline]
    pub fn new<'c>(cuts: impl IntoIterator<Item = &'c Cut>, slices: &'a [Slice]) -> Self {
        let mut mask = Mask { slices: Cow::Borrowed(slices), written: Vec::new() };
        for cut in cuts {
            match cut {
                Cut::Rows(slice) => mask.slices = Cow::Owned(slice.remove_from(&mask.slices)),
                Cut::Written(times) => mask.written.push(times.clone()),
            }
        }
        mask
    }

    /// Whether all the write times of this lifetime are cut.
    #[inline]
    pub fn hides(&self, lifetime: &Lifetime) -> bool {
        self.hides_times(lifetime.oldest_write, lifetime.newest_write)
    }

    #[inline]
    fn hides_times(&self, oldest: WriteTime, newest: WriteTime) -> bool {
        self.written.iter().any(|times| *times.start() <= oldest && newest <= *times.end())
    }

    #[inline]
    pub fn hides_write(&self, written: WriteTime) -> bool {
        self.hides_times(written, written)
    }

    /// Whether some write time of this lifetime may be cut.
    #[inline]
    pub fn touches(&self, lifetime: &Lifetime) -> bool {
        self.written.iter().any(|times| overlaps(times, lifetime))
    }

    #[inline]
    pub fn cuts_write_times(&self) -> bool {
        !self.written.is_empty()
    }

    /// Whether none of the summarized rows is left.
    #[inline]
    pub fn hides_rows(&self, summary: &Summary) -> bool {
        self.hides(&summary.lifetime) || Slice::find(&self.slices, &summary.first, &summary.last).is_none()
    }

    #[inline]
    pub fn has_key(&self, key: &[u8]) -> bool {
        Slice::find(&self.slices, key, key).is_some()
    }

    pub fn hides_sample(&self, sample: &Sample) -> bool {
        self.hides_write(sample.written) || sample.key.as_ref().is_some_and(|key| !self.has_key(key))
    }

    /// Removes the cells whose write times are cut. The caller checks the row's key with `has_key`.
    #[inline]
    pub fn trim(&self, row: &mut Row) {
        if self.cuts_write_times() {
            row.retain(|_, stamp| !self.hides_write(stamp.written));
        }
    }

    pub fn trim_header(&self, header: &PartitionHeader) -> PartitionHeader {
        let mut header = header.clone();
        header.deletions.retain(|_, stamp| !self.hides_write(stamp.written));
        self.trim(&mut header.statics);
        header
    }
}
