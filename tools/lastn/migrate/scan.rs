//! Reads a table by token ranges. Each page is requested before the one before it is processed.

use std::thread;
use std::time::Duration;

use lastn::unstable::client::{Command, Parameters, Reply, Statement, StatementRef, ValueBuffer};
use lastn::unstable::env::{Clock, SystemClock};
use lastn::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::connect::{Client, with_message};

/// The token ring is read in this many equal ranges.
pub const RANGES: u64 = 256;
const ATTEMPTS: u32 = 5;
/// After a read that was too much for the server, pages are this many times smaller.
const PAGE_SHRINKAGE: u32 = 8;
/// A request that reads or sets a TTL is not sent this close to the end of a second. See `current_second`.
const SECOND_END_MARGIN_MICROS: i64 = 80_000;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScanPosition {
    /// The token range that is being read. It equals `RANGES` once the whole table has been read.
    pub range: u64,
    paging_state: Option<Vec<u8>>,
}

pub struct Page {
    pub reply: Reply,
    /// The second from which its TTLs count.
    pub read_at: i64,
}

impl Page {
    pub fn rows(&self) -> u64 {
        self.reply.page().map_or(0, |page| page.row_count.into())
    }
}

/// The least and greatest token of a range, as bound values.
fn bounds(range: u64) -> ValueBuffer {
    let width = u64::MAX / RANGES + 1;
    let least = i64::MIN.wrapping_add_unsigned(range * width);
    ValueBuffer::of(&[&least.to_be_bytes(), &least.wrapping_add_unsigned(width - 1).to_be_bytes()])
}

/// The second in which the server will run a request that is sent now.
///
/// A TTL counts from that second, so a request that slipped into the next one would shift its expiry. Near
/// the end of a second, this therefore sends what is queued and waits for the next.
pub fn current_second(client: &mut Client) -> Result<i64> {
    loop {
        let now = SystemClock.now().0;
        let left = 1_000_000 - now % 1_000_000;
        if left > SECOND_END_MARGIN_MICROS {
            return Ok(now / 1_000_000);
        }
        client.flush()?;
        thread::sleep(Duration::from_micros(left.unsigned_abs()));
    }
}

pub struct Scan<'a> {
    server: &'a mut Client,
    statement: &'a Statement,
    page_rows: u32,
    /// The first range that is not read.
    end: u64,
    /// Where the page that has been requested starts.
    position: ScanPosition,
    /// The second in which that page was requested.
    requested_at: i64,
}

impl<'a> Scan<'a> {
    /// Reads from `position` up to the range `end`, which is left out. The statement binds a range's `bounds`.
    pub fn start(
        server: &'a mut Client,
        statement: &'a Statement,
        position: ScanPosition,
        end: u64,
        page_rows: u32,
    ) -> Result<Self> {
        let mut scan = Self { server, statement, page_rows, end, position, requested_at: 0 };
        scan.request_page().map(|()| scan)
    }

    /// Reads one token range.
    pub fn range(
        server: &'a mut Client,
        statement: &'a Statement,
        range: u64,
        page_rows: u32,
    ) -> Result<Self> {
        Self::start(server, statement, ScanPosition { range, paging_state: None }, range + 1, page_rows)
    }

    fn request_page(&mut self) -> Result<()> {
        if self.position.range >= self.end {
            return Ok(());
        }
        self.requested_at = current_second(self.server)?;
        let bounds = bounds(self.position.range);
        let parameters = Parameters {
            values: bounds.values(),
            page_size: Some(self.page_rows),
            paging_state: self.position.paging_state.as_deref(),
            ..self.server.parameters()
        };
        self.server.send(&Command::Run(StatementRef::Id(&self.statement.id), parameters))?;
        self.server.flush()
    }

    /// Returns the next page, and the position of the one after it.
    pub fn next_page(&mut self) -> Result<Option<(Page, ScanPosition)>> {
        if self.position.range >= self.end {
            return Ok(None);
        }
        let page = Page { reply: self.receive()?, read_at: self.requested_at };
        self.position.paging_state = page.reply.paging_state().map(Vec::from);
        self.position.range += u64::from(self.position.paging_state.is_none());
        self.request_page()?;
        Ok(Some((page, self.position.clone())))
    }

    /// Receives the requested page, and requests it again if the server is busy or gives the read up.
    fn receive(&mut self) -> Result<Reply> {
        let mut attempt = 1;
        loop {
            match self.server.receive()?.1.into_reply() {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::Timeout | ErrorKind::Overloaded | ErrorKind::Unavailable
                    ) =>
                {
                    if attempt == ATTEMPTS {
                        let advice = match error.to_string().contains("TOMBSTONES") {
                            true => {
                                "a read met too many tombstones, even with the smallest pages; compact the table \
                                     there, or raise its tombstone_failure_threshold"
                            }
                            false => "smaller pages did not help, but a lower --consistency may",
                        };
                        return Err(with_message(
                            &error,
                            format_args!("{} says: {error}; {advice}", self.server.address),
                        ));
                    }
                    thread::sleep(Duration::from_millis(100 << attempt));
                    attempt += 1;
                    if error.kind() == ErrorKind::Timeout {
                        self.page_rows = self.page_rows.div_ceil(PAGE_SHRINKAGE);
                    }
                    self.request_page()?;
                }
                outcome => return outcome,
            }
        }
    }
}
