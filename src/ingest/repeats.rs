//! Finds rows that share a primary key, with little memory however long the file.
//!
//! Keys are hashed into buckets that spill to a temporary file each, and are sorted one bucket at a time.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read, Seek, Write};

const BUCKETS: usize = 128;
const SPILL_BYTES: usize = 64 << 10;

/// `hash: u64 | line: u64`, big-endian, so that entries sort as bytes.
type Entry = [u8; 16];

pub struct RepeatedKeys(Vec<Bucket>);

#[derive(Default)]
struct Bucket {
    recent: Vec<u8>,
    spilled: Option<File>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Repeats {
    /// Rows whose key an earlier row had.
    pub rows: u64,
    /// The first such row's line, after the line of the row that it repeats.
    pub first_lines: (u64, u64),
}

impl Default for RepeatedKeys {
    fn default() -> Self {
        Self((0..BUCKETS).map(|_| Bucket::default()).collect())
    }
}

impl RepeatedKeys {
    pub fn add(&mut self, key: &[u8], line: u64) -> io::Result<()> {
        let mut hasher = DefaultHasher::new();
        hasher.write(key);
        let hash = hasher.finish();
        let bucket = &mut self.0[hash as usize % BUCKETS];
        bucket.recent.extend_from_slice([hash.to_be_bytes(), line.to_be_bytes()].as_flattened());
        if bucket.recent.len() >= SPILL_BYTES {
            let file = match &mut bucket.spilled {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            file.write_all(&bucket.recent)?;
            bucket.recent.clear();
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<Option<Repeats>> {
        let line = |entry: &Entry| u128::from_be_bytes(*entry) as u64;
        let mut found = Repeats { rows: 0, first_lines: (0, u64::MAX) };
        for Bucket { recent: mut bytes, spilled } in self.0 {
            if let Some(mut file) = spilled {
                file.rewind()?;
                file.read_to_end(&mut bytes)?;
            }
            let (entries, _) = bytes.as_chunks_mut();
            entries.sort_unstable_by_key(|entry| u128::from_be_bytes(*entry));
            for pair in entries.windows(2).filter(|pair| pair[0][..8] == pair[1][..8]) {
                found.rows += 1;
                if line(&pair[1]) < found.first_lines.1 {
                    found.first_lines = (line(&pair[0]), line(&pair[1]));
                }
            }
        }
        Ok(Some(found).filter(|found| found.rows > 0))
    }
}
