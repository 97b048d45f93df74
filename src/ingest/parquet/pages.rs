//! Protects import from damaged or hostile Parquet files.
//!
//! The `parquet` crate trusts the sizes that a file states, and may panic. The wrappers here check those
//! sizes before the crate allocates memory for them, and turn its panics into errors.

use std::cell::Cell;
use std::fs::File;
use std::io::{Cursor, Read};
use std::os::unix::fs::FileExt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Once};
use std::thread;

use bytes::Bytes;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use crate::ingest::decode::check_inflation;

const FIELDS_MAX: u64 = 10_000;
const FOOTER_STACK_BYTES: usize = 64 << 20;
const PAGE_BYTES_MAX: u64 = 256 << 20;
/// What each value of a list or map is charged against the inflation limit. It is more than for other values,
/// because all of a row's values are in memory at once.
const REPEATED_VALUE_BYTES: u64 = 16;

/// Runs code of the `parquet` crate, and turns its panic into an error with no message printed.
pub(super) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static IS_CATCHING: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CATCHING.get() {
                usual(info)
            }
        }));
    });
    IS_CATCHING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(false);
    outcome.unwrap_or_else(|_| Err(damaged("its parts do not agree")))
}

pub(super) fn damaged(problem: &str) -> ParquetError {
    ParquetError::General(problem.into())
}

/// Reads a file's footer and hands it to `then`, which must refuse a schema that is nested too deeply.
///
/// The crate recurses once for each level of the schema, and a stack overflow cannot be caught. So the number
/// of fields is bounded first, and the work gets a stack that is deep enough for that many levels.
pub(super) fn read_footer<T: Send>(
    file: &File,
    then: impl FnOnce(ParquetMetaData) -> Result<T> + Send,
) -> Result<T> {
    let (mut tail, mut first) = ([0; 8], [0; 8]);
    let end = file.len().checked_sub(8).ok_or_else(|| damaged("it has no footer"))?;
    file.read_exact_at(&mut tail, end)?;
    let [a, b, c, d, b'P', b'A', b'R', b'1'] = tail else { return Err(damaged("it has no footer")) };
    let start = end
        .checked_sub(u32::from_le_bytes([a, b, c, d]).into())
        .ok_or_else(|| damaged("its footer is too long"))?;
    file.read_exact_at(&mut first, start)?;
    // The version comes first, and then the list of fields. A length over 14 follows the list's header.
    let fields = match first {
        [0x15, 0..0x80, 0x19, 0xfc, length @ ..] => varint(&length),
        [0x15, 0..0x80, 0x19, header @ 0..0xf0, ..] => Some(u64::from(header >> 4)),
        _ => None,
    };
    if fields.ok_or_else(|| damaged("its footer has no schema"))? > FIELDS_MAX {
        return Err(std::io::Error::other(format!("it has over {FIELDS_MAX} fields")).into());
    }
    let read = || catch_panic(|| then(ParquetMetaDataReader::new().parse_and_finish(file)?));
    thread::scope(|scope| {
        let reader = thread::Builder::new().stack_size(FOOTER_STACK_BYTES).spawn_scoped(scope, read)?;
        reader.join().expect("a panic is caught within the thread")
    })
}

fn varint(bytes: &[u8]) -> Option<u64> {
    let last = bytes.iter().position(|byte| byte & 0x80 == 0)?;
    Some(bytes[..=last].iter().rfold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f)))
}

/// A file that checks each page's size as the crate reads it, and counts the bytes that its data inflates to.
pub(super) struct CheckedFile {
    pub file: Arc<File>,
    bytes: u64,
    inflated_bytes: AtomicU64,
    /// Whether the next reader starts after a header that was checked already.
    is_past_header: AtomicBool,
}

impl CheckedFile {
    pub fn new(file: Arc<File>, bytes: u64) -> Self {
        Self { file, bytes, inflated_bytes: 0.into(), is_past_header: false.into() }
    }

    /// Adds to the count of inflated bytes, and fails if that passes the limit for a file of this size.
    pub fn charge(&self, bytes: u64) -> Result<()> {
        let total = self.inflated_bytes.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes);
        Ok(check_inflation(self.bytes, total)?)
    }
}

impl Length for CheckedFile {
    fn len(&self) -> u64 {
        self.bytes
    }
}

impl ChunkReader for CheckedFile {
    type T = std::io::Chain<Cursor<[u8; 8]>, std::io::BufReader<File>>;

    /// The crate calls this for a page's header. The header's second field is the size that the page
    /// inflates to, which is checked here because the crate allocates it unseen.
    fn get_read(&self, start: u64) -> Result<Self::T> {
        let mut first = [0; 8];
        self.file.read_exact_at(&mut first, start)?;
        let reader = Cursor::new(first).chain(self.file.get_read(start + first.len() as u64)?);
        if self.is_past_header.swap(false, Ordering::Relaxed) {
            return Ok(reader);
        }
        // Thrift's compact form: 0x15 starts the next field as an i32, which is a zigzag varint.
        let [0x15, 0..0x80, 0x15, size @ ..] = first else { return Err(damaged("a page has no header")) };
        let bytes = varint(&size).ok_or_else(|| damaged("a page has no size"))? >> 1;
        if bytes > PAGE_BYTES_MAX {
            let limit = PAGE_BYTES_MAX >> 20;
            return Err(
                std::io::Error::other(format!("a page inflates past the limit of {limit} MiB")).into()
            );
        }
        self.charge(bytes)?;
        Ok(reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        if start.saturating_add(length as u64) > self.bytes {
            return Err(damaged("a page lies past its end"));
        }
        self.file.get_bytes(start, length)
    }
}

/// Checks how many values a page claims before the crate makes room for them.
pub(super) struct CheckedPages {
    pub reader: SerializedPageReader<CheckedFile>,
    pub checked_file: Arc<CheckedFile>,
    pub is_repeated: bool,
    /// Whether the crate has read the next page's header, as it does to learn where a list ends.
    pub has_peeked: bool,
}

impl Iterator for CheckedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for CheckedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.checked_file.is_past_header.store(std::mem::take(&mut self.has_peeked), Ordering::Relaxed);
        let Some(page) = self.reader.get_next_page()? else { return Ok(None) };
        let values = u64::from(page.num_values());
        if page.is_dictionary_page() && values > page.buffer().len() as u64 + 2 {
            return Err(damaged("a dictionary has more values than bytes"));
        }
        self.checked_file.charge(if self.is_repeated { values * REPEATED_VALUE_BYTES } else { values })?;
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.reader.peek_next_page().inspect(|next| self.has_peeked = next.is_some())
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.has_peeked = false;
        self.reader.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        // Only a page that states its rows is sure to start with one.
        Ok(self.peek_next_page()?.is_none_or(|next| next.num_rows.is_some()))
    }
}
