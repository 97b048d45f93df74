//! Keeps the memory that the allocator holds on to from taking the server over its budget.
//!
//! The allocator returns freed memory to the system only after a delay, since it is quick to use again. Queries that come
//! and go can leave hundreds of megabytes waiting so. While the process is over its budget, there is therefore no delay.

use std::time::Duration;
use std::{fs, thread};

use mimalloc::sys::mi_option_purge_delay;

/// No load makes the process grow faster.
const GROWTH_BYTES_PER_MILLI: usize = 4 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// Watches the process from a thread of its own, on systems that show its size in `/proc`.
pub fn hold_to(budget_bytes: usize) {
    let usual_delay = mimalloc::option_get(mi_option_purge_delay);
    let watch = move || {
        while let Some(bytes) = resident_bytes() {
            let is_over = bytes > budget_bytes;
            mimalloc::option_set(mi_option_purge_delay, if is_over { 0 } else { usual_delay });
            if is_over {
                mimalloc::collect(true);
            }
            let millis = budget_bytes.saturating_sub(bytes) / GROWTH_BYTES_PER_MILLI;
            thread::sleep(SHORTEST_PAUSE + Duration::from_millis(millis as u64));
        }
    };
    // The server is of use without it.
    let _ = thread::Builder::new().name("lastn-allocator".into()).spawn(watch);
}

fn resident_bytes() -> Option<usize> {
    let pages: usize = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
