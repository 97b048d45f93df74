//! Table-wide deletions.
//!
//! A cut applies to the SSTables that exist when it is made, and never to a memtable: one that has
//! rows under the cut is flushed first. So a later backfill stays, whatever its write time.

use std::borrow::Cow;

use crate::storage::codec::{Decoded, Decoder, Encoder, Malformed};
use crate::storage::row::{Head, Row, Slice, WriteTime};
use crate::storage::sstable::{Meta, Sample};
use crate::storage::summary::{Lifetime, Summary};

/// A table-wide deletion of what was logged before it.
#[derive(Clone, Debug, PartialEq)]
pub enum Cut {
    /// The rows in a slice, in every partition. Statics stay.
    Rows(Slice),
    /// Whatever was written at this time or earlier.
    WrittenThrough(WriteTime),
}

impl Cut {
    pub const EVERYTHING: Self = Self::WrittenThrough(WriteTime::MAX);

    /// Whether it may remove anything from a source with these rows, and this lifetime in all.
    pub(in crate::storage) fn touches(&self, rows: &Summary, lifetime: &Lifetime) -> bool {
        match self {
            Self::Rows(slice) => rows.rows > 0 && slice.overlaps(&rows.first, &rows.last),
            Self::WrittenThrough(through) => !lifetime.is_empty() && lifetime.oldest_write <= *through,
        }
    }

    pub(in crate::storage) fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Rows(wide), Self::Rows(narrow)) => wide.intersection(narrow) == *narrow,
            (Self::WrittenThrough(wide), Self::WrittenThrough(narrow)) => wide >= narrow,
            _ => false,
        }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Rows(slice) => {
                out.push(0);
                slice.encode(out);
            }
            Self::WrittenThrough(through) => {
                out.push(1);
                out.put_signed(through.0);
            }
        }
    }

    pub(super) fn decode(input: &mut Decoder) -> Decoded<Self> {
        match input.byte()? {
            0 => Slice::decode(input).map(Self::Rows),
            1 => input.signed().map(|through| Self::WrittenThrough(WriteTime(through))),
            _ => Err(Malformed),
        }
    }
}

#[derive(Clone, Default)]
pub struct Cuts {
    /// How many were ever made. They are numbered from one.
    pub made: u64,
    /// Those that some SSTable is still under.
    pub active: Vec<(u64, Cut)>,
}

/// What the cuts leave of one SSTable.
pub struct Mask<'a> {
    /// The keys that are left.
    pub slices: Cow<'a, [Slice]>,
    pub written_through: Option<WriteTime>,
}

impl Cuts {
    /// The part of `slices` that is left in an SSTable.
    pub fn mask<'a>(&self, meta: &Meta, slices: &'a [Slice]) -> Mask<'a> {
        let mut mask = Mask { slices: Cow::Borrowed(slices), written_through: None };
        for cut in self.over(meta) {
            match cut {
                Cut::Rows(slice) => mask.slices = Cow::Owned(slice.remove_from(&mask.slices)),
                Cut::WrittenThrough(through) => {
                    mask.written_through = mask.written_through.max(Some(*through))
                }
            }
        }
        mask
    }

    pub fn over<'a>(&'a self, meta: &'a Meta) -> impl Iterator<Item = &'a Cut> {
        self.active.iter().filter(|numbered| Self::applies(numbered, meta)).map(|(_, cut)| cut)
    }

    pub fn applies((number, cut): &(u64, Cut), meta: &Meta) -> bool {
        *number > meta.origin.cuts_seen && cut.touches(&meta.summary, &meta.lifetime())
    }

    /// Whether nothing is left of an SSTable.
    pub fn cover(&self, meta: &Meta) -> bool {
        let all = [Slice::all()];
        let mask = self.mask(meta, &all);
        let hides_heads =
            [meta.deletions, meta.statics].iter().all(|heads| heads.is_empty() || mask.hides(heads));
        hides_heads && (meta.summary.rows == 0 || mask.hides_rows(&meta.summary))
    }
}

impl Mask<'_> {
    #[inline]
    pub fn hides(&self, lifetime: &Lifetime) -> bool {
        self.written_through >= Some(lifetime.newest_write)
    }

    #[inline]
    pub fn hides_rows(&self, summary: &Summary) -> bool {
        self.hides(&summary.lifetime) || Slice::find(&self.slices, &summary.first, &summary.last).is_none()
    }

    #[inline]
    pub fn has_key(&self, key: &[u8]) -> bool {
        Slice::find(&self.slices, key, key).is_some()
    }

    pub fn hides_sample(&self, sample: &Sample) -> bool {
        self.written_through >= Some(sample.written)
            || sample.key.as_ref().is_some_and(|key| !self.has_key(key))
    }

    /// Takes the cells that were cut from a row whose key was not.
    #[inline]
    pub fn trim(&self, row: &mut Row) {
        if let Some(through) = self.written_through {
            row.delete_through(through);
        }
    }

    pub fn trim_head(&self, head: &Head) -> Head {
        let mut head = head.clone();
        if let Some(through) = self.written_through {
            head.delete_through(through);
        }
        head
    }
}
